//! What each pool's loop is told to do, from the RunnerPools that exist. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};

use crate::{
    cluster::{CheckpointKey, PoolCheckpoint},
    crd::{Binding, Pool},
    model::{Diagnostic, PoolId, PoolKey, Reason, Scope, Snapshot},
};

/// A RunnerPool as it stands in the cluster, valid or not.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Declared {
    pub key: PoolKey,
    pub uid: Arc<str>,
    pub generation: i64,
    pub created: Timestamp,
    pub binding: Result<Binding, Diagnostic>,
    pub pool: Result<Arc<Pool>, Diagnostic>,
}

impl Declared {
    pub fn read(object: &DynamicObject) -> Self {
        Self {
            key: PoolKey::new(&object.namespace().unwrap_or_default(), &object.name_any()),
            uid: object.uid().unwrap_or_default().into(),
            generation: object.metadata.generation.unwrap_or_default(),
            created: object.creation_timestamp().map_or(Timestamp::MAX, |time| time.0),
            binding: Binding::read(object),
            pool: Pool::read(object).map(Arc::new),
        }
    }

    pub fn record_key(&self) -> Option<CheckpointKey> {
        self.binding.as_ref().ok().map(|binding| CheckpointKey::of(&self.key, binding))
    }

    /// The record to create if there is none. An invalid pool gets none, so it claims nothing.
    pub fn first_record(&self, cluster: Option<&str>) -> Result<PoolCheckpoint, Diagnostic> {
        let binding = &self.pool.as_ref().map_err(Clone::clone)?.github;
        Ok(PoolCheckpoint {
            id: PoolId::for_pool_uid(&self.uid),
            pool: self.key.name.to_string(),
            url: binding.scope.clone(),
            credentials: binding.credentials.clone(),
            runner_group: binding.runner_group.clone(),
            scale_set_name: binding.scale_set_name(&self.key.name, cluster)?,
            scale_set_id: None,
            session_id: None,
            jobs: BTreeMap::new(),
            assignments: Vec::new(),
        })
    }

    /// For a pool that has no loop.
    pub fn stalled(&self, diagnostic: Diagnostic) -> Snapshot {
        Snapshot {
            uid: self.uid.clone(),
            generation: self.generation,
            diagnostic: Some(diagnostic),
            ..Snapshot::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Orders {
    /// False until the supervisor has spoken.
    pub given: bool,
    /// `None` once the pool has been deleted.
    pub declared: Option<Arc<Declared>>,
    /// The pool may not use its credential, so it makes no call to GitHub.
    pub barred: Option<Diagnostic>,
    /// The scale set belongs to this other pool.
    pub rival: Option<PoolKey>,
}

impl Orders {
    pub fn pool(&self) -> Option<&Arc<Pool>> {
        self.declared.as_ref()?.pool.as_ref().ok()
    }

    /// Why a pool that exists may launch nothing.
    pub fn obstacle(&self, scale_set: &str) -> Option<Diagnostic> {
        let invalid = self.declared.as_ref()?.pool.as_ref().err();
        invalid.or(self.barred.as_ref()).cloned().or_else(|| {
            Some(Diagnostic::new(
                Reason::PoolConflict,
                format!("the older pool {} already uses the scale set {scale_set:?}", self.rival.as_ref()?),
                "delete one of them, or create this one again with another name or spec.github.scaleSetName",
            ))
        })
    }
}

/// Names a scale set. GitHub ignores letter case in both names.
pub(super) type Claim = (Scope, String, String);

pub(super) fn claim(record: &PoolCheckpoint) -> Claim {
    (record.url.clone(), record.runner_group.to_lowercase(), record.scale_set_name.to_lowercase())
}

/// The oldest claimant of each scale set. Timestamps are whole seconds, so the name settles a tie.
pub(super) fn holders<'a>(claimants: impl Iterator<Item = (Claim, &'a Declared)>) -> BTreeMap<Claim, PoolKey> {
    let mut claimants: Vec<_> = claimants.collect();
    claimants.sort_by_key(|(_, pool)| std::cmp::Reverse((pool.created, &pool.key)));
    claimants.into_iter().map(|(claim, pool)| (claim, pool.key.clone())).collect()
}
