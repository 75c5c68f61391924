//! What `jobs` and `report` ask. The console takes it as a query string.

use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::{Coverage, Source, diagnostic, sql::Sql};
use crate::model::{
    Diagnostic,
    prices::{Prices, Resources},
    text::plain,
};

pub const MAX_ROWS: usize = 10_000;
const DEFAULT_ROWS: usize = 1_000;
const HOUR: i64 = 3_600;
const DAY: i64 = 86_400;
/// Fifty years of daylight saving time.
const MAX_OFFSET_CHANGES: usize = 100;
/// A smaller number may be part of a name, as in `windows-2022`.
const SMALLEST_ID: i64 = 100_000;
/// The dashboard's words for a result.
const RESULT: &str = "CASE conclusion WHEN 'success' THEN 'succeeded' WHEN 'failure' THEN 'failed' WHEN 'timed_out' THEN 'timed out' END";
const SEARCHED: [&str; 10] =
    ["repository", "name", "workflow", "workflow_file", "pool", "runner", "conclusion", RESULT, "lost", "waited_for"];

/// The text filters ignore letter case, and `*` in them stands for any text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Query {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub time_zone: Option<String>,
    pub runners: Runners,
    pub repository: Option<String>,
    pub workflow: Option<String>,
    pub job: Option<String>,
    pub pool: Option<String>,
    pub conclusion: Option<String>,
    pub lost: bool,
    /// A job's or a run's id, or part of any of a job's names, its result or what it waited for.
    pub search: Option<String>,
    /// If `search` is a job's id, the jobs of this run that have no id match too.
    pub search_run: Option<u64>,
    pub by: GroupBy,
    /// In place of the installation's.
    pub prices: Option<Prices>,
    /// What a job is taken to request if that is not stored, as in `cpu=2,memory=4Gi`.
    pub assume_requests: Option<String>,
    pub limit: Option<usize>,
    /// The `next` of the previous page of jobs.
    pub after: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Runners {
    // Jobs of the pools, and imported ones.
    #[default]
    Ours,
    Pools,
    Imported,
    // Jobs that webhooks showed on runners that are not Startline's.
    Other,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum GroupBy {
    #[default]
    Repository,
    Workflow,
    Job,
    Pool,
    Day,
    /// Its key is the time at which the hour of UTC begins.
    Hour,
}

pub(super) const UNKNOWN: &str = "(unknown)";
pub(super) const WORKFLOW: &str = "COALESCE(workflow_file, repository || '/' || workflow, repository, '(unknown)')";

impl Runners {
    pub(super) fn includes(self, source: Source) -> bool {
        match self {
            Self::Ours => source != Source::Other,
            Self::Pools => source == Source::Pool,
            Self::Imported => source == Source::Import,
            Self::Other => source == Source::Other,
            Self::All => true,
        }
    }
}

impl Query {
    pub fn zone(&self) -> Result<TimeZone, Diagnostic> {
        let Some(name) = &self.time_zone else { return Ok(TimeZone::UTC) };
        TimeZone::get(name).map_err(|_| {
            diagnostic(format!("{:?} is not a time zone", plain(name, 60)), "give a name such as UTC or Europe/Berlin")
        })
    }

    pub(super) fn assumed_requests(&self) -> Result<Option<Resources>, Diagnostic> {
        let read = |text| Resources::from_quantities(text).map_err(|why| diagnostic(why, "correct --assume-requests"));
        self.assume_requests.as_deref().map(read).transpose()
    }

    pub(super) fn row_limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_ROWS).clamp(1, MAX_ROWS)
    }

    /// The period's edges in seconds. An edge that is not given lies beyond any row.
    pub(super) fn edges(&self) -> (i64, i64) {
        (self.since.unwrap_or(Timestamp::MIN).as_second(), self.until.unwrap_or(Timestamp::MAX).as_second())
    }

    /// Appends the table, and the conditions for the rows that count in the period.
    pub(super) fn rows_in_period(&self, sql: Sql) -> Sql {
        let (since, until) = self.edges();
        self.filter(sql.push(&format!(" FROM startline_records WHERE counted_at >= {since} AND counted_at < {until}")))
    }

    /// Appends every condition but the period.
    pub(super) fn filter(&self, mut sql: Sql) -> Sql {
        for source in [Source::Other, Source::Import, Source::Pool] {
            if !self.runners.includes(source) {
                sql = sql.push(&format!(" AND source <> {}", source as i64));
            }
        }
        let filters: [(&[&str], _); 5] = [
            (&["repository"], &self.repository),
            (&[WORKFLOW, "workflow"], &self.workflow),
            (&["name"], &self.job),
            (&["COALESCE(pool, labels)"], &self.pool),
            (&["conclusion"], &self.conclusion),
        ];
        for (columns, text) in filters.into_iter().filter_map(|(columns, text)| Some((columns, text.as_ref()?))) {
            let pattern = like_pattern(text);
            sql = sql.push(" AND (FALSE");
            for column in columns {
                sql = sql.push(&format!(" OR LOWER({column}) LIKE LOWER(")).bind(pattern.clone()).push(") ESCAPE '!'");
            }
            sql = sql.push(")");
        }
        if let Some(text) = self.search.as_deref().map(str::trim) {
            let id = text.parse::<i64>().ok();
            sql = sql.push(" AND (FALSE");
            if let Some(id) = id {
                sql = sql.push(&format!(" OR job_id = {id} OR run_id = {id}"));
            }
            if let Some(run) = self.search_run.and_then(|run| i64::try_from(run).ok()) {
                sql = sql.push(&format!(" OR (job_id IS NULL AND run_id = {run})"));
            }
            if id.is_none_or(|id| id < SMALLEST_ID) {
                let words = SEARCHED.map(|column| format!("COALESCE({column}, '')")).join(" || ' ' || ");
                let pattern = format!("%{}%", like_pattern(text));
                sql = sql.push(&format!(" OR LOWER({words}) LIKE LOWER(")).bind(pattern).push(") ESCAPE '!'");
            }
            sql = sql.push(")");
        }
        if self.lost { sql.push(" AND lost IS NOT NULL") } else { sql }
    }

    /// The SQL for a row's group, as text. [`Self::group_name`] makes it readable.
    pub(super) fn group(&self, coverage: &Coverage) -> Result<String, Diagnostic> {
        Ok(match self.by {
            GroupBy::Repository => format!("COALESCE(repository, '{UNKNOWN}')"),
            GroupBy::Workflow => WORKFLOW.into(),
            GroupBy::Job => format!("{WORKFLOW} || ': ' || COALESCE(name, '{UNKNOWN}')"),
            GroupBy::Pool => format!("COALESCE(pool, labels, '{UNKNOWN}')"),
            GroupBy::Day => format!("CAST((counted_at + {}) / {DAY} AS TEXT)", offset(&self.zone()?, coverage)),
            GroupBy::Hour => format!("CAST(counted_at / {HOUR} AS TEXT)"),
        })
    }

    pub(super) fn group_name(&self, group: String) -> String {
        let start = |unit: i64| Timestamp::from_second(group.parse::<i64>().ok()?.checked_mul(unit)?).ok();
        let name = match self.by {
            GroupBy::Day => start(DAY).map(|start| start.to_zoned(TimeZone::UTC).date().to_string()),
            GroupBy::Hour => start(HOUR).map(|start| start.to_string()),
            _ => None,
        };
        name.unwrap_or(group)
    }
}

fn like_pattern(text: &str) -> String {
    plain(text, 600).replace('!', "!!").replace('%', "!%").replace('_', "!_").replace('*', "%")
}

/// The SQL for the zone's offset from UTC at a row's time. SQLite knows no time zones.
fn offset(zone: &TimeZone, coverage: &Coverage) -> String {
    let changes = zone.preceding(coverage.until).take_while(|change| change.timestamp() > coverage.since);
    let case = |change: jiff::tz::TimeZoneTransition| {
        format!("WHEN counted_at >= {} THEN {} ", change.timestamp().as_second(), change.offset().seconds())
    };
    let (cases, first) =
        (String::from_iter(changes.take(MAX_OFFSET_CHANGES).map(case)), zone.to_offset(coverage.since).seconds());
    if cases.is_empty() { format!("({first})") } else { format!("CASE {cases}ELSE {first} END") }
}

/// Keeps the largest of a stream of groups, and gives back the others.
pub(super) struct Largest<T> {
    kept: Vec<(f64, T)>,
    limit: usize,
}

impl<T> Largest<T> {
    pub fn new(limit: usize) -> Self {
        Self { kept: Vec::new(), limit }
    }

    pub fn add(&mut self, size: f64, item: T) -> Vec<T> {
        self.kept.push((size, item));
        if self.kept.len() > 2 * self.limit { self.trim() } else { Vec::new() }
    }

    /// The largest comes first, and equals keep their order.
    pub fn finish(mut self) -> (Vec<T>, Vec<T>) {
        let others = self.trim();
        (self.kept.into_iter().map(|(_, item)| item).collect(), others)
    }

    fn trim(&mut self) -> Vec<T> {
        self.kept.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        self.kept.drain(self.limit.min(self.kept.len())..).map(|(_, item)| item).collect()
    }
}
