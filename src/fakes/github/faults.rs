//! Fault injection for API calls.

use std::time::Duration;

use super::Operation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Refused with this status.
    Status(u16),
    /// Refused by a secondary rate limit, with 403 or 429.
    Throttled { status: u16, retry_after: Option<Duration> },
    /// Neither carried out nor answered.
    Hang,
    /// Carried out, then answered with 502.
    AnswerLost,
    /// Carried out, and never answered.
    AnswerHangs,
    /// Carried out, and answered with a page of HTML.
    Malformed,
    /// Carried out, and answered with half of the body.
    Truncated,
    /// Carried out, and answered with 256 MiB.
    Oversized,
    /// Carried out, and answered with 200 and no body.
    Empty,
    /// A poll returns an extra message of an unknown type. Any other call is carried out, and answered with unexpected
    /// JSON.
    UnknownType,
    /// A poll's message has an extra item of an unknown type. Other calls are unaffected.
    UnknownItem,
}

/// Applies to every matching call until it is cleared, unless limited by `times` or `with_probability`.
#[derive(Clone, Debug)]
pub struct Fault {
    operation: Option<Operation>,
    effect: Effect,
    remaining: u64,
    probability: f64,
}

impl Fault {
    pub fn on(operation: Operation, effect: Effect) -> Self {
        Self { operation: Some(operation), ..Self::everywhere(effect) }
    }

    pub fn everywhere(effect: Effect) -> Self {
        Self { operation: None, effect, remaining: u64::MAX, probability: 1.0 }
    }

    pub fn times(self, remaining: u64) -> Self {
        Self { remaining, ..self }
    }

    pub fn with_probability(self, probability: f64) -> Self {
        Self { probability, ..self }
    }
}

/// The effect of the first fault that fires for this call.
pub(super) fn pick_effect(faults: &mut Vec<Fault>, operation: Operation, random: &mut fastrand::Rng) -> Option<Effect> {
    faults.retain(|fault| fault.remaining > 0);
    let fault = faults
        .iter_mut()
        .find(|fault| fault.operation.is_none_or(|only| only == operation) && random.f64() < fault.probability)?;
    fault.remaining -= 1;
    Some(fault.effect)
}
