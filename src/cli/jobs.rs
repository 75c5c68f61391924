use clap::ValueEnum;

use super::{history_query, output};
use crate::{
    history::{JobsPage, MAX_PAGE, Query},
    tools::{
        csv_file,
        history::{jobs_csv, pages},
    },
};

const JOBS_IN_A_TABLE: usize = 50;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline jobs -n startline --since 24h --repository acme/shop
  startline jobs -n startline --lost -o json
  startline jobs --history sqlite:history.db -o csv > jobs.csv")]
pub(super) struct Args {
    /// Output format
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// Most jobs to print, newest first; a table has at most 1000 [default: 50 in a table, and otherwise all]
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,

    #[command(flatten)]
    query: history_query::Args,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

/// JSON and CSV are printed page by page, so that a year of jobs takes no more memory than a day.
pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut left =
        args.limit.map_or(if args.output == Format::Text { JOBS_IN_A_TABLE } else { usize::MAX }, Into::into);
    let mut query = Query { limit: Some(left.min(MAX_PAGE)), ..args.query.query()? };
    let client = args.query.client().await?;
    let mut page = client.jobs(&query).await?;
    match args.output {
        Format::Text => return Ok(output::print(&pages::jobs(&page).text())?),
        Format::Json => {
            output::print_raw(&format!("{{\"coverage\": {},\n\"jobs\": [", serde_json::to_string(&page.coverage)?))?
        }
        Format::Csv => {
            pages::heading(&page.coverage).iter().for_each(|line| output::note(output::sanitize(line)));
            output::print_raw(&csv_file::write([jobs_csv::COLUMNS.map(Into::into).into()])?)?;
        }
    }
    loop {
        output::print_raw(&render(&page, args.output, query.after.is_none())?)?;
        left = left.saturating_sub(page.jobs.len());
        if page.next.is_none() || left == 0 {
            return Ok(output::print_raw(if args.output == Format::Json { "\n]}\n" } else { "" })?);
        }
        (query.after, query.limit) = (page.next, Some(left.min(MAX_PAGE)));
        page = client.jobs(&query).await?;
    }
}

fn render(page: &JobsPage, format: Format, is_first: bool) -> anyhow::Result<String> {
    if format == Format::Csv {
        return Ok(csv_file::write(page.jobs.iter().map(jobs_csv::fields))?);
    }
    let line = |(index, job)| {
        Ok(format!("{}\n{}", if is_first && index == 0 { "" } else { "," }, serde_json::to_string(job)?))
    };
    page.jobs.iter().enumerate().map(line).collect()
}
