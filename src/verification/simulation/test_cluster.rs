//! One fake cluster, its fake node, and the controller processes that run in it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, body::Body, http::StatusCode};
use futures::FutureExt;
use kube::api::{Api, DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{
    proxy::{ApiFaults, FaultProxy},
    trace::Trace,
};
use crate::{
    clock::Clock,
    cluster::{self, pod::POOL_LABEL},
    controller::{
        Controller, Options,
        leader_election::{self, LeaderForwarder},
    },
    crd,
    fakes::{
        cluster::{Actor, Cluster, Resource, Verb, client_for},
        github::{GitHub, Hook},
        node::Node,
    },
    github::{Credentials, Transport},
    history::{Location, Store},
    model::{PoolKey, Reason, RepairKind, Snapshot},
};

pub const NAMESPACE: &str = "ci";
pub const CONTROLLER: Actor = "controller";
pub const TOKEN: &str = "ghp_simulated";
pub const WEBHOOK_SECRET: &str = "simulated secret";

pub struct TestCluster {
    pub cluster: Cluster,
    pub node: Node,
    pub credentials: Credentials,
    /// Applies to processes that start from now on.
    pub options: Options,
    pub api: Arc<Mutex<ApiFaults>>,
    github: GitHub,
    clock: Clock,
    trace: Trace,
    processes: Arc<Mutex<Vec<Process>>>,
    tasks: Mutex<JoinSet<()>>,
}

#[derive(Clone)]
pub struct Process {
    pub name: String,
    pub controller: Arc<Controller>,
    pub ops: Router,
    pub proxy: FaultProxy,
    webhook: Router,
    stop: CancellationToken,
}

impl TestCluster {
    pub(super) fn new(name: Option<&str>, github: &GitHub, clock: Clock, trace: &Trace) -> Self {
        let cluster = Cluster::new(clock);
        let runners = github.clone();
        let node = Node::in_memory(&cluster, move |config| {
            let (github, config) = (runners.clone(), config.to_owned());
            async move { github.run_runner(&config).await }.boxed()
        });
        let url = github.url();
        let files = [("github_token", TOKEN), ("github_url", &url), ("webhook_secret", WEBHOOK_SECRET)];
        let options = Options {
            namespaces: vec![NAMESPACE.into()],
            cluster: name.map(Into::into),
            quota: Default::default(),
            debounce: Duration::from_millis(50),
            repair_interval: Duration::from_secs(30),
            identity: String::new(),
            // It outlives the cluster's processes, as a database would.
            history: Store::new(Location::Memory),
            history_retention: Duration::MAX,
            prices: Default::default(),
            shared_host: None,
        };
        let test_cluster = Self {
            cluster,
            node: node.clone(),
            credentials: Credentials::fixed(&[("default", &files)]),
            options,
            api: Arc::default(),
            github: github.clone(),
            clock,
            trace: trace.clone(),
            processes: Arc::default(),
            tasks: Mutex::default(),
        };
        test_cluster.tasks.lock().unwrap().spawn(async move { node.run().await });
        let processes = test_cluster.processes.clone();
        github.add_hook(Hook::function(WEBHOOK_SECRET, move |request| post(&processes, request.map(Body::from))));
        test_cluster
    }

    /// From now on a runner whose pod is told to stop reports that to GitHub, as the real one does if it has the time.
    pub fn pass_on_sigterm(&self) {
        let github = self.github.clone();
        self.node.on_sigterm(move |pod| github.signal_runner(pod));
    }

    /// Starts one more controller process.
    pub fn start(&self) -> Process {
        let proxy = FaultProxy::default();
        let api = proxy.wrap(self.cluster.acting_as(CONTROLLER).router(), self.api.clone());
        let transport = Transport::in_process(proxy.wrap(self.github.router(), Arc::default()));
        let options = Options { identity: format!("startline-{:08x}", fastrand::u32(..)), ..self.options.clone() };
        self.trace.note("test", format!("{} starts", options.identity));
        let cluster = cluster::Cluster::new(client_for(api, "startline"));
        let (peers, own) = (Arc::downgrade(&self.processes), proxy.clone());
        let forwarder = LeaderForwarder::in_process(move |address| {
            let peers = peers.upgrade().filter(|_| own.is_reachable())?;
            let peer = peers.lock().unwrap().iter().find(|peer| peer.name == address).cloned()?;
            peer.proxy.is_reachable().then_some(peer.ops)
        });
        let name = options.identity.clone();
        let replica = leader_election::Options {
            pod: name.clone(),
            address: name.clone(),
            forwarder,
            ..leader_election::Options::alone()
        };
        let controller =
            Arc::new(Controller::new(options, replica, cluster, transport, self.credentials.clone(), self.clock));
        let process = Process {
            name,
            ops: controller.ops_router(),
            webhook: controller.webhook_router(),
            controller,
            proxy,
            stop: CancellationToken::new(),
        };

        let Process { controller, proxy, stop, .. } = process.clone();
        self.tasks.lock().unwrap().spawn(async move {
            proxy.killed.run_until_cancelled(controller.run(stop)).await;
            proxy.killed.cancel();
        });
        self.processes.lock().unwrap().push(process.clone());
        process
    }

    pub fn processes(&self) -> Vec<Process> {
        let mut processes = self.processes.lock().unwrap();
        processes.retain(|process| !process.proxy.killed.is_cancelled());
        processes.clone()
    }

    /// `kill -9` for every process.
    pub fn kill(&self) {
        self.trace.note("test", "kill -9");
        self.processes().iter().for_each(|process| process.proxy.killed.cancel());
    }

    /// SIGTERM for every process.
    pub async fn stop(&self) {
        self.trace.note("test", "SIGTERM");
        futures::future::join_all(self.processes().iter().map(Process::stop)).await;
    }

    /// Propagates a panic from the controller or the node.
    pub(super) fn check_tasks(&self) {
        while let Some(ended) = self.tasks.lock().unwrap().try_join_next() {
            ended.unwrap();
        }
    }

    pub fn post(&self, request: axum::extract::Request) -> impl Future<Output = StatusCode> + use<> {
        post(&self.processes, request)
    }

    fn pools(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.cluster.client(NAMESPACE), NAMESPACE, &crd::api_resource())
    }

    /// Creates a pool with this spec. `github.url` defaults to the organisation `acme`.
    pub async fn create_pool(&self, name: &str, mut spec: Value) {
        self.trace.note("test", format!("pool {name} is created: {spec}"));
        if spec["github"]["url"].is_null() {
            spec["github"]["url"] = json!(format!("{}/acme", self.github.url()));
        }
        let pool = DynamicObject::new(name, &crd::api_resource()).data(json!({ "spec": spec }));
        self.pools().create(&PostParams::default(), &pool).await.unwrap();
    }

    /// Applies a merge patch to the whole RunnerPool.
    pub async fn edit_pool(&self, name: &str, patch: Value) {
        self.trace.note("test", format!("pool {name} is edited: {patch}"));
        self.pools().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn delete_pool(&self, name: &str) {
        self.trace.note("test", format!("pool {name} is deleted"));
        self.pools().delete(name, &DeleteParams::default()).await.unwrap();
    }

    pub async fn delete_pod(&self, name: &str) {
        self.trace.note("test", format!("pod {name} is deleted by hand"));
        let pods = Api::<k8s_openapi::api::core::v1::Pod>::default_namespaced(self.cluster.client(NAMESPACE));
        pods.delete(name, &DeleteParams::default()).await.ok();
    }

    /// The names of a pool's pods, terminating ones included.
    pub fn pods(&self, pool: &str) -> Vec<String> {
        let pods = self.cluster.list(Resource::Pods);
        let own = pods.iter().filter(|pod| pod["metadata"]["labels"][POOL_LABEL] == pool);
        own.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    pub fn pods_created(&self) -> u64 {
        self.cluster.writes(CONTROLLER, Verb::Create, Resource::Pods)
    }

    /// The pool's status, as `kubectl` would show it.
    pub fn status(&self, pool: &str) -> crd::Status {
        let object = self.cluster.get(Resource::RunnerPools, NAMESPACE, pool).unwrap();
        serde_json::from_value(object["status"].clone()).unwrap_or_default()
    }

    /// The reason and message of the condition `Ready`.
    pub fn readiness(&self, pool: &str) -> (Reason, String) {
        let ready = self.status(pool).conditions.into_iter().find(|condition| condition.type_ == "Ready");
        ready.map_or((Reason::Unknown, String::new()), |ready| {
            (serde_json::from_value(json!(ready.reason)).unwrap(), ready.message)
        })
    }

    pub fn reason(&self, pool: &str) -> Reason {
        self.readiness(pool).0
    }

    pub fn snapshot(&self, pool: &str) -> Option<Arc<Snapshot>> {
        self.processes()
            .iter()
            .find_map(|process| process.controller.snapshots().all().remove(&PoolKey::new(NAMESPACE, pool)))
    }

    pub fn repairs(&self, pool: &str, kind: RepairKind) -> u64 {
        self.snapshot(pool).and_then(|snapshot| snapshot.repairs.get(&kind).copied()).unwrap_or(0)
    }
}

/// Breaks a reference cycle that would leak every episode: GitHub's webhook holds the processes, and they hold GitHub.
impl Drop for TestCluster {
    fn drop(&mut self) {
        self.processes.lock().unwrap().clear();
    }
}

impl Process {
    pub async fn stop(&self) {
        self.stop.cancel();
        self.proxy.killed.cancelled().await;
    }
}

/// Sends a delivery to a random process that is up, as a Service would.
fn post(processes: &Mutex<Vec<Process>>, request: axum::extract::Request) -> impl Future<Output = StatusCode> + use<> {
    let processes = processes.lock().unwrap();
    let up: Vec<_> =
        processes.iter().filter(|process| process.proxy.is_reachable() && !process.stop.is_cancelled()).collect();
    let chosen = fastrand::choice(up).map(|process| (process.webhook.clone(), process.proxy.killed.clone()));
    async move {
        let Some((receiver, killed)) = chosen else { return StatusCode::BAD_GATEWAY };
        killed
            .run_until_cancelled(receiver.oneshot(request))
            .await
            .map_or(StatusCode::BAD_GATEWAY, |Ok(answer)| answer.status())
    }
}
