//! Turns what happens in the demo into lines, one for each event and in order.

use std::{collections::BTreeMap, io, mem, time::Duration};

use jiff::Timestamp;
use tokio::{sync::mpsc, time::Instant};

use crate::{
    fakes::github::{Conclusion, GitHub, JobState},
    model::elapsed,
};

/// New events are dropped while this many are waiting. The summary does not depend on them.
const QUEUE_CAPACITY: usize = 10_000;
/// Titles outlive their jobs, because a repair may name a job some time after it finished.
const MAX_TITLES: usize = 1_000;

#[derive(Clone, Copy)]
pub enum Kind {
    Notice,
    Job,
    Success,
    Detail,
    Problem,
    Repair,
}

pub struct Line {
    /// Since the demo started.
    pub elapsed: Duration,
    pub kind: Kind,
    pub label: &'static str,
    pub detail: String,
}

enum Event {
    Line { job: Option<u64>, kind: Kind, label: &'static str, detail: String },
    GitHubChanged,
}

/// Safe to use while holding any lock, since it never blocks and runs no callback.
#[derive(Clone)]
pub struct EventSender(mpsc::Sender<Event>);

impl EventSender {
    pub fn emit(&self, kind: Kind, label: &'static str, detail: impl Into<String>) {
        self.emit_for_job(None, kind, label, detail.into());
    }

    pub(super) fn emit_for_job(&self, job: Option<u64>, kind: Kind, label: &'static str, detail: String) {
        self.0.try_send(Event::Line { job, kind, label, detail }).ok();
    }

    pub(super) fn github_changed(&self) {
        self.0.try_send(Event::GitHubChanged).ok();
    }
}

pub(super) struct Timeline {
    github: GitHub,
    events: mpsc::Receiver<Event>,
    titles: BTreeMap<u64, String>,
    /// Each unfinished job, and whether its start has been reported.
    unfinished: BTreeMap<u64, bool>,
    last_job: u64,
    jobs_queued: u64,
    webhooks_lost: u64,
    started: Instant,
}

impl Timeline {
    pub fn new(github: GitHub) -> (Self, EventSender) {
        let (sender, events) = mpsc::channel(QUEUE_CAPACITY);
        let (titles, unfinished, last_job, jobs_queued, webhooks_lost) = Default::default();
        (
            Self { github, events, titles, unfinished, last_job, jobs_queued, webhooks_lost, started: Instant::now() },
            EventSender(sender),
        )
    }

    /// Runs until `print` fails, as it does when standard output is closed.
    pub async fn run(&mut self, print: impl Fn(Line) -> io::Result<()>) -> io::Result<()> {
        while let Some(event) = self.events.recv().await {
            self.apply(event).into_iter().try_for_each(&print)?;
        }
        Ok(())
    }

    /// Prints the events that are still queued.
    pub fn flush(&mut self, print: impl Fn(Line) -> io::Result<()>) -> io::Result<()> {
        while let Ok(event) = self.events.try_recv() {
            self.apply(event).into_iter().try_for_each(&print)?;
        }
        Ok(())
    }

    fn apply(&mut self, event: Event) -> Vec<Line> {
        match event {
            Event::Line { job, kind, label, detail } => match job.and_then(|job| self.titles.get(&job)) {
                Some(title) => vec![self.line(kind, label, format!("{title}: {detail}"))],
                None => vec![self.line(kind, label, detail)],
            },
            Event::GitHubChanged => [self.new_jobs(), self.job_progress(), Vec::from_iter(self.lost_webhooks())]
                .into_iter()
                .flatten()
                .collect(),
        }
    }

    fn new_jobs(&mut self) -> Vec<Line> {
        let mut lines = Vec::new();
        for job in self.github.jobs_after(self.last_job) {
            self.last_job = job.id;
            if job.is_copy || job.state == JobState::Finished(Conclusion::Skipped) {
                continue;
            }
            self.jobs_queued += 1;
            let title = format!("#{} {} {}", self.jobs_queued, job.repository, job.name);
            lines.push(match job.attempt {
                1 => self.line(Kind::Job, "queued", format!("{title}, runs-on: {}", job.labels.join(", "))),
                attempt => self.line(Kind::Repair, "re-run", format!("{title}, as attempt {attempt}")),
            });
            self.unfinished.insert(job.id, false);
            self.titles.insert(job.id, title);
            if self.titles.len() > MAX_TITLES {
                self.titles.pop_first();
            }
        }
        lines
    }

    fn job_progress(&mut self) -> Vec<Line> {
        let mut lines = Vec::new();
        for (id, start_was_reported) in mem::take(&mut self.unfinished) {
            let (Some(job), Some(title)) = (self.github.job(id), self.titles.get(&id)) else { continue };
            if let Some(runner) = job.runner.as_ref().filter(|_| !start_was_reported) {
                let wait = seconds(job.queued_at, job.started_at);
                lines.push(self.line(Kind::Job, "running", format!("{title} on {runner}, after {wait}")));
            }
            let length = seconds(job.started_at, job.finished_at);
            match job.state {
                JobState::Finished(Conclusion::Success) => {
                    lines.push(self.line(Kind::Success, "passed", format!("{title} in {length}")));
                }
                JobState::Finished(_) => lines.push(self.line(Kind::Problem, "failed", title.clone())),
                _ => drop(self.unfinished.insert(id, job.runner.is_some())),
            }
        }
        lines
    }

    fn lost_webhooks(&mut self) -> Option<Line> {
        let lost = self.github.stats().deliveries_dropped;
        let detail = match lost.saturating_sub(mem::replace(&mut self.webhooks_lost, lost)) {
            0 => return None,
            1 => "a webhook never arrived".into(),
            count => format!("{count} webhooks never arrived"),
        };
        Some(self.line(Kind::Problem, "lost", detail))
    }

    fn line(&self, kind: Kind, label: &'static str, detail: String) -> Line {
        Line { elapsed: self.started.elapsed(), kind, label, detail }
    }
}

fn seconds(from: Option<Timestamp>, to: Option<Timestamp>) -> String {
    let time = from.zip(to).map(|(from, to)| elapsed(from, to)).unwrap_or_default();
    format!("{:.1} s", time.as_secs_f64())
}
