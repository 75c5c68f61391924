//! Watches pools, records and pods, and keeps one loop running for each record.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{StreamExt, stream};
use kube::api::DynamicObject;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, MissedTickBehavior},
};
use tokio_util::sync::CancellationToken;

use super::{
    Context,
    job_pods::Sorter,
    joined,
    orders::{self, Claim, Declared, Orders},
    pool_loop::{self, Inbox, Notice},
    record,
};
use crate::{
    cluster::{CheckpointKey, StoredCheckpoint, Watched},
    model::{CredentialName, Diagnostic, HookResource, PodFacts, PoolId, PoolKey, RunnerName, Scope},
    scaling::plan::Event,
};

/// Credentials are files and can change with no event here.
const REVIEW_PERIOD: Duration = Duration::from_secs(2);
const REOPEN_PAUSE: Duration = Duration::from_secs(5);
/// A loop never waits on a call, so its inbox fills only if the processor is the limit.
const INBOX: usize = 256;
/// In each namespace.
const WATCHES: usize = 4;

enum Seen {
    Pools(Box<Watched<DynamicObject>>),
    Records(Watched<(CheckpointKey, String)>),
    Pods(Watched<(PoolId, PodFacts)>),
    JobPods(Watched<HookResource>),
}

enum Done {
    Opened(CheckpointKey, Result<Option<Box<StoredCheckpoint>>, Diagnostic>),
    Ended(CheckpointKey),
}

enum Slot {
    Opening,
    Stalled { diagnostic: Diagnostic, until: Instant },
    Running(Box<Running>),
}

struct Running {
    id: PoolId,
    pool: PoolKey,
    claim: Claim,
    credentials: CredentialName,
    orders: watch::Sender<Orders>,
}

/// Pods go by namespace too, so that a label copied into another namespace reaches no loop.
type Home = (Arc<str>, PoolId);

struct Supervisor<'a> {
    context: &'a Arc<Context>,
    stop: CancellationToken,
    pools: BTreeMap<PoolKey, Arc<Declared>>,
    records: BTreeSet<CheckpointKey>,
    /// Pods whose loop has not started yet. A running loop keeps its own.
    unclaimed: BTreeMap<Home, BTreeMap<RunnerName, PodFacts>>,
    job_pods: Sorter,
    slots: BTreeMap<CheckpointKey, Slot>,
    inboxes: BTreeMap<Home, mpsc::Sender<Notice>>,
    tasks: JoinSet<Done>,
}

pub(super) async fn run(context: &Arc<Context>, stop: CancellationToken) {
    let (cluster, clock) = (&context.cluster, context.clock);
    let mut watches = stream::select_all(context.options.namespaces.iter().flat_map(|namespace| {
        let watches: [_; WATCHES] = [
            cluster.watch_pools(namespace, clock).map(|watched| Seen::Pools(Box::new(watched))).boxed(),
            cluster.watch_checkpoints(namespace, clock).map(Seen::Records).boxed(),
            cluster.watch_pods(namespace, clock).map(Seen::Pods).boxed(),
            cluster.watch_job_pods(namespace, clock).map(Seen::JobPods).boxed(),
        ];
        let namespace = Arc::<str>::from(namespace.as_str());
        watches.into_iter().enumerate().map(move |(kind, watch)| stream::repeat((namespace.clone(), kind)).zip(watch))
    }));
    let mut listed = BTreeMap::<Arc<str>, BTreeSet<usize>>::new();
    let mut review = tokio::time::interval(REVIEW_PERIOD);
    review.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut supervisor = Supervisor {
        context,
        stop: stop.clone(),
        pools: BTreeMap::new(),
        records: BTreeSet::new(),
        unclaimed: BTreeMap::new(),
        job_pods: Sorter::default(),
        slots: BTreeMap::new(),
        inboxes: BTreeMap::new(),
        tasks: JoinSet::new(),
    };
    loop {
        let changed = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(done) = supervisor.tasks.join_next() => supervisor.finished(joined(done)),
            _ = review.tick() => true,
            Some(((namespace, kind), seen)) = watches.next() => {
                // A watch's first item is always its list.
                let first = listed.entry(namespace.clone()).or_default().insert(kind);
                supervisor.observe(namespace, seen).await || first
            }
        };
        if changed {
            // One namespace that cannot be listed does not hold up the others.
            let is_synced = |namespace: &str| listed.get(namespace).is_some_and(|kinds| kinds.len() == WATCHES);
            let all_listed = context.options.namespaces.iter().all(|namespace| is_synced(namespace));
            supervisor.review(is_synced);
            let all_open = !supervisor.slots.values().any(|slot| matches!(slot, Slot::Opening));
            context.synced.fetch_or(all_listed && all_open, Ordering::Relaxed);
        }
    }
    while let Some(done) = supervisor.tasks.join_next().await {
        joined(done);
    }
}

impl Supervisor<'_> {
    /// Whether the loops' orders may have changed.
    async fn observe(&mut self, namespace: Arc<str>, seen: Seen) -> bool {
        match seen {
            Seen::Pools(watched) => self.pools_changed(&namespace, *watched),
            Seen::Records(watched) => self.records_changed(namespace, watched).await,
            Seen::Pods(watched) => {
                self.pods_changed(namespace, watched).await;
                false
            }
            Seen::JobPods(watched) => {
                self.job_pods.observe(&namespace, watched);
                false
            }
        }
    }

    fn pools_changed(&mut self, namespace: &str, watched: Watched<DynamicObject>) -> bool {
        let own_namespace = self.context.cluster.own_namespace();
        let read = |object: &DynamicObject| {
            let mut declared = Declared::read(object);
            declared.pool = declared.pool.and_then(|pool| pool.check_outside_namespace(own_namespace).map(|()| pool));
            (declared.key.clone(), Arc::new(declared))
        };
        match watched {
            Watched::Listed { items, .. } => {
                self.pools.retain(|key, _| *key.namespace != *namespace);
                self.pools.extend(items.iter().map(read));
                true
            }
            Watched::Changed(object) => {
                let (key, declared) = read(&object);
                // Most changes are our own status.
                self.pools.insert(key, declared.clone()) != Some(declared)
            }
            Watched::Deleted(object) => self.pools.remove(&read(&object).0).is_some(),
        }
    }

    async fn records_changed(&mut self, namespace: Arc<str>, watched: Watched<(CheckpointKey, String)>) -> bool {
        let gone: Vec<CheckpointKey> = match watched {
            Watched::Changed((key, _)) => return self.records.insert(key),
            Watched::Deleted((key, _)) => vec![key],
            Watched::Listed { items, .. } => {
                let listed: BTreeSet<_> = items.into_iter().map(|(key, _)| key).collect();
                let known = self.records.iter().chain(self.slots.keys());
                let gone = known.filter(|key| key.namespace == *namespace && !listed.contains(key)).cloned().collect();
                self.records.extend(listed);
                gone
            }
        };
        for key in gone {
            self.records.remove(&key);
            if let Some(Slot::Running(running)) = self.slots.get(&key) {
                self.tell(&(namespace.clone(), running.id.clone()), Notice::RecordInDoubt).await;
            }
        }
        true
    }

    async fn pods_changed(&mut self, namespace: Arc<str>, watched: Watched<(PoolId, PodFacts)>) {
        match watched {
            Watched::Changed((record, facts)) => {
                let home = (namespace, record);
                if self.inboxes.contains_key(&home) {
                    self.tell(&home, Notice::Seen(Event::Pod(facts))).await;
                } else {
                    self.unclaimed.entry(home).or_default().insert(facts.name.clone(), facts);
                }
            }
            Watched::Deleted((record, facts)) => {
                let (home, name) = ((namespace, record), facts.name.clone());
                self.unclaimed.retain(|own, pods| *own != home || pods.remove(&name).is_none() || !pods.is_empty());
                // Its last status may be the first that says how it ended.
                self.tell(&home, Notice::Seen(Event::Pod(facts))).await;
                self.tell(&home, Notice::Seen(Event::PodGone(name))).await;
            }
            Watched::Listed { asked, items } => {
                self.unclaimed.retain(|(own, _), _| *own != namespace);
                for (record, facts) in items {
                    self.unclaimed.entry((namespace.clone(), record)).or_default().insert(facts.name.clone(), facts);
                }
                for home in self.inboxes.keys().filter(|(own, _)| *own == namespace) {
                    let pods = self.unclaimed.remove(home).unwrap_or_default().into_values().collect();
                    self.tell(
                        home,
                        Notice::Seen(Event::Pods { asked: self.context.clock.calendar().timestamp(asked), pods }),
                    )
                    .await;
                }
            }
        }
    }

    async fn tell(&self, home: &Home, notice: Notice) {
        if let Some(inbox) = self.inboxes.get(home) {
            // A loop that has ended has no pods left to hear of.
            inbox.send(notice).await.ok();
        }
    }

    fn finished(&mut self, done: Option<Done>) -> bool {
        match done {
            Some(Done::Opened(_, Ok(Some(stored)))) => self.start(*stored),
            Some(Done::Opened(key, Err(diagnostic))) => self.stall(key, diagnostic),
            Some(Done::Opened(key, Ok(None)) | Done::Ended(key)) => {
                self.records.remove(&key);
                if let Some(Slot::Running(running)) = self.slots.remove(&key) {
                    self.inboxes.remove(&(key.namespace.into(), running.id));
                }
            }
            None => {}
        }
        true
    }

    fn stall(&mut self, key: CheckpointKey, diagnostic: Diagnostic) {
        if !self.pools.values().any(|pool| pool.record_key().as_ref() == Some(&key)) {
            tracing::warn!(record = %key, "cannot clean up after a deleted pool: {diagnostic}");
        }
        self.slots.insert(key, Slot::Stalled { diagnostic, until: Instant::now() + REOPEN_PAUSE });
    }

    fn start(&mut self, stored: StoredCheckpoint) {
        let (key, id) = (stored.key.clone(), stored.record.id.clone());
        if self.inboxes.keys().any(|(_, taken)| *taken == id) {
            return self.stall(key.clone(), record::duplicate(&key));
        }
        let home = (Arc::from(key.namespace.as_str()), id.clone());
        let pods = self.unclaimed.remove(&home).unwrap_or_default().into_values().collect();
        let (notify, notices) = mpsc::channel(INBOX);
        // The loop waits for its first orders, which the review that follows gives it.
        let (orders, told) = watch::channel(Orders::default());
        let running = Running {
            id,
            pool: PoolKey::new(&key.namespace, &stored.record.pool),
            claim: orders::claim(&stored.record),
            credentials: stored.record.credentials.clone(),
            orders,
        };
        self.slots.insert(key.clone(), Slot::Running(Box::new(running)));
        let job_pods = self.job_pods.subscribe(&home.0, home.1.clone());
        self.inboxes.insert(home, notify);
        let inbox = Inbox { orders: told, notices, job_pods, stop: self.stop.clone() };
        let context = self.context.clone();
        self.tasks.spawn(async move {
            pool_loop::run(context, stored, pods, inbox).await;
            Done::Ended(key)
        });
    }

    /// Opens the records that have no loop, and gives each loop its orders.
    fn review(&mut self, is_synced: impl Fn(&str) -> bool) {
        let mut wanted: BTreeMap<_, _> = self.records.iter().map(|key| (key.clone(), None)).collect();
        self.context.snapshots.retain(|pool| self.pools.contains_key(pool));
        for pool in self.pools.values() {
            match &pool.binding {
                Ok(binding) => drop(wanted.insert(CheckpointKey::of(&pool.key, binding), Some(pool.clone()))),
                Err(_)
                    if self.slots.values().any(|slot| matches!(slot, Slot::Running(own) if own.pool == pool.key)) => {}
                Err(diagnostic) => self.context.snapshots.publish(&pool.key, pool.stalled(diagnostic.clone())),
            }
        }
        self.slots.retain(|key, slot| !matches!(slot, Slot::Stalled { .. }) || wanted.contains_key(key));
        for (key, pool) in wanted.iter().filter(|(key, _)| is_synced(&key.namespace)) {
            self.open(key, pool.as_deref());
        }
        self.give_orders(&wanted);
    }

    fn open(&mut self, key: &CheckpointKey, pool: Option<&Declared>) {
        let context = self.context;
        let first = match self.slots.get(key) {
            Some(Slot::Opening | Slot::Running(_)) => return,
            Some(Slot::Stalled { diagnostic, until }) if Instant::now() < *until => {
                return pool
                    .into_iter()
                    .for_each(|pool| context.snapshots.publish(&pool.key, pool.stalled(diagnostic.clone())));
            }
            Some(Slot::Stalled { .. }) | None => pool.map(|pool| pool.first_record(context.options.cluster.as_deref())),
        };
        if let (Some(pool), Some(Err(diagnostic)), false) = (pool, &first, self.records.contains(key)) {
            return context.snapshots.publish(&pool.key, pool.stalled(diagnostic.clone()));
        }
        self.slots.insert(key.clone(), Slot::Opening);
        let (cluster, key) = (context.cluster.clone(), key.clone());
        self.tasks.spawn(async move {
            let opened = record::open(&cluster, &key, first.and_then(Result::ok)).await;
            Done::Opened(key, opened.map(|stored| stored.map(Box::new)))
        });
    }

    fn give_orders(&mut self, wanted: &BTreeMap<CheckpointKey, Option<Arc<Declared>>>) {
        let context = self.context;
        let permit = |key: &CheckpointKey, credentials: &CredentialName, scope: &Scope| {
            context.credentials.permit(credentials, scope, &key.namespace, context.options.namespaces.len() > 1)
        };
        // A pool whose record cannot be opened keeps its claim.
        let loopless = wanted.iter().filter(|&(key, _)| !matches!(self.slots.get(key), Some(Slot::Running(_))));
        let loopless: Vec<_> = loopless
            .filter_map(|(key, pool)| {
                let pool = pool.as_deref()?;
                let record = pool.first_record(context.options.cluster.as_deref()).ok()?;
                permit(key, &record.credentials, &record.url).is_ok().then(|| (orders::claim(&record), pool))
            })
            .collect();
        let mut running = Vec::new();
        for (key, slot) in &mut self.slots {
            let Slot::Running(slot) = slot else { continue };
            // A pool whose `spec.github` cannot be read names no record, yet it has not been deleted.
            let unreadable = self.pools.get(&slot.pool).filter(|pool| pool.binding.is_err());
            let declared = wanted.get(key).and_then(Option::as_ref).or(unreadable).cloned();
            if let Some(Ok(binding)) = declared.as_ref().map(|pool| &pool.binding) {
                slot.credentials = binding.credentials.clone();
            }
            let barred = permit(key, &slot.credentials, &slot.claim.0).err();
            running.push((&*slot, Orders { given: true, declared, barred, rival: None }));
        }
        let claimants = running.iter().filter(|(_, orders)| orders.barred.is_none());
        let holders = orders::holders(
            claimants
                .filter_map(|(slot, orders)| Some((slot.claim.clone(), orders.declared.as_deref()?)))
                .chain(loopless),
        );
        for (slot, mut orders) in running {
            let own = orders.declared.as_ref().map(|pool| &pool.key);
            orders.rival = holders.get(&slot.claim).filter(|holder| Some(*holder) != own).cloned();
            slot.orders.send_if_modified(|before| std::mem::replace(before, orders.clone()) != orders);
        }
    }
}
