//! Jobs that no pool is counting: running, finished, or for runners that are not ours.

use std::collections::BTreeMap;

use super::tracked::{JobKey, Tracked};
use crate::model::{JobId, Signers};

/// About 20,000 ordinary jobs. One that drops out early costs at most one job check, should it be delivered again.
const OUR_BYTES: usize = 12 << 20;
/// An organisation's hook also reports every job of GitHub's own runners. Those must not push ours out.
const OTHER_BYTES: usize = 4 << 20;
/// A job with its keys and its share of the maps, less its text.
const ENTRY_BYTES: usize = 560;

/// Forgets the job that it heard of least recently.
#[derive(Debug, Default)]
pub(super) struct Archive {
    jobs: BTreeMap<JobKey, (u64, Box<Tracked>)>,
    ours: Shelf,
    others: Shelf,
    next: u64,
}

#[derive(Debug, Default)]
struct Shelf {
    by_age: BTreeMap<u64, JobKey>,
    bytes: usize,
}

impl Archive {
    pub fn insert(&mut self, key: JobKey, job: Box<Tracked>) {
        self.remove(&key);
        self.next += 1;
        let (shelf, limit) =
            if job.pool.is_some() { (&mut self.ours, OUR_BYTES) } else { (&mut self.others, OTHER_BYTES) };
        shelf.bytes += bytes(&job);
        shelf.by_age.insert(self.next, key.clone());
        self.jobs.insert(key, (self.next, job));
        while shelf.bytes > limit
            && let Some((_, oldest)) = shelf.by_age.pop_first()
        {
            shelf.bytes -= self.jobs.remove(&oldest).map_or(0, |(_, job)| bytes(&job));
        }
    }

    pub fn remove(&mut self, key: &JobKey) -> Option<Box<Tracked>> {
        let (age, job) = self.jobs.remove(key)?;
        let shelf = if job.pool.is_some() { &mut self.ours } else { &mut self.others };
        shelf.by_age.remove(&age);
        shelf.bytes -= bytes(&job);
        Some(job)
    }

    /// One entry for each set of signers that has reported it.
    pub fn with_id(&self, id: JobId) -> impl Iterator<Item = &Tracked> {
        let entries = self.jobs.range((id, Signers::default())..).take_while(move |(key, _)| key.0 == id);
        entries.map(|(_, (_, job))| job.as_ref())
    }

    pub fn find(&self, id: JobId, signers: &Signers) -> Option<JobKey> {
        find(&self.jobs, id, signers)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&JobKey, &Tracked)> {
        self.jobs.iter().map(|(key, (_, job))| (key, job.as_ref()))
    }
}

/// Outsiders choose how long a job's names and labels are, so the limits go by size and not by number.
fn bytes(Tracked { job, .. }: &Tracked) -> usize {
    let labels: usize = job.labels.iter().map(|label| label.len() + size_of::<Box<str>>()).sum();
    ENTRY_BYTES + job.name.len() + job.workflow.as_ref().map_or(0, |name| name.len()) + labels
}

/// The entry for this job that one of these signers may change.
pub(super) fn find<V>(jobs: &BTreeMap<JobKey, V>, id: JobId, signers: &Signers) -> Option<JobKey> {
    jobs.range((id, Signers::default())..)
        .map(|(key, _)| key)
        .take_while(|(own, _)| *own == id)
        .find(|(_, known)| known.iter().any(|signer| signers.contains(signer)))
        .cloned()
}
