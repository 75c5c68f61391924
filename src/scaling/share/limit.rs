//! One resource of one quota, and how much of it is free, allowing for the time that Kubernetes takes to count.

use std::{collections::BTreeSet, sync::Arc};

use super::allocate::Room;
use crate::{
    model::{
        LimitId, LimitSource, Monotonic, PoolId, PoolKey, elapsed, later,
        quota::{QuotaScope, charged_as},
    },
    scaling::timeouts::{LIMIT_PROBE_BACKOFF, LIMIT_PROBE_STEP, OTHERS_FALL_TIME, OTHERS_RISE_TIME},
};

/// A limit that has let this many widening steps pass without a refusal is taken to be gone.
const PROBE_STEPS: u32 = 10;

#[derive(Debug)]
pub struct Limit {
    pub id: LimitId,
    pub charged_as: String,
    pub hard: u64,
    /// `None` if the quota is known only from refusals.
    scopes: Option<Vec<QuotaScope>>,
    /// It applies to these, whatever its scopes seem to say.
    refused_pools: BTreeSet<PoolId>,
    accounting: Accounting,
}

#[derive(Debug)]
enum Accounting {
    /// Only our runners count towards it, and we count them.
    Own,
    Watched {
        used: u64,
        /// What has been launched, and is not in `used` yet.
        unreported: u64,
        others: Steady,
        /// After a refusal the status is not believed until then, or until it changes. The number counts such refusals.
        doubted: Option<(Monotonic, u32)>,
    },
    /// The last refusal is all that is known. From `probe_at` on, more and more is tried until the next one.
    Refused { others: u64, step: u64, probe_at: Monotonic, refusals: u32, message: Arc<str> },
}

/// What our runners have of a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    pub all: u64,
    /// The part that is for job pods that do not exist yet.
    pub reserved: u64,
    pub just_launched: u64,
    pub stopping: u64,
    pub spare: u64,
    /// This is no part of `all`.
    pub just_ended: u64,
}

impl Held {
    pub fn add(&mut self, other: &Self) {
        let Self { all, reserved, just_launched, stopping, spare, just_ended } = self;
        let others = [other.all, other.reserved, other.just_launched, other.stopping, other.spare, other.just_ended];
        for (own, other) in [all, reserved, just_launched, stopping, spare, just_ended].into_iter().zip(others) {
            *own = own.saturating_add(other);
        }
    }
}

impl Limit {
    pub fn new(id: LimitId, hard: u64) -> Self {
        let scopes = (id.source == LimitSource::Installation).then(Vec::new);
        let charged_as = charged_as(&id.resource);
        Self { id, charged_as, hard, scopes, refused_pools: BTreeSet::new(), accounting: Accounting::Own }
    }

    /// The scopes by which the pool's runners count towards it, or `None` if they do not.
    pub fn scopes_for(&self, id: &PoolId, pool: &PoolKey) -> Option<&[QuotaScope]> {
        match &self.id.source {
            _ if self.refused_pools.contains(id) => Some(&[]),
            LimitSource::ResourceQuota { namespace, .. } if *namespace != pool.namespace => None,
            _ => self.scopes.as_deref(),
        }
    }

    /// The watch shows the quota. Returns whether the pools that it applies to may have changed.
    pub fn observe(&mut self, hard: u64, now_used: u64, scopes: &[QuotaScope]) -> bool {
        self.hard = hard;
        match &mut self.accounting {
            // The API server charges a create at once, and releases come in writes of their own.
            Accounting::Watched { used, unreported, doubted, .. } => {
                *doubted = None;
                *unreported = unreported.saturating_sub(now_used.saturating_sub(*used));
                *used = now_used;
            }
            // Any launch that is under way may be missing from it.
            other => {
                *other = Accounting::Watched {
                    used: now_used,
                    unreported: u64::MAX,
                    others: Steady::default(),
                    doubted: None,
                }
            }
        }
        let has_changed = self.scopes.as_deref() != Some(scopes);
        if has_changed {
            (self.scopes, self.refused_pools) = (Some(scopes.to_vec()), BTreeSet::new());
        }
        has_changed
    }

    pub fn launched(&mut self, amount: u64) {
        if let Accounting::Watched { unreported, .. } = &mut self.accounting {
            *unreported = unreported.saturating_add(amount);
        }
    }

    /// Returns whether it had not refused this pool before.
    pub fn add_refused_pool(&mut self, pool: &PoolId) -> bool {
        self.refused_pools.insert(pool.clone())
    }

    /// The pool's pod has changed, so a watched quota's scopes decide again.
    pub fn forget_refused_pool(&mut self, pool: &PoolId) {
        if self.scopes.is_some() {
            self.refused_pools.remove(pool);
        }
    }

    /// `figures` are the quota's limit and use. An admission rule gives none, so what we hold is taken to be its limit.
    pub fn refused(&mut self, figures: Option<(u64, u64)>, step: u64, message: &Arc<str>, held: &Held, now: Monotonic) {
        let earlier = match self.accounting {
            Accounting::Own => None,
            Accounting::Watched { doubted, .. } => doubted,
            Accounting::Refused { probe_at, refusals, .. } => Some((probe_at, refusals)),
        };
        // Launches that were made together count as one refusal.
        let refusals = earlier.map_or(0, |(until, refusals)| refusals.saturating_add(u32::from(now >= until)));
        let probe_at = later(now, LIMIT_PROBE_BACKOFF.delay(refusals));
        if let Accounting::Watched { doubted, .. } = &mut self.accounting {
            *doubted = Some((probe_at, refusals));
            return;
        }
        let (hard, used) = figures.unwrap_or((held.all, 0));
        let charged = held.all.saturating_sub(held.reserved).saturating_add(held.just_ended);
        let others = used.saturating_sub(charged);
        self.hard = hard;
        self.accounting = Accounting::Refused { others, step, probe_at, refusals, message: message.clone() };
    }

    pub fn refusal(&self) -> Option<&Arc<str>> {
        if let Accounting::Refused { message, .. } = &self.accounting { Some(message) } else { None }
    }

    pub fn is_forgotten(&self, now: Monotonic) -> bool {
        self.probe_steps(now).is_some_and(|steps| steps >= PROBE_STEPS)
    }

    fn probe_steps(&self, now: Monotonic) -> Option<u32> {
        let Accounting::Refused { probe_at, .. } = self.accounting else { return None };
        let steps = elapsed(probe_at, now).as_millis() / LIMIT_PROBE_STEP.as_millis();
        (now >= probe_at).then_some(steps.min(PROBE_STEPS.into()) as u32)
    }

    /// Returns the room, what is used in all, and what other workloads use.
    pub fn measure(&mut self, held: &Held, now: Monotonic) -> (Room, u64, u64) {
        // The API server would admit a probe into the room that is reserved for job pods.
        if let Accounting::Refused { probe_at, .. } = &mut self.accounting
            && held.reserved > 0
            && matches!(self.id.source, LimitSource::ResourceQuota { .. })
        {
            *probe_at = later(now, LIMIT_PROBE_STEP).max(*probe_at);
        }
        let steps = self.probe_steps(now);
        let is_doubted =
            matches!(self.accounting, Accounting::Watched { doubted: Some((until, _)), .. } if now < until);
        let (used, others, probe) = match &mut self.accounting {
            Accounting::Own => (held.all, 0, 0),
            Accounting::Watched { used, unreported, others, .. } => {
                // A launch that failed is never reported.
                *unreported = held.just_launched.min(*unreported);
                // The quota controller sometimes overwrites the status with a count that lacks the newest pods.
                let used = used.saturating_add(*unreported).saturating_add(held.reserved).max(held.all);
                (used, others.update(used - held.all, now), 0)
            }
            Accounting::Refused { others, step, .. } => {
                let probe = steps.map_or(0, |steps| step.saturating_mul(1 << steps));
                (others.saturating_add(held.all).saturating_add(held.just_ended), *others, probe)
            }
        };
        let limit = self.hard.saturating_add(probe);
        let free = if is_doubted { 0 } else { limit.saturating_sub(used) };
        let most = limit.saturating_sub(others.min(used - held.all));
        let free_soon = most.saturating_sub(held.all.saturating_sub(held.stopping)).max(free);
        (Room { hard: self.hard, free, free_soon, most }, used, others)
    }
}

/// What other workloads use, which is the quota's count less ours. The two are never quite in step, so a new reading
/// counts only once it has lasted.
#[derive(Debug, Default)]
struct Steady {
    value: u64,
    /// Since when every reading has been on one side of `value`, and the nearest of them.
    change: Option<(Monotonic, u64)>,
}

impl Steady {
    fn update(&mut self, reading: u64, now: Monotonic) -> u64 {
        let is_rising = reading > self.value;
        let earlier = self.change.filter(|(_, nearest)| (*nearest > self.value) == is_rising);
        let (since, nearest) = earlier.unwrap_or((now, reading));
        let nearest = if is_rising { nearest.min(reading) } else { nearest.max(reading) };
        if elapsed(since, now) >= if is_rising { OTHERS_RISE_TIME } else { OTHERS_FALL_TIME } {
            self.value = nearest;
        }
        self.change = (nearest != self.value).then_some((since, nearest));
        self.value
    }
}
