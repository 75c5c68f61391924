//! Startline as a user installs it: the built binary, a real control plane, and the GitHub stand-in on a real port.
//!
//! ```ignore
//! let Some(site) = Installation::new().await else { return };
//! let serve = site.serve().await;
//! site.deliver_to(&serve);
//! site.apply_pool("linux", json!({"maxRunners": 2})).await;
//! site.until_ready("linux").await;
//! site.until_succeeded(&site.queue(3, job("linux"))).await;
//! site.assert_nothing_left().await;
//! ```

mod authority;
mod jobs;
mod kubectl;
mod pools;
mod serve;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

pub use authority::Authority;
use futures::FutureExt;
pub use jobs::job;
pub use kubectl::kubectl;
use serde_json::Value;
pub use serve::Serve;
use startline::fakes::Clock;
use startline::fakes::github::{AppKey, GitHub, Hook, Server};
use startline::fakes::node::{Node, PodBehavior};
use tempfile::TempDir;

use crate::harness::{Account, Background, ControlPlane, Namespace, startline};

pub const TOKEN: &str = "ghp_tokenOfTheEndToEndTests";
pub const APP_ID: &str = "4711";
pub const WEBHOOK_SECRET: &str = "secret-of-the-end-to-end-tests";

#[derive(Clone, Copy)]
pub struct Setup {
    pub login: Login,
    /// Where pools register and the App is installed, as a web path.
    pub scope: &'static str,
    /// Both GitHub and the receiver then use certificates of [`Installation::authority`].
    pub https: bool,
}

#[derive(Clone, Copy)]
pub enum Login {
    Token,
    AppPkcs1,
    AppPkcs8,
}

impl Default for Setup {
    fn default() -> Self {
        Self { login: Login::Token, scope: "acme", https: false }
    }
}

pub struct Installation {
    pub namespace: Namespace,
    /// The controller's own, with the rules of `fixtures/role.yaml`.
    pub account: Account,
    pub github: GitHub,
    pub node: Node,
    pub authority: Authority,
    admin: Account,
    setup: Setup,
    folder: TempDir,
    hook: Mutex<Option<u64>>,
    _github_server: Server,
    _kubelet: Option<Background>,
}

impl Installation {
    /// In a new namespace of the shared control plane. `None` means that the test was skipped.
    pub async fn new() -> Option<Self> {
        Self::with(Setup::default()).await
    }

    pub async fn with(setup: Setup) -> Option<Self> {
        Some(Self::on(ControlPlane::shared().await?, setup).await)
    }

    pub async fn on(plane: &ControlPlane, setup: Setup) -> Self {
        // The library's own choice is made only by its `run`.
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        kubectl::install_definition(plane).await;
        let namespace = plane.namespace().await;
        let account = namespace.service_account("startline", rules()).await;

        let authority = Authority::new();
        let github = GitHub::new("http://127.0.0.1", Clock::system(), 1);
        // Beside the API server, where a real node's pods can reach it.
        let listener = std::net::TcpListener::bind((plane.address().ip(), 0)).unwrap();
        let github_server = github.serve_on(listener, setup.https.then(|| authority.issue())).await.unwrap();
        let runners = github.clone();
        let node = namespace.node(move |configuration| {
            let (github, configuration) = (runners.clone(), configuration.to_owned());
            async move { github.run_runner(&configuration).await }.boxed()
        });
        node.set_pod_behavior(PodBehavior { start_delay: Duration::from_millis(200), ..PodBehavior::default() });

        let installation = Self {
            _kubelet: (!plane.has_real_node()).then(|| Background::node(&node)),
            _github_server: github_server,
            admin: plane.admin().clone(),
            folder: tempfile::tempdir().unwrap(),
            hook: Mutex::default(),
            namespace,
            account,
            github,
            node,
            authority,
            setup,
        };
        installation.write_first_files();
        installation
    }

    fn write_first_files(&self) {
        self.write_credential("github_url", &self.github.url());
        self.write_credential("webhook_secret", WEBHOOK_SECRET);
        match self.setup.login {
            Login::Token => {
                self.github.add_token(TOKEN);
                self.write_credential("github_token", TOKEN);
            }
            Login::AppPkcs1 => self.install_app(&AppKey::shared().pkcs1),
            Login::AppPkcs8 => self.install_app(&AppKey::shared().pkcs8),
        }
        if self.setup.https {
            self.write("ca.crt", &self.authority.pem());
            self.write_certificate(&self.authority);
        }
    }

    fn install_app(&self, private_key: &str) {
        self.github.add_app_key(APP_ID, AppKey::shared());
        self.github.install_app(APP_ID, self.setup.scope);
        self.write_credential("github_app_id", APP_ID);
        self.write_credential("github_app_private_key", private_key);
    }

    /// A path in the installation's folder, whose `credentials` is the controller's `--credentials`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a file at one stroke, as the kubelet does.
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let (draft, path) = (self.path("draft"), self.path(name));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&draft, content).unwrap();
        std::fs::rename(&draft, &path).unwrap();
        path
    }

    /// Writes a file of the credential `default`.
    pub fn write_credential(&self, file: &str, content: &str) {
        self.write(&format!("credentials/default/{file}"), content);
    }

    /// Gives the receiver a new certificate and key.
    pub fn write_certificate(&self, authority: &Authority) {
        let issued = authority.issue();
        self.write("tls.crt", &issued.certificate);
        self.write("tls.key", &issued.key);
    }

    /// `startline serve`, set up by environment alone, so that a test's own flags win.
    pub fn command(&self) -> Command {
        let mut command = startline();
        command.arg("serve").env("KUBECONFIG", self.account.kubeconfig());
        command.env("STARTLINE_CREDENTIALS", self.path("credentials")).env("STARTLINE_LOG_FORMAT", "json");
        for listener in ["STARTLINE_LISTEN", "STARTLINE_OPS_LISTEN", "STARTLINE_CONSOLE_LISTEN"] {
            command.env(listener, "127.0.0.1:0");
        }
        if self.setup.https {
            command.env("STARTLINE_CA_FILE", self.path("ca.crt"));
            command.env("STARTLINE_TLS_CERT", self.path("tls.crt")).env("STARTLINE_TLS_KEY", self.path("tls.key"));
        }
        command
    }

    /// Starts one more controller. For other flags, pass [`Self::command`] to [`Serve::start`].
    pub async fn serve(&self) -> Serve {
        Serve::start(&mut self.command()).await
    }

    /// A runner counts as idle only once an audit has seen it online, so tests that wait for one use this.
    pub async fn serve_auditing_often(&self) -> Serve {
        Serve::start(self.command().args(["--repair-interval", "1s"])).await
    }

    /// Points GitHub's one webhook at this controller. Until the first call there is none.
    pub fn deliver_to(&self, serve: &Serve) {
        let hook = Hook::url(&serve.address("webhook"), WEBHOOK_SECRET, Some(&self.authority.pem())).unwrap();
        if let Some(previous) = self.hook.lock().unwrap().replace(self.github.add_hook(hook)) {
            self.github.remove_hook(previous);
        }
    }

    /// A controller that hears webhooks, with one pool `linux` that is ready.
    pub async fn serve_linux(&self, spec: Value) -> Serve {
        let serve = self.serve().await;
        self.deliver_to(&serve);
        self.apply_pool("linux", spec).await;
        self.until_ready("linux").await;
        serve
    }
}

/// The rules of `fixtures/role.yaml`.
pub fn rules() -> Value {
    serde_saphyr::from_str::<Value>(&fixture("role.yaml")).unwrap()["rules"].take()
}

pub fn fixture(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)).unwrap()
}
