//! Jobs that no pool is counting: running, finished, or for runners that are not ours.

use std::collections::BTreeMap;

use super::tracked::{JobKey, Tracked};
use crate::model::{JobId, Signers};

/// About 10 MiB. A job that drops out early costs at most one job check, should it be delivered again.
const LIMIT: usize = 20_000;

/// Forgets the job that it heard of least recently.
#[derive(Debug, Default)]
pub(super) struct Archive {
    jobs: BTreeMap<JobKey, (u64, Box<Tracked>)>,
    by_age: BTreeMap<u64, JobKey>,
    next: u64,
}

impl Archive {
    pub fn insert(&mut self, key: JobKey, job: Box<Tracked>) {
        self.next += 1;
        self.by_age.insert(self.next, key.clone());
        self.jobs.insert(key, (self.next, job));
        if self.jobs.len() > LIMIT
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.jobs.remove(&oldest);
        }
    }

    pub fn remove(&mut self, key: &JobKey) -> Option<Box<Tracked>> {
        let (age, job) = self.jobs.remove(key)?;
        self.by_age.remove(&age);
        Some(job)
    }

    pub fn find(&self, id: JobId, signers: &Signers) -> Option<JobKey> {
        find(&self.jobs, id, signers)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&JobKey, &Tracked)> {
        self.jobs.iter().map(|(key, (_, job))| (key, job.as_ref()))
    }
}

/// The entry for this job that one of these signers may change.
pub(super) fn find<V>(jobs: &BTreeMap<JobKey, V>, id: JobId, signers: &Signers) -> Option<JobKey> {
    jobs.range((id, Signers::default())..)
        .map(|(key, _)| key)
        .take_while(|(own, _)| *own == id)
        .find(|(_, known)| known.iter().any(|signer| signers.contains(signer)))
        .cloned()
}
