//! The public port: turns GitHub's signed deliveries into job events.
//!
//! ```text
//! listener ──▶ body ──────────────▶ payload ──▶ receiver ──▶ Sink
//! TLS, limits  size and signature   job event   duplicates, response
//! ```
//!
//! Nothing is parsed before its signature has been checked.

pub mod body;
pub mod client;
mod connection;
mod listener;
mod open_files;
pub mod payload;
mod receiver;
mod signature;
#[cfg(test)]
mod tests;
mod tls;

pub use listener::Listener;
pub use receiver::{Receiver, Secrets, Signed, Sink, Unavailable};
pub use signature::sign;
pub use tls::Tls;
