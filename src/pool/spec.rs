use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    Binding, Template,
    fields::{Fields, invalid, is_dns_label, is_tidy},
};
use crate::model::{PoolKey, Trouble, text::plain};

/// With the value `true`, the pool takes no more jobs.
pub const DRAIN_ANNOTATION: &str = "startline.dev/drain";

pub(super) const FIELDS: &[&str] =
    &["github", "labels", "minRunners", "maxRunners", "idleTimeout", "startTimeout", "template"];
const MOST_RUNNERS: usize = 100_000;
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
}

impl Pool {
    pub fn read(object: &DynamicObject) -> Result<Self, Trouble> {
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

        Ok(Self {
            key: PoolKey::new(object.metadata.namespace.as_deref().unwrap_or("default"), name),
            uid: object.uid().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            github,
            labels: labels(&spec)?,
            min_runners,
            max_runners,
            idle_timeout: spec.duration("idleTimeout")?.unwrap_or(Duration::from_secs(2 * 60)),
            start_timeout,
            drained: object.annotations().get(DRAIN_ANNOTATION).is_some_and(|value| value.eq_ignore_ascii_case("true")),
            revision: revision(&template),
            template,
        })
    }
}

fn labels(spec: &Fields) -> Result<Vec<String>, Trouble> {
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
fn revision(template: &Template) -> Arc<str> {
    let mut settings = json!({ "template": template.json() });
    settings.sort_all_objects();
    hex::encode(&Sha256::digest(settings.to_string())[..5]).into()
}
