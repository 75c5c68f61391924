//! The machine that setup runs on, and a GitHub whose one answer with a key can be held up.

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

use super::visitor::{come_back, install};
use crate::harness::{Background, Process, eventually, startline, until};

pub type Files = BTreeMap<String, String>;

pub struct Desk {
    pub github: GitHub,
    home: TempDir,
    is_holding: watch::Sender<bool>,
    _server: Option<Background>,
}

impl Desk {
    pub async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let desk = Self::at(&GitHub::new(&format!("http://{}", listener.local_addr().unwrap()), Clock::system(), 1));
        let is_holding = desk.is_holding.subscribe();
        let hold = from_fn(move |request: Request, next: Next| {
            let (has_key, mut is_holding) = (request.uri().path().ends_with("/conversions"), is_holding.clone());
            async move {
                let response = next.run(request).await;
                drop(is_holding.wait_for(|is_holding| !(has_key && *is_holding)).await);
                response
            }
        });
        let router = desk.github.router().layer(hold);
        Self { _server: Some(Background::run(async { axum::serve(listener, router).await.unwrap() })), ..desk }
    }

    /// With a GitHub that is served already.
    pub fn at(github: &GitHub) -> Self {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let (home, is_holding) = (tempfile::tempdir().unwrap(), watch::Sender::new(false));
        Self { github: github.clone(), home, is_holding, _server: None }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// `scope` is a web path, such as `acme/shop`. It writes a Secret.
    pub fn command(&self, scope: &str) -> Command {
        let mut command = startline();
        command.args(["setup", &format!("{}/{scope}", self.github.url()), "--no-browser"]);
        command.env("HOME", self.home.path()).current_dir(self.home.path());
        command
    }

    /// It writes `credentials/default`.
    pub fn for_folder(&self, scope: &str) -> Command {
        let mut command = self.command(scope);
        command.args(["--credentials", "credentials"]);
        command
    }

    pub fn hold_key(&self, is_holding: bool) {
        self.is_holding.send_replace(is_holding);
    }

    /// The App that GitHub made last from a manifest.
    pub async fn app(&self) -> AppStatus {
        eventually("GitHub has issued a key", async || {
            self.github.apps().into_iter().rfind(|app| app.issued_key.is_some())
        })
        .await
    }

    /// Installs the App, and sees setup to its end. Gives the values that it printed.
    pub async fn finish(&self, mut setup: Process) -> String {
        setup.logs("Waiting for the installation").await;
        let page = setup.logs("/installations/new").await;
        let _tab = come_back(install(page.trim()).await);
        self.values(&mut setup).await
    }

    pub async fn values(&self, setup: &mut Process) -> String {
        assert!(setup.exit().await.success());
        let log = self.output(setup);
        assert_eq!(files_under(&self.path(".local")), [""; 0].map(PathBuf::from), "the journal is left");
        log[log.find("# Save this").unwrap()..].to_owned()
    }

    /// Waits for setup to fail, and gives all that it said.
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

    /// The credential's files, which must be their owner's alone.
    pub fn folder(&self) -> Files {
        let folder = self.path("credentials/default");
        assert_eq!(mode(&folder), 0o700);
        let read = |path: PathBuf| {
            assert_eq!(mode(&path), 0o600, "{path:?}");
            (path.file_name().unwrap().to_str().unwrap().to_owned(), fs::read_to_string(&path).unwrap())
        };
        files_under(&folder).into_iter().map(read).collect()
    }

    /// The files at home that hold the App's key.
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

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
