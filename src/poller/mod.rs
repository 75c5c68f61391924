//! The pollers that make up for lost webhooks: each pool's scale-set session, and each scope's audit of runners.

mod audit;
mod backlog;
mod backoff;
mod labels;
mod poll;
mod reporter;
mod session;
#[cfg(test)]
#[cfg(feature = "fakes")]
mod tests;
mod wish;

pub use audit::{RunnerResync, Subscription};
pub use session::{ORPHAN_SESSION_TTL, hold_session};
pub use wish::{DesiredSession, ScaleSetRef, SessionEnd, SessionOutcome};
