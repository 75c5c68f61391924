//! The App's webhook, and the deliveries that GitHub lists for it.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use crate::{
    doctor::check::{Check, DELIVERIES, WEBHOOK},
    github::app::{Attempt, Hook},
    model::{
        elapsed,
        text::{count, span},
    },
    webhook::client::redact_url,
};

/// GitHub cancels a queued job after a day, so an older failure no longer matters.
const RECENT: Duration = Duration::from_hours(24);
const REDELIVER: &str = "redeliver one under \"Advanced\" in the App's settings";

/// `has_secret` is whether the credential has a `webhook_secret`.
pub fn evaluate(hook: &Hook, has_secret: bool) -> Check {
    let sends = format!("the App sends to {}", redact_url(&hook.url));
    if !has_secret {
        // Only a warning, because the App may be shared with another system that owns this webhook.
        return WEBHOOK.warn(
            format!("{sends}, but the credential has no webhook_secret, so this controller accepts nothing from it"),
            "if that address is this controller's, put the App's webhook secret in webhook_secret",
        );
    }
    if !hook.has_secret {
        let fix = "set \"Webhook secret\" in the App's settings to what the credential's webhook_secret holds";
        return WEBHOOK.fail(format!("{sends} with no signature, so every delivery is refused"), fix);
    }
    if hook.url.scheme() != "https" || !hook.verifies_certificate {
        let fix = "give the App's webhook an https address, and enable \"SSL verification\"";
        return WEBHOOK
            .warn(format!("{sends} without verified TLS, so others on the way can read about your jobs"), fix);
    }
    WEBHOOK.pass(format!("{sends}, signed"))
}

pub fn is_delivering(attempts: &[Attempt], now: Timestamp) -> bool {
    recent(attempts, now).max_by_key(|attempt| attempt.at).is_some_and(Attempt::is_ok)
}

/// Fails only if deliveries are still failing since the controller started, because GitHub begins to send them before
/// anything is installed.
pub fn evaluate_deliveries(attempts: &[Attempt], uptime: Option<Duration>, now: Timestamp) -> Check {
    let all: BTreeSet<_> = recent(attempts, now).map(|attempt| &attempt.guid).collect();
    let arrived: BTreeSet<_> = recent(attempts, now).filter(|attempt| attempt.is_ok()).map(|ok| &ok.guid).collect();
    let lost = recent(attempts, now).filter(|attempt| !arrived.contains(&attempt.guid));
    let Some(last) = lost.max_by_key(|attempt| attempt.at) else {
        return DELIVERIES.pass(match all.len() {
            0 => "GitHub lists no delivery in the last day".to_owned(),
            sent => format!("no failure among GitHub's latest {}", count(sent, "event")),
        });
    };
    let (failed, age) = (all.len() - arrived.len(), elapsed(last.at, now));
    let message = format!(
        "{failed} of GitHub's latest {} did not arrive, the last {} ago: {}",
        count(all.len(), "event"),
        span(age),
        last.status
    );
    if is_delivering(attempts, now) {
        let fix = "the scale set makes up for lost deliveries; if they recur, read the ingress's log for those times";
        return DELIVERIES.warn(format!("{message}. Later ones did"), fix);
    }
    if uptime.is_none_or(|uptime| uptime < age) {
        let fix = format!("once the controller runs, {REDELIVER} to see that they arrive now");
        return DELIVERIES.warn(format!("{message}. That was before the controller started"), fix);
    }
    let fix = match last.code {
        401 => "make the App's webhook secret and the credential's webhook_secret the same",
        301..=308 | 404 | 405 => {
            "give the App the exact address, which ends in /webhook, and route it to the controller"
        }
        403 => "let GitHub's addresses through the firewall or the ingress",
        503 => "see that a replica is ready, and read the answer that GitHub shows beside the delivery",
        _ if last.status.to_lowercase().contains("certificate") => "serve a whole certificate chain that GitHub trusts",
        _ => "check that GitHub can reach the address: public DNS, the firewall, the ingress and its certificate",
    };
    DELIVERIES.fail(message, format!("{fix}; then {REDELIVER}"))
}

fn recent(attempts: &[Attempt], now: Timestamp) -> impl Iterator<Item = &Attempt> {
    // Oldest first, so that `max_by_key` picks the later of two attempts in the same second.
    attempts.iter().rev().filter(move |attempt| elapsed(attempt.at, now) < RECENT)
}
