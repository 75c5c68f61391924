//! Prometheus metrics, made afresh from the snapshots on each scrape. A deleted pool so takes its series with it.

use std::{fmt, sync::atomic::AtomicU64};

use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::model::{PoolKey, RepairKind, Snapshots};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    pub snapshots: Snapshots,
    /// Pools are then labelled `NAMESPACE/NAME`.
    pub several_namespaces: bool,
}

impl Metrics {
    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("startline");
        let last_poll = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        let (repairs, disagreements) = (Family::<Labels, Counter>::default(), Family::<Labels, Counter>::default());
        registry.register(
            "last_poll_timestamp_seconds",
            "When GitHub last answered the pool's poll, or 0 if it never has",
            last_poll.clone(),
        );
        registry.register("repairs", "Faults that were found and mended", repairs.clone());
        registry.register("disagreements", "Claims of one view that the evidence contradicted", disagreements.clone());

        for (key, snapshot) in self.snapshots.all() {
            let pool = ("pool", self.pool_label(&key));
            let polled = snapshot.last_poll.map_or(0.0, |time| time.as_duration().as_secs_f64());
            last_poll.get_or_create(&vec![pool.clone()]).set(polled);
            // Every series starts at zero, or a rate would miss its first event.
            for kind in RepairKind::ALL {
                let family = if kind.is_disagreement() { &disagreements } else { &repairs };
                let count = snapshot.repairs.get(&kind).copied().unwrap_or_default();
                family.get_or_create(&vec![pool.clone(), ("reason", kind.name().into())]).inc_by(count);
            }
        }
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text)
    }

    fn pool_label(&self, pool: &PoolKey) -> String {
        if self.several_namespaces { pool.to_string() } else { pool.name.to_string() }
    }
}
