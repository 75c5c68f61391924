//! What went wrong with a call, for people and for the code that decides what to do next.

use std::fmt;

use http::StatusCode;

use crate::model::{Diagnostic, Monotonic, Reason};

#[derive(Clone, Debug)]
pub struct Error {
    diagnostic: Diagnostic,
    pub(super) kind: Kind,
    may_have_happened: bool,
    retry_at: Option<Monotonic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The call was not made: no connection, no token, or a wait to honour.
    NotSent,
    TimedOut,
    /// The connection broke, or GitHub failed on its side or asked us to wait.
    Failed,
    Unreadable,
    /// GitHub understood, and said no.
    Refused(StatusCode),
    RunnerBusy,
    SessionTaken,
    SessionGone,
}

impl Error {
    pub(super) fn new(kind: Kind, diagnostic: Diagnostic) -> Self {
        let may_have_happened = match kind {
            Kind::TimedOut | Kind::Failed | Kind::Unreadable => diagnostic.reason != Reason::RateLimited,
            // The name is taken, perhaps by an earlier try.
            Kind::Refused(status) => status == StatusCode::CONFLICT,
            Kind::NotSent | Kind::RunnerBusy | Kind::SessionTaken | Kind::SessionGone => false,
        };
        Self { diagnostic, kind, may_have_happened, retry_at: None }
    }

    pub(super) fn until(self, retry_at: Option<Monotonic>) -> Self {
        Self { retry_at, ..self }
    }

    /// This failure kept another call from being made. A 404 for a token must not read as a 404 for a runner.
    pub(super) fn on_the_way(self) -> Self {
        Self { kind: Kind::NotSent, may_have_happened: false, ..self }
    }

    pub(super) fn explained(mut self, reason: Reason, fix: impl AsRef<str>) -> Self {
        self.diagnostic = Diagnostic::new(reason, &self.diagnostic.message, fix);
        self
    }

    pub(super) fn refused_with(&self, statuses: &[u16]) -> bool {
        matches!(self.kind, Kind::Refused(status) if statuses.contains(&status.as_u16()))
    }

    /// The cause, with GitHub's request id, and the fix.
    pub fn diagnostic(&self) -> Diagnostic {
        self.diagnostic.clone()
    }

    /// Whether GitHub may have acted on the call although we saw no success.
    pub fn may_have_happened(&self) -> bool {
        self.may_have_happened
    }

    /// When GitHub or the rate budget allows another try, by [`crate::model::Clock::now`].
    pub fn retry_at(&self) -> Option<Monotonic> {
        self.retry_at
    }

    /// GitHub also says this of things that the credential may not see.
    pub fn is_not_found(&self) -> bool {
        self.refused_with(&[404])
    }

    /// GitHub understood the call and said no, so the same call is unlikely to fare better.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, Kind::Refused(_) | Kind::RunnerBusy | Kind::SessionTaken | Kind::SessionGone)
    }

    pub fn is_timeout(&self) -> bool {
        self.kind == Kind::TimedOut
    }

    pub fn is_session_taken(&self) -> bool {
        self.kind == Kind::SessionTaken
    }

    pub fn is_session_gone(&self) -> bool {
        self.kind == Kind::SessionGone
    }
}

/// Trouble found before anything was sent.
impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::new(Kind::NotSent, diagnostic)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostic.fmt(f)
    }
}

impl std::error::Error for Error {}
