//! Two replicas under a stream of jobs, while the leader stops, dies, freezes or loses its connections.

use std::process::Command;

use reqwest::StatusCode;
use rustix::process::Signal;
use serde_json::json;
use startline::fakes::github::Operation;
use tokio::time::{Instant, sleep};

use super::traffic::{JobStream, PeakPods, Service, deliver};
use super::{assert_contains_all, leader, new_env, replica, seconds, short_lease, start_ready, stop};
use crate::harness::{ControlPlane, Process, TcpProxy, free_address, until};
use crate::test_env::{Serve, TestEnv, WEBHOOK_SECRET, controller_rules, job};

const MAX_RUNNERS: usize = 8;

/// `first` leads and `second` follows.
async fn start_pair(env: &TestEnv, adjust: impl Fn(&mut Command, &mut Command)) -> [Serve; 2] {
    let [mut first, mut second] = ["first", "second"].map(|pod| replica(env, pod));
    adjust(&mut first, &mut second);
    let pair = [start_ready(&mut first).await, start_ready(&mut second).await];
    env.apply_pool("linux", json!({"maxRunners": MAX_RUNNERS, "idleTimeout": "2s"})).await;
    env.until_ready("linux").await;
    pair
}

async fn until_leader(env: &TestEnv, pod: &str, since: Instant) {
    until(&format!("{pod} leads"), async || leader(env).await.as_deref() == Some(pod)).await;
    println!("MEASURED {pod} had the Lease after {:.1?}", since.elapsed());
}

#[tokio::test]
async fn a_leader_that_stops_hands_over_its_lease_its_session_and_every_job_that_it_accepted() {
    let Some(env) = new_env().await else { return };
    // The session never expires during the test, so the leader must close it. Only webhooks report jobs, so the leader
    // must hand those over too.
    env.github.configure(|github| {
        (github.unannounced_assignments, github.successor_may_delete_session) = (1.0, false);
        github.orphan_expiry = seconds(90, 600);
    });
    let [mut first, second] = start_pair(&env, |_, _| ()).await;
    let _service = Service::new(&env, &[&second]);
    // More jobs than `maxRunners`, so that half have no pod when the leader stops.
    let backlog = env.queue(2 * MAX_RUNNERS, job("linux").held());
    env.until_count("linux", "busy", MAX_RUNNERS as u64).await;
    env.until_count("linux", "waiting", MAX_RUNNERS as u64).await;

    let stopped = Instant::now();
    stop(&mut first).await;
    assert_ne!(leader(&env).await.as_deref(), Some("first"));
    until_leader(&env, "second", stopped).await;

    until("the backlog has run", async || {
        backlog.iter().for_each(|job| _ = env.github.finish(*job));
        backlog.iter().all(|job| env.github.job(*job).unwrap().finished_at.is_some())
    })
    .await;
    env.assert_nothing_left().await;
}

#[tokio::test]
async fn jobs_flow_through_a_rolling_restart() {
    let Some(env) = new_env().await else { return };
    let [mut first, mut second] = start_pair(&env, |_, _| ()).await;
    let (service, stream) = (Service::new(&env, &[&second]), JobStream::start(&env));
    stream.next_started(3).await;
    let stopped = Instant::now();
    stop(&mut first).await;
    until_leader(&env, "second", stopped).await;

    let third = start_ready(&mut replica(&env, "third")).await;
    service.route_to(&[&third]);
    stream.next_started(3).await;
    stop(&mut second).await;
    assert_ne!(leader(&env).await.as_deref(), Some("second"));
    stream.next_started(3).await;
    stream.finish(&env, "two clean stops").await;
}

async fn kill_the_leader(may_delete_session: bool) {
    let Some(env) = new_env().await else { return };
    env.github.configure(|github| {
        github.successor_may_delete_session = may_delete_session;
        github.orphan_expiry = if may_delete_session { seconds(90, 600) } else { seconds(90, 18) };
    });
    let [first, mut second] = start_pair(&env, |first, _| _ = short_lease(first)).await;
    let (service, peak, stream) =
        (Service::new(&env, &[&first, &second]), PeakPods::watch(&env).await, JobStream::start(&env));
    let running = env.queue(2, job("linux").held());
    env.until_running(&running).await;
    stream.next_started(3).await;

    let killed = Instant::now();
    drop(first);
    service.route_to(&[&second]);
    until_leader(&env, "second", killed).await;
    if !may_delete_session {
        env.until_reason("linux", "Standby").await;
    }
    let owner = async || env.github.scale_set("linux").unwrap().session_owner.filter(|owner| owner == "second");
    crate::harness::eventually_within(seconds(300, 90), "second has the session", owner).await;
    println!("MEASURED second had the session after {:.1?}", killed.elapsed());
    stream.next_started(3).await;
    env.finish(&running).await;
    stream.finish(&env, &format!("kill -9, may delete the session: {may_delete_session}")).await;
    assert!((3..=MAX_RUNNERS).contains(&peak.most()), "{} pods at once", peak.most());
    second.assert_running();
}

#[tokio::test]
async fn the_successor_of_a_killed_leader_deletes_its_session() {
    kill_the_leader(true).await;
}

#[tokio::test]
async fn the_successor_of_a_killed_leader_waits_out_a_session_that_it_may_not_delete() {
    kill_the_leader(false).await;
}

#[tokio::test]
async fn a_leader_that_was_frozen_past_its_lease_sends_nothing_and_then_follows() {
    let Some(env) = new_env().await else { return };
    let [mut first, mut second] = start_pair(&env, |first, _| _ = short_lease(first)).await;
    let (service, peak, stream) =
        (Service::new(&env, &[&first, &second]), PeakPods::watch(&env).await, JobStream::start(&env));
    let running = env.queue(2, job("linux").held());
    env.until_running(&running).await;
    stream.next_started(3).await;

    // When it resumes, it will find deliveries and a poll response waiting, and will believe that the pool has room.
    let frozen = Instant::now();
    first.signal(Signal::STOP);
    let filling = env.queue(MAX_RUNNERS - 2, job("linux").held());
    until_leader(&env, "second", frozen).await;
    service.route_to(&[&second]);
    env.until_running(&filling).await;

    // The pool is full, so the new leader has no reason to register a runner or touch a session. Any such request must
    // come from the old leader.
    env.github.record_requests();
    first.signal(Signal::CONT);
    first.logs("no longer leading").await;
    until("first is ready as a follower", async || first.ops("/readyz").await.0.is_success()).await;
    let operations = env.github.take_requests().into_iter().map(|request| request.operation);
    let writes = [Operation::GenerateJitConfig, Operation::CreateSession, Operation::DeleteSession];
    assert_eq!(operations.filter(|operation| writes.contains(operation)).collect::<Vec<_>>(), []);

    service.route_to(&[&first]);
    env.finish(&[running, filling].concat()).await;
    stream.next_started(3).await;
    assert_eq!(leader(&env).await.as_deref(), Some("second"));
    stream.finish(&env, "a frozen leader").await;
    assert_eq!(peak.most(), MAX_RUNNERS);
    second.assert_running();
}

async fn assert_survives(env: &TestEnv, mut replicas: [Serve; 2], fault: &str, set_outage: impl Fn(bool)) {
    let (_service, peak) = (Service::new(env, &replicas.each_ref()), PeakPods::watch(env).await);
    let (running, stream) = (env.queue(2, job("linux").held()), JobStream::start(env));
    env.until_running(&running).await;
    stream.next_started(3).await;

    set_outage(true);
    sleep(seconds(60, 11)).await;
    set_outage(false);
    let (back, started) = (Instant::now(), env.github.stats().registrations_made);
    until("runners are launched again", async || env.github.stats().registrations_made > started).await;
    println!("MEASURED launching again after {:.1?}", back.elapsed());

    stream.next_started(3).await;
    env.finish(&running).await;
    stream.finish(env, fault).await;
    env.until_ready("linux").await;
    assert!(peak.most() <= MAX_RUNNERS, "{} pods at once", peak.most());
    replicas.iter_mut().for_each(|replica| replica.assert_running());
}

#[tokio::test]
async fn replicas_survive_an_api_server_outage_longer_than_the_lease() {
    let Some(env) = new_env().await else { return };
    let proxy = TcpProxy::to(ControlPlane::shared().await.unwrap().address()).await;
    let kubeconfig = env.service_account.through(&proxy).kubeconfig();
    let replicas = start_pair(&env, |first, second| {
        short_lease(first).env("KUBECONFIG", &kubeconfig);
        short_lease(second).env("KUBECONFIG", &kubeconfig);
    })
    .await;
    assert_survives(
        &env,
        replicas,
        "an API server outage",
        |is_down| if is_down { proxy.cut() } else { proxy.restore() },
    )
    .await;
}

#[tokio::test]
async fn replicas_survive_a_github_outage() {
    let Some(env) = new_env().await else { return };
    let replicas = start_pair(&env, |_, _| ()).await;
    assert_survives(&env, replicas, "a GitHub outage", |is_down| {
        env.github.configure(|github| github.outage = is_down)
    })
    .await;
}

#[tokio::test]
async fn the_ops_port_takes_only_signed_deliveries_and_only_on_the_leader() {
    let Some(env) = new_env().await else { return };
    // This HTTP proxy drops every connection. NO_PROXY exempts GitHub's address but not the leader's, so forwarding
    // works only if it ignores the proxy.
    let proxy = TcpProxy::to(free_address()).await;
    proxy.cut();
    let ops = free_address();
    let (listen, advertise) = (ops.to_string(), format!("localhost:{}", ops.port()));
    let first = start_ready(replica(&env, "first").args(["--ops-listen", &listen, "--advertise", &advertise])).await;
    let proxied = [("HTTP_PROXY", format!("http://{}", proxy.address())), ("NO_PROXY", "127.0.0.1".into())];
    let second = start_ready(replica(&env, "second").envs(proxied)).await;
    for pool in ["forged", "genuine"] {
        env.apply_pool(pool, json!({})).await;
        env.until_ready(pool).await;
    }

    let [leaders, followers] = [&first, &second].map(|replica| replica.address("ops") + "/webhook");
    for (url, secret) in [(&leaders, None), (&leaders, Some("a guess")), (&followers, None)] {
        assert_eq!(deliver(url, secret, "forged").await.0, StatusCode::UNAUTHORIZED);
    }
    let (status, why) = deliver(&followers, Some(WEBHOOK_SECRET), "forged").await;
    assert_eq!((status, why.trim()), (StatusCode::SERVICE_UNAVAILABLE, "this replica is not the leader"));

    assert_eq!(deliver(&second.address("webhook"), Some(WEBHOOK_SECRET), "genuine").await.0, StatusCode::ACCEPTED);
    env.until_count("genuine", "waiting", 1).await;
    assert_eq!(env.until_pods(1).await[0].metadata.labels.as_ref().unwrap()["startline.dev/pool"], "genuine");
}

#[tokio::test]
async fn a_controller_with_bad_lease_permissions_or_replica_settings_says_why_and_exits() {
    let Some(env) = new_env().await else { return };
    let mut without_leases = controller_rules();
    without_leases.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["leases"]));
    let old_role = env.namespace.service_account("without-leases", without_leases).await.kubeconfig();
    let overlong = "x".repeat(62);
    for (variable, value, expected) in [
        ("KUBECONFIG", old_role.to_str().unwrap(), "create and update Leases in the namespace test-"),
        ("STARTLINE_ADVERTISE", "http://10.0.0.7:9090", "give HOST:PORT or an IP address"),
        ("STARTLINE_ADVERTISE", "startline-0", "give HOST:PORT or an IP address"),
        ("STARTLINE_CLUSTER", &overlong, "at most 61 lower-case letters"),
        ("STARTLINE_CLUSTER", "EU West", "at most 61 lower-case letters"),
    ] {
        let mut serve = Process::start(env.command().env(variable, value));
        assert!(!serve.exit().await.success());
        assert_contains_all(&serve.log(), &[expected]);
    }
}
