//! How many pods may await their credential at once.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::elapsed;

/// All that an outage at GitHub costs, since pods come before registrations.
const UNPROVEN: usize = 32;
/// Twice a pool's registrations at once, so that none waits for more than one. An outage in mid-burst costs this many.
const PROVEN: usize = 96;
/// Launches of an earlier burst say nothing of GitHub now.
const PROOF_LIFE: Duration = Duration::from_secs(5);

/// Each launch that works makes room for one more beside it, as in TCP's slow start.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pace {
    earned: usize,
    last: Option<Timestamp>,
}

impl Pace {
    pub fn launched(&mut self, now: Timestamp) {
        *self = Self { earned: self.earned(now).saturating_add(1), last: Some(now) };
    }

    pub fn at_once(&self, now: Timestamp) -> usize {
        UNPROVEN.saturating_add(self.earned(now)).min(PROVEN)
    }

    fn earned(&self, now: Timestamp) -> usize {
        if self.last.is_some_and(|last| elapsed(last, now) < PROOF_LIFE) { self.earned } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::later;

    fn after(launches: usize, now: Timestamp) -> Pace {
        let mut pace = Pace::default();
        (0..launches).for_each(|_| pace.launched(now));
        pace
    }

    #[test]
    fn each_launch_that_works_adds_one_up_to_a_limit() {
        let now = Timestamp::UNIX_EPOCH;
        assert_eq!([0, 1, 50, 5000].map(|launches| after(launches, now).at_once(now)), [32, 33, 82, PROVEN]);
    }

    #[test]
    fn a_pause_forgets_what_was_earned() {
        let (start, paused) = (Timestamp::UNIX_EPOCH, later(Timestamp::UNIX_EPOCH, PROOF_LIFE));
        let mut pace = after(5000, start);
        assert_eq!(pace.at_once(paused), UNPROVEN);
        pace.launched(paused);
        assert_eq!(pace.at_once(paused), UNPROVEN + 1);
    }
}
