//! The baseline: a separate process that only checks signatures, using the same HTTP, TLS and HMAC crates as Startline.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use hmac::Mac;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpSocket;
use tokio_rustls::TlsAcceptor;

use crate::client::{Endpoint, digest};
use crate::controller::Usage;
use crate::harness::Process;
use crate::test_env::TestEnv;

/// Hidden flags with which the benchmark runs itself as the baseline server.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[arg(long, hide = true)]
    baseline: bool,

    /// The directory of `tls.crt` and `tls.key`
    #[arg(long, hide = true)]
    baseline_tls: Option<PathBuf>,
}

pub struct Baseline {
    pub port: Endpoint,
    pub usage: Usage,
    _process: Process,
}

impl Baseline {
    pub async fn start(env: &TestEnv, https: bool) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--bench", "--baseline"]);
        if https {
            command.arg("--baseline-tls").arg(env.path(""));
        }
        let mut process = Process::start(&mut command);
        let url = process.logs("://").await;
        Self { port: Endpoint::new(&url, &env.ca), usage: Usage::of(process.id()), _process: process }
    }
}

impl Args {
    /// In the baseline's process, serves forever. Otherwise returns at once.
    pub async fn serve_if_asked(&self) {
        if !self.baseline {
            return;
        }
        let tls = self.baseline_tls.as_deref().map(acceptor);
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let listener = socket.listen(4096).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        println!("{scheme}://{}", listener.local_addr().unwrap());
        loop {
            let (Ok((stream, _)), tls) = (listener.accept().await, tls.clone()) else { continue };
            stream.set_nodelay(true).ok();
            tokio::spawn(async move {
                match tls {
                    Some(tls) => serve_http(tls.accept(stream).await.ok()?).await,
                    None => serve_http(stream).await,
                }
            });
        }
    }
}

fn acceptor(dir: &Path) -> TlsAcceptor {
    let chain = vec![CertificateDer::from_pem_file(dir.join("tls.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(dir.join("tls.key")).unwrap();
    let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    Arc::new(
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    )
    .into()
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
    http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(check_signature)).await.ok()
}

async fn check_signature(request: Request<Incoming>) -> hyper::Result<Response<String>> {
    let header = request.headers().get("x-hub-signature-256");
    let claimed = header.and_then(|value| hex::decode(value.as_bytes().strip_prefix(b"sha256=")?).ok());
    let body = request.into_body().collect().await?.to_bytes();
    let is_signed = claimed.is_some_and(|claimed| digest(&body).verify_slice(&claimed).is_ok());
    let status = if is_signed { StatusCode::ACCEPTED } else { StatusCode::UNAUTHORIZED };
    Ok(Response::builder().status(status).body(String::new()).unwrap())
}
