//! The fake GitHub's state, and the rules by which it changes. Nothing here waits or handles HTTP.

mod apps;
mod credentials;
mod deliveries;
mod events;
mod jobs;
mod manifests;
mod messages;
mod rate_limit;
mod routing;
mod runners;
mod runs;
mod scale_sets;
mod timers;
mod workflows;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;

pub(super) use apps::{App, Installation, allows, permissions};
pub(super) use credentials::{Grant, Token};
pub(super) use deliveries::Attempt;
pub(super) use manifests::Manifest;
pub(super) use runners::{Connection, DisconnectReason, Instruction, Runner};
pub(super) use runs::{RerunRefusal, Run};
pub(super) use scale_sets::ScaleSet;
pub(super) use timers::Timer;

use super::hooks::Delivery;
use super::scope::Scope;
use super::{Fault, Group, Hook, RecordedRequest, RunnerBehavior, Settings, Stats};
use crate::{clock::Clock, model::later};

type Logger = Box<dyn Fn(Timestamp, &str) + Send>;

pub(super) struct World {
    pub url: String,
    pub clock: Clock,
    /// Read from the clock each time the lock is taken.
    pub now: Timestamp,
    pub random: fastrand::Rng,
    pub timers: timers::Timers,
    last_id: u64,

    pub settings: Settings,
    pub faults: Vec<Fault>,
    pub next_behaviors: VecDeque<RunnerBehavior>,

    pub credentials: credentials::Credentials,
    drafts: manifests::Drafts,
    /// The logins of user accounts. Every other login is an organisation.
    pub users: BTreeSet<String>,
    pub signed_in: Option<String>,
    rate_limits: rate_limit::RateLimits,
    pub groups: BTreeMap<u64, Group>,
    pub public_repositories: BTreeSet<Scope>,
    pub deprecations: BTreeMap<String, Timestamp>,
    pub hooks: BTreeMap<u64, Hook>,
    pub workflows: workflows::Workflows,
    pub runs: BTreeMap<u64, Run>,
    pub jobs: jobs::Jobs,
    pub runners: runners::Runners,
    pub scale_sets: BTreeMap<u64, ScaleSet>,

    pub stats: Stats,
    pub recording: Option<VecDeque<RecordedRequest>>,
    pub logger: Option<Logger>,
}

impl World {
    pub fn new(url: &str, clock: Clock, seed: u64) -> Self {
        Self {
            url: url.trim_end_matches('/').into(),
            clock,
            now: clock.wall(),
            random: fastrand::Rng::with_seed(seed),
            timers: Default::default(),
            last_id: 100,
            settings: Settings::default(),
            faults: Vec::new(),
            next_behaviors: VecDeque::new(),
            credentials: Default::default(),
            drafts: Default::default(),
            users: BTreeSet::new(),
            signed_in: None,
            rate_limits: Default::default(),
            groups: BTreeMap::from([(Group::DEFAULT_ID, Group::named("Default"))]),
            public_repositories: BTreeSet::new(),
            deprecations: BTreeMap::new(),
            hooks: BTreeMap::new(),
            workflows: Default::default(),
            runs: BTreeMap::new(),
            jobs: Default::default(),
            runners: Default::default(),
            scale_sets: BTreeMap::new(),
            stats: Stats::default(),
            recording: None,
            logger: None,
        }
    }

    /// Fires every timer that is due, and returns the webhook deliveries to send.
    pub fn fire_timers(&mut self) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        while let Some(timer) = self.timers.pop_due(self.now) {
            match timer {
                Timer::Deliver(delivery) => deliveries.push(delivery),
                Timer::TokenExpires(token) => _ = self.credentials.tokens.remove(&token),
                Timer::JobCompletes(job) => _ = self.complete(job),
                Timer::JobExpires(job) => self.expire(job),
                Timer::JobIsGivenUp(job) => self.give_up(job),
                Timer::JobIsCancelled(job) => _ = self.cancel(job),
                Timer::AssignmentExpires(job) => self.expire_assignment(job),
                Timer::HeartbeatTimesOut(runner) => self.disconnect(runner, DisconnectReason::Killed),
                Timer::RunnerExpires(runner) => self.remove(runner),
                Timer::Post(set, item, text) => self.enqueue(set, item, text),
                Timer::SessionExpires(set) => _ = self.close_session(set, "expired"),
                Timer::ScaleSetExpires(set) => _ = self.delete_scale_set(set),
            }
        }
        deliveries
    }

    pub fn after(&self, time: Duration) -> Timestamp {
        later(self.now, time)
    }

    /// `time` according to GitHub's clock, which may be skewed.
    pub fn skewed(&self, time: Timestamp) -> Timestamp {
        self.settings.clock_skew.and_then(|skew| time.checked_add(skew).ok()).unwrap_or(time)
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.f64() < probability
    }

    pub fn uuid(&mut self) -> String {
        let digits = format!("{:032x}", self.random.u128(..));
        format!("{}-{}-4{}-a{}-{}", &digits[..8], &digits[8..12], &digits[13..16], &digits[17..20], &digits[20..])
    }

    pub fn group_named(&self, name: &str) -> Option<u64> {
        self.groups.iter().find(|(_, group)| group.name.eq_ignore_ascii_case(name)).map(|(id, _)| *id)
    }

    pub fn group_name(&self, id: u64) -> &str {
        self.groups.get(&id).map_or("", |group| &group.name)
    }

    /// github.com and `*.ghe.com` serve REST from a host of its own.
    pub fn api_host(&self) -> Option<String> {
        let host = self.url.split_once("://")?.1.trim_start_matches("www.");
        let name = host.split(':').next()?;
        (name == "github.com" || name.ends_with(".ghe.com")).then(|| format!("api.{host}"))
    }

    pub fn rest_url(&self) -> String {
        self.api_host().map_or_else(|| format!("{}/api/v3", self.url), |host| format!("https://{host}"))
    }

    pub fn log(&self, line: fmt::Arguments) {
        if let Some(logger) = &self.logger {
            logger(self.now, &line.to_string());
        }
    }
}

/// RFC 3339 in whole seconds, as REST and webhooks write times.
pub(super) fn seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// A hash that is the same in every run.
pub(super) fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
