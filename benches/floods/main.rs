//! Starts `startline serve` on loopback, floods its webhook receiver, and prints how well it coped.
//!
//! ```text
//! scripts/dist
//! STARTLINE_TEST_TOOLS=$(scripts/tools) cargo bench --bench floods
//! ```
//!
//! It accepts no target address, so it cannot flood anything else. It needs Linux, and fails if a target is missed.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bad_clients;
mod baseline;
mod bursts;
mod client;
mod controller;
#[allow(dead_code, unused_imports, reason = "shared with the end-to-end tests")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
mod limits;
mod report;
#[allow(dead_code, unused_imports, reason = "shared with the end-to-end tests")]
#[path = "../../tests/e2e/test_env/mod.rs"]
mod test_env;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::report::Report;

/// For 10,000 connections at once.
const FILES_NEEDED: u64 = 11_000;

/// Floods a controller that it starts on loopback, and prints how the webhook receiver held up.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench floods --")]
struct Args {
    /// What to measure [default: everything]
    parts: Vec<Part>,

    /// The binary to measure; scripts/dist makes the default
    #[arg(long, value_name = "FILE", default_value = "dist/amd64/startline")]
    binary: PathBuf,

    /// Passed by `cargo bench`, but not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,

    #[command(flatten)]
    baseline: baseline::Args,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Wrongly signed large bodies, and connections that trickle or stall
    BadClients,
    /// 10,000 signed deliveries, compared with a server that only checks the signature
    Bursts,
    /// Deep nesting, huge label lists and endless job ids
    Limits,
}

#[tokio::main]
async fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let args = Args::parse();
    args.baseline.serve_if_asked().await;
    if let Err((problem, fix)) = prepare(&args) {
        eprintln!("error: {problem}\n  fix: {fix}");
        return ExitCode::FAILURE;
    }

    let mut report = Report::default();
    let is_wanted = |part| args.parts.is_empty() || args.parts.contains(&part);
    if is_wanted(Part::BadClients) {
        bad_clients::measure(&args.binary, &mut report).await;
    }
    if is_wanted(Part::Bursts) {
        bursts::measure(&args.binary, &mut report).await;
    }
    if is_wanted(Part::Limits) {
        limits::measure(&args.binary, &mut report).await;
    }
    report.exit_code()
}

fn prepare(args: &Args) -> Result<(), (String, &'static str)> {
    if !args.binary.is_file() {
        return Err((format!("there is no binary at {}", args.binary.display()), "run scripts/dist, or give --binary"));
    }
    if std::env::var_os("STARTLINE_TEST_TOOLS").is_none() {
        return Err(("it needs a real control plane".into(), "set STARTLINE_TEST_TOOLS=$(scripts/tools)"));
    }
    let raised = Rlimit { current: Some(FILES_NEEDED), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, raised).map_err(|_| (format!("cannot open {FILES_NEEDED} files"), "raise `ulimit -Hn`"))
}
