//! Starting one runner: its claims, the pod, the registration, and then the Secret.
//!
//! The pod precedes the registration as the write-ahead record. A refused pod costs no registration, a crash leaves
//! nothing unnamed, and scheduling overlaps the call to GitHub.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;

use super::{borrow::Borrowed, execute::Executor};
use crate::{
    cluster::{self, pod},
    model::{Reason, RunnerName, Trouble, later},
    plan::{LaunchFailure, Loan, Outcome, Stage},
    pool::Pool,
};

const SECRET_RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Executor {
    pub(super) async fn launch(
        &self,
        name: &RunnerName,
        loans: &[Loan],
        borrowed: &mut Borrowed,
    ) -> Result<Outcome, Box<LaunchFailure>> {
        let failure = |stage, trouble| LaunchFailure {
            stage,
            trouble,
            retry_at: None,
            pod: false,
            registration: false,
            secret: false,
        };
        let refused = |stage, error: &cluster::Error| LaunchFailure {
            retry_at: error.retry_after().map(|wait| later(self.context.clock.now(), wait)),
            ..failure(stage, refusal(stage, error))
        };
        let (Some(pool), Some(owner), Some(scale_set), Some(github)) =
            (&self.pool, &self.owner, self.scale_set, &self.github)
        else {
            return Err(
                failure(Stage::Pod, Trouble::new(Reason::Unknown, "the pool is not ready to launch", "wait")).into()
            );
        };
        // A pod that cannot be registered would only buy a node.
        if let Some((until, trouble)) = github.paused() {
            return Err(LaunchFailure { retry_at: Some(until), ..failure(Stage::Credential, trouble) }.into());
        }

        let (claims, news) = self.borrow((pool, owner), name, loans).await;
        let manifest = pod::build(pool, name, owner, &claims);
        let created = self.launch_write(self.context.cluster.create_pod(&self.namespace, &manifest)).await;
        drop(manifest);
        let may_exist = created.as_ref().err().is_none_or(cluster::Error::may_have_happened);
        *borrowed = Borrowed { news, named: claims.into_values().filter(|_| may_exist).collect() };
        let uid = created.map_err(|error| LaunchFailure {
            trouble: pod_refusal(pool, &error),
            pod: error.may_have_happened(),
            ..refused(Stage::Pod, &error)
        })?;

        let registration = github.register(scale_set, name).await.map_err(|error| LaunchFailure {
            retry_at: error.retry_at(),
            pod: true,
            registration: error.may_have_happened(),
            ..failure(Stage::Credential, error.trouble())
        })?;

        let secret = pod::secret(&self.namespace, name, &uid, &registration.config);
        self.store(name, &secret).await.map_err(|error| LaunchFailure {
            pod: true,
            registration: true,
            secret: true,
            ..refused(Stage::Credential, &error)
        })?;
        Ok(Outcome::Launched { id: registration.id, uid: uid.into() })
    }

    /// GitHub gives a configuration out only once, so a lost answer is worth a look and a second try.
    async fn store(&self, name: &RunnerName, secret: &Secret) -> Result<(), cluster::Error> {
        let cluster = &self.context.cluster;
        match self.launch_write(cluster.create_secret(&self.namespace, secret)).await {
            Err(error) if error.may_have_happened() => tokio::time::sleep(SECRET_RETRY_PAUSE).await,
            answered => return answered,
        }
        if cluster.has_secret(&self.namespace, name).await? {
            return Ok(());
        }
        self.launch_write(cluster.create_secret(&self.namespace, secret)).await
    }

    pub(super) async fn launch_write<T>(&self, write: impl Future<Output = T>) -> T {
        let _turn = self.context.launch_writes.acquire().await;
        write.await
    }
}

pub(super) fn pod_refusal(pool: &Pool, error: &cluster::Error) -> Trouble {
    pool.template.explain_refusal(&error.to_string()).unwrap_or_else(|| refusal(Stage::Pod, error))
}

pub(super) fn is_by_policy(error: &cluster::Error) -> bool {
    let message = error.to_string();
    message.contains("denied") || message.contains("violates PodSecurity")
}

/// Quota, policy, rights and a bad template differ only in the API server's words, so those are quoted.
fn refusal(stage: Stage, error: &cluster::Error) -> Trouble {
    let message = error.to_string();
    let says = |words: &str| message.contains(words);
    if stage == Stage::Pod && matches!(error.code(), Some(400 | 422)) && !is_by_policy(error) {
        return Trouble::new(
            Reason::InvalidPool,
            format!("spec.template makes an invalid pod: {message}"),
            "mend the field that it names",
        );
    }
    let fix = if says("exceeded quota") {
        "raise the namespace's ResourceQuota, or lower maxRunners to what it allows"
    } else if says("failed quota") {
        "give every container in the template the requests and limits that the quota counts"
    } else if says("error looking up service account") {
        "create the service account that the template names"
    } else if says("cannot create resource") {
        "let the controller's account create pods and Secrets in this namespace"
    } else if error.code().is_some_and(|code| code != 429 && code < 500) {
        "change the template to meet the policy, or exempt this namespace from it"
    } else {
        "check the health of the API server and its admission webhooks; the pool keeps trying"
    };
    let what = if stage == Stage::Pod { "pod" } else { "Secret" };
    Trouble::new(Reason::PodRefused, format!("a runner's {what} was not created: {message}"), fix)
}
