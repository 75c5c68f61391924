//! Values of the chart `gha-runner-scale-set`, as its templates and ARC's controller turn them into a pod.

use serde_json::json;

use super::{
    Options, Problem, conform,
    draft::Draft,
    find::Release,
    modes, network, pod,
    report::Verdict::{Changed, Ignored, Unneeded, Unsupported},
    scale_set,
    yaml::{Data, Node},
};

/// All that the chart reads.
pub const KEYS: &str = "githubConfigUrl githubConfigSecret runnerGroup runnerScaleSetName scaleSetLabels minRunners \
                        maxRunners proxy githubServerTLS keyVault containerMode template listenerTemplate \
                        listenerMetrics controllerServiceAccount namespaceOverride nameOverride labels annotations \
                        resourceMeta";

pub fn convert(release: Release, options: &Options) -> Result<Draft, Problem> {
    let mut draft = Draft::new(&release.kind, &release.origin);
    let mut values = release.values;
    draft.ledger.open(&release.path, &mut values);
    draft.ledger.extend(release.remarks);

    let or_releases = |own: Node, text: String| match own.is_empty() {
        true => Node { origin: release.origin.clone(), data: Data::Text(text) },
        false => own,
    };
    draft.arc_name = or_releases(draft.text(&mut values, "runnerScaleSetName")?, release.name);
    draft.namespace = or_releases(draft.text(&mut values, "namespaceOverride")?, release.namespace);
    for key in ["minRunners", "maxRunners"] {
        if matches!(values[key].data, Data::Text(_)) {
            draft.ledger.leave(&values[key], Changed, "ARC's chart ignores a number in quotes. The pool obeys it.");
        }
    }
    scale_set::read_common_fields(&mut draft, &mut values, options)?;
    let labels = values.take("scaleSetLabels");
    if labels.is_list() {
        draft.add_labels(labels)?;
    } else {
        draft.ledger.leave(&labels, Ignored, "ARC's chart takes only a list here.");
    }

    let mut template = template(&mut draft, &mut values)?;
    pass_down_metadata(&mut draft, &mut values, &mut template)?;
    let mode = draft.map(&mut values, "containerMode")?;
    modes::from_chart(&mut draft, &mut template, mode)?;
    network::proxy(&mut draft, &mut values, &mut template)?;
    network::authority(&mut draft, &mut values, &mut template)?;
    if !template["spec"].has("serviceAccountName") {
        modes::replace_charts_account(&mut draft, &mut template, &Node::default());
    }
    pod::adapt(&mut draft, &mut template);
    modes::decline_volume_group(&mut draft, &mut template);
    draft.spec.put("template", template);

    for key in ["controllerServiceAccount", "nameOverride", "annotations"] {
        draft.ledger.leave(&values.take(key), Unneeded, "It concerns only ARC's own objects.");
    }
    for key in ["enabled", "global"] {
        draft.ledger.leave(&values.take(key), Unneeded, "It is a wrapper chart's.");
    }
    for (key, field) in values.fields_mut() {
        if let Some(home) = conform::home_of(key) {
            let note = format!("ARC's chart reads no such value. To give it effect, put it {home}.");
            draft.ledger.leave(&std::mem::take(field), Ignored, note);
        }
    }
    draft.ledger.ignore_rest(&values, KEYS);
    Ok(draft)
}

fn template(draft: &mut Draft, values: &mut Node) -> Result<Node, Problem> {
    let mut template = conform::template(draft, values)?;
    let spec = template.at("spec");
    let old_name = spec.take("serviceAccount");
    draft.ledger.leave(&old_name, Ignored, "ARC's chart always sets serviceAccountName, which wins over it.");
    // Helm replaces a list whole, so the chart's runner applies only where the values have no containers.
    if !spec.has("containers") {
        spec.put(
            "containers",
            json!([{ "name": "runner", "image": pod::STOCK_IMAGE, "command": [pod::STOCK_COMMAND] }]),
        );
    }
    Ok(template)
}

/// The labels of the AutoscalingRunnerSet, and the metadata of the objects between it and the pod, reach the pod.
fn pass_down_metadata(draft: &mut Draft, values: &mut Node, template: &mut Node) -> Result<(), Problem> {
    let mut objects = draft.map(values, "resourceMeta")?;
    for key in ["ephemeralRunnerSet", "ephemeralRunner"] {
        scale_set::pass_down(draft, template, objects.take(key));
    }
    for labels in [objects.at("autoscalingRunnerSet").take("labels"), values.take("labels")] {
        draft.pass_down(template, "labels", labels, scale_set::is_managers_label);
    }
    for (key, metadata) in objects.fields() {
        if matches!(key, "noPermissionServiceAccount" | "kubernetesModeServiceAccount") && metadata.has("annotations") {
            let note = "That account goes with ARC. Make one with these annotations, and set the template's \
                        serviceAccountName.";
            draft.ledger.note(metadata, Unsupported, note);
        } else {
            metadata
                .children()
                .for_each(|field| draft.ledger.leave(field, Unneeded, "It concerns only ARC's own objects."));
        }
    }
    Ok(())
}
