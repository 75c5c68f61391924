//! Looks among the inputs for values that a release keeps elsewhere: in a file, a ConfigMap or a Secret.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::Document;
use crate::{
    model::text::decode,
    tools::import::{
        Input, Problem,
        yaml::{Node, Origin, Reader},
    },
};

const MOST_COPIED: usize = 64 << 20;

pub struct Catalog<'a> {
    reader: Reader,
    inputs: &'a [Input],
    documents: &'a [Document],
    /// Positions in `documents`, by kind and name.
    objects: BTreeMap<(&'a str, &'a str), Vec<usize>>,
    /// Each input that a release has taken, and the path by which it was named.
    taken_inputs: BTreeMap<usize, Vec<String>>,
    taken_objects: BTreeSet<usize>,
    /// Bytes handed out. Many references to one large entry multiply it, as aliases do.
    copied: usize,
    /// What the loose values have stood in for, and those values.
    stand_in: Option<(String, Node)>,
}

impl<'a> Catalog<'a> {
    pub fn new(reader: Reader, inputs: &'a [Input], documents: &'a [Document]) -> Self {
        let mut objects = BTreeMap::<_, Vec<_>>::new();
        for (position, document) in documents.iter().enumerate() {
            if !document.name().is_empty() {
                objects.entry((document.kind(), document.name())).or_default().push(position);
            }
        }
        Self {
            reader,
            inputs,
            documents,
            objects,
            taken_inputs: BTreeMap::new(),
            taken_objects: BTreeSet::new(),
            copied: 0,
            stand_in: None,
        }
    }

    pub fn is_overdrawn(&self) -> bool {
        self.copied > MOST_COPIED
    }

    pub fn has_taken(&self, position: usize) -> bool {
        let document = &self.documents[position];
        self.taken_objects.contains(&position)
            || document.is_values() && self.taken_inputs.contains_key(&document.input)
    }

    /// An object with no namespace may be in any.
    pub fn object(&mut self, kind: &str, name: &str, namespace: &str) -> Option<&'a Node> {
        let documents = self.documents;
        let fits = |position: &usize| {
            let own = documents[*position].namespace();
            own == namespace || own.is_empty() || namespace.is_empty()
        };
        let position = self.objects.get(&(kind, name))?.iter().copied().find(fits)?;
        self.taken_objects.insert(position);
        Some(&documents[position].node)
    }

    /// One key of a ConfigMap or a Secret, which a Kustomization may generate from a file.
    pub fn entry(&mut self, kind: &str, name: &str, namespace: &str, key: &str) -> Option<Node> {
        if self.is_overdrawn() {
            return None;
        }
        if let Some(object) = self.object(kind, name, namespace) {
            let mut entries = entries(object);
            self.copied +=
                entries.iter().map(|(key, entry)| size_of::<Node>() + key.len() + entry.text().len()).sum::<usize>();
            return entries.remove(key).filter(|entry| !entry.text().starts_with("ENC["));
        }
        let kustomizations = self.documents.iter().filter(|document| document.kind() == "Kustomization");
        let mut generators = kustomizations.filter_map(|document| document.node["configMapGenerator"].named(name));
        let path = generators.next().filter(|_| kind == "ConfigMap")?["files"].items().iter().find_map(|file| {
            let (own_key, path) = file.text().split_once('=').unwrap_or((file.text(), file.text()));
            (own_key.rsplit('/').next() == Some(key)).then_some(path)
        })?;
        self.file(path, true)
    }

    /// The text of the input whose path has the longest ending in common with `path`, if there is just one.
    /// Unless `may_have_moved`, the one path must end in the other.
    pub fn file(&mut self, path: &str, may_have_moved: bool) -> Option<Node> {
        if self.is_overdrawn() {
            return None;
        }
        let wanted = steps(path);
        let likeness = |input: usize| {
            let own = steps(&self.inputs[input].name);
            let common = own.iter().rev().zip(wanted.iter().rev()).take_while(|(own, wanted)| own == wanted).count();
            if may_have_moved || common == own.len().min(wanted.len()) { common } else { 0 }
        };
        let best = (0..self.inputs.len()).map(likeness).max().filter(|best| *best > 0)?;
        let [input] = (0..self.inputs.len()).filter(|input| likeness(*input) == best).collect::<Vec<_>>()[..] else {
            return None;
        };
        // `a/values.yaml` cannot stand for `b/values.yaml` as well.
        if *self.taken_inputs.entry(input).or_insert_with(|| wanted.clone()) != wanted {
            return None;
        }
        self.copied += self.inputs[input].text.len();
        Some(Node::null_at(&self.inputs[input].start()).with(self.inputs[input].text.as_str()))
    }

    /// Takes the values files that no release has named, layered in order.
    pub fn loose_values(&mut self) -> Node {
        let mut values = Node::default();
        for (position, document) in self.documents.iter().enumerate() {
            if document.is_values() && !self.has_taken(position) {
                self.taken_objects.insert(position);
                values.layer(document.node.clone());
            }
        }
        values
    }

    /// The loose values stand in for one thing, however many releases name it.
    pub fn stand_in_for(&mut self, what: &str) -> Node {
        if self.stand_in.is_none() {
            self.stand_in = Some((what.to_owned(), self.loose_values()));
        }
        let Some((_, values)) = self.stand_in.as_ref().filter(|(first, _)| first == what && self.copied <= MOST_COPIED)
        else {
            return Node::default();
        };
        values.walk("", &mut |key, node| self.copied += size_of::<Node>() + key.len() + node.text().len());
        values.clone()
    }

    /// Reads a string that holds YAML.
    pub fn values_in(&mut self, text: &Node) -> Result<Node, Problem> {
        // A block's text starts on the line that its node has.
        let start = Origin { line: text.origin.line.saturating_sub(1), ..text.origin.clone() };
        self.reader.read_values(text.text(), &start)
    }
}

/// The entries of a ConfigMap, or those of a Secret, decoded.
pub fn entries(object: &Node) -> BTreeMap<String, Node> {
    let mut entries = object["data"].clone().into_fields();
    if object["kind"].text() == "Secret" {
        for entry in entries.values_mut() {
            if let Ok(bytes) = BASE64_STANDARD.decode(entry.text().split_whitespace().collect::<String>()) {
                entry.rewrite(decode(&bytes).into_owned());
            }
        }
        entries.extend(object["stringData"].clone().into_fields());
        entries.values_mut().for_each(|entry| entry.origin.is_from_secret = true);
    }
    entries
}

/// Without `.`, `..` and Argo's `$ref`.
fn steps(path: &str) -> Vec<String> {
    let mut steps = Vec::new();
    for step in path.split(['/', '\\']) {
        match step {
            ".." => drop(steps.pop()),
            _ if step.is_empty() || step == "." || step.starts_with('$') => {}
            _ => steps.push(step.to_owned()),
        }
    }
    steps
}
