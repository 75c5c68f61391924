//! What must hold before a pool's settings take effect: its runners' account exists, and the API server accepts its pod.
//!
//! Until then no idle runner is replaced, so a bad edit costs none.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Finished, PoolLoop};
use crate::{
    cluster::{
        self, Cluster,
        pod::{self, CachePvcs, Owner},
    },
    controller::recurring::{Recurring, Reply},
    crd::{Hooks, Pool},
    model::{Diagnostic, Reason, RunnerName},
};

/// Passes wait this long for a verdict, so that an edit does not show as a pause in intake.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_REFUSED: Duration = Duration::from_secs(10);
const CHECK_ACCOUNT: Duration = Duration::from_mins(1);

type Verdict = Result<(), Diagnostic>;
/// The record's uid and the mode.
type AccountKey = (String, &'static str);

#[derive(Default)]
pub(super) struct Preflight {
    account: Recurring<AccountKey, Verdict>,
    /// By the pool's revision.
    trial: Recurring<Arc<str>, Verdict>,
    /// Why the pool as it stands cannot take effect.
    pub obstacle: Option<Diagnostic>,
}

pub(super) enum Checked {
    Account(Reply<AccountKey, Verdict>),
    Trial(Reply<Arc<str>, Verdict>),
}

impl Preflight {
    pub fn finish(&mut self, checked: Checked, now: Timestamp) {
        match checked {
            Checked::Account(reply) => self.account.finish(reply, now),
            Checked::Trial(reply) => self.trial.finish(reply, now),
        }
    }

    /// Whether a verdict should come any moment.
    pub fn is_imminent(&self, now: Timestamp) -> bool {
        let waited = self.account.unanswered_for(now).or(self.trial.unanswered_for(now));
        self.obstacle.is_some() && waited.is_some_and(|waited| waited < PATIENCE)
    }
}

impl PoolLoop {
    /// Puts the pool as it stands into effect, once it has passed.
    pub(super) fn admit(&mut self, now: Timestamp) {
        self.preflight.obstacle = None;
        let (Some(pool), Ok(owner)) = (self.orders.pool().cloned(), self.keeper.owner()) else { return };
        match self.check_account(&pool, &owner, now).and_then(|()| self.dry_run_pod(&pool, &owner, now)) {
            Ok(()) => self.last_valid = Some(pool),
            Err(diagnostic) => self.preflight.obstacle = Some(diagnostic),
        }
    }

    fn check_account(&mut self, pool: &Pool, owner: &Owner, now: Timestamp) -> Verdict {
        let Some(hooks) = pool.hooks().filter(|_| !pool.template.names_service_account()) else {
            self.preflight.account.drop_subject();
            return Ok(());
        };
        let key = (owner.uid.clone(), hooks.name());
        if self.preflight.account.start(&key, now) {
            let (cluster, namespace) = (self.context.cluster.clone(), self.key.namespace.clone());
            let (key, owner, hooks) = (key.clone(), owner.clone(), hooks.clone());
            self.spawn(async move {
                let answer = ensure_service_account(&cluster, &namespace, &owner, &hooks).await;
                Finished::Preflight(Checked::Account(Reply(key, answer)))
            });
        }
        self.preflight.account.answer(&key).cloned().unwrap_or_else(unanswered)
    }

    /// A pool with nothing to lose and no field in doubt needs no trial: its first launch is one.
    fn dry_run_pod(&mut self, pool: &Arc<Pool>, owner: &Owner, now: Timestamp) -> Verdict {
        let in_effect = self.last_valid.as_ref().is_some_and(|valid| valid.revision == pool.revision);
        let needs_trial = || {
            self.preflight.trial.answer(&pool.revision).is_some()
                || pool.template.has_unknown_fields()
                || self.seen.has_other_revision(&pool.revision)
        };
        if in_effect || !needs_trial() {
            self.preflight.trial.drop_subject();
            return Ok(());
        }
        if self.preflight.trial.start(&pool.revision, now) {
            let name = RunnerName::fresh(&pool.key.name, &owner.id, &mut self.names);
            let (cluster, pool, owner) = (self.context.cluster.clone(), pool.clone(), owner.clone());
            self.spawn(async move {
                let answer = dry_run(&cluster, &pool, &name, &owner).await;
                Finished::Preflight(Checked::Trial(Reply(pool.revision.clone(), answer)))
            });
        }
        self.preflight.trial.answer(&pool.revision).cloned().unwrap_or_else(unanswered)
    }
}

fn unanswered() -> Verdict {
    Err(Diagnostic::new(Reason::Unknown, "checking the pool's settings with the API server", "wait a few seconds"))
}

async fn ensure_service_account(
    cluster: &Cluster,
    namespace: &str,
    owner: &Owner,
    hooks: &Hooks,
) -> Option<(Verdict, Duration)> {
    match cluster.ensure_service_account(namespace, owner, hooks).await {
        Ok(()) => Some((Ok(()), CHECK_ACCOUNT)),
        Err(error) if error.is_transient() => None,
        Err(error) => {
            let diagnostic = Diagnostic::new(
                Reason::PodRefused,
                format!("cannot make the service account that the {} mode needs: {error}", hooks.name()),
                "grant the controller the rules for the Kubernetes modes in this namespace, \
                 or name an account of your own in spec.template.spec.serviceAccountName",
            );
            Some((Err(diagnostic), RETRY_REFUSED))
        }
    }
}

async fn dry_run(cluster: &Cluster, pool: &Pool, name: &RunnerName, owner: &Owner) -> Option<(Verdict, Duration)> {
    let manifest = pod::build(pool, name, owner, &CachePvcs::new());
    let verdict = match cluster.dry_run_pod(&pool.key.namespace, &manifest).await {
        Ok(()) => Ok(()),
        Err(error) if error.code().is_none_or(|code| code == 429) => return None,
        Err(error) => {
            // A full quota or a webhook that is down says nothing against the edit. Launches report those.
            let diagnostic = error.for_pod(pool);
            let is_forbidden = error.code() == Some(403) && !is_for_lack_of_quota(&error);
            let is_final = diagnostic.reason == Reason::InvalidPool || is_forbidden || error.is_by_policy();
            if is_final { Err(diagnostic) } else { Ok(()) }
        }
    };
    Some((verdict, RETRY_REFUSED))
}

/// Unlike "failed quota", which means that the pod lacks a request or a limit.
fn is_for_lack_of_quota(error: &cluster::Error) -> bool {
    let message = error.to_string();
    message.contains("exceeded quota") || message.contains("status unknown for quota")
}
