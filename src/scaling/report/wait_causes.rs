//! What a job mostly waited for.
//!
//! A runner cannot be tied to a job in advance, so the wait is divided afterwards, by the runner that took it:
//!
//! ```text
//! queued ── what held the pool back ──▶ launched ── a node ──▶ scheduled ── start-up ──▶ ready ── GitHub ──▶ started
//! ```

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::{
    model::{HoldReason, Monotonic, Reason, Snapshot, elapsed, later},
    scaling::timeouts::JOB_PICKUP_TIME,
};

const CHANGES_KEPT: usize = 500;

/// Why a job without a runner would have had to wait, each time that changed.
#[derive(Default)]
pub struct WaitCauses(VecDeque<(Monotonic, Reason)>);

pub(super) struct Wait {
    pub queued: Monotonic,
    pub launched: Monotonic,
    pub scheduled: Option<Monotonic>,
    pub ready: Monotonic,
    pub started: Monotonic,
}

impl WaitCauses {
    pub fn note(&mut self, snapshot: &Snapshot, now: Monotonic) {
        let reason = reason(snapshot);
        if self.0.back().is_some_and(|(_, last)| *last == reason) {
            return;
        }
        // The oldest time is kept, since only what came before this process is unknown.
        if self.0.len() == CHANGES_KEPT {
            self.0.remove(1);
        }
        self.0.push_back((now, reason));
    }

    /// `Ready` if a runner was online and GitHub took no longer than usual to hand the job over.
    pub(super) fn main_cause(&self, wait: &Wait) -> Reason {
        let mut times = BTreeMap::<Reason, Duration>::new();
        let mut add = |reason, from: Monotonic, to: Monotonic| {
            *times.entry(reason).or_default() += elapsed(from.max(wait.queued), to.min(wait.started));
        };
        let mut until = wait.launched;
        for (since, reason) in self.0.iter().rev() {
            add(*reason, *since, until);
            until = until.min(*since);
            if until <= wait.queued {
                break;
            }
        }
        add(Reason::Unknown, wait.queued, until);
        let scheduled = wait.scheduled.unwrap_or(wait.launched);
        add(Reason::Unschedulable, wait.launched, scheduled);
        add(Reason::RunnerStarting, scheduled, wait.ready);
        add(Reason::NotAssigned, later(wait.ready.max(wait.queued), JOB_PICKUP_TIME), wait.started);
        let longest = times.into_iter().filter(|(_, time)| !time.is_zero()).max_by_key(|(_, time)| *time);
        longest.map_or(Reason::Ready, |(reason, _)| reason)
    }
}

fn reason(snapshot: &Snapshot) -> Reason {
    let problem = snapshot.diagnostic.as_ref().or(snapshot.launch_error.as_ref()).map(|problem| problem.reason);
    match (problem, snapshot.limits.held_back.map(|held| held.reason)) {
        (Some(problem), _) if problem != Reason::LabelsDropped => problem,
        (_, Some(HoldReason::WaitingForCapacity)) => Reason::WaitingForCapacity,
        (_, Some(HoldReason::MaxRunners | HoldReason::StoppingRunners)) => Reason::PoolFull,
        _ if snapshot.is_saturated() => Reason::PoolFull,
        (_, Some(_)) => Reason::RunnerStarting,
        // Nothing held the pool back, so GitHub had not told it of the job.
        (_, None) => Reason::NotAssigned,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Monotonic {
        later(Monotonic::ZERO, Duration::from_secs(seconds))
    }

    #[test]
    fn the_longest_part_of_a_wait_names_it() {
        let causes = WaitCauses([(at(100), Reason::PoolFull), (at(200), Reason::NotAssigned)].into());
        for ([queued, launched, scheduled, ready, started], expected) in [
            ([110, 200, 200, 260, 260], Reason::PoolFull),
            ([190, 200, 200, 260, 260], Reason::RunnerStarting),
            ([200, 200, 320, 380, 380], Reason::Unschedulable),
            ([0, 120, 120, 150, 150], Reason::Unknown),
            ([300, 200, 200, 260, 303], Reason::Ready),
            ([300, 200, 200, 260, 400], Reason::NotAssigned),
        ] {
            let [queued, launched, scheduled, ready, started] = [queued, launched, scheduled, ready, started].map(at);
            let wait = Wait { queued, launched, scheduled: Some(scheduled), ready, started };
            assert_eq!(causes.main_cause(&wait), expected);
        }
    }
}
