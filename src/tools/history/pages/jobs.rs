use super::{heading, local, no_jobs};
use crate::{
    history::{FinishedJob, JobsPage},
    model::text::plain,
    tools::page::{Cell, Page, Table},
};

pub fn jobs(JobsPage { coverage, jobs, next }: &JobsPage) -> Page {
    let mut table = Table::new(
        "Jobs",
        &["Ended", "Id", "Repository", "Job", "Pool", "Result", "Wait", "Waited for", "Run", "Cost"],
    );
    let row = |job: &FinishedJob| {
        let result = job.lost.as_ref().map(|cause| format!("lost: {cause}")).or(job.conclusion.clone());
        let seconds = |seconds: Option<i64>| Cell::seconds(seconds.map(|seconds| seconds as f64));
        vec![
            Cell::text(job.ended_at.map(|time| local(time, coverage)).as_deref()),
            Cell::text(job.id.map(|id| id.to_string()).as_deref()),
            Cell::text(job.repository.as_deref()),
            Cell::text(job.name.as_ref().map(|name| plain(name, 60)).as_deref()),
            Cell::text(job.pool.as_deref().or(job.labels.first().map(String::as_str))),
            Cell::text(result.as_deref()),
            seconds(job.wait_seconds),
            Cell::text(job.waited_for.as_deref()),
            seconds(job.run_seconds),
            Cell::amount(job.cost),
        ]
    };
    table.rows = jobs.iter().map(row).collect();
    let more =
        next.as_ref().map(|_| format!("These are the newest {}. Raise --limit, or use -o csv for all.", jobs.len()));
    let notes = more.into_iter().chain(jobs.is_empty().then(no_jobs)).collect();
    Page { title: "Finished jobs".into(), heading: heading(coverage), tables: vec![table], notes, ..Page::default() }
}
