//! The baseline: a minimal client that only creates a pod, a registration and a Secret for each job.
//!
//! It learns of jobs by a function call, asks for metadata-only responses, skips validation, and keeps no state. Each
//! [`Extra`] adds one thing that Startline also asks of the API server.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream, StreamExt, TryStreamExt, future::ready, stream};
use http::{Method, header};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::environment::{Environment, OWNER, TOKEN};
use crate::harness::Background;

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const BUSY_LABEL: &str = "startline.dev/busy";
const WRITES_AT_ONCE: usize = 16;
const THROTTLE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// Marks a pod busy, protects it from eviction and labels it with its job.
    Patch,
    /// That patch also clears `managedFields`, after which the API server no longer tracks them for the pod.
    NoManagedFields,
    /// Reads every change of every pod.
    Watch,
    /// Pods have two owners.
    Owners,
    /// A PodDisruptionBudget selects the busy pods.
    Budget,
}

pub struct BareClient {
    extras: Vec<Extra>,
    owners: Vec<Value>,
    cluster: Client,
    github: reqwest::Client,
    pool: &'static str,
    scale_set_url: String,
    admin_token: String,
    at_once: usize,
}

impl BareClient {
    /// The returned tasks delete finished pods and poll the scale set. GitHub assigns no jobs without a poll.
    pub async fn start(
        env: &Environment,
        pool: &'static str,
        at_once: usize,
        extras: &[Extra],
    ) -> (Arc<Self>, [Background; 2]) {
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
            extras: extras.into(),
            owners: if extras.contains(&Extra::Owners) {
                vec![owner(env, "one").await, owner(env, "two").await]
            } else {
                Vec::new()
            },
            cluster: env.service_account.as_ref().unwrap().client().await,
            scale_set_url: format!("{}/_apis/runtime/runnerscalesets/{scale_set}", text(&service["url"])),
            admin_token: text(&service["token"]).into(),
            github,
            pool,
            at_once,
        });
        if extras.contains(&Extra::Budget) {
            let budget =
                json!({"metadata": {"name": "busy"}, "spec": {"selector": {"matchLabels": {BUSY_LABEL: "true"}}}});
            let api = Api::<PodDisruptionBudget>::default_namespaced(env.client.clone());
            api.create(&Default::default(), &serde_json::from_value(budget).unwrap()).await.unwrap();
        }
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
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "ownerReferences": self.owners}, "spec": spec});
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
        if self.extras.contains(&Extra::Watch) {
            let all =
                watcher::watcher(Api::<Pod>::default_namespaced(self.cluster.clone()), watcher::Config::default());
            let has_ended =
                |pod: &Pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Succeeded"));
            return self.delete(all.applied_objects().try_filter(|pod| ready(has_ended(pod)))).await;
        }
        let pods = Api::<PartialObjectMeta<Pod>>::default_namespaced(self.cluster.clone());
        let finished = watcher::watcher(pods, watcher::Config::default().fields("status.phase=Succeeded"));
        self.delete(finished.applied_objects()).await;
    }

    async fn delete(self: Arc<Self>, finished: impl Stream<Item = watcher::Result<impl kube::Resource>>) {
        let mut finished = pin!(finished);
        let permits = Arc::new(Semaphore::new(WRITES_AT_ONCE));
        while let Some(event) = finished.next().await {
            if let Some(name) =
                event.ok().filter(|pod| pod.meta().deletion_timestamp.is_none()).map(|pod| pod.name_any())
            {
                let (bare, permits) = (self.clone(), permits.clone());
                tokio::spawn(async move {
                    let _permit = permits.acquire().await;
                    bare.write(Method::DELETE, &format!("pods/{name}"), String::new()).await;
                });
            }
        }
    }

    async fn poll(self: Arc<Self>) {
        let session = self.call("sessions", &json!({"ownerName": "bare"})).await;
        let (mut last, permits) = (0, Arc::new(Semaphore::new(WRITES_AT_ONCE)));
        loop {
            let poll = self.github.get(text(&session["messageQueueUrl"])).query(&[("lastMessageId", last)]);
            let poll = poll.bearer_auth(text(&session["messageQueueAccessToken"]));
            let poll = poll.header(header::ACCEPT, "application/json; api-version=6.0-preview");
            let message = send_json(poll.header("X-ScaleSetMaxCapacity", 10_000)).await;
            last = message["messageId"].as_u64().unwrap_or(last);
            let body = message["body"].as_str().filter(|_| self.extras.contains(&Extra::Patch));
            let events: Vec<Value> = body.and_then(|body| serde_json::from_str(body).ok()).unwrap_or_default();
            for started in events.into_iter().filter(|event| event["messageType"] == "JobStarted") {
                let (bare, permits) = (self.clone(), permits.clone());
                tokio::spawn(async move {
                    let _permit = permits.acquire().await;
                    bare.protect(text(&started["runnerName"])).await;
                });
            }
        }
    }

    async fn protect(&self, pod: &str) {
        let job = ["owner", "repository", "workflow", "job", "run-id", "job-id"];
        let mut labels: Value = job.map(|key| (format!("startline.dev/{key}"), "17000000001")).into_iter().collect();
        let mut annotations = labels.clone();
        labels[BUSY_LABEL] = json!("true");
        annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = json!("false");
        annotations["karpenter.sh/do-not-disrupt"] = json!("true");
        let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
        if self.extras.contains(&Extra::NoManagedFields) {
            patch["metadata"]["managedFields"] = json!([{}]);
        }
        self.write(Method::PATCH, &format!("pods/{pod}?fieldValidation=Ignore"), patch.to_string()).await;
    }

    async fn write(&self, method: Method, path: &str, body: String) -> String {
        let path = format!("/api/v1/namespaces/{}/{path}", self.cluster.default_namespace());
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header(header::ACCEPT, METADATA_ONLY);
        let request = request.header(header::CONTENT_TYPE, kind).body(body.into_bytes()).unwrap();
        loop {
            match self.cluster.request_text(request.clone()).await {
                Err(kube::Error::Api(status)) if status.code == 429 => tokio::time::sleep(THROTTLE_PAUSE).await,
                // A short job's pod can be gone before its patch.
                Err(kube::Error::Api(status)) if status.code == 404 => return String::new(),
                answer => return answer.unwrap(),
            }
        }
    }

    async fn call(&self, action: &str, body: &Value) -> Value {
        let url = format!("{}/{action}?api-version=6.0-preview", self.scale_set_url);
        send_json(self.github.post(url).bearer_auth(&self.admin_token).json(body)).await
    }
}

async fn owner(env: &Environment, name: &str) -> Value {
    let object = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
    let created = Api::<ConfigMap>::default_namespaced(env.client.clone()).create(&Default::default(), &object).await;
    json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": created.unwrap().uid()})
}

/// An empty response body becomes `null`.
async fn send_json(request: RequestBuilder) -> Value {
    request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
