//! What a pool asks of its poller.

use tokio::sync::watch;

use crate::model::{ScaleSetId, SessionId};

/// The scale set whose session a pool wants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScaleSetRef {
    pub runner_group: String,
    pub scale_set_name: String,
    /// Shown to whoever else tries to open the session.
    pub owner: String,
    /// The session that an earlier process of this installation may have left open.
    pub predecessor: Option<(ScaleSetId, SessionId)>,
    /// That session was [released](Ended::SessionReleased), so whoever holds one now is someone else.
    pub predecessor_released: bool,
    /// Whether to create the scale set if there is none.
    pub create: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredSession {
    /// How many jobs the pool can run in all.
    pub capacity: usize,
    pub labels: Vec<String>,
    /// It cannot be taken back. Dropping the sender means [`SessionEnd::CloseSession`].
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
    /// A session of ours may linger.
    SessionClosed,
    ScaleSetDeleted,
    /// Another installation holds the session, so the scale set stays.
    HeldByAnother,
}

impl ScaleSetRef {
    /// To a pool that is only cleaning up, a scale set that was made again under the same name is someone else's.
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

/// Waits until the value passes `test`, which is for ever if it fails and its sender is gone.
pub(super) async fn until<T>(value: &watch::Receiver<T>, test: impl FnMut(&T) -> bool) {
    if value.clone().wait_for(test).await.is_err() {
        std::future::pending().await
    }
}
