//! Forwards a loopback port on this machine to the leader's console.

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, SocketAddr},
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::net::{TcpListener, TcpStream};

use super::console_client::{Connection, ConsoleClient};
use crate::{console::USUAL_PORT, model::Diagnostic};

const MAX_CONNECTIONS: usize = 64;
/// An open page retries every second, so reporting every error would flood the terminal.
const ERROR_REPORT_INTERVAL: Duration = Duration::from_secs(30);

pub struct PortForward {
    client: ConsoleClient,
    listener: TcpListener,
}

impl PortForward {
    /// Without `port`, it takes the console's default port, or else any free one.
    pub async fn bind(client: ConsoleClient, port: Option<u16>) -> anyhow::Result<Self> {
        // Try the console first, so that a problem is reported in the terminal instead of as a blank page.
        client.status().await?;
        let wanted = port.unwrap_or(USUAL_PORT);
        let bound = match TcpListener::bind((Ipv4Addr::LOCALHOST, wanted)).await {
            Err(_) if port.is_none() => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await,
            bound => bound,
        };
        let listener = bound.with_context(|| format!("cannot listen on port {wanted}; choose another with --port"))?;
        Ok(Self { client, listener })
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Runs until `stop`. `report` is told when the console cannot be reached.
    pub async fn run(&self, stop: impl Future<Output = ()>, report: impl Fn(Diagnostic)) -> anyhow::Result<()> {
        let mut stop = std::pin::pin!(stop);
        let (mut relays, mut reported_at) = (FuturesUnordered::new(), None::<Instant>);
        loop {
            tokio::select! {
                biased;
                () = &mut stop => return Ok(()),
                Some(result) = relays.next() => {
                    let is_due = reported_at.is_none_or(|at| at.elapsed() >= ERROR_REPORT_INTERVAL);
                    if let Err(diagnostic) = result && is_due {
                        report(diagnostic);
                        reported_at = Some(Instant::now());
                    }
                }
                accepted = self.listener.accept(), if relays.len() < MAX_CONNECTIONS => match accepted {
                    Ok((browser, _)) => relays.push(relay(&self.client, browser)),
                    Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                    Err(error) => return Err(error).context("cannot accept a connection"),
                },
            }
        }
    }
}

/// Copies bytes unchanged, so that the console still sees and checks the browser's own `Host` header.
async fn relay(client: &ConsoleClient, browser: TcpStream) -> Result<(), Diagnostic> {
    let Connection { stream, tunnel: _tunnel, .. } = client.connect().await?;
    let ((mut from_browser, mut to_browser), (mut from_pod, mut to_pod)) =
        (browser.into_split(), tokio::io::split(stream));
    // A port-forward cannot be half closed, so the connection ends when either side does.
    tokio::select! {
        biased;
        _ = tokio::io::copy(&mut from_pod, &mut to_browser) => {}
        _ = tokio::io::copy(&mut from_browser, &mut to_pod) => {}
    }
    Ok(())
}
