//! The connection to a GitHub host: the proxy, the certificate and the clock skew.

use jiff::SignedDuration;

use crate::{
    doctor::check::{CA, CLOCK, CONNECTION, Check},
    github::probe::{ConnectionCheck, HostResponse},
    model::text::span,
};

const HARMLESS_SKEW: SignedDuration = SignedDuration::from_secs(30);
/// An App's JWT is backdated by one minute and lasts nine, so GitHub rejects it if the skew is beyond these limits.
const MAX_AHEAD: SignedDuration = SignedDuration::from_secs(60);
const MAX_BEHIND: SignedDuration = SignedDuration::from_mins(8);

pub fn evaluate(contact: &ConnectionCheck, for_app: bool) -> Vec<Check> {
    let via = contact.proxy.as_ref().map_or("directly".to_owned(), |proxy| format!("through the proxy {proxy}"));
    let fix = match contact.proxy {
        Some(_) => {
            "check the proxy's address, password and rules (proxy.https in the chart, or HTTPS_PROXY), \
                    or exempt this host with proxy.noProxy or NO_PROXY"
        }
        None => {
            "check github_url, DNS, the firewall and any NetworkPolicy; behind a proxy, set proxy.https in the \
                 chart, or HTTPS_PROXY"
        }
    };
    let connected = CONNECTION.pass(format!("reached {via}"));
    match &contact.answer {
        Err(cause) if cause.contains("certificate") => {
            let fix = match () {
                () if cause.contains("not valid for name") => {
                    "use a host name that the certificate lists, in github_url"
                }
                () if cause.contains("expired") || cause.contains("not valid yet") => {
                    "renew the server's certificate, or correct this machine's clock"
                }
                () => {
                    "trust the CA that signed it, which may be a proxy's: set caBundle.configMap in the chart, or --ca-file"
                }
            };
            vec![connected, CA.fail(format!("its certificate is not trusted: {cause}"), fix)]
        }
        Err(cause) => vec![CONNECTION.fail(format!("cannot be reached {via}: {cause}"), fix)],
        Ok(HostResponse { status, .. }) if status.is_server_error() => vec![CONNECTION.fail(
            format!("reached {via}, but the answer is {status}"),
            "see GitHub's status page, and check any proxy on the way",
        )],
        Ok(HostResponse { status, is_from_github: false, .. }) if !matches!(status.as_u16(), 200 | 401) => {
            vec![CONNECTION.fail(format!("asked {via}, something other than GitHub answered {status}"), fix)]
        }
        Ok(HostResponse { clock_skew, .. }) => {
            let certificate = match contact.is_https {
                true => CA.pass("its certificate is trusted"),
                false => CA.warn("it is plain HTTP, so credentials travel unencrypted", "use https in github_url"),
            };
            vec![connected, certificate, evaluate_clock(*clock_skew, for_app)]
        }
    }
}

fn evaluate_clock(skew: Option<SignedDuration>, for_app: bool) -> Check {
    let fix = "set the time with NTP; a pod has its node's clock";
    let Some(skew) = skew else { return CLOCK.warn("not checked: GitHub's answer has no Date header", fix) };
    if skew.abs() <= HARMLESS_SKEW {
        return CLOCK.pass(format!("the clock is within {} of GitHub's", span(HARMLESS_SKEW.unsigned_abs())));
    }
    let side = if skew.is_positive() { "ahead of" } else { "behind" };
    let message = format!("the clock is {} {side} GitHub's", span(skew.unsigned_abs()));
    if for_app && (skew > MAX_AHEAD || -skew >= MAX_BEHIND) {
        return CLOCK.fail(format!("{message}, so GitHub refuses what the App's key signs"), fix);
    }
    CLOCK.warn(message, fix)
}
