//! Names and namespaces, which depend on the other pools of the import.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Options, Problem,
    draft::Draft,
    placeholders,
    problem::place,
    report::Verdict::{Changed, Ignored, Kept},
    secrets::Secrets,
    yaml::Node,
};
use crate::crd::is_dns_label;

pub fn name_pools(drafts: &mut [Draft], options: &Options, secrets: &Secrets) -> Result<(), Problem> {
    give_release_name(drafts, options)?;
    drafts.iter_mut().try_for_each(|draft| check_identity(draft, options, secrets))?;
    let wanted: BTreeSet<_> = drafts.iter().map(|draft| draft.arc_name.text().to_owned()).collect();
    let (mut pools, mut scale_sets) = (BTreeSet::new(), BTreeMap::new());
    // Scale sets go first, because their names are fixed.
    let mut order: Vec<_> = drafts.iter_mut().collect();
    order.sort_by_key(|draft| draft.is_legacy);
    for draft in order {
        let arc_name = draft.arc_name.text().to_owned();
        let namespace = draft.namespace.text().to_owned();
        let github = &draft.spec["github"];
        let at_github = |name: &str| [github["url"].text(), github["runnerGroup"].text(), name].map(str::to_lowercase);
        if let Some((earlier, home, was_legacy)) = scale_sets.get(&at_github(&arc_name))
            && (!draft.is_legacy || *was_legacy && *home == namespace)
        {
            return Err(Problem::new(
                &draft.origin,
                format!("{arc_name:?} is defined for the same GitHub URL at {earlier} too"),
                "import one of the two, add --merge if one is layered on the other, or give each its own name",
            ));
        }
        let base = dns_label(&arc_name);
        let numbered = (2..).map(|number| format!("{}-{number}", base[..base.len().min(58)].trim_end_matches('-')));
        let is_free = |name: &String| {
            let is_anothers =
                pools.contains(&(namespace.clone(), name.clone())) || *name != arc_name && wanted.contains(name);
            !(is_anothers || draft.is_legacy && scale_sets.contains_key(&at_github(name)))
        };
        let name = std::iter::once(base.clone()).chain(numbered).find(is_free).unwrap_or_default();
        let scale_set = at_github(if draft.is_legacy { &name } else { &arc_name });
        scale_sets.insert(scale_set, (place(&draft.origin), namespace.clone(), draft.is_legacy));
        pools.insert((namespace, name.clone()));
        rename(draft, name);
    }
    Ok(())
}

fn give_release_name(drafts: &mut [Draft], options: &Options) -> Result<(), Problem> {
    let is_open = |name: &str| name.is_empty() || name.contains("{{");
    let mut unused = options.name.as_deref();
    for draft in drafts.iter_mut().filter(|draft| is_open(draft.arc_name.text())) {
        let Some(name) = unused.take() else {
            let (message, fix) = match (draft.arc_name.is_empty(), &options.name) {
                (false, _) => return Err(Problem::template(&draft.arc_name.origin, "the name")),
                (true, None) => (
                    "these runners have no name: ARC took it from the Helm release",
                    "give the name that workflows have in runs-on with --name",
                ),
                (true, Some(_)) => (
                    "these runners have no name, and --name has gone to earlier ones",
                    "import each on its own, set runnerScaleSetName, or add --merge if the files are layers",
                ),
            };
            return Err(Problem::new(&draft.origin, message, fix));
        };
        draft.arc_name.rewrite(name);
    }
    if let Some(draft) = drafts.first_mut().filter(|_| unused.is_some()) {
        draft.ledger.remark(
            "--name",
            Ignored,
            "The input has a name, which wins over the release's as it does in Helm.",
        );
    }
    Ok(())
}

fn check_identity(draft: &mut Draft, options: &Options, secrets: &Secrets) -> Result<(), Problem> {
    let github = &draft.spec["github"];
    let parts =
        [&draft.arc_name, &draft.namespace].into_iter().chain(github.children()).chain(draft.spec["labels"].items());
    if let Some(part) = parts.into_iter().find(|part| secrets.is_in(part.text())) {
        let message = format!("{} holds what looks like a secret, or is encrypted", draft.ledger.field(part));
        return Err(Problem::new(&part.origin, message, "decrypt the file, or write the real value there"));
    }
    let own = draft.namespace.text().to_owned();
    if let Some(given) = options.namespace.as_deref().filter(|given| *given != own) {
        draft.ledger.leave(&draft.namespace, Changed, "It is taken from --namespace.");
        draft.namespace.rewrite(given);
    } else if own.contains("{{") || !own.is_empty() && !is_dns_label(&own) && !placeholders::has_one(&own) {
        return Err(Problem::new(
            &draft.namespace.origin,
            format!("{own:?} is no namespace's name"),
            "give one with --namespace",
        ));
    }
    let note = match draft.namespace.text() {
        "" => "The input names none. Apply the pool in one that Startline watches, or give --namespace.".to_owned(),
        name => format!(
            "Startline must watch {name}: make it the chart's runnerNamespace, or add it to extraNamespaces and to \
             the credential's namespaces, beside the others that use that credential."
        ),
    };
    draft.ledger.note_or_remark(&draft.namespace, "namespace", Kept, note);
    draft.arc_namespace = own;
    Ok(())
}

fn rename(draft: &mut Draft, name: String) {
    let arc_name = draft.arc_name.text().to_owned();
    if name != arc_name {
        let why = if is_dns_label(&arc_name) { "another has this name" } else { "its name must be a DNS label" };
        let mut note = format!("The pool is named {name}, since {why}.");
        if !draft.is_legacy {
            note += " The scale set keeps its name, and runs-on reaches it as before.";
            draft.spec.at("github").put("scaleSetName", draft.arc_name.clone());
            if !name.eq_ignore_ascii_case(&arc_name) {
                draft.add_label(Node::from(arc_name));
            }
        }
        draft.ledger.note_or_remark(&draft.arc_name, "name", Changed, note);
    }
    draft.name = name;
}

pub fn dns_label(name: &str) -> String {
    let words = name.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let joined = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    match joined[..joined.len().min(63)].trim_end_matches('-') {
        _ if is_dns_label(name) => name.to_owned(),
        "" => "runners".to_owned(),
        label => label.to_owned(),
    }
}
