//! Reads deliveries from files: saved payloads and recordings.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use secrecy::SecretString;

use super::{
    diagnostic,
    documents::{self, DocumentError, RawObject, offset_in, read_text},
    message::{EVENT_HEADER, Message},
    recording::Entry,
};
use crate::{
    model::{Diagnostic, elapsed, text::plain},
    webhook::body,
};

/// A payload does not name its event, so the event is inferred from the first of these keys that is present.
const EVENT_BY_KEY: [(&str, &str); 7] = [
    ("workflow_job", "workflow_job"),
    ("zen", "ping"),
    ("check_run", "check_run"),
    ("check_suite", "check_suite"),
    ("workflow_run", "workflow_run"),
    ("pusher", "push"),
    ("repositories_added", "installation_repositories"),
];
const SAVE_WHOLE_PAYLOAD: &str = "save the whole payload, as the webhook's Recent Deliveries page shows it";

#[derive(Debug)]
pub struct SavedDelivery {
    /// The file name, with the line number if the file has several deliveries.
    pub(super) location: String,
    /// How long after the file's previous delivery it was recorded.
    pub(super) delay: Duration,
    /// Whether the delivery may be signed again. Otherwise it is sent with its original signature.
    pub(super) trusted: bool,
    pub(super) message: Message,
}

/// Reads the first secret from a file in the format of a credential's `webhook_secret`: one secret per line.
pub fn read_secret(path: &Path) -> Result<SecretString, Diagnostic> {
    let text = read_text(path)?;
    let secret = text.lines().map(str::trim).find(|line| !line.is_empty());
    let fix = "point --secret-file at the controller's webhook_secret";
    secret.map(Into::into).ok_or_else(|| diagnostic(format!("{} holds no secret", path.display()), fix))
}

/// Returns every delivery in the files, or the first error.
pub fn read_deliveries(paths: &[PathBuf]) -> Result<Vec<SavedDelivery>, Diagnostic> {
    let files = paths.iter().map(|path| parse(path, &read_text(path)?)).collect::<Result<Vec<_>, _>>()?;
    Ok(files.into_iter().flatten().collect())
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Vec<SavedDelivery>, Diagnostic> {
    // A webhook whose content type is a form sends the JSON in the field `payload`.
    let form = text.starts_with("payload=").then(|| url::form_urlencoded::parse(text.as_bytes()).next()).flatten();
    let text = form.as_ref().map_or(text, |(_, json)| json);
    let documents = documents::split(text).map_err(|(line, error)| error.into_diagnostic(path, line))?;
    if documents.is_empty() {
        return Err(diagnostic(format!("{} holds no delivery", path.display()), "name a saved payload or a recording"));
    }

    let (name, is_single) = (plain(&path.display().to_string(), 200), documents.len() == 1);
    let mut latest: Option<Timestamp> = None;
    let deliveries = documents.into_iter().map(|(line, document)| {
        let location = if is_single { name.clone() } else { format!("{name}:{line}") };
        let saved = |delay, trusted, message| SavedDelivery { location, delay, trusted, message };
        let delivery = match Entry::parse(document) {
            Some(entry) => entry.map(|Entry { at, accepted, message }| {
                let delay = latest.map(|latest| elapsed(latest, at)).unwrap_or_default();
                latest = latest.max(Some(at));
                saved(delay, accepted, message)
            }),
            None => payload(document).map(|message| saved(Duration::ZERO, true, message)),
        };
        delivery.and_then(validate).map_err(|error| error.into_diagnostic(path, line))
    });
    deliveries.collect()
}

fn payload(document: &str) -> Result<Message, DocumentError> {
    let invalid = |message| DocumentError::new(message, SAVE_WHOLE_PAYLOAD);
    let fields = RawObject::parse(document).ok_or_else(|| invalid("this is not a JSON object"))?;
    from_deliveries_api(&fields)
        .or_else(|| Some(Message::new([(EVENT_HEADER.into(), infer_event(&fields)?.into())], document.into())))
        .ok_or_else(|| invalid("this is not a payload of workflow_job or another known event"))
}

/// Checks that the receiver can parse whatever we sign. Untrusted deliveries are left for the receiver to reject.
fn validate(saved: SavedDelivery) -> Result<SavedDelivery, DocumentError> {
    if saved.message.body.len() > body::LIMIT {
        return Err(DocumentError::new("the payload is larger than 25 MiB, which GitHub never sends", "leave it out"));
    }
    if saved.trusted {
        saved.message.parse().map_err(|reason| DocumentError::new(reason.to_string(), SAVE_WHOLE_PAYLOAD))?;
    }
    Ok(saved)
}

/// Reads a response of GitHub's `GET …/deliveries/ID`.
fn from_deliveries_api(fields: &RawObject) -> Option<Message> {
    let body = fields.object("request")?.raw("payload")?;
    Some(Message::new([(EVENT_HEADER.into(), fields.value("event")?)], body.into()))
}

fn infer_event(fields: &RawObject) -> Option<&'static str> {
    let inferred = EVENT_BY_KEY.into_iter().find(|(key, _)| fields.raw(key).is_some());
    // Every delivery to an App has `installation`, but only the `installation` event includes its `app_id`.
    inferred.map(|(_, event)| event).or_else(|| fields.object("installation")?.raw("app_id").map(|_| "installation"))
}

/// Gives each job an id that no controller has seen, the same in all of its events.
pub fn assign_new_job_ids(deliveries: &mut [SavedDelivery], now: Timestamp) {
    // A timestamp in microseconds is far above GitHub's job ids, and still an exact integer in JavaScript.
    let first = now.as_microsecond().unsigned_abs();
    let mut ids = BTreeMap::new();
    for SavedDelivery { message: Message { body, .. }, .. } in deliveries.iter_mut().filter(|saved| saved.trusted) {
        let Some(old) = RawObject::parse(body).and_then(|fields| fields.object("workflow_job")?.raw("id")) else {
            continue;
        };
        let next = first.saturating_add(ids.len() as u64);
        let (start, length, new) = (offset_in(body, old), old.len(), *ids.entry(old.to_owned()).or_insert(next));
        body.replace_range(start..start + length, &new.to_string());
    }
}
