use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};

/// A RunnerPool's `status`. Zeros are written too, so that a merge patch resets a count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub waiting: usize,
    pub starting: usize,
    pub idle: usize,
    pub busy: usize,
    pub conditions: Vec<Condition>,
}
