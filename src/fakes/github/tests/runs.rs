use super::*;
use crate::fakes::github::Conclusion::{self, *};

fn hosted(name: &str) -> Job {
    job().named(name).hosted().held()
}

/// The latest attempt's jobs, with a `*` after each that it repeated or ran.
fn outcome(github: &GitHub, run: u64) -> Vec<String> {
    let run = github.workflow_run(run).unwrap();
    let describe = |job: &crate::fakes::github::JobStatus| {
        format!("{} {:?}{}", job.name, job.state, if job.is_copy { "" } else { "*" })
    };
    run.jobs.iter().filter(|job| job.attempt == run.attempt).map(describe).collect()
}

fn conclusion(github: &GitHub, run: u64) -> Option<Conclusion> {
    github.workflow_run(run).unwrap().conclusion
}

async fn post(github: &GitHub, path: &str) -> String {
    let answer = rest(github, "POST", &format!("repos/acme/web/actions/{path}"), TOKEN).await;
    format!("{} {}", answer.status, answer.json["message"].as_str().unwrap_or(""))
}

#[tokio::test(start_paused = true)]
async fn a_failure_cancels_its_matrix_and_skips_what_needs_it_and_a_rerun_repeats_both() {
    let github = github();
    let (first, second) = (hosted("test (1)").fail_fast().failing(), hosted("test (2)").fail_fast());
    let run = github.start_run([first, second, hosted("lint"), hosted("ship").needing(&["test"])]);
    let ids = Vec::from_iter(github.workflow_run(run).unwrap().jobs.iter().map(|job| job.id));
    github.finish(ids[0]);
    let (failed_jobs, one_job) = (format!("runs/{run}/rerun-failed-jobs"), format!("jobs/{}/rerun", ids[0]));
    assert!(post(&github, &failed_jobs).await.contains("already running"));
    assert!(post(&github, &one_job).await.contains("already running"));

    github.finish(ids[2]);
    let ended = [
        "test (1) Finished(Failure)*",
        "test (2) Finished(Cancelled)*",
        "lint Finished(Success)*",
        "ship Finished(Skipped)*",
    ];
    assert_eq!((outcome(&github, run), conclusion(&github, run)), (ended.map(String::from).into(), Some(Failure)));
    assert!(post(&github, &failed_jobs).await.starts_with("201"));
    assert_eq!(outcome(&github, run), ["lint Finished(Success)", "test (1) Running*", "test (2) Running*"]);

    github.cancel_run(run);
    assert_eq!(conclusion(&github, run), Some(Cancelled));
    assert!(post(&github, &one_job).await.contains("current attempt"));
    tokio::time::advance(Duration::from_hours(31 * 24)).await;
    assert!(post(&github, &failed_jobs).await.contains("over a month ago"));
}

#[tokio::test(start_paused = true)]
async fn a_concurrency_group_has_one_run_in_progress_and_one_pending_and_a_rerun_joins_it() {
    let github = github();
    let start = |cancels| github.start_run([hosted("deploy").in_concurrency_group("production", cancels)]);
    let [first, second, third] = [false; 3].map(start);
    assert_eq!([first, second, third].map(|run| conclusion(&github, run)), [None, Some(Cancelled), None]);
    assert!(outcome(&github, third).is_empty());

    let fourth = start(true);
    assert_eq!([first, third, fourth].map(|run| conclusion(&github, run)), [Some(Cancelled), Some(Cancelled), None]);
    let job = github.workflow_run(fourth).unwrap().jobs[0].id;
    github.finish(job);
    assert!(post(&github, &format!("runs/{fourth}/rerun-failed-jobs")).await.contains("cannot be retried"));
    let fifth = start(true);
    github.rerun(job).unwrap();
    assert_eq!(conclusion(&github, fifth), Some(Cancelled));
}
