//! The chain of token exchanges from a credential to the scale-set service:
//! App JWT ─▶ installation token (or a personal one) ─▶ registration token ─▶ admin token and service URL.

use std::{sync::Arc, time::Duration};

use backon::Retryable;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::Method;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use url::Url;

use super::{
    Api, Error,
    client::ScopeState,
    credential::{App, Credential, Identity, unusable},
    dispatcher::{ApiResponse, Auth, Call},
    json::Object,
    rate_limit::Priority,
    token_cache::TokenCache,
};
use crate::model::{Reason, ScopeKind};

/// The delays between attempts to exchange a new registration token, which can take a moment to become valid.
const EXCHANGE_RETRIES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];

/// The scale-set service's URL for one scope, and the admin token for it.
pub struct Service {
    pub url: Url,
    pub token: SecretString,
}

impl ScopeState {
    pub async fn service(&self) -> Result<Arc<Service>, Error> {
        let credential = self.credential()?;
        self.service.get(credential.fingerprint, || self.connect()).await.map_err(Error::into_not_sent)
    }

    pub async fn get_rest(&self, purpose: &'static str, path: &str, priority: Priority) -> Result<ApiResponse, Error> {
        self.send_rest(&self.rest_call(purpose, Method::GET, path)?.priority(priority)).await
    }

    /// Sends a REST call as the credential. An installation token that GitHub refuses is replaced once.
    pub async fn send_rest(&self, call: &Call) -> Result<ApiResponse, Error> {
        let credential = self.credential()?;
        let app = match &credential.identity {
            Identity::Token(token) => return self.dispatcher.send(call, Auth::Quota(token)).await,
            Identity::App(app) => app,
        };
        let mut is_retry = false;
        loop {
            let (cache, token) = self.installation_token(&credential, app).await.map_err(Error::into_not_sent)?;
            let result = self.dispatcher.send(call, Auth::Quota(&token)).await;
            // A token keeps the permissions it was minted with, so a new token may fix a 403 too.
            let is_refused = result.as_ref().is_err_and(|error| error.refused_with(&[401, 403]));
            if !is_refused || !cache.discard_once(&token, is_retry) {
                return result;
            }
            is_retry = true;
        }
    }

    async fn installation_token(
        &self,
        credential: &Credential,
        app: &App,
    ) -> Result<(Arc<TokenCache<SecretString>>, Arc<SecretString>), Error> {
        let id = match app.installation {
            Some(id) => Arc::new(id),
            None => self.installation.get(credential.fingerprint, || self.find_installation(app)).await?,
        };
        let key = (self.scope.url().rest_base(), *id);
        let cache = self.dispatcher.installation_tokens.get_or(key, || TokenCache::new(self.dispatcher.clock));
        let token = cache.get(credential.fingerprint, || self.mint_installation_token(app, *id)).await;
        if token.as_ref().is_err_and(Error::is_not_found) {
            // An App that is reinstalled gets a new installation id.
            self.installation.discard(&id);
        }
        Ok((cache, token?))
    }

    async fn find_installation(&self, app: &App) -> Result<(u64, Option<Timestamp>), Error> {
        if matches!(self.scope.kind(), ScopeKind::Enterprise(_)) {
            return Err(unusable(
                format!("a GitHub App cannot manage the runners of the enterprise {}", self.scope),
                "use a classic token with the scope manage_runners:enterprise",
            )
            .into());
        }
        let path = format!("{}/installation", self.rest_path());
        let call = self.rest_call("find the App's installation", Method::GET, &path)?;
        let response = self.send_as_app(app, &call, &format!("install the App on {}", self.scope)).await?;
        Ok((response.read(|body| body.id("id"))?, Some(Timestamp::MAX)))
    }

    async fn mint_installation_token(&self, app: &App, id: u64) -> Result<(SecretString, Option<Timestamp>), Error> {
        let path = format!("app/installations/{id}/access_tokens");
        let call = self.rest_call("get an installation token", Method::POST, &path)?;
        let fix = "check that the App is installed and not suspended, and correct or remove github_app_installation_id";
        let response = self.send_as_app(app, &call, fix).await?;
        response.read(|body| Some((token(body, "token")?, body.time("expires_at"))))
    }

    async fn send_as_app(&self, app: &App, call: &Call, fix_if_absent: &str) -> Result<ApiResponse, Error> {
        self.dispatcher.rate_limits.check_wait(Api::Rest)?;
        let jwt = app.jwt(self.dispatcher.clock.wall())?;
        self.dispatcher.send(call, Auth::Bearer(&jwt)).await.map_err(|error| {
            let fix = if error.refused_with(&[401]) {
                "check that github_app_private_key is a current key of the App in github_app_id, and this machine's clock"
            } else if error.refused_with(&[403, 404, 422]) {
                fix_if_absent
            } else {
                return error;
            };
            error.with_reason(Reason::CredentialsRejected, fix)
        })
    }

    async fn connect(&self) -> Result<(Service, Option<Timestamp>), Error> {
        let registration = self.registration_token(Priority::Essential).await?;
        let call = self
            .rest_call("reach the scale-set service", Method::POST, "actions/runner-registration")?
            .json(&json!({"url": self.scope.to_string(), "runner_event": "register"}));
        let exchange = || self.dispatcher.send(&call, Auth::Registration(&registration));
        let response =
            exchange.retry(EXCHANGE_RETRIES.into_iter()).when(|error| error.refused_with(&[401, 403])).await?;
        let (url, token) = response.read(|body| Some((body.string("url")?, token(body, "token")?)))?;
        let expires = jwt_expiry(&token);
        Ok((Service { url: self.checked_url(&response, &url)?, token }, expires))
    }

    pub async fn registration_token(&self, priority: Priority) -> Result<SecretString, Error> {
        let path = format!("{}/actions/runners/registration-token", self.rest_path());
        let call = self.rest_call("get a registration token", Method::POST, &path)?.priority(priority);
        let response = self.send_rest(&call).await.map_err(|error| {
            if !error.refused_with(&[403, 404]) {
                return error;
            }
            let permission = match self.scope.kind() {
                ScopeKind::Organization(_) => "write access to its self-hosted runners (classic token: admin:org)",
                ScopeKind::Repository { .. } => "write access to its administration (classic token: repo)",
                ScopeKind::Enterprise(_) => "the classic scope manage_runners:enterprise",
            };
            let (scope, name) = (&self.scope, &self.dispatcher.name);
            let fix = format!("check that {scope} exists, and give the credential \"{name}\" {permission}");
            error.with_reason(Reason::CredentialsRejected, fix)
        })?;
        response.read(|body| token(body, "token"))
    }

    /// Validates a URL that GitHub returned, before we send a token to it.
    pub fn checked_url(&self, response: &ApiResponse, text: &str) -> Result<Url, Error> {
        let url = Url::parse(text).map_err(|_| response.unreadable())?;
        match url.scheme() {
            "https" => Ok(url),
            "http" if self.scope.url().rest_base().starts_with("http:") => Ok(url),
            _ => Err(response.invalid("names a URL that is not https, so no token will be sent to it")),
        }
    }
}

pub fn token(body: &Object, key: &str) -> Option<SecretString> {
    body.string(key).filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic())).map(SecretString::from)
}

/// The JWT's signature is not verified, because the expiry only tells us when to renew.
fn jwt_expiry(token: &SecretString) -> Option<Timestamp> {
    let claims = token.expose_secret().split('.').nth(1)?.trim_end_matches('=');
    let claims = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    Timestamp::from_second(Object::parse(&claims)?.get("exp")?).ok()
}
