//! A pool whose launches fail tries one at a time, ever more slowly, until one works.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{Diagnostic, Reason, RunnerName, later};

const FIRST_DELAY: Duration = Duration::from_secs(5);
/// Short enough that a waiting job has its pod within a minute of the fault's end.
const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// The step of a runner's start that failed. A probe must pass it to end the back-off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Pod,
    Credential,
    Online,
}

#[derive(Clone, Debug)]
pub(super) struct Backoff {
    pub diagnostic: Diagnostic,
    pub stage: Stage,
    pub retry_at: Timestamp,
    pub last_failure: Timestamp,
    pub probe: Option<RunnerName>,
    delay: Duration,
}

impl Backoff {
    pub fn after_failure(
        earlier: Option<Self>,
        runner: &RunnerName,
        stage: Stage,
        diagnostic: Diagnostic,
        now: Timestamp,
    ) -> Self {
        let Some(earlier) = earlier else {
            let retry_at = later(now, FIRST_DELAY);
            return Self { diagnostic, stage, retry_at, last_failure: now, probe: None, delay: FIRST_DELAY };
        };
        let stage = stage.max(earlier.stage);
        if earlier.probe.as_ref() != Some(runner) {
            // A hundred runners that fail together are one failure.
            return Self { diagnostic, stage, last_failure: now, ..earlier };
        }
        let delay = (earlier.delay * 2).min(LONGEST_DELAY);
        Self { diagnostic, stage, retry_at: later(now, delay), last_failure: now, probe: None, delay }
    }

    /// Whether this runner's passing `stage` shows that the fault is over.
    ///
    /// A launch that was already under way shows nothing: under a quota, some of a burst always get through.
    pub fn is_ended_by(&self, runner: &RunnerName, stage: Stage) -> bool {
        stage >= self.stage && (self.stage == Stage::Online || self.probe.as_ref() == Some(runner))
    }

    /// A long wait is cut short, since a new credential may end it. Until then a probe is refused without a call.
    pub fn wait_until(&mut self, asked: Timestamp, now: Timestamp) {
        self.retry_at = self.retry_at.max(asked.min(later(now, LONGEST_DELAY)));
    }

    /// One of the pool's pods has gone, which may have freed quota.
    pub fn pod_freed(&mut self, now: Timestamp) {
        if self.diagnostic.reason == Reason::PodRefused {
            self.retry_at = self.retry_at.min(now);
        }
    }
}
