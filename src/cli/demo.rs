use std::{
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
};

use clap::builder::{
    PossibleValue,
    styling::{AnsiColor, Style},
};
use strum::VariantArray;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::{
    output::{self, BOLD, DIM, sanitize},
    signals::Signals,
};
use crate::tools::demo::{Demo, EventSender, Fault, FaultInjector, Kind, Line, Options, POOLS, PrewarmSwitch};

const MAX_INPUT_LINE_BYTES: u64 = 256;
const PREWARM_KEY: &str = "p";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline demo
  startline demo --jobs 20 --exit --fault lost-webhooks")]
pub(super) struct Args {
    /// Number of jobs to queue in quick succession [default: steady traffic until Ctrl-C]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000))]
    jobs: Option<u64>,

    /// Exit after the last job, with 1 if a job did not run or anything was left behind
    #[arg(long, requires = "jobs")]
    exit: bool,

    /// Fault to inject from the start (repeatable)
    #[arg(long, value_name = "FAULT", value_delimiter = ',')]
    fault: Vec<Fault>,

    /// Listen address for the dashboard [default: 127.0.0.1:8081, or any free port]
    #[arg(long, value_name = "ADDR")]
    console_listen: Option<SocketAddr>,

    /// File with a webhook secret. The demo then accepts deliveries signed with it, as from `startline replay`, instead
    /// of generating steady traffic
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,

    /// Listen address for webhook deliveries, with --secret-file [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", requires = "secret_file")]
    listen: Option<SocketAddr>,
}

impl clap::ValueEnum for Fault {
    fn value_variants<'a>() -> &'a [Self] {
        Self::VARIANTS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(self.effect()))
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let options = Options {
        jobs: args.jobs,
        exit: args.exit,
        faults: args.fault,
        console_addr: args.console_listen,
        webhook_addr: args.listen,
        secret_file: args.secret_file,
    };
    let demo = Demo::new(options).await?;
    // With --exit the exit code is the result, so the demo goes on unread. Any other ends when its output is closed.
    let tolerate = |printed: io::Result<()>| if args.exit { Ok(()) } else { printed };
    tolerate(print_introduction(demo.console_addr(), !args.exit))?;
    let keys = read_keys(demo.faults.clone(), demo.prewarm.clone(), demo.events.clone());
    let summary = demo.run(keys, async || signals.next().await, |line| tolerate(print_line(line))).await?;

    let (kind, code) =
        if summary.is_clean() { (Kind::Success, ExitCode::SUCCESS) } else { (Kind::Problem, ExitCode::FAILURE) };
    output::progress(format_args!("\n{summary}\n{}", output::paint(style(kind), summary.verdict())));
    Ok(code)
}

/// The letter that toggles a fault.
fn key(fault: &Fault) -> &'static str {
    match fault {
        Fault::LostWebhooks => "w",
        Fault::CrashingRunners => "c",
        Fault::SlowNode => "s",
        Fault::ReclaimedNodes => "r",
    }
}

async fn read_keys(faults: FaultInjector, prewarm: PrewarmSwitch, events: EventSender) {
    let (mut input, mut line) = (BufReader::new(tokio::io::stdin()), Vec::new());
    while (&mut input).take(MAX_INPUT_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
        let typed = String::from_utf8_lossy(&line).trim().to_lowercase();
        match Fault::VARIANTS.iter().find(|fault| key(fault) == typed) {
            Some(fault) => faults.toggle(*fault),
            None if typed == PREWARM_KEY => prewarm.toggle().await,
            None if typed.is_empty() => {}
            None => {
                let keys = Vec::from_iter(Fault::VARIANTS.iter().map(key).chain([PREWARM_KEY])).join(", ");
                events.emit(Kind::Notice, "keys", format!("type one of {keys}, then Enter; Ctrl-C ends the demo"));
            }
        }
        line.clear();
    }
}

fn print_introduction(console: SocketAddr, is_interactive: bool) -> io::Result<()> {
    let mut out = anstream::stdout().lock();
    let pools = POOLS.map(|(name, max_runners)| format!("{name} (up to {max_runners} runners)")).join(" and ");
    writeln!(out, "{BOLD}Startline gives each GitHub Actions job a fresh runner pod.{BOLD:#}")?;
    writeln!(out, "This is the real controller, between a fake GitHub and an in-memory cluster.")?;
    writeln!(out, "Nothing leaves this machine. The pools are {pools}.")?;
    writeln!(out, "The dashboard is at {BOLD}http://{console}/{BOLD:#}\n")?;
    if is_interactive {
        writeln!(out, "Its history starts with two weeks of generated traffic. In another terminal, try:")?;
        writeln!(out, "  startline report cost --console {console}    (or waits, or sizes)\n")?;
        writeln!(out, "Break something: type a letter and Enter. The same letter fixes it.")?;
        for fault in Fault::VARIANTS {
            writeln!(out, "  {BOLD}{}{BOLD:#}  {}", key(fault), fault.effect())?;
        }
        writeln!(out, "Then, with slow nodes, watch the waits collapse:")?;
        writeln!(out, "  {BOLD}{PREWARM_KEY}{BOLD:#}  {}", PrewarmSwitch::EFFECT)?;
        writeln!(out, "Ctrl-C lets the jobs finish, and counts what is left.\n")?;
    }
    Ok(())
}

fn print_line(Line { elapsed, kind, label, detail }: Line) -> io::Result<()> {
    let (time, style, detail) = (elapsed.as_secs_f64(), style(kind), sanitize(&detail));
    // Routine lines have only their label coloured, so that faults and repairs stand out.
    let rest = if matches!(kind, Kind::Job | Kind::Success) { Style::new() } else { style };
    output::print(&format!("{DIM}{time:6.1} s{DIM:#}  {style}{label:<9}{style:#}  {rest}{detail}{rest:#}\n"))
}

fn style(kind: Kind) -> Style {
    match kind {
        Kind::Notice => BOLD,
        Kind::Job => AnsiColor::Cyan.on_default(),
        Kind::Success => AnsiColor::Green.on_default(),
        Kind::Detail => DIM,
        Kind::Problem => AnsiColor::Red.on_default(),
        Kind::Repair => AnsiColor::Yellow.on_default(),
    }
}
