use std::sync::Arc;

use crate::model::{JobRef, RunnerId};

/// One thing to do for one runner.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Create the pod, then the registration, then the Secret.
    Launch(Purpose),
    /// Does the Secret of an inherited pod exist?
    FindSecret,
    /// Touch the pod, so that a kubelet that came before the Secret tries again at once.
    Wake,
    MarkBusy {
        id: Option<RunnerId>,
        job: JobRef,
    },
    /// The audit did not list it. Is it registered all the same?
    FindRegistration,
    /// Ask GitHub to let the runner go. Only its agreement lets a live pod be deleted.
    Deregister {
        id: Option<RunnerId>,
        why: Ending,
    },
    DeletePod {
        uid: Option<Arc<str>>,
    },
}

/// Why a runner is launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub enum Purpose {
    JobWaiting,
    Warm,
    /// To see whether a failure has passed, or whether demand that was set aside is real.
    Probe,
}

/// Why a runner goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub enum Ending {
    Surplus,
    /// The pool is drained or deleted, or its maximum was lowered.
    Unwanted,
    Outdated,
    ScaleSetDeleted,
    /// It idled while a job waited.
    PassedOver,
    /// Its container exited, and no job was seen.
    Exited,
    /// Someone else deleted or evicted its pod.
    Deleted,
    NodeLost,
    /// Its pod cannot start.
    Snagged,
    /// Its pod waits for a cache that cannot be had.
    VolumeUnavailable,
    StartTimeout,
    /// Its container runs but has never connected, and jobs wait.
    NeverOnline,
    Offline,
    /// Its container runs, and its registration is gone.
    Unlisted,
    /// We took it for busy, and GitHub lists it as idle.
    NotBusy,
    /// Its launch did not finish, in this process or an earlier one.
    NoSecret,
    /// It is registered under our record's id and has no pod.
    Orphan,
}

impl Ending {
    pub(super) fn is_failed_start(self) -> bool {
        matches!(self, Self::Snagged | Self::StartTimeout | Self::NeverOnline)
    }

    /// Whether a registration found gone means that the runner took a job which no view has reported yet.
    pub(super) fn may_hide_a_job(self) -> bool {
        matches!(
            self,
            Self::Surplus | Self::Unwanted | Self::Outdated | Self::PassedOver | Self::Exited | Self::Deleted
        )
    }
}
