use std::{sync::Mutex, time::Duration};

use super::*;
use crate::{
    fakes::github::{Effect, Fault, Job, Operation},
    github::{ScopeClient, tests::Rig},
    model::{earlier, elapsed},
    tools::history::import_github,
};

/// Queues a run of one job on a hosted runner, each second.
async fn run_jobs(rig: &Rig, repository: &str, count: usize) {
    for _ in 0..count {
        rig.hub.queue(Job::new(repository, &["ubuntu-latest"]).hosted());
        tokio::time::sleep(Duration::from_millis(1001)).await;
    }
}

async fn import_from(
    rig: &Rig,
    client: &ScopeClient,
    store: &Store,
    shown: &Mutex<Vec<String>>,
) -> Result<Imported, Diagnostic> {
    let period = (earlier(rig.clock.wall(), Duration::from_hours(24)), rig.clock.wall());
    import_github::run(client, period, store, rig.clock, &|_, _, doing| shown.lock().unwrap().push(doing.into())).await
}

#[tokio::test(start_paused = true)]
async fn an_organisation_with_more_runs_than_one_list_holds_is_read_whole_within_the_rate_limit() {
    let (rig, store, shown) = (Rig::new(), new_store(), Mutex::default());
    rig.hub.configure(|settings| settings.rate_limit = Some(800));
    run_jobs(&rig, "acme/shop", 1050).await;
    run_jobs(&rig, "acme/api", 3).await;
    run_jobs(&rig, "other/api", 1).await;

    let began = rig.clock.now();
    let imported = import_from(&rig, &rig.client, &store, &shown).await.unwrap();
    assert_eq!(imported, Imported { added: 1053, read: 1053, ..Imported::default() });
    assert!(rig.hub.stats().rate_limited == 0 && elapsed(began, rig.clock.now()) > Duration::from_mins(59));
    assert!(shown.lock().unwrap().iter().any(|line| line.ends_with("for GitHub's rate limit")));
    let newest = jobs(&store).await.remove(0);
    assert_eq!((newest.workflow_file.as_deref(), newest.run_seconds), (Some("acme/api/ci.yml"), Some(1)));
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_import_goes_on_where_it_stopped_and_a_later_one_adds_only_what_is_new() {
    let (rig, store, shown) = (Rig::new(), new_store(), Mutex::default());
    let client = rig.client_for("acme/shop");
    let job = || Job::new("acme/shop", &["ubuntu-latest"]).in_run(7);
    let [failed, _, _, cancelled] =
        [job().hosted().failing(), job().hosted(), job().skipped(), job()].map(|job| rig.hub.queue(job));
    rig.hub.cancel(cancelled);
    run_jobs(&rig, "acme/shop", 10).await;
    let unfinished = rig.hub.queue(Job::new("acme/shop", &["ubuntu-latest"]).hosted().held());
    rig.hub.inject(Fault::on(Operation::ListRunJobs, Effect::Status(502)).times(2));
    rig.hub.configure(|settings| settings.latency = crate::fakes::github::Delay::of(Duration::from_secs(1)));

    let interrupted =
        tokio::time::timeout(Duration::from_millis(12_500), import_from(&rig, &client, &store, &shown)).await;
    let page = store.jobs(&Query::default(), rig.clock.wall()).await.unwrap();
    assert!(interrupted.is_err() && page.coverage.gaps.iter().any(|gap| gap.cause.contains("has not finished")));
    let stored = page.jobs.len() as u64;
    let resumed = import_from(&rig, &client, &store, &shown).await.unwrap();
    assert!((1..10).contains(&stored), "{stored}");
    assert_eq!(
        resumed,
        Imported { added: 13 - stored, read: 13 - stored, left_out: 1, known_runs: stored, failures: vec![] }
    );
    assert_eq!(jobs(&store).await.iter().filter(|job| job.started_at.is_none()).count(), 1);

    rig.hub.finish(unfinished);
    rig.hub.rerun(failed).unwrap();
    tokio::time::sleep(Duration::from_secs(5)).await;
    let later = import_from(&rig, &client, &store, &shown).await.unwrap();
    let ran = jobs(&store).await.into_iter().filter(|job| job.started_at.is_some()).count();
    assert_eq!((later.known_runs, ran), (10, 14), "{later:?}");
}

#[tokio::test(start_paused = true)]
async fn a_wrong_token_stores_nothing_and_a_repository_that_is_refused_leaves_a_gap() {
    let (rig, store, shown) = (Rig::new(), new_store(), Mutex::default());
    run_jobs(&rig, "acme/api", 2).await;
    run_jobs(&rig, "acme/shop", 3).await;
    rig.hub.inject(Fault::on(Operation::ListRuns, Effect::Status(403)).times(1));
    let imported = import_from(&rig, &rig.client, &store, &shown).await.unwrap();
    assert!(
        imported.added == 3 && imported.failures.len() == 1 && imported.failures[0].starts_with("acme/api: "),
        "{imported:?}"
    );
    assert!(!store.jobs(&Query::default(), rig.clock.wall()).await.unwrap().coverage.gaps.is_empty());

    rig.use_files(&[("github_token", "ghp_wrong")]);
    let problem = import_from(&rig, &rig.client, &new_store(), &shown).await.unwrap_err();
    assert!(problem.message.contains("401") && problem.fix.contains("token"), "{problem}");
}
