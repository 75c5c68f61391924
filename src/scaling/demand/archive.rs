//! The jobs that are in no pool's queue: running, finished, or meant for runners that are not ours.

use std::collections::BTreeMap;

use super::tracked::{JobKey, TrackedJob};
use crate::model::JobId;

/// About 20,000 ordinary jobs. One that is evicted early costs at most one job check if it is delivered again.
const OUR_BYTES: usize = 12 << 20;
/// An organisation's webhook also reports every job on GitHub's hosted runners. Those must not evict our own jobs.
const OTHER_BYTES: usize = 4 << 20;
/// The size of a job with its keys and its share of the maps, without its text.
const ENTRY_BYTES: usize = 560;

/// Evicts the job that was updated least recently.
#[derive(Debug, Default)]
pub(super) struct Archive {
    jobs: BTreeMap<JobKey, (u64, Box<TrackedJob>)>,
    ours: Lru,
    others: Lru,
    next: u64,
}

#[derive(Debug, Default)]
struct Lru {
    by_age: BTreeMap<u64, JobKey>,
    bytes: usize,
}

impl Archive {
    pub fn insert(&mut self, key: JobKey, job: Box<TrackedJob>) {
        self.remove(&key);
        self.next += 1;
        let (lru, limit) =
            if job.known.pool.is_some() { (&mut self.ours, OUR_BYTES) } else { (&mut self.others, OTHER_BYTES) };
        lru.bytes += bytes(&job);
        lru.by_age.insert(self.next, key.clone());
        self.jobs.insert(key, (self.next, job));
        while lru.bytes > limit
            && let Some((_, oldest)) = lru.by_age.pop_first()
        {
            lru.bytes -= self.jobs.remove(&oldest).map_or(0, |(_, job)| bytes(&job));
        }
    }

    pub fn remove(&mut self, key: &JobKey) -> Option<Box<TrackedJob>> {
        let (age, job) = self.jobs.remove(key)?;
        let lru = if job.known.pool.is_some() { &mut self.ours } else { &mut self.others };
        lru.by_age.remove(&age);
        lru.bytes -= bytes(&job);
        Some(job)
    }

    pub fn with_id(&self, id: JobId) -> impl Iterator<Item = (&JobKey, &TrackedJob)> {
        with_id(&self.jobs, id).map(|(key, (_, job))| (key, job.as_ref()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&JobKey, &TrackedJob)> {
        self.jobs.iter().map(|(key, (_, job))| (key, job.as_ref()))
    }
}

/// Workflow authors choose how long a job's names and labels are, so the limits are in bytes and not in jobs.
fn bytes(tracked: &TrackedJob) -> usize {
    let job = tracked.job();
    let labels: usize = job.labels.iter().map(|label| label.len() + size_of::<Box<str>>()).sum();
    ENTRY_BYTES + job.name.len() + job.workflow.as_ref().map_or(0, |name| name.len()) + labels
}

/// A job has one entry for each set of signers that has reported it.
pub(super) fn with_id<V>(jobs: &BTreeMap<JobKey, V>, id: JobId) -> impl Iterator<Item = (&JobKey, &V)> {
    jobs.range((id, Default::default())..).take_while(move |(key, _)| key.0 == id)
}
