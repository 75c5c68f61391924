//! What GitHub says about a scale set and its runners.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Diagnostic, Labels, Monotonic, Repository, RunId, RunnerId, RunnerName, ScaleSetId, SessionId};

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
    pub run: Option<RunId>,
    pub repository: Option<Repository>,
    pub name: Arc<str>,
    /// The workflow's file, as `OWNER/REPO/PATH@REF`.
    pub workflow: Option<Arc<str>>,
    pub labels: Labels,
    pub queued: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Hash, Eq)]
pub enum Change {
    Assigned,
    Started(Option<(RunnerName, Option<RunnerId>)>),
    /// With no runner this may be a reassignment, and the job may still wait.
    Ended(Option<(RunnerName, Option<RunnerId>)>),
}

/// One message of the queue.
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
    /// The labels were written and read back. GitHub did not keep these ones.
    LabelsDropped(Vec<String>),
    /// A poll was answered. The batch is empty if it ran out without news.
    Polled(Batch),
    /// These offers are ours now, whether or not GitHub goes on to announce or count them.
    Acquired(Vec<AssignmentKey>),
    /// Polling goes on after an interruption, though no poll has been answered yet.
    Resumed,
    /// Someone else holds the session.
    Standby,
    /// Nothing is polling at the moment. The poller keeps trying.
    Interrupted(Diagnostic),
}

/// The audit's list of one pool record's runners.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunnerList {
    /// When it was asked for. It says nothing of runners registered later.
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
    /// There was none, and the same credential can still list runners.
    Gone,
    /// Refused: it is running a job.
    Busy,
}
