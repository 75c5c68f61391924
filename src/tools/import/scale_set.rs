//! Converts an AutoscalingRunnerSet. Its template is already the final pod, so sidecars stay as they are written.

use super::{
    Options, Result,
    builder::PoolBuilder,
    modes, network, pod,
    report::Outcome::{Changed, Ignored, Unneeded, Unsupported},
    schema,
    yaml::Node,
};

pub const ARC_ONLY_NOTE: &str = "It concerns only ARC's own objects.";
const KEYS: &str = "githubConfigUrl githubConfigSecret runnerGroup runnerScaleSetName runnerScaleSetLabels minRunners \
                    maxRunners proxy githubServerTLS vaultConfig template listenerTemplate listenerMetrics";

pub fn convert(mut object: Node, options: &Options) -> Result<PoolBuilder> {
    let mut builder = PoolBuilder::new("AutoscalingRunnerSet", &object.origin);
    let labels = builder.read_metadata(&mut object)?;
    let mut spec = builder.take_map(&mut object, "spec")?;
    let own_name = builder.arc_name.text().to_owned();
    let name = builder.take_text(&mut spec, "runnerScaleSetName")?;
    if !name.is_empty() {
        builder.tracker.note_if_set(&builder.arc_name, Unneeded, "The pool is named after the scale set.");
        builder.arc_name = name;
    }
    read_common_fields(&mut builder, &mut spec, options)?;
    let runs_on = builder.take_list(&mut spec, "runnerScaleSetLabels")?;
    builder.add_labels(runs_on)?;

    let mut template = schema::take_template(&mut builder, &mut spec)?;
    for key in ["ephemeralRunnerSetMetadata", "ephemeralRunnerMetadata"] {
        propagate(&mut builder, &mut template, spec.take(key));
    }
    builder.propagate(&mut template, "labels", labels, is_management_label);
    network::convert_proxy(&mut builder, &mut spec, &mut template)?;
    network::convert_ca(&mut builder, &mut spec, &mut template)?;

    let service_account = template["spec"]["serviceAccountName"].text();
    if is_chart_service_account(service_account, &own_name) {
        let service_account = template.at("spec").take("serviceAccountName");
        let old_name = template.at("spec").take("serviceAccount");
        builder.tracker.note_if_set(&old_name, Ignored, "serviceAccountName overrode it.");
        modes::replace_chart_service_account(&mut builder, &mut template, &service_account);
    } else {
        pod::set_default_service_account(&mut builder, &mut template);
    }
    pod::adapt(&mut builder, &mut template);
    modes::opt_out_of_fs_group(&mut builder, &mut template);
    builder.spec.put("template", template);

    let arc_only = spec.take_fields(|key, _| key == "autoscalingListener" || key.ends_with("Metadata"));
    builder.tracker.note_each(arc_only, Unneeded, ARC_ONLY_NOTE);
    builder.tracker.note_unknown(&spec, KEYS);
    builder.tracker.note_unknown(&object, "spec");
    Ok(builder)
}

/// Converts the fields that have the same name in the chart's values and in the object's spec.
pub fn read_common_fields(builder: &mut PoolBuilder, spec: &mut Node, options: &Options) -> Result<()> {
    let url = builder.take_text(spec, "githubConfigUrl")?;
    builder.set_url(url, options)?;
    let group = builder.take_text(spec, "runnerGroup")?;
    builder.set_group(group);
    let (min, max) = (builder.take_count(spec, "minRunners")?, builder.take_count(spec, "maxRunners")?);
    builder.set_limits(min, max);
    builder.credential = spec.take("githubConfigSecret");

    for vault in [spec.take("keyVault"), spec.take("vaultConfig")] {
        if vault.has("type") {
            let note =
                "Startline reads credentials from files. Sync the vault's entry into a Secret with ARC's key names.";
            builder.tracker.note(&vault, Unsupported, note);
            let note = "It names an entry of the vault.";
            builder.tracker.note_if_set(&std::mem::take(&mut builder.credential), Changed, note);
        } else {
            builder.tracker.note_if_set(&vault, Unneeded, "No vault is chosen.");
        }
    }
    builder.tracker.note_if_set(&spec.take("listenerTemplate"), Unneeded, "Startline has no listener pods.");
    let note = "Startline has its own metrics, named startline_*.";
    builder.tracker.note_if_set(&spec.take("listenerMetrics"), Unneeded, note);
    Ok(())
}

/// Copies the labels and annotations of an EphemeralRunnerSet or an EphemeralRunner to the template.
pub fn propagate(builder: &mut PoolBuilder, template: &mut Node, mut metadata: Node) {
    builder.propagate(template, "labels", metadata.take("labels"), is_management_label);
    let is_arc_annotation = |key: &str| key.starts_with("actions.github.com/");
    builder.propagate(template, "annotations", metadata.take("annotations"), is_arc_annotation);
    builder.tracker.note_unknown(&metadata, "labels annotations");
}

/// Labels of ARC or a deployment tool. On our pods they would be wrong, or would make the tool adopt the pods.
pub fn is_management_label(key: &str) -> bool {
    let (domain, name) = key.split_once('/').unwrap_or_default();
    match domain {
        "app.kubernetes.io" => ["name", "instance", "version", "component", "part-of", "managed-by"].contains(&name),
        _ => ["actions.github.com", "helm.sh", "argoproj.io", "fluxcd.io"].iter().any(|own| domain.ends_with(own)),
    }
}

/// ARC's chart names its ServiceAccount `NAME-gha-rs-no-permission` or `NAME-gha-rs-kube-mode`, and deletes it with the
/// release.
fn is_chart_service_account(service_account: &str, name: &str) -> bool {
    let suffix = service_account.strip_prefix(name).unwrap_or_default();
    service_account.ends_with("-gha-rs-no-permission")
        || ["-gha-rs-kube-mode", "-gha-runner-scale-set-kube-mode-service-account"].contains(&suffix)
        || suffix == "-gha-runner-scale-set-no-permission-service-account"
}
