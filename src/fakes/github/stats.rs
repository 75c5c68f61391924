//! Counters and status views of the fake GitHub, for tests to assert on.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Operation;

/// Totals since the fake started. Each list keeps only its first thousand entries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Every request, refused or not.
    pub calls: BTreeMap<Operation, u64>,
    /// Requests refused by the hourly rate limit or the registration limit.
    pub rate_limited: u64,

    pub jobs_created: u64,
    pub jobs_started: u64,
    /// Jobs that ran to their end, whatever the result.
    pub jobs_completed: u64,
    pub jobs_cancelled: u64,
    /// Jobs whose runner died because of its [`RunnerBehavior`](super::RunnerBehavior).
    pub jobs_lost: u64,
    /// Those of `killed_jobs` whose runner got SIGTERM and could report that.
    pub jobs_signalled: u64,
    /// Jobs that a later attempt has run again, or is going to.
    pub jobs_repeated: u64,
    pub jobs_unfinished: usize,
    /// Jobs whose runner process was killed from outside, for example by deleting its pod.
    pub killed_jobs: Vec<KilledJob>,

    pub registrations_made: u64,
    pub registrations_present: usize,
    pub names_registered_twice: Vec<String>,
    /// The names of runners whose JIT config was used by more than one process.
    pub configs_used_twice: Vec<String>,
    pub open_sessions: usize,

    pub deliveries_accepted: u64,
    /// Refused by the receiver, or not answered in time.
    pub deliveries_failed: u64,
    /// Deliveries that were never sent.
    pub deliveries_dropped: u64,
}

impl Stats {
    pub fn calls_to(&self, operation: Operation) -> u64 {
        self.calls.get(&operation).copied().unwrap_or(0)
    }

    pub fn rest_calls(&self) -> u64 {
        self.calls.iter().filter(|(operation, _)| operation.is_rest()).map(|(_, count)| count).sum()
    }

    pub fn service_calls(&self) -> u64 {
        self.calls.values().sum::<u64>() - self.rest_calls()
    }
}

pub(super) fn push_bounded<T>(list: &mut Vec<T>, entry: T) {
    if list.len() < 1000 {
        list.push(entry);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KilledJob {
    pub job: u64,
    pub runner: String,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunnerStatus {
    pub id: u64,
    pub name: String,
    pub scale_set: Option<String>,
    /// False for a runner whose job goes on after it was deregistered.
    pub registered: bool,
    pub online: bool,
    pub job: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScaleSetStatus {
    pub id: u64,
    pub name: String,
    /// A web path, such as `acme/web`.
    pub scope: String,
    pub group: String,
    pub labels: Vec<String>,
    /// The capacity that the last poll advertised.
    pub capacity: Option<usize>,
    pub session_owner: Option<String>,
    pub polling: bool,
    /// Assigned and not started.
    pub waiting_jobs: usize,
    pub running_jobs: usize,
    pub runners: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppStatus {
    pub id: String,
    pub slug: String,
    pub owner: String,
    pub permissions: BTreeMap<String, String>,
    pub events: Vec<String>,
    pub webhook_url: Option<String>,
    pub webhook_secret: Option<String>,
    /// The private key, in PEM, that was issued when the App's manifest was converted.
    pub issued_key: Option<String>,
}

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub at: Timestamp,
    pub operation: Operation,
    pub method: http::Method,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: http::HeaderMap,
    pub body: bytes::Bytes,
}
