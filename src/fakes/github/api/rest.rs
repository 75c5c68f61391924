//! The REST API.

use serde_json::{Value, json};

use super::answer::{Answer, ApiResult};
use super::call::{Call, SERVICE};
use crate::fakes::github::scope::Scope;
use crate::fakes::github::world::{Grant, Runner, World, fingerprint, seconds};
use crate::fakes::github::{BusyMessage, Group, Operation};

pub fn not_found() -> Answer {
    Answer::error(404, "Not Found")
}

fn bad_credentials() -> Answer {
    Answer::error(401, "Bad credentials")
}

impl World {
    pub(super) fn rest(&mut self, call: &Call) -> Answer {
        if call.header("user-agent").is_none_or(str::is_empty) {
            return Answer::text(403, "Request forbidden: it has no User-Agent header.");
        }
        if call.header("x-github-api-version").is_some_and(|version| !["2022-11-28", "2026-03-10"].contains(&version)) {
            return Answer::error(400, "The API version is not supported.");
        }
        let outcome = match call.operation {
            Operation::UnknownRest => Err(not_found()),
            Operation::RunnerRegistration => self.runner_registration(call),
            Operation::ConvertManifest => self.convert_manifest(call),
            Operation::GetAccount => self.account(call),
            Operation::GetApp
            | Operation::GetHookConfig
            | Operation::ListDeliveries
            | Operation::GetInstallation
            | Operation::FindInstallation
            | Operation::ListInstallations
            | Operation::InstallationToken => self.as_app(call),
            _ => self.with_token(call),
        };
        outcome.unwrap_or_else(|refusal| refusal)
    }

    fn runner_registration(&mut self, call: &Call) -> ApiResult {
        let Some(Grant::Registration(scope)) = self.grant(call.token("RemoteAuth")).cloned() else {
            return Err(bad_credentials());
        };
        let body = call.json().filter(|body| body["runner_event"] == "register");
        let body = body.ok_or_else(|| Answer::error(422, "Validation Failed"))?;
        let url = body["url"].as_str().unwrap_or("").to_lowercase().replacen("://www.", "://", 1);
        if url.strip_prefix(&self.url.to_lowercase()).map(Scope::of).as_ref() != Some(&scope) {
            return Err(not_found());
        }
        let (token, _) = self.issue(Grant::Admin(scope));
        Ok(Answer::json(
            200,
            json!({"url": self.service_url(SERVICE), "token_schema": "OAuthAccessToken", "token": token}),
        ))
    }

    /// Adds a new token to `body`.
    pub(super) fn token_answer(&mut self, grant: Grant, mut body: Value) -> Answer {
        let (token, expires) = self.issue(grant);
        (body["token"], body["expires_at"]) = (json!(token), json!(seconds(self.skewed(expires))));
        Answer::json(201, body)
    }

    /// Handles calls made with a personal or an installation token, which count against its rate limit.
    fn with_token(&mut self, call: &Call) -> ApiResult {
        let token = Some(call.token("Bearer")).filter(|token| !token.is_empty()).unwrap_or(call.token("token"));
        let account = match self.grant(token) {
            Some(Grant::Personal) => token.to_owned(),
            Some(Grant::Installation(id, _)) if self.credentials.installations.contains_key(id) => id.to_string(),
            _ => return Err(bad_credentials()),
        };

        let limit = self.settings.rate_limit;
        let answer = match &call.scope {
            None => self.rate_limit(&account),
            Some(_) if limit.is_some_and(|limit| self.rate_limit_window(&account).used >= limit) => {
                self.stats.rate_limited += 1;
                Answer::error(self.settings.rate_limit_status, "API rate limit exceeded")
            }
            Some(scope) => {
                let admitted = self.authorize(token, call, scope);
                let answer = admitted.and_then(|()| self.in_scope(call, scope)).unwrap_or_else(|refusal| refusal);
                let etag = answer.ok_body().map(|body| format!("W/\"{:016x}\"", fingerprint((token, body))));
                let unchanged = etag.is_some() && etag.as_deref() == call.header("if-none-match");
                let window = self.rate_limit_window(&account);
                window.used = window.used.saturating_add(u32::from(!unchanged));
                let answer = if unchanged { Answer::empty(304) } else { answer };
                etag.into_iter().fold(answer, |answer, etag| answer.header("etag", etag))
            }
        };
        let answer = self.describe_token(token, answer);
        let Some(limit) = limit else { return Ok(answer) };
        let skew = self.skew_in_seconds();
        let window = self.rate_limit_window(&account);
        Ok(answer
            .header("x-ratelimit-limit", limit)
            .header("x-ratelimit-remaining", limit.saturating_sub(window.used))
            .header("x-ratelimit-used", window.used.min(limit))
            .header("x-ratelimit-reset", window.resets + skew)
            .header("x-ratelimit-resource", "core"))
    }

    fn rate_limit(&mut self, account: &str) -> Answer {
        let Some(limit) = self.settings.rate_limit else { return Answer::error(404, "Rate limiting is not enabled.") };
        let skew = self.skew_in_seconds();
        let window = self.rate_limit_window(account);
        let used = window.used.min(limit);
        let core = json!({"limit": limit, "remaining": limit - used, "used": used, "reset": window.resets + skew});
        Answer::json(200, json!({"resources": {"core": core}, "rate": core}))
    }

    fn skew_in_seconds(&self) -> i64 {
        self.settings.clock_skew.unwrap_or_default().as_secs()
    }

    fn in_scope(&mut self, call: &Call, scope: &Scope) -> ApiResult {
        match call.operation {
            Operation::RegistrationToken => Ok(self.token_answer(Grant::Registration(scope.clone()), json!({}))),
            Operation::ListRunners => {
                let runners = self.runners.of(scope, call.parameter("name"));
                Ok(self.page(call, Some("runners"), runners, |runner| self.runner_json(runner)))
            }
            Operation::GetRunner => {
                Ok(Answer::json(200, self.runner_json(self.runners.get(scope, call.id()).ok_or_else(not_found)?)))
            }
            Operation::DeleteRunner => self.delete_runner(scope, call.id()),
            Operation::RunnerDeprecation if self.settings.deprecations => {
                let at = self.deprecations.get(&call.subject).copied().map(seconds);
                let body = json!({
                    "runner_version": call.subject,
                    "registration_deprecates_at": at,
                    "runtime_deprecates_at": at,
                });
                Ok(Answer::json(200, body))
            }
            Operation::ListRunnerGroups => Ok(self.list_groups(call, scope)),
            Operation::ListGroupRepositories => {
                let selected = self.groups.get(&call.id()).ok_or_else(not_found)?.selected.iter().flatten();
                let selected = selected.filter(|repository| scope.covers(repository)).collect();
                Ok(self.page(call, Some("repositories"), selected, |repository| {
                    let (path, private) = (repository.path(), !self.public_repositories.contains(repository));
                    json!({"name": path.rsplit('/').next(), "full_name": path, "private": private})
                }))
            }
            Operation::GetJob => {
                let job = self.jobs.all.get(&call.id()).filter(|job| job.requirements.repository == *scope);
                Ok(Answer::json(200, self.job_json(job.ok_or_else(not_found)?)))
            }
            Operation::ListRunJobs => {
                let mut jobs: Vec<_> =
                    self.jobs.of_run(call.id()).filter(|job| job.requirements.repository == *scope).collect();
                let latest = jobs.iter().map(|job| job.spec.attempt).max().ok_or_else(not_found)?;
                jobs.retain(|job| job.spec.attempt == latest || call.parameter("filter") == Some("all"));
                Ok(self.page(call, Some("jobs"), jobs, |job| self.job_json(job)))
            }
            Operation::ListRepositories => Ok(self.list_repositories(call, scope)),
            Operation::ListRuns | Operation::ListWorkflowRuns => self.list_runs(call, scope),
            Operation::GetRun | Operation::RerunJob | Operation::RerunFailedJobs => self.on_run(call, scope),
            _ => self.on_repository(call, scope),
        }
    }

    fn delete_runner(&mut self, scope: &Scope, id: u64) -> ApiResult {
        let runner @ Runner { name, .. } = self.runners.get(scope, id).ok_or_else(not_found)?;
        if self.reads_busy(runner) {
            let message = match self.settings.busy_message {
                BusyMessage::Of2022 => format!("Bad request - Runner \"{name}\" is still running a job\""),
                BusyMessage::Current => {
                    format!("Bad request - Runner {name} is currently running a job and cannot be deleted.")
                }
            };
            return Err(Answer::error(422, &message));
        }
        self.deregister(id);
        Ok(Answer::empty(204))
    }

    fn list_groups(&self, call: &Call, scope: &Scope) -> Answer {
        let repository =
            call.parameter("visible_to_repository").map(|name| Scope::of(&format!("{}/{name}", scope.path())));
        let visible = |group: &Group| match (&repository, scope) {
            (Some(repository), Scope::Organisation(_)) => {
                group.admits(repository, self.public_repositories.contains(repository))
            }
            _ => true,
        };
        let groups = self.groups.iter().filter(|(_, group)| visible(group)).collect();
        self.page(call, Some("runner_groups"), groups, |(id, group)| {
            json!({
                "id": id,
                "name": group.name,
                "visibility": if group.selected.is_some() { "selected" } else { "all" },
                "default": *id == Group::DEFAULT_ID,
                "inherited": false,
                "allows_public_repositories": group.allows_public,
                "restricted_to_workflows": false,
                "selected_workflows": [],
            })
        })
    }

    /// Responds with one page of `all`. Without a `key`, the body is a bare array.
    pub(super) fn page<T>(&self, call: &Call, key: Option<&str>, all: Vec<T>, describe: impl Fn(T) -> Value) -> Answer {
        let (size, page, total) = (call.page_size(), call.positive("page").unwrap_or(1), all.len());
        let items: Value = all.into_iter().skip((page - 1).saturating_mul(size)).take(size).map(describe).collect();
        let answer = match key {
            Some(key) => Answer::json(200, json!({"total_count": total, key: items})),
            None => Answer::json(200, items),
        };
        let last = total.div_ceil(size);
        if page >= last {
            return answer;
        }
        let link = |page: usize, relation| self.link(call, "page", &page.to_string(), relation);
        answer.header("link", format!("{}, {}", link(page + 1, "next"), link(last, "last")))
    }

    /// An entry for a `Link` header: this request's URL with one query parameter changed.
    pub(super) fn link(&self, call: &Call, parameter: &str, value: &str, relation: &str) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(call.query.iter().filter(|(name, _)| *name != parameter));
        query.append_pair(parameter, value);
        let path = call.head.uri.path().trim_start_matches("/api/v3");
        format!("<{}{path}?{}>; rel=\"{relation}\"", self.rest_url(), query.finish())
    }

    fn runner_json(&self, runner: &Runner) -> Value {
        let label = |(id, name): (u64, &String)| json!({"id": id, "name": name, "type": "custom"});
        json!({
            "id": runner.id,
            "name": runner.name,
            "os": if runner.has_connected { "Linux" } else { "unknown" },
            "status": self.listed_status(runner).1,
            "busy": self.reads_busy(runner),
            "labels": (1..).zip(&runner.labels).map(label).collect::<Value>(),
            "runner_group_id": runner.group,
            "ephemeral": true,
            "version": runner.has_connected.then_some(&self.settings.runner_version),
        })
    }
}
