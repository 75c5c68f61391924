//! The Secrets and ConfigMaps that a pod cannot start without. The API server accepts a pod that lacks them.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    check::{Check, Id},
    run_concurrently,
};
use crate::cluster::{Cluster, Reference};

pub(super) fn of_pod(spec: &Value) -> BTreeSet<Reference> {
    let mut references = BTreeSet::new();
    let mut add = |source: &Value, field: &str, kind: fn(String) -> Reference| {
        let Some(name) = source[field].as_str().filter(|_| source["optional"] != true) else { return };
        let reference = kind(name.into());
        if matches!(reference, Reference::ConfigMap(_)) {
            let keys = items(&source["items"]).iter().chain([source]).filter_map(|item| item["key"].as_str());
            references.extend(keys.map(|key| Reference::Key(name.into(), key.into())));
        }
        references.insert(reference);
    };
    for volume in items(&spec["volumes"]) {
        add(&volume["secret"], "secretName", Reference::Secret);
        add(&volume["configMap"], "name", Reference::ConfigMap);
        for source in items(&volume["projected"]["sources"]) {
            add(&source["secret"], "name", Reference::Secret);
            add(&source["configMap"], "name", Reference::ConfigMap);
        }
    }
    for container in items(&spec["initContainers"]).iter().chain(items(&spec["containers"])) {
        for variable in items(&container["env"]) {
            add(&variable["valueFrom"]["secretKeyRef"], "name", Reference::Secret);
            add(&variable["valueFrom"]["configMapKeyRef"], "name", Reference::ConfigMap);
        }
        for source in items(&container["envFrom"]) {
            add(&source["secretRef"], "name", Reference::Secret);
            add(&source["configMapRef"], "name", Reference::ConfigMap);
        }
    }
    references
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns a failure for each missing object, or else one pass for all. `fix` says how to provide one.
pub(super) async fn check(
    cluster: &Cluster,
    id: Id,
    namespace: &str,
    references: &BTreeSet<Reference>,
    fix: impl Fn(&Reference) -> String,
) -> Vec<Check> {
    let answers =
        run_concurrently(references.iter().map(|reference| cluster.has(namespace, reference)).collect()).await;
    let answers: Vec<_> = references.iter().zip(answers).collect();
    let missing = answers.iter().filter(|(_, answer)| *answer == Ok(false));
    let mut checks: Vec<_> = missing
        .map(|(reference, _)| id.fail(format!("{} does not exist in {namespace}", describe(reference)), fix(reference)))
        .collect();
    let unknown = answers.iter().find_map(|(reference, answer)| Some((reference, answer.as_ref().err()?)));
    checks.extend(unknown.map(|(reference, error)| id.api_error(&format!("look for {}", describe(reference)), error)));
    if checks.is_empty() && !answers.is_empty() {
        let names: Vec<_> = answers.iter().map(|(reference, _)| describe(reference)).collect();
        checks.push(id.pass(format!("found {}", names.join(", "))));
    }
    checks
}

fn describe(reference: &Reference) -> String {
    match reference {
        Reference::Secret(name) => format!("the Secret {name}"),
        Reference::ConfigMap(name) => format!("the ConfigMap {name}"),
        Reference::Key(name, key) => format!("the key {key} of the ConfigMap {name}"),
    }
}
