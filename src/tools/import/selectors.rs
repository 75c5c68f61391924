//! Rules that select on the labels which ARC's controller puts on its pods. Ours have `startline.dev/pool` instead.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    draft::Draft,
    ledger::Ledger,
    naming::dns_label,
    report::Verdict::{Changed, Kept, Unsupported},
    yaml::Node,
};
use crate::cluster::pod::POOL_LABEL;

/// Their value is the name of a set of runners.
const NAMES: &[&str] = &["actions.github.com/scale-set-name", "runner-deployment-name", "runnerset-name"];
/// So is theirs, but other pods have them too.
const SHARED_NAMES: &[&str] = &["app.kubernetes.io/name", "app.kubernetes.io/instance"];
/// Every runner has them. A rule looks in one namespace unless it lists more.
const MARKS: &[&str] = &[
    "actions.github.com/scale-set-namespace",
    "actions-ephemeral-runner",
    "actions-runner",
    "actions-runner-controller/inject-registration-token",
];
const SHARED_MARKS: &[(&str, &str)] = &[
    ("app.kubernetes.io/component", "runner"),
    ("app.kubernetes.io/part-of", "gha-runner-scale-set"),
    ("app.kubernetes.io/part-of", "gha-rs"),
];
const HASHES: &[&str] = &["pod-template-hash", "runner-template-hash"];

/// Whether some other object, such as a NetworkPolicy, relies on ARC's labels.
pub fn names_arcs_labels(node: &Node) -> bool {
    let mut found = false;
    node.walk("", &mut |key, node| {
        found = found
            || NAMES.iter().any(|name| key == *name || node.text().contains(name))
            || MARKS.contains(&key)
            || SHARED_MARKS.contains(&(key, node.text()));
    });
    found
}

pub fn rewrite(drafts: &mut [Draft]) {
    let pools: BTreeMap<_, _> =
        drafts.iter().map(|draft| (dns_label(draft.arc_name.text()), draft.name.clone())).collect();
    for draft in drafts {
        let template = draft.spec.at("template");
        let own_labels = template["metadata"]["labels"].clone();
        let own = (dns_label(draft.arc_name.text()), draft.name.as_str());
        let mut rules = Rules { ledger: &mut draft.ledger, pools: &pools, own, own_labels };
        template.walk_mut("", &mut |key, node| match key {
            "labelSelector" if node.has("matchLabels") || node.has("matchExpressions") => rules.selector(node),
            "matchLabelKeys" | "mismatchLabelKeys" if node.is_list() => rules.keys(node),
            "fieldPath" => rules.field_path(node),
            _ => {}
        });
        let note =
            format!("The pods have {POOL_LABEL} in place of ARC's. Check policies and monitors that select runners.");
        draft.ledger.remark("pod labels", Changed, note);
    }
}

struct Rules<'a> {
    ledger: &'a mut Ledger,
    /// Each pool's name, by ARC's.
    pools: &'a BTreeMap<String, String>,
    own: (String, &'a str),
    own_labels: Node,
}

enum Meaning {
    Pools,
    AnyRunner,
    /// Only ARC's pods have it, and nothing of ours means the same.
    Lost,
    Other,
}

impl Rules<'_> {
    fn meaning(&self, key: &str, values: &[Node]) -> Meaning {
        let all = |holds: &dyn Fn(&str) -> bool| !values.is_empty() && values.iter().all(|value| holds(value.text()));
        if !self.own_labels[key].is_null() {
            Meaning::Other
        } else if NAMES.contains(&key)
            || SHARED_NAMES.contains(&key) && all(&|name| self.pools.contains_key(&dns_label(name)))
        {
            Meaning::Pools
        } else if MARKS.contains(&key) || all(&|value| SHARED_MARKS.contains(&(key, value))) {
            Meaning::AnyRunner
        } else if HASHES.contains(&key) || super::scale_set::is_managers_label(key) {
            Meaning::Lost
        } else {
            Meaning::Other
        }
    }

    fn pool(&self, name: &str) -> String {
        match dns_label(name) {
            name if name == self.own.0 => self.own.1.to_owned(),
            name => self.pools.get(&name).cloned().unwrap_or(name),
        }
    }

    fn selector(&mut self, selector: &mut Node) {
        if selector["matchLabels"]["app.kubernetes.io/component"].text() == "runner-scale-set-listener" {
            return self.ledger.note(
                selector,
                Unsupported,
                "It selects ARC's listeners, and Startline has none. Remove the rule.",
            );
        }
        let mut expressions = selector.take("matchExpressions");
        for expression in expressions.items_mut() {
            match self.meaning(expression["key"].text(), expression["values"].items()) {
                Meaning::Pools => {
                    expression.at("values").items_mut().iter_mut().for_each(|name| name.rewrite(self.pool(name.text())))
                }
                Meaning::AnyRunner => {
                    let is_negative = matches!(expression["operator"].text(), "NotIn" | "DoesNotExist");
                    expression.take("values");
                    expression.at("operator").rewrite(if is_negative { "DoesNotExist" } else { "Exists" });
                }
                Meaning::Lost => {
                    self.lost(expression["key"].text(), expression);
                    continue;
                }
                Meaning::Other => continue,
            }
            expression.at("key").rewrite(POOL_LABEL);
            self.rewritten(expression);
        }
        let mut labels = selector.take("matchLabels");
        for (key, value) in labels.clone().into_fields() {
            match self.meaning(&key, std::slice::from_ref(&value)) {
                Meaning::Pools if labels[POOL_LABEL].is_null() => {
                    labels.put(POOL_LABEL, value.clone().with(self.pool(value.text())))
                }
                Meaning::Pools => expressions
                    .push(json!({ "key": POOL_LABEL, "operator": "In", "values": [self.pool(value.text())] })),
                Meaning::AnyRunner => expressions.push(json!({ "key": POOL_LABEL, "operator": "Exists" })),
                Meaning::Lost => {
                    self.lost(&key, &value);
                    continue;
                }
                Meaning::Other => continue,
            }
            self.rewritten(&labels.take(&key));
        }
        expressions.list().dedup_by_key(|expression| expression.json());
        selector.put("matchLabels", labels);
        selector.put("matchExpressions", expressions);
    }

    /// Kubernetes refuses a key that is also in the rule's selector, so ours cannot simply take its place.
    fn keys(&mut self, keys: &Node) {
        for key in keys.items() {
            if !matches!(self.meaning(key.text(), &[]), Meaning::Other) {
                let note =
                    format!("Our pods lack this label, so it is passed over. To tell pools apart, use {POOL_LABEL}.");
                self.ledger.note(key, Unsupported, note);
            }
        }
    }

    fn field_path(&mut self, path: &mut Node) {
        let Some(key) = path.text().split('\'').nth(1) else { return };
        match self.meaning(key, &[Node::from(self.own.0.as_str())]) {
            Meaning::Pools if path.text().starts_with("metadata.labels") => {
                path.rewrite(format!("metadata.labels['{POOL_LABEL}']"));
                self.rewritten(path);
            }
            Meaning::Other => {}
            _ => self.ledger.note(path, Unsupported, "Only ARC's pods have this. Set it in the template's metadata."),
        }
    }

    fn rewritten(&mut self, node: &Node) {
        self.ledger.note(node, Changed, format!("Only ARC's pods have this label, so {POOL_LABEL} takes its place."));
    }

    fn lost(&mut self, key: &str, node: &Node) {
        // With such a key the rule is more likely about some other program.
        let verdict = if key.starts_with("app.kubernetes.io/") { Kept } else { Unsupported };
        let note = format!(
            "Our pods lack this label. If runners are meant, use {POOL_LABEL} or add it to the template's labels."
        );
        self.ledger.note(node, verdict, note);
    }
}
