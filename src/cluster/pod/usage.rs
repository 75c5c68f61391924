//! What a pod reserves and for how long, as cost reports and quotas need it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Pod, PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

use super::{loss::of_job_pod, patch::job_from_annotations};
use crate::{
    crd::RUNNER_CONTAINER,
    model::{
        Interner, JobPodUsage, PodUsage,
        quota::{Amounts, thousandths},
    },
};

pub fn usage(pod: &Pod) -> PodUsage {
    static REQUESTS: Interner<Amounts> = Interner::new();
    let mut containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let state =
        containers.find(|container| container.name == RUNNER_CONTAINER).and_then(|runner| runner.state.as_ref());
    let (running, ended) = state.map_or((None, None), |state| (state.running.as_ref(), state.terminated.as_ref()));
    let started = running.map(|running| &running.started_at).or(ended.map(|ended| &ended.started_at));
    PodUsage {
        job: job_from_annotations(pod.annotations()),
        requests: REQUESTS.get(pod.spec.as_ref().map(requests).unwrap_or_default()),
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        started: started.and_then(Option::as_ref).map(|time| time.0),
        finished: ended.and_then(|ended| ended.finished_at.as_ref()).map(|time| time.0),
    }
}

pub fn job_pod_usage(pod: &Pod) -> Option<JobPodUsage> {
    let status = pod.status.as_ref();
    let has_ended = status.is_some_and(|status| matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")));
    let containers = status.into_iter().flat_map(|status| status.container_statuses.iter().flatten());
    let ends = containers.filter_map(|own| Some(own.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref()?.0));
    Some(JobPodUsage {
        requests: requests(pod.spec.as_ref()?),
        created: pod.metadata.creation_timestamp.as_ref()?.0,
        ended: ends.max().filter(|_| has_ended),
        loss: of_job_pod(pod).map(Into::into),
    })
}

/// Follows the scheduler: the peak sum over containers that run at the same time, or the pod-level requests if it has
/// any, plus the pod's overhead.
pub(super) fn requests(spec: &PodSpec) -> Amounts {
    merged(total(spec, requested), amounts(spec.overhead.as_ref()), u64::saturating_add)
}

/// The overhead counts only for the resources that have a limit.
pub(super) fn limits(spec: &PodSpec) -> Amounts {
    let limits = total(spec, |resources| amounts(resources.and_then(|own| own.limits.as_ref())));
    let mut overhead = amounts(spec.overhead.as_ref());
    overhead.retain(|resource, _| limits.contains_key(resource));
    merged(limits, overhead, u64::saturating_add)
}

fn total(spec: &PodSpec, of: fn(Option<&ResourceRequirements>) -> Amounts) -> Amounts {
    let (mut long_running, mut peak) = (Amounts::new(), Amounts::new());
    for container in spec.init_containers.iter().flatten() {
        let own = of(container.resources.as_ref());
        if container.restart_policy.as_deref() == Some("Always") {
            long_running = merged(long_running, own, u64::saturating_add);
        } else {
            peak = merged(peak, merged(own, long_running.clone(), u64::saturating_add), u64::max);
        }
    }
    for container in &spec.containers {
        long_running = merged(long_running, of(container.resources.as_ref()), u64::saturating_add);
    }
    let mut total = merged(long_running, peak, u64::max);
    total.extend(of(spec.resources.as_ref()));
    total
}

/// A limit with no request counts as the request.
fn requested(resources: Option<&ResourceRequirements>) -> Amounts {
    let Some(resources) = resources else { return Amounts::new() };
    merged(amounts(resources.limits.as_ref()), amounts(resources.requests.as_ref()), |_, request| request)
}

pub fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    let quantities = quantities.into_iter().flatten();
    quantities.filter_map(|(resource, quantity)| Some((resource.clone(), thousandths(&quantity.0)?))).collect()
}

pub fn merged(mut into: Amounts, other: Amounts, combine: fn(u64, u64) -> u64) -> Amounts {
    for (resource, amount) in other {
        into.entry(resource).and_modify(|own| *own = combine(*own, amount)).or_insert(amount);
    }
    into
}
