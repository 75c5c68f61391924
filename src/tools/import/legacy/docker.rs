//! Legacy ARC's three ways to run containers: a sidecar, a daemon inside the runner, and Kubernetes mode.

use super::template::{DOCKER_CONTAINER, rename_volume};
use crate::{
    crd::names::{DOCKER_DATA, SOCKET, WORK},
    tools::import::{
        Problem, conform,
        draft::Draft,
        modes::KUBERNETES_NOTE,
        pod,
        report::Verdict::{Changed, Ignored, Kept, Unneeded, Unsupported},
        yaml::Node,
    },
};

const SOCKET_VOLUME: &str = "var-run";
/// The runner's start script turned these into settings of the daemon beside it.
const DAEMON_VARIABLES: &[(&str, &str)] = &[
    ("MTU", "--mtu"),
    ("DOCKER_REGISTRY_MIRROR", "--registry-mirror"),
    ("DOCKER_INSECURE_REGISTRY", "--insecure-registry"),
];

pub fn convert(draft: &mut Draft, settings: &mut Node, template: &mut Node) -> Result<(), Problem> {
    let kind = draft.text(settings, "containerMode")?;
    let (enabled, within) = (settings.take("dockerEnabled"), settings.take("dockerdWithinRunnerContainer"));
    let (mtu, mirror) = (draft.count(settings, "dockerMTU")?, draft.text(settings, "dockerRegistryMirror")?);
    let mut claim = draft.map(settings, "workVolumeClaimTemplate")?;
    let is_within = draft.flag(&within)? == Some(true);
    let has_docker = is_within || draft.flag(&enabled)? != Some(false);
    let mut mode = Node::default();

    if kind.text() == "kubernetes" {
        let sidecars = template.at("spec").at("containers").take_named(DOCKER_CONTAINER);
        for unused in [&enabled, &within, &mtu, &mirror].into_iter().chain(sidecars.iter().flat_map(Node::children)) {
            draft.ledger.leave(unused, Ignored, "Kubernetes mode has no Docker.");
        }
        conform::to(&mut draft.ledger, &mut claim, "PersistentVolumeClaimSpec")?;
        draft.ledger.note(&kind, Kept, KUBERNETES_NOTE);
        mode.put("type", kind);
        mode.put("workVolumeClaim", claim);
        draft.spec.put("containerMode", mode);
        return Ok(());
    }
    draft.ledger.leave(&kind, Ignored, "Legacy ARC knows only the mode kubernetes.");
    draft.ledger.leave(&claim, Ignored, "Only Kubernetes mode uses it.");
    if !has_docker {
        [&enabled, &within].into_iter().for_each(|flag| draft.ledger.leave(flag, Kept, "The pool has no Docker."));
        [&mtu, &mirror].into_iter().for_each(|unused| draft.ledger.leave(unused, Ignored, "Docker is off."));
        return Ok(());
    }
    mode.put("type", "dind");
    mode.put("mtu", mtu);
    mode.put("registryMirror", mirror);
    if is_within {
        let note = "Docker now runs in a privileged sidecar, containerMode dind. It needs resources of its own, and \
                    sees only the runner's work directory. For rootless Docker, write a sidecar in the template.";
        draft.ledger.note(&within, Changed, note);
        draft.ledger.leave(&enabled, Unneeded, "dockerdWithinRunnerContainer decided.");
        pod::edit_runner(template, |runner| move_out_of_runner(draft, runner, &mut mode));
    } else {
        let note = "The Docker sidecar becomes containerMode dind, which starts before the runner.";
        draft.ledger.note_or_remark(&enabled, "dockerEnabled", Changed, note);
        draft.ledger.leave(&within, Unneeded, "Docker runs in a sidecar.");
        for sidecar in template.at("spec").at("containers").take_named(DOCKER_CONTAINER) {
            from_sidecar(draft, sidecar, &mut mode);
        }
    }
    for container in pod::containers_mut(template) {
        if container["name"].text() == "runner" {
            drop_socket(draft, container);
        }
    }
    drop_socket(draft, &mut mode);
    for mount in
        mode.at("volumeMounts").take_items(|mount| mount["name"].text() == WORK.volume && !mount.has("subPath"))
    {
        draft.ledger.note(&mount, Unneeded, "The mode mounts the work directory.");
    }
    draft.spec.put("containerMode", mode);
    if template["spec"]["volumes"].named(SOCKET_VOLUME).is_none() {
        rename_volume(draft, template, SOCKET_VOLUME, SOCKET.volume);
    }
    Ok(())
}

fn from_sidecar(draft: &mut Draft, mut sidecar: Node, mode: &mut Node) {
    draft.ledger.note(&sidecar.take("name"), Changed, "The sidecar is now named dind.");
    for group in sidecar.at("env").take_named("DOCKER_GROUP_GID") {
        draft.ledger.note(&group, Unneeded, "It was the legacy image's group. The mode uses the stock runner's.");
    }
    for key in ["image", "resources", "env", "volumeMounts"] {
        mode.put(key, sidecar.take(key));
    }
    mode.put("extraArgs", sidecar.take("args"));
    if sidecar["securityContext"]["privileged"].flag() == Some(true) {
        draft.ledger.note(
            &sidecar.at("securityContext").take("privileged"),
            Unneeded,
            "The mode's daemon is privileged.",
        );
    }
    for field in sidecar.children() {
        let note =
            "containerMode has no such setting. If you need it, drop the mode and write the sidecar in the template.";
        draft.ledger.leave(field, Unsupported, note);
    }
}

fn move_out_of_runner(draft: &mut Draft, runner: &mut Node, mode: &mut Node) {
    let is_daemons =
        |mount: &Node| [DOCKER_DATA.path, "/etc/docker"].iter().any(|path| pod::mount_path(mount).starts_with(path));
    for mount in runner.at("volumeMounts").take_items(is_daemons) {
        draft.ledger.note(&mount, Changed, "It moves to the daemon's container.");
        mode.at("volumeMounts").push(mount);
    }
    for (name, flag) in DAEMON_VARIABLES {
        let is_it = |variable: &Node| variable["name"].text() == *name && variable.has("value");
        for variable in runner.at("env").take_items(is_it) {
            draft.ledger.note(&variable, Changed, format!("It becomes the daemon's {flag}."));
            let argument = format!("{flag}={}", variable["value"].text());
            mode.at("extraArgs").push(variable.with(argument));
        }
    }
    for variable in
        runner["env"].items().iter().filter(|variable| variable["name"].text().starts_with("DOCKER_DEFAULT_ADDRESS"))
    {
        draft.ledger.note(
            variable,
            Unsupported,
            "Nothing reads it now. Put --default-address-pool in containerMode.extraArgs.",
        );
    }
}

fn drop_socket(draft: &mut Draft, container: &mut Node) {
    let is_socket =
        |mount: &Node| mount["name"].text() == SOCKET_VOLUME || matches!(pod::mount_path(mount), "/run" | "/var/run");
    let mut dropped = container.at("volumeMounts").take_items(is_socket);
    dropped.extend(container.at("env").take_named("DOCKER_HOST"));
    dropped.iter().for_each(|node| draft.ledger.note(node, Unneeded, "The mode connects the runner to Docker."));
}
