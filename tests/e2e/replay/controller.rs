//! Replaying deliveries to the real controller.

use std::process::Command;

use serde_json::json;
use startline::fakes::github::Hook;
use startline::fakes::smee::{Smee, reserialise};

use super::{SECRET, outcome, replay, smee::post};
use crate::harness::{Process, startline, tools, until};
use crate::test_env::{EnvOptions, TestEnv, WEBHOOK_SECRET, fixture, job};

#[tokio::test]
async fn a_saved_job_sent_over_https_with_a_private_ca_gets_one_runner_and_a_new_job_another() {
    let Some(env) = TestEnv::with(EnvOptions { https: true, ..EnvOptions::default() }).await else { return };
    let serve = env.serve().await;
    env.apply_pool("linux", json!({})).await;
    env.until_ready("linux").await;
    let send = || {
        let mut command = replay(&["deliveries/queued.json", "--to", &serve.address("webhook"), "--secret-file"]);
        command.arg(env.path("credentials/default/webhook_secret"));
        command
    };

    let (code, output) = outcome(&mut send()).await;
    assert!(code == 1 && output.contains("Fix: pass --ca-file"), "{output}");
    for (flags, registrations) in [(None, 1), (None, 1), (Some("--new-jobs"), 2)] {
        let (code, output) = outcome(send().arg("--ca-file").arg(env.path("ca.crt")).args(flags)).await;
        assert!(code == 0 && output.contains("-> 202 accepted"), "{output}");
        until("each job has a runner", async || env.github.stats().registrations_made == registrations).await;
    }
}

#[tokio::test]
async fn smees_own_client_and_ours_get_the_same_answers() {
    let (Some(env), Some(tools)) = (TestEnv::new().await, tools()) else { return };
    let (serve, smee) = (env.serve().await, Smee::serve().await.unwrap());
    env.apply_pool("linux", json!({})).await;
    env.until_ready("linux").await;
    let (channel, receiver) = (smee.url("check"), serve.address("webhook"));
    let ours = Process::start(&mut replay(&["--smee", &channel, "--to", &receiver]));
    // Without `--url` it would ask smee.io for a channel.
    let mut node = Command::new(tools.join("node"));
    node.env_clear().arg(tools.join("../node_modules/smee-client/bin/smee.js"));
    let mut theirs = Process::start(node.args(["--url", &channel, "--target", &receiver]));
    theirs.logs("Forwarding").await;
    until("both listen", async || smee.subscribers("check") == 2).await;
    let count = |status: u16| {
        (ours.log().matches(&format!("-> {status} ")).count(), theirs.log().matches(&format!(" - {status}\n")).count())
    };

    // smee drops white space from the JSON, which breaks the signature, and no client can restore it.
    let spaced = fixture("deliveries/ping.json");
    post(&channel, "ping", &spaced, WEBHOOK_SECRET).await;
    post(&channel, "ping", &reserialise(&spaced).unwrap(), "a guess").await;
    env.github.add_hook(Hook::url(&channel, WEBHOOK_SECRET, None).unwrap());
    env.until_succeeded(&env.queue(2, job("linux"))).await;

    until("both have passed on three events of each job", async || (count(202), count(401)) == ((6, 6), (2, 2))).await;
}

/// The first steps of `docs/local-testing.md`.
#[tokio::test]
async fn a_job_replayed_into_the_demo_gets_a_pod_that_goes_when_the_job_ends() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, SECRET).unwrap();
    let secret = file.path().to_str().unwrap();
    let ports = ["--listen", "127.0.0.1:0", "--console-listen", "127.0.0.1:0"];
    let mut demo = Process::start(startline().args(["demo", "--secret-file", secret]).args(ports));
    let receiver = demo.logs("/webhook").await.rsplit(' ').next().unwrap().to_owned();

    for (payload, effect) in [("deliveries/queued.json", "new pod"), ("deliveries/completed.json", "cleaned")] {
        let (code, output) = outcome(&mut replay(&[payload, "--to", &receiver, "--secret-file", secret])).await;
        assert_eq!(code, 0, "{output}");
        demo.logs(effect).await;
    }
    assert!(!demo.log().contains("runs-on"), "the demo queued jobs of its own");
}
