//! Each credential, from its files to its pools' labels. A step is taken only if the one before it passed.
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
    each,
    pools::Declared,
    webhook::{Inlet, Ping, Source},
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

pub const DEADLINE: Duration = Duration::from_secs(40);

/// What the credentials must be good for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Serving {
        pools: &'a [Declared],
        uptime: Duration,
    },
    /// No controller runs yet. Each scope comes with the credential that is for it.
    Planned(&'a [(CredentialName, Scope)]),
}

/// One credential's examination.
struct Examination<'a> {
    github: &'a GitHub,
    name: &'a CredentialName,
    probe: &'a Probe,
    purpose: Purpose<'a>,
    /// By GitHub's clock.
    now: Timestamp,
    checks: Vec<Check>,
    inlet: Inlet,
}

pub async fn examine(
    github: &GitHub,
    credentials: &Credentials,
    purpose: Purpose<'_>,
    clock: Clock,
) -> (Vec<Check>, Vec<Inlet>) {
    let deadline = Instant::now() + DEADLINE;
    let (mut checks, mut probes) = (Vec::new(), Vec::new());
    for (name, flaw) in credentials.flaws() {
        let probe = github.probe(&name).ok();
        checks.push(access::judge_files(probe.as_ref(), flaw).of(&name));
        probes.extend(probe.map(|probe| (name, probe)));
    }

    let hosts: BTreeMap<_, _> = probes.iter().map(|(_, probe)| (probe.url().rest_base(), probe.url())).collect();
    let contacts = futures::future::join_all(hosts.values().map(|url| github.contact(url)).collect::<Vec<_>>()).await;
    let contacts: BTreeMap<_, _> = hosts.into_keys().zip(contacts).collect();
    for (host, contact) in &contacts {
        let has_app = probes.iter().any(|(_, probe)| probe.url().rest_base() == *host && probe.as_app().is_some());
        checks.extend(host::judge(contact, has_app).into_iter().map(|check| check.of(host)));
    }

    let secrets = credentials.webhook_secrets();
    let mut examinations = Vec::new();
    for (name, probe) in &probes {
        let contact = contacts.get(&probe.url().rest_base());
        let is_open =
            contact.is_some_and(|contact| !host::judge(contact, probe.as_app().is_some()).iter().any(Check::failed));
        let lead = contact.and_then(|contact| contact.answer.as_ref().ok()?.lead).unwrap_or(SignedDuration::ZERO);
        let now = clock.wall().checked_sub(lead).unwrap_or_else(|_| clock.wall());
        let ping =
            secrets.iter().find(|secret| secret.credential == *name).and_then(|own| Ping::signed(&own.secret, now));
        let inlet = Inlet { credential: name.clone(), source: Source::Unknown, ping, is_delivering: false };
        examinations
            .push(Examination { github, name, probe, purpose, now, checks: Vec::new(), inlet }.run(is_open, deadline));
    }
    let (found, inlets): (Vec<_>, _) = each(examinations).await.into_iter().unzip();
    checks.extend(found.into_iter().flatten());
    (checks, inlets)
}

impl<'a> Examination<'a> {
    async fn run(mut self, is_open: bool, deadline: Instant) -> (Vec<Check>, Inlet) {
        if is_open && timeout_at(deadline, self.sign_in()).await.is_err() {
            let message = format!("GitHub answered too slowly for the checks to end within {}", span(DEADLINE));
            self.checks.push(
                CONNECTION.fail(message, "see GitHub's status page, and check any proxy on the way").of(self.name),
            );
        }
        (self.checks, self.inlet)
    }

    /// Whether the next step may be taken.
    fn note(&mut self, check: Check) -> bool {
        let may_go_on = !check.failed();
        self.checks.push(check);
        may_go_on
    }

    async fn sign_in(&mut self) {
        let probe = self.probe;
        let refusal = match probe.as_app() {
            Some(client) => match client.app().await {
                Ok(app) => return self.examine_app(&client, &app).await,
                Err(error) => error,
            },
            None => match probe.token().await {
                Ok(token) => return self.examine_token(&token).await,
                Err(error) => error,
            },
        };
        self.note(KEY.troubled(&refusal.diagnostic()).of(self.name));
    }

    async fn examine_token(&mut self, token: &Token) {
        self.note(access::judge_token(token, self.now).of(self.name));
        self.inlet.source = Source::Token;
        let scopes = self.scopes();
        if scopes.is_empty() {
            self.note(access::judge_unused_token(token).of(self.name));
        }
        for scope in scopes {
            match self.github.scope(self.name, scope).try_write_access().await {
                Ok(()) => {
                    self.note(access::judge_token_access(token).of(scope));
                    self.examine_scale_sets(scope).await;
                }
                Err(error) => drop(self.note(PERMISSIONS.troubled(&error.diagnostic()).of(scope))),
            }
        }
    }

    async fn examine_app(&mut self, client: &AppProbe<'_>, app: &App) {
        self.note(KEY.pass(format!("GitHub accepts the key of the App {}", app.slug)).of(self.name));
        let expects_webhooks = self.examine_hook(client).await;

        let mut places = Vec::new();
        for scope in self.scopes() {
            places.push((Some(scope), client.installation(scope).await));
        }
        if places.is_empty() {
            let listed = client.installations().await;
            let chosen = listed.map(|all| access::in_reach(all, self.probe.url(), client.pinned_installation()));
            match chosen {
                Ok(chosen) if !chosen.is_empty() => places.extend(chosen.into_iter().map(|one| (None, Ok(Some(one))))),
                other => places.push((None, other.map(|_| None))),
            }
        }
        for (scope, found) in places {
            let installation = found.as_ref().ok().and_then(Option::as_ref);
            let subject = match (scope, installation) {
                (Some(scope), _) => scope.to_string(),
                (None, Some(installation)) => self.probe.url().page(&installation.account),
                (None, None) => self.probe.url().to_string(),
            };
            let verdict = match &found {
                Ok(_) => access::judge_installation(app, scope, installation, client.pinned_installation()),
                Err(error) => INSTALLATION.troubled(&error.diagnostic()),
            };
            let (true, Some(installation)) = (self.note(verdict.of(&subject)), installation) else { continue };
            let permissions = access::judge_permissions(app, scope, installation, expects_webhooks);
            if !self.note(permissions.of(&subject)) {
                continue;
            }
            if expects_webhooks {
                self.note(access::judge_events(app, installation).of(&subject));
            }
            if let Some(scope) = scope {
                self.examine_scale_sets(scope).await;
            }
        }
    }

    /// Whether the App's own webhook is meant for this controller.
    async fn examine_hook(&mut self, client: &AppProbe<'_>) -> bool {
        let hook = match client.hook().await {
            Ok(hook) => hook,
            Err(error) => {
                self.note(WEBHOOK.troubled(&error.diagnostic()).of(self.name));
                return false;
            }
        };
        self.inlet.source = Source::App { url: hook.as_ref().map(|hook| hook.url.clone()) };
        let (Some(hook), has_secret) = (hook, self.inlet.ping.is_some()) else { return false };
        if self.note(hook::judge(&hook, has_secret).of(self.name)) && has_secret {
            let uptime = match self.purpose {
                Purpose::Serving { uptime, .. } => Some(uptime),
                Purpose::Planned(_) => None,
            };
            let attempts = client.attempts().await;
            self.inlet.is_delivering = attempts.as_ref().is_ok_and(|attempts| hook::is_delivering(attempts, self.now));
            let verdict = attempts.map_or_else(
                |error: Error| Check { status: Status::Warn, ..DELIVERIES.troubled(&error.diagnostic()) },
                |attempts| hook::judge_deliveries(&attempts, uptime, self.now),
            );
            self.note(verdict.of(self.name));
        }
        has_secret
    }

    async fn examine_scale_sets(&mut self, scope: &Scope) {
        let pools: Vec<_> = self.pools().filter(|declared| declared.pool.github.scope == *scope).collect();
        self.checks.extend(scale_set::examine(&self.github.scope(self.name, scope), &pools).await);
    }

    fn pools(&self) -> impl Iterator<Item = &'a Declared> + use<'a> {
        let (name, pools) = (self.name, if let Purpose::Serving { pools, .. } = self.purpose { pools } else { &[] });
        pools.iter().filter(move |declared| declared.pool.github.credentials == *name)
    }

    fn scopes(&self) -> BTreeSet<&'a Scope> {
        let planned = if let Purpose::Planned(planned) = self.purpose { planned } else { &[] };
        let planned = planned.iter().filter(|(name, _)| name == self.name).map(|(_, scope)| scope);
        self.pools().map(|declared| &declared.pool.github.scope).chain(planned).collect()
    }
}
