//! Compares the pod statuses of the fake node with a real kubelet's. The simulation is valid only if they agree.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{join_all, pending, ready};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use startline::fakes::Clock;
use startline::fakes::cluster::Cluster;
use startline::fakes::node::{Node, Outcome, PodBehavior, PodFault};
use tokio::time::{Instant, sleep};

use super::control_plane_on_node;
use super::runners::BUSYBOX_IMAGE;
use crate::harness::{Background, object};

/// Exits 143 on SIGTERM, as a real runner does.
const UNTIL_STOPPED: &str = "trap 'exit 143' TERM; sleep 3600 & wait";
const SIDECAR: &str = "trap 'exit 0' TERM; sleep 3600 & wait";

struct Case {
    name: &'static str,
    /// What the fake node is told to do with the pod.
    outcome: Outcome,
    /// A pod spec that has the same outcome on a real node.
    spec: Value,
}

fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": BUSYBOX_IMAGE, "command": ["sh", "-c", script]})
}

fn sidecar(script: &str) -> Value {
    with(container("side", script), json!({"restartPolicy": "Always"}))
}

fn with(mut base: Value, fields: Value) -> Value {
    json_patch::merge(&mut base, &fields);
    base
}

fn cases() -> Vec<Case> {
    let runner = |script: &str| {
        with(container("runner", script), json!({"env": [{"name": "ACTIONS_RUNNER_INPUT_JITCONFIG", "value": "x"}]}))
    };
    let running = |script: &str| json!({"containers": [runner(script)]});
    let changed = |fields: Value| json!({"containers": [with(runner(UNTIL_STOPPED), fields)]});
    let after = |first: Value, script: &str| json!({"initContainers": [first], "containers": [runner(script)]});
    let interrupted = |fault| Outcome::Interrupted(Duration::from_millis(10), fault);
    let no_secret = json!({"secretKeyRef": {"name": "absent", "key": "jitconfig"}});
    let over_limit = json!({
        "command": ["sh", "-c", "sleep 2; exec tail /dev/zero"], "resources": {"limits": {"memory": "32Mi"}},
    });
    let never_ready = json!({"startupProbe": {"exec": {"command": ["false"]}, "failureThreshold": 1000}});
    [
        ("runs", Outcome::Runs, running(UNTIL_STOPPED)),
        ("succeeds", Outcome::Exits(0), running("exit 0")),
        ("fails", Outcome::Exits(7), running("exit 7")),
        ("native-sidecar", Outcome::Exits(0), after(sidecar(SIDECAR), "sleep 2")),
        ("plain-sidecar", Outcome::Exits(0), json!({"containers": [runner("exit 0"), container("side", SIDECAR)]})),
        ("init-fails", Outcome::InitContainerFails(3), after(container("first", "exit 3"), UNTIL_STOPPED)),
        ("sidecar-crashes", Outcome::SidecarCrashes, after(with(sidecar("exit 1"), never_ready), UNTIL_STOPPED)),
        ("no-image", Outcome::ImagePullFails, changed(json!({"image": "127.0.0.1:1/missing:1"}))),
        (
            "no-pull",
            Outcome::ImageNeverPull,
            changed(json!({"image": "localhost/missing:1", "imagePullPolicy": "Never"})),
        ),
        ("bad-name", Outcome::InvalidImageName, changed(json!({"image": "localhost/Capital:1"}))),
        ("no-command", Outcome::StartError, changed(json!({"command": ["/missing"]}))),
        (
            "no-secret",
            Outcome::Runs,
            changed(json!({"env": [{"name": "ACTIONS_RUNNER_INPUT_JITCONFIG", "valueFrom": no_secret}]})),
        ),
        ("out-of-memory", interrupted(PodFault::OomKill), changed(over_limit)),
    ]
    .map(|(name, outcome, spec)| Case { name, outcome, spec })
    .into()
}

/// The parts of a status that do not depend on the time or the machine.
fn status_summary(pod: &Pod) -> Value {
    let status = &json!(pod.status);
    let each = |list: &str| status[list].as_array().into_iter().flatten();
    let containers = each("initContainerStatuses").chain(each("containerStatuses")).map(|container| {
        let (state, detail) = container["state"].as_object().unwrap().iter().next().unwrap();
        let restarted = container["restartCount"] != 0;
        (
            container["name"].as_str().unwrap(),
            json!([state, detail["reason"], detail["exitCode"], container["ready"], restarted]),
        )
    });
    let conditions = each("conditions").filter(|it| it["type"] != "PodReadyToStartContainers");
    let conditions = conditions.map(|it| (it["type"].as_str().unwrap(), json!([it["status"], it["reason"]])));
    json!({
        "phase": status["phase"], "reason": status["reason"],
        "containers": containers.collect::<Value>(), "conditions": conditions.collect::<Value>(),
    })
}

/// The last seen status of each pod in a namespace, including deleted pods.
struct WatchedPods {
    pods: Api<Pod>,
    summaries: Arc<Mutex<BTreeMap<String, Value>>>,
    _watch: Background,
}

impl WatchedPods {
    fn new(pods: Api<Pod>) -> Self {
        let summaries = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let (seen, changes) = (summaries.clone(), watcher(pods.clone(), watcher::Config::default()));
        let watch = changes.default_backoff().touched_objects().for_each(move |pod| {
            seen.lock().unwrap().extend(pod.map(|pod| (pod.name_any(), status_summary(&pod))));
            ready(())
        });
        Self { pods, summaries, _watch: Background::run(watch) }
    }

    fn status_summary(&self, name: &str) -> Value {
        self.summaries.lock().unwrap().get(name).cloned().unwrap_or_default()
    }
}

/// Waits until both pods have the same status and it satisfies `is_expected`. On timeout, returns both statuses.
async fn wait_for_agreement(
    name: &str,
    both: &[WatchedPods; 2],
    is_expected: impl Fn(&Value) -> bool,
) -> Result<(), String> {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        let [real, fake_node] = both.each_ref().map(|side| side.status_summary(name));
        if real == fake_node && is_expected(&real) {
            return Ok(());
        }
        if Instant::now() > deadline {
            return Err(format!("{name}\n  real: {real}\n  fake: {fake_node}"));
        }
        sleep(Duration::from_millis(50)).await;
    }
}

async fn compare(case: Case, both: &[WatchedPods; 2]) -> Result<(), String> {
    let spec = with(case.spec, json!({"restartPolicy": "Never"}));
    let pod = object(json!({"metadata": {"name": case.name}, "spec": spec}));
    for side in both {
        side.pods.create(&PostParams::default(), &pod).await.unwrap();
    }
    // The fake node goes straight to the final state, so the two agree only once the real pod has reached it too.
    let before_deletion =
        wait_for_agreement(case.name, both, |status_summary| status_summary["containers"].get("runner").is_some())
            .await;
    for side in both {
        side.pods.delete(case.name, &DeleteParams::default()).await.unwrap();
    }
    let after_deletion = wait_for_agreement(case.name, both, |status_summary| {
        status_summary["phase"] == "Succeeded" || status_summary["phase"] == "Failed"
    })
    .await;
    before_deletion.and(after_deletion.map_err(|difference| format!("after its deletion, {difference}")))
}

#[tokio::test]
async fn the_fake_node_reports_the_same_pod_statuses_as_a_real_kubelet() {
    let Some(plane) = control_plane_on_node() else { return };
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let cluster = Cluster::new(Clock::system());
    let fake_node = Node::in_memory(&cluster, |_| pending().boxed());
    fake_node.set_pod_behavior_with(|pod| {
        let case = cases().into_iter().find(|case| case.name == pod.name_any()).unwrap();
        PodBehavior { start_delay: Duration::ZERO, stop_code: 143, ..case.outcome.into() }
    });
    let _fake_node = Background::node(&fake_node);
    let both =
        [plane.namespace().await.api(), Api::default_namespaced(cluster.client("runners"))].map(WatchedPods::new);

    let results = join_all(cases().into_iter().map(|case| compare(case, &both))).await;

    let differences: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
