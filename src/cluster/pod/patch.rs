//! The merge patches that are applied to a runner's pod after it is created.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{BUSY_LABEL, KEEP_SAFE_TO_EVICT_ANNOTATION, RUNNER_ID_ANNOTATION, SAFE_TO_EVICT_ANNOTATION};
use crate::model::{JobId, JobRef, Repository, RunId, RunnerId, intern, text::plain};

/// The annotations that ask the cluster autoscaler and Karpenter to leave a pod's node alone.
const PROTECTION: [(&str, &str); 2] = [(SAFE_TO_EVICT_ANNOTATION, "false"), ("karpenter.sh/do-not-disrupt", "true")];
const MAX_LABEL_VALUE_LEN: usize = 63;

// Each is both a label and an annotation.
const OWNER: &str = "startline.dev/owner";
const REPOSITORY: &str = "startline.dev/repository";
const WORKFLOW: &str = "startline.dev/workflow";
const JOB: &str = "startline.dev/job";
const RUN_ID: &str = "startline.dev/run-id";
const JOB_ID: &str = "startline.dev/job-id";

/// The annotations that protect a busy pod from eviction, without those that the user has set.
pub struct Protection(pub(super) Vec<(&'static str, &'static str)>);

impl Protection {
    pub fn unless(is_set: impl Fn(&str) -> bool) -> Self {
        Self(PROTECTION.into_iter().filter(|(key, _)| !is_set(key)).collect())
    }

    /// For a pod that is built from this template.
    pub fn of_template(template: &Value) -> Self {
        Self::unless(|key| !template["metadata"]["annotations"][key].is_null())
    }

    /// For a runner's pod whose template is no longer known.
    pub fn of_runner(pod: &ObjectMeta) -> Self {
        let has = |key: &str| pod.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(key));
        Self::unless(|key| has(if key == SAFE_TO_EVICT_ANNOTATION { KEEP_SAFE_TO_EVICT_ANNOTATION } else { key }))
    }

    /// Whether the pod has all of it, and the busy label that the PodDisruptionBudget selects.
    pub fn is_on(&self, pod: &ObjectMeta) -> bool {
        let has = |map: &Option<BTreeMap<String, String>>, key: &str, value: &str| {
            map.as_ref().and_then(|map| map.get(key)).is_some_and(|own| own == value)
        };
        has(&pod.labels, BUSY_LABEL, "true") && self.0.iter().all(|(key, value)| has(&pod.annotations, key, value))
    }
}

/// Marks a pod busy, protects it from eviction, and labels it with its job.
pub fn busy_patch(protection: &Protection, id: Option<RunnerId>, job: &JobRef) -> Value {
    let mut labels = json!({ BUSY_LABEL: "true" });
    let mut annotations: Value = protection.0.iter().copied().collect();
    if let Some(id) = id {
        annotations[RUNNER_ID_ANNOTATION] = json!(id.to_string());
    }

    // A label is for grouping, and its annotation has the exact text.
    let mut set = |key: &str, short: &str, exact: &str| {
        labels[key] = json!(label_value(short));
        annotations[key] = json!(exact);
    };
    if let Some(repository) = &job.repository {
        set(OWNER, &repository.owner, &repository.owner);
        set(REPOSITORY, &repository.name, &repository.to_string());
    }
    if let Some(workflow) = &job.workflow {
        set(WORKFLOW, workflow_file(workflow).unwrap_or(workflow), workflow);
    }
    if let Some(name) = &job.name {
        set(JOB, name, name);
    }
    let ids = [(RUN_ID, job.run.map(|run| run.0)), (JOB_ID, job.id.map(|id| id.0))];
    for (key, id) in ids {
        if let Some(id) = id.map(|id| id.to_string()) {
            set(key, &id, &id);
        }
    }
    json!({ "metadata": { "labels": labels, "annotations": annotations } })
}

/// One part of a [`busy_patch`], for a cluster that refuses the whole.
pub struct PatchPart {
    pub what: String,
    pub patch: Value,
    /// The next best patch, if this one is refused too.
    pub fallback: Option<Value>,
}

/// Splits a [`busy_patch`] into parts that an admission policy may judge differently, the most important first.
pub fn busy_patch_parts(patch: &Value) -> Vec<PatchPart> {
    let mut rest = patch["metadata"].clone();
    let mut parts = Vec::new();
    let pins = PROTECTION.map(|(key, _)| ("annotations", key));
    for (field, key) in [("labels", BUSY_LABEL)].into_iter().chain(pins) {
        let Some(value) = rest[field].as_object_mut().and_then(|map| map.remove(key)) else { continue };
        let set = |value: Value| json!({ "metadata": { field: { key: value } } });
        // An idle runner's pod says that it is safe to evict, and a busy one must at least stop saying so.
        let fallback = (key == SAFE_TO_EVICT_ANNOTATION).then(|| set(Value::Null));
        parts.push(PatchPart { what: key.into(), patch: set(value), fallback });
    }
    let fields = rest.as_object().into_iter().flatten().filter(|(_, value)| **value != json!({}));
    parts.extend(fields.map(|(field, value)| PatchPart {
        what: format!("other {field}"),
        patch: json!({ "metadata": { field: value } }),
        fallback: None,
    }));
    parts
}

/// Reads back what [`busy_patch`] wrote.
pub(super) fn job_from_annotations(annotations: &BTreeMap<String, String>) -> JobRef {
    let text = |key: &str| annotations.get(key).map(|text| intern(&plain(text, 500)));
    let id = |key: &str| annotations.get(key)?.parse().ok();
    JobRef {
        repository: annotations.get(REPOSITORY).and_then(|name| Repository::parse(name)),
        workflow: text(WORKFLOW),
        name: text(JOB),
        run: id(RUN_ID).map(RunId),
        id: id(JOB_ID).map(JobId),
    }
}

/// Any change to a pod makes the kubelet retry starting it at once, instead of after its back-off.
pub fn wake_patch() -> Value {
    json!({ "metadata": { "annotations": { "startline.dev/registered": "true" } } })
}

/// The file in `OWNER/REPO/.github/workflows/FILE@REF`, which is the same on every branch.
fn workflow_file(workflow: &str) -> Option<&str> {
    workflow.split_once("/.github/workflows/")?.1.split('@').next()
}

/// Turns `text` into a valid label value. If letters are lost, a hash of the whole text keeps different names distinct.
fn label_value(text: &str) -> String {
    let is_separator = |character: char| !character.is_ascii_alphanumeric() && !matches!(character, '.' | '_');
    let words: Vec<&str> = text.split(is_separator).filter(|word| !word.is_empty()).collect();
    let trim = |value: &str| value.trim_matches(['-', '.', '_']).to_owned();
    let mut value = trim(&words.join("-"));
    if text.is_ascii() && value.len() <= MAX_LABEL_VALUE_LEN {
        return value;
    }
    let hash = hex::encode(&Sha256::digest(text)[..4]);
    value.truncate(MAX_LABEL_VALUE_LEN - hash.len() - 1);
    trim(&format!("{}-{hash}", trim(&value)))
}
