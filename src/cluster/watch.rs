//! Watches that reconnect for ever, and keep only what we need of each object.

use std::{fmt::Debug, time::Duration};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource, ResourceExt,
    api::DynamicObject,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;

use super::{
    CheckpointKey, Cluster,
    call::Error,
    pod::{self, LeanPod, POOL_ID_LABEL},
};
use crate::{
    clock::Clock,
    model::{Backoff, Monotonic, PodFacts, PoolId},
};

/// kube notices a silent connection five seconds after this timeout.
const WATCH_TIMEOUT_SECONDS: u32 = 25;
/// The first failure is retried at once and not logged, because a watch often ends for a harmless reason.
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
/// Limits how many full objects are in memory at once.
const PAGE_SIZE: u32 = 250;

pub enum Watched<T> {
    /// All objects, at the start and after a gap in the watch. Any that is missing was deleted during the gap.
    Listed {
        /// When the list was requested.
        asked: Monotonic,
        items: Vec<T>,
    },
    Changed(T),
    Deleted(T),
}

impl Cluster {
    pub fn watch_pools(&self, namespace: &str, clock: Clock) -> impl Stream<Item = Watched<DynamicObject>> + use<> {
        watch(self.pools(namespace), watcher::Config::default(), clock, "RunnerPools", Some)
    }

    pub fn watch_pods(&self, namespace: &str, clock: Clock) -> impl Stream<Item = Watched<(PoolId, PodFacts)>> + use<> {
        let ours = watcher::Config::default().labels(POOL_ID_LABEL);
        watch(self.api::<LeanPod>(namespace), ours, clock, "pods", |object| pod::facts(&object.into()))
    }

    /// Yields each state ConfigMap's name and uid.
    pub fn watch_checkpoints(
        &self,
        namespace: &str,
        clock: Clock,
    ) -> impl Stream<Item = Watched<(CheckpointKey, String)>> + use<> {
        let ours = watcher::Config::default().labels(POOL_ID_LABEL);
        watch(self.api::<ConfigMap>(namespace), ours, clock, "state ConfigMaps", |object| {
            Some((CheckpointKey { namespace: object.namespace()?, name: object.name_any() }, object.uid()?))
        })
    }
}

pub(super) fn watch<K, T>(
    api: Api<K>,
    config: watcher::Config,
    clock: Clock,
    what: &'static str,
    keep: fn(K) -> Option<T>,
) -> impl Stream<Item = Watched<T>> + use<K, T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let events = watcher::watcher(api, config.timeout(WATCH_TIMEOUT_SECONDS).page_size(PAGE_SIZE)).boxed();
    stream::unfold(events, move |mut events| async move {
        let (mut asked, mut items, mut failures) = (clock.now(), Vec::new(), 0_u32);
        loop {
            let watched = match events.next().await? {
                Ok(Event::Init) => {
                    (asked, items) = (clock.now(), Vec::new());
                    None
                }
                Ok(Event::InitApply(object)) => {
                    items.extend(keep(object));
                    None
                }
                Ok(Event::InitDone) => Some(Watched::Listed { asked, items: std::mem::take(&mut items) }),
                Ok(Event::Apply(object)) => keep(object).map(Watched::Changed),
                Ok(Event::Delete(object)) => keep(object).map(Watched::Deleted),
                Err(error) => {
                    let delay = failures.checked_sub(1).map_or(Duration::ZERO, |earlier| RETRY_BACKOFF.delay(earlier));
                    tokio::time::sleep(delay).await;
                    if !delay.is_zero() {
                        tracing::warn!(error = %describe(error), "cannot watch {what}; trying again");
                    }
                    failures = failures.saturating_add(1);
                    None
                }
            };
            if let Some(watched) = watched {
                return Some((watched, events));
            }
        }
    })
}

fn describe(error: watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => Error::from(error).to_string(),
        other => other.to_string(),
    }
}
