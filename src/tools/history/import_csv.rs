//! Imports a CSV file of jobs. It is read twice, so that a bad row stores nothing.

use std::path::Path;

use jiff::{Timestamp, tz::TimeZone};

use super::{Imported, Progress, jobs_csv::JobsReader};
use crate::{
    history::{Import, Store},
    model::{Diagnostic, text::plain},
    tools::diagnostic,
};

const ROWS_AT_ONCE: usize = 1024;

pub async fn run(path: &Path, zone: &TimeZone, store: &Store, progress: Progress<'_>) -> Result<Imported, Diagnostic> {
    let name = plain(&path.file_name().unwrap_or_default().to_string_lossy(), 100);
    if path.exists() && !path.is_file() {
        return Err(diagnostic(format!("{name} is not a regular file"), "save the jobs in a file, and give its path"));
    }
    let (mut file, mut jobs, mut span) = (JobsReader::open(path, zone.clone())?, 0, (i64::MAX, i64::MIN));
    while let Some(row) = file.next_job()? {
        let ended = row.ended_at.unwrap_or_default();
        (jobs, span) = (jobs + 1, (span.0.min(row.created_at.unwrap_or(ended).min(ended)), span.1.max(ended + 1)));
        if jobs % 100_000 == 0 {
            progress(0, jobs, "checking the file");
        }
    }
    let (Ok(since), Ok(until)) = (Timestamp::from_second(span.0), Timestamp::from_second(span.1)) else {
        return Err(diagnostic(format!("{name} has no finished job"), "give it a row for each job, with completed_at"));
    };

    file = JobsReader::open(path, zone.clone())?;
    let (import, mut read) = (Import::begin(store, &name, since, until).await?, 0);
    loop {
        let rows: Vec<_> =
            std::iter::from_fn(|| file.next_job().transpose()).take(ROWS_AT_ONCE).collect::<Result<_, _>>()?;
        if rows.is_empty() {
            return Ok(Imported {
                added: import.finish(true).await?,
                read,
                left_out: file.left_out,
                ..Imported::default()
            });
        }
        import.add(&rows).await?;
        read += rows.len() as u64;
        progress(read, jobs, "jobs");
    }
}
