//! Splits the inputs into documents, and says what each is.

use std::collections::BTreeMap;

use crate::tools::import::{
    Input, Problem,
    report::{Entry, Verdict},
    selectors,
    yaml::{Node, Reader, TEMPLATE},
};

pub const SCALE_SET: &str = "AutoscalingRunnerSet";
pub const AUTOSCALER: &str = "HorizontalRunnerAutoscaler";
pub const LEGACY: &[&str] = &["RunnerDeployment", "RunnerSet", "RunnerReplicaSet", "Runner"];
/// Kinds that lie beside ARC's in a folder, so that a file of them is no mistake.
const COMPANIONS: &str = "Namespace Secret SealedSecret ExternalSecret ServiceAccount Role RoleBinding ClusterRole \
                          ClusterRoleBinding PersistentVolumeClaim NetworkPolicy Kustomization HelmRepository \
                          OCIRepository GitRepository";
const MOST_DOCUMENTS: usize = 10_000;

pub struct Document {
    /// The position of its file among the inputs.
    pub input: usize,
    pub node: Node,
}

impl Document {
    /// Empty for values.
    pub fn kind(&self) -> &str {
        match &self.node {
            node if node.has("kind") && ["apiVersion", "metadata", "spec"].iter().any(|key| node.has(key)) => {
                node["kind"].text()
            }
            node if node["releases"].items().iter().any(|release| release.has("name")) => "helmfile",
            node if node.has("helmCharts") || node.has("configMapGenerator") => "Kustomization",
            _ => "",
        }
    }

    pub fn name(&self) -> &str {
        self.node["metadata"]["name"].text()
    }

    pub fn namespace(&self) -> &str {
        self.node["metadata"]["namespace"].text()
    }

    pub fn is_values(&self) -> bool {
        self.kind().is_empty() && self.node.is_map()
    }

    pub fn is_companion(&self) -> bool {
        COMPANIONS.split(' ').any(|kind| kind == self.kind())
    }

    /// Whether it is ARC's, though it gives no pool.
    pub fn mentions_arc(&self) -> bool {
        let mut found = self.is_values() && ["flags", "authSecret"].iter().any(|key| self.node.has(key));
        self.node.walk("", &mut |key, node| {
            let marks =
                ["gha-runner-scale-set", "gha-rs", "actions-runner", "actions.github.com", "actions.summerwind"];
            found = found || marks.iter().any(|mark| key.contains(mark) || node.text().contains(mark));
        });
        found
    }

    /// Its entry in the report, if it gives no pool.
    pub fn skipped(&self) -> Entry {
        let metadata = &self.node["metadata"];
        let is_arcs = metadata.has("ownerReferences")
            || metadata["labels"]["app.kubernetes.io/part-of"].text().starts_with("gha-r");
        let (verdict, note) = match self.kind() {
            _ if is_arcs => (Verdict::Unneeded, "It is ARC's own, and goes with ARC."),
            _ if selectors::names_arcs_labels(&self.node["spec"])
                || selectors::names_arcs_labels(&self.node["data"]) =>
            {
                (
                    Verdict::Unsupported,
                    "It names labels of ARC's pods. Startline's pods have startline.dev/pool, so change it to match \
                     them.",
                )
            }
            "Secret" => (Verdict::Kept, "Its contents are not copied. Keep it if a pool or the controller needs it."),
            "" => (Verdict::Unneeded, "It holds no scale set's values."),
            _ => (Verdict::Kept, "It defines no runners. Keep it if a pool needs it."),
        };
        let title = format!("{} {}", self.kind(), self.name());
        Entry::new(if self.kind().is_empty() { "document" } else { title.trim() }, &self.node.origin, verdict, note)
    }
}

/// With `merges`, objects of one kind and name become one, as a base and its patches do.
pub fn read(reader: &mut Reader, inputs: &[Input], merges: bool) -> Result<Vec<Document>, Problem> {
    let mut documents: Vec<Document> = Vec::new();
    let mut positions = BTreeMap::new();
    for (input, file) in inputs.iter().enumerate() {
        let mut nodes = Vec::new();
        reader.read(&file.text, &file.start())?.into_iter().for_each(|node| unpack(node, &mut nodes));
        for node in nodes {
            if node.text() == TEMPLATE {
                return Err(Problem::template(&node.origin, "this line"));
            }
            if documents.len() == MOST_DOCUMENTS {
                let message = format!("the input has more than {MOST_DOCUMENTS} documents");
                return Err(Problem::new(&node.origin, message, "import one namespace at a time"));
            }
            let document = Document { input, node };
            if merges && !document.name().is_empty() {
                let position =
                    *positions.entry([document.kind(), document.name()].join("/")).or_insert(documents.len());
                let fits = |base: &&mut Document| {
                    ["", base.namespace()].contains(&document.namespace()) || base.namespace().is_empty()
                };
                if let Some(base) = documents.get_mut(position).filter(fits) {
                    base.node.layer(document.node);
                    continue;
                }
            }
            documents.push(document);
        }
    }
    Ok(documents)
}

/// Opens lists, and lifts ARC's objects out of whatever carries them, such as a chart's `extraObjects`.
fn unpack(mut node: Node, nodes: &mut Vec<Node>) {
    if node["kind"].text().ends_with("List") {
        return unpack(node.take("items"), nodes);
    }
    if node.items().iter().any(|item| item.has("kind") || item.has("githubConfigUrl")) {
        return node.into_items().into_iter().for_each(|item| unpack(item, nodes));
    }
    let is_arcs = |node: &Node| {
        let kind = node["kind"].text();
        (kind == SCALE_SET || kind == AUTOSCALER || LEGACY.contains(&kind)) && node.has("spec")
    };
    node.walk_mut("", &mut |_, node| {
        if is_arcs(node) {
            nodes.push(std::mem::take(node));
        }
    });
    if !node.is_null() {
        nodes.push(node);
    }
}
