//! What a pool's spec must pass before it takes effect: its risks are judged, its runners' ServiceAccount exists, and a
//! dry run of its pod is accepted. If the pod fails, the last good one serves in its place.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    Finished, PoolReconciler,
    audience::{self, AudienceCheck},
    last_good::{self, LastGood},
    rollout::Candidate,
    safeguards::Judged,
};
use crate::{
    cluster::{
        Cluster,
        pod::{self, CachePvcs, Owner},
    },
    controller::desired::PoolObject,
    crd::{DefaultRequests, Hooks, Pool},
    model::{Diagnostic, Monotonic, Reason, RunnerName},
    risks::{NodeAccess, Verdict},
    scaling::{PeriodicCheck, Reply},
};

/// How long the pool waits for an answer before it reports itself not ready. An ordinary edit is answered sooner.
pub(super) const ANSWER_WAIT: Duration = Duration::from_secs(2);
pub(super) const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const JOB_POD_INTERVAL: Duration = Duration::from_mins(1);
const SERVICE_ACCOUNT_INTERVAL: Duration = Duration::from_mins(1);

type CheckResult = Result<(), Diagnostic>;
/// The container mode.
type ServiceAccountKey = &'static str;

#[derive(Default)]
pub(super) struct Preflight {
    service_account: PeriodicCheck<ServiceAccountKey, CheckResult>,
    /// Keyed by the pool's revision.
    dry_run: PeriodicCheck<Arc<str>, CheckResult>,
    /// The same, for the pod that the container hooks would make.
    job_pod: PeriodicCheck<Arc<str>, CheckResult>,
    pub audience: AudienceCheck,
    /// Keyed by the pool's revision.
    pub node_access: PeriodicCheck<Arc<str>, Result<NodeAccess, Diagnostic>>,
    pub default_requests: PeriodicCheck<(), DefaultRequests>,
    /// Pools as they were written, and with their safeguards. They are kept so that a reconcile need not copy them.
    pub safeguarded: Vec<(Arc<Pool>, Arc<Pool>)>,
    pub last_good: LastGood,
    pub candidate: Option<Candidate>,
    /// The RunnerPool that the spec in effect and the candidate were made from.
    pub judged: Option<Arc<PoolObject>>,
    pub risks: Verdict,
    pub open_to_public: bool,
    /// Why the current spec cannot take effect.
    pub blocker: Option<Diagnostic>,
}

pub(super) enum Done {
    ServiceAccount(Reply<ServiceAccountKey, CheckResult>),
    DryRun(Reply<Arc<str>, CheckResult>),
    JobPod(Reply<Arc<str>, CheckResult>),
    Audience(Reply<String, audience::Answer>),
    NodeAccess(Reply<Arc<str>, Result<NodeAccess, Diagnostic>>),
    DefaultRequests(Reply<(), DefaultRequests>),
    LastGood(last_good::Done),
}

impl Preflight {
    pub fn finish(&mut self, done: Done, now: Monotonic) {
        match done {
            Done::ServiceAccount(reply) => self.service_account.finish(reply, now),
            Done::DryRun(reply) => self.dry_run.finish(reply, now),
            Done::JobPod(reply) => self.job_pod.finish(reply, now),
            Done::Audience(reply) => self.audience.check.finish(reply, now),
            Done::NodeAccess(reply) => self.node_access.finish(reply, now),
            Done::DefaultRequests(reply) => self.default_requests.finish(reply, now),
            Done::LastGood(done) => self.last_good.finish(done, now),
        }
    }

    /// Whether a check has only just been sent.
    pub fn answer_is_imminent(&self, now: Monotonic) -> bool {
        let waited = [
            self.service_account.unanswered_for(now),
            self.dry_run.unanswered_for(now),
            self.job_pod.unanswered_for(now),
            self.audience.check.unanswered_for(now),
            self.node_access.unanswered_for(now),
            self.default_requests.unanswered_for(now),
        ];
        self.blocker.as_ref().is_some_and(|blocker| blocker.reason == Reason::Unknown)
            && (self.last_good.answer_is_imminent(now)
                || waited.into_iter().flatten().any(|waited| waited < ANSWER_WAIT))
    }
}

impl PoolReconciler {
    pub(super) fn run_preflight(&mut self, now: Monotonic) {
        self.update_revisions();
        self.preflight.blocker = self.put_spec_into_effect(now).err();
        // Deleting its scale set can take for ever, as when its credential is gone, and must not hold up other pools.
        if self.desired.object.is_none() && !self.state.has_runners() {
            self.checkpoint.wanted.risks.admission.profile = None;
        }
    }

    fn put_spec_into_effect(&mut self, now: Monotonic) -> CheckResult {
        let (Some(object), Some(owner)) = (self.desired.object.clone(), self.owner()) else { return Ok(()) };
        let fallback = self.find_fallback(&object, &owner, now)?;
        let newest = object.pool.as_ref().ok();
        let Some(written) = fallback.as_ref().or(newest) else {
            self.preflight.candidate = None;
            return Ok(());
        };
        let Judged { pool, candidate, mut caches } =
            self.safeguard(written, newest.filter(|_| fallback.is_some()), &owner, now)?;
        // An unsafe pool launches nothing, so it gets no ServiceAccount. Its spec is still needed to explain its jobs.
        let blocker = self.preflight.risks.blocker();
        if blocker.is_none() {
            self.check_service_account(&pool, &owner, now)?;
        }
        self.preflight.candidate = match (candidate, &object.pool) {
            (Some(candidate), _) => Some(match self.check_pod(&candidate, true, &owner, now) {
                Ok(()) => Candidate::Accepted(candidate),
                Err(cause) if cause.reason == Reason::Unknown => Candidate::Checking,
                Err(cause) => Candidate::Rejected(cause),
            }),
            (None, Err(invalid)) => Some(Candidate::Rejected(invalid.clone())),
            (None, Ok(_)) if blocker.is_some() => None,
            (None, Ok(_)) => {
                let checked = self.check_pod(&pool, false, &owner, now);
                self.preflight.candidate = None;
                checked.map(|()| None)?
            }
        };
        let blocker = blocker.or_else(|| self.check_job_pod(&pool, &owner, now).err());
        newest.into_iter().for_each(|newest| self.set_newest(newest));
        let stored = &mut self.checkpoint.wanted.risks;
        let profile = object.profile.as_ref();
        if blocker.is_none() && !self.desired.is_blocked() && stored.admission.profile.as_ref() != profile {
            stored.admission.profile = profile.cloned();
        }
        stored.admission.stopped_for = self.preflight.risks.blocking().map(|found| found.risk).collect();
        let is_paused = pool.safeguards.withholds_caches || (blocker.is_some() && !pool.caches.is_empty());
        caches.set_paused(is_paused, self.manager.clock.wall());
        (stored.caches, self.spec, self.preflight.judged) = (caches, Some(pool), Some(object));
        blocker.map_or(Ok(()), Err)
    }

    fn check_service_account(&mut self, pool: &Pool, owner: &Owner, now: Monotonic) -> CheckResult {
        let Some(hooks) = pool.hooks().filter(|_| !pool.template.names_service_account()) else {
            self.preflight.service_account.clear();
            return Ok(());
        };
        let key = hooks.name();
        if self.preflight.service_account.start_if_due(&key, now) {
            let (cluster, namespace) = (self.manager.cluster.clone(), self.key.namespace.clone());
            let (owner, hooks) = (owner.clone(), hooks.clone());
            self.spawn(async move {
                let answer = ensure_service_account(&cluster, &namespace, &owner, &hooks).await;
                Finished::Preflight(Done::ServiceAccount(Reply(key, answer)))
            });
        }
        self.preflight.service_account.answer(&key).cloned().unwrap_or_else(|| Err(unanswered()))
    }

    /// It is repeated, because a quota can be added at any time and only the job's own log would show the refusal.
    fn check_job_pod(&mut self, pool: &Arc<Pool>, owner: &Owner, now: Monotonic) -> CheckResult {
        if pool.hooks().is_none() {
            self.preflight.job_pod.clear();
        } else if self.preflight.job_pod.start_if_due(&pool.revision, now) {
            let (cluster, pool, manifest) = (self.manager.cluster.clone(), pool.clone(), sample_pod(pool, owner));
            self.spawn(async move {
                let answer = cluster.job_pod_refusal(&pool, &manifest).await.ok().map(|refusal| match refusal {
                    Some(refusal) => (Err(refusal), RETRY_INTERVAL),
                    None => (Ok(()), JOB_POD_INTERVAL),
                });
                Finished::Preflight(Done::JobPod(Reply(pool.revision.clone(), answer)))
            });
        }
        let Preflight { job_pod, candidate, .. } = &self.preflight;
        match job_pod.answer(&pool.revision) {
            // A stopped pool starts no trial runner, so an edit that mends its job pod must take effect without one.
            Some(Err(_)) if matches!(candidate, Some(Candidate::Accepted(_))) => {
                let revisions = &mut self.checkpoint.wanted.revisions;
                revisions.retired = revisions.last_good.clone();
                Err(unanswered())
            }
            Some(answer) => answer.clone(),
            None if job_pod.unanswered_for(now).is_some_and(|waited| waited < ANSWER_WAIT) => Err(unanswered()),
            None => Ok(()),
        }
    }

    /// A pool needs no dry run if it has no runner to lose and no unknown field. Its first launch shows the same.
    fn check_pod(&mut self, pool: &Arc<Pool>, is_candidate: bool, owner: &Owner, now: Monotonic) -> CheckResult {
        // After a restart, the candidate's runners show that it was accepted.
        let in_effect = self.spec.iter().chain(self.candidate()).any(|valid| valid.revision == pool.revision)
            || (is_candidate && self.preflight.candidate.is_none() && self.state.has_revision(&pool.revision));
        let needs_dry_run = || {
            is_candidate
                || self.preflight.dry_run.answer(&pool.revision).is_some()
                || pool.template.has_unknown_fields()
                || self.state.has_other_revision(&pool.revision)
        };
        if in_effect || !needs_dry_run() {
            self.preflight.dry_run.clear();
            return Ok(());
        }
        if self.preflight.dry_run.start_if_due(&pool.revision, now) {
            let (cluster, pool, manifest) = (self.manager.cluster.clone(), pool.clone(), sample_pod(pool, owner));
            self.spawn(async move {
                let answer = dry_run(&cluster, &pool, &manifest).await;
                Finished::Preflight(Done::DryRun(Reply(pool.revision.clone(), answer)))
            });
        }
        self.preflight.dry_run.answer(&pool.revision).cloned().unwrap_or_else(|| Err(unanswered()))
    }
}

pub(super) fn unanswered() -> Diagnostic {
    Diagnostic::new(
        Reason::Unknown,
        "checking the pool's settings with the API server and GitHub",
        "wait a few seconds",
    )
}

async fn ensure_service_account(
    cluster: &Cluster,
    namespace: &str,
    owner: &Owner,
    hooks: &Hooks,
) -> Option<(CheckResult, Duration)> {
    match cluster.ensure_service_account(namespace, owner, hooks).await {
        Ok(()) => Some((Ok(()), SERVICE_ACCOUNT_INTERVAL)),
        Err(error) if error.is_transient() => None,
        Err(error) => {
            let diagnostic = Diagnostic::new(
                Reason::PodRefused,
                format!("cannot create the ServiceAccount that the {} mode needs: {error}", hooks.name()),
                "grant the controller the RBAC permissions for the Kubernetes modes in this namespace, \
                 or name a ServiceAccount of your own in spec.template.spec.serviceAccountName",
            );
            Some((Err(diagnostic), RETRY_INTERVAL))
        }
    }
}

/// A refusal may quote the name. With a new one, each retry would rewrite the status and log it again.
fn sample_pod(pool: &Pool, owner: &Owner) -> Value {
    let name = RunnerName::fresh(&pool.key.name, &owner.id, &mut fastrand::Rng::with_seed(0));
    pod::build(pool, &name, owner, &CachePvcs::new())
}

async fn dry_run(cluster: &Cluster, pool: &Pool, manifest: &Value) -> Option<(CheckResult, Duration)> {
    let result = match cluster.dry_run_pod(&pool.key.namespace, manifest).await {
        Ok(()) => Ok(()),
        Err(error) if error.code().is_none_or(|code| code == 429) => return None,
        Err(error) => {
            // A full quota or an admission webhook that is down says nothing against the edit. Launches report those.
            let diagnostic = error.for_pod(pool);
            let is_forbidden = error.code() == Some(403) && !error.is_over_quota();
            let is_final = diagnostic.reason == Reason::InvalidPool || is_forbidden || error.is_admission_denial();
            if is_final { Err(diagnostic) } else { Ok(()) }
        }
    };
    let result = match result {
        Ok(()) => cluster.job_pod_refusal(pool, manifest).await.ok()?.map_or(Ok(()), Err),
        refused => refused,
    };
    Some((result, RETRY_INTERVAL))
}
