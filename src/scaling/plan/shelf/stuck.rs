//! Telling a pod that its claim holds up from one that waits for a node or an image.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Borrowers, Chore, Shelf, Wait};
use crate::model::{PvcFacts, Quarantine, RunnerName, elapsed, later};

/// A disk is usually provided in half that.
const SCHEDULER_PATIENCE: Duration = Duration::from_secs(40);
/// Where some nodes fit the claim and are merely full, an autoscaler may be adding one.
const FULL_NODES_PATIENCE: Duration = Duration::from_mins(3);
/// A disk that has just left another node can take over a minute to attach.
const ATTACH_PATIENCE: Duration = Duration::from_mins(2);
const INSPECT_EVERY: Duration = Duration::from_secs(30);

/// From the scheduler's volume plugins, in lower case.
const ABOUT_VOLUMES: &[&str] = &[
    "persistentvolume",
    "persistent volume",
    "volume node affinity",
    "volume zone",
    "enough free storage",
    "binding volumes",
];
const ABOUT_PLACE: &[&str] = &["node affinity conflict", "persistentvolume's node affinity", "volume zone"];
const ABOUT_BINDING: &[&str] = &["unbound", "volumes to bind", "enough free storage", "binding volumes"];
const ABOUT_ROOM: &[&str] = &["insufficient", "too many pods", "max volume count"];

#[derive(Debug)]
pub(super) struct Inspection {
    next: Timestamp,
    failures: Vec<Arc<str>>,
}

impl Shelf {
    /// What the pod's events say of its volumes.
    pub fn inspected(&mut self, runner: &RunnerName, failures: Vec<Arc<str>>) {
        if let Some(inspection) = self.inspections.get_mut(runner) {
            inspection.failures = failures;
        }
    }

    pub(super) fn look_for_stuck(&mut self, borrowers: &Borrowers, now: Timestamp) -> Vec<Chore> {
        self.inspections.retain(|runner, _| borrowers.get(runner).is_some_and(|borrower| borrower.wait.is_some()));
        self.vanished.retain(|_, runner| borrowers.contains_key(&*runner));
        let mut chores = Vec::new();
        for (&runner, borrower) in borrowers {
            let Some(wait) = borrower.wait else { continue };
            let claims: Vec<_> =
                borrower.claims.iter().filter_map(|name| Some(&self.claims.get(name)?.facts)).collect();
            let failures = self.inspections.get(runner).map_or(&[][..], |inspection| &inspection.failures);
            let blamed: Vec<_> = claims
                .iter()
                .filter_map(|claim| Some((claim.name.clone(), blame(claim, wait, failures, now)?)))
                .collect();

            if !blamed.is_empty() || borrower.claims.iter().any(|name| self.vanished.contains_key(name)) {
                chores.push(Chore::Replace(runner.clone()));
            } else if !claims.is_empty()
                && wait.scheduler.is_none()
                && elapsed(wait.since, now) >= ATTACH_PATIENCE
                && self.inspections.get(runner).is_none_or(|inspection| now >= inspection.next)
            {
                self.inspections
                    .insert(runner.clone(), Inspection { next: later(now, INSPECT_EVERY), failures: Vec::new() });
                chores.push(Chore::Inspect(runner.clone()));
            }
            for (name, why) in blamed {
                self.claims.entry(name).and_modify(|entry| entry.verdict = Some(Quarantine { at: now, why }));
            }
        }
        chores
    }
}

/// Why this one of a waiting pod's claims should be set aside, if it should.
fn blame(claim: &PvcFacts, wait: Wait, failures: &[Arc<str>], now: Timestamp) -> Option<Arc<str>> {
    let waited = elapsed(wait.since, now);
    match (wait.scheduler, &claim.volume) {
        (Some(words), _) => {
            let lower = words.to_lowercase();
            let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
            let patience = if says(ABOUT_ROOM) { FULL_NODES_PATIENCE } else { SCHEDULER_PATIENCE };
            // The trouble may be with a volume that is no cache. The scheduler seldom names the claim, but it does
            // say whether a volume is in the wrong place or has yet to be provided.
            let is_suspect = if says(&["persistentvolumeclaim \""]) {
                lower.contains(&format!("\"{}\"", claim.name))
            } else if says(ABOUT_PLACE) {
                claim.volume.is_some()
            } else {
                claim.volume.is_none() || !says(ABOUT_BINDING)
            };
            (says(ABOUT_VOLUMES) && waited >= patience && is_suspect).then(|| words.clone())
        }
        (None, _) if waited < ATTACH_PATIENCE => None,
        (None, None) => Some("no volume was provided for it".into()),
        (None, Some(volume)) => failures.iter().find(|words| words.contains(&format!("\"{volume}\""))).cloned(),
    }
}
