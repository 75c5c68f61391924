//! Credentials for the control plane: the administrator's or a ServiceAccount's.

use std::net::SocketAddr;
use std::path::PathBuf;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::json;

use super::TcpProxy;

#[derive(Clone)]
pub struct Identity {
    /// The control plane's directory, which holds its CA.
    pub(super) dir: PathBuf,
    pub(super) server: SocketAddr,
    pub(super) namespace: String,
    pub(super) token: String,
}

impl Identity {
    /// The same identity, but connecting to the API server through `proxy`.
    pub fn through(&self, proxy: &TcpProxy) -> Self {
        Self { server: proxy.address(), ..self.clone() }
    }

    /// Writes a kubeconfig file whose default namespace is the identity's own.
    pub fn kubeconfig(&self) -> PathBuf {
        let path = self.dir.join(format!("kubeconfig-{:x}", fastrand::u64(..)));
        std::fs::write(&path, self.settings().to_string()).unwrap();
        path
    }

    /// The client does not retry, so a test sees every error. It works only in the Tokio runtime that created it.
    pub async fn client(&self) -> Client {
        let settings: Kubeconfig = super::object(self.settings());
        let mut config = Config::from_custom_kubeconfig(settings, &KubeConfigOptions::default()).await.unwrap();
        config.proxy_url = None;
        config.default_retry = false;
        Client::try_from(config).unwrap()
    }

    fn settings(&self) -> serde_json::Value {
        let server = format!("https://{}", self.server);
        let cluster = json!({"server": server, "certificate-authority": self.dir.join("ca.crt")});
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": self.namespace}}],
        })
    }
}
