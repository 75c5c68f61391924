use std::{cell::Cell, ops::Deref, sync::Arc, time::Duration};

use axum::{body::Body, http::StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tracing::subscriber::DefaultGuard;

use super::{
    Site,
    invariants::{Referee, Watcher},
    mins, secs,
    site::{TOKEN, WEBHOOK_SECRET},
    trace::Trace,
};
use crate::{
    clock::Clock,
    fakes::{
        cluster::Resource,
        github::{Conclusion, GitHub, Job, JobState},
    },
    model::{Reason, elapsed, later},
    webhook::sign,
};

/// GitHub and one or more clusters. It derefs to the first cluster. Use it with tokio's clock paused.
pub struct World {
    pub clock: Clock,
    pub github: GitHub,
    pub sites: Vec<Site>,
    pub trace: Trace,
    pub referee: Referee,
    /// Since when the promise of a pod within a minute is checked. Scenarios check their own waits.
    pub calm_since: Cell<Option<Timestamp>>,
    _watchers: Vec<Arc<Watcher>>,
    _timers: JoinSet<()>,
    _log: DefaultGuard,
}

impl World {
    /// One cluster with no pool and no controller.
    pub fn new() -> Self {
        Self::of(0, "https://github.com", &[None])
    }

    /// One cluster for each `--cluster` name.
    pub fn of(seed: u64, github_url: &str, clusters: &[Option<&str>]) -> Self {
        fastrand::seed(seed);
        // A Monday.
        let clock = Clock::starting_at("2026-03-02T09:00:00Z".parse().unwrap());
        let (trace, referee, github) = (Trace::new(clock), Referee::default(), GitHub::new(github_url, clock, seed));
        let log = trace.capture_log();
        let (narration, running) = (trace.clone(), github.clone());
        github.narrate(move |_, line| narration.note("github", line));
        github.add_token(TOKEN);
        let mut timers = JoinSet::new();
        timers.spawn(async move { running.run().await });
        let sites: Vec<_> = clusters.iter().map(|name| Site::new(*name, &github, clock, &trace)).collect();
        let watchers = sites.iter().map(|site| referee.watch(&site.cluster, &github, &trace)).collect();
        Self {
            clock,
            github,
            sites,
            trace,
            referee,
            calm_since: Cell::new(None),
            _watchers: watchers,
            _timers: timers,
            _log: log,
        }
    }

    /// A running controller whose pool `linux` is ready.
    pub async fn with_pool(spec: Value) -> Self {
        let world = Self::new();
        world.serve(&[("linux", spec)]).await;
        world
    }

    /// Creates these pools, starts a controller, and waits until they are ready.
    pub async fn serve(&self, pools: &[(&str, Value)]) {
        for (name, spec) in pools {
            self.create_pool(name, spec.clone()).await;
        }
        self.start();
        self.within(secs(30), "the pools are ready", || {
            pools.iter().all(|(name, _)| self.reason(name) == Reason::Ready)
        })
        .await;
    }

    /// A one-second job of `acme/web` for the pool `linux`.
    pub fn job(&self) -> Job {
        Job::new("acme/web", &["linux"])
    }

    pub fn queue_jobs(&self, count: usize, job: impl Fn() -> Job) -> Vec<u64> {
        (0..count).map(|_| self.github.queue(job())).collect()
    }

    pub fn state(&self, job: u64) -> JobState {
        self.github.job(job).unwrap().state
    }

    pub fn succeeded(&self, jobs: &[u64]) -> bool {
        jobs.iter().all(|job| self.state(*job) == JobState::Finished(Conclusion::Success))
    }

    pub fn runner_of(&self, job: u64) -> String {
        self.github.job(job).unwrap().runner.unwrap()
    }

    /// Posts a signed `workflow_job` delivery of the test's own making.
    pub async fn deliver(&self, action: &str, job: Value) -> StatusCode {
        self.deliver_signed(WEBHOOK_SECRET, action, job).await
    }

    pub async fn deliver_signed(&self, secret: &str, action: &str, mut job: Value) -> StatusCode {
        for (field, default) in
            [("status", json!(action)), ("run_id", json!(1)), ("labels", json!(["linux"])), ("name", json!("build"))]
        {
            job.as_object_mut().unwrap().entry(field).or_insert(default);
        }
        self.trace.note("test", format!("delivers {action}: {job}"));
        let repository = json!({ "name": "web", "full_name": "acme/web", "owner": { "login": "acme" } });
        let body = json!({ "action": action, "workflow_job": job, "repository": repository }).to_string();
        let request = axum::http::Request::post("/webhook")
            .header("content-type", "application/json")
            .header("x-github-event", "workflow_job")
            .header("x-github-delivery", fastrand::u64(..).to_string())
            .header("x-hub-signature-256", sign(&secret.into(), body.as_bytes()).unwrap());
        self.post(request.body(Body::from(body)).unwrap()).await
    }

    /// Moves the clock, checking the promises every second.
    pub async fn advance(&self, time: Duration) {
        let end = later(self.clock.wall(), time);
        while self.clock.wall() < end {
            self.step(elapsed(self.clock.wall(), end).min(secs(1))).await;
        }
    }

    /// Moves the clock until `done`, and gives the time that it took.
    pub async fn within(&self, limit: Duration, what: &str, done: impl Fn() -> bool) -> Duration {
        let start = self.clock.wall();
        while !done() {
            assert!(elapsed(start, self.clock.wall()) < limit, "not within {limit:?}: {what}");
            self.step((limit / 20).min(secs(1))).await;
        }
        elapsed(start, self.clock.wall())
    }

    async fn step(&self, time: Duration) {
        tokio::time::sleep(time).await;
        self.sites.iter().for_each(Site::check_tasks);
        self.referee.check(&self.github, &self.sites, self.calm_since.get(), self.clock.wall());
        if let Some(violation) = self.referee.violation() {
            panic!("promise broken, \"{}\": {}: {}", violation.promise, violation.subject, violation.detail);
        }
    }

    /// Pods, Secrets and registrations.
    pub fn leftovers(&self) -> Vec<String> {
        let objects = self
            .sites
            .iter()
            .flat_map(|site| [Resource::Pods, Resource::Secrets].map(|kind| (kind, site.cluster.list(kind))));
        let in_clusters = objects.flat_map(|(kind, list)| {
            list.into_iter().map(move |object| format!("{kind:?} {}", object["metadata"]["name"]))
        });
        in_clusters
            .chain(self.github.runners().into_iter().map(|runner| format!("registration {}", runner.name)))
            .collect()
    }

    /// Waits until these jobs have succeeded and nothing of any runner is left.
    pub async fn settle(&self, jobs: &[u64]) {
        self.within(mins(10), "the jobs have succeeded", || self.succeeded(jobs)).await;
        self.within(mins(15), "nothing is left", || self.leftovers().is_empty()).await;
    }
}

impl Deref for World {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.sites[0]
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let subject = self.referee.violation().map(|violation| violation.subject).unwrap_or_default();
            let leftovers = self.leftovers();
            eprintln!("{}  left: {:?}", self.trace.report(&subject), &leftovers[..leftovers.len().min(6)]);
        }
    }
}
