//! The allocator: who gets the free room, for whom the rest is held, and whose idle runners make way.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::model::Monotonic;

/// What one limit has to give.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub hard: u64,
    pub free: u64,
    /// What is free once the runners that are stopping have gone.
    pub free_soon: u64,
    /// What would be free if all of our runners ended.
    pub most: u64,
}

/// What a pool needs and uses of the limit at this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub limit: usize,
    pub each: u64,
    pub used: u64,
    /// The pool has been short of this limit since its last launch.
    pub was_short: bool,
}

/// Runners of one size that a pool wants.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub priority: i32,
    /// Since when it has waited for its next runner.
    pub since: Monotonic,
    pub needs: Vec<Need>,
    pub for_jobs: usize,
    pub warm: usize,
    /// How many of the warm ones only a forecast wants.
    pub forecast: usize,
    /// Its runners that no job needs.
    pub spare: usize,
    /// It takes room that is free at its turn, but none is held or made for it.
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub for_jobs: usize,
    pub warm: usize,
    pub retire: usize,
    /// The limit that it is short of, and its place in the line for that limit, from 1.
    pub waits_for: Option<(usize, usize)>,
    /// A bit for each of its first needs that it is short of.
    pub short_of: u64,
}

#[derive(Debug, Default)]
pub struct Allocation {
    /// One for each request.
    pub grants: Vec<Grant>,
    /// For each limit, what the jobs leave. `None` if it is held for one.
    pub left_by_jobs: Vec<Option<u64>>,
}

impl Request {
    /// A need that could not be met even if all of our runners ended.
    pub fn too_large_for(&self, rooms: &[Room]) -> Option<&Need> {
        self.needs.iter().find(|need| need.each > rooms[need.limit].most)
    }
}

/// Jobs come before `minRunners`, and those before forecasts. Within each, room goes one runner at a time to the highest priority, then to the
/// smallest dominant share, then to whoever has waited longest.
pub fn allocate(rooms: &[Room], requests: &[&Request]) -> Allocation {
    let mut grants = vec![Grant::default(); requests.len()];
    let mut division = Division::new(rooms, requests, rooms.iter().map(|room| room.free));
    division.serve(&mut grants, |request| request.for_jobs, |grant| &mut grant.for_jobs);
    let left_by_jobs = division.free.clone();
    if left_by_jobs.contains(&None) && requests.iter().any(|request| request.spare > 0) {
        retire_for_jobs(rooms, requests, &mut grants);
    }
    division.serve(&mut grants, |request| request.warm.saturating_sub(request.forecast), |grant| &mut grant.warm);
    if requests.iter().any(|request| request.forecast > 0) {
        // A forecast takes what is left. It puts no pool in line, since nothing waits for it.
        let mut with_forecasts = grants.clone();
        division.serve(&mut with_forecasts, |request| request.warm, |grant| &mut grant.warm);
        grants.iter_mut().zip(with_forecasts).for_each(|(grant, more)| grant.warm = more.warm);
    }
    Allocation { grants, left_by_jobs }
}

struct Division<'a> {
    rooms: &'a [Room],
    requests: &'a [&'a Request],
    /// `None` once the limit is held for a request that does not fit yet.
    free: Vec<Option<u64>>,
    /// How many requests want some of each limit.
    contenders: Vec<usize>,
    /// How many are in line for each.
    in_line: Vec<usize>,
}

impl<'a> Division<'a> {
    fn new(rooms: &'a [Room], requests: &'a [&'a Request], free: impl Iterator<Item = u64>) -> Self {
        let mut contenders = vec![0; rooms.len()];
        let wanting = requests.iter().filter(|request| request.for_jobs + request.warm > 0);
        wanting.flat_map(|request| &request.needs).for_each(|need| contenders[need.limit] += 1);
        Self { rooms, requests, free: free.map(Some).collect(), contenders, in_line: vec![0; rooms.len()] }
    }

    fn serve(&mut self, grants: &mut [Grant], wanted: fn(&Request) -> usize, granted: fn(&mut Grant) -> &mut usize) {
        let takes_part = |index: &usize| {
            let (request, mut grant) = (self.requests[*index], grants[*index]);
            wanted(request) > *granted(&mut grant)
                && grant.waits_for.is_none()
                && request.too_large_for(self.rooms).is_none()
        };
        let mut turns: BinaryHeap<_> =
            (0..grants.len()).filter(takes_part).map(|index| self.turn(index, &grants[index])).collect();
        while let Some(Reverse((.., index))) = turns.pop() {
            let (request, grant) = (self.requests[index], &mut grants[index]);
            self.take_one(request, grant);
            if grant.waits_for.is_none() {
                *granted(grant) += 1;
                turns.extend((*granted(grant) < wanted(request)).then(|| self.turn(index, grant)));
            }
        }
    }

    /// The greatest goes first.
    fn turn(&self, index: usize, grant: &Grant) -> Reverse<(Reverse<i32>, u64, usize, Monotonic, usize)> {
        let (request, granted) = (self.requests[index], grant.for_jobs + grant.warm);
        // A limit that the pool has to itself says nothing about its share of what it competes for.
        let shared = request.needs.iter().filter(|need| self.contenders[need.limit] > 1);
        let share = |need: &Need| {
            let used = need.used as f64 + need.each as f64 * granted as f64;
            (used / self.rooms[need.limit].hard.max(1) as f64 * 1e9) as u64
        };
        Reverse((Reverse(request.priority), shared.map(share).max().unwrap_or(0), granted, request.since, index))
    }

    /// Takes the room for one runner. If that is short, it holds the limits that are short and puts the pool in line.
    fn take_one(&mut self, request: &Request, grant: &mut Grant) {
        let is_short = |free: Option<u64>, need: &Need| free.is_none_or(|free| free < need.each);
        let first_short = request.needs.iter().find(|need| is_short(self.free[need.limit], need));
        if let Some(&Need { limit, .. }) = first_short {
            self.in_line[limit] += 1;
            grant.waits_for = Some((limit, self.in_line[limit]));
        }
        for (index, need) in request.needs.iter().enumerate() {
            let free = &mut self.free[need.limit];
            if first_short.is_some() && request.is_optional {
                return;
            } else if is_short(*free, need) {
                *free = None;
                grant.short_of |= 1_u64.unbounded_shl(index as u32);
            } else if first_short.is_none() || need.was_short {
                // A pool that is short of two limits must keep what it gets of one, or the two are never free together.
                *free = free.map(|free| free - need.each);
            }
        }
    }
}

/// Finds the jobs that would fit if every spare runner went, and retires only as many as those jobs need.
fn retire_for_jobs(rooms: &[Room], requests: &[&Request], grants: &mut [Grant]) {
    let mut could_be_free: Vec<_> = rooms.iter().map(|room| room.free_soon).collect();
    for request in requests {
        add(&mut could_be_free, request, request.spare);
    }
    let mut could_have = vec![Grant::default(); requests.len()];
    let for_jobs = |request: &Request| if request.is_optional { 0 } else { request.for_jobs };
    Division::new(rooms, requests, could_be_free.into_iter()).serve(&mut could_have, for_jobs, |own| &mut own.for_jobs);

    let mut missing = vec![0; rooms.len()];
    for (request, grant) in requests.iter().zip(could_have) {
        add(&mut missing, request, grant.for_jobs);
    }
    missing.iter_mut().zip(rooms).for_each(|(missing, room)| *missing = missing.saturating_sub(room.free_soon));

    let mut owners: Vec<_> = requests.iter().zip(grants).filter(|(request, _)| request.spare > 0).collect();
    owners.sort_by_key(|(request, _)| (request.priority, Reverse(request.spare)));
    for (request, grant) in owners {
        let useful =
            request.needs.iter().filter(|need| need.each > 0).map(|need| missing[need.limit].div_ceil(need.each));
        grant.retire = useful.max().unwrap_or(0).min(request.spare as u64) as usize;
        for need in &request.needs {
            missing[need.limit] = missing[need.limit].saturating_sub(times(need.each, grant.retire));
        }
    }
}

fn add(totals: &mut [u64], request: &Request, runners: usize) {
    for need in &request.needs {
        totals[need.limit] = totals[need.limit].saturating_add(times(need.each, runners));
    }
}

pub fn times(amount: u64, count: usize) -> u64 {
    amount.saturating_mul(count as u64)
}
