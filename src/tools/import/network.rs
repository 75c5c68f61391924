//! ARC's `proxy` and `githubServerTLS`. They served its controller too, which a pool cannot configure.

use serde_json::json;

use super::{
    Problem,
    draft::Draft,
    naming::dns_label,
    pod,
    report::Verdict::{Changed, Ignored, Unsupported},
    yaml::Node,
};
use crate::crd::names::CA_VOLUME;

const ARCS_CA_VOLUME: &str = "github-server-tls-cert";

pub fn proxy(draft: &mut Draft, parent: &mut Node, template: &mut Node) -> Result<(), Problem> {
    let mut written = draft.map(parent, "proxy")?;
    let mut proxy = Node::null_at(&written.origin);
    for scheme in ["http", "https"] {
        let server = server(draft, &mut written, scheme)?;
        let value = Some(server["url"].text()).filter(|_| !server.has("credentialSecretRef"));
        if !server.is_empty() {
            overrule(draft, template, &format!("{scheme}_proxy"), value);
        }
        proxy.put(scheme, server);
    }
    let mut hosts = written.take("noProxy");
    if hosts.is_list() && !hosts.is_empty() {
        for host in hosts.items_mut() {
            *host = draft.as_text(std::mem::take(host))?;
        }
        let joined = hosts.items().iter().map(Node::text).collect::<Vec<_>>().join(",");
        overrule(draft, template, "no_proxy", Some(&joined));
        proxy.put("noProxy", hosts);
    } else {
        draft.ledger.leave(&hosts, Ignored, "ARC takes only a list here.");
    }
    draft.ledger.ignore_rest(&written, "http https noProxy");
    let note = "It now serves the runners only, with a dind mode's daemon. For the controller, set the chart's proxy.";
    draft.ledger.leave(&proxy, Changed, note);
    draft.spec.put("proxy", proxy);
    Ok(())
}

fn server(draft: &mut Draft, proxy: &mut Node, scheme: &str) -> Result<Node, Problem> {
    let mut written = draft.map(proxy, scheme)?;
    let (mut url, mut secret) = (draft.text(&mut written, "url")?, draft.text(&mut written, "credentialSecretRef")?);
    draft.ledger.ignore_rest(&written, "url credentialSecretRef");
    let mut server = Node::default();
    if url.is_empty() {
        draft.ledger.leave(&secret, Ignored, "There is no url for it.");
        return Ok(server);
    }
    let (protocol, address) = url.text().split_once("://").unwrap_or(("http", url.text()));
    let host = address.rsplit('@').next().unwrap_or_default();
    let protocol = if protocol.bytes().all(|byte| byte.is_ascii_alphanumeric()) { protocol } else { "http" };
    if host != address {
        if secret.is_empty() {
            secret = dns_label(&format!("{}-{scheme}-proxy", draft.arc_name.text())).into();
        }
        let note = format!(
            "Its user and password are left out. Put them in the Secret {}, as `username` and `password`.",
            secret.text()
        );
        draft.ledger.note(&url, Unsupported, note);
    } else if !secret.is_empty() {
        draft.ledger.note(
            &secret,
            Changed,
            "ARC percent-encoded the user and the password. Now the Secret must hold them so.",
        );
    }
    url.rewrite(format!("{protocol}://{host}"));
    server.put("url", url);
    server.put("credentialSecretRef", secret);
    Ok(server)
}

/// ARC's variable wins over the template's. Startline's gives way to it, in either letter case.
fn overrule(draft: &mut Draft, template: &mut Node, name: &str, value: Option<&str>) {
    pod::edit_runner(template, |runner| {
        for variable in runner.at("env").take_named(name) {
            draft.ledger.note(&variable, Ignored, "ARC sets this variable from `proxy`.");
        }
        match (runner["env"].named(&name.to_uppercase()), value) {
            (Some(_), Some(value)) => pod::add_variable(runner, name, value),
            (Some(own), None) => draft.ledger.note(own, Changed, format!("While it is set, Startline adds no {name}.")),
            (None, _) => {}
        }
    });
}

pub fn authority(draft: &mut Draft, parent: &mut Node, template: &mut Node) -> Result<(), Problem> {
    let mut tls = draft.map(parent, "githubServerTLS")?;
    // An AutoscalingRunnerSet has no such field: its template has the mount already.
    let directory = if draft.source == "AutoscalingRunnerSet" {
        Node::default()
    } else {
        draft.text(&mut tls, "runnerMountPath")?
    };
    let mut source = draft.map(&mut tls, "certificateFrom")?;
    let mut reference = draft.map(&mut source, "configMapKeyRef")?;
    let (name, key) = (draft.text(&mut reference, "name")?, draft.text(&mut reference, "key")?);
    draft.ledger.ignore_rest(&tls, "certificateFrom runnerMountPath");
    if name.is_empty() || key.is_empty() {
        for part in [name, key, directory] {
            draft.ledger.leave(&part, Ignored, "It needs certificateFrom.configMapKeyRef with a name and a key.");
        }
        return Ok(());
    }
    let controller =
        format!("For the controller to trust it, copy the ConfigMap {} and set the chart's caBundle.", name.text());
    if directory.is_empty() {
        draft.ledger.note(&tls, Unsupported, format!("A pool cannot set this. {controller}"));
        return Ok(());
    }
    draft.ledger.note(&tls, Changed, format!("It now serves the runners only. {controller}"));
    let is_named = |container: &Node| container["volumeMounts"].named(ARCS_CA_VOLUME).is_some();
    if pod::containers(template).any(is_named) || template["spec"]["volumes"].named(CA_VOLUME).is_some() {
        write_out_authority(template, name.text(), key.text(), directory.text());
    } else {
        let bundle = draft.spec.at("caBundle");
        [("configMap", name), ("key", key), ("directory", directory)]
            .into_iter()
            .for_each(|(key, node)| bundle.put(key, node));
    }
    Ok(())
}

/// For templates that rely on the name of ARC's volume, or that have taken the name of ours.
fn write_out_authority(template: &mut Node, config_map: &str, key: &str, directory: &str) {
    let path = format!("{}/{key}", directory.trim_end_matches('/'));
    let source = json!({ "name": config_map, "items": [{ "key": key, "path": key }] });
    pod::add_named(template.at("spec").at("volumes"), json!({ "name": ARCS_CA_VOLUME, "configMap": source }));
    pod::edit_runner(template, |runner| {
        pod::add_named(runner.at("volumeMounts"), json!({ "name": ARCS_CA_VOLUME, "mountPath": path, "subPath": key }));
        pod::add_variable(runner, "NODE_EXTRA_CA_CERTS", &path);
        pod::add_variable(runner, "RUNNER_UPDATE_CA_CERTS", "1");
    });
}
