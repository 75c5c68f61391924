//! What a ResourceQuota charges for a pod, and for the Secret and PVCs that come with it.

use k8s_openapi::api::core::v1::{LimitRangeItem, PodAffinityTerm, PodSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    CachePvcs, Owner, build,
    edit::find_named,
    usage::{amounts, limits, merged, requests},
};
use crate::{
    crd::{DefaultRequests, Hooks, Pool, names::HOOK_TEMPLATE_VARIABLE},
    model::quota::{Amounts, Charge, ONE, PodTraits},
};

/// The name by which a job pod template refers to the job's own container.
const JOB_CONTAINER: &str = "$job";

/// Every runner has a Secret, and the hooks make one for a job pod whose image needs credentials.
pub fn charge(spec: &PodSpec) -> Charge {
    let (requests, limits) = (requests(spec), limits(spec));
    let is_set =
        |amounts: &Amounts| ["cpu", "memory"].iter().any(|name| amounts.get(*name).is_some_and(|own| *own > 0));
    let traits = PodTraits {
        has_deadline: spec.active_deadline_seconds.is_some(),
        is_best_effort: !is_set(&requests) && !is_set(&limits),
        has_cross_namespace_affinity: affinity_terms(spec).any(|term| {
            term.namespace_selector.is_some() || term.namespaces.as_ref().is_some_and(|names| !names.is_empty())
        }),
        priority_class: spec.priority_class_name.clone().filter(|name| !name.is_empty()),
    };
    let named = |kind: &'static str, amounts: Amounts| {
        amounts.into_iter().map(move |(name, own)| (format!("{kind}.{name}"), own))
    };
    let pod = named("requests", requests).chain(named("limits", limits)).chain([("pods".into(), ONE)]).collect();
    let other_objects =
        pvcs(spec).fold([("secrets".into(), ONE)].into(), |all, pvc| merged(all, pvc, u64::saturating_add));
    Charge { traits, pod, other_objects }
}

/// Only the PVCs of ephemeral volumes. A cache's PVC outlives its runner, and a runner can do without one.
fn pvcs(spec: &PodSpec) -> impl Iterator<Item = Amounts> {
    let templates =
        spec.volumes.iter().flatten().filter_map(|volume| volume.ephemeral.as_ref()?.volume_claim_template.as_ref());
    templates.map(|template| {
        let requested = amounts(template.spec.resources.as_ref().and_then(|resources| resources.requests.as_ref()));
        let own =
            [("persistentvolumeclaims", ONE), ("requests.storage", requested.get("storage").copied().unwrap_or(0))];
        let of_class =
            template.spec.storage_class_name.iter().map(|class| format!("{class}.storageclass.storage.k8s.io/"));
        let prefixes = of_class.chain([String::new()]);
        prefixes.flat_map(|prefix| own.map(|(name, amount)| (format!("{prefix}{name}"), amount))).collect()
    })
}

fn affinity_terms(spec: &PodSpec) -> impl Iterator<Item = &PodAffinityTerm> {
    let attracts = spec.affinity.iter().flat_map(|affinity| &affinity.pod_affinity).map(|own| {
        (
            &own.required_during_scheduling_ignored_during_execution,
            &own.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let repels = spec.affinity.iter().flat_map(|affinity| &affinity.pod_anti_affinity).map(|own| {
        (
            &own.required_during_scheduling_ignored_during_execution,
            &own.preferred_during_scheduling_ignored_during_execution,
        )
    });
    attracts.chain(repels).flat_map(|(required, preferred)| {
        required.iter().flatten().chain(preferred.iter().flatten().map(|weighted| &weighted.pod_affinity_term))
    })
}

/// Fills in what the API server would take from these limits for containers.
pub fn add_defaults(spec: &mut PodSpec, ranges: &[LimitRangeItem]) {
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        let resources = container.resources.get_or_insert_default();
        let (requests, limits) = (resources.requests.get_or_insert_default(), resources.limits.get_or_insert_default());
        // A container's own limit comes before a default request.
        let own_limits = limits.clone();
        for (name, amount) in
            own_limits.iter().chain(ranges.iter().flat_map(|range| range.default_request.iter().flatten()))
        {
            requests.entry(name.clone()).or_insert_with(|| amount.clone());
        }
        for (name, amount) in ranges.iter().flat_map(|range| range.default.iter().flatten()) {
            limits.entry(name.clone()).or_insert_with(|| amount.clone());
        }
    }
}

/// Whether every job of the pool needs a pod like [`sample_job_pod`]. A template can change what the hooks do.
pub fn job_pod_is_foreseeable(pool: &Pool) -> bool {
    let variables = ["ACTIONS_RUNNER_CONTAINER_HOOKS", "ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER", HOOK_TEMPLATE_VARIABLE];
    variables.iter().all(|name| find_named(&pool.template.runner()["env"], name).is_none())
}

/// A pod of the size that the hooks would create for a job with no services.
pub fn sample_job_pod(runner_pod: &Value, hooks: &Hooks) -> Value {
    let mut pod = hooks.job_pod_template.clone().unwrap_or_default();
    let written = pod["spec"]["containers"].as_array().cloned().unwrap_or_default();
    let mut job = written.iter().find(|own| own["name"] == JOB_CONTAINER).cloned().unwrap_or_default();
    (job["name"], job["image"]) = (json!("job"), runner_pod["spec"]["containers"][0]["image"].clone());
    let sidecars = written.into_iter().filter(|own| !own["name"].as_str().is_some_and(|name| name.starts_with('$')));
    pod["spec"]["containers"] = std::iter::once(job).chain(sidecars).collect();
    // These hooks copy the runner's tools with an init container, which a template can replace but not change.
    if !hooks.shares_volume && pod["spec"]["initContainers"].is_null() {
        let image = pod["spec"]["containers"][0]["image"].clone();
        pod["spec"]["initContainers"] = json!([{ "name": "fs-init", "image": image }]);
    }
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    pod["metadata"]["name"] = runner_pod["metadata"]["name"].clone();
    pod
}

/// What one of the pool's runner pods requests in a namespace with no LimitRange, worked out with no cluster.
pub fn runner_requests(pool: &Pool) -> Amounts {
    let mut pool = pool.clone();
    pool.default_requests = DefaultRequests { cpu: true, memory: true };
    let owner = Owner { name: String::new(), uid: String::new(), id: "".into(), pool: None };
    let manifest = build(&pool, &"runner".into(), &owner, &CachePvcs::new());
    let mut spec = PodSpec::deserialize(&manifest["spec"]).unwrap_or_default();
    add_defaults(&mut spec, &[]);
    requests(&spec)
}
