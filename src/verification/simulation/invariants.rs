//! Judges the promises from what GitHub and the cluster hold. It believes nothing that the controller says.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Site,
    site::{CONTROLLER, NAMESPACE},
    trace::Trace,
};
use crate::{
    cluster::pod::POOL_LABEL,
    fakes::{
        cluster::{Cluster, Resource, Verb, Write},
        github::{GitHub, JobState, JobStatus},
    },
    model::{RepairKind, elapsed},
};

/// The runner group leaves it out, so its jobs can never run.
pub const BARRED_REPOSITORY: &str = "acme/secret";
const PROMISED_WAIT: Duration = Duration::from_secs(60);
/// Demand that a fresh runner has refuted waits for its probe.
const SET_ASIDE_WAIT: Duration = Duration::from_mins(5);

pub type Watcher = dyn Fn(&Write) + Send + Sync;

#[derive(Clone, Debug)]
pub struct Violation {
    pub promise: &'static str,
    /// A runner's name or a job's id, to pick its lines from the trace.
    pub subject: String,
    pub detail: String,
}

#[derive(Clone, Default)]
pub struct Referee(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    violation: Option<Violation>,
    /// Since when each reported job has had room and no pod, and whether it may have been set aside.
    unserved: BTreeMap<u64, (Timestamp, bool)>,
    longest_wait: Duration,
}

impl Referee {
    pub fn violation(&self) -> Option<Violation> {
        self.0.lock().unwrap().violation.clone()
    }

    /// The longest that a job has had room and no pod while the weather was calm.
    pub fn longest_wait(&self) -> Duration {
        self.0.lock().unwrap().longest_wait
    }

    pub fn report(&self, promise: &'static str, subject: impl ToString, detail: String) {
        self.0.lock().unwrap().violation.get_or_insert(Violation { promise, subject: subject.to_string(), detail });
    }

    /// Checks each of the controller's writes as it happens, for as long as the result is kept.
    pub fn watch(&self, cluster: &Cluster, github: &GitHub, trace: &Trace) -> Arc<Watcher> {
        let (referee, reader, github, trace) = (self.clone(), cluster.clone(), github.clone(), trace.clone());
        let maxima = Mutex::new(BTreeMap::<String, u64>::new());
        let watcher: Arc<Watcher> =
            Arc::new(move |write| match (write.resource, write.verb, &write.before, &write.after) {
                (Resource::RunnerPools, _, _, Some(pool)) => {
                    // The controller may not have seen an edit yet, so the highest maximum so far is the one that binds.
                    let mut maxima = maxima.lock().unwrap();
                    let most = maxima.entry(name(pool).into()).or_default();
                    *most = pool["spec"]["maxRunners"].as_u64().unwrap_or(100).max(*most);
                }
                (Resource::Pods, Verb::Create, _, Some(pod)) if write.actor == CONTROLLER => {
                    let pool = pool_of(pod);
                    let live = reader
                        .list(Resource::Pods)
                        .iter()
                        .filter(|pod| pool_of(pod) == pool && is_live(pod) && !is_lost(pod))
                        .count();
                    let most = maxima.lock().unwrap().get(pool).copied().unwrap_or_default();
                    if live as u64 > most {
                        referee.report(
                            "never over the maximum",
                            name(pod),
                            format!("{pool} has {live} live pods, and allows {most}"),
                        );
                    }
                }
                (Resource::Pods, Verb::Delete, Some(pod), _) => {
                    referee.pod_deleted(write, pod, &reader, &github, &trace)
                }
                _ => {}
            });
        let weak = Arc::downgrade(&watcher);
        cluster.observe(move |write| weak.upgrade().into_iter().for_each(|watcher| watcher(write)));
        watcher
    }

    fn pod_deleted(&self, write: &Write, pod: &Value, cluster: &Cluster, github: &GitHub, trace: &Trace) {
        let name = name(pod);
        if write.actor != CONTROLLER && write.actor != crate::fakes::cluster::GARBAGE_COLLECTOR {
            return;
        }
        trace.note("cluster", format!("{} deletes pod {name}", write.actor));
        // Deleting a runner that could be handed a job this instant is as wrong as deleting one that has it.
        let has_credential =
            runner_state(pod)["running"].is_object() || cluster.get(Resource::Secrets, NAMESPACE, name).is_some();
        if let Some(runner) = github.runner(name).filter(|_| is_live(pod) && has_credential) {
            let detail = format!("its pod was deleted while GitHub had it registered, with job {:?}", runner.job);
            self.report("no job killed", name, detail);
        }
    }

    /// `calm` is since when no fault has been in force.
    pub fn check(&self, github: &GitHub, sites: &[Site], calm: Option<Timestamp>, now: Timestamp) {
        let ledger = github.ledger();
        if let Some(name) = ledger.names_registered_twice.first().or(ledger.configs_used_twice.first()) {
            self.report("used once", name, "a name or a credential was used twice".into());
        }
        let before = std::mem::take(&mut self.0.lock().unwrap().unserved);
        if calm.is_none_or(|since| now < since) {
            return;
        }
        for (job, may_be_set_aside) in unserved(github, sites) {
            // A job that GitHub announces after a longer, allowed wait has the promised time from then.
            let earlier = before.get(&job.id).filter(|(_, was_excused)| may_be_set_aside || !was_excused);
            let since = earlier.map_or(now, |(since, _)| *since);
            let waited = elapsed(since, now);
            let mut notes = self.0.lock().unwrap();
            notes.unserved.insert(job.id, (since, may_be_set_aside));
            if !may_be_set_aside {
                notes.longest_wait = notes.longest_wait.max(waited);
            }
            drop(notes);
            if waited > PROMISED_WAIT + if may_be_set_aside { SET_ASIDE_WAIT } else { Duration::ZERO } {
                self.report("no job stranded", job.id, format!("it has had room and no pod for {waited:?}: {job:?}"));
            }
        }
    }
}

struct Supply {
    scale_set: String,
    labels: Vec<String>,
    free_pods: usize,
    has_room: bool,
    has_refuted: bool,
}

/// The reported jobs that have no pod although there is room, each with whether it may have been set aside.
fn unserved(github: &GitHub, sites: &[Site]) -> Vec<(JobStatus, bool)> {
    let mut waiting: Vec<_> = github
        .waiting_jobs()
        .into_iter()
        .filter(|job| job.reported_at().is_some() && job.repository != BARRED_REPOSITORY)
        .collect();
    if waiting.is_empty() {
        return Vec::new();
    }
    let mut pools: Vec<_> = sites.iter().flat_map(|site| supplies(github, site)).collect();
    waiting.sort_by_key(|job| (job.state != JobState::Assigned, job.reported_at()));
    let judge = |job: JobStatus| {
        let serves = |pool: &Supply| match (&job.scale_set, job.state) {
            (Some(assigned), JobState::Assigned) => pool.scale_set == *assigned,
            _ => job.labels.iter().all(|label| pool.labels.iter().any(|own| own.eq_ignore_ascii_case(label))),
        };
        if let Some(pool) = pools.iter_mut().find(|pool| serves(pool) && pool.free_pods > 0) {
            pool.free_pods -= 1;
            return None;
        }
        // With several clusters, a job that only a webhook shows waits for a probe too.
        let unannounced = job.reported_by_scale_set.is_none() || job.state != JobState::Assigned;
        let may_be_set_aside =
            unannounced && (sites.len() > 1 || pools.iter().any(|pool| serves(pool) && pool.has_refuted));
        pools.iter().any(|pool| serves(pool) && pool.has_room).then_some((job, may_be_set_aside))
    };
    waiting.into_iter().filter_map(judge).collect()
}

fn supplies(github: &GitHub, site: &Site) -> Vec<Supply> {
    let pods = site.cluster.list(Resource::Pods);
    let supply = |pool: &Arc<Value>| {
        let pool_name = name(pool);
        let scale_set =
            site.options.cluster.as_ref().map_or(pool_name.to_owned(), |cluster| format!("{pool_name}-{cluster}"));
        let live: Vec<_> = pods.iter().filter(|pod| pool_of(pod) == pool_name && is_live(pod)).collect();
        let extra = pool["spec"]["labels"].as_array().into_iter().flatten().filter_map(Value::as_str);
        Supply {
            scale_set,
            labels: extra.chain([pool_name]).map(Into::into).collect(),
            free_pods: live
                .iter()
                .filter(|pod| github.runner(name(pod)).is_none_or(|runner| runner.job.is_none()))
                .count(),
            has_room: (live.len() as u64) < pool["spec"]["maxRunners"].as_u64().unwrap_or(100),
            has_refuted: site.repairs(pool_name, RepairKind::JobRefuted) > 0,
        }
    };
    site.cluster.list(Resource::RunnerPools).iter().map(supply).collect()
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn pool_of(pod: &Value) -> &str {
    pod["metadata"]["labels"][POOL_LABEL].as_str().unwrap_or_default()
}

fn runner_state(pod: &Value) -> &Value {
    let mut containers = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
    containers.find(|container| container["name"] == "runner").map_or(&Value::Null, |runner| &runner["state"])
}

fn is_live(pod: &Value) -> bool {
    let has_ended = runner_state(pod)["terminated"].is_object() || pod["status"]["phase"] == "Failed";
    !has_ended && pod["metadata"]["deletionTimestamp"].is_null()
}

fn is_lost(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    runner_state(pod)["running"].is_object()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "False")
}
