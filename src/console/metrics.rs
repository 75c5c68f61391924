//! Prometheus metrics, made afresh on each scrape. A deleted pool so takes its series with it.
//!
//! Every label's value is a pool, a credential or a word of ours. None comes from a job.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};

use super::{Console, why::Pool};
use crate::model::{Reason, RepairKind, Waits, elapsed};
use strum::VariantArray;

/// These start at zero, or a rate would miss their first event.
const FAILURES: [Reason; 7] = [
    Reason::PodRefused,
    Reason::ImagePullFailed,
    Reason::RunnersFailing,
    Reason::RunnerOutdated,
    Reason::RateLimited,
    Reason::CredentialsRejected,
    Reason::GitHubUnreachable,
];

impl Console {
    pub(super) fn metrics(&self) -> Result<String, fmt::Error> {
        let (mut sheet, survey) = (Sheet::default(), self.survey());
        self.process(&mut sheet);
        for pool in survey.pools.values() {
            jobs(&mut sheet, pool, survey.now);
            runners(&mut sheet, pool);
            repairs(&mut sheet, pool);
        }
        sheet.encode()
    }

    fn process(&self, sheet: &mut Sheet) {
        let sources = &self.sources;
        sheet.gauge("build_info", "Always 1", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        sheet.gauge("leader", "Whether this replica holds the Lease", &[], (sources.leads)().into());
        for (outcome, count) in sources.receiver.counts() {
            sheet.counter(
                "deliveries",
                "Webhook deliveries that this replica received",
                &[("result", outcome.as_str())],
                count,
            );
        }
        for usage in sources.github.usage() {
            let credential = ("credential", &*usage.credential);
            for ((api, outcome), count) in &usage.calls {
                let labels = [credential, ("api", api.as_str()), ("result", outcome.as_str())];
                sheet.counter("github_calls", "Calls to GitHub", &labels, *count);
            }
            if let Some(remaining) = usage.remaining {
                let help = "What is left of this hour's REST quota, once GitHub has said";
                sheet.gauge("github_budget_remaining", help, &[credential], remaining.into());
            }
        }
    }
}

fn jobs(sheet: &mut Sheet, pool: &Pool, now: Timestamp) {
    let (name, snapshot, totals) = (("pool", pool.name.as_str()), &pool.snapshot, &pool.snapshot.detail.totals);
    sheet.gauge("jobs_waiting", "Jobs that wait for a runner", &[name], snapshot.counts.waiting as f64);
    let mut oldest = BTreeMap::new();
    for waiter in &pool.line {
        let since = oldest.entry(pool.reason(waiter)).or_insert(waiter.since);
        *since = waiter.since.min(*since);
    }
    if oldest.is_empty() {
        oldest.insert(snapshot.diagnostic.as_ref().map_or(Reason::Ready, |diagnostic| diagnostic.reason), now);
    }
    for (reason, since) in oldest {
        let help = "Age of the oldest job that waits for this reason, or 0 under the pool's own reason if none waits";
        let labels = [name, ("reason", &reason.to_string())];
        sheet.gauge("oldest_waiting_job_seconds", help, &labels, elapsed(since, now).as_secs_f64());
    }
    let views = snapshot.views;
    for (view, count) in [("webhook", views.webhook), ("scale_set", views.scale_set)] {
        sheet.gauge(
            "jobs_reported",
            "Waiting jobs by each view, less those set aside",
            &[name, ("view", view)],
            count as f64,
        );
    }
    for (view, count) in [("webhook", views.webhook_set_aside), ("scale_set", views.scale_set_set_aside)] {
        let help = "Jobs that a view reports and that a fresh runner did not get";
        sheet.gauge("jobs_set_aside", help, &[name, ("view", view)], count as f64);
    }
    sheet.counter("jobs_started", "Jobs that the pool's runners took", &[name], totals.jobs_started);
    sheet.counter("jobs_lost", "Jobs whose runner died under them", &[name], totals.jobs_lost);
    let help = "Time from a job's queueing to its start";
    sheet.add("queue_to_start_seconds", help, &[name], Value::Histogram(totals.waits.clone()));
}

fn runners(sheet: &mut Sheet, pool: &Pool) {
    let (name, snapshot, counts) = (("pool", pool.name.as_str()), &pool.snapshot, pool.snapshot.counts);
    let reason = snapshot.diagnostic.as_ref().map_or(Reason::Ready, |diagnostic| diagnostic.reason).to_string();
    let help = "Whether the pool is ready, under the reason of its condition";
    sheet.gauge("pool_ready", help, &[name, ("reason", &reason)], snapshot.diagnostic.is_none().into());
    sheet.gauge("pool_warnings", "Things amiss that do not stop jobs", &[name], snapshot.warnings.len() as f64);
    for (state, count) in [("starting", counts.starting), ("idle", counts.idle), ("busy", counts.busy)] {
        sheet.gauge("runners", "Live runners", &[name, ("state", state)], count as f64);
    }
    if let Some(terms) = pool.terms() {
        sheet.gauge("runners_max", "The pool's maxRunners", &[name], terms.max_runners as f64);
    }
    let mut failures = BTreeMap::from(FAILURES.map(|reason| (reason, 0)));
    failures.extend(&snapshot.detail.totals.failures);
    for (reason, count) in failures {
        let help = "Runners that could not be launched, or stopped before taking a job";
        sheet.counter("runner_failures", help, &[name, ("reason", &reason.to_string())], count);
    }
}

fn repairs(sheet: &mut Sheet, pool: &Pool) {
    let (name, snapshot) = (("pool", pool.name.as_str()), &pool.snapshot);
    let polled = snapshot.last_poll.map_or(0.0, |time| time.as_duration().as_secs_f64());
    let help = "When GitHub last answered the pool's poll, or 0 if it never has";
    sheet.gauge("last_poll_timestamp_seconds", help, &[name], polled);
    for kind in RepairKind::VARIANTS {
        let (metric, help) = match kind.is_disagreement() {
            true => ("disagreements", "Claims of one view that the evidence contradicted"),
            false => ("repairs", "Faults that were found and mended"),
        };
        sheet.counter(
            metric,
            help,
            &[name, ("reason", kind.name())],
            snapshot.repairs.get(&kind).copied().unwrap_or_default(),
        );
    }
}

/// One scrape's values. The library's own families are for values that live on, and have no order.
#[derive(Default)]
struct Sheet(BTreeMap<(&'static str, &'static str), Family>);

#[derive(Debug, Default)]
struct Family(Vec<(Vec<(&'static str, String)>, Value)>);

#[derive(Debug)]
enum Value {
    Gauge(f64),
    Counter(u64),
    Histogram(Waits),
}

type Labels<'a> = &'a [(&'static str, &'a str)];

impl Sheet {
    fn gauge(&mut self, name: &'static str, help: &'static str, labels: Labels, value: f64) {
        self.add(name, help, labels, Value::Gauge(value));
    }

    fn counter(&mut self, name: &'static str, help: &'static str, labels: Labels, value: u64) {
        self.add(name, help, labels, Value::Counter(value));
    }

    fn add(&mut self, name: &'static str, help: &'static str, labels: Labels, value: Value) {
        let labels = labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect();
        self.0.entry((name, help)).or_default().0.push((labels, value));
    }

    fn encode(self) -> Result<String, fmt::Error> {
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
            Some((_, Value::Counter(_))) => MetricType::Counter,
            Some((_, Value::Histogram(_))) => MetricType::Histogram,
            Some((_, Value::Gauge(_))) | None => MetricType::Gauge,
        }
    }
}

impl Value {
    fn encode(&self, encoder: &mut MetricEncoder) -> fmt::Result {
        match self {
            Self::Gauge(value) => encoder.encode_gauge(value),
            Self::Counter(value) => encoder.encode_counter::<NoLabelSet, _, f64>(value, None),
            Self::Histogram(waits) => {
                // The library adds the last bucket from the count.
                let buckets: Vec<_> = Waits::BOUNDS.into_iter().map(f64::from).zip(waits.buckets).collect();
                encoder.encode_histogram::<NoLabelSet>(
                    waits.sum.as_secs_f64(),
                    waits.buckets.iter().sum(),
                    &buckets,
                    None,
                )
            }
        }
    }
}
