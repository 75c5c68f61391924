//! Works out the values of a Helm release as Flux, Argo CD, helmfile, Kustomize and k3s each would.

use super::{
    catalog::Catalog,
    values::{self, CHART, is_controller},
};
use crate::tools::import::{
    Problem,
    report::{Entry, Verdict},
    yaml::{Node, Origin},
};

/// No pool depends on the values under these keys, so they may be held elsewhere.
const NOT_NEEDED: &[&str] = &["githubConfigSecret", "controllerServiceAccount", "listenerTemplate", "listenerMetrics"];

#[derive(Clone, Default)]
pub struct Release {
    /// What declared it: `HelmRelease`, or `values` for a file of them.
    pub kind: String,
    pub origin: Origin,
    pub name: String,
    pub namespace: String,
    /// The chart's name, if the input gives it.
    pub chart: String,
    pub is_off: bool,
    pub values: Node,
    /// Where `values` lie within a wrapper's.
    pub path: String,
    pub remarks: Vec<Entry>,
    /// Why the values are incomplete. That matters only if the release turns out to be ARC's.
    pub gap: Option<Problem>,
}

impl Release {
    pub fn of(kind: &str, node: &Node) -> Self {
        Self { kind: kind.to_owned(), origin: node.origin.clone(), ..Self::default() }
    }

    pub fn is_of_arcs_chart(&self) -> bool {
        self.chart.contains(CHART) && !is_controller(&self.chart)
    }

    fn named(self, name: &str, namespace: &str, chart: &str) -> Self {
        let chart = chart.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        Self { name: name.to_owned(), namespace: namespace.to_owned(), chart: chart.to_owned(), ..self }
    }

    fn remark(&mut self, field: &str, node: &Node, verdict: Verdict, note: impl Into<String>) {
        if !node.is_empty() {
            self.remarks.push(Entry::new(field, &node.origin, verdict, note));
        }
    }

    fn check(&mut self, result: Result<(), Problem>) {
        self.gap = self.gap.take().or(result.err());
    }
}

pub struct Resolver<'a, 'b> {
    pub catalog: &'b mut Catalog<'a>,
    /// Values files stand in for what a release holds elsewhere.
    pub merges: bool,
    pub has_url: bool,
}

impl Resolver<'_, '_> {
    pub fn releases(&mut self, kind: &str, node: &Node) -> Vec<Release> {
        match kind {
            "HelmRelease" => vec![self.flux(node)],
            "HelmChart" => vec![self.k3s(node)],
            "Application" => self.argo(kind, node),
            "ApplicationSet" => self.argo(kind, &node["spec"]["template"]),
            "Kustomization" => node["helmCharts"].items().iter().map(|chart| self.kustomize(node, chart)).collect(),
            "helmfile" => node["releases"].items().iter().map(|release| self.helmfile(release)).collect(),
            _ => Vec::new(),
        }
    }

    fn flux(&mut self, object: &Node) -> Release {
        let (spec, home) = (&object["spec"], object["metadata"]["namespace"].text());
        let target = spec["targetNamespace"].text();
        let composed = [target, object["metadata"]["name"].text()].join("-");
        let source = &spec["chartRef"];
        let repository = self.catalog.object(source["kind"].text(), source["name"].text(), source["namespace"].text());
        let url = repository.map_or("", |repository| repository["spec"]["url"].text());
        let mut release = Release::of("HelmRelease", object).named(
            first(&[spec["releaseName"].text(), composed.trim_start_matches('-')]),
            first(&[target, home]),
            first(&[spec["chart"]["spec"]["chart"].text(), url, source["name"].text()]),
        );
        for file in spec["chart"]["spec"]["valuesFiles"].items() {
            if !release.is_of_arcs_chart() || !file.text().ends_with(&format!("{CHART}/values.yaml")) {
                self.layer_file(&mut release, "valuesFiles", file, file.text(), false);
            }
        }
        let mut targeted = Vec::new();
        for from in spec["valuesFrom"].items() {
            let (kind, name, path) = (from["kind"].text(), from["name"].text(), from["targetPath"].text());
            let is_replaced = self.has_url && path.ends_with("githubConfigUrl");
            if is_replaced || is_not_needed(path) {
                release.remark("valuesFrom", from, Verdict::Unneeded, format!("It only sets {path}."));
                continue;
            }
            match self.catalog.entry(kind, name, home, first(&[from["valuesKey"].text(), "values.yaml"])) {
                Some(text) if path.is_empty() => self.layer(&mut release, &text),
                Some(text) => targeted.push((&from["targetPath"], text.clone().with(text.text().trim()))),
                None => {
                    let is_optional = from["optional"].flag() == Some(true);
                    self.miss(&mut release, "valuesFrom", from, &format!("the {kind} {name}"), is_optional);
                }
            }
        }
        self.layer(&mut release, &spec["values"]);
        for (path, value) in targeted {
            set(&mut release, path, values::typed(&value));
        }
        let note = "Its patches are not applied. Make them in the pool, or import the AutoscalingRunnerSet that runs.";
        release.remark("postRenderers", &spec["postRenderers"], Verdict::Unsupported, note);
        release
    }

    fn argo(&mut self, kind: &str, application: &Node) -> Vec<Release> {
        let spec = &application["spec"];
        let sources = if spec.has("sources") { spec["sources"].items() } else { std::slice::from_ref(&spec["source"]) };
        let is_chart =
            |source: &&Node| source.has("chart") || source.has("helm") || source["path"].text().contains(CHART);
        sources.iter().filter(is_chart).map(|source| self.argo_source(kind, application, source)).collect()
    }

    fn argo_source(&mut self, kind: &str, application: &Node, source: &Node) -> Release {
        let (helm, path) = (&source["helm"], source["path"].text());
        // An OCI chart is at `.` in its repository.
        let folder = if source["repoURL"].text().starts_with("oci://") && path == "." { "" } else { path };
        let mut release = Release::of(kind, application).named(
            first(&[helm["releaseName"].text(), application["metadata"]["name"].text()]),
            first(&[helm["namespace"].text(), application["spec"]["destination"]["namespace"].text()]),
            first(&[source["chart"].text(), folder.trim_matches('.'), source["repoURL"].text()]),
        );
        for file in helm["valueFiles"].items() {
            let base = if file.text().starts_with(['$', '/']) { "" } else { folder };
            let is_optional = helm["ignoreMissingValueFiles"].flag() == Some(true);
            // In a published chart, that name means its defaults.
            if !source.has("chart") || file.text() != "values.yaml" {
                self.layer_file(&mut release, "valueFiles", file, &format!("{base}/{}", file.text()), is_optional);
            }
        }
        // A chart in Git has values of its own, beneath all others.
        let may_have_moved = self.merges && !is_controller(&release.chart);
        if !folder.is_empty()
            && let Some(own) = self.catalog.file(&format!("{folder}/values.yaml"), may_have_moved)
        {
            let over = std::mem::take(&mut release.values);
            self.layer(&mut release, &own);
            self.layer(&mut release, &over);
        } else if !folder.is_empty() && !folder.ends_with(CHART) {
            let note = "The values.yaml of this chart is not among the inputs under that path. If it sets anything, \
                        add it, with --merge if it lies elsewhere.";
            release.remark("path", &source["path"], Verdict::Unsupported, note);
        }
        if helm.has("valuesObject") {
            release.remark("values", &helm["values"], Verdict::Ignored, "Argo CD takes valuesObject instead.");
        }
        self.layer(&mut release, &helm[if helm.has("valuesObject") { "valuesObject" } else { "values" }]);
        for parameter in helm["parameters"].items() {
            let (value, is_text) = (&parameter["value"], parameter["forceString"].flag() == Some(true));
            set(&mut release, &parameter["name"], if is_text { value.clone() } else { values::typed(value) });
        }
        for parameter in helm["fileParameters"].items() {
            self.set_file(&mut release, &parameter["name"], &parameter["path"]);
        }
        release
    }

    fn helmfile(&mut self, entry: &Node) -> Release {
        let [name, namespace, chart] = ["name", "namespace", "chart"].map(|key| entry[key].text());
        let mut release = Release::of("helmfile release", entry).named(name, namespace, chart);
        release.is_off = entry["installed"].flag() == Some(false);
        for values in entry["values"].items() {
            if values.is_map() {
                self.layer(&mut release, values);
            } else {
                self.layer_file(&mut release, "values", values, values.text(), false);
            }
        }
        for item in entry["set"].items().iter().chain(entry["setString"].items()) {
            if item.has("file") {
                self.set_file(&mut release, &item["name"], &item["file"]);
            } else {
                let value = if item.has("values") { item["values"].clone() } else { values::typed(&item["value"]) };
                set(&mut release, &item["name"], value);
            }
        }
        for key in ["secrets", "inherit", "condition", "valuesTemplate", "jsonPatches", "strategicMergePatches"] {
            let note = "It is not followed. If it shapes the runners, import the output of `helmfile template`.";
            release.remark(key, &entry[key], Verdict::Unsupported, note);
        }
        release
    }

    fn kustomize(&mut self, kustomization: &Node, chart: &Node) -> Release {
        let namespace = first(&[kustomization["namespace"].text(), chart["namespace"].text()]);
        let mut release =
            Release::of("Kustomization", chart).named(chart["releaseName"].text(), namespace, chart["name"].text());
        if chart.has("valuesFile") {
            self.layer_file(&mut release, "valuesFile", &chart["valuesFile"], chart["valuesFile"].text(), false);
        }
        self.layer(&mut release, &chart["valuesInline"]);
        for file in chart["additionalValuesFiles"].items() {
            self.layer_file(&mut release, "additionalValuesFiles", file, file.text(), false);
        }
        let note = "They are not applied. If they shape the runners, import the output of `kustomize build`.";
        release.remark("patches", &kustomization["patches"], Verdict::Unsupported, note);
        release
    }

    fn k3s(&mut self, object: &Node) -> Release {
        let (spec, name) = (&object["spec"], object["metadata"]["name"].text());
        let mut release =
            Release::of("HelmChart", object).named(name, spec["targetNamespace"].text(), spec["chart"].text());
        self.layer(&mut release, &spec["valuesContent"]);
        self.layer(&mut release, &spec["values"]);
        for (path, value) in spec["set"].fields() {
            set(&mut release, &value.clone().with(path), values::typed(value));
        }
        for secret in spec["valuesSecrets"].items() {
            self.miss(&mut release, "valuesSecrets", secret, &format!("the Secret {}", secret["name"].text()), false);
        }
        release
    }

    /// Takes a map, or a string that holds one.
    fn layer(&mut self, release: &mut Release, values: &Node) {
        if release.chart.is_empty() && values.text().contains("githubConfigUrl") {
            CHART.clone_into(&mut release.chart);
        }
        match if values.is_map() { Ok(values.clone()) } else { self.catalog.values_in(values) } {
            Ok(values) if values.is_null() => {}
            Ok(values) => release.values.layer(values),
            Err(problem) => release.check(Err(problem)),
        }
    }

    fn layer_file(&mut self, release: &mut Release, field: &str, node: &Node, path: &str, is_optional: bool) {
        match self.catalog.file(path, !is_controller(&release.chart)) {
            Some(text) => {
                let file = text.origin.file.as_deref().unwrap_or_default();
                release.remark(field, node, Verdict::Kept, format!("Read from {file}."));
                self.layer(release, &text);
            }
            None if node.text().contains("{{") && !self.merges => {
                release.check(Err(Problem::template(&node.origin, field)))
            }
            None => self.miss(release, field, node, &format!("the file {}", node.text()), is_optional),
        }
    }

    fn set_file(&mut self, release: &mut Release, path: &Node, file: &Node) {
        if !is_not_needed(path.text()) {
            self.miss(release, path.text(), file, &format!("the file {}", file.text()), false);
        }
    }

    fn miss(&mut self, release: &mut Release, field: &str, node: &Node, what: &str, is_optional: bool) {
        const STOOD_IN: &str = "The values files that --merge layers stand in for";
        let loose = if self.merges && !is_controller(&release.chart) {
            self.catalog.stand_in_for(what)
        } else {
            Node::default()
        };
        if !loose.is_null() || release.remarks.iter().any(|remark| remark.note.starts_with(STOOD_IN)) {
            self.layer(release, &loose);
            release.remark(field, node, Verdict::Changed, format!("{STOOD_IN} {what}."));
        } else if is_optional {
            let note = format!("It is optional, and {what} is not among the inputs. If that exists, add it.");
            release.remark(field, node, Verdict::Unsupported, note);
        } else {
            let name =
                if release.name.contains("{{") { "RELEASE" } else { first(&[&release.name, "RELEASE"]) }.to_owned();
            release.check(Err(Problem::new(
                &node.origin,
                format!("{field} takes values from {what}, which the inputs do not hold"),
                format!(
                    "add it to the command under that name, or add any file of those values and --merge, or import \
                     `helm get values {name}` with --name {name}"
                ),
            )));
        }
    }
}

fn set(release: &mut Release, path: &Node, value: Node) {
    let path = if path.is_null() { &Node::null_at(&release.origin) } else { path };
    let result = values::set(&mut release.values, path, value);
    release.check(result);
}

fn is_not_needed(path: &str) -> bool {
    path.split('.').any(|step| NOT_NEEDED.contains(&step))
}

fn first<'a>(texts: &[&'a str]) -> &'a str {
    texts.iter().copied().find(|text| !text.is_empty()).unwrap_or_default()
}
