//! Writes rows. Writing one twice, or in another order, gives the same result.

use super::{
    Row,
    row::{COLUMN_NAMES, COLUMNS, Merge},
    store::Session,
};
use crate::model::Diagnostic;

/// Only these numbers of rows are written at once, so that a connection keeps few statements prepared.
const BATCH_SIZES: [usize; 3] = [64, 8, 1];

/// Who reports a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Writer {
    /// GitHub's record of a job that has just finished.
    Webhook,
    /// The leader, which watches the pod.
    Leader,
    /// It only fills in what is missing.
    Import,
}

impl Session {
    /// No two of the rows may have the same id.
    pub async fn upsert(&mut self, writer: Writer, mut rows: &[&Row]) -> Result<(), Diagnostic> {
        let on_conflict = on_conflict(writer);
        while let Some((batch, rest)) = BATCH_SIZES.into_iter().find_map(|size| rows.split_at_checked(size)) {
            let mut sql = self.sql(&format!("INSERT INTO startline_records AS stored ({COLUMN_NAMES}) VALUES "));
            for (index, row) in batch.iter().enumerate() {
                sql.text.extend((index > 0).then_some(','));
                sql = row.bind(sql);
            }
            self.execute(sql.push(&on_conflict).recurring()).await?;
            rows = rest;
        }
        Ok(())
    }
}

fn on_conflict(writer: Writer) -> String {
    let set = |(column, merge): &(&str, Merge)| {
        let (stored, new) = (format!("stored.{column}"), format!("excluded.{column}"));
        let merged = match (merge, writer) {
            (Merge::Greatest, _) => format!("COALESCE(GREATEST({stored}, {new}), {stored}, {new})"),
            (Merge::GitHub, Writer::Webhook) | (Merge::Last, Writer::Leader) => format!("COALESCE({new}, {stored})"),
            _ => format!("COALESCE({stored}, {new})"),
        };
        match *column {
            // A leader that sees the pod knows better than one that found its row abandoned.
            "pod_ended_at" if writer == Writer::Leader => format!(
                "{column} = CASE WHEN stored.end_is_estimate = 1 THEN {new} ELSE {merged} END, end_is_estimate = NULL"
            ),
            // A new leader guessed the pod's end before the job's end was reported. The job's end is the better guess.
            "pod_ended_at" => format!(
                "{column} = CASE WHEN stored.end_is_estimate = 1 AND stored.ended_at IS NULL \
                 AND excluded.ended_at >= stored.pod_created_at THEN excluded.ended_at ELSE {merged} END"
            ),
            // GitHub takes up to ten minutes to end a job whose runner has died, and that time was not the job's.
            "ended_at" if writer == Writer::Webhook => format!(
                "{column} = CASE WHEN stored.lost IS NOT NULL AND excluded.conclusion <> 'success' \
                 THEN COALESCE({stored}, {new}) ELSE {merged} END"
            ),
            "lost" => {
                format!(
                    "{column} = CASE WHEN 'success' IN (stored.conclusion, excluded.conclusion) THEN NULL ELSE {merged} END"
                )
            }
            _ => format!("{column} = {merged}"),
        }
    };
    format!(" ON CONFLICT (id) DO UPDATE SET {}", Vec::from_iter(COLUMNS.iter().map(set)).join(", "))
}
