//! Chooses which pool counts a job that several pools match.
//!
//! GitHub makes the real choice, so this is a guess. A wrong guess costs one idle pod, and is corrected by the
//! assignment or by that pod getting no job.

use super::{
    index::{Detached, JobIndex},
    queue::{PoolQueue, PoolSelector},
    tracked::{JobKey, TrackedJob},
};
use crate::{
    model::{Assignment, Monotonic, PoolId, elapsed},
    scaling::timeouts::EARLY_ASSIGNMENT_TTL,
};

const MAX_EARLY_ASSIGNMENTS: usize = 1_000;

impl JobIndex {
    /// Adds a pool's queue or updates it, and moves the jobs that now belong elsewhere.
    pub fn update_pool(&mut self, pool: &PoolId, selector: &PoolSelector, room: usize, now: Monotonic) {
        self.report_overtaken(now);
        let is_new = !self.queues.contains_key(pool);
        let queue = self.queues.entry(pool.clone()).or_insert_with(|| PoolQueue::new(selector.clone(), room));
        queue.room = room;
        if is_new || queue.selector != *selector {
            queue.selector = selector.clone();
            self.reroute(pool, selector, now);
        } else {
            self.rebalance(pool, now);
        }
    }

    pub fn remove_pool(&mut self, pool: &PoolId, now: Monotonic) {
        self.stop_observing(pool);
        for (key, mut job) in self.queues.remove(pool).map(|queue| queue.jobs).unwrap_or_default() {
            self.pool_of.remove(&key);
            (job.pinned, job.check_in_flight) = (false, false);
            self.reattach(Detached::new(key, job), now);
        }
    }

    /// GitHub assigned a job to this pool's scale set, which overrides our guess.
    pub(super) fn assigned(&mut self, pool: &PoolId, assignment: Assignment, now: Monotonic) {
        let Some(own) = self.queues.get(pool) else { return };
        let matching = || self.queues.iter().filter(|(_, queue)| queue.selector.labels.satisfy(&assignment.labels));
        if matching().all(|(other, _)| other == pool) {
            return;
        }
        let likeliest = matching()
            .flat_map(|(holder, queue)| queue.jobs.iter().map(move |(key, job)| (holder, key, job)))
            .filter(|(_, key, job)| !job.pinned && resembles(&assignment, job) && own.selector.matches(key, job))
            .min_by_key(|(holder, _, job)| (Some(&job.job().name) != assignment.job.name.as_ref(), *holder != pool))
            .map(|(_, key, _)| key.clone());
        if let Some(mut detached) = likeliest.and_then(|key| self.detach(key, now)) {
            detached.job.pinned = true;
            self.attach(detached, Some(pool.clone()), now);
        } else {
            if self.early_assignments.len() >= MAX_EARLY_ASSIGNMENTS {
                self.early_assignments.pop_front();
            }
            self.early_assignments.push_back((now, pool.clone(), assignment));
        }
    }

    /// The pool that GitHub assigned the job to, if known. Otherwise the one with room that has the fewest labels.
    pub(super) fn choose_pool(&mut self, Detached { key, job, .. }: &mut Detached, now: Monotonic) -> Option<PoolId> {
        let matching: Vec<_> = self.queues.iter().filter(|(_, queue)| queue.selector.matches(key, job)).collect();
        job.matches_several_pools = matching.len() > 1;
        if job.matches_several_pools {
            self.early_assignments.retain(|(at, ..)| elapsed(*at, now) < EARLY_ASSIGNMENT_TTL);
            let assigned = self.early_assignments.iter().position(|(_, assignee, assignment)| {
                resembles(assignment, job) && matching.iter().any(|(pool, _)| *pool == assignee)
            });
            if let Some((_, assignee, _)) = assigned.and_then(|index| self.early_assignments.remove(index)) {
                job.pinned = true;
                return Some(assignee);
            }
        }
        let best = matching
            .into_iter()
            .min_by_key(|(pool, queue)| (job.unrunnable_in.contains(pool), !queue.has_room(), preference(queue)));
        best.map(|(pool, _)| pool.clone())
    }

    /// Moves the jobs that this pool cannot run now to pools that can, newest first.
    fn rebalance(&mut self, pool: &PoolId, now: Monotonic) {
        let Some(queue) = self.queues.get(pool) else { return };
        let mut overflow = queue.load.saturating_sub(queue.room);
        // An unrunnable job moves even if it is pinned, because an idle runner is better evidence than the pin.
        let is_movable = |job: &TrackedJob| {
            job.known.unrunnable || (job.matches_several_pools && !job.pinned && overflow > 0 && job.is_demand(now))
        };
        let movable: Vec<_> =
            queue.jobs.iter().rev().filter(|(_, job)| is_movable(job)).map(|(key, _)| key.clone()).collect();
        if movable.is_empty() {
            return;
        }
        let others = self.queues.iter().filter(|(other, queue)| *other != pool && queue.has_room());
        let others: Vec<_> = others.map(|(other, _)| other.clone()).collect();
        for key in movable {
            let Some(job) = self.queues.get(pool).and_then(|queue| queue.jobs.get(&key)) else { continue };
            let target = others
                .iter()
                .filter(|other| !job.unrunnable_in.contains(other))
                .filter_map(|other| Some(other).zip(self.queues.get(other)))
                .filter(|(_, queue)| queue.has_room() && queue.selector.matches(&key, job))
                .min_by_key(|(_, queue)| preference(queue))
                .map(|(other, _)| other.clone());
            if target.is_some()
                && (job.known.unrunnable || overflow > 0)
                && let Some(detached) = self.detach(key, now)
            {
                overflow = overflow.saturating_sub(detached.was_demand.into());
                self.attach(detached, target, now);
            }
        }
    }

    /// A pool has appeared or changed its selector, so it may lose its own jobs and gain jobs that matched no pool.
    fn reroute(&mut self, pool: &PoolId, selector: &PoolSelector, now: Monotonic) {
        let lost = self.queue(pool).filter(|(key, job)| !job.pinned && !selector.matches(key, job));
        let gained = self.archive.iter().filter(|(key, job)| job.is_pending() && selector.matches(key, job));
        let moving: Vec<JobKey> = lost.chain(gained).map(|(key, _)| key.clone()).collect();
        for (_, queue) in self.queues.iter_mut().filter(|(other, _)| *other != pool) {
            for (key, job) in &mut queue.jobs {
                job.matches_several_pools |= selector.matches(key, job);
            }
        }
        for key in moving {
            if let Some(mut detached) = self.detach(key, now) {
                let target = self.choose_pool(&mut detached, now);
                self.attach(detached, target, now);
            }
        }
    }
}

/// Lower is better. A pool with fewer labels is less specialised, and the name makes the choice repeatable.
fn preference(queue: &PoolQueue) -> (usize, &str) {
    (queue.selector.labels.iter().len(), &queue.selector.pool.name)
}

/// Good enough to choose a pool, where a mistake costs one pod. It is never used to decide that a job has started.
fn resembles(assignment: &Assignment, job: &TrackedJob) -> bool {
    assignment.job.run == Some(job.job().run) && assignment.labels == job.job().labels
}
