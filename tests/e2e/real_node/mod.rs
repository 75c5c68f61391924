//! Runners in real containers, under a real kubelet and containerd.
//!
//! `scripts/node` starts one node for all these tests, in Linux namespaces that cannot be reached from outside. So each
//! test reruns itself in a new process on the node, and passes if that inner run does:
//!
//! ```ignore
//! let Some(env) = on_node().await else { return };
//! let _serve = env.serve_linux(json!({"template": template(&env, "echo hello")})).await;
//! ```

mod caches;
mod drain;
mod failures;
mod fake_node;
mod guard;
mod install;
mod isolation;
mod jobs;
mod launcher;
mod modes;
mod reruns;
mod rollouts;
mod runners;

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::panic::{catch_unwind, resume_unwind};
use std::sync::{OnceLock, PoisonError, RwLock};

use launcher::RealNode;
use startline::fakes::node::SERVES_LABEL;

use crate::harness::ControlPlane;
use crate::test_env::{EnvOptions, TestEnv};

const NODE_NAME: &str = "real-node";
const API_SERVER: (Ipv4Addr, u16) = (Ipv4Addr::new(10, 77, 0, 1), 6443);

/// Tests share the node under a read lock. A test that disturbs the whole node takes the write lock.
static NODE_LOCK: RwLock<()> = RwLock::new(());

/// A test environment in a new namespace. `None` means that the test was skipped, or has already passed on the node.
pub async fn on_node() -> Option<TestEnv> {
    Some(create_env(&control_plane_on_node()?).await)
}

/// Like [`on_node`], for a test that installs what it needs itself.
pub fn control_plane_on_node() -> Option<ControlPlane> {
    local_control_plane().or_else(|| {
        let _guard = NODE_LOCK.read().unwrap_or_else(PoisonError::into_inner);
        shared_node()?.rerun_current_test();
        None
    })
}

/// Like [`on_node`], but no other test uses the node meanwhile. The test may cordon it and add fake nodes.
async fn on_node_exclusively() -> Option<TestEnv> {
    let plane = local_control_plane().or_else(|| {
        let _guard = NODE_LOCK.write().unwrap_or_else(PoisonError::into_inner);
        let node = shared_node()?;
        let outcome = catch_unwind(|| node.rerun_current_test());
        node.run("kubectl", &["delete", "nodes", "--selector", SERVES_LABEL]);
        node.run("kubectl", &["uncordon", NODE_NAME]);
        outcome.unwrap_or_else(|failure| resume_unwind(failure));
        None
    })?;
    Some(create_env(&plane).await)
}

async fn create_env(plane: &ControlPlane) -> TestEnv {
    // Each test on the node is a separate process, so a file lock keeps two from creating the CRD at once.
    let lock_file = File::create(std::env::temp_dir().join("installing")).unwrap();
    lock_file.lock().unwrap();
    TestEnv::on(plane, EnvOptions::default()).await
}

/// The node's control plane, if this process runs on the node.
fn local_control_plane() -> Option<ControlPlane> {
    let dir = std::env::var_os("STARTLINE_TEST_NODE")?;
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(host.trim(), NODE_NAME, "only `scripts/node` may set STARTLINE_TEST_NODE");
    Some(ControlPlane::of_real_node(dir.into(), SocketAddr::from(API_SERVER)))
}

fn shared_node() -> Option<&'static RealNode> {
    static SHARED: OnceLock<Result<RealNode, String>> = OnceLock::new();
    launcher::is_available().then(|| SHARED.get_or_init(RealNode::start).as_ref().unwrap_or_else(|why| panic!("{why}")))
}
