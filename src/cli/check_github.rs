use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::bail;
use clap::builder::PossibleValuesParser;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{output, signals::Signals, token::read_token};
use crate::{
    clock::Clock,
    github::Transport,
    model::Scope,
    tools::check_github::{self, Suite},
};

#[derive(clap::Args)]
#[command(
    after_help = "It commits a workflow to the repository, runs it, and removes it again. A full run takes about 25 minutes.

Examples:
  startline check-github https://github.com/acme/scratch --token-file token
  startline check-github https://github.com/acme/scratch --token-file token --runner runner/run.sh"
)]
pub(super) struct Args {
    /// URL of a scratch repository, such as https://github.com/acme/scratch
    #[arg(value_name = "URL")]
    url: Scope,

    /// File with a token that can write the repository's Actions, Administration, Contents and Workflows
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,

    /// The run.sh of an unpacked, unconfigured actions/runner. Without it, nothing that needs a live runner is tried
    #[arg(long, value_name = "FILE")]
    runner: Option<PathBuf>,

    /// Runner group of the repository's organisation, other than the default one, to try moving a scale set to
    #[arg(long, value_name = "NAME")]
    runner_group: Option<String>,

    /// Try only this assumption (repeatable)
    #[arg(long, value_name = "ID", value_parser = PossibleValuesParser::new(check_github::all().map(|it| it.id)))]
    only: Vec<String>,

    /// PEM file with extra CA certificates to trust for GitHub
    #[arg(long, env = "STARTLINE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

/// Exits 0 only if no trial failed, nothing that Startline relies on was refuted, and nothing is left behind.
pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let suite = Suite {
        token: read_token(&args.token_file)?,
        launcher: args.runner.as_deref().map(check_github::launcher).transpose()?,
        transport: Transport::network(args.ca_file.as_deref())?,
        repository: args.url,
        clock: Clock::system(),
        prefix: check_github::new_prefix(),
        runner_group: args.runner_group,
        only: args.only,
        stop: CancellationToken::new(),
    };
    // A run is long enough for an ssh connection to drop, so SIGHUP cleans up too.
    let (mut signals, mut hangup) = (Signals::listen()?, signal(SignalKind::hangup())?);
    let forced_exit = async {
        tokio::select! {
            () = signals.next() => {}
            _ = hangup.recv() => {}
        }
        note("Cleaning up. Press Ctrl-C again to leave things as they are.");
        suite.stop.cancel();
        signals.next().await;
    };
    note(&format!("Checking {}. All that this creates is named {}*.", suite.repository, suite.prefix));
    let report = tokio::select! {
        report = suite.run(|assumption, verdict| note(&format!("{}: {}", verdict.heading(), assumption.id))) => report?,
        () = forced_exit => bail!("stopped while cleaning up. Fix: remove whatever is named {}* by hand", suite.prefix),
    };
    // A closed pipe must not turn a failure into a success.
    let printed = output::print(&report.to_string());
    if !report.is_success() {
        return Ok(ExitCode::FAILURE);
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}

/// Ignores write errors, which must not cut the clean-up short.
fn note(line: &str) {
    writeln!(io::stderr(), "{line}").ok();
}
