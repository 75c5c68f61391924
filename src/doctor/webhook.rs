//! Whether deliveries reach the receiver. The leader signs a ping, and the CLI sends it from outside, as GitHub would.

use std::{path::PathBuf, time::Duration};

use http::{StatusCode, header};
use jiff::Timestamp;
use reqwest::redirect::Policy;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    check::{Check, DELIVERIES, PING, WEBHOOK},
    route::PublicRoute,
    run_concurrently,
};
use crate::{
    model::{CredentialName, text::plain},
    webhook::{
        client::{cause, client_for, redact_url},
        sign,
    },
};

/// The same as GitHub's own timeout for a delivery.
const TIMEOUT: Duration = Duration::from_secs(10);
const NO_WEBHOOK: &str = "no webhook is set up, so jobs come from the scale set alone";

/// How one credential's webhook is set up.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WebhookSetup {
    pub credential: CredentialName,
    pub source: Source,
    /// `None` if the credential has no webhook secret.
    pub ping: Option<Ping>,
    /// Whether the last delivery that GitHub lists arrived.
    pub is_delivering: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Source {
    App {
        url: Option<Url>,
    },
    Token,
    /// GitHub could not be asked.
    Unknown,
}

/// A signed ping. It is safe to hand out: the body names no job, and the signature is valid for no other body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ping {
    body: String,
    signature: String,
}

/// Sends the signed pings to the public webhook URL.
#[derive(Default)]
pub struct Pinger {
    /// Overrides any URL that is discovered.
    pub url: Option<Url>,
    pub ca_file: Option<PathBuf>,
}

/// The status and the start of the body, or why no response came.
pub(super) type Reply = Result<(StatusCode, String), String>;

impl Ping {
    pub fn signed(secret: &SecretString, now: Timestamp) -> Option<Self> {
        let body = serde_json::json!({"zen": format!("Sent by startline doctor at {now:.0}.")}).to_string();
        Some(Self { signature: sign(secret, body.as_bytes())?, body })
    }
}

impl WebhookSetup {
    fn app_url(&self) -> Option<&Url> {
        if let Source::App { url } = &self.source { url.as_ref() } else { None }
    }
}

impl Pinger {
    pub(super) async fn check(&self, setups: &[WebhookSetup], route: &PublicRoute) -> Vec<Check> {
        let mut checks = evaluate_setup(setups, self.url.as_ref(), route);
        let mut pings = Vec::new();
        for setup in setups {
            let url = self.url.as_ref().or(setup.app_url()).or(route.url.as_ref());
            // A route whose own check has failed would only fail again.
            let url = url.filter(|url| !route.is_broken_at(url));
            pings.extend(url.zip(setup.ping.as_ref()).map(|(url, ping)| self.ping(setup, url, ping, route)));
        }
        checks.extend(run_concurrently(pings).await);
        checks
    }

    async fn ping(&self, setup: &WebhookSetup, url: &Url, ping: &Ping, route: &PublicRoute) -> Check {
        // GitHub follows no redirect either.
        let client = match client_for(url, self.ca_file.as_deref(), Policy::none) {
            Ok(client) => client,
            Err(diagnostic) => return PING.problem(&diagnostic),
        };
        let request = (client.post(url.clone()).timeout(TIMEOUT).body(ping.body.clone()))
            .header(header::CONTENT_TYPE, "application/json")
            .header("x-github-event", "ping")
            .header("x-hub-signature-256", &ping.signature);
        let reply = match request.send().await {
            Ok(mut response) => {
                let start = response.chunk().await.ok().flatten().unwrap_or_default();
                Ok((response.status(), plain(&String::from_utf8_lossy(&start), 200)))
            }
            Err(error) => Err(cause(&error)),
        };
        evaluate_ping(url, &reply, setup.is_delivering, route.url.as_ref()).about(&setup.credential)
    }
}

/// Evaluates everything except an App's own webhook, which the leader has already checked.
pub(super) fn evaluate_setup(setups: &[WebhookSetup], given: Option<&Url>, route: &PublicRoute) -> Vec<Check> {
    let public = given.or(route.url.as_ref());
    if setups.iter().all(|setup| setup.ping.is_none()) {
        return match public {
            _ if setups.is_empty() => Vec::new(),
            Some(url) => vec![WEBHOOK.fail(
                format!("no credential has a webhook_secret, so {} refuses every delivery", redact_url(url)),
                "add the key webhook_secret to the credential, with the secret that the webhook has at GitHub",
            )],
            None if setups.iter().any(|setup| setup.app_url().is_some()) => Vec::new(),
            None => vec![WEBHOOK.pass(NO_WEBHOOK)],
        };
    }
    let evaluate = |setup: &WebhookSetup| match (&setup.source, public) {
        (Source::App { url: Some(url) }, Some(public)) if setup.ping.is_none() && url == public => Some(WEBHOOK.fail(
            "the App sends to this installation, and the credential has no webhook_secret to accept that with",
            "put the App's webhook secret in the credential's webhook_secret",
        )),
        _ if setup.ping.is_none() => None,
        (Source::App { url: Some(_) } | Source::Unknown, _) => None,
        (Source::App { url: None }, Some(url)) => Some(WEBHOOK.warn(
            format!("the App has no webhook, so it sends nothing to {}", redact_url(url)),
            "activate one in the App's settings, with that address, the credential's webhook_secret and the event \
             \"Workflow job\"; an organisation's own webhook does as well",
        )),
        (Source::App { url: None }, None) => Some(WEBHOOK.pass(NO_WEBHOOK)),
        (Source::Token, Some(_)) => Some(DELIVERIES.warn(
            "not checked: doctor lists only an App's deliveries",
            "read \"Recent Deliveries\" on the webhook's page at GitHub",
        )),
        (Source::Token, None) => Some(PING.warn(
            "not checked: the credential has a webhook_secret, but no public address is known",
            "give --webhook-url",
        )),
    };
    setups.iter().filter_map(|setup| Some(evaluate(setup)?.about(&setup.credential))).collect()
}

pub(super) fn evaluate_ping(url: &Url, reply: &Reply, is_delivering: bool, routed: Option<&Url>) -> Check {
    let address = redact_url(url);
    let (message, fix) = match reply {
        Ok((StatusCode::ACCEPTED, _)) if routed.is_some_and(|routed| routed.host() != url.host()) => {
            return PING.warn(
                format!(
                    "a receiver at {address} accepts a signed ping, but this installation's route has another host"
                ),
                "unless that address leads here, send deliveries to this installation's own; --webhook-url pings it",
            );
        }
        Ok((StatusCode::ACCEPTED, _)) => return PING.pass(format!("the receiver at {address} accepts a signed ping")),
        Ok((status, _)) if status.is_success() => {
            return PING.warn(
                format!("{address} answers a signed ping with {status}, where Startline's receiver answers 202"),
                "unless this is a relay such as smee, route this address to the controller's webhook port",
            );
        }
        Ok((status, text)) => {
            let fix = match status.as_u16() {
                401 if text.contains("signature") => {
                    "it leads to a receiver with other secrets; route it to this installation"
                }
                401 | 403 | 407 => "let deliveries through without a login: their signature authenticates them",
                300..=399 => "use the address that it redirects to, since GitHub follows no redirect",
                404 | 405 => "the path must be /webhook, and the ingress must route it to the Service's port `webhook`",
                _ => "check that a replica is ready, that the ingress may reach it, and that both or neither speak TLS",
            };
            // An HTML error page adds nothing to the status code.
            let text = if text.is_empty() || text.starts_with('<') { String::new() } else { format!(": {text}") };
            (format!("{address} answers a signed ping with {status}{text}"), fix)
        }
        Err(cause) if cause.contains("certificate") => (
            format!("the certificate of {address} is not trusted here: {cause}"),
            "serve a whole chain for this host from a CA that GitHub trusts; for a private CA, give doctor --ca-file",
        ),
        Err(cause) => (
            format!("{address} cannot be reached from this machine: {cause}"),
            "check its DNS record, the firewall and the ingress; if it is open to GitHub alone, ping another address with \
             --webhook-url",
        ),
    };
    let may_be_firewalled =
        reply.as_ref().map_or_else(|cause| !cause.contains("expired"), |(status, _)| *status == StatusCode::FORBIDDEN);
    if is_delivering && may_be_firewalled {
        return PING.warn(format!("{message}. GitHub's last delivery did arrive"), fix);
    }
    match routed.filter(|routed| *routed != url) {
        Some(routed) => PING.fail(format!("{message}. The installation's own address is {routed}"), fix),
        None => PING.fail(message, fix),
    }
}
