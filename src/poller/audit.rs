//! Lists each scope's runners at intervals, once for all of its pools.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tracing::{debug, warn};

use crate::{
    clock::Clock,
    github::GitHub,
    model::{CredentialName, ListedRunner, Monotonic, PoolId, Reason, RunnerList, Scope},
};

const HURRIED_INTERVAL: Duration = Duration::from_secs(5);

type Key = (CredentialName, Scope);

#[derive(Clone)]
pub struct RunnerResync(Arc<Shared>);

struct Shared {
    github: GitHub,
    clock: Clock,
    interval: Duration,
    feeds: Mutex<BTreeMap<Key, Arc<Feed>>>,
    feed_added: Notify,
}

#[derive(Default)]
struct Feed {
    latest: watch::Sender<Sorted>,
    trigger: Notify,
}

/// A scope's runners that may be ours, by the record that their names point to.
#[derive(Default)]
struct Sorted {
    asked: Monotonic,
    runners: BTreeMap<PoolId, Vec<ListedRunner>>,
}

/// The scope is listed for as long as it has one of these.
pub struct Subscription {
    record: PoolId,
    feed: Arc<Feed>,
    latest: watch::Receiver<Sorted>,
}

impl RunnerResync {
    pub fn new(github: GitHub, clock: Clock, interval: Duration) -> Self {
        Self(Arc::new(Shared { github, clock, interval, feeds: Mutex::default(), feed_added: Notify::new() }))
    }

    pub fn subscribe(&self, credential: &CredentialName, scope: &Scope, record: &PoolId) -> Subscription {
        let mut feeds = self.feeds();
        let feed = feeds.entry((credential.clone(), scope.clone())).or_insert_with(|| {
            self.0.feed_added.notify_one();
            Arc::default()
        });
        // A pool that joins others should not wait out their interval.
        feed.trigger.notify_one();
        Subscription { record: record.clone(), feed: feed.clone(), latest: feed.latest.subscribe() }
    }

    /// Never returns. One scope's trouble delays no other.
    pub async fn run(&self) {
        let (mut running, mut audits) = (BTreeSet::new(), FuturesUnordered::new());
        loop {
            self.feeds().retain(|key, feed| {
                if !feed.latest.is_closed() && running.insert(key.clone()) {
                    audits.push(self.audit_while_wanted(key.clone(), feed.clone()));
                }
                running.contains(key)
            });
            tokio::select! {
                biased;
                Some(key) = audits.next() => drop(running.remove(&key)),
                () = self.0.feed_added.notified() => {}
            }
        }
    }

    async fn audit_while_wanted(&self, key: Key, feed: Arc<Feed>) -> Key {
        tokio::select! {
            biased;
            () = feed.latest.closed() => {}
            () = self.audit(&key, &feed) => {}
        }
        key
    }

    async fn audit(&self, (credential, scope): &Key, feed: &Feed) {
        let Shared { github, clock, interval, .. } = &*self.0;
        let client = github.scope(credential, scope);
        let mut limited = false;
        loop {
            // This listing answers whoever has asked so far.
            feed.trigger.notified().now_or_never();
            let (asked, due, earliest) = (clock.now(), sleep(*interval), sleep(HURRIED_INTERVAL));
            let result = client.list_runners().await;
            let was_limited = limited;
            limited = result.as_ref().is_err_and(|error| error.diagnostic().reason == Reason::RateLimited);
            match result {
                Ok(runners) => drop(feed.latest.send_replace(Sorted::new(asked, runners))),
                Err(error) if limited && was_limited => debug!(%credential, %scope, "no audit: {error}"),
                Err(error) => warn!(%credential, %scope, "no audit: {error}"),
            }
            tokio::select! {
                biased;
                () = due => {}
                () = earliest.then(|()| feed.trigger.notified()) => {}
            }
        }
    }

    fn feeds(&self) -> MutexGuard<'_, BTreeMap<Key, Arc<Feed>>> {
        self.0.feeds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sorted {
    fn new(asked: Monotonic, listed: Vec<ListedRunner>) -> Self {
        let mut runners = BTreeMap::<_, Vec<_>>::new();
        for (record, runner) in listed.into_iter().filter_map(|runner| Some((runner.name.record()?, runner))) {
            runners.entry(record).or_default().push(runner);
        }
        Self { asked, runners }
    }
}

impl Subscription {
    /// The newest listing that this subscriber has not had. Cancel-safe.
    pub async fn next(&mut self) -> RunnerList {
        // This cannot fail: we hold the sender.
        self.latest.changed().await.ok();
        let sorted = self.latest.borrow_and_update();
        RunnerList { asked: sorted.asked, runners: sorted.runners.get(&self.record).cloned().unwrap_or_default() }
    }

    /// Asks for the next listing early.
    pub fn trigger(&self) {
        self.feed.trigger.notify_one();
    }
}
