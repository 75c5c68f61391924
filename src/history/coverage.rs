//! The time that an answer covers, and its gaps.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::Row;

use super::{Backend, Query, Source, recorder::HEARTBEAT, rows::time, store::Session};
use crate::model::{Diagnostic, text::count};

/// In seconds. A failover takes less, and loses nothing, because pods and the scale set's messages wait for the next leader.
pub(super) const LONGEST_PAUSE: i64 = 4 * HEARTBEAT.as_secs().cast_signed();
const MAX_PERIODS: usize = 20_000;
const MAX_GAPS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Kind {
    /// A leader was recording.
    Recorded,
    Imported,
    /// An import began and has not finished.
    Importing,
    /// The demo's traffic.
    Generated,
    /// Rows were dropped because the buffer was full, or may have been because their leader stopped.
    Lost,
    /// Jobs on other runners were deleted to keep within the memory limit.
    OthersEvicted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Period {
    pub id: String,
    pub kind: Kind,
    pub origin: String,
    pub since: i64,
    pub until: i64,
    pub lost_rows: i64,
}

/// A job belongs to the period in which it ended: from `since`, and before `until`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    pub since: Timestamp,
    pub until: Timestamp,
    /// For days, and for showing times.
    pub time_zone: String,
    /// Oldest first. Jobs that ended in these may be missing.
    pub gaps: Vec<Gap>,
    /// Jobs that ended before this are made up, as in the demo.
    pub generated_until: Option<Timestamp>,
    pub backend: Backend,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub since: Timestamp,
    pub until: Timestamp,
    pub cause: String,
}

impl Period {
    pub fn new(id: String, kind: Kind, origin: &str, since: i64, until: i64) -> Self {
        Self { id, kind, origin: origin.into(), since, until, lost_rows: 0 }
    }

    fn concerns(&self, query: &Query) -> bool {
        let has = |source| query.runners.includes(source);
        match self.kind {
            Kind::Recorded | Kind::Generated | Kind::Lost => has(Source::Pool) || has(Source::Other),
            Kind::Imported | Kind::Importing => has(Source::Import),
            Kind::OthersEvicted => has(Source::Other),
        }
    }

    fn gap_cause(&self) -> Option<String> {
        match self.kind {
            Kind::Recorded | Kind::Imported | Kind::Generated => None,
            Kind::Importing => Some(format!("the import of {} has not finished", self.origin)),
            Kind::Lost if self.lost_rows == 0 => Some("the database was away when the leader changed".into()),
            Kind::Lost => {
                let rows = count(self.lost_rows.try_into().unwrap_or_default(), "row");
                Some(format!("the buffer was full while the database was away, and lost {rows}"))
            }
            Kind::OthersEvicted => Some("jobs on other runners were deleted to save memory".into()),
        }
    }
}

impl Session {
    /// A period that exists keeps its start, which retention may have moved.
    pub async fn write_period(&mut self, period: &Period) -> Result<(), Diagnostic> {
        let Period { id, kind, origin, since, until, lost_rows } = period.clone();
        let sql =
            self.sql("INSERT INTO startline_periods AS stored (id, kind, origin, since, until, lost_rows) VALUES (");
        let sql = [id, kind.to_string(), origin].into_iter().fold(sql, |sql, text| sql.bind(text).push(", "));
        let sql = sql.bind(since).push(", ").bind(until).push(", ").bind(lost_rows).push(
            ") ON CONFLICT (id) DO UPDATE SET until = GREATEST(stored.until, excluded.until), lost_rows = excluded.lost_rows, \
             since = CASE WHEN stored.kind = 'recorded' THEN stored.since ELSE LEAST(stored.since, excluded.since) END",
        );
        self.execute(sql.recurring()).await
    }

    /// Marks the time between the installation's previous term and this one as incomplete.
    pub async fn write_gap_before(&mut self, term: &Period) -> Result<(), Diagnostic> {
        let sql = self.sql("SELECT MAX(until) FROM startline_periods WHERE kind = 'recorded' AND origin = ");
        let sql = sql.bind(term.origin.clone()).push(" AND id <> ").bind(term.id.clone());
        let Some(since) = self.number(sql).await?.filter(|since| *since < term.since) else { return Ok(()) };
        self.write_period(&Period::new(format!("{}/before", term.id), Kind::Lost, &term.origin, since, term.since))
            .await
    }

    pub async fn coverage(&mut self, query: &Query, now: Timestamp) -> Result<Coverage, Diagnostic> {
        let sql = self.sql(&format!(
            "SELECT kind, origin, since, until, lost_rows FROM startline_periods ORDER BY until DESC LIMIT {MAX_PERIODS}"
        ));
        let periods = self.all(sql, |row| {
            let (origin, since, until, lost_rows) =
                (row.try_get(1)?, row.try_get(2)?, row.try_get(3)?, row.try_get(4)?);
            let kind = row.try_get::<String, _>(0)?.parse().ok();
            Ok(kind.map(|kind| Period { id: String::new(), kind, origin, since, until, lost_rows }))
        });
        let periods = periods.await?.into_iter().flatten().collect();
        Ok(Coverage { backend: self.backend(), ..cover(periods, query, now.as_second()) })
    }
}

fn cover(mut periods: Vec<Period>, query: &Query, now: i64) -> Coverage {
    periods.retain(|period| period.concerns(query));
    periods.sort_by_key(|period| period.since);
    let covering = || periods.iter().filter(|period| period.gap_cause().is_none());
    let known = || periods.iter().filter(|period| period.kind != Kind::OthersEvicted);
    // Imports alone are not expected to reach the present.
    let last_import = known().map(|period| period.until).max();
    let end = last_import.filter(|_| covering().all(|period| period.kind != Kind::Recorded)).unwrap_or(now);
    let asked = |time: Option<Timestamp>| time.map(Timestamp::as_second);
    let until = asked(query.until).map_or(end, |until| until.min(now.max(end)));
    let since = asked(query.since).or(known().map(|period| period.since).next()).unwrap_or(until).min(until);

    let (mut gaps, mut covered_until) = (Vec::new(), since);
    // An import may be of one repository, and has no requests, so it does not close a gap in what was being recorded.
    let recording_began = covering().find(|period| period.kind == Kind::Recorded).map_or(i64::MAX, |own| own.since);
    let span = |period: &Period| match period.kind {
        Kind::Imported => (period.since < recording_began).then(|| (period.since, period.until.min(recording_began))),
        _ => Some((period.since, period.until)),
    };
    for (start, end) in covering().filter_map(span).chain([(until, until)]) {
        if start.min(until) - covered_until > LONGEST_PAUSE {
            let fills_it = |own: &&Period| own.kind == Kind::Imported && own.since < start && own.until > covered_until;
            let cause = match covering().find(fills_it) {
                Some(import) => format!("nothing was recorded, but jobs of {} were imported", import.origin),
                None => "nothing was recorded or imported, or it is past its retention".to_owned(),
            };
            gaps.push((covered_until, start, cause));
        }
        covered_until = covered_until.max(end);
    }
    let overlapping = periods.iter().filter(|period| period.since < until && period.until > since);
    gaps.extend(overlapping.filter_map(|period| Some((period.since, period.until, period.gap_cause()?))));
    gaps.sort();
    if gaps.len() > MAX_GAPS {
        let rest = gaps.split_off(MAX_GAPS - 1);
        let end = rest.iter().map(|(_, end, _)| *end).max().unwrap_or(until);
        gaps.extend(rest.first().map(|(start, ..)| (*start, end, format!("there are {} more gaps", rest.len()))));
    }

    let within = |second: i64| time(Some(second.clamp(since, until))).unwrap_or_default();
    let generated = covering().filter(|period| period.kind == Kind::Generated && period.until > since);
    Coverage {
        since: within(since),
        until: within(until),
        time_zone: query.time_zone.clone().unwrap_or_else(|| "UTC".into()),
        gaps: gaps
            .into_iter()
            .map(|(since, until, cause)| Gap { since: within(since), until: within(until), cause })
            .collect(),
        generated_until: time(generated.map(|period| period.until).max()),
        backend: Backend::Memory,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_long_pause_and_every_loss_in_the_period_is_a_gap_and_nothing_else_is() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut random_period = |kind| {
                let since = rng.i64(0..50) * 100;
                Period::new(String::new(), kind, "", since, since + rng.i64(1..15) * 100)
            };
            let periods = [Kind::Recorded, Kind::Recorded, Kind::Imported, Kind::Lost].map(&mut random_period);
            let asked = random_period(Kind::Recorded);
            let query = Query { since: time(Some(asked.since)), until: time(Some(asked.until)), ..Query::default() };
            let coverage = cover(periods.to_vec(), &query, 10_000);
            for second in (50..7000).step_by(100) {
                let is_in = |period: &Period| (period.since..period.until).contains(&second);
                let is_before_recording = periods[..2].iter().all(|period| second < period.since);
                let is_covered = periods[..2].iter().any(is_in) || (is_before_recording && is_in(&periods[2]));
                let is_whole = is_covered && !is_in(&periods[3]);
                let is_in_gap =
                    coverage.gaps.iter().any(|gap| (gap.since.as_second()..gap.until.as_second()).contains(&second));
                assert_eq!(is_in_gap, is_in(&asked) && !is_whole, "{second} in {periods:?}: {coverage:?}");
            }
        }
    }
}
