use std::{fmt::Write, path::PathBuf, process::ExitCode, time::Duration};

use clap::builder::styling::{AnsiColor, Style};
use tokio::time::{Instant, sleep};
use url::Url;

use super::{
    remote::{self, Remote},
    screen::{self, Output, Palette},
};
use crate::{
    crd::parse_duration,
    doctor::{self, Check, EXAMINATION_DEADLINE, Report, Section, Sender, Status, Visit},
    model::{Diagnostic, Scope, text::count},
};

const ANSWER_DEADLINE: Duration = EXAMINATION_DEADLINE.saturating_add(Duration::from_secs(5));
const RETRY_PAUSE: Duration = Duration::from_secs(3);
/// That of the longest id.
const ID_WIDTH: usize = 14;
const EXAMPLES: &str = "\
It changes nothing, and exits with 1 if a check fails. A warning alone does not.

Examples:
  # Check the chart's installation
  startline doctor -n startline
  # The same in a script, straight after helm
  startline doctor -n startline --wait 2m -o json
  # Check a controller that you run by hand
  startline doctor --console 127.0.0.1:8081
  # Check a key or token before installing
  startline doctor --credentials ./credentials";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    remote: remote::Args,

    /// Check this credentials folder from this machine, instead of an installation
    #[arg(long, value_name = "DIR", conflicts_with_all = ["namespace", "context", "console_port"])]
    credentials: Option<PathBuf>,

    /// With --credentials, an organisation, repository or enterprise that pools will use; repeat for several
    #[arg(long, value_name = "URL", requires = "credentials")]
    url: Vec<Scope>,

    /// Where to send the signed ping [default: the App's webhook, or else the Ingress or HTTPRoute]
    #[arg(long, value_name = "URL", value_parser = webhook_url)]
    webhook_url: Option<Url>,

    /// Extra PEM certificate authorities for this machine to trust: for the ping, and with --credentials for GitHub
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// While a check fails, try again for this long, such as 2m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,

    /// How to print the checks
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

fn webhook_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
    url.ok_or("give the whole address, such as https://ci.example.com/webhook")
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let sender = Sender { url: args.webhook_url.clone(), ca_file: args.ca_file.clone() };
    let (started, mut awaited) = (Instant::now(), None);
    let report = loop {
        let report = match &args.credentials {
            Some(folder) => doctor::inspect_folder(folder, &args.url, &sender).await,
            None => visit(&args.remote, &sender).await.unwrap_or_else(|diagnostic| doctor::no_cluster(&diagnostic)),
        };
        let has_time = started.elapsed() < args.wait.unwrap_or_default();
        let Some(failure) = report.checks.iter().find(|check| check.failed() && has_time) else { break report };
        if awaited.replace(failure.id.clone()).as_ref() != Some(&failure.id) {
            eprintln!("waiting for {}: {}", failure.id, failure.message);
        }
        sleep(RETRY_PAUSE).await;
    };
    let printed = match args.output {
        Output::Json => screen::print_json(&report),
        Output::Text => screen::print(&render(&report, Palette::of_stdout())).map_err(Into::into),
    };
    // Even if nobody reads to the end, as after `| head`.
    if report.status == Status::Fail { Ok(ExitCode::FAILURE) } else { printed.map(|()| ExitCode::SUCCESS) }
}

async fn visit(args: &remote::Args, sender: &Sender) -> Result<Report, Diagnostic> {
    let (installation, remote) = (args.installation().await?, args.remote().await?);
    let visit =
        Visit { installation: installation.as_ref(), forwards: matches!(remote, Remote::Leader { .. }), sender };
    Ok(visit.make(remote.get_within(ANSWER_DEADLINE, "/api/doctor")).await)
}

fn render(report: &Report, palette: Palette) -> String {
    let mut text = String::new();
    for section in report.checks.chunk_by(|one, next| one.section == next.section) {
        let title = section.first().map_or("", |check| title(check.section));
        writeln!(text, "{}", palette.paint(Style::new().bold(), title)).ok();
        section.iter().for_each(|check| text.push_str(&line(check, palette)));
        text.push('\n');
    }
    let tally = |status| report.checks.iter().filter(|check| check.status == status).count();
    let (passed, warnings, failed) = (tally(Status::Pass), count(tally(Status::Warn), "warning"), tally(Status::Fail));
    text + &palette.paint(style(report.status), &format!("{passed} passed, {warnings}, {failed} failed")) + "\n"
}

fn line(Check { id, subject, status, message, fix, .. }: &Check, palette: Palette) -> String {
    let subject = subject.as_ref().map(|subject| format!("{subject}: ")).unwrap_or_default();
    let fix = fix.as_ref().map(|fix| format!("{:1$}Fix: {fix}\n", "", ID_WIDTH + 10)).unwrap_or_default();
    let id = palette.faint(&format!("{id:ID_WIDTH$}"));
    format!("  {}  {id}  {subject}{message}\n{fix}", mark(*status, palette))
}

fn mark(status: Status, palette: Palette) -> String {
    let word = match status {
        Status::Pass => "pass",
        Status::Warn => "WARN",
        Status::Fail => "FAIL",
    };
    palette.paint(style(status), word)
}

fn style(status: Status) -> Style {
    let colour = match status {
        Status::Pass => AnsiColor::Green,
        Status::Warn => AnsiColor::Yellow,
        Status::Fail => AnsiColor::Red,
    };
    colour.on_default().bold()
}

fn title(section: Section) -> &'static str {
    match section {
        Section::Cluster => "Cluster",
        Section::Controller => "Controller",
        Section::GitHub => "GitHub",
        Section::Pools => "Pools",
        Section::Webhook => "Webhook",
    }
}
