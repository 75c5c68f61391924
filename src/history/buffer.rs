//! The rows that wait to be written. A row leaves only once the database has it.

use std::{collections::BTreeMap, sync::Arc};

use super::{MAX_PAGE, Row, Source, write::Writer};

/// About 25 MiB, or 10,000 jobs of pools that have a webhook.
pub(super) const CAPACITY: usize = 20_000;

pub(super) type Entry = ((String, Writer), Arc<Row>);

#[derive(Debug, Default)]
pub(super) struct Buffer {
    rows: BTreeMap<(String, Writer), Arc<Row>>,
    pub written: u64,
    pub lost: u64,
    /// The losses since the buffer was last empty.
    pub gap: Option<LostRows>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LostRows {
    pub since: i64,
    pub until: i64,
    pub rows: i64,
    /// How many rows were lost in earlier gaps.
    pub lost_before: u64,
}

impl Buffer {
    /// A later report from the same writer replaces the earlier one, and so always fits.
    pub fn push(&mut self, writer: Writer, mut row: Row, now: i64) {
        // Jobs on other runners must not crowd out our own.
        let capacity = if row.source == Some(Source::Other as i64) { CAPACITY / 2 } else { CAPACITY };
        let key = (row.id.clone(), writer);
        if let Some(earlier) = self.rows.get(&key) {
            row.fill_from(earlier);
        } else if self.rows.len() >= capacity {
            let at = row.ended_at.or(row.pod_ended_at).unwrap_or(now);
            let gap = self.gap.get_or_insert(LostRows { since: at, until: at, rows: 0, lost_before: self.lost });
            (gap.since, gap.until, gap.rows) = (gap.since.min(at), gap.until.max(at.max(now) + 1), gap.rows + 1);
            self.lost += 1;
            return;
        }
        self.rows.insert(key, Arc::new(row));
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.rows.iter().map(|(key, row)| (key.clone(), row.clone())).collect()
    }

    /// A row that was replaced while it was being written stays.
    pub fn remove_written(&mut self, entries: &[Entry]) {
        for (key, written) in entries {
            if self.rows.get(key).is_some_and(|row| Arc::ptr_eq(row, written)) {
                self.rows.remove(key);
            }
            self.written += 1;
        }
    }

    pub fn find(&self, is_wanted: impl Fn(&Row) -> bool) -> Vec<Arc<Row>> {
        self.rows.values().filter(|row| is_wanted(row)).take(MAX_PAGE).cloned().collect()
    }
}
