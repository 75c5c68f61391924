//! The connections to the API server.
//!
//! A load balancer can stop forwarding a connection and keep it open, so TCP never reports that it is dead. Calls and
//! watches therefore use HTTP/2, whose pings tell a dead connection from a slow server. A server that speaks only
//! HTTP/1.1 still works, but there a dead connection shows only when a call or a watch times out.

use std::{error::Error, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use http::{Request, Response, Uri, header::UPGRADE, request::Parts};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use rustls::ClientConfig;
use tokio::{
    net::TcpStream,
    sync::{Semaphore, SemaphorePermit},
};
use tower::{BoxError, ServiceBuilder, ServiceExt, timeout::Timeout, util::BoxCloneSyncService};

/// A connection on which nothing has arrived for this long is pinged.
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// The API server answers a ping without queueing it, so even an overloaded one is well within this.
const PING_TIMEOUT: Duration = Duration::from_secs(4);
/// Shorter than a call's timeout, so that a call that timed out is not repeated on another connection of the same age.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server reads and writes each connection in one goroutine, which holds a burst back when its CPUs are busy.
const CONNECTIONS: usize = 12;
const CALLS_PER_CONNECTION: usize = 8;
/// How often a request is sent again that the server turned away unread, because it was closing the connection.
const MAX_RESENDS: usize = 10;

/// A connection to the API server's port, directly or through the kubeconfig's proxy.
type Socket = MaybeHttpsStream<TokioIo<TcpStream>>;
type Connector<S> = BoxCloneSyncService<Uri, S, BoxError>;
type Pool = legacy::Client<Connector<MaybeHttpsStream<Socket>>, Body>;

struct Pools {
    /// An HTTP/2 connection each, for ordinary calls. A call takes the first that has room, so a quiet controller uses one.
    calls: [(Pool, Semaphore); CONNECTIONS],
    /// A new connection for each watch. The API server allows 100 requests on one, and watches would use them up.
    watches: Pool,
    /// For port-forwarding, which HTTP/2 cannot do, and for the Lease. Its renewal must not queue behind a burst, and
    /// over HTTP/1.1 a timeout closes the connection, so the next attempt has a new one however short the Lease is.
    http1: Pool,
}

pub(super) fn client(config: &Config) -> anyhow::Result<kube::Client> {
    let pools = Arc::new(Pools::new(config)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn(move |request| pools.clone().send(request));
    Ok(kube::Client::new(service, &config.default_namespace))
}

impl Pools {
    fn new(config: &Config) -> anyhow::Result<Self> {
        let tls = config.rustls_client_config()?;
        let sockets = socket_connector(config, &tls)?;
        let server_name = config.tls_server_name.clone().map(TryInto::try_into).transpose();
        let server_name: Option<rustls::pki_types::ServerName> = server_name.context("invalid tls-server-name")?;
        let pool = |offers_http2: bool, max_idle: usize| {
            let mut https = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
            if let Some(name) = &server_name {
                https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
            }
            let https = match offers_http2 {
                true => https.enable_all_versions().wrap_connector(sockets.clone()),
                false => https.enable_http1().wrap_connector(sockets.clone()),
            };
            legacy::Client::builder(TokioExecutor::new())
                .timer(TokioTimer::new())
                .http2_keep_alive_interval(PING_INTERVAL)
                .http2_keep_alive_timeout(PING_TIMEOUT)
                .http2_keep_alive_while_idle(true)
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_TIMEOUT)
                .pool_max_idle_per_host(max_idle)
                .build(Connector::new(Timeout::new(https, CONNECT_TIMEOUT)))
        };
        // Callers limit their own concurrent calls, and so the number of HTTP/1.1 connections.
        let calls = std::array::from_fn(|_| (pool(true, usize::MAX), Semaphore::new(CALLS_PER_CONNECTION)));
        Ok(Self { calls, watches: pool(true, 0), http1: pool(false, 1) })
    }

    /// Nothing else is retried here: a create whose response was lost may have worked, and a duplicate uses up quota.
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let (head, body) = request.into_parts();
        let ((pool, _place), body) = (self.pool_for(&head), body.collect_bytes().await?);
        let mut resends = 0;
        loop {
            match pool.request(Request::from_parts(head.clone(), body.clone().into())).await {
                Err(error) if resends < MAX_RESENDS && was_turned_away(&error) => resends += 1,
                result => return Ok(result?),
            }
        }
    }

    fn pool_for(&self, head: &Parts) -> (&Pool, Option<SemaphorePermit<'_>>) {
        if head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true")) {
            (&self.watches, None)
        } else if head.headers.contains_key(UPGRADE) || head.uri.path().contains("/apis/coordination.k8s.io/") {
            (&self.http1, None)
        } else {
            let with_room = self.calls.iter().find_map(|(pool, places)| Some((pool, Some(places.try_acquire().ok()?))));
            with_room.unwrap_or((&self.calls[0].0, None))
        }
    }
}

/// Whether HTTP/2 guarantees that the server did not act on the request. An API server sends GOAWAY when it shuts
/// down, and at random if it has `--goaway-chance`.
fn was_turned_away(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| match error.reason() {
        Some(h2::Reason::NO_ERROR) => error.is_remote() && error.is_go_away(),
        Some(h2::Reason::REFUSED_STREAM) => error.is_remote(),
        _ => false,
    })
}

fn socket_connector(config: &Config, tls: &ClientConfig) -> anyhow::Result<Connector<Socket>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy_url) = &config.proxy_url else {
        return Ok(Connector::new(tcp.map_response(Socket::Http).map_err(BoxError::from)));
    };
    let proxy = Matcher::builder().all(proxy_url.to_string()).build().intercept(&config.cluster_url);
    match (proxy_url.scheme_str(), proxy) {
        (Some("http" | "https"), Some(proxy)) => {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpsConnector::from((tcp, tls.clone())));
            if let Some(password) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(password.clone());
            }
            Ok(Connector::new(tunnel.map_err(BoxError::from)))
        }
        (Some("socks5" | "socks5h"), Some(proxy)) => {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            Ok(Connector::new(socks.map_response(Socket::Http).map_err(BoxError::from)))
        }
        _ => bail!("its proxy-url must start with http://, https:// or socks5://"),
    }
}
