//! The fake node's calls to the API server, with retries.

use std::sync::Arc;
use std::time::Duration;

use http::Request;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{Api, DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
pub const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Retries a call until it succeeds or fails permanently.
pub async fn retry<T, F: Future<Output = kube::Result<T>>>(call: impl Fn() -> F) -> Option<T> {
    loop {
        match timeout(CALL_TIMEOUT, call()).await {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(kube::Error::Api(status))) if status.code < 500 && status.code != 429 => {
                // It is normal for an object to be gone, or for another client to have written it first.
                if !matches!(status.code, 404 | 409) {
                    tracing::warn!(message = status.message, "the API server refused the fake node");
                }
                return None;
            }
            _ => sleep(RETRY_AFTER).await,
        }
    }
}

/// Calls about one pod. They carry its UID, so that none can affect a later pod of the same name.
pub struct PodCalls {
    client: Client,
    permits: Option<Arc<Semaphore>>,
    namespace: String,
    name: String,
    uid: Option<String>,
}

impl PodCalls {
    pub fn new(client: &Client, permits: Option<Arc<Semaphore>>, pod: &Pod) -> Self {
        let namespace = pod.namespace().unwrap_or_default();
        Self { client: client.clone(), permits, namespace, name: pod.name_any(), uid: pod.uid() }
    }

    pub async fn patch_status(&self, status: Value) {
        let patch = Patch::Strategic(json!({"metadata": {"uid": self.uid}, "status": status}));
        let params = PatchParams::default();
        self.send(|pods| pods.patch_subresource("status", &self.name, &params, &patch)).await;
    }

    pub async fn bind(&self, node: &str) {
        let metadata = json!({"name": self.name, "uid": self.uid});
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": node}});
        self.post("binding", &binding).await;
    }

    /// Retries until no PodDisruptionBudget blocks the eviction.
    pub async fn evict(&self) {
        self.post("eviction", &json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self.name}}))
            .await;
    }

    pub async fn preempt(&self, now: jiff::Timestamp) {
        let message = "default-scheduler: preempting to accommodate a higher priority pod";
        self.patch_status(json!({"conditions": [super::status::disruption("PreemptionByScheduler", message, now)]}))
            .await;
        self.delete(None).await;
    }

    pub async fn delete(&self, grace_period_seconds: Option<u32>) {
        let preconditions = Some(Preconditions { uid: self.uid.clone(), resource_version: None });
        let params = DeleteParams { grace_period_seconds, preconditions, ..DeleteParams::default() };
        self.send(|pods| pods.delete(&self.name, &params)).await;
    }

    /// Reads one key of a Secret in the pod's namespace. The error is the message that a kubelet would report.
    pub async fn secret_value(&self, name: &str, key: &str) -> Result<String, String> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        let secret =
            retry(|| self.with_permit(secrets.get(name))).await.ok_or_else(|| format!("secret {name:?} not found"))?;
        let value = secret.data.unwrap_or_default().remove(key);
        let value = value.ok_or_else(|| format!("couldn't find key {key} in Secret {}/{name}", self.namespace))?;
        Ok(String::from_utf8_lossy(&value.0).into_owned())
    }

    async fn post(&self, subresource: &str, body: &Value) {
        let params = PostParams::default();
        self.send(|pods| pods.create_subresource(subresource, &self.name, &params, body.to_string().into())).await;
    }

    /// Does not parse the response: the watch delivers the same object, and a simulation makes millions of these calls.
    async fn send(&self, build: impl Fn(&kube::core::Request) -> Result<Request<Vec<u8>>, kube::core::request::Error>) {
        let pods = kube::core::Request::new(format!("/api/v1/namespaces/{}/pods", self.namespace));
        retry(|| async {
            self.with_permit(self.client.request_text(build(&pods).map_err(kube::Error::BuildRequest)?)).await
        })
        .await;
    }

    async fn with_permit<T>(&self, call: impl Future<Output = T>) -> T {
        let _permit = match &self.permits {
            Some(permits) => permits.acquire().await.ok(),
            None => None,
        };
        call.await
    }
}
