//! Combines the pool's spec, its checkpoint and the controller's flags into the settings that `scaling` takes.

use std::time::Duration;

use super::PoolReconciler;
use crate::{
    cluster::pod::Owner,
    model::{Diagnostic, Reason},
    scaling::{CacheSettings, Mode, PoolSelector, Settings},
};

impl PoolReconciler {
    /// While an edit is `awaiting_preflight`, the previous spec's settings apply unchanged.
    pub(super) fn settings(&self, awaiting_preflight: bool) -> Settings {
        let (manager, checkpoint, pool) = (&self.manager, &self.checkpoint.wanted, self.spec.as_deref());
        let may_fall_back = self.preflight.candidate.is_some() || awaiting_preflight;
        let blocker = (self.desired.blocker(&checkpoint.scale_set_name, may_fall_back))
            .or_else(|| self.owner().is_none().then(config_map_missing))
            .or_else(|| self.preflight.blocker.clone().filter(|_| !awaiting_preflight));
        let mode = match (&self.desired.object, blocker) {
            (None, _) => Mode::Deleted,
            (Some(_), Some(diagnostic)) => Mode::Suspended(diagnostic),
            (Some(_), None) if pool.is_some_and(|pool| pool.drained) => Mode::Drained,
            (Some(_), None) => Mode::Serving,
        };
        let caches = pool.iter().flat_map(|pool| &pool.caches).map(|cache| CacheSettings {
            name: cache.name.clone(),
            revision: cache.revision.clone(),
            keep_for: cache.keep_for,
        });
        let has_conflict = self.desired.conflicts_with.is_some();
        let revision = pool.filter(|_| matches!(mode, Mode::Serving | Mode::Drained)).map(|pool| pool.revision.clone());
        let revisions = &checkpoint.revisions;
        // If the safeguards have changed since, the outgoing runners lack them too. And an edit may bring it back.
        let outgoing = revisions.outgoing.clone().filter(|(outgoing, successor)| {
            revision.as_ref() == Some(successor) && self.candidate().is_none_or(|pool| pool.revision != *outgoing)
        });
        Settings {
            revision,
            rollout: self.rollout_settings(),
            outgoing: outgoing.map(|(outgoing, _)| outgoing),
            is_proven: revisions.is_proven,
            needs_trial: revisions.is_edited && !revisions.is_proven && self.preflight.candidate.is_none(),
            is_rejected: self.is_rejected(),
            mode,
            selector: self.selector(),
            has_spec: pool.is_some(),
            awaiting_preflight,
            min_runners: pool.map_or(0, |pool| pool.min_runners_at(manager.clock.wall())),
            // A pool with no valid spec launches nothing. These generous limits keep it from retiring its runners.
            max_runners: pool.map_or(usize::MAX, |pool| pool.max_runners),
            // A pool that may not use its credential must not learn of that credential's jobs either.
            prewarm: pool
                .filter(|_| self.desired.object.is_some() && self.desired.credential_denied.is_none())
                .and_then(|pool| pool.prewarm()),
            idle_timeout: pool.map_or(Duration::from_mins(10), |pool| pool.idle_timeout),
            start_timeout: pool.map_or(Duration::from_hours(1), |pool| pool.start_timeout),
            owners: self.owner().iter().flat_map(Owner::uids).map(Into::into).collect(),
            caches: caches.collect(),
            caches_paused: checkpoint.risks.caches.paused,
            caches_resumed_at: checkpoint.risks.caches.resumed_at,
            uses_hooks: pool.is_some_and(|pool| pool.hooks().is_some()),
            may_hold_session: self.desired.credential_denied.is_none()
                && !has_conflict
                && (!checkpoint.risks.admission.is_unsafe() || checkpoint.scale_set_id.is_some()),
            owns_scale_set: checkpoint.scale_set_id.is_some() && !has_conflict,
            quotas_unreadable: manager.room.are_quotas_unreadable(&self.key.namespace),
            multi_cluster: manager.options.cluster.is_some(),
            expects_webhooks: manager
                .credentials
                .webhook_secrets()
                .iter()
                .any(|own| own.credential == checkpoint.credentials),
            repair_interval: manager.options.repair_interval,
            calendar: manager.clock.calendar(),
        }
    }

    fn is_rejected(&self) -> bool {
        let Some(object) = self.desired.object.as_ref().filter(|object| object.target.is_ok()) else { return false };
        let is_refused = match &self.preflight.blocker {
            Some(blocker) => matches!(blocker.reason, Reason::InvalidPool | Reason::PodRefused),
            None => object.pool.is_err() && self.preflight.candidate.is_none() && self.owner().is_some(),
        };
        is_refused && self.desired.credential_denied.is_none() && self.desired.conflicts_with.is_none()
    }

    /// The scale set's name comes first, because some GitHub servers keep only the first label.
    pub(super) fn labels(&self) -> Vec<String> {
        let checkpoint = &self.checkpoint.wanted;
        let extra = self.spec.iter().flat_map(|pool| &pool.labels);
        let mut labels: Vec<String> = Vec::new();
        for label in [&checkpoint.scale_set_name, &checkpoint.pool].into_iter().chain(extra) {
            if !labels.iter().any(|earlier| earlier.eq_ignore_ascii_case(label)) {
                labels.push(label.clone());
            }
        }
        labels
    }

    /// A deleted pool has no labels, so that it matches no job.
    pub(super) fn selector(&self) -> PoolSelector {
        let labels = if self.desired.object.is_some() { self.labels() } else { Vec::new() };
        PoolSelector {
            pool: self.key.clone(),
            credential: self.checkpoint.wanted.credentials.clone(),
            scope: self.checkpoint.wanted.url.clone(),
            labels: labels.into_iter().collect(),
        }
    }
}

fn config_map_missing() -> Diagnostic {
    Diagnostic::new(
        Reason::Unknown,
        "the pool's state ConfigMap was deleted and is being created again",
        "wait a few seconds",
    )
}
