//! One credential's rate budget: the waits that GitHub has imposed, and repair's share of the REST quota.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use jiff::Timestamp;
use tracing::warn;

use super::{Error, credential::Fingerprint, lock, transport::Response};
use crate::{
    clock::Clock,
    model::{CredentialName, Diagnostic, Monotonic, Reason, elapsed, later},
};

const HOUR: Duration = Duration::from_secs(3600);
/// GitHub's rule when it names no time: a minute, then longer each time.
const FIRST_BLIND_WAIT: Duration = Duration::from_secs(60);
const LONGEST_BLIND_WAIT: Duration = Duration::from_secs(900);
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// A token's quota, assumed until GitHub names one.
const USUAL_LIMIT: u32 = 5000;
const FIX: &str = "wait, for Startline goes on by itself; if it recurs, give Startline a GitHub App of its own";

/// The two are limited separately: a wait on one does not stop the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Api {
    Rest,
    ScaleSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Ok,
    /// A 4xx, often an expected one such as "busy".
    Refused,
    RateLimited,
    /// A 5xx, or no answer.
    Failed,
}

impl Api {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rest => "rest",
            Self::ScaleSet => "scale_set",
        }
    }
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Refused => "refused",
            Self::RateLimited => "rate_limited",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    pub credential: CredentialName,
    /// Calls sent since the start.
    pub calls: BTreeMap<(Api, Outcome), u64>,
    /// What is left of this hour's REST quota, if GitHub has said.
    pub remaining: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Priority {
    /// Stopped only by GitHub's own waits.
    Essential,
    /// Paced, and stopped at the reserve. It may run `burst` calls ahead of the pace.
    Repair { burst: u32 },
    /// The rest of a repair that has begun. It may overdraw the pace, and later repairs wait the longer.
    RepairContinued,
}

pub(super) struct Budget {
    credential: CredentialName,
    clock: Clock,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    identity: Fingerprint,
    waits: BTreeMap<Api, Wait>,
    quota: Option<Quota>,
    /// When repair will have paid, at its pace, for the calls made so far.
    repair_paid: Monotonic,
    calls: BTreeMap<(Api, Outcome), u64>,
}

struct Wait {
    until: Monotonic,
    diagnostic: Diagnostic,
    /// Waits in a row with no success between them.
    strikes: u32,
}

#[derive(Clone, Copy)]
struct Quota {
    limit: u32,
    remaining: u32,
    reset: Monotonic,
}

impl State {
    fn quota(&self, now: Monotonic) -> Option<Quota> {
        self.quota.filter(|quota| now < quota.reset)
    }

    /// Repair may spend half of the quota, evenly over the hour.
    fn repair_pace(&self) -> Duration {
        HOUR / (self.quota.map_or(USUAL_LIMIT, |quota| quota.limit) / 2).max(1)
    }
}

impl Budget {
    pub fn new(credential: CredentialName, clock: Clock) -> Self {
        Self { credential, clock, state: Mutex::default() }
    }

    /// Another token or App may have another quota, and it takes one call to find out.
    pub fn belongs_to(&self, identity: Fingerprint) {
        let mut state = lock(&self.state);
        if state.identity != identity {
            state.identity = identity;
            state.waits.remove(&Api::Rest);
            state.quota = None;
        }
    }

    pub fn wait(&self, api: Api) -> Option<(Monotonic, Diagnostic)> {
        let state = lock(&self.state);
        let wait = state.waits.get(&api).filter(|wait| self.clock.now() < wait.until)?;
        Some((wait.until, wait.diagnostic.clone()))
    }

    pub fn honour_wait(&self, api: Api) -> Result<(), Error> {
        self.wait(api).map_or(Ok(()), |(until, diagnostic)| Err(Error::from(diagnostic).until(Some(until))))
    }

    /// Decides whether a call may be sent now, and charges it.
    pub fn admit(&self, api: Api, priority: Priority) -> Result<(), Error> {
        self.honour_wait(api)?;
        if priority == Priority::Essential {
            return Ok(());
        }
        let (mut state, now) = (lock(&self.state), self.clock.now());
        let put_off = |why: &str, until| {
            let message = format!("checks with the credential \"{}\" are put off: {why}", self.credential);
            Err(Error::from(Diagnostic::new(Reason::RateLimited, message, FIX)).until(Some(until)))
        };
        if let Some(quota) = state.quota(now).filter(|quota| quota.remaining <= quota.limit / 10) {
            return put_off("the last tenth of its hourly quota is kept for starting runners", quota.reset);
        }
        let pace = state.repair_pace();
        let paid = later(state.repair_paid.max(now), pace);
        if let Priority::Repair { burst } = priority {
            // A small quota allows only a small burst.
            let early = elapsed(now, paid).saturating_sub(pace.saturating_mul(burst).min(HOUR / 4).max(pace));
            if !early.is_zero() {
                return put_off("they have used their share of its hourly quota", later(now, early));
            }
        }
        state.repair_paid = paid;
        Ok(())
    }

    /// A 304 costs no quota.
    pub fn refund_repair(&self) {
        let mut state = lock(&self.state);
        state.repair_paid = crate::model::earlier(state.repair_paid, state.repair_pace());
    }

    pub fn count(&self, api: Api, outcome: Outcome) {
        let mut state = lock(&self.state);
        *state.calls.entry((api, outcome)).or_default() += 1;
        if outcome == Outcome::Ok && state.waits.get(&api).is_some_and(|wait| wait.until <= self.clock.now()) {
            state.waits.remove(&api);
        }
    }

    /// Reads the quota from an answer to a call that was charged to it.
    pub fn note_quota(&self, response: &Response) {
        let number = |name| response.header(name)?.parse::<u32>().ok();
        let (Some(remaining), Some(wait)) = (number("x-ratelimit-remaining"), self.until_reset(response)) else {
            return;
        };
        if response.header("x-ratelimit-resource").is_some_and(|resource| resource != "core") {
            return;
        }
        let limit = number("x-ratelimit-limit").unwrap_or(USUAL_LIMIT);
        lock(&self.state).quota = Some(Quota { limit, remaining, reset: later(self.clock.now(), wait) });
        if remaining == 0 && response.status.is_success() {
            self.impose(Api::Rest, Some(wait), "its hourly quota is spent");
        }
    }

    /// Starts the wait that a rate-limited answer asks for, and returns it.
    pub fn note_limit(&self, api: Api, response: &Response, evidence: &str) -> (Monotonic, Diagnostic) {
        let reset = || is_spent(response).then(|| self.until_reset(response)).flatten();
        self.impose(api, self.retry_after(response).or_else(reset), evidence)
    }

    fn impose(&self, api: Api, asked: Option<Duration>, evidence: &str) -> (Monotonic, Diagnostic) {
        let (mut state, now) = (lock(&self.state), self.clock.now());
        let last = state.waits.get(&api);
        // Answers to calls that were already under way are the same strike.
        let running = last.filter(|wait| now < wait.until);
        let strikes = last.map_or(0, |wait| wait.strikes.saturating_add(running.is_none().into()));
        let blind = FIRST_BLIND_WAIT.saturating_mul(2u32.saturating_pow(strikes)).min(LONGEST_BLIND_WAIT);
        let length = asked.unwrap_or(blind);
        let until = later(now, length).max(running.map_or(now, |wait| wait.until));
        let shown = later(self.clock.wall(), elapsed(now, until)).strftime("%H:%M:%S UTC");
        let message = format!("the credential \"{}\" is rate limited until {shown}: {evidence}", self.credential);
        let diagnostic = Diagnostic::new(Reason::RateLimited, message, FIX);
        if running.is_none() {
            warn!(api = api.as_str(), "{diagnostic}");
        }
        state.waits.insert(api, Wait { until, diagnostic: diagnostic.clone(), strikes });
        (until, diagnostic)
    }

    pub fn retry_after(&self, response: &Response) -> Option<Duration> {
        let text = response.header("retry-after")?;
        let by_date = || Some(elapsed(self.server_time(response), http_date(text)?));
        Some(text.parse().ok().map(Duration::from_secs).or_else(by_date)?.clamp(SHORTEST_WAIT, HOUR))
    }

    fn until_reset(&self, response: &Response) -> Option<Duration> {
        let reset = Timestamp::from_second(response.header("x-ratelimit-reset")?.parse().ok()?).ok()?;
        Some(elapsed(self.server_time(response), reset).clamp(SHORTEST_WAIT, HOUR))
    }

    /// GitHub's times are compared with its own clock where it shows one, since ours may differ.
    fn server_time(&self, response: &Response) -> Timestamp {
        response.header("date").and_then(http_date).unwrap_or_else(|| self.clock.wall())
    }

    pub fn usage(&self) -> Usage {
        let state = lock(&self.state);
        let now = self.clock.now();
        let remaining = state.quota.map(|quota| if now < quota.reset { quota.remaining } else { quota.limit });
        Usage { credential: self.credential.clone(), calls: state.calls.clone(), remaining }
    }
}

/// A 403 is also GitHub's answer to a missing permission, so it takes evidence.
pub(super) fn is_rate_limit(response: &Response) -> bool {
    let says_so = || {
        let body = response.body.to_ascii_lowercase();
        ["rate limit", "rate-limit", "abuse"].iter().any(|sign| body.contains(sign))
    };
    match response.status.as_u16() {
        429 => true,
        403 => is_spent(response) || response.header("retry-after").is_some() || says_so(),
        _ => false,
    }
}

fn is_spent(response: &Response) -> bool {
    response.header("x-ratelimit-remaining") == Some("0")
}

pub(super) fn http_date(text: &str) -> Option<Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()
}
