//! How often bursts come right now, from the hour of the week and from recent activity.
//!
//! Which of those tells more differs from team to team. So there are several estimates, and the rate is their weighted
//! sum. Each burst moves weight to the estimates that were high when it came and low while nothing came.

use serde::{Deserialize, Serialize};

use super::{
    HOUR, faded,
    week::{Usual, Week},
};

/// The rate changes at multiples of this, so that what is learnt does not depend on how often it is asked for.
pub const STEP: f64 = 30.0;
/// The spans over which recent bursts are counted: a quick fix, an hour of work, and a day that is unusual.
const SPANS: [f64; 3] = [120.0, HOUR, 6.0 * HOUR];
const ESTIMATES: usize = 8;
/// How far one burst moves the weights.
const LEARNING_RATE: f64 = 0.05;
/// No estimate is given up for good, since traffic changes.
const MIN_WEIGHT: f64 = 0.002;
/// The chance, before any evidence, that the traffic has stopped. It takes nine missing bursts to outweigh it.
const STOPPED: f64 = 1e-4;
/// A silence counts as at most one missing burst in this time, since even heavy traffic has its pauses.
const SHORTEST_SILENCE: f64 = 120.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rate {
    time: f64,
    week: Week,
    usual: Usual,
    recent: [Recent; SPANS.len()],
    /// They sum to 1.
    weights: [f64; ESTIMATES],
    /// How many bursts each estimate has expected since the last one came.
    expected: [f64; ESTIMATES],
    /// How many would usually have come since then.
    missing: f64,
}

/// Fading counts of the bursts that came, and of those that usually would have.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Recent {
    seen: f64,
    usual: f64,
}

impl Default for Rate {
    fn default() -> Self {
        let (week, usual, recent, expected) = Default::default();
        Self { time: 0.0, week, usual, recent, weights: [1.0 / ESTIMATES as f64; ESTIMATES], expected, missing: 0.0 }
    }
}

impl Rate {
    fn estimates(&self) -> [f64; ESTIMATES] {
        let Usual { overall, smooth, daily, weekly } = self.usual;
        let [minutes, hour, hours] = self.recent;
        let adjusted = |recent: Recent| smooth * (recent.seen + 1.0) / (recent.usual + 1.0);
        [overall, smooth, daily, weekly, minutes.seen / SPANS[0], hour.seen / SPANS[1], adjusted(hour), adjusted(hours)]
    }

    fn weighted_sum(&self) -> f64 {
        self.estimates().iter().zip(self.weights).map(|(estimate, weight)| estimate * weight).sum()
    }

    pub fn per_second(&self) -> f64 {
        // A long silence is better explained by a holiday or an abandoned pool than by chance. Without this, weeks of
        // history would keep runners warm for weeks.
        let silence_by_chance = (-self.missing).exp();
        self.weighted_sum() * silence_by_chance / (silence_by_chance + STOPPED)
    }

    /// Whether recent activity accounts for more of the rate than the hour of the week does.
    pub fn is_busier_than_usual(&self) -> bool {
        self.per_second() > 2.0 * self.usual.weekly
    }

    pub fn add_burst(&mut self, at: f64) {
        self.advance(at);
        self.pass(at);
        let (estimates, rate) = (self.estimates(), self.weighted_sum());
        // Heavy traffic gives many more steps, so smaller ones learn as fast and with less noise.
        let step = LEARNING_RATE / (1.0 + self.recent[1].seen / 30.0).sqrt();
        if rate > 0.0 {
            for ((weight, estimate), expected) in self.weights.iter_mut().zip(estimates).zip(self.expected) {
                // The gradient of a Poisson process's log-likelihood, limited so that one surprise cannot upset it.
                let gradient = (estimate / rate - expected).clamp(-8.0, 8.0);
                *weight = (*weight * (step * gradient).exp()).max(MIN_WEIGHT);
            }
            let total: f64 = self.weights.iter().sum();
            self.weights.iter_mut().for_each(|weight| *weight /= total);
        }
        (self.expected, self.missing) = ([0.0; ESTIMATES], 0.0);
        self.week.add(self.time, 1.0, 0.0);
        self.recent.iter_mut().for_each(|recent| recent.seen += 1.0);
    }

    /// Goes on to the last whole step before `now`.
    pub fn advance(&mut self, now: f64) {
        // Longer gaps go through `resume`. This bounds the loop whatever time a stored model holds.
        self.time = self.time.max(now - HOUR);
        while step_after(self.time) <= now {
            self.pass(step_after(self.time));
            if self.time.rem_euclid(HOUR) == 0.0 {
                self.week.fade(HOUR);
                self.usual = self.week.usual(self.time);
            }
        }
    }

    fn pass(&mut self, until: f64) {
        let (passed, estimates) = ((until - self.time).max(0.0), self.estimates());
        self.expected.iter_mut().zip(estimates).for_each(|(expected, rate)| *expected += rate * passed);
        self.missing += self.usual.weekly.min(1.0 / SHORTEST_SILENCE) * passed;
        self.fade_recent(passed, 0.0);
        self.week.add(self.time, 0.0, passed);
        self.time = self.time.max(until);
    }

    /// Skips a time in which nothing was watched. The best guess is that it was as busy as usual.
    pub fn resume(&mut self, now: f64, unwatched: f64) {
        self.time = now;
        self.week.fade(unwatched);
        self.usual = self.week.usual(now);
        self.fade_recent(unwatched, self.usual.smooth);
    }

    fn fade_recent(&mut self, passed: f64, seen_per_second: f64) {
        for (recent, span) in self.recent.iter_mut().zip(SPANS) {
            let left = faded(passed, span);
            recent.seen = recent.seen * left + seen_per_second * span * (1.0 - left);
            recent.usual = recent.usual * left + self.usual.smooth * span * (1.0 - left);
        }
    }
}

pub fn step_after(time: f64) -> f64 {
    ((time / STEP).floor() + 1.0) * STEP
}
