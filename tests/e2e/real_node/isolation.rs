//! The node runs as root on developers' machines, so it must leave them unchanged.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::launcher::{RealNode, is_available};
use super::runners::BUSYBOX_IMAGE;

/// Settings that a kubelet, kube-proxy or a CNI plugin changes when it is not isolated.
const HOST_FILES: &[&str] = &[
    "/proc/self/mountinfo",
    "/proc/net/route",
    "/proc/sys/kernel/hostname",
    "/proc/sys/kernel/keys/root_maxbytes",
    "/proc/sys/kernel/keys/root_maxkeys",
    "/proc/sys/kernel/panic",
    "/proc/sys/kernel/panic_on_oops",
    "/proc/sys/net/ipv4/conf/all/route_localnet",
    "/proc/sys/net/ipv4/ip_forward",
    "/proc/sys/vm/overcommit_memory",
    "/proc/sys/vm/panic_on_oom",
];
const HOST_DIRS: &[&str] =
    &["/etc/cni", "/opt/containerd", "/run/containerd", "/usr/libexec/kubernetes", "/var/lib/kubelet", "/var/log/pods"];

fn host() -> BTreeMap<&'static str, Option<String>> {
    let files = HOST_FILES.iter().map(|file| (*file, fs::read_to_string(file).ok()));
    files.chain(HOST_DIRS.iter().map(|dir| (*dir, Path::new(dir).exists().then(String::new)))).collect()
}

/// Tries, from the node, to create a file in each directory where programs keep state. Returns the files that appeared
/// on the host, after removing them.
///
/// Comparing the host before and after would miss a write that another test makes at another time, or that an earlier
/// run has already made. A file with a new name depends on neither.
fn writes_that_reach_the_host(node: &RealNode) -> Vec<PathBuf> {
    let system = "/ /dev/shm /etc /etc/cni/net.d /opt /run /usr/libexec /var/cache /var/lib /var/log /var/tmp";
    let user = [std::env::home_dir().unwrap(), std::env::temp_dir(), env!("CARGO_MANIFEST_DIR").into()];
    let name = format!("startline-isolation-test-{:016x}", fastrand::u64(..));
    let mut files: Vec<_> = system.split(' ').map(PathBuf::from).chain(user).map(|dir| dir.join(&name)).collect();

    // Most of these writes should fail. The one to /etc must succeed, because buildah writes there.
    let mut arguments = vec!["-c", r#"touch "$@"; test -e "/etc/$0""#, &name];
    arguments.extend(files.iter().map(|file| file.to_str().unwrap()));
    node.run("sh", &arguments);

    files.retain(|file| fs::remove_file(file).is_ok());
    files
}

fn subdirectories(parent: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn has_cgroup(parent: &Path, name: &str) -> bool {
    subdirectories(parent).any(|cgroup| cgroup.ends_with(name) || has_cgroup(&cgroup, name))
}

fn has_process(argument: &str) -> bool {
    let mut commands = subdirectories(Path::new("/proc")).filter_map(|it| fs::read_to_string(it.join("cmdline")).ok());
    commands.any(|command| command.split('\0').any(|word| word == argument))
}

#[test]
fn a_node_that_is_abandoned_with_a_pod_running_leaves_the_host_as_it_was() {
    if !is_available() {
        return;
    }
    let before = host();
    let node = RealNode::start().unwrap_or_else(|why| panic!("{why}"));
    let (dir, cgroup) = (node.dir.clone(), format!("startline-node-{}", node.id()));
    let seconds = fastrand::u32(1_000_000..2_000_000).to_string();
    node.run("kubectl", &["run", "sleeper", "--image", BUSYBOX_IMAGE, "--", "sleep", &seconds]);
    node.run("kubectl", &["wait", "pod/sleeper", "--for=condition=Ready", "--timeout=90s"]);
    let artifacts = || [dir.exists(), has_cgroup(Path::new("/sys/fs/cgroup"), &cgroup), has_process(&seconds)];
    assert_eq!(artifacts(), [true; 3]);
    assert_eq!(writes_that_reach_the_host(&node), [""; 0].map(PathBuf::from), "the node can write to the host");
    assert_eq!(host(), before);

    // Dropping only closes a pipe, which is also what happens when the test process is killed.
    drop(node);

    assert_eq!(artifacts(), [false; 3]);
    assert_eq!(host(), before);
}
