//! What the controller itself knows of the jobs that `why` is asked about: from memory, and from history.

use std::{collections::BTreeMap, sync::Arc};

use super::{Console, report::Explanation};
use crate::{
    history::{Found, Lookup},
    model::{
        JobExecution, JobFilter, JobId, JobRef, JobState, KnownJob, LostJob, Monotonic, PoolKey, Reason, Repository,
        RunId, RunnerName,
    },
};

/// The rows of history that concern one question.
#[derive(Default)]
pub(super) struct Stored {
    rows: Vec<Found>,
    /// The database did not answer.
    is_partial: bool,
}

impl Stored {
    pub fn add_record(&self, mut answer: Explanation) -> Explanation {
        if self.is_partial && matches!(answer.verdict.reason, Reason::Running | Reason::Completed) {
            answer.verdict.message += "; the history's database does not answer, so a loss or a refusal may not show";
        }
        let id = answer.job.as_ref().and_then(|job| job.id).map(|id| id.0.cast_signed());
        let is_it = |found: &&Found| match found.row.job_id.zip(id) {
            Some((stored, asked)) => stored == asked,
            None => found.row.pod_created_at.is_some() && found.row.runner.as_deref() == answer.runner.as_deref(),
        };
        let finished = self.rows.iter().find(is_it).and_then(|found| found.finished.clone());
        let conclusion = answer.conclusion.take().or_else(|| Some(finished.as_ref()?.conclusion.as_deref()?.into()));
        Explanation { finished, conclusion, ..answer }
    }
}

impl Console {
    pub(super) async fn stored(&self, id: u64) -> Stored {
        let (rows, is_whole) = self.inputs.history.find(&Lookup::Id(id)).await;
        Stored { rows, is_partial: !is_whole }
    }

    pub(super) async fn stored_for_runner(&self, name: &RunnerName) -> Stored {
        let mut stored = Stored::default();
        self.add_runners(&mut stored, [name].into_iter()).await;
        stored
    }

    /// A job that only the scale set reported has no id in history. GitHub names its runner, and that finds it.
    pub(super) async fn add_runners(&self, stored: &mut Stored, runners: impl Iterator<Item = &RunnerName>) {
        let is_stored = |name: &RunnerName| stored.rows.iter().any(|found| found.row.runner.as_deref() == Some(name));
        let missing = Vec::from_iter(runners.filter(|name| name.is_generated() && !is_stored(name)).cloned());
        if !missing.is_empty() {
            let (rows, is_whole) = self.inputs.history.find(&Lookup::Runners(missing)).await;
            stored.rows.extend(rows);
            stored.is_partial |= !is_whole;
        }
    }

    /// The index knows better until a job ends, and history once the index has forgotten it or met it late.
    pub(super) fn known_jobs(
        &self,
        stored: &Stored,
        filter: JobFilter,
        repository: Option<&Repository>,
    ) -> Vec<KnownJob> {
        let is_asked =
            |known: &KnownJob| [JobFilter::Id(known.job.id), JobFilter::Run(known.job.run)].contains(&filter);
        let from_history = stored.rows.iter().filter_map(|found| found.row.known_job(self.inputs.clock.calendar()));
        let mut from_history =
            BTreeMap::<JobId, _>::from_iter(from_history.filter(is_asked).map(|known| (known.job.id, known)));
        let has_ended = |known: &KnownJob| matches!(known.state, JobState::Completed { .. });
        let better = |known: KnownJob| {
            let stored =
                from_history.remove(&known.job.id).filter(|stored| stored.job.repository.is(&known.job.repository));
            stored
                .filter(|stored| has_ended(stored) && (!has_ended(&known) || known.started_at.is_none()))
                .unwrap_or(known)
        };
        let mut jobs = Vec::from_iter((self.inputs.jobs)(filter).into_iter().map(better));
        jobs.extend(from_history.into_values());
        jobs.retain(|known| repository.is_none_or(|repository| repository.is(&known.job.repository)));
        jobs
    }

    /// Those of this run, or on one of these runners.
    pub(super) fn executions(
        &self,
        stored: &Stored,
        run: Option<RunId>,
        runners: &[&RunnerName],
    ) -> Vec<Arc<JobExecution>> {
        let from_history = stored.rows.iter().filter_map(|found| found.row.execution(self.inputs.clock.calendar()));
        let mut executions = BTreeMap::from_iter(from_history.map(|own| (own.runner.clone(), Arc::new(own))));
        for current in self.inputs.snapshots.executions() {
            // Only history knows how a job began that an earlier leader saw start.
            let merged = executions.get(&current.runner).filter(|_| current.inherited).map(|stored| JobExecution {
                ended_at: stored.ended_at.or(current.ended_at),
                lost: stored.lost.clone().or_else(|| current.lost.clone()),
                refusal: current.refusal.clone(),
                ..JobExecution::clone(stored)
            });
            executions.insert(current.runner.clone(), merged.map_or(current, Arc::new));
        }
        let is_of_question = |job: &JobRef, runner| (run.is_some() && job.run == run) || runners.contains(&runner);
        // A pool's log outlasts a restart, and knows of losses that showed only after the pod had gone.
        for (pool, snapshot) in &self.inputs.pools() {
            for lost in snapshot.losses.jobs.iter().filter(|lost| is_of_question(&lost.job, &lost.runner)) {
                let at = self.inputs.clock.calendar().monotonic(lost.loss.at);
                let execution =
                    executions.entry(lost.runner.clone()).or_insert_with(|| Arc::new(unseen(pool, lost, at)));
                let execution = Arc::make_mut(execution);
                (execution.lost, execution.ended_at) = (Some((&lost.loss).into()), Some(at));
            }
        }
        let is_asked =
            |own: &Arc<JobExecution>| (run.is_some() && own.job.run == run) || runners.contains(&&own.runner);
        executions.into_values().filter(is_asked).collect()
    }

    /// That of a lost job with this id, then those whose jobs are running, and then those whose jobs ended last.
    pub(super) async fn recent_repositories(&self, id: JobId) -> Vec<Repository> {
        let pools = self.inputs.pools();
        let lost = pools.values().flat_map(|pool| pool.losses.jobs.iter().rev()).map(|lost| &lost.job);
        let lost = lost.filter(|job| job.id.is_none_or(|own| own == id)).max_by_key(|job| job.id);
        let lost = lost.and_then(|job| job.repository.clone());
        let running = self.inputs.snapshots.executions().into_iter().filter_map(|own| own.job.repository.clone());
        let (recent, _) = self.inputs.history.find(&Lookup::Recent).await;
        lost.into_iter()
            .chain(running)
            .chain(recent.iter().filter_map(|found| Repository::parse(found.row.repository.as_ref()?)))
            .collect()
    }
}

/// All that is known of a job whose pod this process never saw.
fn unseen(pool: &PoolKey, lost: &LostJob, at: Monotonic) -> JobExecution {
    JobExecution {
        pool: pool.clone(),
        runner: lost.runner.clone(),
        job: lost.job.clone(),
        queued_at: None,
        assigned_at: None,
        launched_at: None,
        started_at: at,
        inherited: true,
        ended_at: Some(at),
        lost: None,
        refusal: None,
    }
}
