use super::heading;
use crate::{
    history::sizes::{HEADROOM, MIN_SAMPLED_RUNS, Report, Size},
    tools::page::{Bar, Cell, Chart, Page, Table},
};

const ALL_JOBS: &str = "(all)";

pub fn sizes(Report { coverage, pools, jobs, jobs_left_out }: &Report) -> Page {
    let has_prices = pools.iter().chain(jobs).any(|size| size.saved_cost.is_some());
    let saving = if has_prices { "Saving" } else { "Core-hours saved" };
    let saved = |size: &Size| if has_prices { size.saved_cost } else { size.saved_hours.as_ref()?.get("cpu") };
    let columns = [
        "Pool",
        "Job",
        "Runs",
        "Sampled",
        "CPU",
        "CPU used",
        "CPU advice",
        "GiB",
        "GiB peak",
        "GiB advice",
        saving,
        "Note",
    ];
    let mut table = Table::new("Requests against use", &columns);
    for size in pools.iter().chain(jobs) {
        let [cpu, memory] = [("cpu", size.mean_cpu), ("memory", size.peak_memory_gib)].map(|(resource, used)| {
            [size.requests.get(resource), used, size.advice.as_ref().and_then(|advice| advice.get(resource))]
                .map(Cell::amount)
        });
        let names = [&size.pool, size.job.as_deref().unwrap_or(ALL_JOBS)].map(|name| Cell::Text(name.into()));
        let runs = [size.runs, size.sampled_runs].map(Cell::count);
        table.rows.push(
            [&names[..], &runs, &cpu, &memory, &[Cell::amount(saved(size)), Cell::text(note(size).as_deref())]]
                .concat(),
        );
    }

    let chart = |title: &str, resource: &str, used: fn(&Size) -> Option<f64>| {
        let bar = |size: &Size| {
            let (value, behind) = (used(size)?, size.requests.get(resource)?);
            let label = format!("{} in {}", size.job.as_ref()?, size.pool);
            Some(Bar { label, value, behind, shown: format!("{value:.2} of {behind:.2}") })
        };
        Chart { title: title.into(), bars: jobs.iter().filter_map(bar).collect(), is_over_time: false }
    };
    let mut notes = Vec::from_iter(
        pools.is_empty().then(|| "No job of a pool matches. Only those have requests and samples.".to_owned()),
    );
    notes.push(format!(
        "The advice is the most that any run used, plus {:.0}%, and needs {MIN_SAMPLED_RUNS} sampled runs. Samples miss short \
         peaks, so keep memory limits above it.",
        (HEADROOM - 1.0) * 100.0
    ));
    notes.push("The saving is over this period, on jobs' time. A pool's is by its own advice, and a job's by a pool of that job's size.".into());
    if jobs.iter().any(|job| job.fits_pool.is_some()) {
        notes.push("A job fits a pool by size alone. Check that pool's image and architecture.".into());
    }
    notes.extend(
        (*jobs_left_out > 0).then(|| format!("Only the pools' rows have the {jobs_left_out} jobs beyond --limit.")),
    );
    let figures = [
        (
            format!("{saving}, with each job at its own size"),
            Cell::amount(jobs.iter().filter_map(saved).reduce(|one, other| one + other)),
        ),
        (
            "Jobs that fit a smaller pool".into(),
            Cell::count(jobs.iter().filter(|job| job.fits_pool.is_some()).count() as u64),
        ),
        ("Runs killed for memory".into(), Cell::count(pools.iter().map(|pool| pool.killed_for_memory).sum())),
    ];
    Page {
        title: "Sizes".into(),
        heading: heading(coverage),
        figures: figures.map(|(name, value)| (name, value.shown())).into(),
        charts: vec![
            chart("Mean CPU against the request, in cores", "cpu", |size| size.mean_cpu),
            chart("Peak memory against the request, in GiB", "memory", |size| size.peak_memory_gib),
        ],
        tables: vec![table],
        notes,
        ..Page::default()
    }
}

fn note(size: &Size) -> Option<String> {
    match (&size.no_advice, size.killed_for_memory) {
        (Some(why), killed @ 1..) => Some(format!("{killed} {why}")),
        (why, _) => why.clone().or_else(|| Some(format!("fits the pool {}", size.fits_pool.as_ref()?))),
    }
}
