//! Legacy ARC has plain runners and no scale set, so there is no session to hand over: both serve for a while.

use std::time::Duration;

use serde_json::json;
use startline::fakes::github::{GitHub, Job};

use crate::harness::{Background, until};
use crate::test_env::TestEnv;

const LABELS: [&str; 3] = ["self-hosted", "linux", "x64"];

/// Imitates a RunnerDeployment with one replica. Dropping it scales it to zero, but a running job continues.
fn deployment(github: &GitHub) -> Background {
    let github = github.clone();
    Background::run(async move {
        loop {
            let name = format!("legacy-{:x}", fastrand::u32(..));
            let (github, configuration) = (github.clone(), github.add_plain_runner("acme", &name, &LABELS).unwrap());
            tokio::spawn(async move { github.run_runner(&configuration).await }).await.unwrap();
        }
    })
}

#[tokio::test]
async fn a_pool_runs_alongside_legacy_runners_replaces_them_and_can_be_rolled_back() {
    // It is unknown whether GitHub prefers a plain runner or a scale set, so test both.
    for plain_runners_win in [true, false] {
        let Some(env) = TestEnv::new().await else { return };
        env.github.configure(|github| github.plain_runners_win = plain_runners_win);
        let job = || Job::new("acme/shop", &LABELS).lasting(Duration::from_millis(300));
        let on_legacy = |job: &u64| env.github.job(*job).unwrap().runner.unwrap().starts_with("legacy-");
        let legacy = deployment(&env.github);
        let long_on_legacy = env.queue(1, job().held());
        env.until_running(&long_on_legacy).await;
        let second_replica = deployment(&env.github);

        let _serve = env.serve_linux(json!({"labels": LABELS, "idleTimeout": "1s"})).await;
        env.until_succeeded(&env.queue(4, job())).await;

        drop((legacy, second_replica));
        let idle = || env.github.runners().into_iter().filter(|it| it.name.starts_with("legacy-") && it.job.is_none());
        idle().for_each(|runner| assert!(env.github.remove_runner(&runner.name)));
        let after = env.queue(3, job());
        env.until_succeeded(&after).await;
        assert!(!after.iter().any(on_legacy));
        env.finish(&long_on_legacy).await;

        let long_on_startline = env.queue(1, job().held());
        env.until_running(&long_on_startline).await;
        let _legacy = deployment(&env.github);
        env.kubectl(&["annotate", "runnerpool", "linux", "startline.dev/drain=true"], "").await.unwrap();
        until("the pool advertises no capacity", async || env.github.scale_set("linux").unwrap().capacity == Some(0))
            .await;
        let back = env.queue(3, job());
        env.until_succeeded(&back).await;
        assert!(back.iter().all(on_legacy));
        env.finish(&long_on_startline).await;
        env.kubectl(&["delete", "runnerpool", "linux"], "").await.unwrap();
        until("the scale set is gone", async || env.github.scale_sets().is_empty()).await;
        env.until_succeeded(&env.queue(1, job())).await;
    }
}
