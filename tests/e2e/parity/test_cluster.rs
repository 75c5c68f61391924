//! A namespace and a fake node, in either the in-memory cluster or a real one.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{Api, Patch, PatchParams, PostParams};
use kube::{Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use startline::fakes::Clock;
use startline::fakes::cluster::Cluster;
use startline::fakes::node::Node;

use crate::harness::{Background, ControlPlane, Namespace, eventually, object, until};

pub trait Kind:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned
{
}
impl<K> Kind for K where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned
{
}

pub enum Backend<'a> {
    InMemory(Cluster),
    Real(&'a ControlPlane, Box<Namespace>),
}

pub struct TestCluster<'a> {
    pub backend: Backend<'a>,
    pub client: Client,
    pub node: Node,
    workloads: Arc<Workloads>,
}

/// If a pod's JIT config is a number, its workload exits with that code. Otherwise it runs until it is killed.
#[derive(Default)]
struct Workloads {
    running: AtomicUsize,
}

struct Running(Arc<Workloads>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Ordering::SeqCst);
    }
}

fn workload(workloads: &Arc<Workloads>) -> impl Fn(&str) -> BoxFuture<'static, i32> + use<> {
    let workloads = workloads.clone();
    move |configuration| {
        workloads.running.fetch_add(1, Ordering::SeqCst);
        let (running, code) = (Running(workloads.clone()), configuration.parse());
        async move {
            let _running = running;
            if let Ok(code) = code { code } else { std::future::pending().await }
        }
        .boxed()
    }
}

impl<'a> TestCluster<'a> {
    pub fn in_memory() -> Self {
        let (fake, workloads) = (Cluster::new(Clock::starting_at(jiff::Timestamp::now())), Arc::default());
        let (client, node) = (fake.client("runners"), Node::in_memory(&fake, workload(&workloads)));
        Self { backend: Backend::InMemory(fake), client, node, workloads }
    }

    pub async fn on(plane: &'a ControlPlane) -> Self {
        let (namespace, workloads) = (plane.namespace().await, Arc::default());
        let (client, node) = (namespace.client.clone(), namespace.node(workload(&workloads)));
        Self { backend: Backend::Real(plane, Box::new(namespace)), client, node, workloads }
    }

    pub fn start_node(&self) -> Background {
        Background::node(&self.node)
    }

    pub fn running_workloads(&self) -> usize {
        self.workloads.running.load(Ordering::SeqCst)
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub fn api<K: Kind>(&self) -> Api<K> {
        Api::default_namespaced(self.client.clone())
    }

    pub async fn create<K: Kind>(&self, manifest: Value) -> kube::Result<K> {
        self.api().create(&PostParams::default(), &object(manifest)).await
    }

    pub async fn patch<K: Kind>(&self, name: &str, patch: Value) -> kube::Result<K> {
        self.api().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await
    }

    pub async fn exists<K: Kind>(&self, name: &str) -> bool {
        self.api::<K>().get_opt(name).await.unwrap().is_some()
    }

    pub async fn until_gone<K: Kind>(&self, name: &str) {
        until(&format!("{name} is gone"), async || !self.exists::<K>(name).await).await;
    }

    pub async fn configure(&self, name: &str, configuration: &str) {
        let secret = json!({"metadata": {"name": name}, "stringData": {"config": configuration}});
        self.create::<Secret>(secret).await.unwrap();
    }

    pub async fn launch(&self, pod: Value, configuration: &str) {
        self.configure(pod["metadata"]["name"].as_str().unwrap(), configuration).await;
        self.create::<Pod>(pod).await.unwrap();
    }

    pub async fn pod(&self, name: &str) -> Value {
        json!(self.api::<Pod>().get(name).await.unwrap())
    }

    /// Waits until the pod's field at the JSON `pointer` has `value`, and returns the pod.
    pub async fn pod_with(&self, name: &str, pointer: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        eventually(&format!("{pointer} of {name} is {value}"), async || {
            Some(self.pod(name).await).filter(|pod| pod.pointer(pointer) == Some(&value))
        })
        .await
    }

    pub async fn pod_in(&self, name: &str, phase: &str) -> Value {
        self.pod_with(name, "/status/phase", phase).await
    }
}

/// A pod whose runner takes its configuration from the Secret of the same name.
pub fn pod(name: &str) -> Value {
    let source = json!({"secretKeyRef": {"name": name, "key": "config"}});
    let env = json!([{"name": "ACTIONS_RUNNER_INPUT_JITCONFIG", "valueFrom": source}]);
    let runner = json!({"name": "runner", "image": "runner:1", "env": env});
    json!({"metadata": {"name": name}, "spec": {"restartPolicy": "Never", "containers": [runner]}})
}

pub fn condition<'a>(pod: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Asserts an API error's code and reason, and returns its message.
#[track_caller]
pub fn assert_api_error<T: Debug>(result: kube::Result<T>, code: u16, reason: &str) -> String {
    let Err(kube::Error::Api(status)) = result else { panic!("expected {code} {reason}, got {result:?}") };
    assert_eq!((status.code, status.reason.as_str()), (code, reason), "{}", status.message);
    status.message
}
