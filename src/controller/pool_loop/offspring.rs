//! Gives what container hooks make the protection and the end of their runner.
//!
//! It goes by the hooks' own label, so it needs neither our job pod template nor any memory of ours.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::watch;

use super::{Finished, PoolLoop};
use crate::{
    cluster::{self, Cluster},
    controller::{
        job_pods::JobPods,
        recurring::{Recurring, Reply},
    },
    model::{HookResource, later},
    scaling::plan::Parent,
};

/// Secrets and Jobs are not watched, so that a pool without hooks needs no rights to them.
const SWEEP_AT_WORK: Duration = Duration::from_secs(15);
const SWEEP_AT_REST: Duration = Duration::from_mins(10);
const RETRY: Duration = Duration::from_secs(5);
/// The watch shows our write long before. A pod that is still there by then is slow to stop.
const REPEAT: Duration = Duration::from_mins(1);

pub(super) struct Family {
    pub job_pods: watch::Receiver<JobPods>,
    /// Stays true, since runners outlive the edit that drops a mode, and a template can set the hooks up by itself.
    uses_hooks: bool,
    /// By whether the pool has no pod, so that the last one's going is followed by a sweep.
    sweep: Recurring<bool, ()>,
    swept: Vec<HookResource>,
    /// Until when each step is not to be taken again, by uid.
    taken: BTreeMap<(Arc<str>, Step), Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Mark,
    Delete,
}

pub(super) enum Done {
    Swept(bool, Option<Vec<HookResource>>),
    Took(Arc<str>, Step, bool),
}

impl Family {
    pub fn new(job_pods: watch::Receiver<JobPods>) -> Self {
        Self { job_pods, uses_hooks: false, sweep: Recurring::default(), swept: Vec::new(), taken: BTreeMap::new() }
    }

    pub fn finish(&mut self, done: Done, now: Timestamp) {
        match done {
            Done::Swept(at_rest, found) => {
                let holds = if at_rest { SWEEP_AT_REST } else { SWEEP_AT_WORK };
                self.sweep.finish(Reply(at_rest, found.as_ref().map(|_| ((), holds))), now);
                self.swept = found.unwrap_or_default();
            }
            Done::Took(uid, step, worked) => {
                self.taken.insert((uid, step), later(now, if worked { REPEAT } else { RETRY }));
            }
        }
    }
}

impl PoolLoop {
    pub(super) fn tend_offspring(&mut self, now: Timestamp) {
        let family = &mut self.family;
        let job_pods = family.job_pods.borrow().clone();
        family.uses_hooks |=
            !job_pods.is_empty() || self.last_valid.as_ref().is_some_and(|pool| pool.hooks().is_some());
        if !family.uses_hooks {
            return;
        }
        family.taken.retain(|_, until| now < *until);
        let mut swept = std::mem::take(&mut family.swept);
        swept.retain(|object| object.runner.record().as_ref() == Some(&self.keeper.record.id));
        for object in job_pods.into_values().chain(swept) {
            self.tend(object);
        }

        let at_rest = self.seen.is_empty();
        if self.family.sweep.start(&at_rest, now) {
            let (cluster, namespace) = (self.context.cluster.clone(), self.key.namespace.clone());
            self.spawn(async move {
                Finished::HookResource(Done::Swept(at_rest, cluster.list_secrets_and_jobs(&namespace).await.ok()))
            });
        }
    }

    fn tend(&mut self, object: HookResource) {
        let parent = self.seen.parent(&object.runner);
        let step = match &parent {
            Parent::Alive(Some(_), _) if object.unmarked => Step::Mark,
            Parent::Alive(..) => return,
            Parent::Ended | Parent::Unknown => Step::Delete,
        };
        let key = (object.uid.clone(), step);
        if self.family.taken.contains_key(&key) {
            return;
        }
        self.family.taken.insert(key, Timestamp::MAX);
        let (cluster, namespace) = (self.context.cluster.clone(), self.key.namespace.clone());
        self.spawn_upkeep(async move {
            let worked = take_step(&cluster, &namespace, &object, parent).await.unwrap_or_else(|error| {
                let HookResource { kind, name, runner, .. } = &object;
                tracing::warn!(%runner, %kind, %name, %error, "cannot tend what a runner's hooks made; trying again");
                false
            });
            Finished::HookResource(Done::Took(object.uid, step, worked))
        });
    }
}

async fn take_step(
    cluster: &Cluster,
    namespace: &str,
    object: &HookResource,
    parent: Parent,
) -> Result<bool, cluster::Error> {
    match parent {
        Parent::Alive(uid, job) => cluster.mark_job_pod(namespace, object, &uid.unwrap_or_default(), &job).await?,
        // One watch can be ahead of the other.
        Parent::Unknown if cluster.pod_metadata(namespace, &object.runner).await?.is_some() => return Ok(false),
        Parent::Ended | Parent::Unknown => {
            cluster.delete_hook_resource(namespace, object).await?;
            let HookResource { kind, name, runner, .. } = object;
            tracing::info!(%runner, %kind, %name, "deleted what a runner's hooks left");
        }
    }
    Ok(true)
}
