//! Applies what the pod watch reports.

use std::{collections::BTreeSet, mem::discriminant, sync::Arc};

use super::{
    PoolState,
    runner::{Fault, LivePod, Pod, PodWrite, Runner, Secret},
};
use crate::model::{Monotonic, PendingReason, PodFacts, PodStage, RunnerName, elapsed};

impl PoolState {
    pub(super) fn pod_changed(&mut self, facts: PodFacts, now: Monotonic) {
        let (calendar, name) = (self.calendar, facts.name.clone());
        let inherit = || {
            let mut runner = Runner::inherited(&facts, calendar.monotonic(facts.created).min(now), now);
            // A pod that does not name its scale set is older than any replacement.
            runner.scale_set = runner.scale_set.or(self.replaced.keys().next().copied()).or(self.scale_set);
            runner.in_former_scale_set = (runner.scale_set)
                .is_some_and(|id| self.replaced.contains_key(&id) || self.scale_set.is_some_and(|own| own != id));
            runner
        };
        let runner = self.runners.get_or_insert(&name, inherit);
        // A create that we had given up on has gone through after all.
        if matches!(runner.pod, Pod::Gone { .. }) && runner.pod_write == PodWrite::Deleted {
            runner.pod_write = PodWrite::Created;
        }
        let has_run = match &facts.stage {
            PodStage::Pending(_) => false,
            PodStage::Running => true,
            PodStage::Exited(exit) => exit.code.is_some(),
        };
        if has_run {
            runner.earliest_online.get_or_insert(now);
            // The container cannot start without its Secret.
            if runner.secret == Secret::Unknown {
                runner.secret = Secret::Created(runner.created_at);
            }
        }
        // A pod that is marked for disruption may run for minutes more, and must take no job meanwhile.
        if facts.deletion_deadline.is_some() || facts.disrupted {
            runner.record_fault(Fault::Deleted, now);
        } else if matches!(facts.stage, PodStage::Exited(_)) {
            runner.record_fault(Fault::Exited, now);
        }
        runner.id = runner.id.or(facts.runner_id);
        if facts.marked_busy {
            runner.pod_write = runner.pod_write.max(PodWrite::marking(&facts.usage.job));
        }

        // Someone has removed part of the pod's protection.
        if runner
            .facts()
            .is_some_and(|pod| (pod.marked_busy && !facts.marked_busy) || (pod.protected && !facts.protected))
        {
            runner.marks.1 = now;
        }

        if let Some((PendingReason::Unschedulable(_), since)) =
            runner.pending_reason().filter(|_| facts.usage.node.is_some())
        {
            self.node_times.record(elapsed(since, now));
            runner.scheduled_at = Some(now);
        }

        let before = runner.live_pod();
        let unchanged = before.filter(|pod| is_same_stage(&pod.facts.stage, &facts.stage));
        runner.pod = Pod::Live(LivePod {
            stage_since: unchanged.map_or(now, |pod| pod.stage_since),
            unreachable_since: facts.unreachable.then(|| before.and_then(|pod| pod.unreachable_since).unwrap_or(now)),
            deletion_deadline: facts.deletion_deadline.map(|deadline| calendar.monotonic(deadline)),
            unwatched: false,
            lacks_an_owner: lacks_an_owner(&facts, &self.owners),
            facts,
        });
        // A refusal takes seconds, so the pod often shows it before either source has reported the job.
        if runner.refusal().is_some() {
            self.job_reported(&(name, None), now, |_| {});
        }
    }

    /// A pod that is being deleted is taken to be gone. Any other is looked up.
    pub(super) fn pod_unwatched(&mut self, name: &RunnerName, now: Monotonic) {
        match self.runners.get_mut(name) {
            Some(Runner { pod: Pod::Live(pod), pod_write, .. })
                if pod.deletion_deadline.is_none() && *pod_write != PodWrite::Deleted =>
            {
                pod.unwatched = true;
            }
            _ => self.pod_gone(name, now),
        }
    }

    pub(super) fn set_owners(&mut self, owners: &[Arc<str>]) {
        if self.owners == owners {
            return;
        }
        self.owners = owners.to_vec();
        for (_, runner) in self.runners.all_mut() {
            if let Pod::Live(pod) = &mut runner.pod {
                pod.lacks_an_owner = lacks_an_owner(&pod.facts, owners);
            }
        }
    }

    pub(super) fn pod_gone(&mut self, name: &RunnerName, now: Monotonic) {
        let Some(runner) = self.runners.get_mut(name) else { return };
        runner.record_fault(Fault::Deleted, now);
        if runner.facts().is_some() {
            self.room.pod_gone(now);
        }
        let usage_logged = matches!(runner.pod, Pod::Gone { usage_logged: true, .. });
        runner.pod = Pod::Gone { at: now, last: runner.last_facts().cloned(), usage_logged };
    }

    pub(super) fn pods_listed(&mut self, asked: Monotonic, pods: Vec<PodFacts>, now: Monotonic) {
        let listed: BTreeSet<_> = pods.iter().map(|facts| &facts.name).collect();
        let should_be_listed = |runner: &Runner| match (&runner.pod, runner.secret) {
            (Pod::Live(_), _) => true,
            (Pod::Expected { .. }, Secret::Created(at)) => at < asked,
            _ => false,
        };
        let missing = self.runners.all().filter(|(name, runner)| should_be_listed(runner) && !listed.contains(name));
        for name in missing.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.pod_unwatched(&name, now);
        }
        for facts in pods {
            // An etcd restore can undo a deletion that the watch never showed. If the list is only old, deleting twice is harmless.
            let is_back = |runner: &Runner| runner.pod_write == PodWrite::Deleted && facts.deletion_deadline.is_none();
            if let Some(runner) = self.runners.get_mut(&facts.name).filter(|runner| is_back(runner)) {
                runner.pod_write = PodWrite::Created;
            }
            self.pod_changed(facts, now);
        }
    }

    /// Whether putting this revision into effect would replace a runner.
    pub fn has_other_revision(&self, revision: &str) -> bool {
        self.runners.available().any(|runner| *runner.revision != *revision)
    }

    /// Whether a runner without a job has this revision.
    pub fn has_revision(&self, revision: &str) -> bool {
        self.runners.available().chain(self.trials()).any(|runner| *runner.revision == *revision)
    }

    pub fn is_of_revision(&self, name: &RunnerName, revision: &str) -> bool {
        self.runners.get(name).is_some_and(|runner| *runner.revision == *revision)
    }
}

fn lacks_an_owner(pod: &PodFacts, owners: &[Arc<str>]) -> bool {
    !owners.iter().all(|owner| pod.owners.contains(owner))
}

/// Ignores the messages, which change each time that the kubelet retries.
fn is_same_stage(before: &PodStage, after: &PodStage) -> bool {
    match (before, after) {
        (PodStage::Pending(before), PodStage::Pending(after)) => {
            before.as_ref().map(discriminant) == after.as_ref().map(discriminant)
        }
        _ => discriminant(before) == discriminant(after),
    }
}
