//! What is known about the PVCs that hold a pool's caches.
//!
//! ```text
//! free ─▶ assigned to a runner ── its pod has gone ──▶ released ─▶ free ── unused for keepFor ──▶ deleted
//!                └── its pod cannot start ──▶ released and quarantined ─┘
//! ```
//!
//! A PVC is free only if it is assigned to no runner and no pod mounts it. The assignment is written on the PVC before
//! the pod is created, so it also covers a pod whose create was in flight when a process crashed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    pvc_blame::blame,
    retry::RetrySlot,
    runner::{Fault, Pod, Runner, Secret},
    runners::Runners,
};
use crate::{
    model::{
        Calendar, Diagnostic, Monotonic, PendingReason, PodStage, PvcFacts, PvcName, PvcUpdate, Quarantine, RunnerName,
        elapsed, later,
    },
    scaling::{
        action::{Plan, PvcAction},
        event::PvcEvent,
        periodic::{PeriodicCheck, Reply},
        settings::{CacheSettings, Settings},
        timeouts::{POD_EVENTS_INTERVAL, PVC_LIST_INTERVAL, PVC_LIST_INTERVAL_WITHOUT_CACHES, PVC_QUARANTINE},
    },
};

#[derive(Debug, Default)]
pub struct PvcPool {
    pub pvcs: BTreeMap<PvcName, Pvc>,
    /// Keyed by whether the pool has caches. An error means that the API server refuses to list PVCs.
    pub listing: PeriodicCheck<bool, Result<(), Diagnostic>>,
    /// When and why the API server last refused to create a PVC, by cache.
    pub refusals: BTreeMap<Arc<str>, (Monotonic, Diagnostic)>,
    /// For each pending pod whose Events have been read: when to read them again, and the volume failures in them.
    pub pod_events: BTreeMap<RunnerName, (Monotonic, Vec<Arc<str>>)>,
    /// PVCs that we deleted, so that a list that was already in flight does not bring them back.
    deleted: BTreeMap<PvcName, Monotonic>,
    /// PVCs that someone else deleted while they were assigned, each with its runner.
    vanished: BTreeMap<PvcName, RunnerName>,
}

#[derive(Debug)]
pub struct Pvc {
    pub facts: PvcFacts,
    pub call: RetrySlot,
    /// When our last call about it began or ended. A list from before then may be out of date.
    pub touched: Monotonic,
    /// The launch that it was assigned to has ended without a pod that mounts it.
    pub never_mounted: bool,
    /// It keeps its runner's pod from starting. This is written on the PVC when it is released.
    pub pending_quarantine: Option<Quarantine>,
}

pub type PvcUsers<'a> = BTreeMap<&'a RunnerName, PvcUser<'a>>;

/// A runner, as far as its PVCs are concerned.
#[derive(Clone, Copy, Debug)]
pub struct PvcUser<'a> {
    pub pod: PodPresence,
    pub mounts: &'a [PvcName],
    /// Set while its pod is pending for a reason that may be a volume: since when, and the scheduler's message if the
    /// pod is unschedulable.
    pub pending: Option<(Monotonic, Option<&'a Arc<str>>)>,
    pub ran_a_job: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodPresence {
    /// It exists or is being created.
    Present,
    /// It exists, but has been stopping since this time.
    Stopping(Monotonic),
    /// We saw it go.
    Gone,
    /// We never saw it, so a create that got no answer could still make it.
    NeverSeen,
}

impl Pvc {
    fn new(facts: PvcFacts, touched: Monotonic) -> Self {
        Self { facts, call: RetrySlot::default(), touched, never_mounted: false, pending_quarantine: None }
    }

    pub fn quarantine(&self, wall: Timestamp) -> Option<&Quarantine> {
        let quarantine = self.pending_quarantine.as_ref().or(self.facts.quarantine.as_ref());
        quarantine.filter(|quarantine| elapsed(quarantine.at, wall) < PVC_QUARANTINE)
    }

    /// When it was last assigned, or released after a job.
    pub fn last_active(&self) -> Timestamp {
        self.facts.used_at.map_or(self.facts.assigned_at, |used| used.max(self.facts.assigned_at))
    }

    fn update(&mut self, facts: PvcFacts) {
        if facts.assigned_to != self.facts.assigned_to {
            (self.never_mounted, self.pending_quarantine) = (false, None);
        }
        self.facts = facts;
    }
}

impl PvcPool {
    /// The PVCs that were created from this cache's current spec.
    pub fn of_cache<'a>(&'a self, cache: &'a CacheSettings) -> impl Iterator<Item = &'a Pvc> + Clone {
        self.pvcs.values().filter(|pvc| pvc.facts.cache == cache.name && pvc.facts.revision == cache.revision)
    }

    /// How the last list went, for a pool that has caches. `None` until one has been answered.
    pub fn list_result(&self) -> Option<&Result<(), Diagnostic>> {
        self.listing.answer(&true)
    }

    /// Whether the runner's pod is pending because one of its PVCs is broken or has been deleted.
    pub fn blocks(&self, user: &PvcUser) -> bool {
        let is_broken = |name| self.pvcs.get(name).is_some_and(|pvc| pvc.pending_quarantine.is_some());
        user.pending.is_some() && user.mounts.iter().any(|name| is_broken(name) || self.vanished.contains_key(name))
    }

    /// Empty for a pool with no PVCs and no caches, so that such a pool does not pay for visiting every runner.
    pub fn users<'a>(&self, settings: &Settings, runners: &'a Runners) -> PvcUsers<'a> {
        if self.pvcs.is_empty() && settings.caches.is_empty() {
            return PvcUsers::new();
        }
        runners.all().map(|(name, runner)| (name, PvcUser::of(runner))).collect()
    }

    pub fn apply(&mut self, event: PvcEvent, now: Monotonic) {
        match event {
            PvcEvent::Listed { has_caches, asked, pvcs } => {
                let answer = pvcs.map(|listed| listed.map(|pvcs| self.listed(asked, pvcs)));
                let may_change = has_caches || !self.pvcs.is_empty();
                let interval = if may_change { PVC_LIST_INTERVAL } else { PVC_LIST_INTERVAL_WITHOUT_CACHES };
                self.listing.finish(Reply(has_caches, answer.map(|answer| (answer, interval))), now);
            }
            PvcEvent::Updated(update) => drop(self.updated(update, now)),
            PvcEvent::LaunchEnded { runner, updates, mounted } => {
                for update in updates {
                    if let Some(pvc) = self.updated(update, now) {
                        pvc.never_mounted =
                            pvc.facts.assigned_to.as_ref() == Some(&runner) && !mounted.contains(&pvc.facts.name);
                    }
                }
            }
            PvcEvent::VolumeFailures(runner, failures) => {
                self.pod_events.entry(runner).and_modify(|(_, known)| *known = failures);
            }
        }
    }

    fn listed(&mut self, asked: Monotonic, pvcs: Vec<PvcFacts>) {
        let mut listed: BTreeMap<_, _> = pvcs.into_iter().map(|facts| (facts.name.clone(), facts)).collect();
        self.pvcs.retain(|name, pvc| match listed.remove(name) {
            _ if pvc.call.in_flight || pvc.touched >= asked => true,
            Some(facts) => {
                pvc.update(facts);
                true
            }
            None => {
                self.vanished.extend(pvc.facts.assigned_to.take().map(|runner| (name.clone(), runner)));
                false
            }
        });
        self.deleted.retain(|_, at| *at >= asked);
        for (name, facts) in listed.into_iter().filter(|(name, _)| !self.deleted.contains_key(name)) {
            self.pvcs.insert(name, Pvc::new(facts, Monotonic::MIN));
        }
    }

    /// Returns the PVC, if it exists.
    fn updated(&mut self, update: PvcUpdate, now: Monotonic) -> Option<&mut Pvc> {
        let (pvc, answered) = match update {
            PvcUpdate::Current(facts) => {
                if !self.pvcs.contains_key(&facts.name) {
                    self.refusals.remove(&facts.cache);
                }
                let pvc = self.pvcs.entry(facts.name.clone()).or_insert_with(|| Pvc::new(facts.clone(), now));
                pvc.update(facts);
                (pvc, true)
            }
            PvcUpdate::Unanswered(name) => (self.pvcs.get_mut(&name)?, false),
            PvcUpdate::Gone(name) => {
                self.pvcs.remove(&name);
                self.deleted.insert(name, now);
                return None;
            }
            PvcUpdate::NotCreated { cache, diagnostic } => {
                self.refusals.insert(cache, (now, diagnostic));
                return None;
            }
        };
        pvc.call.finish(answered, now);
        pvc.touched = now;
        Some(pvc)
    }

    /// Drops what has expired, and finds the PVCs that have kept a pod pending for too long.
    pub fn tick(&mut self, settings: &Settings, runners: &Runners, now: Monotonic) {
        if settings.lists_pvcs() {
            self.listing.set_key(&!settings.caches.is_empty(), now);
        }
        self.refusals.retain(|_, (at, _)| elapsed(*at, now) < PVC_QUARANTINE);
        self.vanished.retain(|_, runner| runners.get(runner).is_some());
        self.pod_events.retain(|name, _| runners.get(name).is_some_and(|runner| PvcUser::of(runner).pending.is_some()));
        for (name, runner) in runners.unsettled().filter(|(_, runner)| runner.is_available()) {
            let PvcUser { pending: Some((since, scheduler)), mounts, .. } = PvcUser::of(runner) else { continue };
            let failures = self.pod_events.get(name).map_or(&[][..], |(_, failures)| failures);
            for mount in mounts {
                if let Some(pvc) = self.pvcs.get_mut(mount)
                    && let Some(why) = blame(&pvc.facts, elapsed(since, now), scheduler, failures)
                {
                    pvc.pending_quarantine = Some(Quarantine { at: settings.calendar.timestamp(now), why });
                }
            }
        }
    }

    pub fn commit(&mut self, plan: &Plan, calendar: Calendar, now: Monotonic) {
        let mut called: BTreeSet<_> = plan.pvc_actions.iter().filter_map(PvcAction::pvc).collect();
        for action in &plan.pvc_actions {
            match action {
                PvcAction::List { .. } => self.listing.start(),
                PvcAction::ReadPodEvents(runner) => {
                    self.pod_events.insert(runner.clone(), (later(now, POD_EVENTS_INTERVAL), Vec::new()));
                }
                PvcAction::Release(..) | PvcAction::Delete(_) => {}
            }
        }
        for launch in &plan.launches {
            for name in launch.pvcs.iter().filter_map(|assignment| assignment.reuse.as_ref()) {
                let Some(pvc) = self.pvcs.get_mut(name) else { continue };
                let (assigned_to, assigned_at) = (Some(launch.name.clone()), calendar.timestamp(now));
                pvc.update(PvcFacts { assigned_to, assigned_at, ..pvc.facts.clone() });
                called.insert(name);
            }
        }
        for name in called {
            self.pvcs.entry(name.clone()).and_modify(|pvc| (pvc.call.in_flight, pvc.touched) = (true, now));
        }
    }
}

impl<'a> PvcUser<'a> {
    fn of(runner: &'a Runner) -> Self {
        let presence = match &runner.pod {
            Pod::Gone { last: Some(_), .. } if runner.secret != Secret::Creating => PodPresence::Gone,
            Pod::Gone { .. } if runner.secret != Secret::Creating => PodPresence::NeverSeen,
            Pod::Gone { .. } | Pod::Expected { .. } => PodPresence::Present,
            Pod::Live(pod) if runner.has_stopped() => PodPresence::Stopping(pod.stage_since),
            Pod::Live(_) => runner.stopping_since().map_or(PodPresence::Present, PodPresence::Stopping),
        };
        let pending = runner.live_pod().filter(|_| runner.is_available()).and_then(|pod| match &pod.facts.stage {
            PodStage::Pending(None) => Some((pod.stage_since, None)),
            PodStage::Pending(Some(PendingReason::Unschedulable(message))) => Some((pod.stage_since, Some(message))),
            _ => None,
        });
        Self {
            pod: presence,
            pending,
            mounts: runner.facts().map_or(&[], |pod| &pod.pvcs),
            ran_a_job: runner.job().is_some()
                || (runner.earliest_online.is_some() && runner.fault() == Some(Fault::Exited)),
        }
    }
}
