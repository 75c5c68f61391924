//! The PVCs that hold a pool's caches. Everything known about one is annotated on it, so a new leader knows it too.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Diagnostic, PvcName, RunnerName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PvcFacts {
    pub name: PvcName,
    pub cache: Arc<str>,
    /// The hash of the cache's `claim` when this PVC was created.
    pub revision: Arc<str>,
    /// The cache's `keepFor` when this PVC was last assigned. It applies once the cache is removed from the spec.
    pub keep_for: Duration,
    /// The PersistentVolume that it is bound to.
    pub volume: Option<Arc<str>>,
    /// Written before that runner's pod is created, and removed after the pod has gone.
    pub assigned_to: Option<RunnerName>,
    pub assigned_at: Timestamp,
    /// When it was last released after a job.
    pub used_at: Option<Timestamp>,
    pub quarantine: Option<Quarantine>,
}

/// A pod could not start with this PVC, so it is not assigned again for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quarantine {
    pub at: Timestamp,
    /// Kubernetes' own message.
    pub why: Arc<str>,
}

/// What to write on a PVC when its runner no longer uses it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PvcRelease {
    /// Nothing is written if the PVC is no longer assigned to this runner.
    pub assigned_to: RunnerName,
    pub used_at: Option<Timestamp>,
    pub quarantine: Option<Quarantine>,
}

/// What a call has shown about one PVC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PvcUpdate {
    Current(PvcFacts),
    /// Deleted, or being deleted.
    Gone(PvcName),
    Unanswered(PvcName),
    NotCreated {
        cache: Arc<str>,
        diagnostic: Diagnostic,
    },
}
