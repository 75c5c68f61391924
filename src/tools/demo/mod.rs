//! `startline demo`: the real controller, between a fake GitHub and a fake cluster.
//!
//! ```text
//! traffic ─▶ GitHub ◀─ HTTP ─▶ controller ◀─▶ cluster, node      the environment
//! faults ──▶   └───────────────────┴─────────────┴─▶ observe ─▶ timeline, summary
//! ```

mod environment;
mod fault_api;
mod faults;
mod observe;
mod past_traffic;
mod prewarm;
mod summary;
mod timeline;
mod traffic;

use std::{
    future::pending,
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use strum::VariantArray;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::{environment::Environment, timeline::Timeline};
pub use self::{
    environment::POOLS,
    faults::{Fault, FaultInjector},
    prewarm::PrewarmSwitch,
    summary::Summary,
    timeline::{EventSender, Kind, Line},
};
use crate::{console, model::Diagnostic, webhook::Listener};

/// Longer than any repair takes. After this long with no progress, whatever is left counts as a failure.
const PROGRESS_TIMEOUT: Duration = Duration::from_mins(3);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The settings of `startline demo`, whose help describes each one.
#[derive(Default)]
pub struct Options {
    pub jobs: Option<u64>,
    pub exit: bool,
    pub faults: Vec<Fault>,
    pub console_addr: Option<SocketAddr>,
    pub webhook_addr: Option<SocketAddr>,
    pub secret_file: Option<PathBuf>,
}

pub struct Demo {
    pub faults: FaultInjector,
    pub prewarm: PrewarmSwitch,
    pub events: EventSender,
    options: Options,
    env: Environment,
    timeline: Timeline,
    webhook: Listener,
    console: Listener,
}

impl Demo {
    /// Also installs the process's log subscriber, so it may be called only once.
    pub async fn new(options: Options) -> anyhow::Result<Self> {
        let (env, webhook) = Environment::new(&options).await.context("cannot set up the demo on loopback")?;
        let (timeline, events) = Timeline::new(env.github.clone());
        observe::start(&env, &events);
        let console = bind_console(&options)?;
        let (faults, prewarm) = (FaultInjector::new(&env, events.clone()), PrewarmSwitch::new(&env, events.clone()));
        Ok(Self { faults, prewarm, events, options, env, timeline, webhook, console })
    }

    pub fn console_addr(&self) -> SocketAddr {
        self.console.local_addr()
    }

    /// The first signal stops the traffic and lets jobs finish, and a second ends the demo at once.
    /// `user_input` runs beside the traffic, except under `--exit`.
    pub async fn run(
        self,
        user_input: impl Future<Output = ()>,
        mut next_signal: impl AsyncFnMut(),
        print: impl Fn(Line) -> io::Result<()>,
    ) -> io::Result<Summary> {
        let Self { faults, prewarm, events, options, env, mut timeline, webhook, console } = self;
        let (stop_traffic, stop) = (CancellationToken::new(), CancellationToken::new());
        let receiver = webhook.local_addr();
        let scenario = async {
            let traffic = run_traffic(&options, &env, (&faults, &events), receiver, user_input);
            stop_traffic.run_until_cancelled(traffic).await;
            prewarm.set(false).await;
            wait_until_settled(&env).await;
            stop.cancel();
        };
        let forced_exit = async {
            next_signal().await;
            stop_traffic.cancel();
            let detail = "no new jobs; those under way finish first (Ctrl-C again ends at once)";
            events.emit(Kind::Notice, "stopping", detail);
            Fault::VARIANTS.iter().for_each(|fault| faults.set(*fault, false));
            next_signal().await;
        };
        let dashboard =
            console.serve(env.console().router(Some(fault_api::router(faults.clone(), prewarm.clone()))), stop.clone());
        // Dropping this future kills the node's jobs. It outlives the `select!`, so that they are counted first.
        let mut running = std::pin::pin!(async { tokio::join!(env.run(webhook, stop.clone()), dashboard, scenario) });
        tokio::select! {
            biased;
            () = forced_exit => {}
            result = timeline.run(&print) => result?,
            _ = &mut running => {}
        }

        let summary = Summary::count(&env, options.jobs.filter(|_| options.exit));
        timeline.flush(&print)?;
        Ok(summary)
    }
}

/// A scripted run (`--exit`) takes any free port, to leave the default one for other processes.
fn bind_console(options: &Options) -> Result<Listener, Diagnostic> {
    let loopback = |port| Listener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)), None);
    match options.console_addr {
        Some(address) => Listener::bind(address, None),
        None if options.exit => loopback(0),
        None => loopback(console::USUAL_PORT).or_else(|_| loopback(0)),
    }
}

/// Returns if the pools never become ready, or under `--exit` once the last job is queued.
async fn run_traffic(
    options: &Options,
    env: &Environment,
    (faults, events): (&FaultInjector, &EventSender),
    receiver: SocketAddr,
    user_input: impl Future<Output = ()>,
) {
    let ready = async {
        while !env.is_ready() {
            sleep(POLL_INTERVAL).await;
        }
    };
    if timeout(PROGRESS_TIMEOUT, ready).await.is_err() {
        return;
    }
    // A delivery that came any sooner would find no pool, and the fake GitHub knows nothing of its job.
    if options.secret_file.is_some() {
        events.emit(Kind::Notice, "receiving", format!("http://{receiver}/webhook"));
    }
    options.faults.iter().for_each(|fault| faults.set(*fault, true));
    // Replayed deliveries take the place of steady traffic.
    let traffic = traffic::send(&env.github, options.jobs.or(options.secret_file.is_some().then_some(0)));
    if options.exit {
        return traffic.await;
    }
    tokio::join!(traffic, user_input, pending::<()>());
}

/// Waits until every job has finished and been cleaned up, or until jobs stop finishing.
async fn wait_until_settled(env: &Environment) {
    let (mut unfinished, mut since) = (usize::MAX, Instant::now());
    while since.elapsed() < PROGRESS_TIMEOUT {
        let summary = Summary::count(env, None);
        if summary.is_settled() {
            return;
        }
        if summary.github.jobs_unfinished < unfinished {
            (unfinished, since) = (summary.github.jobs_unfinished, Instant::now());
        }
        sleep(POLL_INTERVAL).await;
    }
}
