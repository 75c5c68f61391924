//! Converts ARC's `proxy` and `githubServerTLS`. In ARC they also apply to the controller; in a pool they cannot.

use serde_json::json;

use super::{
    Result,
    builder::PoolBuilder,
    naming::dns_label,
    pod,
    report::Outcome::{Changed, Ignored, Unsupported},
    yaml::Node,
};
use crate::crd::names::CA_VOLUME;

const ARC_CA_VOLUME: &str = "github-server-tls-cert";

pub fn convert_proxy(builder: &mut PoolBuilder, parent: &mut Node, template: &mut Node) -> Result<()> {
    let mut input = builder.take_map(parent, "proxy")?;
    let mut proxy = Node::null_at(&input.origin);
    for scheme in ["http", "https"] {
        let server = server(builder, &mut input, scheme)?;
        let value = Some(server["url"].text()).filter(|_| !server.has("credentialSecretRef"));
        if !server.is_empty() {
            override_variable(builder, template, &format!("{scheme}_proxy"), value);
        }
        proxy.put(scheme, server);
    }
    let mut hosts = input.take("noProxy");
    if hosts.is_list() && !hosts.is_empty() {
        for host in hosts.items_mut() {
            *host = builder.as_text(std::mem::take(host))?;
        }
        let joined = hosts.items().iter().map(Node::text).collect::<Vec<_>>().join(",");
        override_variable(builder, template, "no_proxy", Some(&joined));
        proxy.put("noProxy", hosts);
    } else {
        builder.tracker.note_if_set(&hosts, Ignored, "ARC takes only a list here.");
    }
    builder.tracker.note_unknown(&input, "http https noProxy");
    let note = "It now applies only to the runners and the dind daemon. For the controller, set the chart's proxy.";
    builder.tracker.note_if_set(&proxy, Changed, note);
    builder.spec.put("proxy", proxy);
    Ok(())
}

fn server(builder: &mut PoolBuilder, proxy: &mut Node, scheme: &str) -> Result<Node> {
    let mut input = builder.take_map(proxy, scheme)?;
    let (mut url, mut secret) =
        (builder.take_text(&mut input, "url")?, builder.take_text(&mut input, "credentialSecretRef")?);
    builder.tracker.note_unknown(&input, "url credentialSecretRef");
    let mut server = Node::default();
    if url.is_empty() {
        builder.tracker.note_if_set(&secret, Ignored, "There is no url for it.");
        return Ok(server);
    }
    let (protocol, address) = url.text().split_once("://").unwrap_or(("http", url.text()));
    let host = address.rsplit('@').next().unwrap_or_default();
    let protocol = if protocol.bytes().all(|byte| byte.is_ascii_alphanumeric()) { protocol } else { "http" };
    if host != address {
        if secret.is_empty() {
            secret = dns_label(&format!("{}-{scheme}-proxy", builder.arc_name.text())).into();
        }
        let note = format!(
            "Its user and password are left out. Put them in the Secret {}, as `username` and `password`.",
            secret.text()
        );
        builder.tracker.note(&url, Unsupported, note);
    } else if !secret.is_empty() {
        let note = "ARC percent-encoded the user and the password. Now they must already be encoded in the Secret.";
        builder.tracker.note(&secret, Changed, note);
    }
    url.rewrite(format!("{protocol}://{host}"));
    server.put("url", url);
    server.put("credentialSecretRef", secret);
    Ok(server)
}

/// Keeps ARC's precedence: its proxy variable overrides the template's. Startline instead skips its own variable if the
/// template has one of that name in either letter case.
fn override_variable(builder: &mut PoolBuilder, template: &mut Node, name: &str, value: Option<&str>) {
    pod::edit_runner(template, |runner| {
        builder.tracker.note_each(runner.at("env").take_named(name), Ignored, "ARC sets this variable from `proxy`.");
        match (runner["env"].named(&name.to_uppercase()), value) {
            (Some(_), Some(value)) => pod::add_env(runner, name, value),
            (Some(own), None) => {
                builder.tracker.note(own, Changed, format!("While it is set, Startline adds no {name}."))
            }
            (None, _) => {}
        }
    });
}

pub fn convert_ca(builder: &mut PoolBuilder, parent: &mut Node, template: &mut Node) -> Result<()> {
    let mut tls = builder.take_map(parent, "githubServerTLS")?;
    // An AutoscalingRunnerSet has no such field: its template has the mount already.
    let directory = if builder.source == "AutoscalingRunnerSet" {
        Node::default()
    } else {
        builder.take_text(&mut tls, "runnerMountPath")?
    };
    let mut source = builder.take_map(&mut tls, "certificateFrom")?;
    let mut reference = builder.take_map(&mut source, "configMapKeyRef")?;
    let (name, key) = (builder.take_text(&mut reference, "name")?, builder.take_text(&mut reference, "key")?);
    builder.tracker.note_unknown(&tls, "certificateFrom runnerMountPath");
    if name.is_empty() || key.is_empty() {
        let note = "It needs certificateFrom.configMapKeyRef with a name and a key.";
        builder.tracker.note_each([name, key, directory], Ignored, note);
        return Ok(());
    }
    let controller =
        format!("For the controller to trust it, copy the ConfigMap {} and set the chart's caBundle.", name.text());
    if directory.is_empty() {
        builder.tracker.note(&tls, Unsupported, format!("A pool cannot set this. {controller}"));
        return Ok(());
    }
    builder.tracker.note(&tls, Changed, format!("It now applies only to the runners. {controller}"));
    let is_named = |container: &Node| container["volumeMounts"].named(ARC_CA_VOLUME).is_some();
    if pod::containers(template).any(is_named) || template["spec"]["volumes"].named(CA_VOLUME).is_some() {
        inline_ca_mount(template, name.text(), key.text(), directory.text());
    } else {
        let bundle = builder.spec.at("caBundle");
        bundle.put("configMap", name);
        bundle.put("key", key);
        bundle.put("directory", directory);
    }
    Ok(())
}

/// Mounts the CA directly, for templates that refer to ARC's CA volume or already use the name of Startline's.
fn inline_ca_mount(template: &mut Node, config_map: &str, key: &str, directory: &str) {
    let path = format!("{}/{key}", directory.trim_end_matches('/'));
    let source = json!({ "name": config_map, "items": [{ "key": key, "path": key }] });
    pod::add_named(template.at("spec").at("volumes"), json!({ "name": ARC_CA_VOLUME, "configMap": source }));
    pod::edit_runner(template, |runner| {
        pod::add_named(runner.at("volumeMounts"), json!({ "name": ARC_CA_VOLUME, "mountPath": path, "subPath": key }));
        pod::add_env(runner, "NODE_EXTRA_CA_CERTS", &path);
        pod::add_env(runner, "RUNNER_UPDATE_CA_CERTS", "1");
    });
}
