//! Rations the calls that `why` makes to GitHub, so that open pages and developers' questions leave enough for everyone.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use super::{guard::Audience, lock};
use crate::model::{Diagnostic, JobEvent, JobId, Monotonic, RateLimiter, Reason, Repository, RunId, elapsed};

/// A page that follows a job asks every few seconds, and GitHub is asked for it at most this often.
const FRESH_FOR: Duration = Duration::from_secs(30);
const KEPT_FOR: Duration = Duration::from_mins(5);
const MAX_KEPT: usize = 100;
/// 360 an hour, which is under a third of what `why` may use of the smallest quota.
const INTERVAL: Duration = Duration::from_secs(10);
const BURST: u32 = 30;
const JOBS_PER_PAGE: usize = 100;

/// Who asks a question.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Asker {
    pub audience: Audience,
    /// A page asks again by itself.
    pub is_following: bool,
}

impl Asker {
    pub fn is_rationed(self) -> bool {
        self.is_following || self.audience == Audience::Shared
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Job(JobId),
    Run(RunId),
}

type Answer = Result<Vec<JobEvent>, Diagnostic>;

#[derive(Default)]
pub(super) struct GitHubLookups(Mutex<State>);

#[derive(Default)]
struct State {
    answers: BTreeMap<(Repository, Target), (Monotonic, Answer)>,
    limiter: RateLimiter,
}

impl GitHubLookups {
    /// The answer to give in place of asking GitHub. `None` allows the call, and counts it.
    pub fn instead(&self, asker: Asker, key: &(Repository, Target), now: Monotonic) -> Option<Answer> {
        let State { answers, limiter } = &mut *lock(&self.0);
        let last = answers.get(key).filter(|(at, _)| elapsed(*at, now) < KEPT_FOR);
        // Half of a burst is left for new questions.
        let burst = INTERVAL * if asker.is_following { BURST / 2 } else { BURST };
        if !asker.is_rationed() {
            None
        } else if last.is_none_or(|(at, _)| elapsed(*at, now) >= FRESH_FOR)
            && limiter.wait(INTERVAL, burst, now).is_zero()
        {
            limiter.charge(INTERVAL, now);
            None
        } else {
            let message =
                "Startline has not heard of this, and the dashboard has asked GitHub too often to ask again now";
            Some(last.map_or_else(
                || Err(Diagnostic::new(Reason::Unknown, message, "try again in a minute")),
                |(_, answer)| answer.clone(),
            ))
        }
    }

    pub fn keep(&self, asker: Asker, key: (Repository, Target), answer: &Answer, now: Monotonic) {
        let State { answers, limiter } = &mut *lock(&self.0);
        let more_pages = answer.as_ref().map_or(0, |jobs| jobs.len() / JOBS_PER_PAGE);
        (0..more_pages).filter(|_| asker.is_rationed()).for_each(|_| limiter.charge(INTERVAL, now));
        answers.insert(key, (now, answer.clone()));
        let oldest = answers.iter().min_by_key(|(_, (at, _))| *at).map(|(key, _)| key.clone());
        oldest.filter(|_| answers.len() > MAX_KEPT).and_then(|oldest| answers.remove(&oldest));
    }
}
