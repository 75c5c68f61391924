//! Replays of generated traffic.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};
use serde_json::{Value, json};

use super::*;
use crate::{crd::testing, history::FinishedJob};

/// A Monday at nine.
const START: i64 = 1_772_442_000;

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(START + second).unwrap()
}

fn job(run: i64, name: &str, labels: &str, queued: i64, seconds: i64) -> FinishedJob {
    FinishedJob {
        run: Some(run),
        repository: Some("acme/web".into()),
        workflow: Some("CI".into()),
        name: Some(name.into()),
        labels: labels.split_whitespace().map(Into::into).collect(),
        queued_at: Some(at(queued)),
        started_at: Some(at(queued)),
        ended_at: Some(at(queued + seconds)),
        conclusion: Some("success".into()),
        ..FinishedJob::default()
    }
}

/// Runs that come at random: a build, and a second after it four tests. `builds_on` are the build's labels.
pub fn pipelines(runs: i64, mean_gap: i64, builds_on: &str) -> Vec<FinishedJob> {
    let (mut rng, mut jobs, mut second) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
    for run in 1..=runs {
        let build = rng.i64(170..190);
        jobs.push(job(run, "build", builds_on, second, build));
        jobs.extend((0..4).map(|n| job(run, &format!("test ({n})"), "linux", second + build + 1, rng.i64(30..60))));
        second += rng.i64(1..2 * mean_gap);
    }
    jobs
}

fn trace(jobs: Vec<FinishedJob>) -> Trace {
    let mut trace = Trace::default();
    jobs.into_iter().for_each(|job| trace.add(job, &|_, _, _| {}).unwrap());
    trace.finish().unwrap()
}

pub fn options() -> Options {
    Options {
        start_time: Duration::from_mins(1),
        score_from: None,
        has_webhooks: true,
        prices: "cpu=3600".parse().unwrap(),
        requests: None,
        advise: false,
        target_wait: None,
    }
}

fn pool(spec: Value) -> Vec<PoolSpec> {
    vec![PoolSpec::new(testing::pool(spec), false)]
}

pub fn replay(jobs: Vec<FinishedJob>, spec: Value, options: &Options) -> Report {
    run(&trace(jobs), pool(spec), options, &|_, _, _| {}).unwrap()
}

#[test]
fn waits_idle_time_and_cost_are_what_one_works_out_on_paper() {
    // The test follows the build, so a late build delays it. The last job runs elsewhere.
    let jobs = vec![job(1, "build", "linux", 0, 100), job(1, "test", "", 105, 50), job(2, "docs", "macos", 0, 900)];
    let figures = |spec| {
        let report = replay(jobs.clone(), spec, &options());
        let Figures { jobs, mean_wait_seconds, runner_seconds, idle_seconds, cost, .. } = report.pools[0].figures;
        assert_eq!((jobs, report.jobs_of_no_pool), (2, 1));
        (mean_wait_seconds.unwrap(), runner_seconds, idle_seconds, cost.unwrap(), report.until)
    };
    // The default request is half a core.
    assert_eq!(figures(json!({})), (60.0, 270.0, 0.0, 135.0, at(275)));
    // The second runner idles from 60 s to 105 s, and the third is still there, unused, after its 50 s.
    assert_eq!(figures(json!({"minRunners": 1})), (0.0, 305.0, 95.0, 152.5, at(155)));
}

#[test]
fn jobs_beyond_max_runners_wait_their_turn_with_or_without_webhooks() {
    for has_webhooks in [true, false] {
        let jobs = Vec::from_iter((1..=300).map(|run| job(run, "test", "linux", 0, 40)));
        let report = replay(jobs, json!({"maxRunners": 2}), &Options { has_webhooks, ..options() });
        let own = &report.pools[0].figures;
        assert_eq!((own.mean_wait_seconds, own.peak_runners, own.idle_seconds), (Some(7510.0), 2, 0.0));
    }
}

#[test]
fn a_forecast_meets_its_target_for_a_fraction_of_a_fixed_pools_idle_time_and_is_advised() {
    let options = Options { advise: true, score_from: Some(at(20_000)), ..options() };
    let report = replay(pipelines(40, 1200, "ubuntu-latest"), json!({}), &options);
    let advice = report.pools[0].advice.as_ref().unwrap();
    assert!(advice.advised.mean_wait_seconds < Some(15.0) && advice.saving() > Some(0.8), "{advice:#?}");
    assert_eq!((advice.advised.min_runners, advice.advised.prewarm.unwrap().target_wait_seconds), (0, 12.0));
    let (text, html) = (page(&report).text(), page(&report).html());
    assert!(
        text.contains("prewarm: {targetWait: 12s, maxWarm: ") && text.contains("40 jobs matched no pool"),
        "{text}"
    );
    assert_eq!(html.matches("<polyline").count(), 2);
}

#[test]
fn a_pool_that_is_swept_beside_many_others_may_still_prewarm_a_large_matrix() {
    let mut jobs = Vec::from_iter((0..11).map(|n| job(100 + n, "rare", &format!("rare-{n}"), 0, 10)));
    for run in 1..=8 {
        jobs.push(job(run, "build", "rare-0", run * 1000, 200));
        jobs.extend((0..30).map(|n| job(run, &format!("test ({n})"), "linux", run * 1000 + 201, 30)));
    }
    let options = Options { advise: true, score_from: Some(at(4000)), ..options() };
    let report = run(&trace(jobs), Vec::new(), &options, &|_, _, _| {}).unwrap();
    let advised = &report.pools[0].advice.as_ref().unwrap().advised;
    assert!(advised.prewarm.is_some_and(|own| own.max_warm > 20), "{advised:?}");
    assert!(report.pools[1].advice.is_none() && page(&report).text().contains("there is none for rare-0, "));
}

#[test]
fn cutting_a_trace_short_changes_no_earlier_launch() {
    let (all, pools, options) = (pipelines(30, 600, "linux"), pool(json!({"prewarm": {}})), options());
    let launches = |jobs: Vec<FinishedJob>, before: Timestamp| {
        let launches = Replay::new(&trace(jobs), &pools, &options).unwrap().run(&pools, &|_, _| {}).launches;
        Vec::from_iter(launches.into_iter().filter(|at| *at < before))
    };
    // Each cut is just before a run's tests, when a replay that could see them would act on that.
    for cut in [51, 96, 141].map(|index| all[index].queued_at.unwrap()) {
        let earlier = Vec::from_iter(all.iter().filter(|job| job.queued_at < Some(cut)).cloned());
        let whole = launches(all.clone(), cut);
        assert!(whole.len() > earlier.len(), "the forecast has launched runners for the tests");
        assert_eq!(launches(earlier, cut), whole);
    }
}

#[test]
fn the_order_of_the_rows_makes_no_difference() {
    let mut jobs = pipelines(10, 300, "linux");
    let sorted = replay(jobs.clone(), json!({"prewarm": {}}), &options());
    fastrand::Rng::with_seed(1).shuffle(&mut jobs);
    assert_eq!(replay(jobs, json!({"prewarm": {}}), &options()).pools[0].figures, sorted.pools[0].figures);
}

#[test]
fn a_trace_that_cannot_be_replayed_gets_a_message_with_the_cause() {
    let row = |times: [&str; 3], labels| {
        format!("{},{labels}\n", times.map(|time| time.replace('@', "-03-02T09:")).join(","))
    };
    let good = row(["2026@00:00Z", "2026@01:00Z", "2026@02:00Z"], "linux");
    for (rows, expected) in [
        (String::new(), "there is no job that started and finished"),
        (row(["2026@00:00Z", "", "2026@02:00Z"], "linux"), "there is no job that started and finished"),
        (good.clone() + &row(["2026@00:00Z", "2026@05:00Z", "2026@02:00Z"], "linux"), "3: the job completes before"),
        (good.clone() + &row(["2006@00:00Z", "2006@01:00Z", "2006@02:00Z"], "linux"), "from 2006-03-02T09:00:00Z"),
        (good.replace("linux", "gpu large"), "no pool matches any job; their commonest labels are `gpu large`"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("queued_at,started_at,completed_at,labels\n{rows}")).unwrap();
        let trace = Trace::from_csv(file.path(), TimeZone::UTC, &Default::default(), &|_, _, _| {});
        let problem = trace.and_then(|trace| run(&trace, pool(json!({})), &options(), &|_, _, _| {})).unwrap_err();
        assert!(problem.message.contains(expected), "{problem}");
    }
}
