//! One reconcile: get a plan from `scaling`, start its actions, and publish the result.

use std::sync::Arc;

use super::{Finished, PoolReconciler};
use crate::{
    controller::executor::Executor,
    model::{Monotonic, Snapshot},
    scaling::{Demand, Event, HookEvent, Plan, Settings},
};

#[derive(Default)]
pub(super) struct Next {
    /// Nothing changes merely because time passes, so the next tick can be far off.
    pub is_at_rest: bool,
    pub delete_checkpoint: bool,
}

impl PoolReconciler {
    pub(super) fn reconcile(&mut self) -> Next {
        let now = self.manager.clock.now();
        self.run_preflight(now);
        let awaiting_preflight = self.preflight.answer_is_imminent(now);
        if awaiting_preflight && self.spec.is_none() {
            return Next::default();
        }
        self.log_usage(false);
        let job_pods = self.job_pods.borrow().values().cloned().collect();
        self.apply(Event::Hook(HookEvent::JobPods(job_pods)));

        let settings = self.settings(awaiting_preflight);
        let demand = self.estimate_demand(&settings, now);
        self.state.forecast(&settings, &demand, now);
        self.share = self.take_share(&settings, &demand, now);
        let plan = self.state.next_plan(&settings, &demand, self.share.as_ref(), &mut self.rng, now);
        let (snapshot, delete_checkpoint) =
            (self.state.snapshot(&settings, &demand, &plan, now), plan.delete_checkpoint);
        self.checkpoint.wanted.may_have_uncounted_jobs = self.state.may_have_uncounted_jobs();
        self.update_sessions(&plan);
        self.execute(plan);
        if awaiting_preflight {
            return Next::default();
        }

        self.update_warnings(&settings, now);
        if let Some(write) = self.checkpoint.next_write(&self.manager.cluster, self.desired.object.is_some(), now) {
            self.spawn_to_finish(async { Finished::Checkpoint(Box::new(write.await)) });
        }
        // Other runners' jobs, which a forecast follows, wake no reconciler.
        let is_idle = self.state.is_at_rest() && demand.is_empty() && settings.prewarm.is_none();
        let is_held_back = snapshot.limits.held_back.is_some();
        let (risks, open_to_public) = (self.preflight.risks.findings.clone(), self.preflight.open_to_public);
        let rollout = self.rollout_status(&settings, snapshot.diagnostic.as_ref(), snapshot.launch_error.as_ref());
        self.publish(Snapshot { risks, open_to_public, rollout, ..snapshot }, &settings, is_idle, now);
        Next {
            is_at_rest: is_idle && !is_held_back && self.preflight.blocker.is_none() && self.checkpoint.is_up_to_date(),
            delete_checkpoint,
        }
    }

    pub(super) fn estimate_demand(&mut self, settings: &Settings, now: Monotonic) -> Demand {
        // This holds the lock that the webhook receiver and all pools share, so nothing else is done in it.
        let demand = self.manager.jobs.with(|jobs| {
            let demand = self.state.estimate_demand(jobs, settings, now);
            self.checkpoint.set_jobs(jobs, &self.state, &demand);
            demand
        });
        self.record_runners(now);
        self.report_losses(settings, now);
        demand
    }

    fn execute(&mut self, Plan { launches, runner_actions, pvc_actions, hook_actions, job_checks, .. }: Plan) {
        if launches.len() + runner_actions.len() + pvc_actions.len() + hook_actions.len() + job_checks.len() == 0 {
            return;
        }
        let revision = self.spec.as_ref().map_or("", |pool| &pool.revision);
        let names = runner_actions.iter().map(|(name, _)| name);
        let executor = Arc::new(Executor {
            outdated: names.filter(|name| !self.state.is_of_revision(name, revision)).cloned().collect(),
            manager: self.manager.clone(),
            namespace: self.key.namespace.clone(),
            pool_id: self.checkpoint.wanted.id.clone(),
            pool: self.spec.clone(),
            candidate: self.candidate().cloned(),
            owner: self.owner(),
            github: self.github.client().cloned(),
            permits: self.permits.clone(),
        });
        let executors = || std::iter::repeat_with(|| executor.clone());
        for (action, executor) in pvc_actions.into_iter().zip(executors()) {
            self.spawn(async move { Finished::Event(Event::Pvc(executor.pvc_action(action).await)) });
        }
        for (action, executor) in hook_actions.into_iter().zip(executors()) {
            self.spawn(async move { Finished::Event(Event::Hook(executor.hook_action(action).await)) });
        }
        for (launch, executor) in launches.into_iter().zip(executors()) {
            self.spawn_to_finish(async move {
                let (pvcs, outcome) = executor.launch(&launch).await;
                Finished::Launch(launch.name, pvcs, outcome)
            });
        }
        for ((name, action), executor) in runner_actions.into_iter().zip(executors()) {
            let protects_a_job = action.protects_a_job();
            let call = async move {
                let outcome = executor.runner_action(&name, action).await;
                Finished::Event(Event::Done(name, outcome))
            };
            if protects_a_job { self.spawn_to_finish(call) } else { self.spawn(call) }
        }
        for (check, executor) in job_checks.into_iter().zip(executors()) {
            self.spawn(async move {
                executor.check_job(check).await;
                Finished::Nothing
            });
        }
    }
}
