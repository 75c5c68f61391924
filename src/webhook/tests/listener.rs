use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, routing::post};
use http::StatusCode;
use rcgen::{CertifiedKey, KeyPair};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::Semaphore,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use crate::webhook::{Listener, Tls};

const TEST_TIMEOUT: Duration = Duration::from_secs(30);

struct Server {
    address: SocketAddr,
    stop: CancellationToken,
    task: JoinHandle<()>,
    /// `/slow` adds a permit to the first semaphore, and responds once it gets one from the second.
    slow: Arc<(Semaphore, Semaphore)>,
}

fn bind(tls: Option<&Tls>) -> Result<Listener, String> {
    Listener::bind(([127, 0, 0, 1], 0).into(), tls.cloned()).map_err(|diagnostic| diagnostic.to_string())
}

fn start(listener: Listener) -> Server {
    let slow = Arc::new((Semaphore::new(0), Semaphore::new(0)));
    let gates = slow.clone();
    let router = Router::new()
        .route("/", post(async |_: String| "done"))
        .route("/refuse", post(async || StatusCode::PAYLOAD_TOO_LARGE))
        .route(
            "/slow",
            post(async move |_: String| {
                gates.0.add_permits(1);
                gates.1.acquire().await.map(|_| "done").unwrap()
            }),
        );
    let stop = CancellationToken::new();
    Server { address: listener.local_addr(), task: tokio::spawn(listener.serve(router, stop.clone())), stop, slow }
}

impl Server {
    async fn connect(&self) -> TcpStream {
        TcpStream::connect(self.address).await.unwrap()
    }

    async fn hold_a_request(&self) -> JoinHandle<String> {
        let response = tokio::spawn(send_request(self.connect().await, "/slow", 2));
        self.slow.0.acquire().await.unwrap().forget();
        response
    }

    async fn presents(&self, identity: &CertifiedKey<KeyPair>) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(identity.cert.der().clone()).unwrap();
        let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
        match connector.connect("localhost".try_into().unwrap(), self.connect().await).await {
            Ok(stream) => send_request(stream, "/", 2).await.ends_with("done"),
            Err(_) => false,
        }
    }
}

/// Writes the whole request before it reads, as simple clients do.
async fn send_request(mut stream: impl AsyncRead + AsyncWrite + Unpin, path: &str, length: usize) -> String {
    let head = format!("POST {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(&[head.into_bytes(), vec![b'x'; length]].concat()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

fn identity() -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap()
}

fn files(dir: &tempfile::TempDir, cert: &str, key: &str) -> Tls {
    let tls = Tls { cert: dir.path().join("tls.crt"), key: dir.path().join("tls.key") };
    std::fs::write(&tls.cert, cert).unwrap();
    std::fs::write(&tls.key, key).unwrap();
    tls
}

#[tokio::test]
async fn a_port_in_use_and_each_bad_file_get_one_clear_message() {
    let taken = bind(None).unwrap();
    let diagnostic = Listener::bind(taken.local_addr(), None).err().unwrap();
    assert!(diagnostic.message.contains(&taken.local_addr().to_string()) && diagnostic.fix.contains("uses this port"));

    let (dir, ours) = (tempfile::tempdir().unwrap(), identity());
    let (cert, key) = (ours.cert.pem(), ours.signing_key.serialize_pem());
    for (cert, key, expected) in [
        (&key[..], &cert[..], "tls.crt contains no complete certificate"),
        (&cert[..100], &key[..], "tls.crt contains no complete certificate"),
        (&cert[..], &key[..100], "tls.key contains no complete, unencrypted private key"),
        (&cert[..], &identity().signing_key.serialize_pem()[..], "tls.key is not the key of"),
    ] {
        let message = bind(Some(&files(&dir, cert, key))).err().unwrap();
        assert!(message.contains(expected), "{message}");
    }
    let from_windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let tls = files(&dir, &from_windows(&cert), &from_windows(&key));
    assert!(bind(Some(&tls)).is_ok());
    std::fs::remove_file(&tls.key).unwrap();
    assert!(bind(Some(&tls)).err().unwrap().contains("cannot read"));
}

#[tokio::test]
async fn a_new_certificate_is_served_within_ten_seconds_and_a_mismatched_pair_keeps_the_old() {
    let ten_seconds_pass = async || {
        tokio::time::pause();
        sleep(Duration::from_secs(10)).await;
        tokio::time::resume();
    };
    let (dir, old, new) = (tempfile::tempdir().unwrap(), identity(), identity());
    let server = start(bind(Some(&files(&dir, &old.cert.pem(), &old.signing_key.serialize_pem()))).unwrap());
    assert!(server.presents(&old).await);

    files(&dir, &new.cert.pem(), &old.signing_key.serialize_pem());
    ten_seconds_pass().await;
    assert!(server.presents(&old).await);

    files(&dir, &new.cert.pem(), &new.signing_key.serialize_pem());
    ten_seconds_pass().await;
    assert!(server.presents(&new).await);
}

#[tokio::test]
async fn a_full_listener_drops_a_stalled_client_for_a_new_one_and_keeps_in_flight_requests() {
    let mut listener = bind(None).unwrap();
    listener.max_connections = 2;
    let server = start(listener);
    let held = server.hold_a_request().await;
    let mut stalled = server.connect().await;
    stalled.write_all(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nx").await.unwrap();

    assert!(timeout(TEST_TIMEOUT, send_request(server.connect().await, "/", 2)).await.unwrap().ends_with("done"));
    assert_eq!(timeout(TEST_TIMEOUT, stalled.read(&mut [0])).await.unwrap().unwrap_or(0), 0);
    server.slow.1.add_permits(1);
    assert!(held.await.unwrap().ends_with("done"));
}

#[tokio::test]
async fn a_client_that_never_finishes_its_handshake_or_headers_is_dropped() {
    let (dir, identity) = (tempfile::tempdir().unwrap(), identity());
    let tls = files(&dir, &identity.cert.pem(), &identity.signing_key.serialize_pem());
    for tls in [None, Some(&tls)] {
        let server = start(bind(tls).unwrap());
        let mut silent = server.connect().await;
        // Connections are accepted in order, so once this one is rejected the silent one's timeout has started.
        let mut later = server.connect().await;
        later.write_all(b"\0\0\0\0\0\r\n\r\n").await.unwrap();
        let _ = later.read_to_end(&mut Vec::new()).await;

        tokio::time::pause();
        sleep(Duration::from_secs(11)).await;
        tokio::time::resume();
        assert_eq!(timeout(TEST_TIMEOUT, silent.read(&mut [0])).await.unwrap().unwrap_or(0), 0);
    }
}

#[tokio::test]
async fn a_client_that_is_still_sending_gets_to_read_its_refusal() {
    let server = start(bind(None).unwrap());
    assert!(send_request(server.connect().await, "/refuse", 26 << 20).await.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn headers_have_a_limit() {
    let server = start(bind(None).unwrap());
    for (length, status) in [(15_000, "200"), (40_000, "431")] {
        let mut stream = server.connect().await;
        let request = format!("POST / HTTP/1.1\r\nHost: x\r\nX-Filler: {}\r\n\r\n", "a".repeat(length));
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = [0; 12];
        stream.read_exact(&mut response).await.unwrap();
        assert_eq!(str::from_utf8(&response).unwrap(), format!("HTTP/1.1 {status}"));
    }
}

#[tokio::test]
async fn stopping_lets_an_in_flight_request_finish() {
    let server = start(bind(None).unwrap());
    let mut idle = server.connect().await;
    let held = server.hold_a_request().await;
    server.stop.cancel();
    assert_eq!(idle.read(&mut [0]).await.unwrap_or(0), 0);

    server.slow.1.add_permits(1);
    assert!(held.await.unwrap().ends_with("done"));
    timeout(TEST_TIMEOUT, server.task).await.unwrap().unwrap();
}
