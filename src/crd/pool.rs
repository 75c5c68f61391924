//! A RunnerPool that has passed validation.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{
    Cache, ContainerMode, DefaultRequests, GitHubTarget, Hooks, Safeguards, Template, cache, conflicts,
    json::{digest, without_nulls},
    problems::Problems,
    schedule::{Schedule, check_min_runners},
    spec::{Label, MAX_LABEL_LEN, RunnerPoolSpec},
    validate::{SPEC_SCHEMA, deserialize, invalid, is_dns_label, is_github_name, quoted},
};
use crate::{
    model::{
        Diagnostic, PoolKey,
        prices::{MAX_PRICES, Prices, can_be_priced},
    },
    scaling::PrewarmSettings,
};

/// While this is `true`, the pool takes no new jobs.
pub const DRAIN_ANNOTATION: &str = "startline.dev/drain";

pub fn is_drained(object: &DynamicObject) -> bool {
    object.annotations().get(DRAIN_ANNOTATION).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// A valid RunnerPool, with its defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub key: PoolKey,
    pub uid: String,
    pub generation: i64,
    /// The whole spec. A field that needs no further parsing is read from here and needs no copy below.
    pub spec: Arc<RunnerPoolSpec>,
    pub github: GitHubTarget,
    /// `spec.labels`, which does not include the pool's name.
    pub labels: Vec<String>,
    pub min_runners: usize,
    pub max_runners: usize,
    pub idle_timeout: Duration,
    pub start_timeout: Duration,
    pub drained: bool,
    /// A hash of the settings that affect the pod. Idle runners with another revision are replaced.
    pub revision: Arc<str>,
    /// The same hash without the safeguards, which changes only with the spec.
    pub written_revision: Arc<str>,
    pub template: Template,
    pub container_mode: Option<ContainerMode>,
    pub caches: Vec<Cache>,
    /// None until `risks` has judged the pool.
    pub safeguards: Safeguards,
    /// None until the namespace's LimitRanges have been read.
    pub default_requests: DefaultRequests,
    schedules: Vec<Schedule>,
}

impl Pool {
    pub fn read(object: &DynamicObject) -> Result<Self, Diagnostic> {
        Problems::first(|problems| Self::read_all(object, problems).0)
    }

    /// Goes on after a problem, and returns as much as it could read.
    pub(super) fn read_all(object: &DynamicObject, problems: &mut Problems) -> (Option<Self>, Option<Template>) {
        let name = object.metadata.name.as_deref().unwrap_or_default();
        if !is_dns_label(name) {
            problems.add(
                format!("metadata.name: {} is not a DNS label", quoted(name)),
                "create the pool under a name of at most 63 lower-case letters, digits and inner hyphens",
            );
        }
        let Some(spec) = deserialize::<RunnerPoolSpec>(&object.data["spec"], &SPEC_SCHEMA, "spec", problems) else {
            return (None, None);
        };
        let github = GitHubTarget::new(&spec.github, problems);
        let RunnerPoolSpec { min_runners, max_runners, .. } = spec;
        check_min_runners("spec", min_runners, max_runners, problems);
        if spec.start_timeout.0 < Duration::from_secs(1) {
            problems.add(
                "spec.startTimeout is under 1s, so every runner would be replaced before it starts",
                "allow for a new node and an image pull; the default is 30m",
            );
        }
        let template = Template::new(spec.template.as_ref(), problems);
        let caches = cache::read_all(&spec.caches, problems);
        spec.proxy.iter().for_each(|proxy| proxy.check(problems));
        spec.ca_bundle.iter().for_each(|bundle| bundle.check(problems));
        spec.allow.iter().for_each(|allow| allow.check(problems));
        spec.rerun.iter().for_each(|rerun| rerun.check(problems));
        let labels = labels(&spec.labels, problems);
        spec.prices.iter().for_each(|prices| check_prices(prices, problems));
        let container_mode = spec.container_mode.as_ref().and_then(|mode| ContainerMode::new(mode, problems));
        let schedules = Schedule::read_all(&spec.schedules, max_runners, problems);
        conflicts::check(&spec, &template, container_mode.as_ref(), problems);

        let revision = revision(&object.data["spec"], &template, &caches);
        let pool = github.map(|github| Self {
            key: PoolKey::new(object.metadata.namespace.as_deref().unwrap_or("default"), name),
            uid: object.uid().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            github,
            labels,
            min_runners,
            max_runners,
            idle_timeout: spec.idle_timeout.0,
            start_timeout: spec.start_timeout.0,
            drained: is_drained(object),
            written_revision: revision.clone(),
            revision,
            template: template.clone(),
            container_mode,
            caches,
            safeguards: Safeguards::default(),
            default_requests: DefaultRequests::default(),
            schedules,
            spec: Arc::new(spec),
        });
        (pool, Some(template))
    }

    pub fn prewarm(&self) -> Option<PrewarmSettings> {
        self.spec.prewarm.map(|own| PrewarmSettings { target_wait: own.target_wait.0, max_warm: own.max_warm })
    }

    /// How many idle runners to keep at `now`. The first active schedule overrides `minRunners`.
    pub fn min_runners_at(&self, now: Timestamp) -> usize {
        let active = self.schedules.iter().find(|schedule| schedule.is_active(now));
        active.map_or(self.min_runners, |schedule| schedule.min_runners)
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

fn labels(labels: &[Label], problems: &mut Problems) -> Vec<String> {
    for (index, Label(label)) in labels.iter().enumerate() {
        if !is_github_name(label, MAX_LABEL_LEN) || label.contains(',') {
            problems.add(
                format!("spec.labels[{index}] is not a label"),
                format!("write one label per item: 1 to {MAX_LABEL_LEN} characters, with no comma and no space at either end"),
            );
        }
    }
    labels.iter().map(|Label(label)| label.clone()).collect()
}

fn check_prices(prices: &BTreeMap<String, f64>, problems: &mut Problems) {
    if prices.len() > MAX_PRICES {
        return problems.add(format!("spec.prices has {} items", prices.len()), format!("keep at most {MAX_PRICES}"));
    }
    for (resource, price) in prices {
        if !can_be_priced(resource) {
            problems.add(
                format!("spec.prices: {} is not a resource", quoted(resource)),
                "name it as in a container's requests: cpu, memory, ephemeral-storage or DOMAIN/NAME",
            );
        } else if !Prices::is_valid(*price) {
            problems.add(
                format!("spec.prices: the price of {resource} is {price}"),
                "give what an hour of a core, a GiB or a unit costs, such as 0.04",
            );
        }
    }
}

/// A new revision replaces idle runners, so upgrading Startline must not change it. That is why it hashes the JSON as
/// written, without our defaults, and leaves out settings that are unset.
fn revision(written: &Value, template: &Template, caches: &[Cache]) -> Arc<str> {
    let mut settings = json!({ "template": template.json() });
    for key in ["containerMode", "proxy", "caBundle"] {
        settings[key] = written[key].clone();
    }
    if !caches.is_empty() {
        settings["caches"] = caches.iter().map(|cache| (&*cache.name, &*cache.revision)).collect::<Value>();
    }
    digest(without_nulls(&settings))
}
