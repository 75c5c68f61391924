//! Legacy ARC has plain runners and no scale set, so there is no session to hand over: both serve for a while.

use std::time::Duration;

use serde_json::json;
use startline::fakes::github::{GitHub, Job};

use crate::harness::{Background, until};
use crate::installation::Installation;

const LABELS: [&str; 3] = ["self-hosted", "linux", "x64"];

/// A RunnerDeployment with one replica. Dropping it scales it to zero, and its runner's job goes on.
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
async fn a_pool_serves_beside_legacy_runners_takes_their_place_and_gives_it_back() {
    // Which of the two GitHub prefers is unknown.
    for plain_runners_win in [true, false] {
        let Some(site) = Installation::new().await else { return };
        site.github.switch(|github| github.plain_runners_win = plain_runners_win);
        let job = || Job::new("acme/shop", &LABELS).lasting(Duration::from_millis(300));
        let on_legacy = |job: &u64| site.github.job(*job).unwrap().runner.unwrap().starts_with("legacy-");
        let legacy = deployment(&site.github);
        let long_on_legacy = site.queue(1, job().held());
        site.until_running(&long_on_legacy).await;
        let second_replica = deployment(&site.github);

        let _serve = site.serve_linux(json!({"labels": LABELS, "idleTimeout": "1s"})).await;
        site.until_succeeded(&site.queue(4, job())).await;

        drop((legacy, second_replica));
        let idle = || site.github.runners().into_iter().filter(|it| it.name.starts_with("legacy-") && it.job.is_none());
        idle().for_each(|runner| assert!(site.github.remove_runner(&runner.name)));
        let after = site.queue(3, job());
        site.until_succeeded(&after).await;
        assert!(!after.iter().any(on_legacy));
        site.finish(&long_on_legacy).await;

        let long_on_startline = site.queue(1, job().held());
        site.until_running(&long_on_startline).await;
        let _legacy = deployment(&site.github);
        site.kubectl(&["annotate", "runnerpool", "linux", "startline.dev/drain=true"], "").await.unwrap();
        until("the pool offers nothing", async || site.github.scale_set("linux").unwrap().capacity == Some(0)).await;
        let back = site.queue(3, job());
        site.until_succeeded(&back).await;
        assert!(back.iter().all(on_legacy));
        site.finish(&long_on_startline).await;
        site.kubectl(&["delete", "runnerpool", "linux"], "").await.unwrap();
        until("the scale set is gone", async || site.github.scale_sets().is_empty()).await;
        site.until_succeeded(&site.queue(1, job())).await;
    }
}
