//! The loop that reconciles one pool. It never waits on a call: calls run as tasks, and their results come back here.

mod audience;
mod forecast;
mod history;
mod last_good;
mod losses;
mod preflight;
mod publish;
mod reconcile;
mod rollout;
mod safeguards;
mod sessions;
mod settings;
mod share;
mod warnings;

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::JoinSet,
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::{forecast::ForecastModel, preflight::Preflight, share::Sizes, warnings::Warnings};
use super::{
    Manager,
    checkpoint::{CheckpointWriter, Written},
    connection::GitHubConnection,
    debounce::Debounce,
    desired::DesiredPool,
    executor::PoolPermits,
    job_pods::JobPods,
    joined,
};
use crate::{
    cluster::{ListedCheckpoint, StoredCheckpoint, pod::Owner},
    crd::Pool,
    model::{LossReport, PodFacts, PoolKey, Repository, RunnerName, SessionEvent},
    scaling::{Event, Outcome, PoolState, PvcEvent, Reporter, Share, WaitCauses},
};

/// Timeouts need a reconcile even when no event comes.
const TICK: Duration = Duration::from_secs(1);
const TICK_AT_REST: Duration = Duration::from_secs(10);
/// Together these two fit in Kubernetes' default termination grace period of 30 s.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(18);
const LAST_CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(4);

/// What the supervisor sends to a reconciler.
pub(super) struct Inbox {
    /// `None` until the supervisor has worked it out.
    pub desired: watch::Receiver<Option<DesiredPool>>,
    pub notices: mpsc::Receiver<Notice>,
    pub job_pods: watch::Receiver<JobPods>,
    /// The pool has been given room under a quota, or must make some.
    pub room_changed: Arc<Notify>,
    pub stop: CancellationToken,
}

#[expect(clippy::large_enum_variant, reason = "nearly every notice is the large one")]
pub(super) enum Notice {
    Pods(Event),
    /// The pool's state ConfigMap as the watch shows it, which may be out of date. `None` if it is gone.
    Checkpoint(Option<Arc<ListedCheckpoint>>),
}

/// The result of a task.
enum Finished {
    Event(Event),
    Launch(RunnerName, PvcEvent, Outcome),
    Checkpoint(Box<Written>),
    Preflight(preflight::Done),
    Warnings(warnings::Done),
    Measured(share::Measured),
    Forecast(forecast::Done),
    Nothing,
}

struct PoolReconciler {
    manager: Arc<Manager>,
    key: PoolKey,
    desired: DesiredPool,
    /// The spec that serves, with its safeguards. It stays in force through a bad edit.
    spec: Option<Arc<Pool>>,
    state: PoolState,
    preflight: Preflight,
    warnings: Warnings,
    sizes: Sizes,
    forecast: ForecastModel,
    losses: Arc<LossReport>,
    /// From the last reconcile. `None` if no limit applies to the pool.
    share: Option<Share>,
    checkpoint: CheckpointWriter,
    github: GitHubConnection,
    reporter: Reporter,
    wait_causes: WaitCauses,
    job_pods: watch::Receiver<JobPods>,
    tasks: JoinSet<Finished>,
    permits: Arc<PoolPermits>,
    stop: CancellationToken,
    rng: fastrand::Rng,
}

/// Ends when the controller stops, or when nothing is left of a deleted pool.
pub(super) async fn run(manager: Arc<Manager>, stored: StoredCheckpoint, pods: Vec<PodFacts>, mut inbox: Inbox) {
    let Ok(Some(desired)) = inbox.desired.wait_for(Option::is_some).await.map(|desired| desired.clone()) else {
        return;
    };
    let key = PoolKey::new(&stored.key.namespace, &stored.checkpoint.pool);
    let span = tracing::error_span!("pool", pool = %key);
    let mut reconciler = PoolReconciler {
        state: PoolState::new(stored.checkpoint.id.clone(), manager.clock.calendar()),
        manager,
        key,
        desired: DesiredPool::default(),
        spec: None,
        preflight: Preflight::default(),
        warnings: Warnings::default(),
        sizes: Sizes::default(),
        forecast: ForecastModel::default(),
        losses: Arc::default(),
        share: None,
        checkpoint: CheckpointWriter::new(stored),
        github: GitHubConnection::default(),
        reporter: Reporter::default(),
        wait_causes: WaitCauses::default(),
        job_pods: inbox.job_pods.clone(),
        tasks: JoinSet::new(),
        permits: Arc::default(),
        stop: inbox.stop.clone(),
        rng: fastrand::Rng::new(),
    };
    reconciler.apply_desired(desired);
    reconciler.run(pods, inbox).instrument(span).await;
}

impl PoolReconciler {
    async fn run(&mut self, pods: Vec<PodFacts>, mut inbox: Inbox) {
        let id = self.checkpoint.wanted.id.clone();
        let jobs_changed = self.manager.jobs.subscribe(&id);
        self.restore(pods);
        let mut debounce = Debounce::new(self.manager.options.debounce, Instant::now());
        loop {
            if debounce.due() <= Instant::now() {
                let next = self.reconcile();
                debounce.reconciled(Instant::now(), if next.is_at_rest { TICK_AT_REST } else { TICK });
                if next.delete_checkpoint && !self.has_calls_in_flight() && self.delete_checkpoint().await {
                    self.log_usage(true);
                    self.manager.losses.remove(&id);
                    return self.manager.jobs.remove_pool(&id);
                }
            }
            tokio::select! {
                biased;
                () = inbox.stop.cancelled() => return self.shut_down().await,
                Ok(()) = inbox.desired.changed() => {
                    self.apply_desired(inbox.desired.borrow_and_update().clone().unwrap_or_default());
                }
                Some(finished) = self.tasks.join_next() => self.task_finished(joined(finished)),
                event = self.github.next() => self.github_event(event),
                Some(notice) = inbox.notices.recv() => match notice {
                    Notice::Pods(event) => self.apply(event),
                    Notice::Checkpoint(listed) => self.checkpoint.observe(listed),
                },
                Ok(()) = inbox.job_pods.changed() => {}
                () = jobs_changed.notified() => {}
                () = inbox.room_changed.notified() => {}
                () = tokio::time::sleep_until(debounce.due()) => continue,
            }
            debounce.mark_dirty();
        }
    }

    /// Picks up where the last leader left off.
    fn restore(&mut self, pods: Vec<PodFacts>) {
        let now = self.manager.clock.now();
        for replaced in self.checkpoint.wanted.replaced.clone() {
            self.apply(Event::ReplacedRestored(replaced.id));
        }
        if self.checkpoint.wanted.may_have_uncounted_jobs {
            self.apply(Event::JobsMayBeUncounted);
        }
        self.apply(Event::PodsListed { asked: now, pods });
        self.report_usage(now);
        self.run_preflight(now);
        self.apply(Event::Session(SessionEvent::Acquired(self.checkpoint.wanted.assignments.clone())));
        let checkpoint = &self.checkpoint.wanted;
        let jobs = checkpoint.jobs.iter().filter_map(|(name, ids)| Some((Repository::parse(name)?, ids)));
        let jobs = jobs.flat_map(|(repository, ids)| ids.iter().map(move |id| (repository.clone(), *id)));
        self.manager.jobs.restore(&checkpoint.id, &self.selector(), jobs);
    }

    fn apply(&mut self, event: Event) {
        self.state.apply(event, self.manager.clock.now());
    }

    fn apply_desired(&mut self, desired: DesiredPool) {
        if let Some(object) = &desired.object {
            self.checkpoint.wanted.pool_uid = Some(object.uid.to_string());
            if let Ok(target) = &object.target {
                self.checkpoint.wanted.credentials = target.credentials.clone();
            }
        }
        self.desired = desired;
    }

    /// `None` if the state ConfigMap was deleted after its pool.
    fn owner(&self) -> Option<Owner> {
        self.checkpoint.owner(self.desired.object.as_ref().map(|object| &*object.uid))
    }

    /// A shutdown cancels the call. The next leader repeats it, and should not have to wait for the Lease meanwhile.
    fn spawn(&mut self, call: impl Future<Output = Finished> + Send + 'static) {
        let (stop, call) = (self.stop.clone(), Box::pin(call));
        self.spawn_to_finish(async move { stop.run_until_cancelled(call).await.unwrap_or(Finished::Nothing) });
    }

    /// A shutdown waits for the call.
    fn spawn_to_finish(&mut self, call: impl Future<Output = Finished> + Send + 'static) {
        self.tasks.spawn(call.in_current_span());
    }

    fn task_finished(&mut self, finished: Option<Finished>) {
        let now = self.manager.clock.now();
        match finished {
            Some(Finished::Event(event)) => self.apply(event),
            Some(Finished::Launch(name, pvcs, outcome)) => {
                self.apply(Event::Pvc(pvcs));
                self.apply(Event::Done(name, outcome));
            }
            Some(Finished::Checkpoint(written)) => self.checkpoint.write_ended(*written, now),
            Some(Finished::Preflight(done)) => self.preflight.finish(done, now),
            Some(Finished::Warnings(done)) => self.warnings.finish(done, &self.state, now),
            Some(Finished::Measured(measured)) => self.sizes.finish(measured, now),
            Some(Finished::Forecast(done)) => self.forecast_call_ended(done, now),
            Some(Finished::Nothing) | None => {}
        }
    }

    fn has_calls_in_flight(&self) -> bool {
        self.github.has_session() || !self.tasks.is_empty()
    }

    async fn delete_checkpoint(&self) -> bool {
        let deleted = self.checkpoint.delete(&self.manager.cluster).await;
        match &deleted {
            Ok(()) => tracing::info!("nothing is left of the deleted pool"),
            Err(error) => tracing::warn!(%error, "cannot delete the pool's state ConfigMap; trying again"),
        }
        deleted.is_ok()
    }

    /// Finishes launches and busy marks, closes the session, and checkpoints the jobs that only this process knows of.
    async fn shut_down(&mut self) {
        self.github.close_sessions();
        let finish = async {
            while self.has_calls_in_flight() {
                tokio::select! {
                    biased;
                    Some(finished) = self.tasks.join_next() => self.task_finished(joined(finished)),
                    event = self.github.next() => self.github_event(event),
                }
            }
        };
        if tokio::time::timeout(SHUTDOWN_TIMEOUT, finish).await.is_err() {
            tracing::warn!("stopping with calls unanswered; the next start repairs what they leave");
        }
        self.log_usage(true);
        let now = self.manager.clock.now();
        self.estimate_demand(&self.settings(false), now);
        let forecast = self.owner().filter(|owner| owner.pool.is_some()).map(|owner| self.write_forecast(owner));
        let writes =
            futures::future::join(self.checkpoint.flush(&self.manager.cluster, now), OptionFuture::from(forecast));
        tokio::time::timeout(LAST_CHECKPOINT_TIMEOUT, writes).await.ok();
    }
}
