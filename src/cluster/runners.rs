//! Creates, patches and deletes runner pods and their Secrets.

use std::fmt::Debug;

use http::Method;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    Api, Resource,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions},
    core::PartialObjectMeta,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Cluster,
    call::{Error, call, optional},
    pod::LeanPod,
};
use crate::model::RunnerName;

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

impl Cluster {
    /// Sends the JSON as it is, since our Pod type would drop fields newer than itself. Returns the pod's uid.
    pub async fn create_pod(&self, namespace: &str, pod: &Value) -> Result<String, Error> {
        let created = self.post_pod(namespace, pod, "").await?;
        created.metadata.uid.ok_or_else(|| Error::NoAnswer("the created pod has no uid".into()))
    }

    /// Has the API server validate and admit a pod without creating it.
    pub async fn dry_run_pod(&self, namespace: &str, pod: &Value) -> Result<(), Error> {
        self.post_pod(namespace, pod, "&dryRun=All").await.map(drop)
    }

    async fn post_pod(&self, namespace: &str, pod: &Value, options: &str) -> Result<PartialObjectMeta<Pod>, Error> {
        // Strict, so that the API server names a misspelt field and does not drop it.
        let path = format!("{}?fieldValidation=Strict{options}", Pod::url_path(&(), Some(namespace)));
        self.create(&path, pod).await
    }

    pub async fn create_secret(&self, namespace: &str, secret: &Secret) -> Result<(), Error> {
        let path = Secret::url_path(&(), Some(namespace));
        self.create::<Secret>(&path, secret).await.map(drop)
    }

    /// Asks for only the object's metadata in return, which saves work on both sides.
    async fn create<K>(&self, path: &str, body: &impl Serialize) -> Result<PartialObjectMeta<K>, Error> {
        let body = serde_json::to_vec(body).map_err(kube::Error::SerdeError)?;
        self.send_json(Method::POST, path, METADATA_ONLY, &body).await
    }

    pub async fn has_secret(&self, namespace: &str, name: &RunnerName) -> Result<bool, Error> {
        let api = self.api::<Secret>(namespace);
        optional(call(|| api.get_metadata(name)).await).map(|secret| secret.is_some())
    }

    pub async fn pod_metadata(&self, namespace: &str, name: &str) -> Result<Option<ObjectMeta>, Error> {
        let api = self.api::<Pod>(namespace);
        optional(call(|| api.get_metadata(name)).await).map(|pod| pod.map(|pod| pod.metadata))
    }

    /// Succeeds if the pod is gone.
    pub async fn patch_pod(&self, namespace: &str, name: &str, patch: &Value) -> Result<(), Error> {
        let (api, params, patch) = (self.api::<Pod>(namespace), PatchParams::default(), Patch::Merge(patch));
        optional(call(|| api.patch_metadata(name, &params, &patch)).await).map(drop)
    }

    /// Also deletes the Secret that the pod owns. It is never forced, so a pod on a lost node keeps its volumes until
    /// Kubernetes knows that it has stopped.
    pub async fn delete_pod(&self, namespace: &str, name: &RunnerName, uid: Option<&str>) -> Result<(), Error> {
        delete_if_uid(self.api::<LeanPod>(namespace), name, uid, DeleteParams::default()).await
    }
}

/// Succeeds if the object is gone, or another has taken its name.
pub(super) async fn delete_if_uid<K: Clone + Debug + DeserializeOwned>(
    api: Api<K>,
    name: &str,
    uid: Option<&str>,
    params: DeleteParams,
) -> Result<(), Error> {
    let preconditions = uid.map(|uid| Preconditions { uid: Some(uid.into()), resource_version: None });
    let params = DeleteParams { preconditions, ..params };
    match optional(call(|| api.delete(name, &params)).await) {
        Err(uid_mismatch) if uid_mismatch.code() == Some(409) => Ok(()),
        result => result.map(drop),
    }
}
