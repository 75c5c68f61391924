//! Legacy ARC's RunnerDeployment and RunnerSet, with their HorizontalRunnerAutoscaler.

mod docker;
mod image;
mod scaling;
mod schedules;
mod template;

use super::{
    Options, Problem,
    draft::Draft,
    placeholders, pod,
    report::Verdict::{Changed, Ignored, Kept, Unneeded, Unsupported},
    yaml::Node,
};

const KEYS: &str = "organization repository enterprise labels group ephemeral image workDir dockerEnabled dockerMTU \
                    dockerdWithinRunnerContainer dockerRegistryMirror containerMode githubAPICredentialsFrom \
                    workVolumeClaimTemplate";

pub fn convert(mut object: Node, autoscaler: Node, options: &Options) -> Result<Draft, Problem> {
    let kind = object["kind"].text().to_owned();
    let mut draft = Draft { is_legacy: true, ..Draft::new(&kind, &object.origin) };
    let labels = draft.open_object(&mut object)?;
    let mut spec = draft.map(&mut object, "spec")?;
    scaling::convert(&mut draft, &mut spec, autoscaler)?;

    // `settings` is the part that names the scope, the labels and Docker.
    let (mut template, mut settings) = match kind.as_str() {
        "RunnerSet" => (template::of_runner_set(&mut draft, &mut spec)?, std::mem::take(&mut spec)),
        "Runner" => template::of_runner(&mut draft, Node::default(), std::mem::take(&mut spec))?,
        _ => {
            let mut runner = draft.map(&mut spec, "template")?;
            let (metadata, settings) = (draft.map(&mut runner, "metadata")?, draft.map(&mut runner, "spec")?);
            draft.ledger.ignore_rest(&runner, "metadata spec");
            template::of_runner(&mut draft, metadata, settings)?
        }
    };
    draft.ledger.leave(&labels, Unneeded, "It belongs to ARC's object.");
    scope(&mut draft, &mut settings, options)?;
    runs_on(&mut draft, &mut settings, &template)?;

    let ephemeral = settings.take("ephemeral");
    if draft.flag(&ephemeral)? == Some(false) {
        draft.ledger.note(
            &ephemeral,
            Unsupported,
            "Each runner takes one job. Put what must outlive it in the pool's caches.",
        );
    } else {
        draft.ledger.leave(&ephemeral, Unneeded, "Each runner takes one job.");
    }
    let mut credential = settings.take("githubAPICredentialsFrom");
    if credential["secretRef"].has("name") {
        draft.ledger.leave(&draft.credential, Unneeded, "The runners' credential serves for everything.");
        draft.credential = credential.at("secretRef").take("name");
    }

    docker::convert(&mut draft, &mut settings, &mut template)?;
    image::convert(&mut draft, &mut settings, &mut template)?;
    if !draft.spec["containerMode"]["type"].text().starts_with("kubernetes") {
        pod::name_default_account(&mut draft, &mut template);
    }
    template::check_caches(&mut draft, &mut template);
    draft.spec.put("template", template);

    for (key, field) in spec.fields_mut().chain(settings.fields_mut()) {
        if template::WORKLOAD_KEYS.split(' ').any(|own| own == key) {
            draft.ledger.leave(&std::mem::take(field), Unneeded, "Startline makes plain pods.");
        }
    }
    draft.ledger.ignore_rest(&settings, &format!("{KEYS} {}", template::POD_KEYS));
    draft.ledger.ignore_rest(&spec, "replicas template");
    draft.ledger.ignore_rest(&object, "spec");
    Ok(draft)
}

fn scope(draft: &mut Draft, settings: &mut Node, options: &Options) -> Result<(), Problem> {
    let mut given = Vec::new();
    for (key, prefix) in [("organization", ""), ("repository", ""), ("enterprise", "enterprises/")] {
        let node = draft.text(settings, key)?;
        given.extend((!node.is_empty()).then_some((key, prefix, node)));
    }
    if let [(first, ..), (second, _, node), ..] = &given[..] {
        return Err(Problem::new(
            &node.origin,
            format!("{first} and {second} are both set, which ARC refuses"),
            "remove one",
        ));
    }
    let group = draft.text(settings, "group")?;
    let Some((key, prefix, node)) = given.pop() else {
        draft.set_group(group);
        return draft.set_url(Node::default(), options);
    };
    // A URL made of it would name another kind of scope, and the runners would serve other repositories.
    let is_open = placeholders::is_unresolved(node.text());
    if !is_open && node.text().trim_matches('/').contains('/') != (key == "repository") {
        let fix = if key == "repository" { "write it as OWNER/NAME" } else { "write its name alone, with no slash" };
        return Err(Problem::new(&node.origin, format!("{key} is not written as ARC needs it"), fix));
    }
    if key == "repository" {
        draft.ledger.leave(&group, Ignored, "A repository's runners have no group.");
    } else {
        draft.set_group(group);
    }
    // The host is a setting of ARC's controller.
    let url = match &options.url {
        Some(url) => url.page(&format!("{prefix}{}", node.text())),
        None => {
            draft.ledger.note(&node, Kept, "It is taken to be on github.com. For another host, give --url.");
            format!("https://github.com/{prefix}{}", node.text())
        }
    };
    draft.set_url(node.with(url), options)
}

/// `config.sh` added `self-hosted`, the system and the architecture. A scale set has only what it is given.
fn runs_on(draft: &mut Draft, settings: &mut Node, template: &Node) -> Result<(), Problem> {
    let labels = draft.list(settings, "labels")?;
    draft.add_labels(labels)?;
    let (system, architecture) =
        (required_of_node(template, "kubernetes.io/os"), required_of_node(template, "kubernetes.io/arch"));
    let is_windows =
        system.contains(&"windows") || template["spec"]["os"]["name"].text() == "windows" || draft.has_label("windows");
    let mut implied = vec!["self-hosted", if is_windows { "windows" } else { "linux" }];
    let names = [("amd64", "x64"), ("arm64", "arm64"), ("arm", "arm")];
    implied.extend(names.iter().filter(|(name, _)| architecture.contains(name)).map(|(_, label)| label));
    if implied.len() > 3 {
        let note =
            "Each legacy runner had only its own, but a pool's labels hold for all its runners. Make a pool for each.";
        draft.ledger.remark("architectures", Unsupported, note);
    }
    let mut note = String::new();
    if architecture.is_empty() {
        let says_arm = |label: &Node| ["arm64", "aarch64"].iter().any(|arm| label.text().to_lowercase().contains(arm));
        let hints = draft.spec["labels"].items().iter().chain(template["spec"]["nodeSelector"].children());
        implied.push(if hints.chain([&draft.arc_name]).any(says_arm) { "arm64" } else { "x64" });
        note += " The pod does not say which architecture it runs on, so check that one.";
    }
    implied.retain(|label| draft.add_label(Node::from(*label)));
    if !implied.is_empty() {
        let note = format!("Legacy runners had {} unasked, and the pool has the same.{note}", implied.join(", "));
        draft.ledger.remark("implied labels", Changed, note);
    }
    let note = "If ARC's controller had --common-runner-labels, add those. GitHub Enterprise Server before 3.21 may \
                drop every label but the pool's name.";
    draft.ledger.remark("labels", Kept, note);
    Ok(())
}

/// The values that the pod accepts for a label of its node, if it cares.
fn required_of_node<'a>(template: &'a Node, label: &str) -> Vec<&'a str> {
    let spec = &template["spec"];
    let selected = spec["nodeSelector"].fields().filter(|(key, _)| key.ends_with(label)).map(|(_, value)| value);
    let terms =
        spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"].items();
    let rules = terms.iter().flat_map(|term| term["matchExpressions"].items());
    let required = rules.filter(|rule| rule["key"].text().ends_with(label) && rule["operator"].text() == "In");
    selected.chain(required.flat_map(|rule| rule["values"].items())).map(Node::text).collect()
}
