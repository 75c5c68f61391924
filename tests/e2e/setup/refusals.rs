//! Input that setup rejects, which it must do before GitHub issues a key.

use std::fs;
use std::process::Command;

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use startline::fakes::github::{Effect, Fault, Operation};

use super::fake_browser::{client, confirm, follow_redirect};
use super::workstation::{Workstation, address, secret};
use crate::harness::{ControlPlane, Process, free_address};

async fn assert_refused(workstation: &Workstation, command: &mut Command, words: &str) {
    let mut setup = Process::start(command);
    setup.logs("error").await;
    let output = workstation.failure(setup).await;
    assert!(output.contains(words) && !output.contains("Open this"), "{output}");
}

#[tokio::test]
async fn bad_arguments_and_unusable_directories_are_named_before_the_browser_step() {
    let workstation = Workstation::new().await;
    workstation.github.add_user("someone");
    assert_refused(&workstation, &mut workstation.command_to_dir("enterprises/acme"), "manage_runners:enterprise")
        .await;
    assert_refused(&workstation, &mut workstation.command_to_dir("someone"), "someone/REPOSITORY").await;
    assert_refused(&workstation, &mut workstation.command("acme"), "write a directory with --credentials").await;
    for (url, words) in [("http://localhost:8080", "cannot reach that host"), ("ci.example.com", "such as https://")] {
        assert_refused(&workstation, workstation.command_to_dir("acme").args(["--webhook-url", url]), words).await;
    }

    fs::write(workstation.path("file"), "").unwrap();
    assert_refused(
        &workstation,
        workstation.command("acme").args(["--credentials", "file"]),
        "cannot write the directory",
    )
    .await;
    assert_refused(
        &workstation,
        workstation.command_to_dir("acme").env("XDG_STATE_HOME", workstation.path("file")),
        "XDG_STATE_HOME",
    )
    .await;

    workstation.github.inject(Fault::everywhere(Effect::Malformed).times(1));
    assert_refused(&workstation, &mut workstation.command_to_dir("acme"), "not what GitHub's API would say").await;

    fs::create_dir_all(workstation.path("credentials/default")).unwrap();
    fs::write(workstation.path("credentials/default/github_token"), "ghp_older").unwrap();
    assert_refused(&workstation, &mut workstation.command_to_dir("acme"), "overwrites nothing").await;
}

#[tokio::test]
async fn an_existing_or_forbidden_secret_is_named_before_the_browser_step() {
    let Some(plane) = ControlPlane::shared().await else { return };
    let (workstation, namespace) = (Workstation::new().await, plane.namespace().await);
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]);
    let mut command = workstation.command("acme");
    command.args(["-n", &namespace.name]);

    command.env("KUBECONFIG", namespace.service_account("reader", rules).await.kubeconfig());
    assert_refused(&workstation, &mut command, "cannot create resource").await;

    let older = json!({"github_app_id": "1", "github_app_private_key": "an older key"});
    namespace.apply::<Secret>(json!({"metadata": {"name": "startline-github"}, "stringData": older})).await;
    assert_refused(&workstation, command.env("KUBECONFIG", plane.admin().kubeconfig()), "overwrites nothing").await;
    assert_eq!(json!(secret(&namespace.api()).await), older);
}

#[tokio::test]
async fn no_key_is_issued_if_the_directory_is_filled_while_the_user_confirms() {
    let workstation = Workstation::new().await;
    let mut setup = Process::start(&mut workstation.command_to_dir("acme"));
    let redirect_url = confirm(&mut setup).await;
    fs::create_dir_all(workstation.path("credentials/default/something")).unwrap();
    let _tab = follow_redirect(redirect_url);

    assert!(workstation.failure(setup).await.contains("overwrites nothing"));
    assert_eq!(workstation.github.stats().calls_to(Operation::ConvertManifest), 0);
}

#[tokio::test]
async fn only_requests_with_the_right_state_and_a_loopback_host_are_answered() {
    let (workstation, port) = (Workstation::new().await, free_address().port());
    let mut setup =
        Process::start(workstation.command_to_dir("acme").args(["--port", &port.to_string()]).env("SSH_TTY", "x"));
    let redirect_url = confirm(&mut setup).await;
    setup.logs(&format!("ssh -N -L {port}:127.0.0.1:{port} ")).await;
    assert_refused(&workstation, &mut workstation.command_to_dir("acme/shop"), "another setup").await;

    let start = address(&mut setup).await;
    let (origin, state) = start.split_once("/?").unwrap();
    let code = redirect_url.query().unwrap().split('&').next().unwrap();
    let get = async |path: &str, host: &str| {
        let answer = client().get(format!("{origin}{path}")).header("host", host).send().await.unwrap();
        (answer.status().as_u16(), answer.text().await.unwrap())
    };
    for (path, host, status) in [
        ("/".to_owned(), "127.0.0.1", 403),
        ("/installed?installation_id=1".to_owned(), "127.0.0.1", 403),
        (format!("/created?{code}"), "127.0.0.1", 403),
        (format!("/created?{code}&state=guess"), "127.0.0.1", 403),
        (format!("/created?{code}&{state}"), "site.example", 403),
        (format!("/created?code=../app&{state}"), "127.0.0.1", 400),
    ] {
        let (answered, page) = get(&path, host).await;
        assert!(answered == status && !page.contains(state), "{path} at {host}: {answered}");
    }
    assert_eq!(workstation.github.stats().calls_to(Operation::ConvertManifest), 0);
    let (_, tunnelled) = get(&format!("/?{state}"), "localhost:9000").await;
    assert!(tunnelled.contains("http://localhost:9000/created"));
}

#[tokio::test]
async fn an_app_made_under_another_login_is_kept_and_serves_once_it_is_transferred() {
    let workstation = Workstation::new().await;
    workstation.github.add_user("another");
    // As GitHub Enterprise Server does in private mode.
    workstation.github.inject(Fault::on(Operation::GetAccount, Effect::Status(401)));
    let start = || Process::start(workstation.command_to_dir("someone/shop").arg("--user"));
    let mut setup = start();
    let _tab = follow_redirect(confirm(&mut setup).await);
    assert!(workstation.failure(setup).await.contains("belongs to another, and not to someone"));

    workstation.github.add_user("someone");
    workstation.github.set_app_owner(&workstation.app().await.id, "someone");
    workstation.finish(start()).await;
}
