//! Files in repositories, and the workflow runs that are dispatched from them.

use std::collections::BTreeMap;
use std::time::Duration;

use regex::{Captures, Regex};
use serde_json::Value;

use super::World;
use crate::fakes::github::Job;
use crate::fakes::github::scope::Scope;

#[derive(Default)]
pub struct Workflows {
    /// By repository and path. Every repository has only its default branch.
    pub files: BTreeMap<(Scope, String), String>,
}

impl World {
    /// Queues the workflow's jobs, or says why it cannot be dispatched.
    ///
    /// The fake understands `run-name`, `runs-on`, expressions that name an input, and steps that are a `sleep`.
    pub fn dispatch(&mut self, repository: &Scope, file: &str, text: &str, inputs: &Value) -> Result<(), String> {
        let workflow: Value = serde_saphyr::from_str(text).map_err(|error| format!("Invalid workflow: {error}"))?;
        let trigger = workflow["on"].get("workflow_dispatch");
        let declared = &trigger.ok_or("Workflow does not have 'workflow_dispatch' trigger")?["inputs"];
        let entries = |object| Value::as_object(object).into_iter().flatten();
        if let Some((name, _)) = entries(inputs).find(|(name, _)| declared.get(name).is_none()) {
            return Err(format!("Unexpected inputs provided: [\"{name}\"]"));
        }
        let is_missing = |(name, input): &(&String, &Value)| input["required"] == true && inputs.get(name).is_none();
        if let Some((name, _)) = entries(declared).find(is_missing) {
            return Err(format!("Required input '{name}' not provided"));
        }

        let mut jobs = Vec::new();
        for (name, job) in entries(&workflow["jobs"]) {
            let runs_on = evaluate(&job["runs-on"], inputs);
            let labels = runs_on.as_array().map_or(std::slice::from_ref(&runs_on), Vec::as_slice);
            let labels: Vec<&str> = labels.iter().filter_map(Value::as_str).collect();
            let sleep = |step: &Value| evaluate(&step["run"], inputs).as_str()?.strip_prefix("sleep ")?.parse().ok();
            let seconds = job["steps"].as_array().into_iter().flatten().filter_map(sleep).fold(0, u64::saturating_add);
            let spec = Job::new(&repository.path(), &labels).named(name).lasting(Duration::from_secs(seconds));
            jobs.push(spec.of_workflow(file).on("workflow_dispatch", "refs/heads/main"));
        }
        let title = evaluate(workflow.get("run-name").unwrap_or(&workflow["name"]), inputs);
        let title = title.as_str().unwrap_or(file).to_owned();
        let run = self.start_run(jobs).ok_or("Invalid workflow: it has no jobs")?;
        self.runs.entry(run).and_modify(|run| run.title = Some(title));
        Ok(())
    }
}

/// Replaces `${{ inputs.NAME }}` in a string, or the whole of `${{ fromJSON(inputs.NAME) }}`.
fn evaluate(value: &Value, inputs: &Value) -> Value {
    let (Some(text), Ok(expression)) =
        (value.as_str(), Regex::new(r"\$\{\{ (fromJSON\()?inputs\.([[:word:]-]+)\)? \}\}"))
    else {
        return value.clone();
    };
    let replaced = expression.replace_all(text, |found: &Captures| inputs[&found[2]].as_str().unwrap_or("").to_owned());
    if text.starts_with("${{ fromJSON(") {
        serde_json::from_str(&replaced).unwrap_or_default()
    } else {
        replaced.into()
    }
}
