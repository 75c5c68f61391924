//! Carries out a plan's actions, and turns their results into events. It decides nothing.

mod hooks;
mod launch;
mod output;
mod pvc;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::Manager;
use crate::{
    cluster::{
        self,
        pod::{self, Owner, Protection},
    },
    crd::Pool,
    github::{self, ScopeClient},
    model::{
        Diagnostic, JobEvent, JobId, JobRef, JobState, PoolId, Reason, Removal, Repository, RunnerId, RunnerName,
        elapsed, later,
    },
    scaling::{CheckError, JOB_CHECK_TIMEOUT, JobCheck, Outcome, PodWrite, RetireReason, RunnerAction},
};

/// One pool's limits on calls in flight. They are lower than the limits for all pools together, so that one pool's
/// burst or clean-up leaves room for the others.
pub(super) struct PoolPermits {
    launch_writes: Semaphore,
    other_kubernetes_calls: Semaphore,
    github_calls: Semaphore,
    output_reads: Semaphore,
    /// Held while a pod is marked busy or deleted, or waits for that. A launch goes ahead only while one is free, since
    /// launches have more calls in flight and would otherwise leave ever more unprotected or finished pods behind.
    backlog: Semaphore,
}

impl Default for PoolPermits {
    fn default() -> Self {
        Self {
            launch_writes: Semaphore::new(64),
            other_kubernetes_calls: Semaphore::new(12),
            github_calls: Semaphore::new(12),
            output_reads: Semaphore::new(8),
            backlog: Semaphore::new(512),
        }
    }
}

/// What the actions of one plan share.
pub(super) struct Executor {
    pub manager: Arc<Manager>,
    pub namespace: Arc<str>,
    pub pool_id: PoolId,
    /// `None` if the pool has never had a valid spec.
    pub pool: Option<Arc<Pool>>,
    /// The pool with the revision that is being rolled out, if there is one.
    pub candidate: Option<Arc<Pool>>,
    /// The runners in this plan that were built from another revision than `pool`.
    pub outdated: BTreeSet<RunnerName>,
    pub owner: Option<Owner>,
    /// `None` while the pool may not use its credential.
    pub github: Option<ScopeClient>,
    pub permits: Arc<PoolPermits>,
}

impl Executor {
    /// Thousands of actions can wait for their turn, so the large future of a call is made only when that has come.
    pub async fn runner_action(&self, name: &RunnerName, action: RunnerAction) -> Outcome {
        let _pending = match action {
            RunnerAction::MarkBusy { .. } | RunnerAction::DeletePod { .. } => self.permits.backlog.acquire().await.ok(),
            _ => None,
        };
        match action {
            RunnerAction::FindRegistration | RunnerAction::CheckJob(..) | RunnerAction::Deregister { .. } => {
                let permit = self.permits.github_calls.acquire().await.ok();
                Box::pin(self.call(name, action, permit)).await
            }
            _ => self.limited(async { Box::pin(self.call(name, action, None)).await }).await,
        }
    }

    async fn call(
        &self,
        name: &RunnerName,
        action: RunnerAction,
        github_permit: Option<SemaphorePermit<'_>>,
    ) -> Outcome {
        let (cluster, namespace) = (&self.manager.cluster, &*self.namespace);
        match action {
            RunnerAction::FindSecret => Outcome::SecretFound(
                self.attempt(name, "look for its Secret", cluster.has_secret(namespace, name)).await,
            ),
            RunnerAction::FindRegistration => Outcome::RegistrationFound(self.is_registered(name).await),
            RunnerAction::WakePod => {
                let patch = pod::wake_patch();
                let woken = self.attempt(name, "wake its pod", cluster.patch_pod(namespace, name, &patch)).await;
                Outcome::PodWritten(woken.map(|_| PodWrite::Woken))
            }
            RunnerAction::MarkBusy { id, job } => {
                let marked = self.attempt(name, "mark its pod busy", self.mark_busy(name, id, &job)).await;
                if marked.is_some() {
                    let repository = job.repository.as_ref().map(tracing::field::display);
                    tracing::info!(runner = %name, repository, job = job.name.as_deref(), "a runner took a job");
                }
                marked.map_or(Outcome::PodWritten(None), |refused| Outcome::Marked {
                    write: PodWrite::marking(&job),
                    refused,
                })
            }
            RunnerAction::FindPod => {
                let found = self.attempt(name, "look for its pod", cluster.find_pod(namespace, name)).await;
                Outcome::PodFound(found.map(|pod| pod.map(Box::new)))
            }
            RunnerAction::SetOwners => {
                Outcome::OwnersSet(self.attempt(name, "set its pod's owners", self.set_owners(name)).await)
            }
            RunnerAction::CheckJob(repository, id) => Outcome::JobChecked(self.runs_job(name, &repository, id).await),
            RunnerAction::Deregister { id, reason, read_output } => {
                let answer = self.deregister(name, id, reason).await;
                drop(github_permit);
                match (answer, read_output) {
                    (Some(Removal::Removed), Some(container)) => {
                        let removed_at = self.manager.clock.now();
                        Outcome::DeregisteredWithOutput(removed_at, self.read_output(name, &container).await)
                    }
                    (answer, _) => Outcome::Deregistered(answer),
                }
            }
            RunnerAction::DeletePod { uid } => {
                let deleted =
                    self.attempt(name, "delete its pod", cluster.delete_pod(namespace, name, uid.as_deref())).await;
                if deleted.is_some() {
                    tracing::info!(runner = %name, "deleted a runner's pod");
                }
                Outcome::PodWritten(deleted.map(|()| PodWrite::Deleted))
            }
        }
    }

    /// Asks GitHub what state a job is in, and gives the answer to the job index.
    pub async fn check_job(&self, check: JobCheck) {
        let answer = match &self.github {
            Some(github) => self.get_job(github, &check).await.map_err(|error| {
                let (job, repository, diagnostic) = (check.id.0, &check.repository, error.diagnostic());
                tracing::warn!(job, %repository, "cannot check a job, so it counts as waiting: {diagnostic}");
                let is_refused = error.is_not_found() || diagnostic.reason == Reason::CredentialsRejected;
                if is_refused { CheckError::Refused } else { CheckError::Failed }
            }),
            None => Err(CheckError::Failed),
        };
        self.manager.jobs.with(|index| index.checked(&check, answer, self.manager.clock.now()));
    }

    async fn mark_busy(
        &self,
        name: &RunnerName,
        id: Option<RunnerId>,
        job: &JobRef,
    ) -> Result<Option<Diagnostic>, cluster::Error> {
        let (cluster, namespace) = (&self.manager.cluster, &*self.namespace);
        // A pod keeps the annotations of the template that it was built from, so after an edit they must be read.
        let protection = match self.pool.as_ref().filter(|_| !self.outdated.contains(name)) {
            Some(pool) => Protection::of_template(pool.template.json()),
            None => Protection::of_runner(&cluster.pod_metadata(namespace, name).await?.unwrap_or_default()),
        };
        cluster.protect_pod((namespace, name), &protection, &pod::busy_patch(&protection, id, job)).await
    }

    /// The inner error is a refusal, which repeating the call would not change.
    async fn set_owners(&self, name: &RunnerName) -> Result<Result<(), Diagnostic>, cluster::Error> {
        let Some(owner) = &self.owner else { return Ok(Ok(())) };
        match self.manager.cluster.adopt_pod(&self.namespace, name, owner).await {
            Err(error) if error.is_transient() => Err(error),
            answered => Ok(answered.map_err(|error| error.for_owners())),
        }
    }

    /// GitHub can take a job back and give it to another runner, so the job's runner is compared too.
    async fn runs_job(&self, name: &RunnerName, repository: &Repository, id: JobId) -> Option<bool> {
        let log = |error: &github::Error| tracing::debug!(runner = %name, "cannot check a runner's job: {error}");
        let event = self.github.as_ref()?.job(repository, id).await.inspect_err(log).ok()?;
        Some(event.state == JobState::Running && event.runner.is_none_or(|(runner, _)| runner == *name))
    }

    async fn get_job(&self, github: &ScopeClient, check: &JobCheck) -> Result<JobEvent, github::Error> {
        let clock = self.manager.clock;
        let deadline = later(clock.now(), JOB_CHECK_TIMEOUT);
        loop {
            let answer = github.job(&check.repository, check.id).await;
            match answer.as_ref().err().and_then(github::Error::retry_at) {
                Some(retry_at) if clock.now() < deadline => {
                    tokio::time::sleep(elapsed(clock.now(), retry_at.min(deadline)).max(Duration::from_secs(1))).await;
                }
                _ => return answer,
            }
        }
    }

    async fn is_registered(&self, name: &RunnerName) -> Option<bool> {
        let found = self.github.as_ref()?.find_runner(name).await;
        let log =
            |error: &github::Error| tracing::warn!(runner = %name, "cannot look a runner up: {}", error.diagnostic());
        found.inspect_err(log).ok().map(|id| id.is_some())
    }

    async fn deregister(&self, name: &RunnerName, id: Option<RunnerId>, why: RetireReason) -> Option<Removal> {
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

    /// Logs a failure. A later plan repeats the action.
    async fn attempt<T>(
        &self,
        name: &RunnerName,
        what: &str,
        call: impl Future<Output = Result<T, cluster::Error>>,
    ) -> Option<T> {
        call.await.inspect_err(|error| tracing::warn!(runner = %name, %error, "cannot {what}; trying again")).ok()
    }

    /// Waits for permits to make a call to Kubernetes that is not part of a launch.
    async fn limited<T>(&self, call: impl Future<Output = T>) -> T {
        let _pools_permit = self.permits.other_kubernetes_calls.acquire().await;
        let _permit = self.manager.other_kubernetes_calls.acquire().await;
        call.await
    }
}
