//! Pools share real ResourceQuotas and `--quota`. What the controller wrote is read from the API server's audit log.
//!
//! `--nocapture` shows what was measured. `JOB_SECONDS` sets the length of the jobs under a full quota.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{LimitRange, Pod, ResourceQuota};
use kube::api::{DeleteParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use startline::fakes::github::JobState;
use tokio::sync::OnceCell;

use crate::harness::{Background, ControlPlane, eventually, object, tools, until};
use crate::test_env::{Serve, TOKEN, TestEnv, controller_rules, job};

const AUDIT_POLICY: &str = r#"{
    "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "verbs": ["create"], "resources": [{"resources": ["pods", "secrets"]}]}]
}"#;

/// The control plane, and the path of its audit log.
static PLANE: OnceCell<(ControlPlane, PathBuf)> = OnceCell::const_new();

/// An environment on the control plane that these tests share, which alone keeps an audit log.
async fn audited_env() -> Option<TestEnv> {
    tools()?;
    let start = async || {
        let mut policy = tempfile::NamedTempFile::new().unwrap();
        std::io::Write::write_all(&mut policy, AUDIT_POLICY.as_bytes()).unwrap();
        let policy_flag = format!("--audit-policy-file={}", policy.path().display());
        let plane = ControlPlane::private_with(&[&policy_flag, "--audit-log-path=audit.log"], &[]).await.unwrap();
        let log = plane.admin().kubeconfig().with_file_name("audit.log");
        (plane, log)
    };
    Some(TestEnv::on(&PLANE.get_or_init(start).await.0, Default::default()).await)
}

/// The controller's creates of pods and Secrets in one namespace, without dry runs.
#[derive(Default)]
struct Creates {
    /// The pool of each accepted pod, in order.
    pods: Vec<String>,
    refused: usize,
}

fn creates(env: &TestEnv) -> Creates {
    let (log, mut creates) = (std::fs::read_to_string(&PLANE.get().unwrap().1).unwrap(), Creates::default());
    let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(&env.namespace.name));
    for event in lines.map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let (target, is_dry_run) = (&event["objectRef"], event["requestURI"].as_str().unwrap().contains("dryRun"));
        if is_dry_run || event["user"]["username"] == "admin" || target["namespace"] != *env.namespace.name {
            continue;
        }
        match event["responseStatus"]["code"].as_u64().unwrap() {
            201 if target["resource"] == "pods" => {
                creates.pods.push(target["name"].as_str().unwrap().split('-').next().unwrap().into());
            }
            403 => creates.refused += 1,
            _ => {}
        }
    }
    creates
}

fn sized(cpu: &str) -> Value {
    json!({"template": {"spec": {"containers": [{"name": "runner", "resources": {"requests": {"cpu": cpu}}}]}}})
}

/// Creates the pools, and waits until they are ready.
async fn serve(env: &TestEnv, pools: &[(&str, Value)]) -> Serve {
    for (name, spec) in pools {
        env.apply_pool(name, spec.clone()).await;
    }
    // A busy machine can stall the API server for longer than the default Lease, and a failover wastes launches.
    let serve = Serve::start(env.command().args(["-n", &env.namespace.name, "--lease-duration", "5m"])).await;
    env.deliver_to(&serve);
    for (name, _) in pools {
        env.until_ready(name).await;
    }
    serve
}

fn running(env: &TestEnv, jobs: &[u64]) -> Vec<u64> {
    jobs.iter().copied().filter(|job| env.github.job(*job).unwrap().state == JobState::Running).collect()
}

/// Waits until `count` of the held jobs are running, and returns those.
async fn until_some_run(env: &TestEnv, jobs: &[u64], count: usize) -> Vec<u64> {
    eventually(&format!("{count} jobs run"), async || Some(running(env, jobs)).filter(|it| it.len() >= count)).await
}

/// Waits until the pool has `busy` runners and says that it has no room for more. Returns the message.
async fn until_waiting(env: &TestEnv, pool: &str, busy: u64) -> String {
    eventually(&format!("{pool} waits for room with {busy} busy runners"), async || {
        let status = Some(env.status(pool).await).filter(|status| status["busy"] == busy)?;
        let waiting = status["conditions"].as_array()?.iter().find(|it| it["type"] == "WaitingForCapacity")?;
        waiting["message"].as_str().map(str::to_owned)
    })
    .await
}

/// The part of the limit on `resource` that the quota `room` has charged.
async fn part_used(env: &TestEnv, resource: &str) -> f64 {
    let status = json!(env.namespace.api::<ResourceQuota>().get("room").await.unwrap().status);
    let number = |text: &str| match text.strip_suffix('m') {
        Some(thousandths) => thousandths.parse::<f64>().unwrap() / 1000.0,
        None => text.parse().unwrap(),
    };
    number(status["used"][resource].as_str().unwrap()) / number(status["hard"][resource].as_str().unwrap())
}

#[tokio::test]
async fn a_deploy_twice_the_size_gets_the_first_room_that_a_matrix_frees() {
    let Some(env) = audited_env().await else { return };
    env.namespace.set_quota("room", json!({"requests.cpu": "4"})).await;
    let mut deploy = sized("2");
    deploy["priority"] = 10.into();
    let _serve = serve(&env, &[("matrix", sized("1")), ("deploy", deploy)]).await;
    let matrix = env.queue(500, job("matrix").held());
    let first = until_some_run(&env, &matrix, 4).await;

    let deploy = env.queue(1, job("deploy").held());
    until("the message names the quota and its user", async || {
        let message = until_waiting(&env, "deploy", 0).await;
        message.contains("room") && message.contains("matrix")
    })
    .await;
    assert_eq!(creates(&env).refused, 0);
    env.finish(&first[..1]).await;
    until("the freed room is held", async || part_used(&env, "requests.cpu").await == 0.75).await;
    until_waiting(&env, "matrix", 3).await;
    env.finish(&first[1..2]).await;
    let freed = Instant::now();
    env.until_running(&deploy).await;
    println!("MEASURED the deploy ran {:?} after the second of 500 matrix jobs ended", freed.elapsed());
    assert_eq!(creates(&env).pods, ["matrix", "matrix", "matrix", "matrix", "deploy"]);

    env.finish(&deploy).await;
    until_some_run(&env, &matrix, 4).await;
    assert!(creates(&env).refused <= 1, "more than Kubernetes' late count of freed room explains");
}

#[tokio::test]
async fn one_pool_may_use_all_the_room_and_three_equal_ones_get_a_third_each() {
    let Some(env) = audited_env().await else { return };
    env.namespace.set_quota("room", json!({"pods": "10"})).await;
    let _serve = serve(&env, &["a", "b", "c"].map(|name| (name, json!({})))).await;
    let first = env.queue(25, job("a").held());
    let mut current = until_some_run(&env, &first, 10).await;

    let backlogs = [first, env.queue(15, job("b").held()), env.queue(15, job("c").held())];
    until_waiting(&env, "b", 0).await;
    until_waiting(&env, "c", 0).await;
    for _ in 0..2 {
        env.finish(&current).await;
        current = until_some_run(&env, &backlogs.concat(), 10).await;
        let shares = backlogs.each_ref().map(|jobs| running(&env, jobs).len());
        println!("MEASURED three equal pools hold {shares:?} of 10 pods");
        assert!(shares.iter().all(|share| (3..=4).contains(share)), "{shares:?}");
    }
    env.assert_no_harm();
}

#[tokio::test]
async fn pools_of_two_sizes_fill_the_room_that_another_workload_leaves() {
    let Some(env) = audited_env().await else { return };
    env.namespace.set_quota("room", json!({"requests.cpu": "10"})).await;
    let container = json!({"name": "web", "image": "web", "resources": {"requests": {"cpu": "6"}}});
    let spec = json!({"schedulerName": "none", "containers": [container]});
    env.namespace.apply::<Pod>(json!({"metadata": {"name": "web"}, "spec": spec})).await;
    let _serve = serve(&env, &[("small", sized("300m")), ("large", sized("500m"))]).await;
    let jobs = [env.queue(30, job("small").held()), env.queue(30, job("large").held())].concat();

    let until_full = async |after: &str| {
        // Every pod runs a job only once the pods of the finished ones have been replaced.
        let what = format!("95% is used after {after}");
        let used = eventually(&what, async || {
            let runners = env.pods().await.into_iter().filter(|pod| pod.metadata.labels.is_some()).count();
            // The quota is read later than the pods, so it can be full although none was listed yet.
            let is_settled = runners >= 5 && runners == running(&env, &jobs).len();
            Some(part_used(&env, "requests.cpu").await).filter(|used| is_settled && *used >= 0.95)
        });
        println!("MEASURED {:.0}% of the CPU quota is used after {after}", used.await * 100.0);
    };
    until_full("the backlogs came").await;
    env.finish(&running(&env, &jobs)[..5]).await;
    until_full("five jobs ended").await;
    env.namespace.api::<Pod>().delete("web", &DeleteParams::default()).await.unwrap();
    until_some_run(&env, &jobs, 19).await;
    until_full("the other workload left").await;
}

/// Records each `Ready` condition of the namespace's pools that is not true.
fn watch_readiness(env: &TestEnv) -> (Background, Arc<Mutex<Vec<Value>>>) {
    let (pools, unready) = (env.pools(), Arc::new(Mutex::new(Vec::new())));
    let seen = unready.clone();
    let watch = Background::run(async move {
        let mut versions = pin!(watcher(pools, Default::default()).applied_objects());
        while let Some(pool) = versions.next().await {
            let conditions = pool.unwrap().data["status"]["conditions"].as_array().unwrap().clone();
            let is_unready = |condition: &Value| condition["type"] == "Ready" && condition["status"] != "True";
            seen.lock().unwrap().extend(conditions.into_iter().filter(is_unready));
        }
    });
    (watch, unready)
}

/// What a job may cost on average: pods and registrations, and refused writes.
struct Budget {
    runners: f64,
    refused: f64,
}

/// Runs backlogs of `count` jobs through a quota that has room for five. The pool must stay ready.
///
/// Kubernetes counts a quota with a lag, so about one launch in a hundred is refused. Two of those in one backlog say
/// little about the rate, so further backlogs are added to it before the test fails.
async fn assert_backlog_within(
    env: &TestEnv,
    case: &str,
    (resource, limit): (&str, &str),
    count: usize,
    budget: Budget,
) {
    env.namespace.set_quota("room", json!({resource: limit})).await;
    let _serve = serve(env, &[("linux", sized("1"))]).await;
    let (_watch, unready) = watch_readiness(env);
    let length = Duration::from_secs_f64(std::env::var("JOB_SECONDS").map_or(0.3, |seconds| seconds.parse().unwrap()));
    let mut samples = Vec::new();
    for total in (1..=5).map(|backlogs| backlogs * count) {
        let jobs = env.queue(count, job("linux").lasting(length));
        until("a job has started", async || env.github.stats().jobs_started > (total - count) as u64).await;
        // In steps, because each wait has its own deadline.
        for started in (total - count + 5..=total).step_by(5) {
            until(&format!("{started} jobs have started"), async || {
                samples.push(part_used(env, resource).await);
                env.github.stats().jobs_started >= started as u64
            })
            .await;
        }
        env.until_succeeded(&jobs).await;

        let (Creates { pods, refused }, registrations) = (creates(env), env.github.stats().registrations_made as usize);
        println!(
            "MEASURED {case} quota of {resource}: {total} jobs of {length:?} cost {} pods, {registrations} registrations \
             and {refused} refused writes, and used {:.0}% of it while some waited",
            pods.len(),
            samples.iter().sum::<f64>() / samples.len() as f64 * 100.0
        );
        assert_eq!(*unready.lock().unwrap(), [Value::Null; 0]);
        let per_job = |amount: usize| amount as f64 / total as f64;
        if per_job(pods.len().max(registrations)) < budget.runners && per_job(refused) < budget.refused {
            return;
        }
    }
    panic!("jobs under {case} quota of {resource} cost too much");
}

async fn a_full_quota_wastes_nothing(limit: (&str, &str)) {
    let Some(env) = audited_env().await else { return };
    assert_backlog_within(&env, "a full", limit, 40, Budget { runners: 1.1, refused: 0.05 }).await;
}

#[tokio::test]
async fn a_full_quota_of_pods_wastes_nothing() {
    a_full_quota_wastes_nothing(("pods", "5")).await;
}

#[tokio::test]
async fn a_full_quota_of_cpu_wastes_nothing() {
    a_full_quota_wastes_nothing(("requests.cpu", "5")).await;
}

#[tokio::test]
async fn a_full_quota_of_secrets_wastes_nothing() {
    a_full_quota_wastes_nothing(("secrets", "5")).await;
}

/// Only a refusal shows such a limit, so some writes are refused.
#[tokio::test]
async fn a_quota_that_the_role_may_not_read_is_met_calmly() {
    let mut rules = controller_rules();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["resourcequotas"]));
    let meet = async |resource: &str| {
        let Some(mut env) = audited_env().await else { return };
        env.service_account = env.namespace.service_account("without-quotas", rules.clone()).await;
        assert_backlog_within(&env, "a hidden", (resource, "5"), 20, Budget { runners: 1.3, refused: 0.4 }).await;
    };
    assert_ne!(rules, controller_rules());
    tokio::join!(meet("pods"), meet("secrets"));
}

#[tokio::test]
async fn a_scoped_quota_limits_only_the_pool_in_its_scope() {
    let Some(env) = audited_env().await else { return };
    let spec = json!({"hard": {"pods": "1"}, "scopes": ["Terminating"]});
    env.namespace.apply::<ResourceQuota>(json!({"metadata": {"name": "deadlines"}, "spec": spec})).await;
    // The quota controller counts quotas in order.
    env.namespace.set_quota("roomy", json!({"pods": "100"})).await;
    let timed = json!({"priority": 1, "template": {"spec": {"activeDeadlineSeconds": 3600}}});
    let _serve = serve(&env, &[("timed", timed), ("plain", json!({}))]).await;

    let timed = env.queue(2, job("timed").held());
    let message = until_waiting(&env, "timed", 1).await;
    assert!(message.contains("deadlines"), "{message}");
    env.until_running(&env.queue(3, job("plain").held())).await;
    assert_eq!(creates(&env).refused, 0);
    env.finish(&running(&env, &timed)).await;
    until_some_run(&env, &timed, 1).await;
    let creates = creates(&env);
    assert_eq!(creates.pods, ["timed", "plain", "plain", "plain", "timed"]);
    assert!(creates.refused <= 1, "more than Kubernetes' late count of freed room explains");
}

#[tokio::test]
async fn the_defaults_of_a_limit_range_count_towards_a_runners_size() {
    let Some(env) = audited_env().await else { return };
    let limits = json!([{"type": "Container", "defaultRequest": {"cpu": "1"}}]);
    env.namespace.apply::<LimitRange>(json!({"metadata": {"name": "defaults"}, "spec": {"limits": limits}})).await;
    env.namespace.set_quota("room", json!({"requests.cpu": "5"})).await;
    let sidecar = json!({"name": "proxy", "image": "proxy", "restartPolicy": "Always"});
    let _serve = serve(&env, &[("linux", json!({"template": {"spec": {"initContainers": [sidecar]}}}))]).await;

    env.queue(5, job("linux").held());
    until_waiting(&env, "linux", 2).await;
    let creates = creates(&env);
    assert_eq!((creates.pods.len(), creates.refused, part_used(&env, "requests.cpu").await), (2, 0, 0.8));
}

#[tokio::test]
async fn a_runner_in_a_kubernetes_mode_starts_only_with_room_for_its_job_pod() {
    let Some(mut env) = audited_env().await else { return };
    // Such a pool may not share the controller's namespace.
    let home = PLANE.get().unwrap().0.namespace().await;
    env.service_account = home.service_account("outside", controller_rules()).await;
    env.namespace.grant("outside", &env.service_account, controller_rules()).await;
    env.namespace.enforce_baseline(true).await;
    env.namespace.set_quota("room", json!({"requests.cpu": "8"})).await;
    let (mut spec, resources) = (sized("1"), json!({"requests": {"cpu": "2"}}));
    let template = json!({"spec": {"containers": [{"name": "$job", "resources": resources}]}});
    spec["containerMode"] = json!({"type": "kubernetes-novolume", "jobPodTemplate": template});
    env.apply_pool("linux", spec).await;
    let _serve = serve(&env, &[]).await;
    assert!(env.until_reason("linux", "PodRefused").await.contains("must specify requests.cpu for: fs-init"));
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "100m"}}]});
    let range = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": limits});
    env.kubectl(&["create", "-f", "-"], &range.to_string()).await.unwrap();
    env.until_ready("linux").await;
    let create_job_pod = async |job: u64| {
        let runner = env.github.job(job).unwrap().runner.unwrap();
        let pod = json!({
            "metadata": {"name": format!("{runner}-workflow"), "labels": {"runner-pod": runner}},
            "spec": {
                "schedulerName": "none", "initContainers": [{"name": "fs-init", "image": "runner"}],
                "containers": [{"name": "job", "image": "rust", "resources": resources}],
            },
        });
        env.namespace.api::<Pod>().create(&PostParams::default(), &object(pod)).await.unwrap();
    };

    let jobs = env.queue(5, job("linux").held());
    until_waiting(&env, "linux", 2).await;
    assert_eq!(creates(&env).pods.len(), 2);
    let first = running(&env, &jobs);
    for job in &first {
        create_job_pod(*job).await;
    }

    // There is room for exactly one more, unless the job pods that now exist are counted twice.
    env.namespace.set_quota("room", json!({"requests.cpu": "9"})).await;
    until_waiting(&env, "linux", 3).await;
    create_job_pod(running(&env, &jobs).into_iter().find(|job| !first.contains(job)).unwrap()).await;
    let creates = creates(&env);
    assert_eq!((creates.pods.len(), creates.refused), (3, 0));
}

#[tokio::test]
async fn the_installations_quota_is_shared_across_namespaces() {
    let Some(env) = audited_env().await else { return };
    // The team has a GitHub of its own, which sends no webhooks.
    let team = audited_env().await.unwrap();
    team.namespace.grant("startline", &env.service_account, controller_rules()).await;
    let (own_namespace, team_namespace) = (env.namespace.name.as_str(), team.namespace.name.as_str());
    env.write_credential("namespaces", own_namespace);
    for (file, content) in [("github_token", TOKEN), ("github_url", &team.github.url()), ("namespaces", team_namespace)]
    {
        env.write(&format!("credentials/team/{file}"), content);
    }
    let mut spec = sized("1");
    env.apply_pool("ours", spec.clone()).await;
    spec["github"]["credentials"] = "team".into();
    team.apply_pool("theirs", spec).await;
    let serve = Serve::start(env.command().args(["-n", own_namespace, "-n", team_namespace, "--quota", "cpu=4"])).await;
    env.deliver_to(&serve);
    env.until_ready("ours").await;
    team.until_ready("theirs").await;

    let ours = env.queue(10, job("ours").held());
    let first = until_some_run(&env, &ours, 4).await;
    let theirs = team.queue(10, job("theirs").held());
    let message = until_waiting(&team, "theirs", 0).await;
    assert!(message.contains("--quota"), "{message}");
    assert_eq!([&env, &team].map(|env| creates(env).pods.len()), [4, 0]);

    for (ended, job) in first[..2].iter().enumerate() {
        env.finish(&[*job]).await;
        until_some_run(&team, &theirs, ended + 1).await;
        until_waiting(&team, "theirs", ended as u64 + 1).await;
    }
    env.finish(&first[2..]).await;
    until_some_run(&env, &ours, 2).await;
    until_waiting(&env, "ours", 2).await;
    assert_eq!([&env, &team].map(|env| creates(env).pods.len()), [6, 2]);
}
