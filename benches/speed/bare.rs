//! The baseline: a minimal client that only creates a pod, a registration and a Secret for each job.
//!
//! It learns of jobs by a function call, asks for metadata-only responses, skips validation, and keeps no state.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, stream};
use http::{Method, header};
use k8s_openapi::api::core::v1::Pod;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::environment::{Environment, OWNER, TOKEN};
use crate::harness::Background;

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const DELETES_AT_ONCE: usize = 16;
const THROTTLE_PAUSE: Duration = Duration::from_millis(100);

pub struct BareClient {
    cluster: Client,
    github: reqwest::Client,
    pool: &'static str,
    scale_set_url: String,
    admin_token: String,
    at_once: usize,
}

impl BareClient {
    /// The returned tasks delete finished pods and poll the scale set. GitHub assigns no jobs without a poll.
    pub async fn start(env: &Environment, pool: &'static str, at_once: usize) -> (Arc<Self>, [Background; 2]) {
        let day = Duration::from_hours(24);
        env.github.configure(|settings| (settings.admin_token_ttl, settings.queue_token_ttl) = (day, day));
        let scale_set = env.github.add_scale_set(OWNER, pool, &[pool]);

        let github = reqwest::Client::builder().no_proxy().tls_certs_only([]).user_agent("bare").build().unwrap();
        let rest = format!("{}/api/v3", env.github.url());
        let call = github.post(format!("{rest}/orgs/{OWNER}/actions/runners/registration-token")).bearer_auth(TOKEN);
        let authorization = format!("RemoteAuth {}", text(&send_json(call).await["token"]));
        let call = github.post(format!("{rest}/actions/runner-registration"));
        let call = call.json(&json!({"url": env.scope_url(), "runner_event": "register"}));
        let service = send_json(call.header(header::AUTHORIZATION, authorization)).await;

        let bare = Arc::new(Self {
            cluster: env.service_account.as_ref().unwrap().client().await,
            scale_set_url: format!("{}/_apis/runtime/runnerscalesets/{scale_set}", text(&service["url"])),
            admin_token: text(&service["token"]).into(),
            github,
            pool,
            at_once,
        });
        let tasks = [Background::run(bare.clone().poll()), Background::run(bare.clone().delete_finished())];
        (bare, tasks)
    }

    pub fn launch(self: &Arc<Self>, jobs: usize) {
        let bare = self.clone();
        tokio::spawn(stream::iter(0..jobs).for_each_concurrent(self.at_once, move |_| {
            let launch = tokio::spawn(bare.clone().launch_one());
            async { launch.await.unwrap() }
        }));
    }

    async fn launch_one(self: Arc<Self>) {
        let name = format!("{}-{:016x}", self.pool, fastrand::u64(..));
        let secret = json!({"secretKeyRef": {"name": name, "key": "jitconfig"}});
        let runner = json!({
            "name": "runner", "image": "ghcr.io/actions/actions-runner:latest", "command": ["/home/runner/run.sh"],
            "env": [{"name": "ACTIONS_RUNNER_INPUT_JITCONFIG", "valueFrom": secret}],
        });
        let spec = json!({"restartPolicy": "Never", "automountServiceAccountToken": false, "containers": [runner]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
        let pod = self.write(Method::POST, "pods?fieldValidation=Ignore", pod.to_string()).await;
        let pod: PartialObjectMeta<Pod> = serde_json::from_str(&pod).unwrap();

        let registration = self.call("generatejitconfig", &json!({"name": name, "workFolder": "_work"})).await;
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod.uid()});
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "ownerReferences": [owner]},
            "data": {"jitconfig": BASE64_STANDARD.encode(text(&registration["encodedJITConfig"]))},
        });
        self.write(Method::POST, "secrets?fieldValidation=Ignore", secret.to_string()).await;
    }

    async fn delete_finished(self: Arc<Self>) {
        let pods = Api::<PartialObjectMeta<Pod>>::default_namespaced(self.cluster.clone());
        let mut finished = pin!(watcher::watcher(pods, watcher::Config::default().fields("status.phase=Succeeded")));
        let permits = Arc::new(Semaphore::new(DELETES_AT_ONCE));
        while let Some(event) = finished.next().await {
            if let Ok(Event::Apply(pod) | Event::InitApply(pod)) = event
                && pod.metadata.deletion_timestamp.is_none()
            {
                let (bare, permits) = (self.clone(), permits.clone());
                tokio::spawn(async move {
                    let _permit = permits.acquire().await;
                    bare.write(Method::DELETE, &format!("pods/{}", pod.name_any()), String::new()).await;
                });
            }
        }
    }

    async fn poll(self: Arc<Self>) {
        let session = self.call("sessions", &json!({"ownerName": "bare"})).await;
        let mut last = 0;
        loop {
            let poll = self.github.get(text(&session["messageQueueUrl"])).query(&[("lastMessageId", last)]);
            let poll = poll.bearer_auth(text(&session["messageQueueAccessToken"]));
            let poll = poll.header(header::ACCEPT, "application/json; api-version=6.0-preview");
            last = send_json(poll.header("X-ScaleSetMaxCapacity", 10_000)).await["messageId"].as_u64().unwrap_or(last);
        }
    }

    async fn write(&self, method: Method, path: &str, body: String) -> String {
        let path = format!("/api/v1/namespaces/{}/{path}", self.cluster.default_namespace());
        let request = http::Request::builder().method(method).uri(path).header(header::ACCEPT, METADATA_ONLY);
        let request = request.header(header::CONTENT_TYPE, "application/json").body(body.into_bytes()).unwrap();
        loop {
            match self.cluster.request_text(request.clone()).await {
                Err(kube::Error::Api(status)) if status.code == 429 => tokio::time::sleep(THROTTLE_PAUSE).await,
                answer => return answer.unwrap(),
            }
        }
    }

    async fn call(&self, action: &str, body: &Value) -> Value {
        let url = format!("{}/{action}?api-version=6.0-preview", self.scale_set_url);
        send_json(self.github.post(url).bearer_auth(&self.admin_token).json(body)).await
    }
}

/// An empty response body becomes `null`.
async fn send_json(request: RequestBuilder) -> Value {
    request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
