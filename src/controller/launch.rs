//! Starting one runner: its claims, the pod, the registration, and then the Secret.
//!
//! The pod precedes the registration as the write-ahead record. A refused pod costs no registration, a crash leaves
//! nothing unnamed, and scheduling overlaps the call to GitHub.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use tokio::time::Instant;

use super::{borrow::Borrowed, execute::Executor};
use crate::{
    cluster::{self, pod},
    model::{Diagnostic, Reason, RunnerName, later},
    scaling::plan::{LaunchFailure, Loan, Outcome, Stage},
};

const SECRET_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Short enough for a launch under way to end within the 30 s of a shutdown.
const THROTTLE_PATIENCE: Duration = Duration::from_secs(20);

impl Executor {
    pub(super) async fn launch(
        &self,
        name: &RunnerName,
        loans: &[Loan],
        borrowed: &mut Borrowed,
    ) -> Result<Outcome, Box<LaunchFailure>> {
        let failure = |stage, diagnostic| LaunchFailure {
            stage,
            diagnostic,
            retry_at: None,
            pod: false,
            registration: false,
            secret: false,
        };
        let refused = |stage, diagnostic, error: &cluster::Error| LaunchFailure {
            retry_at: error.retry_after().map(|wait| later(self.context.clock.wall(), wait)),
            ..failure(stage, diagnostic)
        };
        let (Some(pool), Some(owner), Some(scale_set), Some(github)) =
            (&self.pool, &self.owner, self.scale_set, &self.github)
        else {
            return Err(failure(
                Stage::Pod,
                Diagnostic::new(Reason::Unknown, "the pool is not ready to launch", "wait"),
            )
            .into());
        };
        // A pod that cannot be registered would only buy a node.
        if let Some((until, diagnostic)) = github.paused() {
            return Err(LaunchFailure {
                retry_at: Some(self.context.clock.calendar().timestamp(until)),
                ..failure(Stage::Credential, diagnostic)
            }
            .into());
        }

        let (claims, news) = self.borrow((pool, owner), name, loans).await;
        let manifest = pod::build(pool, name, owner, &claims);
        let created = self.launch_write(self.context.cluster.create_pod(&self.namespace, &manifest)).await;
        drop(manifest);
        let may_exist = created.as_ref().err().is_none_or(cluster::Error::may_have_happened);
        *borrowed = Borrowed { news, named: claims.into_values().filter(|_| may_exist).collect() };
        let uid = created.map_err(|error| LaunchFailure {
            pod: error.may_have_happened(),
            ..refused(Stage::Pod, error.for_pod(pool), &error)
        })?;

        let registration = github.register(scale_set, name).await.map_err(|error| LaunchFailure {
            retry_at: error.retry_at().map(|at| self.context.clock.calendar().timestamp(at)),
            pod: true,
            registration: error.may_have_happened(),
            ..failure(Stage::Credential, error.diagnostic())
        })?;

        let secret = pod::secret(&self.namespace, name, &uid, &registration.config);
        self.store(name, &secret).await.map_err(|error| LaunchFailure {
            pod: true,
            registration: true,
            secret: true,
            ..refused(Stage::Credential, error.for_secret(), &error)
        })?;
        Ok(Outcome::Launched { id: registration.id, uid: uid.into() })
    }

    /// GitHub gives a configuration out only once, so a lost answer is worth a look and a second try.
    async fn store(&self, name: &RunnerName, secret: &Secret) -> Result<(), cluster::Error> {
        let cluster = &self.context.cluster;
        match self.create_secret(secret).await {
            Err(error) if error.may_have_happened() => tokio::time::sleep(SECRET_RETRY_PAUSE).await,
            answered => return answered,
        }
        if cluster.has_secret(&self.namespace, name).await? {
            return Ok(());
        }
        self.create_secret(secret).await
    }

    /// Waits out a throttle. Giving up costs a registration and three more writes, which would feed the throttle.
    async fn create_secret(&self, secret: &Secret) -> Result<(), cluster::Error> {
        let deadline = Instant::now() + THROTTLE_PATIENCE;
        loop {
            let result = self.launch_write(self.context.cluster.create_secret(&self.namespace, secret)).await;
            let throttled = result.as_ref().err().filter(|error| error.code() == Some(429));
            match throttled.map(|error| Instant::now() + error.retry_after().unwrap_or(SECRET_RETRY_PAUSE)) {
                Some(turn) if turn <= deadline => tokio::time::sleep_until(turn).await,
                _ => return result,
            }
        }
    }

    pub(super) async fn launch_write<T>(&self, write: impl Future<Output = T>) -> T {
        let _pools_turn = self.launch_turns.acquire().await;
        let _turn = self.context.launch_writes.acquire().await;
        write.await
    }
}
