//! A pool's cache claims: which to lend, which have come back, which to set aside and which to delete.
//!
//! ```text
//! free ── lend ──▶ lent ── its pod has gone ──▶ returned ──▶ free ── unused for keepFor ──▶ deleted
//!                    └── its pod cannot start ──▶ set aside ──┘
//! ```
//!
//! A claim is free only if it names no borrower and no pod names it. The borrower is written before its pod is
//! created, so a pod that a crashed process may still have on its way holds its claim too.

mod lend;
mod stuck;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

pub use self::lend::Loan;
use super::runner::Line;
use crate::{
    crd::Cache,
    model::{
        Diagnostic, PvcFacts, PvcName, PvcRelease, PvcUpdate, Quarantine, Reason, RunnerName, elapsed, text::count,
    },
};

/// The API server gives up on a request after a minute. By now a pod that was on its way is in the watch.
const CREATE_IN_DOUBT: Duration = Duration::from_mins(2);
const SET_ASIDE_FOR: Duration = Duration::from_mins(10);
/// After the API server has refused to make a claim.
const CREATE_PAUSE: Duration = Duration::from_mins(1);

pub type Borrowers<'a> = BTreeMap<&'a RunnerName, Borrower<'a>>;

/// A runner, as far as its claims are concerned.
#[derive(Clone, Copy, Debug)]
pub struct Borrower<'a> {
    pub presence: Presence,
    /// Those that its pod names, while that exists.
    pub claims: &'a [PvcName],
    pub wait: Option<Wait<'a>>,
    pub worked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// Its pod exists or is being created.
    Staying,
    /// Its pod exists, and has been on its way out since then.
    Leaving(Timestamp),
    /// We saw its pod go.
    Gone,
    /// We never saw its pod.
    Doubtful,
}

/// A pod that has not started, for no reason that would rule out its volumes.
#[derive(Clone, Copy, Debug)]
pub struct Wait<'a> {
    pub since: Timestamp,
    /// The scheduler's words, if it has turned the pod down.
    pub scheduler: Option<&'a Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chore {
    Return(PvcName, PvcRelease),
    Expire(PvcFacts),
    /// Read this pod's events.
    Inspect(RunnerName),
    /// Retire this runner, whose claim has been set aside or deleted.
    Replace(RunnerName),
}

#[derive(Debug, Default)]
pub struct Shelf {
    claims: BTreeMap<PvcName, Entry>,
    /// So that a list that was under way does not bring them back.
    deleted: BTreeMap<PvcName, Timestamp>,
    /// Deleted while lent, each with its borrower.
    vanished: BTreeMap<PvcName, RunnerName>,
    /// By cache, until a claim is made.
    refusals: BTreeMap<Arc<str>, (Timestamp, Diagnostic)>,
    inspections: BTreeMap<RunnerName, stuck::Inspection>,
}

#[derive(Debug)]
struct Entry {
    facts: PvcFacts,
    line: Line,
    /// When our last call about it began or ended. A list from before then may be out of date.
    touched: Timestamp,
    /// The borrower's pod does not name it and never will.
    unused: bool,
    /// Not written yet.
    verdict: Option<Quarantine>,
}

impl Entry {
    fn new(facts: PvcFacts, touched: Timestamp) -> Self {
        Self { facts, line: Line::default(), touched, unused: false, verdict: None }
    }

    fn is_of(&self, cache: &Cache) -> bool {
        self.facts.cache == cache.name && self.facts.revision == cache.revision
    }

    fn set_aside(&self, now: Timestamp) -> Option<&Quarantine> {
        self.verdict.as_ref().or(self.facts.quarantine.as_ref()).filter(|aside| elapsed(aside.at, now) < SET_ASIDE_FOR)
    }

    fn last_wanted(&self) -> Timestamp {
        self.facts.used_at.map_or(self.facts.assigned_at, |used| used.max(self.facts.assigned_at))
    }

    fn begin_call(&mut self, now: Timestamp) {
        (self.line.busy, self.touched) = (true, now);
    }

    fn learn(&mut self, facts: PvcFacts) {
        if facts.assigned_to != self.facts.assigned_to {
            (self.unused, self.verdict) = (false, None);
        }
        self.facts = facts;
    }
}

impl Shelf {
    pub fn is_empty(&self) -> bool {
        self.claims.is_empty()
    }

    /// Every claim of the pool, from a list that was asked for at this time.
    pub fn listed(&mut self, asked: Timestamp, claims: Vec<PvcFacts>) {
        let mut listed: BTreeMap<_, _> = claims.into_iter().map(|facts| (facts.name.clone(), facts)).collect();
        self.claims.retain(|name, entry| match listed.remove(name) {
            _ if entry.line.busy || entry.touched >= asked => true,
            Some(facts) => {
                entry.learn(facts);
                true
            }
            None => {
                self.vanished.extend(entry.facts.assigned_to.take().map(|runner| (name.clone(), runner)));
                false
            }
        });
        self.deleted.retain(|_, at| *at >= asked);
        for (name, facts) in listed.into_iter().filter(|(name, _)| !self.deleted.contains_key(name)) {
            self.claims.insert(name, Entry::new(facts, Timestamp::MIN));
        }
    }

    pub fn hear(&mut self, news: PvcUpdate, now: Timestamp) {
        match news {
            PvcUpdate::Is(facts) => {
                if !self.claims.contains_key(&facts.name) {
                    self.refusals.remove(&facts.cache);
                }
                let entry = self.claims.entry(facts.name.clone()).or_insert_with(|| Entry::new(facts.clone(), now));
                entry.learn(facts);
                entry.line.finish(true, now);
                entry.touched = now;
            }
            PvcUpdate::Gone(name) => {
                self.claims.remove(&name);
                self.deleted.insert(name, now);
            }
            PvcUpdate::Unanswered(name) => {
                if let Some(entry) = self.claims.get_mut(&name) {
                    entry.line.finish(false, now);
                    entry.touched = now;
                }
            }
            PvcUpdate::NotCreated { cache, diagnostic } => drop(self.refusals.insert(cache, (now, diagnostic))),
        }
    }

    /// A launch has ended, and its pod names at most these claims. Whatever else it borrowed can come back at once.
    pub fn launched(&mut self, runner: &RunnerName, news: Vec<PvcUpdate>, named: &[PvcName], now: Timestamp) {
        for news in news {
            let name = match &news {
                PvcUpdate::Is(PvcFacts { name, .. }) | PvcUpdate::Unanswered(name) => Some(name.clone()),
                PvcUpdate::Gone(_) | PvcUpdate::NotCreated { .. } => None,
            };
            self.hear(news, now);
            if let Some(entry) = name.and_then(|name| self.claims.get_mut(&name)) {
                entry.unused = entry.facts.assigned_to.as_ref() == Some(runner) && !named.contains(&entry.facts.name);
            }
        }
    }

    /// What is due now, which from here on counts as under way. With `caches` unknown, nothing expires.
    pub fn chores(&mut self, caches: Option<&[Cache]>, borrowers: &Borrowers, now: Timestamp) -> Vec<Chore> {
        self.refusals.retain(|_, (at, _)| elapsed(*at, now) < SET_ASIDE_FOR);
        let mut chores = self.look_for_stuck(borrowers, now);
        let named = named(borrowers);
        let idle = self.claims.iter_mut().filter(|(name, entry)| entry.line.is_free(now) && !named.contains(name));
        for (name, entry) in idle {
            let chore = match &entry.facts.assigned_to {
                Some(runner) => ended_loan(entry, runner, borrowers.get(runner), now)
                    .map(|ended| Chore::Return(name.clone(), ended)),
                None => {
                    caches.filter(|caches| has_expired(entry, caches, now)).map(|_| Chore::Expire(entry.facts.clone()))
                }
            };
            if let Some(chore) = chore {
                entry.begin_call(now);
                chores.push(chore);
            }
        }
        chores
    }

    /// Why jobs may be running without their caches.
    pub fn diagnostic(&self, caches: &[Cache], now: Timestamp) -> Option<Diagnostic> {
        caches.iter().find_map(|cache| {
            let own = self.claims.values().filter(|entry| entry.is_of(cache));
            let aside: Vec<_> = own.filter_map(|entry| Some((&entry.facts.name, entry.set_aside(now)?))).collect();
            let Some((name, last)) = aside.iter().max_by_key(|(_, aside)| aside.at) else {
                return self.refusals.get(&cache.name).map(|(_, diagnostic)| diagnostic.clone());
            };
            Some(Diagnostic::new(
                Reason::VolumeUnavailable,
                format!(
                    "the cache `{}` has {} set aside, so jobs may start with it empty; the last is {name}: {}",
                    cache.name,
                    count(aside.len(), "claim"),
                    last.why
                ),
                format!("mend the storage or the zone that `kubectl describe pvc {name}` shows, or delete the claim"),
            ))
        })
    }
}

fn named<'a>(borrowers: &Borrowers<'a>) -> BTreeSet<&'a PvcName> {
    borrowers.values().flat_map(|borrower| borrower.claims).collect()
}

fn ended_loan(entry: &Entry, runner: &RunnerName, borrower: Option<&Borrower>, now: Timestamp) -> Option<PvcRelease> {
    let has_ended = match borrower.map(|borrower| borrower.presence) {
        _ if entry.unused => true,
        Some(Presence::Gone) => true,
        Some(Presence::Staying | Presence::Leaving(_)) => false,
        Some(Presence::Doubtful) | None => elapsed(entry.facts.assigned_at.max(entry.touched), now) >= CREATE_IN_DOUBT,
    };
    // Of a borrower that went unseen, assume that it had a job.
    let worked = !entry.unused && entry.verdict.is_none() && borrower.is_none_or(|borrower| borrower.worked);
    has_ended.then(|| PvcRelease {
        assigned_to: runner.clone(),
        used_at: worked.then_some(now),
        quarantine: entry.verdict.clone(),
    })
}

fn has_expired(entry: &Entry, caches: &[Cache], now: Timestamp) -> bool {
    let declared = caches.iter().find(|cache| cache.name == entry.facts.cache);
    // One that is set aside stays for that long, as the evidence against lending its like.
    elapsed(entry.last_wanted(), now) >= declared.map_or(entry.facts.keep_for, |cache| cache.keep_for)
        && entry.set_aside(now).is_none()
}
