//! The dashboard in headless Chromium. The steps are in `tests/browser/dashboard.cjs`.

use serde_json::json;

use crate::harness::{Process, browse, startline, tools};
use crate::test_env::{TestEnv, job};

#[tokio::test]
async fn the_dashboard_shows_a_new_job_explains_it_and_escapes_its_name() {
    let Some(env) = TestEnv::new().await else { return };
    let serve = env.serve_linux(json!({"maxRunners": 1})).await;
    let mut browser = browse(&tools().unwrap(), "dashboard.cjs", "live", &serve.address("console"));

    browser.logs("awaits jobs").await;
    env.until_running(&env.queue(1, job("linux").named("compile").held())).await;
    env.queue(1, job("linux").named(&format!("<img src=x onerror=alert(1)>\x1b[2J{}", "x".repeat(1_000_000))));

    browser.logs("awaits the controller's end").await;
    drop(serve);
    assert!(browser.exit().await.success());
}

#[tokio::test]
async fn the_dashboard_marks_an_unknown_queue_and_a_deleted_pool() {
    let Some(env) = TestEnv::new().await else { return };
    std::fs::remove_file(env.path("credentials/default/webhook_secret")).unwrap();
    let serve = env.serve_linux(json!({"maxRunners": 1})).await;
    env.queue(3, job("linux").held());
    let mut browser = browse(&tools().unwrap(), "dashboard.cjs", "saturated", &serve.address("console"));

    browser.logs("awaits the pool's deletion").await;
    env.kubectl(&["delete", "runnerpool", "linux"], "").await.unwrap();
    assert!(browser.exit().await.success());
}

#[tokio::test]
async fn the_dashboard_compares_the_revisions_of_a_rollout() {
    let Some(env) = TestEnv::new().await else { return };
    let spec = |tag: &str| {
        let runner = json!({"name": "runner", "image": format!("ghcr.io/acme/runner:{tag}")});
        json!({"rollout": {"percent": 10}, "template": {"spec": {"containers": [runner]}}})
    };
    let serve = env.serve_linux(spec("v1")).await;
    let mut browser = browse(&tools().unwrap(), "dashboard.cjs", "rollout", &serve.address("console"));
    let failing = env.queue(1, job("linux").failing().held());
    env.until_running(&failing).await;
    assert!(env.github.finish(failing[0]));
    env.until_succeeded(&env.queue(1, job("linux"))).await;
    env.until_up_to_date("linux").await;

    browser.logs("awaits an edit").await;
    env.apply_pool("linux", spec("v2")).await;
    assert!(browser.exit().await.success());
}

#[tokio::test]
async fn the_dashboard_shows_who_uses_a_quota_and_who_waits_for_it() {
    let Some(env) = TestEnv::new().await else { return };
    env.namespace.set_quota("small", json!({"requests.memory": "2560Mi"})).await;
    let serve = env.serve_linux(json!({})).await;
    env.queue(3, job("linux").held());
    assert!(browse(&tools().unwrap(), "dashboard.cjs", "quota", &serve.address("console")).exit().await.success());
}

#[tokio::test]
async fn the_view_is_in_the_address_and_an_answer_follows_its_job() {
    let Some(env) = TestEnv::new().await else { return };
    let serve = env.serve_linux(json!({"maxRunners": 1})).await;
    env.apply_pool("arm", json!({"maxRunners": 1})).await;
    env.until_ready("arm").await;
    let first = ["linux", "arm"].map(|label| env.github.queue(job(label).held()));
    env.until_running(&first).await;
    let matrix = format!("integration ({}shard 7)", "ubuntu-24.04, postgres-18, ".repeat(3));
    for waiting in [job("linux").named(&matrix).failing(), job("linux"), job("arm")] {
        env.queue(1, waiting);
    }
    env.until_count("linux", "waiting", 2).await;
    env.until_count("arm", "waiting", 1).await;
    let mut browser = browse(&tools().unwrap(), "dashboard.cjs", "views", &serve.address("console"));

    browser.logs("awaits the jobs' end").await;
    env.finish(&first).await;
    assert!(browser.exit().await.success());
}

#[tokio::test]
async fn the_demos_history_has_trends_and_a_page_for_each_job() {
    let Some(tools) = tools() else { return };
    let mut demo = Process::start(startline().args(["demo", "--console-listen", "127.0.0.1:0"]));
    let url = demo.logs("The dashboard is at").await.rsplit(' ').next().unwrap().to_owned();
    demo.logs("queued").await;
    assert!(browse(&tools, "dashboard.cjs", "history", &url).exit().await.success());
}

#[tokio::test]
async fn the_demos_own_page_can_inject_a_fault_and_shows_the_repair() {
    let Some(tools) = tools() else { return };
    // Make sure the default port is taken. If this bind fails, something else already has it.
    let _taken = std::net::TcpListener::bind("127.0.0.1:8081");
    let mut demo = Process::start(startline().arg("demo"));
    let url = demo.logs("The dashboard is at").await.rsplit(' ').next().unwrap().to_owned();
    demo.logs("queued").await;

    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let press = format!("{url}api/faults/slow-node");
    assert_eq!(client.post(&press).header("origin", "http://site.example").send().await.unwrap().status(), 403);
    assert_eq!(client.get(&press).send().await.unwrap().status(), 405);
    assert!(!demo.log().contains("fault on"));

    assert!(browse(&tools, "dashboard.cjs", "demo", &url).exit().await.success());
    assert!(demo.log().contains("runners no longer crash"));
}
