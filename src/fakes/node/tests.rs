//! Tests of timing, which need a paused clock. `tests/e2e/parity` checks the statuses against a real API server.

use std::sync::{Mutex, Weak};
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::*;
use crate::fakes::cluster::Resource;

/// Every workload takes 100 s and exits 0.
struct Fixture {
    cluster: Cluster,
    node: Node,
    pods: Api<Pod>,
    /// Each change in a pod's [`summary`], with the second at which it came.
    timeline: Arc<Mutex<Vec<(u64, String)>>>,
    /// The node holds one reference, and each workload another.
    workloads: Weak<()>,
    _running: JoinSet<()>,
}

fn summary(pod: &Value) -> String {
    let conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    let notable = conditions.filter_map(|it| match (it["type"].as_str()?, it["status"].as_str()?) {
        ("Ready", "True") => Some("Ready"),
        ("PodScheduled" | "DisruptionTarget", _) => it["reason"].as_str(),
        _ => None,
    });
    let state = &pod["status"]["containerStatuses"][0]["state"];
    let reason = state["waiting"]["reason"].as_str().or(state["terminated"]["reason"].as_str());
    let terminating = pod["metadata"]["deletionTimestamp"].as_str().map(|_| "Terminating");
    let words = pod["status"]["phase"].as_str().into_iter().chain(reason).chain(notable).chain(terminating);
    words.collect::<Vec<_>>().join(" ")
}

impl Fixture {
    fn new(pod_behavior: impl Into<PodBehavior>) -> Self {
        let cluster = Cluster::new(Clock::starting_at(jiff::Timestamp::UNIX_EPOCH));
        let token = Arc::new(());
        let workloads = Arc::downgrade(&token);
        let node = Node::in_memory(&cluster, move |_| {
            let token = token.clone();
            sleep(secs(100)).map(move |()| drop(token)).map(|()| 0).boxed()
        });
        node.set_pod_behavior(pod_behavior);
        let timeline = Arc::new(Mutex::new(Vec::new()));
        let (kept, start) = (timeline.clone(), Instant::now());
        cluster.observe(move |write| {
            let [before, after] =
                [&write.before, &write.after].map(|pod| pod.as_deref().map_or("gone".into(), summary));
            if write.resource == Resource::Pods && before != after {
                kept.lock().unwrap().push((start.elapsed().as_secs(), after));
            }
        });
        let (mut running, driven) = (JoinSet::new(), node.clone());
        running.spawn(async move { driven.run().await });
        Self {
            pods: Api::default_namespaced(cluster.client("runners")),
            cluster,
            node,
            timeline,
            workloads,
            _running: running,
        }
    }

    /// Drops and compacts the watches before the node can see our write, so that it learns of it only by relisting.
    fn hide_our_writes_from_watches(&self) {
        let cluster = self.cluster.clone();
        self.cluster.observe(move |write| {
            if write.actor == cluster::CLIENT {
                cluster.drop_watches();
                cluster.compact();
            }
        });
    }

    fn workloads(&self) -> usize {
        self.workloads.strong_count() - 1
    }

    async fn running(pod_behavior: impl Into<PodBehavior>) -> Self {
        let fixture = Self::new(pod_behavior);
        fixture.create_secret().await;
        fixture.create_pod("a").await;
        sleep(secs(10)).await;
        fixture
    }

    async fn create_pod(&self, name: &str) {
        let source = json!({"secretKeyRef": {"name": "config", "key": "key"}});
        let env = json!([{"name": "ACTIONS_RUNNER_INPUT_JITCONFIG", "valueFrom": source}]);
        let pod =
            json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "runner", "image": "a", "env": env}]}});
        self.pods.create(&PostParams::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
    }

    async fn create_secret(&self) {
        let secret =
            serde_json::from_value(json!({"metadata": {"name": "config"}, "stringData": {"key": "x"}})).unwrap();
        let secrets = Api::<Secret>::default_namespaced(self.cluster.client("runners"));
        secrets.create(&PostParams::default(), &secret).await.unwrap();
    }

    /// Waits until the pods have settled, and returns the changes from second `since` on.
    async fn changes(&self, since: u64) -> Vec<String> {
        sleep(secs(1000)).await;
        let timeline = self.timeline.lock().unwrap();
        timeline.iter().filter(|(at, _)| *at >= since).map(|(at, what)| format!("{at} {what}")).collect()
    }
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[tokio::test(start_paused = true)]
async fn a_late_secret_costs_a_resync_unless_the_pod_is_patched() {
    for (patched, running) in [(false, "13 Running Ready"), (true, "3 Running Ready")] {
        let fixture = Fixture::new(PodBehavior::default());
        fixture.create_pod("a").await;
        sleep(secs(3)).await;
        fixture.create_secret().await;
        if patched {
            let wake = Patch::Merge(json!({"metadata": {"annotations": {"wake": "1"}}}));
            fixture.pods.patch("a", &PatchParams::default(), &wake).await.unwrap();
        }
        assert_eq!(fixture.changes(1).await[..2], ["1 Pending CreateContainerConfigError", running]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_nodes_pod_is_ready_then_unready_then_terminating_until_the_node_is_removed() {
    let fixture = Fixture::running(PodBehavior::default()).await;
    fixture.node.lose().await;
    let stuck = ["60 Running", "360 Running DeletionByTaintManager", "360 Running DeletionByTaintManager Terminating"];
    assert_eq!(fixture.changes(2).await, stuck);
    fixture.node.remove_lost().await;
    assert_eq!(fixture.changes(361).await, ["1070 Failed DeletionByPodGC Terminating", "1070 gone"]);
}

#[tokio::test(start_paused = true)]
async fn each_pod_behavior_has_the_expected_timeline() {
    let interrupted = |after, fault| PodBehavior::from(Outcome::Interrupted(secs(after), fault));
    let slow = PodBehavior { schedule_delay: secs(120), start_delay: secs(30), ..PodBehavior::default() };
    for (pod_behavior, end) in [
        (slow, &["120 Pending ContainerCreating", "150 Running Ready", "250 Succeeded Completed"][..]),
        (PodBehavior { injected_sidecar: true, ..PodBehavior::default() }, &["101 Running Completed"]),
        (Outcome::ImagePullFails.into(), &["1 Pending ErrImagePull", "13 Pending ImagePullBackOff"]),
        (interrupted(5, PodFault::ChildOomKill), &["101 Succeeded OOMKilled"]),
        (interrupted(500, PodFault::OomKill), &["101 Succeeded Completed"]),
        (interrupted(5, PodFault::Eviction), &["6 Succeeded Completed EvictionByEvictionAPI Terminating", "6 gone"]),
        (interrupted(5, PodFault::NodePressure), &["6 Failed Error TerminationByKubelet"]),
        (interrupted(5, PodFault::NodeLoss), &["356 Running DeletionByTaintManager Terminating"]),
    ] {
        let changes = Fixture::running(pod_behavior).await.changes(0).await;
        assert_eq!(changes[changes.len() - end.len()..], *end, "{pod_behavior:?}: {changes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_ignores_the_signal_is_stopped_when_its_grace_ends() {
    let fixture =
        Fixture::running(PodBehavior { stop_delay: secs(999), stop_code: 137, ..PodBehavior::default() }).await;
    fixture.pods.delete("a", &DeleteParams::default()).await.unwrap();
    assert_eq!(fixture.changes(2).await, ["10 Running Ready Terminating", "40 Failed Error Terminating", "40 gone"]);
}

#[tokio::test(start_paused = true)]
async fn a_relist_restarts_no_workload_and_misses_no_pod() {
    let fixture = Fixture::running(PodBehavior::default()).await;
    fixture.hide_our_writes_from_watches();
    fixture.create_pod("b").await;
    assert_eq!(fixture.changes(11).await, ["11 Running Ready", "101 Succeeded Completed", "111 Succeeded Completed"]);
}

#[test]
fn the_same_seed_gives_the_same_writes_in_the_same_order() {
    let writes = |seed| {
        fastrand::seed(seed);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let fixture = Fixture::new(PodBehavior::default());
            let writes = Arc::new(Mutex::new(Vec::new()));
            let kept = writes.clone();
            fixture.cluster.observe(move |write| kept.lock().unwrap().push(write.after.clone()));
            fixture
                .node
                .set_pod_behavior_with(|_| Outcome::Interrupted(secs(fastrand::u64(..3)), PodFault::Eviction).into());
            fixture.node.set_schedulable(false).await;
            fixture.create_secret().await;
            for number in 0..50 {
                fixture.create_pod(&number.to_string()).await;
            }
            fixture.node.set_schedulable(true).await;
            sleep(secs(10)).await;
            assert_eq!(fixture.cluster.count(Resource::Pods), 0);
            std::mem::take(&mut *writes.lock().unwrap())
        })
    };
    assert!(writes(1) == writes(1));
    assert!(writes(1) != writes(2));
}

#[tokio::test(start_paused = true)]
async fn a_pod_deleted_while_the_watch_was_down_has_its_workload_killed() {
    let fixture = Fixture::running(PodBehavior::default()).await;
    assert_eq!(fixture.workloads(), 1);
    fixture.hide_our_writes_from_watches();
    fixture.pods.delete("a", &DeleteParams::default().grace_period(0)).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(fixture.workloads(), 0);
}
