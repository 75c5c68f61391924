use super::{capitalised, heading, no_jobs};
use crate::{
    history::cost::{Amount, Report},
    model::text::count,
    tools::page::{Bar, Cell, Chart, Page, Table},
};

/// What shares and charts are of: the cost, or else the CPU, or else the time.
struct Measure {
    name: &'static str,
    of: fn(&Amount) -> f64,
}

impl Measure {
    fn best_for(total: &Amount) -> Self {
        match total.cost {
            Some(cost) if cost > 0.0 => Self { name: "cost", of: |amount| amount.cost.unwrap_or(0.0) },
            _ if total.cpu_seconds > 0.0 => Self { name: "core-hours", of: |amount| amount.cpu_seconds / 3600.0 },
            _ => Self { name: "runner-hours", of: |amount| amount.seconds / 3600.0 },
        }
    }

    fn cell(&self, amount: &Amount) -> Cell {
        Cell::amount(Some((self.of)(amount)))
    }

    fn bar(&self, label: &str, amount: &Amount) -> Bar {
        Bar { label: label.into(), value: (self.of)(amount), shown: self.cell(amount).shown(), ..Bar::default() }
    }
}

pub fn cost(report: &Report) -> Page {
    let Report { by, rows, startup, idle, lost, total, .. } = report;
    let (measure, jobs) = (Measure::best_for(total), rows.iter().map(|row| row.jobs).sum());
    let mut in_jobs = Amount::default();
    rows.iter().for_each(|row| in_jobs.add(&row.amount));
    let parts = [("Jobs", &in_jobs), ("Start-up", startup), ("Idle", idle), ("Lost", lost)];

    let mut overhead =
        Table::new(&format!("Start-up, idle and lost {} by pool", measure.name), &["Pool", "Start-up", "Idle", "Lost"]);
    for (pool, own) in &report.pools {
        let parts = [&own.startup, &own.idle, &own.lost].map(|part| measure.cell(part));
        overhead.rows.push([Cell::Text(pool.clone())].into_iter().chain(parts).collect());
    }
    let figures = [("Total", total)].into_iter().chain(parts);
    Page {
        title: format!("Cost by {by}"),
        heading: heading(&report.coverage),
        figures: figures
            .map(|(name, amount)| (format!("{name}, {}", measure.name), measure.cell(amount).shown()))
            .collect(),
        charts: vec![
            Chart {
                title: format!("{} of jobs by {by}", capitalised(measure.name)),
                bars: rows.iter().map(|row| measure.bar(&row.key, &row.amount)).collect(),
                is_over_time: by == "day",
            },
            Chart {
                title: "What runners spent their time on".into(),
                bars: parts.iter().map(|(name, amount)| measure.bar(name, amount)).collect(),
                is_over_time: false,
            },
        ],
        tables: vec![main_table(report, &measure, jobs), overhead],
        notes: notes(report, jobs),
        ..Page::default()
    }
}

fn main_table(report: &Report, measure: &Measure, jobs: u64) -> Table {
    let total = &report.total;
    let resources = Vec::from_iter(total.resource_hours.0.keys());
    let mut table = Table::new(&format!("By {}", report.by), &[&capitalised(&report.by), "Jobs", "Runner-hours"]);
    table.columns.extend(resources.iter().map(|resource| match resource.as_str() {
        "cpu" => "Core-hours".into(),
        "memory" => "GiB-hours".into(),
        other => format!("{other} hours"),
    }));
    table.columns.extend(total.cost.map(|_| "Cost".into()).into_iter().chain(["Share".into()]));

    let groups = report.rows.iter().map(|row| (row.key.as_str(), Some(row.jobs), &row.amount));
    let parts = [("(start-up)", None, &report.startup), ("(idle)", None, &report.idle), ("(lost)", None, &report.lost)];
    for (name, jobs, amount) in groups.chain(parts).chain([("(total)", Some(jobs), total)]) {
        // Time with no known requests has no resource-hours and no cost, rather than zero.
        let is_known = amount.seconds == 0.0 || !amount.resource_hours.0.is_empty();
        let mut row = vec![
            Cell::Text(name.into()),
            jobs.map_or(Cell::Empty, Cell::count),
            Cell::amount(Some(amount.seconds / 3600.0)),
        ];
        row.extend(
            resources.iter().map(|name| Cell::amount(is_known.then(|| amount.resource_hours.get(name).unwrap_or(0.0)))),
        );
        row.extend(total.cost.map(|_| Cell::amount(is_known.then(|| amount.cost.unwrap_or(0.0)))));
        let share = Some((measure.of)(amount) / (measure.of)(total))
            .filter(|share| share.is_finite() && (is_known || resources.is_empty()));
        row.push(share.map_or(Cell::Empty, |share| Cell::Number(share, format!("{:.0}%", share * 100.0))));
        table.rows.push(row);
    }
    table
}

fn notes(report: &Report, jobs: u64) -> Vec<String> {
    let mut notes = Vec::from_iter((jobs == 0).then(no_jobs));
    notes.push(
        "These are pods' requests, not the cloud's bill: unused room on nodes, disks and traffic are left out.".into(),
    );
    notes.push(match (report.prices.0.is_empty(), report.pool_prices.is_empty()) {
        (true, true) => "There are no prices. For a cost, give --prices, such as cpu=0.04,memory=0.005.".into(),
        (true, false) => "Only the pools with prices of their own have a cost. Give --prices for the others.".into(),
        (false, _) => format!("Prices for an hour: {}.", report.prices),
    });
    notes.extend(
        report.pool_prices.iter().take(20).map(|(pool, prices)| format!("Prices in the pool {pool}: {prices}.")),
    );
    if !report.unpriced_resources.is_empty() {
        let resources = Vec::from_iter(report.unpriced_resources.iter().cloned()).join(", ");
        notes.push(format!("Requested with no price, and so left out of the cost: {resources}."));
    }
    if report.jobs_without_requests > 0 {
        let jobs = count(report.jobs_without_requests.try_into().unwrap_or(usize::MAX), "job");
        notes.push(match &report.assumed_requests {
            Some(requests) => format!("For {jobs} with no recorded pod, the requests are assumed: {requests}."),
            None => format!("For {jobs} with no recorded pod, only the time is known. Give --assume-requests, such as cpu=2,memory=4Gi."),
        });
    }
    notes
}
