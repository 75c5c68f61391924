//! The core behaviour: each job gets one runner pod, and nothing is left behind.

mod crd;
mod jobs;
mod receiver;
mod serve;

pub use serve::tunnel;
