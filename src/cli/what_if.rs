use std::{path::PathBuf, time::Duration};

use anyhow::bail;

use super::{
    history_query,
    progress::Progress,
    report::{Format, print},
};
use crate::{
    crd::parse_duration,
    history::{Query, Runners},
    model::prices::Resources,
    tools::{
        history::times::period_edge,
        what_if::{self, Options, PoolSpec, Trace},
    },
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline what-if --history sqlite:history.db --advise
  startline what-if -n startline --pools pools.yaml --since 30d --prices cpu=0.04,memory=0.005
  startline what-if --trace jobs.csv --pools pools.yaml --start-time 90s --advise -o html > what-if.html")]
pub(super) struct Args {
    /// File or folder of RunnerPools; `-` is standard input (repeatable) [default: a pool for each common set of labels]
    #[arg(long, value_name = "FILE")]
    pools: Vec<PathBuf>,

    /// CSV file of jobs to replay, in place of a history
    #[arg(long, value_name = "FILE", conflicts_with_all = ["repository", "workflow", "job", "pool", "conclusion", "lost"])]
    trace: Option<PathBuf>,

    /// Time from a runner's launch until it is online
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    start_time: Duration,

    /// Count only the jobs queued from this time on. Earlier ones are replayed too, so that a forecast can learn
    #[arg(long, value_name = "TIME")]
    score_from: Option<String>,

    /// Try fixed and forecast pools, and print the settings that reach the target wait with the least idle time
    #[arg(long)]
    advise: bool,

    /// The mean wait that --advise aims for [default: the pool's targetWait, or a fifth of --start-time]
    #[arg(long, value_name = "DURATION", requires = "advise", value_parser = parse_duration)]
    target_wait: Option<Duration>,

    /// Replay with the scale set as the only source, as for an installation with no webhook
    #[arg(long)]
    no_webhooks: bool,

    /// Output format
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    query: history_query::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut query = args.query.query()?;
    // Other runners' jobs are what a forecast sees coming.
    if query.runners == Runners::Ours {
        query = Query { runners: Runners::All, ..query };
    }
    let (zone, now) = (query.zone()?, jiff::Timestamp::now());
    let options = Options {
        start_time: args.start_time,
        score_from: args.score_from.map(|text| period_edge("--score-from", &text, &zone, now)).transpose()?,
        has_webhooks: !args.no_webhooks,
        prices: query.prices.clone().unwrap_or_default(),
        requests: query.assume_requests.as_deref().and_then(|text| Resources::from_quantities(text).ok()),
        advise: args.advise,
        target_wait: args.target_wait,
    };
    if args.pools.is_empty() && options.requests.is_none() && !options.prices.is_empty() {
        bail!("without --pools nothing says what a runner requests. Fix: add --assume-requests cpu=2,memory=4Gi");
    }
    let pools = if args.pools.is_empty() { Vec::new() } else { PoolSpec::read(&args.pools)? };
    let progress = Progress::new();
    let report = |done, total, doing: &str| progress.report(done, total, doing);
    let trace = match &args.trace {
        Some(path) => Trace::from_csv(path, zone, &query, &report)?,
        None => Trace::from_history(&args.query.client().await?, query, &report).await?,
    };
    let answer = what_if::run(&trace, pools, &options, &report)?;
    drop(progress);
    print(&answer, what_if::page, args.output)
}
