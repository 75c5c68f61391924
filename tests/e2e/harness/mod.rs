//! A real Kubernetes control plane on loopback, and helpers to run programs against it.
//!
//! ```ignore
//! let Some(plane) = ControlPlane::shared().await else { return };
//! let namespace = plane.namespace().await;
//! let _node = Background::node(&namespace.node(|_configuration| async { 0 }.boxed()));
//! let account = namespace.service_account("startline", json!([/* RBAC rules */])).await;
//! let serve = Process::start(startline().arg("serve").env("KUBECONFIG", account.kubeconfig()));
//! ```

mod control_plane;
mod identity;
mod namespace;
mod ports;
mod postgres;
mod process;
mod tcp_proxy;
mod tests;
mod wait;

use std::io::Write;
use std::path::PathBuf;

pub use control_plane::ControlPlane;
pub use identity::Identity;
pub use namespace::Namespace;
pub use ports::free_address;
pub use postgres::Postgres;
pub use process::{Process, browse, startline};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use tcp_proxy::TcpProxy;
pub use wait::{Background, eventually, eventually_within, until};

/// The directory of the programs that `scripts/test` installs. If absent, prints that the calling test was skipped.
pub fn tools() -> Option<PathBuf> {
    installed("STARTLINE_TEST_TOOLS", "it needs real Kubernetes; run scripts/test").map(|prefix| prefix.join("bin"))
}

/// The directory that `scripts/test` puts in `variable`. If unset, prints that the calling test was skipped, and why.
pub fn installed(variable: &str, why: &str) -> Option<PathBuf> {
    let prefix = std::env::var_os(variable);
    if prefix.is_none() {
        let thread = std::thread::current();
        let line = format!("SKIPPED {}: {why}\n", thread.name().unwrap_or("a test"));
        // The test runner would capture `eprintln!`, and the skip would look like a pass.
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    prefix.map(PathBuf::from)
}

/// A typed Kubernetes object from its JSON.
#[track_caller]
pub fn object<K: DeserializeOwned>(json: Value) -> K {
    serde_json::from_value(json).unwrap()
}
