//! Samples what running jobs use, with one call for each namespace that has any.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;

use super::Manager;
use crate::{
    cluster::PodSample,
    model::{JobUsage, Monotonic, NoUsage, RunnerName, elapsed, later},
};

/// metrics-server's usual resolution. Asking more often would return the same samples.
const INTERVAL: Duration = Duration::from_secs(15);
const RETRY_AFTER_REFUSAL: Duration = Duration::from_mins(5);
/// Some clusters sample once a minute, and a job's first window is left out.
const LONGEST_WITHOUT_SAMPLE: Duration = Duration::from_mins(3);

#[derive(Default)]
pub(super) struct UsageSampler(Mutex<Samples>);

#[derive(Default)]
struct Samples {
    /// When this leader began to sample.
    since: Timestamp,
    jobs: BTreeMap<RunnerName, JobSamples>,
    /// The namespaces whose last call failed, and when to call again.
    failed: BTreeMap<Arc<str>, Monotonic>,
}

#[derive(Default)]
struct JobSamples {
    last_taken: Timestamp,
    count: u32,
    cpu_sum: f64,
    peak_memory_gib: f64,
}

impl UsageSampler {
    pub fn reset(&self, now: Timestamp) {
        *self.lock() = Samples { since: now, ..Samples::default() };
    }

    pub fn usage(
        &self,
        namespace: &str,
        runner: &RunnerName,
        started: Option<Timestamp>,
        ended: Timestamp,
    ) -> Result<JobUsage, NoUsage> {
        let samples = self.lock();
        let length = started.filter(|started| *started >= samples.since).map(|started| elapsed(started, ended));
        let is_complete = |count: u32| length.is_some_and(|length| length <= LONGEST_WITHOUT_SAMPLE * (count + 1));
        match samples.jobs.get(runner) {
            Some(job) if is_complete(job.count) => {
                Ok(JobUsage { peak_memory_gib: job.peak_memory_gib, mean_cpu: job.cpu_sum / f64::from(job.count) })
            }
            None if samples.failed.contains_key(namespace) => Err(NoUsage::NoMetrics),
            None if is_complete(0) => Err(NoUsage::TooShort),
            None if length.is_some() => Err(NoUsage::NoMetrics),
            _ => Err(NoUsage::PartlySampled),
        }
    }

    /// `started` has each running job's start. A window that began before that would count idle time as the job's.
    fn add(&self, pods: Vec<PodSample>, started: &BTreeMap<RunnerName, Timestamp>) {
        let mut sums = BTreeMap::<RunnerName, (Timestamp, f64, f64)>::new();
        for pod in pods.into_iter().filter(|pod| started.get(&pod.runner).is_some_and(|at| *at <= pod.window_start)) {
            let (taken, cpu, memory) = sums.entry(pod.runner).or_default();
            (*taken, *cpu, *memory) = (pod.taken.max(*taken), *cpu + pod.cpu, *memory + pod.memory_gib);
        }
        let mut samples = self.lock();
        for (runner, (taken, cpu, memory)) in sums {
            let job = samples.jobs.entry(runner).or_default();
            if std::mem::replace(&mut job.last_taken, taken) != taken {
                (job.count, job.cpu_sum, job.peak_memory_gib) =
                    (job.count + 1, job.cpu_sum + cpu, job.peak_memory_gib.max(memory));
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Samples> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// It never ends.
pub(super) async fn run(manager: &Manager) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (calendar, now) = (manager.clock.calendar(), manager.clock.now());
        let executions = manager.snapshots.executions();
        let running = || executions.iter().filter(|execution| execution.ended_at.is_none());
        let started =
            BTreeMap::from_iter(running().map(|own| (own.runner.clone(), calendar.timestamp(own.started_at))));
        let mut namespaces = BTreeSet::from_iter(running().map(|execution| &execution.pool.namespace));
        {
            let (mut samples, remembered) =
                (manager.usage.lock(), BTreeSet::from_iter(executions.iter().map(|own| &own.runner)));
            samples.jobs.retain(|runner, _| remembered.contains(runner));
            namespaces.retain(|namespace| samples.failed.get(*namespace).is_none_or(|retry_at| now >= *retry_at));
        }
        let calls = namespaces.into_iter().map(|namespace| sample(manager, namespace, &started));
        futures::future::join_all(calls).await;
    }
}

async fn sample(manager: &Manager, namespace: &Arc<str>, started: &BTreeMap<RunnerName, Timestamp>) {
    let _permit = manager.other_kubernetes_calls.acquire().await;
    match manager.cluster.sample_busy_pods(namespace).await {
        Ok(pods) => {
            manager.usage.lock().failed.remove(namespace);
            manager.usage.add(pods, started);
        }
        Err(error) => {
            let retry_at =
                later(manager.clock.now(), if error.is_transient() { Duration::ZERO } else { RETRY_AFTER_REFUSAL });
            if manager.usage.lock().failed.insert(namespace.clone(), retry_at).is_none() {
                tracing::info!(%namespace, %error, "cannot read metrics.k8s.io, so history will not have what jobs use");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_jobs_pods_count_together_once_for_each_sample_since_its_start() {
        let (sampler, runner) = (UsageSampler::default(), RunnerName::from("runner"));
        sampler.reset(at(50));
        let pod = |taken, cpu, memory_gib| PodSample {
            runner: runner.clone(),
            window_start: at(taken - 15),
            taken: at(taken),
            cpu,
            memory_gib,
        };
        let usage = |started, ended| sampler.usage("ci", &runner, Some(at(started)), at(ended));
        let started = [(runner.clone(), at(100))].into();

        sampler.add(vec![pod(110, 9.0, 9.0)], &started);
        assert_eq!((usage(100, 120), usage(100, 1000)), (Err(NoUsage::TooShort), Err(NoUsage::NoMetrics)));
        for pods in [vec![pod(125, 0.5, 1.0), pod(125, 2.5, 2.0)], vec![pod(140, 1.0, 2.0)], vec![pod(140, 1.0, 2.0)]] {
            sampler.add(pods, &started);
        }
        assert_eq!(usage(100, 150), Ok(JobUsage { peak_memory_gib: 3.0, mean_cpu: 2.0 }));
        assert_eq!((usage(40, 150), usage(100, 5000)), (Err(NoUsage::PartlySampled), Err(NoUsage::PartlySampled)));
    }
}
