use std::path::PathBuf;

use anyhow::bail;
use clap::ValueEnum;
use serde::Serialize;

use super::{history_query, output};
use crate::{
    history::{GroupBy, MAX_ROWS, Query},
    tools::{
        history::{pages, teams::Teams},
        page::Page,
    },
};

const ROWS_IN_A_TABLE: usize = 100;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline report cost -n startline --since 30d --prices cpu=0.04,memory=0.005
  startline report cost -n startline --by team --teams teams.csv -o csv
  startline report waits --history sqlite:history.db --by day -o html > waits.html
  startline report sizes -n startline --pool linux")]
pub(super) struct Args {
    /// Which report
    report: Report,

    /// What each row is, for cost and waits [default: repository for cost, and pool for waits]
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,

    /// CSV file with the columns repository and team, for `cost --by team`. A repository may be a pattern, as in acme/web-*
    #[arg(long, value_name = "FILE", required_if_eq("by", "team"))]
    teams: Option<PathBuf>,

    /// Output format
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// Most rows, the largest first; totals include the rest [default: 100 in a table, and otherwise 10000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_ROWS as i64))]
    limit: Option<u16>,

    #[command(flatten)]
    query: history_query::Args,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Report {
    Cost,
    Waits,
    Sizes,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum By {
    Repository,
    Workflow,
    Job,
    Pool,
    Team,
    Day,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    Csv,
    Html,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let by = match (args.report, args.by, &args.teams) {
        (Report::Sizes, Some(_), _) => bail!("sizes has a row for each pool and each job. Fix: leave out --by"),
        (Report::Cost, None | Some(By::Team), Some(_)) => GroupBy::Repository,
        (.., Some(_)) | (_, Some(By::Team), _) => {
            bail!("--teams is only for `report cost --by team`. Fix: leave it out")
        }
        (Report::Waits, None, _) | (_, Some(By::Pool), _) => GroupBy::Pool,
        (_, None | Some(By::Repository), _) => GroupBy::Repository,
        (_, Some(By::Workflow), _) => GroupBy::Workflow,
        (_, Some(By::Job), _) => GroupBy::Job,
        (_, Some(By::Day), _) => GroupBy::Day,
    };
    let teams = args.teams.as_deref().map(Teams::read).transpose()?;
    let is_table = matches!(args.output, Format::Text | Format::Html) && by != GroupBy::Day;
    let limit = args.limit.map(Into::into).or(is_table.then_some(ROWS_IN_A_TABLE)).filter(|_| teams.is_none());
    let query = Query { by, limit: Some(limit.unwrap_or(MAX_ROWS)), ..args.query.query()? };
    let client = args.query.client().await?;
    match args.report {
        Report::Cost => {
            let report = teams.iter().fold(client.cost(&query).await?, |report, teams| teams.regroup(report));
            print(&report, pages::cost, args.output)
        }
        Report::Waits => print(&client.waits(&query).await?, pages::waits, args.output),
        Report::Sizes => print(&client.sizes(&query).await?, pages::sizes, args.output),
    }
}

pub(super) fn print<T: Serialize>(report: &T, lay_out: fn(&T) -> Page, format: Format) -> anyhow::Result<()> {
    let page = lay_out(report);
    match format {
        Format::Json => output::print_json(report)?,
        Format::Text => output::print(&page.text())?,
        Format::Html => output::print_raw(&page.html())?,
        Format::Csv => {
            page.heading.iter().chain(&page.notes).for_each(|line| output::note(output::sanitize(line)));
            output::print_raw(&page.csv()?)?;
        }
    }
    Ok(())
}
