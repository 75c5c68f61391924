//! A pool's `spec.rerun`: the lost jobs that are run again.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    allow::{MAX_PATTERN_LEN, MAX_PATTERNS, check_patterns, workflow_rule},
    problems::Problems,
};
use crate::model::{LossCause, RerunPolicy};

const NAME_A_WORKFLOW: &str = "name the workflows that are safe to repeat, such as acme/*/ci.yml";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RerunConfig {
    /// Patterns for the workflows that are safe to repeat, as `OWNER/REPO/FILE`, such as `acme/*/ci.yml`. `*` matches any
    /// text without a slash. Letter case counts only in FILE. A job of a reusable workflow counts as its caller's.
    #[schemars(length(min = 1, max = MAX_PATTERNS), inner(length(min = 1, max = MAX_PATTERN_LEN)))]
    #[schemars(extend("x-fix" = NAME_A_WORKFLOW))]
    pub workflows: Vec<String>,
    /// How often one job is re-run.
    #[serde(default = "default_attempts")]
    #[schemars(range(min = 1, max = 10))]
    pub attempts: usize,
    /// The causes of a loss that lead to a re-run.
    #[serde(default = "default_causes")]
    #[schemars(length(min = 1, max = 16))]
    pub causes: Vec<LossCause>,
}

fn default_attempts() -> usize {
    1
}

fn default_causes() -> Vec<LossCause> {
    vec![LossCause::NodeLost, LossCause::Preempted, LossCause::Evicted]
}

impl RerunConfig {
    pub(super) fn check(&self, problems: &mut Problems) {
        if self.workflows.is_empty() && problems.is_whole("spec.rerun.workflows") {
            problems.add("spec.rerun.workflows is empty, so nothing would be re-run", NAME_A_WORKFLOW);
        }
        if self.causes.is_empty() {
            problems.add("spec.rerun.causes is empty, so nothing would be re-run", "list a cause, or remove the list");
        }
        check_patterns("spec.rerun.workflows", &self.workflows, workflow_rule, problems);
    }

    pub fn policy(&self) -> RerunPolicy {
        RerunPolicy { workflows: self.workflows.clone(), attempts: self.attempts, causes: self.causes.clone() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{
        crd::{Pool, testing::object},
        model::Reason,
    };

    #[test]
    fn a_malformed_rerun_makes_the_pool_invalid_and_names_the_fix() {
        let ci = ["acme/*/ci.yml"];
        for (rerun, message, fix) in [
            (json!({}), "spec.rerun.workflows is missing", "safe to repeat"),
            (json!({"workflows": []}), "spec.rerun.workflows is empty", "safe to repeat"),
            (json!({"workflows": ["ci.yml"]}), "spec.rerun.workflows[0]", "OWNER/REPO/FILE"),
            (json!({"workflows": ["acme/shop/[a.yml"]}), "spec.rerun.workflows[0]", "no wildcard but"),
            (json!({"workflows": ci, "attempts": 0}), "spec.rerun.attempts is 0", "from 1 to 10"),
            (json!({"workflows": ci, "causes": []}), "spec.rerun.causes is empty", "list a cause"),
            (json!({"workflows": ci, "causes": ["OOMKilled"]}), "spec.rerun.causes[0]", "OutOfMemory"),
        ] {
            let error = Pool::read(&object(json!({"rerun": rerun}))).unwrap_err();
            assert!(error.message.contains(message) && error.fix.contains(fix), "{rerun}: {error:?}");
            assert_eq!(error.reason, Reason::InvalidPool);
        }
    }
}
