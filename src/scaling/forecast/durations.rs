//! The latest times that something took, and from them the chance that it ends soon.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// Enough to show the shape, and few enough that a job which got faster is soon forecast as it is now.
const SAMPLES: usize = 48;
/// The weight of each sample against the next newer one.
const OLDER: f64 = 0.95;
/// Nothing that is measured here takes longer: GitHub ends a job after five days.
const LONGEST: f64 = 5.0 * super::DAY;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "VecDeque<u32>", from = "VecDeque<u32>")]
pub struct Durations {
    /// In whole seconds, oldest first.
    samples: VecDeque<u32>,
    sorted: Vec<u32>,
}

impl From<VecDeque<u32>> for Durations {
    fn from(mut samples: VecDeque<u32>) -> Self {
        samples.drain(..samples.len().saturating_sub(SAMPLES));
        let mut sorted = Vec::from(samples.clone());
        sorted.sort_unstable();
        Self { samples, sorted }
    }
}

impl From<Durations> for VecDeque<u32> {
    fn from(durations: Durations) -> Self {
        durations.samples
    }
}

impl Durations {
    pub fn add(&mut self, seconds: f64) {
        self.samples.push_back(seconds.min(LONGEST).round() as u32);
        *self = std::mem::take(&mut self.samples).into();
    }

    pub fn quantile(&self, share: f64) -> Option<f64> {
        self.sorted.get((self.sorted.len() as f64 * share) as usize).copied().map(f64::from)
    }

    /// The chance that one which has lasted for `age` ends in the next `window`.
    pub fn chance_of_end(&self, age: f64, window: f64) -> f64 {
        let (Some(low), Some(high)) = (self.quantile(0.25), self.quantile(0.75)) else { return 0.0 };
        // The next one will not repeat a sample exactly, so each is blurred: more if they differ or if there are few.
        let count = self.samples.len() as f64;
        let blur = (0.15 * (high - low) + 0.05 * high / (count * count)).max(1.0);
        let (mut lasts_until_now, mut outlasts_window, mut weight) = (0.0, 0.0, 1.0);
        for &sample in self.samples.iter().rev() {
            lasts_until_now += weight * share_above((age - f64::from(sample)) / blur);
            outlasts_window += weight * share_above((age + window - f64::from(sample)) / blur);
            weight *= OLDER;
        }
        (1.0 - outlasts_window / lasts_until_now).clamp(0.0, 1.0)
    }

    /// The typical time that is left for one that has lasted for `age`.
    pub fn time_left(&self, age: f64) -> f64 {
        let longer = &self.sorted[self.sorted.partition_point(|sample| f64::from(*sample) < age)..];
        longer.get(longer.len() / 2).map_or(0.0, |sample| f64::from(*sample) - age)
    }
}

/// The share of Student's t distribution with two degrees of freedom that lies above `x`.
///
/// Its tail is heavy, so a job that is long overdue becomes ever less likely to end soon. That is what releases the
/// runners if a job hangs or the report of its end is lost.
fn share_above(x: f64) -> f64 {
    let root = (1.0 + x * x).sqrt();
    // The two forms are equal. The first avoids rounding to zero far out in the tail.
    if x > 0.0 { 0.5 / (root * (root + x)) } else { 0.5 - 0.5 * x / root }
}
