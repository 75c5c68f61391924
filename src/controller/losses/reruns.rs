//! Watches each run that has lost a job until it ends, and then asks GitHub for the re-run that `scaling` plans.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};

use super::{GRANT_PERMISSION, PoolLosses};
use crate::{
    controller::Manager,
    github::{self, CachedRun, RerunAnswer, ScopeClient},
    model::{
        Decline, Diagnostic, LostJob, Monotonic, PoolId, Reason, Repository, RerunState, Run, RunId, RunnerName,
        elapsed, later,
    },
    scaling::losses::{self, Candidate, Look, Request, RunTimer, Verdict},
};

const TICK: Duration = Duration::from_secs(2);
const CALLS_IN_FLIGHT: usize = 6;
/// A new leader has missed the webhooks that came before it, so it polls the runs that it finds this soon.
const INHERITED_WITHIN: Duration = Duration::from_secs(30);
/// How long a request waits for the note of it to be stored. Without the note it would later look like a person's.
const NOTE_TIMEOUT: Duration = Duration::from_secs(3);
const PERMISSION_INTERVAL: Duration = Duration::from_mins(10);
const MISSING_PERMISSION_INTERVAL: Duration = Duration::from_secs(30);
/// How long GitHub's refusal is reported if nothing shows that it has been put right.
const REFUSAL_SHOWN_FOR: Duration = Duration::from_hours(1);

/// Ids are unique only within one GitHub, which is the first part.
type RunKey = (String, Repository, RunId);

struct Watch {
    timer: RunTimer,
    is_inherited: bool,
    last: Option<CachedRun>,
    in_flight: bool,
}

/// A run with an open entry, as the logs show it now.
struct OpenRun {
    github: ScopeClient,
    is_unverified: bool,
    has_ended: bool,
    has_webhooks: bool,
}

enum Outcome {
    NotYet,
    Asked,
    /// GitHub's answers disagree with each other, as they do for a moment when an attempt starts or ends.
    Unsettled,
    /// With the pool whose credential GitHub would not let re-run the job, if that is what happened.
    Failed(github::Error, Option<PoolId>),
}

enum Finished {
    Look(RunKey, Look, Option<CachedRun>, Box<Outcome>),
    Permission(PoolId, Duration),
}

pub(super) async fn run(manager: &Manager) {
    let (mut watches, mut permission_due) = (BTreeMap::<RunKey, Watch>::new(), BTreeMap::<PoolId, Monotonic>::new());
    let (mut calls, started) = (FuturesUnordered::<BoxFuture<Finished>>::new(), manager.clock.now());
    let mut next_tick = tokio::time::Instant::now();
    loop {
        let finished = tokio::select! {
            biased;
            Some(finished) = calls.next() => Some(finished),
            () = tokio::time::sleep_until(next_tick) => None,
        };
        let now = manager.clock.now();
        match finished {
            Some(Finished::Look(key, look, last, outcome)) => {
                let Some(watch) = watches.get_mut(&key) else { continue };
                (watch.in_flight, watch.last) = (false, last);
                conclude(manager, &key, &mut watch.timer, look, *outcome);
            }
            Some(Finished::Permission(pool, interval)) => drop(permission_due.insert(pool, later(now, interval))),
            None => next_tick = tokio::time::Instant::now() + TICK,
        }

        let open = open_runs(manager);
        watches.retain(|key, watch| watch.in_flight || open.contains_key(key));
        let runs = BTreeSet::from_iter(open.keys().map(|(.., run)| *run));
        let progress =
            if runs.is_empty() { BTreeMap::new() } else { manager.jobs.with(|jobs| jobs.progress_of(&runs)) };
        for (key, run) in open {
            let is_inherited = elapsed(started, now) < INHERITED_WITHIN;
            let watch = watches.entry(key.clone()).or_insert_with(|| Watch {
                timer: RunTimer::new(is_inherited, now),
                is_inherited,
                last: None,
                in_flight: false,
            });
            let webhooks = progress.get(&key.2).copied().filter(|_| run.has_webhooks && !watch.is_inherited);
            let due = watch.timer.due(run.is_unverified, run.has_ended, webhooks, now);
            if let Some(look) = due.filter(|_| !watch.in_flight && calls.len() < CALLS_IN_FLIGHT) {
                watch.in_flight = true;
                let (call, mut last) = (RunCall { manager, key, github: run.github }, watch.last.take());
                calls.push(Box::pin(async move {
                    let outcome = call.look(look, &mut last).await;
                    Finished::Look(
                        call.key,
                        look,
                        last,
                        Box::new(outcome.unwrap_or_else(|error| Outcome::Failed(error, None))),
                    )
                }));
            }
        }

        let rerunning = pools_that_rerun(manager);
        permission_due.retain(|pool, _| rerunning.contains_key(pool));
        for (pool, github) in rerunning {
            let due = permission_due.entry(pool.clone()).or_insert(now);
            if *due <= now && calls.len() < CALLS_IN_FLIGHT {
                *due = Monotonic::MAX;
                calls.push(check_permission(manager, pool, github).boxed());
            }
        }
    }
}

fn key_of(lost: &LostJob, github: &ScopeClient) -> Option<RunKey> {
    let Repository { owner, name } = lost.job.repository.as_ref().filter(|own| github.scope().may_include(own))?;
    let repository = Repository { owner: owner.to_lowercase().into(), name: name.to_lowercase().into() };
    Some((github.scope().url().rest_base(), repository, lost.job.run?))
}

/// It leaves out the runs whose entries all wait for a circuit breaker, a permission or a valid spec.
fn open_runs(manager: &Manager) -> BTreeMap<RunKey, OpenRun> {
    let (mut runs, now) = (BTreeMap::<RunKey, OpenRun>::new(), manager.clock.wall());
    for pool in manager.losses.lock().values() {
        let Some((log, github)) = pool.log.as_ref().zip(pool.context.github.as_ref()) else { continue };
        let may_rerun = pool.policy().is_some() && !pool.lacks_permission && log.paused_until(now).is_none();
        for lost in
            log.jobs().iter().filter(|lost| lost.state == RerunState::Unverified || (lost.is_open() && may_rerun))
        {
            let Some(key) = key_of(lost, github) else { continue };
            let first =
                || OpenRun { github: github.clone(), is_unverified: false, has_ended: false, has_webhooks: true };
            let run = runs.entry(key).or_insert_with(first);
            run.is_unverified |= lost.state == RerunState::Unverified;
            run.has_ended |= lost.has_ended;
            if may_rerun && pool.refusal.is_none() {
                run.github = github.clone();
            }
            run.has_webhooks &= pool.context.has_webhooks;
        }
    }
    runs
}

fn pools_that_rerun(manager: &Manager) -> BTreeMap<PoolId, ScopeClient> {
    let pools = manager.losses.lock();
    let rerunning = pools.iter().filter(|(_, pool)| pool.policy().is_some());
    rerunning.filter_map(|(id, pool)| Some((id.clone(), pool.context.github.clone()?))).collect()
}

/// Every pool's entries about the run.
fn candidates(manager: &Manager, key: &RunKey) -> Vec<Candidate> {
    let (mut candidates, now) = (Vec::new(), manager.clock.wall());
    for pool in manager.losses.lock().values() {
        let Some((log, github)) = pool.log.as_ref().zip(pool.context.github.as_ref()) else { continue };
        let of_run =
            log.jobs().iter().filter(|lost| lost.job.run == Some(key.2) && key_of(lost, github).as_ref() == Some(key));
        let candidate = |lost: &LostJob| Candidate {
            lost: lost.clone(),
            policy: pool.policy().cloned(),
            is_paused: pool.lacks_permission || log.paused_until(now).is_some(),
        };
        candidates.extend(of_run.filter(|lost| !lost.is_open() || pool.context.policy.is_some()).map(candidate));
    }
    candidates
}

fn settle(manager: &Manager, verdicts: Vec<(RunnerName, Verdict)>) {
    for (runner, verdict) in verdicts {
        if let Verdict::Declined(why) = verdict {
            tracing::info!(%runner, "a lost job is not re-run, because {}", why.explain());
        }
        let Some(pool) = runner.pool_id() else { continue };
        manager.losses.change(&pool, |pool| {
            pool.log.iter_mut().for_each(|log| log.settle(&runner, verdict.clone(), manager.clock.wall()));
        });
    }
}

fn decline(manager: &Manager, runners: impl IntoIterator<Item = RunnerName>, why: Decline) {
    settle(manager, runners.into_iter().map(|runner| (runner, Verdict::Declined(why))).collect());
}

fn conclude(manager: &Manager, key: &RunKey, timer: &mut RunTimer, look: Look, outcome: Outcome) {
    let now = manager.clock.now();
    let (gives_up, refused_pool) = match outcome {
        Outcome::NotYet => return timer.looked(look, now),
        Outcome::Asked => return timer.asked(now),
        Outcome::Unsettled => (timer.failed(Look::Run, true, None, now), None),
        Outcome::Failed(error, pool) => {
            tracing::warn!(repository = %key.1, run_id = key.2.0, "a re-run is delayed: {error}");
            (timer.failed(look, error.is_refusal(), error.retry_at(), now), pool)
        }
    };
    if gives_up {
        let runners = candidates(manager, key).into_iter().map(|candidate| candidate.lost.runner);
        let why = if refused_pool.is_some() { Decline::NotPermitted } else { Decline::Refused };
        decline(manager, runners.filter(|runner| refused_pool.is_none() || runner.pool_id() == refused_pool), why);
        *timer = RunTimer::new(true, now);
    }
}

struct RunCall<'a> {
    manager: &'a Manager,
    key: RunKey,
    github: ScopeClient,
}

impl RunCall<'_> {
    async fn look(&self, look: Look, last: &mut Option<CachedRun>) -> Result<Outcome, github::Error> {
        let Self { manager, key: key @ (_, repository, id), github } = self;
        if look == Look::Jobs {
            let jobs = github.attempts(repository, *id).await?;
            settle(manager, losses::check_steps(&jobs, &candidates(manager, key)));
            return Ok(Outcome::NotYet);
        }
        let CachedRun { run, .. } = last.insert(github.run(repository, *id, last.clone()).await?);
        let is_named =
            |candidate: &Candidate| candidate.policy.iter().all(|own| own.names(repository, Some(&run.file)));
        let (named, unnamed): (Vec<_>, Vec<_>) = candidates(manager, key)
            .into_iter()
            .filter(|own| own.lost.state == RerunState::Pending)
            .partition(is_named);
        decline(manager, unnamed.into_iter().map(|candidate| candidate.lost.runner), Decline::WorkflowNotNamed);
        if !run.has_ended || named.is_empty() {
            return Ok(Outcome::NotYet);
        }

        let jobs = github.attempts(repository, *id).await?;
        if jobs.iter().map(|job| job.attempt).max() != Some(run.attempt)
            || jobs.iter().any(|job| job.attempt == run.attempt && job.result.is_none())
        {
            return Ok(Outcome::Unsettled);
        }
        let own_pools = manager.losses.lock().keys().cloned().collect();
        let plan = losses::plan(run, &jobs, &candidates(manager, key), &own_pools);
        settle(manager, plan.verdicts);
        let Some(request) = plan.request else { return Ok(Outcome::NotYet) };
        if github.is_superseded(repository, run).await? {
            decline(manager, request.open, Decline::Superseded);
            return Ok(Outcome::NotYet);
        }
        self.ask(run, request).await
    }

    async fn ask(&self, run: &Run, request: Request) -> Result<Outcome, github::Error> {
        let Self { manager, key: (_, repository, id), .. } = self;
        let pools = BTreeSet::from_iter(request.open.iter().filter_map(RunnerName::pool_id));
        let client = |pool: &PoolId| manager.losses.lock().get(pool)?.context.github.clone();
        let github = request.on_behalf_of.pool_id().as_ref().and_then(client).unwrap_or_else(|| self.github.clone());
        let before = self.note(&request.open, |_| Some(run.attempt + 1));
        self.until_stored(&pools).await;

        let answer = github.rerun(repository, *id, request.target).await;
        let may_have_started = answer
            .as_ref()
            .map_or_else(github::Error::may_have_happened, |answer| matches!(answer, RerunAnswer::Started));
        if may_have_started {
            // An idle scale set has been seen not to count a re-run's jobs until a runner connected.
            pools.iter().for_each(|pool| manager.losses.change(pool, |pool| pool.needs_runner = true));
        } else {
            self.note(&request.open, |runner| before.get(runner).copied().flatten());
        }
        let set_refusal = |refusal: Option<Diagnostic>| {
            let change = |pool: &mut PoolLosses| pool.refusal = refusal.map(|it| (it, manager.clock.now()));
            request.on_behalf_of.pool_id().into_iter().for_each(|pool| manager.losses.change(&pool, change.clone()));
        };
        Ok(match answer {
            Ok(RerunAnswer::Started) => {
                tracing::info!(%repository, run_id = id.0, attempt = run.attempt + 1, "GitHub is re-running a lost job");
                set_refusal(None);
                settle(manager, request.verdicts);
                Outcome::Asked
            }
            Ok(RerunAnswer::Outdated) => Outcome::Unsettled,
            Ok(RerunAnswer::TooOld) => {
                decline(manager, request.open, Decline::TooOld);
                Outcome::NotYet
            }
            Ok(RerunAnswer::Impossible(error)) => {
                tracing::warn!(%repository, run_id = id.0, "{}", error.diagnostic().message);
                decline(manager, request.open, Decline::Refused);
                Outcome::NotYet
            }
            Ok(RerunAnswer::NotPermitted(error)) => {
                let message =
                    format!("GitHub refuses the pool's re-runs in {repository}: {}", error.diagnostic().message);
                set_refusal(Some(Diagnostic::new(Reason::RerunsNotPermitted, message, GRANT_PERMISSION)));
                Outcome::Failed(error, request.on_behalf_of.pool_id())
            }
            Err(_) if may_have_started => Outcome::Asked,
            Err(error) => return Err(error),
        })
    }

    /// Sets each entry's `asked_for`, and returns what it was.
    fn note(
        &self,
        runners: &[RunnerName],
        attempt: impl Fn(&RunnerName) -> Option<u32>,
    ) -> BTreeMap<RunnerName, Option<u32>> {
        let mut before = BTreeMap::new();
        for (runner, pool) in runners.iter().filter_map(|runner| Some(runner).zip(runner.pool_id())) {
            let mut replace = |lost: &mut LostJob| {
                before.insert(runner.clone(), std::mem::replace(&mut lost.asked_for, attempt(runner)));
            };
            self.manager
                .losses
                .change(&pool, |pool| pool.log.iter_mut().for_each(|log| log.change(runner, &mut replace)));
        }
        before
    }

    async fn until_stored(&self, pools: &BTreeSet<PoolId>) {
        let generations = |read: fn(&PoolLosses) -> u64| {
            let all = self.manager.losses.lock();
            Vec::from_iter(pools.iter().map(|pool| all.get(pool).map_or(u64::MAX, read)))
        };
        let wanted = generations(|pool| pool.log.as_ref().map_or(0, |log| log.generation()));
        let stored = async {
            while generations(|pool| pool.stored_generation).iter().zip(&wanted).any(|(stored, wanted)| stored < wanted)
            {
                tokio::time::sleep(NOTE_TIMEOUT / 30).await;
            }
        };
        tokio::time::timeout(NOTE_TIMEOUT, stored).await.ok();
    }
}

async fn check_permission(manager: &Manager, id: PoolId, github: ScopeClient) -> Finished {
    let (answer, now) = (github.may_rerun().await, manager.clock.now());
    manager.losses.change(&id, |pool| {
        pool.lacks_permission = answer.as_ref().map_or(pool.lacks_permission, |may| *may == Some(false));
        // An App that has the permission may still lack a repository, so a refusal outlasts this check.
        pool.refusal.take_if(|(_, at)| elapsed(*at, now) >= REFUSAL_SHOWN_FOR);
    });
    let is_settled = matches!(answer, Ok(Some(true) | None));
    Finished::Permission(id, if is_settled { PERMISSION_INTERVAL } else { MISSING_PERMISSION_INTERVAL })
}
