use std::time::Duration;

use jiff::Timestamp;

use super::*;
use crate::model::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn runner(number: usize) -> RunnerName {
    RunnerName::fresh("linux", &"bbbbbbb".into(), &mut fastrand::Rng::with_seed(number as u64))
}

fn load(text: &str) -> Result<LossLog, String> {
    LossLog::load(text, &"bbbbbbb".into())
}

fn policy() -> RerunPolicy {
    RerunPolicy { workflows: vec!["acme/*/*".into()], attempts: 1, causes: vec![LossCause::NodeLost] }
}

fn lose(log: &mut LossLog, number: usize, name: &str, now: Timestamp) {
    let job = JobRef {
        repository: Repository::parse("acme/web"),
        run: Some(RunId(1)),
        name: Some(name.into()),
        ..JobRef::default()
    };
    let loss = PodLoss::sudden(LossCause::NodeLost, &"é".repeat(1000), now);
    log.apply(Finding::Lost { runner: runner(number), job, loss, has_ended: true }, now);
}

#[test]
fn the_breaker_opens_when_over_half_of_the_last_twenty_were_lost_again_and_outlasts_a_restart() {
    let mut log = LossLog::default();
    for number in 0..20 {
        lose(&mut log, number, &number.to_string(), at(0));
        log.settle(&runner(number), Verdict::Repeated { attempt: 2 }, at(0));
    }
    for number in 0..11 {
        assert_eq!(log.paused_until(at(5)), None, "after {number}");
        lose(&mut log, 100 + number, &number.to_string(), at(5));
    }
    let log = load(&log.save()).unwrap();
    assert_eq!([5, 904, 905].map(|second| log.paused_until(at(second)).is_some()), [true, true, false]);
}

#[test]
fn a_log_fits_in_a_config_map_however_many_jobs_are_lost_and_keeps_what_it_owes_first() {
    let mut log = LossLog::default();
    (0..2_500).for_each(|number| lose(&mut log, number, &"🦀".repeat(256), at(0)));
    log.tick(Some(&policy()), at(0));
    assert!(log.jobs().len() <= 2_300 && log.report(at(0)).reruns["too_many_pending"] == 1_500);
    let text = log.save();
    assert!(text.len() < 1 << 20 && load(&text).unwrap().jobs().iter().all(LostJob::is_open));
}

#[test]
fn a_stored_log_cannot_put_a_path_into_a_url_or_name_another_pools_runner_and_a_newer_one_is_not_misread() {
    let mut log = LossLog::default();
    lose(&mut log, 1, "build", at(0));
    assert_eq!(load(&log.save()).unwrap().jobs(), log.jobs());
    assert!(load(&log.save().replace("bbbbbbb", "ccccccc")).unwrap().jobs().is_empty());
    assert!(load(&log.save().replace("web", "../../orgs")).unwrap().jobs().is_empty());
    assert!(load(&log.save().replace("\"version\":1", "\"version\":2")).unwrap_err().contains("version 2"));
}

/// Random runs, in which a job is lost, fails by itself, is cancelled or succeeds.
#[test]
fn no_request_repeats_a_job_that_failed_by_itself_or_was_not_cancelled_by_a_loss() {
    let (mut rng, mut requests) = (fastrand::Rng::with_seed(1), [0; 2]);
    for _ in 0..2_000 {
        let (mut log, mut jobs, mut may_repeat) = (LossLog::default(), Vec::new(), Vec::new());
        for number in 0..rng.usize(1..6) {
            let (name, ended) = (format!("m{} ({number})", rng.u8(..2)), at(rng.i64(1000..1100)));
            let (result, steps, is_in_log) = match rng.u8(..8) {
                0..3 => (JobResult::Failed, Steps::Unfinished, true),
                3 => (JobResult::Failed, Steps::Failed(ended), rng.bool()),
                4 | 5 => (JobResult::Cancelled, Steps::Cancelled, false),
                _ => (JobResult::Succeeded, Steps::Inconclusive, rng.bool()),
            };
            if is_in_log {
                lose(&mut log, number, &name, at(900));
            }
            may_repeat.push(steps == Steps::Unfinished || result == JobResult::Cancelled);
            let (id, name, runner, result) = (JobId(number as u64), name.into(), Some(runner(number)), Some(result));
            jobs.push(RunJob { id, attempt: 1, name, runner, result, started: Some(at(0)), ended: Some(ended), steps });
        }
        let is_cancelled = rng.u8(..10) == 0;
        let run = Run {
            id: RunId(1),
            attempt: 1,
            has_ended: true,
            is_cancelled,
            file: "ci.yml".into(),
            workflow_id: None,
            head: RunHead::default(),
        };
        let candidate = |lost: &LostJob| Candidate { lost: lost.clone(), policy: Some(policy()), is_paused: false };
        let candidates = Vec::from_iter(log.jobs().iter().map(candidate));
        let Some(request) = plan(&run, &jobs, &candidates, &["bbbbbbb".into()].into()).request else { continue };

        let is_repeated = |job: &&RunJob| match request.target {
            RerunTarget::Job(id) => job.id == id,
            RerunTarget::FailedJobs => job.result != Some(JobResult::Succeeded),
        };
        let first_loss = jobs.iter().filter(|job| job.steps == Steps::Unfinished).filter_map(|job| job.ended).min();
        for job in jobs.iter().filter(is_repeated) {
            let in_matrix = |other: &RunJob| other.steps == Steps::Unfinished && other.name[..2] == job.name[..2];
            assert!(jobs.iter().any(in_matrix), "{request:?} {jobs:#?}");
            assert!(!is_cancelled && may_repeat[job.id.0 as usize], "{request:?} {jobs:#?}");
            assert!(
                elapsed(job.ended.unwrap(), first_loss.unwrap()) <= Duration::from_secs(2),
                "{request:?} {jobs:#?}"
            );
        }
        requests[usize::from(request.target == RerunTarget::FailedJobs)] += 1;
    }
    assert!(requests.iter().all(|count| *count > 100), "{requests:?}");
}

#[test]
fn a_job_at_risk_is_hidden_until_the_next_leader_finds_that_it_was_lost_or_survived() {
    let job = JobRef { repository: Repository::parse("acme/web"), run: Some(RunId(1)), ..JobRef::default() };
    let loss = |cause| PodLoss::sudden(cause, "the pod was stopped", at(0));
    let mut log = LossLog::default();
    log.apply(Finding::AtRisk([1, 2].map(|it| (runner(it), job.clone(), loss(LossCause::Evicted))).into()), at(0));
    assert_eq!(log.jobs(), []);

    let mut log = load(&log.save()).unwrap();
    assert_eq!((log.jobs().len(), log.report(at(0)).jobs.len()), (2, 0));
    let from_listing =
        Finding::Lost { runner: runner(2), job: JobRef::default(), loss: loss(LossCause::NodeLost), has_ended: false };
    for finding in [Finding::Survived(runner(1)), from_listing, Finding::Survived(runner(2))] {
        log.apply(finding, at(9));
    }
    let entries = Vec::from_iter(log.jobs().iter().map(|lost| (&lost.runner, lost.state, lost.loss.cause, &lost.job)));
    assert_eq!(entries, [(&runner(2), RerunState::Pending, LossCause::Evicted, &job)]);
}
