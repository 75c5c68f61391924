use kube::api::{Api, DynamicObject, Patch, PatchParams};
use serde_json::json;

use super::{
    Cluster,
    call::{Error, call, optional},
};
use crate::{crd, model::PoolKey};

impl Cluster {
    /// Untyped, so that one pool that does not parse cannot break the list of all.
    pub(super) fn pools(&self, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, &crd::api_resource())
    }

    pub async fn write_status(&self, pool: &PoolKey, status: &crd::Status) -> Result<(), Error> {
        let (api, params) = (self.pools(&pool.namespace), PatchParams::default());
        let patch = Patch::Merge(json!({ "status": status }));
        optional(call(|| api.patch_status(&pool.name, &params, &patch)).await).map(drop)
    }

    pub async fn read_status(&self, pool: &PoolKey) -> Result<crd::Status, Error> {
        let api = self.pools(&pool.namespace);
        let object = optional(call(|| api.get(&pool.name)).await)?;
        let status = object.and_then(|mut object| object.data.get_mut("status").map(serde_json::Value::take));
        Ok(status.and_then(|status| serde_json::from_value(status).ok()).unwrap_or_default())
    }
}
