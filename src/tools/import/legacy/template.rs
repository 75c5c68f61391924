//! The pod template that legacy ARC starts from, before it adds Docker and its own variables.

use serde_json::json;

use crate::{
    crd::{RUNNER_CONTAINER, names},
    tools::import::{
        Result,
        builder::PoolBuilder,
        pod,
        report::Outcome::{Changed, Ignored, Unneeded, Unsupported},
        schema,
        yaml::Node,
    },
};

/// Fields of a Runner's spec that have the same name in a pod's spec.
pub const POD_KEYS: &str = "containers initContainers volumes enableServiceLinks nodeSelector serviceAccountName \
                            automountServiceAccountToken securityContext imagePullSecrets affinity tolerations \
                            priorityClassName terminationGracePeriodSeconds hostAliases topologySpreadConstraints \
                            runtimeClassName dnsPolicy dnsConfig";
/// Fields of a Deployment or a StatefulSet.
pub const WORKLOAD_KEYS: &str = "selector effectiveTime serviceName podManagementPolicy updateStrategy ordinals \
                                 revisionHistoryLimit minReadySeconds persistentVolumeClaimRetentionPolicy";
pub const DOCKER_CONTAINER: &str = "docker";

/// Returns the pod template, and the remaining fields of the Runner's spec.
pub fn from_runner(builder: &mut PoolBuilder, metadata: Node, mut settings: Node) -> Result<(Node, Node)> {
    let mut parent = Node::default();
    parent.at("template").put("metadata", metadata);
    let spec = parent.at("template").at("spec");
    POD_KEYS.split(' ').for_each(|key| spec.put(key, settings.take(key)));
    if !spec.has("containers") {
        spec.put("containers", json!([{ "name": RUNNER_CONTAINER }]));
        let is_sidecar = settings["dockerEnabled"].as_bool() != Some(false)
            && settings["dockerdWithinRunnerContainer"].as_bool() != Some(true);
        spec.at("containers").list().extend(is_sidecar.then(|| json!({ "name": DOCKER_CONTAINER }).into()));
    }
    if !spec["containers"].is_list() {
        return Err(builder.tracker.wrong_type(&spec["containers"], "a list"));
    }
    let containers = spec.at("containers");
    for (key, name, field) in [
        ("imagePullPolicy", RUNNER_CONTAINER, "imagePullPolicy"),
        ("env", RUNNER_CONTAINER, "env"),
        ("envFrom", RUNNER_CONTAINER, "envFrom"),
        ("dockerEnv", DOCKER_CONTAINER, "env"),
        ("dockerVolumeMounts", DOCKER_CONTAINER, "volumeMounts"),
    ] {
        set_if_unset(builder, containers, name, &[field], settings.take(key));
    }
    for (key, name) in [("resources", RUNNER_CONTAINER), ("dockerdContainerResources", DOCKER_CONTAINER)] {
        let mut resources = builder.take_map(&mut settings, key)?;
        for part in ["requests", "limits"] {
            set_if_unset(builder, containers, name, &["resources", part], resources.take(part));
        }
        builder.tracker.note_unknown(&resources, "requests limits");
    }
    add_runner(containers);
    // ARC adds these to the first container, even if that is not the runner.
    let mounts = builder.take_list(&mut settings, "volumeMounts")?.into_items();
    if let Some(first) = containers.items_mut().first_mut() {
        first.at("volumeMounts").list().extend(mounts);
    }
    containers.list().extend(builder.take_list(&mut settings, "sidecarContainers")?.into_items());
    let ephemeral = settings.take("ephemeralContainers");
    let note = "Kubernetes creates no pod that has them. Add them with `kubectl debug`.";
    builder.tracker.note_if_set(&ephemeral, Unsupported, note);
    Ok((schema::take_template(builder, &mut parent)?, settings))
}

/// A Runner's top-level field applies only if the container is listed and does not set that field itself.
fn set_if_unset(builder: &mut PoolBuilder, containers: &mut Node, name: &str, path: &[&str], value: Node) {
    let Some(container) = containers.items_mut().iter_mut().find(|container| container["name"].text() == name) else {
        let note = format!("It is for the container `{name}`, which the spec does not list.");
        return builder.tracker.note_if_set(&value, Ignored, note);
    };
    match path.iter().fold(container, |node, key| node.at(key)) {
        own if own.is_empty() => *own = value,
        _ => builder.tracker.note_if_set(&value, Ignored, format!("The container `{name}` has its own.")),
    }
}

fn add_runner(containers: &mut Node) {
    if containers.named(RUNNER_CONTAINER).is_none() {
        containers.list().insert(0, json!({ "name": RUNNER_CONTAINER }).into());
    }
}

pub fn from_runner_set(builder: &mut PoolBuilder, spec: &mut Node) -> Result<Node> {
    let mut template = schema::take_template(builder, spec)?;
    let pod = template.at("spec");
    add_runner(pod.at("containers"));
    let service_account = builder.take_text(spec, "serviceAccountName")?;
    if spec["containerMode"].text() == "kubernetes" {
        let note = "In Kubernetes mode the RunnerSet's own field wins.";
        builder.tracker.note_if_set(&pod.take("serviceAccountName"), Ignored, note);
        pod.put("serviceAccountName", service_account);
    } else {
        builder.tracker.note_if_set(&service_account, Ignored, "It applies only in Kubernetes mode.");
    }
    for mut pvc in builder.take_list(spec, "volumeClaimTemplates")?.into_items() {
        let mut cache = Node::null_at(&pvc.origin);
        let mut metadata = builder.take_map(&mut pvc, "metadata")?;
        cache.put("name", builder.take_text(&mut metadata, "name")?);
        let mut pvc_spec = builder.take_map(&mut pvc, "spec")?;
        schema::coerce_as(&mut builder.tracker, &mut pvc_spec, "PersistentVolumeClaimSpec")?;
        cache.put("claim", pvc_spec);
        let note = "A cache takes only the PVC's name and spec.";
        builder.tracker.note_each(metadata.children().chain(pvc.children()), Unneeded, note);
        for duplicate in pod.at("volumes").take_named(cache["name"].text()) {
            builder.tracker.note(&duplicate, Ignored, "The volumeClaimTemplate of this name wins.");
        }
        builder.spec.at("caches").push(cache);
    }
    Ok(template)
}

pub fn check_caches(builder: &mut PoolBuilder, template: &mut Node) {
    let daemon = builder.spec["containerMode"].clone();
    let is_dind = daemon["type"].text() == "dind";
    let is_used = |cache: &Node| {
        let name = cache["name"].text();
        is_dind && name == names::WORK.volume
            || pod::containers(template)
                .chain([&daemon])
                .any(|container| container["volumeMounts"].named(name).is_some())
    };
    for unused in builder.spec.at("caches").take_items(|cache| !is_used(cache)) {
        builder.tracker.note(&unused, Ignored, "No container mounts it.");
    }
    for cache in builder.spec["caches"].items() {
        let note = "It becomes a cache, which starts empty. A PVC that is unused for 7d is deleted; see keepFor.";
        builder.tracker.note(cache, Changed, note);
    }
    if !builder.spec.has("caches") {
        builder.spec.take("caches");
    }
    // The mode would mount a cache of this name as the daemon's data.
    let data = names::DOCKER_DATA;
    if is_dind
        && builder.spec["caches"].named(data.volume).is_some()
        && pod::volume_at(&daemon, data.path) != Some(data.volume)
    {
        rename_volume(builder, template, data.volume, "docker-cache");
    }
}

pub fn rename_volume(builder: &mut PoolBuilder, template: &mut Node, old: &str, new: &str) {
    for root in [&mut builder.spec, template] {
        root.walk_mut("", &mut |key, node| {
            if matches!(key, "volumes" | "volumeMounts" | "caches") && node["name"].text() == old {
                node.at("name").rewrite(new);
                builder.tracker.note(&node["name"], Changed, format!("The volume is now named `{new}`."));
            }
        });
    }
}
