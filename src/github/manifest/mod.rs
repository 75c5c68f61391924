//! Creating a GitHub App from a manifest.
//!
//! ```text
//! Manifest ─ a person confirms it at GitHub ─▶ Code ─ redeemed once ─▶ AppCredential ─▶ Profile, Installed
//! ```

mod client;
mod credential;

pub use client::{Client, Installed, Profile};
pub use credential::AppCredential;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::model::{Diagnostic, GitHubUrl, Reason, Scope, ScopeKind};

pub const EVENT: &str = "workflow_job";
const MAX_NAME_LENGTH: usize = 34;

/// The App that pools at `scope` need.
#[derive(Clone)]
pub struct Manifest {
    pub scope: Scope,
    /// The address and login of the account that will own the App.
    pub account: GitHubUrl,
    pub owner: String,
    pub owner_is_user: bool,
    pub webhook: Option<Url>,
    /// The App may re-run jobs.
    pub reruns: bool,
}

pub struct Permission {
    pub key: &'static str,
    pub level: &'static str,
    /// As GitHub's settings show it.
    pub title: &'static str,
    pub purpose: &'static str,
}

const ORGANISATION_RUNNERS: Permission = Permission {
    key: "organization_self_hosted_runners",
    level: "write",
    title: "Self-hosted runners",
    purpose: "Registers the organisation's runners, and removes them",
};
const REPOSITORY_RUNNERS: Permission = Permission {
    key: "administration",
    level: "write",
    title: "Administration",
    purpose: "Registers a repository's runners. GitHub has no narrower permission for that",
};
const JOBS: Permission =
    Permission { key: "actions", level: "read", title: "Actions", purpose: "Sees which jobs wait, and why" };
const JOBS_AND_RERUNS: Permission = Permission {
    level: "write",
    purpose: "Sees which jobs wait, and re-runs those that lost their runner. It also allows starting and cancelling workflows",
    ..JOBS
};
const METADATA: Permission =
    Permission { key: "metadata", level: "read", title: "Metadata", purpose: "GitHub requires it beside Actions" };

impl Manifest {
    pub fn new(scope: Scope, webhook: Option<Url>) -> Result<Self, Diagnostic> {
        let (ScopeKind::Organization(owner) | ScopeKind::Repository { owner, .. }) = scope.kind().clone() else {
            return Err(Diagnostic::new(
                Reason::CredentialsRejected,
                "a GitHub App cannot manage an enterprise's runners",
                "give an organisation's URL, or use a classic token with the scope manage_runners:enterprise",
            ));
        };
        let account = (scope.url().page(&owner).parse::<GitHubUrl>())
            .map_err(|error| Diagnostic::new(Reason::Unknown, error.to_string(), "check the URL"))?;
        Ok(Self { scope, account, owner, owner_is_user: false, webhook, reruns: false })
    }

    /// `OWNER/NAME`, if the pools are a repository's.
    pub fn repository(&self) -> Option<String> {
        match self.scope.kind() {
            ScopeKind::Repository { owner, name } => Some(format!("{owner}/{name}")),
            _ => None,
        }
    }

    pub fn permissions(&self) -> [Permission; 3] {
        let runners = if self.repository().is_some() { REPOSITORY_RUNNERS } else { ORGANISATION_RUNNERS };
        [runners, if self.reruns { JOBS_AND_RERUNS } else { JOBS }, METADATA]
    }

    /// The page that lists the owner's Apps.
    pub fn apps_page(&self) -> String {
        let owner = if self.owner_is_user { String::new() } else { format!("organizations/{}/", self.owner) };
        self.account.page(&format!("{owner}settings/apps"))
    }

    /// Where a browser posts [`Self::json`].
    pub fn form_action(&self, state: &str) -> String {
        format!("{}/new?state={state}", self.apps_page())
    }

    /// GitHub sends the browser to `created` with a code, and later to `installed`.
    pub fn json(&self, created: &str, installed: &str) -> Value {
        let permissions = self.permissions().map(|permission| (permission.key, permission.level));
        let mut manifest = json!({
            "name": format!("Startline {}", self.owner).chars().take(MAX_NAME_LENGTH).collect::<String>(),
            "description": "Gives each GitHub Actions job a fresh runner pod on Kubernetes.",
            "url": self.account.to_string(),
            "public": false,
            "redirect_url": created,
            "setup_url": installed,
            "default_permissions": permissions.into_iter().collect::<Value>(),
        });
        // GitHub refuses events without a hook, and a hook without an address, even an inactive one.
        if let Some(url) = &self.webhook {
            manifest["hook_attributes"] = json!({"url": url, "active": true});
            manifest["default_events"] = json!([EVENT]);
        }
        manifest
    }
}

/// The code that GitHub exchanges for the App's key, once and within an hour. It is as secret as the key: no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Code(String);

impl TryFrom<String> for Code {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_word = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
        (is_word && (1..=256).contains(&text.len())).then_some(Self(text)).ok_or("not a valid code from GitHub")
    }
}
