//! From nothing to a first job, in headless Chromium. The browser's steps are in `tests/browser/setup.cjs`.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::Api;
use serde_json::{Value, json};
use startline::fakes::github::{Effect, Fault, Hook, Job, Operation};
use tokio::net::TcpListener;

use super::desk::{Desk, address, secret};
use crate::chart::Helm;
use crate::harness::{Background, ControlPlane, Process, browse, tools, until};
use crate::installation::{Installation, Serve, Setup, job};
use crate::main_job::tunnel;

async fn go_through(setup: &mut Process, scenario: &str) {
    let mut browser = browse(&tools().unwrap(), "setup.cjs", scenario, &address(setup).await);
    assert!(browser.exit().await.success());
}

/// Declares the pool that the chart makes of the values that setup printed, and gives those values.
async fn apply_pool(site: &Installation, values: &str) -> Value {
    let objects = Helm::new().unwrap().objects(values);
    let pool = objects.iter().find(|object| object["kind"] == "RunnerPool").unwrap();
    if let Some(name) = pool["spec"]["caBundle"]["configMap"].as_str() {
        let file = format!("--from-file=ca.crt={}", site.path("ca.crt").display());
        site.kubectl(&["create", "configmap", name, &file], "").await.unwrap();
    }
    site.apply_pool("linux", pool["spec"].clone()).await;
    site.until_ready("linux").await;
    serde_saphyr::from_str(values).unwrap()
}

#[tokio::test]
async fn an_organisations_app_made_past_a_proxy_and_a_private_ca_runs_a_job_and_signs_its_webhooks() {
    let Some(site) = Installation::with(Setup { https: true, ..Setup::default() }).await else { return };
    let (desk, host) = (Desk::at(&site.github), site.github.url().replace("https://", ""));
    let (listener, asked) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::default());
    let mut command = desk.for_folder("acme");
    command.env("HTTPS_PROXY", format!("http://{}", listener.local_addr().unwrap()));
    let _proxy = Background::run(tunnel(listener, host.clone(), Arc::clone(&asked)));
    command.args(["--webhook-url", "https://ci.example.com"]);
    assert!(desk.failure(Process::start(&mut command)).await.contains("with --ca-file"));

    let mut setup = Process::start(command.arg("--ca-file").arg(site.path("ca.crt")));
    go_through(&mut setup, "organisation").await;
    let values = desk.values(&mut setup).await;

    let app = desk.app().await;
    let least = json!({"actions": "read", "metadata": "read", "organization_self_hosted_runners": "write"});
    assert_eq!((json!(app.permissions), json!(app.events)), (least, json!(["workflow_job"])));
    assert_eq!(desk.folder()["github_url"], format!("https://{host}/acme"));
    assert_eq!(desk.copies_of_key().await, [desk.path("credentials/default/github_app_private_key")]);
    assert_eq!(*asked.lock().unwrap(), BTreeSet::from([format!("CONNECT {host} HTTP/1.1")]));

    let serve = Serve::start(site.command().env("STARTLINE_CREDENTIALS", desk.path("credentials"))).await;
    site.github
        .route_app_hook(&app.id, &Hook::url(&serve.address("webhook"), "", Some(&site.authority.pem())).unwrap());
    assert_eq!(apply_pool(&site, &values).await["ingress"]["host"], "ci.example.com");
    site.until_succeeded(&site.queue(1, job("linux"))).await;
    until("a delivery is accepted", async || site.github.ledger().deliveries_accepted > 0).await;
}

#[tokio::test]
async fn a_users_app_goes_to_a_secret_in_a_new_namespace_and_runs_a_repositorys_job_without_webhooks() {
    let Some(site) = Installation::new().await else { return };
    let (desk, namespace) = (Desk::at(&site.github), format!("{}-new", site.namespace.name));
    site.github.add_user("someone");
    let mut command = desk.command("someone/shop");
    command.args(["-n", &namespace]).env("KUBECONFIG", ControlPlane::shared().await.unwrap().admin().kubeconfig());

    let mut setup = Process::start(&mut command);
    go_through(&mut setup, "user").await;
    let app = desk.app().await;
    site.github.select_repositories(site.github.installations_of(&app.id)[0], &["someone/shop"]);
    let values = desk.values(&mut setup).await;

    let least = json!({"actions": "read", "administration": "write", "metadata": "read"});
    assert_eq!((json!(app.permissions), app.webhook_url), (least, None));
    assert!(values.contains(&format!("helm install startline charts/startline -n {namespace} ")), "{values}");
    assert!(desk.copies_of_key().await.is_empty());

    for (name, content) in secret(&Api::namespaced(site.namespace.client.clone(), &namespace)).await {
        site.write(&format!("mounted/default/{name}"), &content);
    }
    let _serve = Serve::start(site.command().env("STARTLINE_CREDENTIALS", site.path("mounted"))).await;
    assert_eq!(apply_pool(&site, &values).await["webhook"]["enabled"], false);
    site.until_succeeded(&site.queue(1, Job::new("someone/shop", &["linux"]))).await;
}

#[tokio::test]
async fn a_github_that_fails_after_the_confirmation_is_shown_in_the_browser_and_needs_no_second_one() {
    let Some(_) = tools() else { return };
    let desk = Desk::new().await;
    desk.github.inject(Fault::on(Operation::ConvertManifest, Effect::Status(503)).times(1));
    let mut setup = Process::start(&mut desk.for_folder("acme"));
    go_through(&mut setup, "failure").await;
    assert!(desk.failure(setup).await.contains("503"));

    desk.finish(Process::start(&mut desk.for_folder("acme"))).await;
    desk.assert_holds_the_key(&desk.folder()).await;
}
