use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Why a job ended without its runner finishing it. The names are stored, and appear in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
pub enum LossCause {
    NodeLost,
    Preempted,
    Evicted,
    Deleted,
    OutOfMemory,
    RunnerCrashed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub cause: LossCause,
    /// One sentence, with Kubernetes' own message where it gave one.
    pub detail: Arc<str>,
}
