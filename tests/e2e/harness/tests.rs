//! Tests of the harness itself.

use std::process::Command;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{Api, ListParams};
use rustix::process::Signal;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{ControlPlane, Process, TcpProxy, startline, tools, until};

#[tokio::test]
async fn a_service_account_may_do_only_what_its_rules_allow() {
    let Some(plane) = ControlPlane::shared().await else { return };
    let namespace = plane.namespace().await;
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]);
    let account = namespace.service_account("reader", rules).await;

    let kubectl = |resource| {
        let mut command = Command::new(tools().unwrap().join("kubectl"));
        let kubeconfig = account.kubeconfig();
        command.env_clear().env("HOME", kubeconfig.parent().unwrap()).env("KUBECONFIG", &kubeconfig);
        Process::start(command.args(["get", resource]))
    };
    kubectl("pods").logs(&format!("No resources found in {}", namespace.name)).await;
    kubectl("secrets").logs("secrets is forbidden").await;
}

#[tokio::test]
async fn a_tcp_proxy_cuts_off_only_its_own_client() {
    let Some(plane) = ControlPlane::shared().await else { return };
    let proxy = TcpProxy::to(plane.address()).await;
    let relayed = Api::<Pod>::default_namespaced(plane.admin().through(&proxy).client().await);
    let direct = Api::<Secret>::default_namespaced(plane.admin().client().await);
    let all = ListParams::default();
    relayed.list(&all).await.unwrap();

    proxy.cut();
    relayed.list(&all).await.unwrap_err();
    direct.list(&all).await.unwrap();

    proxy.stall();
    let mut held = Box::pin(relayed.list(&all));
    timeout(Duration::from_millis(300), &mut held).await.expect_err("a stalled proxy forwarded a response");
    proxy.restore();
    held.await.unwrap();
}

#[tokio::test]
async fn a_signal_reaches_the_program_and_its_exit_code_comes_back() {
    let script = "trap 'echo stopping >&2; exit 3' TERM; echo ready; while :; do sleep 0.05; done";
    let mut shell = Process::start(Command::new("sh").args(["-c", script]));
    shell.logs("ready").await;
    shell.signal(Signal::TERM);
    assert_eq!(shell.exit().await.code(), Some(3));
    assert_eq!(shell.log(), "ready\nstopping\n");
}

#[tokio::test]
async fn the_built_binary_runs_with_an_empty_environment() {
    assert!(Process::start(startline().arg("--help")).exit().await.success());
}

#[tokio::test]
async fn a_control_plane_does_not_outlive_tests_that_were_killed() {
    const AS_VICTIM: &str = "STARTLINE_TEST_VICTIM";
    if std::env::var_os(AS_VICTIM).is_some() {
        let plane = ControlPlane::shared().await.unwrap();
        println!("\nserving {} {}", plane.address(), plane.admin().dir.display());
        return std::future::pending().await;
    }
    let Some(_) = tools() else { return };
    let mut this_test = Command::new(std::env::current_exe().unwrap());
    this_test.args(["does_not_outlive_tests_that_were_killed", "--nocapture"]).env(AS_VICTIM, "1");
    let mut victim = Process::start(&mut this_test);
    let line = victim.logs("serving ").await;
    let (address, dir) = line.trim_start_matches("serving ").split_once(' ').unwrap();
    TcpStream::connect(address).await.unwrap();

    victim.signal(Signal::KILL);
    until("the API server is gone", async || TcpStream::connect(address).await.is_err()).await;
    until("its files are gone", async || !std::fs::exists(dir).unwrap()).await;
}
