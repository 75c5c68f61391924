//! Gets a new runner its claims. Whatever goes wrong here, the runner starts, at worst with an empty cache.

use super::execute::Executor;
use crate::{
    cluster::{
        self,
        pod::{CachePvcs, Owner},
    },
    crd::{Cache, Pool},
    model::{Diagnostic, PvcFacts, PvcName, PvcUpdate, Reason, RunnerName},
    scaling::plan::Loan,
};

/// What a launch has done about its loans.
pub(super) struct Borrowed {
    pub news: Vec<PvcUpdate>,
    /// The claims that its pod names, if that may exist.
    pub named: Vec<PvcName>,
}

impl Borrowed {
    /// Until a call says otherwise, so that a launch that ends early still gives its loans back.
    pub fn nothing_yet(loans: &[Loan]) -> Self {
        let news = loans.iter().filter_map(|loan| loan.reuse.clone()).map(PvcUpdate::Unanswered).collect();
        Self { news, named: Vec::new() }
    }
}

impl Executor {
    pub(super) async fn borrow(
        &self,
        (pool, owner): (&Pool, &Owner),
        runner: &RunnerName,
        loans: &[Loan],
    ) -> (CachePvcs, Vec<PvcUpdate>) {
        let (cluster, clock) = (&self.context.cluster, self.context.clock);
        let (mut claims, mut all_news) = (CachePvcs::new(), Vec::new());
        for (cache, loan) in pool.caches.iter().zip(loans) {
            let mut hear = |news: PvcUpdate| {
                let lent = matches!(&news, PvcUpdate::Is(claim) if claim.assigned_to.as_ref() == Some(runner));
                if let (PvcUpdate::Is(claim), true) = (&news, lent) {
                    claims.insert(cache.name.clone(), claim.name.clone());
                }
                all_news.push(news);
                lent
            };
            if let Some(name) = &loan.reuse {
                let lend = async { cluster.assign_pvc(&self.namespace, cache, name, runner, clock.wall()).await };
                if hear(news(name, self.launch_write(lend).await)) {
                    continue;
                }
            }
            if loan.may_create {
                let name = PvcName::for_first_user(runner, &pool.key.name, &cache.name);
                let create = async { cluster.create_pvc((&pool.key, owner), cache, &name, runner, clock.wall()).await };
                hear(match self.launch_write(create).await {
                    Err(error) if !error.is_transient() => refused(cache, &error),
                    created => news(&name, created),
                });
            }
        }
        (claims, all_news)
    }
}

pub(super) fn news(name: &PvcName, changed: Result<Option<PvcFacts>, cluster::Error>) -> PvcUpdate {
    match changed {
        Ok(Some(claim)) => PvcUpdate::Is(claim),
        Ok(None) => PvcUpdate::Gone(name.clone()),
        Err(error) => {
            tracing::warn!(claim = %name, %error, "cannot write a cache's claim");
            PvcUpdate::Unanswered(name.clone())
        }
    }
}

fn refused(cache: &Cache, error: &cluster::Error) -> PvcUpdate {
    let fix = match error.code() {
        Some(400 | 422) => "mend the field of the cache's `claim` that it names",
        _ => "raise the namespace's storage quota, or grant the controller the rules for caches",
    };
    let message = format!("jobs run without the cache `{}`, whose claim was refused: {error}", cache.name);
    PvcUpdate::NotCreated {
        cache: cache.name.clone(),
        diagnostic: Diagnostic::new(Reason::VolumeUnavailable, message, fix),
    }
}
