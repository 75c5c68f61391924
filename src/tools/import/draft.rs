//! A pool in the making, and the steps that every kind of input shares.

use serde_json::json;

use super::{
    Options, Problem,
    ledger::Ledger,
    placeholders,
    report::Verdict::{Changed, Ignored, Kept, Unneeded, Unsupported},
    yaml::{Data, Node, Origin},
};
use crate::{crd::MOST_RUNNERS, model::Scope};

const MOST_LABELS: usize = 100;
const MOST_ITEMS: usize = 1000;

#[derive(Default)]
pub struct Draft {
    /// The kind of object that it comes from.
    pub source: String,
    pub origin: Origin,
    /// The name that ARC knows the runners by. Values may give none.
    pub arc_name: Node,
    /// Legacy runners are reached by their labels alone.
    pub is_legacy: bool,
    /// The pool's, once all drafts are known.
    pub name: String,
    pub namespace: Node,
    /// The same, unless `--namespace` moves the pool.
    pub arc_namespace: String,
    /// The name of the Secret that holds the GitHub credential, a map of its contents, or `null`.
    pub credential: Node,
    pub spec: Node,
    pub ledger: Ledger,
}

impl Draft {
    pub fn new(source: &str, origin: &Origin) -> Self {
        Self { source: source.to_owned(), origin: origin.clone(), ..Self::default() }
    }

    /// Takes the name and the namespace, and returns the labels.
    pub fn open_object(&mut self, object: &mut Node) -> Result<Node, Problem> {
        self.ledger.open_object("", object);
        let mut metadata = object.take("metadata");
        self.arc_name = self.text(&mut metadata, "name")?;
        self.namespace = self.text(&mut metadata, "namespace")?;
        let labels = metadata.take("labels");
        for field in metadata.children().chain([&object.take("status")]) {
            self.ledger.leave(field, Unneeded, "It belongs to ARC's object.");
        }
        Ok(labels)
    }

    /// Takes a field that must be a map, if it is there.
    pub fn map(&self, parent: &mut Node, key: &str) -> Result<Node, Problem> {
        let node = parent.take(key);
        if node.is_map() || node.is_empty() { Ok(node) } else { Err(self.ledger.wrong_kind(&node, "a map")) }
    }

    pub fn list(&self, parent: &mut Node, key: &str) -> Result<Node, Problem> {
        let node = parent.take(key);
        if node.items().len() > MOST_ITEMS {
            let message = format!("{} has more than {MOST_ITEMS} items", self.ledger.field(&node));
            return Err(Problem::new(&node.origin, message, "shorten it"));
        }
        if node.is_list() || node.is_empty() { Ok(node) } else { Err(self.ledger.wrong_kind(&node, "a list")) }
    }

    pub fn text(&self, parent: &mut Node, key: &str) -> Result<Node, Problem> {
        self.as_text(parent.take(key))
    }

    pub fn as_text(&self, node: Node) -> Result<Node, Problem> {
        if node.text().is_empty() && !node.is_empty() {
            return Err(self.ledger.wrong_kind(&node, "a string"));
        }
        let text = node.text().trim().to_owned();
        Ok(node.with(text))
    }

    pub fn flag(&self, node: &Node) -> Result<Option<bool>, Problem> {
        if node.is_empty() || node.flag().is_some() {
            Ok(node.flag())
        } else {
            Err(self.ledger.wrong_kind(node, "true or false"))
        }
    }

    /// Takes a number of runners or the like. The result is `null` or a number.
    pub fn count(&mut self, parent: &mut Node, key: &str) -> Result<Node, Problem> {
        let node = parent.take(key);
        match node.integer().and_then(|count| usize::try_from(count).ok()) {
            Some(count) if count > MOST_RUNNERS => {
                self.ledger.note(
                    &node,
                    Changed,
                    format!("It is lowered to {MOST_RUNNERS}, the most that a pool takes."),
                );
                Ok(node.with(json!(MOST_RUNNERS)))
            }
            Some(count) => Ok(node.with(json!(count))),
            None if node.is_empty() => Ok(Node::default()),
            None => Err(self.ledger.wrong_kind(&node, "a whole number, 0 or more")),
        }
    }

    pub fn set_limits(&mut self, min: Node, max: Node) {
        if max.is_null() {
            let note =
                format!("With none, ARC has no limit and Startline has 100. It is set to {MOST_RUNNERS}: lower it.");
            self.ledger.remark("maxRunners", Changed, note);
        }
        if max.integer() == Some(0) {
            let note = "The pool will run no job. If ARC is only scaled down, or its autoscaler is missing here, \
                        raise maxRunners.";
            self.ledger.note(&max, Unsupported, note);
        }
        self.spec.put("minRunners", min);
        self.spec.put("maxRunners", if max.is_null() { json!(MOST_RUNNERS).into() } else { max });
    }

    pub fn set_url(&mut self, mut url: Node, options: &Options) -> Result<(), Problem> {
        let is_open = url.is_empty() || placeholders::is_unresolved(url.text());
        if let Some(given) = options.url.as_ref().filter(|given| is_open && given.to_string().parse::<Scope>().is_ok())
        {
            self.ledger.note_or_remark(&url, "URL", Changed, "It is taken from --url.");
            url.rewrite(given.to_string());
        }
        let origin = if url.origin.file.is_some() { &url.origin } else { &self.origin };
        if url.is_empty() {
            let field = if self.is_legacy {
                "organization, repository or enterprise (which a RunnerSet has directly under spec)"
            } else {
                "githubConfigUrl"
            };
            return Err(Problem::new(
                origin,
                format!("{field} is missing"),
                "give it with --url https://github.com/ORG, or add the file that has it and --merge",
            ));
        }
        if url.text().contains("{{") {
            return Err(Problem::template(origin, "the URL"));
        }
        let text = url.text().trim_end_matches('/').to_owned();
        match text.parse::<Scope>() {
            Err(error) if !placeholders::has_one(&text) => {
                return Err(Problem::new(origin, error.to_string(), "write it like https://github.com/ORG"));
            }
            Ok(scope) if !scope.to_string().eq_ignore_ascii_case(&text) => url.rewrite(scope.to_string()),
            _ => url.rewrite(text),
        }
        self.spec.at("github").put("url", url);
        Ok(())
    }

    pub fn set_group(&mut self, group: Node) {
        if group.text().eq_ignore_ascii_case("default") {
            self.ledger.note(&group, Kept, "It is the pool's default.");
        } else {
            self.spec.at("github").put("runnerGroup", group);
        }
    }

    pub fn add_labels(&mut self, labels: Node) -> Result<(), Problem> {
        let origin = labels.origin.clone();
        for label in labels.into_items() {
            let label = self.as_text(label)?;
            // Legacy ARC joins its labels with commas, so one item may hold several.
            let text = label.text().to_owned();
            for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()).take(MOST_LABELS) {
                if !self.add_label(label.clone().with(part)) {
                    self.ledger.note(&label, Unneeded, "The pool has this label already.");
                }
            }
        }
        self.spec.at("labels").origin = origin;
        Ok(())
    }

    /// Says whether it is new. Past the limit labels are not compared, since validation will refuse them.
    pub fn add_label(&mut self, label: Node) -> bool {
        let is_new = self.spec["labels"].items().len() > MOST_LABELS || !self.has_label(label.text());
        if is_new {
            self.spec.at("labels").push(label);
        }
        is_new
    }

    pub fn has_label(&self, name: &str) -> bool {
        self.spec["labels"].items().iter().any(|label| label.text().eq_ignore_ascii_case(name))
    }

    /// Adds labels or annotations that ARC passes down to its pods. Those that the template has win.
    pub fn pass_down(&mut self, template: &mut Node, kind: &str, from: Node, is_reserved: impl Fn(&str) -> bool) {
        if from.is_list() {
            return self.ledger.leave(&from, Ignored, "It must be a map. Labels for runs-on go in the pool's labels.");
        }
        for (key, mut value) in from.into_fields() {
            if is_reserved(&key) {
                self.ledger.note(&value, Unneeded, "It marks what ARC or a deployment tool manages.");
            } else if template["metadata"][kind][key.as_str()].is_null() {
                if let Data::Literal(_, written) = &value.data {
                    value.data = Data::Text(written.clone());
                }
                *template.at("metadata").at(kind).at(&key) = value;
            } else {
                self.ledger.note(&value, Ignored, "The pod gets this key from elsewhere.");
            }
        }
    }
}
