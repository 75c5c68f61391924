//! Setup's decisions: where to begin, and whether the App that exists is the one that was asked for.

use super::{destination::Held, diagnostic};
use crate::{
    github::manifest::{AppCredential, EVENT, Manifest, Profile},
    model::{Diagnostic, GitHubUrl},
};

pub enum Start {
    Create,
    /// The journal alone has the key.
    Store(AppCredential),
    /// The destination has it.
    Install(AppCredential),
    /// The destination holds what is not this setup's.
    Refuse,
}

/// `issued` is from the journal.
pub fn start(issued: Option<AppCredential>, held: Held, account: &GitHubUrl) -> Start {
    match (issued, held) {
        (None, Held::Nothing) => Start::Create,
        (Some(issued), Held::Nothing) => Start::Store(issued),
        (Some(issued), Held::App(held)) if held.has_key_of(&issued) => Start::Install(issued),
        (None, Held::App(held)) if held.account == *account => Start::Install(*held),
        (_, Held::App(_) | Held::SomethingElse) => Start::Refuse,
    }
}

/// `reported` is GitHub's word, which it may not give, and `flagged` is `--user`.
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

/// They differ if the browser was signed in as someone else, or an earlier run had other arguments.
pub fn compare(manifest: &Manifest, app: &Profile, has_webhook_secret: bool) -> Result<(), Diagnostic> {
    let differs = |flaw: String, fix: &str| {
        let fix = format!("{fix} at {}, or choose another destination for a new App", manifest.apps_page());
        Err(diagnostic(format!("the App \"{}\" {flaw}", app.name), fix))
    };
    if app.owner != manifest.owner {
        return differs(format!("belongs to {}, and not to {}", app.owner, manifest.owner), "transfer it");
    }
    for permission in manifest.permissions() {
        if !app.permissions.get(permission.key).is_some_and(|held| held == permission.level || held == "write") {
            return differs(format!("lacks the permission {}: {}", permission.title, permission.level), "add that");
        }
    }
    match manifest.webhook.as_ref().or(app.webhook.as_ref().filter(|_| has_webhook_secret)) {
        None => Ok(()),
        Some(url) if app.webhook.as_ref() != Some(url) => differs(format!("sends no webhooks to {url}"), "set that"),
        Some(_) if !app.events.iter().any(|event| event == EVENT) => {
            differs("is not subscribed to the event Workflow job".into(), "subscribe it")
        }
        Some(_) if !has_webhook_secret => {
            differs("has no webhook_secret beside its key".into(), "store one there, and set the same")
        }
        Some(_) => Ok(()),
    }
}
