//! The chart's `containerMode`. It becomes the pool's where that gives the same pod, and is written out where not.

use serde_json::json;

use super::{
    Problem, conform,
    draft::Draft,
    pod,
    report::Verdict::{Changed, Ignored, Kept, Unneeded, Unsupported},
    yaml::Node,
};
use crate::crd::names::{COPY_EXTERNALS, DAEMON, EXTERNALS, Mount, SOCKET, WORK};

const HOOKS_VARIABLE: &str = "ACTIONS_RUNNER_CONTAINER_HOOKS";
pub const KUBERNETES_NOTE: &str = "Jobs can read every Secret in the pool's namespace, so it cannot be the \
                                   controller's. Set rbac.kubernetesModes in Startline's chart.";

pub fn from_chart(draft: &mut Draft, template: &mut Node, mut mode: Node) -> Result<(), Problem> {
    let kind = draft.text(&mut mode, "type")?;
    let mut claim = draft.map(&mut mode, "kubernetesModeWorkVolumeClaim")?;
    let has_work = template["spec"]["volumes"].named(WORK.volume).is_some();
    if kind.text() == "kubernetes" && !has_work {
        conform::to(&mut draft.ledger, &mut claim, "PersistentVolumeClaimSpec")?;
        draft.spec.at("containerMode").put("workVolumeClaim", claim);
    } else {
        let why = if kind.text() == "kubernetes" {
            "The template's volume `work` wins."
        } else {
            "Only the type kubernetes uses it."
        };
        draft.ledger.leave(&claim, Ignored, why);
    }
    match kind.text() {
        "" => {}
        "dind" => dind(draft, template, kind),
        "kubernetes" | "kubernetes-novolume" => {
            draft.ledger.note(&kind, Kept, KUBERNETES_NOTE);
            if kind.text() == "kubernetes" && is_moved(pod::runner(template), WORK) {
                draft.ledger.remark("volumeMounts", Changed, format!("`work` is also mounted at {}.", WORK.path));
            }
            draft.spec.at("containerMode").put("type", kind);
        }
        text if text.contains("{{") || text.contains('$') => {
            return Err(draft.ledger.wrong_kind(&kind, "a mode's name"));
        }
        _ => draft.ledger.note(&kind, Ignored, "ARC's chart knows only dind, kubernetes and kubernetes-novolume."),
    }
    for key in ["kubernetesModeAdditionalRoleRules", "kubernetesModeServiceAccount"] {
        let extra = mode.take(key);
        if extra.children().any(|part| !part.is_empty())
            && uses_hooks(draft)
            && !template["spec"].has("serviceAccountName")
        {
            let note =
                "Make an account with this and the rights in docs/pools.md, and set the template's serviceAccountName.";
            draft.ledger.note(&extra, Unsupported, note);
        } else {
            draft.ledger.leave(&extra, Ignored, "It adds nothing to an account that the chart makes.");
        }
    }
    draft.ledger.ignore_rest(&mode, "type kubernetesModeWorkVolumeClaim kubernetesModeAdditionalRoleRules");
    Ok(())
}

fn dind(draft: &mut Draft, template: &mut Node, kind: Node) {
    let spec = template.at("spec");
    for own in spec.at("containers").take_named(DAEMON) {
        let note = "In dind mode ARC's chart drops this container and runs its own, so none of this applied. To \
                    give it effect, set image, resources, mtu or extraArgs under the pool's containerMode.";
        draft.ledger.note(&own, Ignored, note);
    }
    let added = [("initContainers", DAEMON), ("initContainers", COPY_EXTERNALS), ("containers", COPY_EXTERNALS)];
    for (list, name) in added.into_iter().chain([("volumes", SOCKET.volume), ("volumes", EXTERNALS.volume)]) {
        for twin in spec.at(list).take_named(name) {
            draft.ledger.note(
                &twin,
                Changed,
                "It is left out: the mode adds one of this name, and a pod cannot have two.",
            );
        }
    }
    let runner = pod::runner(template);
    let is_taken = |mount: Mount| pod::volume_at(runner, mount.path).is_some_and(|volume| volume != mount.volume);
    if [WORK, SOCKET].into_iter().any(|mount| is_moved(runner, mount) || is_taken(mount)) {
        let note =
            "The runner has its own mounts in place of the mode's, so the sidecar is written out in the template.";
        draft.ledger.note(&kind, Changed, note);
        write_out_dind(template);
    } else {
        draft.ledger.note(&kind, Kept, "The daemon is a native sidecar, as in ARC on Kubernetes 1.29 and later.");
        draft.spec.at("containerMode").put("type", kind);
    }
}

/// ARC's chart adds a mount unless the runner has one of that name. Startline does unless it has one at that path.
fn is_moved(runner: &Node, mount: Mount) -> bool {
    runner["volumeMounts"].named(mount.volume).is_some() && pod::volume_at(runner, mount.path).is_none()
}

fn write_out_dind(template: &mut Node) {
    let socket = "unix:///var/run/docker.sock";
    let mounted = |mount: Mount| json!({ "name": mount.volume, "mountPath": mount.path });
    let image = Some(pod::runner(template)["image"].text()).filter(|image| !image.is_empty());
    let copy = json!({
        "name": COPY_EXTERNALS,
        "image": image.unwrap_or(pod::STOCK_IMAGE),
        "command": ["cp"],
        "args": ["-r", format!("{}/.", EXTERNALS.path), "/home/runner/tmpDir/"],
        "volumeMounts": [{ "name": EXTERNALS.volume, "mountPath": "/home/runner/tmpDir" }],
    });
    let daemon = json!({
        "name": DAEMON,
        "image": "docker:dind",
        "args": ["dockerd", format!("--host={socket}"), "--group=$(DOCKER_GROUP_GID)"],
        "env": [{ "name": "DOCKER_GROUP_GID", "value": "123" }],
        "restartPolicy": "Always",
        "securityContext": { "privileged": true },
        "startupProbe": { "exec": { "command": ["docker", "info"] }, "periodSeconds": 5, "failureThreshold": 24 },
        "volumeMounts": ([WORK, SOCKET, EXTERNALS].map(mounted)),
    });
    let spec = template.at("spec");
    spec.at("initContainers").list().splice(..0, [copy.into(), daemon.into()]);
    for mount in [WORK, SOCKET, EXTERNALS] {
        pod::add_named(spec.at("volumes"), json!({ "name": mount.volume, "emptyDir": {} }));
    }
    pod::edit_runner(template, |runner| {
        pod::add_variable(runner, "DOCKER_HOST", socket);
        pod::add_variable(runner, "RUNNER_WAIT_FOR_DOCKER_IN_SECONDS", "120");
        for mount in [WORK, SOCKET] {
            if pod::volume_at(runner, mount.path).is_none() {
                pod::add_named(runner.at("volumeMounts"), mounted(mount));
            }
        }
    });
}

/// The chart's account goes with ARC. Container hooks need another, which only a mode brings.
pub fn replace_charts_account(draft: &mut Draft, template: &mut Node, account: &Node) {
    let hooks =
        pod::runner(template)["env"].named(HOOKS_VARIABLE).map(|hooks| hooks["value"].text()).unwrap_or_default();
    if hooks.contains("k8s") && !draft.spec["containerMode"].has("type") {
        let shares_volume = template["spec"]["volumes"].named(WORK.volume).is_some() && !hooks.contains("novolume");
        draft.spec.at("containerMode").put("type", if shares_volume { "kubernetes" } else { "kubernetes-novolume" });
        // The hooks' own default, which the mode would overturn.
        pod::edit_runner(template, |runner| pod::add_variable(runner, "ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER", "false"));
        let note = format!("It is set, so that the container hooks have an account. {KUBERNETES_NOTE}");
        draft.ledger.remark("containerMode", Changed, note);
    }
    let (verdict, instead) = match uses_hooks(draft) {
        true => (Changed, "Startline makes one with the hooks' rights"),
        false => (Unneeded, "The pods get no token instead"),
    };
    let note = format!(
        "The account that ARC's chart made goes with ARC. {instead}. If you gave that account a role or a cloud \
         identity, name one of your own in the template."
    );
    draft.ledger.note_or_remark(account, "serviceAccountName", verdict, note);
}

fn uses_hooks(draft: &Draft) -> bool {
    draft.spec["containerMode"]["type"].text().starts_with("kubernetes")
}

/// Startline sets `fsGroup` for a work volume. ARC does not, and some clusters refuse it.
pub fn decline_volume_group(draft: &mut Draft, template: &mut Node) {
    if draft.spec["containerMode"]["type"].text() != "kubernetes" {
        return;
    }
    let context = template.at("spec").at("securityContext");
    if context.is_empty() {
        context.rewrite(json!({}));
        let note = "It is left empty, as in ARC. Remove it, and Startline sets fsGroup so that the runner can write \
                    to `work`.";
        draft.ledger.remark("securityContext", Kept, note);
    } else if !context.has("fsGroup") {
        draft.ledger.remark(
            "securityContext",
            Changed,
            "Startline adds fsGroup: 1001, so that the runner can write to `work`.",
        );
    }
}
