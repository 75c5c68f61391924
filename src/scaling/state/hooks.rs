//! The job pods, Secrets and Jobs that GitHub's container hooks have created for the pool's runners.
//!
//! They are found by the hooks' own label, so this needs neither our job pod template nor anything stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::runners::Runners;
use crate::{
    model::{HookResource, Monotonic, PoolId, later},
    scaling::{
        action::HookAction,
        event::{HookCall, HookEvent},
        periodic::{PeriodicCheck, Reply},
        settings::Settings,
        timeouts::{HOOK_LIST_INTERVAL, HOOK_LIST_INTERVAL_WITHOUT_RUNNERS, HOOK_REPEAT_DELAY, HOOK_RETRY_DELAY},
    },
};

#[derive(Debug, Default)]
pub struct HookResources {
    /// Stays true once set. Runners outlive an edit of the container mode, and a template can set up the hooks itself.
    in_use: bool,
    job_pods: Vec<HookResource>,
    /// The Secrets and Jobs from the last list, until one plan has seen them.
    listed: Vec<HookResource>,
    /// Keyed by whether the pool has runners, so that a list follows at once when the last one has gone.
    pub listing: PeriodicCheck<bool, ()>,
    /// Until when a call is not to be repeated, by the resource's uid.
    not_before: BTreeMap<(Arc<str>, HookCall), Monotonic>,
}

impl HookResources {
    pub fn resources(&self) -> impl Iterator<Item = &HookResource> {
        self.job_pods.iter().chain(&self.listed)
    }

    pub fn job_pods(&self) -> &[HookResource] {
        &self.job_pods
    }

    pub fn runners_with_a_job_pod(&self, runners: &Runners, now: Monotonic) -> usize {
        let is_live = |name: &&_| runners.get(name).is_some_and(|runner| runner.holds_slot(now));
        BTreeSet::from_iter(self.job_pods.iter().map(|pod| &pod.runner).filter(is_live)).len()
    }

    pub fn may_call(&self, resource: &HookResource, call: HookCall) -> bool {
        !self.not_before.contains_key(&(resource.uid.clone(), call))
    }

    pub fn apply(&mut self, event: HookEvent, pool: &PoolId, now: Monotonic) {
        match event {
            HookEvent::JobPods(pods) => self.job_pods = pods,
            HookEvent::Listed { has_runners, resources } => {
                let interval = if has_runners { HOOK_LIST_INTERVAL } else { HOOK_LIST_INTERVAL_WITHOUT_RUNNERS };
                self.listing.finish(Reply(has_runners, resources.as_ref().map(|_| ((), interval))), now);
                self.listed = resources.unwrap_or_default();
                self.listed.retain(|resource| resource.runner.pool_id().as_ref() == Some(pool));
            }
            HookEvent::Done { uid, call, succeeded, refused } => {
                // A pod that still looks unprotected after a mark that was fully admitted has lost its protection again.
                let needs_pause = succeeded && (call == HookCall::Delete || refused.is_some());
                let delay = if needs_pause { HOOK_REPEAT_DELAY } else { HOOK_RETRY_DELAY };
                self.not_before.insert((uid, call), later(now, delay));
            }
        }
    }

    pub fn tick(&mut self, settings: &Settings, runners: &Runners, now: Monotonic) {
        self.in_use |= settings.uses_hooks || !self.job_pods.is_empty();
        if self.in_use {
            self.not_before.retain(|_, until| now < *until);
            self.listing.set_key(&runners.have_anything_left(), now);
        }
    }

    pub fn commit(&mut self, actions: &[HookAction]) {
        self.listed.clear();
        for action in actions {
            let (resource, call) = match action {
                HookAction::List { .. } => {
                    self.listing.start();
                    continue;
                }
                HookAction::Protect { pod, .. } => (pod, HookCall::Protect),
                HookAction::Delete(resource) | HookAction::DeleteIfRunnerIsGone(resource) => {
                    (resource, HookCall::Delete)
                }
            };
            self.not_before.insert((resource.uid.clone(), call), Monotonic::MAX);
        }
    }
}
