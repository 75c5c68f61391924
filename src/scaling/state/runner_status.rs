//! Questions about a runner. None of them changes it.

use std::time::Duration;

use super::{
    runner::{Fault, Listed, LivePod, Phase, Pod, PodWrite, Registration, Runner, Status},
    runner_job::RunnerJob,
};
use crate::{
    model::{JobRef, Monotonic, PendingReason, PodFacts, PodLoss, PodStage, Refusal, elapsed},
    scaling::{
        action::RetireReason,
        timeouts::{NODE_LOST_AFTER, SOURCE_LAG},
    },
};

impl Runner {
    pub fn job(&self) -> Option<&RunnerJob> {
        match self.phase() {
            Phase::Busy(job) | Phase::Retiring { job: Some(job), .. } => Some(job),
            _ => None,
        }
    }

    /// Its job as a source has described it, or else as an earlier process annotated it on the pod.
    pub fn job_ref(&self) -> Option<&JobRef> {
        let reported = &self.job()?.job;
        Some(self.last_facts().filter(|_| reported.repository.is_none()).map_or(reported, |pod| &pod.usage.job))
    }

    pub fn fault(&self) -> Option<Fault> {
        match *self.phase() {
            Phase::Broken { fault, .. } | Phase::Retiring { reason: RetireReason::Broken(fault), .. } => Some(fault),
            _ => None,
        }
    }

    /// Since when it has been broken or retiring.
    pub fn stopping_since(&self) -> Option<Monotonic> {
        match *self.phase() {
            Phase::Broken { since, .. } | Phase::Retiring { since, .. } => Some(since),
            Phase::Starting | Phase::Idle | Phase::Busy(_) => None,
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping_since().is_some()
    }

    /// Whether it can take a job, now or once it has started.
    pub fn is_available(&self) -> bool {
        matches!(self.phase(), Phase::Starting | Phase::Idle)
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.phase(), Phase::Idle)
    }

    /// Whether it is subtracted from the waiting jobs when launches are counted.
    ///
    /// A runner that stopped with no job seen still counts until GitHub says whether it had one. Otherwise a job that
    /// ended before either source reported it would get a second pod.
    pub fn is_supply(&self, now: Monotonic) -> bool {
        let may_have_run_a_job = matches!(self.fault(), Some(Fault::Exited | Fault::Deleted))
            && self.is_registered()
            && self.stopping_since().is_some_and(|since| elapsed(since, now) < SOURCE_LAG);
        !self.is_trial && (self.is_available() || may_have_run_a_job)
    }

    /// Whether it counts towards `maxRunners`.
    pub fn holds_slot(&self, now: Monotonic) -> bool {
        let deletion = self.live_pod().and_then(|pod| pod.deletion_deadline);
        let is_lost = self.unreachable_for(now).is_some_and(|time| time >= NODE_LOST_AFTER || deletion.is_some());
        let is_going = deletion.is_some_and(|deadline| now > deadline || !self.is_registered());
        !(self.has_stopped() || self.pod_write == PodWrite::Deleted || is_lost || is_going)
    }

    /// Whether its container has exited or its pod is gone.
    pub fn has_stopped(&self) -> bool {
        matches!(self.pod, Pod::Gone { .. })
            || self.facts().is_some_and(|facts| matches!(facts.stage, PodStage::Exited(_)))
    }

    /// Why the job guard refused its job. Kubernetes shows that only once the container has exited.
    pub fn refusal(&self) -> Option<&Refusal> {
        if let PodStage::Exited(exit) = &self.last_facts()?.stage { exit.refusal.as_ref() } else { None }
    }

    pub fn is_registered(&self) -> bool {
        self.registration == Registration::MayExist
    }

    /// Whether retiring it for this reason counts as a failed launch, which makes the pool back off.
    ///
    /// A running container that reaches `startTimeout` does not count, since working runners are sometimes listed offline.
    pub fn is_failed_start(&self, reason: RetireReason) -> bool {
        matches!(reason, RetireReason::FailedToStart | RetireReason::NeverOnline | RetireReason::TrialFailed)
            || (reason == RetireReason::StartTimeout && self.running_since().is_none())
    }

    /// If GitHub shows this busy runner without a job: the reason to retire it, and from when until when it has done so.
    pub fn shown_without_job(&self, now: Monotonic) -> Option<(RetireReason, Monotonic, Monotonic)> {
        let started_at = self.job()?.started_at;
        let (reason, since, until) = match (self.registration, self.listed) {
            (Registration::Gone(at), _) | (_, Some(Listed { status: Status::Absent, first: at, .. })) => {
                (RetireReason::Unlisted, at, now)
            }
            (_, Some(Listed { status: Status::Idle | Status::Offline, first, last })) => {
                (RetireReason::NotBusy, first, last)
            }
            _ => return None,
        };
        Some((reason, since.max(started_at), until))
    }

    /// Whether it has a job that its pod's label and annotations do not show, yet or any more.
    pub fn needs_busy_mark(&self, now: Monotonic) -> bool {
        let is_unprotected = self.facts().is_some_and(|pod| !pod.protected) && now >= self.marks.1;
        self.job()
            .is_some_and(|job| self.pod_write < PodWrite::marking(&job.job) || (is_unprotected && job.may_be_running()))
    }

    pub fn live_pod(&self) -> Option<&LivePod> {
        if let Pod::Live(pod) = &self.pod { Some(pod) } else { None }
    }

    pub fn facts(&self) -> Option<&PodFacts> {
        self.live_pod().map(|pod| &pod.facts)
    }

    /// The pod as it was last seen, even if it is gone now.
    pub fn last_facts(&self) -> Option<&PodFacts> {
        if let Pod::Gone { last, .. } = &self.pod { last.as_ref() } else { self.facts() }
    }

    pub fn job_pod_loss(&self) -> Option<&PodLoss> {
        self.job_pods.values().find_map(|pod| pod.loss.as_deref())
    }

    /// What keeps its pod from starting, and since when.
    pub fn pending_reason(&self) -> Option<(&PendingReason, Monotonic)> {
        let pod = self.live_pod()?;
        if let PodStage::Pending(Some(reason)) = &pod.facts.stage { Some((reason, pod.stage_since)) } else { None }
    }

    pub fn running_since(&self) -> Option<Monotonic> {
        self.live_pod().filter(|pod| pod.facts.stage == PodStage::Running).map(|pod| pod.stage_since)
    }

    pub fn unreachable_for(&self, now: Monotonic) -> Option<Duration> {
        self.live_pod()?.unreachable_since.map(|since| elapsed(since, now))
    }

    pub fn listed_as(&self, status: Status) -> Option<Listed> {
        self.listed.filter(|listed| listed.status == status)
    }

    /// How long its container is known to have run without ever connecting to GitHub.
    pub fn unconnected_for(&self) -> Duration {
        let offline = self.listed_as(Status::Offline).filter(|_| self.online_at.is_none());
        self.running_since().zip(offline).map_or(Duration::ZERO, |(since, listed)| elapsed(since, listed.last))
    }
}
