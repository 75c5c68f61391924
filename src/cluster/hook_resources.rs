//! What GitHub's container hooks create for a runner: job pods, Secrets and Jobs.
//!
//! The hooks label each with the runner's name, but set no owner, and clean up only if the runner ends its job
//! normally.

use std::fmt::Debug;

use futures::Stream;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Pod, Secret},
};
use kube::{
    Resource,
    api::{DeleteParams, ListParams, ObjectMeta},
    core::NamespaceResourceScope,
    runtime::watcher,
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{
    Cluster, Watched,
    call::{Error, call},
    pod::{self, LeanPod, Protection},
    runners::delete_if_uid,
    watch::watch,
};
use crate::{
    clock::Clock,
    model::{Diagnostic, HookResource, HookResourceKind, JobRef},
};

pub(super) const RUNNER_LABEL: &str = "runner-pod";
/// Set on a job pod by [`Cluster::mark_job_pod`].
const RUNNER_ANNOTATION: &str = "startline.dev/runner";

impl Cluster {
    /// Includes the job pods of other controllers' runners.
    pub fn watch_job_pods(&self, namespace: &str, clock: Clock) -> impl Stream<Item = Watched<HookResource>> + use<> {
        let (api, config) = (self.api::<LeanPod>(namespace), watcher::Config::default());
        watch(api, config.labels(RUNNER_LABEL), clock, "job pods", |lean| {
            let pod = Pod::from(lean);
            let resource = hook_resource(HookResourceKind::Pod, &pod.metadata)?;
            Some(HookResource { usage: pod::job_pod_usage(&pod).map(Into::into), ..resource })
        })
    }

    pub async fn list_all_hook_resources(&self, namespace: &str) -> Result<Vec<HookResource>, Error> {
        let mut listed = self.list_hook_resources::<Pod>(namespace, HookResourceKind::Pod).await?;
        listed.extend(self.list_secrets_and_jobs(namespace).await?);
        Ok(listed)
    }

    pub async fn list_secrets_and_jobs(&self, namespace: &str) -> Result<Vec<HookResource>, Error> {
        let mut listed = self.list_hook_resources::<Secret>(namespace, HookResourceKind::Secret).await?;
        listed.extend(self.list_hook_resources::<Job>(namespace, HookResourceKind::Job).await?);
        Ok(listed)
    }

    /// Protects a job pod from eviction, labels it with its job, and makes the runner's pod its owner.
    /// Returns what the cluster refused of that.
    pub async fn mark_job_pod(
        &self,
        namespace: &str,
        job_pod: &HookResource,
        runner_uid: &str,
        job: &JobRef,
    ) -> Result<Option<Diagnostic>, Error> {
        let Some(metadata) = self.pod_metadata(namespace, &job_pod.name).await? else { return Ok(None) };
        let annotations = metadata.annotations.unwrap_or_default();
        let protection = Protection::unless(|key| annotations.contains_key(key));
        let mut patch = pod::busy_patch(&protection, None, job);
        patch["metadata"]["annotations"][RUNNER_ANNOTATION] = json!(job_pod.runner);
        if metadata.owner_references.unwrap_or_default().is_empty() {
            patch["metadata"]["ownerReferences"] = json!([pod::controller("Pod", &job_pod.runner, runner_uid)]);
        }
        self.protect_pod((namespace, &job_pod.name), &protection, &patch).await
    }

    pub async fn delete_hook_resource(&self, namespace: &str, object: &HookResource) -> Result<(), Error> {
        // By default, deleting a Job orphans its pods.
        let (name, uid, params) = (&object.name, Some(&*object.uid), DeleteParams::background());
        match object.kind {
            HookResourceKind::Pod => delete_if_uid(self.api::<Pod>(namespace), name, uid, params).await,
            HookResourceKind::Secret => delete_if_uid(self.api::<Secret>(namespace), name, uid, params).await,
            HookResourceKind::Job => delete_if_uid(self.api::<Job>(namespace), name, uid, params).await,
        }
    }

    /// A kind that we may not list counts as empty, so that the other kinds are still cleaned up.
    async fn list_hook_resources<K>(&self, namespace: &str, kind: HookResourceKind) -> Result<Vec<HookResource>, Error>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let (api, params) = (self.api::<K>(namespace), ListParams::default().labels(RUNNER_LABEL));
        match call(|| api.list_metadata(&params)).await {
            Ok(listed) => Ok(listed.iter().filter_map(|object| hook_resource(kind, &object.metadata)).collect()),
            Err(error) if error.is_transient() => Err(error),
            Err(error) => {
                tracing::debug!(%error, "cannot list the objects that container hooks have left behind");
                Ok(Vec::new())
            }
        }
    }
}

fn hook_resource(kind: HookResourceKind, metadata: &ObjectMeta) -> Option<HookResource> {
    let has = |key: &str| metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(key));
    let is_marked = has(RUNNER_ANNOTATION) && Protection::unless(has).is_on(metadata);
    Some(HookResource {
        kind,
        name: metadata.name.as_deref()?.into(),
        uid: metadata.uid.as_deref()?.into(),
        runner: metadata.labels.as_ref()?.get(RUNNER_LABEL)?.as_str().into(),
        unmarked: kind == HookResourceKind::Pod && !is_marked,
        usage: None,
    })
}
