use std::time::Duration;

use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::model::{
    Assignment, Batch, Change, Delivery, Job, JobEvent, JobId, JobState, PoolId, PoolKey, Repository, RunId,
    Statistics, later,
};

const SERVING: Rules = Rules { takes_new_jobs: true, shared: false };

fn at(second: u64) -> Timestamp {
    later(Timestamp::UNIX_EPOCH, Duration::from_secs(second))
}

fn offer(pool: &str, credential: &str, labels: &[&str], room: usize) -> Offer {
    let scope = "https://github.com/acme".parse().unwrap();
    Offer {
        pool: PoolKey::new("ci", pool),
        credential: credential.into(),
        scope,
        labels: labels.iter().collect(),
        room,
    }
}

fn board() -> (Board, PoolId) {
    let (mut board, record) = (Board::default(), PoolId::from("linux"));
    board.offer(&record, offer("linux", "default", &["x64"], 100), at(0));
    (board, record)
}

fn delivery(id: u64, state: JobState, signer: &str) -> Delivery {
    let job = Job {
        id: JobId(id),
        run: RunId(id),
        repository: Repository::parse("acme/web").unwrap(),
        enterprise: None,
        name: "build".into(),
        workflow: None,
        labels: ["x64"].into_iter().collect(),
        created: None,
    };
    Delivery { event: JobEvent { job, state, runner: None }, signers: [signer.into()].into() }
}

fn done() -> JobState {
    JobState::Completed { conclusion: None }
}

fn waiting(board: &Board, record: &PoolId) -> Vec<u64> {
    board.lane(record).unwrap().jobs().map(|job| job.job.id.0).collect()
}

fn batch(assigned: usize, changes: impl IntoIterator<Item = (u64, Change)>) -> Batch {
    let assignment = |key: u64| Assignment {
        key: key.to_string().into(),
        run: None,
        repository: None,
        name: "build".into(),
        workflow: None,
        labels: Default::default(),
        queued: None,
    };
    let changes = changes.into_iter().map(|(key, change)| (assignment(key), change)).collect();
    Batch { statistics: Some(Statistics { assigned, running: 0 }), changes }
}

fn reckon(tally: &mut Tally, (board, record): &mut (Board, PoolId), evidence: &Evidence, second: u64) -> Demand {
    tally.reckon((record, board.lane_mut(record).unwrap()), evidence, SERVING, at(second), &mut Vec::new())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_job_waits_exactly_if_it_was_queued_and_never_started_whatever_the_order(
        events in prop::collection::vec((0..8_u64, 0..4_usize), 0..40),
    ) {
        let (mut board, record) = board();
        for (id, kind) in &events {
            let state = [JobState::Queued, JobState::Queued, JobState::Running, done()][*kind].clone();
            board.deliver(delivery(*id, state, "default"), at(1)).unwrap();
        }
        let kinds = |id| events.iter().filter(move |(own, _)| *own == id).map(|(_, kind)| *kind);
        let expected: Vec<u64> = (0..8).filter(|id| kinds(*id).max().is_some_and(|kind| kind < 2)).collect();
        prop_assert_eq!(waiting(&board, &record), expected);
    }

    #[test]
    fn exactly_one_pool_counts_each_job_however_their_room_changes(
        steps in prop::collection::vec((0..3_usize, 0..4_usize), 1..40),
    ) {
        let pools = [("a", &["x64"][..]), ("b", &["x64", "big"]), ("c", &["x64", "big", "gpu"])];
        let mut board = Board::default();
        for (id, (pool, room)) in (0..).zip(&steps) {
            let (name, labels) = pools[*pool];
            board.offer(&name.into(), offer(name, "default", labels, *room), at(id));
            board.deliver(delivery(id, JobState::Queued, "default"), at(id)).unwrap();
        }
        let open = pools.iter().map(|(name, _)| PoolId::from(*name)).filter(|record| board.lane(record).is_some());
        let mut counted: Vec<u64> = open.flat_map(|record| waiting(&board, &record)).collect();
        counted.sort_unstable();
        prop_assert_eq!(counted, (0..steps.len() as u64).collect::<Vec<_>>());
    }

    #[test]
    fn demand_is_the_largest_view_and_never_a_sum(webhooks in 0..20_u64, announced in 0..20_u64, count in 0..20_usize) {
        let (mut views, mut tally) = (board(), Tally::default());
        for id in 0..webhooks {
            views.0.deliver(delivery(id, JobState::Queued, "default"), at(1)).unwrap();
        }
        tally.polled(&batch(count, (0..announced).map(|key| (key, Change::Assigned))), at(1));
        let demand = reckon(&mut tally, &mut views, &Evidence::default(), 2);
        prop_assert_eq!(demand.waiting.len(), count.max(webhooks.max(announced) as usize));
    }

    #[test]
    fn a_level_knows_the_least_it_has_been_since_any_time(values in prop::collection::vec(0..6_usize, 1..30)) {
        let mut level = Level::default();
        (0..).zip(&values).for_each(|(second, value)| level.set(*value, at(second)));
        for start in 0..values.len() {
            let least = *values[start..].iter().min().unwrap();
            prop_assert_eq!(level.held_since(at(start as u64)), least);
            prop_assert_eq!(level.ages().filter(|since| *since <= at(start as u64)).count(), least);
        }
    }
}

#[test]
fn another_credentials_secret_can_neither_add_a_job_nor_end_one() {
    let (mut board, record) = board();
    board.deliver(delivery(1, JobState::Queued, "default"), at(1)).unwrap();
    board.deliver(delivery(1, done(), "other"), at(2)).unwrap();
    board.deliver(delivery(2, JobState::Queued, "other"), at(2)).unwrap();
    board.deliver(delivery(3, done(), "other"), at(2)).unwrap();
    board.deliver(delivery(3, JobState::Queued, "default"), at(3)).unwrap();
    assert_eq!(waiting(&board, &record), [1, 3]);
}

#[test]
fn a_full_board_refuses_new_jobs_and_still_takes_endings() {
    let (mut board, _) = board();
    let mut queue = |id, state| board.deliver(delivery(id, state, "default"), at(1));
    let refused = (0..).find(|id| queue(*id, JobState::Queued).is_err());
    assert_eq!(refused, Some(50_000));
    assert_eq!((queue(7, done()), queue(50_000, JobState::Queued)), (Ok(()), Ok(())));
}

#[test]
fn an_answer_older_than_the_last_delivery_is_not_believed() {
    let (mut board, record) = board();
    board.deliver(delivery(1, JobState::Queued, "default"), at(1)).unwrap();
    board.deliver(delivery(1, JobState::Gated, "default"), at(1)).unwrap();
    let ask =
        |board: &mut Board| board.lane_mut(&record).unwrap().start_checks(false, true, Duration::from_secs(30), at(2));
    let check = ask(&mut board).remove(0);
    board.deliver(delivery(1, JobState::Queued, "default"), at(2)).unwrap();
    board.checked(&check, Ok(delivery(1, JobState::Gated, "default").event), at(2));

    assert_eq!(board.lane(&record).unwrap().jobs().next().unwrap().state, JobState::Queued);
    assert_eq!(ask(&mut board).len(), 1, "it is asked about again");
}

#[test]
fn a_fresh_idle_runner_refutes_older_demand_but_no_announced_assignment() {
    let (mut views, mut tally) = (board(), Tally::default());
    views.0.deliver(delivery(1, JobState::Queued, "default"), at(1)).unwrap();
    tally.polled(&batch(4, [(9, Change::Assigned)]), at(1));
    assert_eq!(reckon(&mut tally, &mut views, &Evidence::default(), 1).waiting.len(), 4);

    views.0.deliver(delivery(2, JobState::Queued, "default"), at(20)).unwrap();
    let demand = reckon(&mut tally, &mut views, &Evidence { idle_witness: Some(at(10)), ..Evidence::default() }, 70);
    assert_eq!((demand.set_aside, demand.by_webhook, demand.phantom, demand.by_scale_set), (1, 1, 3, 1));
}

#[test]
fn an_assignment_whose_ending_was_lost_expires_only_beside_a_fresh_idle_runner() {
    let (mut views, mut tally) = (board(), Tally::default());
    tally.polled(&batch(0, [(9, Change::Assigned)]), at(0));
    let mut waiting = |came_up: Option<u64>, second| {
        let evidence = Evidence { idle_witness: came_up.map(at), ..Evidence::default() };
        reckon(&mut tally, &mut views, &evidence, second).waiting.len()
    };

    assert_eq!(waiting(Some(340), 400), 1, "GitHub may still hand it over");
    assert_eq!(waiting(None, 3600), 1, "no runner has been tried since");
    assert_eq!(waiting(Some(3610), 3670), 0);
}

#[test]
fn a_job_from_a_record_moves_on_to_an_overlapping_pool_once_it_is_refuted() {
    let (mut views, mut tally, big) = (board(), Tally::default(), PoolId::from("big"));
    views.0.offer(&big, offer("big", "default", &["x64", "gpu"], 100), at(0));
    views.0.restore(&views.1, Repository::parse("acme/web").unwrap(), JobId(1), at(1));
    let checks = views.0.lane_mut(&views.1).unwrap().start_checks(true, true, Duration::from_secs(30), at(2));
    views.0.checked(&checks[0], Ok(delivery(1, JobState::Queued, "default").event), at(2));

    reckon(&mut tally, &mut views, &Evidence { idle_witness: Some(at(10)), ..Evidence::default() }, 70);
    views.0.offer(&views.1, offer("linux", "default", &["x64"], 100), at(71));

    assert_eq!((waiting(&views.0, &views.1), waiting(&views.0, &big)), (vec![], vec![1]));
}

#[test]
fn a_taken_job_whose_own_webhook_was_lost_hides_no_other_job() {
    let (mut views, mut tally) = (board(), Tally::default());
    views.0.deliver(delivery(1, JobState::Queued, "default"), at(1)).unwrap();
    let mut waiting_after = |run: Option<u64>| {
        let evidence = Evidence { unheard_by_webhook: vec![run.map(RunId)], ..Evidence::default() };
        reckon(&mut tally, &mut views, &evidence, 2).waiting.len()
    };
    assert_eq!([Some(1), None, Some(2)].map(&mut waiting_after), [0, 0, 1]);
}
