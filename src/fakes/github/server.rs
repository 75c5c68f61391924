//! Serves the fake GitHub on a real port.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use axum_server::Handle;
use axum_server::tls_rustls::RustlsConfig;
use tokio::task::JoinSet;

use super::GitHub;

/// Both in PEM.
pub struct Tls {
    pub certificate: String,
    pub key: String,
}

/// Dropping it closes the port and its connections, and stops the timers.
#[must_use]
pub struct Server {
    pub address: SocketAddr,
    connections: Handle<SocketAddr>,
    tasks: JoinSet<io::Result<()>>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.connections.shutdown();
    }
}

impl GitHub {
    /// Answers on a free loopback port, which becomes [`GitHub::url`], and calls [`GitHub::run`].
    pub async fn serve(&self, tls: Option<Tls>) -> io::Result<Server> {
        self.serve_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, tls).await
    }

    /// Like [`GitHub::serve`], on a socket of the caller's choosing.
    pub async fn serve_on(&self, listener: TcpListener, tls: Option<Tls>) -> io::Result<Server> {
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        self.world().url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });

        let mut server = Server { address, connections: Handle::new(), tasks: JoinSet::new() };
        let plain = axum_server::from_tcp(listener)?.handle(server.connections.clone());
        let plain = plain.acceptor(axum_server::accept::NoDelayAcceptor::new());
        let service = self.router().into_make_service();
        match tls {
            None => server.tasks.spawn(plain.serve(service)),
            Some(tls) => {
                let config = RustlsConfig::from_pem(tls.certificate.into_bytes(), tls.key.into_bytes()).await?;
                let secure = plain.map(|inner| axum_server::tls_rustls::RustlsAcceptor::new(config).acceptor(inner));
                server.tasks.spawn(secure.serve(service))
            }
        };
        let github = self.clone();
        server.tasks.spawn(async move {
            github.run().await;
            Ok(())
        });
        Ok(server)
    }
}
