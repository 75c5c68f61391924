//! `startline demo`: the real controller between the sandbox's GitHub and cluster.
//!
//! ```text
//! traffic ─▶ GitHub ◀─ HTTP ─▶ controller ◀─▶ cluster, node      the stage
//! faults ──▶   └───────────────────┴─────────────┴─▶ narrator, summary
//! ```

mod buttons;
mod door;
mod faults;
mod narrator;
mod overhear;
mod stage;
mod summary;
mod traffic;

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::ExitCode,
    time::Duration,
};

use anyhow::Context;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::{
    faults::{Fault, Switchboard},
    narrator::{Narrator, Tone, Voice},
    stage::Stage,
    summary::Summary,
};
use super::signals::Signals;
use crate::{console, model::Diagnostic, webhook::Listener};

/// Longer than any repair takes. With no progress for this long, what is left is counted as a failure.
const PATIENCE: Duration = Duration::from_mins(3);
const GLANCE: Duration = Duration::from_millis(50);
const LONGEST_INPUT: u64 = 256;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline demo
  startline demo --jobs 20 --exit --fault lost-webhooks")]
pub(super) struct Args {
    /// Queue this many jobs in quick succession [default: steady traffic until Ctrl-C]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000))]
    jobs: Option<u64>,

    /// End after the last job; fail if a job did not run or anything was left behind
    #[arg(long, requires = "jobs")]
    exit: bool,

    /// Start with something broken; repeat for several
    #[arg(long, value_name = "FAULT", value_delimiter = ',')]
    fault: Vec<Fault>,

    /// Where the dashboard is served [default: 127.0.0.1:8081, or any free port]
    #[arg(long, value_name = "ADDR")]
    console_listen: Option<SocketAddr>,

    #[command(flatten)]
    door: door::Door,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let (stage, ports) = Stage::build(&args.door).await.context("cannot set up the demo on loopback")?;
    let (mut narrator, voice) = Narrator::new(&stage);
    overhear::everything(&stage, &voice);
    let console = console_port(&args)?;
    narrator.introduce(console.local_addr(), !args.exit)?;
    if args.door.is_open() {
        voice.say(Tone::Notice, "receiving", format!("http://{}/webhook", ports.webhook.local_addr()));
    }
    let faults = Switchboard::new(&stage, voice.clone());

    let (wind_down, stop) = (CancellationToken::new(), CancellationToken::new());
    let play = async {
        wind_down.run_until_cancelled(perform(&args, &stage, &faults, &voice)).await;
        settle(&stage).await;
        stop.cancel();
    };
    let interruptions = async {
        signals.next().await;
        wind_down.cancel();
        voice.say(Tone::Notice, "stopping", "no new jobs; those under way finish first (Ctrl-C again ends at once)");
        Fault::ALL.into_iter().for_each(|fault| faults.set(fault, false));
        signals.next().await;
    };
    let dashboard = console.serve(stage.console().router(Some(buttons::router(faults.clone()))), stop.clone());
    // Pinned out here, so that an abrupt end counts its jobs before dropping the node kills them.
    let mut running = std::pin::pin!(async { tokio::join!(stage.run(ports, stop.clone()), dashboard, play) });
    tokio::select! {
        biased;
        () = interruptions => {}
        ended = narrator.run() => ended?,
        _ = &mut running => {}
    }

    let summary = Summary::count(&stage, args.jobs.filter(|_| args.exit));
    narrator.conclude(&summary)?;
    Ok(if summary.is_clean() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A script's run leaves the usual port to whoever may want it.
fn console_port(args: &Args) -> Result<Listener, Diagnostic> {
    let loopback = |port| Listener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)), None);
    match args.console_listen {
        Some(address) => Listener::bind(address, None),
        None if args.exit => loopback(0),
        None => loopback(console::USUAL_PORT).or_else(|_| loopback(0)),
    }
}

/// Ends only under `--exit`, once the last job is queued.
async fn perform(args: &Args, stage: &Stage, faults: &Switchboard, voice: &Voice) {
    let is_ready = async {
        while !stage.is_ready() {
            sleep(GLANCE).await;
        }
    };
    if timeout(PATIENCE, is_ready).await.is_err() {
        return;
    }
    args.fault.iter().for_each(|fault| faults.set(*fault, true));
    let traffic = traffic::send(&stage.github, voice, args.jobs.or(args.door.is_open().then_some(0)));
    if args.exit {
        return traffic.await;
    }
    tokio::join!(traffic, obey_keys(faults, voice), std::future::pending::<()>());
}

async fn obey_keys(faults: &Switchboard, voice: &Voice) {
    let (mut input, mut line) = (BufReader::new(tokio::io::stdin()), Vec::new());
    while (&mut input).take(LONGEST_INPUT).read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
        let typed = String::from_utf8_lossy(&line).trim().to_lowercase();
        match Fault::ALL.into_iter().find(|fault| fault.key() == typed) {
            Some(fault) => faults.set(fault, !faults.is_on(fault)),
            None if typed.is_empty() => {}
            None => {
                let keys = Fault::ALL.map(Fault::key).join(", ");
                voice.say(Tone::Notice, "keys", format!("type one of {keys}, then Enter; Ctrl-C ends the demo"));
            }
        }
        line.clear();
    }
}

/// Waits until every job has ended and been cleaned up after, for as long as jobs keep ending.
async fn settle(stage: &Stage) {
    let (mut unfinished, mut since) = (usize::MAX, Instant::now());
    while since.elapsed() < PATIENCE {
        let summary = Summary::count(stage, None);
        if summary.is_settled() {
            return;
        }
        if summary.unfinished < unfinished {
            (unfinished, since) = (summary.unfinished, Instant::now());
        }
        sleep(GLANCE).await;
    }
}
