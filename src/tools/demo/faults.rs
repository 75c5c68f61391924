//! The faults that a user can inject. The controller is not told: it sees only what it would in a real incident.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use strum::{EnumString, IntoStaticStr, VariantArray};

use super::{
    environment::Environment,
    timeline::{EventSender, Kind},
};
use crate::fakes::{
    github::GitHub,
    node::{Node, Outcome, PodBehavior, PodFault},
};

const WEBHOOK_LOSS: f64 = 0.5;
const CRASH_EVERY: u64 = 4;
const RECLAIM_EVERY: u64 = 5;
/// By then a runner has connected, and its job has not ended.
const RECLAIM_AFTER: Duration = Duration::from_millis(900);
const NODE_BOOT_TIME: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    LostWebhooks,
    CrashingRunners,
    SlowNode,
    ReclaimedNodes,
}

impl Fault {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn effect(self) -> &'static str {
        match self {
            Self::LostWebhooks => "half of GitHub's webhooks never arrive",
            Self::CrashingRunners => "every fourth runner crashes as it starts",
            Self::SlowNode => "new pods wait 15 s for a node",
            Self::ReclaimedNodes => "every fifth pod's spot node is reclaimed, and its job is re-run",
        }
    }

    fn recovery(self) -> &'static str {
        match self {
            Self::LostWebhooks => "webhooks arrive again",
            Self::CrashingRunners => "runners no longer crash",
            Self::SlowNode => "new pods get a node at once",
            Self::ReclaimedNodes => "nodes are no longer reclaimed",
        }
    }
}

/// Clones share the same set of active faults.
#[derive(Clone)]
pub struct FaultInjector {
    github: GitHub,
    node: Node,
    events: EventSender,
    active: Arc<Mutex<BTreeSet<Fault>>>,
}

impl FaultInjector {
    pub(super) fn new(env: &Environment, events: EventSender) -> Self {
        Self { github: env.github.clone(), node: env.node.clone(), events, active: Arc::default() }
    }

    pub fn is_active(&self, fault: Fault) -> bool {
        self.lock().contains(&fault)
    }

    pub fn toggle(&self, fault: Fault) {
        self.set(fault, !self.is_active(fault));
    }

    /// Takes effect on the next webhook or pod.
    pub fn set(&self, fault: Fault, enabled: bool) {
        let mut active = self.lock();
        match enabled {
            true if active.insert(fault) => self.events.emit(Kind::Problem, "fault on", fault.effect()),
            false if active.remove(&fault) => self.events.emit(Kind::Notice, "fault off", fault.recovery()),
            _ => return,
        }
        let loss = if active.contains(&Fault::LostWebhooks) { WEBHOOK_LOSS } else { 0.0 };
        self.github.configure(|settings| settings.webhook_loss = loss);

        let schedule_delay = if active.contains(&Fault::SlowNode) { NODE_BOOT_TIME } else { Duration::ZERO };
        let ([crashing, reclaiming], pods) =
            ([Fault::CrashingRunners, Fault::ReclaimedNodes].map(|fault| active.contains(&fault)), AtomicU64::new(0));
        self.node.set_pod_behavior_with(move |_| {
            let outcome = match pods.fetch_add(1, Ordering::Relaxed) {
                number if crashing && number.is_multiple_of(CRASH_EVERY) => Outcome::Exits(1),
                number if reclaiming && number.is_multiple_of(RECLAIM_EVERY) => {
                    Outcome::Interrupted(RECLAIM_AFTER, PodFault::NodeShutdown)
                }
                _ => Outcome::Runs,
            };
            PodBehavior { schedule_delay, outcome, ..PodBehavior::default() }
        });
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<Fault>> {
        self.active.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
