//! Tests of the fake GitHub over plain HTTP, with none of our client's code.

mod apps;
mod manifests;
mod rest;
mod runners;
mod runs;
mod scale_sets;
mod sessions;
mod webhooks;
mod workflows;
mod wrong_listings;

use std::time::Duration;

use axum::body::Body;
use http::{HeaderMap, Request};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::*;

const URL: &str = "https://github.example";
const TOKEN: &str = "Bearer ghp_test";

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Lets everything that is ready run.
async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

fn github() -> GitHub {
    seeded(1)
}

fn seeded(seed: u64) -> GitHub {
    let github = GitHub::new(URL, Clock::starting_at("2026-01-05T09:00:00Z".parse().unwrap()), seed);
    github.add_token("ghp_test");
    let running = github.clone();
    tokio::spawn(async move { running.run().await });
    github
}

fn job() -> Job {
    Job::new("acme/web", &["linux"])
}

/// A scale set with one held job assigned.
async fn with_job() -> (GitHub, Listener, u64) {
    let github = github();
    let mut listener = Listener::new(&github, "linux").await;
    let id = github.queue(job().held());
    listener.poll(1).await;
    (github, listener, id)
}

fn start_runner(github: &GitHub, config: String) -> JoinHandle<i32> {
    let github = github.clone();
    tokio::spawn(async move { github.run_runner(&config).await })
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    text: String,
    json: Value,
}

impl Reply {
    fn string(&self, key: &str) -> String {
        self.json[key].as_str().unwrap_or_else(|| panic!("no {key} in {} {}", self.status, self.text)).into()
    }

    fn assert_exception(&self, status: u16, kind: &str) {
        assert!(self.status == status && self.string("typeName").contains(kind), "{} {}", self.status, self.text);
    }

    fn items(&self) -> Vec<Value> {
        serde_json::from_str(&self.string("body")).unwrap()
    }

    fn kinds(&self) -> Vec<String> {
        self.items().iter().map(|item| item["messageType"].as_str().unwrap().into()).collect()
    }

    fn assigned(&self) -> u64 {
        self.json["statistics"]["totalAssignedJobs"].as_u64().unwrap()
    }
}

async fn send(github: &GitHub, method: &str, url: &str, headers: &[(&str, &str)], body: Value) -> Reply {
    let mut request = Request::builder().method(method).uri(url);
    for (name, value) in [("user-agent", "test"), ("content-type", "application/json")].iter().chain(headers) {
        request = request.header(*name, *value);
    }
    let request = request.body(Body::from(body.to_string())).unwrap();
    let (head, body) = TowerToHyperService::new(github.router()).call(request).await.unwrap().into_parts();
    let text = String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    let json = serde_json::from_str(&text).unwrap_or_default();
    Reply { status: head.status.as_u16(), headers: head.headers, text, json }
}

async fn rest(github: &GitHub, method: &str, path: &str, authorization: &str) -> Reply {
    send(github, method, &format!("{URL}/api/v3/{path}"), &[("authorization", authorization)], Value::Null).await
}

/// A client of one scale set of `acme`, which has the label `linux`.
#[derive(Clone)]
struct Listener {
    github: GitHub,
    admin: String,
    set: u64,
    session: Value,
    last: u64,
}

impl Listener {
    async fn new(github: &GitHub, name: &str) -> Self {
        let set = github.add_scale_set("acme", name, &["linux"]);
        let mut listener = Self { github: github.clone(), admin: String::new(), set, session: Value::Null, last: 0 };
        listener.sign_in().await;
        assert_eq!(listener.open().await.status, 200);
        listener
    }

    async fn sign_in(&mut self) {
        let token = rest(&self.github, "POST", "orgs/acme/actions/runners/registration-token", TOKEN).await;
        let headers = [("authorization", &*format!("RemoteAuth {}", token.string("token")))];
        let body = json!({"url": format!("{URL}/acme"), "runner_event": "register"});
        let url = format!("{URL}/api/v3/actions/runner-registration");
        self.admin = format!("Bearer {}", send(&self.github, "POST", &url, &headers, body).await.string("token"));
    }

    fn queue_token(&self) -> String {
        format!("Bearer {}", self.session["messageQueueAccessToken"].as_str().unwrap())
    }

    async fn service(&self, method: &str, path: &str, authorization: &str, body: Value) -> Reply {
        let url = format!("{URL}/rest/_apis/{path}?api-version=6.0-preview");
        send(&self.github, method, &url, &[("authorization", authorization)], body).await
    }

    async fn on_set(&self, method: &str, path: &str, body: Value) -> Reply {
        self.service(method, &format!("runtime/runnerscalesets/{}{path}", self.set), &self.admin, body).await
    }

    async fn on_session(&self, method: &str) -> Reply {
        self.on_set(method, &format!("/sessions/{}", self.session["sessionId"].as_str().unwrap()), Value::Null).await
    }

    async fn open(&mut self) -> Reply {
        let reply = self.on_set("POST", "/sessions", json!({"ownerName": "test"})).await;
        if reply.status == 200 {
            (self.session, self.last) = (reply.json.clone(), 0);
        }
        reply
    }

    async fn poll(&mut self, capacity: u32) -> Reply {
        let url = format!("{}?lastMessageId={}", self.session["messageQueueUrl"].as_str().unwrap(), self.last);
        let headers = [
            ("authorization", &*self.queue_token()),
            ("accept", "application/json; api-version=6.0-preview"),
            ("x-scalesetmaxcapacity", &capacity.to_string()),
        ];
        let reply = send(&self.github, "GET", &url, &headers, Value::Null).await;
        self.last = reply.json["messageId"].as_u64().unwrap_or(self.last);
        reply
    }

    async fn acknowledge(&self) -> u16 {
        let url = format!("{}/{}", self.session["messageQueueUrl"].as_str().unwrap(), self.last);
        send(&self.github, "DELETE", &url, &[("authorization", &self.queue_token())], Value::Null).await.status
    }

    async fn hold_poll(&self, capacity: u32) -> JoinHandle<Reply> {
        let mut listener = self.clone();
        let poll = tokio::spawn(async move { listener.poll(capacity).await });
        settle().await;
        poll
    }

    async fn register(&self, name: &str) -> Reply {
        self.on_set("POST", "/generatejitconfig", json!({"name": name, "workFolder": "_work"})).await
    }

    async fn launch(&self, name: &str) -> JoinHandle<i32> {
        let process = start_runner(&self.github, self.register(name).await.string("encodedJITConfig"));
        settle().await;
        process
    }

    async fn deregister(&self, id: u64) -> Reply {
        self.service("DELETE", &format!("distributedtask/pools/0/agents/{id}"), &self.admin, Value::Null).await
    }
}

/// The fake's log for 200 jobs, with random job order and delays.
async fn run_log(seed: u64) -> Vec<String> {
    let github = seeded(seed);
    let (sender, lines) = std::sync::mpsc::channel();
    github.set_logger(move |at, line| _ = sender.send(format!("{at} {line}")));
    github.configure(|settings| {
        settings.job_order = Order::Random;
        settings.boot_time = Delay::between(secs(1), secs(9));
        settings.message_delay = Delay::between(secs(0), secs(3));
    });
    let mut listener = Listener::new(&github, "linux").await;
    (0..200).for_each(|_| _ = github.queue(job()));
    let mut launched = 0;
    while github.stats().jobs_unfinished > 0 {
        for _ in listener.poll(20).await.kinds().iter().filter(|kind| *kind == "JobAssigned") {
            launched += 1;
            listener.launch(&format!("runner-{launched}")).await;
        }
        listener.acknowledge().await;
    }
    let stats = github.stats();
    assert_eq!((stats.jobs_completed, stats.registrations_made, stats.registrations_present), (200, 200, 0));
    lines.try_iter().collect()
}

#[tokio::test(start_paused = true)]
async fn the_same_seed_gives_the_same_log() {
    let first = run_log(7).await;
    assert_eq!(first.iter().zip(&run_log(7).await).find(|(one, other)| one != other), None);
    assert!(first != run_log(8).await, "different seeds should give different logs");
}

#[tokio::test(start_paused = true)]
async fn old_finished_jobs_are_forgotten_but_counted() {
    let github = github();
    let ids: Vec<u64> = (0..20_001).map(|_| github.queue(job().skipped())).collect();
    assert!(github.job(ids[0]).is_none() && github.job(ids[1]).is_some());
    assert_eq!(github.stats().jobs_created, 20_001);
}
