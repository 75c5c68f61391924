//! Finds out what a namespace's admission control allows, and what it fills in.

use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{
    Cluster,
    call::{Error, call},
    pod,
};
use crate::{
    crd::{DefaultRequests, Pool, RUNNER_CONTAINER},
    model::{Diagnostic, Reason},
    risks::NodeAccess,
};

const MAX_LIMIT_RANGES: u32 = 100;

impl Cluster {
    /// Makes dry runs of the pool's own `pod`, changed so that it would reach its node.
    ///
    /// Fails if that cannot be told, as when the pod is refused even without the change.
    pub async fn probe_node_access(&self, pool: &Pool, mut pod: Value) -> Result<NodeAccess, Error> {
        // The pool gets its ServiceAccount only once it is known to be safe.
        if !pool.template.names_service_account() {
            pod["spec"]["serviceAccountName"].take();
        }
        let (namespace, mut needs_control) = (&*pool.key.namespace, false);
        for (access, probe) in
            [(NodeAccess::PrivilegedPod, privileged(&pod)), (NodeAccess::HostPath, with_host_path(&pod))]
        {
            match self.would_admit(namespace, &probe).await {
                Ok(()) => return Ok(access),
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => needs_control |= !error.to_string().contains("violates PodSecurity"),
            }
        }
        // Any other policy may have objected to something else, such as the image.
        if needs_control {
            self.would_admit(namespace, &pod).await?;
        }
        Ok(NodeAccess::Denied)
    }

    /// Why the pod that the container hooks make for a job would be refused, whatever the job and however much room there is.
    /// The job would fail after GitHub had given it to the runner.
    pub async fn job_pod_refusal(&self, pool: &Pool, runner_pod: &Value) -> Result<Option<Diagnostic>, Error> {
        let Some(hooks) = pool.hooks().filter(|_| pod::job_pod_is_foreseeable(pool)) else { return Ok(None) };
        let refusal = match self.dry_run_pod(&pool.key.namespace, &pod::sample_job_pod(runner_pod, hooks)).await {
            Ok(()) => return Ok(None),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => error.to_string(),
        };
        // Any other policy may object only to the sample's image.
        let fix = if refusal.contains("failed quota") {
            "add a LimitRange with defaults for what the quota counts, since the hooks' own containers and services set nothing"
        } else if refusal.contains("violates PodSecurity") {
            "enforce the level baseline in this namespace, or make containerMode.jobPodTemplate meet its level"
        } else {
            return Ok(None);
        };
        Ok(Some(Diagnostic::new(Reason::PodRefused, format!("every job's pod would be refused: {refusal}"), fix)))
    }

    /// Quotas are checked last, so a pod that one refuses has passed every policy.
    async fn would_admit(&self, namespace: &str, pod: &Value) -> Result<(), Error> {
        match self.dry_run_pod(namespace, pod).await {
            Err(error) if error.is_over_quota() || error.to_string().contains("failed quota") => Ok(()),
            result => result,
        }
    }

    /// What the namespace's LimitRanges say about containers.
    pub(super) async fn container_limits(&self, namespace: &str) -> Result<Vec<LimitRangeItem>, Error> {
        let (api, params) = (self.api::<LimitRange>(namespace), ListParams::default().limit(MAX_LIMIT_RANGES));
        let limits = call(|| api.list(&params))
            .await?
            .items
            .into_iter()
            .flat_map(|range| range.spec)
            .flat_map(|spec| spec.limits);
        Ok(limits.filter(|limit| limit.type_ == "Container").collect())
    }

    /// The default requests that no LimitRange of the namespace supplies.
    pub async fn default_requests(&self, namespace: &str) -> Result<DefaultRequests, Error> {
        // The API server fills in a LimitRange's `defaultRequest` from its `default`, `max` or `min`.
        let limits = self.container_limits(namespace).await?;
        let defaults = limits.iter().flat_map(|limit| &limit.default_request);
        let is_missing = |resource: &str| !defaults.clone().any(|supplied| supplied.contains_key(resource));
        Ok(DefaultRequests { cpu: is_missing("cpu"), memory: is_missing("memory") })
    }
}

fn privileged(pod: &Value) -> Value {
    let mut pod = pod.clone();
    let containers = pod["spec"]["containers"].as_array_mut().into_iter().flatten();
    for runner in containers.filter(|container| container["name"] == RUNNER_CONTAINER) {
        runner["securityContext"]["privileged"] = json!(true);
        // A pod that is privileged and forbids this is invalid.
        runner["securityContext"]["allowPrivilegeEscalation"].take();
    }
    pod
}

fn with_host_path(pod: &Value) -> Value {
    let mut pod = pod.clone();
    let mut volumes = pod["spec"]["volumes"].as_array().cloned().unwrap_or_default();
    volumes.push(json!({ "name": "startline-dry-run", "hostPath": { "path": "/" } }));
    pod["spec"]["volumes"] = volumes.into();
    pod
}
