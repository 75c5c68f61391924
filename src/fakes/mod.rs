//! Fakes of GitHub, a Kubernetes API server, a node and smee.io, for the demo and the tests. Not a stable interface.

pub mod cluster;
pub mod github;
pub mod node;
pub mod smee;

pub use crate::clock::Clock;
