//! Each pool's desired state, worked out from all the RunnerPools that exist. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde_json::json;

pub(super) use crate::crd::ScaleSetKey;
use crate::{
    cluster::{PoolCheckpoint, Revisions},
    crd::{self, DRAIN_ANNOTATION, GitHubTarget, Pool, SCALE_SET_CONFLICT_FIX, is_drained},
    model::{Diagnostic, PoolId, PoolKey, Reason, Snapshot},
    risks::{RiskProfile, RiskState, Verdict},
};

/// A RunnerPool as it is in the cluster, valid or not.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PoolObject {
    pub key: PoolKey,
    pub uid: Arc<str>,
    pub generation: i64,
    pub created: Timestamp,
    pub target: Result<GitHubTarget, Diagnostic>,
    pub pool: Result<Arc<Pool>, Diagnostic>,
    /// `None` if not even a fallback could serve.
    pub profile: Option<RiskProfile>,
    /// Only what [`Pool::read`] uses, so that a write to the status does not count as a change.
    pub written: DynamicObject,
}

impl PoolObject {
    pub fn read(object: &DynamicObject, controllers_namespace: &str, cluster: Option<&str>) -> Self {
        let pool =
            Pool::read(object).and_then(|pool| pool.check_outside_namespace(controllers_namespace).map(|()| pool));
        let access =
            || Pool::read_access(object).filter(|pool| pool.check_outside_namespace(controllers_namespace).is_ok());
        let ObjectMeta { name, namespace, uid, generation, .. } = object.metadata.clone();
        let annotations = is_drained(object).then(|| [(DRAIN_ANNOTATION.into(), "true".into())].into());
        let metadata = ObjectMeta { name, namespace, uid, generation, annotations, ..ObjectMeta::default() };
        Self {
            written: DynamicObject { types: None, metadata, data: json!({ "spec": object.data["spec"] }) },
            key: PoolKey::new(&object.namespace().unwrap_or_default(), &object.name_any()),
            uid: object.uid().unwrap_or_default().into(),
            generation: object.metadata.generation.unwrap_or_default(),
            created: object.creation_timestamp().map_or(Timestamp::MAX, |time| time.0),
            target: GitHubTarget::read(object),
            profile: pool.clone().ok().or_else(access).map(|pool| RiskProfile::of(&pool, cluster)),
            pool: pool.map(Arc::new),
        }
    }

    /// The checkpoint to create if there is none. An invalid pool gets none, so it does not reserve its scale set.
    pub fn initial_checkpoint(&self, cluster: Option<&str>) -> Result<PoolCheckpoint, Diagnostic> {
        let target = &self.pool.as_ref().map_err(Clone::clone)?.github;
        Ok(PoolCheckpoint {
            id: PoolId::for_pool_uid(&self.uid),
            pool: self.key.name.to_string(),
            pool_uid: Some(self.uid.to_string()),
            config_map_uid: None,
            url: target.scope.clone(),
            credentials: target.credentials.clone(),
            runner_group: target.runner_group.clone(),
            scale_set_name: target.scale_set_name(&self.key.name, cluster)?,
            scale_set_id: None,
            session_id: None,
            location: None,
            replaced: Vec::new(),
            may_have_uncounted_jobs: false,
            risks: RiskState::default(),
            revisions: Revisions { may_be_forgotten: self.generation > 1, ..Revisions::default() },
            jobs: BTreeMap::new(),
            assignments: Vec::new(),
        })
    }

    /// The snapshot of a pool that has no reconciler.
    pub fn blocked_snapshot(&self, diagnostic: Diagnostic) -> Snapshot {
        Snapshot {
            uid: self.uid.clone(),
            generation: self.generation,
            diagnostic: Some(diagnostic),
            ..Snapshot::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct DesiredPool {
    /// `None` once the pool has been deleted.
    pub object: Option<Arc<PoolObject>>,
    /// The pool has been deleted, and its name now belongs to a pool with another scale set.
    pub name_is_reused: bool,
    /// The pool may not use its credential, so it makes no call to GitHub.
    pub credential_denied: Option<Diagnostic>,
    /// The scale set belongs to this other pool.
    pub conflicts_with: Option<PoolKey>,
    /// The risks that arise between this pool and others.
    pub neighbours: Verdict,
}

impl DesiredPool {
    pub fn is_blocked(&self) -> bool {
        self.object.as_ref().is_none_or(|pool| pool.profile.is_none())
            || self.credential_denied.is_some()
            || self.conflicts_with.is_some()
    }

    /// Why a pool that exists may launch nothing.
    pub fn blocker(&self, scale_set: &str, has_fallback: bool) -> Option<Diagnostic> {
        let invalid = self.object.as_ref()?.pool.as_ref().err().filter(|_| !has_fallback);
        invalid.or(self.credential_denied.as_ref()).cloned().or_else(|| {
            Some(Diagnostic::new(
                Reason::PoolConflict,
                format!("the older pool {} already uses the scale set {scale_set:?}", self.conflicts_with.as_ref()?),
                SCALE_SET_CONFLICT_FIX,
            ))
        })
    }
}

pub(super) fn scale_set_key(checkpoint: &PoolCheckpoint) -> ScaleSetKey {
    crd::scale_set_key(&checkpoint.url, &checkpoint.runner_group, &checkpoint.scale_set_name)
}

/// Each scale set belongs to the oldest pool that uses it. Timestamps are whole seconds, so the name breaks a tie.
pub(super) fn owners<'a>(users: impl Iterator<Item = (ScaleSetKey, &'a PoolObject)>) -> BTreeMap<ScaleSetKey, PoolKey> {
    let mut users: Vec<_> = users.collect();
    users.sort_by_key(|(_, pool)| std::cmp::Reverse((pool.created, &pool.key)));
    users.into_iter().map(|(scale_set_key, pool)| (scale_set_key, pool.key.clone())).collect()
}
