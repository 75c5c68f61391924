//! The state that a pool wants its session to be in, and how the session ended.

use tokio::sync::watch;

use crate::model::{ScaleSetId, SessionId};

/// The scale set whose session a pool wants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScaleSetRef {
    pub runner_group: String,
    pub scale_set_name: String,
    /// The session's owner name, which GitHub shows to anyone else who tries to open one.
    pub owner: String,
    /// The session that an earlier process of this installation may have left open.
    pub predecessor: Option<(ScaleSetId, SessionId)>,
    /// That session was [released](SessionOutcome::SessionReleased), so any session open now is someone else's.
    pub predecessor_released: bool,
    /// Whether to create the scale set if there is none.
    pub create: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredSession {
    /// The total number of jobs that the pool can run at once.
    pub capacity: usize,
    pub labels: Vec<String>,
    /// Once set, it cannot be unset. Dropping the sender means [`SessionEnd::CloseSession`].
    pub end: Option<SessionEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionEnd {
    CloseSession,
    DeleteScaleSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionOutcome {
    /// The session was held to the end, and GitHub confirmed its deletion.
    SessionReleased,
    /// A session of ours may still be open at GitHub.
    SessionClosed,
    ScaleSetDeleted,
    /// Another installation holds the session, so the scale set stays.
    HeldByAnother,
}

impl ScaleSetRef {
    /// Whether `found` is ours. For a pool that is only cleaning up, one recreated under the same name is not.
    pub(super) fn covers(&self, found: ScaleSetId) -> bool {
        self.create || self.predecessor.as_ref().is_none_or(|(recorded, _)| *recorded == found)
    }
}

impl DesiredSession {
    /// A scale set needs at least one label.
    pub(super) fn labels_or(&self, name: &str) -> Vec<String> {
        if self.labels.is_empty() { vec![name.to_owned()] } else { self.labels.clone() }
    }
}

/// Waits until the value passes `test`. Never returns if the sender is dropped before then.
pub(super) async fn until<T>(value: &watch::Receiver<T>, test: impl FnMut(&T) -> bool) {
    if value.clone().wait_for(test).await.is_err() {
        std::future::pending().await
    }
}
