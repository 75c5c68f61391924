//! The scale-set service's endpoints that take a queue token.

use serde_json::json;

use super::answer::{Answer, ApiResult};
use super::call::Call;
use super::service::{bad_argument, body, invalid_token, no_scale_set, session_expired};
use crate::fakes::github::world::{Grant, ScaleSet, World};
use crate::fakes::github::{BackEnd, Effect, GitHub, SessionLoss};
use crate::model::elapsed;

/// Ends the long poll when it is dropped, whether the request was answered or the client gave up.
struct HeldPoll<'a> {
    github: &'a GitHub,
    scale_set: u64,
    id: u64,
    abandoned: bool,
}

impl HeldPoll<'_> {
    fn answered(mut self, outcome: ApiResult) -> ApiResult {
        self.abandoned = false;
        outcome
    }
}

impl Drop for HeldPoll<'_> {
    fn drop(&mut self) {
        self.github.world().end_poll(self.scale_set, self.id, self.abandoned);
    }
}

impl GitHub {
    pub(super) async fn poll(&self, call: &Call, effect: Option<Effect>) -> ApiResult {
        let scale_set = call.id();
        let (session, last, changed, (id, until)) = {
            let mut world = self.world();
            let session = world.session_of_token(call)?;
            if call.header("accept").is_none_or(|accept| !accept.contains("api-version=6.0-preview")) {
                return Err(bad_argument("The Accept header names no known api-version."));
            }
            let capacity = call.header("x-scalesetmaxcapacity").and_then(|capacity| capacity.parse::<u32>().ok());
            let capacity = capacity.ok_or_else(|| bad_argument("X-ScaleSetMaxCapacity must be a number."))?;
            let last = call.parameter("lastMessageId").map_or(Ok(0), str::parse::<u64>);
            let last = last.map_err(|_| bad_argument("lastMessageId must be a number."))?;
            match effect {
                Some(Effect::UnknownType) => world.post_unknown_message(scale_set),
                Some(Effect::UnknownItem) => world.post_unknown_item(scale_set),
                _ => {}
            }
            let changed = world.in_session(scale_set, &session)?.changed.clone();
            (session, last, changed, world.begin_poll(scale_set, capacity as usize).ok_or_else(session_expired)?)
        };

        let poll = HeldPoll { github: self, scale_set, id, abandoned: true };
        let outcome = loop {
            let woken = changed.notified();
            let pause = {
                let mut world = self.world();
                if world.settings.outage {
                    break Err(Answer::failure(call.operation, 503));
                }
                let next_due = match world.in_session(scale_set, &session) {
                    Ok(set) => set.queue.next_due().filter(|due| *due > world.now),
                    Err(refusal) => break Err(refusal),
                };
                if let Some((message, reports)) = world.next_message(scale_set, last) {
                    break Ok(Answer::json(200, message).reporting(reports));
                }
                if world.now >= until {
                    break Ok(Answer::empty(202));
                }
                elapsed(world.now, next_due.map_or(until, |due| due.min(until)))
            };
            let _ = tokio::time::timeout(pause, woken).await;
        };
        poll.answered(outcome)
    }
}

impl World {
    fn session_of_token(&self, call: &Call) -> ApiResult<String> {
        match self.grant(call.token("Bearer")) {
            Some(Grant::Queue { scale_set, session }) if *scale_set == call.id() => {
                self.in_session(*scale_set, session).map(|_| session.clone())
            }
            _ => Err(invalid_token()),
        }
    }

    fn in_session(&self, id: u64, session: &str) -> ApiResult<&ScaleSet> {
        match self.scale_sets.get(&id) {
            None => Err(no_scale_set(id)),
            Some(set) if set.has_session(session) => Ok(set),
            Some(_) if self.settings.session_loss == SessionLoss::Expired => Err(session_expired()),
            Some(_) => Err(invalid_token()),
        }
    }

    pub(super) fn acknowledge_message(&mut self, call: &Call) -> ApiResult {
        self.session_of_token(call)?;
        let known = call.detail.parse().is_ok_and(|message| self.acknowledge(call.id(), message));
        Ok(Answer::empty(if known { 204 } else { 404 }))
    }

    pub(super) fn acquire_jobs(&mut self, call: &Call) -> ApiResult {
        if self.settings.back_end == BackEnd::Direct {
            return Err(Answer::text(404, "404 page not found"));
        }
        self.session_of_token(call)?;
        let requests: Vec<u64> =
            serde_json::from_value(body(call)?).map_err(|_| bad_argument("The body must be an array of ids."))?;
        let won = requests.into_iter().filter(|request| self.acquire(Self::job_of_request(*request), call.id()));
        Ok(Answer::list(won.map(|request| json!(request))))
    }
}
