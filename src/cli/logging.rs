use std::io::{self, IsTerminal};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// How log lines are written to standard error
    #[arg(long, env = "STARTLINE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,

    /// The least severe lines to write: error, warn, info or debug
    #[arg(long, env = "STARTLINE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub(super) fn start(args: &Args) {
    // Libraries' verbose levels print requests and bodies, which hold secrets, so no setting reaches them.
    // What they would warn of comes back to us as an error, and is logged once, with its fix.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), args.log_level);
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = match args.log_format {
        Format::Text => lines.with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
}
