//! The pool's state in words and numbers. Every surface reads these, so none can disagree with another.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    capacity::{UNSCHEDULABLE_LIMIT, unschedulable},
    observed::{Observed, Session},
    runner::Runner,
    settings::{Mode, Settings},
};
use crate::{
    model::{Counts, Diagnostic, Labels, PendingReason, PodStage, Reason, RunnerName},
    scaling::demand::Demand,
};

/// The runner's wrapper passes this code on when GitHub refuses its version.
const VERSION_RETIRED: i32 = 7;

impl Observed {
    pub fn counts(&self, demand: &Demand, now: Timestamp) -> Counts {
        let live = || self.runners.available().filter(|runner| runner.holds_slot(now));
        Counts {
            waiting: demand.jobs(),
            starting: live().filter(|runner| runner.online.is_none()).count(),
            idle: live().filter(|runner| runner.online.is_some()).count(),
            busy: self.runners.count(|runner| runner.is_busy(now)),
        }
    }

    /// How many starting runners wait for a node, however briefly, and why the first does.
    pub fn unscheduled(&self) -> Option<(usize, Diagnostic)> {
        let mut messages = self.runners.available().filter_map(|runner| match runner.snag() {
            Some((PendingReason::Unschedulable(message), _)) => Some(message),
            _ => None,
        });
        let first = messages.next()?;
        Some((1 + messages.count(), no_node(first)))
    }

    pub fn dropped_labels(&self) -> Labels {
        self.dropped_labels.iter().collect()
    }

    /// Launches and starts that have failed in this process.
    pub fn failures(&self) -> &BTreeMap<Reason, u64> {
        &self.failures
    }
}

/// Why the pool is not ready, if it is not. The cause that must be mended first comes first.
pub fn diagnostic(seen: &Observed, settings: &Settings, now: Timestamp) -> Option<Diagnostic> {
    let drained = |message, fix| Some(Diagnostic::new(Reason::PoolDrained, message, fix));
    match &settings.mode {
        Mode::Suspended(diagnostic) => return Some(diagnostic.clone()),
        // Only the session says which jobs are still assigned, so a drain is not confirmed without it.
        Mode::Drained if seen.session == Session::Standby => {
            return Some(Diagnostic::new(
                Reason::Standby,
                "the pool is drained, and another process holds its scale set's session",
                "after a crash, wait about 90 s; to take over from another installation, run `startline drain --undo`",
            ));
        }
        Mode::Drained if seen.session == Session::Opening => {}
        Mode::Drained => return drained("the pool is drained and takes no new jobs", "run `startline drain --undo`"),
        Mode::Deleted => {
            return drained("the pool was deleted, and its running jobs are finishing", "apply the pool again");
        }
        Mode::Serving => {}
    }
    match &seen.session {
        Session::Opening => {
            return Some(Diagnostic::new(Reason::Unknown, "connecting to GitHub", "wait a few seconds"));
        }
        Session::Standby => {
            return Some(Diagnostic::new(
                Reason::Standby,
                "another process holds this scale set's session; the pool takes over when it frees",
                "after a crash, wait about 90 s; to run two installations at once, give each its own --cluster; \
                 to take over from ARC, follow docs/migrating-from-arc.md",
            ));
        }
        Session::Interrupted(diagnostic) => return Some(diagnostic.clone()),
        Session::Polling => {}
    }
    let bad_image = || {
        let mut available = seen.runners.unsettled().filter(|(_, runner)| runner.is_available());
        available
            .find(|(_, runner)| matches!(runner.snag(), Some((PendingReason::Image(_), _))))
            .map(|(name, runner)| failed_start(name, runner, None))
    };
    let no_node = || unschedulable(seen, UNSCHEDULABLE_LIMIT, now).map(no_node);
    let dropped_labels = || {
        (!seen.dropped_labels.is_empty()).then(|| {
            Diagnostic::new(
                Reason::LabelsDropped,
                format!("GitHub did not keep these labels, so jobs that ask for them will wait: {}", seen.dropped_labels.join(", ")),
                "on GHES 3.18 to 3.20, ask an administrator to turn on DistributedTask.AllowRunnerScaleSetCustomLabels; \
                 otherwise drain the pool, delete it and apply it again, or remove these labels",
            )
        })
    };
    seen.backoff
        .as_ref()
        .map(|backoff| backoff.diagnostic.clone())
        .or_else(bad_image)
        .or_else(no_node)
        .or_else(dropped_labels)
}

fn no_node(message: &str) -> Diagnostic {
    let lower = message.to_lowercase();
    if lower.contains("volume") && !lower.contains("insufficient") {
        return Diagnostic::new(
            Reason::VolumeUnavailable,
            format!("runner pods wait for a volume: {message}"),
            "check the claim, its storage class and its zone with `kubectl describe pvc`",
        );
    }
    Diagnostic::new(
        Reason::Unschedulable,
        format!("runner pods wait for a node: {message}"),
        "add nodes, or ease the template's requests, node selector and tolerations",
    )
}

/// Why a runner never took a job.
pub(super) fn failed_start(name: &RunnerName, runner: &Runner, version: Option<&str>) -> Diagnostic {
    let failing = |what: &str, fix: &str| Diagnostic::new(Reason::RunnersFailing, format!("runner {name} {what}"), fix);
    let read_log = "follow the next runner's log with `kubectl logs -f`, and mend the template or the image";
    let deleted =
        || failing("was deleted or evicted before it came online", "find what removes pods, in `kubectl get events`");
    let Some(facts) = runner.last_facts() else { return deleted() };
    match &facts.stage {
        PodStage::Pending(Some(PendingReason::Image(message))) => Diagnostic::new(
            Reason::ImagePullFailed,
            // Not every runtime's message names the image.
            match message.starts_with("container \"runner\"") && !message.contains(&*facts.image) {
                true => format!("{message} (image {})", facts.image),
                false => message.to_string(),
            },
            "check the image's name and tag, the registry, and the template's imagePullSecrets",
        ),
        PodStage::Pending(Some(PendingReason::Unschedulable(message))) => no_node(message),
        PodStage::Pending(Some(PendingReason::Container(message))) => {
            failing(&format!("cannot start: {message}"), "create what the template refers to, or mend the template")
        }
        PodStage::Exited(exit) if exit.code == Some(VERSION_RETIRED) => {
            let version = version.map(|version| format!(" {version}")).unwrap_or_default();
            Diagnostic::new(
                Reason::RunnerOutdated,
                format!("GitHub no longer accepts the runner version{version} in {}", facts.image),
                "use a newer runner image; a new push to the same tag is picked up with imagePullPolicy: Always",
            )
        }
        _ if facts.deletion_deadline.is_some() && matches!(runner.ending, Some((super::Ending::Deleted, _))) => {
            deleted()
        }
        PodStage::Exited(exit) => {
            let fix =
                if exit.detail.contains("(OOMKilled)") { "raise that container's memory limit" } else { read_log };
            failing(&format!("stopped without taking a job: {}", exit.detail), fix)
        }
        PodStage::Running => {
            failing("runs but has not connected to GitHub", "check that pods can reach GitHub, and the runner's log")
        }
        PodStage::Pending(None) => {
            failing("did not start within startTimeout", "read the next pod's events with `kubectl describe pod`")
        }
    }
}
