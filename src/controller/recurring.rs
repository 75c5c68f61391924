//! A question that a pool's loop asks now and then, and at once when its subject changes.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{elapsed, later};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(16);

#[derive(Debug)]
pub(super) struct Recurring<S, A> {
    current: Option<Inquiry<S, A>>,
    /// One call at a time, even across a change of subject.
    calling: bool,
}

#[derive(Debug)]
struct Inquiry<S, A> {
    subject: S,
    opened: Timestamp,
    answer: Option<A>,
    due: Timestamp,
    retry: Duration,
}

/// How a call ended: with an answer and the time for which it holds, or with none.
pub(super) struct Reply<S, A>(pub S, pub Option<(A, Duration)>);

impl<S, A> Default for Recurring<S, A> {
    fn default() -> Self {
        Self { current: None, calling: false }
    }
}

impl<S: PartialEq + Clone, A> Recurring<S, A> {
    /// Whether to make the call now. If so, its reply must come to [`Self::finish`].
    pub fn start(&mut self, subject: &S, now: Timestamp) -> bool {
        self.current.take_if(|inquiry| inquiry.subject != *subject);
        let open = || Inquiry { subject: subject.clone(), opened: now, answer: None, due: now, retry: FIRST_RETRY };
        let starts = self.current.get_or_insert_with(open).due <= now && !self.calling;
        self.calling |= starts;
        starts
    }

    /// A call that got no answer leaves the last answer standing.
    pub fn finish(&mut self, Reply(subject, answer): Reply<S, A>, now: Timestamp) {
        self.calling = false;
        let Some(inquiry) = self.current.as_mut().filter(|inquiry| inquiry.subject == subject) else { return };
        match answer {
            Some((answer, holds)) => {
                (inquiry.answer, inquiry.due, inquiry.retry) = (Some(answer), later(now, holds), FIRST_RETRY);
            }
            None => (inquiry.due, inquiry.retry) = (later(now, inquiry.retry), (inquiry.retry * 2).min(LONGEST_RETRY)),
        }
    }

    pub fn answer(&self, subject: &S) -> Option<&A> {
        self.current.as_ref().filter(|inquiry| inquiry.subject == *subject)?.answer.as_ref()
    }

    /// How long the present subject has gone without any answer.
    pub fn unanswered_for(&self, now: Timestamp) -> Option<Duration> {
        self.current.as_ref().filter(|inquiry| inquiry.answer.is_none()).map(|inquiry| elapsed(inquiry.opened, now))
    }

    pub fn drop_subject(&mut self) {
        self.current = None;
    }
}
