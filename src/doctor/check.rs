//! A check's result, which is one line of the report.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{
    cluster,
    model::{Diagnostic, Reason, text::plain},
};

const MAX_TEXT_CHARS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Status {
    /// Printed in lower case, so that the others stand out.
    #[strum(serialize = "pass")]
    Pass,
    Warn,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum Section {
    Cluster,
    Controller,
    GitHub,
    Pools,
    Webhook,
}

/// Names a check. Scripts rely on these names, so none may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Id(pub &'static str, Section);

macro_rules! ids {
    ($($section:ident: $($constant:ident = $name:literal),+;)+) => {
        $($(pub(super) const $constant: Id = Id($name, Section::$section);)+)+
        #[cfg(test)]
        pub(super) const ALL: &[Id] = &[$($($constant),+),+];
    };
}

ids! {
    Cluster: KUBERNETES = "kubernetes", CRD = "definition", RBAC = "rights";
    Controller: DEPLOYMENT = "deployment", SECRETS = "secrets", REPLICAS = "replicas", LEADER = "leader",
        VERSION = "version", HISTORY = "history", USAGE = "usage";
    GitHub: CREDENTIAL = "credential", CONNECTION = "connection", CA = "ca", CLOCK = "clock", KEY = "key",
        INSTALLATION = "installation", PERMISSIONS = "permissions", EVENTS = "events",
        RUNNER_SERVICE = "runner-service";
    Pools: POOL = "pool", DRY_RUN = "dry-run", POOL_SECRETS = "pool-secrets", RUNNER_GROUP = "runner-group",
        LABELS = "labels", RISKS = "risks", READY = "ready";
    Webhook: ROUTE = "route", WEBHOOK = "webhook", DELIVERIES = "deliveries", PING = "ping";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// A string rather than an `Id`, because a newer controller may have checks that this version does not know.
    pub id: String,
    pub section: Section,
    /// What was checked, where there may be several: a pool, a credential, a namespace or an address.
    pub subject: Option<String>,
    pub status: Status,
    pub message: String,
    /// Present unless it passed.
    pub fix: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    /// The worst status of any check.
    pub status: Status,
    pub checks: Vec<Check>,
}

impl Id {
    pub fn pass(self, message: impl Display) -> Check {
        let Self(id, section) = self;
        Check { id: id.into(), section, subject: None, status: Status::Pass, message: message.to_string(), fix: None }
    }

    pub fn warn(self, message: impl Display, fix: impl Display) -> Check {
        Check { status: Status::Warn, fix: Some(fix.to_string()), ..self.pass(message) }
    }

    pub fn fail(self, message: impl Display, fix: impl Display) -> Check {
        Check { status: Status::Fail, ..self.warn(message, fix) }
    }

    /// A failure, except that being rate limited only warns: it says nothing about what was to be checked.
    pub fn problem(self, Diagnostic { reason, message, fix }: &Diagnostic) -> Check {
        match reason {
            Reason::RateLimited => self.warn(format!("not checked: {message}"), fix),
            _ => self.fail(message, fix),
        }
    }

    /// A failure, except that a missing RBAC permission only warns. `action` completes "cannot …".
    pub fn api_error(self, action: &str, error: &cluster::Error) -> Check {
        match error.code() {
            Some(403) => self.warn(
                format!("not checked, for lack of RBAC permission to {action}: {error}"),
                error.for_user(action).fix,
            ),
            _ => self.problem(&error.for_user(action)),
        }
    }
}

impl Check {
    pub(super) fn about(self, subject: impl Display) -> Self {
        Self { subject: Some(subject.to_string()), ..self }
    }

    pub(super) fn is(&self, id: Id) -> bool {
        self.id == id.0
    }

    pub(super) fn is_about_the_same(&self, other: &Self) -> bool {
        (&self.id, &self.subject) == (&other.id, &other.subject)
    }

    pub fn failed(&self) -> bool {
        self.status == Status::Fail
    }
}

impl Report {
    /// Sanitises all text for the terminal, whichever process wrote it.
    pub(super) fn new(mut checks: Vec<Check>) -> Self {
        for Check { id, subject, message, fix, .. } in &mut checks {
            for text in [id, message].into_iter().chain(subject).chain(fix) {
                *text = plain(text, MAX_TEXT_CHARS);
            }
        }
        checks.sort_by_cached_key(|check| {
            (check.section, check.subject.clone().filter(|_| check.section == Section::Pools))
        });
        Self { status: checks.iter().map(|check| check.status).max().unwrap_or(Status::Pass), checks }
    }
}
