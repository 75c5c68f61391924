//! The chart's own PostgreSQL, and what a job uses according to the real metrics-server.

use std::path::Path;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::environment::{Environment, NODE};
use super::guide::{self, REPO_ROOT};
use super::{finish, hold_jobs};
use crate::harness::{Process, eventually, eventually_within, until};

/// The node has no provisioner, so the default class has one volume that is made in advance.
pub async fn add_storage(env: &Environment) {
    let path = tempfile::tempdir().unwrap().keep();
    let node = json!({"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]});
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [{
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
        "metadata": {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": "example.com/local", "volumeBindingMode": "WaitForFirstConsumer",
    }, {
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "local"},
        "spec": {
            "storageClassName": "local", "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": path}, "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
        },
    }]});
    env.terminal.write("storage.json", &objects.to_string());
    env.terminal
        .run(&format!(
            "kubectl create -f storage.json; bash {REPO_ROOT}/tests/e2e/real_node/machine/images.sh postgres"
        ))
        .await;
}

/// The node has no DNS, so the controller finds the database only once it is told the Service's address.
pub async fn connect_database(env: &Environment) {
    let terminal = &env.terminal;
    let address =
        terminal.run("kubectl -n startline get service startline-history -o 'jsonpath={.spec.clusterIP}'").await;
    env.database_address.set(address).unwrap();
    env.write_values(&json!({}));
    terminal.run(&guide::command("helm upgrade")).await;
    terminal.run("kubectl -n startline rollout status statefulset startline-history --timeout 90s").await;
    super::upgrade::until_replicas_run(env, env!("CARGO_PKG_VERSION")).await;
}

pub async fn start_metrics_server(env: &Environment) -> Process {
    let program = Path::new(REPO_ROOT).join("target/tools/metrics-server");
    eventually_within(Duration::from_mins(15), "scripts/test has installed metrics-server", async || {
        program.exists().then_some(())
    })
    .await;
    let line = format!(
        "exec {} --kubeconfig $KUBECONFIG --authentication-kubeconfig $KUBECONFIG --authorization-kubeconfig $KUBECONFIG \
         --bind-address {NODE} --secure-port 4443 --cert-dir certificates --metric-resolution 10s \
         --kubelet-request-timeout 5s --kubelet-insecure-tls --kubelet-preferred-address-types InternalIP",
        program.display()
    );
    let server = Process::start(&mut env.terminal.shell(&line));
    let service = json!({"namespace": "kube-system", "name": "metrics-server", "port": 4443});
    let api = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1beta1.metrics.k8s.io"},
        "spec": {
            "group": "metrics.k8s.io", "version": "v1beta1", "service": service, "insecureSkipTLSVerify": true,
            "groupPriorityMinimum": 100, "versionPriority": 100,
        },
    });
    env.terminal.write("api.json", &api.to_string());
    let steps = format!(
        "kubectl -n kube-system create service externalname metrics-server --external-name {NODE}
        kubectl create -f api.json
        kubectl wait --for condition=Available -f api.json --timeout 90s"
    );
    env.terminal.run(&steps).await;
    server
}

/// A job holds 200 MiB and keeps a core busy.
pub async fn what_a_job_uses_is_recorded(env: &Environment) {
    let (terminal, jobs) = (&env.terminal, hold_jobs(env, 1).await);
    let runner = env.github.job(jobs[0]).unwrap().runner.unwrap();
    let work = "globalThis.held = Buffer.alloc(200 << 20, 1); console.log(0, \"held\"); for (;;);";
    let mut step = Process::start(
        &mut terminal.shell(&format!("exec kubectl -n startline-runners exec {runner} -- node -e '{work}'")),
    );
    step.logs("0 held").await;

    // The controller asks every 15 s, and one of two rounds may fail.
    let (began, mut first) = (Timestamp::now(), None);
    let sample = format!("kubectl get --raw /apis/metrics.k8s.io/v1beta1/namespaces/startline-runners/pods/{runner}");
    eventually_within(Duration::from_mins(3), "the job has been sampled for a while", async || {
        let sample: Value = serde_json::from_str(&terminal.try_run(&sample).await.ok()?).unwrap();
        let taken: Timestamp = sample["timestamp"].as_str()?.parse().unwrap();
        let window: SignedDuration = sample["window"].as_str()?.parse().unwrap();
        first = first.or((taken - window > began).then(Timestamp::now));
        (Timestamp::now().duration_since(first?) > SignedDuration::from_secs(35)).then_some(())
    })
    .await;
    finish(env, &jobs).await;

    let stored = eventually("the job is stored", async || {
        let job = terminal.json(&format!("startline why -n startline {} -o json", jobs[0])).await["finished"].take();
        (job["peakMemoryGib"].is_number() || job["noUsage"].is_string()).then_some(job)
    })
    .await;
    println!(
        "MEASURED a job that holds 200 MiB and spins: {} GiB, {} cores",
        stored["peakMemoryGib"], stored["meanCpu"]
    );
    let number = |field: &str| stored[field].as_f64().unwrap_or_else(|| panic!("{stored:#}"));
    assert!((0.19..0.5).contains(&number("peakMemoryGib")) && (0.02..1.5).contains(&number("meanCpu")), "{stored:#}");
}

/// After failovers, upgrades and a restart of the database. Also makes the backup that the manual shows.
pub async fn every_job_is_there_once(env: &Environment) {
    let terminal = &env.terminal;
    terminal.run("kubectl -n startline delete pod startline-history-0").await;
    let finished = env.github.stats().jobs_completed as usize;
    until(&format!("history has all {finished} jobs"), async || {
        let answer =
            terminal.try_run("startline jobs -n startline --conclusion success -o json").await.unwrap_or_default();
        serde_json::from_str::<Value>(&answer).is_ok_and(|answer| answer["jobs"].as_array().unwrap().len() == finished)
    })
    .await;
    let manual = std::fs::read_to_string(Path::new(REPO_ROOT).join("docs/history-database.md")).unwrap();
    terminal.run(manual.lines().find(|line| line.starts_with("kubectl") && line.contains("pg_dump")).unwrap()).await;
    assert!(
        terminal.run("grep -c '^runner:startline-' history.sql").await.trim().parse::<usize>().unwrap() >= finished
    );
}
