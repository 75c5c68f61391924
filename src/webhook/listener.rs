//! An HTTP/1.1 server, with or without TLS, that keeps accepting new clients however many others stall.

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
    connection::{Context, WaitingFor},
    open_files,
    tls::{Identity, Tls},
};
use crate::model::{Diagnostic, Reason};

/// Each connection may use about 128 KiB. Further clients wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 1024;
const BACKLOG: u32 = 4096;
/// At the connection limit, a client that has not completed a request for this long is disconnected.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// How long in-flight requests may take during shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    identity: Option<Identity>,
    pub(super) max_connections: usize,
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
        // The other half of the file descriptors is for calling GitHub and Kubernetes, and for reading credentials.
        let max_connections = MAX_CONNECTIONS.min(open_files::raise_limit() / 2);
        Ok(Self { socket, address, identity, max_connections })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop`, then lets in-flight requests finish. Dropping the future closes every connection.
    pub async fn serve(self, router: Router, stop: CancellationToken) {
        let context = Context { router, stop: stop.clone(), at_capacity: Arc::default() };
        let mut connections = Connections::default();
        let reload_certificate = async {
            match &self.identity {
                Some(identity) => identity.run_reloader().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            _ = reload_certificate => {}
            () = self.accept(&context, &mut connections) => {}
        }
        drop(self.socket);
        let _ = timeout(SHUTDOWN_GRACE, connections.tasks.join_all()).await;
    }

    async fn accept(&self, context: &Context, connections: &mut Connections) {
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
                // Most likely the process has run out of file descriptors.
                Err(_) => {
                    connections.make_room().await;
                    continue;
                }
            };
            while connections.tasks.len() >= self.max_connections {
                context.at_capacity.store(true, Ordering::Relaxed);
                connections.make_room().await;
            }
            context.at_capacity.store(false, Ordering::Relaxed);

            let (waiting_for, watched) = watch::channel(WaitingFor::Client(Instant::now()));
            let tls = self.identity.as_ref().map(Identity::acceptor);
            let task = connections.tasks.spawn(context.clone().serve(stream, tls, waiting_for));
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
    // On Unix this lets a restarted process rebind at once. On Windows it would let two programs share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    open: BTreeMap<Id, (AbortHandle, watch::Receiver<WaitingFor>)>,
}

impl Connections {
    fn forget(&mut self, ended: Result<(Id, ()), JoinError>) {
        self.open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
    }

    /// Closes the connection that has stalled longest, if any has, and waits briefly for a connection to end.
    async fn make_room(&mut self) {
        let stalled = self.open.values().filter_map(|(task, waiting_for)| match *waiting_for.borrow() {
            WaitingFor::Client(since) => Some((since, task)),
            WaitingFor::Server => None,
        });
        if let Some((since, task)) = stalled.min_by_key(|(since, _)| *since)
            && since.elapsed() >= STALL_TIMEOUT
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
