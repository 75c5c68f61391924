//! The RunnerPool resource: its types, the CRD that is generated from them, and how an object becomes a valid [`Pool`].
//!
//! The API server rejects what the CRD's schema can express. [`Pool::read`] checks it all again, because a cluster may
//! have an older CRD and a pool may come from a file. It first checks the JSON against the types in `spec`, and then
//! runs the checks that a schema cannot express, which have a module for each part of the spec. The controller
//! reports the first problem, and [`inspect`] gives them all.

mod allow;
mod cache;
mod conflicts;
mod core_schema;
mod duration;
mod github;
mod inspect;
mod json;
mod json_schema;
mod manifest;
mod mode;
pub mod names;
mod network;
mod pool;
mod problems;
mod quantity;
mod rerun;
mod rollout;
mod safeguards;
mod schedule;
#[cfg(test)]
mod schedule_tests;
mod schema_rules;
mod spec;
mod status;
mod template;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod validate;

pub use allow::Allow;
pub use cache::Cache;
pub use core_schema::pod_template_schema;
pub use duration::{parse_duration, parse_long_duration};
pub use github::{GitHubTarget, SCALE_SET_CONFLICT_FIX, ScaleSetKey, check_cluster_name, scale_set_key};
pub use inspect::{Inspection, inspect, is_meant_as_pool};
pub use json_schema::json_schema;
pub use manifest::{api_resource, manifest, manifest_yaml, schema_additions};
pub use mode::{ContainerMode, Hooks};
pub use pool::{DRAIN_ANNOTATION, Pool, is_drained};
pub use problems::starts_with_path;
pub use safeguards::{DefaultRequests, Guard, Safeguards};
pub use spec::{CaBundle, Dind, MAX_RUNNERS, ProxyServer};
pub use status::Status;
pub use template::{JIT_VARIABLE, OS_LABEL, RUNNER_CONTAINER, Template};
pub use validate::{field_path, is_dns_label, is_object_name, nearest};
