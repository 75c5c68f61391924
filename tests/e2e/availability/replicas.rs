//! Two replicas under a stream of jobs, and what can befall the leader.

use std::process::Command;

use reqwest::StatusCode;
use rustix::process::Signal;
use serde_json::json;
use startline::fakes::github::Operation;
use tokio::time::{Instant, sleep};

use super::traffic::{Peak, Service, Stream, deliver};
use super::{assert_says, installation, leader, replica, seconds, short_lease, start_ready, stop};
use crate::harness::{ControlPlane, Process, Relay, free_address, until};
use crate::installation::{Installation, Serve, WEBHOOK_SECRET, job, rules};

const MAXIMUM: usize = 8;

/// `first` leads and `second` follows.
async fn pair(site: &Installation, adjust: impl Fn(&mut Command, &mut Command)) -> [Serve; 2] {
    let [mut first, mut second] = ["first", "second"].map(|pod| replica(site, pod));
    adjust(&mut first, &mut second);
    let pair = [start_ready(&mut first).await, start_ready(&mut second).await];
    site.apply_pool("linux", json!({"maxRunners": MAXIMUM, "idleTimeout": "2s"})).await;
    site.until_ready("linux").await;
    pair
}

async fn until_leader(site: &Installation, pod: &str, since: Instant) {
    until(&format!("{pod} leads"), async || leader(site).await.as_deref() == Some(pod)).await;
    println!("MEASURED {pod} had the Lease after {:.1?}", since.elapsed());
}

#[tokio::test]
async fn a_leader_that_stops_hands_over_its_lease_its_session_and_every_job_that_it_accepted() {
    let Some(site) = installation().await else { return };
    // The session would not run out in time, and only webhooks tell of jobs.
    site.github.switch(|github| {
        (github.unannounced_assignments, github.successor_may_delete_session) = (1.0, false);
        github.orphan_expiry = seconds(90, 600);
    });
    let [mut first, second] = pair(&site, |_, _| ()).await;
    let _service = Service::new(&site, &[&second]);
    // More than there is room for, so that most have no pod when the leader goes.
    let backlog = site.queue(2 * MAXIMUM, job("linux").held());
    site.until_count("linux", "busy", MAXIMUM as u64).await;
    site.until_count("linux", "waiting", MAXIMUM as u64).await;

    let stopped = Instant::now();
    stop(&mut first).await;
    assert_ne!(leader(&site).await.as_deref(), Some("first"));
    until_leader(&site, "second", stopped).await;

    until("the backlog has run", async || {
        backlog.iter().for_each(|job| _ = site.github.finish(*job));
        backlog.iter().all(|job| site.github.job(*job).unwrap().finished_at.is_some())
    })
    .await;
    site.assert_nothing_left().await;
}

#[tokio::test]
async fn jobs_flow_through_a_rolling_restart() {
    let Some(site) = installation().await else { return };
    let [mut first, mut second] = pair(&site, |_, _| ()).await;
    let (service, stream) = (Service::new(&site, &[&second]), Stream::start(&site));
    stream.flows(3).await;
    let stopped = Instant::now();
    stop(&mut first).await;
    until_leader(&site, "second", stopped).await;

    let third = start_ready(&mut replica(&site, "third")).await;
    service.route_to(&[&third]);
    stream.flows(3).await;
    stop(&mut second).await;
    assert_ne!(leader(&site).await.as_deref(), Some("second"));
    stream.flows(3).await;
    stream.finish(&site, "two clean stops").await;
}

async fn kill_the_leader(may_delete_session: bool) {
    let Some(site) = installation().await else { return };
    site.github.switch(|github| {
        github.successor_may_delete_session = may_delete_session;
        github.orphan_expiry = if may_delete_session { seconds(90, 600) } else { seconds(90, 18) };
    });
    let [first, mut second] = pair(&site, |first, _| _ = short_lease(first)).await;
    let (service, peak, stream) =
        (Service::new(&site, &[&first, &second]), Peak::watch(&site).await, Stream::start(&site));
    let running = site.queue(2, job("linux").held());
    site.until_running(&running).await;
    stream.flows(3).await;

    let killed = Instant::now();
    drop(first);
    service.route_to(&[&second]);
    until_leader(&site, "second", killed).await;
    if !may_delete_session {
        site.until_reason("linux", "Standby").await;
    }
    let owner = async || site.github.scale_set("linux").unwrap().session_owner.filter(|owner| owner == "second");
    crate::harness::eventually_within(seconds(300, 90), "second has the session", owner).await;
    println!("MEASURED second had the session after {:.1?}", killed.elapsed());
    stream.flows(3).await;
    site.finish(&running).await;
    stream.finish(&site, &format!("kill -9, may delete the session: {may_delete_session}")).await;
    assert!((3..=MAXIMUM).contains(&peak.most()), "{} pods at once", peak.most());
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
    let Some(site) = installation().await else { return };
    let [mut first, mut second] = pair(&site, |first, _| _ = short_lease(first)).await;
    let (service, peak, stream) =
        (Service::new(&site, &[&first, &second]), Peak::watch(&site).await, Stream::start(&site));
    let running = site.queue(2, job("linux").held());
    site.until_running(&running).await;
    stream.flows(3).await;

    // It will wake to deliveries and to its poll's answer, and believe that the pool has room.
    let frozen = Instant::now();
    first.signal(Signal::STOP);
    let filling = site.queue(MAXIMUM - 2, job("linux").held());
    until_leader(&site, "second", frozen).await;
    service.route_to(&[&second]);
    site.until_running(&filling).await;

    // With the pool full, the new leader has no cause to register anyone or to touch a session.
    site.github.record_requests();
    first.signal(Signal::CONT);
    first.logs("no longer leading").await;
    until("first is ready as a follower", async || first.ops("/readyz").await.0.is_success()).await;
    let operations = site.github.take_requests().into_iter().map(|request| request.operation);
    let acts = [Operation::GenerateJitConfig, Operation::CreateSession, Operation::DeleteSession];
    assert_eq!(operations.filter(|operation| acts.contains(operation)).collect::<Vec<_>>(), []);

    service.route_to(&[&first]);
    site.finish(&[running, filling].concat()).await;
    stream.flows(3).await;
    assert_eq!(leader(&site).await.as_deref(), Some("second"));
    stream.finish(&site, "a frozen leader").await;
    assert_eq!(peak.most(), MAXIMUM);
    second.assert_running();
}

async fn survive(site: &Installation, mut replicas: [Serve; 2], fault: &str, set_away: impl Fn(bool)) {
    let (_service, peak) = (Service::new(site, &replicas.each_ref()), Peak::watch(site).await);
    let (running, stream) = (site.queue(2, job("linux").held()), Stream::start(site));
    site.until_running(&running).await;
    stream.flows(3).await;

    set_away(true);
    sleep(seconds(60, 11)).await;
    set_away(false);
    let (back, started) = (Instant::now(), site.github.ledger().registrations_made);
    until("runners are launched again", async || site.github.ledger().registrations_made > started).await;
    println!("MEASURED launching again after {:.1?}", back.elapsed());

    stream.flows(3).await;
    site.finish(&running).await;
    stream.finish(site, fault).await;
    site.until_ready("linux").await;
    assert!(peak.most() <= MAXIMUM, "{} pods at once", peak.most());
    replicas.iter_mut().for_each(|replica| replica.assert_running());
}

#[tokio::test]
async fn replicas_outlast_an_api_server_that_is_away_for_longer_than_the_lease() {
    let Some(site) = installation().await else { return };
    let relay = Relay::to(ControlPlane::shared().await.unwrap().address()).await;
    let kubeconfig = site.account.through(&relay).kubeconfig();
    let replicas = pair(&site, |first, second| {
        short_lease(first).env("KUBECONFIG", &kubeconfig);
        short_lease(second).env("KUBECONFIG", &kubeconfig);
    })
    .await;
    survive(&site, replicas, "the API server is away", |away| if away { relay.cut() } else { relay.mend() }).await;
}

#[tokio::test]
async fn replicas_outlast_an_outage_at_github() {
    let Some(site) = installation().await else { return };
    let replicas = pair(&site, |_, _| ()).await;
    survive(&site, replicas, "GitHub is away", |away| site.github.switch(|github| github.outage = away)).await;
}

#[tokio::test]
async fn the_ops_port_takes_only_signed_deliveries_and_only_on_the_leader() {
    let Some(site) = installation().await else { return };
    // A proxy that carries nothing. GitHub's address is exempt from it, and the name that the leader advertises is not.
    let proxy = Relay::to(free_address()).await;
    proxy.cut();
    let ops = free_address();
    let (listen, advertise) = (ops.to_string(), format!("localhost:{}", ops.port()));
    let first = start_ready(replica(&site, "first").args(["--ops-listen", &listen, "--advertise", &advertise])).await;
    let proxied = [("HTTP_PROXY", format!("http://{}", proxy.address())), ("NO_PROXY", "127.0.0.1".into())];
    let second = start_ready(replica(&site, "second").envs(proxied)).await;
    for pool in ["forged", "genuine"] {
        site.apply_pool(pool, json!({})).await;
        site.until_ready(pool).await;
    }

    let [leaders, followers] = [&first, &second].map(|replica| replica.address("ops") + "/webhook");
    for (url, secret) in [(&leaders, None), (&leaders, Some("a guess")), (&followers, None)] {
        assert_eq!(deliver(url, secret, "forged").await.0, StatusCode::UNAUTHORIZED);
    }
    let (status, why) = deliver(&followers, Some(WEBHOOK_SECRET), "forged").await;
    assert_eq!((status, why.trim()), (StatusCode::SERVICE_UNAVAILABLE, "this replica is not the leader"));

    assert_eq!(deliver(&second.address("webhook"), Some(WEBHOOK_SECRET), "genuine").await.0, StatusCode::ACCEPTED);
    site.until_count("genuine", "waiting", 1).await;
    assert_eq!(site.until_pods(1).await[0].metadata.labels.as_ref().unwrap()["startline.dev/pool"], "genuine");
}

#[tokio::test]
async fn a_controller_that_cannot_work_with_others_says_why_and_ends() {
    let Some(site) = installation().await else { return };
    let mut without_leases = rules();
    without_leases.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["leases"]));
    let old_role = site.namespace.service_account("without-leases", without_leases).await.kubeconfig();
    let overlong = "x".repeat(62);
    for (variable, value, says) in [
        ("KUBECONFIG", old_role.to_str().unwrap(), "create and update Leases in the namespace test-"),
        ("STARTLINE_ADVERTISE", "http://10.0.0.7:9090", "give HOST:PORT or an IP address"),
        ("STARTLINE_ADVERTISE", "startline-0", "give HOST:PORT or an IP address"),
        ("STARTLINE_CLUSTER", &overlong, "at most 61 lower-case letters"),
        ("STARTLINE_CLUSTER", "EU West", "at most 61 lower-case letters"),
    ] {
        let mut serve = Process::start(site.command().env(variable, value));
        assert!(!serve.exit().await.success());
        assert_says(&serve.log(), &[says]);
    }
}
