//! Coerces types and prunes unknown fields in a pod template, as the API server did when it stored ARC's object.

use serde_json::{Value, json};

use super::{
    Result,
    builder::PoolBuilder,
    report::Outcome::{Changed, Ignored},
    tracker::FieldTracker,
    yaml::{Data, Node},
};
use crate::crd::{nearest, pod_template_schema};

/// Fields that ARC knows but our schema does not, each with a sibling field that identifies the parent type.
const NEWER_FIELDS: &[(&str, &str)] = &[
    ("hostnameOverride", "hostname"),
    ("schedulingGroup", "schedulerName"),
    ("restartPolicyRules", "imagePullPolicy"),
    ("fileKeyRef", "secretKeyRef"),
    ("podCertificate", "serviceAccountToken"),
];

/// Takes the field `template` and coerces it to the schema.
pub fn take_template(builder: &mut PoolBuilder, parent: &mut Node) -> Result<Node> {
    let mut template = builder.take_map(parent, "template")?;
    let mut metadata = builder.take_map(&mut template, "metadata")?;
    let others = metadata.take_fields(|key, _| !matches!(key, "labels" | "annotations"));
    builder.tracker.note_each(others, Ignored, "Only labels and annotations reach ARC's pods.");
    template.put("metadata", metadata);
    coerce(&mut builder.tracker, &mut template, pod_template_schema())?;
    Ok(template)
}

/// `kind` is a type of Kubernetes' core API, such as `Container`.
pub fn coerce_as(tracker: &mut FieldTracker, node: &mut Node, kind: &str) -> Result<()> {
    coerce(tracker, node, definition(kind))
}

/// Where a field of this name belongs, if a pod has one.
pub fn expected_location(key: &str) -> Option<&'static str> {
    let locations = [
        ("PodSpec", "under template.spec"),
        ("Container", "in a container"),
        ("SecurityContext", "in a container's securityContext"),
        ("PodSecurityContext", "in the pod's securityContext"),
    ];
    let location = locations.into_iter().find(|(kind, _)| !definition(kind)["properties"][key].is_null());
    location.filter(|_| key != "name").map(|(_, location)| if key == "resources" { locations[1].1 } else { location })
}

fn definition(kind: &str) -> &'static Value {
    &pod_template_schema()["$defs"][format!("io.k8s.api.core.v1.{kind}")]
}

fn coerce(tracker: &mut FieldTracker, node: &mut Node, schema: &'static Value) -> Result<()> {
    let reference = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
    let schema = reference.and_then(|pointer| pod_template_schema().pointer(pointer)).unwrap_or(schema);
    let is_scalar = matches!(node.data, Data::Text(_) | Data::Literal(..));
    let wanted = if schema["x-kubernetes-int-or-string"] == true { Some("amount") } else { schema["type"].as_str() };
    match (wanted, &node.data) {
        (Some("object"), Data::Map(_)) => coerce_fields(tracker, node, schema)?,
        (Some("array"), Data::List(_)) => {
            node.items_mut().iter_mut().try_for_each(|item| coerce(tracker, item, &schema["items"]))?;
            node.take_items(Node::is_null);
        }
        (Some("string"), Data::Literal(_, written)) => {
            node.data = Data::Text(written.clone());
            tracker.note(node, Changed, "It is put in quotes, since Kubernetes wants a string.");
        }
        (Some("amount"), Data::Text(_)) if node.as_i64().is_some() => node.rewrite(json!(node.as_i64())),
        (Some("string" | "amount"), Data::Text(_)) | (None, _) => {}
        (Some("amount"), Data::Literal(value, _)) if value.is_number() => {}
        (Some("integer"), _) if is_scalar && node.as_i64().is_some() => node.rewrite(json!(whole_number(node))),
        (Some("boolean"), _) if node.as_bool().is_some() => node.rewrite(json!(node.as_bool())),
        _ if node.is_empty() => node.data = Data::Null,
        (Some("object"), _) => return Err(tracker.wrong_type(node, "a map")),
        (Some("array"), _) => return Err(tracker.wrong_type(node, "a list")),
        (Some("integer"), _) => return Err(tracker.wrong_type(node, "a whole number")),
        (Some("boolean"), _) => return Err(tracker.wrong_type(node, "true or false")),
        (Some(_), _) => return Err(tracker.wrong_type(node, "a string")),
    }
    Ok(())
}

/// A quoted file mode such as `"0755"` is octal, like an unquoted one.
fn whole_number(node: &Node) -> Option<i64> {
    node.text().strip_prefix('0').and_then(|digits| i64::from_str_radix(digits, 8).ok()).or(node.as_i64())
}

fn coerce_fields(tracker: &mut FieldTracker, node: &mut Node, schema: &'static Value) -> Result<()> {
    let known = schema["properties"].as_object();
    for (key, field) in node.fields_mut() {
        match known.map(|known| (known, known.get(key))) {
            None => coerce(tracker, field, &schema["additionalProperties"])?,
            Some((_, Some(schema))) => coerce(tracker, field, schema)?,
            Some((known, None))
                if NEWER_FIELDS.iter().any(|(newer, sibling)| *newer == key && known.contains_key(*sibling)) => {}
            Some((known, None)) => {
                let is_resources = known.contains_key("requests");
                let location = if is_resources { Some("under requests or limits") } else { expected_location(key) };
                let hint = match (location, nearest(key, known.keys().map(String::as_str))) {
                    (_, Some((name, ..=1))) | (None, Some((name, _))) => format!("Did you mean {name}?"),
                    (Some(location), _) => format!("To give it effect, put it {location}."),
                    (None, None) => "Check its spelling and its indentation.".to_owned(),
                };
                tracker.note(&std::mem::take(field), Ignored, format!("ARC's pods have no such field here. {hint}"));
            }
        }
    }
    node.take_fields(|_, field| field.is_null());
    Ok(())
}
