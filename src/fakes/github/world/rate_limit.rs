//! The hourly REST rate limit, and the limit on runner registrations.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;

use super::{Grant, World};
use crate::fakes::github::scope::Scope;
use crate::model::{elapsed, later};

const MAX_REGISTRATIONS: usize = 1500;
const REGISTRATION_WINDOW: Duration = Duration::from_mins(5);

pub struct RateLimitWindow {
    pub used: u32,
    /// In seconds since the epoch.
    pub resets: i64,
}

#[derive(Default)]
pub struct RateLimits {
    requests: BTreeMap<String, RateLimitWindow>,
    registrations: BTreeMap<Scope, VecDeque<Timestamp>>,
}

impl World {
    /// `account` is a personal token, or an installation's id: all of an installation's tokens share one rate limit.
    pub fn rate_limit_window(&mut self, account: &str) -> &mut RateLimitWindow {
        let now = self.now.as_second();
        let window =
            self.rate_limits.requests.entry(account.into()).or_insert(RateLimitWindow { used: 0, resets: i64::MIN });
        if window.resets <= now {
            *window = RateLimitWindow { used: 0, resets: now + 3600 };
        }
        window
    }

    pub fn consume_rate_limits(&mut self, requests: u32) {
        let personal = self.credentials.tokens.iter().filter(|(_, token)| matches!(token.grant, Grant::Personal));
        let installations = self.credentials.installations.keys().map(u64::to_string);
        let accounts: Vec<String> = personal.map(|(token, _)| token.clone()).chain(installations).collect();
        for account in accounts {
            let window = self.rate_limit_window(&account);
            window.used = window.used.saturating_add(requests);
        }
    }

    /// Counts a registration, or says how long it must wait.
    pub fn admit_registration(&mut self, scope: &Scope) -> Result<(), Duration> {
        if !self.settings.registration_limit {
            return Ok(());
        }
        let expiries = self.rate_limits.registrations.entry(scope.clone()).or_default();
        while expiries.pop_front_if(|expiry| *expiry <= self.now).is_some() {}
        if let Some(next) = expiries.front().filter(|_| expiries.len() >= MAX_REGISTRATIONS) {
            self.stats.rate_limited += 1;
            return Err(elapsed(self.now, *next));
        }
        expiries.push_back(later(self.now, REGISTRATION_WINDOW));
        Ok(())
    }
}
