//! The next call to make about each runner: at most one to Kubernetes and one to GitHub.

use super::{Input, retire::Retirements};
use crate::{
    model::{Monotonic, PendingReason, RunnerName, elapsed},
    scaling::{
        action::{RetireReason, RunnerAction},
        state::{JobProgress, Phase, Pod, PodWrite, Registration, Runner, Secret, Status},
        timeouts::{
            AFTER_JOB_GRACE, LOOKUP_INTERVAL, LOSS_STORE_TIME, OMITTED_GRACE, RELEASE_GRACE, RUNNING_RECHECK_INTERVAL,
        },
    },
};

pub(super) fn actions(&Input { state, now, .. }: &Input, retirements: &Retirements) -> Vec<(RunnerName, RunnerAction)> {
    let launched = state.runners.unsettled().filter(|(_, runner)| runner.secret != Secret::Creating);
    let actions = launched.flat_map(|(name, runner)| {
        let retire = retirements.get(name).copied();
        let next = [in_kubernetes(runner, retire.is_some(), now), at_github(runner, retire, now)];
        next.into_iter().flatten().map(|action| (name.clone(), action))
    });
    actions.collect()
}

fn in_kubernetes(runner: &Runner, is_retired: bool, now: Monotonic) -> Option<RunnerAction> {
    let uid = match &runner.pod {
        Pod::Gone { .. } => return None,
        Pod::Live(pod) if pod.deletion_deadline.is_some() => return None,
        Pod::Live(pod) => Some(&pod.facts.uid),
        Pod::Expected { uid } => uid.as_ref(),
    };
    if !runner.kubernetes_call.is_free(now) || runner.pod_write == PodWrite::Deleted {
        return None;
    }
    if can_delete_pod(runner, is_retired, now) {
        return Some(RunnerAction::DeletePod { uid: uid.cloned() });
    }
    if let Some(job) = runner.job_ref().filter(|_| runner.needs_busy_mark(now)) {
        return Some(RunnerAction::MarkBusy { id: runner.id, job: job.clone() });
    }
    match (runner.live_pod(), runner.secret, runner.pending_reason()) {
        (Some(pod), ..) if pod.unwatched => Some(RunnerAction::FindPod),
        (Some(pod), ..) if pod.lacks_an_owner => Some(RunnerAction::SetOwners),
        _ if !runner.is_available() => None,
        (_, Secret::Unknown, _) => Some(RunnerAction::FindSecret),
        (_, Secret::Created(_), Some((PendingReason::Container(_), _))) if runner.pod_write < PodWrite::Woken => {
            Some(RunnerAction::WakePod)
        }
        _ => None,
    }
}

/// This is the only rule by which a runner's pod is deleted.
fn can_delete_pod(runner: &Runner, is_retired: bool, now: Monotonic) -> bool {
    if runner.has_stopped() || runner.secret == Secret::NeverCreated {
        let lost_at = runner.job().filter(|job| job.lost.is_some()).and_then(|job| job.stopped_at);
        return !runner.awaits_output(now) && lost_at.is_none_or(|at| elapsed(at, now) >= LOSS_STORE_TIME);
    }
    // GitHub's release is needed, but proves nothing by itself: a job goes on after its runner is deregistered.
    let Registration::Gone(released_at) = runner.registration else { return false };
    let had_time_to_exit = elapsed(released_at, now) >= RELEASE_GRACE;
    match runner.job().map(|job| job.progress) {
        Some(JobProgress::Started | JobProgress::Confirmed) => is_retired && had_time_to_exit,
        Some(JobProgress::Ended(_)) => is_retired,
        // A container that has not started cannot have taken a job, nor can one that never connected while a job waited.
        Some(JobProgress::Presumed) | None => {
            let never_connected = matches!(runner.phase(), Phase::Retiring { reason: RetireReason::NeverOnline, .. });
            had_time_to_exit || runner.earliest_online.is_none() || (never_connected && runner.online_at.is_none())
        }
    }
}

fn at_github(runner: &Runner, retire: Option<RetireReason>, now: Monotonic) -> Option<RunnerAction> {
    if !runner.github_call.is_free(now) {
        return None;
    }
    if let Some(reason) = retire {
        let read_output = runner.output_to_read(reason).cloned();
        return runner.is_registered().then_some(RunnerAction::Deregister { id: runner.id, reason, read_output });
    }
    if runner.has_stopped() {
        return None;
    }
    let is_omitted =
        runner.listed_as(Status::Omitted).is_some_and(|listed| elapsed(listed.first, now) >= OMITTED_GRACE);
    let is_due = runner.found_by_name_at.is_none_or(|found| elapsed(found, now) >= LOOKUP_INTERVAL);
    (is_omitted && is_due && runner.is_registered())
        .then_some(RunnerAction::FindRegistration)
        .or_else(|| job_check(runner, now))
}

fn job_check(runner: &Runner, now: Monotonic) -> Option<RunnerAction> {
    let (job, (_, since, until)) = runner.job().zip(runner.shown_without_job(now))?;
    let is_due = job.may_be_running()
        && elapsed(since, until) >= AFTER_JOB_GRACE
        && job.checked_at.is_none_or(|at| elapsed(at, now) >= RUNNING_RECHECK_INTERVAL);
    let job = runner.job_ref().filter(|_| is_due)?;
    Some(RunnerAction::CheckJob(job.repository.clone()?, job.id?))
}
