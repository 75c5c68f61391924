//! Rate limits.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;

use super::{Grant, World};
use crate::fakes::github::scope::Scope;
use crate::model::{elapsed, later};

const REGISTRATIONS: usize = 1500;
const REGISTRATION_WINDOW: Duration = Duration::from_mins(5);

pub struct Budget {
    pub used: u32,
    /// In seconds since the epoch.
    pub resets: i64,
}

#[derive(Default)]
pub struct Budgets {
    requests: BTreeMap<String, Budget>,
    registrations: BTreeMap<Scope, VecDeque<Timestamp>>,
}

impl World {
    /// `account` is a personal token, or an installation's id: all of an installation's tokens share one budget.
    pub fn budget(&mut self, account: &str) -> &mut Budget {
        let now = self.now.as_second();
        let budget = self.budgets.requests.entry(account.into()).or_insert(Budget { used: 0, resets: i64::MIN });
        if budget.resets <= now {
            *budget = Budget { used: 0, resets: now + 3600 };
        }
        budget
    }

    pub fn spend_every_budget(&mut self, requests: u32) {
        let personal = self.credentials.tokens.iter().filter(|(_, token)| matches!(token.grant, Grant::Personal));
        let installations = self.credentials.installations.keys().map(u64::to_string);
        let accounts: Vec<String> = personal.map(|(token, _)| token.clone()).chain(installations).collect();
        for account in accounts {
            let budget = self.budget(&account);
            budget.used = budget.used.saturating_add(requests);
        }
    }

    /// Counts a registration, or says how long it must wait.
    pub fn admit_registration(&mut self, scope: &Scope) -> Result<(), Duration> {
        if !self.switches.registration_limit {
            return Ok(());
        }
        let expiries = self.budgets.registrations.entry(scope.clone()).or_default();
        while expiries.pop_front_if(|expiry| *expiry <= self.now).is_some() {}
        if let Some(next) = expiries.front().filter(|_| expiries.len() >= REGISTRATIONS) {
            self.ledger.rate_limited += 1;
            return Err(elapsed(self.now, *next));
        }
        expiries.push_back(later(self.now, REGISTRATION_WINDOW));
        Ok(())
    }
}
