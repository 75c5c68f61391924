//! A credential's identity and its permissions at GitHub.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    doctor::check::{CREDENTIAL, Check, EVENTS, INSTALLATION, KEY, PERMISSIONS},
    github::{
        app::{App, Grants, Installation},
        probe::{Probe, Token},
    },
    model::{Diagnostic, GitHubUrl, Scope, ScopeKind, later},
};

const EXPIRY_WARNING: Duration = Duration::from_hours(14 * 24);
/// A permission's name in GitHub's API, and its wording on the App's settings page.
type Permission = (&'static str, &'static str);
const RUNNERS: Permission = ("organization_self_hosted_runners", "the organisation permission \"Self-hosted runners\"");
const ADMINISTRATION: Permission = ("administration", "the repository permission \"Administration\"");
const ACTIONS: Permission = ("actions", "the repository permission \"Actions\"");
const RUNNER_SCOPES: [&str; 5] =
    ["admin:org", "manage_runners:org", "repo", "admin:enterprise", "manage_runners:enterprise"];
const WITHOUT_ACTIONS: &str = "jobs cannot be looked up, so repairs and `why` know less";

pub fn evaluate_files(probe: Option<&Probe>, diagnostic: Option<Diagnostic>) -> Check {
    match (probe, diagnostic) {
        (Some(_), Some(diagnostic)) => CREDENTIAL
            .fail(format!("{}; its last good value is used only until a restart", diagnostic.message), diagnostic.fix),
        (None, Some(diagnostic)) => CREDENTIAL.problem(&diagnostic),
        (Some(probe), None) if probe.as_app().is_some() => CREDENTIAL.pass(format!("a GitHub App for {}", probe.url())),
        (Some(probe), None) => CREDENTIAL.pass(format!("a token for {}", probe.url())),
        (None, None) => CREDENTIAL.warn("its directory changed while it was being checked", "run doctor again"),
    }
}

pub fn evaluate_token(token: &Token, now: Timestamp) -> Check {
    // GitHub has been seen to report the current time as the expiry of a fine-grained token that is not about to
    // expire.
    let is_plausible = |expires: &Timestamp| *expires > later(now, Duration::from_mins(5));
    let Some(expires) = token.expires.filter(is_plausible) else { return KEY.pass("GitHub accepts the token") };
    let message = format!("GitHub accepts the token until {}", expires.strftime("%Y-%m-%d"));
    if expires > later(now, EXPIRY_WARNING) {
        return KEY.pass(message);
    }
    KEY.warn(message, "put a new token in github_token, or make a GitHub App with `startline setup`")
}

/// For a token that no pool uses yet.
pub fn evaluate_unused_token(token: &Token) -> Check {
    match &token.scopes {
        Some(scopes) if scopes.iter().any(|scope| RUNNER_SCOPES.contains(&scope.as_str())) => {
            PERMISSIONS.pass(format!("the token has the scopes {}", scopes.join(", ")))
        }
        Some(_) => PERMISSIONS.fail(
            "the token has no scope that can manage runners",
            "give it admin:org for an organisation, repo for a repository, or manage_runners:enterprise",
        ),
        None => PERMISSIONS.warn(
            "not checked: this token's permissions can only be tested against a URL, and no pool gives one",
            "add a pool that uses it, or run doctor with --credentials and --url",
        ),
    }
}

/// For a token that has shown that it may register runners.
pub fn evaluate_token_access(token: &Token) -> Check {
    match &token.scopes {
        Some(scopes) if !scopes.iter().any(|scope| scope == "repo") => PERMISSIONS.warn(
            format!("the token may manage runners, but private repositories' {WITHOUT_ACTIONS}"),
            "give it the scope repo",
        ),
        _ => PERMISSIONS.pass("the token may manage runners"),
    }
}

/// The installations that a pool could use. If the pinned id matches none, [`evaluate_installation`] reports it.
pub fn usable_installations(mut all: Vec<Installation>, url: &GitHubUrl, pinned: Option<u64>) -> Vec<Installation> {
    all.retain(|one| url.page(&one.account).parse().is_ok_and(|own| url.covers(&own) || own.covers(url)));
    if all.iter().any(|one| Some(one.id) == pinned) {
        all.retain(|one| Some(one.id) == pinned);
    }
    all
}

/// `scope` is `None` while no pool says where the App will be used.
pub fn evaluate_installation(
    app: &App,
    scope: Option<&Scope>,
    found: Option<&Installation>,
    pinned: Option<u64>,
) -> Check {
    let slug = &app.slug;
    if let Some(ScopeKind::Enterprise(_)) = scope.map(Scope::kind) {
        let fix = "give this pool a credential with a classic token that has the scope manage_runners:enterprise";
        return INSTALLATION.fail("a GitHub App cannot manage an enterprise's runners", fix);
    }
    let Some(installation) = found else {
        let page =
            app.page.as_ref().map_or("from its settings page".into(), |page| format!("at {page}/installations/new"));
        let also = match scope.map(Scope::kind) {
            Some(ScopeKind::Repository { .. }) => ", with access to this repository",
            Some(_) => "; a personal account's pools must name a repository",
            None => "",
        };
        return INSTALLATION.fail(format!("the App {slug} is not installed here"), format!("install it {page}{also}"));
    };
    let id = installation.id;
    match pinned.filter(|pinned| *pinned != id) {
        Some(pinned) => INSTALLATION.fail(
            format!("github_app_installation_id is {pinned}, but the App's installation here is {id}"),
            "remove that file, so that each pool's installation is looked up, or correct it",
        ),
        None if installation.is_suspended => INSTALLATION
            .fail(format!("the App {slug} is suspended here"), format!("unsuspend it {}", settings_link(installation))),
        None if installation.has_all_repositories => {
            INSTALLATION.pass(format!("{slug} is installed on all repositories"))
        }
        None => INSTALLATION.pass(format!("{slug} is installed on selected repositories")),
    }
}

pub fn evaluate_permissions(
    app: &App,
    scope: Option<&Scope>,
    installation: &Installation,
    expects_webhooks: bool,
) -> Check {
    let grants = &installation.grants;
    let is_for_repositories = |grants: &Grants| grants.may_write(ADMINISTRATION.0) && !grants.may_write(RUNNERS.0);
    let (needed, text) = match scope.map(Scope::kind) {
        Some(ScopeKind::Repository { .. }) => ADMINISTRATION,
        None if is_for_repositories(grants) || is_for_repositories(&app.grants) => ADMINISTRATION,
        _ => RUNNERS,
    };
    if !grants.may_write(needed) {
        let fix =
            how_to_grant(app.grants.may_write(needed), &format!("set {text} to \"Read and write\""), installation);
        return PERMISSIONS.fail(format!("the App may not manage runners: it lacks {needed}: write"), fix);
    }
    if grants.may_read(ACTIONS.0) {
        return PERMISSIONS.pass(format!("the App has {needed}: write and actions: read"));
    }
    let fix =
        how_to_grant(app.grants.may_read(ACTIONS.0), &format!("set {} to \"Read-only\"", ACTIONS.1), installation);
    match expects_webhooks {
        true => PERMISSIONS.fail("the App lacks actions: read, so GitHub sends it no job events", fix),
        false => PERMISSIONS.warn(format!("the App lacks actions: read: {WITHOUT_ACTIONS}"), fix),
    }
}

pub fn evaluate_events(app: &App, installation: &Installation) -> Check {
    const EVENT: &str = "workflow_job";
    if installation.grants.subscribes_to(EVENT) {
        return EVENTS.pass(format!("the App is subscribed to {EVENT}"));
    }
    let fix = how_to_grant(app.grants.subscribes_to(EVENT), "tick the event \"Workflow job\"", installation);
    EVENTS.fail(format!("the App is not subscribed to {EVENT}, so its webhook reports no jobs"), fix)
}

/// A permission or event that an App requests takes effect only once an owner of the account has accepted it.
fn how_to_grant(is_requested: bool, change: &str, installation: &Installation) -> String {
    let accept =
        format!("have an owner of {} accept the App's request {}", installation.account, settings_link(installation));
    if is_requested {
        accept
    } else {
        format!("under \"Permissions & events\" in the App's settings, {change}; then {accept}")
    }
}

fn settings_link(installation: &Installation) -> String {
    installation.page.as_ref().map_or("in the account's settings".into(), |page| format!("at {page}"))
}
