//! Writes past jobs. An import can be repeated or interrupted, and adds nothing twice.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use sqlx::Row as _;

use super::{
    Row, Source, Store,
    coverage::{Kind, Period},
    write::Writer,
};
use crate::model::Diagnostic;

pub struct Import {
    store: Store,
    period: Period,
    jobs_before: i64,
}

impl Import {
    /// The id of a row for a job that has no id of its own starts with this.
    pub const WITHOUT_ID: &str = "row:";

    /// Until [`Self::finish`], answers show the period as a gap.
    pub async fn begin(store: &Store, origin: &str, since: Timestamp, until: Timestamp) -> Result<Self, Diagnostic> {
        let period =
            Period::new(format!("importing/{origin}"), Kind::Importing, origin, since.as_second(), until.as_second());
        store.writer().await?.write_period(&period).await?;
        let import = Self { store: store.clone(), period, jobs_before: 0 };
        Ok(Self { jobs_before: import.count().await?, ..import })
    }

    pub async fn add(&self, rows: &[Row]) -> Result<(), Diagnostic> {
        let distinct = BTreeMap::from_iter(rows.iter().rev().map(|row| (&row.id, row)));
        self.store.writer().await?.upsert(Writer::Import, &Vec::from_iter(distinct.into_values())).await
    }

    /// Those of the runs whose jobs an earlier import has stored.
    pub async fn known_runs(&self, runs: &[String]) -> Result<BTreeSet<String>, Diagnostic> {
        if runs.is_empty() {
            return Ok(BTreeSet::new());
        }
        let mut session = self.store.writer().await?;
        let sql = session.sql("SELECT run FROM startline_imported_runs WHERE run IN ");
        Ok(session
            .all(sql.list(runs, |sql, run| sql.bind(run.clone())), |row| row.try_get(0))
            .await?
            .into_iter()
            .collect())
    }

    pub async fn add_run(&self, run: &str, created: Timestamp, jobs: &[Row]) -> Result<(), Diagnostic> {
        self.add(jobs).await?;
        let mut session = self.store.writer().await?;
        let sql = session.sql("INSERT INTO startline_imported_runs (run, created_at) VALUES (").bind(run.to_owned());
        session.execute(sql.push(", ").bind(created.as_second()).push(") ON CONFLICT DO NOTHING").recurring()).await
    }

    /// Returns how many jobs are new. With `is_whole` false, the gap stays.
    pub async fn finish(self, is_whole: bool) -> Result<u64, Diagnostic> {
        let Period { id, origin, since, until, .. } = &self.period;
        let mut session = self.store.writer().await?;
        // A file that lacks job ids or runner names may hold jobs that GitHub or the controller has reported too.
        let same_id = "copy.job_id = known.job_id AND copy.id LIKE 'job:%' AND known.id LIKE 'runner:%' \
             AND LOWER(COALESCE(copy.repository, known.repository)) = LOWER(known.repository)";
        let same_names = format!(
            "copy.counted_at = known.counted_at AND copy.name = known.name AND LOWER(copy.repository) = LOWER(known.repository) \
             AND COALESCE(copy.run_id, known.run_id) = known.run_id AND known.id NOT LIKE '{0}%' \
             AND (copy.id LIKE '{0}%' OR (known.job_id IS NULL AND copy.id LIKE 'job:%' AND copy.runner IS NULL))",
            Self::WITHOUT_ID
        );
        for is_same_job in [same_id, &same_names] {
            let duplicates = format!(
                "DELETE FROM startline_records WHERE id IN (SELECT copy.id FROM startline_records known \
                 JOIN startline_records copy ON {is_same_job} WHERE known.counted_at >= {since} AND copy.source = {})",
                Source::Import as i64
            );
            session.execute(session.sql(&duplicates)).await?;
        }
        if is_whole {
            let done = Period::new(format!("imported/{origin}/{since}"), Kind::Imported, origin, *since, *until);
            session.write_period(&done).await?;
            session.execute(session.sql("DELETE FROM startline_periods WHERE id = ").bind(id.clone())).await?;
        }
        drop(session);
        Ok((self.count().await? - self.jobs_before).try_into().unwrap_or(0))
    }

    async fn count(&self) -> Result<i64, Diagnostic> {
        let mut session = self.store.writer().await?;
        let (source, since) = (Source::Import as i64, self.period.since);
        let sql = session
            .sql(&format!("SELECT COUNT(*) FROM startline_records WHERE counted_at >= {since} AND source = {source}"));
        Ok(session.number(sql).await?.unwrap_or(0))
    }
}

#[cfg(feature = "fakes")]
impl Store {
    /// Every answer that covers these rows says that they are made up.
    pub async fn add_generated(&self, rows: &[Row], since: Timestamp, until: Timestamp) -> Result<(), Diagnostic> {
        let mut session = self.writer().await?;
        let period = Period::new("generated".into(), Kind::Generated, "demo", since.as_second(), until.as_second());
        session.write_period(&period).await?;
        session.upsert(Writer::Import, &Vec::from_iter(rows)).await
    }
}
