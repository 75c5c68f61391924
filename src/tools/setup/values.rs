//! What setup prints: a values file for the chart, whose comments hold the commands that use it.

use std::path::Path;

use serde_json::json;
use url::Url;

use super::{Destination, Setup, destination::DEFAULT_CREDENTIAL};
use crate::model::text::plain;

/// The chart's own defaults.
pub const DEFAULT_NAMESPACE: &str = "startline";
pub const DEFAULT_SECRET: &str = "startline-github";
const CA_CONFIG_MAP: &str = "startline-ca";
/// Not a name such as `linux`, which other runners have as a label. They would take the pool's jobs.
const FIRST_POOL: &str = "startline";

/// `webhook` is where the App sends its deliveries. `storage` says why a PVC would get no volume, if it would not.
pub fn render(setup: &Setup, webhook: Option<&Url>, storage: Result<(), String>) -> String {
    let (namespace, secret) = match &setup.destination {
        Destination::Directory(_) => (DEFAULT_NAMESPACE, DEFAULT_SECRET),
        Destination::Secret { namespace, name, .. } => (&**namespace, &**name),
    };
    let commands: String = commands(setup, namespace).iter().map(|command| format!("#   {command}\n")).collect();
    let ca = if setup.ca_file.is_some() { format!("caBundle:\n  configMap: {CA_CONFIG_MAP}\n") } else { String::new() };
    let mut values = format!(
        "\
# Save this as values.yaml in your clone of Startline, name the image that you pushed, and run:
{commands}\
# Then give a job `runs-on: {FIRST_POOL}`.
image:
  repository: registry.example.com/startline
credentials:
  {DEFAULT_CREDENTIAL}:
    secretName: {secret}
{ca}{webhook_values}{history_values}\
networkPolicy:
  # Keeps jobs from the node's cloud identity. Remove it if you restrict the runners' egress yourself, or use Workload
  # Identity on GKE Dataplane V2: see docs/network-policies.md.
  blockMetadata: true
pools:
  {FIRST_POOL}:
    spec:
      github:
        url: {url}
{pool_ca}      template:
        spec:
          securityContext:
            seccompProfile:
              type: RuntimeDefault
",
        pool_ca = ca.lines().map(|line| format!("      {line}\n")).collect::<String>(),
        secret = json!(secret),
        webhook_values = webhook_values(webhook),
        history_values = history_values(storage),
        url = json!(setup.manifest.scope),
    );
    if ["HTTPS_PROXY", "https_proxy"].iter().any(|name| std::env::var_os(name).is_some()) {
        values +=
            "# If the cluster needs a proxy too, set `proxy` for the controller and `spec.proxy` for each pool.\n";
    }
    if let Destination::Directory(dir) = &setup.destination {
        values += &format!(
            "# Without the chart, `startline serve --credentials {}` uses the directory as it is.\n",
            shell_path(dir)
        );
    }
    values
}

fn commands(setup: &Setup, namespace: &str) -> Vec<String> {
    let context =
        |flag| setup.context.as_ref().map(|name| format!(" {flag} {}", shell_quote(name))).unwrap_or_default();
    let (kubectl_context, helm_context) = (context("--context"), context("--kube-context"));
    let flags = format!("-n {namespace}{kubectl_context}");
    let create_ca = |flags: &str| {
        let file = shell_path(setup.ca_file.as_ref()?);
        Some(format!("kubectl create configmap {CA_CONFIG_MAP} {flags} --from-file=ca.crt={file}"))
    };
    let mut commands = Vec::new();
    if let Destination::Directory(dir) = &setup.destination {
        let files = shell_path(&dir.join(DEFAULT_CREDENTIAL));
        commands.push(format!("kubectl create namespace {namespace}"));
        commands.push(format!("kubectl create secret generic {DEFAULT_SECRET} {flags} --from-file={files}"));
    }
    commands.extend(create_ca(&flags));
    commands.push(format!(
        "helm install startline charts/startline -n {namespace}{helm_context} --create-namespace -f values.yaml"
    ));
    commands.extend(create_ca(&format!("-n {namespace}-runners{kubectl_context}")));
    commands.push(format!("startline doctor {flags}"));
    commands
}

fn webhook_values(webhook: Option<&Url>) -> String {
    let Some(url) = webhook else { return "webhook:\n  enabled: false\n".into() };
    match url.domain().filter(|host| url.as_str() == format!("https://{host}/webhook")) {
        Some(host) => format!(
            "ingress:\n  enabled: true\n  host: {}\n  tlsSecretName: startline-tls # The host's certificate.\n",
            json!(host)
        ),
        // Show only the origin, because the path may be a secret, such as a relay's channel.
        None => format!(
            "# Route the App's webhook at {} to the path /webhook of the chart's Service.\n",
            url.origin().ascii_serialization()
        ),
    }
}

fn history_values(storage: Result<(), String>) -> String {
    match storage {
        Ok(()) => {
            "history:\n  postgresql:\n    enabled: true # Keeps every job's wait and cost, on a 5Gi volume.\n".into()
        }
        Err(why) => format!(
            "# History will be lost at each restart, because {}.\n\
             # To keep it, set history.postgresql.enabled or history.secretName: see docs/history.md.\n",
            plain(&why, 300)
        ),
    }
}

/// An absolute, quoted path, because the commands are run from another directory.
fn shell_path(path: &Path) -> String {
    shell_quote(&std::path::absolute(path).as_deref().unwrap_or(path).to_string_lossy())
}

/// Quotes the text as a single shell word on one line.
fn shell_quote(text: &str) -> String {
    let text = plain(text, 4096);
    let is_safe = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-:@".contains(&byte));
    if is_safe { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
