//! Setup's decisions: where to begin, and whether the App that exists is the one that was asked for.

use super::{destination::Contents, diagnostic};
use crate::{
    github::manifest::{AppCredential, EVENT, Manifest, Profile},
    model::{Diagnostic, GitHubUrl},
};

pub enum FirstStep {
    Create,
    /// Only the journal has the key.
    Store(AppCredential),
    /// The destination has the key.
    Install(AppCredential),
}

/// `issued` is the key in the journal, if any. Returns `None` if the destination contains something that this setup
/// did not create.
pub fn first_step(issued: Option<AppCredential>, existing: Contents, account: &GitHubUrl) -> Option<FirstStep> {
    match (issued, existing) {
        (None, Contents::Empty) => Some(FirstStep::Create),
        (Some(issued), Contents::Empty) => Some(FirstStep::Store(issued)),
        (Some(issued), Contents::App(existing)) if existing.has_key_of(&issued) => Some(FirstStep::Install(issued)),
        (None, Contents::App(existing)) if existing.account == *account => Some(FirstStep::Install(*existing)),
        (_, Contents::App(_) | Contents::Other) => None,
    }
}

/// `reported` is what GitHub says, if it shows the account. `flagged` is `--user`.
pub fn owner_is_user(manifest: &Manifest, reported: Option<bool>, flagged: bool) -> Result<bool, Diagnostic> {
    let is_user = reported.unwrap_or(flagged);
    if is_user && manifest.repository().is_none() {
        return Err(diagnostic(
            format!("{} is a user, and GitHub gives runners only to a user's repositories", manifest.owner),
            format!("give one of them, as {}/REPOSITORY; the App will serve the others too", manifest.account),
        ));
    }
    Ok(is_user)
}

/// Checks the App against the manifest. They differ if the browser was signed in as someone else, or an earlier run had
/// other arguments.
pub fn check_app(manifest: &Manifest, app: &Profile, has_webhook_secret: bool) -> Result<(), Diagnostic> {
    let mismatch = |problem: String, fix: &str| {
        let fix = format!("{fix} at {}, or choose another destination for a new App", manifest.apps_page());
        Err(diagnostic(format!("the App \"{}\" {problem}", app.name), fix))
    };
    if app.owner != manifest.owner {
        return mismatch(format!("belongs to {}, and not to {}", app.owner, manifest.owner), "transfer it");
    }
    for permission in manifest.permissions() {
        if !app.permissions.get(permission.key).is_some_and(|level| level == permission.level || level == "write") {
            return mismatch(format!("lacks the permission {}: {}", permission.title, permission.level), "add that");
        }
    }
    match manifest.webhook.as_ref().or(app.webhook.as_ref().filter(|_| has_webhook_secret)) {
        None => Ok(()),
        Some(url) if app.webhook.as_ref() != Some(url) => mismatch(format!("sends no webhooks to {url}"), "set that"),
        Some(_) if !app.events.iter().any(|event| event == EVENT) => {
            mismatch("is not subscribed to the event Workflow job".into(), "subscribe it")
        }
        Some(_) if !has_webhook_secret => {
            mismatch("has no webhook_secret beside its key".into(), "store one there, and set the same")
        }
        Some(_) => Ok(()),
    }
}
