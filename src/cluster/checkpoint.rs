//! A pool's state ConfigMap. It is one of the owners of the pool's pods, and holds the checkpoint that clean-up and the next leader need.
//!
//! It has no owner, so it outlives a deleted pool until the last job has finished, and no finalizer,
//! so it can never block a deletion.

use std::{collections::BTreeMap, fmt, sync::Arc};

use futures::Stream;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
    runtime::watcher,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    Cluster, Watched,
    call::{Error, call, optional},
    pod::{POOL_ID_LABEL, POOL_LABEL},
    quota::create,
    watch::watch,
};
use crate::{
    clock::Clock,
    crd::GitHubTarget,
    model::{
        AssignmentKey, CredentialName, Diagnostic, JobId, PoolId, PoolKey, Reason, ScaleSetId, ScaleSetLocation, Scope,
        SessionId, text::plain,
    },
    risks::RiskState,
};

/// Raise this only for a change that an older build must not overwrite. A new field with a default does not need it.
const VERSION: u32 = 1;
/// Holds the namespace of the writer's Lease, so that `cleanup` can tell whether a controller still serves the pool.
const CONTROLLER_KEY: &str = "controller";

/// The namespace and name of a state ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckpointKey {
    pub namespace: String,
    pub name: String,
}

impl CheckpointKey {
    /// The key for a pool that has no state ConfigMap yet.
    pub fn of(pool: &PoolKey, target: &GitHubTarget) -> Self {
        Self::named(pool, &target.scope, &target.runner_group, target.scale_set_name.as_deref().unwrap_or_default())
    }

    /// The key of this pool object's state ConfigMap, which keeps its name when `runnerGroup` is edited. A pool that is
    /// deleted and created again for the same scale set gets the same one, and so adopts its old runners.
    pub fn find<'a>(
        (pool, uid): (&PoolKey, &str),
        target: &GitHubTarget,
        cluster: Option<&str>,
        listed: impl Iterator<Item = &'a ListedCheckpoint>,
    ) -> Self {
        let (default, scale_set) = (Self::of(pool, target), target.scale_set_name(&pool.name, cluster).ok());
        let id = PoolId::for_pool_uid(uid);
        let candidates = listed.filter(|listed| listed.key.namespace == *pool.namespace).filter_map(|listed| {
            let (is_of_this_object, is_of_this_scale_set) = match &listed.stored {
                Ok(stored) if *stored.checkpoint.pool != *pool.name || stored.is_copy() => return None,
                Ok(StoredCheckpoint { checkpoint: own, .. }) => (
                    own.pool_uid.as_deref() == Some(uid) || own.id == id,
                    own.url == target.scope
                        && own.runner_group.to_lowercase() == target.runner_group.to_lowercase()
                        && Some(&own.scale_set_name) == scale_set.as_ref(),
                ),
                Err(_) => (listed.label.as_ref() == Some(&id) && listed.key.name.starts_with("startline-"), false),
            };
            let rank = (listed.stored.is_ok(), is_of_this_object, listed.key == default);
            (is_of_this_object || is_of_this_scale_set).then_some((rank, &listed.key))
        });
        candidates.max().map(|(_, key)| key.clone()).unwrap_or(default)
    }

    /// The pool that the ConfigMap is named after.
    pub fn pool(&self) -> Option<PoolKey> {
        Some(PoolKey::new(&self.namespace, self.name.strip_prefix("startline-")?.rsplit_once('-')?.0))
    }

    fn named(pool: &PoolKey, scope: &Scope, runner_group: &str, scale_set: &str) -> Self {
        let identity = format!("{scope}\n{runner_group}\n{scale_set}").to_lowercase();
        let digest = hex::encode(&Sha256::digest(identity)[..4]);
        Self { namespace: pool.namespace.to_string(), name: format!("startline-{}-{digest}", pool.name) }
    }
}

impl fmt::Display for CheckpointKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolCheckpoint {
    pub id: PoolId,
    pub pool: String,
    /// The uids of the RunnerPool and of this ConfigMap. A copy has other ones, as has a restored backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map_uid: Option<String>,
    pub url: Scope,
    pub credentials: CredentialName,
    /// The value of `spec.github.runnerGroup` that was last put into effect.
    pub runner_group: String,
    pub scale_set_name: String,
    /// Set once we have held its session. Until then the scale set is not ours to delete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale_set_id: Option<ScaleSetId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_id: Option<SessionId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<ScaleSetLocation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<ReplacedScaleSet>,
    /// The pool has advertised a capacity of 0, and has not finished looking for the jobs that were queued meanwhile.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_have_uncounted_jobs: bool,
    #[serde(default)]
    pub risks: RiskState,
    #[serde(default)]
    pub revisions: Revisions,
    /// Jobs that webhooks reported and the scale set's count does not include, by `OWNER/REPO`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub jobs: BTreeMap<String, Vec<JobId>>,
    /// Assignments that GitHub announced and left out of its count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assignments: Vec<AssignmentKey>,
}

/// What is known of the revisions of the pool's pod. Each is the hash without safeguards, except in `outgoing`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Revisions {
    /// This checkpoint may replace one that was lost, so the last good spec may be stored although `last_good` is unset.
    /// It is false in a checkpoint that 0.1.0 wrote, which does not keep that spec up to date.
    pub may_be_forgotten: bool,
    /// The last one that was valid.
    pub newest: Option<Arc<str>>,
    /// The pool has had another before it.
    pub is_edited: bool,
    /// It has brought a runner online, at whatever share.
    pub is_proven: bool,
    /// The last one that brought a runner online at a share of 100%. Its spec is in a ConfigMap of its own.
    pub last_good: Option<Arc<str>>,
    /// The same, once GitHub is found to have retired its runner version, or an edit has mended its refused job pod.
    pub retired: Option<Arc<str>>,
    /// The revision whose idle runners go only as they are replaced, and the one that replaces it.
    pub outgoing: Option<(Arc<str>, Arc<str>)>,
}

/// An earlier scale set of the pool, which is deleted once its jobs have ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplacedScaleSet {
    pub id: ScaleSetId,
    pub location: ScaleSetLocation,
    pub session_id: Option<SessionId>,
}

/// A state ConfigMap as the API server has it, readable or not.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedCheckpoint {
    pub key: CheckpointKey,
    pub uid: String,
    pub version: Option<String>,
    /// The namespace of the Lease of the controller that last wrote it.
    pub controller: Option<String>,
    /// A newer Startline wrote it, so it must not be overwritten.
    pub is_newer: bool,
    /// The pool id in the label by which it is watched.
    pub label: Option<PoolId>,
    pub stored: Result<StoredCheckpoint, Diagnostic>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredCheckpoint {
    pub key: CheckpointKey,
    pub uid: String,
    pub checkpoint: PoolCheckpoint,
}

impl PoolCheckpoint {
    pub fn differs_apart_from_jobs(&self, other: &Self) -> bool {
        // Naming every field makes a new one a compile error here.
        let Self {
            id,
            pool,
            pool_uid,
            config_map_uid,
            url,
            credentials,
            runner_group,
            scale_set_name,
            scale_set_id,
            session_id,
            location,
            replaced,
            may_have_uncounted_jobs,
            risks,
            revisions,
            jobs: _,
            assignments: _,
        } = self;
        (id, pool, pool_uid, config_map_uid, url, credentials)
            != (&other.id, &other.pool, &other.pool_uid, &other.config_map_uid, &other.url, &other.credentials)
            || (runner_group, scale_set_name, scale_set_id, session_id)
                != (&other.runner_group, &other.scale_set_name, &other.scale_set_id, &other.session_id)
            || (location, replaced, may_have_uncounted_jobs)
                != (&other.location, &other.replaced, &other.may_have_uncounted_jobs)
            || (risks, revisions) != (&other.risks, &other.revisions)
    }

    fn labels(&self) -> BTreeMap<String, String> {
        [(POOL_LABEL.into(), self.pool.clone()), (POOL_ID_LABEL.into(), self.id.to_string())].into()
    }

    fn data(&self, controller: &str) -> BTreeMap<String, String> {
        let data = [
            ("version", VERSION.to_string()),
            ("record", json!(self).to_string()),
            (CONTROLLER_KEY, controller.into()),
        ];
        data.map(|(key, value)| (key.into(), value)).into()
    }
}

impl StoredCheckpoint {
    /// Whether its content was written into another ConfigMap, whose runners, session and scale set it then describes.
    pub fn is_copy(&self) -> bool {
        let Self { key, uid, checkpoint: own } = self;
        // A ConfigMap learns its own uid only with its second write. Until then its name has to do.
        let has_own_name = || {
            let pool = PoolKey::new(&key.namespace, &own.pool);
            let named = |scale_set| CheckpointKey::named(&pool, &own.url, &own.runner_group, scale_set);
            *key == named("") || *key == named(&own.scale_set_name)
        };
        own.config_map_uid.as_ref().map_or_else(|| !has_own_name(), |stamped| stamped != uid)
    }
}

impl ListedCheckpoint {
    pub(super) fn read(object: ConfigMap) -> Self {
        let key = CheckpointKey { namespace: object.namespace().unwrap_or_default(), name: object.name_any() };
        let (uid, version) = (object.uid().unwrap_or_default(), object.resource_version());
        let label = object.labels().get(POOL_ID_LABEL).map(|id| id.as_str().into());
        let mut data = object.data.unwrap_or_default();
        let field = |name: &str| data.get(name).map_or("", String::as_str);
        let newer = field("version").trim().parse::<u32>().ok().filter(|version| *version > VERSION);
        let stored = match (newer, serde_json::from_str(field("record"))) {
            (Some(version), _) => Err(Diagnostic::new(
                Reason::InvalidPool,
                format!(
                    "the pool's state ConfigMap {key} has version {version}, newer than the {VERSION} that this build knows; it is left untouched"
                ),
                "run the newer Startline that wrote it",
            )),
            (None, Ok(checkpoint)) => Ok(StoredCheckpoint { key: key.clone(), uid: uid.clone(), checkpoint }),
            (None, Err(error)) => Err(Diagnostic::new(
                Reason::InvalidPool,
                format!("the pool's state ConfigMap {key} cannot be read: {}", plain(&error.to_string(), 200)),
                "apply the pool, and the controller writes it again; or delete it once no job is running",
            )),
        };
        Self { key, uid, version, controller: data.remove(CONTROLLER_KEY), is_newer: newer.is_some(), label, stored }
    }
}

impl Cluster {
    pub fn watch_checkpoints(
        &self,
        namespace: &str,
        clock: Clock,
    ) -> impl Stream<Item = Watched<Arc<ListedCheckpoint>>> + use<> {
        let ours = watcher::Config::default().labels(POOL_ID_LABEL);
        let read = |object| Some(Arc::new(ListedCheckpoint::read(object)));
        watch(self.api::<ConfigMap>(namespace), ours, clock, "state ConfigMaps", read)
    }

    /// Reads from the API server and not a cache, so that pods never get an owner that is gone.
    pub async fn read_checkpoint(&self, key: &CheckpointKey) -> Result<Option<ListedCheckpoint>, Error> {
        let api = self.api::<ConfigMap>(&key.namespace);
        Ok(optional(call(|| api.get(&key.name)).await)?.map(ListedCheckpoint::read))
    }

    /// Returns the new ConfigMap's uid.
    pub async fn create_checkpoint(&self, key: &CheckpointKey, checkpoint: &PoolCheckpoint) -> Result<String, Error> {
        let metadata =
            ObjectMeta { name: Some(key.name.clone()), labels: Some(checkpoint.labels()), ..ObjectMeta::default() };
        let object = ConfigMap { metadata, data: Some(checkpoint.data(self.own_namespace())), ..ConfigMap::default() };
        let (api, params) = (self.api::<ConfigMap>(&key.namespace), PostParams::default());
        create(|| api.create(&params, &object)).await.map(|created| created.metadata.uid.unwrap_or_default())
    }

    /// Returns the ConfigMap's uid, or `None` if someone has deleted it.
    pub async fn update_checkpoint(
        &self,
        key: &CheckpointKey,
        checkpoint: &PoolCheckpoint,
    ) -> Result<Option<String>, Error> {
        let (api, params) = (self.api::<ConfigMap>(&key.namespace), PatchParams::default());
        let patch = Patch::Merge(
            json!({ "metadata": { "labels": checkpoint.labels() }, "data": checkpoint.data(self.own_namespace()) }),
        );
        let patched = optional(call(|| api.patch_metadata(&key.name, &params, &patch)).await)?;
        Ok(patched.and_then(|patched| patched.metadata.uid))
    }

    /// Kubernetes then deletes any pod that has no other owner. With a `version`, this fails if it has changed
    /// since.
    pub async fn delete_checkpoint(&self, key: &CheckpointKey, uid: &str, version: Option<&str>) -> Result<(), Error> {
        let unchanged = Preconditions { uid: Some(uid.into()), resource_version: version.map(Into::into) };
        let (api, params) = (self.api::<ConfigMap>(&key.namespace), DeleteParams::default().preconditions(unchanged));
        optional(call(|| api.delete(&key.name, &params)).await).map(drop)
    }
}
