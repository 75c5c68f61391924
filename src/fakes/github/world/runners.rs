//! Registrations, and the processes that connect to them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::timers::TimerSlot;
use super::{Timer, World, fingerprint};
use crate::fakes::github::scope::Scope;
use crate::fakes::github::stats::push_bounded;
use crate::fakes::github::{Delay, Group, Interruption, KilledJob, RunnerStatus};
use crate::model::later;

const OFFLINE_TTL: Duration = Duration::from_hours(24);

pub enum Instruction {
    /// The job's duration, or `None` if it runs until a test finishes it.
    Work(Option<Duration>),
    Exit,
}

pub enum Connection {
    Made,
    Unreachable,
    NotRegistered,
    Conflict,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DisconnectReason {
    /// The runner failed by itself, because of its `RunnerBehavior`.
    Died,
    /// The runner was stopped from outside.
    Killed,
    /// The same, by a SIGTERM that it had time to report.
    Signalled,
}

pub struct Runner {
    pub id: u64,
    pub name: String,
    pub scope: Scope,
    pub group: u64,
    pub scale_set: Option<u64>,
    pub labels: Vec<String>,
    pub created: Timestamp,
    pub online: bool,
    pub has_connected: bool,
    pub job: Option<u64>,
    pub timer: TimerSlot,
    process: Option<mpsc::Sender<Instruction>>,
}

impl Runner {
    pub(super) fn instruct(&self, instruction: Instruction) {
        if let Some(process) = &self.process {
            // A process that has gone needs no instructions.
            let _ = process.try_send(instruction);
        }
    }
}

#[derive(Default)]
pub struct Runners {
    pub all: BTreeMap<u64, Runner>,
    /// Runners whose process or job has outlived the registration. No API shows them.
    deregistered: BTreeMap<u64, Runner>,
    pub idle_plain: BTreeSet<u64>,
    by_scope: BTreeMap<Scope, Registry>,
    names_seen: RecentValues,
    configs_seen: RecentValues,
}

#[derive(Default)]
struct Registry {
    ids: BTreeSet<u64>,
    names: BTreeMap<String, u64>,
}

impl Runners {
    /// The scope's runners, oldest first, or only the one called `name`.
    pub fn of(&self, scope: &Scope, name: Option<&str>) -> Vec<&Runner> {
        let Some(registry) = self.by_scope.get(scope) else { return Vec::new() };
        match name {
            Some(name) => registry.names.get(name).and_then(|id| self.all.get(id)).into_iter().collect(),
            None => registry.ids.iter().filter_map(|id| self.all.get(id)).collect(),
        }
    }

    pub fn get(&self, scope: &Scope, id: u64) -> Option<&Runner> {
        self.all.get(&id).filter(|runner| runner.scope == *scope)
    }

    /// The runner, whether or not it is still registered.
    pub fn running(&mut self, id: u64) -> Option<&mut Runner> {
        self.all.get_mut(&id).or_else(|| self.deregistered.get_mut(&id))
    }
}

/// Remembers at least the last 400,000 values.
#[derive(Default)]
struct RecentValues {
    recent: HashSet<u64>,
    older: HashSet<u64>,
}

impl RecentValues {
    fn seen_before(&mut self, value: u64) -> bool {
        if self.recent.len() >= 400_000 {
            self.older = std::mem::take(&mut self.recent);
        }
        !self.recent.insert(value) || self.older.contains(&value)
    }
}

impl World {
    /// Returns the runner's id and JIT config, unless the name is taken.
    pub fn register(
        &mut self,
        scope: Scope,
        name: &str,
        scale_set: Option<u64>,
        labels: Vec<String>,
    ) -> Option<(u64, String)> {
        if !self.runners.of(&scope, Some(name)).is_empty() {
            return None;
        }
        let id = self.next_id();
        let registry = self.runners.by_scope.entry(scope.clone()).or_default();
        registry.ids.insert(id);
        registry.names.insert(name.into(), id);
        self.stats.registrations_made += 1;
        if self.runners.names_seen.seen_before(fingerprint(name)) {
            push_bounded(&mut self.stats.names_registered_twice, name.into());
        }
        let mut group = Group::DEFAULT_ID;
        if let Some(set) = scale_set.and_then(|set| self.scale_sets.get_mut(&set)) {
            set.runners.insert(id);
            group = set.group;
        }
        let runner = Runner {
            id,
            name: name.into(),
            scope,
            group,
            scale_set,
            labels,
            created: self.now,
            online: false,
            has_connected: false,
            job: None,
            timer: self.timers.add(later(self.now, OFFLINE_TTL), Timer::RunnerExpires(id)),
            process: None,
        };
        self.runners.all.insert(id, runner);
        self.log(format_args!("runner {name} is registered"));

        let files = json!({
            ".runner": BASE64.encode(json!({"AgentId": id, "AgentName": name}).to_string()),
            ".credentials": BASE64.encode(r#"{"Scheme":"OAuth"}"#),
            ".credentials_rsaparams": BASE64.encode(self.random.u128(..).to_le_bytes()),
        });
        Some((id, BASE64.encode(files.to_string())))
    }

    /// The id and name of the runner that a JIT config was generated for.
    pub fn read_config(config: &str) -> Option<(u64, String)> {
        let read = |text: &str| serde_json::from_slice::<Value>(&BASE64.decode(text).ok()?).ok();
        let runner = read(read(config)?[".runner"].as_str()?)?;
        Some((runner["AgentId"].as_u64()?, runner["AgentName"].as_str()?.into()))
    }

    /// Notes that a process has started with this JIT config, so that reuse is detected.
    pub fn use_config(&mut self, config: &str) -> Option<u64> {
        let (id, name) = Self::read_config(config)?;
        if self.runners.configs_seen.seen_before(id) {
            push_bounded(&mut self.stats.configs_used_twice, name);
        }
        Some(id)
    }

    pub fn connect(&mut self, id: u64, process: Option<mpsc::Sender<Instruction>>, takes_jobs: bool) -> Connection {
        if self.settings.outage {
            return Connection::Unreachable;
        }
        let Some(runner) = self.runners.all.get_mut(&id) else { return Connection::NotRegistered };
        if runner.has_connected {
            return Connection::Conflict;
        }
        (runner.online, runner.has_connected, runner.process) = (true, true, process);
        self.timers.cancel(&mut runner.timer);
        self.log(format_args!("runner {} is online", self.runners.all[&id].name));
        if takes_jobs {
            self.find_job_for(id);
        }
        Connection::Made
    }

    pub fn disconnect(&mut self, id: u64, reason: DisconnectReason) {
        self.stop_idling(id);
        let Some(runner) = self.runners.running(id).filter(|runner| runner.online) else { return };
        (runner.online, runner.process) = (false, None);
        self.timers.set(&mut runner.timer, later(self.now, OFFLINE_TTL), Timer::RunnerExpires(id));
        let name = runner.name.clone();
        let Some(job) = runner.job.and_then(|job| self.jobs.all.get_mut(&job)) else {
            return self.log(format_args!("runner {name} is offline"));
        };
        let id = job.status.id;
        let (interruption, hold) = match reason {
            DisconnectReason::Signalled => (Interruption::Signalled, self.settings.signal_report_time),
            _ => (Interruption::Vanished, self.settings.dead_runner_hold),
        };
        job.status.interruption = Some(interruption);
        self.timers.set(&mut job.timer, later(self.now, hold), Timer::JobIsGivenUp(id));
        match reason {
            DisconnectReason::Died => {
                self.log(format_args!("runner {name} died in job {id}"));
                self.stats.jobs_lost += 1;
            }
            DisconnectReason::Killed | DisconnectReason::Signalled => {
                self.stats.jobs_signalled += u64::from(reason == DisconnectReason::Signalled);
                self.log(format_args!("runner {name} was killed in job {id}"));
                push_bounded(&mut self.stats.killed_jobs, KilledJob { job: id, runner: name, at: self.now });
            }
        }
    }

    fn stop_idling(&mut self, id: u64) {
        self.runners.idle_plain.remove(&id);
        if let Some(set) = self.runners.all.get(&id).and_then(|runner| self.scale_sets.get_mut(&runner.scale_set?)) {
            set.idle.remove(&id);
        }
    }

    /// Whether the API lists the runner as busy, and so refuses to delete it.
    pub fn reads_busy(&self, runner: &Runner) -> bool {
        runner.job.is_some() && !self.settings.busy_reads_false
    }

    /// The status that the API lists, as the number and the word of `TaskAgentStatus`.
    pub fn listed_status(&self, runner: &Runner) -> (u8, &'static str) {
        if !runner.online || self.settings.online_reads_offline {
            (1, "offline")
        } else if self.settings.status_reads_busy && self.reads_busy(runner) {
            (3, "busy")
        } else {
            (2, "online")
        }
    }

    /// Deletes a registration at a client's request. A job goes on, and an idle process takes a while to find out.
    pub fn deregister(&mut self, id: u64) {
        let Some(runner) = self.unlist(id) else { return };
        let (idle, online) = (runner.job.is_none(), runner.online);
        self.runners.deregistered.insert(id, runner);
        if !idle || (online && self.settings.idle_runner_outlives_registration) {
            return;
        }
        match self.settings.deregistered_exit_delay {
            Delay::NONE => self.remove(id),
            delay => _ = self.timers.add(later(self.now, delay.draw(&mut self.random)), Timer::RunnerExpires(id)),
        }
    }

    /// Removes the registration if it is still there, and tells the process to exit.
    pub fn remove(&mut self, id: u64) {
        if let Some(mut runner) = self.unlist(id).or_else(|| self.runners.deregistered.remove(&id)) {
            runner.instruct(Instruction::Exit);
            self.timers.cancel(&mut runner.timer);
        }
    }

    fn unlist(&mut self, id: u64) -> Option<Runner> {
        self.stop_idling(id);
        let runner = self.runners.all.remove(&id)?;
        if let Some(registry) = self.runners.by_scope.get_mut(&runner.scope) {
            registry.ids.remove(&id);
            registry.names.remove(&runner.name);
        }
        if let Some(set) = runner.scale_set.and_then(|set| self.scale_sets.get_mut(&set)) {
            set.runners.remove(&id);
        }
        self.log(format_args!("runner {} is no longer registered", runner.name));
        Some(runner)
    }

    pub fn remove_unnoticed(&mut self, id: u64) {
        if let Some(runner) = self.runners.all.get_mut(&id) {
            runner.process = None;
        }
        self.remove(id);
    }

    pub fn runner_named(&self, name: &str) -> Option<&Runner> {
        self.runners.by_scope.values().find_map(|registry| self.runners.all.get(registry.names.get(name)?))
    }

    pub fn deregistered_worker_named(&self, name: &str) -> Option<&Runner> {
        self.runners.deregistered.values().find(|runner| runner.name == name && runner.online && runner.job.is_some())
    }

    pub fn runner_status(&self, runner: &Runner) -> RunnerStatus {
        RunnerStatus {
            id: runner.id,
            name: runner.name.clone(),
            scale_set: runner.scale_set.and_then(|set| Some(self.scale_sets.get(&set)?.name.clone())),
            registered: self.runners.all.contains_key(&runner.id),
            online: runner.online,
            job: runner.job,
        }
    }
}
