//! The calls about cache PVCs. Whatever goes wrong here, the runner still starts, at worst with an empty cache.

use super::Executor;
use crate::{
    cluster::{
        self,
        pod::{CachePvcs, Owner},
    },
    crd::{Cache, Pool},
    model::{Diagnostic, PvcFacts, PvcName, PvcUpdate, Reason},
    scaling::{Launch, PvcAction, PvcAssignment, PvcEvent},
};

/// What a launch has done with its PVCs.
pub(super) struct LaunchPvcs {
    pub updates: Vec<PvcUpdate>,
    /// The PVCs that its pod mounts, if the pod may exist.
    pub mounted: Vec<PvcName>,
}

impl LaunchPvcs {
    /// Reports each PVC as unanswered, so that a launch that ends early still frees the PVCs that it was assigned.
    pub fn before_any_call(assignments: &[PvcAssignment]) -> Self {
        let updates = assignments.iter().filter_map(|pvc| pvc.reuse.clone()).map(PvcUpdate::Unanswered).collect();
        Self { updates, mounted: Vec::new() }
    }
}

impl Executor {
    pub async fn pvc_action(&self, action: PvcAction) -> PvcEvent {
        let (cluster, namespace) = (&self.manager.cluster, &*self.namespace);
        match action {
            PvcAction::List { has_caches } => {
                let asked = self.manager.clock.now();
                let pvcs = match cluster.list_pvcs(namespace, &self.pool_id).await {
                    Err(error) if error.is_transient() => None,
                    listed => Some(listed.map_err(|error| list_refused(&error))),
                };
                PvcEvent::Listed { has_caches, asked, pvcs }
            }
            PvcAction::Release(name, release) => {
                PvcEvent::Updated(update(&name, self.limited(cluster.release_pvc(namespace, &name, &release)).await))
            }
            PvcAction::Delete(pvc) => {
                let update = update(&pvc.name, self.limited(cluster.delete_pvc(namespace, &pvc)).await);
                if matches!(update, PvcUpdate::Gone(_)) {
                    tracing::info!(claim = %pvc.name, "deleted a PVC that was unused for its cache's keepFor");
                }
                PvcEvent::Updated(update)
            }
            PvcAction::ReadPodEvents(runner) => {
                let failures = self.limited(cluster.volume_failures(namespace, &runner)).await.unwrap_or_else(|error| {
                    tracing::warn!(%runner, %error, "cannot read the events of a pod that may be waiting for its cache");
                    Vec::new()
                });
                PvcEvent::VolumeFailures(runner, failures)
            }
        }
    }

    /// Writes the runner's name on each PVC that it reuses, and creates the others. Returns the PVCs that it got.
    pub(super) async fn assign_pvcs(&self, pool: &Pool, owner: &Owner, launch: &Launch) -> (CachePvcs, Vec<PvcUpdate>) {
        let (cluster, clock, runner) = (&self.manager.cluster, self.manager.clock, &launch.name);
        let (mut assigned, mut updates) = (CachePvcs::new(), Vec::new());
        for (cache, assignment) in pool.caches.iter().zip(&launch.pvcs) {
            let mut record = |update: PvcUpdate| {
                if let PvcUpdate::Current(pvc) = &update
                    && pvc.assigned_to.as_ref() == Some(runner)
                {
                    assigned.insert(cache.name.clone(), pvc.name.clone());
                }
                updates.push(update);
                assigned.contains_key(&cache.name)
            };
            if let Some(name) = &assignment.reuse {
                let assign = async { cluster.assign_pvc(&self.namespace, cache, name, runner, clock.wall()).await };
                if record(update(name, self.launch_write(assign).await)) {
                    continue;
                }
            }
            if assignment.may_create {
                let name = PvcName::for_first_user(runner, &pool.key.name, &cache.name);
                let create = async { cluster.create_pvc((&pool.key, owner), cache, &name, runner, clock.wall()).await };
                record(match self.launch_write(create).await {
                    Err(error) if !error.is_transient() => create_refused(cache, &error),
                    created => update(&name, created),
                });
            }
        }
        (assigned, updates)
    }
}

fn update(name: &PvcName, written: Result<Option<PvcFacts>, cluster::Error>) -> PvcUpdate {
    match written {
        Ok(Some(pvc)) => PvcUpdate::Current(pvc),
        Ok(None) => PvcUpdate::Gone(name.clone()),
        Err(error) => {
            tracing::warn!(claim = %name, %error, "cannot write a cache's PVC");
            PvcUpdate::Unanswered(name.clone())
        }
    }
}

fn list_refused(error: &cluster::Error) -> Diagnostic {
    Diagnostic::new(
        Reason::VolumeUnavailable,
        format!("jobs run without their caches, whose PVCs cannot be listed: {error}"),
        "grant the controller the RBAC permissions for caches in this namespace",
    )
}

fn create_refused(cache: &Cache, error: &cluster::Error) -> PvcUpdate {
    let fix = match error.code() {
        Some(400 | 422) => "fix the field of the cache's `claim` that it names",
        _ => "raise the namespace's storage quota, or grant the controller the RBAC permissions for caches",
    };
    let message = format!("jobs run without the cache `{}`, whose PVC was refused: {error}", cache.name);
    PvcUpdate::NotCreated {
        cache: cache.name.clone(),
        diagnostic: Diagnostic::new(Reason::VolumeUnavailable, message, fix),
    }
}
