//! Groups the jobs that no preceding job announced in time into bursts, and learns their sizes.
//!
//! One push queues many jobs at once. Counting them singly would make a few runners look always needed, when in truth
//! many are needed now and then.

use serde::{Deserialize, Serialize};

use super::{rate::Rate, sizes::Sizes};

/// How many bursts the sizes are taken from.
const MEMORY: f64 = 100.0;
/// A job joins a burst only if the chance of an unrelated one coming so soon is below this. Otherwise steady, heavy
/// traffic would look like one large burst after another.
const COINCIDENCE: f64 = 0.1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bursts {
    rate: Rate,
    sizes: Sizes,
    #[serde(skip)]
    open: Option<Burst>,
}

#[derive(Clone, Copy, Debug)]
struct Burst {
    closes_at: f64,
    jobs: usize,
    /// The sum, over its jobs, of the share of a start-up time for which each was not announced.
    unannounced: f64,
}

impl Bursts {
    pub fn add(&mut self, at: f64, notice: f64, startup: f64) {
        if notice >= startup {
            return;
        }
        self.close_before(at);
        let burst = self.open.get_or_insert_with(|| {
            let length = (COINCIDENCE / self.rate.per_second()).min(startup);
            self.rate.add_burst(at);
            Burst { closes_at: at + length, jobs: 0, unannounced: 0.0 }
        });
        burst.jobs += 1;
        burst.unannounced += 1.0 - notice / startup;
    }

    fn close_before(&mut self, time: f64) {
        if let Some(burst) = self.open.take_if(|burst| burst.closes_at < time) {
            // While its jobs were announced they were in the forecast already. For that share it counts as empty.
            let share = burst.unannounced / burst.jobs as f64;
            self.sizes.fade(MEMORY);
            self.sizes.add(burst.jobs, share);
            self.sizes.add(0, 1.0 - share);
        }
    }

    pub fn advance(&mut self, now: f64) {
        self.close_before(now - super::runs::REORDER_TIME);
        self.rate.advance(now);
    }

    /// Skips a time in which nothing was watched.
    pub fn resume(&mut self, now: f64, unwatched: f64) {
        self.close_before(f64::MAX);
        self.rate.resume(now, unwatched);
    }

    /// The mean number of bursts in the next `window`.
    pub fn expected(&self, window: f64) -> f64 {
        self.rate.per_second() * window
    }

    pub fn expected_jobs(&self, window: f64) -> f64 {
        self.expected(window) * self.sizes.beyond(0).map(|(size, chance)| size as f64 * chance).sum::<f64>()
    }

    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    pub fn is_busier_than_usual(&self) -> bool {
        self.rate.is_busier_than_usual()
    }
}
