//! Helpers for the parts of a pool that stay JSON.

use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Kubernetes treats a `null` field as absent, and tools do write them, as in `creationTimestamp: null`.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, field)| !field.is_null());
            present.map(|(key, field)| (key.clone(), without_nulls(field))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

/// A short hash that does not depend on the order of keys.
pub fn digest(mut settings: Value) -> Arc<str> {
    settings.sort_all_objects();
    hex::encode(&Sha256::digest(settings.to_string())[..5]).into()
}
