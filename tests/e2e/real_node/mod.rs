//! Runners in real containers, under a real kubelet and containerd.
//!
//! `scripts/node` starts one node for all these tests, in namespaces that nothing outside can reach. So each test
//! runs this program again, on the node, and passes if its twin there does:
//!
//! ```ignore
//! let Some(site) = on_node().await else { return };
//! let _serve = site.serve_linux(json!({"template": template(&site, "echo hello")})).await;
//! ```

mod caches;
mod drain;
mod failures;
mod install;
mod isolation;
mod jobs;
mod launcher;
mod modes;
mod runners;
mod stand_in;

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::panic::{catch_unwind, resume_unwind};
use std::sync::{OnceLock, PoisonError, RwLock};

use launcher::RealNode;
use startline::fakes::node::SERVES_LABEL;

use crate::harness::ControlPlane;
use crate::installation::{Installation, Setup};

const NODE_NAME: &str = "real-node";
const API_SERVER: (Ipv4Addr, u16) = (Ipv4Addr::new(10, 77, 0, 1), 6443);

/// Held for writing by a test that disturbs the whole node.
static TURNS: RwLock<()> = RwLock::new(());

/// An installation in a new namespace. `None` means that the test was skipped, or that its twin has passed.
pub async fn on_node() -> Option<Installation> {
    Some(install(&enter()?).await)
}

/// Like [`on_node`], for a test that installs what it needs itself.
pub fn enter() -> Option<ControlPlane> {
    plane().or_else(|| {
        let _turn = TURNS.read().unwrap_or_else(PoisonError::into_inner);
        shared_node()?.run_twin();
        None
    })
}

/// Like [`on_node`], with no other test on the node, which this one may leave cordoned and in company.
async fn alone_on_node() -> Option<Installation> {
    let plane = plane().or_else(|| {
        let _turn = TURNS.write().unwrap_or_else(PoisonError::into_inner);
        let node = shared_node()?;
        let outcome = catch_unwind(|| node.run_twin());
        node.run("kubectl", &["delete", "nodes", "--selector", SERVES_LABEL]);
        node.run("kubectl", &["uncordon", NODE_NAME]);
        outcome.unwrap_or_else(|failure| resume_unwind(failure));
        None
    })?;
    Some(install(&plane).await)
}

async fn install(plane: &ControlPlane) -> Installation {
    // Twins are processes of their own, and two must not create the pool's definition at once.
    let turn = File::create(std::env::temp_dir().join("installing")).unwrap();
    turn.lock().unwrap();
    Installation::on(plane, Setup::default()).await
}

/// The node's control plane, if this process runs on the node.
fn plane() -> Option<ControlPlane> {
    let folder = std::env::var_os("STARTLINE_TEST_NODE")?;
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(host.trim(), NODE_NAME, "only `scripts/node` may set STARTLINE_TEST_NODE");
    Some(ControlPlane::of_real_node(folder.into(), SocketAddr::from(API_SERVER)))
}

fn shared_node() -> Option<&'static RealNode> {
    static SHARED: OnceLock<Result<RealNode, String>> = OnceLock::new();
    launcher::is_available().then(|| SHARED.get_or_init(RealNode::start).as_ref().unwrap_or_else(|why| panic!("{why}")))
}
