//! Learns which jobs are followed by jobs for this pool, by how many, and how long they take.
//!
//! Webhooks do not show `needs`. So jobs that have been followed by the same job are taken to be needed together, as a
//! matrix of builds is by its tests. They share a *stage*, which is named after that follower.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{DAY, durations::Durations, names::Kind, sizes::Sizes};
use crate::model::{JobRef, Repository, text::plain};

const MAX_PREDECESSORS: usize = 512;
/// Long enough for a monthly release.
const FORGET_AFTER: f64 = 35.0 * DAY;
/// How many runs it takes for a change to a workflow to outweigh what was learnt.
const MEMORY: f64 = 16.0;
/// A job is forgotten when nothing has followed it this many times in a row, and twice more for each time that
/// something had. It may only have ended by coincidence just before its followers came.
const MAX_MISSES: u8 = 4;

/// Where a job's end falls among the jobs that its stage needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Last,
    /// Usually nothing follows, but each job of a matrix may have followers of its own.
    NotLast,
    /// The last, after another has failed. Only jobs with `if: always()` follow.
    AfterFailure,
}

/// A job that has ended, and what followed it.
#[derive(Clone, Debug)]
pub struct Ending {
    pub at: f64,
    pub job: JobRef,
    pub kinds: [Kind; 2],
    pub waited: Option<f64>,
    /// Only for a job that succeeded, since a failure can come at any time.
    pub ran: Option<f64>,
    pub turn: Turn,
    /// The names of the pool's jobs that followed it.
    pub followers: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Predecessor {
    pub repository: Option<Repository>,
    pub name: String,
    pub stage: Kind,
    pub waits: Durations,
    pub run_times: Durations,
    last_followed: f64,
    times_followed: u8,
    misses: u8,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pipelines {
    /// Only jobs that have been followed are here, so other names cost nothing.
    predecessors: BTreeMap<Kind, Predecessor>,
    /// The number of followers for each [`Turn`].
    stages: BTreeMap<Kind, [Sizes; 3]>,
}

impl Pipelines {
    pub fn get(&self, kind: Kind) -> Option<&Predecessor> {
        self.predecessors.get(&kind)
    }

    /// The first of a job's kinds that is known.
    pub fn find(&self, kinds: [Kind; 2]) -> Option<(Kind, &Predecessor)> {
        kinds.into_iter().find_map(|kind| Some((kind, self.get(kind)?)))
    }

    pub fn sizes(&self, stage: Kind, turn: Turn) -> Option<&Sizes> {
        self.stages.get(&stage).map(|sizes| &sizes[turn as usize])
    }

    pub fn learn(&mut self, ending: &Ending) {
        // The wider kind learns only from the jobs that it is asked about: those whose own workflow is not known.
        let is_known = self.predecessors.contains_key(&ending.kinds[0]);
        for kind in ending.kinds.into_iter().take(if is_known { 1 } else { 2 }) {
            self.learn_as(kind, ending);
        }
        if self.predecessors.len() > MAX_PREDECESSORS || self.stages.len() > 2 * MAX_PREDECESSORS {
            self.shrink();
        }
    }

    fn learn_as(&mut self, kind: Kind, ending: &Ending) {
        if let Some(&name) = ending.followers.iter().min() {
            let stage = Kind { scope: kind.scope, name };
            let job = self.predecessors.entry(kind).or_insert_with(|| Predecessor {
                repository: ending.job.repository.clone(),
                name: plain(ending.job.name.as_deref().unwrap_or_default(), 60),
                stage,
                waits: Durations::default(),
                run_times: Durations::default(),
                last_followed: ending.at,
                times_followed: 0,
                misses: 0,
            });
            // Changing only when it must, the stage comes to be named after a follower that every run has.
            if !ending.followers.contains(&job.stage.name) && ending.ran.is_some() {
                job.stage = stage;
            }
            (job.last_followed, job.misses) = (ending.at, 0);
            job.times_followed = job.times_followed.min(MEMORY as u8) + 1;
        }
        let Some(job) = self.predecessors.get_mut(&kind) else { return };
        ending.waited.into_iter().for_each(|waited| job.waits.add(waited));
        ending.ran.into_iter().for_each(|ran| job.run_times.add(ran));
        let sizes = &mut self.stages.entry(job.stage).or_default()[ending.turn as usize];
        sizes.fade(MEMORY);
        sizes.add(ending.followers.len(), 1.0);
        if ending.followers.is_empty() && ending.turn == Turn::Last && ending.ran.is_some() {
            job.misses = job.misses.saturating_add(1);
            if job.misses.saturating_sub(MAX_MISSES) / 2 >= job.times_followed {
                self.predecessors.remove(&kind);
            }
        }
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.predecessors.len() + self.stages.len()
    }

    pub fn forget_old(&mut self, now: f64) {
        self.predecessors.retain(|_, job| (now - job.last_followed).abs() < FORGET_AFTER);
        self.forget_unused_stages();
    }

    /// Forgets the least useful eighth. Returns whether there was anything to forget.
    pub fn shrink(&mut self) -> bool {
        // Each repeat counts as a day, so that a flood of names that come only once cannot push out those that recur.
        let worth = |job: &Predecessor| (job.last_followed + DAY * f64::from(job.times_followed)) as i64;
        let mut ranked: Vec<_> = self.predecessors.iter().map(|(kind, job)| (worth(job), *kind)).collect();
        ranked.sort_unstable();
        for (_, kind) in &ranked[..ranked.len().div_ceil(8)] {
            self.predecessors.remove(kind);
        }
        self.forget_unused_stages();
        !ranked.is_empty()
    }

    fn forget_unused_stages(&mut self) {
        let used: BTreeSet<Kind> = self.predecessors.values().map(|job| job.stage).collect();
        self.stages.retain(|stage, _| used.contains(stage));
    }
}
