//! What the rest of a pool's loop may ask about its runners' pods.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    action::Ending,
    observed::Observed,
    runner::{Pod, Runner, Secret},
    shelf::{Borrower, Presence, Wait},
};
use crate::model::{JobRef, PendingReason, PodFacts, PodStage, RunnerName, elapsed};

/// A job can be over before either view has named it.
const NEWS_OF_JOB: Duration = Duration::from_secs(15);

/// How it stands with the runner that something was made for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parent {
    /// It may be running a job. With its pod's uid, and the job as far as it is known.
    Alive(Option<Arc<str>>, JobRef),
    Ended,
    /// Forgotten, gone before this process started, or not yet shown by the watch.
    Unknown,
}

/// A pod that has gone, and the job that it ran, if any.
pub struct Departed<'a> {
    pub pod: &'a PodFacts,
    pub job: Option<&'a JobRef>,
    pub at: Timestamp,
}

impl Observed {
    /// Whether putting this revision into effect would replace a runner.
    pub fn has_other_revision(&self, revision: &str) -> bool {
        self.runners.available().any(|runner| *runner.revision != *revision)
    }

    pub fn is_of_revision(&self, name: &RunnerName, revision: &str) -> bool {
        self.runners.get(name).is_some_and(|runner| *runner.revision == *revision)
    }

    /// The last that an audit has shown for the revision in effect.
    pub fn runner_version(&self) -> Option<&Arc<str>> {
        self.version.as_ref()
    }

    pub fn parent(&self, name: &RunnerName) -> Parent {
        let Some(runner) = self.runners.get(name) else { return Parent::Unknown };
        // A silent node may still be running the job, until Kubernetes gives its pods up.
        let is_lost = runner.facts().is_some_and(|pod| pod.unreachable && pod.deletion_deadline.is_some());
        if runner.has_stopped() || is_lost {
            return Parent::Ended;
        }
        Parent::Alive(runner.facts().map(|pod| pod.uid.clone()), known_job(runner).cloned().unwrap_or_default())
    }

    /// Gives each pod that has gone once, when no more will be learned of its job. With `all`, it waits for nothing.
    pub fn take_departed(&mut self, all: bool, now: Timestamp) -> impl Iterator<Item = Departed<'_>> {
        self.runners.unsettled_mut().filter(|(_, runner)| !runner.usage_logged).filter_map(move |(_, runner)| {
            let Pod::Gone { at, last: Some(_) } = runner.pod else { return None };
            let had_none = runner.job.is_none() && !runner.registered;
            let is_named = known_job(runner).is_some_and(|job| job.repository.is_some());
            runner.usage_logged = all || had_none || is_named || elapsed(at, now) >= NEWS_OF_JOB;
            let runner = &*runner;
            Some(Departed { pod: runner.last_facts().filter(|_| runner.usage_logged)?, job: known_job(runner), at })
        })
    }

    pub fn borrowers(&self) -> BTreeMap<&RunnerName, Borrower<'_>> {
        self.runners.all().map(|(name, runner)| (name, borrower(runner))).collect()
    }

    /// Retires a runner whose pod cannot have its cache. That is no failure of the pool, so nothing backs off.
    pub fn give_up_on_volume(&mut self, name: &RunnerName, now: Timestamp) {
        if let Some(runner) = self.runners.get_mut(name).filter(|runner| runner.is_available()) {
            runner.ending = Some((Ending::VolumeUnavailable, now));
        }
    }
}

/// What a view has said, or else what an earlier process wrote on the pod.
fn known_job(runner: &Runner) -> Option<&JobRef> {
    let heard = &runner.job.as_ref()?.note;
    Some(runner.last_facts().filter(|_| heard.repository.is_none()).map_or(heard, |pod| &pod.usage.job))
}

fn borrower(runner: &Runner) -> Borrower<'_> {
    let (presence, wait) = match &runner.pod {
        Pod::Gone { last: Some(_), .. } if runner.secret != Secret::Coming => (Presence::Gone, None),
        Pod::Gone { .. } if runner.secret != Secret::Coming => (Presence::Doubtful, None),
        Pod::Gone { .. } | Pod::Unseen { .. } => (Presence::Staying, None),
        Pod::Seen { facts, stage_since, .. } => {
            let stopped = runner.has_stopped().then_some(*stage_since);
            let leaving = stopped.or(runner.ending.map(|(_, since)| since));
            let wait = match &facts.stage {
                PodStage::Pending(None) => Some(Wait { since: *stage_since, scheduler: None }),
                PodStage::Pending(Some(PendingReason::Unschedulable(words))) => {
                    Some(Wait { since: *stage_since, scheduler: Some(words) })
                }
                _ => None,
            };
            (leaving.map_or(Presence::Staying, Presence::Leaving), wait.filter(|_| runner.is_available()))
        }
    };
    Borrower {
        presence,
        wait,
        claims: runner.facts().map_or(&[], |pod| &pod.claims),
        worked: runner.job.is_some()
            || (runner.came_up.is_some() && matches!(runner.ending, Some((Ending::Exited, _)))),
    }
}
