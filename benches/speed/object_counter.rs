//! Counts an environment's pods and Secrets as the API server reports them, in the same way for every side.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use startline::fakes::cluster::{Cluster, Resource};
use tokio::sync::{oneshot, watch};

use crate::environment::TIMEOUT;
use crate::harness::Background;

/// Totals since the environment was created.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub pods: usize,
    pub pods_gone: usize,
    pub secrets: usize,
    pub secrets_gone: usize,
}

impl Counts {
    /// The number of runners whose pod and Secret have both been created.
    pub fn launched(self) -> usize {
        self.pods.min(self.secrets)
    }
}

/// Counts by pool. An object's pool is the part of its name before the first `-`.
#[derive(Clone, Default)]
struct CountsByPool(watch::Sender<BTreeMap<String, Counts>>);

impl CountsByPool {
    fn record(&self, resource: Resource, name: &str, exists: bool) {
        self.0.send_modify(|pools| {
            let counts = pools.entry(name.split('-').next().unwrap().to_owned()).or_default();
            *match (resource, exists) {
                (Resource::Pods, true) => &mut counts.pods,
                (Resource::Pods, false) => &mut counts.pods_gone,
                (_, true) => &mut counts.secrets,
                (_, false) => &mut counts.secrets_gone,
            } += 1;
        });
    }

    /// Starts counting from a watch. Returns once the initial list has arrived.
    async fn watch_resource<K>(&self, resource: Resource, client: &Client) -> Background
    where
        K: kube::Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + std::fmt::Debug + Send + 'static,
    {
        let api = Api::<PartialObjectMeta<K>>::default_namespaced(client.clone());
        let (counts_by_pool, (listed, first_list)) = (self.clone(), oneshot::channel());
        let task = Background::run(async move {
            let (mut present, mut listed) = (HashSet::new(), Some(listed));
            let mut events = pin!(watcher::watcher(api, watcher::Config::default()));
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Apply(object)) if present.insert(object.name_any()) => {
                        counts_by_pool.record(resource, &object.name_any(), true);
                    }
                    Ok(Event::Delete(object)) if present.remove(&object.name_any()) => {
                        counts_by_pool.record(resource, &object.name_any(), false);
                    }
                    Ok(Event::InitDone) => match listed.take() {
                        Some(listed) => listed.send(()).unwrap(),
                        None => println!("warning: the object counter had to relist, and may have missed {resource:?}"),
                    },
                    _ => {}
                }
            }
        });
        first_list.await.unwrap();
        task
    }
}

pub struct ObjectCounter {
    counts_by_pool: CountsByPool,
    _watches: Vec<Background>,
}

impl ObjectCounter {
    pub async fn watching(client: &Client) -> Self {
        let counts_by_pool = CountsByPool::default();
        let pods = counts_by_pool.watch_resource::<Pod>(Resource::Pods, client).await;
        Self {
            _watches: vec![pods, counts_by_pool.watch_resource::<Secret>(Resource::Secrets, client).await],
            counts_by_pool,
        }
    }

    pub fn observing(cluster: &Cluster) -> Self {
        let counts_by_pool = CountsByPool::default();
        let own = counts_by_pool.clone();
        cluster.observe(move |write| {
            if let (Resource::Pods | Resource::Secrets, (Some(object), None) | (None, Some(object))) =
                (write.resource, (&write.before, &write.after))
            {
                own.record(write.resource, object["metadata"]["name"].as_str().unwrap(), write.after.is_some());
            }
        });
        Self { counts_by_pool, _watches: Vec::new() }
    }

    pub fn of(&self, pool: &str) -> Counts {
        self.counts_by_pool.0.borrow().get(pool).copied().unwrap_or_default()
    }

    pub async fn until(&self, pool: &str, condition: impl Fn(Counts) -> bool) {
        self.wait(|pools| condition(pools.get(pool).copied().unwrap_or_default())).await;
    }

    /// Waits until every runner's pod and Secret is deleted.
    /// Ignores Secrets of no pool, such as a guest controller's own.
    pub async fn until_empty(&self) {
        let is_empty = |it: &Counts| it.pods == 0 || (it.pods, it.secrets) == (it.pods_gone, it.secrets_gone);
        self.wait(|pools| pools.values().all(is_empty)).await;
    }

    async fn wait(&self, condition: impl FnMut(&BTreeMap<String, Counts>) -> bool) {
        let mut counts_by_pool = self.counts_by_pool.0.subscribe();
        tokio::time::timeout(TIMEOUT, counts_by_pool.wait_for(condition))
            .await
            .expect("timed out waiting for pods to be created or deleted")
            .unwrap();
    }
}
