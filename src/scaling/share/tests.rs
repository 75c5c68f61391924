//! Properties of the allocator. The scenarios of the simulation cover the ledger.

use proptest::{prelude::*, test_runner::RngSeed};

use super::allocate::{Grant, Need, Request, Room, allocate};

const LIMITS: usize = 3;

fn room() -> impl Strategy<Value = Room> {
    prop::array::uniform4(0..12_u64).prop_map(|[free, stopping, ours, others]| Room {
        hard: free + stopping + ours + others,
        free,
        free_soon: free + stopping,
        most: free + stopping + ours,
    })
}

fn request() -> impl Strategy<Value = Request> {
    let needs = prop::array::uniform3((0..5_u64, 0..6_u64)).prop_map(|amounts| {
        let needs = amounts.into_iter().enumerate().map(|(limit, (each, runners))| Need {
            limit,
            each,
            used: each * runners,
            was_short: false,
        });
        needs.filter(|need| need.each > 0).collect()
    });
    (-1..2, needs, 0..8_usize, 0..3_usize, 0..4_usize).prop_map(|(priority, needs, for_jobs, warm, spare)| {
        let spare = if for_jobs == 0 { spare } else { 0 };
        Request { priority, needs, for_jobs, warm, spare, ..Request::default() }
    })
}

fn cases() -> impl Strategy<Value = ([Room; LIMITS], Vec<Request>)> {
    (prop::array::uniform3(room()), prop::collection::vec(request(), 1..6))
}

fn grants(rooms: &[Room], requests: &[Request]) -> Vec<Grant> {
    allocate(rooms, &Vec::from_iter(requests)).grants
}

fn each(request: &Request, limit: usize) -> u64 {
    request.needs.iter().find(|need| need.limit == limit).map_or(0, |need| need.each)
}

fn total(requests: &[Request], grants: &[Grant], limit: usize, count: fn(&Grant) -> usize) -> u64 {
    requests.iter().zip(grants).map(|(request, grant)| each(request, limit) * count(grant) as u64).sum()
}

fn wanting(each: &[u64], for_jobs: usize, priority: i32) -> Request {
    let needs = each.iter().enumerate().filter(|(_, each)| **each > 0).map(|(limit, each)| Need {
        limit,
        each: *each,
        used: 0,
        was_short: false,
    });
    Request { priority, needs: needs.collect(), for_jobs, ..Request::default() }
}

fn with_free(free: u64, of: u64) -> Room {
    Room { hard: of, free, free_soon: free, most: of }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_more_is_given_than_is_free_or_wanted_and_only_spare_runners_are_retired((rooms, requests) in cases()) {
        let grants = grants(&rooms, &requests);
        for (limit, room) in rooms.iter().enumerate() {
            prop_assert!(total(&requests, &grants, limit, |grant| grant.for_jobs + grant.warm) <= room.free);
        }
        for (request, grant) in requests.iter().zip(&grants) {
            prop_assert!(grant.for_jobs <= request.for_jobs && grant.warm <= request.warm && grant.retire <= request.spare);
        }
        let has_waiting_job = requests.iter().zip(&grants).any(|(request, grant)| grant.for_jobs < request.for_jobs);
        prop_assert!(has_waiting_job || grants.iter().all(|grant| grant.retire == 0));
    }

    #[test]
    fn a_job_gets_the_same_whatever_lower_priorities_and_warm_runners_want((rooms, requests) in cases()) {
        let top = requests.iter().map(|request| request.priority).max().unwrap();
        // Among equals, which limits count as shared depends on everyone, so only one pool is kept at the top.
        let first = requests.iter().position(|request| request.priority == top).unwrap();
        let mut requests = requests;
        requests[first].priority += 1;
        let alone = grants(&rooms, &[Request { warm: 0, ..requests[first].clone() }]);
        prop_assert_eq!(grants(&rooms, &requests)[first].for_jobs, alone[0].for_jobs);
    }

    #[test]
    fn room_is_left_unused_only_for_a_pod_that_does_not_fit_yet_and_could((rooms, requests) in cases()) {
        let grants = grants(&rooms, &requests);
        let left = |limit: usize| rooms[limit].free - total(&requests, &grants, limit, |grant| grant.for_jobs);
        let waiting = requests.iter().zip(&grants).filter(|(request, grant)| grant.for_jobs < request.for_jobs);
        let waiting: Vec<_> = waiting.filter(|(request, _)| request.too_large_for(&rooms).is_none()).collect();
        for (request, grant) in &waiting {
            prop_assert!(grant.waits_for.is_some());
            let is_short = |other: &Request| other.needs.iter().any(|need| need.each > left(need.limit));
            prop_assert!(waiting.iter().any(|(other, _)| other.priority >= request.priority && is_short(other)));
        }
    }

    #[test]
    fn equal_pools_with_backlogs_end_within_one_pod_of_each_other(free in 0..200_u64, pools in 1..8_usize, each in 1..5_u64) {
        let grants = grants(&[with_free(free, 200)], &vec![wanting(&[each], 500, 0); pools]);
        let counts = || grants.iter().map(|grant| grant.for_jobs);
        prop_assert_eq!(counts().sum::<usize>() as u64, free / each);
        prop_assert!(counts().max().unwrap() - counts().min().unwrap() <= 1);
    }
}

fn launches(rooms: &[Room], requests: &[Request]) -> Vec<usize> {
    grants(rooms, requests).iter().map(|grant| grant.for_jobs + grant.warm).collect()
}

#[test]
fn shares_are_equal_in_each_pools_dominant_resource() {
    let (needs_memory, needs_cpu) = (wanting(&[1, 4], 50, 0), wanting(&[3, 1], 50, 0));
    assert_eq!(launches(&[with_free(9, 9), with_free(18, 18)], &[needs_memory, needs_cpu]), [3, 2]);
}

#[test]
fn room_is_held_only_under_the_limit_that_is_short_and_only_for_a_pod_that_can_fit() {
    let small = || wanting(&[1, 0], 50, 0);
    let (cpu, gpu) = (with_free(3, 10), with_free(0, 1));
    assert_eq!(launches(&[cpu, gpu], &[wanting(&[4, 0], 1, 1), small()]), [0, 0]);
    assert_eq!(launches(&[cpu, gpu], &[wanting(&[2, 1], 1, 1), small()]), [0, 3]);
    assert_eq!(launches(&[cpu, gpu], &[wanting(&[11, 0], 1, 1), small()]), [0, 3]);
    assert_eq!(launches(&[cpu, gpu], &[Request { is_optional: true, ..wanting(&[4, 0], 1, 1) }, small()]), [0, 3]);
}

#[test]
fn a_pool_that_is_short_of_two_limits_keeps_what_comes_free_of_each() {
    let mut requests = [wanting(&[1, 1], 1, 1), wanting(&[1, 0], 50, 0), wanting(&[0, 1], 50, 0)];
    assert_eq!(grants(&[with_free(0, 9), with_free(0, 9)], &requests)[0].short_of, 0b11);
    requests[0].needs.iter_mut().for_each(|need| need.was_short = true);
    assert_eq!(launches(&[with_free(3, 9), with_free(0, 9)], &requests), [0, 2, 0]);
    assert_eq!(launches(&[with_free(1, 9), with_free(1, 9)], &requests), [1, 0, 0]);
}

#[test]
fn a_job_comes_before_a_warm_runner_of_any_priority_and_the_lowest_priority_makes_room() {
    let warm = Request { warm: 5, ..wanting(&[1], 0, 9) };
    assert_eq!(launches(&[with_free(3, 10)], &[warm, wanting(&[1], 2, 0)]), [1, 2]);

    let idle = |priority| Request { spare: 2, ..wanting(&[1], 0, priority) };
    let retired = |room, each| {
        Vec::from_iter(grants(&[room], &[idle(1), idle(0), wanting(&[each], 1, 0)]).iter().map(|grant| grant.retire))
    };
    assert_eq!(retired(with_free(0, 10), 3), [1, 2, 0]);
    assert_eq!(retired(Room { free_soon: 2, ..with_free(0, 10) }, 3), [0, 1, 0], "two are stopping already");
    assert_eq!(retired(with_free(0, 10), 5), [0, 0, 0], "it would not be enough");
}

#[test]
fn a_forecast_gets_only_what_jobs_and_min_runners_leave_and_waits_in_no_line() {
    let room = [Room { hard: 5, free: 5, free_soon: 5, most: 5 }];
    let forecast = Request { warm: 4, forecast: 4, ..wanting(&[1], 0, 9) };
    let all = grants(&room, &[forecast, Request { warm: 2, ..wanting(&[1], 0, 0) }, wanting(&[1], 2, -9)]);
    assert_eq!(
        Vec::from_iter(all.iter().map(|own| (own.for_jobs + own.warm, own.waits_for))),
        [(1, None), (2, None), (2, None)]
    );
}
