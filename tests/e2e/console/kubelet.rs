//! A fake of the kubelet's port-forwarding, behind the real API server. It forwards to a local port.

use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Api, PostParams};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};

use crate::harness::{Background, object};
use crate::test_env::TestEnv;

const DATA: u8 = 0;
const ERROR: u8 = 1;

/// Creates a node with one pod, whose port 8081 forwards to `console`, a `HOST:PORT`. Its other ports are closed.
pub async fn serve_pod(env: &TestEnv, pod: &str, console: &str) -> Background {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let name = format!("{}-forwarder", env.namespace.name);
    let node: Node = object(json!({
        "metadata": {"name": name},
        "spec": {"unschedulable": true},
        "status": {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}},
        },
    }));
    Api::all(env.namespace.client.clone()).create(&PostParams::default(), &node).await.unwrap();
    let spec = json!({"nodeName": name, "containers": [{"name": "startline", "image": "startline"}]});
    env.namespace.apply::<Pod>(json!({"metadata": {"name": pod}, "spec": spec})).await;

    let issued = env.ca.issue();
    let certificate = CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(issued.key.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    let (tls, console) = (TlsAcceptor::from(Arc::new(config)), console.to_owned());
    Background::run(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            connections.spawn(forward(tls.clone(), stream, console.clone()));
        }
    })
}

/// Speaks `v4.channel.k8s.io`: each message starts with its channel, and each channel with the port.
#[allow(clippy::result_large_err, reason = "the handshake's callback is the library's type")]
async fn forward(tls: TlsAcceptor, stream: TcpStream, console: String) -> anyhow::Result<()> {
    let mut port = 0_u16;
    let accept = |request: &Request, mut response: Response| {
        port = request.uri().query().unwrap().strip_prefix("port=").unwrap().parse().unwrap();
        response.headers_mut().insert("sec-websocket-protocol", "v4.channel.k8s.io".parse().unwrap());
        Ok(response)
    };
    let mut socket = tokio_tungstenite::accept_hdr_async(tls.accept(stream).await?, accept).await?;
    let frame = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [DATA, ERROR] {
        socket.send(frame(channel, &port.to_le_bytes())).await?;
    }
    if port != 8081 {
        socket.send(frame(ERROR, format!("error forwarding port {port}: connection refused").as_bytes())).await?;
        socket.close(None).await?;
        while socket.next().await.is_some() {}
        return Ok(());
    }
    let (mut pod, mut buffer) = (TcpStream::connect(console).await?, vec![0; 4096]);
    loop {
        tokio::select! {
            message = socket.next() => match message {
                Some(Ok(Message::Binary(bytes))) => pod.write_all(&bytes[1..]).await?,
                _ => return Ok(()),
            },
            read = pod.read(&mut buffer) => match read? {
                0 => return Ok(socket.close(None).await?),
                length => socket.send(frame(DATA, &buffer[..length])).await?,
            },
        }
    }
}
