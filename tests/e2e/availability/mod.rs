//! High availability: replicas, several clusters, drains and uninstalling.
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

use crate::harness::{Background, ControlPlane, Identity, Namespace, startline, until};
use crate::test_env::{Serve, TestEnv, controller_rules, kubectl};

/// A duration of `full` seconds with `FULL_TIMES=1`, and otherwise of `short` seconds.
fn seconds(full: u64, short: u64) -> Duration {
    Duration::from_secs(if std::env::var_os("FULL_TIMES").is_some() { full } else { short })
}

/// For a replica whose Lease is meant to expire. If it were any shorter, it could expire early on a busy machine.
fn short_lease(command: &mut Command) -> &mut Command {
    command.env("STARTLINE_LEASE_DURATION", format!("{}s", seconds(15, 9).as_secs()))
}

async fn new_env() -> Option<TestEnv> {
    let env = TestEnv::new().await?;
    env.github.configure(|github| (github.orphan_expiry, github.poll_hold) = (seconds(90, 5), seconds(50, 3)));
    Some(env)
}

/// `serve` as if in a pod with this name. Its Lease is long enough to survive the pauses of a busy machine.
fn replica(env: &TestEnv, pod: &str) -> Command {
    let mut command = env.command();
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

/// The name of the pod that holds the Lease.
async fn leader(env: &TestEnv) -> Option<String> {
    env.namespace.api::<Lease>().get("startline").await.ok()?.metadata.annotations?.remove("startline.dev/pod")
}

async fn state_config_maps(namespace: &Namespace) -> Vec<ConfigMap> {
    namespace.api::<ConfigMap>().list(&ListParams::default().labels("startline.dev/record")).await.unwrap().items
}

/// Acts as a second cluster: another namespace with its own node and ServiceAccount, using the same GitHub.
struct OtherCluster {
    namespace: Namespace,
    service_account: Identity,
    _kubelet: Background,
}

impl OtherCluster {
    async fn beside(env: &TestEnv) -> Self {
        let namespace = ControlPlane::shared().await.unwrap().namespace().await;
        let service_account = namespace.service_account("elsewhere", controller_rules()).await;
        let github = env.github.clone();
        let node = namespace.node(move |configuration| {
            let (github, configuration) = (github.clone(), configuration.to_owned());
            async move { github.run_runner(&configuration).await }.boxed()
        });
        node.set_pod_behavior(PodBehavior { start_delay: Duration::from_millis(200), ..PodBehavior::default() });
        Self { _kubelet: Background::node(&node), namespace, service_account }
    }

    fn replica(&self, env: &TestEnv, pod: &str) -> Command {
        let mut command = replica(env, pod);
        command.env("KUBECONFIG", self.service_account.kubeconfig());
        command
    }

    async fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        let admin = ControlPlane::shared().await.unwrap().admin();
        kubectl(admin, &[&["-n", &self.namespace.name], arguments].concat(), input).await.unwrap()
    }

    async fn apply_pool(&self, env: &TestEnv, name: &str, mut spec: Value) {
        spec["github"]["url"] = format!("{}/acme", env.github.url()).into();
        let pool = json!({"apiVersion": "startline.dev/v1alpha1", "kind": "RunnerPool", "metadata": {"name": name}, "spec": spec});
        self.kubectl(&["apply", "-f", "-"], &pool.to_string()).await;
    }

    /// Waits until the pool's first condition has this reason, and returns its message.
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

/// Runs a command and returns all its output, as `Ok` if it exited 0.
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
fn assert_contains_all(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}
