//! The next call to make about each runner: at most one to Kubernetes and one to GitHub.

use super::{Input, retire::Retirements};
use crate::{
    model::{Monotonic, PendingReason, RunnerName, elapsed},
    scaling::{
        action::{RetireReason, RunnerAction},
        state::{Pod, PodWrite, Runner, Secret, Status},
        timeouts::{LOOKUP_INTERVAL, OMITTED_GRACE},
    },
};

pub(super) fn actions(&Input { state, now, .. }: &Input, retirements: &Retirements) -> Vec<(RunnerName, RunnerAction)> {
    let launched = state.runners.unsettled().filter(|(_, runner)| runner.secret != Secret::Creating);
    let actions = launched.flat_map(|(name, runner)| {
        let next = [in_kubernetes(runner, now), at_github(runner, retirements.get(name).copied(), now)];
        next.into_iter().flatten().map(|action| (name.clone(), action))
    });
    actions.collect()
}

fn in_kubernetes(runner: &Runner, now: Monotonic) -> Option<RunnerAction> {
    let uid = match &runner.pod {
        Pod::Gone { .. } => return None,
        Pod::Live(pod) if pod.deletion_deadline.is_some() => return None,
        Pod::Live(pod) => Some(&pod.facts.uid),
        Pod::Expected { uid } => uid.as_ref(),
    };
    if !runner.kubernetes_call.is_free(now) || runner.pod_write == PodWrite::Deleted {
        return None;
    }
    // This is the only place that deletes a runner's pod. Each of these three facts proves that no job is running in it.
    if runner.has_stopped() || !runner.is_registered() || runner.secret == Secret::NeverCreated {
        return Some(RunnerAction::DeletePod { uid: uid.cloned() });
    }
    if let Some(job) = runner.job() {
        return runner.needs_busy_mark().then(|| RunnerAction::MarkBusy { id: runner.id, job: job.job.clone() });
    }
    match (runner.secret, runner.pending_reason()) {
        _ if runner.is_stopping() => None,
        (Secret::Unknown, _) => Some(RunnerAction::FindSecret),
        (Secret::Created(_), Some((PendingReason::Container(_), _))) if runner.pod_write < PodWrite::Woken => {
            Some(RunnerAction::WakePod)
        }
        _ => None,
    }
}

fn at_github(runner: &Runner, retire: Option<RetireReason>, now: Monotonic) -> Option<RunnerAction> {
    if !runner.is_registered() || !runner.github_call.is_free(now) {
        return None;
    }
    if let Some(reason) = retire {
        return Some(RunnerAction::Deregister { id: runner.id, reason });
    }
    let is_omitted =
        runner.listed_as(Status::Omitted).is_some_and(|listed| elapsed(listed.first, now) >= OMITTED_GRACE);
    let is_due = runner.found_by_name_at.is_none_or(|found| elapsed(found, now) >= LOOKUP_INTERVAL);
    (is_omitted && is_due && !runner.has_stopped()).then_some(RunnerAction::FindRegistration)
}
