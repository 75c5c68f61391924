use std::{
    io::ErrorKind,
    net::Ipv4Addr,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::net::{TcpListener, TcpStream};

use super::{
    remote::{Connection, PodArgs, Remote},
    screen,
    signals::Signals,
};
use crate::{
    console::{USUAL_PORT, report::Status},
    model::Diagnostic,
};

const MOST_CONNECTIONS: usize = 64;
/// An open page tries again every second.
const COMPLAINT_PAUSE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline dashboard -n startline")]
pub(super) struct Args {
    /// The port to open on this machine's loopback [default: 8081, or any free one]
    #[arg(long, short, value_name = "PORT")]
    port: Option<u16>,

    #[command(flatten)]
    pod: PodArgs,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let remote = args.pod.remote().await?;
    // So that a fault is told here, and not left to the browser.
    remote.get::<Status>("/api/status").await?;
    let listener = listen(args.port).await?;
    let mut signals = Signals::listen()?;
    screen::print(&format!("The dashboard is at http://{}/ until you press Ctrl-C.\n", listener.local_addr()?))?;

    let (mut relays, mut complained) = (FuturesUnordered::new(), None::<Instant>);
    loop {
        tokio::select! {
            biased;
            () = signals.next() => return Ok(ExitCode::SUCCESS),
            Some(relayed) = relays.next() => {
                if let Err(diagnostic) = relayed && complained.is_none_or(|at| at.elapsed() >= COMPLAINT_PAUSE) {
                    eprintln!("{diagnostic}");
                    complained = Some(Instant::now());
                }
            }
            accepted = listener.accept(), if relays.len() < MOST_CONNECTIONS => match accepted {
                Ok((browser, _)) => relays.push(relay(&remote, browser)),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(error).context("cannot accept a connection"),
            },
        }
    }
}

async fn listen(port: Option<u16>) -> anyhow::Result<TcpListener> {
    let wanted = port.unwrap_or(USUAL_PORT);
    let bound = match TcpListener::bind((Ipv4Addr::LOCALHOST, wanted)).await {
        Err(_) if port.is_none() => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await,
        bound => bound,
    };
    bound.with_context(|| format!("cannot listen on port {wanted}; choose another with --port"))
}

/// Passes bytes untouched, so the console still sees, and checks, the browser's own `Host`.
async fn relay(remote: &Remote, browser: TcpStream) -> Result<(), Diagnostic> {
    let Connection { stream, tunnel: _tunnel, .. } = remote.connect().await?;
    let ((mut from_browser, mut to_browser), (mut from_pod, mut to_pod)) =
        (browser.into_split(), tokio::io::split(stream));
    // Either side's end is the connection's end: a port-forward cannot be half closed.
    tokio::select! {
        biased;
        _ = tokio::io::copy(&mut from_pod, &mut to_browser) => {}
        _ = tokio::io::copy(&mut from_browser, &mut to_pod) => {}
    }
    Ok(())
}
