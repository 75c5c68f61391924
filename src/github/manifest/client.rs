//! The calls that go with a manifest. They precede any credential folder, so they share no account or budget.

use std::{collections::BTreeMap, time::Duration};

use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{AppCredential, Code, Manifest};
use crate::{
    github::{
        Transport,
        json::Object,
        transport::{Failure, Request, Response},
    },
    model::{Diagnostic, GitHubUrl, Reason, text::plain},
};

const DEADLINE: Duration = Duration::from_secs(15);
/// To give up on this answer is to lose the key.
const REDEEM_DEADLINE: Duration = Duration::from_secs(60);
const BODY_LIMIT: usize = 1 << 20;
const CHECK_THE_WAY: &str = "check the URL, GitHub's status page, and any proxy or IP allow list";
const APP_IS_REFUSED: &str = "if the App or its key was deleted, remove the stored credential and start afresh";

pub struct Client {
    transport: Transport,
    host: GitHubUrl,
}

/// An App as GitHub has it now.
#[derive(Clone)]
pub struct Profile {
    pub name: String,
    /// In lower case.
    pub owner: String,
    pub owner_is_user: bool,
    pub install_page: String,
    pub permissions: BTreeMap<String, String>,
    pub events: Vec<String>,
    pub webhook: Option<Url>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Installed {
    Nowhere,
    Suspended,
    WithoutTheRepository,
    OnSomeRepositories,
    Everywhere,
}

impl Client {
    pub fn new(transport: Transport, host: GitHubUrl) -> Self {
        Self { transport, host }
    }

    /// Shows that GitHub can be reached. `None` if it does not tell strangers what kind of account this is.
    pub async fn is_user(&self, login: &str) -> Result<Option<bool>, Diagnostic> {
        const PURPOSE: &str = "reach GitHub";
        let response = self.send(PURPOSE, Method::GET, &format!("users/{login}"), None).await?;
        match Object::parse(&response.body) {
            Some(body) if response.status.is_success() => Ok(body.string("type").map(|kind| kind == "User")),
            Some(_) if response.status.is_client_error() => Ok(None),
            _ => Err(refusal(PURPOSE, &response)),
        }
    }

    /// GitHub's answer as it came, for [`AppCredential::from_answer`]. `None` if the code is spent or too old.
    pub async fn redeem(&self, code: &Code) -> Result<Option<SecretString>, Diagnostic> {
        const PURPOSE: &str = "fetch the App's key";
        let response = self.send(PURPOSE, Method::POST, &format!("app-manifests/{}/conversions", code.0), None).await?;
        match response.status {
            status if status.is_success() => Ok(Some(response.body.into())),
            _ if is_absent(&response) => Ok(None),
            _ => Err(Diagnostic { fix: CHECK_THE_WAY.into(), ..refusal(PURPOSE, &response) }),
        }
    }

    pub async fn profile(&self, app: &AppCredential) -> Result<Profile, Diagnostic> {
        let hook = self.ask(app, "read the App's webhook", "app/hook/config", |hook| Some(hook.get("url"))).await?;
        let profile = self.ask(app, "read the App's settings", "app", |body| {
            let owner: Object = body.get("owner")?;
            // The path differs between github.com, ghe.com and GHES, so only the host is ours to choose.
            let page = body.get::<Url>("html_url")?.path().trim_matches('/').to_owned();
            Some(Profile {
                name: body.text("name")?.to_string(),
                owner: owner.text("login").or_else(|| owner.text("slug"))?.to_lowercase(),
                owner_is_user: owner.string("type").is_some_and(|kind| kind == "User"),
                install_page: self.host.page(&format!("{page}/installations/new")),
                permissions: body.get("permissions")?,
                events: body.get("events").unwrap_or_default(),
                webhook: hook.flatten(),
            })
        });
        profile.await?.ok_or_else(|| {
            Diagnostic::new(Reason::CredentialsRejected, format!("GitHub knows no App {}", app.id), APP_IS_REFUSED)
        })
    }

    pub async fn installed(&self, app: &AppCredential, manifest: &Manifest) -> Result<Installed, Diagnostic> {
        const PURPOSE: &str = "find the App's installation";
        let read = |body: &Object| {
            body.id("id")?;
            Some(match body.string("repository_selection").as_deref() {
                _ if body.time("suspended_at").is_some() => Installed::Suspended,
                Some("selected") => Installed::OnSomeRepositories,
                _ => Installed::Everywhere,
            })
        };
        let kind = if manifest.owner_is_user { "users" } else { "orgs" };
        let found = self.ask(app, PURPOSE, &format!("{kind}/{}/installation", manifest.owner), read).await?;
        match (found, manifest.repository()) {
            (Some(Installed::OnSomeRepositories | Installed::Everywhere), Some(repository)) => {
                let found = self.ask(app, PURPOSE, &format!("repos/{repository}/installation"), read).await?;
                Ok(found.unwrap_or(Installed::WithoutTheRepository))
            }
            (found, _) => Ok(found.unwrap_or(Installed::Nowhere)),
        }
    }

    /// `None` for a 404.
    async fn ask<T>(
        &self,
        app: &AppCredential,
        purpose: &str,
        path: &str,
        read: impl FnOnce(&Object) -> Option<T>,
    ) -> Result<Option<T>, Diagnostic> {
        let response = self.send(purpose, Method::GET, path, Some(app.jwt()?)).await?;
        if is_absent(&response) {
            return Ok(None);
        }
        let body = Object::parse(&response.body).filter(|_| response.status.is_success());
        body.as_ref().and_then(read).map(Some).ok_or_else(|| refusal(purpose, &response))
    }

    async fn send(
        &self,
        purpose: &str,
        method: Method,
        path: &str,
        jwt: Option<SecretString>,
    ) -> Result<Response, Diagnostic> {
        let base = self.host.rest_base();
        let unanswered = |cause: &str| {
            let fix = match cause.contains("certificate") {
                true => "pass the CA that signed the server's certificate with --ca-file",
                false => "check the address, DNS, the firewall and HTTPS_PROXY",
            };
            Diagnostic::new(Reason::GitHubUnreachable, format!("cannot {purpose}: no answer from {base}: {cause}"), fix)
        };
        let url = Url::parse(&format!("{base}/{path}")).map_err(|error| unanswered(&error.to_string()))?;
        let mut headers = HeaderMap::new();
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/vnd.github+json"));
        if let Some(Ok(mut value)) = jwt.map(|jwt| HeaderValue::try_from(format!("Bearer {}", jwt.expose_secret()))) {
            value.set_sensitive(true);
            headers.insert(header::AUTHORIZATION, value);
        }
        let deadline = if method == Method::POST { REDEEM_DEADLINE } else { DEADLINE };
        let request = Request { method, url, headers, body: Default::default(), deadline, body_limit: BODY_LIMIT };
        self.transport.send(request).await.map_err(|failure| match failure {
            Failure::NotSent(cause) | Failure::Broken(cause, _) => unanswered(&cause),
            Failure::TimedOut => unanswered(&format!("gave up after {} s", deadline.as_secs())),
        })
    }
}

/// A proxy's own 404 is not JSON, and says nothing of what GitHub has.
fn is_absent(response: &Response) -> bool {
    response.status == StatusCode::NOT_FOUND && Object::parse(&response.body).is_some()
}

/// Quotes nothing but GitHub's `message`: a proxy's page may repeat the request, which holds a secret.
fn refusal(purpose: &str, response: &Response) -> Diagnostic {
    let said = Object::parse(&response.body).and_then(|body| body.string("message"));
    let said = said.map_or_else(|| "not what GitHub's API would say".into(), |said| plain(&said, 300));
    let (reason, fix) = match response.status {
        StatusCode::UNAUTHORIZED if said.contains("('iat')") || said.contains("('exp')") => {
            (Reason::CredentialsRejected, "set this machine's clock")
        }
        StatusCode::UNAUTHORIZED => (Reason::CredentialsRejected, APP_IS_REFUSED),
        _ => (Reason::GitHubUnreachable, CHECK_THE_WAY),
    };
    Diagnostic::new(reason, format!("cannot {purpose}: the answer was {}: {said}", response.status), fix)
}
