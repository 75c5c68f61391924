//! The RunnerPool resource: its definition, and how a stored object becomes a checked [`Pool`].
//!
//! The API server refuses what its schema can. Everything is checked again here, because a cluster may hold
//! an older definition and a pool may come from a file.

mod binding;
mod cache;
mod clash;
mod definition;
mod duration;
mod fields;
mod mode;
pub mod names;
mod network;
mod schedule;
#[cfg(test)]
mod schedule_tests;
mod shape;
mod spec;
mod status;
mod template;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

pub use binding::{Binding, check_cluster_name};
pub use cache::Cache;
pub use definition::{api_resource, definition_yaml, schema_additions};
pub use duration::parse_duration;
pub use fields::{is_dns_label, nearest};
pub use mode::{ContainerMode, Dind, Hooks};
pub use network::{CaBundle, Proxy, ProxyServer};
pub use shape::pod_template_schema;
pub use spec::{DRAIN_ANNOTATION, MOST_RUNNERS, Pool, is_drained};
pub use status::Status;
pub use template::{JIT_VARIABLE, RUNNER_CONTAINER, Template};
