//! Which permission, or which scope of a classic token, each REST call needs.

use super::answer::{Answer, ApiResult};
use super::apps::suspended;
use super::call::Call;
use super::rest::not_found;
use super::workflows::{WORKFLOWS, file_path};
use crate::fakes::github::Operation;
use crate::fakes::github::scope::Scope;
use crate::fakes::github::world::{Grant, Token, World, allows};

fn reads_jobs(operation: Operation) -> bool {
    matches!(operation, Operation::GetJob | Operation::ListRunJobs | Operation::ListRuns | Operation::GetRun)
}

fn writes_workflow(call: &Call) -> bool {
    matches!(call.operation, Operation::PutFile | Operation::DeleteFile) && file_path(call).starts_with(WORKFLOWS)
}

fn repository_permission(call: &Call) -> &'static str {
    use Operation::*;
    match call.operation {
        _ if writes_workflow(call) => "workflows",
        GetRepository => "metadata",
        GetFile | PutFile | DeleteFile => "contents",
        GetJob | ListRunJobs | ListRuns | DispatchWorkflow | ListWorkflowRuns | CancelRun | DeleteRun => "actions",
        GetRun | RerunJob | RerunFailedJobs => "actions",
        _ => "administration",
    }
}

impl World {
    /// Returns 404 for a scope that the token cannot see, and 403 for one that it can see but lacks permission for.
    pub(super) fn authorize(&self, token: &str, call: &Call, scope: &Scope) -> ApiResult<()> {
        let token = self.credentials.tokens.get(token).filter(|_| !self.is_user(scope)).ok_or_else(not_found)?;
        let open_to_all = call.operation == Operation::ListRepositories
            || (reads_jobs(call.operation) && self.public_repositories.contains(scope));
        match &token.grant {
            Grant::Installation(id, minted) => {
                let installation = self.credentials.installations.get(id).ok_or_else(not_found)?;
                let refusal = || Answer::error(403, "Resource not accessible by integration");
                let name = match scope {
                    _ if installation.suspended_at.is_some() => return Err(suspended()),
                    Scope::Enterprise(_) => return Err(refusal()),
                    _ if !installation.can_access(scope) => return Err(not_found()),
                    Scope::Organisation(_) => "organization_self_hosted_runners",
                    Scope::Repository(..) => repository_permission(call),
                };
                let level = if call.head.method == "GET" { "read" } else { "write" };
                // A token does not gain permissions that were granted after it was issued.
                let granted = [minted, &installation.permissions].iter().all(|held| allows(held, name, level));
                if granted || open_to_all {
                    return Ok(());
                }
                Err(refusal().header("x-accepted-github-permissions", format!("{name}={level}")))
            }
            _ if open_to_all => Ok(()),
            _ => authorize_classic(token, call, scope),
        }
    }

    /// Adds the headers in which GitHub reports a personal access token's scopes and expiry.
    pub(super) fn describe_token(&self, token: &str, mut answer: Answer) -> Answer {
        let Some(token) = self.credentials.tokens.get(token) else { return answer };
        if let Some(scopes) = &token.classic_scopes {
            answer = answer.header("x-oauth-scopes", scopes.join(", "));
        }
        match token.chosen_expiry() {
            Some(at) => answer.header("github-authentication-token-expiration", at.strftime("%F %T UTC")),
            None => answer,
        }
    }
}

fn authorize_classic(token: &Token, call: &Call, scope: &Scope) -> ApiResult<()> {
    let Some(held) = &token.classic_scopes else { return Ok(()) };
    let accepted: &[&str] = match scope {
        Scope::Enterprise(_) => &["admin:enterprise", "manage_runners:enterprise"],
        Scope::Organisation(_) => &["admin:org", "manage_runners:org"],
        Scope::Repository(..) if writes_workflow(call) => &["workflow"],
        Scope::Repository(..) => &["repo"],
    };
    if held.iter().any(|held| accepted.contains(&held.as_str())) {
        return Ok(());
    }
    let refusal = match scope {
        Scope::Repository(..) => not_found(),
        _ => Answer::error(403, "Must have admin rights."),
    };
    Err(refusal.header("x-accepted-oauth-scopes", accepted.join(", ")))
}
