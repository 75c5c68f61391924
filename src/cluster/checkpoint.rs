//! A pool's state ConfigMap. It owns the pool's pods, and holds the checkpoint that clean-up and the next leader need.
//!
//! It has no owner, so it outlives a deleted pool until the last job has finished, and no finalizer,
//! so it can never block a deletion.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    Cluster,
    call::{Error, call, optional},
    pod::{POOL_ID_LABEL, POOL_LABEL},
};
use crate::{
    crd::GitHubTarget,
    model::{
        AssignmentKey, CredentialName, Diagnostic, JobId, PoolId, PoolKey, Reason, ScaleSetId, Scope, SessionId,
        text::plain,
    },
};

/// Raise this only for a change that an older build must not overwrite. A new field with a default does not need it.
const VERSION: u32 = 1;
/// Holds the namespace of the writer's Lease, so that `cleanup` can tell whether a controller still serves the pool.
pub(super) const CONTROLLER_KEY: &str = "controller";

/// The namespace and name of a state ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckpointKey {
    pub namespace: String,
    pub name: String,
}

impl CheckpointKey {
    /// A pool that is deleted and recreated for the same scale set gets the same key, and so adopts its old runners.
    pub fn of(pool: &PoolKey, target: &GitHubTarget) -> Self {
        let scale_set = target.scale_set_name.as_deref().unwrap_or_default();
        let identity = format!("{}\n{}\n{scale_set}", target.scope, target.runner_group).to_lowercase();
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
    pub url: Scope,
    pub credentials: CredentialName,
    pub runner_group: String,
    pub scale_set_name: String,
    /// Set once we have held its session. Until then the scale set is not ours to delete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale_set_id: Option<ScaleSetId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_id: Option<SessionId>,
    /// Jobs that webhooks reported and the scale set's count does not include, by `OWNER/REPO`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub jobs: BTreeMap<String, Vec<JobId>>,
    /// Assignments that GitHub announced and left out of its count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assignments: Vec<AssignmentKey>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredCheckpoint {
    pub key: CheckpointKey,
    pub uid: String,
    pub checkpoint: PoolCheckpoint,
}

impl PoolCheckpoint {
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
    pub(super) fn read(object: ConfigMap) -> Result<Self, Diagnostic> {
        let ObjectMeta { namespace, name, uid, .. } = object.metadata;
        let key = CheckpointKey { namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() };
        let data = object.data.unwrap_or_default();
        let field = |name: &str| data.get(name).map_or("", String::as_str);
        if let Some(version) = field("version").trim().parse::<u32>().ok().filter(|version| *version > VERSION) {
            return Err(Diagnostic::new(
                Reason::InvalidPool,
                format!(
                    "the pool's state ConfigMap {key} has version {version}, newer than the {VERSION} that this build knows; it is left untouched"
                ),
                "run the newer Startline that wrote it",
            ));
        }
        match serde_json::from_str(field("record")) {
            Ok(checkpoint) => Ok(Self { key, uid: uid.unwrap_or_default(), checkpoint }),
            Err(error) => Err(Diagnostic::new(
                Reason::InvalidPool,
                format!("the pool's state ConfigMap {key} cannot be read: {}", plain(&error.to_string(), 200)),
                "undo the edit to that ConfigMap; or delete it once no job is running, which deletes the pool's pods",
            )),
        }
    }
}

impl Cluster {
    /// Reads from the API server and not a cache, because a pod whose owner is gone would be garbage-collected mid-job.
    pub async fn read_checkpoint(
        &self,
        key: &CheckpointKey,
    ) -> Result<Option<Result<StoredCheckpoint, Diagnostic>>, Error> {
        let api = self.api::<ConfigMap>(&key.namespace);
        Ok(optional(call(|| api.get(&key.name)).await)?.map(StoredCheckpoint::read))
    }

    /// Returns the new ConfigMap's uid.
    pub async fn create_checkpoint(&self, key: &CheckpointKey, checkpoint: &PoolCheckpoint) -> Result<String, Error> {
        let labels = [(POOL_LABEL.into(), checkpoint.pool.clone()), (POOL_ID_LABEL.into(), checkpoint.id.to_string())];
        let metadata =
            ObjectMeta { name: Some(key.name.clone()), labels: Some(labels.into()), ..ObjectMeta::default() };
        let object = ConfigMap { metadata, data: Some(checkpoint.data(self.own_namespace())), ..ConfigMap::default() };
        let (api, params) = (self.api::<ConfigMap>(&key.namespace), PostParams::default());
        call(|| api.create(&params, &object)).await.map(|created| created.metadata.uid.unwrap_or_default())
    }

    /// Returns the ConfigMap's uid, or `None` if someone has deleted it.
    pub async fn update_checkpoint(
        &self,
        key: &CheckpointKey,
        checkpoint: &PoolCheckpoint,
    ) -> Result<Option<String>, Error> {
        let (api, params) = (self.api::<ConfigMap>(&key.namespace), PatchParams::default());
        let patch = Patch::Merge(json!({ "data": checkpoint.data(self.own_namespace()) }));
        let patched = optional(call(|| api.patch_metadata(&key.name, &params, &patch)).await)?;
        Ok(patched.and_then(|patched| patched.metadata.uid))
    }

    /// Kubernetes then deletes any pod that the ConfigMap still owns. With a `version`, this fails if it has changed
    /// since.
    pub async fn delete_checkpoint(&self, key: &CheckpointKey, uid: &str, version: Option<&str>) -> Result<(), Error> {
        let unchanged = Preconditions { uid: Some(uid.into()), resource_version: version.map(Into::into) };
        let (api, params) = (self.api::<ConfigMap>(&key.namespace), DeleteParams::default().preconditions(unchanged));
        optional(call(|| api.delete(&key.name, &params)).await).map(drop)
    }
}
