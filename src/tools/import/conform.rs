//! Makes part of a pod fit Kubernetes' schema, as the API server did when it stored ARC's object.

use serde_json::{Value, json};

use super::{
    Problem,
    draft::Draft,
    ledger::Ledger,
    report::Verdict::{Changed, Ignored},
    yaml::{Data, Node},
};
use crate::crd::{nearest, pod_template_schema};

/// Fields that ARC knows and our schema does not, each with a field that tells its parent.
const NEWER: &[(&str, &str)] = &[
    ("hostnameOverride", "hostname"),
    ("schedulingGroup", "schedulerName"),
    ("restartPolicyRules", "imagePullPolicy"),
    ("fileKeyRef", "secretKeyRef"),
    ("podCertificate", "serviceAccountToken"),
];

/// Takes the field `template`.
pub fn template(draft: &mut Draft, parent: &mut Node) -> Result<Node, Problem> {
    let mut template = draft.map(parent, "template")?;
    let mut metadata = draft.map(&mut template, "metadata")?;
    for (key, field) in metadata.fields_mut() {
        if !matches!(key, "labels" | "annotations") {
            draft.ledger.leave(&std::mem::take(field), Ignored, "Only labels and annotations reach ARC's pods.");
        }
    }
    metadata.drop_nulls();
    template.put("metadata", metadata);
    check(&mut draft.ledger, &mut template, pod_template_schema())?;
    Ok(template)
}

/// `kind` is a type of Kubernetes' core API, such as `Container`.
pub fn to(ledger: &mut Ledger, node: &mut Node, kind: &str) -> Result<(), Problem> {
    check(ledger, node, definition(kind))
}

/// Where a field of this name belongs, if a pod has one.
pub fn home_of(key: &str) -> Option<&'static str> {
    let homes = [
        ("PodSpec", "under template.spec"),
        ("Container", "in a container"),
        ("SecurityContext", "in a container's securityContext"),
        ("PodSecurityContext", "in the pod's securityContext"),
    ];
    let home = homes.into_iter().find(|(kind, _)| !definition(kind)["properties"][key].is_null());
    home.filter(|_| key != "name").map(|(_, home)| if key == "resources" { homes[1].1 } else { home })
}

fn definition(kind: &str) -> &'static Value {
    &pod_template_schema()["$defs"][format!("io.k8s.api.core.v1.{kind}")]
}

fn check(ledger: &mut Ledger, node: &mut Node, schema: &'static Value) -> Result<(), Problem> {
    let reference = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
    let schema = reference.and_then(|pointer| pod_template_schema().pointer(pointer)).unwrap_or(schema);
    let is_scalar = matches!(node.data, Data::Text(_) | Data::Literal(..));
    let wanted = if schema["x-kubernetes-int-or-string"] == true { Some("amount") } else { schema["type"].as_str() };
    match (wanted, &node.data) {
        (Some("object"), Data::Map(_)) => check_fields(ledger, node, schema)?,
        (Some("array"), Data::List(_)) => {
            node.items_mut().iter_mut().try_for_each(|item| check(ledger, item, &schema["items"]))?;
            node.take_items(Node::is_null);
        }
        (Some("string"), Data::Literal(_, written)) => {
            node.data = Data::Text(written.clone());
            ledger.note(node, Changed, "It is put in quotes, since Kubernetes wants a string.");
        }
        (Some("amount"), Data::Text(_)) if node.integer().is_some() => node.rewrite(json!(node.integer())),
        (Some("string" | "amount"), Data::Text(_)) | (None, _) => {}
        (Some("amount"), Data::Literal(value, _)) if value.is_number() => {}
        (Some("integer"), _) if is_scalar && node.integer().is_some() => node.rewrite(json!(whole_number(node))),
        (Some("boolean"), _) if node.flag().is_some() => node.rewrite(json!(node.flag())),
        _ if node.is_empty() => node.data = Data::Null,
        (Some(wanted), _) => {
            let words =
                [("object", "a map"), ("array", "a list"), ("integer", "a whole number"), ("boolean", "true or false")];
            let words = words.into_iter().find(|(name, _)| *name == wanted).map_or("a string", |(_, words)| words);
            return Err(ledger.wrong_kind(node, words));
        }
    }
    Ok(())
}

/// A mode in quotes, `"0755"`, is octal like one without.
fn whole_number(node: &Node) -> Option<i64> {
    node.text().strip_prefix('0').and_then(|digits| i64::from_str_radix(digits, 8).ok()).or(node.integer())
}

fn check_fields(ledger: &mut Ledger, node: &mut Node, schema: &'static Value) -> Result<(), Problem> {
    let known = schema["properties"].as_object();
    let mut gone = Vec::new();
    for (key, field) in node.fields_mut() {
        match known.map(|known| (known, known.get(key))) {
            None => check(ledger, field, &schema["additionalProperties"])?,
            Some((_, Some(schema))) => check(ledger, field, schema)?,
            Some((known, None))
                if NEWER.iter().any(|(newer, sibling)| *newer == key && known.contains_key(*sibling)) => {}
            Some((known, None)) => {
                let home = if known.contains_key("requests") { Some("under requests or limits") } else { home_of(key) };
                let hint = match (home, nearest(key, known.keys().map(String::as_str))) {
                    (_, Some((name, ..=1))) => format!("Was {name} meant?"),
                    (Some(home), _) => format!("To give it effect, put it {home}."),
                    (None, Some((name, _))) => format!("Was {name} meant?"),
                    (None, None) => "Check its spelling and its depth.".to_owned(),
                };
                ledger.note(&std::mem::take(field), Ignored, format!("ARC's pods have no such field here. {hint}"));
            }
        }
        gone.extend(field.is_null().then(|| key.to_owned()));
    }
    gone.iter().for_each(|key| drop(node.take(key)));
    Ok(())
}
