//! What setup refuses, and that it does so before GitHub has issued a key.

use std::fs;
use std::process::Command;

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use startline::fakes::github::{Effect, Fault, Operation};

use super::desk::{Desk, address, secret};
use super::visitor::{client, come_back, confirm};
use crate::harness::{ControlPlane, Process, free_address};

async fn assert_refused(desk: &Desk, command: &mut Command, words: &str) {
    let mut setup = Process::start(command);
    setup.logs("error").await;
    let said = desk.failure(setup).await;
    assert!(said.contains(words) && !said.contains("Open this"), "{said}");
}

#[tokio::test]
async fn bad_arguments_and_unusable_folders_are_named_before_a_browser_is_asked_for() {
    let desk = Desk::new().await;
    desk.github.add_user("someone");
    assert_refused(&desk, &mut desk.for_folder("enterprises/acme"), "manage_runners:enterprise").await;
    assert_refused(&desk, &mut desk.for_folder("someone"), "someone/REPOSITORY").await;
    assert_refused(&desk, &mut desk.command("acme"), "write a folder with --credentials").await;
    for (url, words) in [("http://localhost:8080", "cannot reach that host"), ("ci.example.com", "such as https://")] {
        assert_refused(&desk, desk.for_folder("acme").args(["--webhook-url", url]), words).await;
    }

    fs::write(desk.path("file"), "").unwrap();
    assert_refused(&desk, desk.command("acme").args(["--credentials", "file"]), "cannot write the folder").await;
    assert_refused(&desk, desk.for_folder("acme").env("XDG_STATE_HOME", desk.path("file")), "XDG_STATE_HOME").await;

    desk.github.inject(Fault::everywhere(Effect::Malformed).times(1));
    assert_refused(&desk, &mut desk.for_folder("acme"), "not what GitHub's API would say").await;

    fs::create_dir_all(desk.path("credentials/default")).unwrap();
    fs::write(desk.path("credentials/default/github_token"), "ghp_older").unwrap();
    assert_refused(&desk, &mut desk.for_folder("acme"), "overwrites nothing").await;
}

#[tokio::test]
async fn a_secret_that_is_taken_or_forbidden_is_named_before_a_browser_is_asked_for() {
    let Some(plane) = ControlPlane::shared().await else { return };
    let (desk, namespace) = (Desk::new().await, plane.namespace().await);
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]);
    let mut command = desk.command("acme");
    command.args(["-n", &namespace.name]);

    command.env("KUBECONFIG", namespace.service_account("reader", rules).await.kubeconfig());
    assert_refused(&desk, &mut command, "cannot create resource").await;

    let older = json!({"github_app_id": "1", "github_app_private_key": "an older key"});
    namespace.apply::<Secret>(json!({"metadata": {"name": "startline-github"}, "stringData": older})).await;
    assert_refused(&desk, command.env("KUBECONFIG", plane.admin().kubeconfig()), "overwrites nothing").await;
    assert_eq!(json!(secret(&namespace.api()).await), older);
}

#[tokio::test]
async fn a_folder_that_is_filled_while_the_person_confirms_costs_no_key() {
    let desk = Desk::new().await;
    let mut setup = Process::start(&mut desk.for_folder("acme"));
    let way_back = confirm(&mut setup).await;
    fs::create_dir_all(desk.path("credentials/default/something")).unwrap();
    let _tab = come_back(way_back);

    assert!(desk.failure(setup).await.contains("overwrites nothing"));
    assert_eq!(desk.github.ledger().calls_to(Operation::ConvertManifest), 0);
}

#[tokio::test]
async fn only_the_terminals_state_at_a_loopback_name_is_answered() {
    let (desk, port) = (Desk::new().await, free_address().port());
    let mut setup = Process::start(desk.for_folder("acme").args(["--port", &port.to_string()]).env("SSH_TTY", "x"));
    let way_back = confirm(&mut setup).await;
    setup.logs(&format!("ssh -N -L {port}:127.0.0.1:{port} ")).await;
    assert_refused(&desk, &mut desk.for_folder("acme/shop"), "another setup").await;

    let start = address(&mut setup).await;
    let (origin, state) = start.split_once("/?").unwrap();
    let code = way_back.query().unwrap().split('&').next().unwrap();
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
    assert_eq!(desk.github.ledger().calls_to(Operation::ConvertManifest), 0);
    let (_, tunnelled) = get(&format!("/?{state}"), "localhost:9000").await;
    assert!(tunnelled.contains("http://localhost:9000/created"));
}

#[tokio::test]
async fn an_app_made_under_another_login_is_kept_and_serves_once_it_is_transferred() {
    let desk = Desk::new().await;
    desk.github.add_user("another");
    // As GitHub Enterprise Server does in private mode.
    desk.github.inject(Fault::on(Operation::GetAccount, Effect::Status(401)));
    let start = || Process::start(desk.for_folder("someone/shop").arg("--user"));
    let mut setup = start();
    let _tab = come_back(confirm(&mut setup).await);
    assert!(desk.failure(setup).await.contains("belongs to another, and not to someone"));

    desk.github.add_user("someone");
    desk.github.set_app_owner(&desk.app().await.id, "someone");
    desk.finish(start()).await;
}
