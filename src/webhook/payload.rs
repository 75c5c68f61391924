//! Parses a delivery's body. Only the fields that identify a job must be valid; other invalid fields are ignored.

use std::{borrow::Cow, fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::model::{
    Job, JobEvent, JobId, JobState, JobTimes, Labels, Repository, RunId, RunnerId, intern,
    text::{decode, plain},
};

/// GitHub's own payloads are fewer than ten deep.
const MAX_DEPTH: usize = 64;
/// The most labels that a runner can have.
const MAX_LABELS: usize = 100;
/// One character more than a pool's label may have, so that a truncated label matches no pool.
const TEXT_LIMIT: usize = 256;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the header X-GitHub-Event is missing")]
    NoEvent,
    #[error("the body is neither a JSON object nor a form whose field `payload` holds one")]
    NoObject,
    #[error("the body is not valid JSON: {0}")]
    Json(String),
    #[error("the body is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("workflow_job.labels must be a list of at most {MAX_LABELS} strings")]
    Labels,
    #[error("{0} is missing or is not {1}")]
    Field(&'static str, &'static str),
}

/// A field left unparsed until it is needed, so that a body cannot expand into a large tree in memory.
type Raw<'a> = Option<&'a RawValue>;

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    action: Raw<'a>,
    workflow_job: Raw<'a>,
    repository: Raw<'a>,
    enterprise: Raw<'a>,
}

#[derive(Deserialize)]
struct WorkflowJob<'a> {
    #[serde(borrow)]
    id: Raw<'a>,
    run_id: Raw<'a>,
    status: Raw<'a>,
    conclusion: Raw<'a>,
    name: Raw<'a>,
    workflow_name: Raw<'a>,
    labels: Raw<'a>,
    run_attempt: Raw<'a>,
    created_at: Raw<'a>,
    started_at: Raw<'a>,
    completed_at: Raw<'a>,
    runner_id: Raw<'a>,
    runner_name: Raw<'a>,
}

#[derive(Deserialize)]
struct RepositoryName {
    full_name: String,
}

#[derive(Deserialize)]
struct Enterprise {
    slug: String,
}

/// The job event in a body, or `None` for another event or an action that we do not know.
pub fn read(event: Option<&str>, body: &[u8]) -> Result<Option<JobEvent>, Unreadable> {
    let body = decode(body);
    let json = document(&body)?;
    if is_too_deep(&json) {
        return Err(Unreadable::TooDeep);
    }
    let malformed = |error: serde_json::Error| Unreadable::Json(plain(&error.to_string(), 200));
    if event.ok_or(Unreadable::NoEvent)? != "workflow_job" {
        return serde_json::from_str::<IgnoredAny>(&json).map(|_| None).map_err(malformed);
    }
    let envelope: Envelope = serde_json::from_str(&json).map_err(malformed)?;
    let action = text(envelope.action).ok_or(Unreadable::Field("action", "a string"))?;
    if !matches!(&*action, "queued" | "waiting" | "in_progress" | "completed") {
        return Ok(None);
    }
    job_event(&action, &envelope).map(Some)
}

fn job_event(action: &str, envelope: &Envelope) -> Result<JobEvent, Unreadable> {
    let fields: WorkflowJob =
        (envelope.workflow_job.filter(|raw| !is_long_text(raw)).and_then(|raw| serde_json::from_str(raw.get()).ok()))
            .ok_or(Unreadable::Field("workflow_job", "an object"))?;
    let id = |raw, path| value(raw).ok_or(Unreadable::Field(path, "a whole number"));
    let job = Job {
        id: JobId(id(fields.id, "workflow_job.id")?),
        run: RunId(id(fields.run_id, "workflow_job.run_id")?),
        repository: value(envelope.repository)
            .and_then(|RepositoryName { full_name }| Repository::parse(&full_name))
            .ok_or(Unreadable::Field("repository.full_name", "OWNER/NAME"))?,
        enterprise: value(envelope.enterprise).map(|Enterprise { slug }| plain(&slug, TEXT_LIMIT).into()),
        name: intern(&text(fields.name).unwrap_or_default()),
        workflow: text(fields.workflow_name).map(|name| intern(&name)),
        labels: fields.labels.map(labels).transpose()?.unwrap_or_default(),
        attempt: value(fields.run_attempt),
        times: JobTimes {
            created: value(fields.created_at),
            started: value(fields.started_at),
            completed: value(fields.completed_at),
        },
    };

    // The action and the status may disagree. The more advanced state wins, and waiting for approval beats `queued`.
    let state = match (action, &*text(fields.status).unwrap_or_default()) {
        ("completed", _) | (_, "completed") => JobState::Completed { conclusion: text(fields.conclusion) },
        ("in_progress", _) | (_, "in_progress") => JobState::Running,
        ("waiting", _) | (_, "waiting" | "pending" | "requested") => JobState::Gated,
        _ => JobState::Queued,
    };
    // A `queued` delivery can name a runner, which means nothing. GitHub writes 0, null or "" for no runner.
    let name = text(fields.runner_name).filter(|_| matches!(action, "in_progress" | "completed"));
    let runner_id = value(fields.runner_id).filter(|id| *id != 0).map(RunnerId);
    Ok(JobEvent { job, state, runner: name.map(|name| ((*name).into(), runner_id)) })
}

/// Finds the JSON in a raw or form-encoded body. `Content-Type` is ignored, because the signature does not cover it.
fn document(body: &str) -> Result<Cow<'_, str>, Unreadable> {
    let body = body.trim_ascii();
    if body.starts_with('{') {
        return Ok(body.into());
    }
    let field = url::form_urlencoded::parse(body.as_bytes()).find(|(name, _)| name == "payload");
    field.map(|(_, json)| json).filter(|json| json.trim_start().starts_with('{')).ok_or(Unreadable::NoObject)
}

/// Checked by hand, because serde_json does not limit the depth of values that it skips.
fn is_too_deep(json: &str) -> bool {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    json.bytes().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

/// Where another type is expected, serde quotes the whole string in its error, at several times the size.
fn is_long_text(raw: &RawValue) -> bool {
    raw.get().starts_with('"') && raw.get().len() > TEXT_LIMIT
}

fn value<T: DeserializeOwned>(raw: Raw) -> Option<T> {
    serde_json::from_str(raw.filter(|raw| !is_long_text(raw))?.get()).ok()
}

fn text(raw: Raw) -> Option<Arc<str>> {
    let text = plain(&serde_json::from_str::<String>(raw?.get()).ok()?, TEXT_LIMIT);
    (!text.is_empty()).then(|| text.into())
}

/// Stops parsing as soon as there are too many labels.
fn labels(raw: &RawValue) -> Result<Labels, Unreadable> {
    struct AtMost;

    impl<'de> Visitor<'de> for AtMost {
        type Value = Labels;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list of labels")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Labels, A::Error> {
            // serde_json refuses a list that its visitor leaves unfinished.
            let labels = std::iter::from_fn(|| list.next_element::<String>().transpose()).take(MAX_LABELS);
            labels.map(|label| Ok(plain(&label?, TEXT_LIMIT))).collect()
        }
    }

    if is_long_text(raw) {
        return Err(Unreadable::Labels);
    }
    raw.deserialize_seq(AtMost).map_err(|_| Unreadable::Labels)
}
