//! Reports what a reconcile found: in the log, and in the pool's snapshot.

use super::PoolReconciler;
use crate::{
    model::{Diagnostic, JobFilter, Monotonic, PodStage, PoolConfig, Reason, Snapshot, elapsed},
    scaling::{EndedPod, Settings},
};

impl PoolReconciler {
    /// An idle pool's detail is refreshed at once, because it is small and the next reconcile is far off.
    pub(super) fn publish(&mut self, snapshot: Snapshot, settings: &Settings, is_idle: bool, now: Monotonic) {
        for repair in self.state.take_repairs() {
            let (runner, job) = (repair.runner.as_deref(), repair.job.map(|job| job.0));
            let what = if repair.kind.is_disagreement() { "disagreement" } else { "repair" };
            tracing::warn!(reason = repair.kind.name(), runner, job, "{what}: {}", repair.detail);
            self.reporter.record_repair(repair, now);
        }
        if is_idle || self.reporter.is_due(now) {
            let queued_at =
                |id| self.manager.jobs.known(JobFilter::Id(id)).iter().find_map(|job| job.queued_at(settings.calendar));
            self.reporter.refresh(&self.key, &self.state, queued_at, now);
        }
        if self.desired.name_is_reused {
            return;
        }
        let object = self.desired.object.as_ref();
        let checkpoint = &self.checkpoint.wanted;
        let config = (settings.has_spec || object.is_none()).then(|| PoolConfig {
            scope: checkpoint.url.clone(),
            credential: self.desired.credential_denied.is_none().then(|| checkpoint.credentials.clone()),
            runner_group: self.state.runner_group().unwrap_or(&checkpoint.runner_group).to_owned(),
            labels: settings.selector.labels.clone(),
            dropped_labels: self.state.dropped_labels(),
            min_runners: settings.min_runners,
            max_runners: settings.max_runners,
            priority: self.priority(),
            multi_cluster: settings.multi_cluster,
            expects_webhooks: settings.expects_webhooks,
        });
        let snapshot = Snapshot {
            uid: object.map(|object| object.uid.clone()).unwrap_or_default(),
            generation: object.map_or(0, |object| object.generation),
            deleted: object.is_none(),
            diagnostic: self.cleanup_blocker().or(snapshot.diagnostic.clone()),
            warnings: self.warnings.current.clone(),
            repairs: self.reporter.repair_counts.clone(),
            config,
            shared_limits: self.share.as_ref().map(|share| share.limits.clone()).unwrap_or_default(),
            capacity_wait: self.share.as_ref().and_then(|share| share.wait.clone()),
            losses: self.losses.clone(),
            detail: self.reporter.detail.clone(),
            ..snapshot
        };
        self.wait_causes.note(&snapshot, now);
        self.record_prices();
        self.manager.snapshots.publish(&self.key, snapshot);
    }

    /// Why a deleted pool's runners cannot be deregistered.
    fn cleanup_blocker(&self) -> Option<Diagnostic> {
        let blocker = self.desired.credential_denied.as_ref().or(self.warnings.resync_failure.as_ref());
        let Diagnostic { reason, message, fix } = blocker.filter(|_| self.desired.object.is_none())?;
        Some(Diagnostic::new(*reason, format!("the pool was deleted, and cannot be cleaned up: {message}"), fix))
    }

    /// Logs one line for each pod that has ended, and one for each refused job. With `flush` it does
    /// not wait for a job's name.
    pub(super) fn log_usage(&mut self, flush: bool) {
        let clock = self.manager.clock;
        for EndedPod { pod, job, at } in self.state.take_ended_pods(flush, clock.now()) {
            let usage = &pod.usage;
            let others = usage.requests.iter().filter(|(resource, _)| !matches!(resource.as_str(), "cpu" | "memory"));
            let others: Vec<_> =
                others.map(|(resource, thousandths)| format!("{resource}={}", thousandths / 1000)).collect();
            let exit = if let PodStage::Exited(exit) = &pod.stage { Some(exit) } else { None };
            if let Some(refusal) = exit.and_then(|exit| exit.refusal.as_ref()) {
                tracing::warn!(
                    reason = %Reason::JobRefused,
                    runner = %pod.name,
                    repository = job.and_then(|job| job.repository.as_ref()).map(display),
                    run_id = job.and_then(|job| job.run).map(|run| run.0),
                    job_id = job.and_then(|job| job.id).map(|id| id.0),
                    "{}",
                    refusal.explain("a job")
                );
            }
            tracing::info!(
                runner = %pod.name,
                had_job = job.is_some(),
                repository = job.and_then(|job| job.repository.as_ref()).map(display),
                workflow = job.and_then(|job| job.workflow.as_deref()),
                job = job.and_then(|job| job.name.as_deref()),
                run_id = job.and_then(|job| job.run).map(|run| run.0),
                job_id = job.and_then(|job| job.id).map(|id| id.0),
                node = usage.node.as_deref(),
                cpu = usage.requests.get("cpu").map(|thousandths| *thousandths as f64 / 1000.0),
                memory_bytes = usage.requests.get("memory").map(|thousandths| thousandths / 1000),
                other_requests = (!others.is_empty()).then(|| display(others.join(","))),
                created = %pod.created,
                started = usage.started.map(display),
                finished = usage.finished.map(display),
                seconds = elapsed(pod.created, usage.finished.unwrap_or_else(|| clock.calendar().timestamp(at))).as_secs(),
                exit_code = exit.and_then(|exit| exit.code),
                ending = exit.map(|exit| &*exit.detail),
                "a runner's pod ended"
            );
        }
    }
}
