//! The calls that store a GitHub credential in a Secret. They run with the user's RBAC permissions, not the
//! controller's.

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::{Api, ObjectMeta, PostParams};

use super::{
    Cluster,
    call::{Error, call},
};

impl Cluster {
    /// Completes "the cluster …", so that users can check that it is the one they meant.
    pub fn describe_address(&self) -> String {
        self.address.as_ref().map_or_else(|| "in use".into(), |address| format!("at {address}"))
    }

    /// Has the API server validate and admit a Secret without creating it.
    pub async fn dry_run_secret(&self, namespace: &str, secret: &Secret) -> Result<(), Error> {
        let (api, params) = (self.api::<Secret>(namespace), PostParams { dry_run: true, ..PostParams::default() });
        call(|| api.create(&params, secret)).await.map(drop)
    }

    pub async fn create_namespace(&self, name: &str) -> Result<(), Error> {
        let (api, params) = (Api::<Namespace>::all(self.client.clone()), PostParams::default());
        let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
        let namespace = Namespace { metadata, ..Namespace::default() };
        call(|| api.create(&params, &namespace)).await.map(drop)
    }
}
