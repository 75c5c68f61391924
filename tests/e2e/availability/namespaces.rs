//! One controller for the pools of several teams.

use k8s_openapi::api::core::v1::Pod;
use reqwest::StatusCode;
use serde_json::json;

use super::traffic::deliver;
use super::{OtherCluster, assert_contains_all, new_env, replica, run, start_ready};
use crate::harness::until;
use crate::test_env::{TOKEN, WEBHOOK_SECRET, controller_rules, job};

#[tokio::test]
async fn each_team_gets_only_its_own_credential_and_its_own_deliveries() {
    let Some(env) = new_env().await else { return };
    let team = OtherCluster::beside(&env).await;
    team.namespace.grant("startline", &env.service_account, controller_rules()).await;
    let (controller_namespace, team_namespace) = (env.namespace.name.as_str(), team.namespace.name.as_str());
    let url = env.github.url();
    for (file, content) in [
        ("github_token", TOKEN),
        ("github_url", &url),
        ("webhook_secret", "the team's"),
        ("namespaces", team_namespace),
    ] {
        env.write(&format!("credentials/team/{file}"), content);
    }
    // The third namespace does not exist, which must not stop the others from being served.
    let serve =
        start_ready(replica(&env, "only").args(["-n", controller_namespace, "-n", team_namespace, "-n", "deleted"]))
            .await;

    env.apply_pool("linux", json!({})).await;
    assert_contains_all(&env.until_reason("linux", "InvalidPool").await, &["has no namespaces file"]);
    env.write_credential("namespaces", controller_namespace);
    env.until_ready("linux").await;
    team.apply_pool(&env, "not-allowed", json!({})).await;
    assert_contains_all(&team.until_reason("not-allowed", "InvalidPool").await, &["does not allow the namespace"]);
    assert_eq!(env.github.scale_set("not-allowed"), None);
    team.apply_pool(&env, "linux", json!({"github": {"credentials": "team"}})).await;
    assert_contains_all(&team.until_reason("linux", "PoolConflict").await, &[&format!("{controller_namespace}/linux")]);
    team.apply_pool(&env, "gpu", json!({"github": {"credentials": "team"}})).await;
    team.until_reason("gpu", "Ready").await;
    env.until_succeeded(&[env.queue(1, job("linux")), env.queue(1, job("gpu"))].concat()).await;
    env.assert_nothing_left().await;

    let webhook = serve.address("webhook");
    for (secret, label) in [(WEBHOOK_SECRET, "gpu"), ("the team's", "linux"), ("the team's", "gpu")] {
        assert_eq!(deliver(&webhook, Some(secret), label).await.0, StatusCode::ACCEPTED);
    }
    let waiting = async || {
        team.kubectl(&["get", "runnerpool", "gpu", "-o=jsonpath={.status.waiting}/{.status.starting}"], "").await
    };
    until("the team's own delivery has started a runner", async || {
        env.github.runners().iter().any(|runner| runner.online)
    })
    .await;
    until("its pool counts one job", async || waiting().await.starts_with("1/")).await;
    assert_eq!(team.namespace.api::<Pod>().list(&Default::default()).await.unwrap().items.len(), 1);
    assert_eq!(env.pods().await, []);

    // The team's namespace has no Lease, but its state ConfigMaps say where the controller runs.
    let refusal = run(&team.namespace, &["cleanup", "--yes"], "").await.unwrap_err();
    assert_contains_all(
        &refusal,
        &[&format!("a controller (only) is running in the namespace {controller_namespace}")],
    );
}
