//! A raw HTTP/1.1 client, so that requests are cheap to send and can be left unfinished at any byte.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use rustls::client::Resumption;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use sha2::Sha256;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::test_env::{TestCa, WEBHOOK_SECRET};

/// GitHub's timeout for a delivery.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Roughly the size of a real `workflow_job` delivery.
pub const USUAL_SIZE: usize = 8 << 10;

#[derive(Clone)]
pub struct Endpoint {
    address: SocketAddr,
    tls: Option<TlsConnector>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Connection(BufReader<Box<dyn Stream>>);

pub struct RawResponse {
    pub status: u16,
    pub text: String,
    closes: bool,
}

impl Endpoint {
    pub fn new(url: &str, ca: &TestCa) -> Self {
        let url: url::Url = url.parse().unwrap();
        let address: SocketAddr = url.authority().parse().unwrap();
        assert!(address.ip().is_loopback());
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.pem().as_bytes()).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let mut config =
            builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
        // Without resumption, every connection costs the server a full handshake.
        config.resumption = Resumption::disabled();
        Self { address, tls: (url.scheme() == "https").then(|| Arc::new(config).into()) }
    }

    pub fn name(&self) -> &'static str {
        if self.tls.is_some() { "TLS" } else { "HTTP" }
    }

    /// Opens a TCP connection, without a TLS handshake.
    pub async fn dial(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub async fn connect(&self) -> io::Result<Connection> {
        let stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => Box::new(tls.connect(self.address.ip().into(), self.dial().await?).await?),
            None => Box::new(self.dial().await?),
        };
        Ok(Connection(BufReader::with_capacity(512, stream)))
    }

    /// Sends a request on the connection in `kept`, or a new one, and stores it there if it stays open. Never retries.
    pub async fn request(&self, kept: &mut Option<Connection>, request: &[u8]) -> io::Result<RawResponse> {
        let exchange = async {
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            connection.send(request).await?;
            let response = connection.read_response().await?;
            *kept = (!response.closes).then_some(connection);
            Ok(response)
        };
        timeout(TIMEOUT, exchange).await?
    }
}

impl Connection {
    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await?;
        self.0.flush().await
    }

    pub async fn read_response(&mut self) -> io::Result<RawResponse> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
        let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body).await?;
        Ok(RawResponse {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            text: String::from_utf8_lossy(&body).trim().into(),
            closes: header("connection: ") == Some("close"),
        })
    }
}

/// A delivery's request line and headers. `extra_headers` must be whole lines.
pub fn head(length: usize, signature: &[u8], extra_headers: &str) -> Vec<u8> {
    let (guid, signature) = (fastrand::u128(..), hex::encode(signature));
    format!(
        "POST /webhook HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\
         X-GitHub-Event: workflow_job\r\nX-GitHub-Delivery: {guid:x}\r\nX-Hub-Signature-256: sha256={signature}\r\n\
         {extra_headers}\r\n"
    )
    .into()
}

pub fn digest(body: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(WEBHOOK_SECRET.as_bytes()).unwrap().chain_update(body)
}

pub fn signed(body: &[u8]) -> Vec<u8> {
    [&head(body.len(), &digest(body).finalize().into_bytes(), ""), body].concat()
}

/// Generates `queued` deliveries that differ only in the job id.
pub struct JobDeliveries {
    before_id: String,
    after_id: String,
}

impl JobDeliveries {
    /// Uses the fixture delivery with `fields` set in its job, padded with repository links to `size` bytes.
    pub fn like(fields: Value, size: usize) -> Self {
        let mut body: Value = serde_json::from_str(include_str!("../../fixtures/deliveries/queued.json")).unwrap();
        body["workflow_job"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        body["workflow_job"]["id"] = json!("THE ID");
        for number in 0.. {
            if body.to_string().len() >= size {
                break;
            }
            body["repository"][format!("link_{number}_url")] = json!("https://github.example/repos/acme/shop{/part}");
        }
        let text = body.to_string();
        let (before_id, after_id) = text.split_once("\"THE ID\"").unwrap();
        Self { before_id: before_id.into(), after_id: after_id.into() }
    }

    pub fn next(&self) -> Vec<u8> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(90_000_000_000);
        signed(format!("{}{}{}", self.before_id, NEXT_ID.fetch_add(1, Ordering::Relaxed), self.after_id).as_bytes())
    }
}

/// Runs `work` on its own thread and runtime, so that its timings exclude waits behind the benchmark's other tasks. Any
/// tasks that it spawns are dropped when it ends.
pub fn on_own_thread<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> impl Future<Output = T> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let thread = tokio::task::spawn_blocking(move || runtime().block_on(work));
    async { thread.await.unwrap() }
}
