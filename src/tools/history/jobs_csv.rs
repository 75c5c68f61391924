//! The CSV file of jobs, which `jobs -o csv` writes and `history import` reads.

use std::{collections::HashMap, path::Path};

use jiff::{Timestamp, tz::TimeZone};
use sha2::{Digest, Sha256};

use super::times;
use crate::{
    history::{FinishedJob, Import, Row, Source},
    model::{Diagnostic, LossCause, Reason, Repository, RunnerName, prices::Resources},
    tools::csv_file::{CsvFile, escape},
};

pub const COLUMNS: [&str; 26] = [
    "queued_at",
    "started_at",
    "completed_at",
    "repository",
    "workflow",
    "job",
    "labels",
    "run_id",
    "run_attempt",
    "conclusion",
    "job_id",
    "workflow_file",
    "pool",
    "runner",
    "node",
    "revision",
    "waited_for",
    "lost",
    "cpu_request",
    "memory_request_gib",
    "other_requests",
    "peak_memory_gib",
    "mean_cpu",
    "wait_seconds",
    "run_seconds",
    "cost",
];
const REQUIRED: usize = 3;
/// Telling identical rows apart takes about 20 bytes for each.
const MAX_JOBS: usize = 5_000_000;

/// In the order of [`COLUMNS`].
pub fn fields(job: &FinishedJob) -> Vec<String> {
    fn shown(value: Option<impl ToString>) -> String {
        value.map(|value| escape(&value.to_string())).unwrap_or_default()
    }
    let mut others = job.requests.clone().unwrap_or_default();
    let [cpu, memory] = ["cpu", "memory"].map(|resource| others.0.remove(resource));
    let (labels, others) = (Some(job.labels.join(" ")), Some(others.to_string()));
    let names = [&job.repository, &job.workflow.clone().or(job.workflow_file.clone()), &job.name, &labels]
        .map(|text| shown(text.as_ref()));
    let details = [&job.workflow_file, &job.pool, &job.runner, &job.node, &job.revision, &job.waited_for, &job.lost];
    let rounded = |number: Option<f64>| shown(number.map(|number| (number * 1e6).round() / 1e6));
    [
        &[job.queued_at, job.started_at, job.ended_at].map(shown)[..],
        &names,
        &[shown(job.run), shown(job.attempt), shown(job.conclusion.as_ref()), shown(job.id)],
        &details.map(|text| shown(text.as_ref())),
        &[rounded(cpu), rounded(memory), shown(others), rounded(job.peak_memory_gib), rounded(job.mean_cpu)],
        &[shown(job.wait_seconds), shown(job.run_seconds), rounded(job.cost)],
    ]
    .concat()
}

pub struct JobsReader {
    file: CsvFile,
    columns: HashMap<&'static str, usize>,
    /// For times that name none.
    zone: TimeZone,
    /// How often each row without an id has occurred. Two jobs of a matrix can agree in every column.
    occurrences: HashMap<[u8; 12], u32>,
    pub left_out: u64,
}

impl JobsReader {
    pub fn open(path: &Path, zone: TimeZone) -> Result<Self, Diagnostic> {
        let file = CsvFile::open(path, &COLUMNS[..REQUIRED])?;
        let columns = COLUMNS.into_iter().filter_map(|name| Some((name, file.column(name)?))).collect();
        Ok(Self { file, columns, zone, occurrences: HashMap::new(), left_out: 0 })
    }

    pub fn next_job(&mut self) -> Result<Option<Row>, Diagnostic> {
        while self.file.next_row()? {
            let mut row = self.read()?;
            let is_copy = row.started_at.zip(row.created_at).is_some_and(|(started, created)| started < created);
            if is_copy || row.ended_at.is_none() || row.conclusion.as_deref() == Some("skipped") {
                self.left_out += 1;
                continue;
            }
            if row.ended_at < row.started_at.or(row.created_at) {
                return Err(self
                    .file
                    .problem("the job completes before it is queued or starts", "correct the row, or remove it"));
            }
            let runner = row.runner.as_deref().map(RunnerName::from);
            row.id = match Row::id_of(row.repository.as_deref().unwrap_or_default(), row.job_id, runner.as_ref()) {
                Some(id) => id,
                None => self.id_from_content(&row)?,
            };
            return Ok(Some(row));
        }
        Ok(None)
    }

    fn id_from_content(&mut self, row: &Row) -> Result<String, Diagnostic> {
        let names = (row.repository.as_ref().map(|name| name.to_lowercase()), &row.workflow, &row.name, &row.labels);
        let content = serde_json::json!([names, [row.run_id, row.attempt, row.created_at, row.started_at]]);
        let digest = *Sha256::digest(content.to_string()).first_chunk().unwrap_or(&[0; 12]);
        if self.occurrences.len() >= MAX_JOBS {
            return Err(self
                .file
                .problem(&format!("the file has over {MAX_JOBS} jobs"), "split it, and import each part"));
        }
        let occurrence = self.occurrences.entry(digest).and_modify(|count| *count += 1).or_insert(1);
        // With the time first, a sorted file is written to the end of the database's index.
        Ok(format!("{}{}-{}-{occurrence}", Import::WITHOUT_ID, row.ended_at.unwrap_or(0), hex::encode(digest)))
    }

    fn read(&self) -> Result<Row, Diagnostic> {
        let (text, number) = (|name| self.file.text(self.column(name)), |name| self.file.number(self.column(name)));
        let repository = text("repository");
        if repository.as_deref().is_some_and(|name| Repository::parse(name).is_none()) {
            return Err(self.file.field_problem(
                self.column("repository"),
                "is not a repository",
                "write it as OWNER/NAME",
            ));
        }
        let mut row = Row {
            source: Some(Source::Import as i64),
            has_job: Some(1),
            job_id: self.id("job_id")?,
            run_id: self.id("run_id")?,
            attempt: self.id("run_attempt")?,
            repository,
            workflow: text("workflow").filter(|name| Some(name) != text("workflow_file").as_ref()),
            workflow_file: text("workflow_file"),
            name: text("job"),
            conclusion: text("conclusion").map(|word| word.to_lowercase()),
            created_at: self.time("queued_at")?,
            started_at: self.time("started_at")?,
            ended_at: self.time("completed_at")?,
            waited_for: text("waited_for").filter(|reason| reason.parse::<Reason>().is_ok()),
            lost: text("lost").filter(|cause| cause.parse::<LossCause>().is_ok()),
            runner: text("runner"),
            pool: text("pool"),
            node: text("node"),
            revision: text("revision"),
            peak_memory_gib: number("peak_memory_gib")?,
            mean_cpu: number("mean_cpu")?,
            ..Row::default()
        };
        row.set_labels(
            &text("labels")
                .unwrap_or_default()
                .split(|own: char| own == ',' || own.is_whitespace())
                .filter(|label| !label.is_empty())
                .collect(),
        );
        let requests = [("cpu", number("cpu_request")?), ("memory", number("memory_request_gib")?)];
        if requests.iter().any(|(_, amount)| amount.is_some()) {
            let mut all = Resources::read(&text("other_requests").unwrap_or_default());
            all.0.extend(requests.map(|(resource, amount)| (resource.into(), amount.unwrap_or(0.0))));
            row.set_requests(all);
        }
        Ok(row)
    }

    fn column(&self, name: &str) -> Option<usize> {
        self.columns.get(name).copied()
    }

    fn time(&self, name: &str) -> Result<Option<i64>, Diagnostic> {
        let fix = "format the column as yyyy-mm-dd hh:mm:ss, or write times like 2026-03-01T09:00:00Z";
        let read = |text: String| {
            times::in_file(&text, &self.zone).map_err(|why| self.file.field_problem(self.column(name), why, fix))
        };
        Ok(self.file.text(self.column(name)).map(read).transpose()?.map(Timestamp::as_second))
    }

    fn id(&self, name: &str) -> Result<Option<i64>, Diagnostic> {
        let read = |text: String| {
            // With an exponent, only a number of a few digits is sure to have kept them all.
            let small = || {
                text.parse::<f64>().ok().filter(|own| own.fract() == 0.0 && own.abs() < 1000.0).map(|own| own as i64)
            };
            let whole = text.strip_suffix(".0").unwrap_or(&text).parse().ok().or_else(small).filter(|id| *id >= 0);
            let fix =
                "a spreadsheet rounds long ids; format the column as text or as a whole number, and export it again";
            whole.ok_or_else(|| self.file.field_problem(self.column(name), "is not a whole number", fix))
        };
        self.file.text(self.column(name)).map(read).transpose()
    }
}
