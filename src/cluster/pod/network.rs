//! Gives containers the pool's proxy and private certificate authorities.

use serde_json::{Value, json};

use super::edit::{add_env, add_named, add_volume_mount};
use crate::crd::{CaBundle, Pool, ProxyServer, names::CA_VOLUME};

/// The daemon trusts every file in this directory, without `update-ca-certificates` having to run.
const DAEMON_CA_PATH: &str = "/etc/ssl/certs/startline-ca-bundle.pem";

pub fn configure_runner(spec: &mut Value, runner: &mut Value, pool: &Pool) {
    add_proxy(runner, pool);
    let Some(bundle) = &pool.spec.ca_bundle else { return };
    let source = json!({ "name": bundle.config_map, "items": [{ "key": bundle.key(), "path": bundle.key() }] });
    add_named(&mut spec["volumes"], json!({ "name": CA_VOLUME, "configMap": source }));
    mount_bundle(runner, bundle, &bundle.path());
    add_env(runner, "NODE_EXTRA_CA_CERTS", &bundle.path());
    add_env(runner, "RUNNER_UPDATE_CA_CERTS", "1");
}

pub fn configure_daemon(daemon: &mut Value, pool: &Pool) {
    add_proxy(daemon, pool);
    if let Some(bundle) = &pool.spec.ca_bundle {
        mount_bundle(daemon, bundle, DAEMON_CA_PATH);
    }
}

fn mount_bundle(container: &mut Value, bundle: &CaBundle, path: &str) {
    add_volume_mount(
        container,
        json!({ "name": CA_VOLUME, "mountPath": path, "subPath": bundle.key(), "readOnly": true }),
    );
}

fn add_proxy(container: &mut Value, pool: &Pool) {
    let Some(proxy) = &pool.spec.proxy else { return };
    for (variable, server) in [("http_proxy", &proxy.http), ("https_proxy", &proxy.https)] {
        if let Some(server) = server.as_ref().filter(|_| !has_env(container, variable)) {
            add_server(container, variable, server);
        }
    }
    if !proxy.no_proxy.is_empty() && !has_env(container, "no_proxy") {
        add_env(container, "no_proxy", &proxy.no_proxy.join(","));
    }
}

/// The kubelet puts the password into the URL, so neither the controller nor the pod's spec ever holds it.
fn add_server(container: &mut Value, variable: &str, server: &ProxyServer) {
    let Some(secret) = &server.credential_secret_ref else { return add_env(container, variable, server.url()) };
    let [user, password] = ["username", "password"].map(|key| {
        let name = format!("{variable}_{key}").to_uppercase();
        let source = json!({ "secretKeyRef": { "name": secret, "key": key } });
        add_named(&mut container["env"], json!({ "name": name, "valueFrom": source }));
        name
    });
    add_env(container, variable, &server.url().replacen("://", &format!("://$({user}):$({password})@"), 1));
}

/// Programs read proxy variables in either letter case.
fn has_env(container: &Value, name: &str) -> bool {
    let mut variables = container["env"].as_array().into_iter().flatten();
    variables.any(|variable| variable["name"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(name)))
}
