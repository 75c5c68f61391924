//! What is amiss with a pool that still runs jobs: its caches, its runners' version, and their protection from drains.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Finished, PoolLoop};
use crate::{
    cluster::pod::STOCK_IMAGE,
    controller::recurring::{Recurring, Reply},
    crd::Pool,
    model::{Diagnostic, Reason, later},
};

const CHECK_BUDGET: Duration = Duration::from_mins(5);
const RETRY_BUDGET: Duration = Duration::from_secs(30);
/// The client keeps GitHub's answer for longer.
const CHECK_VERSION: Duration = Duration::from_hours(1);
const RETRY_VERSION: Duration = Duration::from_mins(10);
/// GitHub allows about this long between a release and the upgrade to it.
const NEAR: Duration = Duration::from_hours(30 * 24);

#[derive(Default)]
pub(super) struct Warnings {
    /// By the record's uid.
    budget: Recurring<String, Result<(), Diagnostic>>,
    /// By version.
    retirement: Recurring<Arc<str>, Option<Timestamp>>,
    pub current: Vec<Diagnostic>,
}

pub(super) enum Done {
    Budget(Reply<String, Result<(), Diagnostic>>),
    Retirement(Arc<str>, Option<Option<Timestamp>>),
}

impl Warnings {
    pub fn finish(&mut self, done: Done, now: Timestamp) {
        match done {
            Done::Budget(reply) => self.budget.finish(reply, now),
            Done::Retirement(version, date) => {
                let earlier = || (self.retirement.answer(&version).copied().flatten(), RETRY_VERSION);
                let answer = date.map_or_else(earlier, |date| (date, CHECK_VERSION));
                self.retirement.finish(Reply(version, Some(answer)), now);
            }
        }
    }
}

impl PoolLoop {
    pub(super) fn keep_warnings(&mut self, now: Timestamp) {
        if self.orders.declared.is_none() {
            return;
        }
        let pool = self.last_valid.clone();
        let caches = pool.as_ref().and_then(|pool| self.caches.diagnostic(&pool.caches, now));
        let version = pool.and_then(|pool| self.check_version(&pool, now));
        let warnings: Vec<_> = [caches, version, self.keep_budget(now)].into_iter().flatten().collect();
        for warning in warnings.iter().filter(|warning| !self.warnings.current.contains(warning)) {
            tracing::warn!(reason = %warning.reason, "the pool needs attention: {warning}");
        }
        self.warnings.current = warnings;
    }

    fn keep_budget(&mut self, now: Timestamp) -> Option<Diagnostic> {
        let owner = self.keeper.owner().ok()?;
        if self.warnings.budget.start(&owner.uid, now) {
            let (cluster, namespace, owner) = (self.context.cluster.clone(), self.key.namespace.clone(), owner.clone());
            let context = self.context.clone();
            self.spawn(async move {
                let _turn = context.budget_writes.acquire().await;
                let answer = match cluster.ensure_pdb(&namespace, &owner).await {
                    Ok(()) => Some((Ok(()), CHECK_BUDGET)),
                    Err(error) if error.is_transient() || error.code() == Some(404) => None,
                    Err(error) => Some((Err(unprotected(&error.to_string())), RETRY_BUDGET)),
                };
                Finished::Warnings(Done::Budget(Reply(owner.uid, answer)))
            });
        }
        self.warnings.budget.answer(&owner.uid)?.clone().err()
    }

    fn check_version(&mut self, pool: &Pool, now: Timestamp) -> Option<Diagnostic> {
        let version = self.seen.runner_version().cloned().or_else(|| pinned_version(pool))?;
        if let Some(github) = self.link.client().cloned()
            && self.warnings.retirement.start(&version, now)
        {
            let version = version.clone();
            self.spawn(async move {
                let date = github.retirement(&version).await;
                let date = date.inspect_err(|error| tracing::debug!(%version, "no word on its retirement: {error}"));
                Finished::Warnings(Done::Retirement(version, date.ok()))
            });
        }
        let date = (*self.warnings.retirement.answer(&version)?)?;
        (date <= later(self.context.clock.wall(), NEAR)).then(|| {
            Diagnostic::new(
                Reason::RunnerOutdated,
                format!("GitHub's last day for the runner version {version} is {}", date.strftime("%Y-%m-%d")),
                "use a newer runner image; a new push to the same tag is picked up with imagePullPolicy: Always",
            )
        })
    }
}

/// The stock image's tags are runner versions, so a pool that pins one is warned even while it has no runner.
fn pinned_version(pool: &Pool) -> Option<Arc<str>> {
    let tagged = pool.template.runner()["image"].as_str()?.strip_prefix(STOCK_IMAGE.strip_suffix("latest")?)?;
    tagged.split('@').next().map(Into::into)
}

fn unprotected(refusal: &str) -> Diagnostic {
    Diagnostic::new(
        Reason::Unprotected,
        format!("a node's drain can evict busy runners, since their PodDisruptionBudget cannot be kept: {refusal}"),
        "grant the controller the rule for poddisruptionbudgets in this namespace",
    )
}
