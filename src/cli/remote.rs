//! Reaching the leader's console: through a port-forward, or at the address given.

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
use url::Url;

use super::kube;
use crate::{
    cluster::{Cluster, Tunnel},
    console::{USUAL_PORT, is_loopback},
    model::{Diagnostic, Reason},
};

/// The controller may itself wait 13 s for GitHub.
const ANSWER_DEADLINE: Duration = Duration::from_secs(20);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const BODY_LIMIT: usize = 16 << 20;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// The console's address, such as http://127.0.0.1:8081 [default: forward a port to the leader's pod]
    #[arg(long, env = "STARTLINE_CONSOLE", value_name = "URL", value_parser = console)]
    console: Option<Url>,

    #[command(flatten)]
    pod: PodArgs,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct PodArgs {
    #[command(flatten)]
    kube: kube::Args,

    /// The console's port in the leader's pod, if --console-listen has moved it
    #[arg(long, value_name = "PORT", default_value_t = USUAL_PORT)]
    console_port: u16,
}

fn console(text: &str) -> Result<Url, &'static str> {
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    let url = url.ok().filter(|url| url.scheme() == "http" && url.username().is_empty() && url.password().is_none());
    url.filter(|url| url.host_str().is_some_and(is_loopback))
        .ok_or("the console speaks plain HTTP on loopback only; give an address such as http://127.0.0.1:8081")
}

pub(super) enum Remote {
    At(Url),
    Leader { cluster: Cluster, namespace: String, port: u16 },
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub(super) struct Connection {
    pub stream: Box<dyn Stream>,
    /// Where it leads, for people to read.
    pub place: String,
    /// The stream lasts only as long as this does.
    pub tunnel: Option<Tunnel>,
}

impl Args {
    pub async fn remote(&self) -> Result<Remote, Diagnostic> {
        match &self.console {
            Some(url) => Ok(Remote::At(url.clone())),
            None => self.pod.remote().await,
        }
    }

    /// The cluster and the namespace, unless --console alone says where the controller is.
    pub async fn installation(&self) -> Result<Option<(Cluster, String)>, Diagnostic> {
        let kube = &self.pod.kube;
        if self.console.is_some() && kube.namespace.is_none() && kube.context.is_none() {
            return Ok(None);
        }
        kube.connect().await.map(Some)
    }
}

impl PodArgs {
    pub async fn remote(&self) -> Result<Remote, Diagnostic> {
        let (cluster, namespace) = self.kube.connect().await?;
        Ok(Remote::Leader { cluster, namespace, port: self.console_port })
    }
}

impl Remote {
    /// Looks for the leader each time, so that a long watch follows a failover.
    pub async fn connect(&self) -> Result<Connection, Diagnostic> {
        match self {
            Self::At(url) => direct(url).await,
            Self::Leader { cluster, namespace, port } => forwarded(cluster, namespace, *port).await,
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Diagnostic> {
        self.get_within(ANSWER_DEADLINE, path).await
    }

    pub async fn get_within<T: DeserializeOwned>(&self, deadline: Duration, path: &str) -> Result<T, Diagnostic> {
        let Connection { stream, place, tunnel } = self.connect().await?;
        let host = match self {
            Self::At(url) => url.authority(),
            Self::Leader { .. } => "localhost",
        };
        let response = match timeout(deadline, exchange(stream, host, path)).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => {
                let complaint = if let Some(tunnel) = tunnel { tunnel.complaint().await } else { None };
                return Err(unreachable(&place, complaint.unwrap_or_else(|| error.to_string())));
            }
            Err(_) => return Err(unreachable(&place, format!("no answer in {} s", deadline.as_secs()))),
        };
        let foreign = || {
            diagnostic(
                format!("{place} answered {}, but not as Startline's console does", response.status()),
                "use the port of --console-listen, 8081 by default, and the same version of startline as the controller",
            )
        };
        if response.status() == StatusCode::OK {
            return serde_json::from_slice(response.body()).map_err(|_| foreign());
        }
        let refusal = serde_json::from_slice::<Diagnostic>(response.body());
        Err(refusal.map_or_else(|_| foreign(), |said| Diagnostic::new(said.reason, said.message, said.fix)))
    }
}

async fn direct(url: &Url) -> Result<Connection, Diagnostic> {
    let place = url.origin().ascii_serialization();
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
    match timeout(CONNECT_DEADLINE, TcpStream::connect(address)).await {
        Ok(Ok(stream)) => Ok(Connection { stream: Box::new(stream), place, tunnel: None }),
        Ok(Err(error)) => Err(unreachable(&place, error)),
        Err(_) => Err(unreachable(&place, "the connection timed out")),
    }
}

async fn forwarded(cluster: &Cluster, namespace: &str, port: u16) -> Result<Connection, Diagnostic> {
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
    let place = format!("port {port} of the leader's pod {namespace}/{}", leader.pod);
    let (stream, tunnel) = cluster.forward(namespace, &leader.pod, port).await.map_err(|error| {
        let fix = match error.code() {
            Some(403) => format!("ask for `get` and `create` on pods/portforward in {namespace}"),
            Some(404) => "wait for a new leader; if the controller runs outside the cluster, give --console".to_owned(),
            _ => "check that the pod is running, and that `kubectl port-forward` works from here".to_owned(),
        };
        diagnostic(format!("cannot forward {place}: {error}"), fix)
    })?;
    Ok(Connection { stream: Box::new(stream), place, tunnel: Some(tunnel) })
}

async fn exchange(stream: Box<dyn Stream>, host: &str, path: &str) -> anyhow::Result<Response<Bytes>> {
    let request = Request::get(path).header(header::HOST, host).body(Empty::<Bytes>::new())?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let answer = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, BODY_LIMIT).collect().await.map_err(anyhow::Error::from_boxed)?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    // The connection's failure, or its end, reaches the answer too.
    let drive = async {
        connection.await.ok();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        answer = answer => answer,
        never = drive => never,
    }
}

fn unreachable(place: &str, cause: impl std::fmt::Display) -> Diagnostic {
    diagnostic(
        format!("cannot reach the controller at {place}: {cause}"),
        "check that it is running, and that this is the address of its --console-listen",
    )
}

fn diagnostic(message: impl AsRef<str>, fix: impl AsRef<str>) -> Diagnostic {
    Diagnostic::new(Reason::Unknown, message, fix)
}
