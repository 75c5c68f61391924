//! A runner's pod and Secret. We add to the template only what is missing.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::core::v1::Secret,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{POOL_LABEL, RECORD_LABEL, REVISION_ANNOTATION, SAFE_TO_EVICT_ANNOTATION};
use crate::{
    model::{RecordId, RunnerName},
    pool::{JIT_VARIABLE, Pool, RUNNER_CONTAINER},
};

pub const STOCK_IMAGE: &str = "ghcr.io/actions/actions-runner:latest";
const STOCK_COMMAND: &str = "/home/runner/run.sh";
/// Without it, a runner that GitHub finds too old exits with 0 instead of 7.
const OUTDATED_VARIABLE: &str = "ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE";
const SECRET_KEY: &str = "jitconfig";

/// The pool's record, a ConfigMap, which owns its pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub name: String,
    pub uid: String,
    pub id: RecordId,
}

/// The pod for a new runner.
// Indexing cannot panic here: a `Template` has had the type of every known field checked.
pub fn build(pool: &Pool, name: &RunnerName, owner: &Owner) -> Value {
    let mut pod = pool.template.json().clone();
    pod["apiVersion"] = json!("v1");
    pod["kind"] = json!("Pod");

    let metadata = &mut pod["metadata"];
    metadata["name"] = json!(name);
    metadata["namespace"] = json!(pool.key.namespace);
    metadata["ownerReferences"] = json!([controller("ConfigMap", &owner.name, &owner.uid)]);
    metadata["labels"][POOL_LABEL] = json!(pool.key.name);
    metadata["labels"][RECORD_LABEL] = json!(owner.id);
    metadata["annotations"][REVISION_ANNOTATION] = json!(pool.revision);
    fill(&mut metadata["annotations"][SAFE_TO_EVICT_ANNOTATION], json!("true"));

    let spec = &mut pod["spec"];
    spec["restartPolicy"] = json!("Never");
    // `serviceAccount` is the field's old name, which Kubernetes still reads.
    if ["serviceAccountName", "serviceAccount"].iter().all(|key| spec.get(key).is_none_or(is_unset)) {
        fill(&mut spec["automountServiceAccountToken"], json!(false));
    }
    fill(&mut spec["containers"], json!([{ "name": RUNNER_CONTAINER }]));
    let mut containers = spec["containers"].as_array_mut().into_iter().flatten();
    if let Some(runner) = containers.find(|container| container["name"] == RUNNER_CONTAINER) {
        complete_runner(runner, name, pool.template.is_for_windows());
    }
    pod
}

fn complete_runner(runner: &mut Value, name: &RunnerName, windows: bool) {
    fill(&mut runner["image"], json!(STOCK_IMAGE));
    // Arguments alone are meant for the image's entrypoint. A Windows image has no run.sh, so it keeps its own too.
    if !windows && runner.get("args").is_none_or(is_unset) {
        fill(&mut runner["command"], json!([STOCK_COMMAND]));
    }

    // First, because `$(NAME)` in a variable sees only those before it.
    let secret = json!({ "secretKeyRef": { "name": name, "key": SECRET_KEY } });
    let mut variables = vec![json!({ "name": JIT_VARIABLE, "valueFrom": secret })];
    if let Value::Array(own) = runner["env"].take() {
        variables.extend(own);
    }
    if !variables.iter().any(|variable| variable["name"] == OUTDATED_VARIABLE) {
        variables.push(json!({ "name": OUTDATED_VARIABLE, "value": "1" }));
    }
    runner["env"] = variables.into();
}

/// Holds a runner's one-time configuration. Kubernetes deletes it with the pod.
pub fn secret(namespace: &str, name: &RunnerName, pod_uid: &str, configuration: &SecretString) -> Secret {
    Secret {
        metadata: ObjectMeta {
            name: Some(name.to_string()),
            namespace: Some(namespace.to_owned()),
            labels: Some(BTreeMap::from([("app.kubernetes.io/managed-by".to_owned(), "startline".to_owned())])),
            owner_references: Some(vec![controller("Pod", name, pod_uid)]),
            ..ObjectMeta::default()
        },
        immutable: Some(true),
        data: Some(BTreeMap::from([(SECRET_KEY.to_owned(), ByteString(configuration.expose_secret().into()))])),
        ..Secret::default()
    }
}

/// Without `blockOwnerDeletion`, for which some clusters demand rights on the owner's finalizers.
fn controller(kind: &str, name: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: "v1".to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
        uid: uid.to_owned(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}

fn fill(field: &mut Value, default: Value) {
    if is_unset(field) {
        *field = default;
    }
}

fn is_unset(field: &Value) -> bool {
    field.is_null() || field == "" || field.as_array().is_some_and(Vec::is_empty)
}
