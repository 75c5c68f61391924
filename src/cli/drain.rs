//! `startline drain`. It needs only the Kubernetes API: the annotation asks, and the status and the pods answer.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use ::kube::{ResourceExt, api::DynamicObject};
use tokio::time::{Instant, sleep};

use super::kube;
use crate::{
    cluster::{Cluster, Error, ListedPod},
    crd::is_drained,
    model::{Diagnostic, PodStage, PoolKey, Reason, RunnerName, text::count},
    poller::ORPHAN_SESSION_TTL,
};

const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// A poll that offered capacity is held for up to two seconds more, and the status shows its jobs two seconds later.
const QUIET: Duration = Duration::from_secs(5);
/// Longer than a failover takes.
const CONFIRMATION_PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline drain startline-runners/linux --wait
  startline drain -n startline-runners --undo")]
pub(super) struct Args {
    /// The pool [default: every pool in the namespace]
    #[arg(value_name = "[NAMESPACE/]POOL")]
    pool: Option<String>,

    /// Show the jobs that remain, and end when they have finished
    #[arg(long, conflicts_with = "undo")]
    wait: bool,

    /// Take jobs again
    #[arg(long)]
    undo: bool,

    #[command(flatten)]
    kube: kube::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (cluster, namespace) = args.kube.connect().await?;
    let (namespace, name) = match args.pool.as_deref().and_then(|pool| pool.split_once('/')) {
        Some((namespace, name)) => (kube::namespace(namespace).map_err(anyhow::Error::msg)?, Some(name)),
        None => (namespace, args.pool.as_deref()),
    };
    let listed = cluster.list_pools(&namespace).await.map_err(|error| error.for_user("list pools"))?;
    let pools = choose(&listed.unwrap_or_default(), &namespace, name)?;
    for pool in &pools {
        let key = PoolKey::new(&namespace, pool);
        cluster.set_drained(&key, !args.undo).await.map_err(|error| error.for_user(&format!("annotate {key}")))?;
        let state = if args.undo { "takes jobs again" } else { "is drained: it takes no new jobs" };
        writeln!(io::stdout(), "{key} {state}")?;
    }
    if args.wait {
        wait(&cluster, &namespace, &pools).await?;
    }
    Ok(ExitCode::SUCCESS)
}

fn choose(pools: &[DynamicObject], namespace: &str, name: Option<&str>) -> Result<BTreeSet<String>, Diagnostic> {
    let names: BTreeSet<_> = pools.iter().map(ResourceExt::name_any).collect();
    let (message, fix) = match name {
        _ if names.is_empty() => (
            format!("the namespace {namespace} has no pools"),
            "choose another with -n; `kubectl get runnerpools -A` lists them all".into(),
        ),
        None => return Ok(names),
        Some(name) if names.contains(name) => return Ok([name.into()].into()),
        Some(name) => (
            format!("the namespace {namespace} has no pool named {name:?}"),
            format!("name one of: {}", Vec::from_iter(names).join(", ")),
        ),
    };
    Err(Diagnostic::new(Reason::Unknown, message, fix))
}

/// Every runner is waited for, since one that is not marked busy may have just taken a job.
async fn wait(cluster: &Cluster, namespace: &str, names: &BTreeSet<String>) -> anyhow::Result<()> {
    let (started, mut shown) = (Instant::now(), BTreeMap::new());
    let (mut quiet_since, mut last_error, mut warned) = (None, None, false);
    let (mut standby_since, mut shown_assigned) = (None, 0);
    loop {
        match look(cluster, namespace, names).await {
            Ok((pools, runners)) => {
                if let Some(pool) = pools.iter().find(|pool| !is_drained(pool)) {
                    let message = format!("someone has undone the drain of {}", pool.name_any());
                    return Err(Diagnostic::new(Reason::Unknown, message, "drain it again").into());
                }
                let confirmed = pools.iter().all(has_confirmed);
                if !confirmed && !warned && started.elapsed() >= CONFIRMATION_PATIENCE {
                    warned = true;
                    writeln!(io::stderr(), "no controller has confirmed the drain; idle runners stay until one runs")?;
                }
                show_changes(&shown, &runners)?;
                let assigned: u64 = pools.iter().map(assigned_jobs).sum();
                if runners.is_empty() && assigned > 0 && std::mem::replace(&mut shown_assigned, assigned) != assigned {
                    writeln!(io::stdout(), "assigned jobs with no runner yet: {assigned}")?;
                }
                // The session may be a dead controller's, with jobs assigned that nobody has heard of.
                let stands_by = pools.iter().any(|pool| has_reason(pool, Reason::Standby));
                if stands_by && standby_since.is_none() {
                    writeln!(io::stdout(), "another process holds a session; waiting in case it has died")?;
                }
                standby_since = stands_by.then(|| standby_since.unwrap_or_else(Instant::now));
                let in_doubt = standby_since.is_some_and(|since| since.elapsed() < ORPHAN_SESSION_TTL);
                let is_quiet = runners.is_empty() && assigned == 0 && !in_doubt && (confirmed || warned);
                quiet_since = is_quiet.then(|| quiet_since.unwrap_or_else(Instant::now));
                (shown, last_error) = (runners, None);
            }
            Err(error) if matches!(error.code(), Some(401 | 403)) => return Err(error.for_user("list runners").into()),
            Err(error) => {
                if last_error.as_ref() != Some(&error) {
                    writeln!(io::stderr(), "{error}; trying again")?;
                }
                (quiet_since, last_error) = (None, Some(error));
            }
        }
        if quiet_since.is_some_and(|since| since.elapsed() >= QUIET) {
            return Ok(writeln!(io::stdout(), "no job is left")?);
        }
        sleep(LOOK_PERIOD).await;
    }
}

/// Each live runner, with its job if it has one.
type Runners = BTreeMap<RunnerName, Option<String>>;

async fn look(
    cluster: &Cluster,
    namespace: &str,
    names: &BTreeSet<String>,
) -> Result<(Vec<DynamicObject>, Runners), Error> {
    let mut pools = cluster.list_pools(namespace).await?.unwrap_or_default();
    pools.retain(|pool| names.contains(&pool.name_any()));
    // A pod on a lost node stays terminating for ever.
    let is_live = |ListedPod { facts, .. }: &ListedPod| {
        let is_lost = facts.unreachable && facts.deletion_deadline.is_some();
        !is_lost && !matches!(facts.stage, PodStage::Exited(_))
    };
    let pods = cluster.list_runner_pods(namespace).await?.into_iter();
    let runners = pods.filter(|pod| names.contains(&pod.pool) && is_live(pod)).map(|pod| (pod.facts.name, pod.job));
    Ok((pools, runners.collect()))
}

/// A pool that is invalid, in conflict or standing by says that instead, and takes no jobs either.
fn has_confirmed(pool: &DynamicObject) -> bool {
    let closed = [Reason::PoolDrained, Reason::InvalidPool, Reason::PoolConflict, Reason::Standby];
    closed.into_iter().any(|reason| has_reason(pool, reason))
}

/// Under any other reason, `waiting` also counts jobs that will never come to this pool.
fn assigned_jobs(pool: &DynamicObject) -> u64 {
    pool.data["status"]["waiting"].as_u64().filter(|_| has_reason(pool, Reason::PoolDrained)).unwrap_or(0)
}

fn has_reason(pool: &DynamicObject, reason: Reason) -> bool {
    let mut conditions = pool.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["reason"] == reason.to_string())
}

fn show_changes(before: &Runners, now: &Runners) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for (word, these, others) in [("finished", before, now), ("running", now, before)] {
        for (runner, job) in these {
            if let Some(job) = job.as_ref().filter(|_| others.get(runner).is_none_or(Option::is_none)) {
                writeln!(out, "  {word:<8}  {job}, on {runner}")?;
            }
        }
    }
    let tally = |runners: &Runners| (runners.values().flatten().count(), runners.len());
    match tally(now) {
        same if same == tally(before) => Ok(()),
        (_, 0) => Ok(()),
        (jobs, all) if jobs == all => writeln!(out, "waiting for {}", count(jobs, "job")),
        (jobs, all) => writeln!(out, "waiting for {} and {}", count(jobs, "job"), count(all - jobs, "other runner")),
    }
}
