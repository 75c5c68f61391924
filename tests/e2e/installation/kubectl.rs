//! The real `kubectl`, as a user runs it.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::harness::{Account, ControlPlane, startline, tools, until};

/// Gives standard output, or standard error if it failed.
pub async fn kubectl(account: &Account, arguments: &[&str], input: &str) -> Result<String, String> {
    let kubeconfig = account.kubeconfig();
    let mut command = Command::new(tools().unwrap().join("kubectl"));
    command.args(arguments).env_clear().env("HOME", kubeconfig.parent().unwrap()).env("KUBECONFIG", &kubeconfig);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    // If it ends without reading, its own message says why.
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.ok();
    let output = child.wait_with_output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// `startline crd | kubectl apply -f -`, once for each control plane.
pub(super) async fn install_definition(plane: &ControlPlane) {
    static INSTALLED: Mutex<BTreeSet<SocketAddr>> = Mutex::const_new(BTreeSet::new());
    let mut installed = INSTALLED.lock().await;
    if installed.contains(&plane.address()) {
        return;
    }
    let definition = Command::from(startline()).arg("crd").output().await.unwrap().stdout;
    kubectl(plane.admin(), &["apply", "-f", "-"], str::from_utf8(&definition).unwrap()).await.unwrap();
    until("pools are served", async || kubectl(plane.admin(), &["get", "runnerpools"], "").await.is_ok()).await;
    installed.insert(plane.address());
}
