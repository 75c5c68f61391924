//! Staying up: replicas, several clusters, drains and uninstalling.
//!
//! Leases, outages and GitHub's session expiry are cut to seconds. With `FULL_TIMES=1` they have their real lengths,
//! and `--nocapture` shows what was measured.

mod cleanup;
mod clusters;
mod drain;
mod namespaces;
mod replicas;
pub mod traffic;

use std::process::{Command, Stdio};
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use rustix::process::Signal;
use serde_json::{Value, json};
use startline::fakes::node::PodBehavior;
use tokio::io::AsyncWriteExt;

use crate::harness::{Account, Background, ControlPlane, Namespace, startline, until};
use crate::installation::{Installation, Serve, kubectl, rules};

/// The first outside CI, the second in it.
fn seconds(full: u64, short: u64) -> Duration {
    Duration::from_secs(if std::env::var_os("FULL_TIMES").is_some() { full } else { short })
}

/// For a replica whose Lease is meant to run out. Any shorter, and a loaded machine would see to that too early.
fn short_lease(command: &mut Command) -> &mut Command {
    command.env("STARTLINE_LEASE_DURATION", format!("{}s", seconds(15, 9).as_secs()))
}

async fn installation() -> Option<Installation> {
    let site = Installation::new().await?;
    site.github.switch(|github| (github.orphan_expiry, github.poll_hold) = (seconds(90, 5), seconds(50, 3)));
    Some(site)
}

/// `serve` in a pod of this name. Its Lease outlasts any stall of a loaded machine.
fn replica(site: &Installation, pod: &str) -> Command {
    let mut command = site.command();
    command.env("HOSTNAME", pod).env("STARTLINE_LEASE_DURATION", format!("{}s", seconds(15, 45).as_secs()));
    command
}

async fn start_ready(command: &mut Command) -> Serve {
    let serve = Serve::start(command).await;
    until("the replica is ready", async || serve.ops("/readyz").await.0.is_success()).await;
    serve
}

async fn stop(serve: &mut Serve) {
    serve.signal(Signal::TERM);
    assert!(serve.exit().await.success());
}

/// The pod that the Lease names.
async fn leader(site: &Installation) -> Option<String> {
    site.namespace.api::<Lease>().get("startline").await.ok()?.metadata.annotations?.remove("startline.dev/pod")
}

async fn records(namespace: &Namespace) -> Vec<ConfigMap> {
    namespace.api::<ConfigMap>().list(&ListParams::default().labels("startline.dev/record")).await.unwrap().items
}

/// Another namespace with its own node and account, and the same GitHub. To a controller it is another cluster.
struct Elsewhere {
    namespace: Namespace,
    account: Account,
    _kubelet: Background,
}

impl Elsewhere {
    async fn beside(site: &Installation) -> Self {
        let namespace = ControlPlane::shared().await.unwrap().namespace().await;
        let account = namespace.service_account("elsewhere", rules()).await;
        let github = site.github.clone();
        let node = namespace.node(move |configuration| {
            let (github, configuration) = (github.clone(), configuration.to_owned());
            async move { github.run_runner(&configuration).await }.boxed()
        });
        node.set_pod_behavior(PodBehavior { start_delay: Duration::from_millis(200), ..PodBehavior::default() });
        Self { _kubelet: Background::node(&node), namespace, account }
    }

    fn replica(&self, site: &Installation, pod: &str) -> Command {
        let mut command = replica(site, pod);
        command.env("KUBECONFIG", self.account.kubeconfig());
        command
    }

    async fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        let admin = ControlPlane::shared().await.unwrap().admin();
        kubectl(admin, &[&["-n", &self.namespace.name], arguments].concat(), input).await.unwrap()
    }

    async fn apply_pool(&self, site: &Installation, name: &str, mut spec: Value) {
        spec["github"]["url"] = format!("{}/acme", site.github.url()).into();
        let pool = json!({"apiVersion": "startline.dev/v1alpha1", "kind": "RunnerPool", "metadata": {"name": name}, "spec": spec});
        self.kubectl(&["apply", "-f", "-"], &pool.to_string()).await;
    }

    /// Gives the condition's message.
    async fn until_reason(&self, pool: &str, reason: &str) -> String {
        let wanted = format!("--for=jsonpath={{.status.conditions[0].reason}}={reason}");
        let message = "-o=jsonpath={.status.conditions[0].message}";
        self.kubectl(&["wait", &format!("runnerpool/{pool}"), &wanted, "--timeout=90s", message], "").await
    }
}

/// A command as an administrator runs it, with `-n`.
async fn command(namespace: &Namespace, arguments: &[&str]) -> Command {
    let mut command = startline();
    let admin = ControlPlane::shared().await.unwrap().admin();
    command.args(arguments).args(["-n", &namespace.name]).env("KUBECONFIG", admin.kubeconfig());
    command
}

/// All that it printed: `Ok` if it ended 0.
async fn run(namespace: &Namespace, arguments: &[&str], input: &str) -> Result<String, String> {
    let mut command = tokio::process::Command::from(command(namespace, arguments).await);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.ok();
    let output = child.wait_with_output().await.unwrap();
    let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
    println!("$ startline {}\n{text}", arguments.join(" "));
    if output.status.success() { Ok(text) } else { Err(text) }
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}
