//! `startline replay`, as a user runs it.

mod controller;
mod files;
mod smee;

use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::routing::post;
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, StatusCode};
use sha2::Sha256;
use tempfile::TempDir;

use crate::harness::{Background, Process, startline};

const SECRET: &str = "secret-of-the-replay-tests";

/// Runs in the `fixtures` directory, so that fixtures have short paths.
fn replay(arguments: &[&str]) -> Command {
    let mut command = startline();
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures")).arg("replay").args(arguments);
    command
}

/// The exit code and the output.
async fn outcome(command: &mut Command) -> (i32, String) {
    let mut process = Process::start(command);
    (process.exit().await.code().unwrap(), process.log())
}

fn signature(secret: &str, body: &str) -> String {
    let digest = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(body).finalize();
    format!("sha256={}", hex::encode(digest.into_bytes()))
}

/// A webhook receiver that checks signatures against [`SECRET`] and records every request.
struct FakeReceiver {
    url: String,
    requests: Arc<Mutex<Vec<(HeaderMap, String)>>>,
    dir: TempDir,
    _server: Background,
}

impl FakeReceiver {
    async fn open() -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let kept = requests.clone();
        let receive = move |headers: HeaderMap, body: String| async move {
            let is_signed = headers.get("x-hub-signature-256").is_some_and(|it| *it == signature(SECRET, &body));
            kept.lock().unwrap().push((headers, body));
            if is_signed { (StatusCode::ACCEPTED, "accepted\n") } else { (StatusCode::UNAUTHORIZED, "\x1b[2Jwrong\n") }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/webhook", listener.local_addr().unwrap());
        let router = Router::new().route("/webhook", post(receive));
        let server = Background::run(async { axum::serve(listener, router).await.unwrap() });
        Self { url, requests, dir: tempfile::tempdir().unwrap(), _server: server }
    }

    fn requests(&self) -> Vec<(HeaderMap, String)> {
        self.requests.lock().unwrap().clone()
    }

    /// Writes a file, and returns its path.
    fn file(&self, name: &str, content: &str) -> String {
        let path = self.dir.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.to_str().unwrap().into()
    }

    /// Replays to this receiver, with its secret.
    fn replay(&self, arguments: &[&str]) -> Command {
        let mut command = replay(arguments);
        command.args(["--to", &self.url, "--secret-file", &self.file("secret", &format!("{SECRET}\nolder\n"))]);
        command
    }
}

/// A loopback port that refuses connections for as long as the socket is kept.
fn closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}
