//! Watches GitHub, the cluster and the controller's log, and sends what is worth showing to the timeline.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

use super::{
    environment::{Environment, NAMESPACE, condition},
    timeline::{EventSender, Kind},
};
use crate::fakes::{
    cluster::{Cluster, Resource, Write},
    github::GitHub,
};

pub fn start(env: &Environment, events: &EventSender) {
    let sender = events.clone();
    env.github.set_logger(move |_, _| sender.github_changed());

    let (sender, github, cluster) = (events.clone(), env.github.clone(), env.cluster.clone());
    env.cluster.observe(move |write| {
        let event = match write.resource {
            Resource::Pods => pod_event(write, &github, &cluster),
            Resource::RunnerPools => pool_event(write),
            _ => None,
        };
        if let Some((tone, label, detail)) = event {
            sender.emit(tone, label, detail);
        }
    });

    let warnings = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::WARN);
    tracing_subscriber::registry().with(WarningLayer(events.clone())).with(warnings).init();
}

/// A line's kind, label and detail.
type Notable = (Kind, &'static str, String);

fn pod_event(write: &Write, github: &GitHub, cluster: &Cluster) -> Option<Notable> {
    let name = write.after.as_ref().or(write.before.as_ref())?["metadata"]["name"].as_str()?;
    let (before, after) = match (&write.before, &write.after) {
        (Some(before), Some(after)) => (before, after),
        (None, _) => return Some((Kind::Detail, "new pod", name.into())),
        (_, None) => {
            let is_all_gone =
                github.runner(name).is_none() && cluster.get(Resource::Secrets, NAMESPACE, name).is_none();
            let gone = if is_all_gone { "pod, Secret and registration are" } else { "the pod is" };
            return Some((Kind::Detail, "cleaned", format!("{name}: {gone} gone")));
        }
    };
    let is_unscheduled = |pod| condition(pod, "PodScheduled") == Some(false);
    let exit_code = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64();
    match (is_unscheduled(before), is_unscheduled(after), exit_code(before), exit_code(after)) {
        (false, true, ..) => Some((Kind::Problem, "no node", format!("{name} waits for a node"))),
        (true, false, ..) => Some((Kind::Repair, "node up", format!("{name} was kept while it waited, and starts"))),
        (.., None, Some(code @ 1..)) => Some((Kind::Problem, "crashed", format!("{name} exited with code {code}"))),
        _ => None,
    }
}

/// Reports only a pool that becomes ready. The opposite change comes from the controller's log, as a warning.
fn pool_event(write: &Write) -> Option<Notable> {
    let (before, after) = (write.before.as_ref()?, write.after.as_ref()?);
    let is_ready = |pool| condition(pool, "Ready") == Some(true);
    let name = after["metadata"]["name"].as_str()?;
    (is_ready(after) && !is_ready(before)).then(|| (Kind::Success, "ready", format!("pool {name} is taking jobs")))
}

/// The controller logs every repair as a warning, with its reason.
struct WarningLayer(EventSender);

impl<S: Subscriber> Layer<S> for WarningLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let [message, reason, pool, runner, job] =
            ["message", "reason", "pool", "runner", "job"].map(|name| fields.0.remove(name).unwrap_or_default());
        match message.split_once(": ") {
            Some(("repair" | "disagreement", detail)) => {
                let detail = if detail.contains(&runner) { detail.to_owned() } else { format!("{runner}: {detail}") };
                self.0.emit_for_job(job.parse().ok(), Kind::Repair, "repair", format!("{detail} [{reason}]"));
            }
            Some(("the pool is not ready", _)) => {
                let pool = pool.rsplit('/').next().unwrap_or_default();
                self.0.emit(Kind::Problem, "not ready", format!("pool {pool} reports {reason} in its status"));
            }
            _ => self.0.emit(Kind::Problem, "warning", message),
        }
    }
}

#[derive(Default)]
struct Fields(BTreeMap<&'static str, String>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
