//! Closes the rows that a leader left open, and deletes old ones.

use std::time::Duration;

use super::{
    Backend, Source,
    coverage::{Kind, LONGEST_PAUSE, Period},
    store::Session,
};
use crate::model::Diagnostic;

/// About 30,000 jobs.
pub(super) const MEMORY_LIMIT: i64 = 16 << 20;
/// Deleting more at once would hold up the rows that wait to be written.
const DELETED_AT_ONCE: i64 = 5_000;
const DELETED_FROM_MEMORY: i64 = 2_000;

impl Session {
    /// A pod that went while no leader was watching ends when its job did, or else when its leader was last heard from.
    ///
    /// If the pod does still exist, the next write about it undoes this.
    pub async fn close_abandoned_rows(&mut self, own: &Period) -> Result<(), Diagnostic> {
        let sql = self.sql(&format!(
            "UPDATE startline_records SET end_is_estimate = 1, pod_ended_at = GREATEST(pod_created_at, \
             COALESCE(ended_at, (SELECT until FROM startline_periods periods WHERE periods.id = period), 0)) \
             WHERE period IS NOT NULL AND pod_ended_at IS NULL AND period NOT IN \
             (SELECT id FROM startline_periods WHERE until >= {} AND (origin <> ",
            own.until - LONGEST_PAUSE
        ));
        self.execute(sql.bind(own.origin.clone()).push(" OR id = ").bind(own.id.clone()).push("))")).await
    }

    /// Returns false if there are more to delete.
    pub async fn delete_old_rows(&mut self, now: i64, retention: Duration) -> Result<bool, Diagnostic> {
        let oldest_kept = now.saturating_sub_unsigned(retention.as_secs()).max(0);
        let next_batch = self.time_after(DELETED_AT_ONCE, "").await?.filter(|time| *time < oldest_kept);
        self.delete_before(next_batch.unwrap_or(oldest_kept)).await?;
        if self.backend() == Backend::Memory {
            self.keep_within_memory_limit().await?;
        }
        Ok(next_batch.is_none())
    }

    async fn delete_before(&mut self, time: i64) -> Result<(), Diagnostic> {
        for statement in [
            format!("DELETE FROM startline_periods WHERE until < {time}"),
            format!("UPDATE startline_periods SET since = {time} WHERE since < {time}"),
            format!("DELETE FROM startline_imported_runs WHERE created_at < {time}"),
            format!("DELETE FROM startline_records WHERE counted_at < {time}"),
        ] {
            self.execute(self.sql(&statement)).await?;
        }
        Ok(())
    }

    /// Jobs on other runners go first while they are over a quarter of the rows, so that they cannot evict our own.
    async fn keep_within_memory_limit(&mut self) -> Result<(), Diagnostic> {
        let others = format!("AND source = {}", Source::Other as i64);
        while self.bytes_used().await? > MEMORY_LIMIT {
            let excess =
                format!("SELECT 4 * COUNT(CASE WHEN TRUE {others} THEN 1 END) - COUNT(*) FROM startline_records");
            let has_many_others = self.number(self.sql(&excess)).await? > Some(0);
            let of_others = if has_many_others { self.time_after(DELETED_FROM_MEMORY, &others).await? } else { None };
            if let Some(time) = of_others {
                self.write_period(&Period::new("evicted".into(), Kind::OthersEvicted, "", 0, time)).await?;
                self.execute(self.sql(&format!("DELETE FROM startline_records WHERE counted_at < {time} {others}")))
                    .await?;
            } else if let Some(time) = self.time_after(DELETED_FROM_MEMORY, "").await? {
                self.delete_before(time).await?;
            } else {
                // What is left belongs to pods that still exist.
                break;
            }
        }
        Ok(())
    }

    pub async fn bytes_used(&mut self) -> Result<i64, Diagnostic> {
        let pages = "SELECT (page_count - freelist_count) * page_size \
                     FROM pragma_page_count(), pragma_freelist_count(), pragma_page_size()";
        Ok(self.number(self.sql(pages)).await?.unwrap_or(0))
    }

    /// A time before which more than this many rows were counted, if there are so many.
    async fn time_after(&mut self, rows: i64, condition: &str) -> Result<Option<i64>, Diagnostic> {
        let statement = format!(
            "SELECT counted_at + 1 FROM startline_records WHERE counted_at IS NOT NULL {condition} \
             ORDER BY counted_at LIMIT 1 OFFSET {rows}"
        );
        self.number(self.sql(&statement)).await
    }
}
