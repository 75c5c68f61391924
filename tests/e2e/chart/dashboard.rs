//! The dashboard for developers. `console::sign_in` runs oauth2-proxy with the flags that the chart gives it.

use serde_json::{Value, json};

use super::{Helm, of_kind, settings, values, with};

fn shared(changes: Value) -> Value {
    let sign_in = json!({"enabled": true, "secretName": "sign-in", "github": {"org": "acme"}});
    json!({"dashboard": with(json!({"host": "builds.example.com", "signIn": sign_in}), changes)})
}

#[test]
fn every_way_in_leads_to_the_proxy_which_has_none_of_the_controllers_secrets() {
    let Some(helm) = Helm::new() else { return };
    let off = helm.objects(&values(json!({})));
    assert!(settings(&off, "STARTLINE_CONSOLE_URL").is_empty() && !json!(off).to_string().contains("4180"));

    let ways =
        json!({"ingress": {"enabled": true}, "httpRoute": {"enabled": true, "parentRefs": [{"name": "internal"}]}});
    let peers = json!([{"namespaceSelector": {"matchLabels": {"ingress": "true"}}}]);
    let objects = helm.objects(&values(with(shared(ways), json!({"networkPolicy": {"dashboardFrom": peers}}))));
    let service =
        of_kind(&objects, "Service").into_iter().find(|it| it["spec"]["ports"][0]["name"] == "dashboard").unwrap();
    let ingress = &of_kind(&objects, "Ingress")[0]["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"];
    let route = &of_kind(&objects, "HTTPRoute")[0]["spec"]["rules"][0]["backendRefs"][0];
    assert_eq!([&ingress["name"], &route["name"]], [&service["metadata"]["name"]; 2]);

    let proxy = &of_kind(&objects, "Deployment")[0]["spec"]["template"]["spec"]["containers"][1];
    assert_eq!(proxy["ports"][0]["name"], service["spec"]["ports"][0]["targetPort"]);
    let token =
        json!({"name": "no-token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true});
    assert_eq!(proxy["volumeMounts"], json!([token]));
    let rule = json!({"ports": [{"port": proxy["ports"][0]["containerPort"], "protocol": "TCP"}], "from": peers});
    assert!(
        of_kind(&objects, "NetworkPolicy")
            .iter()
            .any(|it| it["spec"]["ingress"].as_array().is_some_and(|all| all.contains(&rule)))
    );
    assert!(
        helm.notes(&values(shared(json!({})))).contains("callback URL to https://builds.example.com/oauth2/callback")
    );
}

#[test]
fn values_that_would_admit_strangers_are_refused() {
    let Some(helm) = Helm::new() else { return };
    let oidc =
        |oidc| json!({"signIn": {"github": null, "oidc": with(json!({"issuerUrl": "https://id.example.com"}), oidc)}});
    for (changes, message) in [
        (json!({"signIn": {"enabled": false}, "ingress": {"enabled": true}}), "with no sign-in"),
        (json!({"signIn": {"enabled": false}, "httpRoute": {"enabled": true}}), "with no sign-in"),
        (json!({"signIn": {"github": null}}), "does not say who may sign in"),
        (json!({"signIn": {"oidc": {"groups": ["ci"]}}}), "Keep one"),
        (oidc(json!({})), "every account that the provider has"),
        (oidc(json!({"emailDomains": ["*"]})), "every account that the provider has"),
        (json!({"signIn": {"extraArgs": ["--skip-auth-route=.*"]}}), "past the sign-in"),
        (json!({"signIn": {"secretName": ""}}), "cookie-secret"),
        (json!({"host": ""}), "dashboard.host is not set"),
        (json!({"httpRoute": {"enabled": true}}), "Name the Gateway"),
    ] {
        let error = helm.run(&["template", "startline"], &values(shared(changes))).unwrap_err();
        assert!(error.contains(message), "{message}: {error}");
    }
}
