//! Carries out one action and reports how it ended. It decides nothing.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::sync::Semaphore;

use super::{Context, borrow::Borrowed};
use crate::{
    cluster::{
        self,
        pod::{self, Owner, Protection},
    },
    crd::Pool,
    github::{self, ScopeClient},
    model::{JobEvent, JobRef, Reason, Removal, RunnerId, RunnerName, ScaleSetId, elapsed, later},
    scaling::{
        demand::{JobCheck, NoAnswer},
        plan::{Action, Ending, Loan, Outcome},
    },
};

/// Fewer than all pools may make together, so that one pool's clean-up leaves turns for the others.
pub(super) const POOL_CALLS_AT_ONCE: usize = 12;
/// Likewise, so that a job for a quiet pool does not queue behind another pool's burst.
pub(super) const POOL_LAUNCH_WRITES_AT_ONCE: usize = 64;
const CHECK_PATIENCE: Duration = Duration::from_secs(15);

/// What the actions of one pass share.
pub(super) struct Executor {
    pub context: Arc<Context>,
    pub namespace: Arc<str>,
    /// Absent while the pool is invalid or deleted.
    pub pool: Option<Arc<Pool>>,
    /// Those of the pass's runners that were not built from `pool`.
    pub outdated: BTreeSet<RunnerName>,
    pub owner: Option<Owner>,
    pub scale_set: Option<ScaleSetId>,
    /// Absent while the pool may not use its credential.
    pub github: Option<ScopeClient>,
    pub launch_turns: Arc<Semaphore>,
    pub cluster_turns: Arc<Semaphore>,
    pub github_turns: Arc<Semaphore>,
}

impl Executor {
    /// Only a launch has loans, and it says in `borrowed` what became of them.
    pub async fn execute(&self, name: &RunnerName, action: Action, loans: &[Loan], borrowed: &mut Borrowed) -> Outcome {
        let (cluster, namespace) = (&self.context.cluster, &*self.namespace);
        match action {
            // Boxed, or its size would be paid by each of the thousands of actions that may wait for a turn.
            Action::Launch(purpose) => match Box::pin(self.launch(name, loans, borrowed)).await {
                Ok(launched) => {
                    tracing::info!(runner = %name, why = %purpose, "launched a runner");
                    launched
                }
                // The pool logs its trouble once. Here it would come with every launch of a burst.
                Err(failure) => {
                    tracing::debug!(runner = %name, error = failure.diagnostic.message, "a launch failed");
                    Outcome::LaunchFailed(*failure)
                }
            },
            Action::FindSecret => Outcome::SecretFound(
                self.upkeep(name, "look for its Secret", cluster.has_secret(namespace, name)).await,
            ),
            Action::FindRegistration => Outcome::RegistrationFound(self.is_registered(name).await),
            Action::Wake => {
                let patch = pod::wake_patch();
                Outcome::Woken(
                    self.upkeep(name, "wake its pod", cluster.patch_pod(namespace, name, &patch)).await.is_some(),
                )
            }
            Action::MarkBusy { id, job } => {
                let marked = self.upkeep(name, "mark its pod busy", self.mark_busy(name, id, &job)).await.is_some();
                if marked {
                    let repository = job.repository.as_ref().map(tracing::field::display);
                    tracing::info!(runner = %name, repository, job = job.name.as_deref(), "a runner took a job");
                }
                Outcome::MarkedBusy(marked)
            }
            Action::Deregister { id, why } => Outcome::Deregistered(self.deregister(name, id, why).await),
            Action::DeletePod { uid } => {
                let deleted = self
                    .upkeep(name, "delete its pod", cluster.delete_pod(namespace, name, uid.as_deref()))
                    .await
                    .is_some();
                if deleted {
                    tracing::info!(runner = %name, "deleted a runner's pod");
                }
                Outcome::PodDeleted(deleted)
            }
        }
    }

    /// Asks GitHub what state a job is in, and tells the board.
    pub async fn check(&self, check: JobCheck) {
        let answer = match &self.github {
            Some(github) => self.ask(github, &check).await.map_err(|error| {
                let (job, repository, diagnostic) = (check.id.0, &check.repository, error.diagnostic());
                tracing::warn!(job, %repository, "cannot check a job, so it counts as waiting: {diagnostic}");
                let is_refused = error.is_not_found() || diagnostic.reason == Reason::CredentialsRejected;
                if is_refused { NoAnswer::Refused } else { NoAnswer::Failed }
            }),
            None => Err(NoAnswer::Failed),
        };
        self.context.jobs.with(|board| board.checked(&check, answer, self.context.clock.wall()));
    }

    async fn mark_busy(&self, name: &RunnerName, id: Option<RunnerId>, job: &JobRef) -> Result<(), cluster::Error> {
        let (cluster, namespace) = (&self.context.cluster, &*self.namespace);
        // The pod keeps the annotations of the template that it was built from, and an edit may have come since.
        let protection = match self.pool.as_ref().filter(|_| !self.outdated.contains(name)) {
            Some(pool) => Protection::of_template(pool.template.json()),
            None => Protection::of_runner(&cluster.pod_metadata(namespace, name).await?.unwrap_or_default()),
        };
        cluster.patch_pod(namespace, name, &pod::busy_patch(&protection, id, job)).await
    }

    /// Waits a while for the rate budget. Failing at once would turn every job in doubt into a pod.
    async fn ask(&self, github: &ScopeClient, check: &JobCheck) -> Result<JobEvent, github::Error> {
        let clock = self.context.clock;
        let deadline = later(clock.now(), CHECK_PATIENCE);
        loop {
            let answer = github.job(&check.repository, check.id).await;
            match answer.as_ref().err().and_then(github::Error::retry_at) {
                Some(turn) if clock.now() < deadline => {
                    tokio::time::sleep(elapsed(clock.now(), turn.min(deadline)).max(Duration::from_secs(1))).await;
                }
                _ => return answer,
            }
        }
    }

    async fn is_registered(&self, name: &RunnerName) -> Option<bool> {
        let _turn = self.github_turns.acquire().await;
        let found = self.github.as_ref()?.find_runner(name).await;
        let unanswered =
            |error: &github::Error| tracing::warn!(runner = %name, "cannot look a runner up: {}", error.diagnostic());
        found.inspect_err(unanswered).ok().map(|id| id.is_some())
    }

    async fn deregister(&self, name: &RunnerName, id: Option<RunnerId>, why: Ending) -> Option<Removal> {
        let _turn = self.github_turns.acquire().await;
        match self.github.as_ref()?.deregister(name, id).await {
            Ok(answer) => {
                tracing::info!(runner = %name, %why, %answer, "asked GitHub to release a runner");
                Some(answer)
            }
            Err(error) => {
                tracing::warn!(runner = %name, %why, "cannot deregister a runner; trying again: {}", error.diagnostic());
                None
            }
        }
    }

    async fn upkeep<T>(
        &self,
        name: &RunnerName,
        what: &str,
        call: impl Future<Output = Result<T, cluster::Error>>,
    ) -> Option<T> {
        let _pools_turn = self.cluster_turns.acquire().await;
        let _turn = self.context.upkeep_writes.acquire().await;
        call.await.inspect_err(|error| tracing::warn!(runner = %name, %error, "cannot {what}; trying again")).ok()
    }
}
