//! The pod template that legacy ARC starts from, before it adds Docker and its own variables.

use serde_json::json;

use crate::{
    crd::{RUNNER_CONTAINER, names},
    tools::import::{
        Problem, conform,
        draft::Draft,
        pod,
        report::Verdict::{Changed, Ignored, Unneeded, Unsupported},
        yaml::Node,
    },
};

/// Fields of a Runner that are a pod's, under the same name.
pub const POD_KEYS: &str = "containers initContainers volumes enableServiceLinks nodeSelector serviceAccountName \
                            automountServiceAccountToken securityContext imagePullSecrets affinity tolerations \
                            priorityClassName terminationGracePeriodSeconds hostAliases topologySpreadConstraints \
                            runtimeClassName dnsPolicy dnsConfig";
/// Fields of a Deployment or a StatefulSet.
pub const WORKLOAD_KEYS: &str = "selector effectiveTime serviceName podManagementPolicy updateStrategy ordinals \
                                 revisionHistoryLimit minReadySeconds persistentVolumeClaimRetentionPolicy";
pub const DOCKER_CONTAINER: &str = "docker";

/// Gives the template, and what is left of the Runner's spec.
pub fn of_runner(draft: &mut Draft, metadata: Node, mut settings: Node) -> Result<(Node, Node), Problem> {
    let mut holder = Node::default();
    holder.at("template").put("metadata", metadata);
    let spec = holder.at("template").at("spec");
    POD_KEYS.split(' ').for_each(|key| spec.put(key, settings.take(key)));
    if !spec.has("containers") {
        spec.put("containers", json!([{ "name": RUNNER_CONTAINER }]));
        let is_sidecar = settings["dockerEnabled"].flag() != Some(false)
            && settings["dockerdWithinRunnerContainer"].flag() != Some(true);
        spec.at("containers").list().extend(is_sidecar.then(|| json!({ "name": DOCKER_CONTAINER }).into()));
    }
    if !spec["containers"].is_list() {
        return Err(draft.ledger.wrong_kind(&spec["containers"], "a list"));
    }
    let containers = spec.at("containers");
    for (key, name, field) in [
        ("imagePullPolicy", RUNNER_CONTAINER, "imagePullPolicy"),
        ("env", RUNNER_CONTAINER, "env"),
        ("envFrom", RUNNER_CONTAINER, "envFrom"),
        ("dockerEnv", DOCKER_CONTAINER, "env"),
        ("dockerVolumeMounts", DOCKER_CONTAINER, "volumeMounts"),
    ] {
        fall_back(draft, containers, name, &[field], settings.take(key));
    }
    for (key, name) in [("resources", RUNNER_CONTAINER), ("dockerdContainerResources", DOCKER_CONTAINER)] {
        let mut resources = draft.map(&mut settings, key)?;
        for part in ["requests", "limits"] {
            fall_back(draft, containers, name, &["resources", part], resources.take(part));
        }
        draft.ledger.ignore_rest(&resources, "requests limits");
    }
    add_runner(containers);
    // ARC gives these to the first container, whichever that is.
    let mounts = draft.list(&mut settings, "volumeMounts")?.into_items();
    if let Some(first) = containers.items_mut().first_mut() {
        first.at("volumeMounts").list().extend(mounts);
    }
    containers.list().extend(draft.list(&mut settings, "sidecarContainers")?.into_items());
    let debuggers = settings.take("ephemeralContainers");
    draft.ledger.leave(
        &debuggers,
        Unsupported,
        "Kubernetes creates no pod that has them. Add them with `kubectl debug`.",
    );
    Ok((conform::template(draft, &mut holder)?, settings))
}

/// A Runner's own field applies only to a container that is listed and has none.
fn fall_back(draft: &mut Draft, containers: &mut Node, name: &str, path: &[&str], value: Node) {
    let Some(container) = containers.items_mut().iter_mut().find(|container| container["name"].text() == name) else {
        return draft.ledger.leave(
            &value,
            Ignored,
            format!("It is for the container `{name}`, which the spec does not list."),
        );
    };
    match path.iter().fold(container, |node, key| node.at(key)) {
        own if own.is_empty() => *own = value,
        _ => draft.ledger.leave(&value, Ignored, format!("The container `{name}` has its own.")),
    }
}

fn add_runner(containers: &mut Node) {
    if containers.named(RUNNER_CONTAINER).is_none() {
        containers.list().insert(0, json!({ "name": RUNNER_CONTAINER }).into());
    }
}

pub fn of_runner_set(draft: &mut Draft, spec: &mut Node) -> Result<Node, Problem> {
    let mut template = conform::template(draft, spec)?;
    let pod = template.at("spec");
    add_runner(pod.at("containers"));
    let account = draft.text(spec, "serviceAccountName")?;
    if spec["containerMode"].text() == "kubernetes" {
        draft.ledger.leave(
            &pod.take("serviceAccountName"),
            Ignored,
            "In Kubernetes mode the RunnerSet's own field wins.",
        );
        pod.put("serviceAccountName", account);
    } else {
        draft.ledger.leave(&account, Ignored, "It applies only in Kubernetes mode.");
    }
    for mut claim in draft.list(spec, "volumeClaimTemplates")?.into_items() {
        let mut cache = Node::null_at(&claim.origin);
        let mut metadata = draft.map(&mut claim, "metadata")?;
        cache.put("name", draft.text(&mut metadata, "name")?);
        let mut claim_spec = draft.map(&mut claim, "spec")?;
        conform::to(&mut draft.ledger, &mut claim_spec, "PersistentVolumeClaimSpec")?;
        cache.put("claim", claim_spec);
        for field in metadata.children().chain(claim.children()) {
            draft.ledger.leave(field, Unneeded, "A cache takes only a claim's name and spec.");
        }
        for twin in pod.at("volumes").take_named(cache["name"].text()) {
            draft.ledger.note(&twin, Ignored, "The claim template of this name wins.");
        }
        draft.spec.at("caches").push(cache);
    }
    Ok(template)
}

pub fn check_caches(draft: &mut Draft, template: &mut Node) {
    let daemon = draft.spec["containerMode"].clone();
    let is_dind = daemon["type"].text() == "dind";
    let is_used = |cache: &Node| {
        let name = cache["name"].text();
        is_dind && name == names::WORK.volume
            || pod::containers(template)
                .chain([&daemon])
                .any(|container| container["volumeMounts"].named(name).is_some())
    };
    for unused in draft.spec.at("caches").take_items(|cache| !is_used(cache)) {
        draft.ledger.note(&unused, Ignored, "No container mounts it.");
    }
    for cache in draft.spec["caches"].items() {
        let note = "It becomes a cache, which starts empty. A claim that is unused for 7d is deleted; see keepFor.";
        draft.ledger.note(cache, Changed, note);
    }
    if !draft.spec.has("caches") {
        draft.spec.take("caches");
    }
    // The mode would mount a cache of this name as the daemon's data.
    let data = names::DOCKER_DATA;
    if is_dind
        && draft.spec["caches"].named(data.volume).is_some()
        && pod::volume_at(&daemon, data.path) != Some(data.volume)
    {
        rename_volume(draft, template, data.volume, "docker-cache");
    }
}

pub fn rename_volume(draft: &mut Draft, template: &mut Node, old: &str, new: &str) {
    for root in [&mut draft.spec, template] {
        root.walk_mut("", &mut |key, node| {
            if matches!(key, "volumes" | "volumeMounts" | "caches") && node["name"].text() == old {
                node.at("name").rewrite(new);
                draft.ledger.note(&node["name"], Changed, format!("The volume is now named `{new}`."));
            }
        });
    }
}
