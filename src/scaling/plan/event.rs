use std::sync::Arc;

use jiff::Timestamp;

use super::backoff::Stage;
use crate::model::{Diagnostic, PodFacts, Removal, RunnerId, RunnerList, RunnerName, SessionEvent};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Pod(PodFacts),
    PodGone(RunnerName),
    /// Every pod of the pool, from a list that was asked for at this time.
    Pods {
        asked: Timestamp,
        pods: Vec<PodFacts>,
    },
    Session(SessionEvent),
    Audit(Timestamp, RunnerList),
    Done(RunnerName, Outcome),
}

/// How an [`Action`](super::Action) ended. `None` and `false` mean that no answer came.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Launched { id: RunnerId, uid: Arc<str> },
    LaunchFailed(LaunchFailure),
    SecretFound(Option<bool>),
    RegistrationFound(Option<bool>),
    Woken(bool),
    MarkedBusy(bool),
    Deregistered(Option<Removal>),
    PodDeleted(bool),
}

#[derive(Clone, Debug, PartialEq)]
pub struct LaunchFailure {
    pub stage: Stage,
    pub diagnostic: Diagnostic,
    /// GitHub or the API server asked us to wait until then.
    pub retry_at: Option<Timestamp>,
    /// A write whose answer was lost may have happened, so each of these means "may exist".
    pub pod: bool,
    pub registration: bool,
    pub secret: bool,
}
