//! Everything that is read from or written to Kubernetes. It makes no scaling decisions.

mod admission;
mod call;
mod checkpoint;
mod connect;
mod crd;
mod events;
mod forward;
mod helm;
mod hook_resources;
mod inspect;
mod inventory;
mod kubeconfig;
mod lease;
mod list_watch;
mod output;
mod owners;
mod pdb;
pub mod pod;
mod pod_metrics;
mod pools;
mod protect;
mod pvc;
mod quota;
mod quota_watch;
mod refusal;
mod runners;
mod service_account;
mod side_config_maps;
mod size;
mod storage;
#[cfg(test)]
mod stored_tests;
mod transport;
#[cfg(test)]
#[cfg(feature = "fakes")]
mod transport_tests;
mod watch;

pub use call::Error;
pub use checkpoint::{CheckpointKey, ListedCheckpoint, PoolCheckpoint, ReplacedScaleSet, Revisions, StoredCheckpoint};
pub use crd::Applied;
pub use events::PoolEvent;
pub use forward::Tunnel;
pub use inspect::{Permission, Principal, Reference};
pub use inventory::ListedPod;
pub use lease::{Leader, Lease, MAX_LEASE_DURATION};
pub use pdb::Pdb;
pub use pod_metrics::PodSample;
pub use watch::Watched;

#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    /// The API server's host and port, and any proxy's, for messages.
    address: Option<std::sync::Arc<str>>,
}

impl Cluster {
    pub fn new(client: kube::Client) -> Self {
        Self { client, address: None }
    }

    /// The namespace of the kubeconfig's context, or of the ServiceAccount.
    pub fn own_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    fn api<K>(&self, namespace: &str) -> kube::Api<K>
    where
        K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
    {
        kube::Api::namespaced(self.client.clone(), namespace)
    }
}
