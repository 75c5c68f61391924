//! One client's connection, with a timeout on everything that we wait for.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{Router, body::Body};
use http::{HeaderValue, Request, header};
use http_body_util::BodyExt;
use hyper::{
    body::{Body as _, Incoming},
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// For the TLS handshake, and again for the first request's headers.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// Between requests. Longer than proxies' idle timeouts, so that none sends a delivery on a connection we are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const LINGER: Duration = Duration::from_secs(5);
/// Bounds both a request's headers and what a connection buffers.
const BUFFER_LIMIT: usize = 16 << 10;

/// Which side a connection is waiting for.
#[derive(Clone, Copy)]
pub enum WaitingFor {
    /// We have been waiting for a complete request since this time.
    Client(Instant),
    Server,
}

/// What the connections of one listener share.
#[derive(Clone)]
pub struct Context {
    pub router: Router,
    pub stop: CancellationToken,
    /// Set while the listener is at its connection limit. Connections then close after their response.
    pub at_capacity: Arc<AtomicBool>,
}

impl Context {
    pub async fn serve(self, mut stream: TcpStream, tls: Option<TlsAcceptor>, waiting_for: watch::Sender<WaitingFor>) {
        // If this fails, it only costs latency.
        let _ = stream.set_nodelay(true);
        match tls {
            None => self.serve_http(&mut stream, waiting_for).await,
            Some(tls) => {
                let handshake = self.stop.run_until_cancelled(timeout(OPENING_TIMEOUT, tls.accept(&mut stream)));
                let Some(Ok(Ok(secured))) = handshake.await else { return };
                self.serve_http(secured, waiting_for).await;
            }
        }
        // Drain before closing: unread bytes cause a TCP reset, and a client still sending would never see its 413.
        let mut discard = tokio::io::sink();
        let _ = tokio::io::AsyncWriteExt::shutdown(&mut stream).await;
        self.stop.run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut stream, &mut discard))).await;
    }

    async fn serve_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin, waiting_for: watch::Sender<WaitingFor>) {
        let got_request = AtomicBool::new(false);
        let service = service_fn(|request| {
            got_request.store(true, Ordering::Relaxed);
            self.respond(request, &waiting_for)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(BUFFER_LIMIT);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        let silent = async {
            sleep(OPENING_TIMEOUT).await;
            if got_request.load(Ordering::Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        // Connection errors are not logged: they are the client's, and anyone could fill the log with them.
        tokio::select! {
            biased;
            _ = connection.as_mut() => {}
            () = self.stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
            () = silent => {}
        }
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        waiting_for: &watch::Sender<WaitingFor>,
    ) -> Result<axum::response::Response, Infallible> {
        let request = request.map(|body| track_arrival(body, waiting_for.clone()));
        let mut response = TowerToHyperService::new(self.router.clone()).call(request).await?;
        waiting_for.send_replace(WaitingFor::Client(Instant::now()));
        if self.at_capacity.load(Ordering::Relaxed) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}

/// Sets the state to `WaitingFor::Server` once a body of known length has fully arrived.
fn track_arrival(body: Incoming, waiting_for: watch::Sender<WaitingFor>) -> Body {
    let mut missing = body.size_hint().exact().unwrap_or(u64::MAX);
    let mut arrived = move |bytes: usize| {
        missing = missing.saturating_sub(bytes as u64);
        if missing == 0 {
            waiting_for.send_replace(WaitingFor::Server);
        }
    };
    arrived(0);
    Body::new(body.inspect_frame(move |frame| arrived(frame.data_ref().map_or(0, |data| data.len()))))
}
