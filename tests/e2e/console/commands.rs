use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_says, job_url, kubelet, output};
use crate::harness::{Account, Process, eventually, free_address, startline, until};
use crate::installation::{Installation, Serve, job};

fn at(console: &str, arguments: &[&str]) -> Command {
    let mut command = startline();
    command.args(arguments).args(["--console", console]);
    command
}

fn by(account: &Account, arguments: &[&str]) -> Command {
    let mut command = startline();
    command.args(arguments).env("KUBECONFIG", account.kubeconfig());
    command
}

#[tokio::test]
async fn a_real_quotas_words_reach_why_status_and_kubectl_describe() {
    let Some(site) = Installation::new().await else { return };
    let serve = site.serve_linux(json!({})).await;
    let console = serve.address("console");
    let mut watch = Process::start(&mut at(&console, &["status", "--watch"]));
    watch.logs("Ready").await;

    site.namespace.set_quota("small", json!({"pods": "0"})).await;
    let hostile = format!("\x1b[2J<b>{}", "x".repeat(100_000));
    let jobs = site.queue(1, job("linux").named(&hostile));
    let url = job_url(&site, jobs[0]);
    let answer = eventually("why names the quota", async || {
        let answer: Value =
            serde_json::from_str(&output(at(&console, &["why", &url, "-o", "json"])).await.unwrap()).unwrap();
        (answer["reason"] == "PodRefused").then_some(answer)
    })
    .await;
    assert_says(answer["message"].as_str().unwrap(), &["exceeded quota: small"]);
    assert_says(answer["fix"].as_str().unwrap(), &["uota"]);
    let text = output(at(&console, &["why", &url])).await.unwrap();
    assert!(text.starts_with("PodRefused: ") && !text.contains('\x1b') && text.len() < 2000, "{text}");

    watch.logs("exceeded quota: small").await;
    let status: Value = serde_json::from_str(&output(at(&console, &["status", "-o", "json"])).await.unwrap()).unwrap();
    assert_eq!((&status["pools"][0]["reason"], &status["pools"][0]["waiting"]), (&json!("PodRefused"), &json!(1)));
    let has_event = async |parts: &[&str]| {
        let story = site.kubectl(&["describe", "runnerpool", "linux"], "").await.unwrap();
        story.lines().any(|line| parts.iter().all(|part| line.contains(part)))
    };
    until("an Event quotes the quota", async || has_event(&["Warning", "PodRefused", "exceeded quota: small"]).await)
        .await;

    site.namespace.set_quota("small", json!({"pods": "5"})).await;
    site.kubectl(&["wait", "--for=condition=Ready", "runnerpool/linux", "--timeout=90s"], "").await.unwrap();
    until("an Event tells of the recovery", async || {
        let events =
            site.kubectl(&["get", "events", "--field-selector=involvedObject.kind=RunnerPool", "-o", "json"], "");
        let events: Value = serde_json::from_str(&events.await.unwrap()).unwrap();
        let last = |reason| {
            events["items"].as_array()?.iter().find(|event| event["reason"] == reason)?["lastTimestamp"].as_str()
        };
        last("Ready") >= last("PodRefused")
    })
    .await;

    drop(serve);
    watch.logs("trying again: cannot reach the controller").await;
    watch.assert_running();
}

#[tokio::test]
async fn the_commands_find_the_leader_and_forward_a_port_to_it() {
    let Some(site) = Installation::new().await else { return };
    let leases = json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get"]});
    let forwards = json!({"apiGroups": [""], "resources": ["pods/portforward"], "verbs": ["get", "create"]});
    let user = site.namespace.service_account("user", json!([leases, forwards])).await;
    let onlooker = site.namespace.service_account("onlooker", json!([leases])).await;
    assert_says(&output(by(&user, &["status"])).await.unwrap_err(), &["no controller holds the Lease", "-n"]);

    let serve = Serve::start(site.command().env("HOSTNAME", "startline-0")).await;
    site.apply_pool("linux", json!({})).await;
    site.until_ready("linux").await;
    assert_says(&output(by(&user, &["status"])).await.unwrap_err(), &["startline-0", "not found", "--console"]);

    let _kubelet = kubelet::host(&site, "startline-0", serve.address("console").trim_start_matches("http://")).await;
    assert_says(&output(by(&user, &["status", "-n", &site.namespace.name])).await.unwrap(), &["linux", "Ready"]);
    let url = job_url(&site, site.github.queue(job("arm64")));
    assert_says(&output(by(&user, &["why", &url])).await.unwrap(), &["NoMatchingPool", "arm64"]);
    for (command, words) in [
        (by(&onlooker, &["status"]), "pods/portforward"),
        (by(&user, &["status", "-n", "elsewhere"]), "namespace elsewhere"),
        (by(&user, &["status", "--context", "nowhere"]), "nowhere"),
        (by(&user, &["status", "--console-port", "8082"]), "connection refused"),
    ] {
        assert_says(&output(command).await.unwrap_err(), &[words]);
    }

    let address = free_address();
    let mut dashboard = Process::start(&mut by(&user, &["dashboard", "--port", &address.port().to_string()]));
    dashboard.logs(&format!("http://{address}/")).await;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for (path, words) in [("", "<title>Startline"), ("views.js", "export function faults"), ("api/status", "linux")] {
        assert_says(
            &client.get(format!("http://{address}/{path}")).send().await.unwrap().text().await.unwrap(),
            &[words],
        );
    }
    let foreign = client.get(format!("http://{address}/api/status")).header("host", "site.example");
    assert_eq!(foreign.send().await.unwrap().status(), 403);
    dashboard.signal(Signal::INT);
    assert!(dashboard.exit().await.success());

    let follower = site.serve().await;
    assert_says(&output(at(&follower.address("console"), &["status"])).await.unwrap_err(), &["not the leader"]);
    assert_says(&output(at(&serve.address("ops"), &["status"])).await.unwrap_err(), &["404", "--console-listen"]);
}

#[tokio::test]
async fn a_wrong_url_or_an_absent_controller_is_named() {
    let absent = format!("http://{}", free_address());
    for (command, words) in [
        (at(&absent, &["why", "https://github.com/acme/shop/pull/7"]), ["pull/7", "not the URL of a job"]),
        (at(&absent, &["why", "7"]), [&absent, "cannot reach the controller"]),
        (at(&absent, &["status", "--watch"]), [&absent, "refused"]),
        (at("ftp://localhost", &["status"]), ["--console", "plain HTTP"]),
    ] {
        assert_says(&output(command).await.unwrap_err(), &words);
    }
}
