//! `helm upgrade` and `helm rollback` while jobs run and arrive.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use jiff::SignedDuration;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use startline::fakes::github::{Conclusion, JobState, Operation};

use super::environment::Environment;
use super::{finish, guide, hold_jobs, until_jobs_are};
use crate::chart::drift;
use crate::harness::{Background, until};
use crate::test_env::job;

const POOL: &str = "kubectl -n startline-runners get runnerpool startline -o json";
const SCHEDULES: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/schedules";

pub async fn under_load(env: &Environment) {
    let Environment { github, terminal, .. } = env;
    env.has_small_runners.set(true);
    env.write_values(&json!({}));
    terminal.run(&guide::command("helm upgrade")).await;
    // Imitates an older installed version, whose CRD has no `schedules` field.
    let older = json!([{"op": "remove", "path": SCHEDULES}]);
    terminal.run(&format!("kubectl patch crd runnerpools.startline.dev --type json --patch '{older}'")).await;
    let is_measured = std::env::var_os("FULL_TIMES").is_some();
    let running = hold_jobs(env, if is_measured { 50 } else { 3 }).await;
    let (pool, scale_set) = (terminal.json(POOL).await, github.scale_set("startline").unwrap().id);
    let (holders, _watch) = watch_holders().await;
    let before = github.stats();
    let (arrivals, stream) = stream(env);

    let warm = json!([{"from": "2020-01-01T00:00:00Z", "until": "2999-01-01T00:00:00Z", "minRunners": 1}]);
    env.write_values(&json!({"image": {"tag": "next"}, "extraNamespaces": ["default"], "pools": {"startline": {"spec": {"schedules": warm}}}}));
    terminal.run(&guide::command("helm upgrade")).await;
    until_replicas_run(env, ":next").await;
    assert_eq!(terminal.json(POOL).await["spec"]["schedules"], warm);
    nothing_drifts_or_invites_pruning(env).await;

    terminal.run(&guide::command("helm rollback")).await;
    until_replicas_run(env, env!("CARGO_PKG_VERSION")).await;
    assert!(terminal.json("kubectl get crd runnerpools.startline.dev -o json").await.pointer(SCHEDULES).is_some());

    drop(stream);
    let arrivals = arrivals.lock().unwrap().clone();
    until_jobs_are(env, &arrivals, JobState::Finished(Conclusion::Success)).await;
    finish(env, &running).await;
    assert_eq!(terminal.json(POOL).await["metadata"]["uid"], pool["metadata"]["uid"]);
    assert_eq!(github.scale_set("startline").unwrap().id, scale_set);

    // New jobs are delayed noticeably only if a Lease has to expire or GitHub refuses a session.
    // Check that neither happened.
    let holders = holders.lock().unwrap().clone();
    let handovers = holders.iter().filter(|holder| holder.is_none()).count();
    assert!(handovers >= 2 && holders.windows(2).all(|pair| pair.contains(&None)), "{holders:?}");
    let sessions = github.stats().calls_to(Operation::CreateSession) - before.calls_to(Operation::CreateSession);
    assert!(sessions <= handovers as u64, "{sessions} sessions were asked for in {handovers} hand-overs");
    let waits = arrivals.iter().map(|job| github.job(*job).unwrap());
    let longest = waits.map(|job| job.started_at.unwrap().duration_since(job.created_at)).max().unwrap();
    println!(
        "MEASURED an upgrade and a rollback: {} jobs running and {} arriving, {handovers} hand-overs, {} deliveries refused; \
         longest from queued to running {:.1} s",
        running.len(),
        arrivals.len(),
        github.stats().deliveries_failed - before.deliveries_failed,
        longest.as_secs_f64(),
    );
    assert!(!is_measured || longest < SignedDuration::from_secs(15));
}

/// Queues one job a second. It pauses while ten are waiting, so that a slow machine can keep up.
fn stream(env: &Environment) -> (Arc<Mutex<Vec<u64>>>, Background) {
    let (github, jobs) = (env.github.clone(), Arc::<Mutex<Vec<u64>>>::default());
    let queued = jobs.clone();
    let stream = Background::run(async move {
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        loop {
            seconds.tick().await;
            if github.waiting_jobs().len() < 10 {
                queued.lock().unwrap().push(github.queue(job("startline")));
            }
        }
    });
    (jobs, stream)
}

/// Records each holder of the Lease in order, with `None` each time it is released.
async fn watch_holders() -> (Arc<Mutex<Vec<Option<String>>>>, Background) {
    let client = crate::real_node::local_control_plane().unwrap().admin().client().await;
    let changes = watcher(Api::<Lease>::namespaced(client, "startline"), watcher::Config::default());
    let holders = Arc::<Mutex<Vec<_>>>::default();
    let seen = holders.clone();
    let watch = Background::run(changes.default_backoff().applied_objects().for_each(move |lease| {
        let mut seen = seen.lock().unwrap();
        seen.extend(lease.map(|lease| lease.spec.unwrap().holder_identity));
        seen.dedup();
        std::future::ready(())
    }));
    until("the Lease is watched", async || !holders.lock().unwrap().is_empty()).await;
    (holders, watch)
}

pub async fn until_replicas_run(env: &Environment, tag: &str) {
    env.terminal.run(&guide::command("kubectl rollout status")).await;
    until(&format!("only replicas of {tag} are left"), async || {
        let images = "kubectl -n startline get pods -l app.kubernetes.io/component=controller \
                      -o 'jsonpath={.items[*].spec.containers[*].image}'";
        let images = env.terminal.try_run(images).await.unwrap();
        images.split(' ').filter(|image| image.ends_with(tag)).count() == 2 && images.split(' ').count() == 2
    })
    .await;
}

/// GitOps tools revert whatever differs from the chart, and prune objects that carry their labels but are not in it.
async fn nothing_drifts_or_invites_pruning(env: &Environment) {
    let terminal = &env.terminal;
    let manifest = terminal.run("helm get manifest startline -n startline | tee manifest.yaml").await;
    let wanted: Vec<Value> = serde_saphyr::from_multiple(&manifest).unwrap();
    assert_eq!(
        drift(&json!(wanted), &terminal.json("kubectl get -f manifest.yaml -o json").await["items"], ""),
        [""; 0]
    );

    let made =
        terminal.json("kubectl -n startline-runners get pods,secrets,configmaps,poddisruptionbudgets -o json").await;
    let made = made["items"].as_array().unwrap();
    assert!(made.iter().any(|object| object["kind"] == "Pod"));
    for object in made {
        let metadata = format!("{} {}", object["metadata"]["labels"], object["metadata"]["annotations"]);
        assert!(!metadata.contains("app.kubernetes.io/instance") && !metadata.contains("helm.sh"), "{metadata}");
    }
}
