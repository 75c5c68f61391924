//! The real `kubectl`, as a user runs it.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::harness::{ControlPlane, Identity, startline, tools, until};

/// Returns standard output, or standard error if it failed.
pub async fn kubectl(account: &Identity, arguments: &[&str], input: &str) -> Result<String, String> {
    let kubeconfig = account.kubeconfig();
    let mut command = Command::new(tools().unwrap().join("kubectl"));
    command.args(arguments).env_clear().env("HOME", kubeconfig.parent().unwrap()).env("KUBECONFIG", &kubeconfig);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    // Ignore a broken pipe: if kubectl exits without reading, its own error says why.
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.ok();
    let output = child.wait_with_output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// `startline crd | kubectl apply -f -`, once for each control plane.
pub(super) async fn install_crd(plane: &ControlPlane) {
    static INSTALLED: Mutex<BTreeSet<SocketAddr>> = Mutex::const_new(BTreeSet::new());
    let mut installed = INSTALLED.lock().await;
    if installed.contains(&plane.address()) {
        return;
    }
    let crd = Command::from(startline()).arg("crd").output().await.unwrap().stdout;
    kubectl(plane.admin(), &["apply", "-f", "-"], str::from_utf8(&crd).unwrap()).await.unwrap();
    until("pools are served", async || kubectl(plane.admin(), &["get", "runnerpools"], "").await.is_ok()).await;
    installed.insert(plane.address());
}
