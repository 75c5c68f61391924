//! What a pool's `prewarm` expects, and how well it does.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Diagnostic, Reason, text::span};

/// The rates and means are over about the last two days, and are `None` until a job has started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ForecastStatus {
    /// Why the forecast wants each of its runners. `minRunners` counts towards them.
    pub warm: Vec<WarmGroup>,
    /// The share of jobs whose runner was online before they were queued.
    pub hit_rate: Option<f64>,
    pub mean_wait_seconds: Option<f64>,
    /// Includes the whole life of each runner that got no job.
    pub idle_seconds_per_job: Option<f64>,
    pub target_wait_seconds: f64,
    pub startup_seconds: f64,
    /// A runner is warm while its chance of being needed within one start-up time is about this or more.
    pub threshold: f64,
    /// Why the target cannot be met, if it cannot.
    pub shortfall: Option<Shortfall>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarmGroup {
    pub runners: usize,
    #[serde(flatten)]
    pub reason: WarmReason,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum WarmReason {
    PrecedingJob {
        repository: Option<String>,
        job: String,
        due_in_seconds: u64,
    },
    HourOfWeek,
    #[serde(other)]
    RecentActivity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shortfall {
    /// More jobs come at once than `maxWarm` allows runners for.
    MaxWarm,
    /// Too many jobs come with no sign, at times when a runner would wait half a day for one.
    Unforeseeable,
    /// More warm runners could exceed the allowance of unused registrations.
    Registrations,
    /// Jobs wait for something other than a start-up, such as `maxRunners`, a quota or GitHub.
    #[serde(other)]
    OtherWaits,
}

impl Shortfall {
    /// The cause, and the fix.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::MaxWarm => ("more jobs come at once than maxWarm allows runners for", "raise prewarm.maxWarm"),
            Self::Unforeseeable => ("too many jobs come with no sign, at quiet times", "raise minRunners"),
            Self::Registrations => (
                "more warm runners could use over a tenth of GitHub's limit on registrations",
                "lower the maxWarm of other pools in this organisation or repository",
            ),
            Self::OtherWaits => {
                ("jobs wait for more than a runner's start", "see the causes with `startline report waits`")
            }
        }
    }
}

impl ForecastStatus {
    pub fn runners(&self) -> usize {
        self.warm.iter().map(|group| group.runners).sum()
    }

    /// The message has no measured figure, so that it is not logged anew each time that one moves.
    pub fn warning(&self) -> Option<Diagnostic> {
        let (why, fix) = self.shortfall?.describe();
        let message = format!("the targetWait of {} cannot be met, because {why}", seconds(self.target_wait_seconds));
        Some(Diagnostic::new(Reason::TargetWaitMissed, message, format!("{fix}, or raise prewarm.targetWait")))
    }

    /// One sentence about the recent jobs.
    pub fn score(&self) -> String {
        let (Some(hits), Some(wait), Some(idle)) = (self.hit_rate, self.mean_wait_seconds, self.idle_seconds_per_job)
        else {
            return "no job has started yet".into();
        };
        format!(
            "{:.0}% of jobs found a runner online; the mean wait is {} against a target of {}, for {} idle per job",
            hits * 100.0,
            seconds(wait),
            seconds(self.target_wait_seconds),
            seconds(idle)
        )
    }
}

fn seconds(seconds: f64) -> String {
    span(Duration::try_from_secs_f64(seconds.round()).unwrap_or_default())
}

impl fmt::Display for WarmGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for ", self.runners)?;
        match &self.reason {
            WarmReason::PrecedingJob { repository, job, due_in_seconds } => {
                let place = repository.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
                match due_in_seconds {
                    0 => write!(f, "the jobs that follow `{job}`{place}, due now"),
                    _ => write!(
                        f,
                        "the jobs that follow `{job}`{place}, due in {}",
                        span(Duration::from_secs(*due_in_seconds))
                    ),
                }
            }
            WarmReason::HourOfWeek => f.write_str("the jobs that usually come at this hour"),
            WarmReason::RecentActivity => f.write_str("more jobs like the recent ones"),
        }
    }
}
