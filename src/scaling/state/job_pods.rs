//! Notes what each runner's job pods reserved, and what became of them.

use std::collections::BTreeMap;

use super::PoolState;
use crate::model::{HookResource, JobPodUsage, Monotonic};

/// A job can start a pod for each of its steps.
const MAX_JOB_PODS: usize = 100;

impl PoolState {
    /// Touches only the runners whose job pods have changed, so that the others stay settled.
    pub(super) fn job_pods_changed(&mut self, pods: &[HookResource], now: Monotonic) {
        let mut before = BTreeMap::from_iter(self.hooks.job_pods().iter().map(|pod| (&pod.uid, pod)));
        let changed =
            Vec::from_iter(pods.iter().filter(|pod| before.remove(&pod.uid).is_none_or(|old| old.usage != pod.usage)));
        let gone = before.into_values().map(|pod| (pod, Some(self.calendar.timestamp(now))));
        for (pod, gone_at) in changed.into_iter().map(|pod| (pod, None)).chain(gone) {
            let Some((runner, usage)) = self.runners.get_mut(&pod.runner).zip(pod.usage.as_deref()) else { continue };
            if runner.job_pods.len() < MAX_JOB_PODS || runner.job_pods.contains_key(&pod.uid) {
                runner
                    .job_pods
                    .insert(pod.uid.clone(), JobPodUsage { ended: usage.ended.or(gone_at), ..usage.clone() });
            }
        }
    }
}
