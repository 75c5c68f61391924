//! The top of the dashboard under real faults. The steps are in `tests/browser/health.cjs`.

use rustix::process::Signal;
use serde_json::json;
use startline::fakes::node::Outcome;

use crate::harness::{Process, browse, tools, until};
use crate::test_env::{Serve, TestEnv, job};

fn open(scenario: &str, serve: &Serve) -> Process {
    browse(&tools().unwrap(), "health.cjs", scenario, &serve.address("console"))
}

#[tokio::test]
async fn the_top_of_the_page_has_every_problem_with_no_pools_or_many() {
    let Some(env) = TestEnv::new().await else { return };
    let serve = env.serve().await;
    env.deliver_to(&serve);
    let status = || super::commands::via_console(&serve.address("console"), &["status"]);
    until("the console answers", async || super::output(status()).await.is_ok()).await;
    let mut browser = open("reasons", &serve);

    browser.logs("awaits pools").await;
    env.node.set_pod_behavior(Outcome::ImagePullFails);
    for pool in ["drained", "linux"] {
        env.apply_pool(pool, json!({})).await;
        env.until_ready(pool).await;
    }
    env.kubectl(&["annotate", "runnerpool", "drained", "startline.dev/drain=true"], "").await.unwrap();
    env.apply_pool("twin", json!({"github": {"scaleSetName": "linux"}})).await;
    env.apply_pool("broken", json!({"rerun": {"workflows": ["ci.yml"]}})).await;
    env.queue(1, job("linux"));
    env.queue(1, job("linux").gated());
    env.queue(3, job("gpu"));
    assert!(browser.exit().await.success());
}

#[tokio::test]
async fn lost_webhooks_get_a_warning_and_its_end() {
    let Some(env) = TestEnv::new().await else { return };
    let serve = env.serve_linux(json!({})).await;
    env.github.configure(|settings| settings.webhook_loss = 1.0);
    env.queue(4, job("linux"));
    let mut browser = open("webhooks", &serve);
    browser.logs("has seen the warning").await;
    env.github.configure(|settings| settings.webhook_loss = 0.0);
    env.queue(1, job("linux").lasting(std::time::Duration::from_secs(20)));
    assert!(browser.exit().await.success());
}

#[tokio::test]
async fn a_paused_controller_shows_as_stale_and_leaves_a_gap_in_the_chart() {
    let Some(env) = TestEnv::new().await else { return };
    let mut serve = env.serve_linux(json!({})).await;
    env.node.set_pod_behavior(Outcome::Exits(1));
    env.queue(1, job("linux"));
    let mut browser = open("pause", &serve);

    browser.logs("awaits a pause").await;
    serve.signal(Signal::STOP);
    env.node.set_pod_behavior(Outcome::Runs);
    browser.logs("awaits the pause's end").await;
    serve.signal(Signal::CONT);
    assert!(browser.exit().await.success());
}
