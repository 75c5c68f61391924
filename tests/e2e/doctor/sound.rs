//! An installation with nothing wrong, and then its public address.

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::Ingress;
use kube::api::{ListParams, WatchEvent, WatchParams};
use serde_json::{Value, json};
use startline::fakes::github::{Hook, Operation};

use super::{Report, callers_rules, create_secret, deploy, doctor, doctor_as, labels, make_pods_ready, published};
use crate::console::kubelet;
use crate::harness::{free_address, until};
use crate::installation::{APP_ID, Installation, Login, Serve, Setup, WEBHOOK_SECRET};

const IGNORED: &str = r#"startline_deliveries_total{result="ignored"}"#;

async fn objects(site: &Installation) -> String {
    let kinds = "pods,secrets,configmaps,serviceaccounts,roles,rolebindings,pvc,pdb,leases,runnerpools,deployments";
    let columns = "custom-columns=:.kind,:.metadata.name,:.metadata.uid,:.metadata.generation,:.metadata.labels,:.metadata.annotations,:.rules";
    site.kubectl(&["get", kinds, "-o", columns], "").await.unwrap()
}

#[tokio::test]
async fn a_sound_installation_passes_with_no_flag_and_nothing_is_changed_or_revealed() {
    let setup = Setup { login: Login::AppPkcs1, https: true, ..Setup::default() };
    let Some(site) = Installation::with(setup).await else { return };
    let serve = Serve::start(site.command().env("HOSTNAME", "startline-0")).await;
    let _kubelet = kubelet::host(&site, "startline-0", serve.address("console").trim_start_matches("http://")).await;
    let hook = Hook::url(&serve.address("webhook"), WEBHOOK_SECRET, Some(&site.authority.pem())).unwrap();
    let hook = site.github.set_app_hook(APP_ID, hook);
    site.apply_pool("linux", json!({})).await;
    create_secret(&site, "startline-github").await;
    deploy(&site, "startline", 2).await;
    make_pods_ready(&site).await;
    let caller = site.namespace.service_account("caller", callers_rules()).await;
    site.until_ready("linux").await;
    until("the pool has its budget", async || objects(&site).await.contains("PodDisruptionBudget")).await;
    let ca_file = site.path("ca.crt");
    let trusting = || doctor_as(&caller, &["--ca-file", ca_file.to_str().unwrap()]);
    published(&site).await;

    let (before, pings) = (objects(&site).await, serve.metric(IGNORED).await.unwrap());
    let pods = site.namespace.api::<Pod>();
    let version = pods.list(&ListParams::default()).await.unwrap().metadata.resource_version.unwrap();
    site.github.record_requests();
    let report = Report::of(trusting()).await;
    assert_eq!(report.trouble(), "");
    let expected = "kubernetes definition rights deployment secrets replicas leader version credential connection ca \
                    clock key installation permissions events runner-service pool dry-run runner-group labels ready \
                    webhook deliveries ping";
    assert_eq!(report.ids("pass"), expected);
    assert_eq!(serve.metric(IGNORED).await, Some(pings + 1.0));
    assert_eq!(objects(&site).await, before);
    // The controller would remove a stray pod at once, so only a watch can show that there never was one.
    let changes = pods.watch(&WatchParams::default().timeout(1), &version).await.unwrap();
    let changes: Vec<_> = changes.try_collect().await.unwrap();
    assert!(!changes.iter().any(|change| matches!(change, WatchEvent::Added(_))));
    let writes = site.github.take_requests().into_iter().filter(|request| request.method != "GET");
    assert_eq!(writes.map(|request| request.operation).collect::<Vec<Operation>>(), []);
    let ledger = site.github.ledger();
    assert_eq!((site.github.scale_sets().len(), ledger.open_sessions, ledger.registrations_made), (1, 1, 0));

    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let ask = || client.get(serve.address("console") + "/api/doctor");
    let findings = ask().send().await.unwrap().text().await.unwrap();
    assert!(
        findings.contains("sha256=") && ![WEBHOOK_SECRET, "PRIVATE KEY", "ghs_"].iter().any(|it| findings.contains(it))
    );
    assert_eq!(ask().header("sec-fetch-site", "cross-site").send().await.unwrap().status(), 403);

    let printed = tokio::process::Command::from(trusting()).output().await.unwrap().stdout;
    let printed = String::from_utf8(printed).unwrap();
    println!("{printed}");
    assert!(printed.ends_with("\n25 passed, 0 warnings, 0 failed\n") && !printed.contains('\x1b'));

    Report::of(doctor_as(&caller, &[])).await.assert_fails("ping", &["is not trusted here", "--ca-file"]);
    // The leader's pod is not the Deployment's own, which would be reported first.
    site.kubectl(&["delete", "deployment", "startline"], "").await.unwrap();
    let mut moved = trusting();
    moved.args(["--console-port", "8082"]);
    Report::of(moved).await.assert_fails("leader", &["connection refused", "are not checked"]);
    let stranger = site.namespace.service_account("stranger", json!([])).await;
    let report = Report::of(doctor_as(&stranger, &[])).await;
    report.assert_fails("", &["lack of a right to list the Deployments", "may not read the Lease"]);
    let mut rules = callers_rules();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"][0] != "pods/portforward");
    let onlooker = site.namespace.service_account("onlooker", rules).await;
    let report = Report::of(doctor_as(&onlooker, &[])).await;
    assert_eq!((&*report.ids("fail"), &*report.ids("warn")), ("", "leader"), "{}", report.trouble());

    site.github.set_hook_secret(hook, "another");
    site.github.ping(hook);
    Report::once("deliveries", "fail", "401", trusting).await.assert_fails("deliveries", &["webhook_secret the same"]);
}

#[tokio::test]
async fn a_public_address_that_leads_nowhere_is_named() {
    let Some(site) = Installation::new().await else { return };
    let serve = site.serve().await;
    let (console, webhook) = (serve.address("console"), serve.address("webhook"));
    let ping = |url: &str| doctor(&["--console", &console, "--webhook-url", url]);
    published(&site).await;
    Report::of(ping(&webhook)).await.assert_fails("", &["there is no pool", "Recent Deliveries"]);
    Report::of(doctor(&["--console", &console])).await.assert_fails("", &["no public address is known"]);
    Report::of(ping(&webhook.replace("/webhook", "/hook"))).await.assert_fails("ping", &["404", "must be /webhook"]);
    Report::of(ping(&format!("http://{}/webhook", free_address()))).await.assert_fails("ping", &["cannot be reached"]);

    let elsewhere = Installation::new().await.unwrap();
    elsewhere.write_credential("webhook_secret", "another");
    let rival = elsewhere.serve().await;
    Report::of(ping(&rival.address("webhook"))).await.assert_fails("ping", &["401", "other secrets"]);
    let follower = site.serve().await;
    Report::of(doctor(&["--console", &follower.address("console")])).await.assert_fails("leader", &["not the leader"]);

    // No ping goes to these hosts: a route that has failed is not tried, and the last has no secret to sign with.
    let caller = site.namespace.service_account("caller", callers_rules()).await;
    let routed = || {
        let mut command = doctor_as(&caller, &["--console", &console, "-n", &site.namespace.name]);
        // Should one be sent all the same, it ends at a port of the test's own.
        command.env("HTTPS_PROXY", format!("http://{}", free_address()));
        command
    };
    let route = async |host: Value| {
        let backend = json!({"service": {"name": "startline", "port": {"name": "webhook"}}});
        let http = json!({"paths": [{"path": "/webhook", "pathType": "Exact", "backend": backend}]});
        let spec = json!({"tls": [{"secretName": "ci-tls"}], "rules": [{"host": host, "http": http}]});
        site.namespace
            .apply::<Ingress>(json!({"metadata": {"name": "startline", "labels": labels()}, "spec": spec}))
            .await
    };
    route(Value::Null).await;
    Report::of(routed()).await.assert_fails("route", &["the Ingress startline names no host", "ingress.host"]);
    route(json!("ci.acme.test")).await;
    Report::of(routed()).await.assert_fails("route", &["the Secret ci-tls does not exist"]);

    site.write_credential("webhook_secret", "");
    Report::once("webhook", "pass", "scale set alone", || doctor(&["--console", &console])).await.assert_fails("", &[]);
    create_secret(&site, "ci-tls").await;
    Report::of(routed()).await.assert_fails("webhook", &["https://ci.acme.test/webhook refuses every delivery"]);
}
