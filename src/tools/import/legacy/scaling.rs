//! Replicas and autoscalers. Startline follows the queue, so only the limits and the schedules carry over.

use serde_json::json;

use super::schedules;
use crate::tools::import::{
    Result,
    builder::PoolBuilder,
    report::Outcome::{Changed, Unneeded},
    yaml::Node,
};

const KEYS: &str = "scaleTargetRef minReplicas maxReplicas scaleDownDelaySecondsAfterScaleOut metrics scaleUpTriggers \
                    scheduledOverrides";
const PATH: &str = "autoscaler";

pub fn convert(builder: &mut PoolBuilder, runners: &mut Node, mut autoscaler: Node) -> Result<()> {
    if autoscaler.is_null() {
        let replicas = or_one(builder.take_count(runners, "replicas")?);
        let note = "No autoscaler is among the inputs, so this is both minRunners and maxRunners. Lower minRunners \
                    to save idle pods.";
        builder.tracker.note_field(&replicas, "replicas", Changed, note);
        builder.set_limits(replicas.clone(), replicas);
        return Ok(());
    }
    builder.tracker.note_if_set(&runners.take("replicas"), Unneeded, "The autoscaler overrode it.");
    builder.tracker.track_object(PATH, &mut autoscaler);
    let mut spec = builder.take_map(&mut autoscaler, "spec")?;
    let note = "The autoscaler is part of the pool.";
    builder.tracker.note_each(autoscaler.children().chain([&spec.take("scaleTargetRef")]), Unneeded, note);
    let unneeded = ["metrics", "scaleUpTriggers", "capacityReservations"].map(|key| spec.take(key));
    builder.tracker.note_each(unneeded, Unneeded, "Startline starts a runner for each waiting job.");
    builder.credential = spec.take("githubAPICredentialsFrom").take("secretRef").take("name");

    let (min, mut max) =
        (or_one(builder.take_count(&mut spec, "minReplicas")?), builder.take_count(&mut spec, "maxReplicas")?);
    if min.as_i64() != Some(0) {
        let note =
            "It counted all runners, and was 1 if unset. minRunners counts idle ones, beside those that run jobs.";
        builder.tracker.note_field(&min, "minReplicas", Changed, note);
    }
    if !max.is_null() && max.as_i64() < min.as_i64() {
        builder.tracker.note(&max, Changed, "It is raised to minReplicas, which overrode it.");
        max.rewrite(min.clone());
    }
    builder.set_limits(min, max);

    let delay = builder.take_count(&mut spec, "scaleDownDelaySecondsAfterScaleOut")?;
    if let Some(seconds) = delay.as_i64() {
        builder.tracker.note(&delay, Changed, "It now counts from when a runner is no longer needed.");
        let timeout = if seconds % 60 == 0 { format!("{}m", seconds / 60) } else { format!("{seconds}s") };
        builder.spec.put("idleTimeout", delay.with(timeout));
    }
    for rule in builder.take_list(&mut spec, "scheduledOverrides")?.into_items() {
        let schedule = schedules::convert(builder, rule)?;
        builder.spec.at("schedules").push(schedule);
    }
    builder.tracker.note_unknown(&spec, KEYS);
    Ok(())
}

fn or_one(count: Node) -> Node {
    if count.is_null() { json!(1).into() } else { count }
}
