//! The flags that `jobs` and `report` share: where history is, the period, and the filters.

use jiff::Timestamp;

use super::console;
use crate::{
    history::{Query, Runners, Store},
    model::{
        Diagnostic, Reason,
        prices::{Prices, Resources},
    },
    tools::history::{HistoryClient, times::period_edge},
};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Only jobs that ended at or after this: 30d, 2026-03-01 or 2026-03-01T09:00 [default: all that are kept]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,

    /// Only jobs that ended before this; a date means that day's start [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,

    /// Time zone of days, of --since and --until, and of the times shown, such as Europe/Berlin
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    time_zone: String,

    /// Only this repository, as OWNER/NAME. In this and the next four, * stands for any text and case is ignored
    #[arg(long, value_name = "NAME")]
    repository: Option<String>,

    /// Only this workflow, as OWNER/REPO/FILE or by its name
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,

    /// Only jobs with this name
    #[arg(long, value_name = "NAME")]
    job: Option<String>,

    /// Only this pool. A job that did not run in a pool goes by its labels
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,

    /// Only this conclusion, such as success, failure or cancelled
    #[arg(long, value_name = "WORD")]
    conclusion: Option<String>,

    /// Only jobs whose runner died
    #[arg(long)]
    lost: bool,

    /// Whose jobs to include; ours are the pools' and the imported ones, and other are those that webhooks showed
    /// elsewhere
    #[arg(long, value_name = "WHICH", default_value = "ours")]
    runners: Runners,

    /// Prices for an hour in place of the controller's, such as cpu=0.04,memory=0.005. A pool's own still apply
    #[arg(long, value_name = "RESOURCE=PRICE,...")]
    prices: Option<Prices>,

    /// What to take a job to request if it did not run in a pool, or in `what-if` any runner, such as cpu=2,memory=4Gi
    #[arg(long, value_name = "RESOURCE=AMOUNT,...", value_parser = requests)]
    assume_requests: Option<String>,

    /// Read this store directly, and not through the controller: sqlite:PATH or postgres://…
    #[arg(long, env = "STARTLINE_HISTORY", hide_env_values = true, value_name = "URL")]
    history: Option<String>,

    /// Print each SQL statement to standard error
    #[arg(long, requires = "history")]
    show_sql: bool,

    #[command(flatten)]
    console: console::Args,
}

fn requests(text: &str) -> Result<String, String> {
    Resources::from_quantities(text).map(|_| text.into())
}

impl Args {
    pub fn query(&self) -> Result<Query, Diagnostic> {
        let query = Query { time_zone: Some(self.time_zone.clone()), ..Query::default() };
        let (since, until) = period(self.since.as_deref(), self.until.as_deref(), &query)?;
        Ok(Query {
            since,
            until,
            runners: self.runners,
            repository: self.repository.clone(),
            workflow: self.workflow.clone(),
            job: self.job.clone(),
            pool: self.pool.clone(),
            conclusion: self.conclusion.clone(),
            lost: self.lost,
            prices: self.prices.clone(),
            assume_requests: self.assume_requests.clone(),
            ..query
        })
    }

    pub async fn client(&self) -> Result<HistoryClient, Diagnostic> {
        let Some(location) = &self.history else { return self.console.client().await.map(HistoryClient::Console) };
        let store = Store::new(location.parse()?);
        let show = |statement: &str| super::output::note(format_args!("{statement};"));
        Ok(HistoryClient::Store(if self.show_sql { store.showing_statements(show) } else { store }))
    }
}

/// Reads --since and --until in the query's time zone.
pub(super) fn period(
    since: Option<&str>,
    until: Option<&str>,
    query: &Query,
) -> Result<(Option<Timestamp>, Option<Timestamp>), Diagnostic> {
    let (zone, now) = (query.zone()?, Timestamp::now());
    let edge = |flag, text: Option<&str>| text.map(|text| period_edge(flag, text, &zone, now)).transpose();
    let (since, until) = (edge("--since", since)?, edge("--until", until)?);
    if since.is_some_and(|since| since >= until.unwrap_or(now)) {
        let fix = "give an earlier --since or a later --until; a date means that day's start, so March is --since 2026-03-01 --until 2026-04-01";
        return Err(Diagnostic::new(Reason::Unknown, "the period is empty", fix));
    }
    Ok((since, until))
}
