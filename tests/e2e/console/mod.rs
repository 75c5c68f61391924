//! `why`, `status`, Events, the dashboard and the metrics, tested from the user's side.

mod browser;
pub mod closed_output;
mod commands;
mod health;
pub mod kubelet;
mod monitoring;
mod risks;
mod sign_in;

use std::process::Command;

use crate::test_env::TestEnv;

/// Returns standard output, or standard error if it failed.
async fn output(command: Command) -> Result<String, String> {
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn job_url(env: &TestEnv, job: u64) -> String {
    let job = env.github.job(job).unwrap();
    format!("{}/{}/actions/runs/{}/job/{}", env.github.url(), job.repository, job.run_id, job.id)
}

#[track_caller]
fn assert_contains_all(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "one of {parts:?} is missing from:\n{text}");
}
