//! Replicas and autoscalers. Startline follows the queue, so only the limits and the schedules carry over.

use serde_json::json;

use super::schedules;
use crate::tools::import::{
    Problem,
    draft::Draft,
    report::Verdict::{Changed, Unneeded},
    yaml::Node,
};

const KEYS: &str = "scaleTargetRef minReplicas maxReplicas scaleDownDelaySecondsAfterScaleOut metrics scaleUpTriggers \
                    scheduledOverrides";
const PATH: &str = "autoscaler";

pub fn convert(draft: &mut Draft, runners: &mut Node, mut autoscaler: Node) -> Result<(), Problem> {
    if autoscaler.is_null() {
        let replicas = or_one(draft.count(runners, "replicas")?);
        let note = "No autoscaler is among the inputs, so this is both minRunners and maxRunners. Lower minRunners \
                    to save idle pods.";
        draft.ledger.note_or_remark(&replicas, "replicas", Changed, note);
        draft.set_limits(replicas.clone(), replicas);
        return Ok(());
    }
    draft.ledger.leave(&runners.take("replicas"), Unneeded, "The autoscaler overrode it.");
    draft.ledger.open_object(PATH, &mut autoscaler);
    let mut spec = draft.map(&mut autoscaler, "spec")?;
    for field in autoscaler.children().chain([&spec.take("scaleTargetRef")]) {
        draft.ledger.leave(field, Unneeded, "The autoscaler is part of the pool.");
    }
    for key in ["metrics", "scaleUpTriggers", "capacityReservations"] {
        draft.ledger.leave(&spec.take(key), Unneeded, "Startline starts a runner for each waiting job.");
    }
    draft.credential = spec.take("githubAPICredentialsFrom").take("secretRef").take("name");

    let (min, mut max) = (or_one(draft.count(&mut spec, "minReplicas")?), draft.count(&mut spec, "maxReplicas")?);
    if min.integer() != Some(0) {
        let note =
            "It counted all runners, and was 1 if unset. minRunners counts idle ones, beside those that run jobs.";
        draft.ledger.note_or_remark(&min, "minReplicas", Changed, note);
    }
    if !max.is_null() && max.integer() < min.integer() {
        draft.ledger.note(&max, Changed, "It is raised to minReplicas, which won over it.");
        max.rewrite(min.clone());
    }
    draft.set_limits(min, max);

    let delay = draft.count(&mut spec, "scaleDownDelaySecondsAfterScaleOut")?;
    if let Some(seconds) = delay.integer() {
        draft.ledger.note(&delay, Changed, "It now counts from when a runner is no longer needed.");
        draft.spec.put(
            "idleTimeout",
            delay.with(if seconds % 60 == 0 { format!("{}m", seconds / 60) } else { format!("{seconds}s") }),
        );
    }
    for rule in draft.list(&mut spec, "scheduledOverrides")?.into_items() {
        let schedule = schedules::convert(draft, rule)?;
        draft.spec.at("schedules").push(schedule);
    }
    draft.ledger.ignore_rest(&spec, KEYS);
    Ok(())
}

fn or_one(count: Node) -> Node {
    if count.is_null() { json!(1).into() } else { count }
}
