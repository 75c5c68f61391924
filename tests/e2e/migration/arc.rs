//! A fake of ARC's controller, based on the source of release 0.14.2. It models only what matters to a migration:
//!
//! - An AutoscalingRunnerSet without the id annotation gets the id of the scale set with its name, or of a new one.
//! - Its deletion stops the listener, then deletes the EphemeralRunnerSet, and waits until that object has gone.
//!   Only then is the annotated scale set deleted, with retries for as long as GitHub refuses.
//! - A deleted EphemeralRunnerSet removes each runner that GitHub agrees to deregister, and waits for the rest.
//!
//! In ARC an EphemeralRunner stands between the set and each pod. Here the set owns the pods.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Client, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::listener::{Listener, Service};
use crate::harness::{Background, object, until};
use crate::test_env::TestEnv;

const ID: &str = "runner-scale-set-id";
const NAME_LABEL: &str = "actions.github.com/scale-set-name";
const SET_FINALIZER: &str = "autoscalingrunnerset.actions.github.com/finalizer";
const RUNNERS_FINALIZER: &str = "ephemeralrunnerset.actions.github.com/finalizer";
const SET: &str = "AutoscalingRunnerSet";
const RUNNERS: &str = "EphemeralRunnerSet";

/// Runs the controller in the environment's namespace until the result is dropped.
pub async fn start(env: &TestEnv) -> Background {
    static DEFINED: OnceCell<()> = OnceCell::const_new();
    DEFINED.get_or_init(|| define(env)).await;
    let client = &env.namespace.client;
    let mut controller = Controller {
        service: Service::sign_in(&env.github).await,
        sets: api(client, SET),
        runner_sets: api(client, RUNNERS),
        pods: env.namespace.api(),
        listeners: BTreeMap::new(),
    };
    Background::run(async move {
        loop {
            if let Err(error) = controller.reconcile().await {
                println!("ARC will retry: {error}");
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    })
}

/// Waits until the garbage collector handles ARC's kinds. It discovers new kinds only every 30 s.
pub async fn until_garbage_is_collected(env: &TestEnv) {
    let owner = json!({"apiVersion": "actions.github.com/v1alpha1", "kind": SET, "name": "gone", "uid": "gone"});
    let orphan = json!({
        "apiVersion": owner["apiVersion"], "kind": RUNNERS, "metadata": {"name": "orphan", "ownerReferences": [owner]},
    });
    let runner_sets = api(&env.namespace.client, RUNNERS);
    runner_sets.create(&Default::default(), &object(orphan)).await.unwrap();
    until("an orphan is collected", async || runner_sets.get_opt("orphan").await.unwrap().is_none()).await;
}

async fn define(env: &TestEnv) {
    for kind in [SET, RUNNERS] {
        let plural = resource(kind).plural;
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.actions.github.com")},
            "spec": {
                "group": "actions.github.com",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
            },
        });
        env.kubectl(&["apply", "-f", "-"], &crd.to_string()).await.unwrap();
        until("ARC's kinds are served", async || env.kubectl(&["get", &plural], "").await.is_ok()).await;
    }
}

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("actions.github.com", "v1alpha1", kind))
}

fn api(client: &Client, kind: &str) -> Api<DynamicObject> {
    Api::default_namespaced_with(client.clone(), &resource(kind))
}

struct Controller {
    service: Service,
    sets: Api<DynamicObject>,
    runner_sets: Api<DynamicObject>,
    pods: Api<Pod>,
    listeners: BTreeMap<String, Listener>,
}

impl Controller {
    async fn reconcile(&mut self) -> kube::Result<()> {
        for set in self.sets.list(&ListParams::default()).await? {
            let own = ListParams::default().labels(&format!("{NAME_LABEL}={}", set.name_any()));
            let runner_set = self.runner_sets.list(&own).await?.items.pop();
            if let Some(runner_set) = &runner_set {
                self.reconcile_runners(&set, runner_set, self.pods.list(&own).await?.items).await?;
            }
            match set.metadata.deletion_timestamp {
                None => self.reconcile_set(&set, runner_set.is_some()).await?,
                Some(_) => self.clean_up(&set, runner_set).await?,
            }
        }
        Ok(())
    }

    async fn reconcile_set(&mut self, set: &DynamicObject, has_runner_set: bool) -> kube::Result<()> {
        let (name, spec) = (set.name_any(), &set.data["spec"]);
        let Some(id) = set.annotations().get(ID) else {
            let id = self.service.find_or_create(spec["runnerScaleSetName"].as_str().unwrap()).await;
            return patch(&self.sets, set, json!({"annotations": {ID: id.to_string()}, "finalizers": [SET_FINALIZER]}))
                .await;
        };
        if !has_runner_set {
            let mut metadata = child_of(set, SET, &name);
            (metadata["generateName"], metadata["finalizers"]) =
                (json!(format!("{name}-")), json!([RUNNERS_FINALIZER]));
            let new = json!({"apiVersion": "actions.github.com/v1alpha1", "kind": RUNNERS, "metadata": metadata});
            self.runner_sets.create(&Default::default(), &object(new)).await?;
        }
        let capacity = spec["maxRunners"].as_u64().unwrap();
        self.listeners.entry(name).or_insert_with(|| Listener::start(&self.service, id, capacity));
        Ok(())
    }

    async fn clean_up(&mut self, set: &DynamicObject, runner_set: Option<DynamicObject>) -> kube::Result<()> {
        if let Some(listener) = self.listeners.remove(&set.name_any()) {
            listener.stop().await;
            return Ok(());
        }
        if let Some(runner_set) = runner_set {
            if runner_set.metadata.deletion_timestamp.is_none() {
                self.runner_sets.delete(&runner_set.name_any(), &DeleteParams::default()).await?;
            }
            return Ok(());
        }
        match set.annotations().get(ID) {
            Some(id) if !self.service.delete_scale_set(id).await => Ok(()),
            _ => remove_finalizer(&self.sets, set, SET_FINALIZER).await,
        }
    }

    async fn reconcile_runners(
        &self,
        set: &DynamicObject,
        runner_set: &DynamicObject,
        pods: Vec<Pod>,
    ) -> kube::Result<()> {
        let is_deleted = runner_set.metadata.deletion_timestamp.is_some();
        if is_deleted && pods.is_empty() {
            return remove_finalizer(&self.runner_sets, runner_set, RUNNERS_FINALIZER).await;
        }
        let mut live = 0;
        for pod in pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
            let has_exited = json!(pod.status)["containerStatuses"][0]["state"]["terminated"].is_object();
            if (is_deleted || has_exited) && self.service.deregister(&pod.annotations()["runner-id"]).await {
                self.pods.delete(&pod.name_any(), &DeleteParams::default()).await?;
            } else {
                live += 1;
            }
        }
        let assigned = self.listeners.get(&set.name_any()).and_then(Listener::assigned).filter(|_| !is_deleted);
        let (Some(assigned), Some(id)) = (assigned, set.annotations().get(ID)) else { return Ok(()) };
        let limit = |field: &str| set.data["spec"][field].as_u64().unwrap();
        for _ in live..(limit("minRunners") + assigned).min(limit("maxRunners")) {
            let name = format!("{}-runner-{:x}", runner_set.name_any(), fastrand::u32(..));
            let Some((runner, configuration)) = self.service.register(id, &name).await else { break };
            let mut metadata = child_of(runner_set, RUNNERS, &set.name_any());
            (metadata["name"], metadata["annotations"]) = (json!(name), json!({"runner-id": runner.to_string()}));
            let mut spec = set.data["spec"]["template"]["spec"].clone();
            spec["restartPolicy"] = json!("Never");
            spec["containers"][0]["env"] = json!([{"name": "ACTIONS_RUNNER_INPUT_JITCONFIG", "value": configuration}]);
            self.pods.create(&Default::default(), &object(json!({"metadata": metadata, "spec": spec}))).await?;
        }
        Ok(())
    }
}

fn child_of(owner: &DynamicObject, kind: &str, set_name: &str) -> Value {
    let mut reference = owner.controller_owner_ref(&resource(kind)).unwrap();
    reference.block_owner_deletion = Some(true);
    json!({"labels": {NAME_LABEL: set_name}, "ownerReferences": [reference]})
}

async fn remove_finalizer(api: &Api<DynamicObject>, object: &DynamicObject, own: &str) -> kube::Result<()> {
    let others: Vec<_> = object.finalizers().iter().filter(|finalizer| *finalizer != own).collect();
    if others.len() == object.finalizers().len() {
        return Ok(());
    }
    patch(api, object, json!({"finalizers": others})).await
}

async fn patch(api: &Api<DynamicObject>, object: &DynamicObject, mut metadata: Value) -> kube::Result<()> {
    metadata["resourceVersion"] = json!(object.resource_version());
    api.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await.map(drop)
}
