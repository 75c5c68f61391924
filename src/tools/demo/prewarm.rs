//! The switch that turns `prewarm` on and off for every pool, as an edit of its spec.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kube::api::{Api, DynamicObject, Patch, PatchParams};
use serde_json::json;

use super::{
    environment::{Environment, NAMESPACE, POOLS},
    timeline::{EventSender, Kind},
};
use crate::crd;

#[derive(Clone)]
pub struct PrewarmSwitch {
    pools: Api<DynamicObject>,
    events: EventSender,
    is_on: Arc<AtomicBool>,
}

impl PrewarmSwitch {
    pub const EFFECT: &str = "runners start before their jobs (prewarm)";

    pub(super) fn new(env: &Environment, events: EventSender) -> Self {
        let pools = Api::default_namespaced_with(env.cluster.client(NAMESPACE), &crd::api_resource());
        Self { pools, events, is_on: Arc::default() }
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    pub async fn toggle(&self) {
        self.set(!self.is_on()).await;
    }

    pub async fn set(&self, is_on: bool) {
        if self.is_on.swap(is_on, Ordering::Relaxed) == is_on {
            return;
        }
        let patch =
            Patch::Merge(json!({"spec": {"prewarm": is_on.then(|| json!({"targetWait": "1s", "maxWarm": 10}))}}));
        for (name, _) in POOLS {
            self.pools.patch(name, &PatchParams::default(), &patch).await.ok();
        }
        self.events.emit(
            Kind::Notice,
            "prewarm",
            if is_on { Self::EFFECT } else { "runners start only for waiting jobs" },
        );
    }
}
