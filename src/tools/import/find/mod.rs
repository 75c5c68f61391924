//! Finds each set of runners that the inputs define, whatever wraps it.

mod catalog;
mod documents;
mod releases;
mod values;

use std::{cell::LazyCell, collections::BTreeSet};

use catalog::Catalog;
pub use catalog::entries;
use documents::{AUTOSCALER, LEGACY, SCALE_SET};
pub use documents::{Document, read};
pub use releases::Release;
use releases::Resolver;
use values::{Search, is_controller};

use super::{
    Input, Options, Problem,
    report::{Entry, Verdict},
    yaml::{Node, Reader},
};

const MOST_POOLS: usize = 1000;

pub enum Runners {
    Values(Box<Release>),
    ScaleSet(Node),
    /// With its autoscaler, or `null`.
    Legacy(Node, Box<Node>),
}

#[derive(Default)]
pub struct Found {
    pub runners: Vec<Runners>,
    pub skipped: Vec<Entry>,
    switched_off: Vec<Entry>,
}

pub fn find(reader: Reader, inputs: &[Input], documents: &[Document], options: &Options) -> Result<Found, Problem> {
    let mut catalog = Catalog::new(reader, inputs, documents);
    let releases = releases(&mut catalog, documents, options)?;
    let mut autoscalers: Vec<_> = documents.iter().filter(|document| document.kind() == AUTOSCALER).collect();
    let mut found = Found::default();
    let words = LazyCell::new(|| inputs.iter().map(words).collect::<Vec<_>>());
    // Files that were passed over, and those that were not.
    let (mut foreign, mut related) = (BTreeSet::new(), BTreeSet::new());
    for (position, (document, releases)) in documents.iter().zip(releases).enumerate() {
        let (kind, node) = (document.kind(), &document.node);
        let mut is_used = catalog.has_taken(position) || kind == AUTOSCALER;
        for release in releases {
            is_used |= found.add(release)?;
        }
        // A Runner that has an owner is one of a RunnerDeployment's. Other projects have a kind of that name too.
        let is_legacy = LEGACY.contains(&kind)
            && (kind == LEGACY[0]
                || kind == LEGACY[1]
                || !node["metadata"].has("ownerReferences") && document.mentions_arc());
        if kind == SCALE_SET {
            found.runners.push(Runners::ScaleSet(node.clone()));
        } else if is_legacy {
            let position = autoscalers.iter().position(|autoscaler| scales(autoscaler, document));
            let autoscaler = position.map(|position| autoscalers.remove(position).node.clone());
            found.runners.push(Runners::Legacy(node.clone(), Box::new(autoscaler.unwrap_or_default())));
        } else if !is_used {
            found.skipped.push(document.skipped());
            if !document.is_companion() && !document.mentions_arc() && !is_named_elsewhere(document, &words) {
                foreign.insert(document.input);
                continue;
            }
        }
        related.insert(document.input);
        if found.runners.len() > MOST_POOLS {
            let message = format!("the input defines more than {MOST_POOLS} pools");
            return Err(Problem::new(&node.origin, message, "import one namespace at a time"));
        }
    }
    if let Some(autoscaler) = autoscalers.first() {
        let name = &autoscaler.node["spec"]["scaleTargetRef"]["name"];
        return Err(Problem::new(
            if name.is_null() { &autoscaler.node.origin } else { &name.origin },
            format!("this autoscaler's target {:?} is not among the inputs, or has another autoscaler", name.text()),
            "add the file with that RunnerDeployment or RunnerSet, or remove the autoscaler",
        ));
    }
    found.conclude(inputs, foreign.difference(&related).next().copied())
}

/// Each document's releases.
fn releases(catalog: &mut Catalog, documents: &[Document], options: &Options) -> Result<Vec<Vec<Release>>, Problem> {
    let mut resolver = Resolver { catalog, merges: options.merge, has_url: options.url.is_some() };
    let mut all: Vec<_> = documents.iter().map(|document| resolver.releases(document.kind(), &document.node)).collect();
    for (position, document) in documents.iter().enumerate() {
        if catalog.is_overdrawn() {
            let message = "the releases refer to more than 64 MiB of values";
            return Err(Problem::new(&document.node.origin, message, "import a few at a time"));
        }
        if catalog.has_taken(position) {
            continue;
        }
        if matches!(document.kind(), "ConfigMap" | "Secret") {
            for (key, text) in entries(&document.node) {
                let marks = ["githubConfigUrl", "githubConfigSecret", "runnerScaleSetName"];
                let is_yaml = [".yaml", ".yml", ".json"].iter().any(|end| key.ends_with(end)) || !key.contains('.');
                if is_yaml && marks.iter().any(|mark| text.text().contains(mark)) {
                    all[position]
                        .push(Release { values: catalog.values_in(&text)?, ..Release::of(document.kind(), &text) });
                }
            }
        } else if document.is_values() {
            let values = if options.merge { catalog.loose_values() } else { document.node.clone() };
            let is_arcs =
                |release: &&mut Release| release.is_of_arcs_chart() || !Search::of(&release.values).is_empty();
            let mut bases = all.iter_mut().flatten().filter(|_| options.merge).filter(is_arcs);
            match (bases.next(), bases.next()) {
                (Some(only), None) => only.values.layer(values),
                _ => all[position].push(Release { values, ..Release::of("values", &document.node) }),
            }
        }
    }
    Ok(all)
}

impl Found {
    /// Says whether the release was ARC's.
    fn add(&mut self, mut release: Release) -> Result<bool, Problem> {
        let title = format!("{} {}", release.kind, release.name);
        let values = std::mem::take(&mut release.values);
        if values["auth"].has("url") && (values.has("scaleset") || values.has("runner")) {
            let message = "these are values of ARC's experimental chart";
            return Err(Problem::new(
                &values.origin,
                message,
                "render them with `helm template`, and import the result",
            ));
        }
        let mut search = Search::of(&values);
        if search.is_empty() && is_controller(&release.chart) {
            self.skipped.push(Entry::new(
                title,
                &release.origin,
                Verdict::Unneeded,
                "Startline replaces ARC's controller.",
            ));
            return Ok(true);
        }
        let may_be_arcs =
            release.gap.is_some() && [&release.chart, &release.name].iter().any(|name| name.contains("runner"));
        if search.is_empty() && !release.is_of_arcs_chart() && !may_be_arcs {
            return Ok(false);
        }
        if release.is_off {
            self.switched_off.push(Entry::new(title, &release.origin, Verdict::Ignored, "It is switched off."));
            return Ok(true);
        }
        if let Some(gap) = release.gap {
            return Err(gap);
        }
        if search.is_empty() {
            search = Search { found: vec![(String::new(), values)], ..Search::default() };
        }
        if !release.name.is_empty() {
            let note = "It gives the release's name, namespace and values. Its other fields only say how to install \
                        ARC's chart.";
            release.remarks.push(Entry::new(title, &release.origin, Verdict::Unneeded, note));
        }
        self.skipped.append(&mut search.beside);
        self.switched_off.append(&mut search.switched_off);
        for (path, values) in search.found.into_iter().take(MOST_POOLS + 1) {
            let origin = if path.is_empty() { release.origin.clone() } else { values.origin.clone() };
            self.runners.push(Runners::Values(Box::new(Release { path, values, origin, ..release.clone() })));
        }
        Ok(true)
    }

    fn conclude(mut self, inputs: &[Input], foreign: Option<usize>) -> Result<Self, Problem> {
        if let Some(off) = self.switched_off.first().filter(|_| self.runners.is_empty()) {
            return Err(Problem {
                place: format!("{}:{}", off.file.as_deref().unwrap_or_default(), off.line.unwrap_or(1)),
                message: format!("{} is switched off, and no other scale set is on", off.field),
                fix: "switch it on, or add the file that does and --merge".into(),
            });
        }
        if let Some(input) = foreign.or(self.runners.is_empty().then_some(0)) {
            return Err(Problem::new(
                &inputs.get(input).map(Input::start).unwrap_or_default(),
                "this file defines none of ARC's runners",
                "give values of the chart gha-runner-scale-set (not its controller's), an AutoscalingRunnerSet, \
                 a RunnerDeployment or a RunnerSet. Render a chart of your own first, and give `kubectl get` its -A",
            ));
        }
        self.skipped.append(&mut self.switched_off);
        Ok(self)
    }
}

fn scales(autoscaler: &Document, target: &Document) -> bool {
    let reference = &autoscaler.node["spec"]["scaleTargetRef"];
    let kind = if reference.has("kind") { reference["kind"].text() } else { "RunnerDeployment" };
    let namespaces = [autoscaler.namespace(), target.namespace()];
    reference["name"].text() == target.name()
        && kind == target.kind()
        && (namespaces[0] == namespaces[1] || namespaces.contains(&""))
}

/// Whether it is a ConfigMap that another file names, such as that of a hook template.
fn is_named_elsewhere(document: &Document, words: &[BTreeSet<&str>]) -> bool {
    let mut others = words.iter().enumerate().filter(|(input, _)| *input != document.input);
    document.kind() == "ConfigMap" && others.any(|(_, words)| words.contains(document.name()))
}

fn words(input: &Input) -> BTreeSet<&str> {
    input.text.split(|character: char| !character.is_ascii_alphanumeric() && !"-.".contains(character)).collect()
}
