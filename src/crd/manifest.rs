//! The CustomResourceDefinition, generated from the types in [`super::spec`].

use std::collections::BTreeSet;

use kube::{CustomResourceExt, api::ApiResource};
use serde_json::{Value, json};

use super::spec::RunnerPool;

pub fn manifest() -> Value {
    let mut crd = json!(RunnerPool::crd());
    crd["spec"]["names"]["listKind"] = json!("RunnerPoolList");
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    // kube leaves out the fields that every object has.
    for (name, kind) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        schema["properties"][name] = json!({ "type": kind });
    }
    remove_rust_details(schema);
    crd
}

/// The CRD, ready for `kubectl apply`.
pub fn manifest_yaml() -> String {
    // Every JSON value can be written as YAML.
    serde_saphyr::to_string(&manifest()).unwrap_or_default()
}

pub fn api_resource() -> ApiResource {
    RunnerPool::api_resource()
}

/// Removes what schemars derives from Rust's types and that we do not want in the API.
fn remove_rust_details(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| match keyword.as_str() {
        // With `nullable`, the API server would store a `null` instead of dropping it, and CEL rules would see it.
        "nullable" | "title" => false,
        // An empty default would be written into every stored pool.
        "default" => *value != json!([]),
        // Kubernetes has no unsigned formats.
        "format" => !value.as_str().is_some_and(|format| format.starts_with("uint")),
        _ => true,
    });
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            // k8s-openapi holds bounds as floats, which would print as `100000.0`.
            ("minimum" | "maximum", bound) => {
                if let Some(whole) = bound.as_f64().filter(|bound| bound.fract() == 0.0) {
                    *bound = json!(whole as i64);
                }
            }
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(remove_rust_details),
            ("items" | "additionalProperties", schema) => remove_rust_details(schema),
            _ => {}
        }
    }
}

/// The fields and enum values that `schema` has and `other` lacks. We never remove either, so a schema with additions
/// is the newer one.
pub fn schema_additions(schema: &Value, other: &Value) -> BTreeSet<String> {
    let mut additions = BTreeSet::new();
    compare("", schema, other, &mut additions);
    additions
}

fn compare(path: &str, schema: &Value, other: &Value, additions: &mut BTreeSet<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        match other["properties"].get(name) {
            Some(other) => compare(&path, field, other, additions),
            None => drop(additions.insert(path)),
        }
    }
    if let Some(items) = schema.get("items") {
        compare(&format!("{path}[]"), items, &other["items"], additions);
    }
    if let Some((schema, other)) = schema["enum"].as_array().zip(other["enum"].as_array()) {
        additions
            .extend(schema.iter().filter(|choice| !other.contains(choice)).map(|choice| format!("{path}={choice}")));
    }
}
