//! Keeps a pool's record in step with what a successor would need, at few writes.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    cluster::{self, CheckpointKey, Cluster, PoolCheckpoint, StoredCheckpoint, pod::Owner},
    model::{AssignmentKey, Diagnostic, JobId, Reason, Repository, elapsed, later},
};

/// The views are often a moment apart. With the pause below, a job is stored within five seconds.
const WORTH_STORING_AFTER: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_secs(3);
/// Jobs that have ended cost a successor one check each, so taking them out is not urgent.
const TIDY_AFTER: Duration = Duration::from_secs(30);
/// Half of what a ConfigMap holds: room for about 25,000 jobs in a few repositories.
const JOB_BYTES: usize = 512 * 1024;
const MOST_ASSIGNMENTS: usize = 2_000;

/// Reads the record, or creates it as `first`. `None` if it does not exist and is not wanted.
pub(super) async fn open(
    cluster: &Cluster,
    key: &CheckpointKey,
    first: Option<PoolCheckpoint>,
) -> Result<Option<StoredCheckpoint>, Diagnostic> {
    match (cluster.read_checkpoint(key).await.map_err(|error| unwritable(key, &error))?, first) {
        (Some(stored), _) => stored.map(Some),
        (None, None) => Ok(None),
        (None, Some(record)) => {
            let uid = cluster.create_checkpoint(key, &record).await.map_err(|error| unwritable(key, &error))?;
            Ok(Some(StoredCheckpoint { key: key.clone(), uid, record }))
        }
    }
}

fn unwritable(key: &CheckpointKey, error: &cluster::Error) -> Diagnostic {
    Diagnostic::new(
        Reason::PodRefused,
        format!("cannot keep the pool's record {key}, which owns its pods: {error}"),
        "check the controller's rights on ConfigMaps, and the namespace's quota",
    )
}

pub(super) fn duplicate(key: &CheckpointKey) -> Diagnostic {
    Diagnostic::new(
        Reason::PoolConflict,
        format!("the record {key} is a copy of another pool's"),
        "delete that ConfigMap",
    )
}

pub(super) struct Keeper {
    pub key: CheckpointKey,
    /// As it should be.
    pub record: PoolCheckpoint,
    stored: PoolCheckpoint,
    /// `None` while it may have been deleted.
    uid: Option<String>,
    /// Since when it has lacked a job that a successor would need.
    lacking_since: Option<Timestamp>,
    written: Option<Timestamp>,
    writing: bool,
    not_before: Option<Timestamp>,
    diagnostic: Option<Diagnostic>,
}

/// What was written, and the record's uid if it exists.
pub(super) type Written = (PoolCheckpoint, Result<Option<String>, cluster::Error>);

impl Keeper {
    pub fn new(StoredCheckpoint { key, uid, record }: StoredCheckpoint) -> Self {
        let (stored, uid) = (record.clone(), Some(uid));
        Self {
            key,
            record,
            stored,
            uid,
            lacking_since: None,
            written: None,
            writing: false,
            not_before: None,
            diagnostic: None,
        }
    }

    pub fn owner(&self) -> Result<Owner, Diagnostic> {
        let owner = self.uid.clone().map(|uid| Owner { name: self.key.name.clone(), uid, id: self.record.id.clone() });
        let checking = || {
            Diagnostic::new(
                Reason::Unknown,
                "the pool's record was deleted and is being made again",
                "wait a few seconds",
            )
        };
        owner.ok_or_else(|| self.diagnostic.clone().unwrap_or_else(checking))
    }

    pub fn doubt(&mut self) {
        self.uid = None;
    }

    pub fn remember<'a>(
        &mut self,
        jobs: impl Iterator<Item = (&'a Repository, JobId)>,
        assignments: impl Iterator<Item = &'a AssignmentKey>,
    ) {
        let mut by_repository = BTreeMap::<&Repository, Vec<JobId>>::new();
        let mut bytes = 0;
        for (repository, id) in jobs {
            let ids = by_repository.entry(repository).or_default();
            bytes += 21 + if ids.is_empty() { repository.owner.len() + repository.name.len() + 7 } else { 0 };
            ids.push(id);
            if bytes > JOB_BYTES {
                break;
            }
        }
        self.record.jobs = by_repository.into_iter().map(|(repository, ids)| (repository.to_string(), ids)).collect();
        self.record.assignments = assignments.take(MOST_ASSIGNMENTS).cloned().collect();
    }

    /// The write that is due now, if any. `recreate` makes the record again if it has been deleted.
    pub fn next_write(
        &mut self,
        cluster: &Cluster,
        recreate: bool,
        now: Timestamp,
    ) -> Option<impl Future<Output = Written> + use<>> {
        let (wanted, stored) = (&self.record, &self.stored);
        // Ids are in rising order on both sides.
        let is_stored = |repository: &String, id: &JobId| {
            stored.jobs.get(repository).is_some_and(|ids| ids.binary_search(id).is_ok())
        };
        let lacks = wanted.jobs.iter().any(|(repository, ids)| !ids.iter().all(|id| is_stored(repository, id)))
            || !wanted.assignments.iter().all(|key| stored.assignments.binary_search(key).is_ok());
        self.lacking_since = lacks.then(|| self.lacking_since.unwrap_or(now));

        let rested = |pause| self.written.is_none_or(|written| elapsed(written, now) >= pause);
        let urgent = (self.uid.is_none() && recreate)
            || (&wanted.session_id, wanted.scale_set_id, &wanted.credentials)
                != (&stored.session_id, stored.scale_set_id, &stored.credentials);
        let needed =
            self.lacking_since.is_some_and(|since| elapsed(since, now) >= WORTH_STORING_AFTER) && rested(PAUSE);
        let untidy = !lacks && wanted != stored && rested(TIDY_AFTER);
        if self.writing || self.not_before.is_some_and(|time| now < time) || !(urgent || needed || untidy) {
            return None;
        }
        (self.writing, self.written) = (true, Some(now));
        Some(write(cluster.clone(), self.key.clone(), self.record.clone(), recreate))
    }

    pub fn wrote(&mut self, (record, result): Written, now: Timestamp) {
        self.writing = false;
        match result {
            Ok(uid) => (self.stored, self.uid, self.diagnostic, self.lacking_since) = (record, uid, None, None),
            Err(error) => {
                let diagnostic = unwritable(&self.key, &error);
                if self.diagnostic.as_ref() != Some(&diagnostic) {
                    tracing::warn!("{diagnostic}");
                }
                (self.diagnostic, self.not_before) = (Some(diagnostic), Some(later(now, PAUSE)));
            }
        }
    }

    pub fn is_at_rest(&self) -> bool {
        self.record == self.stored && self.uid.is_some()
    }

    /// The last write before this process stops.
    pub async fn flush(&mut self, cluster: &Cluster, now: Timestamp) {
        if self.record != self.stored {
            let written = write(cluster.clone(), self.key.clone(), self.record.clone(), false).await;
            self.wrote(written, now);
        }
    }

    pub async fn delete(&self, cluster: &Cluster) -> Result<(), cluster::Error> {
        match &self.uid {
            Some(uid) => cluster.delete_checkpoint(&self.key, uid, None).await,
            None => Ok(()),
        }
    }
}

async fn write(cluster: Cluster, key: CheckpointKey, record: PoolCheckpoint, recreate: bool) -> Written {
    let result = match cluster.update_checkpoint(&key, &record).await {
        Ok(None) if recreate => cluster.create_checkpoint(&key, &record).await.map(Some),
        result => result,
    };
    (record, result)
}
