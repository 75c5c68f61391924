//! A stand-in node. It runs a future where a kubelet would run the container `runner`, and reports what a kubelet would.
//!
//! It needs only a `kube::Client`, so it serves a real API server as well as the in-memory one. In memory it also plays
//! the scheduler and the node controller. It is one machine at a time: a lost one is replaced under the next number.

mod calls;
mod life;
mod machine;
mod pod_behavior;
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

use life::Life;
pub use pod_behavior::{Outcome, PodBehavior, PodFault};
use signal::Signal;

use super::cluster::{self, Cluster};
use crate::clock::Clock;

/// On a real cluster, the node's label that holds the namespace it serves.
pub const SERVES_LABEL: &str = "sandbox.startline.dev/serves";

/// A kubelet reports one status at a time, so this stands for as many kubelets: enough for a thousand pods.
const CALLS_AT_ONCE: usize = 16;

type Workload = Box<dyn Fn(&str) -> BoxFuture<'static, i32> + Send + Sync>;
type Fates = Arc<dyn Fn(&Pod) -> PodBehavior + Send + Sync>;

/// A handle on one node. Nothing happens until [`Node::run`] is driven.
#[derive(Clone)]
pub struct Node(Arc<Shared>);

struct Shared {
    client: Client,
    clock: Clock,
    in_memory: bool,
    /// Only a real API server is spared.
    turns: Option<Arc<Semaphore>>,
    /// `None` serves all.
    namespace: Option<String>,
    workload: Workload,
    fates: Signal<Fates>,
    fleet: Signal<Fleet>,
}

struct Fleet {
    /// The number of the machine that is up. All before it are lost.
    machine: u32,
    has_room: bool,
    /// How often lost machines were cleared away.
    removals: u32,
}

impl Node {
    /// Serves every namespace. `workload` gets a runner's one-time configuration and gives its exit code; when the
    /// container is killed, its future is dropped.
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
        let fates = Signal::<Fates>::new(Arc::new(|_| PodBehavior::default()));
        let fleet = Signal::new(Fleet { machine: 1, has_room: true, removals: 0 });
        let in_memory = namespace.is_none();
        let turns = (!in_memory).then(|| Arc::new(Semaphore::new(CALLS_AT_ONCE)));
        Self(Arc::new(Shared { client, clock, in_memory, turns, namespace, workload, fates, fleet }))
    }

    /// The fate of every pod that the node has not seen yet.
    pub fn set_pod_behavior(&self, pod_behavior: impl Into<PodBehavior>) {
        let pod_behavior = pod_behavior.into();
        self.choose_fates(move |_| pod_behavior);
    }

    /// Asks `choose` once for each pod that the node has not seen yet.
    pub fn choose_fates(&self, choose: impl Fn(&Pod) -> PodBehavior + Send + Sync + 'static) {
        self.0.fates.change(|fates| *fates = Arc::new(choose));
    }

    /// Without room, new pods are `Unschedulable` until there is some again. Bound pods are not affected.
    pub async fn set_room(&self, has_room: bool) {
        let machine = self.0.fleet.change(|fleet| {
            fleet.has_room = has_room;
            fleet.machine
        });
        if !self.0.in_memory {
            self.cordon(machine, !has_room).await;
        }
    }

    /// Asks once to evict a pod, as a drain does. A disruption budget refuses with 429.
    pub async fn evict(&self, namespace: &str, name: &str) -> kube::Result<()> {
        Api::<Pod>::namespaced(self.0.client.clone(), namespace).evict(name, &EvictParams::default()).await.map(drop)
    }

    /// The machine dies, and with it every workload; new pods go to its replacement. Its own pods still look healthy
    /// for 50 s, are deleted 300 s later, and then stay terminating.
    pub async fn lose(&self) {
        if !self.0.in_memory {
            self.cordon(self.0.fleet.read(|fleet| fleet.machine), true).await;
        }
        self.0.fleet.change(|fleet| fleet.machine += 1);
    }

    /// Removes the machines lost so far, as a cloud does. Their pods go about a minute later.
    pub async fn remove_lost(&self) {
        let current = self.0.fleet.change(|fleet| {
            fleet.removals += 1;
            fleet.machine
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
            self.tend_pods().await;
        } else {
            futures::join!(self.keep_alive(), self.tend_pods());
        }
    }

    async fn tend_pods(&self) {
        let pods: Api<Pod> = match &self.0.namespace {
            Some(namespace) => Api::namespaced(self.0.client.clone(), namespace),
            None => Api::all(self.0.client.clone()),
        };
        let mut events = pin!(watcher::watcher(pods, watcher::Config::default()).then(|event| async {
            // An expired watch is listed anew at once. Anything else could repeat without end.
            if matches!(&event, Err(error) if !matches!(error, watcher::Error::WatchError(it) if it.code == 410)) {
                tokio::time::sleep(calls::RETRY_AFTER).await;
            }
            event.ok()
        }));
        let mut lives = FuturesUnordered::new();
        let mut known = BTreeMap::<String, Tended>::new();
        let mut unlisted = BTreeSet::new();
        loop {
            let event = tokio::select! {
                biased;
                Some(event) = events.next() => event,
                Some(_) = lives.next() => continue,
            };
            match event {
                Some(Event::Apply(pod) | Event::InitApply(pod)) => {
                    let (uid, pod) = (pod.uid().unwrap_or_default(), Arc::new(pod));
                    unlisted.remove(&uid);
                    if let Some(tended) = known.get(&uid) {
                        tended.seen.change(|seen| *seen = pod);
                    } else {
                        let seen = Arc::new(Signal::new(pod));
                        let (life, handle) = abortable(Life::new(self.clone(), seen.clone()).run());
                        lives.push(life);
                        known.insert(uid, Tended { seen, life: handle });
                    }
                }
                Some(Event::Delete(pod)) => drop(known.remove(&pod.uid().unwrap_or_default())),
                Some(Event::Init) => unlisted = known.keys().cloned().collect(),
                Some(Event::InitDone) => known.retain(|uid, _| !unlisted.remove(uid)),
                None => {}
            }
        }
    }

    fn fate_of(&self, pod: &Pod) -> PodBehavior {
        self.0.fates.read(Arc::clone)(pod)
    }

    fn machine_name(&self, machine: u32) -> String {
        format!("{}-{machine}", self.family())
    }

    fn machine_named(&self, name: &str) -> Option<u32> {
        name.strip_prefix(self.family())?.strip_prefix('-')?.parse().ok()
    }

    fn family(&self) -> &str {
        self.0.namespace.as_deref().unwrap_or("node")
    }
}

/// A pod that exists. Forgetting it kills its containers.
struct Tended {
    seen: Arc<Signal<Arc<Pod>>>,
    life: AbortHandle,
}

impl Drop for Tended {
    fn drop(&mut self) {
        self.life.abort();
    }
}
