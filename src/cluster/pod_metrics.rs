//! Reads what busy pods use from `metrics.k8s.io`, which metrics-server provides.

use std::{collections::BTreeMap, time::Duration};

use http::Method;
use jiff::Timestamp;
use serde::Deserialize;

use super::{Cluster, Error, call::JSON, hook_resources::RUNNER_LABEL, pod::BUSY_LABEL};
use crate::{
    crd::parse_duration,
    model::{RunnerName, earlier, prices::in_priced_unit, quota::thousandths},
};

/// The use of a runner's pod, or of one of its job pods.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSample {
    pub runner: RunnerName,
    /// The CPU is the mean from this time until `taken`, and the memory is the working set at `taken`.
    pub window_start: Timestamp,
    pub taken: Timestamp,
    pub cpu: f64,
    pub memory_gib: f64,
}

#[derive(Deserialize)]
struct List {
    items: Vec<PodMetrics>,
}

#[derive(Deserialize)]
struct PodMetrics {
    metadata: Metadata,
    timestamp: Timestamp,
    window: String,
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Container {
    usage: BTreeMap<String, String>,
}

impl Cluster {
    /// One call. Job pods carry the busy label too.
    pub async fn sample_busy_pods(&self, namespace: &str) -> Result<Vec<PodSample>, Error> {
        let selector = BUSY_LABEL.replace('/', "%2F");
        let path = format!("/apis/metrics.k8s.io/v1beta1/namespaces/{namespace}/pods?labelSelector={selector}%3Dtrue");
        let list: List = self.send_json(Method::GET, &path, JSON, &[]).await?;
        Ok(list.items.iter().filter_map(sample).collect())
    }
}

fn sample(pod: &PodMetrics) -> Option<PodSample> {
    let sum = |resource: &str| {
        let amounts = pod.containers.iter().map(|container| thousandths(container.usage.get(resource)?));
        amounts.map(|amount| Some(in_priced_unit(resource, amount?))).sum::<Option<f64>>()
    };
    Some(PodSample {
        runner: pod.metadata.labels.get(RUNNER_LABEL).unwrap_or(&pod.metadata.name).as_str().into(),
        window_start: earlier(pod.timestamp, parse_duration(&pod.window).unwrap_or(Duration::ZERO)),
        taken: pod.timestamp,
        cpu: sum("cpu")?,
        // A running container always has some memory, so zero stands for a missing figure.
        memory_gib: sum("memory").filter(|memory| *memory > 0.0)?,
    })
}
