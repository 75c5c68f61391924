//! `startline cleanup`, and uninstalling in any order.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::traffic::JobStream;
use super::{
    OtherCluster, assert_contains_all, new_env, replica, run, short_lease, start_ready, state_config_maps, stop,
};
use crate::harness::{ControlPlane, until};
use crate::test_env::{TestEnv, job};

async fn cleanup(env: &TestEnv, flags: &[&str], answer: &str) -> Result<String, String> {
    let credentials = env.path("credentials");
    run(&env.namespace, &[&["cleanup", "--credentials", credentials.to_str().unwrap()], flags].concat(), answer).await
}

#[tokio::test]
async fn cleanup_asks_first_and_keeps_busy_runners_and_other_controllers_resources() {
    let Some(env) = new_env().await else { return };
    env.github.configure(|github| github.orphan_expiry = Duration::from_mins(10));
    let serve = start_ready(short_lease(&mut replica(&env, "only"))).await;
    env.apply_pool("linux", json!({"minRunners": 2})).await;
    let marked = env.queue(1, job("linux").held());
    env.until_count("linux", "busy", 1).await;
    env.until_count("linux", "idle", 2).await;
    env.github.add_scale_set("acme", "arc", &["arc"]);
    env.github.add_scale_set_runner("arc", "linux-bcdfghj-bcdfghjkl").unwrap();
    assert_contains_all(&cleanup(&env, &["--yes"], "").await.unwrap_err(), &["a controller (only) is running"]);

    // Neither a webhook nor the scale set reports this job, so only GitHub knows that its runner is busy.
    env.github.configure(|github| github.hold_messages = true);
    let unmarked = env.queue(1, job("linux").held());
    env.until_running(&unmarked).await;
    drop(serve);

    let before = (env.pods().await.len(), env.github.runners());
    let listing = cleanup(&env, &[], "n\n").await.unwrap_err();
    assert_contains_all(
        &listing,
        &["remove  pod and registration linux-", "it is running a job", "Nothing was removed"],
    );
    assert_eq!((env.pods().await.len(), env.github.runners()), before);

    assert_contains_all(&cleanup(&env, &[], "y\n").await.unwrap_err(), &["These remain", "keep    scale set linux"]);
    env.until_pods(2).await;
    env.finish(&[marked, unmarked].concat()).await;

    until("the finished jobs' pods can go too", async || cleanup(&env, &["--yes"], "").await.is_ok()).await;
    env.until_pods(0).await;
    assert_eq!(state_config_maps(&env.namespace).await, []);
    assert_eq!(env.namespace.api::<Lease>().get_opt("startline").await.unwrap(), None);
    let scale_sets: Vec<_> = env.github.scale_sets().into_iter().map(|scale_set| scale_set.name).collect();
    assert_eq!((scale_sets, env.github.runners().len(), env.github.stats().open_sessions), (vec!["arc".into()], 1, 0));
    env.assert_no_harm();
}

#[tokio::test]
async fn without_github_cleanup_removes_only_exited_pods_and_lists_what_remains() {
    let Some(env) = new_env().await else { return };
    let mut serve = env.serve_linux(json!({"minRunners": 1})).await;
    let running = env.queue(1, job("linux").held());
    env.until_count("linux", "busy", 1).await;
    env.until_count("linux", "idle", 1).await;
    stop(&mut serve).await;
    env.finish(&running).await;
    until("one pod has exited", async || env.pods().await.iter().any(|pod| json!(pod.status)["phase"] == "Succeeded"))
        .await;

    let remains =
        ["These remain", "only GitHub can say that it has no job", "scale set linux and registrations named *-"];
    let without_credential = run(&env.namespace, &["cleanup", "--yes"], "").await.unwrap_err();
    assert_contains_all(&without_credential, &remains);
    assert_contains_all(&without_credential, &["pass --credentials"]);
    env.until_pods(1).await;

    env.github.configure(|github| github.outage = true);
    assert_contains_all(&cleanup(&env, &["--yes"], "").await.unwrap_err(), &[remains[1], remains[2], "503"]);
    env.github.configure(|github| github.outage = false);
    assert_eq!(state_config_maps(&env.namespace).await.len(), 1);

    // Secrets as the container hooks leave them: labelled with their runner's name, and with no owner.
    let ours = env.github.job(running[0]).unwrap().runner.unwrap();
    for (name, runner) in [("ours", ours.as_str()), ("theirs", "linux-bcdfghj-bcdfghjkl")] {
        env.namespace.apply::<Secret>(json!({"metadata": {"name": name, "labels": {"runner-pod": runner}}})).await;
    }
    assert_contains_all(&cleanup(&env, &["--yes"], "").await.unwrap(), &["remove  Secret ours", "Nothing is left"]);
    env.kubectl(&["delete", "secret", "theirs"], "").await.unwrap();
    env.assert_nothing_left().await;
    assert_eq!(env.github.scale_sets(), []);
}

#[tokio::test]
async fn cleanup_leaves_a_scale_set_that_another_installation_has_taken_over() {
    let Some(env) = new_env().await else { return };
    let mut first = env.serve_linux(json!({"minRunners": 1})).await;
    env.until_count("linux", "idle", 1).await;
    stop(&mut first).await;
    let other = OtherCluster::beside(&env).await;
    let _second = start_ready(&mut other.replica(&env, "second")).await;
    other.apply_pool(&env, "linux", json!({"minRunners": 1})).await;
    until("both have a runner", async || env.github.runners().iter().filter(|runner| runner.online).count() == 2).await;
    let (theirs, scale_set) = (env.github.runners().pop().unwrap(), env.github.scale_set("linux").unwrap().id);

    assert_contains_all(
        &cleanup(&env, &["--yes"], "").await.unwrap(),
        &["Another installation holds the scale set linux"],
    );
    let url = format!("{}/acme", env.github.url());
    let named = cleanup(&env, &["--yes", "--url", &url, "--scale-set", "linux"], "").await.unwrap_err();
    assert_contains_all(&named, &["its session is held"]);
    let after = env.github.scale_set("linux").unwrap();
    assert_eq!(
        (after.id, after.session_owner.as_deref(), env.github.runners()),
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
    let env = new_env().await.unwrap();
    // Deleting a namespace kills its jobs, and GitHub takes this long to notice.
    env.github.configure(|github| github.dead_runner_hold = Duration::from_secs(1));
    let mut serve = env.serve_linux(json!({"minRunners": 1, "maxRunners": 2})).await;
    let stream = JobStream::start(&env);
    stream.next_started(1).await;
    env.github.configure(|github| github.outage = github_is_down);

    let (credential, moved) = (env.path("credentials/default"), env.path("aside"));
    for part in order {
        match part {
            Part::Controller => stop(&mut serve).await,
            Part::Credential => std::fs::rename(&credential, &moved).unwrap(),
            Part::Pools => _ = env.kubectl(&["delete", "runnerpools", "--all", "--timeout=90s"], "").await.unwrap(),
            // Namespace deletion lists every kind of resource several times, which is slow on a busy machine.
            Part::Namespace => {
                _ = env.kubectl(&["delete", "namespace", &env.namespace.name, "--timeout=5m"], "").await.unwrap()
            }
        }
    }
    drop(stream);
    env.github.configure(|github| github.outage = false);
    std::fs::rename(&moved, &credential).unwrap();

    let url = format!("{}/acme", env.github.url());
    let listing = cleanup(&env, &["--url", &url], "").await.unwrap();
    assert_eq!(
        listing.contains("keep    scale set linux"),
        env.github.scale_set("linux").is_some(),
        "{order:?}: {listing}"
    );
    until("no session or job is left", async || {
        env.github.scale_set("linux").is_none_or(|left| left.session_owner.is_none() && left.running_jobs == 0)
    })
    .await;
    cleanup(&env, &["--url", &url, "--scale-set", "linux", "--yes"], "").await.unwrap();
    assert_eq!((env.github.scale_sets(), env.github.runners()), (Vec::new(), Vec::new()), "{order:?}");
}
