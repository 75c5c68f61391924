//! The claims that hold a pool's caches. All that is known of one is written on it, so a successor knows it too.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{ClaimName, RunnerName, Trouble};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimFacts {
    pub name: ClaimName,
    pub cache: Arc<str>,
    /// That of the cache's `claim` when this one was made.
    pub revision: Arc<str>,
    /// The cache's setting when it was last lent, which counts once the cache is no longer declared.
    pub keep_for: Duration,
    /// The PersistentVolume that it is bound to.
    pub volume: Option<Arc<str>>,
    /// Written before the borrower's pod is created, and removed after it has gone.
    pub borrower: Option<RunnerName>,
    pub lent: Timestamp,
    /// When it last came back from a job.
    pub used: Option<Timestamp>,
    pub set_aside: Option<SetAside>,
}

/// A pod could not start with this claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetAside {
    pub at: Timestamp,
    /// In Kubernetes' own words.
    pub why: Arc<str>,
}

/// How a loan ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Return {
    pub borrower: RunnerName,
    pub used: Option<Timestamp>,
    pub set_aside: Option<SetAside>,
}

/// What a call has shown of one claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClaimNews {
    Is(ClaimFacts),
    /// Deleted, or being deleted.
    Gone(ClaimName),
    Unanswered(ClaimName),
    NotCreated {
        cache: Arc<str>,
        trouble: Trouble,
    },
}
