//! The outcome, counted from the fake GitHub's and the fake cluster's own state. The controller is not asked.

use std::fmt;

use super::environment::Environment;
use crate::fakes::{
    cluster::{CLIENT, Resource, Verb},
    github::Stats,
};

pub struct Summary {
    /// The jobs that were queued, or the number requested if that is greater.
    jobs: u64,
    pub(super) github: Stats,
    pods_created: u64,
    pods: usize,
    secrets: usize,
}

impl Summary {
    pub(super) fn count(env: &Environment, requested_jobs: Option<u64>) -> Self {
        let github = env.github.stats();
        Self {
            jobs: github.jobs_created.saturating_sub(github.jobs_repeated).max(requested_jobs.unwrap_or_default()),
            github,
            pods_created: env.cluster.writes(CLIENT, Verb::Create, Resource::Pods),
            pods: env.cluster.count(Resource::Pods),
            secrets: env.cluster.count(Resource::Secrets),
        }
    }

    /// Whether the controller has nothing more to do, except to close its sessions.
    pub fn is_settled(&self) -> bool {
        self.github.jobs_unfinished + self.pods + self.secrets + self.github.registrations_present == 0
            && self.github.jobs_repeated >= self.github.jobs_signalled
    }

    /// Only a reclaimed node gives a runner SIGTERM in the middle of a job.
    fn killed(&self) -> u64 {
        (self.github.killed_jobs.len() as u64).saturating_sub(self.github.jobs_signalled)
    }

    pub fn is_clean(&self) -> bool {
        self.failures().is_empty()
    }

    pub fn verdict(&self) -> String {
        match &self.failures()[..] {
            [] => "Every job ran, and nothing was left behind.".into(),
            failures => format!("Failed: {}.", failures.join("; ")),
        }
    }

    fn failures(&self) -> Vec<&'static str> {
        let Self { jobs, github, pods, secrets, .. } = self;
        let names_reused = github.names_registered_twice.len() + github.configs_used_twice.len();
        let checks = [
            (github.jobs_completed < *jobs, "not every job ran"),
            (self.killed() > 0, "a running job was killed"),
            (names_reused > 0, "a runner's name or configuration was used twice"),
            (pods + secrets + github.registrations_present + github.open_sessions > 0, "something was left behind"),
        ];
        checks.into_iter().filter_map(|(failed, message)| failed.then_some(message)).collect()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { jobs, github, pods_created, pods, secrets } = self;
        let (registrations, sessions) = (github.registrations_present, github.open_sessions);
        let lost = github.deliveries_dropped + github.deliveries_failed;
        writeln!(f, "Counted at GitHub and in the cluster, not from the controller:")?;
        writeln!(f, "  jobs         {} of {jobs} ran, {} killed", github.jobs_completed, self.killed())?;
        if github.jobs_signalled > 0 {
            writeln!(f, "  spot nodes   {} jobs lost with them", github.jobs_signalled)?;
        }
        writeln!(f, "  pods         {pods_created} created")?;
        writeln!(f, "  webhooks     {} delivered, {lost} lost", github.deliveries_accepted)?;
        writeln!(f, "  left behind  {pods} pods, {secrets} Secrets, {registrations} registrations, {sessions} sessions")
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Pod, Secret};
    use kube::api::{Api, PostParams};
    use serde_json::{from_value, json};

    use super::*;
    use crate::{fakes::github::Job, tools::demo::environment::NAMESPACE};

    async fn verdict_after(fault: impl AsyncFnOnce(&Environment)) -> String {
        let (env, _webhook) = Environment::new(&Default::default()).await.unwrap();
        assert!(Summary::count(&env, None).is_clean());
        fault(&env).await;
        let summary = Summary::count(&env, None);
        assert!(!summary.is_clean());
        summary.verdict()
    }

    #[tokio::test]
    async fn a_job_that_never_ran_fails_the_demo() {
        let verdict = verdict_after(async |env| _ = env.github.queue(Job::new("acme/shop", &["linux"]))).await;
        assert_eq!(verdict, "Failed: not every job ran.");
    }

    #[tokio::test]
    async fn any_one_thing_left_behind_fails_the_demo() {
        let pod = verdict_after(async |env| {
            let pod = json!({"metadata": {"name": "stray"}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
            let pods = Api::<Pod>::default_namespaced(env.cluster.client(NAMESPACE));
            pods.create(&PostParams::default(), &from_value(pod).unwrap()).await.unwrap();
        });
        let secret = verdict_after(async |env| {
            let secret = json!({"metadata": {"name": "stray"}});
            let secrets = Api::<Secret>::default_namespaced(env.cluster.client(NAMESPACE));
            secrets.create(&PostParams::default(), &from_value(secret).unwrap()).await.unwrap();
        });
        let registration = verdict_after(async |env| _ = env.github.add_plain_runner("acme", "stray", &[]));
        let session = verdict_after(async |env| {
            env.github.add_scale_set("acme", "stray", &[]);
            env.github.occupy_session("stray", "nobody");
        });
        for verdict in [pod.await, secret.await, registration.await, session.await] {
            assert_eq!(verdict, "Failed: something was left behind.");
        }
    }
}
