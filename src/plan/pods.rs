//! What the rest of a pool's loop may ask about its runners' pods.

use super::observed::Observed;
use crate::model::RunnerName;

impl Observed {
    /// Whether putting this revision into effect would replace a runner.
    pub fn has_other_revision(&self, revision: &str) -> bool {
        self.runners.values().any(|runner| runner.is_available() && *runner.revision != *revision)
    }

    pub fn is_of_revision(&self, name: &RunnerName, revision: &str) -> bool {
        self.runners.get(name).is_some_and(|runner| *runner.revision == *revision)
    }
}
