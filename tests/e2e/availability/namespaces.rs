//! One controller for the pools of several teams.

use k8s_openapi::api::core::v1::Pod;
use reqwest::StatusCode;
use serde_json::json;

use super::traffic::deliver;
use super::{Elsewhere, assert_says, installation, replica, run, start_ready};
use crate::harness::until;
use crate::installation::{TOKEN, WEBHOOK_SECRET, job, rules};

#[tokio::test]
async fn each_team_gets_only_its_own_credential_and_its_own_deliveries() {
    let Some(site) = installation().await else { return };
    let team = Elsewhere::beside(&site).await;
    team.namespace.grant("startline", &site.account, rules()).await;
    let (home, away) = (site.namespace.name.as_str(), team.namespace.name.as_str());
    let url = site.github.url();
    for (file, content) in
        [("github_token", TOKEN), ("github_url", &url), ("webhook_secret", "the team's"), ("namespaces", away)]
    {
        site.write(&format!("credentials/team/{file}"), content);
    }
    // The third does not exist, and must not keep the others from being served.
    let serve = start_ready(replica(&site, "only").args(["-n", home, "-n", away, "-n", "deleted"])).await;

    site.apply_pool("linux", json!({})).await;
    assert_says(&site.until_reason("linux", "InvalidPool").await, &["has no namespaces file"]);
    site.write_credential("namespaces", home);
    site.until_ready("linux").await;
    team.apply_pool(&site, "borrower", json!({})).await;
    assert_says(&team.until_reason("borrower", "InvalidPool").await, &["does not allow the namespace"]);
    assert_eq!(site.github.scale_set("borrower"), None);
    team.apply_pool(&site, "linux", json!({"github": {"credentials": "team"}})).await;
    assert_says(&team.until_reason("linux", "PoolConflict").await, &[&format!("{home}/linux")]);
    team.apply_pool(&site, "gpu", json!({"github": {"credentials": "team"}})).await;
    team.until_reason("gpu", "Ready").await;
    site.until_succeeded(&[site.queue(1, job("linux")), site.queue(1, job("gpu"))].concat()).await;
    site.assert_nothing_left().await;

    let webhook = serve.address("webhook");
    for (secret, label) in [(WEBHOOK_SECRET, "gpu"), ("the team's", "linux"), ("the team's", "gpu")] {
        assert_eq!(deliver(&webhook, Some(secret), label).await.0, StatusCode::ACCEPTED);
    }
    let waiting = async || {
        team.kubectl(&["get", "runnerpool", "gpu", "-o=jsonpath={.status.waiting}/{.status.starting}"], "").await
    };
    until("the team's own delivery has earned a runner", async || {
        site.github.runners().iter().any(|runner| runner.online)
    })
    .await;
    until("its pool counts one job", async || waiting().await.starts_with("1/")).await;
    assert_eq!(team.namespace.api::<Pod>().list(&Default::default()).await.unwrap().items.len(), 1);
    assert_eq!(site.pods().await, []);

    // The team's namespace has no Lease, but its records say where the controller runs.
    let refusal = run(&team.namespace, &["cleanup", "--yes"], "").await.unwrap_err();
    assert_says(&refusal, &[&format!("a controller (only) is running in the namespace {home}")]);
}
