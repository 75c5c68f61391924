//! What GitHub says about a scale set and its runners.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Diagnostic, GroupId, JobRef, JobTimes, Labels, Monotonic, RunnerId, RunnerName, RunnerRef, ScaleSetId, SessionId,
};

/// GitHub's own count. It has been seen both too high and too low.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Waiting plus running.
    pub assigned: usize,
    pub running: usize,
}

/// The scale set's id for a job: its `runnerRequestId`, or else its `jobId`. Webhooks know neither.
pub type AssignmentKey = Arc<str>;

/// A job as the scale set describes it. Its text has been through [`super::text::plain`].
#[derive(Clone, Debug, PartialEq, Hash, Eq)]
pub struct Assignment {
    pub key: AssignmentKey,
    /// It never has an id.
    pub job: JobRef,
    pub labels: Labels,
    pub times: JobTimes,
    /// Only the message about its end has one.
    pub result: Option<JobResult>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Eq)]
pub enum JobResult {
    Succeeded,
    Failed,
    Cancelled,
}

impl JobResult {
    /// `None` for a conclusion that says nothing of success or failure.
    pub fn from_conclusion(conclusion: &str) -> Option<Self> {
        match conclusion {
            "success" | "skipped" | "neutral" => Some(Self::Succeeded),
            "failure" | "timed_out" => Some(Self::Failed),
            "cancelled" => Some(Self::Cancelled),
            _ => None,
        }
    }

    /// As webhooks and the REST API spell it.
    pub fn conclusion(self) -> &'static str {
        match self {
            Self::Succeeded => "success",
            Self::Failed => "failure",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Eq)]
pub enum Change {
    Assigned,
    Started(Option<RunnerRef>),
    /// With no runner, this may only be GitHub taking the job back to assign it again.
    Ended(Option<RunnerRef>),
}

/// One message from the scale set's queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub statistics: Option<Statistics>,
    pub changes: Vec<(Assignment, Change)>,
}

/// What a pool's poller reports, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionEvent {
    /// This process holds the session and starts to poll.
    Opened { scale_set: ScaleSetId, session: SessionId, statistics: Option<Statistics> },
    /// The scale set was compared with the pool's spec.
    Compared(ScaleSetReport),
    /// A new scale set has taken the place of the one whose session was open, which has been renamed to `old`.
    Replaced { old: ScaleSetLocation, new_id: ScaleSetId, new: ScaleSetLocation },
    /// A poll was answered. The batch is empty if the poll timed out with no message.
    Polled(Batch),
    /// We have acquired these jobs, whether or not GitHub goes on to announce or count them.
    Acquired(Vec<AssignmentKey>),
    /// Polling goes on after an interruption, though no poll has been answered yet.
    Resumed,
    /// Someone else holds the session.
    Standby,
    /// Nothing is polling at the moment. The poller keeps trying.
    Interrupted(Diagnostic),
}

/// Where GitHub has a scale set. An administrator can change both parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScaleSetLocation {
    pub group_id: GroupId,
    pub name: String,
}

/// How the scale set at GitHub differs from the pool's spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScaleSetReport {
    pub location: ScaleSetLocation,
    /// The value of `spec.github.runnerGroup` that was last put into effect.
    pub applied_group: String,
    /// The name that GitHub gives the group that the scale set is in.
    pub group_name: String,
    /// The pool's labels that the scale set lacks.
    pub dropped_labels: Vec<String>,
    /// Why the spec's labels or runner group are not in effect. The scale set still serves its jobs.
    pub problem: Option<Diagnostic>,
    /// What an administrator has changed at GitHub.
    pub moved: Option<Diagnostic>,
}

/// One pool's runners, from a runner resync.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunnerList {
    /// When the list was requested. It says nothing about runners registered later.
    pub asked: Monotonic,
    pub runners: Vec<ListedRunner>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedRunner {
    pub id: RunnerId,
    pub name: RunnerName,
    pub online: bool,
    pub busy: bool,
    pub version: Option<Arc<str>>,
}

/// GitHub's answer to deleting a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub enum Removal {
    Removed,
    /// There was no such runner, and the credential still works, so the answer can be trusted.
    Gone,
    /// Refused: it is running a job.
    Busy,
}
