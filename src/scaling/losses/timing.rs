//! When to look at a run that has lost a job. GitHub re-runs nothing until the whole run has ended.

use std::time::Duration;

use crate::{
    model::{Backoff, Monotonic, elapsed, later},
    scaling::{RunProgress, timeouts::RERUN_REFUSAL_LIMIT},
};

/// After a job's end, the jobs that need it are queued within this time.
const QUIET_TIME: Duration = Duration::from_secs(8);
const POLL_INTERVAL: Duration = Duration::from_secs(25);
/// For a run that nothing shows to have ended, in case the report of that was lost.
const FALLBACK: Backoff = Backoff::new(Duration::from_mins(11), Duration::from_hours(2));
/// A run whose jobs have all ended and that is still open waits for an approval or a concurrency group.
const QUIET_RUN: Backoff = Backoff::new(Duration::from_secs(20), Duration::from_mins(11));
/// For a job that is reported ended, while GitHub lists it as running.
const VERIFY: Backoff = Backoff::new(QUIET_TIME, Duration::from_hours(1));
/// Long enough for GitHub to list the attempt that a request has started.
const AFTER_REQUEST: Duration = Duration::from_secs(20);
const RETRY: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(25));
const RETRY_REFUSED: Backoff = Backoff::new(Duration::from_secs(20), Duration::from_mins(10));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// Only at its jobs, which is of use before it has ended.
    Jobs,
    Run,
}

#[derive(Debug)]
pub struct RunTimer {
    /// When it was last looked at, or else when its first loss was known.
    last: Monotonic,
    /// How often it has been found still running since the last job's end.
    misses: u32,
    /// How often in a row only its jobs have been looked at.
    job_looks: u32,
    /// A look that is due at this time whatever the sources say.
    planned: Option<(Monotonic, Look)>,
    failures: u32,
    refused_since: Option<Monotonic>,
}

impl RunTimer {
    /// An earlier leader may have read the reports about an `inherited` run.
    pub fn new(inherited: bool, now: Monotonic) -> Self {
        Self {
            last: now,
            misses: 0,
            job_looks: 0,
            planned: inherited.then_some((now, Look::Run)),
            failures: 0,
            refused_since: None,
        }
    }

    /// `webhooks` is `None` unless they can be relied on. `has_ended` is whether a lost job of the run is known to have.
    pub fn due(
        &self,
        is_unverified: bool,
        has_ended: bool,
        webhooks: Option<RunProgress>,
        now: Monotonic,
    ) -> Option<Look> {
        let waited = elapsed(self.last, now);
        if let Some((at, look)) = self.planned {
            return (now >= at).then_some(if is_unverified { Look::Jobs } else { look });
        }
        if is_unverified {
            return (waited >= VERIFY.delay(self.job_looks)).then_some(Look::Jobs);
        }
        let is_due = match webhooks {
            None => waited >= POLL_INTERVAL,
            Some(RunProgress { unfinished: 0, last_end: Some(end) }) if has_ended => {
                let is_news = later(end, QUIET_TIME) > self.last || self.misses == 0;
                elapsed(end, now) >= QUIET_TIME && (is_news || waited >= QUIET_RUN.delay(self.misses - 1))
            }
            Some(_) => waited >= FALLBACK.delay(self.misses),
        };
        is_due.then_some(Look::Run)
    }

    /// GitHub answered, and there is nothing to do yet.
    pub fn looked(&mut self, look: Look, now: Monotonic) {
        *self = match look {
            Look::Run => Self { misses: self.misses.saturating_add(1), ..Self::new(false, now) },
            Look::Jobs => Self { job_looks: self.job_looks.saturating_add(1), ..Self::new(false, now) },
        };
    }

    /// A request was accepted, or may have been.
    pub fn asked(&mut self, now: Monotonic) {
        *self = Self { planned: Some((later(now, AFTER_REQUEST), Look::Jobs)), ..Self::new(false, now) };
    }

    /// Returns whether GitHub has refused for so long that it is time to give up.
    pub fn failed(&mut self, look: Look, is_refusal: bool, retry_at: Option<Monotonic>, now: Monotonic) -> bool {
        let delay = if is_refusal { RETRY_REFUSED } else { RETRY }.delay(self.failures);
        self.failures = self.failures.saturating_add(1);
        self.planned = Some((later(now, delay).max(retry_at.unwrap_or(now)), look));
        self.refused_since = is_refusal.then(|| self.refused_since.unwrap_or(now));
        self.refused_since.is_some_and(|since| elapsed(since, now) >= RERUN_REFUSAL_LIMIT)
    }
}
