//! Whether a delivery can get in: the leader signs a ping, and the caller sends it from outside, as GitHub would.

use std::{path::PathBuf, time::Duration};

use http::{StatusCode, header};
use jiff::Timestamp;
use reqwest::redirect::Policy;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    check::{Check, DELIVERIES, PING, WEBHOOK},
    each,
    route::Exposure,
};
use crate::{
    model::{CredentialName, text::plain},
    tools::replay::{cause, client_for, shown},
    webhook::sign,
};

/// As long as GitHub waits.
const DEADLINE: Duration = Duration::from_secs(10);
const NO_WEBHOOK: &str = "no webhook is set up, so jobs come from the scale set alone";

/// How deliveries for one credential come in.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Inlet {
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

/// Whoever holds one can do nothing else with it: the body names no job, and the signature fits no other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ping {
    body: String,
    signature: String,
}

/// What the caller knows about the public address.
#[derive(Default)]
pub struct Sender {
    /// Takes the place of any address that is found.
    pub url: Option<Url>,
    pub ca_file: Option<PathBuf>,
}

/// An answer's status and first words, or why none came.
pub(super) type Reply = Result<(StatusCode, String), String>;

impl Ping {
    pub fn signed(secret: &SecretString, now: Timestamp) -> Option<Self> {
        let body = serde_json::json!({"zen": format!("Sent by startline doctor at {now:.0}.")}).to_string();
        Some(Self { signature: sign(secret, body.as_bytes())?, body })
    }
}

impl Inlet {
    fn apps_url(&self) -> Option<&Url> {
        if let Source::App { url } = &self.source { url.as_ref() } else { None }
    }
}

impl Sender {
    pub(super) async fn check(&self, inlets: &[Inlet], exposure: &Exposure) -> Vec<Check> {
        let mut checks = judge_setup(inlets, self.url.as_ref(), exposure);
        let mut pings = Vec::new();
        for inlet in inlets {
            let url = self.url.as_ref().or(inlet.apps_url()).or(exposure.url());
            // A route that has failed already would only fail again.
            let url = url.filter(|url| !exposure.is_broken_at(url));
            pings.extend(url.zip(inlet.ping.as_ref()).map(|(url, ping)| self.ping(inlet, url, ping, exposure)));
        }
        checks.extend(each(pings).await);
        checks
    }

    async fn ping(&self, inlet: &Inlet, url: &Url, ping: &Ping, exposure: &Exposure) -> Check {
        // GitHub follows no redirect either.
        let client = match client_for(url, self.ca_file.as_deref(), Policy::none) {
            Ok(client) => client,
            Err(diagnostic) => return PING.troubled(&diagnostic),
        };
        let request = (client.post(url.clone()).timeout(DEADLINE).body(ping.body.clone()))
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
        judge_ping(url, &reply, inlet.is_delivering, exposure.url()).of(&inlet.credential)
    }
}

/// All but an App's own webhook, which the leader has judged.
pub(super) fn judge_setup(inlets: &[Inlet], given: Option<&Url>, exposure: &Exposure) -> Vec<Check> {
    let public = given.or(exposure.url());
    if inlets.iter().all(|inlet| inlet.ping.is_none()) {
        return match public {
            _ if inlets.is_empty() => Vec::new(),
            Some(url) => vec![WEBHOOK.fail(
                format!("no credential has a webhook_secret, so {} refuses every delivery", shown(url)),
                "add the key webhook_secret to the credential, with the secret that the webhook has at GitHub",
            )],
            None if inlets.iter().any(|inlet| inlet.apps_url().is_some()) => Vec::new(),
            None => vec![WEBHOOK.pass(NO_WEBHOOK)],
        };
    }
    let judge = |inlet: &Inlet| match (&inlet.source, public) {
        (Source::App { url: Some(url) }, Some(public)) if inlet.ping.is_none() && url == public => Some(WEBHOOK.fail(
            "the App sends to this installation, and the credential has no webhook_secret to accept that with",
            "put the App's webhook secret in the credential's webhook_secret",
        )),
        _ if inlet.ping.is_none() => None,
        (Source::App { url: Some(_) } | Source::Unknown, _) => None,
        (Source::App { url: None }, Some(url)) => Some(WEBHOOK.warn(
            format!("the App has no webhook, so it sends nothing to {}", shown(url)),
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
    inlets.iter().filter_map(|inlet| Some(judge(inlet)?.of(&inlet.credential))).collect()
}

pub(super) fn judge_ping(url: &Url, reply: &Reply, is_delivering: bool, routed: Option<&Url>) -> Check {
    let address = shown(url);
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
                "unless a relay such as smee stands there, route this address to the controller's webhook port",
            );
        }
        Ok((status, words)) => {
            let fix = match status.as_u16() {
                401 if words.contains("signature") => {
                    "it leads to a receiver with other secrets; route it to this installation"
                }
                401 | 403 | 407 => "let deliveries through without a login: their signature is their proof",
                300..=399 => "use the address that it redirects to, since GitHub follows no redirect",
                404 | 405 => "the path must be /webhook, and the ingress must route it to the Service's port `webhook`",
                _ => "check that a replica is ready, that the ingress may reach it, and that both or neither speak TLS",
            };
            // A page of HTML says no more than its status.
            let words = if words.is_empty() || words.starts_with('<') { String::new() } else { format!(": {words}") };
            (format!("{address} answers a signed ping with {status}{words}"), fix)
        }
        Err(cause) if cause.contains("certificate") => (
            format!("the certificate of {address} is not trusted here: {cause}"),
            "serve a whole chain for this host from a CA that GitHub trusts; for a private CA, give doctor --ca-file",
        ),
        Err(cause) => (
            format!("{address} cannot be reached from this machine: {cause}"),
            "check its DNS record, the firewall and the ingress; if it is open to GitHub alone, try another way in with \
             --webhook-url",
        ),
    };
    let is_turned_away =
        reply.as_ref().map_or_else(|cause| !cause.contains("expired"), |(status, _)| *status == StatusCode::FORBIDDEN);
    if is_delivering && is_turned_away {
        return PING.warn(format!("{message}. GitHub's last delivery did arrive"), fix);
    }
    match routed.filter(|routed| *routed != url) {
        Some(routed) => PING.fail(format!("{message}. The installation's own address is {routed}"), fix),
        None => PING.fail(message, fix),
    }
}
