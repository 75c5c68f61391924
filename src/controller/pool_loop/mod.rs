//! One pool's loop: take in events, and on each pass plan, execute and publish. It never waits on a call.

mod caches;
mod journal;
mod offspring;
mod pass;
mod preflight;
mod publish;
mod terms;
mod usage;
mod warnings;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, mpsc, watch},
    task::JoinSet,
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::{
    caches::Caches,
    offspring::Family,
    preflight::{Checked, Preflight},
    warnings::Warnings,
};
use super::{
    Context,
    borrow::Borrowed,
    debounce::Debounce,
    execute::{POOL_CALLS_AT_ONCE, POOL_LAUNCH_WRITES_AT_ONCE},
    job_pods::JobPods,
    joined,
    link::{Heard, Link},
    orders::Orders,
    record::{Keeper, Written},
};
use crate::{
    cluster::StoredCheckpoint,
    crd::Pool,
    model::{PodFacts, PoolKey, Repository, RunnerName, SessionEvent},
    poller::SessionOutcome,
    scaling::plan::{Event, Observed, Outcome},
};

const TICK: Duration = Duration::from_secs(1);
const TICK_AT_REST: Duration = Duration::from_secs(10);
/// With the last write of the record, a stop fits in Kubernetes' default grace of 30 s.
const WIND_DOWN: Duration = Duration::from_secs(18);
const LAST_WRITE: Duration = Duration::from_secs(4);

pub(super) struct Inbox {
    pub orders: watch::Receiver<Orders>,
    pub notices: mpsc::Receiver<Notice>,
    pub job_pods: watch::Receiver<JobPods>,
    pub stop: CancellationToken,
}

pub(super) enum Notice {
    Seen(Event),
    /// The watch says that the record is gone, which may be old news.
    RecordInDoubt,
}

enum Finished {
    Action(RunnerName, Outcome, Borrowed),
    PoolCheckpoint(Box<Written>),
    Check,
    Cancelled,
    Preflight(Checked),
    Caches(Box<caches::Done>),
    HookResource(offspring::Done),
    Warnings(warnings::Done),
}

struct PoolLoop {
    context: Arc<Context>,
    key: PoolKey,
    orders: Orders,
    /// Its limits and labels stay in force through a bad edit.
    last_valid: Option<Arc<Pool>>,
    preflight: Preflight,
    seen: Observed,
    caches: Caches,
    family: Family,
    warnings: Warnings,
    keeper: Keeper,
    link: Link,
    tasks: JoinSet<Finished>,
    stop: CancellationToken,
    launch_turns: Arc<Semaphore>,
    cluster_turns: Arc<Semaphore>,
    github_turns: Arc<Semaphore>,
    names: fastrand::Rng,
    journal: journal::Journal,
    /// The deleted pool's scale set has been deleted, or left to whoever holds it.
    scale_set_settled: bool,
}

/// Ends when the controller stops, or when nothing is left of a deleted pool.
pub(super) async fn run(context: Arc<Context>, stored: StoredCheckpoint, pods: Vec<PodFacts>, mut inbox: Inbox) {
    let Ok(orders) = inbox.orders.wait_for(|orders| orders.given).await.map(|orders| orders.clone()) else { return };
    let key = PoolKey::new(&stored.key.namespace, &stored.record.pool);
    let span = tracing::error_span!("pool", pool = %key);
    let mut pool = PoolLoop {
        context,
        key,
        orders: Orders::default(),
        last_valid: None,
        preflight: Preflight::default(),
        seen: Observed::new(stored.record.id.clone()),
        caches: Caches::default(),
        family: Family::new(inbox.job_pods.clone()),
        warnings: Warnings::default(),
        keeper: Keeper::new(stored),
        link: Link::default(),
        tasks: JoinSet::new(),
        stop: inbox.stop.clone(),
        launch_turns: Arc::new(Semaphore::new(POOL_LAUNCH_WRITES_AT_ONCE)),
        cluster_turns: Arc::new(Semaphore::new(POOL_CALLS_AT_ONCE)),
        github_turns: Arc::new(Semaphore::new(POOL_CALLS_AT_ONCE)),
        names: fastrand::Rng::new(),
        journal: journal::Journal::default(),
        scale_set_settled: false,
    };
    pool.obey(orders);
    pool.run(pods, inbox).instrument(span).await;
}

impl PoolLoop {
    async fn run(&mut self, pods: Vec<PodFacts>, mut inbox: Inbox) {
        let record = self.keeper.record.id.clone();
        let bell = self.context.jobs.join(&record);
        self.restore(pods);
        let mut debounce = Debounce::new(self.context.options.debounce, Instant::now());
        loop {
            if debounce.due() <= Instant::now() {
                let at_rest = self.pass();
                debounce.passed(Instant::now(), if at_rest { TICK_AT_REST } else { TICK });
                if self.is_finished() && self.delete_checkpoint().await {
                    self.log_usage(true, self.context.clock.wall());
                    return self.context.jobs.leave(&record);
                }
            }
            tokio::select! {
                biased;
                () = inbox.stop.cancelled() => return self.wind_down().await,
                Ok(()) = inbox.orders.changed() => self.obey(inbox.orders.borrow_and_update().clone()),
                Some(finished) = self.tasks.join_next() => self.finished(joined(finished)),
                heard = self.link.next() => self.heard(heard),
                Some(notice) = inbox.notices.recv() => match notice {
                    Notice::Seen(event) => self.seen.observe(event, self.context.clock.wall()),
                    Notice::RecordInDoubt => self.keeper.doubt(),
                },
                Ok(()) = inbox.job_pods.changed() => {}
                () = bell.notified() => {}
                () = tokio::time::sleep_until(debounce.due()) => continue,
            }
            debounce.stir();
        }
    }

    /// Picks up where the last process left off.
    fn restore(&mut self, pods: Vec<PodFacts>) {
        let now = self.context.clock.wall();
        self.seen.observe(Event::Pods { asked: now, pods }, now);
        self.admit(now);
        let record = &self.keeper.record;
        for assignment in &record.assignments {
            self.seen.tally().presume(assignment.clone(), now);
        }
        self.context.jobs.with(|board| {
            board.offer(&record.id, self.offer(), now);
            for (repository, ids) in record.jobs.iter().filter_map(|(name, ids)| Some((Repository::parse(name)?, ids)))
            {
                ids.iter().for_each(|id| board.restore(&record.id, repository.clone(), *id, now));
            }
        });
        self.context.jobs.resume(&record.id);
    }

    fn obey(&mut self, orders: Orders) {
        if let Some(declared) = &orders.declared {
            self.scale_set_settled = false;
            if let Ok(binding) = &declared.binding {
                self.keeper.record.credentials = binding.credentials.clone();
            }
        }
        self.orders = orders;
    }

    /// A stop cancels the call: a successor makes it again, and should not have to wait for the Lease meanwhile.
    fn spawn(&mut self, call: impl Future<Output = Finished> + Send + 'static) {
        let (stop, call) = (self.stop.clone(), Box::pin(call));
        self.spawn_to_finish(async move { stop.run_until_cancelled(call).await.unwrap_or(Finished::Cancelled) });
    }

    /// A stop waits for the call.
    fn spawn_to_finish(&mut self, call: impl Future<Output = Finished> + Send + 'static) {
        self.tasks.spawn(call.in_current_span());
    }

    /// For calls that may come in hundreds, which take turns with the runners' own.
    fn spawn_upkeep(&mut self, call: impl Future<Output = Finished> + Send + 'static) {
        let (context, turns) = (self.context.clone(), self.cluster_turns.clone());
        self.spawn(async move {
            let _pools_turn = turns.acquire().await;
            let _turn = context.upkeep_writes.acquire().await;
            call.await
        });
    }

    fn finished(&mut self, finished: Option<Finished>) {
        let now = self.context.clock.wall();
        match finished {
            Some(Finished::Action(name, outcome, Borrowed { news, named })) => {
                self.caches.shelf.launched(&name, news, &named, now);
                self.seen.observe(Event::Done(name, outcome), now);
            }
            Some(Finished::Caches(done)) => self.caches.finish(*done, now),
            Some(Finished::HookResource(done)) => self.family.finish(done, now),
            Some(Finished::Warnings(done)) => self.warnings.finish(done, now),
            Some(Finished::PoolCheckpoint(written)) => self.keeper.wrote(*written, now),
            Some(Finished::Preflight(checked)) => self.preflight.finish(checked, now),
            Some(Finished::Check | Finished::Cancelled) | None => {}
        }
    }

    fn heard(&mut self, heard: Heard) {
        let record = &mut self.keeper.record;
        match heard {
            Heard::Event(event) => {
                if let Event::Session(SessionEvent::Opened { scale_set, session, .. }) = &event {
                    (record.scale_set_id, record.session_id) = (Some(*scale_set), Some(session.clone()));
                }
                self.journal.hear(&event, self.context.clock.wall());
                self.seen.observe(event, self.context.clock.wall());
            }
            // The session's id stays in the record: its deletion may have failed, and a second one is harmless.
            Heard::Ended(SessionOutcome::SessionClosed | SessionOutcome::SessionReleased) => {}
            Heard::Ended(SessionOutcome::ScaleSetDeleted | SessionOutcome::HeldByAnother) => {
                self.scale_set_settled = self.orders.declared.is_none()
            }
        }
    }

    fn is_finished(&self) -> bool {
        let is_left = !self.seen.is_empty()
            || self.owes_scale_set_deletion()
            || self.link.has_session()
            || !self.tasks.is_empty();
        self.orders.declared.is_none() && !is_left
    }

    async fn delete_checkpoint(&self) -> bool {
        let deleted = self.keeper.delete(&self.context.cluster).await;
        match &deleted {
            Ok(()) => tracing::info!("nothing is left of the deleted pool"),
            Err(error) => tracing::warn!(%error, "cannot delete the pool's record; trying again"),
        }
        deleted.is_ok()
    }

    /// Finishes launches, busy marks and the record's write, closes the session, and stores the jobs that only we know of.
    async fn wind_down(&mut self) {
        self.link.close();
        let finish = async {
            while self.link.has_session() || !self.tasks.is_empty() {
                tokio::select! {
                    biased;
                    Some(finished) = self.tasks.join_next() => self.finished(joined(finished)),
                    heard = self.link.next() => self.heard(heard),
                }
            }
        };
        if tokio::time::timeout(WIND_DOWN, finish).await.is_err() {
            tracing::warn!("stopping with calls unanswered; the next start repairs what they leave");
        }
        let now = self.context.clock.wall();
        self.log_usage(true, now);
        self.reckon(&self.settings(), now);
        tokio::time::timeout(LAST_WRITE, self.keeper.flush(&self.context.cluster, now)).await.ok();
    }
}
