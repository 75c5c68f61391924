//! Queueing jobs, and checking their outcome in the fake GitHub and the cluster.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use kube::api::ListParams;
use startline::fakes::github::{Conclusion, Job, JobState};

use super::TestEnv;
use crate::harness::{eventually, until};

/// A short job of `acme/shop` with this `runs-on`.
pub fn job(label: &str) -> Job {
    Job::new("acme/shop", &[label]).lasting(Duration::from_millis(300))
}

impl TestEnv {
    /// Returns the jobs' ids.
    pub fn queue(&self, count: usize, job: Job) -> Vec<u64> {
        (0..count).map(|_| self.github.queue(job.clone())).collect()
    }

    /// Use this only for held jobs. Others may finish before they are seen running.
    pub async fn until_running(&self, jobs: &[u64]) {
        self.until_state(jobs, JobState::Running).await;
    }

    pub async fn until_succeeded(&self, jobs: &[u64]) {
        self.until_state(jobs, JobState::Finished(Conclusion::Success)).await;
    }

    /// Waits until the held jobs are running, then finishes them.
    pub async fn finish(&self, jobs: &[u64]) {
        self.until_running(jobs).await;
        jobs.iter().for_each(|job| assert!(self.github.finish(*job)));
        self.until_succeeded(jobs).await;
    }

    async fn until_state(&self, jobs: &[u64], state: JobState) {
        until(&format!("{} jobs are {state:?}", jobs.len()), async || {
            self.assert_no_harm();
            jobs.iter().all(|job| self.github.job(*job).unwrap().state == state)
        })
        .await;
    }

    pub async fn pods(&self) -> Vec<Pod> {
        self.namespace.api::<Pod>().list(&ListParams::default()).await.unwrap().items
    }

    /// Waits until there are exactly `count` pods.
    pub async fn until_pods(&self, count: usize) -> Vec<Pod> {
        eventually(&format!("there are {count} pods"), async || Some(self.pods().await).filter(|it| it.len() == count))
            .await
    }

    /// Asserts that no job was killed, and that no runner name or JIT config was used twice.
    #[track_caller]
    pub fn assert_no_harm(&self) {
        let stats = self.github.stats();
        assert_eq!(stats.killed_jobs, []);
        assert_eq!(stats.names_registered_twice, [""; 0]);
        assert_eq!(stats.configs_used_twice, [""; 0]);
    }

    /// Waits until no pod, Secret or registration is left, then checks [`Self::assert_no_harm`].
    pub async fn assert_nothing_left(&self) {
        let mut last = Vec::new();
        until("no pod, Secret or registration is left", async || {
            let left = self.leftovers().await;
            if left != last {
                println!("left: {left:?}");
                last = left;
            }
            last.is_empty()
        })
        .await;
        self.assert_no_harm();
    }

    async fn leftovers(&self) -> Vec<String> {
        let pods = self.pods().await.into_iter().map(|pod| format!("pod {}", pod.name_any()));
        let secrets = self.namespace.api::<Secret>().list_metadata(&ListParams::default()).await.unwrap();
        let secrets = secrets.into_iter().map(|secret| format!("Secret {}", secret.name_any()));
        let registrations = self.github.runners().into_iter().map(|runner| format!("registration {}", runner.name));
        pods.chain(secrets).chain(registrations).collect()
    }
}
