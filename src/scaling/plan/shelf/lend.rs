//! Which claim each new runner gets.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Borrowers, CREATE_PAUSE, Entry, Presence, Shelf, named};
use crate::{
    crd::Cache,
    model::{PvcName, RunnerName, elapsed},
};

/// A pod that has finished is gone in a moment, and its warm cache is worth that wait.
const WORTH_WAITING: Duration = Duration::from_secs(10);

/// One cache for one runner. With neither way to a claim, the runner starts with an empty directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loan {
    pub cache: Arc<str>,
    pub reuse: Option<PvcName>,
    /// Make a new claim, if there is none to reuse or it turns out to be gone.
    pub may_create: bool,
}

/// What one cache has to offer in this pass.
struct Stock {
    /// The most recently used last.
    free: Vec<PvcName>,
    returning: usize,
    may_create: bool,
}

impl Shelf {
    /// Loans for as many of these runners as should start now, in order. The rest wait for claims that are about
    /// to come back.
    pub fn lend(
        &mut self,
        caches: &[Cache],
        runners: &[&RunnerName],
        borrowers: &Borrowers,
        now: Timestamp,
    ) -> Vec<Vec<Loan>> {
        let named = named(borrowers);
        let mut stocks: Vec<_> = caches.iter().map(|cache| self.stock(cache, &named, borrowers, now)).collect();
        let waiting = stocks.iter().map(|stock| runners.len().saturating_sub(stock.free.len()).min(stock.returning));
        let starting = runners.len() - waiting.max().unwrap_or(0);

        let mut lend_to = |runner: &RunnerName| {
            let loans = caches.iter().zip(&mut stocks).map(|(cache, stock)| {
                let reuse = stock.free.pop();
                if let Some(entry) = reuse.as_ref().and_then(|name| self.claims.get_mut(name)) {
                    (entry.facts.assigned_to, entry.facts.assigned_at) = (Some(runner.clone()), now);
                    entry.begin_call(now);
                }
                Loan { cache: cache.name.clone(), reuse, may_create: stock.may_create }
            });
            loans.collect()
        };
        runners.iter().take(starting).map(|runner| lend_to(runner)).collect()
    }

    /// One claim's failure casts doubt on its like, or a job would wait on each in turn. An old one's zone may hold
    /// the other old ones. Where a new one cannot be provided, the next cannot either.
    fn stock(&self, cache: &Cache, named: &BTreeSet<&PvcName>, borrowers: &Borrowers, now: Timestamp) -> Stock {
        let own = || self.claims.values().filter(|entry| entry.is_of(cache));
        let last_failure = |has_served: bool| {
            let alike = own().filter(|entry| entry.facts.used_at.is_some() == has_served);
            alike.filter_map(|entry| entry.set_aside(now)).map(|aside| aside.at).max()
        };
        let (old_failed, new_failed) = (last_failure(true), last_failure(false));
        let is_trusted = |entry: &&Entry| {
            entry.set_aside(now).is_none()
                && old_failed.is_none_or(|failed| entry.last_wanted() >= failed)
                && (new_failed.is_none() || entry.facts.used_at.is_some())
        };
        let is_free = |entry: &&Entry| {
            entry.facts.assigned_to.is_none() && entry.line.is_free(now) && !named.contains(&entry.facts.name)
        };
        let is_returning = |entry: &&Entry| {
            let borrower = entry.facts.assigned_to.as_ref().and_then(|runner| borrowers.get(runner));
            match borrower.map(|borrower| borrower.presence) {
                Some(Presence::Leaving(since)) => elapsed(since, now) < WORTH_WAITING,
                Some(Presence::Gone) => !entry.line.has_failed() && elapsed(entry.touched, now) < WORTH_WAITING,
                _ => entry.unused && !entry.line.has_failed() && elapsed(entry.touched, now) < WORTH_WAITING,
            }
        };

        let mut free: Vec<_> = own().filter(is_trusted).filter(is_free).collect();
        free.sort_by_key(|entry| (entry.facts.used_at, entry.facts.assigned_at));
        let was_refused = self.refusals.get(&cache.name).is_some_and(|(at, _)| elapsed(*at, now) < CREATE_PAUSE);
        Stock {
            free: free.into_iter().map(|entry| entry.facts.name.clone()).collect(),
            returning: own().filter(is_trusted).filter(is_returning).count(),
            may_create: new_failed.is_none() && !was_refused,
        }
    }
}
