//! A fake node. It runs a future where a kubelet would run the `runner` container, and reports the same statuses.
//!
//! It needs only a `kube::Client`, so it works with a real API server as well as the fake one. With the fake one it
//! also acts as the scheduler and the node controller. It simulates one numbered machine at a time: when that is lost,
//! the next number replaces it.

mod calls;
mod job_guard;
mod machine;
mod pod_behavior;
mod pod_worker;
mod signal;
mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::{AbortHandle, BoxFuture, abortable};
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, EvictParams};
use kube::runtime::watcher::{self, Event};
use kube::{Client, ResourceExt};
use tokio::sync::Semaphore;

use job_guard::JobGuard;
pub use job_guard::{GuardEnding, GuardRefusal};
pub use pod_behavior::{Outcome, PodBehavior, PodFault};
use pod_worker::PodWorker;
use signal::Signal;

use super::cluster::{self, Cluster};
use crate::clock::Clock;

/// On a real cluster, the node's label that holds the namespace it serves.
pub const SERVES_LABEL: &str = "fake.startline.dev/serves";

/// A kubelet reports one status at a time, so this models 16 kubelets: enough for a thousand pods.
const MAX_CONCURRENT_CALLS: usize = 16;

type Workload = Box<dyn Fn(&str) -> BoxFuture<'static, i32> + Send + Sync>;
type SigtermFn = Arc<dyn Fn(&str) + Send + Sync>;
type BehaviorFn = Arc<dyn Fn(&Pod) -> PodBehavior + Send + Sync>;

/// A handle on one node. Nothing happens until [`Node::run`] is driven.
#[derive(Clone)]
pub struct Node(Arc<Shared>);

struct Shared {
    client: Client,
    clock: Clock,
    in_memory: bool,
    /// Limits concurrent calls to a real API server. The fake one needs no limit.
    permits: Option<Arc<Semaphore>>,
    /// `None` serves every namespace.
    namespace: Option<String>,
    workload: Workload,
    behaviors: Signal<BehaviorFn>,
    job_guard: Signal<Option<JobGuard>>,
    on_sigterm: Signal<SigtermFn>,
    machines: Signal<Machines>,
}

struct Machines {
    /// The number of the machine that is up. Every lower number is a lost machine.
    machine: u32,
    schedulable: bool,
    /// How many times [`Node::remove_lost`] has been called.
    removals: u32,
}

impl Node {
    /// Serves every namespace. `workload` takes a runner's JIT config and returns its exit code. When the container is
    /// killed, its future is dropped.
    pub fn in_memory(
        cluster: &Cluster,
        workload: impl Fn(&str) -> BoxFuture<'static, i32> + Send + Sync + 'static,
    ) -> Self {
        let client = cluster.acting_as(cluster::NODE).client("default");
        Self::new(client, cluster.clock(), None, Box::new(workload))
    }

    /// Joins a real control plane and serves one namespace, whose pods must select it by [`SERVES_LABEL`].
    pub fn joining(
        client: Client,
        namespace: &str,
        workload: impl Fn(&str) -> BoxFuture<'static, i32> + Send + Sync + 'static,
    ) -> Self {
        Self::new(client, Clock::system(), Some(namespace.to_owned()), Box::new(workload))
    }

    fn new(client: Client, clock: Clock, namespace: Option<String>, workload: Workload) -> Self {
        let behaviors = Signal::<BehaviorFn>::new(Arc::new(|_| PodBehavior::default()));
        let machines = Signal::new(Machines { machine: 1, schedulable: true, removals: 0 });
        let in_memory = namespace.is_none();
        let permits = (!in_memory).then(|| Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS)));
        let job_guard = Signal::new(None);
        Self(Arc::new(Shared {
            client,
            clock,
            in_memory,
            permits,
            namespace,
            workload,
            behaviors,
            job_guard,
            on_sigterm: Signal::<SigtermFn>::new(Arc::new(|_| {})),
            machines,
        }))
    }

    /// Sets the behaviour of every pod that the node has not seen yet.
    pub fn set_pod_behavior(&self, pod_behavior: impl Into<PodBehavior>) {
        let pod_behavior = pod_behavior.into();
        self.set_pod_behavior_with(move |_| pod_behavior);
    }

    /// Asks `choose` once for each pod that the node has not seen yet.
    pub fn set_pod_behavior_with(&self, choose: impl Fn(&Pod) -> PodBehavior + Send + Sync + 'static) {
        self.0.behaviors.change(|behaviors| *behaviors = Arc::new(choose));
    }

    /// `handler` gets the name of each pod that is told to stop. Without one, a workload is only ever killed.
    pub fn on_sigterm(&self, handler: impl Fn(&str) + Send + Sync + 'static) {
        self.0.on_sigterm.change(|own| *own = Arc::new(handler));
    }

    /// While this is false, new pods stay `Unschedulable`. Pods that are already bound are not affected.
    pub async fn set_schedulable(&self, schedulable: bool) {
        let machine = self.0.machines.change(|machines| {
            machines.schedulable = schedulable;
            machines.machine
        });
        if !self.0.in_memory {
            self.cordon(machine, !schedulable).await;
        }
    }

    /// Makes one eviction request, as a drain does. A PodDisruptionBudget refuses it with 429.
    pub async fn evict(&self, namespace: &str, name: &str) -> kube::Result<()> {
        Api::<Pod>::namespaced(self.0.client.clone(), namespace).evict(name, &EvictParams::default()).await.map(drop)
    }

    /// Does to a pod what the scheduler does to make room for another.
    pub async fn preempt(&self, namespace: &str, name: &str) {
        let Ok(pod) = Api::<Pod>::namespaced(self.0.client.clone(), namespace).get(name).await else { return };
        calls::PodCalls::new(&self.0.client, None, &pod).preempt(self.0.clock.wall()).await;
    }

    /// Kills the machine and every workload on it. New pods go to its replacement. The lost machine's pods still look
    /// healthy for 50 s, are deleted 300 s later, and then stay terminating.
    pub async fn lose(&self) {
        if !self.0.in_memory {
            self.cordon(self.0.machines.read(|machines| machines.machine), true).await;
        }
        self.0.machines.change(|machines| machines.machine += 1);
    }

    /// Removes the machines lost so far, as a cloud provider does. Their pods are removed about a minute later.
    pub async fn remove_lost(&self) {
        let current = self.0.machines.change(|machines| {
            machines.removals += 1;
            machines.machine
        });
        if !self.0.in_memory {
            for machine in 1..current {
                self.deregister(machine).await;
            }
        }
    }

    /// Never ends. Dropping it kills every workload.
    pub async fn run(&self) {
        if self.0.in_memory {
            self.watch_pods().await;
        } else {
            futures::join!(self.run_heartbeat(), self.watch_pods());
        }
    }

    async fn watch_pods(&self) {
        let pods: Api<Pod> = match &self.0.namespace {
            Some(namespace) => Api::namespaced(self.0.client.clone(), namespace),
            None => Api::all(self.0.client.clone()),
        };
        let mut events = pin!(watcher::watcher(pods, watcher::Config::default()).then(|event| async {
            // An expired watch relists at once. Any other error could repeat in a tight loop, so wait first.
            if matches!(&event, Err(error) if !matches!(error, watcher::Error::WatchError(it) if it.code == 410)) {
                tokio::time::sleep(calls::RETRY_AFTER).await;
            }
            event.ok()
        }));
        let mut workers = FuturesUnordered::new();
        let mut known = BTreeMap::<String, TrackedPod>::new();
        let mut unlisted = BTreeSet::new();
        loop {
            let event = tokio::select! {
                biased;
                Some(event) = events.next() => event,
                Some(_) = workers.next() => continue,
            };
            match event {
                Some(Event::Apply(pod) | Event::InitApply(pod)) => {
                    let (uid, pod) = (pod.uid().unwrap_or_default(), Arc::new(pod));
                    unlisted.remove(&uid);
                    if let Some(tracked) = known.get(&uid) {
                        tracked.seen.change(|seen| *seen = pod);
                    } else {
                        let seen = Arc::new(Signal::new(pod));
                        let (worker, handle) = abortable(PodWorker::new(self.clone(), seen.clone()).run());
                        workers.push(worker);
                        known.insert(uid, TrackedPod { seen, worker: handle });
                    }
                }
                Some(Event::Delete(pod)) => drop(known.remove(&pod.uid().unwrap_or_default())),
                Some(Event::Init) => unlisted = known.keys().cloned().collect(),
                Some(Event::InitDone) => known.retain(|uid, _| !unlisted.remove(uid)),
                None => {}
            }
        }
    }

    fn behavior_of(&self, pod: &Pod) -> PodBehavior {
        self.0.behaviors.read(Arc::clone)(pod)
    }

    fn machine_name(&self, machine: u32) -> String {
        format!("{}-{machine}", self.name_prefix())
    }

    fn machine_number(&self, name: &str) -> Option<u32> {
        name.strip_prefix(self.name_prefix())?.strip_prefix('-')?.parse().ok()
    }

    fn name_prefix(&self) -> &str {
        self.0.namespace.as_deref().unwrap_or("node")
    }
}

/// A pod that exists. Dropping this kills its containers.
struct TrackedPod {
    seen: Arc<Signal<Arc<Pod>>>,
    worker: AbortHandle,
}

impl Drop for TrackedPod {
    fn drop(&mut self) {
        self.worker.abort();
    }
}
