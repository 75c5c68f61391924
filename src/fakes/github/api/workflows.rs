//! The REST calls for a repository, its files and its workflow runs.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde_json::{Value, json};

use super::answer::{Answer, ApiResult};
use super::call::Call;
use super::rest::not_found;
use crate::fakes::github::Operation;
use crate::fakes::github::scope::Scope;
use crate::fakes::github::world::{World, fingerprint};

const DEFAULT_BRANCH: &str = "main";
pub const WORKFLOWS: &str = ".github/workflows/";

/// The path that follows `repos/OWNER/NAME/contents/`.
pub fn file_path(call: &Call) -> &str {
    let path = call.head.uri.path().split_once("/repos/").and_then(|(_, rest)| rest.splitn(4, '/').nth(3));
    path.unwrap_or_default()
}

fn sha(content: &str) -> String {
    format!("{:040x}", fingerprint(content))
}

fn invalid(message: &str) -> Answer {
    Answer::error(422, message)
}

fn required<'a>(body: &'a Value, field: &str) -> ApiResult<&'a str> {
    body[field].as_str().ok_or_else(|| invalid(&format!("Invalid request.\n\n\"{field}\" wasn't supplied.")))
}

impl World {
    pub(super) fn on_repository(&mut self, call: &Call, repository: &Scope) -> ApiResult {
        let body = call.json().unwrap_or_default();
        match call.operation {
            Operation::GetRepository => {
                let private = !self.public_repositories.contains(repository);
                let body =
                    json!({"full_name": repository.path(), "private": private, "default_branch": DEFAULT_BRANCH});
                Ok(Answer::json(200, body))
            }
            Operation::GetFile => {
                let path = file_path(call);
                let content = self.workflows.files.get(&(repository.clone(), path.into())).ok_or_else(not_found)?;
                let (sha, content) = (sha(content), BASE64.encode(content));
                let file = json!({"type": "file", "path": path, "sha": sha, "encoding": "base64", "content": content});
                Ok(Answer::json(200, file))
            }
            Operation::PutFile | Operation::DeleteFile => self.commit(call, repository, &body),
            Operation::DispatchWorkflow => {
                let key = (repository.clone(), format!("{WORKFLOWS}{}", call.subject));
                let text = self.workflows.files.get(&key).ok_or_else(not_found)?.clone();
                let branch = required(&body, "ref")?;
                if branch != DEFAULT_BRANCH {
                    return Err(invalid(&format!("No ref found for: {branch}")));
                }
                self.dispatch(repository, &call.subject, &text, &body["inputs"]).map_err(|why| invalid(&why))?;
                Ok(Answer::empty(204))
            }
            Operation::CancelRun | Operation::DeleteRun => self.end_run(call, repository),
            _ => Err(not_found()),
        }
    }

    /// To replace or delete a file, a client must name the version that it saw.
    fn commit(&mut self, call: &Call, repository: &Scope, body: &Value) -> ApiResult {
        let (message, path) = (required(body, "message")?, file_path(call));
        let key = (repository.clone(), path.to_owned());
        let old = self.workflows.files.get(&key).map(|content| sha(content));
        if let Some(old) = &old
            && required(body, "sha")? != old
        {
            return Err(Answer::error(409, &format!("{path} does not match {}", body["sha"])));
        }
        let commit = json!({"sha": sha(&self.uuid()), "message": message});
        if call.operation == Operation::DeleteFile {
            self.workflows.files.remove(&key).ok_or_else(not_found)?;
            return Ok(Answer::json(200, json!({"content": null, "commit": commit})));
        }
        let content = BASE64.decode(required(body, "content")?).map_err(|_| invalid("content is not valid Base64"))?;
        let content = String::from_utf8_lossy(&content).into_owned();
        let answer = json!({"content": {"path": path, "sha": sha(&content)}, "commit": commit});
        self.workflows.files.insert(key, content);
        Ok(Answer::json(if old.is_some() { 200 } else { 201 }, answer))
    }

    fn end_run(&mut self, call: &Call, repository: &Scope) -> ApiResult {
        self.runs.get(&call.id()).filter(|run| run.repository == *repository).ok_or_else(not_found)?;
        match (call.operation, self.run_status(call.id()) == "completed") {
            (Operation::CancelRun, true) => Err(Answer::error(409, "Cannot cancel a workflow run that is completed.")),
            (Operation::CancelRun, false) => {
                self.cancel_run(call.id());
                Ok(Answer::json(202, json!({})))
            }
            (_, false) => Err(Answer::error(403, "Could not delete the workflow run")),
            (_, true) => {
                self.runs.remove(&call.id());
                Ok(Answer::empty(204))
            }
        }
    }
}
