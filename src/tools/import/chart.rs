//! Converts values of the chart `gha-runner-scale-set`, following how the chart and ARC's controller build the pod.

use serde_json::json;

use super::{
    Options, Result,
    builder::PoolBuilder,
    find::Release,
    modes, network, pod,
    report::Outcome::{Changed, Ignored, Unneeded, Unsupported},
    scale_set::{self, ARC_ONLY_NOTE},
    schema,
    yaml::{Data, Node},
};

/// Every top-level key that the chart reads.
pub const KEYS: &str = "githubConfigUrl githubConfigSecret runnerGroup runnerScaleSetName scaleSetLabels minRunners \
                        maxRunners proxy githubServerTLS keyVault containerMode template listenerTemplate \
                        listenerMetrics controllerServiceAccount namespaceOverride nameOverride labels annotations \
                        resourceMeta";

pub fn convert(release: Release, options: &Options) -> Result<PoolBuilder> {
    let mut builder = PoolBuilder::new(&release.kind, &release.origin);
    let mut values = release.values;
    builder.tracker.track(&release.path, &mut values);
    builder.tracker.add_entries(release.notes);

    let or_from_release = |own: Node, text: String| match own.is_empty() {
        true => Node { origin: release.origin.clone(), data: Data::Text(text) },
        false => own,
    };
    builder.arc_name = or_from_release(builder.take_text(&mut values, "runnerScaleSetName")?, release.name);
    builder.namespace = or_from_release(builder.take_text(&mut values, "namespaceOverride")?, release.namespace);
    for key in ["minRunners", "maxRunners"] {
        if matches!(values[key].data, Data::Text(_)) {
            let note = "ARC's chart ignores a number in quotes. The pool obeys it.";
            builder.tracker.note_if_set(&values[key], Changed, note);
        }
    }
    scale_set::read_common_fields(&mut builder, &mut values, options)?;
    let labels = values.take("scaleSetLabels");
    if labels.is_list() {
        builder.add_labels(labels)?;
    } else {
        builder.tracker.note_if_set(&labels, Ignored, "ARC's chart takes only a list here.");
    }

    let mut template = template(&mut builder, &mut values)?;
    propagate_metadata(&mut builder, &mut values, &mut template)?;
    let mode = builder.take_map(&mut values, "containerMode")?;
    modes::from_chart(&mut builder, &mut template, mode)?;
    network::convert_proxy(&mut builder, &mut values, &mut template)?;
    network::convert_ca(&mut builder, &mut values, &mut template)?;
    if !template["spec"].has("serviceAccountName") {
        modes::replace_chart_service_account(&mut builder, &mut template, &Node::default());
    }
    pod::adapt(&mut builder, &mut template);
    modes::opt_out_of_fs_group(&mut builder, &mut template);
    builder.spec.put("template", template);

    let unneeded = ["controllerServiceAccount", "nameOverride", "annotations"].map(|key| values.take(key));
    builder.tracker.note_each(unneeded, Unneeded, ARC_ONLY_NOTE);
    let unneeded = ["enabled", "global"].map(|key| values.take(key));
    builder.tracker.note_each(unneeded, Unneeded, "It belongs to a wrapper chart.");
    for (key, field) in values.fields_mut() {
        if let Some(location) = schema::expected_location(key) {
            let note = format!("ARC's chart reads no such value. To give it effect, put it {location}.");
            builder.tracker.note_if_set(&std::mem::take(field), Ignored, note);
        }
    }
    builder.tracker.note_unknown(&values, KEYS);
    Ok(builder)
}

fn template(builder: &mut PoolBuilder, values: &mut Node) -> Result<Node> {
    let mut template = schema::take_template(builder, values)?;
    let spec = template.at("spec");
    let old_name = spec.take("serviceAccount");
    builder.tracker.note_if_set(&old_name, Ignored, "ARC's chart always sets serviceAccountName, which wins over it.");
    // Helm replaces lists rather than merging them, so the default runner applies only if the values have no
    // containers.
    if !spec.has("containers") {
        let runner = json!({ "name": "runner", "image": pod::STOCK_IMAGE, "command": [pod::STOCK_COMMAND] });
        spec.put("containers", json!([runner]));
    }
    Ok(template)
}

/// ARC propagates the AutoscalingRunnerSet's labels, and the metadata of its intermediate objects, to the pod.
fn propagate_metadata(builder: &mut PoolBuilder, values: &mut Node, template: &mut Node) -> Result<()> {
    let mut objects = builder.take_map(values, "resourceMeta")?;
    for key in ["ephemeralRunnerSet", "ephemeralRunner"] {
        scale_set::propagate(builder, template, objects.take(key));
    }
    for labels in [objects.at("autoscalingRunnerSet").take("labels"), values.take("labels")] {
        builder.propagate(template, "labels", labels, scale_set::is_management_label);
    }
    for (key, metadata) in objects.fields() {
        if matches!(key, "noPermissionServiceAccount" | "kubernetesModeServiceAccount") && metadata.has("annotations") {
            let note = "That ServiceAccount is uninstalled with ARC. Create one with these annotations, and set the \
                        template's serviceAccountName.";
            builder.tracker.note(metadata, Unsupported, note);
        } else {
            builder.tracker.note_each(metadata.children(), Unneeded, ARC_ONLY_NOTE);
        }
    }
    Ok(())
}
