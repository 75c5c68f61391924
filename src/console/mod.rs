//! What people and monitors read. It looks at snapshots and counters, and changes nothing.

mod metrics;
mod ops;

pub use metrics::Metrics;
pub use ops::ops_router;
