//! Turns what the controller and GitHub report into rows, and rows back into what `why` explains.

use jiff::Timestamp;

use super::{Row, Source};
use crate::model::{
    Calendar, Job, JobExecution, JobId, JobPodUsage, JobRecord, JobRef, JobState, JobTimes, JobUsage, KnownJob, Labels,
    Loss, LostJob, NoUsage, PoolKey, Refusal, Repository, RunId, RunnerName, RunnerRecord, elapsed, prices::Resources,
    text::plain,
};

/// A workflow's author can give a job a hundred long labels, and the buffer is bounded in rows.
const LABELS_LIMIT: usize = 500;

impl Row {
    /// The runner's name is the only thing that webhooks, the scale set and the pod all know.
    pub fn id_of(repository: &str, job: Option<i64>, runner: Option<&RunnerName>) -> Option<String> {
        match runner.filter(|runner| runner.is_generated()) {
            Some(runner) => Some(Self::id_of_runner(runner)),
            None => job.map(|id| format!("job:{}#{id}", repository.to_lowercase())),
        }
    }

    pub(super) fn id_of_runner(runner: &RunnerName) -> String {
        format!("runner:{runner}")
    }

    /// `pool` is the pool's name in metrics.
    pub fn of_runner((key, pool): (&PoolKey, &str), record: &RunnerRecord) -> Self {
        let mut row = Self {
            id: Self::id_of_runner(&record.name),
            source: Some(Source::Pool as i64),
            has_job: Some(record.job.is_some().into()),
            runner: Some(record.name.to_string()),
            namespace: Some(key.namespace.to_string()),
            pool: Some(pool.into()),
            node: record.usage.node.clone(),
            revision: Some(plain(&record.revision, 64)),
            pod_created_at: seconds(Some(record.created)),
            ready_at: seconds(record.ready),
            pod_ended_at: seconds(record.ended),
            ..record.job.as_ref().map(Self::of_observed_job).unwrap_or_default()
        };
        (row.cpu, row.memory_gib, row.other_requests) = split(Resources::from(&*record.usage.requests));
        row.add_job_pods(&record.job_pods, record.ended);
        row
    }

    /// A loss can be found long after the pod has gone, or with no pod ever seen.
    pub fn of_lost_job((key, pool): (&PoolKey, &str), LostJob { runner, job, loss, .. }: &LostJob) -> Self {
        Self {
            id: Self::id_of_runner(runner),
            source: Some(Source::Pool as i64),
            has_job: Some(1),
            runner: Some(runner.to_string()),
            namespace: Some(key.namespace.to_string()),
            pool: Some(pool.into()),
            run_id: job.run.and_then(|id| id.0.try_into().ok()),
            repository: job.repository.as_ref().map(ToString::to_string),
            ended_at: seconds(Some(loss.at)),
            lost: Some(loss.cause.to_string()),
            lost_detail: Some(loss.detail.to_string()),
            ..Self::default()
        }
    }

    /// What the scale set says of a job whose pod has long gone.
    pub fn of_late_job((key, pool): (&PoolKey, &str), runner: &RunnerName, record: &JobRecord) -> Self {
        Self {
            id: Self::id_of_runner(runner),
            source: Some(Source::Pool as i64),
            has_job: Some(1),
            runner: Some(runner.to_string()),
            namespace: Some(key.namespace.to_string()),
            pool: Some(pool.into()),
            ..Self::of_observed_job(record)
        }
    }

    fn of_observed_job(record: &JobRecord) -> Self {
        let job = &record.job;
        Self {
            job_id: job.id.and_then(|id| id.0.try_into().ok()),
            run_id: job.run.and_then(|id| id.0.try_into().ok()),
            repository: job.repository.as_ref().map(ToString::to_string),
            workflow: job.workflow.as_deref().filter(|_| job.workflow_file().is_none()).map(Into::into),
            workflow_file: record.workflow_file.clone(),
            name: job.name.as_deref().map(Into::into),
            labels: join(&record.labels),
            conclusion: record.result.map(|result| result.conclusion().into()),
            created_at: seconds(record.queued),
            delivered_at: seconds(record.delivered),
            approved_at: seconds(record.approved),
            assigned_at: seconds(record.assigned),
            started_at: seconds(record.started),
            ended_at: seconds(record.ended),
            waited_for: record.waited_for.map(|reason| reason.to_string()),
            lost: record.lost.as_ref().map(|loss| loss.cause.to_string()),
            lost_detail: record.lost.as_ref().map(|loss| loss.detail.to_string()),
            refusal: record.refusal.as_ref().map(|refusal| refusal.reason().into()),
            ..Self::default()
        }
    }

    /// The first pod runs the job's containers. The pod of a container action counts as a part of that one, by its CPU.
    fn add_job_pods(&mut self, pods: &[JobPodUsage], runner_ended: Option<Timestamp>) {
        let Some(first) = pods.iter().min_by_key(|pod| pod.created) else { return };
        let cpu = |pod: &JobPodUsage| pod.requests.get("cpu").filter(|cpu| **cpu > 0).map(|cpu| *cpu as f64);
        let weighted_life = |pod: &JobPodUsage| {
            let weight = cpu(first).map_or(1.0, |of_first| cpu(pod).unwrap_or(0.0) / of_first);
            Some(elapsed(pod.created, pod.ended.or(runner_ended)?).as_secs() as f64 * weight)
        };
        self.job_pod_seconds = pods.iter().map(weighted_life).sum();
        (self.job_pod_cpu, self.job_pod_memory_gib, self.job_pod_other_requests) = split((&first.requests).into());
    }

    pub fn with_usage(self, usage: Result<JobUsage, NoUsage>) -> Self {
        Self {
            peak_memory_gib: usage.ok().map(|usage| usage.peak_memory_gib),
            mean_cpu: usage.ok().map(|usage| usage.mean_cpu),
            no_usage: usage.err().map(|why| why.to_string()),
            ..self
        }
    }

    /// `None` for a job that was skipped, has not finished, or is a re-run's copy of an earlier one.
    pub fn of_finished_job(job: &Job, state: &JobState, runner: Option<&RunnerName>, source: Source) -> Option<Self> {
        let JobState::Completed { conclusion } = state else { return None };
        if conclusion.as_deref() == Some("skipped") || job.times.are_of_a_copy() {
            return None;
        }
        let (repository, job_id) = (job.repository.to_string(), job.id.0.try_into().ok());
        let never_started = runner.is_none() && conclusion.as_deref() == Some("cancelled");
        Some(Self {
            id: Self::id_of(&repository, job_id, runner)?,
            source: Some(source as i64),
            has_job: Some(1),
            job_id,
            run_id: job.known_run().and_then(|id| id.0.try_into().ok()),
            attempt: job.attempt.map(Into::into),
            repository: Some(repository),
            workflow: job.workflow.as_deref().map(Into::into),
            name: Some(job.name.to_string()).filter(|name| !name.is_empty()),
            labels: join(&job.labels),
            conclusion: conclusion.as_deref().map(Into::into),
            created_at: seconds(job.times.created),
            started_at: seconds(job.times.started.filter(|_| !never_started)),
            ended_at: seconds(job.times.completed),
            runner: runner.map(ToString::to_string),
            ..Self::default()
        })
    }

    /// For a job whose end a webhook or a job check has reported.
    pub fn of_reported_job(known: &KnownJob, several_namespaces: bool, calendar: Calendar) -> Option<Self> {
        let source = if known.pool.is_some() { Source::Pool } else { Source::Other };
        let row = Self::of_finished_job(&known.job, &known.state, known.runner.as_ref(), source)?;
        // Old servers name no runner. If ours ran the job, a row without that name would count it twice.
        let was_cancelled_in_queue = row.conclusion.as_deref() == Some("cancelled") && known.started_at.is_none();
        if known.runner.is_none() && !was_cancelled_in_queue {
            return None;
        }
        let ours = |at| seconds(Some(calendar.timestamp(at)));
        let queued_delivery = known.first_delivery_at.filter(|at| Some(*at) != known.started_at.or(known.ended_at));
        Some(Self {
            namespace: known.pool.as_ref().map(|pool| pool.namespace.to_string()),
            pool: known.pool.as_ref().map(|pool| pool.label(several_namespaces)),
            delivered_at: queued_delivery.filter(|_| !known.restored).and_then(ours),
            approved_at: known.approved_at.and_then(ours),
            ended_at: row.ended_at.or(known.ended_at.and_then(ours)),
            ..row
        })
    }

    pub fn set_labels(&mut self, labels: &Labels) {
        self.labels = join(labels);
    }

    pub fn set_requests(&mut self, requests: Resources) {
        (self.cpu, self.memory_gib, self.other_requests) = split(requests);
    }

    fn job_ref(&self) -> JobRef {
        JobRef {
            repository: self.repository.as_deref().and_then(Repository::parse),
            workflow: self.workflow.as_deref().or(self.workflow_file.as_deref()).map(Into::into),
            name: self.name.as_deref().map(Into::into),
            run: self.run_id.map(|id| RunId(id.cast_unsigned())),
            id: self.job_id.map(|id| JobId(id.cast_unsigned())),
        }
    }

    fn pool_key(&self) -> Option<PoolKey> {
        Some(PoolKey::new(self.namespace.as_ref()?, self.pool.as_ref()?.rsplit('/').next()?))
    }

    /// `None` if only the scale set reported the job, because it gives no id.
    pub fn known_job(&self, calendar: Calendar) -> Option<KnownJob> {
        let (names, at) = (self.job_ref(), |second| time(second).map(|time| calendar.monotonic(time)));
        let job = Job {
            id: names.id?,
            run: names.run.unwrap_or(Job::UNKNOWN_RUN),
            repository: names.repository?,
            enterprise: None,
            name: names.name.unwrap_or_default(),
            workflow: names.workflow,
            labels: self.labels.iter().flat_map(|labels| labels.split(' ')).collect(),
            attempt: self.attempt.and_then(|attempt| attempt.try_into().ok()),
            times: JobTimes { created: time(self.created_at), ..JobTimes::default() },
        };
        let conclusion = self.conclusion.as_deref().map(Into::into);
        // A job of another runner has a row only once it has ended, even if its delivery named no conclusion.
        let has_ended = conclusion.is_some() || self.source != Some(Source::Pool as i64);
        let state = if has_ended { JobState::Completed { conclusion } } else { JobState::Running };
        Some(KnownJob {
            first_delivery_at: at(self.delivered_at),
            approved_at: at(self.approved_at),
            started_at: at(self.started_at),
            ended_at: at(self.ended_at).filter(|_| has_ended),
            runner: self.runner.as_deref().map(Into::into),
            // Without a pool, GitHub is asked whether a job that seems to be running has ended.
            pool: self.pool_key().filter(|_| self.conclusion.is_some()),
            ..KnownJob::new(job, state)
        })
    }

    /// `None` unless one of our runners took the job.
    pub fn execution(&self, calendar: Calendar) -> Option<JobExecution> {
        let at = |second| time(second).map(|time| calendar.monotonic(time));
        let launched_at = at(self.pod_created_at).filter(|_| self.has_job())?;
        let cause = self.lost.as_ref().filter(|_| self.is_lost()).and_then(|cause| cause.parse().ok());
        Some(JobExecution {
            pool: self.pool_key()?,
            runner: self.runner.as_deref()?.into(),
            job: self.job_ref(),
            queued_at: at(self.approved_at.or(self.created_at)),
            assigned_at: at(self.assigned_at),
            launched_at: Some(launched_at),
            started_at: at(self.started_at).unwrap_or(launched_at),
            inherited: self.started_at.is_none(),
            ended_at: at(self.pod_ended_at.into_iter().chain(self.ended_at).min()),
            lost: cause.map(|cause| Loss { cause, detail: self.lost_detail.as_deref().unwrap_or_default().into() }),
            refusal: self.refusal.as_deref().map(Refusal::with_reason),
        })
    }
}

fn seconds(time: Option<Timestamp>) -> Option<i64> {
    time.map(Timestamp::as_second)
}

pub(super) fn time(second: Option<i64>) -> Option<Timestamp> {
    Timestamp::from_second(second?).ok()
}

fn join(labels: &Labels) -> Option<String> {
    Some(plain(&Vec::from_iter(labels.iter()).join(" "), LABELS_LIMIT)).filter(|text| !text.is_empty())
}

/// CPU and memory have columns of their own, so that SQL can sum them.
fn split(mut requests: Resources) -> (Option<f64>, Option<f64>, Option<String>) {
    let [cpu, memory] = ["cpu", "memory"].map(|resource| requests.0.remove(resource).or(Some(0.0)));
    (cpu, memory, Some(requests.to_string()).filter(|text| !text.is_empty()))
}

/// The reverse of [`split`]. `None` if the requests are unknown.
pub(super) fn requests(cpu: Option<f64>, memory: Option<f64>, other: Option<&str>) -> Option<Resources> {
    let mut requests = other.map(Resources::read).unwrap_or_default();
    requests.0.extend([("cpu".into(), cpu?), ("memory".into(), memory?)]);
    Some(requests)
}
