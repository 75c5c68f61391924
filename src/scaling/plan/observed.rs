//! What one pool has seen. All of it can be rebuilt from GitHub, the pods and the pool's record.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    action::Ending,
    backoff::{Backoff, Stage},
    event::Event,
    pace::Pace,
    runner::{Listed, Pod, Runner, Secret, Status},
    runners::Runners,
};
use crate::{
    model::{
        Assignment, Batch, Change, Diagnostic, PodFacts, PodStage, PoolId, Reason, Repair, RunnerList, RunnerName,
        ScaleSetId, SessionEvent, elapsed,
    },
    scaling::demand::{Level, Tally},
};

/// How long a container may run without connecting while jobs wait. The stock one waits two minutes for Docker.
pub(super) const BOOT_PATIENCE: Duration = Duration::from_mins(3);

#[derive(Debug)]
pub struct Observed {
    pub(super) record: PoolId,
    pub(super) runners: Runners,
    pub(super) tally: Tally,
    /// Known once this process has held the session. Nothing is launched without it.
    pub(super) scale_set: Option<ScaleSetId>,
    pub(super) session: Session,
    pub(super) last_poll: Option<Timestamp>,
    pub(super) dropped_labels: Vec<String>,
    /// Since when GitHub has been free to assign jobs: polled, and not told that we are blocked.
    pub(super) offering_since: Option<Timestamp>,
    pub(super) revision: Option<Arc<str>>,
    /// The runner version that GitHub last listed for this revision.
    pub(super) version: Option<Arc<str>>,
    pub(super) backoff: Option<Backoff>,
    pub(super) pace: Pace,
    /// Available runners beyond what is wanted.
    pub(super) surplus: Level,
    /// Jobs that GitHub counts as running and that none of our live runners has.
    pub(super) ghosts: Level,
    /// Starting runners whose demand webhooks have reported ended.
    pub(super) withdrawn: usize,
    /// Doubles with each round of runners that never connect, so that a slow image gets through in the end.
    pub(super) boot_patience: Duration,
    pub(super) slow_boots: Rounds,
    pub(super) early_deaths: Rounds,
    /// Assignments that the board has yet to hear of.
    pub(super) assigned: Vec<Assignment>,
    pub(super) repairs: Vec<Repair>,
    pub(super) failures: BTreeMap<Reason, u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Session {
    Opening,
    Polling,
    Standby,
    Interrupted(Diagnostic),
}

/// Counts how often a mishap has struck the runners that replaced its last victims.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rounds {
    pub count: u32,
    last: Option<Timestamp>,
}

impl Rounds {
    pub fn strike(&mut self, born: Timestamp, now: Timestamp) {
        if self.last.is_none_or(|last| born >= last) {
            *self = Self { count: self.count.saturating_add(1), last: Some(now) };
        }
    }
}

impl Observed {
    pub fn new(record: PoolId) -> Self {
        Self {
            record,
            runners: Runners::default(),
            tally: Tally::default(),
            scale_set: None,
            session: Session::Opening,
            last_poll: None,
            dropped_labels: Vec::new(),
            offering_since: None,
            revision: None,
            version: None,
            backoff: None,
            pace: Pace::default(),
            surplus: Level::default(),
            ghosts: Level::default(),
            withdrawn: 0,
            boot_patience: BOOT_PATIENCE,
            slow_boots: Rounds::default(),
            early_deaths: Rounds::default(),
            assigned: Vec::new(),
            repairs: Vec::new(),
            failures: BTreeMap::new(),
        }
    }

    pub fn scale_set(&self) -> Option<ScaleSetId> {
        self.scale_set
    }

    pub fn last_poll(&self) -> Option<Timestamp> {
        self.last_poll
    }

    pub fn tally(&mut self) -> &mut Tally {
        &mut self.tally
    }

    pub fn take_repairs(&mut self) -> Vec<Repair> {
        std::mem::take(&mut self.repairs)
    }

    /// No pod is left, and no registration that we still mean to delete.
    pub fn is_empty(&self) -> bool {
        self.runners.all().all(|(_, runner)| {
            matches!(runner.pod, Pod::Gone { .. }) && !(runner.registered && runner.ending.is_some())
        })
    }

    /// Nothing will change merely because time passes.
    pub fn is_at_rest(&self) -> bool {
        self.runners.is_empty() && self.backoff.is_none()
    }

    pub fn observe(&mut self, event: Event, now: Timestamp) {
        match event {
            Event::Pod(facts) => self.pod_seen(facts, now),
            Event::PodGone(name) => self.pod_gone(&name, now),
            Event::Pods { asked, pods } => self.pods_listed(asked, pods, now),
            Event::Session(event) => self.session_changed(event, now),
            Event::Audit(asked, listing) => self.audited(asked, listing, now),
            Event::Done(name, outcome) => self.done(&name, outcome, now),
        }
    }

    fn pod_seen(&mut self, facts: PodFacts, now: Timestamp) {
        let runner = self.runners.get_or_insert(&facts.name, || Runner::inherited(&facts, now));
        let (stage_since, unreachable_since) = match &runner.pod {
            Pod::Seen { facts: before, stage_since, unreachable_since } => {
                (Some(*stage_since).filter(|_| is_same_stage(&before.stage, &facts.stage)), *unreachable_since)
            }
            // A create that we had given up on has landed after all.
            Pod::Gone { .. } => {
                (runner.pod_deleted, runner.usage_logged) = (false, false);
                (None, None)
            }
            Pod::Unseen { .. } => (None, None),
        };
        let has_run = match &facts.stage {
            PodStage::Pending(_) => false,
            PodStage::Running => true,
            PodStage::Exited(exit) => exit.code.is_some(),
        };
        if has_run {
            runner.came_up.get_or_insert(now);
            if runner.secret == Secret::Unknown {
                runner.secret = Secret::Made(runner.born);
            }
        }
        let ending = match (&facts.stage, facts.deletion_deadline) {
            (_, Some(_)) => Some(Ending::Deleted),
            (PodStage::Exited(_), None) if facts.disrupted => Some(Ending::Deleted),
            (PodStage::Exited(_), None) => Some(Ending::Exited),
            _ => None,
        };
        if let (Some(why), None) = (ending, &runner.job) {
            runner.ending.get_or_insert((why, now));
        }
        runner.id = runner.id.or(facts.runner_id);
        runner.marked_busy |= facts.marked_busy;
        let unreachable_since = facts.unreachable.then(|| unreachable_since.unwrap_or(now));
        runner.pod = Pod::Seen { facts, stage_since: stage_since.unwrap_or(now), unreachable_since };
    }

    fn pod_gone(&mut self, name: &RunnerName, now: Timestamp) {
        let Some(runner) = self.runners.get_mut(name) else { return };
        if runner.job.is_none() {
            runner.ending.get_or_insert((Ending::Deleted, now));
        }
        // A probe that failed frees only what it took.
        if let (Some(backoff), Some(_)) = (&mut self.backoff, runner.came_up) {
            backoff.pod_freed(now);
        }
        runner.pod = Pod::Gone { at: now, last: runner.last_facts().cloned() };
    }

    fn pods_listed(&mut self, asked: Timestamp, pods: Vec<PodFacts>, now: Timestamp) {
        let listed: std::collections::BTreeSet<_> = pods.iter().map(|facts| &facts.name).collect();
        let should_be_listed = |runner: &Runner| match (&runner.pod, runner.secret) {
            (Pod::Seen { .. }, _) => true,
            (Pod::Unseen { .. }, Secret::Made(made)) => made < asked,
            _ => false,
        };
        let missing = self.runners.all().filter(|(name, runner)| should_be_listed(runner) && !listed.contains(name));
        for name in missing.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.pod_gone(&name, now);
        }
        for facts in pods {
            self.pod_seen(facts, now);
        }
    }

    fn session_changed(&mut self, event: SessionEvent, now: Timestamp) {
        match event {
            SessionEvent::Opened { scale_set, statistics, .. } => {
                if self.scale_set.replace(scale_set).is_some_and(|before| before != scale_set) {
                    self.tally.forget_scale_set();
                    self.runners.all_mut().for_each(|(_, runner)| runner.lost_scale_set = true);
                }
                self.tally.resume(now);
                self.polled(Batch { statistics, changes: Vec::new() }, now);
            }
            SessionEvent::Polled(batch) => self.polled(batch, now),
            SessionEvent::Acquired(keys) => keys.into_iter().for_each(|key| self.tally.presume(key, now)),
            SessionEvent::Resumed => self.session = Session::Polling,
            SessionEvent::LabelsDropped(labels) => self.dropped_labels = labels,
            SessionEvent::Standby => {
                if self.scale_set.take().is_some() {
                    self.tally.stand_by();
                }
                self.session = Session::Standby;
            }
            SessionEvent::Interrupted(diagnostic) => self.session = Session::Interrupted(diagnostic),
        }
    }

    fn polled(&mut self, batch: Batch, now: Timestamp) {
        (self.session, self.last_poll) = (Session::Polling, Some(now));
        self.tally.polled(&batch, now);
        for (assignment, change) in batch.changes {
            let (ended, (name, id)) = match change {
                Change::Assigned => {
                    self.assigned.push(assignment);
                    continue;
                }
                Change::Started(None) | Change::Ended(None) => continue,
                Change::Started(Some(runner)) => (false, runner),
                Change::Ended(Some(runner)) => (true, runner),
            };
            let Some(runner) = self.took_job(&name, now) else { continue };
            runner.id = runner.id.or(id);
            let job = runner.take_job(now);
            job.heard_by_scale_set = true;
            job.ended_by_scale_set |= ended;
            if !job.heard_by_webhook {
                job.note = (&assignment).into();
            }
        }
    }

    fn audited(&mut self, asked: Timestamp, RunnerList { runners, .. }: RunnerList, now: Timestamp) {
        let mut listed: BTreeMap<_, _> = runners.into_iter().map(|runner| (runner.name.clone(), runner)).collect();
        let mut connected = Vec::new();
        for (name, runner) in self.runners.all_mut() {
            let entry = listed.remove(name);
            let status = match &entry {
                Some(entry) if entry.busy => Status::Busy,
                Some(entry) if entry.online => Status::Idle,
                Some(_) => Status::Offline,
                None if runner.listed_as(Status::Absent).is_some() => continue,
                None if matches!(runner.secret, Secret::Made(made) if made < asked) => Status::Omitted,
                None => continue,
            };
            if let Some(entry) = entry {
                (runner.id, runner.found_by_name) = (runner.id.or(Some(entry.id)), None);
                if entry.version.is_some() && self.revision.as_ref() == Some(&runner.revision) {
                    self.version = entry.version;
                }
            }
            let first = runner.listed_as(status).map_or(now, |before| before.first);
            runner.listed = Some(Listed { status, first, last: now });
            match status {
                Status::Offline if runner.online.is_none() => runner.came_up = runner.came_up.map(|up| up.max(asked)),
                Status::Idle | Status::Busy if runner.registered => connected.push((name.clone(), status)),
                _ => {}
            }
        }
        for (name, status) in connected {
            if status == Status::Busy {
                self.took_job(&name, now);
            } else {
                self.came_online(&name, now);
            }
        }
        // A busy one cannot be deleted yet, and the next audit will show it again.
        for (name, entry) in listed.into_iter().filter(|(_, entry)| !entry.busy) {
            self.runners.get_or_insert(&name, || Runner::orphan(entry.id, now));
        }
    }

    pub(super) fn took_job(&mut self, name: &RunnerName, now: Timestamp) -> Option<&mut Runner> {
        self.came_online(name, now);
        let runner = self.runners.get_mut(name)?;
        runner.take_job(now);
        Some(runner)
    }

    fn came_online(&mut self, name: &RunnerName, now: Timestamp) {
        let Some(runner) = self.runners.get_mut(name).filter(|runner| runner.online.is_none()) else { return };
        runner.online = Some(now);
        let running_for = elapsed(runner.running_since().unwrap_or(now), now);
        runner.came_up.get_or_insert(now);
        // One from before a restart or an edit says nothing of how launches go now.
        if runner.inherited || self.revision.as_ref().is_some_and(|revision| *revision != runner.revision) {
            return;
        }
        self.early_deaths = Rounds::default();
        if running_for < BOOT_PATIENCE {
            (self.boot_patience, self.slow_boots) = (BOOT_PATIENCE, Rounds::default());
        }
        self.passed(name, Stage::Online);
    }

    pub(super) fn passed(&mut self, name: &RunnerName, stage: Stage) {
        self.backoff.take_if(|backoff| backoff.is_ended_by(name, stage));
    }

    pub(super) fn failed(&mut self, name: &RunnerName, stage: Stage, diagnostic: Diagnostic, now: Timestamp) {
        *self.failures.entry(diagnostic.reason).or_default() += 1;
        self.pace = Pace::default();
        let runner = self.runners.get(name);
        if runner.is_some_and(|runner| self.revision.as_ref().is_none_or(|revision| *revision == runner.revision)) {
            self.backoff = Some(Backoff::after_failure(self.backoff.take(), name, stage, diagnostic, now));
        }
    }

    pub(super) fn probe(&self) -> Option<&Runner> {
        self.runners.get(self.backoff.as_ref()?.probe.as_ref()?)
    }

    /// The probe's container runs, and only an audit can tell us that it is online without a job.
    pub(super) fn awaits_probe(&self) -> bool {
        self.probe().is_some_and(|probe| probe.is_available() && probe.running_since().is_some())
    }
}

/// Messages change as the kubelet retries; the wait goes on.
fn is_same_stage(before: &PodStage, after: &PodStage) -> bool {
    use std::mem::discriminant;
    match (before, after) {
        (PodStage::Pending(before), PodStage::Pending(after)) => {
            before.as_ref().map(discriminant) == after.as_ref().map(discriminant)
        }
        _ => discriminant(before) == discriminant(after),
    }
}
