//! Counts a site's pods and Secrets as the API server shows them, in the same way for every side.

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

use crate::harness::Background;
use crate::site::PATIENCE;

/// Since the site was made.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub pods: usize,
    pub pods_gone: usize,
    pub secrets: usize,
    pub secrets_gone: usize,
}

impl Counts {
    /// Runners that have had both their pod and their Secret.
    pub fn launched(self) -> usize {
        self.pods.min(self.secrets)
    }
}

/// By pool, which is a name's first word.
#[derive(Clone, Default)]
struct Book(watch::Sender<BTreeMap<String, Counts>>);

impl Book {
    fn enter(&self, resource: Resource, name: &str, exists: bool) {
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

    /// Returns once the first list has come.
    async fn follow<K>(&self, resource: Resource, client: &Client) -> Background
    where
        K: kube::Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + std::fmt::Debug + Send + 'static,
    {
        let api = Api::<PartialObjectMeta<K>>::default_namespaced(client.clone());
        let (book, (listed, first_list)) = (self.clone(), oneshot::channel());
        let task = Background::run(async move {
            let (mut present, mut listed) = (HashSet::new(), Some(listed));
            let mut events = pin!(watcher::watcher(api, watcher::Config::default()));
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Apply(object)) if present.insert(object.name_any()) => {
                        book.enter(resource, &object.name_any(), true);
                    }
                    Ok(Event::Delete(object)) if present.remove(&object.name_any()) => {
                        book.enter(resource, &object.name_any(), false);
                    }
                    Ok(Event::InitDone) => match listed.take() {
                        Some(listed) => listed.send(()).unwrap(),
                        None => println!("warning: the census had to list again, and may have missed {resource:?}"),
                    },
                    _ => {}
                }
            }
        });
        first_list.await.unwrap();
        task
    }
}

pub struct Census {
    book: Book,
    _watches: Vec<Background>,
}

impl Census {
    pub async fn watching(client: &Client) -> Self {
        let book = Book::default();
        let pods = book.follow::<Pod>(Resource::Pods, client).await;
        Self { _watches: vec![pods, book.follow::<Secret>(Resource::Secrets, client).await], book }
    }

    pub fn observing(cluster: &Cluster) -> Self {
        let book = Book::default();
        let own = book.clone();
        cluster.observe(move |write| {
            if let (Resource::Pods | Resource::Secrets, (Some(object), None) | (None, Some(object))) =
                (write.resource, (&write.before, &write.after))
            {
                own.enter(write.resource, object["metadata"]["name"].as_str().unwrap(), write.after.is_some());
            }
        });
        Self { book, _watches: Vec::new() }
    }

    pub fn of(&self, pool: &str) -> Counts {
        self.book.0.borrow().get(pool).copied().unwrap_or_default()
    }

    pub async fn until(&self, pool: &str, holds: impl Fn(Counts) -> bool) {
        self.wait(|pools| holds(pools.get(pool).copied().unwrap_or_default())).await;
    }

    /// Secrets whose names no pod shares, such as a guest's own, do not count.
    pub async fn until_empty(&self) {
        let is_empty = |it: &Counts| it.pods == 0 || (it.pods, it.secrets) == (it.pods_gone, it.secrets_gone);
        self.wait(|pools| pools.values().all(is_empty)).await;
    }

    async fn wait(&self, holds: impl FnMut(&BTreeMap<String, Counts>) -> bool) {
        let mut book = self.book.0.subscribe();
        tokio::time::timeout(PATIENCE, book.wait_for(holds)).await.expect("pods neither came nor went").unwrap();
    }
}
