//! The delivery log of each App's webhook.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::World;
use super::apps::App;
use crate::fakes::github::hooks::{Delivery, DeliveryResult};
use crate::model::{earlier, elapsed};

const MAX_ATTEMPTS: usize = 10_000;
const RETENTION: Duration = Duration::from_hours(3 * 24);
/// Real delivery ids are too large for an `f64` to hold exactly, so these are too.
const FIRST_ID: u64 = 3_800_000_000_000_000_001;

pub struct Attempt {
    pub id: u64,
    pub delivery: Delivery,
    pub result: DeliveryResult,
    pub at: Timestamp,
    pub duration: Duration,
}

impl World {
    pub fn log_attempt(&mut self, app: &str, delivery: Delivery, result: DeliveryResult, began: Timestamp) {
        let (at, duration) = (self.now, elapsed(began, self.now));
        let Some(App { attempts, .. }) = self.credentials.apps.get_mut(app) else { return };
        let id = attempts.back().map_or(FIRST_ID, |last| last.id + 1);
        if attempts.len() == MAX_ATTEMPTS {
            attempts.pop_front();
        }
        attempts.push_back(Attempt { id, delivery, result, at, duration });
    }

    /// Newest first.
    pub fn listed_attempts<'a>(&self, app: &'a App) -> impl Iterator<Item = &'a Attempt> + use<'a> {
        let oldest = earlier(self.now, RETENTION);
        app.attempts.iter().rev().take_while(move |attempt| attempt.at >= oldest)
    }

    /// Redelivers each event that has never been accepted, and returns how many there were.
    pub fn redeliver_failures(&mut self, app: &str) -> usize {
        let Some(app) = self.credentials.apps.get(app) else { return 0 };
        let Some(hook) = app.hook else { return 0 };
        let (accepted, failed): (Vec<_>, Vec<_>) =
            self.listed_attempts(app).partition(|attempt| attempt.result.is_success());
        let mut seen: BTreeSet<_> = accepted.iter().map(|attempt| &attempt.delivery.guid).collect();
        let again: Vec<Delivery> = (failed.into_iter().rev())
            .filter(|attempt| seen.insert(&attempt.delivery.guid))
            .map(|attempt| Delivery { hook, redelivery: true, ..attempt.delivery.clone() })
            .collect();
        let count = again.len();
        again.into_iter().for_each(|delivery| self.send(delivery));
        count
    }
}
