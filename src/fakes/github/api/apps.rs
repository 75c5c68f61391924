//! The endpoints that a GitHub App calls with its JWT, and the manifest conversion that issues its first key.

use serde_json::{Value, json};

use super::answer::{Answer, ApiResult};
use super::call::Call;
use super::rest::not_found;
use crate::fakes::github::Operation;
use crate::fakes::github::hooks::DeliveryResult;
use crate::fakes::github::scope::Scope;
use crate::fakes::github::world::{App, Attempt, Grant, Installation, World, fingerprint, seconds};

pub fn suspended() -> Answer {
    Answer::error(403, "This installation has been suspended")
}

impl World {
    pub(super) fn as_app(&mut self, call: &Call) -> ApiResult {
        let issuer = self.verify_app(call.token("Bearer")).map_err(|why| Answer::error(401, why))?;
        let app = self.credentials.apps.get(&issuer).ok_or_else(not_found)?;
        let mut installations = self.credentials.installations.iter().filter(|(_, found)| found.app == issuer);
        let describe = |(id, installation): (&u64, &Installation)| self.installation_json(app, *id, installation);
        match (call.operation, &call.scope) {
            (Operation::GetApp, _) => {
                let mut body = self.app_json(app);
                body["installations_count"] = json!(installations.count());
                Ok(Answer::json(200, body))
            }
            (Operation::GetHookConfig, _) => self.hook_config(app),
            (Operation::ListDeliveries, _) => self.list_deliveries(call, app),
            (Operation::ListInstallations, _) => Ok(self.page(call, None, installations.collect(), describe)),
            (_, Some(wanted)) if self.is_user(wanted) && !call.names_user => Err(not_found()),
            (_, Some(wanted)) => {
                let found = installations.find(|(_, found)| found.can_access(wanted)).ok_or_else(not_found)?;
                Ok(Answer::json(200, describe(found)))
            }
            (operation, None) => {
                let (id, found) = installations.find(|(id, _)| **id == call.id()).ok_or_else(not_found)?;
                if operation == Operation::GetInstallation {
                    return Ok(Answer::json(200, describe((id, found))));
                }
                if found.suspended_at.is_some() {
                    return Err(suspended());
                }
                let body = json!({"permissions": found.permissions, "repository_selection": found.selection()});
                let grant = Grant::Installation(*id, found.permissions.clone());
                Ok(self.token_answer(grant, body))
            }
        }
    }

    /// Needs no token: the code in the path is the credential.
    pub(super) fn convert_manifest(&mut self, call: &Call) -> ApiResult {
        let id = self.convert(&call.subject).ok_or_else(not_found)?;
        let client_secret = format!("{:040x}", self.random.u128(..));
        let app = self.credentials.apps.get(&id).ok_or_else(not_found)?;
        let mut body = self.app_json(app);
        body["client_secret"] = json!(client_secret);
        body["webhook_secret"] = json!(self.hook_of(app).map(|hook| &hook.secret));
        body["pem"] = json!(app.issued_key);
        Ok(Answer::json(201, body))
    }

    /// Needs no authentication.
    pub(super) fn account(&self, call: &Call) -> ApiResult {
        let account = call.scope.as_ref().filter(|account| call.names_user || !self.is_user(account));
        Ok(Answer::json(200, self.account_json(account.ok_or_else(not_found)?)))
    }

    fn account_json(&self, account: &Scope) -> Value {
        let (login, kind) = (account.path(), if self.is_user(account) { "User" } else { "Organization" });
        let html_url = format!("{}/{login}", self.url);
        json!({"login": login, "id": fingerprint(login.as_str()) % 100_000_000, "type": kind, "html_url": html_url})
    }

    fn app_json(&self, app: &App) -> Value {
        json!({
            "id": app.id,
            "client_id": app.client_id,
            "slug": app.slug(),
            "name": app.name,
            "owner": self.account_json(&Scope::of(&app.owner)),
            "html_url": self.app_page(app),
            "permissions": app.permissions,
            "events": app.events,
        })
    }

    fn installation_json(&self, app: &App, id: u64, installation: &Installation) -> Value {
        let account = self.account_json(&installation.account);
        let owner = match self.is_user(&installation.account) {
            true => String::new(),
            false => format!("/organizations/{}", installation.account.path()),
        };
        json!({
            "id": id,
            "app_id": app.id,
            "app_slug": app.slug(),
            "target_id": account["id"],
            "target_type": account["type"],
            "account": account,
            "html_url": format!("{}{owner}/settings/installations/{id}", self.url),
            "repository_selection": installation.selection(),
            "permissions": installation.permissions,
            "events": installation.events,
            "suspended_at": installation.suspended_at.map(|at| seconds(self.skewed(at))),
        })
    }

    fn hook_config(&self, app: &App) -> ApiResult {
        let hook = self.hook_of(app).ok_or_else(not_found)?;
        let content_type = if self.settings.form_encoding { "form" } else { "json" };
        let mut body = json!({"url": hook.address, "content_type": content_type, "insecure_ssl": "0"});
        if !hook.secret.is_empty() {
            body["secret"] = json!("********");
        }
        Ok(Answer::json(200, body))
    }

    fn list_deliveries(&self, call: &Call, app: &App) -> ApiResult {
        self.hook_of(app).ok_or_else(not_found)?;
        let below = match call.parameter("cursor") {
            None => u64::MAX,
            Some(cursor) => (cursor.strip_prefix("v1_").and_then(|id| id.parse().ok()))
                .ok_or_else(|| Answer::error(400, "Invalid cursor"))?,
        };
        let codes = match call.parameter("status") {
            None => 0..600,
            Some("success") => 200..400,
            Some("failure") => 400..600,
            Some(_) => return Err(Answer::error(422, "Validation Failed")),
        };
        let mut attempts = (self.listed_attempts(app))
            .filter(|attempt| attempt.id < below && codes.contains(&delivery_status(attempt.result).0));
        let page: Vec<&Attempt> = attempts.by_ref().take(call.page_size()).collect();
        let answer = Answer::json(200, page.iter().map(|attempt| self.attempt_json(attempt)).collect());
        Ok(match attempts.next().and(page.last()) {
            Some(last) => answer.header("link", self.link(call, "cursor", &format!("v1_{}", last.id), "next")),
            None => answer,
        })
    }

    fn attempt_json(&self, attempt: &Attempt) -> Value {
        let (delivery, (status_code, status)) = (&attempt.delivery, delivery_status(attempt.result));
        json!({
            "id": attempt.id,
            "guid": delivery.guid,
            "delivered_at": format!("{:.3}", self.skewed(attempt.at)),
            "redelivery": delivery.redelivery,
            "duration": attempt.duration.as_secs_f64(),
            "status": status,
            "status_code": status_code,
            "event": delivery.event,
            "action": delivery.action,
            "installation_id": delivery.installation,
            "repository_id": delivery.repository,
            "url": "",
            "throttled_at": null,
        })
    }
}

/// The status that the delivery log shows. If the receiver never responded, GitHub shows a status of its own.
fn delivery_status(result: DeliveryResult) -> (u16, String) {
    match result {
        DeliveryResult::Answered(status) if status.is_success() => (status.as_u16(), "OK".into()),
        DeliveryResult::Answered(status) => (status.as_u16(), format!("Invalid HTTP Response: {}", status.as_u16())),
        DeliveryResult::Unreachable => (502, "failed to connect to host".into()),
        DeliveryResult::TimedOut => (504, "timed out".into()),
    }
}
