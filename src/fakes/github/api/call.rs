//! Parses a request, and maps its method and path to an [`Operation`].

use std::collections::BTreeMap;

use bytes::Bytes;
use http::request::Parts;
use serde_json::Value;

use crate::fakes::github::Operation;
use crate::fakes::github::scope::Scope;

pub const SERVICE: &str = "/rest";
pub const QUEUES: &str = "/queues";
/// With `decorated_urls`, this prefix precedes [`SERVICE`] or [`QUEUES`], and the query must include [`SHARD`].
pub const DECORATION: &str = "/_services/pipelines/h7Qx";
pub const SHARD: (&str, &str) = ("shard", "7");

pub struct Call {
    pub operation: Operation,
    /// The enterprise, organisation or repository in a REST path.
    pub scope: Option<Scope>,
    /// Whether the path began with `/users`, which accepts both users and organisations.
    pub names_user: bool,
    /// The first path parameter after the scope. `detail` is the second.
    pub subject: String,
    pub detail: String,
    pub query: BTreeMap<String, String>,
    pub head: Parts,
    pub body: Bytes,
}

impl Call {
    pub fn new(head: Parts, body: Bytes, api_host: Option<&str>) -> Self {
        let query: BTreeMap<String, String> =
            url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()).into_owned().collect();
        let host = head.uri.host().or_else(|| head.headers.get("host")?.to_str().ok()).unwrap_or("");
        let (method, mut path) = (head.method.as_str(), head.uri.path());
        if query.get(SHARD.0).is_some_and(|shard| shard == SHARD.1) {
            path = path.strip_prefix(DECORATION).unwrap_or(path);
        }
        let rest_prefix = if host.starts_with("api.") { Some("") } else { api_host.is_none().then_some("/api/v3") };
        let under = |prefix: &str| Some(path.strip_prefix(prefix)?.strip_prefix('/')?.split('/').collect::<Vec<_>>());

        let (mut scope, mut names_user) = (None, false);
        let (operation, subject, detail) = if let Some(segments) = rest_prefix.and_then(under) {
            let (named, rest) = split_scope(&segments);
            let (operation, subject) = rest_route(method, named.as_ref(), rest);
            (scope, names_user) = (named, segments.first() == Some(&"users"));
            (operation, subject, "")
        } else if let Some(segments) = under(SERVICE) {
            service_route(method, &segments)
        } else {
            match (method, under(QUEUES).as_deref()) {
                ("GET", Some(&[set, "messages"])) => (Operation::Poll, set, ""),
                ("DELETE", Some(&[set, "messages", message])) => (Operation::Acknowledge, set, message),
                _ => (Operation::UnknownService, "", ""),
            }
        };
        let (subject, detail) = (subject.into(), detail.into());
        Self { operation, scope, names_user, subject, detail, query, head, body }
    }

    /// The subject as a number, or 0, which matches no object.
    pub fn id(&self) -> u64 {
        self.subject.parse().unwrap_or(0)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn positive(&self, name: &str) -> Option<usize> {
        self.parameter(name)?.parse().ok().filter(|number| *number > 0)
    }

    pub fn page_size(&self) -> usize {
        self.positive("per_page").unwrap_or(30).min(100)
    }

    /// The token sent under this authorization scheme, or the empty string.
    pub fn token(&self, scheme: &str) -> &str {
        let sent = self.header("authorization").and_then(|value| value.split_once(' '));
        sent.filter(|(sent, _)| sent.eq_ignore_ascii_case(scheme)).map_or("", |(_, token)| token)
    }

    pub fn json(&self) -> Option<Value> {
        self.header("content-type").filter(|kind| kind.starts_with("application/json"))?;
        serde_json::from_slice(&self.body).ok()
    }
}

fn split_scope<'a, 'b>(segments: &'a [&'b str]) -> (Option<Scope>, &'a [&'b str]) {
    match segments {
        ["orgs" | "users", name, rest @ ..] => (Some(Scope::Organisation(name.to_lowercase())), rest),
        ["enterprises", slug, rest @ ..] => (Some(Scope::Enterprise(slug.to_lowercase())), rest),
        ["repos", owner, name, rest @ ..] => (Some(Scope::Repository(owner.to_lowercase(), name.to_lowercase())), rest),
        _ => (None, segments),
    }
}

fn rest_route<'a>(method: &str, scope: Option<&Scope>, path: &[&'a str]) -> (Operation, &'a str) {
    use Operation::*;
    use Scope::*;
    match (method, scope, path) {
        (_, _, [.., ""]) => (UnknownRest, ""),
        ("GET", None, ["rate_limit"]) => (RateLimit, ""),
        ("POST", None, ["app-manifests", code, "conversions"]) => (ConvertManifest, code),
        ("GET", None, ["app"]) => (GetApp, ""),
        ("GET", None, ["app", "hook", "config"]) => (GetHookConfig, ""),
        ("GET", None, ["app", "hook", "deliveries"]) => (ListDeliveries, ""),
        ("GET", None, ["app", "installations", id]) => (GetInstallation, id),
        ("GET", None, ["app", "installations"]) => (ListInstallations, ""),
        ("POST", None, ["app", "installations", id, "access_tokens"]) => (InstallationToken, id),
        ("POST", None, ["actions", "runner-registration"]) => (RunnerRegistration, ""),
        ("GET", Some(Organisation(_)), []) => (GetAccount, ""),
        ("GET", Some(Organisation(_) | Repository(..)), ["installation"]) => (FindInstallation, ""),
        ("POST", Some(_), ["actions", "runners", "registration-token"]) => (RegistrationToken, ""),
        ("GET", Some(_), ["actions", "runners"]) => (ListRunners, ""),
        ("GET", Some(_), ["actions", "runners", "deprecations", version]) => (RunnerDeprecation, version),
        ("GET", Some(_), ["actions", "runners", id]) => (GetRunner, id),
        ("DELETE", Some(_), ["actions", "runners", id]) => (DeleteRunner, id),
        ("GET", Some(Organisation(_) | Enterprise(_)), ["actions", "runner-groups"]) => (ListRunnerGroups, ""),
        ("GET", Some(Organisation(_)), ["actions", "runner-groups", id, "repositories"]) => (ListGroupRepositories, id),
        ("GET", Some(Repository(..)), ["actions", "jobs", id]) => (GetJob, id),
        ("GET", Some(Repository(..)), ["actions", "runs", id, "jobs"]) => (ListRunJobs, id),
        ("GET", Some(Repository(..)), ["actions", "runs", id]) => (GetRun, id),
        ("POST", Some(Repository(..)), ["actions", "jobs", id, "rerun"]) => (RerunJob, id),
        ("POST", Some(Repository(..)), ["actions", "runs", id, "rerun-failed-jobs"]) => (RerunFailedJobs, id),
        ("GET", Some(Organisation(_)), ["repos"]) => (ListRepositories, ""),
        ("GET", Some(Repository(..)), ["actions", "runs"]) => (ListRuns, ""),
        ("GET", Some(Repository(..)), []) => (GetRepository, ""),
        ("GET", Some(Repository(..)), ["contents", _, ..]) => (GetFile, ""),
        ("PUT", Some(Repository(..)), ["contents", _, ..]) => (PutFile, ""),
        ("DELETE", Some(Repository(..)), ["contents", _, ..]) => (DeleteFile, ""),
        ("POST", Some(Repository(..)), ["actions", "workflows", file, "dispatches"]) => (DispatchWorkflow, file),
        ("GET", Some(Repository(..)), ["actions", "workflows", file, "runs"]) => (ListWorkflowRuns, file),
        ("POST", Some(Repository(..)), ["actions", "runs", id, "cancel"]) => (CancelRun, id),
        ("DELETE", Some(Repository(..)), ["actions", "runs", id]) => (DeleteRun, id),
        _ => (UnknownRest, ""),
    }
}

fn service_route<'a>(method: &str, path: &[&'a str]) -> (Operation, &'a str, &'a str) {
    use Operation::*;
    match (method, path) {
        ("GET", ["_apis", "runtime", "runnergroups"] | ["_apis", "runtime", "runnergroups", ""]) => {
            (FindRunnerGroup, "", "")
        }
        (_, ["_apis", "runtime", "runnerscalesets", rest @ ..]) => match (method, rest) {
            ("GET", []) => (FindScaleSet, "", ""),
            ("POST", []) => (CreateScaleSet, "", ""),
            ("GET", [id]) => (GetScaleSet, id, ""),
            ("PATCH", [id]) => (UpdateScaleSet, id, ""),
            ("DELETE", [id]) => (DeleteScaleSet, id, ""),
            ("POST", [id, "generatejitconfig"]) => (GenerateJitConfig, id, ""),
            ("POST", [id, "sessions"]) => (CreateSession, id, ""),
            ("PATCH", [id, "sessions", session]) => (RefreshSession, id, session),
            ("DELETE", [id, "sessions", session]) => (DeleteSession, id, session),
            ("POST", [id, "acquirejobs"]) => (AcquireJobs, id, ""),
            ("GET", [id, "acquirablejobs"]) => (AcquirableJobs, id, ""),
            _ => (UnknownService, "", ""),
        },
        ("GET", ["_apis", "distributedtask", "pools", "0", "agents"]) => (FindAgents, "", ""),
        ("GET", ["_apis", "distributedtask", "pools", "0", "agents", id]) => (GetAgent, id, ""),
        ("DELETE", ["_apis", "distributedtask", "pools", "0", "agents", id]) => (DeleteAgent, id, ""),
        _ => (UnknownService, "", ""),
    }
}
