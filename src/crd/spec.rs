use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{
    Binding, CaBundle, Cache, ContainerMode, Hooks, Proxy, Template, clash,
    fields::{Fields, digest, invalid, is_dns_label, is_tidy, without_nulls},
    schedule::Schedule,
};
use crate::model::{Diagnostic, PoolKey, text::plain};

/// With the value `true`, the pool takes no more jobs.
pub const DRAIN_ANNOTATION: &str = "startline.dev/drain";

pub fn is_drained(object: &DynamicObject) -> bool {
    object.annotations().get(DRAIN_ANNOTATION).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

pub(super) const FIELDS: &[&str] = &[
    "github",
    "labels",
    "minRunners",
    "maxRunners",
    "idleTimeout",
    "startTimeout",
    "template",
    "containerMode",
    "caches",
    "schedules",
    "proxy",
    "caBundle",
];
pub const MOST_RUNNERS: usize = 100_000;
/// GitHub allows a runner 100 labels, and the pool's name is one.
const MOST_LABELS: usize = 99;
const LABEL_LIMIT: usize = 255;

/// A valid RunnerPool, with its defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub key: PoolKey,
    pub uid: String,
    pub generation: i64,
    pub github: Binding,
    /// Those besides the pool's name, as written.
    pub labels: Vec<String>,
    pub min_runners: usize,
    pub max_runners: usize,
    pub idle_timeout: Duration,
    pub start_timeout: Duration,
    pub drained: bool,
    /// Changes when, and only when, a setting that shapes the pod does.
    pub revision: Arc<str>,
    pub template: Template,
    pub container_mode: Option<ContainerMode>,
    pub caches: Vec<Cache>,
    pub proxy: Option<Proxy>,
    pub ca_bundle: Option<CaBundle>,
    schedules: Vec<Schedule>,
}

impl Pool {
    pub fn read(object: &DynamicObject) -> Result<Self, Diagnostic> {
        let name = object.metadata.name.as_deref().unwrap_or_default();
        if !is_dns_label(name) {
            return Err(invalid(
                format!("metadata.name: {:?} is not a DNS label", plain(name, 80)),
                "create the pool under a name of at most 63 lower-case letters, digits and inner hyphens",
            ));
        }
        let spec = Fields::of("spec", &object.data["spec"])?;
        spec.allow_only(FIELDS)?;
        let github = Binding::read(object)?;

        let min_runners = spec.count("minRunners", MOST_RUNNERS)?.unwrap_or(0);
        let max_runners = spec.count("maxRunners", MOST_RUNNERS)?.unwrap_or(100);
        if min_runners > max_runners {
            return Err(invalid(
                format!("spec.minRunners ({min_runners}) exceeds spec.maxRunners ({max_runners})"),
                "lower the one or raise the other",
            ));
        }
        let start_timeout = spec.duration("startTimeout")?.unwrap_or(Duration::from_secs(30 * 60));
        if start_timeout < Duration::from_secs(1) {
            return Err(invalid(
                "spec.startTimeout is under 1s, so every runner would be replaced before it starts",
                "allow for a new node and an image pull; the default is 30m",
            ));
        }
        let template = Template::read(spec.get("template"))?;
        let caches = Cache::read_all(&spec)?;

        let pool = Self {
            key: PoolKey::new(object.metadata.namespace.as_deref().unwrap_or("default"), name),
            uid: object.uid().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            github,
            labels: labels(&spec)?,
            min_runners,
            max_runners,
            idle_timeout: spec.duration("idleTimeout")?.unwrap_or(Duration::from_secs(2 * 60)),
            start_timeout,
            drained: is_drained(object),
            revision: revision(&spec, &template, &caches),
            template,
            container_mode: spec.object("containerMode")?.as_ref().map(ContainerMode::read).transpose()?,
            caches,
            proxy: spec.object("proxy")?.as_ref().map(Proxy::read).transpose()?,
            ca_bundle: spec.object("caBundle")?.as_ref().map(CaBundle::read).transpose()?,
            schedules: Schedule::read_all(&spec, max_runners)?,
        };
        clash::check(&pool)?;
        Ok(pool)
    }

    /// How many idle runners to keep at this time of the calendar. The first schedule in force decides.
    pub fn min_runners_at(&self, now: Timestamp) -> usize {
        let in_force = self.schedules.iter().find(|schedule| schedule.is_in_force(now));
        in_force.map_or(self.min_runners, |schedule| schedule.min_runners)
    }

    /// The Kubernetes modes let jobs read their namespace's Secrets, which must not include the controller's.
    pub fn check_outside_namespace(&self, controllers_namespace: &str) -> Result<(), Diagnostic> {
        match self.hooks().filter(|_| *self.key.namespace == *controllers_namespace) {
            Some(hooks) => Err(invalid(
                format!(
                    "spec.containerMode.type is {}, which would let jobs read the GitHub credentials in the \
                     controller's own namespace {controllers_namespace}",
                    hooks.name()
                ),
                "create the pool in another namespace that the controller watches",
            )),
            None => Ok(()),
        }
    }

    pub fn hooks(&self) -> Option<&Hooks> {
        match &self.container_mode {
            Some(ContainerMode::Kubernetes(hooks)) => Some(hooks),
            Some(ContainerMode::Dind(_)) | None => None,
        }
    }
}

fn labels(spec: &Fields) -> Result<Vec<String>, Diagnostic> {
    let labels = spec.texts("labels")?;
    if labels.len() > MOST_LABELS {
        return Err(invalid(format!("spec.labels has {} items", labels.len()), format!("keep at most {MOST_LABELS}")));
    }
    if let Some(index) = labels.iter().position(|label| !is_tidy(label, LABEL_LIMIT) || label.contains(',')) {
        return Err(invalid(
            format!("spec.labels[{index}] is not a label"),
            format!(
                "write one label per item: 1 to {LABEL_LIMIT} characters, with no comma and no space at either end"
            ),
        ));
    }
    Ok(labels.into_iter().map(str::to_owned).collect())
}

/// A new revision replaces idle runners, so an upgrade must not change it: leave a setting out while it is unset.
fn revision(spec: &Fields, template: &Template, caches: &[Cache]) -> Arc<str> {
    let mut settings = json!({ "template": template.json() });
    for key in ["containerMode", "proxy", "caBundle"] {
        settings[key] = spec.get(key).clone();
    }
    if !caches.is_empty() {
        settings["caches"] = caches.iter().map(|cache| (&*cache.name, &*cache.revision)).collect::<Value>();
    }
    digest(without_nulls(&settings))
}
