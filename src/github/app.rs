//! Reads the GitHub App's own settings. Calls are signed with its key, never cached, and cost no installation's quota.

use std::{collections::BTreeMap, sync::Arc};

use http::Method;
use jiff::Timestamp;
use serde_json::value::RawValue;
use url::Url;

use super::{
    Api, Error,
    client::rest_call,
    credential::{self, Identity},
    dispatcher::{ApiResponse, Auth},
    error::optional,
    json::{Object, read_all},
    probe::Probe,
};
use crate::model::{Labels, Reason, Scope, ScopeKind};

pub struct App {
    pub slug: Arc<str>,
    /// Its public page, from which it is installed.
    pub page: Option<Arc<str>>,
    /// The permissions and events that it requests from each installation.
    pub grants: Grants,
}

pub struct Grants {
    permissions: BTreeMap<String, String>,
    events: Labels,
}

pub struct Installation {
    pub id: u64,
    pub account: Arc<str>,
    /// Its settings page.
    pub page: Option<Arc<str>>,
    pub is_suspended: bool,
    pub has_all_repositories: bool,
    /// The permissions and events that the account has accepted.
    pub grants: Grants,
}

pub struct Hook {
    pub url: Url,
    pub has_secret: bool,
    pub verifies_certificate: bool,
}

/// One attempt to deliver an event. A redelivery has the same `guid`.
pub struct Attempt {
    pub guid: Arc<str>,
    pub at: Timestamp,
    /// `OK`, or GitHub's description of the failure.
    pub status: Arc<str>,
    pub code: u16,
}

impl Grants {
    fn read(body: &Object) -> Self {
        Self { permissions: body.get("permissions").unwrap_or_default(), events: body.labels("events") }
    }

    pub fn may_read(&self, permission: &str) -> bool {
        self.permissions.contains_key(permission)
    }

    pub fn may_write(&self, permission: &str) -> bool {
        self.permissions.get(permission).is_some_and(|level| level == "write" || level == "admin")
    }

    pub fn subscribes_to(&self, event: &str) -> bool {
        self.events.contains(event)
    }
}

impl Attempt {
    pub fn is_ok(&self) -> bool {
        &*self.status == "OK"
    }
}

pub struct AppProbe<'a> {
    probe: &'a Probe,
    app: &'a credential::App,
}

impl Probe {
    /// `None` if the credential is a token.
    pub fn as_app(&self) -> Option<AppProbe<'_>> {
        match &self.credential.identity {
            Identity::App(app) => Some(AppProbe { probe: self, app }),
            Identity::Token(_) => None,
        }
    }
}

impl AppProbe<'_> {
    /// The installation that `github_app_installation_id` names.
    pub fn pinned_installation(&self) -> Option<u64> {
        self.app.installation
    }

    pub async fn app(&self) -> Result<App, Error> {
        let response = self.get("sign in as the App", "app").await.map_err(|error| {
            if !error.refused_with(&[401, 404]) {
                return error;
            }
            let fix =
                "put the App's ID in github_app_id, and one of its current private keys in github_app_private_key";
            error.with_reason(Reason::CredentialsRejected, fix)
        })?;
        response.read(|body| {
            Some(App { slug: body.text("slug")?, page: body.text("html_url"), grants: Grants::read(body) })
        })
    }

    /// `None` if the App is not installed on `scope`, which is always so for an enterprise.
    pub async fn installation(&self, scope: &Scope) -> Result<Option<Installation>, Error> {
        let path = match scope.kind() {
            ScopeKind::Organization(login) => format!("orgs/{login}/installation"),
            ScopeKind::Repository { owner, name } => format!("repos/{owner}/{name}/installation"),
            ScopeKind::Enterprise(_) => return Ok(None),
        };
        let response = optional(self.get("find the App's installation", &path).await)?;
        response.map(|response| response.read(installation)).transpose()
    }

    /// The first hundred installations.
    pub async fn installations(&self) -> Result<Vec<Installation>, Error> {
        read_array(&self.get("list the App's installations", "app/installations?per_page=100").await?, installation)
    }

    /// `None` if the App has no webhook.
    pub async fn hook(&self) -> Result<Option<Hook>, Error> {
        let Some(response) = optional(self.get("read the App's webhook", "app/hook/config").await)? else {
            return Ok(None);
        };
        response.read(|body| {
            // GitHub writes it as a string or as a number.
            let is_insecure = body.string("insecure_ssl").as_deref() == Some("1") || body.id("insecure_ssl") == Some(1);
            let has_secret = body.string("secret").is_some();
            let url = body.string("url").and_then(|url| Url::parse(&url).ok());
            Some(url.map(|url| Hook { url, has_secret, verifies_certificate: !is_insecure }))
        })
    }

    /// The latest hundred delivery attempts.
    pub async fn attempts(&self) -> Result<Vec<Attempt>, Error> {
        read_array(&self.get("list the App's deliveries", "app/hook/deliveries?per_page=100").await?, |item| {
            let code = item.get("status_code").unwrap_or_default();
            let status = item.text("status").unwrap_or_default();
            Some(Attempt { guid: item.text("guid")?, at: item.time("delivered_at")?, status, code })
        })
    }

    async fn get(&self, purpose: &'static str, path: &str) -> Result<ApiResponse, Error> {
        let Probe { dispatcher, credential } = self.probe;
        dispatcher.rate_limits.check_wait(Api::Rest)?;
        let jwt = self.app.jwt(dispatcher.clock.wall())?;
        dispatcher.send(&rest_call(&credential.url, purpose, Method::GET, path)?, Auth::Bearer(&jwt)).await
    }
}

fn installation(body: &Object) -> Option<Installation> {
    // An enterprise has a slug and no login.
    let account = body.get::<Object>("account").and_then(|account| account.text("login").or(account.text("slug")));
    Some(Installation {
        id: body.id("id")?,
        account: account.unwrap_or_default(),
        page: body.text("html_url"),
        is_suspended: body.string("suspended_at").is_some(),
        has_all_repositories: body.string("repository_selection").as_deref() != Some("selected"),
        grants: Grants::read(body),
    })
}

fn read_array<T>(response: &ApiResponse, read: impl Fn(&Object) -> Option<T>) -> Result<Vec<T>, Error> {
    let items = serde_json::from_str::<Vec<&RawValue>>(&response.raw.body).ok();
    items.and_then(|items| read_all(&items, read)).ok_or_else(|| response.unreadable())
}
