//! A port that serves HTTP/1.1, with or without TLS, and stays open to newcomers however many others stall.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use axum::Router;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::watch,
    task::{AbortHandle, Id, JoinError, JoinSet},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    connection::{Site, Turn},
    open_files,
    tls::{Identity, Tls},
};
use crate::model::{Diagnostic, Reason};

/// Each may hold about 128 KiB. More wait in the kernel's backlog.
const MOST_CONNECTIONS: usize = 1024;
const BACKLOG: u32 = 4096;
/// When every place is taken, a client that has owed us a request for this long loses its own.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// How long requests under way may take once we stop.
const GRACE: Duration = Duration::from_secs(5);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    identity: Option<Identity>,
    pub(super) most_connections: usize,
}

impl Listener {
    /// Must be called inside a tokio runtime.
    pub fn bind(address: SocketAddr, tls: Option<Tls>) -> Result<Self, Diagnostic> {
        let identity = tls.map(Identity::load).transpose()?;
        let (socket, address) = listen_in_any_family(address).map_err(|error| {
            let fix = match error.kind() {
                ErrorKind::AddrInUse => "stop the program that uses this port, or choose another",
                ErrorKind::PermissionDenied => "choose a port above 1023",
                _ => "choose an address that this machine has, such as 127.0.0.1 or 0.0.0.0",
            };
            Diagnostic::new(Reason::Unknown, format!("cannot listen on {address}: {error}"), fix)
        })?;
        // The other half is kept for calling GitHub and Kubernetes, and for reading credentials.
        let most_connections = MOST_CONNECTIONS.min(open_files::raise_limit() / 2);
        Ok(Self { socket, address, identity, most_connections })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop`, then lets requests under way finish. Dropping the future closes every connection.
    pub async fn serve(self, router: Router, stop: CancellationToken) {
        let site = Site { router, stop: stop.clone(), crowded: Arc::default() };
        let mut connections = Connections::default();
        let follow_certificate = async {
            match &self.identity {
                Some(identity) => identity.follow().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            _ = follow_certificate => {}
            () = self.accept(&site, &mut connections) => {}
        }
        drop(self.socket);
        let _ = timeout(GRACE, connections.tasks.join_all()).await;
    }

    async fn accept(&self, site: &Site, connections: &mut Connections) {
        loop {
            let accepted = tokio::select! {
                biased;
                Some(ended) = connections.tasks.join_next_with_id() => {
                    connections.forget(ended);
                    continue;
                }
                accepted = self.socket.accept() => accepted,
            };
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                // Most likely the process may open no more files.
                Err(_) => {
                    connections.make_room().await;
                    continue;
                }
            };
            while connections.tasks.len() >= self.most_connections {
                site.crowded.store(true, Ordering::Relaxed);
                connections.make_room().await;
            }
            site.crowded.store(false, Ordering::Relaxed);

            let (turn, watched) = watch::channel(Turn::Client(Instant::now()));
            let tls = self.identity.as_ref().map(Identity::acceptor);
            let task = connections.tasks.spawn(site.clone().serve(stream, tls, turn));
            connections.open.insert(task.id(), (task, watched));
        }
    }
}

/// `[::]` means every address of both families, so it must also work where the kernel has no IPv6.
fn listen_in_any_family(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    listen(address).or_else(|error| match error.kind() {
        ErrorKind::AddrInUse | ErrorKind::PermissionDenied => Err(error),
        _ if address.ip() == Ipv6Addr::UNSPECIFIED => listen((Ipv4Addr::UNSPECIFIED, address.port()).into()),
        _ => Err(error),
    })
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Unix this lets a restart take its port back at once. On Windows it would let two programs share it.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    open: BTreeMap<Id, (AbortHandle, watch::Receiver<Turn>)>,
}

impl Connections {
    fn forget(&mut self, ended: Result<(Id, ()), JoinError>) {
        self.open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
    }

    /// Closes the connection that has stalled longest, if one has, and waits a moment for any to end.
    async fn make_room(&mut self) {
        let waited_for = self.open.values().filter_map(|(task, turn)| match *turn.borrow() {
            Turn::Client(since) => Some((since, task)),
            Turn::Server => None,
        });
        if let Some((since, task)) = waited_for.min_by_key(|(since, _)| *since)
            && since.elapsed() >= PATIENCE
        {
            task.abort();
        }
        tokio::select! {
            biased;
            Some(ended) = self.tasks.join_next_with_id() => self.forget(ended),
            () = tokio::time::sleep(RETRY_INTERVAL) => {}
        }
    }
}
