//! One side's environment: a namespace, a fake node and a fake GitHub.

use std::path::PathBuf;
use std::time::Duration;

use axum::serve::ListenerExt;
use futures::FutureExt;
use futures::future::BoxFuture;
use kube::Client;
use serde_json::{Value, json};
use startline::fakes::Clock;
use startline::fakes::cluster::Cluster;
use startline::fakes::github::{GitHub, ScaleSetStatus, Server};
use startline::fakes::node::{Node, PodBehavior};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::harness::{Background, ControlPlane, Identity, eventually_within};
use crate::object_counter::ObjectCounter;

pub const TOKEN: &str = "ghp_tokenOfTheBenchmark";
pub const OWNER: &str = "acme";
/// Only a broken run waits this long.
pub const TIMEOUT: Duration = Duration::from_mins(15);

pub struct Environment {
    pub namespace: String,
    /// An administrator's client.
    pub client: Client,
    /// Has the RBAC rules in `fixtures/role.yaml`. `None` on the fake cluster, which has no authentication.
    pub service_account: Option<Identity>,
    pub kubeconfig: PathBuf,
    pub github: GitHub,
    pub objects: ObjectCounter,
    pub dir: TempDir,
    /// Whether Startline's pools get `prewarm`.
    pub prewarms: bool,
    node: Node,
    _tasks: Vec<Background>,
    _github_server: Server,
}

impl Environment {
    pub async fn on(plane: &ControlPlane) -> Self {
        let namespace = plane.namespace().await;
        let role: Value = serde_saphyr::from_str(include_str!("../../fixtures/role.yaml")).unwrap();
        let service_account = namespace.service_account("controller", role["rules"].clone()).await;
        let (github, _github_server) = github().await;
        let node = namespace.node(runners(&github));
        Self {
            objects: ObjectCounter::watching(&namespace.client).await,
            _tasks: vec![Background::node(&node)],
            namespace: namespace.name,
            client: namespace.client,
            kubeconfig: service_account.kubeconfig(),
            service_account: Some(service_account),
            dir: tempfile::tempdir().unwrap(),
            prewarms: false,
            github,
            node,
            _github_server,
        }
    }

    /// Uses the fake cluster, in this process. The controller reaches it over loopback.
    pub async fn in_memory() -> Self {
        let (cluster, namespace) = (Cluster::new(Clock::system()), "runners");
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let api = axum::serve(listener.tap_io(|socket| socket.set_nodelay(true).unwrap()), cluster.router());

        let dir = tempfile::tempdir().unwrap();
        let kubeconfig = dir.path().join("kubeconfig");
        let settings = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "fake",
            "clusters": [{"name": "fake", "cluster": {"server": server}}],
            "contexts": [{"name": "fake", "context": {"cluster": "fake", "namespace": namespace}}],
        });
        std::fs::write(&kubeconfig, settings.to_string()).unwrap();

        let (github, _github_server) = github().await;
        let node = Node::in_memory(&cluster, runners(&github));
        Self {
            objects: ObjectCounter::observing(&cluster),
            _tasks: vec![Background::node(&node), Background::run(async { api.await.unwrap() })],
            namespace: namespace.into(),
            client: cluster.client(namespace),
            service_account: None,
            kubeconfig,
            dir,
            prewarms: false,
            github,
            node,
            _github_server,
        }
    }

    /// How long a pod takes from being bound until its container starts.
    pub fn set_start_delay(&self, start_delay: Duration) {
        self.node.set_pod_behavior(PodBehavior { start_delay, ..PodBehavior::default() });
    }

    /// Where runners register.
    pub fn scope_url(&self) -> String {
        format!("{}/{OWNER}", self.github.url())
    }

    pub async fn until_polled(&self, scale_sets: usize) {
        let is_open = |set: &&ScaleSetStatus| set.polling && set.capacity > Some(0);
        until("every scale set is polled", || self.github.scale_sets().iter().filter(is_open).count() == scale_sets)
            .await;
    }

    pub async fn until_running(&self) {
        until("every job has started", || {
            let stats = self.github.stats();
            stats.jobs_started == stats.jobs_created
        })
        .await;
    }

    pub async fn until_unfinished(&self, most: usize) {
        until("jobs have finished", || self.github.stats().jobs_unfinished <= most).await;
    }

    pub fn finish(&self, jobs: &[u64]) {
        jobs.iter().for_each(|job| assert!(self.github.finish(*job), "job {job} was not running"));
    }

    /// Waits until the held jobs are running, finishes them, and waits until nothing is left.
    pub async fn clear(&self, held: &[u64]) {
        self.until_running().await;
        self.finish(held);
        self.until_unfinished(0).await;
        self.objects.until_empty().await;
        assert_eq!(self.github.stats().killed_jobs, [], "speed does not count if jobs are killed");
    }
}

async fn until(what: &str, condition: impl Fn() -> bool) {
    eventually_within(TIMEOUT, what, async || condition().then_some(())).await;
}

async fn github() -> (GitHub, Server) {
    let github = GitHub::new("http://127.0.0.1", Clock::system(), 1);
    github.add_token(TOKEN);
    github.configure(|settings| (settings.full_payloads, settings.registration_limit) = (true, false));
    let server = github.serve(None).await.unwrap();
    (github, server)
}

fn runners(github: &GitHub) -> impl Fn(&str) -> BoxFuture<'static, i32> + use<> {
    let github = github.clone();
    move |configuration| {
        let (github, configuration) = (github.clone(), configuration.to_owned());
        async move { github.run_runner(&configuration).await }.boxed()
    }
}
