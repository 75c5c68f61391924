use std::collections::BTreeSet;

use kube::{api::ApiResource, core::GroupVersionKind};
use serde_json::Value;

/// The CustomResourceDefinition, ready for `kubectl apply`.
pub fn definition_yaml() -> String {
    include_str!("definition.yaml").to_owned()
}

pub fn api_resource() -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk("startline.dev", "v1alpha1", "RunnerPool"), "runnerpools")
}

/// The fields and choices that `schema` has and `other` lacks. None is ever removed, so any makes `schema` the newer.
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
