//! The command line: flags and printing only, one file per command. The logic is in `tools`, `doctor` and `controller`.

mod check_github;
mod cleanup;
mod completions;
mod confirm;
mod console;
mod crd;
mod dashboard;
#[cfg(feature = "fakes")]
mod demo;
mod doctor;
mod drain;
mod failed_start;
mod history;
mod history_query;
mod import;
mod jobs;
mod kube;
mod limits;
mod log_queue;
mod logging;
mod output;
mod progress;
mod replay;
mod report;
mod revisions;
mod serve;
mod setup;
mod signals;
mod status;
mod token;
mod validate;
mod what_if;
mod why;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};

/// Gives each GitHub Actions job a fresh runner pod on Kubernetes.
#[derive(Parser)]
#[command(name = "startline", version, max_term_width = 100)]
#[command(after_help = "Start with `startline setup --help`. Each command's help has examples.")]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller against a fake GitHub and a fake cluster; it needs nothing else
    #[cfg(feature = "fakes")]
    Demo(demo::Args),
    /// Create the GitHub App in your browser, and store its credentials
    Setup(Box<setup::Args>),
    /// Convert actions-runner-controller (ARC) configuration to RunnerPools
    Import(import::Args),
    /// Check RunnerPool files with no cluster, and show every problem with its line and its fix
    Validate(validate::Args),
    /// Check an installation from end to end, and show how to fix each problem
    Doctor(Box<doctor::Args>),
    /// Run the controller
    #[command(after_help = "Examples:
  startline serve --credentials credentials
  startline serve --credentials credentials -n ci -n team --cluster east")]
    Serve(Box<serve::Args>),
    /// Show each pool's jobs, runners and oldest wait
    Status(status::Args),
    /// Explain why a job is waiting, and how to fix it
    Why(why::Args),
    /// List finished jobs, with what each waited, cost and used
    Jobs(Box<jobs::Args>),
    /// Report cost, queue times, or requests against use
    Report(Box<report::Args>),
    /// Replay past jobs with other pool settings, to see the waits, idle time and cost; it needs no cluster
    WhatIf(Box<what_if::Args>),
    /// Import past jobs, to report on them
    #[command(subcommand)]
    History(history::Command),
    /// Port-forward the dashboard to this machine, and print its URL
    Dashboard(dashboard::Args),
    /// Print the RunnerPool CRD for `kubectl apply -f -`, install it, or print a JSON Schema for editors
    Crd(crd::Args),
    /// Send saved webhook deliveries to a controller, or relay them from a smee channel
    Replay(Box<replay::Args>),
    /// Stop a pool from taking new jobs, and let its running jobs finish
    Drain(drain::Args),
    /// List and remove what an uninstall left in the cluster and at GitHub
    Cleanup(Box<cleanup::Args>),
    /// Try Startline's assumptions about GitHub in a scratch repository, and show which hold
    CheckGithub(Box<check_github::Args>),
    /// Print a shell completion script
    Completions(completions::Args),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let command = Cli::parse().command;
    // This fails only if a provider is already installed.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(dispatch(command));
        // A DNS lookup that hangs must not delay the exit.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(code) => code,
        // A closed pipe, as in `startline crd | head`, is not an error.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            writeln!(io::stderr(), "error: {error:#}").ok();
            ExitCode::FAILURE
        }
    }
}

/// A command returns an exit code of its own only if it can fail without an error, as `doctor` does.
async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        #[cfg(feature = "fakes")]
        Command::Demo(args) => return demo::run(args).await,
        Command::Setup(args) => setup::run(*args).await?,
        Command::Import(args) => import::run(args)?,
        Command::Validate(args) => return validate::run(args),
        Command::Doctor(args) => return doctor::run(*args).await,
        Command::Serve(args) => serve::run(*args).await?,
        Command::Status(args) => status::run(args).await?,
        Command::Why(args) => why::run(args).await?,
        Command::Jobs(args) => jobs::run(*args).await?,
        Command::Report(args) => report::run(*args).await?,
        Command::WhatIf(args) => what_if::run(*args).await?,
        Command::History(command) => return history::run(command).await,
        Command::Dashboard(args) => dashboard::run(args).await?,
        Command::Crd(args) => crd::run(args).await?,
        Command::Replay(args) => return replay::run(*args).await,
        Command::Drain(args) => return drain::run(args).await,
        Command::Cleanup(args) => return cleanup::run(*args).await,
        Command::CheckGithub(args) => return check_github::run(*args).await,
        Command::Completions(args) => completions::run(&args)?,
    }
    Ok(ExitCode::SUCCESS)
}
