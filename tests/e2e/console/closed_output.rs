//! Commands whose output nobody reads, as after `| head -1`. Their exit codes must still be true.

use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Child;

use crate::harness::{ControlPlane, eventually, free_address, startline, until};
use crate::test_env::{TestEnv, job};

/// Every write to standard output or standard error fails.
pub fn start_unread(command: Command) -> Child {
    let (_, pipe) = std::io::pipe().unwrap();
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::piped()).stdout(pipe.try_clone().unwrap()).stderr(pipe).kill_on_drop(true).spawn().unwrap()
}

pub async fn exit_code(mut child: Child) -> Option<i32> {
    eventually("the command exits", async || child.try_wait().unwrap()).await.code()
}

async fn as_admin(env: &TestEnv, arguments: &[&str]) -> Child {
    let mut command = startline();
    command.args(arguments).args(["-n", &env.namespace.name]);
    command.env("KUBECONFIG", ControlPlane::shared().await.unwrap().admin().kubeconfig());
    start_unread(command)
}

#[tokio::test]
async fn drain_still_drains_every_pool_and_waits_for_the_last_job() {
    let Some(env) = TestEnv::new().await else { return };
    let _serve = env.serve_linux(json!({})).await;
    env.apply_pool("other", json!({})).await;
    let running = env.queue(1, job("linux").held());
    env.until_count("linux", "busy", 1).await;

    let mut drain = as_admin(&env, &["drain", "--wait"]).await;
    tokio::select! {
        exit = drain.wait() => panic!("drain ended while a job ran: {exit:?}"),
        _ = async { tokio::join!(env.until_reason("linux", "PoolDrained"), env.until_reason("other", "PoolDrained")) } => {}
    }
    env.finish(&running).await;
    assert_eq!(exit_code(drain).await, Some(0));
}

#[tokio::test]
async fn cleanup_removes_nothing_on_a_question_that_nobody_saw_and_everything_with_yes() {
    let Some(env) = TestEnv::new().await else { return };
    let mut serve = env.serve_linux(json!({})).await;
    serve.signal(Signal::TERM);
    serve.exit().await;
    let credentials = env.path("credentials");
    let cleanup = ["cleanup", "--credentials", credentials.to_str().unwrap()];

    let mut asking = as_admin(&env, &cleanup).await;
    asking.stdin.take().unwrap().write_all(b"y\n").await.ok();
    assert_eq!((exit_code(asking).await, env.github.scale_sets().len()), (Some(1), 1));

    let removing = as_admin(&env, &[&cleanup[..], &["--yes"]].concat()).await;
    assert_eq!((exit_code(removing).await, env.github.scale_sets().len()), (Some(0), 0));
}

#[tokio::test]
async fn doctor_still_fails_after_waiting() {
    let mut command = startline();
    command.args(["doctor", "--wait", "3s", "--console", &free_address().to_string()]);
    assert_eq!(exit_code(start_unread(command)).await, Some(1));
}

#[tokio::test]
async fn a_scripted_demo_still_runs_its_jobs() {
    let (address, mut command) = (free_address().to_string(), startline());
    command.args(["demo", "--jobs", "20", "--exit", "--console-listen", &address]);
    let mut demo = start_unread(command);
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let has_a_busy_runner = async || {
        let Ok(response) = client.get(format!("http://{address}/api/activity")).send().await else { return false };
        response.text().await.is_ok_and(|activity| activity.contains(r#""state":"busy""#))
    };
    tokio::select! {
        exit = demo.wait() => panic!("the demo ended before a job ran: {exit:?}"),
        () = until("a job runs", has_a_busy_runner) => {}
    }
    assert_eq!(exit_code(demo).await, Some(0));
}
