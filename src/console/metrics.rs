//! Prometheus metrics, built anew for each scrape, so that a pool's series disappear once nothing is left of it.
//!
//! Every label's value is a pool, a credential, a revision or its image, a quota or its resource, or a fixed name. None comes from a job.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::atomic::{AtomicU64, Ordering},
};

use strum::VariantArray;

use super::{
    Console,
    report::{LimitReport, RevisionReport},
    scrape::{Scrape, Value},
    why::Pool,
};
use crate::{
    history::Health,
    model::{
        Calendar, Histogram, Monotonic, Reason, RepairKind, RolloutProgress, RunnerState, elapsed, prices::Resources,
    },
};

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

/// Room for an image's name with a registry and a digest.
const LABEL_LIMIT: usize = 256;

/// The log belongs to the whole process, and so does this count.
pub static DROPPED_LOG_LINES: AtomicU64 = AtomicU64::new(0);

impl Console {
    pub(super) fn metrics(&self) -> Result<String, fmt::Error> {
        let (mut scrape, overview) = (Scrape::default(), self.overview());
        self.process(&mut scrape);
        history(&mut scrape, &self.inputs.history.health());
        for pool in overview.pools.values() {
            jobs(&mut scrape, pool, overview.now);
            runners(&mut scrape, pool);
            requests(&mut scrape, pool, overview.now);
            revisions(&mut scrape, pool);
            forecast(&mut scrape, pool);
            losses(&mut scrape, pool);
            warnings_and_risks(&mut scrape, pool);
            repairs(&mut scrape, pool, overview.calendar, overview.now);
        }
        overview.limits().iter().for_each(|report| limit(&mut scrape, report));
        scrape.encode()
    }

    fn process(&self, scrape: &mut Scrape) {
        let (inputs, is_leader) = (&self.inputs, (self.inputs.is_leader)());
        scrape.gauge("build_info", "Always 1", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        scrape.gauge("leader", "Whether this replica holds the Lease", &[], is_leader.into());
        let help = "Log lines dropped because standard error was not being read";
        scrape.counter("log_lines_dropped", help, &[], DROPPED_LOG_LINES.load(Ordering::Relaxed));
        for (outcome, count) in inputs.receiver.counts() {
            scrape.counter(
                "deliveries",
                "Webhook deliveries that this replica received",
                &[("result", outcome.as_str())],
                count,
            );
        }
        for usage in inputs.github.usage() {
            let credential = ("credential", &*usage.credential);
            for ((api, outcome), count) in &usage.calls {
                let labels = [credential, ("api", api.as_str()), ("result", outcome.as_str())];
                scrape.counter("github_calls", "Calls to GitHub", &labels, *count);
            }
            // Only the leader calls GitHub, so a former leader's figure is out of date.
            if let Some(remaining) = usage.remaining.filter(|_| is_leader) {
                let help = "What is left of this hour's REST quota, once GitHub has said";
                scrape.gauge("github_budget_remaining", help, &[credential], remaining.into());
            }
        }
    }
}

fn jobs(scrape: &mut Scrape, pool: &Pool, now: Monotonic) {
    let (name, snapshot, totals) = (("pool", pool.name.as_str()), &pool.snapshot, &pool.snapshot.detail.totals);
    scrape.gauge("jobs_waiting", "Jobs that wait for a runner", &[name], snapshot.counts.waiting as f64);
    let mut oldest = BTreeMap::new();
    for queued in &pool.queue {
        let since = oldest.entry(pool.reason(queued)).or_insert(queued.since);
        *since = queued.since.min(*since);
    }
    if oldest.is_empty() {
        oldest.insert(snapshot.diagnostic.as_ref().map_or(Reason::Ready, |diagnostic| diagnostic.reason), now);
    }
    for (reason, since) in oldest {
        let help = "Age of the oldest job that waits for this reason, or 0 under the pool's own reason if none waits";
        let labels = [name, ("reason", &reason.to_string())];
        scrape.gauge("oldest_waiting_job_seconds", help, &labels, elapsed(since, now).as_secs_f64());
    }
    let sources = snapshot.sources;
    for (view, count) in [("webhook", sources.webhook), ("scale_set", sources.scale_set)] {
        scrape.gauge(
            "jobs_reported",
            "Waiting jobs by source, without those marked unrunnable",
            &[name, ("view", view)],
            count as f64,
        );
    }
    for (view, count) in [("webhook", sources.webhook_unrunnable), ("scale_set", sources.scale_set_overcount)] {
        let help = "Jobs marked unrunnable, because a new idle runner did not get them";
        scrape.gauge("jobs_set_aside", help, &[name, ("view", view)], count as f64);
    }
    scrape.counter("jobs_started", "Jobs that the pool's runners took", &[name], totals.jobs_started);
    scrape.counter(
        "jobs_lost",
        "Jobs whose runner died during the job",
        &[name],
        pool.snapshot.losses.losses.values().sum(),
    );
    scrape.counter("jobs_refused", "Jobs that the job guard refused", &[name], totals.jobs_refused);
    let help = "Time from a job's queueing to its start";
    scrape.add("queue_to_start_seconds", help, &[name], Value::Histogram(Histogram::WAITS, totals.waits.clone()));
    let help = "Time from a job's start until its runner stopped";
    scrape.add("job_duration_seconds", help, &[name], Value::Histogram(Histogram::DURATIONS, totals.durations.clone()));
}

fn runners(scrape: &mut Scrape, pool: &Pool) {
    let (name, snapshot, counts) = (("pool", pool.name.as_str()), &pool.snapshot, pool.snapshot.counts);
    let reason = snapshot.diagnostic.as_ref().map_or(Reason::Ready, |diagnostic| diagnostic.reason).to_string();
    let help = "Whether the pool is ready, under the reason of its condition";
    scrape.gauge("pool_ready", help, &[name, ("reason", &reason)], snapshot.diagnostic.is_none().into());
    for (metric, help, is_true) in [
        ("pool_saturated", "Whether every slot has a job, running or assigned", snapshot.is_saturated()),
        (
            "pool_queue_unknown",
            "Whether the pool is saturated and no webhook reports its queue",
            snapshot.is_queue_unknown(),
        ),
        ("pool_deleted", "Whether the pool is deleted while its runners or its scale set remain", snapshot.deleted),
    ] {
        scrape.gauge(metric, help, &[name], is_true.into());
    }
    for (state, count) in [("starting", counts.starting), ("idle", counts.idle), ("busy", counts.busy)] {
        scrape.gauge("runners", "Live runners", &[name, ("state", state)], count as f64);
    }
    if let Some(config) = pool.live_config() {
        scrape.gauge("runners_max", "The pool's maxRunners", &[name], config.max_runners as f64);
    }
    let (reason, held) = snapshot.limits.held_back.map_or(("None", 0), |held| (held.reason.into(), held.runners));
    let help = "Runners that the pool wants and cannot launch now, under the limit that holds them back";
    scrape.gauge("launches_held_back", help, &[name, ("reason", reason)], held as f64);
    let mut failures = BTreeMap::from(FAILURES.map(|reason| (reason, 0)));
    failures.extend(&snapshot.detail.totals.failures);
    for (reason, count) in failures {
        let help = "Runners that could not be launched, or stopped before taking a job";
        scrape.counter("runner_failures", help, &[name, ("reason", &reason.to_string())], count);
    }
}

fn requests(scrape: &mut Scrape, pool: &Pool, now: Monotonic) {
    let mut totals = pool.snapshot.detail.totals.requested.until(now);
    // These start at zero, or a rate would miss the first runner.
    for state in [RunnerState::Starting, RunnerState::Idle, RunnerState::Busy] {
        totals.entry(state).or_default().add(&Resources::read("cpu=0,memory=0"), 1.0);
    }
    for (state, Resources(seconds)) in totals {
        for (resource, seconds) in seconds {
            let help = "Cores, GiB or units that the pool's pods requested, times seconds, by their runner's state";
            let labels = [("pool", &*pool.name), ("resource", &label_value(&resource)), ("state", state.into())];
            scrape.add("requested_resource_seconds", help, &labels, Value::FloatCounter(seconds));
        }
    }
}

fn losses(scrape: &mut Scrape, pool: &Pool) {
    let (name, own) = (("pool", pool.name.as_str()), &pool.snapshot.losses);
    for (cause, count) in &own.losses {
        scrape.counter("job_losses", "Lost jobs by cause", &[name, ("cause", &cause.to_string())], *count);
    }
    let started = (own.is_on && !own.reruns.contains_key("started")).then_some((&"started", &0));
    for (result, count) in own.reruns.iter().chain(started) {
        let help = "Lost jobs that were re-run, or why they were not";
        scrape.counter("reruns", help, &[name, ("result", result)], *count);
    }
    if own.is_on {
        let help = "1 while the circuit breaker pauses the pool's re-runs";
        scrape.gauge("reruns_paused", help, &[name], own.paused_until.is_some().into());
    }
}

fn forecast(scrape: &mut Scrape, pool: &Pool) {
    let Some(own) = &pool.snapshot.detail.forecast else { return };
    for (name, help, value) in [
        ("prewarm_runners", "Runners that the forecast wants warm", Some(own.runners() as f64)),
        ("prewarm_target_wait_seconds", "The pool's targetWait", Some(own.target_wait_seconds)),
        ("prewarm_wait_seconds", "Mean wait of about the last two days' jobs", own.mean_wait_seconds),
        ("prewarm_hit_ratio", "Share of those jobs that found a runner online", own.hit_rate),
        ("prewarm_idle_seconds", "Idle time of runners for each of those jobs", own.idle_seconds_per_job),
    ] {
        value.into_iter().for_each(|value| scrape.gauge(name, help, &[("pool", &pool.name)], value));
    }
}

fn history(scrape: &mut Scrape, health: &Health) {
    scrape.gauge(
        "history_up",
        "0 while this replica's writes to the history fail",
        &[],
        health.problem.is_none().into(),
    );
    scrape.gauge(
        "history_buffered_rows",
        "Rows that wait to be written to the history",
        &[],
        health.buffered_rows as f64,
    );
    for (result, count) in [("written", health.written_rows), ("lost", health.lost_rows)] {
        let help = "Rows written to the history, or lost because the buffer was full";
        scrape.counter("history_rows", help, &[("result", result)], count);
    }
}

fn revisions(scrape: &mut Scrape, pool: &Pool) {
    let name = ("pool", pool.name.as_str());
    if let Some(progress) = pool.snapshot.rollout.as_ref().map(|rollout| rollout.progress) {
        let help = "Whether the newest revision has brought a runner online, under the reason of the condition";
        let labels = [name, ("reason", &progress.to_string())];
        scrape.gauge("pool_up_to_date", help, &labels, (progress == RolloutProgress::RunnerOnline).into());
    }
    let mut seen = BTreeSet::new();
    for RevisionReport { role, status } in pool.revisions() {
        let label = label_value(&status.revision);
        if !seen.insert(label.clone()) {
            continue;
        }
        let revision = ("revision", label.as_str());
        let about = [name, revision, ("role", &role.to_string()), ("image", &label_value(&status.image))];
        scrape.gauge("revision_info", "1 for each revision that gets new runners or still has some", &about, 1.0);
        let (labels, share) = ([name, revision], f64::from(status.percent) / 100.0);
        scrape.gauge("revision_share_ratio", "The share of new runners that get the revision", &labels, share);
        scrape.gauge("revision_runners", "The revision's live runners", &labels, status.runners as f64);
        let help = "The revision's pods that were refused, or did not bring their runner online";
        scrape.counter("revision_failed_starts", help, &labels, status.failed_starts);
        for (result, count) in
            [("succeeded", status.jobs_succeeded), ("failed", status.jobs_failed), ("cancelled", status.jobs_cancelled)]
        {
            let help = "Jobs that ended on the revision's runners";
            scrape.counter("revision_jobs", help, &[name, revision, ("result", result)], count);
        }
    }
}

fn limit(scrape: &mut Scrape, report: &LimitReport) {
    let (kind, name, resource) = (report.kind.to_string(), label_value(&report.name), label_value(&report.resource));
    let labels = [("kind", &*kind), ("quota", &*name), ("resource", &*resource)];
    scrape.gauge("quota_hard", "A limit that pools share", &labels, report.hard);
    scrape.gauge("quota_used", "What is used or reserved of the limit, by anything", &labels, report.used);
    scrape.gauge("quota_pools_waiting", "Pools that wait for room under the limit", &labels, report.line.len() as f64);
    for user in &report.pools {
        let labels = [labels.as_slice(), &[("pool", &user.pool)]].concat();
        scrape.gauge("quota_pool_used", "What the pool's runners use or reserve of the limit", &labels, user.used);
    }
}

/// Kubernetes accepts nearly any text as an image or an annotation. This keeps only what a valid image's name can hold.
fn label_value(text: &str) -> String {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "./:@_-".contains(character);
    text.chars().take(LABEL_LIMIT).map(|character| if is_allowed(character) { character } else { '_' }).collect()
}

fn warnings_and_risks(scrape: &mut Scrape, pool: &Pool) {
    let (name, snapshot) = (("pool", pool.name.as_str()), &pool.snapshot);
    scrape.gauge("pool_warnings", "Problems that do not stop jobs", &[name], snapshot.warnings.len() as f64);
    for (reason, value) in each_or_none(snapshot.warnings.iter().map(|warning| warning.reason.to_string())) {
        let help = "1 for the reason of each of the pool's warnings, or 0 under None";
        scrape.gauge("pool_warning_reason", help, &[name, ("reason", &reason)], value);
    }
    for accepted in [false, true] {
        let findings = snapshot.risks.iter().filter(|finding| finding.accepted == accepted);
        for (risk, value) in each_or_none(findings.map(|finding| finding.risk.to_string())) {
            let help = "1 for each risk that applies to the pool, or 0 under None";
            scrape.gauge("pool_risk", help, &[name, ("risk", &risk), ("accepted", &accepted.to_string())], value);
        }
    }
}

/// 1 for each distinct label. With no label it is 0 for `None`, so that a query can tell that from a missing pool.
fn each_or_none(labels: impl Iterator<Item = String>) -> BTreeMap<String, f64> {
    let each: BTreeMap<_, _> = labels.map(|label| (label, 1.0)).collect();
    if each.is_empty() { [("None".into(), 0.0)].into() } else { each }
}

fn repairs(scrape: &mut Scrape, pool: &Pool, calendar: Calendar, now: Monotonic) {
    let (name, snapshot) = (("pool", pool.name.as_str()), &pool.snapshot);
    let polled = snapshot.last_poll.map_or(0.0, |time| calendar.timestamp(time).as_duration().as_secs_f64());
    let help = "When GitHub last answered the pool's poll, or 0 if it never has";
    scrape.gauge("last_poll_timestamp_seconds", help, &[name], polled);
    let help = "Time since GitHub last answered the pool's poll, or since this process started if it never has";
    let age = elapsed(snapshot.last_poll.unwrap_or(Monotonic::ZERO), now);
    scrape.gauge("last_poll_age_seconds", help, &[name], age.as_secs_f64());
    for kind in RepairKind::VARIANTS {
        let (metric, help) = match kind.is_disagreement() {
            true => ("disagreements", "Times that a source of demand was found to be wrong"),
            false => ("repairs", "Faults that were found and fixed"),
        };
        scrape.counter(
            metric,
            help,
            &[name, ("reason", kind.name())],
            snapshot.repairs.get(kind).copied().unwrap_or_default(),
        );
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        console::why::Overview,
        model::{Detail, PoolKey, RevisionStatus, Snapshot},
    };

    #[test]
    fn a_pods_image_and_annotation_cannot_break_the_scrape_or_repeat_a_series() {
        let image = format!("ghcr.io/a-b/c_d:1@\"}} 1\n\\{}", "x".repeat(100_000));
        let odd = |revision: &str| RevisionStatus {
            revision: revision.into(),
            image: image.as_str().into(),
            ..RevisionStatus::default()
        };
        let detail = Arc::new(Detail { revisions: vec![odd("a\""), odd("a\n")], ..Detail::default() });
        let pools = [(PoolKey::new("ci", "linux"), Arc::new(Snapshot { detail, ..Snapshot::default() }))].into();
        let overview = Overview::new(pools, vec![], Default::default(), false, Calendar::default(), Monotonic::ZERO);
        let mut scrape = Scrape::default();
        overview.pools.values().for_each(|pool| revisions(&mut scrape, pool));

        let text = scrape.encode().unwrap();
        let info = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("startline_revision_info")));
        let start = r#"{pool="linux",revision="a_",role="old",image="ghcr.io/a-b/c_d:1@___1__xx"#;
        assert!(info.len() == 1 && info[0].starts_with(start) && info[0].len() < 400, "{info:?}");
    }
}
