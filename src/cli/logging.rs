use std::io;

use anstream::{AutoStream, ColorChoice};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use super::output::Format;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Format of the log, which goes to standard error
    #[arg(long, env = "STARTLINE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,

    /// Minimum log level: error, warn, info or debug
    #[arg(long, env = "STARTLINE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

pub(super) fn start(args: &Args) {
    // Libraries never log, because their verbose levels print requests and bodies, which hold secrets.
    // Anything that they would warn of is returned to us as an error, and is logged once, with its fix.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), args.log_level);
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = match args.log_format {
        Format::Text => lines.with_ansi(AutoStream::choice(&io::stderr()) != ColorChoice::Never).boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
}
