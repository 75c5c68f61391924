//! Setup is interrupted, or hits a failure, at each step. The key is never lost, and rerunning the command resumes.

use std::fs;

use k8s_openapi::api::core::v1::{ResourceQuota, Secret};
use kube::api::{DeleteParams, PostParams};
use rustix::process::Signal;
use serde_json::json;
use startline::fakes::github::{Effect, Fault, Operation};

use super::fake_browser::{confirm, follow_redirect};
use super::workstation::{Workstation, secret};
use crate::harness::{Background, ControlPlane, Process, free_address, object, until};

/// Returns once GitHub has issued the key, while the response that contains it is still being delayed.
async fn until_key_is_in_flight(workstation: &Workstation, setup: &mut Process) -> Background {
    workstation.delay_key(true);
    let tab = follow_redirect(confirm(setup).await);
    workstation.app().await;
    tab
}

#[tokio::test]
async fn killed_at_each_wait_it_makes_one_app_and_the_first_tab_still_works() {
    let workstation = Workstation::new().await;
    let port = free_address().port().to_string();
    let start = || Process::start(&mut workstation.command_to_dir("acme"));
    let redirect_url = confirm(&mut Process::start(workstation.command_to_dir("acme").args(["--port", &port]))).await;

    let mut setup = start();
    setup.logs("Open this").await;
    let _tab = follow_redirect(redirect_url);
    setup.logs("Waiting for the installation").await;
    drop(setup);

    let values = workstation.finish(start()).await;
    assert_eq!(workstation.values(&mut start()).await, values, "a finished setup only repeats itself");
    assert_eq!(workstation.github.stats().calls_to(Operation::ConvertManifest), 1);
    workstation.assert_holds_the_key(&workstation.credential_files()).await;
}

#[tokio::test]
async fn on_a_signal_setup_waits_for_a_key_in_flight() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let workstation = Workstation::new().await;
        let mut setup = Process::start(&mut workstation.command_to_dir("acme"));
        let _tab = until_key_is_in_flight(&workstation, &mut setup).await;
        setup.signal(signal);
        setup.logs("Stopping once").await;
        workstation.delay_key(false);

        assert!(workstation.failure(setup).await.contains("run the same command again"));
        workstation.assert_holds_the_key(&workstation.credential_files()).await;
    }
}

#[tokio::test]
async fn a_key_that_the_cluster_rejects_stays_in_the_journal_until_it_is_stored() {
    let Some(plane) = ControlPlane::shared().await else { return };
    let (workstation, namespace) = (Workstation::new().await, plane.namespace().await);
    let mut command = workstation.command("acme");
    command.args(["-n", &namespace.name]).env("KUBECONFIG", plane.admin().kubeconfig());
    let mut setup = Process::start(&mut command);
    let _tab = until_key_is_in_flight(&workstation, &mut setup).await;
    let accepts_secrets = async || {
        let (trial, params) =
            (object(json!({"metadata": {"name": "trial"}})), PostParams { dry_run: true, field_manager: None });
        namespace.api::<Secret>().create(&params, &trial).await.is_ok()
    };
    namespace.set_quota("none", json!({"secrets": "0"})).await;
    until("the quota is in force", async || !accepts_secrets().await).await;
    workstation.delay_key(false);

    for setup in [Some(setup), None] {
        let output = workstation.failure(setup.unwrap_or_else(|| Process::start(&mut command))).await;
        let [copy] = &workstation.copies_of_key().await[..] else { panic!("there should be one copy of the key") };
        assert!(
            output.contains("exceeded quota") && output.contains(&format!("safe in {}", copy.display())),
            "{output}"
        );
    }

    namespace.api::<ResourceQuota>().delete("none", &DeleteParams::default()).await.unwrap();
    until("the quota is gone", async || accepts_secrets().await).await;
    workstation.finish(Process::start(&mut command)).await;
    workstation.assert_holds_the_key(&secret(&namespace.api()).await).await;
    assert!(workstation.copies_of_key().await.is_empty());
}

#[tokio::test]
async fn a_directory_that_is_filled_meanwhile_is_left_alone_and_the_key_can_go_to_another() {
    let workstation = Workstation::new().await;
    let mut setup = Process::start(workstation.command("acme").args(["--credentials", "first"]));
    let _tab = until_key_is_in_flight(&workstation, &mut setup).await;
    fs::create_dir(workstation.path("first/default")).unwrap();
    fs::write(workstation.path("first/default/github_app_private_key"), "an older key").unwrap();
    workstation.delay_key(false);

    assert!(workstation.failure(setup).await.contains("overwrites nothing"));
    workstation.finish(Process::start(&mut workstation.command_to_dir("acme"))).await;
    workstation.assert_holds_the_key(&workstation.credential_files()).await;
    assert_eq!(fs::read_to_string(workstation.path("first/default/github_app_private_key")).unwrap(), "an older key");
}

#[tokio::test]
async fn with_nowhere_to_write_it_keeps_the_key_in_memory_until_there_is() {
    let workstation = Workstation::new().await;
    let mut setup = Process::start(&mut workstation.command_to_dir("acme"));
    let _tab = until_key_is_in_flight(&workstation, &mut setup).await;
    for dir in [".local", "credentials"] {
        fs::remove_dir_all(workstation.path(dir)).unwrap();
        fs::write(workstation.path(dir), "").unwrap();
    }
    workstation.delay_key(false);
    setup.logs("in memory only").await;
    setup.signal(Signal::INT);
    setup.logs("Stopping once").await;

    fs::remove_file(workstation.path("credentials")).unwrap();
    workstation.failure(setup).await;
    workstation.assert_holds_the_key(&workstation.credential_files()).await;
}

#[tokio::test]
async fn a_lost_key_is_reported_and_a_new_app_is_offered() {
    let workstation = Workstation::new().await;
    workstation.github.inject(Fault::on(Operation::ConvertManifest, Effect::AnswerLost).times(1));
    let mut setup = Process::start(&mut workstation.command_to_dir("acme"));
    let _tab = follow_redirect(confirm(&mut setup).await);
    workstation.failure(setup).await;

    let mut setup = Process::start(&mut workstation.command_to_dir("acme"));
    assert!(setup.logs("nobody has its key").await.contains("/organizations/acme/settings/apps"));
    let _tab = follow_redirect(confirm(&mut setup).await);
    workstation.finish(setup).await;
    workstation.assert_holds_the_key(&workstation.credential_files()).await;
}

#[tokio::test]
async fn the_wait_for_the_installation_outlasts_an_outage_and_a_suspension() {
    let workstation = Workstation::new().await;
    workstation.github.inject(Fault::on(Operation::GetApp, Effect::Status(401)).times(1));
    workstation.github.inject(Fault::on(Operation::FindInstallation, Effect::Status(502)));
    let mut setup = Process::start(&mut workstation.command_to_dir("acme"));
    let _tab = follow_redirect(confirm(&mut setup).await);
    setup.logs("Still waiting").await;

    let installation = workstation.github.install_app(&workstation.app().await.id, "acme");
    workstation.github.set_suspended(installation, true);
    workstation.github.clear_faults();
    setup.logs("is suspended").await;
    workstation.github.set_suspended(installation, false);
    workstation.values(&mut setup).await;
}
