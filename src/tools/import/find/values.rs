//! Finds the scale set chart's values inside other values, and sets one by its path as `helm --set` does.

use serde_json::json;

use crate::tools::import::{
    Problem,
    chart::KEYS,
    ledger::join,
    report::{Entry, Verdict},
    yaml::Node,
};

pub const CHART: &str = "gha-runner-scale-set";
const MOST_STEPS: usize = 32;
const MOST_ITEMS: usize = 100;

#[derive(Default)]
pub struct Search {
    /// Each scale set's values, with their path.
    pub found: Vec<(String, Node)>,
    pub switched_off: Vec<Entry>,
    pub beside: Vec<Entry>,
}

impl Search {
    pub fn of(values: &Node) -> Self {
        let mut search = Self::default();
        search.look(values, "", "", false);
        // A map that is written only to be merged into the others is no scale set of its own.
        let is_pattern = |(path, values): &(String, Node)| {
            (values.origin.is_anchor || path == "global") && !values.has("runnerScaleSetName") && !path.ends_with(CHART)
        };
        if !search.found.iter().all(is_pattern) {
            for (path, values) in search.found.extract_if(.., |found| is_pattern(found)) {
                let note =
                    "It is taken for settings that the others share. If it is a scale set, set its runnerScaleSetName.";
                search.beside.push(Entry::new(path, &values.origin, Verdict::Unneeded, note));
            }
        }
        search.found.sort_by_key(|(_, values)| values.origin.line);
        search
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty() && self.switched_off.is_empty()
    }

    fn look(&mut self, node: &Node, path: &str, key: &str, is_off: bool) {
        let is_off =
            is_off || !path.is_empty() && ["enabled", "installed"].iter().any(|key| node[key].flag() == Some(false));
        if are_values(node, key) && !wraps_values(node) {
            if is_off {
                self.switched_off.push(Entry::new(path, &node.origin, Verdict::Ignored, "It is switched off."));
            } else {
                self.found.push((path.to_owned(), node.clone()));
            }
        } else if path.is_empty() || holds(node, key, &are_values) {
            node.fields().for_each(|(key, field)| self.look(field, &join(path, key), key, is_off));
            for (index, item) in node.items().iter().enumerate() {
                self.look(item, &format!("{path}[{index}]"), "", is_off);
            }
        } else if !node.is_empty() {
            let note = if is_controller(key) { "Startline replaces ARC's controller." } else { "It is no scale set." };
            self.beside.push(Entry::new(path, &node.origin, Verdict::Unneeded, note));
        }
    }
}

pub fn is_controller(name: &str) -> bool {
    name.contains("scale-set-controller") || name.ends_with("actions-runner-controller")
}

fn are_surely_values(node: &Node, key: &str) -> bool {
    node.is_map() && (key == CHART || node.has("githubConfigUrl") || node.has("runnerScaleSetName"))
}

fn are_values(node: &Node, key: &str) -> bool {
    let own =
        ["githubConfigUrl", "githubConfigSecret", "scaleSetLabels", "listenerTemplate", "minRunners", "maxRunners"];
    are_surely_values(node, key)
        || own.iter().any(|key| !node[key].is_null())
        || node["containerMode"].has("type")
        || key != "spec" && node["template"]["spec"]["containers"].named("runner").is_some()
}

/// A wrapper chart may have settings of its own under ARC's names.
fn wraps_values(node: &Node) -> bool {
    let is_own_set = |node: &Node, key: &str| are_surely_values(node, key) && !node.origin.is_anchor && key != "global";
    let is_complete = node.has("githubConfigUrl") && node.has("template");
    !is_complete
        && node.fields().any(|(key, field)| !KEYS.split(' ').any(|own| own == key) && holds(field, key, &is_own_set))
}

fn holds(node: &Node, key: &str, is_wanted: &impl Fn(&Node, &str) -> bool) -> bool {
    let mut found = false;
    node.walk(key, &mut |key, node| found = found || node.is_map() && is_wanted(node, key));
    found
}

/// Types a string as `--set` does.
pub fn typed(value: &Node) -> Node {
    let text = value.text();
    let list = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).filter(|_| !text.starts_with("{{"));
    let item = |item: &str| value.clone().with(item.trim());
    match (text, list) {
        ("null", _) => Node::default(),
        ("true" | "false", _) => value.clone().with(json!(text == "true")),
        (_, Some(items)) if items.len() < 10_000 => {
            let items: Vec<_> = items.split(',').filter(|text| !text.is_empty()).map(item).collect();
            Node::null_at(&value.origin).with(items)
        }
        _ => match text.parse::<i64>() {
            Ok(number) if number.to_string() == text => value.clone().with(json!(number)),
            _ => value.clone(),
        },
    }
}

/// `path` is written like `template.spec.containers[0].image`, with `\.` for a dot in a key.
pub fn set(values: &mut Node, path: &Node, value: Node) -> Result<(), Problem> {
    let bad = || Problem::new(&path.origin, "this is not a path into the values", "write it like a.b[0].c");
    let escaped = path.text().replace("\\.", "\0");
    if escaped.is_empty() || escaped.matches(['.', '[']).count() > MOST_STEPS {
        return Err(bad());
    }
    let mut place = values;
    for step in escaped.split('.') {
        for (position, part) in step.split('[').enumerate() {
            if place.is_null() {
                place.origin = path.origin.clone();
            }
            if position == 0 {
                place = place.at(&part.replace('\0', "."));
                continue;
            }
            let index = part.strip_suffix(']').and_then(|index| index.parse::<usize>().ok());
            let index = index.filter(|index| *index < MOST_ITEMS).ok_or_else(bad)?;
            let items = place.list();
            items.resize_with(items.len().max(index + 1), Node::default);
            place = &mut items[index];
        }
    }
    *place = value;
    Ok(())
}
