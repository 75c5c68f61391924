//! Notes when a busy runner stops and whether its job was lost, and what its job pods reserved.

use std::collections::BTreeMap;

use super::{PodWrite, PoolState, Runner, RunnerJob};
use crate::model::{HookResource, JobPodUsage, JobResult, Loss, LossCause, Monotonic, PodStage};

/// A job can start a pod for each of its steps.
const MAX_JOB_PODS: usize = 100;

impl PoolState {
    pub(super) fn find_stopped_jobs(&mut self, now: Monotonic) {
        for (_, runner) in self.runners.unsettled_mut() {
            let Some(job) = runner.job().filter(|_| !runner.holds_slot(now)) else { continue };
            let has_succeeded = job.assignment.as_ref().is_some_and(|own| own.result == Some(JobResult::Succeeded));
            // The first verdict is kept, because our own clean-up soon makes every pod look deleted.
            let lost = job.lost.clone().or_else(|| how_lost(runner, job));
            let lost = lost.filter(|_| !has_succeeded && runner.refusal().is_none());
            if let Some(job) = runner.job_mut() {
                (job.stopped_at, job.lost) = (job.stopped_at.or(Some(now)), lost);
            }
        }
    }

    /// Touches only the runners whose job pods have changed, so that the others stay settled.
    pub(super) fn job_pods_changed(&mut self, pods: &[HookResource], now: Monotonic) {
        let mut before = BTreeMap::from_iter(self.hooks.job_pods().iter().map(|pod| (&pod.uid, pod)));
        let changed =
            Vec::from_iter(pods.iter().filter(|pod| before.remove(&pod.uid).is_none_or(|old| old.usage != pod.usage)));
        let gone = before.into_values().map(|pod| (pod, Some(self.calendar.timestamp(now))));
        for (pod, gone_at) in changed.into_iter().map(|pod| (pod, None)).chain(gone) {
            let Some((runner, usage)) = self.runners.get_mut(&pod.runner).zip(pod.usage.as_deref()) else { continue };
            if runner.job_pods.len() < MAX_JOB_PODS || runner.job_pods.contains_key(&pod.uid) {
                runner
                    .job_pods
                    .insert(pod.uid.clone(), JobPodUsage { ended: usage.ended.or(gone_at), ..usage.clone() });
            }
        }
    }
}

/// How a runner that is no longer live died during its job, if it did. A runner exits with 0 even if the job fails.
fn how_lost(runner: &Runner, job: &RunnerJob) -> Option<Loss> {
    let facts = runner.last_facts()?;
    let ended_by_us = runner.pod_write == PodWrite::Deleted || !runner.is_registered();
    let loss =
        |unless_known, detail: &str| Loss { cause: facts.loss_cause.unwrap_or(unless_known), detail: detail.into() };
    let out_of_memory = |detail: &str| Some(Loss { cause: LossCause::OutOfMemory, detail: detail.into() });
    match &facts.stage {
        PodStage::Exited(exit) if facts.disrupted && !job.ended_by_scale_set => {
            Some(loss(LossCause::Evicted, &exit.detail))
        }
        PodStage::Exited(exit) if exit.code != Some(0) && runner.is_registered() => {
            let was_deleted = facts.deletion_deadline.is_some() && !ended_by_us;
            Some(loss(if was_deleted { LossCause::Deleted } else { LossCause::RunnerCrashed }, &exit.detail))
        }
        _ if facts.loss_cause == Some(LossCause::OutOfMemory) => out_of_memory("a container of its pod was OOMKilled"),
        _ if runner.job_pods.values().any(|pod| pod.out_of_memory) => {
            out_of_memory("a container of its job pod was OOMKilled")
        }
        PodStage::Exited(_) => None,
        _ if job.ended_by_scale_set => None,
        _ if facts.unreachable => Some(loss(LossCause::NodeLost, "its node stopped reporting")),
        _ => (!ended_by_us).then(|| loss(LossCause::Deleted, "its pod was deleted or evicted")),
    }
}
