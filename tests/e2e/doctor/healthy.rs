//! A healthy installation, and checks of its public webhook address.

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::Ingress;
use kube::api::{ListParams, WatchEvent, WatchParams};
use serde_json::{Value, json};
use startline::fakes::github::{Hook, Operation};

use super::{
    Report, caller_rules, create_secret, deploy, doctor, doctor_as, labels, make_pods_ready, until_crd_is_published,
};
use crate::console::kubelet;
use crate::harness::{free_address, until};
use crate::test_env::{APP_ID, Auth, EnvOptions, Serve, TestEnv, WEBHOOK_SECRET};

const IGNORED: &str = r#"startline_deliveries_total{result="ignored"}"#;

async fn objects(env: &TestEnv) -> String {
    let kinds = "pods,secrets,configmaps,serviceaccounts,roles,rolebindings,pvc,pdb,leases,runnerpools,deployments";
    let columns = "custom-columns=:.kind,:.metadata.name,:.metadata.uid,:.metadata.generation,:.metadata.labels,:.metadata.annotations,:.rules";
    env.kubectl(&["get", kinds, "-o", columns], "").await.unwrap()
}

#[tokio::test]
async fn a_healthy_installation_passes_with_no_flag_and_nothing_is_changed_or_revealed() {
    let options = EnvOptions { auth: Auth::AppPkcs1, https: true, ..EnvOptions::default() };
    let Some(env) = TestEnv::with(options).await else { return };
    let serve = Serve::start(env.command().env("HOSTNAME", "startline-0")).await;
    let _kubelet =
        kubelet::serve_pod(&env, "startline-0", serve.address("console").trim_start_matches("http://")).await;
    let hook = Hook::url(&serve.address("webhook"), WEBHOOK_SECRET, Some(&env.ca.pem())).unwrap();
    let hook = env.github.set_app_hook(APP_ID, hook);
    env.apply_pool("linux", json!({})).await;
    create_secret(&env, "startline-github").await;
    deploy(&env, "startline", 2).await;
    make_pods_ready(&env).await;
    let caller = env.namespace.service_account("caller", caller_rules()).await;
    env.until_ready("linux").await;
    until("the pool has its PDB", async || objects(&env).await.contains("PodDisruptionBudget")).await;
    let ca_file = env.path("ca.crt");
    let trusting = || doctor_as(&caller, &["--ca-file", ca_file.to_str().unwrap()]);
    until_crd_is_published(&env).await;

    let (before, pings) = (objects(&env).await, serve.metric(IGNORED).await.unwrap());
    let pods = env.namespace.api::<Pod>();
    let version = pods.list(&ListParams::default()).await.unwrap().metadata.resource_version.unwrap();
    env.github.record_requests();
    let report = Report::of(trusting()).await;
    assert_eq!(report.problems(), "");
    let expected = "kubernetes definition rights deployment secrets replicas leader version usage history credential \
                    connection ca clock key installation permissions events runner-service pool dry-run runner-group \
                    labels risks ready webhook deliveries ping";
    assert_eq!(report.ids("pass"), expected);
    assert_eq!(serve.metric(IGNORED).await, Some(pings + 1.0));
    assert_eq!(objects(&env).await, before);
    // The controller would delete a stray pod at once, so only a watch can show that none was created.
    let changes = pods.watch(&WatchParams::default().timeout(1), &version).await.unwrap();
    let changes: Vec<_> = changes.try_collect().await.unwrap();
    assert!(!changes.iter().any(|change| matches!(change, WatchEvent::Added(_))));
    let writes = env.github.take_requests().into_iter().filter(|request| request.method != "GET");
    assert_eq!(writes.map(|request| request.operation).collect::<Vec<Operation>>(), []);
    let stats = env.github.stats();
    assert_eq!((env.github.scale_sets().len(), stats.open_sessions, stats.registrations_made), (1, 1, 0));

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
    assert!(printed.ends_with("\n28 passed, 0 warnings, 0 failed\n") && !printed.contains('\x1b'));

    Report::of(doctor_as(&caller, &[])).await.assert_fails("ping", &["is not trusted here", "--ca-file"]);
    // The leader's pod does not belong to the Deployment, and `doctor` would report that first.
    env.kubectl(&["delete", "deployment", "startline"], "").await.unwrap();
    let mut moved = trusting();
    moved.args(["--console-port", "8082"]);
    Report::of(moved).await.assert_fails("leader", &["connection refused", "are not checked"]);
    let unprivileged = env.namespace.service_account("unprivileged", json!([])).await;
    let report = Report::of(doctor_as(&unprivileged, &[])).await;
    report.assert_fails("", &["lack of RBAC permission to list the Deployments", "may not read the Lease"]);
    let mut rules = caller_rules();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"][0] != "pods/portforward");
    let no_port_forward = env.namespace.service_account("no-port-forward", rules).await;
    let report = Report::of(doctor_as(&no_port_forward, &[])).await;
    assert_eq!((&*report.ids("fail"), &*report.ids("warn")), ("", "leader"), "{}", report.problems());

    env.github.set_hook_secret(hook, "another");
    env.github.ping(hook);
    Report::until("deliveries", "fail", "401", trusting).await.assert_fails("deliveries", &["webhook_secret the same"]);
}

#[tokio::test]
async fn a_broken_public_address_is_named() {
    let Some(env) = TestEnv::new().await else { return };
    let serve = env.serve().await;
    let (console, webhook) = (serve.address("console"), serve.address("webhook"));
    let ping = |url: &str| doctor(&["--console", &console, "--webhook-url", url]);
    until_crd_is_published(&env).await;
    Report::of(ping(&webhook)).await.assert_fails("", &["there is no pool", "Recent Deliveries"]);
    Report::of(doctor(&["--console", &console])).await.assert_fails("", &["no public address is known"]);
    Report::of(ping(&webhook.replace("/webhook", "/hook"))).await.assert_fails("ping", &["404", "must be /webhook"]);
    Report::of(ping(&format!("http://{}/webhook", free_address()))).await.assert_fails("ping", &["cannot be reached"]);

    let other_env = TestEnv::new().await.unwrap();
    other_env.write_credential("webhook_secret", "another");
    let other_controller = other_env.serve().await;
    Report::of(ping(&other_controller.address("webhook"))).await.assert_fails("ping", &["401", "other secrets"]);
    let follower = env.serve().await;
    Report::of(doctor(&["--console", &follower.address("console")])).await.assert_fails("leader", &["not the leader"]);

    // No ping is sent to these hosts: `doctor` skips a route that failed its check,
    // and the last case has no secret to sign with.
    let caller = env.namespace.service_account("caller", caller_rules()).await;
    let routed = || {
        let mut command = doctor_as(&caller, &["--console", &console, "-n", &env.namespace.name]);
        // If a ping were sent anyway, it would go to an unused local port.
        command.env("HTTPS_PROXY", format!("http://{}", free_address()));
        command
    };
    let route = async |host: Value| {
        let backend = json!({"service": {"name": "startline", "port": {"name": "webhook"}}});
        let http = json!({"paths": [{"path": "/webhook", "pathType": "Exact", "backend": backend}]});
        let spec = json!({"tls": [{"secretName": "ci-tls"}], "rules": [{"host": host, "http": http}]});
        env.namespace
            .apply::<Ingress>(json!({"metadata": {"name": "startline", "labels": labels()}, "spec": spec}))
            .await
    };
    route(Value::Null).await;
    Report::of(routed()).await.assert_fails("route", &["the Ingress startline names no host", "ingress.host"]);
    route(json!("ci.acme.test")).await;
    Report::of(routed()).await.assert_fails("route", &["the Secret ci-tls does not exist"]);

    env.write_credential("webhook_secret", "");
    Report::until("webhook", "pass", "scale set alone", || doctor(&["--console", &console]))
        .await
        .assert_fails("", &[]);
    create_secret(&env, "ci-tls").await;
    Report::of(routed()).await.assert_fails("webhook", &["https://ci.acme.test/webhook refuses every delivery"]);
}
