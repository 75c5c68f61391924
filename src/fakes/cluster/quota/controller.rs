//! The quota controller. It alone lowers `status.used`, and does so a moment after the change that it reacts to.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use serde_json::json;
use strum::IntoEnumIterator;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use super::usage::{Amounts, add, amounts, cost, counts, is_in_scope};
use super::{listed, tracks};
use crate::fakes::cluster::pods::has_finished;
use crate::fakes::cluster::store::{Key, Object, Store};
use crate::fakes::cluster::{Cluster, Resource};

/// The default of `--resource-quota-sync-period`.
const RESYNC_INTERVAL: Duration = Duration::from_secs(300);

pub struct QuotaController {
    pub lag: Duration,
    store: Weak<Mutex<Store>>,
    queue: BTreeSet<Key>,
    queued: Arc<Notify>,
    /// Empty until the first quota exists.
    task: JoinSet<()>,
}

impl QuotaController {
    const USUAL_LAG: Duration = Duration::from_millis(10);

    pub fn new(store: Weak<Mutex<Store>>) -> Self {
        Self { lag: Self::USUAL_LAG, store, queue: BTreeSet::new(), queued: Arc::default(), task: JoinSet::new() }
    }

    fn enqueue(&mut self, quota: Key) {
        if self.task.is_empty() {
            self.task.spawn(run(self.store.clone(), self.queued.clone()));
        }
        self.queue.insert(quota);
        self.queued.notify_one();
    }
}

async fn run(store: Weak<Mutex<Store>>, queued: Arc<Notify>) {
    let cluster = || store.upgrade().map(|store| Cluster { store, actor: "quota-controller" });
    let mut resync = Instant::now() + RESYNC_INTERVAL;
    loop {
        if timeout_at(resync, queued.notified()).await.is_err() {
            resync = Instant::now() + RESYNC_INTERVAL;
            cluster().inspect(|cluster| cluster.with(Store::resync_quotas));
            continue;
        }
        let Some(lag) = cluster().map(|cluster| cluster.with(|store| store.quota_controller.lag)) else { return };
        sleep(lag).await;
        let Some(cluster) = cluster() else { return };
        cluster
            .with(|store| std::mem::take(&mut store.quota_controller.queue).iter().for_each(|key| store.recount(key)));
    }
}

impl Store {
    /// Queues the quotas that this change may have made wrong. Creates are left to admission.
    pub fn notify_quota_controller(&mut self, before: Option<&Object>, after: &Object, removed: bool) {
        let Key { resource, namespace, .. } = &after.key;
        let is_edit = || before.is_none_or(|before| before.value["spec"] != after.value["spec"]);
        let just_finished = || has_finished(&after.value) && before.is_some_and(|before| !has_finished(&before.value));
        if *resource == Resource::ResourceQuotas && !removed && is_edit() {
            self.quota_controller.enqueue(after.key.clone());
        } else if removed || (*resource == Resource::Pods && just_finished()) {
            let quotas = self.scan(Resource::ResourceQuotas, namespace).filter(|quota| tracks(quota, *resource));
            let keys: Vec<_> = quotas.map(|quota| quota.key.clone()).collect();
            keys.into_iter().for_each(|key| self.quota_controller.enqueue(key));
        }
    }

    pub fn resync_quotas(&mut self) {
        let keys: Vec<_> = self.scan(Resource::ResourceQuotas, "").map(|quota| quota.key.clone()).collect();
        keys.into_iter().for_each(|key| self.quota_controller.enqueue(key));
    }

    /// Writes the quota's status from the objects that exist. An entry that counts nothing known gets no usage.
    pub(super) fn recount(&mut self, key: &Key) {
        let Ok(quota) = self.get(key) else { return };
        let (hard, now, mut used) = (amounts(&quota.value["spec"]["hard"]), self.clock.wall(), Amounts::new());
        for resource in Resource::iter().filter(|resource| hard.keys().any(|name| counts(name, *resource))) {
            let mut sum = Amounts::new();
            for object in
                self.scan(resource, &key.namespace).filter(|it| is_in_scope(&quota.value, resource, &it.value))
            {
                add(&mut sum, &cost(resource, &object.value, now));
            }
            let names = hard.keys().filter(|name| counts(name, resource));
            used.extend(names.map(|name| (name.clone(), sum.get(name).copied().unwrap_or_default())));
        }
        let mut counted = quota.to_value();
        counted["status"] = json!({"hard": listed(&hard), "used": listed(&used)});
        if counted != *quota.value {
            self.put(key, counted);
        }
    }
}
