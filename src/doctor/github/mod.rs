//! The checks of each credential, from its files to its pools' labels. A check runs only if the one before it passed.
//!
//! ```text
//! credential ─▶ connection, ca, clock ─▶ key ─┬─▶ installation ─▶ permissions ─▶ runner-service ─▶ runner-group ─▶ labels
//!                                             └─▶ webhook ─▶ events, deliveries
//! ```

mod access;
mod hook;
mod host;
mod scale_set;
#[cfg(test)]
#[cfg(feature = "fakes")]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, timeout_at};

use super::{
    check::{CONNECTION, Check, DELIVERIES, INSTALLATION, KEY, PERMISSIONS, Status, WEBHOOK},
    pools::ValidPool,
    run_concurrently,
    webhook::{Ping, Source, WebhookSetup},
};
use crate::{
    clock::Clock,
    github::{
        Credentials, Error, GitHub,
        app::{App, AppProbe},
        probe::{Probe, Token},
    },
    model::{CredentialName, Scope, text::span},
};

pub const TIMEOUT: Duration = Duration::from_secs(40);

/// What the credentials will be used for.
#[derive(Clone, Copy)]
pub enum Usage<'a> {
    Serving {
        pools: &'a [ValidPool],
        uptime: Duration,
    },
    /// No controller runs yet. Each scope is paired with the credential that it will use.
    Planned(&'a [(CredentialName, Scope)]),
}

/// Runs the checks of one credential.
struct CredentialChecker<'a> {
    github: &'a GitHub,
    name: &'a CredentialName,
    probe: &'a Probe,
    usage: Usage<'a>,
    /// The current time by GitHub's clock.
    now: Timestamp,
    checks: Vec<Check>,
    setup: WebhookSetup,
}

pub async fn check_credentials(
    github: &GitHub,
    credentials: &Credentials,
    usage: Usage<'_>,
    clock: Clock,
) -> (Vec<Check>, Vec<WebhookSetup>) {
    let deadline = Instant::now() + TIMEOUT;
    let (mut checks, mut probes) = (Vec::new(), Vec::new());
    for (name, diagnostic) in credentials.diagnostics() {
        let probe = github.probe(&name).ok();
        checks.push(access::evaluate_files(probe.as_ref(), diagnostic).about(&name));
        probes.extend(probe.map(|probe| (name, probe)));
    }

    let hosts: BTreeMap<_, _> = probes.iter().map(|(_, probe)| (probe.url().rest_base(), probe.url())).collect();
    let contacts =
        futures::future::join_all(hosts.values().map(|url| github.check_connection(url)).collect::<Vec<_>>()).await;
    let contacts: BTreeMap<_, _> = hosts.into_keys().zip(contacts).collect();
    for (host, contact) in &contacts {
        let has_app = probes.iter().any(|(_, probe)| probe.url().rest_base() == *host && probe.as_app().is_some());
        checks.extend(host::evaluate(contact, has_app).into_iter().map(|check| check.about(host)));
    }

    let secrets = credentials.webhook_secrets();
    let mut checkers = Vec::new();
    for (name, probe) in &probes {
        let contact = contacts.get(&probe.url().rest_base());
        let is_reachable =
            contact.is_some_and(|contact| !host::evaluate(contact, probe.as_app().is_some()).iter().any(Check::failed));
        let skew = contact.and_then(|contact| contact.answer.as_ref().ok()?.clock_skew).unwrap_or(SignedDuration::ZERO);
        let now = clock.wall().checked_sub(skew).unwrap_or_else(|_| clock.wall());
        let ping =
            secrets.iter().find(|secret| secret.credential == *name).and_then(|own| Ping::signed(&own.secret, now));
        let setup = WebhookSetup { credential: name.clone(), source: Source::Unknown, ping, is_delivering: false };
        checkers.push(
            CredentialChecker { github, name, probe, usage, now, checks: Vec::new(), setup }
                .run(is_reachable, deadline),
        );
    }
    let (found, setups): (Vec<_>, _) = run_concurrently(checkers).await.into_iter().unzip();
    checks.extend(found.into_iter().flatten());
    (checks, setups)
}

impl<'a> CredentialChecker<'a> {
    async fn run(mut self, is_reachable: bool, deadline: Instant) -> (Vec<Check>, WebhookSetup) {
        if is_reachable && timeout_at(deadline, self.authenticate()).await.is_err() {
            let message = format!("GitHub answered too slowly for the checks to end within {}", span(TIMEOUT));
            self.checks.push(
                CONNECTION.fail(message, "see GitHub's status page, and check any proxy on the way").about(self.name),
            );
        }
        (self.checks, self.setup)
    }

    /// Adds a result, and returns whether the checks that depend on it may run.
    fn add(&mut self, check: Check) -> bool {
        let may_continue = !check.failed();
        self.checks.push(check);
        may_continue
    }

    async fn authenticate(&mut self) {
        let probe = self.probe;
        let error = match probe.as_app() {
            Some(client) => match client.app().await {
                Ok(app) => return self.check_app(&client, &app).await,
                Err(error) => error,
            },
            None => match probe.token().await {
                Ok(token) => return self.check_token(&token).await,
                Err(error) => error,
            },
        };
        self.add(KEY.problem(&error.diagnostic()).about(self.name));
    }

    async fn check_token(&mut self, token: &Token) {
        self.add(access::evaluate_token(token, self.now).about(self.name));
        self.setup.source = Source::Token;
        let scopes = self.scopes();
        if scopes.is_empty() {
            self.add(access::evaluate_unused_token(token).about(self.name));
        }
        for scope in scopes {
            match self.github.scope(self.name, scope).try_write_access().await {
                Ok(()) => {
                    self.add(access::evaluate_token_access(token).about(scope));
                    self.check_scale_sets(scope).await;
                }
                Err(error) => drop(self.add(PERMISSIONS.problem(&error.diagnostic()).about(scope))),
            }
        }
    }

    async fn check_app(&mut self, client: &AppProbe<'_>, app: &App) {
        self.add(KEY.pass(format!("GitHub accepts the key of the App {}", app.slug)).about(self.name));
        let expects_webhooks = self.check_webhook(client).await;

        let mut installations = Vec::new();
        for scope in self.scopes() {
            installations.push((Some(scope), client.installation(scope).await));
        }
        if installations.is_empty() {
            let listed = client.installations().await;
            let chosen =
                listed.map(|all| access::usable_installations(all, self.probe.url(), client.pinned_installation()));
            match chosen {
                Ok(chosen) if !chosen.is_empty() => {
                    installations.extend(chosen.into_iter().map(|one| (None, Ok(Some(one)))))
                }
                other => installations.push((None, other.map(|_| None))),
            }
        }
        for (scope, found) in installations {
            let installation = found.as_ref().ok().and_then(Option::as_ref);
            let subject = match (scope, installation) {
                (Some(scope), _) => scope.to_string(),
                (None, Some(installation)) => self.probe.url().page(&installation.account),
                (None, None) => self.probe.url().to_string(),
            };
            let result = match &found {
                Ok(_) => access::evaluate_installation(app, scope, installation, client.pinned_installation()),
                Err(error) => INSTALLATION.problem(&error.diagnostic()),
            };
            let (true, Some(installation)) = (self.add(result.about(&subject)), installation) else { continue };
            let permissions = access::evaluate_permissions(app, scope, installation, expects_webhooks);
            if !self.add(permissions.about(&subject)) {
                continue;
            }
            if expects_webhooks {
                self.add(access::evaluate_events(app, installation).about(&subject));
            }
            if let Some(scope) = scope {
                self.check_scale_sets(scope).await;
            }
        }
    }

    /// Returns whether the App's own webhook is meant for this controller.
    async fn check_webhook(&mut self, client: &AppProbe<'_>) -> bool {
        let hook = match client.hook().await {
            Ok(hook) => hook,
            Err(error) => {
                self.add(WEBHOOK.problem(&error.diagnostic()).about(self.name));
                return false;
            }
        };
        self.setup.source = Source::App { url: hook.as_ref().map(|hook| hook.url.clone()) };
        let (Some(hook), has_secret) = (hook, self.setup.ping.is_some()) else { return false };
        if self.add(hook::evaluate(&hook, has_secret).about(self.name)) && has_secret {
            let uptime = match self.usage {
                Usage::Serving { uptime, .. } => Some(uptime),
                Usage::Planned(_) => None,
            };
            let attempts = client.attempts().await;
            self.setup.is_delivering = attempts.as_ref().is_ok_and(|attempts| hook::is_delivering(attempts, self.now));
            let result = attempts.map_or_else(
                |error: Error| Check { status: Status::Warn, ..DELIVERIES.problem(&error.diagnostic()) },
                |attempts| hook::evaluate_deliveries(&attempts, uptime, self.now),
            );
            self.add(result.about(self.name));
        }
        has_secret
    }

    async fn check_scale_sets(&mut self, scope: &Scope) {
        let pools: Vec<_> = self.pools().filter(|valid| valid.pool.github.scope == *scope).collect();
        self.checks.extend(scale_set::check(&self.github.scope(self.name, scope), &pools).await);
    }

    fn pools(&self) -> impl Iterator<Item = &'a ValidPool> + use<'a> {
        let (name, pools) = (self.name, if let Usage::Serving { pools, .. } = self.usage { pools } else { &[] });
        pools.iter().filter(move |valid| valid.pool.github.credentials == *name)
    }

    fn scopes(&self) -> BTreeSet<&'a Scope> {
        let planned = if let Usage::Planned(planned) = self.usage { planned } else { &[] };
        let planned = planned.iter().filter(|(name, _)| name == self.name).map(|(_, scope)| scope);
        self.pools().map(|valid| &valid.pool.github.scope).chain(planned).collect()
    }
}
