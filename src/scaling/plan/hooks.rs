//! Makes what the container hooks create share its runner's fate: protected while the runner lives, and then deleted.

use super::Input;
use crate::{
    model::HookResource,
    scaling::{action::HookAction, event::HookCall, state::PoolState},
};

pub(super) fn actions(&Input { state, now, .. }: &Input) -> Vec<HookAction> {
    let mut actions: Vec<_> = state.hooks.resources().filter_map(|resource| action(state, resource)).collect();
    if state.hooks.listing.is_due(now) {
        actions.push(HookAction::List { has_runners: state.runners.have_anything_left() });
    }
    actions
}

fn action(state: &PoolState, resource: &HookResource) -> Option<HookAction> {
    let may_delete = || state.hooks.may_call(resource, HookCall::Delete);
    let Some(runner) = state.runners.get(&resource.runner) else {
        return may_delete().then(|| HookAction::DeleteIfRunnerIsGone(resource.clone()));
    };
    // An unreachable node may still be running the job, until Kubernetes starts to delete its pods.
    let is_lost = runner.facts().is_some_and(|pod| pod.unreachable && pod.deletion_deadline.is_some());
    if runner.has_stopped() || is_lost {
        return may_delete().then(|| HookAction::Delete(resource.clone()));
    }
    let runner_pod =
        runner.facts().filter(|_| resource.unmarked && state.hooks.may_call(resource, HookCall::Protect))?;
    Some(HookAction::Protect {
        pod: resource.clone(),
        runner_uid: runner_pod.uid.clone(),
        job: runner.job_ref().cloned().unwrap_or_default(),
    })
}
