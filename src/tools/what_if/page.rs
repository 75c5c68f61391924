//! Lays out a replay for people.

use std::time::Duration;

use super::{
    PoolReport, Report,
    advise::{Advice, FEWEST_JOBS},
    figures::Figures,
};
use crate::{
    model::text::{count, span},
    tools::page::{Cell, Curves, Page, Point, Table},
};

const HOUR: f64 = 3600.0;

pub fn page(report: &Report) -> Page {
    let has_costs = report.pools.iter().any(|pool| pool.figures.cost.is_some());
    let advice = Vec::from_iter(report.pools.iter().filter_map(|pool| Some((pool, pool.advice.as_ref()?))));
    let as_given = table("As given", report.pools.iter().map(|pool| (pool, &pool.figures)), has_costs);
    let advised = table("With the advice", advice.iter().map(|(pool, advice)| (*pool, &advice.advised)), has_costs);
    let time = |time: jiff::Timestamp| time.strftime("%F %T");
    Page {
        title: "What if".into(),
        heading: vec![format!("Jobs queued from {} until {}, UTC.", time(report.since), time(report.until))],
        figures: headline(&advice),
        curves: advice.iter().map(|(pool, advice)| curves(&pool.pool, advice)).collect(),
        tables: vec![as_given, settings(&advice), advised],
        notes: notes(report),
        ..Page::default()
    }
}

fn seconds(seconds: f64) -> String {
    span(Duration::try_from_secs_f64(seconds.round()).unwrap_or_default())
}

fn table<'a>(title: &str, pools: impl Iterator<Item = (&'a PoolReport, &'a Figures)>, has_costs: bool) -> Table {
    let columns =
        ["Pool", "Jobs", "Recorded wait", "Mean wait", "P95 wait", "Runner-hours", "Idle hours", "Cost", "Idle cost"];
    let shown = if has_costs { columns.len() } else { columns.len() - 2 };
    let row = |(pool, own): (&PoolReport, &Figures)| {
        let names = [Cell::Text(pool.pool.clone()), Cell::count(own.jobs as u64)];
        let waits = [pool.recorded_mean_wait_seconds, own.mean_wait_seconds, own.p95_wait_seconds].map(Cell::seconds);
        let amounts = [Some(own.runner_seconds / HOUR), Some(own.idle_seconds / HOUR), own.cost, own.idle_cost];
        names.into_iter().chain(waits).chain(amounts.map(Cell::amount)).take(shown).collect()
    };
    Table { rows: pools.map(row).collect(), ..Table::new(title, &columns[..shown]) }
}

fn settings(advice: &[(&PoolReport, &Advice)]) -> Table {
    let row = |(pool, advice): &(&PoolReport, &Advice)| {
        let Figures { min_runners, max_runners, prewarm, .. } = advice.advised;
        let prewarm = prewarm.map(|own| {
            format!(", prewarm: {{targetWait: {}s, maxWarm: {}}}", own.target_wait_seconds.ceil(), own.max_warm)
        });
        let spec = format!("{{minRunners: {min_runners}, maxRunners: {max_runners}{}}}", prewarm.unwrap_or_default());
        let saving = advice.saving().map_or(Cell::Empty, |own| Cell::Number(own, format!("{:.0}%", own * 100.0 + 0.0)));
        vec![Cell::Text(pool.pool.clone()), Cell::Text(spec), saving]
    };
    Table { rows: advice.iter().map(row).collect(), ..Table::new("Advice", &["Pool", "Spec", "Prewarm saves"]) }
}

fn headline(advice: &[(&PoolReport, &Advice)]) -> Vec<(String, String)> {
    let hours =
        |idle: fn(&Advice) -> f64| format!("{:.0}", advice.iter().map(|(_, own)| idle(own)).sum::<f64>() / HOUR);
    let figures = [
        ("Idle hours with prewarm", hours(|own| own.forecast_at_target.idle_seconds)),
        ("With fixed pools, at the same wait", hours(|own| own.fixed_idle_seconds_at_same_wait)),
    ];
    figures.into_iter().filter(|_| !advice.is_empty()).map(|(name, value)| (name.into(), value)).collect()
}

fn curves(pool: &str, advice: &Advice) -> Curves {
    let point = |own: &Figures| {
        let setting = own.prewarm.map_or(format!("minRunners {}", own.min_runners), |prewarm| {
            format!("targetWait {}", seconds(prewarm.target_wait_seconds))
        });
        let (x, y) = (own.mean_wait_seconds.unwrap_or(0.0), own.idle_cost.unwrap_or(own.idle_seconds / HOUR));
        Point { x, y, label: format!("{setting}: {x:.1} s, {y:.2}") }
    };
    // A pool that never lets a job wait idles so much that it would flatten the rest.
    let shortest = advice.forecast.iter().filter_map(|own| own.mean_wait_seconds).fold(f64::MAX, f64::min);
    let enough = advice.fixed.iter().position(|own| own.mean_wait_seconds <= Some(shortest));
    let fixed = advice.fixed.iter().take(enough.map_or(usize::MAX, |index| index + 1));
    Curves {
        title: pool.into(),
        x_name: "Mean wait in seconds".into(),
        y_name: if advice.advised.idle_cost.is_some() { "Idle cost" } else { "Idle hours" }.into(),
        lines: [
            ("prewarm".into(), advice.forecast.iter().map(point).collect()),
            ("fixed minRunners".into(), fixed.map(point).collect()),
        ],
    }
}

fn notes(report: &Report) -> Vec<String> {
    let start = seconds(report.start_seconds);
    let sources = if report.has_webhooks { "every webhook arrives" } else { "there is no webhook" };
    let mut notes = vec![
        format!("It assumes that a runner is online {start} after its launch, that {sources}, and that nothing fails or runs out."),
        "Every pool exists for the whole time. Jobs take as long as they did. One that followed another of its run within 10 s still does.".into(),
        "Idle time is all runner time, less the jobs' time and one start-up for each job. Cost is requests times prices, not a bill.".into(),
    ];
    if report.pools.iter().any(|pool| pool.advice.is_some()) {
        notes.push(
            "Prewarm saves that share of the idle time of a fixed pool with the same mean wait. The advised limits are this \
             traffic's peaks, so add room for growth."
                .into(),
        );
    }
    let small = Vec::from_iter(report.pools.iter().filter(|pool| pool.too_few_jobs).map(|pool| pool.pool.as_str()));
    if !small.is_empty() {
        notes.push(format!(
            "Advice needs {FEWEST_JOBS} jobs, so there is none for {}. Replay a longer time.",
            small.join(", ")
        ));
    }
    for pool in report.pools.iter().filter(|pool| pool.figures.prewarm.is_some()) {
        let why = pool.figures.prewarm.and_then(|own| own.shortfall).map(|own| own.describe().0);
        notes.extend(why.map(|why| format!("{} cannot meet its targetWait, because {why}.", pool.pool)));
    }
    let left_out = usize::try_from(report.jobs_left_out).unwrap_or(usize::MAX);
    for (jobs, what) in
        [(report.jobs_of_no_pool, "matched no pool, and ran as recorded"), (left_out, "never ran, and were left out")]
    {
        notes.extend((jobs > 0).then(|| format!("{} {what}.", count(jobs, "job"))));
    }
    notes
}
