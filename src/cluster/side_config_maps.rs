//! The ConfigMaps beside a pool's state ConfigMap: the last spec that brought a runner online, the forecast's model, and
//! the log of lost jobs.
//!
//! They are apart from that one because it is written far more often. They are deleted with the pool.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::Value;

use super::{
    Cluster,
    call::{Error, call, optional},
    pod::Owner,
    quota::create,
};

const VERSION: &str = "1";

type Data = BTreeMap<String, String>;

impl Cluster {
    /// `None` if there is none, or it cannot be read.
    pub async fn read_last_good(&self, namespace: &str, owner: &Owner) -> Result<Option<Value>, Error> {
        let data = self.read_beside(namespace, owner, "last-good").await?.unwrap_or_default();
        let is_known = data.get("version").is_some_and(|version| version == VERSION);
        Ok(data.get("spec").filter(|_| is_known).and_then(|spec| serde_json::from_str(spec).ok()))
    }

    pub async fn write_last_good(&self, namespace: &str, owner: &Owner, spec: &Value) -> Result<(), Error> {
        let data = [("version".into(), VERSION.into()), ("spec".into(), spec.to_string())];
        self.write_beside(namespace, owner, "last-good", data.into()).await
    }

    pub async fn read_forecast(&self, namespace: &str, owner: &Owner) -> Result<Option<String>, Error> {
        let data = self.read_beside(namespace, owner, "forecast").await?;
        Ok(data.map(|mut data| data.remove("model").unwrap_or_default()))
    }

    pub async fn write_forecast(&self, namespace: &str, owner: &Owner, model: String) -> Result<(), Error> {
        self.write_beside(namespace, owner, "forecast", [("model".into(), model)].into()).await
    }

    pub async fn read_losses(&self, namespace: &str, owner: &Owner) -> Result<Option<String>, Error> {
        Ok(self.read_beside(namespace, owner, "losses").await?.and_then(|mut data| data.remove("log")))
    }

    pub async fn write_losses(&self, namespace: &str, owner: &Owner, log: String) -> Result<(), Error> {
        self.write_beside(namespace, owner, "losses", [("log".into(), log)].into()).await
    }

    async fn read_beside(&self, namespace: &str, owner: &Owner, suffix: &str) -> Result<Option<Data>, Error> {
        let (api, name) = (self.api::<ConfigMap>(namespace), format!("{}-{suffix}", owner.name));
        Ok(optional(call(|| api.get(&name)).await)?.map(|found| found.data.unwrap_or_default()))
    }

    async fn write_beside(&self, namespace: &str, owner: &Owner, suffix: &str, data: Data) -> Result<(), Error> {
        let (api, name) = (self.api::<ConfigMap>(namespace), format!("{}-{suffix}", owner.name));
        let object = ConfigMap {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                owner_references: Some(owner.references()),
                ..ObjectMeta::default()
            },
            data: Some(data),
            ..ConfigMap::default()
        };
        match optional(call(|| api.get(&name)).await)? {
            Some(found)
                if found.data == object.data && found.metadata.owner_references == object.metadata.owner_references =>
            {
                Ok(())
            }
            Some(_) => {
                let (params, patch) = (PatchParams::default(), Patch::Merge(&object));
                call(|| api.patch_metadata(&name, &params, &patch)).await.map(drop)
            }
            None => {
                let params = PostParams::default();
                create(|| api.create(&params, &object)).await.map(drop)
            }
        }
    }
}
