use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_contains_all, job_url, kubelet, output};
use crate::harness::{Identity, Process, eventually, free_address, startline, until};
use crate::test_env::{Serve, TestEnv, job};

pub(super) fn via_console(console: &str, arguments: &[&str]) -> Command {
    let mut command = startline();
    command.args(arguments).args(["--console", console]);
    command
}

fn via_cluster(account: &Identity, arguments: &[&str]) -> Command {
    let mut command = startline();
    command.args(arguments).env("KUBECONFIG", account.kubeconfig());
    command
}

#[tokio::test]
async fn a_quota_error_appears_in_why_status_and_kubectl_describe() {
    let Some(env) = TestEnv::new().await else { return };
    let serve = env.serve_linux(json!({})).await;
    let console = serve.address("console");
    let mut watch = Process::start(&mut via_console(&console, &["status", "--watch"]));
    watch.logs("Ready").await;

    env.namespace.set_quota("small", json!({"pods": "0"})).await;
    let hostile = format!("\x1b[2J<b>{}", "x".repeat(100_000));
    let jobs = env.queue(1, job("linux").named(&hostile));
    let url = job_url(&env, jobs[0]);
    let answer = eventually("why names the quota", async || {
        let answer: Value =
            serde_json::from_str(&output(via_console(&console, &["why", &url, "-o", "json"])).await.unwrap()).unwrap();
        // The reason comes a moment before the quota's name, while the pool measures what a runner needs.
        answer["message"].as_str()?.contains("/small has 0 of 0 used").then_some(answer)
    })
    .await;
    assert_eq!(answer["reason"], "WaitingForCapacity");
    assert_contains_all(answer["fix"].as_str().unwrap(), &["uota"]);
    let text = output(via_console(&console, &["why", &url])).await.unwrap();
    assert!(text.starts_with("WaitingForCapacity: ") && !text.contains('\x1b') && text.len() < 2000, "{text}");

    watch.logs("/small has 0 of 0 used").await;
    let status: Value =
        serde_json::from_str(&output(via_console(&console, &["status", "-o", "json"])).await.unwrap()).unwrap();
    assert_eq!(
        (&status["pools"][0]["reason"], &status["pools"][0]["waiting"]),
        (&json!("WaitingForCapacity"), &json!(1))
    );
    let has_event = async |parts: &[&str]| {
        let description = env.kubectl(&["describe", "runnerpool", "linux"], "").await.unwrap();
        description.lines().any(|line| parts.iter().all(|part| line.contains(part)))
    };
    until("an Event quotes the quota", async || {
        has_event(&["Warning", "WaitingForCapacity", "/small has 0 of 0 used"]).await
    })
    .await;

    assert_eq!((&status["limits"][0]["resource"], &status["limits"][0]["hard"]), (&json!("pods"), &json!(0.0)));

    env.namespace.set_quota("small", json!({"pods": "5"})).await;
    env.until_succeeded(&jobs).await;
    watch.logs("0 of 5").await;

    // A full quota leaves the pool ready, so it takes a drain to see an Event for a recovery.
    env.kubectl(&["annotate", "runnerpool", "linux", "startline.dev/drain=true"], "").await.unwrap();
    until("an Event reports the drain", async || has_event(&["Normal", "PoolDrained"]).await).await;
    env.kubectl(&["annotate", "runnerpool", "linux", "startline.dev/drain-"], "").await.unwrap();
    env.kubectl(&["wait", "--for=condition=Ready", "runnerpool/linux", "--timeout=90s"], "").await.unwrap();
    until("an Event reports the recovery", async || {
        let events =
            env.kubectl(&["get", "events", "--field-selector=involvedObject.kind=RunnerPool", "-o", "json"], "");
        let events: Value = serde_json::from_str(&events.await.unwrap()).unwrap();
        let last = |reason| {
            events["items"].as_array()?.iter().find(|event| event["reason"] == reason)?["lastTimestamp"].as_str()
        };
        last("Ready") >= last("PoolDrained")
    })
    .await;

    drop(serve);
    watch.logs("trying again: cannot reach the controller").await;
    watch.assert_running();
}

#[tokio::test]
async fn the_commands_find_the_leader_and_forward_a_port_to_it() {
    let Some(env) = TestEnv::new().await else { return };
    let leases = json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get"]});
    let forwards = json!({"apiGroups": [""], "resources": ["pods/portforward"], "verbs": ["get", "create"]});
    let user = env.namespace.service_account("user", json!([leases, forwards])).await;
    let lease_reader = env.namespace.service_account("lease-reader", json!([leases])).await;
    assert_contains_all(
        &output(via_cluster(&user, &["status"])).await.unwrap_err(),
        &["no controller holds the Lease", "-n"],
    );

    let serve = Serve::start(env.command().env("HOSTNAME", "startline-0")).await;
    env.apply_pool("linux", json!({})).await;
    env.until_ready("linux").await;
    assert_contains_all(
        &output(via_cluster(&user, &["status"])).await.unwrap_err(),
        &["startline-0", "not found", "--console"],
    );

    let _kubelet =
        kubelet::serve_pod(&env, "startline-0", serve.address("console").trim_start_matches("http://")).await;
    assert_contains_all(
        &output(via_cluster(&user, &["status", "-n", &env.namespace.name])).await.unwrap(),
        &["linux", "Ready"],
    );
    let url = job_url(&env, env.github.queue(job("arm64")));
    assert_contains_all(&output(via_cluster(&user, &["why", &url])).await.unwrap(), &["NoMatchingPool", "arm64"]);
    for (command, words) in [
        (via_cluster(&lease_reader, &["status"]), "pods/portforward"),
        (via_cluster(&user, &["status", "-n", "elsewhere"]), "namespace elsewhere"),
        (via_cluster(&user, &["status", "--context", "nowhere"]), "nowhere"),
        (via_cluster(&user, &["status", "--console-port", "8082"]), "connection refused"),
    ] {
        assert_contains_all(&output(command).await.unwrap_err(), &[words]);
    }

    let address = free_address();
    let mut dashboard = Process::start(&mut via_cluster(&user, &["dashboard", "--port", &address.port().to_string()]));
    dashboard.logs(&format!("http://{address}/")).await;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for (path, words) in [("", "<title>Startline"), ("now.js", "export function faults"), ("api/status", "linux")] {
        assert_contains_all(
            &client.get(format!("http://{address}/{path}")).send().await.unwrap().text().await.unwrap(),
            &[words],
        );
    }
    let foreign = client.get(format!("http://{address}/api/status")).header("host", "site.example");
    assert_eq!(foreign.send().await.unwrap().status(), 403);
    dashboard.signal(Signal::INT);
    assert!(dashboard.exit().await.success());

    let follower = env.serve().await;
    assert_contains_all(
        &output(via_console(&follower.address("console"), &["status"])).await.unwrap_err(),
        &["not the leader"],
    );
    assert_contains_all(
        &output(via_console(&serve.address("ops"), &["status"])).await.unwrap_err(),
        &["404", "--console-listen"],
    );
}

#[tokio::test]
async fn a_wrong_url_or_an_absent_controller_is_named() {
    let absent = format!("http://{}", free_address());
    for (command, words) in [
        (via_console(&absent, &["why", "https://github.com/acme/shop/pull/7"]), ["pull/7", "not the URL of a job"]),
        (via_console(&absent, &["why", "7"]), [&absent, "cannot reach the controller"]),
        (via_console(&absent, &["status", "--watch"]), [&absent, "refused"]),
        (via_console("ftp://localhost", &["status"]), ["--console", "plain HTTP"]),
    ] {
        assert_contains_all(&output(command).await.unwrap_err(), &words);
    }
}
