//! One pass: reckon, plan and execute.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{Finished, PoolLoop};
use crate::{
    controller::{borrow::Borrowed, execute::Executor},
    model::RunnerName,
    poller::{DesiredSession, SessionEnd},
    scaling::{
        demand::{Demand, JobCheck},
        plan::{self, Action, Loan, Plan, Settings},
    },
};

impl PoolLoop {
    /// Whether the pool is at rest afterwards.
    pub(super) fn pass(&mut self) -> bool {
        let now = self.context.clock.wall();
        self.admit(now);
        if self.preflight.is_imminent(now) {
            self.only_mark_busy(now);
            return false;
        }
        let settings = self.settings();
        self.log_usage(false, now);
        self.tend_claims(now);
        self.tend_offspring(now);
        let (demand, checks) = self.reckon(&settings, now);
        let (pool, record, names) = (&self.key.name, &self.keeper.record.id, &mut self.names);
        let mut plan = plan::plan(&self.seen, &settings, &demand, now, || RunnerName::fresh(pool, record, names));
        let loans = self.lend_claims(&mut plan, now);
        self.seen.commit(&plan, now);

        self.keep_link(&plan);
        self.execute(plan, loans, checks);
        self.keep_warnings(now);
        if let Some(write) = self.keeper.next_write(&self.context.cluster, self.orders.declared.is_some(), now) {
            self.spawn_to_finish(async { Finished::PoolCheckpoint(Box::new(write.await)) });
        }
        self.publish(&settings, &demand, now);
        self.seen.is_at_rest()
            && self.preflight.obstacle.is_none()
            && self.keeper.is_at_rest()
            && demand == Demand::default()
    }

    /// A job's protection does not wait for the verdict on an edit. Until that comes, the earlier settings stand.
    fn only_mark_busy(&mut self, now: Timestamp) {
        if self.last_valid.is_none() {
            return;
        }
        let unanswered = self.preflight.obstacle.take();
        let settings = self.settings();
        self.preflight.obstacle = unanswered;
        let (demand, checks) = self.reckon(&settings, now);
        let (pool, record, names) = (&self.key.name, &self.keeper.record.id, &mut self.names);
        let mut plan = plan::plan(&self.seen, &settings, &demand, now, || RunnerName::fresh(pool, record, names));
        plan.actions.retain(|(_, action)| matches!(action, Action::MarkBusy { .. }));
        self.seen.commit(&plan, now);
        self.execute(plan, BTreeMap::new(), checks);
    }

    pub(super) fn reckon(&mut self, settings: &Settings, now: Timestamp) -> (Demand, Vec<JobCheck>) {
        let offer = self.offer();
        self.context.jobs.with(|board| {
            let (demand, checks) = self.seen.reckon(board, offer, settings, now);
            let lane = board.lane(&self.keeper.record.id).filter(|_| demand.exceeds_count);
            self.keeper.remember(lane.into_iter().flat_map(|lane| lane.to_remember()), self.seen.tally().to_remember());
            (demand, checks)
        })
    }

    /// Only a scale set whose session we have held, and that no other pool here claims, is ours to delete.
    pub(super) fn owes_scale_set_deletion(&self) -> bool {
        self.keeper.record.scale_set_id.is_some() && self.orders.rival.is_none() && !self.scale_set_settled
    }

    fn keep_link(&mut self, plan: &Plan) {
        let (exists, permitted) = (self.orders.declared.is_some(), self.orders.barred.is_none());
        self.link.connect(&self.context, &self.keeper.record, permitted);
        if plan.wants_audit {
            self.link.hurry_audit();
        }
        // Without a valid spec we do not know the labels, and would wipe them.
        let wanted = if exists { self.last_valid.is_some() } else { self.owes_scale_set_deletion() };
        if !wanted || !permitted || self.orders.rival.is_some() {
            return self.link.close();
        }
        let end = (!exists && self.seen.is_empty()).then_some(SessionEnd::DeleteScaleSet);
        let wish = DesiredSession { capacity: plan.capacity, labels: self.labels(), end };
        self.link.hold(&self.context, &self.keeper.record, exists, wish);
    }

    fn execute(&mut self, plan: Plan, mut loans: BTreeMap<RunnerName, Vec<Loan>>, checks: Vec<JobCheck>) {
        if plan.actions.is_empty() && checks.is_empty() {
            return;
        }
        let revision = self.last_valid.as_ref().map_or("", |pool| &pool.revision);
        let names = plan.actions.iter().map(|(name, _)| name);
        let executor = Arc::new(Executor {
            outdated: names.filter(|name| !self.seen.is_of_revision(name, revision)).cloned().collect(),
            context: self.context.clone(),
            namespace: self.key.namespace.clone(),
            pool: self.last_valid.clone(),
            owner: self.keeper.owner().ok(),
            scale_set: self.seen.scale_set(),
            github: self.link.client().cloned(),
            launch_turns: self.launch_turns.clone(),
            cluster_turns: self.cluster_turns.clone(),
            github_turns: self.github_turns.clone(),
        });
        for (name, action) in plan.actions {
            let (executor, loans) = (executor.clone(), loans.remove(&name).unwrap_or_default());
            let must_finish = matches!(action, Action::Launch(_) | Action::MarkBusy { .. });
            let act = async move {
                let mut borrowed = Borrowed::nothing_yet(&loans);
                let outcome = executor.execute(&name, action, &loans, &mut borrowed).await;
                Finished::Action(name, outcome, borrowed)
            };
            if must_finish {
                self.spawn_to_finish(act);
            } else {
                self.spawn(act);
            }
        }
        for check in checks {
            let executor = executor.clone();
            let ask = async move {
                executor.check(check).await;
                Finished::Check
            };
            self.spawn(ask);
        }
    }
}
