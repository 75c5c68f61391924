//! Watches pools, state ConfigMaps and pods, and keeps one reconciler running for each state ConfigMap.
//!
//! A deleted pool's ConfigMap stays until its last job has finished, and so its reconciler does too.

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
    Manager, checkpoint,
    desired::{self, DesiredPool, PoolObject, ScaleSetKey},
    job_pods::JobPodRouter,
    joined,
    reconciler::{self, Inbox, Notice},
};
use crate::{
    cluster::{CheckpointKey, StoredCheckpoint, Watched},
    model::{CredentialName, Diagnostic, HookResource, PodFacts, PoolId, PoolKey, RunnerName, Scope},
    scaling::Event,
};

/// Credentials are files, so they can change without any event from Kubernetes.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const REOPEN_DELAY: Duration = Duration::from_secs(5);
/// A reconciler never waits on a call, so its inbox fills only if the CPU is the limit.
const INBOX: usize = 256;
/// The number of watches in each namespace.
const WATCHES: usize = 4;

enum WatchEvent {
    Pools(Box<Watched<DynamicObject>>),
    Checkpoints(Watched<(CheckpointKey, String)>),
    Pods(Watched<(PoolId, PodFacts)>),
    JobPods(Watched<HookResource>),
}

enum Done {
    Opened(CheckpointKey, Result<Option<Box<StoredCheckpoint>>, Diagnostic>),
    Ended(CheckpointKey),
}

enum Slot {
    Opening,
    Failed { diagnostic: Diagnostic, until: Instant },
    Running(Box<Running>),
}

struct Running {
    id: PoolId,
    pool: PoolKey,
    scale_set_key: ScaleSetKey,
    credentials: CredentialName,
    desired: watch::Sender<Option<DesiredPool>>,
}

/// Pods are routed by namespace too, so that a label copied into another namespace reaches no reconciler.
type PodGroup = (Arc<str>, PoolId);

struct Supervisor<'a> {
    manager: &'a Arc<Manager>,
    stop: CancellationToken,
    pools: BTreeMap<PoolKey, Arc<PoolObject>>,
    checkpoints: BTreeSet<CheckpointKey>,
    /// Pods whose reconciler has not started yet. A running reconciler keeps track of its own.
    unrouted_pods: BTreeMap<PodGroup, BTreeMap<RunnerName, PodFacts>>,
    job_pods: JobPodRouter,
    slots: BTreeMap<CheckpointKey, Slot>,
    inboxes: BTreeMap<PodGroup, mpsc::Sender<Notice>>,
    tasks: JoinSet<Done>,
}

pub(super) async fn run(manager: &Arc<Manager>, stop: CancellationToken) {
    let (cluster, clock) = (&manager.cluster, manager.clock);
    let mut watches = stream::select_all(manager.options.namespaces.iter().flat_map(|namespace| {
        let watches: [_; WATCHES] = [
            cluster.watch_pools(namespace, clock).map(|watched| WatchEvent::Pools(Box::new(watched))).boxed(),
            cluster.watch_checkpoints(namespace, clock).map(WatchEvent::Checkpoints).boxed(),
            cluster.watch_pods(namespace, clock).map(WatchEvent::Pods).boxed(),
            cluster.watch_job_pods(namespace, clock).map(WatchEvent::JobPods).boxed(),
        ];
        let namespace = Arc::<str>::from(namespace.as_str());
        watches.into_iter().enumerate().map(move |(kind, watch)| stream::repeat((namespace.clone(), kind)).zip(watch))
    }));
    let mut listed = BTreeMap::<Arc<str>, BTreeSet<usize>>::new();
    let mut refresh = tokio::time::interval(REFRESH_INTERVAL);
    refresh.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut supervisor = Supervisor {
        manager,
        stop: stop.clone(),
        pools: BTreeMap::new(),
        checkpoints: BTreeSet::new(),
        unrouted_pods: BTreeMap::new(),
        job_pods: JobPodRouter::default(),
        slots: BTreeMap::new(),
        inboxes: BTreeMap::new(),
        tasks: JoinSet::new(),
    };
    loop {
        let changed = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(done) = supervisor.tasks.join_next() => supervisor.finished(joined(done)),
            _ = refresh.tick() => true,
            Some(((namespace, kind), event)) = watches.next() => {
                // A watch's first item is always its list.
                let first = listed.entry(namespace.clone()).or_default().insert(kind);
                supervisor.observe(namespace, event).await || first
            }
        };
        if changed {
            // One namespace that cannot be listed does not hold up the others.
            let is_synced = |namespace: &str| listed.get(namespace).is_some_and(|kinds| kinds.len() == WATCHES);
            let all_listed = manager.options.namespaces.iter().all(|namespace| is_synced(namespace));
            supervisor.refresh(is_synced);
            let all_open = !supervisor.slots.values().any(|slot| matches!(slot, Slot::Opening));
            manager.synced.fetch_or(all_listed && all_open, Ordering::Relaxed);
        }
    }
    while let Some(done) = supervisor.tasks.join_next().await {
        joined(done);
    }
}

impl Supervisor<'_> {
    /// Returns whether any pool's desired state may have changed.
    async fn observe(&mut self, namespace: Arc<str>, event: WatchEvent) -> bool {
        match event {
            WatchEvent::Pools(watched) => self.pools_changed(&namespace, *watched),
            WatchEvent::Checkpoints(watched) => self.checkpoints_changed(namespace, watched).await,
            WatchEvent::Pods(watched) => {
                self.pods_changed(namespace, watched).await;
                false
            }
            WatchEvent::JobPods(watched) => {
                self.job_pods.observe(&namespace, watched);
                false
            }
        }
    }

    fn pools_changed(&mut self, namespace: &str, watched: Watched<DynamicObject>) -> bool {
        let own_namespace = self.manager.cluster.own_namespace();
        let read = |object: &DynamicObject| {
            let mut object = PoolObject::read(object);
            object.pool = object.pool.and_then(|pool| pool.check_outside_namespace(own_namespace).map(|()| pool));
            (object.key.clone(), Arc::new(object))
        };
        match watched {
            Watched::Listed { items, .. } => {
                self.pools.retain(|key, _| *key.namespace != *namespace);
                self.pools.extend(items.iter().map(read));
                true
            }
            Watched::Changed(object) => {
                let (key, object) = read(&object);
                // Most changes are only our own writes to the status.
                self.pools.insert(key, object.clone()) != Some(object)
            }
            Watched::Deleted(object) => self.pools.remove(&read(&object).0).is_some(),
        }
    }

    async fn checkpoints_changed(&mut self, namespace: Arc<str>, watched: Watched<(CheckpointKey, String)>) -> bool {
        let gone: Vec<CheckpointKey> = match watched {
            Watched::Changed((key, _)) => return self.checkpoints.insert(key),
            Watched::Deleted((key, _)) => vec![key],
            Watched::Listed { items, .. } => {
                let listed: BTreeSet<_> = items.into_iter().map(|(key, _)| key).collect();
                let known = self.checkpoints.iter().chain(self.slots.keys());
                let gone = known.filter(|key| key.namespace == *namespace && !listed.contains(key)).cloned().collect();
                self.checkpoints.extend(listed);
                gone
            }
        };
        for key in gone {
            self.checkpoints.remove(&key);
            if let Some(Slot::Running(running)) = self.slots.get(&key) {
                self.notify(&(namespace.clone(), running.id.clone()), Notice::CheckpointDeleted).await;
            }
        }
        true
    }

    async fn pods_changed(&mut self, namespace: Arc<str>, watched: Watched<(PoolId, PodFacts)>) {
        match watched {
            Watched::Changed((id, facts)) => {
                let group = (namespace, id);
                if self.inboxes.contains_key(&group) {
                    self.notify(&group, Notice::Pods(Event::Pod(facts))).await;
                } else {
                    self.unrouted_pods.entry(group).or_default().insert(facts.name.clone(), facts);
                }
            }
            Watched::Deleted((id, facts)) => {
                let (group, name) = ((namespace, id), facts.name.clone());
                self.unrouted_pods
                    .retain(|own, pods| *own != group || pods.remove(&name).is_none() || !pods.is_empty());
                // Its last status may be the first that says how it ended.
                self.notify(&group, Notice::Pods(Event::Pod(facts))).await;
                self.notify(&group, Notice::Pods(Event::PodGone(name))).await;
            }
            Watched::Listed { asked, items } => {
                self.unrouted_pods.retain(|(own, _), _| *own != namespace);
                for (id, facts) in items {
                    self.unrouted_pods.entry((namespace.clone(), id)).or_default().insert(facts.name.clone(), facts);
                }
                for group in self.inboxes.keys().filter(|(own, _)| *own == namespace) {
                    let pods = self.unrouted_pods.remove(group).unwrap_or_default().into_values().collect();
                    self.notify(group, Notice::Pods(Event::PodsListed { asked, pods })).await;
                }
            }
        }
    }

    async fn notify(&self, group: &PodGroup, notice: Notice) {
        if let Some(inbox) = self.inboxes.get(group) {
            // This fails only if the reconciler has ended, and then it has no pods left.
            inbox.send(notice).await.ok();
        }
    }

    fn finished(&mut self, done: Option<Done>) -> bool {
        match done {
            Some(Done::Opened(_, Ok(Some(stored)))) => self.start(*stored),
            Some(Done::Opened(key, Err(diagnostic))) => self.fail(key, diagnostic),
            Some(Done::Opened(key, Ok(None)) | Done::Ended(key)) => {
                self.checkpoints.remove(&key);
                if let Some(Slot::Running(running)) = self.slots.remove(&key) {
                    self.inboxes.remove(&(key.namespace.into(), running.id));
                }
            }
            None => {}
        }
        true
    }

    fn fail(&mut self, key: CheckpointKey, diagnostic: Diagnostic) {
        if !self.pools.values().any(|pool| pool.checkpoint_key().as_ref() == Some(&key)) {
            tracing::warn!(record = %key, "cannot clean up after a deleted pool: {diagnostic}");
        }
        self.slots.insert(key, Slot::Failed { diagnostic, until: Instant::now() + REOPEN_DELAY });
    }

    fn start(&mut self, stored: StoredCheckpoint) {
        let (key, id) = (stored.key.clone(), stored.checkpoint.id.clone());
        if self.inboxes.keys().any(|(_, taken)| *taken == id) {
            return self.fail(key.clone(), checkpoint::duplicate(&key));
        }
        let group = (Arc::from(key.namespace.as_str()), id.clone());
        let pods = self.unrouted_pods.remove(&group).unwrap_or_default().into_values().collect();
        let (notify, notices) = mpsc::channel(INBOX);
        // The reconciler waits for its desired state, which the refresh that follows sends.
        let (desired, receiver) = watch::channel(None);
        let running = Running {
            id,
            pool: PoolKey::new(&key.namespace, &stored.checkpoint.pool),
            scale_set_key: desired::scale_set_key(&stored.checkpoint),
            credentials: stored.checkpoint.credentials.clone(),
            desired,
        };
        self.slots.insert(key.clone(), Slot::Running(Box::new(running)));
        let job_pods = self.job_pods.subscribe(&group.0, group.1.clone());
        self.inboxes.insert(group, notify);
        let inbox = Inbox { desired: receiver, notices, job_pods, stop: self.stop.clone() };
        let manager = self.manager.clone();
        self.tasks.spawn(async move {
            reconciler::run(manager, stored, pods, inbox).await;
            Done::Ended(key)
        });
    }

    /// Opens the checkpoints that have no reconciler yet, and sends each reconciler its desired state.
    fn refresh(&mut self, is_synced: impl Fn(&str) -> bool) {
        let mut wanted: BTreeMap<_, _> = self.checkpoints.iter().map(|key| (key.clone(), None)).collect();
        self.manager.snapshots.retain(|pool| self.pools.contains_key(pool));
        for pool in self.pools.values() {
            match &pool.target {
                Ok(target) => drop(wanted.insert(CheckpointKey::of(&pool.key, target), Some(pool.clone()))),
                Err(_)
                    if self.slots.values().any(|slot| matches!(slot, Slot::Running(own) if own.pool == pool.key)) => {}
                Err(diagnostic) => self.manager.snapshots.publish(&pool.key, pool.blocked_snapshot(diagnostic.clone())),
            }
        }
        self.slots.retain(|key, slot| !matches!(slot, Slot::Failed { .. }) || wanted.contains_key(key));
        for (key, pool) in wanted.iter().filter(|(key, _)| is_synced(&key.namespace)) {
            self.open(key, pool.as_deref());
        }
        self.send_desired(&wanted);
    }

    fn open(&mut self, key: &CheckpointKey, pool: Option<&PoolObject>) {
        let manager = self.manager;
        let first = match self.slots.get(key) {
            Some(Slot::Opening | Slot::Running(_)) => return,
            Some(Slot::Failed { diagnostic, until }) if Instant::now() < *until => {
                return pool
                    .into_iter()
                    .for_each(|pool| manager.snapshots.publish(&pool.key, pool.blocked_snapshot(diagnostic.clone())));
            }
            Some(Slot::Failed { .. }) | None => {
                pool.map(|pool| pool.initial_checkpoint(manager.options.cluster.as_deref()))
            }
        };
        if let (Some(pool), Some(Err(diagnostic)), false) = (pool, &first, self.checkpoints.contains(key)) {
            return manager.snapshots.publish(&pool.key, pool.blocked_snapshot(diagnostic.clone()));
        }
        self.slots.insert(key.clone(), Slot::Opening);
        let (cluster, key) = (manager.cluster.clone(), key.clone());
        self.tasks.spawn(async move {
            let opened = checkpoint::open(&cluster, &key, first.and_then(Result::ok)).await;
            Done::Opened(key, opened.map(|stored| stored.map(Box::new)))
        });
    }

    fn send_desired(&mut self, wanted: &BTreeMap<CheckpointKey, Option<Arc<PoolObject>>>) {
        let manager = self.manager;
        let permit = |key: &CheckpointKey, credentials: &CredentialName, scope: &Scope| {
            manager.credentials.permit(credentials, scope, &key.namespace, manager.options.namespaces.len() > 1)
        };
        // A pool whose checkpoint cannot be opened still keeps other pools off its scale set.
        let without_reconciler =
            wanted.iter().filter(|&(key, _)| !matches!(self.slots.get(key), Some(Slot::Running(_))));
        let without_reconciler: Vec<_> = without_reconciler
            .filter_map(|(key, pool)| {
                let pool = pool.as_deref()?;
                let initial = pool.initial_checkpoint(manager.options.cluster.as_deref()).ok()?;
                permit(key, &initial.credentials, &initial.url)
                    .is_ok()
                    .then(|| (desired::scale_set_key(&initial), pool))
            })
            .collect();
        let mut running = Vec::new();
        for (key, slot) in &mut self.slots {
            let Slot::Running(slot) = slot else { continue };
            // A pool whose `spec.github` cannot be read has no checkpoint key, but must not be taken for deleted.
            let unreadable = self.pools.get(&slot.pool).filter(|pool| pool.target.is_err());
            let object = wanted.get(key).and_then(Option::as_ref).or(unreadable).cloned();
            if let Some(Ok(target)) = object.as_ref().map(|pool| &pool.target) {
                slot.credentials = target.credentials.clone();
            }
            let credential_denied = permit(key, &slot.credentials, &slot.scale_set_key.0).err();
            running.push((&*slot, DesiredPool { object, credential_denied, conflicts_with: None }));
        }
        let users = running.iter().filter(|(_, desired)| desired.credential_denied.is_none());
        let owners = desired::owners(
            users
                .filter_map(|(slot, desired)| Some((slot.scale_set_key.clone(), desired.object.as_deref()?)))
                .chain(without_reconciler),
        );
        for (slot, mut desired) in running {
            let own = desired.object.as_ref().map(|pool| &pool.key);
            desired.conflicts_with = owners.get(&slot.scale_set_key).filter(|owner| Some(*owner) != own).cloned();
            slot.desired.send_if_modified(|before| before.replace(desired.clone()) != Some(desired));
        }
    }
}
