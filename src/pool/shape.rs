//! Compares a template with the pod schema of the Kubernetes version that we were built with.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Map, Value};

use super::fields::{invalid, nearest, wrong_type};
use crate::model::{Trouble, text::plain};

static SCHEMA: LazyLock<Value> = LazyLock::new(|| schemars::schema_for!(PodTemplateSpec).to_value());

/// A field that is either misspelt or newer than our schema. Only the API server can tell which.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownField {
    /// Within the pod, as the API server writes it: `spec.containers[0].image`.
    pub path: String,
    pub nearest: Option<&'static str>,
}

impl UnknownField {
    pub fn trouble(&self) -> Trouble {
        let fix = match self.nearest {
            Some(name) => format!("rename it to {name}, or remove it"),
            None => {
                "check its spelling and indentation with `kubectl explain pod --recursive`, or remove it".to_owned()
            }
        };
        invalid(format!("spec.template.{} is not a field of a pod", self.path), fix)
    }
}

/// Refuses values of the wrong type and plain slips of the pen, and returns the other unknown fields.
pub fn check(template: &Value) -> Result<Vec<UnknownField>, Trouble> {
    let mut unknown = Vec::new();
    walk(template, &SCHEMA, "", &mut unknown)?;
    Ok(unknown)
}

/// Goes no deeper than the schema, which has no cycles.
fn walk(value: &Value, schema: &'static Value, path: &str, unknown: &mut Vec<UnknownField>) -> Result<(), Trouble> {
    let mismatch = |wanted| wrong_type(&format!("spec.template.{path}"), value, wanted);
    if let Some(reference) = schema["$ref"].as_str() {
        if reference.ends_with(".Quantity") || reference.ends_with(".IntOrString") {
            return if value.is_number() || value.is_string() { Ok(()) } else { Err(mismatch("string")) };
        }
        let target = SCHEMA.pointer(reference.trim_start_matches('#')).unwrap_or(&Value::Null);
        return walk(value, target, path, unknown);
    }
    match (schema["type"].as_str(), value) {
        (Some("object"), Value::Object(fields)) => walk_fields(fields, schema, path, unknown),
        (Some("array"), Value::Array(items)) => (items.iter().enumerate())
            .try_for_each(|(index, item)| walk(item, &schema["items"], &format!("{path}[{index}]"), unknown)),
        (Some("integer"), Value::Number(number)) if number.is_i64() => Ok(()),
        (Some("number"), Value::Number(_))
        | (Some("string"), Value::String(_))
        | (Some("boolean"), Value::Bool(_))
        | (None, _) => Ok(()),
        (Some(wanted), _) => Err(mismatch(wanted)),
    }
}

fn walk_fields(
    fields: &Map<String, Value>,
    schema: &'static Value,
    path: &str,
    unknown: &mut Vec<UnknownField>,
) -> Result<(), Trouble> {
    for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        let path = format!("{path}{}{}", if path.is_empty() { "" } else { "." }, plain(key, 80));
        let Some(known) = schema["properties"].as_object() else {
            walk(value, &schema["additionalProperties"], &path, unknown)?;
            continue;
        };
        if let Some(schema) = known.get(key) {
            walk(value, schema, &path, unknown)?;
            continue;
        }
        let nearest = nearest(key, known.keys().map(String::as_str));
        let field = UnknownField { path, nearest: nearest.map(|(name, _)| name) };
        // One slip from a known name is a typo, and is reported now rather than when a job needs a pod.
        if nearest.is_some_and(|(_, slips)| slips <= 1) {
            return Err(field.trouble());
        }
        unknown.push(field);
    }
    Ok(())
}
