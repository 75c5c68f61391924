//! GitHub Apps, and where they are installed.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;

use super::deliveries::Attempt;
use super::{World, fingerprint};
use crate::fakes::github::Hook;
use crate::fakes::github::scope::Scope;

/// Maps each permission's name to `read` or `write`.
pub type Permissions = BTreeMap<String, String>;

pub fn permissions(pairs: &[(&str, &str)]) -> Permissions {
    pairs.iter().map(|(name, level)| ((*name).into(), (*level).into())).collect()
}

pub fn allows(permissions: &Permissions, name: &str, level: &str) -> bool {
    permissions.get(name).is_some_and(|held| held == level || held == "write")
}

pub struct App {
    pub id: u64,
    pub client_id: String,
    pub name: String,
    pub owner: String,
    pub permissions: Permissions,
    pub events: Vec<String>,
    pub setup_url: Option<String>,
    pub public_keys: Vec<Vec<u8>>,
    /// Real GitHub keeps no private key. The fake does, so that tests can check where the key ended up.
    pub issued_key: Option<String>,
    pub hook: Option<u64>,
    /// Oldest first.
    pub attempts: VecDeque<Attempt>,
}

impl App {
    /// An App with every permission that an autoscaler needs. `issuer` is an App id or a client id.
    pub fn new(issuer: &str) -> Self {
        let id = issuer.parse().ok();
        Self {
            id: id.unwrap_or_else(|| fingerprint(issuer) % 1_000_000 + 1),
            client_id: id.map_or_else(|| issuer.into(), |id| format!("Iv23li{id:014}")),
            name: format!("Runners {issuer}"),
            owner: "acme".into(),
            permissions: permissions(&[
                ("actions", "read"),
                ("administration", "write"),
                ("metadata", "read"),
                ("organization_self_hosted_runners", "write"),
            ]),
            events: vec!["workflow_job".into()],
            setup_url: None,
            public_keys: Vec::new(),
            issued_key: None,
            hook: None,
            attempts: VecDeque::new(),
        }
    }

    pub fn slug(&self) -> String {
        slug(&self.name)
    }
}

pub fn slug(name: &str) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

pub struct Installation {
    pub app: String,
    pub account: Scope,
    /// `None` means all of the account's repositories.
    pub repositories: Option<Vec<Scope>>,
    /// The permissions that the account last accepted, which may be fewer than the App now requests.
    pub permissions: Permissions,
    pub events: Vec<String>,
    pub suspended_at: Option<Timestamp>,
}

impl Installation {
    pub fn can_access(&self, scope: &Scope) -> bool {
        let selected = self.repositories.as_ref().filter(|_| matches!(scope, Scope::Repository(..)));
        self.account.covers(scope) && selected.is_none_or(|selected| selected.contains(scope))
    }

    pub fn selection(&self) -> &'static str {
        if self.repositories.is_some() { "selected" } else { "all" }
    }

    fn receives_job_events(&self, repository: &Scope) -> bool {
        self.suspended_at.is_none()
            && self.can_access(repository)
            && allows(&self.permissions, "actions", "read")
            && self.events.iter().any(|event| event == "workflow_job")
    }
}

impl World {
    /// Creates the App if it is new.
    pub fn app(&mut self, issuer: &str) -> &mut App {
        self.credentials.apps.entry(issuer.into()).or_insert_with(|| App::new(issuer))
    }

    /// Installing on a repository is installing on its owner, with that one selected.
    pub fn install(&mut self, app: &str, scope: Scope) -> u64 {
        let (account, repositories) = match &scope {
            Scope::Repository(owner, _) => (Scope::Organisation(owner.clone()), Some(vec![scope])),
            _ => (scope, None),
        };
        let App { permissions, events, .. } = self.app(app);
        let (mut permissions, events) = (permissions.clone(), events.clone());
        if self.is_user(&account) {
            permissions.retain(|name, _| !name.starts_with("organization_"));
        }
        let id = self.next_id();
        let installation =
            Installation { app: app.into(), account, repositories, permissions, events, suspended_at: None };
        self.credentials.installations.insert(id, installation);
        id
    }

    /// An App has at most one hook, so this replaces any other.
    pub fn replace_app_hook(&mut self, app: &str, hook: Hook) -> u64 {
        let id = self.next_id();
        self.hooks.insert(id, hook.of_app(app));
        if let Some(previous) = self.app(app).hook.replace(id) {
            self.hooks.remove(&previous);
        }
        id
    }

    pub fn hook_of(&self, app: &App) -> Option<&Hook> {
        self.hooks.get(&app.hook?)
    }

    /// The installation through which an App learns of this repository's jobs.
    pub fn listening_installation(&self, app: &str, repository: &Scope) -> Option<u64> {
        let mut installations = self.credentials.installations.iter();
        installations.find(|(_, found)| found.app == app && found.receives_job_events(repository)).map(|(id, _)| *id)
    }

    pub fn is_user(&self, scope: &Scope) -> bool {
        matches!(scope, Scope::Organisation(login) if self.users.contains(login))
    }

    /// GitHub Enterprise Server keeps Apps' pages under another path.
    pub fn app_page(&self, app: &App) -> String {
        format!("{}/{}/{}", self.url, if self.api_host().is_some() { "apps" } else { "github-apps" }, app.slug())
    }
}
