//! Keeps the shelf of cache claims in step with the cluster, and carries out what it decides.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Finished, PoolLoop, preflight::PATIENCE};
use crate::{
    cluster::{self, Cluster},
    controller::{
        borrow::news,
        recurring::{Recurring, Reply},
    },
    crd::Cache,
    model::{Diagnostic, PvcFacts, PvcUpdate, Reason, RunnerName},
    scaling::plan::{Action, Chore, Loan, Plan, Shelf},
};

/// We learn of our own writes at once. This shows what has been bound, or deleted by hand.
const LIST_EVERY: Duration = Duration::from_secs(30);
/// A pool with no caches may have claims from before an edit, and gains none.
const LIST_RARELY: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(super) struct Caches {
    pub shelf: Shelf,
    /// By whether the pool declares any.
    listing: Recurring<bool, Result<(), Diagnostic>>,
}

pub(super) enum Done {
    Listed { declared: bool, asked: Timestamp, claims: Result<Vec<PvcFacts>, cluster::Error> },
    Changed(PvcUpdate),
    Inspected(RunnerName, Vec<Arc<str>>),
}

impl Caches {
    pub fn finish(&mut self, done: Done, now: Timestamp) {
        match done {
            Done::Listed { declared, asked, claims } => {
                let answer = match claims {
                    Ok(claims) => {
                        self.shelf.listed(asked, claims);
                        Some(Ok(()))
                    }
                    Err(error) if error.is_transient() => None,
                    Err(error) => Some(Err(Diagnostic::new(
                        Reason::VolumeUnavailable,
                        format!("jobs run without their caches, whose claims cannot be listed: {error}"),
                        "grant the controller the rules for caches in this namespace",
                    ))),
                };
                let holds = if declared || !self.shelf.is_empty() { LIST_EVERY } else { LIST_RARELY };
                self.listing.finish(Reply(declared, answer.map(|answer| (answer, holds))), now);
            }
            Done::Changed(news) => self.shelf.hear(news, now),
            Done::Inspected(runner, failures) => self.shelf.inspected(&runner, failures),
        }
    }

    pub fn diagnostic(&self, caches: &[Cache], now: Timestamp) -> Option<Diagnostic> {
        let unlisted = self.listing.answer(&true).and_then(|answer| answer.clone().err());
        unlisted.or_else(|| self.shelf.diagnostic(caches, now))
    }
}

impl PoolLoop {
    pub(super) fn tend_claims(&mut self, now: Timestamp) {
        let pool = self.last_valid.clone();
        let caches = pool.as_ref().map(|pool| pool.caches.as_slice());
        let (cluster, namespace) = (self.context.cluster.clone(), self.key.namespace.clone());
        let declared = caches.is_some_and(|caches| !caches.is_empty());
        if pool.is_some() && self.orders.declared.is_some() && self.caches.listing.start(&declared, now) {
            let (cluster, namespace, record) = (cluster.clone(), namespace.clone(), self.keeper.record.id.clone());
            self.spawn(async move {
                let claims = cluster.list_pvcs(&namespace, &record).await;
                Finished::Caches(Box::new(Done::Listed { declared, asked: now, claims }))
            });
        }
        if self.caches.shelf.is_empty() && !declared {
            return;
        }
        for chore in self.caches.shelf.chores(caches, &self.seen.borrowers(), now) {
            let (cluster, namespace) = (cluster.clone(), namespace.clone());
            match chore {
                Chore::Replace(runner) => self.seen.give_up_on_volume(&runner, now),
                Chore::Inspect(runner) => self.spawn_claim_call(inspect(cluster, namespace, runner)),
                Chore::Return(name, ended) => self.spawn_claim_call(async move {
                    Done::Changed(news(&name, cluster.release_pvc(&namespace, &name, &ended).await))
                }),
                Chore::Expire(claim) => self.spawn_claim_call(async move {
                    let news = news(&claim.name, cluster.delete_pvc(&namespace, &claim).await);
                    if matches!(news, PvcUpdate::Gone(_)) {
                        tracing::info!(claim = %claim.name, "deleted a claim that was unused for its cache's keepFor");
                    }
                    Done::Changed(news)
                }),
            }
        }
    }

    /// The loans for the plan's launches. A launch that had better wait for a claim is taken out of it.
    pub(super) fn lend_claims(&mut self, plan: &mut Plan, now: Timestamp) -> BTreeMap<RunnerName, Vec<Loan>> {
        let is_launch = |action: &Action| matches!(action, Action::Launch(_));
        let caches = self.last_valid.as_ref().map_or(&[][..], |pool| &pool.caches);
        if caches.is_empty() || !plan.actions.iter().any(|(_, action)| is_launch(action)) {
            return BTreeMap::new();
        }
        let runners: Vec<_> =
            plan.actions.iter().filter(|(_, action)| is_launch(action)).map(|(name, _)| name).collect();
        let loans = match self.caches.listing.answer(&true) {
            Some(Ok(())) => self.caches.shelf.lend(caches, &runners, &self.seen.borrowers(), now),
            None if self.caches.listing.unanswered_for(now).is_some_and(|waited| waited < PATIENCE) => Vec::new(),
            Some(Err(_)) | None => vec![Vec::new(); runners.len()],
        };
        let loans: BTreeMap<_, _> = runners.into_iter().cloned().zip(loans).collect();
        plan.actions.retain(|(name, action)| !is_launch(action) || loans.contains_key(name));
        loans
    }

    fn spawn_claim_call(&mut self, call: impl Future<Output = Done> + Send + 'static) {
        self.spawn_upkeep(async { Finished::Caches(Box::new(call.await)) });
    }
}

async fn inspect(cluster: Cluster, namespace: Arc<str>, runner: RunnerName) -> Done {
    let failures = cluster.volume_failures(&namespace, &runner).await.unwrap_or_else(|error| {
        tracing::warn!(%runner, %error, "cannot read the events of a pod that may be waiting for its cache");
        Vec::new()
    });
    Done::Inspected(runner, failures)
}
