//! Validates the rendered objects against a real API server.

use serde_json::{Value, json};

use super::{Helm, examples};
use crate::test_env::TestEnv;

/// These kinds come from other projects' CRDs, which are not installed.
const FOREIGN_KINDS: [&str; 3] = ["HTTPRoute", "ServiceMonitor", "PrometheusRule"];

/// Lists where `live` differs from `wanted`. As in a GitOps tool, extra fields in `live` do not count as drift.
pub fn drift(wanted: &Value, live: &Value, path: &str) -> Vec<String> {
    match (wanted, live) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().flat_map(|(key, value)| drift(value, &live[key], &format!("{path}.{key}"))).collect()
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            items.iter().zip(others).flat_map(|(item, other)| drift(item, other, &format!("{path}[]"))).collect()
        }
        _ if wanted == live => Vec::new(),
        _ => vec![format!("{path}: {wanted} became {live}")],
    }
}

#[tokio::test]
async fn each_example_passes_the_restricted_level_and_is_stored_as_written() {
    let (Some(helm), Some(env)) = (Helm::new(), TestEnv::new().await) else { return };
    let namespace = &env.namespace.name;
    env.kubectl(&["label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted"], "").await.unwrap();

    for example in examples() {
        let mut objects = helm.objects(&example);
        objects.retain(|object| FOREIGN_KINDS.iter().all(|kind| object["kind"] != *kind));
        for object in &mut objects {
            object["metadata"]["name"] = format!("dry-{}", object["metadata"]["name"].as_str().unwrap()).into();
            object["metadata"].get_mut("namespace").into_iter().for_each(|own| *own = json!(namespace));
        }
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        let strictly = ["apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-ojson", "-f", "-"];
        let stored: Value = serde_json::from_str(&env.kubectl(&strictly, &list).await.unwrap()).unwrap();
        assert_eq!(drift(&json!(objects), &stored["items"], ""), [""; 0]);
    }
}
