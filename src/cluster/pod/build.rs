//! A runner's pod and Secret. We add to the template only what is missing.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    ByteString,
    api::core::v1::Secret,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{
    OWN_EVICTION_ANNOTATION, POOL_ID_LABEL, POOL_LABEL, REVISION_ANNOTATION, SAFE_TO_EVICT_ANNOTATION, dind,
    edit::{add_named, add_variable, fill, is_unset, prepend},
    hooks, network,
};
use crate::{
    crd::{ContainerMode, JIT_VARIABLE, Pool, RUNNER_CONTAINER},
    model::{PoolId, PvcName, RunnerName},
};

pub const STOCK_IMAGE: &str = "ghcr.io/actions/actions-runner:latest";
pub const STOCK_COMMAND: &str = "/home/runner/run.sh";
/// Without it, a runner that GitHub finds too old exits with 0 instead of 7.
const OUTDATED_VARIABLE: &str = "ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE";
const SECRET_KEY: &str = "jitconfig";
/// The stock runner's.
const RUNNER_GROUP: u32 = 1001;

/// The pool's record, a ConfigMap, which owns its pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub name: String,
    pub uid: String,
    pub id: PoolId,
}

impl Owner {
    pub fn reference(&self) -> OwnerReference {
        controller("ConfigMap", &self.name, &self.uid)
    }
}

/// The claim that a pod has borrowed for each cache, by the cache's name.
pub type CachePvcs = BTreeMap<Arc<str>, PvcName>;

/// The pod for a new runner. A cache with no loan is an empty directory, so that the job still runs.
// Indexing cannot panic here: a `Pool` has had the type of every known field checked.
pub fn build(pool: &Pool, name: &RunnerName, owner: &Owner, loans: &CachePvcs) -> Value {
    let mut pod = pool.template.json().clone();
    pod["apiVersion"] = json!("v1");
    pod["kind"] = json!("Pod");

    let metadata = &mut pod["metadata"];
    metadata["name"] = json!(name);
    metadata["namespace"] = json!(pool.key.namespace);
    metadata["ownerReferences"] = json!([owner.reference()]);
    metadata["labels"][POOL_LABEL] = json!(pool.key.name);
    metadata["labels"][POOL_ID_LABEL] = json!(owner.id);
    let annotations = &mut metadata["annotations"];
    annotations[REVISION_ANNOTATION] = json!(pool.revision);
    if annotations.get(SAFE_TO_EVICT_ANNOTATION).is_some() {
        annotations[OWN_EVICTION_ANNOTATION] = json!("true");
    } else {
        annotations[SAFE_TO_EVICT_ANNOTATION] = json!("true");
    }
    pod["spec"]["restartPolicy"] = json!("Never");

    let mut runner = runner(pool, name);
    network::connect_runner(&mut pod["spec"], &mut runner, pool);
    match &pool.container_mode {
        Some(ContainerMode::Dind(dind)) => dind::add(&mut pod["spec"], &mut runner, dind, pool),
        Some(ContainerMode::Kubernetes(hooks)) => hooks::add(&mut pod, &mut runner, hooks, pool, owner),
        None => {}
    }

    let spec = &mut pod["spec"];
    if !pool.template.names_service_account() && pool.hooks().is_none() {
        fill(&mut spec["automountServiceAccountToken"], json!(false));
    }
    for cache in &pool.caches {
        let volume = match loans.get(&cache.name) {
            Some(claim) => json!({ "name": cache.name, "persistentVolumeClaim": { "claimName": claim } }),
            None => json!({ "name": cache.name, "emptyDir": {} }),
        };
        add_named(&mut spec["volumes"], volume);
    }
    if needs_volume_group(pool, &runner) {
        add_volume_group(&mut spec["securityContext"]);
    }
    let mut containers = spec["containers"].as_array_mut().into_iter().flatten();
    match containers.find(|container| container["name"] == RUNNER_CONTAINER) {
        Some(written) => *written = runner,
        None => spec["containers"] = json!([runner]),
    }
    pod
}

fn runner(pool: &Pool, name: &RunnerName) -> Value {
    let mut runner = pool.template.runner().clone();
    runner["name"] = json!(RUNNER_CONTAINER);
    fill(&mut runner["image"], json!(STOCK_IMAGE));
    // Arguments alone are meant for the image's entrypoint. A Windows image has no run.sh, so it keeps its own too.
    // An empty command asks for the entrypoint outright.
    if !pool.template.is_for_windows() && runner.get("args").is_none_or(is_unset) && runner["command"] != json!([]) {
        fill(&mut runner["command"], json!([STOCK_COMMAND]));
    }
    // First, because `$(NAME)` in a variable sees only those before it.
    let secret = json!({ "secretKeyRef": { "name": name, "key": SECRET_KEY } });
    prepend(&mut runner["env"], vec![json!({ "name": JIT_VARIABLE, "valueFrom": secret })]);
    add_variable(&mut runner, OUTDATED_VARIABLE, "1");
    runner
}

/// A new disk belongs to root, so the runner could not write to it. But `fsGroup` changes the files of every volume,
/// which would spoil a cache of image layers: those are the ones that other containers mount.
fn needs_volume_group(pool: &Pool, runner: &Value) -> bool {
    let mounts = || runner["volumeMounts"].as_array().into_iter().flatten();
    let has_claims = !pool.caches.is_empty() || pool.hooks().is_some_and(|hooks| hooks.shares_volume);
    has_claims
        && !pool.template.is_for_windows()
        && pool.caches.iter().all(|cache| mounts().any(|mount| mount["name"] == *cache.name))
}

/// An empty context declines it, for clusters that assign the group themselves.
fn add_volume_group(context: &mut Value) {
    if *context != json!({}) && context["fsGroup"].is_null() {
        context["fsGroup"] = json!(RUNNER_GROUP);
        fill(&mut context["fsGroupChangePolicy"], json!("OnRootMismatch"));
    }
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
pub fn controller(kind: &str, name: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: "v1".to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
        uid: uid.to_owned(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}
