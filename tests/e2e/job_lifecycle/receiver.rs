//! The built binary's webhook receiver.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use hmac::{Hmac, KeyInit, Mac};
use kube::ResourceExt;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::json;
use sha2::Sha256;
use startline::fakes::github::{Effect, Fault};

use crate::harness::until;
use crate::test_env::{EnvOptions, Serve, TestCa, TestEnv, WEBHOOK_SECRET, fixture, job};

fn unsigned(client: &Client, serve: &Serve, event: &str, body: &str) -> RequestBuilder {
    let request = client.post(serve.address("webhook")).header("content-type", "application/json");
    request.header("x-github-event", event).header("x-github-delivery", fastrand::u64(..)).body(body.to_owned())
}

fn signed(client: &Client, serve: &Serve, event: &str, body: &str, secret: &str) -> RequestBuilder {
    let digest = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(body).finalize();
    let signature = format!("sha256={}", hex::encode(digest.into_bytes()));
    unsigned(client, serve, event, body).header("x-hub-signature-256", signature)
}

async fn status(request: RequestBuilder) -> StatusCode {
    request.send().await.unwrap().status()
}

#[tokio::test]
async fn of_the_saved_deliveries_only_a_signed_queued_one_starts_a_pod() {
    let Some(env) = TestEnv::new().await else { return };
    let serve = env.serve().await;
    env.apply_fixture("minimal.yaml").await;
    env.until_ready("linux").await;
    let client = env.ca.client();
    let saved =
        |name: &str| fixture(&format!("deliveries/{name}.json")).replace("https://github.com", &env.github.url());
    let post = async |event, body: &str| status(signed(&client, &serve, event, body, WEBHOOK_SECRET)).await;

    let other_job = saved("queued").replace("41000000001", "41000000009");
    assert_eq!(status(unsigned(&client, &serve, "workflow_job", &other_job)).await, 401);
    assert_eq!(status(signed(&client, &serve, "workflow_job", &other_job, "another secret")).await, 401);
    assert_eq!(post("workflow_job", &other_job[..200]).await, 400);
    assert_eq!(post("ping", &saved("ping")).await, 202);
    for name in ["waiting", "cancelled", "queued", "queued"] {
        assert_eq!(post("workflow_job", &saved(name)).await, 202, "{name}");
    }
    env.until_count("linux", "waiting", 1).await;
    until("its runner is online", async || env.github.runners().iter().any(|runner| runner.online)).await;

    let runner = env.until_pods(1).await[0].name_any();
    let on_runner = |name| saved(name).replace("linux-b7kq2xd-m4zt9wc5h", &runner);
    assert_eq!(post("workflow_job", &on_runner("in_progress")).await, 202);
    until("the pod names its job", async || {
        env.pods().await[0].labels().get("startline.dev/job-id").is_some_and(|id| id == "41000000001")
    })
    .await;
    assert_eq!(post("workflow_job", &on_runner("completed")).await, 202);
    env.until_count("linux", "waiting", 0).await;
    assert_eq!(env.github.stats().registrations_made, 1);

    let elsewhere = serve.address("webhook").replace("/webhook", "/metrics");
    assert_eq!(status(client.get(elsewhere)).await, 404);
}

#[tokio::test]
async fn a_new_webhook_secret_and_certificate_take_effect_without_a_restart() {
    let Some(env) = TestEnv::with(EnvOptions { https: true, ..EnvOptions::default() }).await else { return };
    let serve = env.serve().await;
    let (client, ping) = (env.ca.client(), fixture("deliveries/ping.json"));
    let answer = async |secret| status(signed(&client, &serve, "ping", &ping, secret)).await;
    assert_eq!(answer("the next secret").await, 401);

    env.write_credential("webhook_secret", &format!("{WEBHOOK_SECRET}\nthe next secret\n"));
    until("the next secret signs too", async || {
        assert_eq!(answer(WEBHOOK_SECRET).await, 202);
        answer("the next secret").await == 202
    })
    .await;
    env.write_credential("webhook_secret", "the next secret");
    until("the old secret is refused", async || answer(WEBHOOK_SECRET).await == 401).await;
    env.write_credential("webhook_secret", "");
    until("with no secret nothing is accepted", async || answer("the next secret").await == 503).await;

    let next_ca = TestCa::new();
    let is_trusted_by = async |ca: &TestCa| ca.client().get(serve.address("webhook")).send().await.is_ok();
    assert!(!is_trusted_by(&next_ca).await);
    env.write_certificate(&next_ca);
    until("the new certificate is served", async || is_trusted_by(&next_ca).await).await;
    assert!(!is_trusted_by(&env.ca).await);
}

#[tokio::test]
async fn a_delivery_is_answered_while_github_does_not_answer() {
    let Some(env) = TestEnv::new().await else { return };
    let _serve = env.serve_linux(json!({})).await;
    env.github.inject(Fault::everywhere(Effect::Hang));

    env.queue(5, job("linux"));

    until("every delivery is accepted", async || env.github.stats().deliveries_accepted == 5).await;
    assert_eq!(env.github.stats().registrations_made, 0);
}

#[tokio::test]
async fn stalled_connections_use_at_most_half_of_the_open_file_limit() {
    let Some(env) = TestEnv::new().await else { return };
    let binary = env!("CARGO_BIN_EXE_startline").as_ref();
    let serve = Serve::start(&mut env.command_after("ulimit -Sn 64 && ulimit -Hn 256", binary)).await;
    let url: url::Url = serve.address("webhook").parse().unwrap();
    let stall = |_| {
        let mut connection = TcpStream::connect(url.authority()).unwrap();
        connection.write_all(b"POST /webhook HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n").unwrap();
        connection.set_nonblocking(true).unwrap();
        connection
    };
    let connections: Vec<_> = (0..250).map(stall).collect();

    // Connections are accepted in order, so once this ping is answered, every stalled connection has been accepted.
    let ping = signed(&env.ca.client(), &serve, "ping", &fixture("deliveries/ping.json"), WEBHOOK_SECRET);
    assert_eq!(status(ping).await, 202);
    let is_open =
        |mut connection: &TcpStream| connection.read(&mut [0]).is_err_and(|e| e.kind() == ErrorKind::WouldBlock);
    let open = connections.iter().filter(|connection| is_open(connection)).count();
    assert!((65..=128).contains(&open), "{open}");
}
