//! The claims that hold a pool's caches. All that is known of one is written on it, so a successor knows it too.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Diagnostic, PvcName, RunnerName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PvcFacts {
    pub name: PvcName,
    pub cache: Arc<str>,
    /// That of the cache's `claim` when this one was made.
    pub revision: Arc<str>,
    /// The cache's setting when it was last lent, which counts once the cache is no longer declared.
    pub keep_for: Duration,
    /// The PersistentVolume that it is bound to.
    pub volume: Option<Arc<str>>,
    /// Written before the borrower's pod is created, and removed after it has gone.
    pub assigned_to: Option<RunnerName>,
    pub assigned_at: Timestamp,
    /// When it last came back from a job.
    pub used_at: Option<Timestamp>,
    pub quarantine: Option<Quarantine>,
}

/// A pod could not start with this claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quarantine {
    pub at: Timestamp,
    /// In Kubernetes' own words.
    pub why: Arc<str>,
}

/// How a loan ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PvcRelease {
    pub assigned_to: RunnerName,
    pub used_at: Option<Timestamp>,
    pub quarantine: Option<Quarantine>,
}

/// What a call has shown of one claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PvcUpdate {
    Is(PvcFacts),
    /// Deleted, or being deleted.
    Gone(PvcName),
    Unanswered(PvcName),
    NotCreated {
        cache: Arc<str>,
        diagnostic: Diagnostic,
    },
}
