//! Checks the Kubernetes objects inside a pool against the `core/v1` schemas that k8s-openapi was built with.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Map, Value};

use super::validate::{invalid, nearest, wrong_type};
use crate::model::{Diagnostic, text::plain};

static SCHEMA: LazyLock<Value> = LazyLock::new(|| schemars::schema_for!(PodTemplateSpec).to_value());

/// The JSON Schema of `PodTemplateSpec`, with every type that it uses under `$defs`.
pub fn pod_template_schema() -> &'static Value {
    &SCHEMA
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    PodTemplate,
    Container,
    PvcSpec,
}

impl Kind {
    fn schema(self) -> &'static Value {
        match self {
            Self::PodTemplate => &SCHEMA,
            Self::Container => &SCHEMA["$defs"]["io.k8s.api.core.v1.Container"],
            Self::PvcSpec => &SCHEMA["$defs"]["io.k8s.api.core.v1.PersistentVolumeClaimSpec"],
        }
    }
}

/// A field that is either misspelt or newer than our schema. Only the API server can tell which.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownField {
    /// The path in the pool, such as `spec.template.spec.containers[0].image`.
    pub path: String,
    pub nearest: Option<&'static str>,
    pub kind: Kind,
}

impl UnknownField {
    pub fn diagnostic(&self) -> Diagnostic {
        let (noun, topic) = match self.kind {
            Kind::PodTemplate => ("pod", "pod"),
            Kind::Container => ("container", "pod.spec.containers"),
            Kind::PvcSpec => ("PVC spec", "pvc.spec"),
        };
        let fix = match self.nearest {
            Some(name) => format!("rename it to {name}, or remove it"),
            None => {
                format!("check its spelling and indentation with `kubectl explain {topic} --recursive`, or remove it")
            }
        };
        invalid(format!("{} is not a field of a {noun}", self.path), fix)
    }
}

/// Rejects values of the wrong type and obvious typos, and returns the other unknown fields.
pub fn check(value: &Value, path: &str, kind: Kind) -> Result<Vec<UnknownField>, Diagnostic> {
    let mut checker = Checker { kind, unknown: Vec::new() };
    checker.value(value, kind.schema(), path)?;
    Ok(checker.unknown)
}

/// Also rejects every unknown field. This is for settings that a dry run of the runner's pod cannot check.
pub fn check_strictly(value: &Value, path: &str, kind: Kind) -> Result<(), Diagnostic> {
    check(value, path, kind)?.first().map_or(Ok(()), |field| Err(field.diagnostic()))
}

struct Checker {
    kind: Kind,
    unknown: Vec<UnknownField>,
}

impl Checker {
    /// The recursion is bounded by the depth of the schema, which has no cycles.
    fn value(&mut self, value: &Value, schema: &'static Value, path: &str) -> Result<(), Diagnostic> {
        let mismatch = |wanted| wrong_type(path, value, wanted);
        if let Some(reference) = schema["$ref"].as_str() {
            if reference.ends_with(".Quantity") || reference.ends_with(".IntOrString") {
                return if value.is_number() || value.is_string() { Ok(()) } else { Err(mismatch("string")) };
            }
            return self.value(value, SCHEMA.pointer(reference.trim_start_matches('#')).unwrap_or(&Value::Null), path);
        }
        match (schema["type"].as_str(), value) {
            (Some("object"), Value::Object(fields)) => self.fields(fields, schema, path),
            (Some("array"), Value::Array(items)) => (items.iter().enumerate())
                .try_for_each(|(index, item)| self.value(item, &schema["items"], &format!("{path}[{index}]"))),
            (Some("integer"), Value::Number(number)) if number.is_i64() => Ok(()),
            (Some("number"), Value::Number(_))
            | (Some("string"), Value::String(_))
            | (Some("boolean"), Value::Bool(_))
            | (None, _) => Ok(()),
            (Some(wanted), _) => Err(mismatch(wanted)),
        }
    }

    fn fields(&mut self, fields: &Map<String, Value>, schema: &'static Value, path: &str) -> Result<(), Diagnostic> {
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            let path = format!("{path}.{}", plain(key, 80));
            let Some(known) = schema["properties"].as_object() else {
                self.value(value, &schema["additionalProperties"], &path)?;
                continue;
            };
            if let Some(schema) = known.get(key) {
                self.value(value, schema, &path)?;
                continue;
            }
            let nearest = nearest(key, known.keys().map(String::as_str));
            let field = UnknownField { path, nearest: nearest.map(|(name, _)| name), kind: self.kind };
            // A name one edit away from a known one is a typo. It is reported now rather than when a job needs a pod.
            if nearest.is_some_and(|(_, distance)| distance <= 1) {
                return Err(field.diagnostic());
            }
            self.unknown.push(field);
        }
        Ok(())
    }
}
