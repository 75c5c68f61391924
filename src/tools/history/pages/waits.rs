use super::{capitalised, heading, no_jobs};
use crate::{
    history::waits::{Report, Waits},
    model::text::count,
    tools::page::{Bar, Cell, Chart, Page, Table},
};

const CAUSES_SHOWN: usize = 3;

pub fn waits(Report { coverage, by, rows, rows_left_out, total }: &Report) -> Page {
    let seconds = |seconds: Option<i64>| Cell::seconds(seconds.map(|seconds| seconds as f64));
    let mut table =
        Table::new(&format!("By {by}"), &[&capitalised(by), "Jobs", "Median", "p95", "Mean", "Longest", "Waited for"]);
    for (name, own) in rows.iter().map(|row| (row.key.as_str(), row)).chain([("(total)", total)]) {
        let times = [
            seconds(own.median_seconds),
            seconds(own.p95_seconds),
            Cell::seconds(own.mean_seconds),
            seconds(own.max_seconds),
        ];
        let causes = Cell::text(Some(main_causes(own).as_str()).filter(|text| !text.is_empty()));
        table.rows.push([&[Cell::Text(name.into()), Cell::count(own.jobs)][..], &times, &[causes]].concat());
    }
    let bar = |row: &Waits| Bar {
        label: row.key.clone(),
        value: row.median_seconds.unwrap_or(0) as f64,
        behind: row.p95_seconds.unwrap_or(0) as f64,
        shown: format!("{} / {}", seconds(row.median_seconds).shown(), seconds(row.p95_seconds).shown()),
    };
    let causes = total.causes.iter().map(|cause| Bar {
        label: cause.reason.clone(),
        value: cause.seconds,
        shown: Cell::seconds(Some(cause.seconds)).shown(),
        ..Bar::default()
    });

    let mut notes = Vec::from_iter((total.jobs + total.jobs_without_wait == 0).then(no_jobs));
    notes.push(
        "A wait is from a job's queueing to its start. It all counts under the cause that took the longest.".into(),
    );
    if total.causes.iter().any(|cause| cause.reason == "Unknown") {
        notes.push("The cause is Unknown for jobs that did not run in a pool. An imported wait includes any wait for approval.".into());
    }
    if total.jobs_without_wait > 0 {
        let jobs = count(total.jobs_without_wait.try_into().unwrap_or(usize::MAX), "job");
        notes.push(format!("Left out: {jobs} that never started, or whose times are unknown."));
    }
    notes.extend((*rows_left_out > 0).then(|| format!("Only the total has the {rows_left_out} rows beyond --limit.")));
    let figures = [
        ("Jobs", Cell::count(total.jobs)),
        ("Median", seconds(total.median_seconds)),
        ("p95", seconds(total.p95_seconds)),
    ];
    Page {
        title: format!("Waits by {by}"),
        heading: heading(coverage),
        figures: figures.map(|(name, value)| (name.into(), value.shown())).into(),
        charts: vec![
            Chart {
                title: format!("Median and p95 wait by {by}"),
                bars: rows.iter().map(bar).collect(),
                is_over_time: by == "day",
            },
            Chart { title: "Time waited, by cause".into(), bars: causes.collect(), is_over_time: false },
        ],
        tables: vec![table],
        notes,
        ..Page::default()
    }
}

/// Each with its share of the time waited.
fn main_causes(waits: &Waits) -> String {
    let all: f64 = waits.causes.iter().map(|cause| cause.seconds).sum();
    let shares = waits.causes.iter().map(|cause| (&cause.reason, (cause.seconds / all * 100.0).round()));
    let shown = shares.filter(|(_, percent)| *percent >= 1.0).take(CAUSES_SHOWN);
    Vec::from_iter(shown.map(|(reason, percent)| format!("{reason} {percent}%"))).join(", ")
}
