//! The usual rate of bursts at each hour of the week.
//!
//! Hours are in UTC, and no day is assumed to be a weekend, so it works in any time zone.

use serde::{Deserialize, Serialize};

use super::{DAY, HOUR, faded};

const HOURS: usize = 7 * 24;
/// Long enough to see each hour several times, and short enough to follow summer time and a growing team.
const LIFETIME: f64 = 28.0 * DAY;
/// Every hour is taken to have had this many bursts at the expected rate, so that a few more or less prove nothing.
const DOUBT: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Hour {
    bursts: f64,
    /// For how many seconds it has been watched.
    watched: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Week([[Hour; 24]; 7]);

/// Bursts per second at one hour, from the coarsest view to the finest.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usual {
    pub overall: f64,
    /// From the hours around it. This suits people, who keep no exact times.
    pub smooth: f64,
    /// From that hour alone, on any day and on this one. These suit scheduled workflows.
    pub daily: f64,
    pub weekly: f64,
}

impl Week {
    pub fn add(&mut self, time: f64, bursts: f64, watched: f64) {
        let hour = &mut self.0.as_flattened_mut()[hour_of_week(time)];
        *hour = Hour { bursts: hour.bursts + bursts, watched: hour.watched + watched };
    }

    pub fn fade(&mut self, passed: f64) {
        let left = faded(passed, LIFETIME);
        for hour in self.0.as_flattened_mut() {
            *hour = Hour { bursts: hour.bursts * left, watched: hour.watched * left };
        }
    }

    /// Each view corrects a coarser one only as far as it has the evidence, so a few days of history are of use.
    pub fn usual(&self, time: f64) -> Usual {
        let (now, hours) = (hour_of_week(time), self.0.as_flattened());
        let total = |part: fn(&Hour) -> f64| hours.iter().map(part).sum::<f64>();
        let overall = total(|hour| hour.bursts) / total(|hour| hour.watched).max(HOUR);
        // How much busier the hours within `reach` of `centre` were than `expected`, if time repeats every `period`.
        let factor = |centre: usize, reach: usize, period: usize, expected: &dyn Fn(usize) -> f64| {
            let (mut seen, mut due) = (DOUBT, DOUBT);
            for (index, hour) in hours.iter().enumerate() {
                let ahead = (index + HOURS - centre) % period;
                let weight = reach.saturating_sub(ahead.min(period - ahead)) as f64 / reach as f64;
                seen += weight * hour.bursts;
                due += weight * hour.watched * expected(index);
            }
            seen / due
        };
        let by_hour: [f64; 24] = std::array::from_fn(|hour| overall * factor(hour, 3, 24, &|_| overall));
        let day = factor(now, 12, HOURS, &|index| by_hour[index % 24]);
        let smooth = by_hour[now % 24] * day;
        let daily = smooth * factor(now, 1, 24, &|index| by_hour[index % 24]);
        Usual { overall, smooth, daily, weekly: daily * factor(now, 1, HOURS, &|_| daily) }
    }
}

fn hour_of_week(time: f64) -> usize {
    ((time / HOUR).floor() as i64).rem_euclid(HOURS as i64) as usize
}
