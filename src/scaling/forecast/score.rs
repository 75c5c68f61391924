//! What the pool's jobs and runners really went through, over about the last two days.

use serde::{Deserialize, Serialize};

use super::{DAY, faded};

const LIFETIME: f64 = 2.0 * DAY;

/// Fading sums. Times are in seconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Score {
    pub jobs: f64,
    /// The same count without fading.
    pub jobs_ever: f64,
    pub first_job_at: Option<f64>,
    /// Jobs whose runner was online before they were queued.
    pub hits: f64,
    pub waited: f64,
    /// The part of `waited` in which the job's runner was already online, or had not been launched yet.
    pub waited_otherwise: f64,
    /// The rest of `waited`, for jobs that started just after the allowance of registrations had held runners back.
    pub waited_over_allowance: f64,
    pub idle: f64,
}

impl Score {
    pub fn job(&mut self, waited: f64, idled: f64, startup: f64, was_over_allowance: bool) {
        self.jobs += 1.0;
        self.jobs_ever += 1.0;
        self.hits += f64::from(idled >= waited);
        self.waited += waited;
        let for_startup = (waited - idled).clamp(0.0, startup);
        self.waited_otherwise += waited - for_startup;
        self.waited_over_allowance += if was_over_allowance { for_startup } else { 0.0 };
        self.idle += idled;
    }

    pub fn unused_runner(&mut self, lived: f64) {
        self.idle += lived;
    }

    pub fn fade(&mut self, passed: f64) {
        let left = faded(passed, LIFETIME);
        let Self { jobs, hits, waited, waited_otherwise, waited_over_allowance, idle, .. } = self;
        for sum in [jobs, hits, waited, waited_otherwise, waited_over_allowance, idle] {
            *sum *= left;
        }
    }
}
