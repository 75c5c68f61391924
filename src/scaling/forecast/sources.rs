//! Turns webhooks and scale-set messages into one kind of report, and chooses between them.
//!
//! They describe the same jobs under different ids, so using both would count each job twice. Webhooks are preferred,
//! because they also show the jobs of other runners.

use serde::{Deserialize, Serialize};

use super::names;
use crate::model::{Assignment, Change, JobEvent, JobRef, JobResult, JobState};

/// Webhooks are taken to have stopped when none has come for this long around a message of the scale set.
const WEBHOOK_TIMEOUT: f64 = 45.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Queued,
    Started,
    Ended {
        succeeded: bool,
    },
    /// It ended without running.
    Skipped,
}

pub struct JobReport {
    /// Unique within its source.
    pub id: u64,
    pub job: JobRef,
    pub is_ours: bool,
    pub step: Step,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources {
    /// When a webhook last reported one of the pool's jobs. `None` while the scale set is the source.
    last_webhook: Option<f64>,
    /// When the scale set first reported something that no webhook has matched.
    unmatched_since: Option<f64>,
}

impl Sources {
    pub fn webhook(&mut self, event: &JobEvent, is_ours: bool, now: f64) -> Option<JobReport> {
        if is_ours {
            *self = Self { last_webhook: Some(now), unmatched_since: None };
        }
        let step = match &event.state {
            JobState::Gated => return None,
            JobState::Queued => Step::Queued,
            JobState::Running => Step::Started,
            // A skipped job ends together with the job that it needed, and would take the credit for its followers.
            JobState::Completed { conclusion } if conclusion.as_deref() == Some("skipped") => Step::Skipped,
            JobState::Completed { conclusion } => Step::Ended { succeeded: is_success(conclusion.as_deref()) },
        };
        Some(JobReport { id: event.job.id.0, job: (&event.job).into(), is_ours, step })
    }

    pub fn scale_set(&mut self, assignment: &Assignment, change: &Change, now: f64) -> Option<JobReport> {
        if let Some(last) = self.last_webhook {
            if (now - last).abs() <= WEBHOOK_TIMEOUT
                || (now - *self.unmatched_since.get_or_insert(now)).abs() <= WEBHOOK_TIMEOUT
            {
                return None;
            }
            *self = Self::default();
        }
        let step = match change {
            Change::Assigned => Step::Queued,
            Change::Started(_) => Step::Started,
            Change::Ended(None) => Step::Skipped,
            Change::Ended(Some(_)) => {
                Step::Ended { succeeded: assignment.result.is_none_or(|result| result == JobResult::Succeeded) }
            }
        };
        Some(JobReport { id: names::hash(assignment.key.bytes()), job: assignment.job.clone(), is_ours: true, step })
    }
}

/// An imported job may have no conclusion, and most jobs succeed.
pub fn is_success(conclusion: Option<&str>) -> bool {
    matches!(conclusion, None | Some("" | "success" | "neutral"))
}
