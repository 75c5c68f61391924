//! Background load for fault tests, and helpers that observe it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use hmac::{Hmac, KeyInit, Mac};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::watcher::{Config, Event, watcher};
use reqwest::StatusCode;
use serde_json::json;
use startline::fakes::github::{GitHub, Hook};

use crate::harness::{Background, until};
use crate::test_env::{Serve, TestEnv, WEBHOOK_SECRET, job};

/// Queues two jobs a second for `linux`. It pauses while ten are waiting, so that a slow machine can keep up.
pub struct JobStream {
    github: GitHub,
    jobs: Arc<Mutex<Vec<u64>>>,
    _queueing: Background,
}

impl JobStream {
    pub fn start(env: &TestEnv) -> Self {
        let (github, jobs) = (env.github.clone(), Arc::new(Mutex::new(Vec::new())));
        let (queue, queued) = (github.clone(), jobs.clone());
        let queueing = Background::run(async move {
            loop {
                if queue.waiting_jobs().len() < 10 {
                    queued.lock().unwrap().push(queue.queue(job("linux")));
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
        Self { github, jobs, _queueing: queueing }
    }

    /// Waits until the next `count` jobs to be queued have started, and returns their ids.
    pub async fn next_started(&self, count: usize) -> Vec<u64> {
        let before = self.jobs.lock().unwrap().len();
        let next = || self.jobs.lock().unwrap().iter().skip(before).take(count).copied().collect::<Vec<_>>();
        let started = |job: &&u64| self.github.job(**job).unwrap().started_at.is_some();
        let limit = super::seconds(300, 90);
        let flowed = async || (next().iter().filter(started).count() == count).then(next);
        crate::harness::eventually_within(limit, &format!("{count} new jobs have started"), flowed).await
    }

    /// Returns every job that it queued.
    pub fn stop(self) -> Vec<u64> {
        self.jobs.lock().unwrap().clone()
    }

    /// Ends the stream, checks that every job succeeds and leaves nothing, and returns their number.
    pub async fn finish(self, env: &TestEnv, fault: &str) -> usize {
        let jobs = self.stop();
        env.until_succeeded(&jobs).await;
        env.assert_nothing_left().await;
        let waits = jobs.iter().map(|job| env.github.job(*job).unwrap());
        let mut waits: Vec<_> = waits.map(|job| job.started_at.unwrap().duration_since(job.created_at)).collect();
        waits.sort();
        let stats = env.github.stats();
        println!(
            "MEASURED {fault}: {} jobs, {} runners, {} deliveries refused; from queued to running, least {:.1} s and most {:.1} s",
            stats.jobs_created,
            stats.registrations_made,
            stats.deliveries_failed,
            waits[0].as_secs_f64(),
            waits[waits.len() - 1].as_secs_f64(),
        );
        jobs.len()
    }
}

/// Sends each delivery to one of its replicas at random, as a Kubernetes Service does.
pub struct Service(Arc<Mutex<Vec<String>>>);

impl Service {
    pub fn new(env: &TestEnv, replicas: &[&Serve]) -> Self {
        let service = Self(Arc::default());
        service.route_to(replicas);
        let (endpoints, client) = (service.0.clone(), client());
        env.github.add_hook(Hook::function(WEBHOOK_SECRET, move |request| {
            let (head, body) = request.into_parts();
            let url = fastrand::choice(endpoints.lock().unwrap().clone()).unwrap();
            let sent = client.post(url).headers(head.headers).body(body).send();
            async { sent.await.map_or(StatusCode::BAD_GATEWAY, |answer| answer.status()) }
        }));
        service
    }

    pub fn route_to(&self, replicas: &[&Serve]) {
        *self.0.lock().unwrap() = replicas.iter().map(|replica| replica.address("webhook")).collect();
    }
}

/// Watches the pods, and records the largest number that were live at once.
pub struct PeakPods {
    most: Arc<AtomicUsize>,
    _watching: Background,
}

impl PeakPods {
    pub async fn watch(env: &TestEnv) -> Self {
        let most = Arc::new(AtomicUsize::new(0));
        let (peak, mut events) = (most.clone(), watcher(env.namespace.api::<Pod>(), Config::default()).boxed());
        until("pods are watched", async || matches!(events.next().await, Some(Ok(Event::InitDone)))).await;
        let watching = Background::run(async move {
            let mut live = BTreeSet::new();
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Apply(pod)) if is_live(&pod) => live.insert(pod.name_any()),
                    Ok(Event::Apply(pod) | Event::Delete(pod)) => live.remove(&pod.name_any()),
                    _ => continue,
                };
                peak.fetch_max(live.len(), Ordering::Relaxed);
            }
        });
        Self { most, _watching: watching }
    }

    pub fn most(&self) -> usize {
        self.most.load(Ordering::Relaxed)
    }
}

fn is_live(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none()
        && json!(pod.status)["containerStatuses"][0]["state"]["terminated"].is_null()
}

/// Posts a `queued` delivery for a job that GitHub knows nothing of, signed with `secret` if there is one.
pub async fn deliver(url: &str, secret: Option<&str>, label: &str) -> (StatusCode, String) {
    let job =
        json!({"id": fastrand::u32(1_000_000..), "run_id": 1, "name": "build", "status": "queued", "labels": [label]});
    let repository = json!({"name": "shop", "full_name": "acme/shop", "owner": {"login": "acme"}});
    let body = json!({"action": "queued", "workflow_job": job, "repository": repository}).to_string();
    let mut request =
        client().post(url).header("content-type", "application/json").header("x-github-event", "workflow_job");
    if let Some(secret) = secret {
        let digest = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(&body).finalize();
        request = request.header("x-hub-signature-256", format!("sha256={}", hex::encode(digest.into_bytes())));
    }
    let answer = request.body(body).send().await.unwrap();
    (answer.status(), answer.text().await.unwrap())
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}
