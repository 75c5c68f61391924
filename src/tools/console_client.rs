//! An HTTP client for the leader's console, through a port-forward or at a given address.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use url::{Url, form_urlencoded};

use super::diagnostic;
use crate::{
    cluster::{Cluster, Tunnel},
    console::{
        Question,
        report::{Explanation, Status},
    },
    doctor::{Findings, LEADER_CHECKS_TIMEOUT},
    history::Query,
    model::Diagnostic,
};

/// Longer than the 17 s that the controller may itself wait for history and GitHub.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(20);
const DOCTOR_TIMEOUT: Duration = LEADER_CHECKS_TIMEOUT.saturating_add(Duration::from_secs(5));
/// Longer than the controller waits for a statement, so that its own message arrives.
const HISTORY_TIMEOUT: Duration = Duration::from_secs(90);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 16 << 20;

pub enum ConsoleClient {
    Direct(Url),
    Leader { cluster: Cluster, namespace: String, port: u16 },
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub(super) struct Connection {
    pub stream: Box<dyn Stream>,
    /// Describes the other end, for error messages.
    target: String,
    /// Dropping the tunnel closes the stream.
    pub tunnel: Option<Tunnel>,
}

impl ConsoleClient {
    /// Looks up the leader for each connection, so that a long watch follows a failover.
    pub(super) async fn connect(&self) -> Result<Connection, Diagnostic> {
        match self {
            Self::Direct(url) => connect_directly(url).await,
            Self::Leader { cluster, namespace, port } => port_forward(cluster, namespace, *port).await,
        }
    }

    pub async fn status(&self) -> Result<Status, Diagnostic> {
        self.get(RESPONSE_TIMEOUT, "/api/status").await
    }

    pub async fn why(&self, question: &Question) -> Result<Explanation, Diagnostic> {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("job", &question.to_string()).finish();
        self.get(RESPONSE_TIMEOUT, &format!("/api/why?{query}")).await
    }

    pub async fn doctor(&self) -> Result<Findings, Diagnostic> {
        self.get(DOCTOR_TIMEOUT, "/api/doctor").await
    }

    pub(super) async fn history<T: DeserializeOwned>(&self, path: &str, query: &Query) -> Result<T, Diagnostic> {
        let query =
            serde_urlencoded::to_string(query).map_err(|error| diagnostic(error.to_string(), "change the filters"))?;
        self.get(HISTORY_TIMEOUT, &format!("/api/{path}?{query}")).await
    }

    async fn get<T: DeserializeOwned>(&self, limit: Duration, path: &str) -> Result<T, Diagnostic> {
        let Connection { stream, target, tunnel } = self.connect().await?;
        let host = match self {
            Self::Direct(url) => url.authority(),
            Self::Leader { .. } => "localhost",
        };
        let response = match timeout(limit, send_get(stream, host, path)).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => {
                let kubelet_error = if let Some(tunnel) = tunnel { tunnel.kubelet_error().await } else { None };
                return Err(unreachable(&target, kubelet_error.unwrap_or_else(|| error.to_string())));
            }
            Err(_) => return Err(unreachable(&target, format!("no answer in {} s", limit.as_secs()))),
        };
        let not_a_console = || {
            diagnostic(
                format!("{target} answered {}, but not as Startline's console does", response.status()),
                "use the port of --console-listen, 8081 by default, and the same version of startline as the controller",
            )
        };
        if response.status() == StatusCode::OK {
            return serde_json::from_slice(response.body()).map_err(|_| not_a_console());
        }
        let error = serde_json::from_slice::<Diagnostic>(response.body());
        Err(error.map_or_else(|_| not_a_console(), |error| Diagnostic::new(error.reason, error.message, error.fix)))
    }
}

async fn connect_directly(url: &Url) -> Result<Connection, Diagnostic> {
    let target = url.origin().ascii_serialization();
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
    match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
        Ok(Ok(stream)) => Ok(Connection { stream: Box::new(stream), target, tunnel: None }),
        Ok(Err(error)) => Err(unreachable(&target, error)),
        Err(_) => Err(unreachable(&target, "the connection timed out")),
    }
}

async fn port_forward(cluster: &Cluster, namespace: &str, port: u16) -> Result<Connection, Diagnostic> {
    let leader = cluster.leader(namespace).await.map_err(|error| {
        let fix = match error.code() {
            Some(403) => format!("ask for `get` on leases and `get` and `create` on pods/portforward in {namespace}"),
            _ => "check that `kubectl get leases` works from here, or give --console".to_owned(),
        };
        diagnostic(format!("cannot find the controller in the namespace {namespace}: {error}"), fix)
    })?;
    let leader = leader.filter(|leader| !leader.pod.is_empty()).ok_or_else(|| {
        diagnostic(
            format!("no controller holds the Lease in the namespace {namespace}"),
            "name the controller's namespace with -n, and check that its pods are running",
        )
    })?;
    let target = format!("port {port} of the leader's pod {namespace}/{}", leader.pod);
    let (stream, tunnel) = cluster.forward(namespace, &leader.pod, port).await.map_err(|error| {
        let fix = match error.code() {
            Some(403) => format!("ask for `get` and `create` on pods/portforward in {namespace}"),
            Some(404) => "wait for a new leader; if the controller runs outside the cluster, give --console".to_owned(),
            _ => "check that the pod is running, and that `kubectl port-forward` works from here".to_owned(),
        };
        diagnostic(format!("cannot forward {target}: {error}"), fix)
    })?;
    Ok(Connection { stream: Box::new(stream), target, tunnel: Some(tunnel) })
}

async fn send_get(stream: Box<dyn Stream>, host: &str, path: &str) -> anyhow::Result<Response<Bytes>> {
    let request = Request::get(path).header(header::HOST, host).body(Empty::<Bytes>::new())?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // The task ends once the request is answered or dropped. Its result is ignored, because its failure or its end
    // also fails the request.
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

fn unreachable(target: &str, cause: impl std::fmt::Display) -> Diagnostic {
    diagnostic(
        format!("cannot reach the controller at {target}: {cause}"),
        "check that it is running, and that this is the address of its --console-listen",
    )
}
