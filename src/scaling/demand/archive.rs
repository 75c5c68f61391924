//! The jobs that are in no pool's queue: running, just finished, or meant for runners that are not ours.
//!
//! History keeps finished jobs. Of those, this keeps only what is needed to recognise a late or repeated delivery.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::tracked::{JobKey, TrackedJob};
use crate::model::{JobId, JobState, Signers};

/// By [`class`]. A job that is evicted early costs at most one job check if it is delivered again.
///
/// An organisation's webhook also reports every job on GitHub's hosted runners. Those must not evict our own jobs.
const BYTES: [usize; 3] = [12 << 20, 4 << 20, 1 << 20];
const OURS: usize = 0;
const OTHERS: usize = 1;
const FINISHED: usize = 2;
/// The size of a job with its keys and its share of the maps, without its text.
const ENTRY_BYTES: usize = 600;
/// About 2 MiB.
const FINISHED_KEYS: usize = 25_000;

/// Evicts the job that was updated least recently.
#[derive(Debug, Default)]
pub(super) struct Archive {
    jobs: BTreeMap<JobKey, (u64, Box<TrackedJob>)>,
    classes: [Lru; 3],
    next: u64,
    /// The keys of finished jobs that were evicted.
    finished: BTreeSet<JobKey>,
    finished_by_age: VecDeque<JobKey>,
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
        let class = class(&job);
        self.classes[class].bytes += bytes(&job);
        self.classes[class].by_age.insert(self.next, key.clone());
        self.jobs.insert(key, (self.next, job));
        while self.classes[class].bytes > BYTES[class]
            && let Some((_, oldest)) = self.classes[class].by_age.pop_first()
        {
            self.remove(&oldest);
            if class == FINISHED {
                self.remember_finished(oldest);
            }
        }
    }

    fn remember_finished(&mut self, key: JobKey) {
        if self.finished.insert(key.clone()) {
            self.finished_by_age.push_back(key);
        }
        if self.finished.len() > FINISHED_KEYS
            && let Some(oldest) = self.finished_by_age.pop_front()
        {
            self.finished.remove(&oldest);
        }
    }

    pub fn remove(&mut self, key: &JobKey) -> Option<Box<TrackedJob>> {
        let (age, job) = self.jobs.remove(key)?;
        let lru = &mut self.classes[class(&job)];
        lru.by_age.remove(&age);
        lru.bytes -= bytes(&job);
        Some(job)
    }

    /// Whether one of these signers reported the job's end a while ago.
    pub fn has_long_finished(&self, id: JobId, signers: &Signers) -> bool {
        let mut keys = self.finished.range((id, Signers::default())..).take_while(|key| key.0 == id);
        keys.any(|(_, known)| known.iter().any(|signer| signers.contains(signer)))
    }

    pub fn with_id(&self, id: JobId) -> impl Iterator<Item = (&JobKey, &TrackedJob)> {
        with_id(&self.jobs, id).map(|(key, (_, job))| (key, job.as_ref()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&JobKey, &TrackedJob)> {
        self.jobs.iter().map(|(key, (_, job))| (key, job.as_ref()))
    }
}

fn class(job: &TrackedJob) -> usize {
    match job.known.state {
        JobState::Completed { .. } => FINISHED,
        _ if job.known.pool.is_some() => OURS,
        _ => OTHERS,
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
