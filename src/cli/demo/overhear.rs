//! Listens in on GitHub, the cluster and the controller's log, and passes on what is worth telling.

use std::fmt;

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
    narrator::{Tone, Voice},
    stage::{NAMESPACE, Stage, condition},
};
use crate::fakes::{
    cluster::{Cluster, Resource, Write},
    github::GitHub,
};

pub fn everything(stage: &Stage, voice: &Voice) {
    let heard = voice.clone();
    stage.github.narrate(move |_, _| heard.github_changed());

    let (heard, github, cluster) = (voice.clone(), stage.github.clone(), stage.cluster.clone());
    stage.cluster.observe(move |write| {
        let news = match write.resource {
            Resource::Pods => pod_news(write, &github, &cluster),
            Resource::RunnerPools => pool_news(write),
            _ => None,
        };
        if let Some((tone, what, detail)) = news {
            heard.say(tone, what, detail);
        }
    });

    let warnings = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::WARN);
    tracing_subscriber::registry().with(Warnings(voice.clone())).with(warnings).init();
}

type News = (Tone, &'static str, String);

fn pod_news(write: &Write, github: &GitHub, cluster: &Cluster) -> Option<News> {
    let name = write.after.as_ref().or(write.before.as_ref())?["metadata"]["name"].as_str()?;
    let (before, after) = match (&write.before, &write.after) {
        (Some(before), Some(after)) => (before, after),
        (None, _) => return Some((Tone::Quiet, "new pod", name.into())),
        (_, None) => {
            let is_all = github.runner(name).is_none() && cluster.get(Resource::Secrets, NAMESPACE, name).is_none();
            let gone = if is_all { "pod, Secret and registration are" } else { "the pod is" };
            return Some((Tone::Quiet, "cleaned", format!("{name}: {gone} gone")));
        }
    };
    let waits = |pod| condition(pod, "PodScheduled") == Some(false);
    let exit_code = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64();
    match (waits(before), waits(after), exit_code(before), exit_code(after)) {
        (false, true, ..) => Some((Tone::Diagnostic, "no node", format!("{name} waits for a node"))),
        (true, false, ..) => Some((Tone::Repair, "node up", format!("{name} was kept while it waited, and starts"))),
        (.., None, Some(code @ 1..)) => Some((Tone::Diagnostic, "crashed", format!("{name} exited with code {code}"))),
        _ => None,
    }
}

/// A pool that is not ready says so in a warning.
fn pool_news(write: &Write) -> Option<News> {
    let (before, after) = (write.before.as_ref()?, write.after.as_ref()?);
    let is_ready = |pool| condition(pool, "Ready") == Some(true);
    let name = after["metadata"]["name"].as_str()?;
    (is_ready(after) && !is_ready(before)).then(|| (Tone::Good, "ready", format!("pool {name} is taking jobs")))
}

/// The controller logs every repair as a warning, with its reason.
struct Warnings(Voice);

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let Fields { message, reason, pool, runner, job } = fields;
        match message.split_once(": ") {
            Some(("repair" | "disagreement", detail)) => {
                let detail = match runner {
                    Some(runner) if !detail.contains(&runner) => format!("{runner}: {detail}"),
                    _ => detail.to_owned(),
                };
                self.0.say_of_job(job, Tone::Repair, "repair", format!("{detail} [{reason}]"));
            }
            Some(("the pool is not ready", _)) => {
                let pool = pool.rsplit('/').next().unwrap_or_default();
                self.0.say(Tone::Diagnostic, "not ready", format!("pool {pool} reports {reason} in its status"));
            }
            _ => self.0.say(Tone::Diagnostic, "warning", message),
        }
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    reason: String,
    pool: String,
    runner: Option<String>,
    job: Option<u64>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = value.into(),
            "reason" => self.reason = value.into(),
            "pool" => self.pool = value.into(),
            "runner" => self.runner = Some(value.into()),
            "job" => self.job = value.parse().ok(),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
