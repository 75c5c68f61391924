//! The jobs to replay, and which of them followed which.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use jiff::{Timestamp, tz::TimeZone};

use crate::{
    history::{FinishedJob, MAX_PAGE, Query},
    model::{Diagnostic, Labels, Repository, RunId, earlier, elapsed, prices::Prices},
    tools::{
        diagnostic,
        history::{HistoryClient, Progress, jobs_csv::JobsReader},
    },
};

const MAX_JOBS: usize = 1_000_000;
/// A forecast is asked at least twice a minute, so one mistyped year would take minutes to replay.
const MAX_SPAN: Duration = Duration::from_hours(24 * 400);
/// GitHub queues a job within this time of the end of the last job that it needs.
const FOLLOWS_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct TraceJob {
    pub queued: Timestamp,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub repository: Option<Repository>,
    pub workflow: Option<Arc<str>>,
    pub name: Arc<str>,
    pub run: Option<RunId>,
    pub labels: Labels,
    /// The pool that it really ran in.
    pub pool: Option<Arc<str>>,
    pub conclusion: Option<Arc<str>>,
    /// The jobs that are queued when it ends, each with how much later.
    pub followers: Vec<(usize, Duration)>,
    pub is_follower: bool,
}

/// It has at least one job, and they are in the order in which they were queued.
#[derive(Debug, Default)]
pub struct Trace {
    pub(super) jobs: Vec<TraceJob>,
    pub(super) left_out: u64,
    /// Most jobs share their names with many others.
    texts: HashSet<Arc<str>>,
}

impl Trace {
    /// Only the jobs that ended in the query's period, as with history.
    pub fn from_csv(path: &Path, zone: TimeZone, query: &Query, progress: Progress) -> Result<Self, Diagnostic> {
        let (mut file, mut trace) = (JobsReader::open(path, zone)?, Self::default());
        let period = query.since.unwrap_or(Timestamp::MIN)..query.until.unwrap_or(Timestamp::MAX);
        while let Some(row) = file.next_job()? {
            let job = row.finished_job(0, &Prices::default(), None);
            if job.ended_at.is_some_and(|ended| period.contains(&ended)) {
                trace.add(job, progress)?;
            }
        }
        trace.left_out += file.left_out;
        trace.finish()
    }

    pub async fn from_history(
        client: &HistoryClient,
        query: Query,
        progress: Progress<'_>,
    ) -> Result<Self, Diagnostic> {
        let (mut query, mut trace) = (Query { limit: Some(MAX_PAGE), ..query }, Self::default());
        loop {
            let page = client.jobs(&query).await?;
            page.jobs.into_iter().try_for_each(|job| trace.add(job, progress))?;
            query.after = page.next;
            if query.after.is_none() {
                return trace.finish();
            }
        }
    }

    pub(super) fn add(&mut self, job: FinishedJob, progress: Progress) -> Result<(), Diagnostic> {
        let (Some(queued), Some(started), Some(ended)) = (job.queued_at, job.started_at, job.ended_at) else {
            self.left_out += 1;
            return Ok(());
        };
        if self.jobs.len() == MAX_JOBS {
            return Err(diagnostic(
                format!("there are over {MAX_JOBS} jobs"),
                "choose a period with --since and --until",
            ));
        }
        let mut shared = |text: &str| {
            self.texts.get(text).cloned().unwrap_or_else(|| {
                let text = Arc::<str>::from(text);
                self.texts.insert(text.clone());
                text
            })
        };
        let repository = job.repository.as_deref().and_then(Repository::parse);
        self.jobs.push(TraceJob {
            // Two clocks may have given these times.
            queued: queued.min(started),
            started,
            ended: ended.max(started),
            repository: repository.map(|own| Repository { owner: shared(&own.owner), name: shared(&own.name) }),
            workflow: job.workflow.or(job.workflow_file).as_deref().map(&mut shared),
            name: shared(job.name.as_deref().unwrap_or_default()),
            run: job.run.filter(|id| *id > 0).map(|id| RunId(id.cast_unsigned())),
            labels: job.labels.iter().collect(),
            pool: job.pool.as_deref().map(&mut shared),
            conclusion: job.conclusion.as_deref().map(&mut shared),
            followers: Vec::new(),
            is_follower: false,
        });
        if self.jobs.len().is_multiple_of(20_000) {
            progress(0, self.jobs.len() as u64, "reading jobs");
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Self, Diagnostic> {
        // Every field breaks ties, so that the order of the rows makes no difference.
        self.jobs.sort_by_cached_key(|job| {
            let names = (job.repository.clone(), job.run, job.workflow.clone(), job.name.clone());
            (job.queued, job.started, job.ended, names, job.labels.iter().collect::<String>(), job.conclusion.clone())
        });
        let (Some(first), Some(last)) = (self.jobs.first(), self.jobs.iter().map(|job| job.ended).max()) else {
            let fix = "give jobs with queued_at, started_at and completed_at, and check --since and --until";
            return Err(diagnostic("there is no job that started and finished", fix));
        };
        if elapsed(first.queued, last) > MAX_SPAN {
            let message = format!("the jobs span over 400 days, from {} to {last}", first.queued);
            return Err(diagnostic(
                message,
                "correct the row with that time, or choose a period with --since and --until",
            ));
        }
        self.link_followers();
        Ok(self)
    }

    /// A job follows the job of its run that ended last before it was queued, if that was a moment earlier.
    fn link_followers(&mut self) {
        let mut runs = BTreeMap::<_, Vec<(Timestamp, usize)>>::new();
        for (index, job) in self.jobs.iter().enumerate().filter(|(_, job)| job.run.is_some()) {
            runs.entry((job.repository.clone(), job.run)).or_default().push((job.ended, index));
        }
        for mut ends in runs.into_values() {
            ends.sort_unstable();
            for &(_, index) in &ends {
                let queued = self.jobs[index].queued;
                let before = &ends[..ends.partition_point(|(ended, _)| *ended <= queued)];
                let mut recent = before.iter().rev().take_while(|(ended, _)| *ended >= earlier(queued, FOLLOWS_WITHIN));
                if let Some(&(ended, other)) = recent.find(|(_, other)| self.jobs[*other].queued < queued) {
                    self.jobs[other].followers.push((index, elapsed(ended, queued)));
                    self.jobs[index].is_follower = true;
                }
            }
        }
    }
}
