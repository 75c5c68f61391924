//! `startline drain`, and deleting a pool.

use serde_json::json;
use startline::fakes::github::JobState;
use tokio::time::Instant;

use super::{assert_says, command, installation, records, replica, run, seconds, start_ready, stop};
use crate::harness::{Process, until};
use crate::installation::job;

#[tokio::test]
async fn a_drain_cuts_a_held_poll_short_survives_a_restart_and_waits_for_the_last_job() {
    let Some(site) = installation().await else { return };
    site.github.switch(|github| github.poll_hold = seconds(88, 110));
    let mut serve = site.serve_linux(json!({"minRunners": 1})).await;
    site.apply_pool("other", json!({})).await;
    let running = site.queue(2, job("linux").named("compile").held());
    site.until_count("linux", "busy", 2).await;
    site.until_count("linux", "idle", 1).await;

    let (pool, asked) = (format!("{}/linux", site.namespace.name), Instant::now());
    let mut waiting = Process::start(&mut command(&site.namespace, &["drain", &pool, "--wait"]).await);
    until("the pool offers nothing", async || site.github.scale_set("linux").unwrap().capacity == Some(0)).await;
    println!("MEASURED the drained pool offered nothing after {:.1?}", asked.elapsed());
    waiting.logs("running   compile of acme/shop, on linux-").await;
    site.until_pods(2).await;

    stop(&mut serve).await;
    let serve = start_ready(&mut site.command()).await;
    site.deliver_to(&serve);
    let turned_away = site.queue(1, job("linux"));
    site.until_succeeded(&site.queue(1, job("other"))).await;
    site.finish(&running[..1]).await;
    waiting.logs("waiting for 1 job").await;
    waiting.assert_running();
    site.finish(&running[1..]).await;
    assert!(waiting.exit().await.success());
    assert_says(&waiting.log(), &["finished  compile of acme/shop", "no job is left"]);
    assert_eq!(site.github.job(turned_away[0]).unwrap().state, JobState::Queued);

    run(&site.namespace, &["drain", "linux", "--undo"], "").await.unwrap();
    site.until_succeeded(&turned_away).await;
}

#[tokio::test]
async fn draining_a_pool_that_does_not_exist_lists_those_that_do() {
    let Some(site) = installation().await else { return };
    assert_says(&run(&site.namespace, &["drain"], "").await.unwrap_err(), &["has no pools", "-n"]);
    site.apply_pool("linux", json!({})).await;
    site.apply_pool("windows", json!({})).await;
    let refusal = run(&site.namespace, &["drain", "linus"], "").await.unwrap_err();
    assert_says(&refusal, &[r#"no pool named "linus""#, "linux, windows"]);
    assert_eq!(site.pools().get("linux").await.unwrap().metadata.annotations, None);
}

#[tokio::test]
async fn a_deleted_pool_goes_at_once_lets_its_jobs_finish_and_can_be_made_again_meanwhile() {
    let Some(site) = installation().await else { return };
    let _serve = site.serve_linux(json!({"minRunners": 1})).await;
    let running = site.queue(1, job("linux").held());
    site.until_count("linux", "busy", 1).await;
    site.until_count("linux", "idle", 1).await;
    let delete = async || site.kubectl(&["delete", "runnerpool", "linux", "--timeout=60s"], "").await.unwrap();

    delete().await;
    site.until_pods(1).await;
    site.apply_pool("linux", json!({})).await;
    site.until_succeeded(&site.queue(2, job("linux"))).await;

    delete().await;
    site.until_pods(1).await;
    site.finish(&running).await;
    site.assert_nothing_left().await;
    until("the record is gone", async || records(&site.namespace).await.is_empty()).await;
    assert_eq!((site.github.scale_sets(), site.github.ledger().open_sessions), (Vec::new(), 0));
}

#[tokio::test]
async fn a_record_from_a_newer_version_is_reported_and_left_untouched() {
    let Some(site) = installation().await else { return };
    let mut serve = site.serve_linux(json!({"minRunners": 1})).await;
    site.until_count("linux", "idle", 1).await;
    stop(&mut serve).await;
    let name = records(&site.namespace).await.remove(0).metadata.name.unwrap();
    site.kubectl(&["patch", "configmap", &name, "-p", r#"{"data": {"version": "2"}}"#], "").await.unwrap();
    let before = (records(&site.namespace).await, site.github.runners());

    let mut serve = start_ready(&mut replica(&site, "older")).await;
    assert_says(&site.until_reason("linux", "InvalidPool").await, &["version 2", "left untouched"]);
    site.kubectl(&["delete", "runnerpool", "linux"], "").await.unwrap();
    serve.logs("cannot clean up after a deleted pool").await;
    stop(&mut serve).await;
    let credentials = site.path("credentials");
    let cleanup = ["cleanup", "--yes", "--credentials", credentials.to_str().unwrap()];
    assert_says(&run(&site.namespace, &cleanup, "").await.unwrap_err(), &["version 2"]);
    assert_eq!((records(&site.namespace).await, site.github.runners()), before);
    assert_eq!(site.pods().await.len(), 1);
}
