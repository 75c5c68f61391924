//! Deliveries in files: payloads as people keep them, and recordings.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use secrecy::SecretString;

use super::{
    diagnostic,
    documents::{self, Fields, Flaw, offset_in, read_text},
    message::{EVENT, Message},
    recording::Entry,
};
use crate::{
    model::{Diagnostic, elapsed, text::plain},
    webhook::body,
};

/// A payload does not name its event, but these keys give it away. The first that is present counts.
const TELLTALE_KEYS: [(&str, &str); 7] = [
    ("workflow_job", "workflow_job"),
    ("zen", "ping"),
    ("check_run", "check_run"),
    ("check_suite", "check_suite"),
    ("workflow_run", "workflow_run"),
    ("pusher", "push"),
    ("repositories_added", "installation_repositories"),
];
const SAVE_IT_WHOLE: &str = "save the whole payload, as the webhook's Recent Deliveries page shows it";

#[derive(Debug)]
pub struct Saved {
    /// The file, and the line if it holds several.
    pub(super) place: String,
    /// How long after the file's previous delivery it was recorded.
    pub(super) after: Duration,
    /// Whether it may be signed. If not, it goes with the signature that it came with.
    pub(super) trusted: bool,
    pub(super) message: Message,
}

/// The first secret in a file that is written as a credential's `webhook_secret` is.
pub fn read_secret(path: &Path) -> Result<SecretString, Diagnostic> {
    let text = read_text(path)?;
    let secret = text.lines().map(str::trim).find(|line| !line.is_empty());
    secret.map(Into::into).ok_or_else(|| {
        diagnostic(
            format!("{} holds no secret", path.display()),
            "point --secret-file at the controller's webhook_secret",
        )
    })
}

/// Every delivery in the files, or the first flaw in any.
pub fn read_deliveries(paths: &[PathBuf]) -> Result<Vec<Saved>, Diagnostic> {
    let files = paths.iter().map(|path| parse(path, &read_text(path)?)).collect::<Result<Vec<_>, _>>()?;
    Ok(files.into_iter().flatten().collect())
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Vec<Saved>, Diagnostic> {
    // The body of a hook whose content type is a form.
    let form = text.starts_with("payload=").then(|| url::form_urlencoded::parse(text.as_bytes()).next()).flatten();
    let text = form.as_ref().map_or(text, |(_, json)| json);
    let documents = documents::split(text).map_err(|(line, flaw)| flaw.at(path, line))?;
    if documents.is_empty() {
        return Err(diagnostic(format!("{} holds no delivery", path.display()), "name a saved payload or a recording"));
    }

    let (name, is_alone) = (plain(&path.display().to_string(), 200), documents.len() == 1);
    let mut latest: Option<Timestamp> = None;
    let deliveries = documents.into_iter().map(|(line, document)| {
        let place = if is_alone { name.clone() } else { format!("{name}:{line}") };
        let saved = match Entry::parse(document) {
            Some(entry) => entry.map(|Entry { at, accepted, message }| {
                let after = latest.map(|latest| elapsed(latest, at)).unwrap_or_default();
                latest = latest.max(Some(at));
                Saved { place, after, trusted: accepted, message }
            }),
            None => payload(document).map(|message| Saved { place, after: Duration::ZERO, trusted: true, message }),
        };
        saved.and_then(checked).map_err(|flaw| flaw.at(path, line))
    });
    deliveries.collect()
}

fn payload(document: &str) -> Result<Message, Flaw> {
    let fields = Fields::of(document).ok_or_else(|| Flaw::new("this is not a JSON object", SAVE_IT_WHOLE))?;
    from_deliveries_api(&fields)
        .or_else(|| Some(Message::new([(EVENT.into(), event_of(&fields)?.into())], document.into())))
        .ok_or_else(|| Flaw::new("this is no payload of workflow_job, or of another known event", SAVE_IT_WHOLE))
}

/// Whatever we sign, the receiver can read. What a stranger may have written is left for it to judge.
fn checked(saved: Saved) -> Result<Saved, Flaw> {
    if saved.message.body.len() > body::LIMIT {
        return Err(Flaw::new("the payload is larger than 25 MiB, which GitHub never sends", "leave it out"));
    }
    if saved.trusted {
        saved.message.read().map_err(|why| Flaw::new(why.to_string(), SAVE_IT_WHOLE))?;
    }
    Ok(saved)
}

/// What `GET …/deliveries/ID` answers.
fn from_deliveries_api(fields: &Fields) -> Option<Message> {
    let body = fields.object("request")?.text("payload")?;
    Some(Message::new([(EVENT.into(), fields.value("event")?)], body.into()))
}

fn event_of(fields: &Fields) -> Option<&'static str> {
    let telltale = TELLTALE_KEYS.into_iter().find(|(key, _)| fields.text(key).is_some());
    // Every delivery to an App names the installation, but only this event describes it.
    telltale.map(|(_, event)| event).or_else(|| fields.object("installation")?.text("app_id").map(|_| "installation"))
}

/// Gives each job an id that no controller has seen, the same in all of its events.
pub fn as_new_jobs(deliveries: &mut [Saved], now: Timestamp) {
    // Far above GitHub's ids, and still exact in JavaScript.
    let first = now.as_microsecond().unsigned_abs();
    let mut ids = BTreeMap::new();
    for Saved { message: Message { body, .. }, .. } in deliveries.iter_mut().filter(|saved| saved.trusted) {
        let Some(old) = Fields::of(body).and_then(|fields| fields.object("workflow_job")?.text("id")) else { continue };
        let next = first.saturating_add(ids.len() as u64);
        let (start, length, new) = (offset_in(body, old), old.len(), *ids.entry(old.to_owned()).or_insert(next));
        body.replace_range(start..start + length, &new.to_string());
    }
}
