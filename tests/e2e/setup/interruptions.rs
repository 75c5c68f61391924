//! Setup is stopped, or let down, at each of its steps. The key is never lost, and the same command carries on.

use std::fs;

use k8s_openapi::api::core::v1::{ResourceQuota, Secret};
use kube::api::{DeleteParams, PostParams};
use rustix::process::Signal;
use serde_json::json;
use startline::fakes::github::{Effect, Fault, Operation};

use super::desk::{Desk, secret};
use super::visitor::{come_back, confirm};
use crate::harness::{Background, ControlPlane, Process, free_address, object, until};

/// Returns once GitHub has issued the key, whose answer is held up.
async fn until_key_is_on_its_way(desk: &Desk, setup: &mut Process) -> Background {
    desk.hold_key(true);
    let tab = come_back(confirm(setup).await);
    desk.app().await;
    tab
}

#[tokio::test]
async fn killed_at_each_wait_it_makes_one_app_and_the_first_tab_still_works() {
    let desk = Desk::new().await;
    let port = free_address().port().to_string();
    let start = || Process::start(&mut desk.for_folder("acme"));
    let way_back = confirm(&mut Process::start(desk.for_folder("acme").args(["--port", &port]))).await;

    let mut setup = start();
    setup.logs("Open this").await;
    let _tab = come_back(way_back);
    setup.logs("Waiting for the installation").await;
    drop(setup);

    let values = desk.finish(start()).await;
    assert_eq!(desk.values(&mut start()).await, values, "a finished setup only repeats itself");
    assert_eq!(desk.github.ledger().calls_to(Operation::ConvertManifest), 1);
    desk.assert_holds_the_key(&desk.folder()).await;
}

#[tokio::test]
async fn a_signal_waits_for_a_key_that_is_on_its_way() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let desk = Desk::new().await;
        let mut setup = Process::start(&mut desk.for_folder("acme"));
        let _tab = until_key_is_on_its_way(&desk, &mut setup).await;
        setup.signal(signal);
        setup.logs("Stopping once").await;
        desk.hold_key(false);

        assert!(desk.failure(setup).await.contains("run the same command again"));
        desk.assert_holds_the_key(&desk.folder()).await;
    }
}

#[tokio::test]
async fn a_key_that_the_cluster_refuses_waits_in_the_journal_until_it_is_taken() {
    let Some(plane) = ControlPlane::shared().await else { return };
    let (desk, namespace) = (Desk::new().await, plane.namespace().await);
    let mut command = desk.command("acme");
    command.args(["-n", &namespace.name]).env("KUBECONFIG", plane.admin().kubeconfig());
    let mut setup = Process::start(&mut command);
    let _tab = until_key_is_on_its_way(&desk, &mut setup).await;
    let takes_secrets = async || {
        let (trial, params) =
            (object(json!({"metadata": {"name": "trial"}})), PostParams { dry_run: true, field_manager: None });
        namespace.api::<Secret>().create(&params, &trial).await.is_ok()
    };
    namespace.set_quota("none", json!({"secrets": "0"})).await;
    until("the quota is in force", async || !takes_secrets().await).await;
    desk.hold_key(false);

    for setup in [Some(setup), None] {
        let said = desk.failure(setup.unwrap_or_else(|| Process::start(&mut command))).await;
        let [copy] = &desk.copies_of_key().await[..] else { panic!("there should be one copy of the key") };
        assert!(said.contains("exceeded quota") && said.contains(&format!("safe in {}", copy.display())), "{said}");
    }

    namespace.api::<ResourceQuota>().delete("none", &DeleteParams::default()).await.unwrap();
    until("the quota is gone", async || takes_secrets().await).await;
    desk.finish(Process::start(&mut command)).await;
    desk.assert_holds_the_key(&secret(&namespace.api()).await).await;
    assert!(desk.copies_of_key().await.is_empty());
}

#[tokio::test]
async fn a_folder_that_is_filled_meanwhile_is_left_alone_and_the_key_can_go_to_another() {
    let desk = Desk::new().await;
    let mut setup = Process::start(desk.command("acme").args(["--credentials", "first"]));
    let _tab = until_key_is_on_its_way(&desk, &mut setup).await;
    fs::create_dir(desk.path("first/default")).unwrap();
    fs::write(desk.path("first/default/github_app_private_key"), "an older key").unwrap();
    desk.hold_key(false);

    assert!(desk.failure(setup).await.contains("overwrites nothing"));
    desk.finish(Process::start(&mut desk.for_folder("acme"))).await;
    desk.assert_holds_the_key(&desk.folder()).await;
    assert_eq!(fs::read_to_string(desk.path("first/default/github_app_private_key")).unwrap(), "an older key");
}

#[tokio::test]
async fn with_nowhere_to_write_it_keeps_the_key_in_memory_until_there_is() {
    let desk = Desk::new().await;
    let mut setup = Process::start(&mut desk.for_folder("acme"));
    let _tab = until_key_is_on_its_way(&desk, &mut setup).await;
    for folder in [".local", "credentials"] {
        fs::remove_dir_all(desk.path(folder)).unwrap();
        fs::write(desk.path(folder), "").unwrap();
    }
    desk.hold_key(false);
    setup.logs("in memory only").await;
    setup.signal(Signal::INT);
    setup.logs("Stopping once").await;

    fs::remove_file(desk.path("credentials")).unwrap();
    desk.failure(setup).await;
    desk.assert_holds_the_key(&desk.folder()).await;
}

#[tokio::test]
async fn a_key_that_never_arrived_is_owned_up_to_and_a_new_app_is_offered() {
    let desk = Desk::new().await;
    desk.github.inject(Fault::on(Operation::ConvertManifest, Effect::AnswerLost).times(1));
    let mut setup = Process::start(&mut desk.for_folder("acme"));
    let _tab = come_back(confirm(&mut setup).await);
    desk.failure(setup).await;

    let mut setup = Process::start(&mut desk.for_folder("acme"));
    assert!(setup.logs("nobody has its key").await.contains("/organizations/acme/settings/apps"));
    let _tab = come_back(confirm(&mut setup).await);
    desk.finish(setup).await;
    desk.assert_holds_the_key(&desk.folder()).await;
}

#[tokio::test]
async fn the_wait_for_the_installation_outlasts_an_outage_and_a_suspension() {
    let desk = Desk::new().await;
    desk.github.inject(Fault::on(Operation::GetApp, Effect::Status(401)).times(1));
    desk.github.inject(Fault::on(Operation::FindInstallation, Effect::Status(502)));
    let mut setup = Process::start(&mut desk.for_folder("acme"));
    let _tab = come_back(confirm(&mut setup).await);
    setup.logs("Still waiting").await;

    let installation = desk.github.install_app(&desk.app().await.id, "acme");
    desk.github.set_suspended(installation, true);
    desk.github.clear_faults();
    setup.logs("is suspended").await;
    desk.github.set_suspended(installation, false);
    desk.values(&mut setup).await;
}
