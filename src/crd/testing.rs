//! Pools for tests.

use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::Pool;

/// The pool `ci/linux` of `https://github.com/acme`, with these fields added to its spec or replacing `github`.
pub fn object(mut spec: Value) -> DynamicObject {
    spec.as_object_mut().unwrap().entry("github").or_insert(json!({ "url": "https://github.com/acme" }));
    let metadata = json!({ "name": "linux", "namespace": "ci", "uid": "pool-uid", "generation": 3 });
    serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
}

pub fn pool(spec: Value) -> Pool {
    Pool::read(&object(spec)).unwrap()
}

/// The pool in `fixtures/pools/NAME.yaml`.
pub fn example(name: &str) -> DynamicObject {
    let path = format!("{}/fixtures/pools/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
    serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}
