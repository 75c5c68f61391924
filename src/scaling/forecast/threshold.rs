//! Finds the threshold, which is the least chance of being needed that is worth a warm runner.
//!
//! When a job comes, the forecasts of the last start-up time show what chance they gave to the runner that it needed.
//! At any higher threshold that runner would have been missing, and the job would have waited. Summed over weeks, this
//! gives the mean wait at every threshold without trying any, and the threshold is read off at the target.
//!
//! Real waits differ from that, as when GitHub is slow to hand a job over. A slow correction makes up the difference.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{DAY, HOUR, Prewarm, chances::Chances, faded};

/// Whole weeks count, so that the threshold does not chase the quiet of a night or a weekend.
const LIFETIME: f64 = 14.0 * DAY;
/// An error is worked off over the jobs of about this time. Any faster, the swings of the threshold cost much idle time.
const CORRECTION_TIME: f64 = 2.0 * DAY;
/// However low the target, no runner is kept that would be needed less often than this. So a pool goes to zero.
const LONGEST_IDLE: f64 = 12.0 * HOUR;
/// A runner that is this likely to be needed costs next to nothing, since its job would pay for the start-up anyway.
const HIGHEST_THRESHOLD: f64 = 0.9;
/// Chances are sorted into bands by the logarithm of their odds, with this many bands to each unit.
const BANDS: f64 = 8.0;
/// This share of the waiting that could be saved is always left, since the last of it costs the most by far.
const NOT_WORTH_SAVING: f64 = 0.02;
/// In a quiet pool the correction is spread over this many jobs, so that one unlucky push does not swing the threshold.
const MIN_JOBS_TO_CORRECT: f64 = 100.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Threshold {
    target: f64,
    jobs: f64,
    /// The seconds that those jobs would wait at any threshold above each band.
    waits: BTreeMap<i16, f64>,
    /// The seconds that they wait at any threshold, because `maxWarm` allows no runner for them.
    beyond_max_warm: f64,
    /// Taken off the target. It grows while real waits are too long.
    correction: f64,
    #[serde(skip)]
    forecasts: VecDeque<PastForecast>,
}

#[derive(Clone, Debug)]
struct PastForecast {
    at: f64,
    /// That the first, second, third… runner is needed.
    chances: Vec<f64>,
    min_runners: usize,
    max_warm: usize,
    jobs_since: usize,
}

/// The mean wait that no threshold can save, by its cause.
pub struct Unavoidable {
    pub beyond_max_warm: f64,
    pub unforeseen: f64,
}

impl Threshold {
    /// Returns whether the target is a new one.
    pub fn aim_for(&mut self, target: f64) -> bool {
        // Reading a stored number back may change its last digit.
        let is_new = (target - self.target).abs() > 1e-4;
        if is_new {
            (self.target, self.correction) = (target, 0.0);
        }
        is_new
    }

    pub fn target(&self) -> f64 {
        self.target
    }

    pub fn current(&self, startup: f64) -> f64 {
        let lowest = lowest_band(startup);
        let avoidable: f64 = self.waits.range(lowest..).map(|(_, wait)| wait).sum();
        let Unavoidable { beyond_max_warm, unforeseen } = self.unavoidable(startup);
        let allowed = (self.target - self.correction - beyond_max_warm - unforeseen) * self.jobs;
        let mut left = allowed.max(NOT_WORTH_SAVING * avoidable);
        for (band, wait) in self.waits.range(lowest..) {
            if *wait > left {
                let odds = ((f64::from(*band) + left / wait) / BANDS).exp();
                return (odds / (1.0 + odds)).min(HIGHEST_THRESHOLD);
            }
            left -= wait;
        }
        HIGHEST_THRESHOLD
    }

    pub fn unavoidable(&self, startup: f64) -> Unavoidable {
        let unforeseen: f64 = self.waits.range(..lowest_band(startup)).map(|(_, wait)| wait).sum();
        Unavoidable {
            beyond_max_warm: self.beyond_max_warm / self.jobs.max(1.0),
            unforeseen: unforeseen / self.jobs.max(1.0),
        }
    }

    pub fn note_forecast(&mut self, chances: &Chances, prewarm: &Prewarm, now: f64, startup: f64) {
        // Forecasts that come close together are merged, which bounds their number.
        let at = self.forecasts.pop_back_if(|last| now - last.at < startup / 60.0).map_or(now, |last| last.at);
        let Prewarm { min_runners, max_warm, .. } = *prewarm;
        self.forecasts.push_back(PastForecast {
            at,
            chances: chances.of_each_runner().collect(),
            min_runners,
            max_warm,
            jobs_since: 0,
        });
        while self.forecasts.get(1).is_some_and(|next| next.at <= now - startup) {
            self.forecasts.pop_front();
        }
    }

    pub fn forget_forecasts(&mut self) {
        self.forecasts.clear();
    }

    pub fn job_came(&mut self, now: f64, startup: f64) {
        let mut until = now;
        for forecast in self.forecasts.iter_mut().rev() {
            let held_for = (until - forecast.at.max(now - startup)).max(0.0);
            until = forecast.at;
            let runner = forecast.jobs_since;
            forecast.jobs_since += 1;
            self.jobs += held_for / startup;
            if runner >= forecast.min_runners.max(forecast.max_warm) {
                self.beyond_max_warm += held_for;
            } else if runner >= forecast.min_runners {
                *self.waits.entry(band(forecast.chances.get(runner).copied().unwrap_or(0.0))).or_default() += held_for;
            }
        }
    }

    pub fn correct(&mut self, waited: f64, startup: f64) {
        // While the target is out of reach, as when nothing has been learnt yet, long waits are not the threshold's error.
        let Unavoidable { beyond_max_warm, unforeseen } = self.unavoidable(startup);
        if beyond_max_warm + unforeseen > self.target {
            return;
        }
        // A much longer wait was for a free slot or a quota, and no warm runner would have shortened it.
        let error = waited.min(1.5 * startup) - self.target;
        self.correction += error / (self.jobs * CORRECTION_TIME / LIFETIME).max(MIN_JOBS_TO_CORRECT);
        // The limits keep one bad day from deciding the threshold for weeks.
        self.correction = self.correction.max(-2.0 * self.target).min(self.target);
    }

    pub fn fade(&mut self, passed: f64) {
        let left = faded(passed, LIFETIME);
        self.waits.values_mut().chain([&mut self.jobs, &mut self.beyond_max_warm]).for_each(|sum| *sum *= left);
    }
}

fn band(chance: f64) -> i16 {
    let chance = chance.clamp(1e-5, 0.99);
    ((chance / (1.0 - chance)).ln() * BANDS).floor() as i16
}

fn lowest_band(startup: f64) -> i16 {
    band(startup / LONGEST_IDLE)
}
