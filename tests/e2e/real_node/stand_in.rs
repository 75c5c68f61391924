//! The stand-in node against the real one. The simulation is only as true as their agreement.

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

use super::enter;
use super::runners::BUSYBOX_IMAGE;
use crate::harness::{Background, object};

/// As a real runner does.
const UNTIL_STOPPED: &str = "trap 'exit 143' TERM; sleep 3600 & wait";
const SIDECAR: &str = "trap 'exit 0' TERM; sleep 3600 & wait";

struct Case {
    name: &'static str,
    /// What befalls the pod on the stand-in.
    outcome: Outcome,
    /// A pod to which that really happens.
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
    let struck = |fault| Outcome::Interrupted(Duration::from_millis(10), fault);
    let no_secret = json!({"secretKeyRef": {"name": "absent", "key": "jitconfig"}});
    let hungry = json!({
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
        ("out-of-memory", struck(PodFault::OomKill), changed(hungry)),
    ]
    .map(|(name, outcome, spec)| Case { name, outcome, spec })
    .into()
}

/// The parts of a status that do not depend on the time or the machine.
fn outline(pod: &Pod) -> Value {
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

/// A namespace's pods as they were last seen, also once they have gone.
struct Watched {
    pods: Api<Pod>,
    outlines: Arc<Mutex<BTreeMap<String, Value>>>,
    _watch: Background,
}

impl Watched {
    fn new(pods: Api<Pod>) -> Self {
        let outlines = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let (seen, changes) = (outlines.clone(), watcher(pods.clone(), watcher::Config::default()));
        let watch = changes.default_backoff().touched_objects().for_each(move |pod| {
            seen.lock().unwrap().extend(pod.map(|pod| (pod.name_any(), outline(&pod))));
            ready(())
        });
        Self { pods, outlines, _watch: Background::run(watch) }
    }

    fn outline(&self, name: &str) -> Value {
        self.outlines.lock().unwrap().get(name).cloned().unwrap_or_default()
    }
}

/// Waits until both pods look alike and `is_due`. Otherwise gives how they last looked.
async fn agree(name: &str, both: &[Watched; 2], is_due: impl Fn(&Value) -> bool) -> Result<(), String> {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        let [real, stand_in] = both.each_ref().map(|side| side.outline(name));
        if real == stand_in && is_due(&real) {
            return Ok(());
        }
        if Instant::now() > deadline {
            return Err(format!("{name}\n      real: {real}\n  stand-in: {stand_in}"));
        }
        sleep(Duration::from_millis(50)).await;
    }
}

async fn compare(case: Case, both: &[Watched; 2]) -> Result<(), String> {
    let spec = with(case.spec, json!({"restartPolicy": "Never"}));
    let pod = object(json!({"metadata": {"name": case.name}, "spec": spec}));
    for side in both {
        side.pods.create(&PostParams::default(), &pod).await.unwrap();
    }
    // The stand-in goes straight to the case's state, so the two agree only once the real pod is there too.
    let lived = agree(case.name, both, |outline| outline["containers"].get("runner").is_some()).await;
    for side in both {
        side.pods.delete(case.name, &DeleteParams::default()).await.unwrap();
    }
    let ended = agree(case.name, both, |outline| outline["phase"] == "Succeeded" || outline["phase"] == "Failed").await;
    lived.and(ended.map_err(|difference| format!("after its deletion, {difference}")))
}

#[tokio::test]
async fn the_stand_in_node_reports_each_fate_and_its_deletion_as_the_real_one_does() {
    let Some(plane) = enter() else { return };
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let cluster = Cluster::new(Clock::system());
    let stand_in = Node::in_memory(&cluster, |_| pending().boxed());
    stand_in.choose_fates(|pod| {
        let case = cases().into_iter().find(|case| case.name == pod.name_any()).unwrap();
        PodBehavior { start_delay: Duration::ZERO, stop_code: 143, ..case.outcome.into() }
    });
    let _stand_in = Background::node(&stand_in);
    let both = [plane.namespace().await.api(), Api::default_namespaced(cluster.client("runners"))].map(Watched::new);

    let results = join_all(cases().into_iter().map(|case| compare(case, &both))).await;

    let differences: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
