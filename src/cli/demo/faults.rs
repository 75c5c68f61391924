//! What a visitor can break. The controller is never told: it sees only what it would see in a real incident.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use super::{
    narrator::{Tone, Voice},
    stage::Stage,
};
use crate::fakes::{
    github::GitHub,
    node::{Node, Outcome, PodBehavior},
};

const WEBHOOK_LOSS: f64 = 0.5;
const CRASH_EVERY: u64 = 4;
const NODE_BOOT_TIME: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Fault {
    /// Half of GitHub's webhooks never arrive
    LostWebhooks,
    /// Every fourth runner crashes as it starts
    CrashingRunners,
    /// New pods wait 15 s for a node
    SlowNode,
}

impl Fault {
    pub const ALL: [Self; 3] = [Self::LostWebhooks, Self::CrashingRunners, Self::SlowNode];

    pub fn key(self) -> &'static str {
        match self {
            Self::LostWebhooks => "w",
            Self::CrashingRunners => "c",
            Self::SlowNode => "s",
        }
    }

    pub fn effect(self) -> &'static str {
        match self {
            Self::LostWebhooks => "half of GitHub's webhooks never arrive",
            Self::CrashingRunners => "every fourth runner crashes as it starts",
            Self::SlowNode => "new pods wait 15 s for a node",
        }
    }

    fn relief(self) -> &'static str {
        match self {
            Self::LostWebhooks => "webhooks arrive again",
            Self::CrashingRunners => "runners no longer crash",
            Self::SlowNode => "new pods get a node at once",
        }
    }
}

/// A handle: clones share the switches.
#[derive(Clone)]
pub struct Switchboard {
    github: GitHub,
    node: Node,
    voice: Voice,
    on: Arc<Mutex<BTreeSet<Fault>>>,
}

impl Switchboard {
    pub fn new(stage: &Stage, voice: Voice) -> Self {
        Self { github: stage.github.clone(), node: stage.node.clone(), voice, on: Arc::default() }
    }

    pub fn is_on(&self, fault: Fault) -> bool {
        self.lock().contains(&fault)
    }

    /// Takes effect on the next webhook or pod.
    pub fn set(&self, fault: Fault, broken: bool) {
        let mut on = self.lock();
        match broken {
            true if on.insert(fault) => self.voice.say(Tone::Diagnostic, "fault on", fault.effect()),
            false if on.remove(&fault) => self.voice.say(Tone::Notice, "fault off", fault.relief()),
            _ => return,
        }
        let loss = if on.contains(&Fault::LostWebhooks) { WEBHOOK_LOSS } else { 0.0 };
        self.github.switch(|switches| switches.webhook_loss = loss);

        let schedule_delay = if on.contains(&Fault::SlowNode) { NODE_BOOT_TIME } else { Duration::ZERO };
        let (crashing, pods) = (on.contains(&Fault::CrashingRunners), AtomicU64::new(0));
        self.node.choose_fates(move |_| {
            let crashes = crashing && pods.fetch_add(1, Ordering::Relaxed).is_multiple_of(CRASH_EVERY);
            PodBehavior {
                schedule_delay,
                outcome: if crashes { Outcome::Exits(1) } else { Outcome::Runs },
                ..PodBehavior::default()
            }
        });
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<Fault>> {
        self.on.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
