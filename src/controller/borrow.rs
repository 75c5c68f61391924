//! Gets a new runner its claims. Whatever goes wrong here, the runner starts, at worst with an empty cache.

use super::execute::Executor;
use crate::{
    cluster::{
        self,
        pod::{Loans, Owner},
    },
    crd::{Cache, Pool},
    model::{ClaimFacts, ClaimName, ClaimNews, Reason, RunnerName, Trouble},
    scaling::plan::Loan,
};

/// What a launch has done about its loans.
pub(super) struct Borrowed {
    pub news: Vec<ClaimNews>,
    /// The claims that its pod names, if that may exist.
    pub named: Vec<ClaimName>,
}

impl Borrowed {
    /// Until a call says otherwise, so that a launch that ends early still gives its loans back.
    pub fn nothing_yet(loans: &[Loan]) -> Self {
        let news = loans.iter().filter_map(|loan| loan.reuse.clone()).map(ClaimNews::Unanswered).collect();
        Self { news, named: Vec::new() }
    }
}

impl Executor {
    pub(super) async fn borrow(
        &self,
        (pool, owner): (&Pool, &Owner),
        runner: &RunnerName,
        loans: &[Loan],
    ) -> (Loans, Vec<ClaimNews>) {
        let (cluster, clock) = (&self.context.cluster, self.context.clock);
        let (mut claims, mut all_news) = (Loans::new(), Vec::new());
        for (cache, loan) in pool.caches.iter().zip(loans) {
            let mut hear = |news: ClaimNews| {
                let lent = matches!(&news, ClaimNews::Is(claim) if claim.borrower.as_ref() == Some(runner));
                if let (ClaimNews::Is(claim), true) = (&news, lent) {
                    claims.insert(cache.name.clone(), claim.name.clone());
                }
                all_news.push(news);
                lent
            };
            if let Some(name) = &loan.reuse {
                let lend = async { cluster.lend_claim(&self.namespace, cache, name, runner, clock.now()).await };
                if hear(news(name, self.launch_write(lend).await)) {
                    continue;
                }
            }
            if loan.may_create {
                let name = ClaimName::first_lent_to(runner, &pool.key.name, &cache.name);
                let create =
                    async { cluster.create_claim((&pool.key, owner), cache, &name, runner, clock.now()).await };
                hear(match self.launch_write(create).await {
                    Err(error) if !error.is_passing() => refused(cache, &error),
                    created => news(&name, created),
                });
            }
        }
        (claims, all_news)
    }
}

pub(super) fn news(name: &ClaimName, changed: Result<Option<ClaimFacts>, cluster::Error>) -> ClaimNews {
    match changed {
        Ok(Some(claim)) => ClaimNews::Is(claim),
        Ok(None) => ClaimNews::Gone(name.clone()),
        Err(error) => {
            tracing::warn!(claim = %name, %error, "cannot write a cache's claim");
            ClaimNews::Unanswered(name.clone())
        }
    }
}

fn refused(cache: &Cache, error: &cluster::Error) -> ClaimNews {
    let fix = match error.code() {
        Some(400 | 422) => "mend the field of the cache's `claim` that it names",
        _ => "raise the namespace's storage quota, or grant the controller the rules for caches",
    };
    let message = format!("jobs run without the cache `{}`, whose claim was refused: {error}", cache.name);
    ClaimNews::NotCreated { cache: cache.name.clone(), trouble: Trouble::new(Reason::VolumeUnavailable, message, fix) }
}
