use std::{fs, os::unix::fs::symlink};

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use tempfile::tempdir;

use super::{destination::Contents, *};
use crate::{github::manifest::Profile, model::GitHubUrl};

fn manifest(url: &str, webhook: Option<&str>) -> Manifest {
    Manifest::new(url.parse().unwrap(), webhook.map(|url| url.parse().unwrap())).unwrap()
}

fn acme() -> GitHubUrl {
    "https://github.com/acme".parse().unwrap()
}

fn response(id: u64, key: &str) -> String {
    json!({"id": id, "pem": format!("PRIVATE KEY {key}\n"), "webhook_secret": null}).to_string()
}

fn app(id: u64, key: &str) -> AppCredential {
    AppCredential::from_response(&response(id, key), &acme()).unwrap()
}

#[test]
fn each_kind_of_host_and_owner_gets_its_own_form() {
    for (url, is_user, form) in [
        ("https://www.github.com/Acme", false, "https://github.com/organizations/acme/settings/apps/new?state=s"),
        ("https://acme.ghe.com/ops/web", false, "https://acme.ghe.com/organizations/ops/settings/apps/new?state=s"),
        ("https://git.example:8443/someone/web.git", true, "https://git.example:8443/settings/apps/new?state=s"),
    ] {
        assert_eq!(Manifest { owner_is_user: is_user, ..manifest(url, None) }.form_action("s"), form);
    }
    let longest = manifest(&format!("https://github.com/{}", "a".repeat(39)), None);
    assert_eq!(longest.json("", "")["name"].as_str().unwrap().len(), 34);
}

fn first_step(issued_key: Option<AppCredential>, existing: Option<AppCredential>) -> &'static str {
    match plan::first_step(issued_key, existing.map_or(Contents::Empty, |app| Contents::App(app.into())), &acme()) {
        Some(FirstStep::Create) => "create",
        Some(FirstStep::Store(_)) => "store",
        Some(FirstStep::Install(_)) => "install",
        None => "refuse",
    }
}

#[test]
fn the_journals_key_is_dropped_only_if_the_destination_has_the_same_key() {
    assert_eq!(first_step(Some(app(1, "a")), None), "store");
    assert_eq!(first_step(Some(app(1, "a")), Some(app(1, "a"))), "install");
    assert_eq!(first_step(Some(app(1, "a")), Some(app(1, "b"))), "refuse");
    assert_eq!(first_step(Some(app(1, "a")), Some(app(2, "a"))), "refuse");
    let elsewhere = AppCredential::from_response(&response(1, "a"), &"https://git.example/acme".parse().unwrap());
    assert_eq!([first_step(None, None), first_step(None, elsewhere)], ["create", "refuse"]);
}

#[test]
fn an_app_that_differs_from_the_manifest_is_rejected_with_the_difference() {
    let wanted = manifest("https://github.com/acme", Some("https://ci.example/webhook"));
    let valid = Profile {
        name: "Runners".into(),
        owner: "acme".into(),
        owner_is_user: false,
        install_page: String::new(),
        permissions: wanted.permissions().map(|permission| (permission.key.into(), "write".into())).into(),
        events: vec!["workflow_job".into()],
        webhook: wanted.webhook.clone(),
    };
    assert_eq!(plan::check_app(&wanted, &valid, true), Ok(()));
    let mut reader = valid.clone();
    reader.permissions.insert("organization_self_hosted_runners".into(), "read".into());
    for (profile, has_secret, problem) in [
        (Profile { owner: "other".into(), ..valid.clone() }, true, "belongs to other"),
        (reader, true, "Self-hosted runners: write"),
        (Profile { webhook: None, ..valid.clone() }, true, "sends no webhooks to"),
        (Profile { events: Vec::new(), ..valid.clone() }, true, "Workflow job"),
        (valid.clone(), false, "no webhook_secret"),
    ] {
        let message = plan::check_app(&wanted, &profile, has_secret).unwrap_err().message;
        assert!(message.contains(problem), "{message}");
    }
}

#[test]
fn a_truncated_response_with_part_of_a_key_is_an_error() {
    let home = tempdir().unwrap();
    let (journal, whole) = (Journal::open(home.path(), &acme()).unwrap(), response(1, "a"));
    journal.reserve_space().unwrap();
    for length in 0..whole.len() {
        fs::write(journal.response_path(), format!("{:200}", &whole[..length])).unwrap();
        assert_eq!(journal.issued_key().is_err(), whole[..length].contains("PRIVATE KEY"), "{length}");
    }
    journal.reserve_space().unwrap();
    journal.save_response(&whole.into()).unwrap();
    assert!(journal.issued_key().unwrap().unwrap().has_key_of(&app(1, "a")));
}

#[tokio::test]
async fn a_directory_is_written_once_and_the_dry_run_detects_a_symlink() {
    let dir = tempdir().unwrap();
    let (destination, credential_dir) = (Destination::Directory(dir.path().into()), dir.path().join("default"));
    symlink(dir.path().join("absent"), &credential_dir).unwrap();
    assert!(destination.dry_run().await.is_err());
    fs::remove_file(&credential_dir).unwrap();

    fs::create_dir(&credential_dir).unwrap();
    destination.dry_run().await.unwrap();
    destination.store(&app(1, "a")).await.unwrap();
    assert_eq!(destination.store(&app(2, "b")).await, Err(destination.occupied_error()));
    assert!(matches!(destination.contents().await, Ok(Contents::App(existing)) if existing.has_key_of(&app(1, "a"))));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1, "a temporary directory was left");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_path_or_context_can_inject_yaml_into_the_values(text in "[a-z '\"#:$\n\r\u{85}\u{2028}{}-]{1,20}") {
        let values = |text: &str| {
            let setup = Setup {
                manifest: manifest("https://github.com/acme", None),
                user: false,
                destination: Destination::Directory(text.into()),
                transport: Transport::in_process(axum::Router::new()),
                state_home: PathBuf::new(),
                port: None,
                open_browser: false,
                context: Some(text.into()),
                ca_file: Some(text.into()),
                stop: CancellationToken::new(),
            };
            serde_saphyr::from_str::<Value>(&values::render(&setup, None, Ok(()))).unwrap()
        };
        prop_assert_eq!(values(&text), values("plain"));
    }
}

#[test]
fn write_access_to_actions_is_asked_for_only_with_reruns() {
    let level = |reruns| {
        Manifest { reruns, ..manifest("https://github.com/acme", None) }.json("a", "b")["default_permissions"]["actions"].take()
    };
    assert_eq!([level(false), level(true)], ["read", "write"]);
}
