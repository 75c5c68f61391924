//! The speed benchmark. `scripts/bench` runs it, and `docs/performance.md` describes its method and results.
//!
//! ```text
//! measures ─▶ side ─▶ environment: the side's own namespace, fake node and fake GitHub
//!    ▲         bare client, `startline serve`, or another controller
//!    └─ object_counter (a watch), audit_log (the API server's), usage (/proc)
//! ```
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod audit_log;
mod bare;
mod environment;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
mod measures;
mod object_counter;
mod options;
mod results;
mod side;
mod testbed;
mod usage;

use std::process::ExitCode;

use clap::Parser;
use tokio_util::sync::CancellationToken;

use options::{Measure, Options};
use testbed::Testbed;

#[tokio::main]
async fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let options = Options::parse();
    tokio::select! {
        () = measure(&options) => ExitCode::SUCCESS,
        () = first_panic() => ExitCode::FAILURE,
    }
}

/// Resolves when any task panics. Otherwise a measure would wait for work that the task will never do.
fn first_panic() -> impl Future<Output = ()> {
    let (panicked, report) = (CancellationToken::new(), std::panic::take_hook());
    let signal = panicked.clone();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        signal.cancel();
    }));
    panicked.cancelled_owned()
}

async fn measure(options: &Options) {
    // The control plane is stopped before the in-memory measures run, so that it does not compete with them for CPU.
    let (real, in_memory): (Vec<_>, Vec<_>) = options.measures().into_iter().partition(|it| it.needs_control_plane());
    if !real.is_empty() {
        let testbed = Testbed::start(options).await;
        for measure in real {
            match measure {
                Measure::Idle => measures::idle(&testbed).await,
                Measure::Quiet => measures::quiet(&testbed, options).await,
                Measure::Burst => measures::burst(&testbed, options).await,
                Measure::Extras => measures::extras(&testbed, options).await,
                Measure::Turnover => measures::turnover(&testbed, options).await,
                Measure::Throughput => measures::throughput(&testbed, options).await,
                Measure::HistoryAccuracy => measures::history_accuracy(&testbed, options).await,
                Measure::HistoryBurst => measures::history_burst(&testbed, options).await,
                _ => measures::fairness(&testbed, options).await,
            }
        }
    }
    for measure in in_memory {
        match measure {
            Measure::Jobs => measures::more_jobs(options).await,
            Measure::Runners => measures::more_runners(options).await,
            Measure::Pools => measures::more_pools(options, None).await,
            Measure::Sharing => measures::more_pools(options, Some(options.largest / 100)).await,
            Measure::Reports => measures::reports(options).await,
            Measure::Dashboard => measures::dashboard(options).await,
            Measure::Replay => measures::replay(options),
            Measure::Prewarm => measures::prewarm(options),
            _ => measures::stamina(options).await,
        }
    }
}
