use std::time::Duration;

use futures::future::join_all;

use super::{Rig, TOKEN, URL, advance, name};
use crate::{
    fakes::github::{AppKey, Delay, Effect, Fault, Operation},
    model::{Reason, ScaleSetId},
};

#[tokio::test(start_paused = true)]
async fn a_token_and_an_app_in_either_key_form_reach_each_kind_of_scope() {
    let rig = Rig::with_app();
    rig.hub.install_app("7", "acme");
    let key = AppKey::shared();
    let app = |pem| vec![("github_app_id", "7"), ("github_app_private_key", pem)];
    let cases = [
        (app(&*key.pkcs1), "acme"),
        (app(&*key.pkcs8), "acme/web"),
        (vec![("github_token", TOKEN)], "acme/api"),
        (vec![("github_token", TOKEN)], "enterprises/acme"),
    ];
    for (number, (files, scope)) in cases.iter().enumerate() {
        rig.use_files(files);
        let scale_set = ScaleSetId(rig.hub.add_scale_set(scope, &format!("set-{number}"), &["x"]));
        let registration = rig.client_for(scope).register(scale_set, &name(number)).await.unwrap();
        assert_eq!(rig.hub.runner(&name(number)).unwrap().id, registration.id.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_over_two_scopes_shares_one_installation_token() {
    let rig = Rig::with_app();
    rig.hub.install_app("7", "acme");
    rig.hub.configure(|settings| settings.latency = Delay::of(Duration::from_millis(200)));
    let clients: Vec<_> = (0..32).map(|number| rig.client_for(["acme", "acme/web"][number % 2])).collect();

    assert!(join_all(clients.iter().map(|client| client.list_runners())).await.iter().all(Result::is_ok));

    assert_eq!((rig.calls(Operation::InstallationToken), rig.calls(Operation::RegistrationToken)), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn one_failed_renewal_is_returned_to_every_waiting_caller() {
    let (rig, names) = (Rig::new(), (0..32).map(name).collect::<Vec<_>>());
    let scale_set = rig.add_scale_set();
    rig.hub.inject(Fault::on(Operation::RegistrationToken, Effect::Hang).times(1));

    let results = join_all(names.iter().map(|name| rig.client.register(scale_set, name))).await;

    assert!(results.into_iter().all(|result| !result.unwrap_err().may_have_happened()));
    assert_eq!(rig.calls(Operation::RegistrationToken), 1);
    advance(1).await;
    rig.client.register(scale_set, &name(0)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn tokens_are_renewed_before_they_expire_and_replaced_when_revoked() {
    let rig = Rig::with_app();
    rig.hub.install_app("7", "acme");
    for _ in 0..240 {
        rig.client.list_runners().await.unwrap();
        advance(30).await;
    }
    assert_eq!(rig.calls(Operation::FindAgents), 240, "no call met an expired token");
    assert_eq!((rig.calls(Operation::FindInstallation), rig.calls(Operation::RegistrationToken)), (1, 9));

    rig.hub.revoke_derived_tokens();
    rig.client.list_runners().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_service_that_refuses_every_token_does_not_get_a_new_one_for_each_call() {
    let rig = Rig::new();
    let scale_set = rig.add_scale_set();
    rig.hub.inject(Fault::on(Operation::GenerateJitConfig, Effect::Status(401)));
    for number in 0..100 {
        let error = rig.client.register(scale_set, &name(number)).await.unwrap_err();
        assert_eq!(error.diagnostic().reason, Reason::CredentialsRejected);
    }
    assert_eq!(rig.calls(Operation::RegistrationToken), 2);
}

#[tokio::test(start_paused = true)]
async fn a_registration_token_that_takes_a_moment_to_work_is_tried_again() {
    let rig = Rig::new();
    rig.hub.inject(Fault::on(Operation::RunnerRegistration, Effect::Status(401)).times(1));
    rig.hub.inject(Fault::on(Operation::RunnerRegistration, Effect::Status(403)).times(1));
    rig.client.list_runners().await.unwrap();
    assert_eq!((rig.calls(Operation::RegistrationToken), rig.calls(Operation::RunnerRegistration)), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn a_rotated_credential_leaves_no_gap_even_while_rest_is_down() {
    let rig = Rig::new();
    let scale_set = rig.add_scale_set();
    rig.client.register(scale_set, &name(0)).await.unwrap();

    rig.hub.add_token("ghp_second");
    rig.use_files(&[("github_token", "ghp_second")]);
    rig.hub.inject(Fault::on(Operation::RegistrationToken, Effect::Status(503)).times(1));
    rig.client.register(scale_set, &name(1)).await.unwrap();

    rig.hub.revoke_token(TOKEN);
    advance(2).await;
    rig.hub.take_requests();
    rig.client.register(scale_set, &name(2)).await.unwrap();
    assert_eq!(rig.hub.take_requests()[0].headers["authorization"], "Bearer ghp_second");

    rig.use_files(&[("github_token", "ghp_mistyped")]);
    let error = rig.client.register(scale_set, &name(3)).await.unwrap_err();
    assert_eq!(error.diagnostic().reason, Reason::CredentialsRejected);
}

#[tokio::test(start_paused = true)]
async fn narrowing_github_url_also_stops_the_use_of_cached_tokens() {
    let rig = Rig::new();
    let session = rig.client.open_session(rig.add_scale_set(), "us").await.unwrap();
    rig.use_files(&[("github_token", TOKEN), ("github_url", &format!("{URL}/other"))]);
    rig.hub.take_requests();

    assert_eq!(rig.client.list_runners().await.unwrap_err().diagnostic().reason, Reason::InvalidPool);
    assert!(session.poll(None, 1).await.is_err());
    assert!(rig.hub.take_requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_app_that_is_not_installed_says_so_and_works_once_it_is_installed_again() {
    let rig = Rig::with_app();
    let error = rig.client.deregister(&name(0), None).await.unwrap_err();
    assert_eq!((error.diagnostic().reason, error.is_not_found()), (Reason::CredentialsRejected, false));
    assert_eq!(error.diagnostic().fix, format!("install the App on {URL}/acme"));

    let first = rig.hub.install_app("7", "acme");
    advance(2).await;
    rig.client.list_runners().await.unwrap();

    rig.hub.uninstall_app(first);
    rig.hub.install_app("7", "acme");
    advance(7200).await;
    rig.client.list_runners().await.unwrap_err();
    advance(2).await;
    rig.client.list_runners().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn no_token_goes_to_a_plain_http_url_that_an_https_server_names() {
    let rig = Rig::new();
    rig.answer(&["runner-registration"], 200, &[], r#"{"url":"http://github.test/service","token":"admin"}"#);
    assert!(rig.client.list_runners().await.unwrap_err().to_string().contains("not https"));
    assert_eq!(rig.hub.stats().service_calls(), 0);

    advance(2).await;
    let session = r#"{"sessionId":"1","messageQueueUrl":"http://github.test/q","messageQueueAccessToken":"t"}"#;
    rig.answer(&["POST", "/sessions"], 200, &[], session);
    assert!(rig.client.open_session(rig.add_scale_set(), "us").await.err().unwrap().to_string().contains("not https"));
}

#[tokio::test(start_paused = true)]
async fn an_error_carries_the_request_id_and_never_the_token() {
    let rig = Rig::new();
    rig.answer(&["registration-token"], 401, &[("x-github-request-id", "AB:12")], &format!("bad \x1b[2J{TOKEN}"));
    let message = rig.client.list_runners().await.unwrap_err().to_string();
    assert!(message.contains("AB:12") && !message.contains(TOKEN) && !message.contains('\x1b'), "{message}");
}
