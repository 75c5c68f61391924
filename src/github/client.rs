//! The client for one credential and scope. Its operations are in the files named after what they act on.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use http::Method;
use tokio::sync::Semaphore;
use url::Url;

use super::{
    Api, Credentials, Error,
    account::{Account, Answer, Auth, Call},
    credential::Credential,
    runners::RestListing,
    token_cache::TokenCache,
    token_chain::Service,
    versions::Retirements,
};
use crate::model::{Diagnostic, GitHubUrl, Monotonic, Reason, Scope, ScopeKind};

/// Under the credential's limits, so that one pool's burst leaves room for the others.
const POOL_REGISTRATIONS: usize = 48;
const POOL_REMOVALS: usize = 16;

#[derive(Clone)]
pub struct ScopeClient {
    pub(super) state: Arc<ScopeState>,
    /// Apart, so that clean-up never delays a launch.
    pub(super) registrations: Arc<Semaphore>,
    pub(super) removals: Arc<Semaphore>,
}

/// What all clients of one credential and scope share.
pub(super) struct ScopeState {
    pub account: Arc<Account>,
    pub scope: Scope,
    pub installation: TokenCache<u64>,
    pub service: TokenCache<Service>,
    /// Set while the scale-set service's own list of runners is known not to serve.
    pub rest_listing: Mutex<Option<RestListing>>,
    pub retirements: Retirements,
    credentials: Credentials,
}

impl ScopeClient {
    pub(super) fn new(state: Arc<ScopeState>) -> Self {
        let places = |count| Arc::new(Semaphore::new(count));
        Self { state, registrations: places(POOL_REGISTRATIONS), removals: places(POOL_REMOVALS) }
    }

    pub fn scope(&self) -> &Scope {
        &self.state.scope
    }

    /// GitHub has told us to wait, so a registration would fail until then (by [`crate::model::Clock::now`]).
    pub fn paused(&self) -> Option<(Monotonic, Diagnostic)> {
        // Looking at the credential lifts a wait that belonged to the one it replaced.
        self.state.credential().ok()?;
        let budget = &self.state.account.budget;
        let for_token = budget.wait(Api::Rest).filter(|_| self.state.service.usable().is_none());
        budget.wait(Api::ScaleSet).into_iter().chain(for_token).max_by_key(|(until, _)| *until)
    }
}

impl ScopeState {
    pub fn new(account: Arc<Account>, credentials: Credentials, scope: Scope) -> Self {
        let (installation, service) = (TokenCache::new(account.clock), TokenCache::new(account.clock));
        Self {
            account,
            scope,
            installation,
            service,
            rest_listing: Mutex::default(),
            retirements: Retirements::default(),
            credentials,
        }
    }

    /// Every call starts here, so a credential that was rotated or narrowed takes effect at once.
    pub fn credential(&self) -> Result<Arc<Credential>, Error> {
        let credential = self.credentials.covering(&self.account.name, &self.scope)?;
        self.account.budget.belongs_to(credential.fingerprint);
        Ok(credential)
    }

    pub fn rest_path(&self) -> String {
        match self.scope.kind() {
            ScopeKind::Organization(login) => format!("orgs/{login}"),
            ScopeKind::Repository { owner, name } => format!("repos/{owner}/{name}"),
            ScopeKind::Enterprise(slug) => format!("enterprises/{slug}"),
        }
    }

    pub fn rest_call(&self, purpose: &'static str, method: Method, path: &str) -> Result<Call, Error> {
        rest_call(self.scope.url(), purpose, method, path)
    }

    /// Sends the call that `build` makes from the service's URL. An admin token that GitHub refuses is replaced once.
    pub async fn send_admin(&self, build: impl Fn(&Url) -> Call) -> Result<Answer, Error> {
        self.account.budget.honour_wait(Api::ScaleSet)?;
        let mut replaced = false;
        loop {
            let service = self.service().await?;
            let result = self.account.send(&build(&service.url), Auth::Bearer(&service.token)).await;
            if !result.as_ref().is_err_and(|error| error.refused_with(&[401])) {
                return result;
            }
            if replaced {
                self.service.stop_discarding();
            }
            if replaced || !self.service.discard(&service) {
                return result;
            }
            replaced = true;
        }
    }
}

pub(super) fn rest_call(host: &GitHubUrl, purpose: &'static str, method: Method, path: &str) -> Result<Call, Error> {
    let url = Url::parse(&format!("{}/{path}", host.rest_base())).map_err(|error| {
        Diagnostic::new(Reason::InvalidPool, format!("{host} has no REST API: {error}"), "correct github.url")
    })?;
    let call = Call::new(purpose, Api::Rest, method, url);
    Ok(call.header("accept", "application/vnd.github+json").header("x-github-api-version", "2022-11-28"))
}

/// A call to the scale-set service, whose own path prefix and query are kept.
pub(super) fn service_call(
    purpose: &'static str,
    method: Method,
    service: &Url,
    path: &str,
    query: &[(&str, &str)],
) -> Call {
    let mut url = with_query(&with_path(service, path), query);
    if !url.query_pairs().any(|(key, _)| key == "api-version") {
        url = with_query(&url, &[("api-version", "6.0-preview")]);
    }
    Call::new(purpose, Api::ScaleSet, method, url).header("content-type", "application/json")
}

pub(super) fn with_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/'));
    }
    url
}

pub(super) fn with_query(base: &Url, pairs: &[(&str, &str)]) -> Url {
    let mut url = base.clone();
    if !pairs.is_empty() {
        let added = pairs.iter().map(|(key, value)| ((*key).into(), (*value).into()));
        url.query_pairs_mut().clear().extend_pairs(base.query_pairs().chain(added).collect::<BTreeMap<_, _>>());
    }
    url
}
