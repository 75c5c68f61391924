//! An AutoscalingRunnerSet. Its template is the pod already, so sidecars stay as they are written.

use super::{
    Options, Problem, conform,
    draft::Draft,
    modes, network, pod,
    report::Verdict::{Changed, Ignored, Unneeded, Unsupported},
    yaml::Node,
};

const KEYS: &str = "githubConfigUrl githubConfigSecret runnerGroup runnerScaleSetName runnerScaleSetLabels minRunners \
                    maxRunners proxy githubServerTLS vaultConfig template listenerTemplate listenerMetrics";

pub fn convert(mut object: Node, options: &Options) -> Result<Draft, Problem> {
    let mut draft = Draft::new("AutoscalingRunnerSet", &object.origin);
    let labels = draft.open_object(&mut object)?;
    let mut spec = draft.map(&mut object, "spec")?;
    let own_name = draft.arc_name.text().to_owned();
    let name = draft.text(&mut spec, "runnerScaleSetName")?;
    if !name.is_empty() {
        draft.ledger.leave(&draft.arc_name, Unneeded, "The pool is named after the scale set.");
        draft.arc_name = name;
    }
    read_common_fields(&mut draft, &mut spec, options)?;
    let runs_on = draft.list(&mut spec, "runnerScaleSetLabels")?;
    draft.add_labels(runs_on)?;

    let mut template = conform::template(&mut draft, &mut spec)?;
    for key in ["ephemeralRunnerSetMetadata", "ephemeralRunnerMetadata"] {
        pass_down(&mut draft, &mut template, spec.take(key));
    }
    draft.pass_down(&mut template, "labels", labels, is_managers_label);
    network::proxy(&mut draft, &mut spec, &mut template)?;
    network::authority(&mut draft, &mut spec, &mut template)?;

    let account = template["spec"]["serviceAccountName"].text();
    if is_charts_account(account, &own_name) {
        let account = template.at("spec").take("serviceAccountName");
        let old_name = template.at("spec").take("serviceAccount");
        draft.ledger.leave(&old_name, Ignored, "serviceAccountName won over it.");
        modes::replace_charts_account(&mut draft, &mut template, &account);
    } else {
        pod::name_default_account(&mut draft, &mut template);
    }
    pod::adapt(&mut draft, &mut template);
    modes::decline_volume_group(&mut draft, &mut template);
    draft.spec.put("template", template);

    for (key, field) in spec.fields_mut() {
        if key == "autoscalingListener" || key.ends_with("Metadata") {
            draft.ledger.leave(&std::mem::take(field), Unneeded, "It concerns only ARC's own objects.");
        }
    }
    draft.ledger.ignore_rest(&spec, KEYS);
    draft.ledger.ignore_rest(&object, "spec");
    Ok(draft)
}

/// Those that the chart's values and the object's spec spell alike.
pub fn read_common_fields(draft: &mut Draft, spec: &mut Node, options: &Options) -> Result<(), Problem> {
    let url = draft.text(spec, "githubConfigUrl")?;
    draft.set_url(url, options)?;
    let group = draft.text(spec, "runnerGroup")?;
    draft.set_group(group);
    let (min, max) = (draft.count(spec, "minRunners")?, draft.count(spec, "maxRunners")?);
    draft.set_limits(min, max);
    draft.credential = spec.take("githubConfigSecret");

    for vault in [spec.take("keyVault"), spec.take("vaultConfig")] {
        if vault.has("type") {
            let note =
                "Startline reads credentials from files. Sync the vault's entry into a Secret with ARC's key names.";
            draft.ledger.note(&vault, Unsupported, note);
            draft.ledger.leave(&std::mem::take(&mut draft.credential), Changed, "It names an entry of the vault.");
        } else {
            draft.ledger.leave(&vault, Unneeded, "No vault is chosen.");
        }
    }
    draft.ledger.leave(&spec.take("listenerTemplate"), Unneeded, "Startline has no listener pods.");
    draft.ledger.leave(&spec.take("listenerMetrics"), Unneeded, "Startline has its own metrics, named startline_*.");
    Ok(())
}

/// Takes the metadata of an EphemeralRunnerSet or an EphemeralRunner.
pub fn pass_down(draft: &mut Draft, template: &mut Node, mut metadata: Node) {
    draft.pass_down(template, "labels", metadata.take("labels"), is_managers_label);
    draft
        .pass_down(template, "annotations", metadata.take("annotations"), |key| key.starts_with("actions.github.com/"));
    draft.ledger.ignore_rest(&metadata, "labels annotations");
}

/// On our pods these would be false, or would make a deployment tool take them for its own.
pub fn is_managers_label(key: &str) -> bool {
    let (domain, name) = key.split_once('/').unwrap_or_default();
    match domain {
        "app.kubernetes.io" => ["name", "instance", "version", "component", "part-of", "managed-by"].contains(&name),
        _ => ["actions.github.com", "helm.sh", "argoproj.io", "fluxcd.io"].iter().any(|own| domain.ends_with(own)),
    }
}

/// The chart names it `NAME-gha-rs-no-permission` or `NAME-gha-rs-kube-mode`, and deletes it with the release.
fn is_charts_account(account: &str, name: &str) -> bool {
    let suffix = account.strip_prefix(name).unwrap_or_default();
    account.ends_with("-gha-rs-no-permission")
        || ["-gha-rs-kube-mode", "-gha-runner-scale-set-kube-mode-service-account"].contains(&suffix)
        || suffix == "-gha-runner-scale-set-no-permission-service-account"
}
