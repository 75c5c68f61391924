use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, anyhow, bail};
use secrecy::SecretString;

use super::{history_query::period, output, progress::Progress, token::read_token};
use crate::{
    clock::Clock,
    github::{GitHub, Transport},
    history::{Backend, Query, Store},
    model::{Scope, text::count},
    tools::history::{Imported, import_csv, import_github},
};

const FAILURES_SHOWN: usize = 20;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Read past jobs from GitHub or from a CSV file into a history store; it needs no cluster
    Import(ImportArgs),
}

#[derive(clap::Args)]
#[command(after_help = "It can be interrupted and repeated, and adds no job twice.

Examples:
  startline history import https://github.com/acme --token-file token --history sqlite:history.db
  startline history import jobs.csv --history sqlite:history.db")]
pub(super) struct ImportArgs {
    /// URL of an organisation or a repository, or a CSV file of jobs
    source: String,

    /// Store to write to, which is created if it must be: sqlite:PATH or postgres://…
    #[arg(long, env = "STARTLINE_HISTORY", hide_env_values = true, value_name = "URL")]
    history: String,

    /// File with a token that can read the repositories' Actions [default: the variable GITHUB_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// From GitHub, only runs created at or after this: 90d, 2026-03-01 or 2026-03-01T09:00 [default: 30d]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,

    /// From GitHub, only runs created before this [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,

    /// Time zone of --since and --until, and of a file's times that name none
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    time_zone: String,

    /// PEM file with extra CA certificates to trust for GitHub
    #[arg(long, env = "STARTLINE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

/// Exits 1 if a repository could not be read, after importing the others.
pub(super) async fn run(Command::Import(args): Command) -> anyhow::Result<ExitCode> {
    let (store, progress) = (Store::new(args.history.parse()?), Progress::new());
    if store.location().backend() == Backend::Memory {
        bail!("a store in memory would be gone at once. Fix: give --history sqlite:history.db");
    }
    let report = |done, total, doing: &str| progress.report(done, total, doing);
    let query = Query { time_zone: Some(args.time_zone.clone()), ..Query::default() };
    let imported = if args.source.contains("://") {
        let scope: Scope = args
            .source
            .parse()
            .map_err(|why| anyhow!("SOURCE is not the URL of an organisation or a repository: {why}"))?;
        let (clock, transport) = (Clock::system(), Transport::network(args.ca_file.as_deref())?);
        let (since, until) = period(Some(args.since.as_deref().unwrap_or("30d")), args.until.as_deref(), &query)?;
        let period = (since.unwrap_or_default(), until.unwrap_or(clock.wall()).min(clock.wall()));
        let github = GitHub::with_token(transport, &token(args.token_file.as_deref())?, &scope, clock);
        import_github::run(&github, period, &store, clock, &report).await?
    } else if args.since.is_some() || args.until.is_some() {
        bail!("a file is imported whole. Fix: leave out --since and --until, and give them to `report`");
    } else {
        import_csv::run(Path::new(&args.source), &query.zone()?, &store, &report).await?
    };
    drop(progress);
    print_summary(&imported, &store);
    Ok(if imported.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn token(file: Option<&Path>) -> anyhow::Result<SecretString> {
    let from_variable = || {
        let token = std::env::var("GITHUB_TOKEN").ok().filter(|token| !token.trim().is_empty());
        token
            .map(Into::into)
            .context("there is no token. Fix: give --token-file, or set GITHUB_TOKEN; read access to Actions is enough")
    };
    file.map_or_else(from_variable, read_token)
}

fn print_summary(Imported { added, read, left_out, known_runs, failures }: &Imported, store: &Store) {
    let counted = |number: u64, noun| count(number.try_into().unwrap_or(usize::MAX), noun);
    output::progress(format_args!("Added {} to {}.", counted(*added, "job"), store.location()));
    for (number, noun, what) in [
        (read.saturating_sub(*added), "job", "Already there"),
        (*known_runs, "run", "Imported earlier"),
        (*left_out, "job", "Skipped, unfinished or copied by a re-run"),
    ] {
        if number > 0 {
            output::progress(format_args!("{what}: {}.", counted(number, noun)));
        }
    }
    failures
        .iter()
        .take(FAILURES_SHOWN)
        .for_each(|failure| output::note(format_args!("error: {}", output::sanitize(failure))));
    if !failures.is_empty() {
        let fix = "let the token read their Actions and import again; until then, reports show a gap";
        output::note(format_args!("error: {} of the repositories could not be read. Fix: {fix}", failures.len()));
    }
}
