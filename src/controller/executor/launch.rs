//! Launches one runner: its cache PVCs, then its pod, then its registration, then its Secret.
//!
//! The pod comes before the registration for three reasons. A refused pod costs no registration. After a crash, the pod
//! shows the name of any registration that may exist. And scheduling overlaps with the call to GitHub.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use tokio::time::Instant;

use super::{Executor, pvc::LaunchPvcs};
use crate::{
    cluster::{self, pod},
    model::{Diagnostic, Reason, RunnerName, later},
    scaling::{Launch, LaunchFailure, LaunchStage, Outcome, PvcEvent},
};

/// If only patches and deletions are slow, jobs must still get their pods.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(15);
const SECRET_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long to wait out a 429 from the API server. It is about as long as a shutdown waits for launches.
const THROTTLE_TIMEOUT: Duration = Duration::from_secs(20);

impl Executor {
    pub async fn launch(&self, launch: &Launch) -> (PvcEvent, Outcome) {
        drop(tokio::time::timeout(BACKLOG_TIMEOUT, self.permits.backlog.acquire()).await);
        let mut pvcs = LaunchPvcs::before_any_call(&launch.pvcs);
        let outcome = match self.try_launch(launch, &mut pvcs).await {
            Ok(launched) => {
                tracing::info!(runner = %launch.name, why = %launch.reason, "launched a runner");
                launched
            }
            // The pool logs the problem once. At a higher level, this would repeat it for every launch of a burst.
            Err(failure) => {
                tracing::debug!(runner = %launch.name, error = failure.diagnostic.message, "a launch failed");
                Outcome::LaunchFailed(failure)
            }
        };
        (PvcEvent::LaunchEnded { runner: launch.name.clone(), updates: pvcs.updates, mounted: pvcs.mounted }, outcome)
    }

    async fn try_launch(&self, launch: &Launch, pvcs: &mut LaunchPvcs) -> Result<Outcome, Box<LaunchFailure>> {
        let name = &launch.name;
        let failure = |stage, diagnostic| LaunchFailure {
            stage,
            diagnostic,
            limit: None,
            is_transient: false,
            retry_at: None,
            pod_may_exist: false,
            registration_may_exist: false,
            secret_may_exist: false,
        };
        let retry_at = |error: &cluster::Error| error.retry_after().map(|wait| later(self.manager.clock.now(), wait));
        // A 429 passes too, but it asks for fewer launches.
        let is_transient = |error: &cluster::Error| error.is_transient() && error.code() != Some(429);
        let pool = if launch.is_new_revision { &self.candidate } else { &self.pool };
        let (Some(pool), Some(owner), Some(github)) = (pool, &self.owner, &self.github) else {
            let not_ready = Diagnostic::new(Reason::Unknown, "the pool is not ready to launch", "wait");
            return Err(failure(LaunchStage::Pod, not_ready).into());
        };
        // During a rate limit the runner could not be registered, and its pod would only make the cluster scale up.
        if let Some((until, diagnostic)) = github.paused() {
            return Err(LaunchFailure { retry_at: Some(until), ..failure(LaunchStage::Credential, diagnostic) }.into());
        }

        if launch.checks_secret {
            let sample = pod::secret(&self.namespace, name, "none", &"none".into());
            let checked = self.launch_write(self.manager.cluster.dry_run_secret(&self.namespace, &sample)).await;
            if let Some(error) = checked.err().filter(|error| !error.is_transient()) {
                return Err(LaunchFailure {
                    limit: error.as_limit(),
                    ..failure(LaunchStage::Credential, error.for_secret())
                }
                .into());
            }
        }

        let (assigned, updates) = self.assign_pvcs(pool, owner, launch).await;
        let mut manifest = pod::build(pool, name, owner, &assigned);
        manifest["metadata"]["annotations"][pod::SCALE_SET_ANNOTATION] = launch.scale_set.to_string().into();
        let created = self.launch_write(self.manager.cluster.create_pod(&self.namespace, &manifest)).await;
        drop(manifest);
        let pod_may_exist = created.as_ref().err().is_none_or(cluster::Error::may_have_happened);
        *pvcs = LaunchPvcs { updates, mounted: assigned.into_values().filter(|_| pod_may_exist).collect() };
        let uid = created.map_err(|error| LaunchFailure {
            limit: error.as_limit(),
            is_transient: is_transient(&error),
            retry_at: retry_at(&error),
            pod_may_exist,
            ..failure(LaunchStage::Pod, error.for_pod(pool))
        })?;

        let registration = github.register(launch.scale_set, name).await.map_err(|error| LaunchFailure {
            is_transient: error.diagnostic().reason == Reason::GitHubUnreachable && error.retry_at().is_none(),
            retry_at: error.retry_at(),
            pod_may_exist: true,
            registration_may_exist: error.may_have_happened(),
            ..failure(LaunchStage::Credential, error.diagnostic())
        })?;

        let secret = pod::secret(&self.namespace, name, &uid, &registration.config);
        self.ensure_secret(name, &secret).await.map_err(|error| LaunchFailure {
            limit: error.as_limit(),
            is_transient: is_transient(&error),
            retry_at: retry_at(&error),
            pod_may_exist: true,
            registration_may_exist: true,
            secret_may_exist: true,
            ..failure(LaunchStage::Credential, error.for_secret())
        })?;
        Ok(Outcome::Launched { id: registration.id, uid: uid.into() })
    }

    /// GitHub gives out a runner's credential only once, so after a lost answer it is worth checking and trying again.
    async fn ensure_secret(&self, name: &RunnerName, secret: &Secret) -> Result<(), cluster::Error> {
        match self.create_secret(secret).await {
            Err(error) if error.may_have_happened() => tokio::time::sleep(SECRET_RETRY_DELAY).await,
            answered => return answered,
        }
        if self.manager.cluster.has_secret(&self.namespace, name).await? {
            return Ok(());
        }
        self.create_secret(secret).await
    }

    /// Waits out a 429. Giving up would cost a registration and three more writes, which would add to the overload.
    async fn create_secret(&self, secret: &Secret) -> Result<(), cluster::Error> {
        let deadline = Instant::now() + THROTTLE_TIMEOUT;
        loop {
            let result = self.launch_write(self.manager.cluster.create_secret(&self.namespace, secret)).await;
            let throttled = result.as_ref().err().filter(|error| error.code() == Some(429));
            match throttled.map(|error| Instant::now() + error.retry_after().unwrap_or(SECRET_RETRY_DELAY)) {
                Some(retry_at) if retry_at <= deadline => tokio::time::sleep_until(retry_at).await,
                _ => return result,
            }
        }
    }

    pub(super) async fn launch_write<T>(&self, write: impl Future<Output = T>) -> T {
        let _pools_permit = self.permits.launch_writes.acquire().await;
        let _permit = self.manager.launch_writes.acquire().await;
        write.await
    }
}
