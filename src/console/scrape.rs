//! Collects one scrape's values, and encodes them for Prometheus.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};

use crate::model::Histogram;

/// The library's own families are meant for long-lived values, and are unordered.
#[derive(Default)]
pub(super) struct Scrape(BTreeMap<(&'static str, &'static str), Family>);

#[derive(Debug, Default)]
struct Family(Vec<(Vec<(&'static str, String)>, Value)>);

#[derive(Debug)]
pub(super) enum Value {
    Gauge(f64),
    Counter(u64),
    FloatCounter(f64),
    /// With the bounds of its buckets.
    Histogram([u32; 10], Histogram),
}

type Labels<'a> = &'a [(&'static str, &'a str)];

impl Scrape {
    pub fn gauge(&mut self, name: &'static str, help: &'static str, labels: Labels, value: f64) {
        self.add(name, help, labels, Value::Gauge(value));
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str, labels: Labels, value: u64) {
        self.add(name, help, labels, Value::Counter(value));
    }

    pub fn add(&mut self, name: &'static str, help: &'static str, labels: Labels, value: Value) {
        let labels = labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect();
        self.0.entry((name, help)).or_default().0.push((labels, value));
    }

    pub fn encode(self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("startline");
        for ((name, help), family) in self.0 {
            registry.register(name, help, family);
        }
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).map(|()| text)
    }
}

impl EncodeMetric for Family {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(labels, value)| match labels.is_empty() {
            true => value.encode(&mut encoder),
            false => value.encode(&mut encoder.encode_family(labels)?),
        })
    }

    fn metric_type(&self) -> MetricType {
        match self.0.first() {
            Some((_, Value::Counter(_) | Value::FloatCounter(_))) => MetricType::Counter,
            Some((_, Value::Histogram(..))) => MetricType::Histogram,
            Some((_, Value::Gauge(_))) | None => MetricType::Gauge,
        }
    }
}

impl Value {
    fn encode(&self, encoder: &mut MetricEncoder) -> fmt::Result {
        match self {
            Self::Gauge(value) => encoder.encode_gauge(value),
            Self::Counter(value) => encoder.encode_counter::<NoLabelSet, _, f64>(value, None),
            Self::FloatCounter(value) => encoder.encode_counter::<NoLabelSet, _, f64>(value, None),
            Self::Histogram(bounds, times) => {
                // The library adds the last bucket from the count.
                let buckets: Vec<_> = bounds.iter().copied().map(f64::from).zip(times.buckets).collect();
                encoder.encode_histogram::<NoLabelSet>(
                    times.sum.as_secs_f64(),
                    times.buckets.iter().sum(),
                    &buckets,
                    None,
                )
            }
        }
    }
}
