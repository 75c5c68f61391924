use std::{fs, os::unix::fs::symlink};

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use tempfile::tempdir;

use super::{destination::Held, *};
use crate::{github::manifest::Profile, model::GitHubUrl};

fn manifest(url: &str, webhook: Option<&str>) -> Manifest {
    Manifest::new(url.parse().unwrap(), webhook.map(|url| url.parse().unwrap())).unwrap()
}

fn acme() -> GitHubUrl {
    "https://github.com/acme".parse().unwrap()
}

fn answer(id: u64, key: &str) -> String {
    json!({"id": id, "pem": format!("PRIVATE KEY {key}\n"), "webhook_secret": null}).to_string()
}

fn app(id: u64, key: &str) -> AppCredential {
    AppCredential::from_answer(&answer(id, key), &acme()).unwrap()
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

fn begins(issued: Option<AppCredential>, held: Option<AppCredential>) -> &'static str {
    match plan::start(issued, held.map_or(Held::Nothing, |app| Held::App(app.into())), &acme()) {
        Start::Create => "create",
        Start::Store(_) => "store",
        Start::Install(_) => "install",
        Start::Refuse => "refuse",
    }
}

#[test]
fn a_key_in_the_journal_is_given_up_only_for_the_same_key_in_the_destination() {
    assert_eq!(begins(Some(app(1, "a")), None), "store");
    assert_eq!(begins(Some(app(1, "a")), Some(app(1, "a"))), "install");
    assert_eq!(begins(Some(app(1, "a")), Some(app(1, "b"))), "refuse");
    assert_eq!(begins(Some(app(1, "a")), Some(app(2, "a"))), "refuse");
    let elsewhere = AppCredential::from_answer(&answer(1, "a"), &"https://git.example/acme".parse().unwrap());
    assert_eq!([begins(None, None), begins(None, elsewhere)], ["create", "refuse"]);
}

#[test]
fn an_app_that_is_not_the_one_asked_for_is_named_for_what_it_lacks() {
    let wanted = manifest("https://github.com/acme", Some("https://ci.example/webhook"));
    let sound = Profile {
        name: "Runners".into(),
        owner: "acme".into(),
        owner_is_user: false,
        install_page: String::new(),
        permissions: wanted.permissions().map(|permission| (permission.key.into(), "write".into())).into(),
        events: vec!["workflow_job".into()],
        webhook: wanted.webhook.clone(),
    };
    assert_eq!(plan::compare(&wanted, &sound, true), Ok(()));
    let mut reader = sound.clone();
    reader.permissions.insert("organization_self_hosted_runners".into(), "read".into());
    for (profile, has_secret, flaw) in [
        (Profile { owner: "other".into(), ..sound.clone() }, true, "belongs to other"),
        (reader, true, "Self-hosted runners: write"),
        (Profile { webhook: None, ..sound.clone() }, true, "sends no webhooks to"),
        (Profile { events: Vec::new(), ..sound.clone() }, true, "Workflow job"),
        (sound.clone(), false, "no webhook_secret"),
    ] {
        let message = plan::compare(&wanted, &profile, has_secret).unwrap_err().message;
        assert!(message.contains(flaw), "{message}");
    }
}

#[test]
fn an_answer_that_is_cut_anywhere_is_never_taken_for_no_key_once_the_key_has_begun() {
    let home = tempdir().unwrap();
    let (journal, whole) = (Journal::open(home.path(), &acme()).unwrap(), answer(1, "a"));
    journal.make_room().unwrap();
    for length in 0..whole.len() {
        fs::write(journal.answer_path(), format!("{:200}", &whole[..length])).unwrap();
        assert_eq!(journal.issued().is_err(), whole[..length].contains("PRIVATE KEY"), "{length}");
    }
    journal.make_room().unwrap();
    journal.keep(&whole.into()).unwrap();
    assert!(journal.issued().unwrap().unwrap().has_key_of(&app(1, "a")));
}

#[tokio::test]
async fn a_folder_is_written_once_and_a_link_in_its_place_is_found_beforehand() {
    let dir = tempdir().unwrap();
    let (destination, folder) = (Destination::Folder(dir.path().into()), dir.path().join("default"));
    symlink(dir.path().join("absent"), &folder).unwrap();
    assert!(destination.rehearse().await.is_err());
    fs::remove_file(&folder).unwrap();

    fs::create_dir(&folder).unwrap();
    destination.rehearse().await.unwrap();
    destination.store(&app(1, "a")).await.unwrap();
    assert_eq!(destination.store(&app(2, "b")).await, Err(destination.taken()));
    assert!(matches!(destination.held().await, Ok(Held::App(held)) if held.has_key_of(&app(1, "a"))));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1, "a draft was left");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_path_or_context_changes_what_the_values_say(text in "[a-z '\"#:$\n\r\u{85}\u{2028}{}-]{1,20}") {
        let values = |text: &str| {
            let setup = Setup {
                manifest: manifest("https://github.com/acme", None),
                user: false,
                destination: Destination::Folder(text.into()),
                transport: Transport::in_process(axum::Router::new()),
                state_home: PathBuf::new(),
                port: None,
                open_browser: false,
                context: Some(text.into()),
                ca_file: Some(text.into()),
                stop: CancellationToken::new(),
            };
            serde_saphyr::from_str::<Value>(&values::render(&setup, None)).unwrap()
        };
        prop_assert_eq!(values(&text), values("plain"));
    }
}
