//! The `dind` mode: a Docker daemon as a native sidecar, which starts before the runner and stops after it.

use serde_json::{Value, json};

use super::{
    edit::{add_env, add_mount, add_named, init_container_like, prepend, set_default},
    network,
};
use crate::crd::{
    Dind, Pool,
    names::{COPY_EXTERNALS, DAEMON, DOCKER_DATA, EXTERNALS, SOCKET, WORK},
};

const IMAGE: &str = "docker:dind";
const DOCKER_HOST: &str = "unix:///var/run/docker.sock";
/// The id of the group `docker` in the stock runner image.
const DOCKER_GID: &str = "123";

pub fn add(spec: &mut Value, runner: &mut Value, dind: &Dind, pool: &Pool) {
    let is_cache = |volume: &str| pool.caches.iter().any(|cache| *cache.name == *volume);
    let mut daemon = daemon(dind);
    // The daemon needs root, and would inherit a user that was meant for the runner.
    if ["runAsUser", "runAsNonRoot"].iter().any(|key| !spec["securityContext"][key].is_null()) {
        daemon["securityContext"]["runAsUser"] = json!(0);
        daemon["securityContext"]["runAsNonRoot"] = json!(false);
    }
    if is_cache(DOCKER_DATA.volume) {
        add_mount(&mut daemon, DOCKER_DATA);
    }
    network::configure_daemon(&mut daemon, pool);
    // These go before the template's init containers, so that those can use Docker.
    prepend(&mut spec["initContainers"], vec![copy_externals(runner), daemon]);
    for mount in [WORK, SOCKET, EXTERNALS].into_iter().filter(|mount| !is_cache(mount.volume)) {
        add_named(&mut spec["volumes"], json!({ "name": mount.volume, "emptyDir": {} }));
    }

    add_env(runner, "DOCKER_HOST", DOCKER_HOST);
    add_env(runner, "RUNNER_WAIT_FOR_DOCKER_IN_SECONDS", "120");
    add_mount(runner, WORK);
    add_mount(runner, SOCKET);
}

/// The runner bind-mounts its Node.js into job containers, and the daemon resolves that path in its own container.
/// So the files are copied to a volume that the daemon mounts at the same path.
fn copy_externals(runner: &Value) -> Value {
    let copy = json!({
        "name": COPY_EXTERNALS,
        "command": ["cp"],
        "args": ["-r", format!("{}/.", EXTERNALS.path), "/home/runner/tmpDir/"],
        "volumeMounts": [{ "name": EXTERNALS.volume, "mountPath": "/home/runner/tmpDir" }],
    });
    init_container_like(runner, copy)
}

fn daemon(dind: &Dind) -> Value {
    let mut arguments =
        vec!["dockerd".to_owned(), format!("--host={DOCKER_HOST}"), "--group=$(DOCKER_GROUP_GID)".to_owned()];
    arguments.extend(dind.registry_mirror.iter().map(|mirror| format!("--registry-mirror={mirror}")));
    if let Some(mtu) = dind.mtu {
        // `--mtu` covers only the default bridge, and the runner creates a network for each job.
        arguments.push(format!("--mtu={mtu}"));
        arguments.push(format!("--default-network-opt=bridge=com.docker.network.driver.mtu={mtu}"));
    }
    arguments.extend(dind.extra_args.iter().flatten().cloned());

    let mut daemon = dind.container();
    daemon["name"] = json!(DAEMON);
    set_default(&mut daemon["image"], json!(IMAGE));
    if dind.mtu.is_none() && daemon["image"].as_str().is_some_and(is_official_image) {
        daemon["command"] = json!(["sh", "-c", include_str!("dind-mtu.sh"), "sh"]);
    }
    daemon["args"] = json!(arguments);
    daemon["restartPolicy"] = json!("Always");
    daemon["securityContext"] = json!({ "privileged": true });
    // The runner starts only once this passes, so every second between probes is a second that the job waits.
    daemon["startupProbe"] = json!({
        "exec": { "command": ["docker", "info"] },
        "periodSeconds": 1,
        "timeoutSeconds": 5,
        "failureThreshold": 120,
    });
    add_env(&mut daemon, "DOCKER_GROUP_GID", DOCKER_GID);
    for mount in [WORK, SOCKET, EXTERNALS] {
        add_mount(&mut daemon, mount);
    }
    daemon
}

/// Docker's own `dind` image, also through a mirror. Only that is known to have a shell and `dockerd-entrypoint.sh`.
fn is_official_image(image: &str) -> bool {
    let without_digest = image.split('@').next().unwrap_or(image);
    without_digest.rsplit_once(':').is_some_and(|(repository, tag)| {
        let is_docker = ["docker", "docker.io/docker", "library/docker"].contains(&repository);
        (is_docker || repository.ends_with("/library/docker")) && (tag.ends_with("dind") || tag.contains("dind-alpine"))
    })
}
