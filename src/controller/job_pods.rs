//! Routes the job pods that container hooks create to their pools, by the pool id in their runners' names.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::watch;

use crate::{
    cluster::Watched,
    model::{HookResource, PoolId},
};

/// By uid.
pub(super) type JobPods = BTreeMap<Arc<str>, HookResource>;

#[derive(Default)]
pub(super) struct JobPodRouter(BTreeMap<(Arc<str>, PoolId), watch::Sender<JobPods>>);

impl JobPodRouter {
    pub fn subscribe(&mut self, namespace: &Arc<str>, pool: PoolId) -> watch::Receiver<JobPods> {
        self.0.entry((namespace.clone(), pool)).or_default().subscribe()
    }

    pub fn observe(&mut self, namespace: &Arc<str>, watched: Watched<HookResource>) {
        match watched {
            Watched::Changed(pod) => self.change(namespace, pod, true),
            Watched::Deleted(pod) => self.change(namespace, pod, false),
            Watched::Listed { items, .. } => {
                for (_, pods) in self.0.iter().filter(|((own, _), _)| own == namespace) {
                    pods.send_if_modified(|pods| !std::mem::take(pods).is_empty());
                }
                items.into_iter().for_each(|pod| self.change(namespace, pod, true));
            }
        }
        self.0.retain(|_, pods| !pods.is_closed() || !pods.borrow().is_empty());
    }

    fn change(&mut self, namespace: &Arc<str>, pod: HookResource, exists: bool) {
        let Some(pool) = pod.runner.pool_id() else { return };
        self.0.entry((namespace.clone(), pool)).or_default().send_if_modified(|pods| match exists {
            true => pods.insert(pod.uid.clone(), pod.clone()) != Some(pod),
            false => pods.remove(&pod.uid).is_some(),
        });
    }
}
