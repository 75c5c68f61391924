//! The main job: a job becomes one runner pod, and nothing is left behind.

use serde_json::json;
use startline::sandbox::github::BackEnd;

use crate::installation::{Installation, Login, Setup, job};

async fn twenty_jobs_get_one_pod_each(back_end: BackEnd, setup: Setup) {
    let Some(site) = Installation::with(setup).await else { return };
    site.github.switch(|github| github.back_end = back_end);
    let _serve = site.serve_linux(json!({})).await;

    site.until_succeeded(&site.queue(20, job("linux"))).await;

    site.assert_nothing_left().await;
    let ledger = site.github.ledger();
    assert_eq!(ledger.registrations_made, 20);
    assert_eq!(ledger.deliveries_failed, 0);
}

#[tokio::test]
async fn jobs_run_on_the_direct_back_end_with_a_token_for_an_organisation() {
    twenty_jobs_get_one_pod_each(BackEnd::Direct, Setup::default()).await;
}

#[tokio::test]
async fn jobs_run_on_the_direct_back_end_with_an_app_for_a_repository_over_https() {
    twenty_jobs_get_one_pod_each(BackEnd::Direct, Setup { login: Login::AppPkcs1, scope: "acme/shop", https: true })
        .await;
}

#[tokio::test]
async fn jobs_run_on_the_acquire_back_end_with_a_token_for_an_enterprise_over_https() {
    let setup = Setup { login: Login::Token, scope: "enterprises/acme-group", https: true };
    twenty_jobs_get_one_pod_each(BackEnd::Acquire, setup).await;
}

#[tokio::test]
async fn jobs_run_on_the_acquire_back_end_with_a_converted_app_key_for_an_organisation() {
    twenty_jobs_get_one_pod_each(BackEnd::Acquire, Setup { login: Login::AppPkcs8, ..Setup::default() }).await;
}
