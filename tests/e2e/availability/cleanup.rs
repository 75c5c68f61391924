//! Uninstalling, in order and out of it.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::traffic::Stream;
use super::{Elsewhere, assert_says, installation, records, replica, run, short_lease, start_ready, stop};
use crate::harness::{ControlPlane, until};
use crate::installation::{Installation, job};

async fn cleanup(site: &Installation, flags: &[&str], answer: &str) -> Result<String, String> {
    let credentials = site.path("credentials");
    run(&site.namespace, &[&["cleanup", "--credentials", credentials.to_str().unwrap()], flags].concat(), answer).await
}

#[tokio::test]
async fn cleanup_asks_first_and_spares_busy_runners_and_what_is_not_ours() {
    let Some(site) = installation().await else { return };
    site.github.switch(|github| github.orphan_expiry = Duration::from_mins(10));
    let serve = start_ready(short_lease(&mut replica(&site, "only"))).await;
    site.apply_pool("linux", json!({"minRunners": 2})).await;
    let marked = site.queue(1, job("linux").held());
    site.until_count("linux", "busy", 1).await;
    site.until_count("linux", "idle", 2).await;
    site.github.add_scale_set("acme", "arc", &["arc"]);
    site.github.add_scale_set_runner("arc", "linux-bcdfghj-bcdfghjkl").unwrap();
    assert_says(&cleanup(&site, &["--yes"], "").await.unwrap_err(), &["a controller (only) is running"]);

    // No view reports this job, so only GitHub knows that its pod is busy.
    site.github.switch(|github| github.hold_messages = true);
    let unmarked = site.queue(1, job("linux").held());
    site.until_running(&unmarked).await;
    drop(serve);

    let before = (site.pods().await.len(), site.github.runners());
    let listing = cleanup(&site, &[], "n\n").await.unwrap_err();
    assert_says(&listing, &["remove  pod and registration linux-", "it is running a job", "Nothing was removed"]);
    assert_eq!((site.pods().await.len(), site.github.runners()), before);

    assert_says(&cleanup(&site, &[], "y\n").await.unwrap_err(), &["These remain", "keep    scale set linux"]);
    site.until_pods(2).await;
    site.finish(&[marked, unmarked].concat()).await;

    until("the finished jobs' pods can go too", async || cleanup(&site, &["--yes"], "").await.is_ok()).await;
    site.until_pods(0).await;
    assert_eq!(records(&site.namespace).await, []);
    assert_eq!(site.namespace.api::<Lease>().get_opt("startline").await.unwrap(), None);
    let scale_sets: Vec<_> = site.github.scale_sets().into_iter().map(|scale_set| scale_set.name).collect();
    assert_eq!(
        (scale_sets, site.github.runners().len(), site.github.ledger().open_sessions),
        (vec!["arc".into()], 1, 0)
    );
    site.assert_no_harm();
}

#[tokio::test]
async fn without_github_cleanup_removes_only_exited_pods_and_lists_what_remains() {
    let Some(site) = installation().await else { return };
    let mut serve = site.serve_linux(json!({"minRunners": 1})).await;
    let running = site.queue(1, job("linux").held());
    site.until_count("linux", "busy", 1).await;
    site.until_count("linux", "idle", 1).await;
    stop(&mut serve).await;
    site.finish(&running).await;
    until("one pod has exited", async || site.pods().await.iter().any(|pod| json!(pod.status)["phase"] == "Succeeded"))
        .await;

    let remains =
        ["These remain", "only GitHub can say that it has no job", "scale set linux and registrations named *-"];
    let without_credential = run(&site.namespace, &["cleanup", "--yes"], "").await.unwrap_err();
    assert_says(&without_credential, &remains);
    assert_says(&without_credential, &["pass --credentials"]);
    site.until_pods(1).await;

    site.github.switch(|github| github.outage = true);
    assert_says(&cleanup(&site, &["--yes"], "").await.unwrap_err(), &[remains[1], remains[2], "503"]);
    site.github.switch(|github| github.outage = false);
    assert_eq!(records(&site.namespace).await.len(), 1);

    // As container hooks leave them: labelled with their runner's name, and owned by nothing.
    let ours = site.github.job(running[0]).unwrap().runner.unwrap();
    for (name, runner) in [("ours", ours.as_str()), ("theirs", "linux-bcdfghj-bcdfghjkl")] {
        site.namespace.apply::<Secret>(json!({"metadata": {"name": name, "labels": {"runner-pod": runner}}})).await;
    }
    assert_says(&cleanup(&site, &["--yes"], "").await.unwrap(), &["remove  Secret ours", "Nothing is left"]);
    site.kubectl(&["delete", "secret", "theirs"], "").await.unwrap();
    site.assert_nothing_left().await;
    assert_eq!(site.github.scale_sets(), []);
}

#[tokio::test]
async fn cleanup_leaves_a_scale_set_that_another_installation_has_taken_over() {
    let Some(site) = installation().await else { return };
    let mut first = site.serve_linux(json!({"minRunners": 1})).await;
    site.until_count("linux", "idle", 1).await;
    stop(&mut first).await;
    let other = Elsewhere::beside(&site).await;
    let _second = start_ready(&mut other.replica(&site, "second")).await;
    other.apply_pool(&site, "linux", json!({"minRunners": 1})).await;
    until("both have a runner", async || site.github.runners().iter().filter(|runner| runner.online).count() == 2)
        .await;
    let (theirs, scale_set) = (site.github.runners().pop().unwrap(), site.github.scale_set("linux").unwrap().id);

    assert_says(&cleanup(&site, &["--yes"], "").await.unwrap(), &["Another installation holds the scale set linux"]);
    let url = format!("{}/acme", site.github.url());
    let named = cleanup(&site, &["--yes", "--url", &url, "--scale-set", "linux"], "").await.unwrap_err();
    assert_says(&named, &["its session is held"]);
    let after = site.github.scale_set("linux").unwrap();
    assert_eq!(
        (after.id, after.session_owner.as_deref(), site.github.runners()),
        (scale_set, Some("second"), vec![theirs])
    );
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Controller,
    Credential,
    Pools,
    Namespace,
}

#[tokio::test]
async fn nothing_hangs_in_whatever_order_an_installation_is_removed() {
    let Some(_) = ControlPlane::shared().await else { return };
    let parts = [Part::Controller, Part::Credential, Part::Pools, Part::Namespace];
    let orders = (0..256).map(|number| [1, 4, 16, 64].map(|place| parts[number / place % 4]));
    let orders = orders.filter(|order| parts.iter().all(|part| order.contains(part)));
    stream::iter(orders.enumerate()).for_each_concurrent(6, |(index, order)| remove_in(order, index % 3 == 0)).await;
}

async fn remove_in(order: [Part; 4], github_is_down: bool) {
    let site = installation().await.unwrap();
    // Deleting a namespace kills its jobs, and GitHub takes this long to notice.
    site.github.switch(|github| github.dead_runner_hold = Duration::from_secs(1));
    let mut serve = site.serve_linux(json!({"minRunners": 1, "maxRunners": 2})).await;
    let stream = Stream::start(&site);
    stream.flows(1).await;
    site.github.switch(|github| github.outage = github_is_down);

    let (credential, aside) = (site.path("credentials/default"), site.path("aside"));
    for part in order {
        match part {
            Part::Controller => stop(&mut serve).await,
            Part::Credential => std::fs::rename(&credential, &aside).unwrap(),
            Part::Pools => _ = site.kubectl(&["delete", "runnerpools", "--all", "--timeout=90s"], "").await.unwrap(),
            // Kubernetes goes through every kind of resource, several times, which is slow on a busy machine.
            Part::Namespace => {
                _ = site.kubectl(&["delete", "namespace", &site.namespace.name, "--timeout=5m"], "").await.unwrap()
            }
        }
    }
    drop(stream);
    site.github.switch(|github| github.outage = false);
    std::fs::rename(&aside, &credential).unwrap();

    let url = format!("{}/acme", site.github.url());
    let listing = cleanup(&site, &["--url", &url], "").await.unwrap();
    assert_eq!(
        listing.contains("keep    scale set linux"),
        site.github.scale_set("linux").is_some(),
        "{order:?}: {listing}"
    );
    until("no session or job is left", async || {
        site.github.scale_set("linux").is_none_or(|left| left.session_owner.is_none() && left.running_jobs == 0)
    })
    .await;
    cleanup(&site, &["--url", &url, "--scale-set", "linux", "--yes"], "").await.unwrap();
    assert_eq!((site.github.scale_sets(), site.github.runners()), (Vec::new(), Vec::new()), "{order:?}");
}
