//! The home directory that setup runs in, and a fake GitHub that can delay the response containing the App's key.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use startline::fakes::Clock;
use startline::fakes::github::{AppStatus, GitHub};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::fake_browser::{follow_redirect, install};
use crate::harness::{Background, Process, eventually, startline, until};

pub type Files = BTreeMap<String, String>;

pub struct Workstation {
    pub github: GitHub,
    home: TempDir,
    is_delayed: watch::Sender<bool>,
    _server: Option<Background>,
}

impl Workstation {
    pub async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let workstation =
            Self::with_github(&GitHub::new(&format!("http://{}", listener.local_addr().unwrap()), Clock::system(), 1));
        let is_delayed = workstation.is_delayed.subscribe();
        let hold = from_fn(move |request: Request, next: Next| {
            let (has_key, mut is_delayed) = (request.uri().path().ends_with("/conversions"), is_delayed.clone());
            async move {
                let response = next.run(request).await;
                drop(is_delayed.wait_for(|is_delayed| !(has_key && *is_delayed)).await);
                response
            }
        });
        let router = workstation.github.router().layer(hold);
        Self { _server: Some(Background::run(async { axum::serve(listener, router).await.unwrap() })), ..workstation }
    }

    /// Uses a fake GitHub that is already being served.
    pub fn with_github(github: &GitHub) -> Self {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let (home, is_delayed) = (tempfile::tempdir().unwrap(), watch::Sender::new(false));
        Self { github: github.clone(), home, is_delayed, _server: None }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// `startline setup`, writing to a Secret. `scope` is a URL path, such as `acme/shop`.
    pub fn command(&self, scope: &str) -> Command {
        let mut command = startline();
        command.args(["setup", &format!("{}/{scope}", self.github.url()), "--no-browser"]);
        command.env("HOME", self.home.path()).current_dir(self.home.path());
        command
    }

    /// `startline setup`, writing to `credentials/default`.
    pub fn command_to_dir(&self, scope: &str) -> Command {
        let mut command = self.command(scope);
        command.args(["--credentials", "credentials"]);
        command
    }

    pub fn delay_key(&self, is_delayed: bool) {
        self.is_delayed.send_replace(is_delayed);
    }

    /// The App that GitHub made last from a manifest.
    pub async fn app(&self) -> AppStatus {
        eventually("GitHub has issued a key", async || {
            self.github.apps().into_iter().rfind(|app| app.issued_key.is_some())
        })
        .await
    }

    /// Installs the App and waits for setup to succeed. Returns the Helm values that it printed.
    pub async fn finish(&self, mut setup: Process) -> String {
        setup.logs("Waiting for the installation").await;
        let page = setup.logs("/installations/new").await;
        let _tab = follow_redirect(install(page.trim()).await);
        self.values(&mut setup).await
    }

    pub async fn values(&self, setup: &mut Process) -> String {
        assert!(setup.exit().await.success());
        let log = self.output(setup);
        assert_eq!(files_under(&self.path(".local")), [""; 0].map(PathBuf::from), "the journal was not removed");
        log[log.find("# Save this").unwrap()..].to_owned()
    }

    /// Waits for setup to fail, and returns its output.
    pub async fn failure(&self, mut setup: Process) -> String {
        assert!(!setup.exit().await.success());
        self.output(&setup)
    }

    fn output(&self, setup: &Process) -> String {
        let log = setup.log();
        for app in self.github.apps() {
            let mut secrets = app.issued_key.iter().flat_map(|key| key.lines()).chain(app.webhook_secret.as_deref());
            assert!(!secrets.any(|secret| secret.len() > 20 && log.contains(secret)), "a secret was printed");
        }
        log
    }

    /// Reads the credential's files, and asserts that only their owner has access.
    pub fn credential_files(&self) -> Files {
        let dir = self.path("credentials/default");
        assert_eq!(mode(&dir), 0o700);
        let read = |path: PathBuf| {
            assert_eq!(mode(&path), 0o600, "{path:?}");
            (path.file_name().unwrap().to_str().unwrap().to_owned(), fs::read_to_string(&path).unwrap())
        };
        files_under(&dir).into_iter().map(read).collect()
    }

    /// The files under the home directory that contain the App's key.
    pub async fn copies_of_key(&self) -> Vec<PathBuf> {
        let key = self.app().await.issued_key.unwrap();
        let line = key.lines().nth(3).unwrap();
        let mut files = files_under(self.home.path());
        files.retain(|path| fs::read_to_string(path).unwrap().contains(line));
        assert!(files.iter().all(|path| mode(path) == 0o600));
        files
    }

    pub async fn assert_holds_the_key(&self, files: &Files) {
        let app = self.app().await;
        assert!(files["github_app_id"] == app.id && files.get("github_app_private_key") == app.issued_key.as_ref());
    }
}

pub async fn secret(secrets: &Api<Secret>) -> Files {
    until("the Secret exists", async || secrets.get("startline-github").await.is_ok()).await;
    let data = secrets.get("startline-github").await.unwrap().data.unwrap();
    data.into_iter().map(|(name, content)| (name, String::from_utf8(content.0).unwrap())).collect()
}

/// The address that setup asks a person to open.
pub async fn address(setup: &mut Process) -> String {
    setup.logs("/?state=").await.trim().to_owned()
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
