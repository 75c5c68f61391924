//! The pollers against the stand-in, under a paused clock.

mod audit;
mod holding;
mod queue;

use std::time::Duration;

use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::timeout,
};

use super::{DesiredSession, ScaleSetRef, SessionEnd, SessionOutcome, hold_session};
use crate::{
    fakes::github::{Job, ScaleSetStatus},
    github::tests::{Rig, pass},
    model::{Change, SessionEvent},
};

/// The pool's side of [`hold_session`]. Dropping it is a crash.
struct Pool {
    wish: watch::Sender<DesiredSession>,
    events: mpsc::Receiver<SessionEvent>,
    task: JoinSet<SessionOutcome>,
}

fn claim() -> ScaleSetRef {
    ScaleSetRef {
        runner_group: "Default".into(),
        scale_set_name: "linux".into(),
        owner: "us".into(),
        predecessor: None,
        predecessor_released: false,
        create: true,
    }
}

impl Pool {
    async fn start(rig: &Rig) -> Self {
        Self::claiming(rig, claim()).await
    }

    async fn claiming(rig: &Rig, claim: ScaleSetRef) -> Self {
        let pool = Self::spawn(rig, claim, 100_000);
        pass(1).await;
        pool
    }

    fn spawn(rig: &Rig, claim: ScaleSetRef, queue_length: usize) -> Self {
        let wish =
            watch::Sender::new(DesiredSession { capacity: 10, labels: vec!["linux".into(), "X64".into()], end: None });
        let ((sender, events), mut task) = (mpsc::channel(queue_length), JoinSet::new());
        task.spawn(hold_session(rig.client_for("acme"), claim, wish.subscribe(), sender, rig.clock));
        Self { wish, events, task }
    }

    fn heard(&mut self) -> Vec<SessionEvent> {
        std::iter::from_fn(|| self.events.try_recv().ok()).collect()
    }

    /// What was heard since the last look, in words, leaving out polls with no assignment and labels that were kept.
    fn story(&mut self) -> Vec<String> {
        let words = self.heard().into_iter().flat_map(|event| match event {
            SessionEvent::Opened { .. } => vec!["Opened".to_owned()],
            SessionEvent::Interrupted(diagnostic) => vec![diagnostic.reason.to_string()],
            SessionEvent::LabelsDropped(labels) => labels.iter().map(|label| format!("Dropped {label}")).collect(),
            SessionEvent::Polled(batch) => {
                let assigned = batch.changes.iter().filter(|(_, change)| *change == Change::Assigned);
                assigned.map(|(job, _)| job.name.to_string()).collect()
            }
            SessionEvent::Acquired(_) => vec!["Acquired".to_owned()],
            other => vec![format!("{other:?}")],
        });
        words.collect()
    }

    fn offer(&self, capacity: usize) {
        self.wish.send_modify(|wish| wish.capacity = capacity);
    }

    /// `None` if it has not ended within `seconds`.
    async fn end(&mut self, ending: SessionEnd, seconds: u64) -> Option<SessionOutcome> {
        self.wish.send_modify(|wish| wish.end = Some(ending));
        timeout(Duration::from_secs(seconds), self.task.join_next()).await.ok().map(|ended| ended.unwrap().unwrap())
    }
}

fn queue(rig: &Rig, name: &str) -> u64 {
    rig.hub.queue(Job::new("acme/web", &["linux"]).named(name).held())
}

fn scale_set(rig: &Rig) -> ScaleSetStatus {
    rig.hub.scale_set("linux").unwrap()
}
