//! Who a client is to the control plane.

use std::net::SocketAddr;
use std::path::PathBuf;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::json;

use super::Relay;

#[derive(Clone)]
pub struct Account {
    /// The control plane's folder, which holds its CA.
    pub(super) folder: PathBuf,
    pub(super) server: SocketAddr,
    pub(super) namespace: String,
    pub(super) token: String,
}

impl Account {
    /// The same account, reaching the API server only by way of `relay`.
    pub fn through(&self, relay: &Relay) -> Self {
        Self { server: relay.address(), ..self.clone() }
    }

    /// A file for `KUBECONFIG`, whose context is the account's namespace.
    pub fn kubeconfig(&self) -> PathBuf {
        let path = self.folder.join(format!("kubeconfig-{:x}", fastrand::u64(..)));
        std::fs::write(&path, self.settings().to_string()).unwrap();
        path
    }

    /// It does not retry, so a test sees each refusal. It works only in the runtime that made it.
    pub async fn client(&self) -> Client {
        let settings: Kubeconfig = super::object(self.settings());
        let mut config = Config::from_custom_kubeconfig(settings, &KubeConfigOptions::default()).await.unwrap();
        config.proxy_url = None;
        config.default_retry = false;
        Client::try_from(config).unwrap()
    }

    fn settings(&self) -> serde_json::Value {
        let server = format!("https://{}", self.server);
        let cluster = json!({"server": server, "certificate-authority": self.folder.join("ca.crt")});
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": self.namespace}}],
        })
    }
}
