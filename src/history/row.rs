//! A row of `startline_records`, and how two reports about the same runner or job are merged.

use sqlx::{Row as _, any::AnyRow};

use super::sql::Sql;

/// Where a row came from. If several report it, the highest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Import = 1,
    /// A webhook about a job that none of our pools ran.
    Other = 2,
    Pool = 3,
}

/// What becomes of a stored value when the row is written again. Null never replaces a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Merge {
    First,
    Last,
    Greatest,
    /// GitHub's record of the finished job replaces what was observed, and nothing replaces that.
    GitHub,
}

macro_rules! columns {
    ($($name:ident: $type:ty => $merge:ident,)+) => {
        /// `migrations/` describes the columns.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Row {
            pub id: String,
            $(pub $name: Option<$type>,)+
        }

        pub(super) const COLUMNS: &[(&str, Merge)] = &[$((stringify!($name), Merge::$merge)),+];
        pub(super) const COLUMN_NAMES: &str = concat!("id", $(", ", stringify!($name)),+);

        impl Row {
            pub(super) fn bind(&self, mut sql: Sql) -> Sql {
                sql.text.push('(');
                sql = sql.bind(self.id.clone());
                $(sql.text.push(','); sql = sql.bind(self.$name.clone());)+
                sql.text.push(')');
                sql
            }

            pub(super) fn read(row: &AnyRow) -> sqlx::Result<Self> {
                Ok(Self { id: row.try_get("id")?, $($name: row.try_get(stringify!($name))?,)+ })
            }

            /// Takes from `other` what this row lacks.
            pub(super) fn fill_from(&mut self, other: &Self) {
                $(if self.$name.is_none() { self.$name.clone_from(&other.$name); })+
                (self.source, self.has_job) = (self.source.max(other.source), self.has_job.max(other.has_job));
            }
        }
    };
}

columns! {
    source: i64 => Greatest,
    has_job: i64 => Greatest,
    job_id: i64 => GitHub,
    run_id: i64 => GitHub,
    attempt: i64 => GitHub,
    repository: String => GitHub,
    workflow: String => GitHub,
    workflow_file: String => First,
    name: String => GitHub,
    labels: String => First,
    conclusion: String => GitHub,
    created_at: i64 => GitHub,
    delivered_at: i64 => First,
    approved_at: i64 => First,
    assigned_at: i64 => First,
    started_at: i64 => GitHub,
    ended_at: i64 => GitHub,
    waited_for: String => Last,
    lost: String => First,
    lost_detail: String => First,
    refusal: String => First,
    runner: String => First,
    namespace: String => First,
    pool: String => First,
    node: String => Last,
    revision: String => First,
    pod_created_at: i64 => First,
    ready_at: i64 => Greatest,
    pod_ended_at: i64 => First,
    period: String => Last,
    cpu: f64 => First,
    memory_gib: f64 => First,
    other_requests: String => First,
    job_pod_cpu: f64 => Last,
    job_pod_memory_gib: f64 => Last,
    job_pod_other_requests: String => Last,
    job_pod_seconds: f64 => Greatest,
    peak_memory_gib: f64 => First,
    mean_cpu: f64 => First,
    no_usage: String => First,
}

impl Row {
    pub fn has_job(&self) -> bool {
        self.has_job == Some(1)
    }

    /// A job that succeeded was not lost, whatever became of its runner afterwards.
    pub(super) fn is_lost(&self) -> bool {
        self.lost.is_some() && self.conclusion.as_deref() != Some("success")
    }
}
