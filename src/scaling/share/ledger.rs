//! Every limit and every pool's latest claim. It runs the allocator again when either has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Claim, Share,
    allocate::{Grant, Need, Request, Room, allocate, times},
    entry::Entry,
    limit::{Held, Limit},
};
use crate::{
    model::{
        CapacityWait, LimitId, LimitSource, LimitStatus, Monotonic, PoolId, PoolKey, elapsed,
        quota::{InstallationQuota, LimitRefusal, ONE, Quota, charged_as},
    },
    scaling::timeouts::LIMIT_STATUS_INTERVAL,
};

#[derive(Debug, Default)]
pub struct Ledger {
    limits: Vec<Limit>,
    pools: BTreeMap<PoolId, Entry>,
    /// Every pool that existed at the start has been added.
    has_all_pools: bool,
    is_current: bool,
    /// From the last allocation, one for each limit.
    outcomes: Vec<Outcome>,
    /// One for each limit, unless the list of limits has changed since.
    statuses: Vec<Arc<LimitStatus>>,
    statuses_due: bool,
    statuses_at: Monotonic,
    to_wake: BTreeSet<PoolId>,
}

#[derive(Debug, Default)]
struct Outcome {
    room: Room,
    held: Held,
    used: u64,
    used_by_others: u64,
    /// Some of what our runners have is not counted yet.
    is_uncertain: bool,
    left_by_jobs: Option<u64>,
    /// The pools that have runners or jobs under it.
    active_pools: usize,
    /// The highest priority among the pools whose jobs want it.
    top_priority: Option<i32>,
}

impl Ledger {
    pub fn new(InstallationQuota(amounts): &InstallationQuota) -> Self {
        let id = |resource: &str| LimitId { source: LimitSource::Installation, resource: resource.into() };
        let limits = amounts.iter().map(|(resource, hard)| Limit::new(id(resource), *hard)).collect();
        Self { limits, statuses_due: true, ..Self::default() }
    }

    pub fn add_pool(&mut self, id: PoolId, key: PoolKey) {
        self.pools.insert(id, Entry::new(key));
        self.is_current = false;
    }

    pub fn remove_pool(&mut self, id: &PoolId) {
        self.pools.remove(id);
        self.is_current = false;
    }

    /// Nothing is given of `--quota` before this, since pods that no pool has reported may be using it.
    pub fn all_pools_added(&mut self) {
        self.is_current &= std::mem::replace(&mut self.has_all_pools, true);
    }

    /// Sets all of a namespace's ResourceQuotas.
    pub fn set_quotas(&mut self, namespace: &str, quotas: &[Quota]) {
        self.remove_limits(|limit| {
            matches!(&limit.id.source, LimitSource::ResourceQuota { namespace: own, name }
                if **own == *namespace && !quotas.iter().any(|quota| quota.name == *name))
        });
        quotas.iter().for_each(|quota| self.set_quota(namespace, quota));
    }

    /// The namespace's ResourceQuotas cannot be read, so only what refusals have said of them still holds.
    pub fn forget_watched_quotas(&mut self, namespace: &str) {
        self.remove_limits(|limit| {
            matches!(&limit.id.source, LimitSource::ResourceQuota { namespace: own, .. } if **own == *namespace)
                && limit.refusal().is_none()
        });
    }

    /// A deleted quota is given with no resources.
    pub fn set_quota(&mut self, namespace: &str, quota: &Quota) {
        let source = LimitSource::ResourceQuota { namespace: namespace.into(), name: quota.name.clone() };
        self.remove_limits(|limit| limit.id.source == source && !quota.hard.contains_key(&*limit.id.resource));
        let mut has_changed = false;
        for (resource, hard) in &quota.hard {
            let index = self.index_of(LimitId { source: source.clone(), resource: resource.as_str().into() });
            let used = quota.used.get(resource).copied().unwrap_or(0);
            has_changed |= self.limits[index].observe(*hard, used, &quota.scopes);
        }
        self.is_current = false;
        if has_changed {
            self.limits_changed();
        }
    }

    /// Whether any limit may apply to the pool. One that none applies to need not ask.
    pub fn limits(&self, id: &PoolId) -> bool {
        self.pools
            .get(id)
            .is_some_and(|entry| self.limits.iter().any(|limit| limit.scopes_for(id, &entry.key).is_some()))
    }

    pub fn set_claim(&mut self, id: &PoolId, claim: Claim) {
        let Some(entry) = self.pools.get_mut(id).filter(|entry| entry.claim.as_ref() != Some(&claim)) else { return };
        if entry.claim.as_ref().is_some_and(|earlier| earlier.size.is_some() && earlier.size != claim.size) {
            entry.least_size.clear();
            self.limits.iter_mut().for_each(|limit| limit.forget_refused_pool(id));
        }
        entry.claim = Some(claim);
        entry.update(id, &self.limits);
        self.is_current = false;
    }

    /// Learns from a refused create, after the claim that no longer counts that runner.
    pub fn refused(&mut self, id: &PoolId, refusal: &LimitRefusal, now: Monotonic) {
        let Some(entry) = self.pools.get_mut(id) else { return };
        entry.least_size.extend(refusal.requested.iter().map(|(resource, amount)| (charged_as(resource), *amount)));
        entry.update(id, &self.limits);
        let pool = entry.key.clone();
        let limits = match &refusal.quota {
            Some(quota) => Vec::from_iter(quota.hard.iter().map(|(resource, hard)| {
                let source = LimitSource::ResourceQuota { namespace: pool.namespace.clone(), name: quota.name.clone() };
                (source, resource.as_str(), Some((*hard, quota.used.get(resource).copied().unwrap_or(0))))
            })),
            None => vec![(LimitSource::Admission(pool), "pods", None)],
        };
        for (source, resource, figures) in limits {
            let index = self.index_of(LimitId { source, resource: resource.into() });
            if self.limits[index].add_refused_pool(id) {
                self.limits_changed();
            }
            let mut held = Held::default();
            let charges = self.pools.values().flat_map(|entry| &entry.charges);
            charges.filter(|charge| charge.limit == index).for_each(|charge| held.add(&charge.held));
            let own = self.pools.get(id).and_then(|entry| entry.request.needs.iter().find(|need| need.limit == index));
            self.limits[index].refused(figures, own.map_or(ONE, |need| need.each), &refusal.message, &held, now);
        }
        (self.is_current, self.statuses_due) = (false, true);
    }

    /// The pool's share under its last claim. The launches that it can begin now count as made.
    pub fn take_share(&mut self, id: &PoolId, now: Monotonic) -> Share {
        self.refresh(now);
        self.to_wake.remove(id);
        let Some(entry) = self.pools.get(id) else { return Share::default() };
        let share = self.share_of(entry);
        let launches = share.launches.min(entry.claim.as_ref().map_or(0, |claim| claim.wants.at_once));
        if let Some(entry) = self.pools.get_mut(id).filter(|_| launches > 0 || share.may_launch_trial) {
            entry.launch(launches, share.may_launch_trial, &mut self.limits, now);
            entry.update(id, &self.limits);
            self.is_current = false;
        }
        share
    }

    /// The pools that have something to do, and may not know it.
    pub fn take_pools_to_wake(&mut self) -> BTreeSet<PoolId> {
        std::mem::take(&mut self.to_wake)
    }

    /// Allocates again if anything has changed, or if enough time has passed for a refusal or a reading to have aged.
    pub fn refresh(&mut self, now: Monotonic) {
        self.statuses_due |= elapsed(self.statuses_at, now) >= LIMIT_STATUS_INTERVAL;
        if self.statuses_due {
            self.remove_limits(|limit| limit.is_forgotten(now));
        }
        if !self.is_current || self.statuses_due {
            self.allocate(now);
        }
        if self.statuses_due {
            self.update_statuses(now);
        }
    }

    fn allocate(&mut self, now: Monotonic) {
        let mut outcomes: Vec<_> = self.limits.iter().map(|_| Outcome::default()).collect();
        let mut knows_all_pods = self.has_all_pools;
        for entry in self.pools.values_mut() {
            knows_all_pods &= entry.claim.is_some();
            let is_being_measured = entry.is_being_measured(now);
            let (is_active, priority) =
                (entry.is_active(), (entry.request.for_jobs > 0).then_some(entry.request.priority));
            for charge in &entry.charges {
                let outcome = &mut outcomes[charge.limit];
                outcome.held.add(&charge.held);
                outcome.is_uncertain |= is_being_measured;
                outcome.active_pools += usize::from(is_active);
                outcome.top_priority = outcome.top_priority.max(priority);
            }
        }
        for (limit, outcome) in self.limits.iter_mut().zip(&mut outcomes) {
            (outcome.room, outcome.used, outcome.used_by_others) = limit.measure(&outcome.held, now);
            if outcome.is_uncertain || (limit.id.source == LimitSource::Installation && !knows_all_pods) {
                outcome.room.free = 0;
            }
        }

        let rooms: Vec<_> = outcomes.iter().map(|outcome| outcome.room).collect();
        // Most changes under a full quota free nothing, and then the places in line can be a second old.
        if !self.statuses_due && self.pools.values().all(|entry| entry.keeps_waiting(&rooms)) {
            for (outcome, earlier) in outcomes.iter_mut().zip(&self.outcomes) {
                outcome.left_by_jobs = earlier.left_by_jobs.map(|_| outcome.room.free);
            }
            (self.outcomes, self.is_current) = (outcomes, true);
            return;
        }
        let requests = self.pools.values().flat_map(|entry| std::iter::once(&entry.request).chain(&entry.trial));
        let allocation = allocate(&rooms, &requests.collect::<Vec<_>>());
        let mut grants = allocation.grants.into_iter();
        for (id, entry) in &mut self.pools {
            entry.set_grant(grants.next().unwrap_or_default());
            entry.trial_grant = entry.trial.as_ref().and_then(|_| grants.next()).unwrap_or_default();
            if launches(entry.grant) + launches(entry.trial_grant) + entry.grant.retire > 0 {
                self.to_wake.insert(id.clone());
            }
        }
        outcomes.iter_mut().zip(allocation.left_by_jobs).for_each(|(outcome, left)| outcome.left_by_jobs = left);
        (self.outcomes, self.is_current) = (outcomes, true);
    }

    fn share_of(&self, entry: &Entry) -> Share {
        let Entry { request, grant, .. } = entry;
        let limits = entry.charges.iter().map(|charge| self.statuses[charge.limit].clone()).collect();
        if entry.claim.as_ref().is_none_or(|claim| claim.size.is_none()) {
            return Share { limits, ..Share::default() };
        }
        let runners = |amount: &dyn Fn(&Need, &Outcome) -> u64| {
            let fitting = request.needs.iter().map(|need| amount(need, &self.outcomes[need.limit]) / need.each);
            fitting.min().map_or(usize::MAX, |count| count.try_into().unwrap_or(usize::MAX))
        };
        let more = runners(&|need, outcome| {
            let spare_of_others = outcome.held.spare.saturating_sub(times(need.each, request.spare));
            outcome.left_by_jobs.map_or(0, |left| left.saturating_add(spare_of_others))
        });
        let fair_runners = runners(&|_, outcome| match outcome.top_priority {
            Some(top) if top > request.priority => 0,
            Some(top) if top < request.priority => outcome.room.most,
            _ => outcome.room.most / (outcome.active_pools + usize::from(!entry.is_active())).max(1) as u64,
        });
        Share {
            launches: launches(*grant),
            may_launch_trial: launches(entry.trial_grant) > 0,
            retire: grant.retire,
            room: grant.for_jobs.saturating_add(more),
            fair_runners,
            wait: self.wait_of(request, *grant),
            trial_wait: entry.trial.as_ref().and_then(|trial| self.wait_of(trial, entry.trial_grant)),
            limits,
        }
    }

    fn wait_of(&self, request: &Request, grant: Grant) -> Option<CapacityWait> {
        let too_large = request.needs.iter().find(|need| need.each > self.outcomes[need.limit].room.most);
        let short = || {
            let (limit, place) = grant.waits_for?;
            Some((request.needs.iter().find(|need| need.limit == limit)?, Some(place)))
        };
        let (need, place) = too_large.map(|need| (need, None)).or_else(short)?;
        Some(CapacityWait { limit: self.statuses[need.limit].clone(), needs: need.each, place })
    }

    fn update_statuses(&mut self, now: Monotonic) {
        let (mut users, mut lines) = (vec![Vec::new(); self.limits.len()], vec![BTreeMap::new(); self.limits.len()]);
        for entry in self.pools.values() {
            for charge in entry.charges.iter().filter(|charge| charge.held.all > 0) {
                users[charge.limit].push((entry.key.clone(), charge.held.all));
            }
            for (limit, place) in [entry.grant, entry.trial_grant].into_iter().filter_map(|grant| grant.waits_for) {
                lines[limit].insert(place, entry.key.clone());
            }
        }
        let mut earlier = std::mem::take(&mut self.statuses).into_iter();
        for ((limit, outcome), (mut users, line)) in
            self.limits.iter().zip(&self.outcomes).zip(users.into_iter().zip(lines))
        {
            users.sort_by(|(one, its), (other, others)| (others, one).cmp(&(its, other)));
            let earlier = earlier.next();
            let status = LimitStatus {
                id: limit.id.clone(),
                hard: limit.hard,
                used: outcome.used,
                used_by_others: outcome.used_by_others,
                used_by_pools: users,
                line: line.into_values().collect(),
                refusal: limit.refusal().cloned(),
                changed_at: earlier.as_ref().map_or(now, |earlier| earlier.changed_at),
            };
            let unchanged = earlier.filter(|earlier| **earlier == status);
            self.statuses.push(unchanged.unwrap_or_else(|| Arc::new(LimitStatus { changed_at: now, ..status })));
        }
        (self.statuses_due, self.statuses_at) = (false, now);
    }

    fn index_of(&mut self, id: LimitId) -> usize {
        self.limits.iter().position(|limit| limit.id == id).unwrap_or_else(|| {
            self.limits.push(Limit::new(id, 0));
            self.limits.len() - 1
        })
    }

    fn remove_limits(&mut self, is_gone: impl Fn(&Limit) -> bool) {
        if self.limits.extract_if(.., |limit| is_gone(limit)).count() > 0 {
            self.limits_changed();
        }
    }

    /// Also wakes the pools that a limit has begun or ceased to apply to. One that none applies to stops asking, so its
    /// claim is dropped.
    fn limits_changed(&mut self) {
        for (id, entry) in &mut self.pools {
            let is_limited = self.limits.iter().any(|limit| limit.scopes_for(id, &entry.key).is_some());
            if is_limited != entry.claim.is_some() {
                self.to_wake.insert(id.clone());
            }
            match is_limited {
                true => {
                    entry.request.needs.clear();
                    entry.update(id, &self.limits);
                }
                false => *entry = Entry::new(entry.key.clone()),
            }
        }
        (self.is_current, self.statuses_due) = (false, true);
    }
}

fn launches(grant: Grant) -> usize {
    grant.for_jobs + grant.warm
}
