//! Accounts for every field of one pool's input.
//!
//! The conversion moves nodes from the input into the pool, and notes what it changes or leaves out. At the end the
//! ledger looks for each node in the pool, so a field that the conversion overlooks is still reported.

use std::collections::BTreeMap;

use super::{
    Problem,
    report::{Entry, Verdict},
    yaml::{Node, Origin},
};
use crate::{crd::nearest, model::text::plain};

/// These are listed field by field, even if all of them were kept.
const OPENED: &[&str] = &["template", "spec", "metadata", "containers", "initContainers"];

#[derive(Default)]
pub struct Ledger {
    /// Each with the path that leads to it.
    inputs: Vec<(String, Node)>,
    notes: BTreeMap<usize, Vec<(Verdict, String)>>,
    remarks: Vec<Entry>,
    next_id: usize,
}

impl Ledger {
    pub fn open(&mut self, path: &str, input: &mut Node) {
        input.drop_nulls();
        input.walk_mut("", &mut |_, node| {
            node.origin.id = Some(self.next_id);
            self.next_id += 1;
        });
        self.inputs.push((path.to_owned(), input.clone()));
    }

    pub fn open_object(&mut self, path: &str, object: &mut Node) {
        object.take("apiVersion");
        object.take("kind");
        self.open(path, object);
    }

    /// A note covers all that the node holds.
    pub fn note(&mut self, node: &Node, verdict: Verdict, note: impl Into<String>) {
        if let Some(id) = node.origin.id {
            self.notes.entry(id).or_default().push((verdict, note.into()));
        }
    }

    /// As [`Self::note`], unless the node is empty.
    pub fn leave(&mut self, node: &Node, verdict: Verdict, note: impl Into<String>) {
        if !node.is_empty() {
            self.note(node, verdict, note);
        }
    }

    /// About something that the input does not spell out, such as a default.
    pub fn remark(&mut self, field: &str, verdict: Verdict, note: impl Into<String>) {
        self.remarks.push(Entry::new(field, &Origin::default(), verdict, note));
    }

    pub fn note_or_remark(&mut self, node: &Node, field: &str, verdict: Verdict, note: impl Into<String>) {
        if node.origin.id.is_some() { self.note(node, verdict, note) } else { self.remark(field, verdict, note) }
    }

    pub fn extend(&mut self, remarks: impl IntoIterator<Item = Entry>) {
        self.remarks.extend(remarks);
    }

    /// For what remains of a map once every field that ARC reads, as `known` lists them, has been taken.
    pub fn ignore_rest(&mut self, rest: &Node, known: &str) {
        for (key, field) in rest.fields() {
            let hint = nearest(key, known.split(' ')).filter(|(name, _)| *name != key);
            let hint = hint.map(|(name, _)| format!(" Was {name} meant?")).unwrap_or_default();
            self.leave(field, Verdict::Ignored, format!("ARC reads no such field here.{hint}"));
        }
    }

    /// The path at which the input has this node.
    pub fn field(&self, node: &Node) -> String {
        let mut found = None;
        for (path, input) in &self.inputs {
            walk_paths(input, path, &mut |path, other| {
                if other.origin.id == node.origin.id {
                    found = Some(path.to_owned());
                }
            });
        }
        found.unwrap_or_else(|| "a field".to_owned())
    }

    pub fn wrong_kind(&self, node: &Node, wanted: &str) -> Problem {
        Problem::wrong_kind(node, &self.field(node), wanted)
    }

    pub fn close(self, pool: &Node) -> Vec<Entry> {
        let mut places = BTreeMap::new();
        walk_paths(pool, "", &mut |path, node| places.extend(node.origin.id.map(|id| (id, path.to_owned()))));
        let mut audit = Audit { notes: self.notes, places, entries: Vec::new() };
        for (path, input) in &self.inputs {
            input.fields().for_each(|(key, field)| audit.account(field, &join(path, key), key, false));
        }
        let mut entries = audit.entries;
        entries.sort_by_key(|entry| (entry.file.clone(), entry.line));
        entries.extend(self.remarks);
        entries.sort_by_key(|entry| entry.verdict);
        entries
    }
}

struct Audit {
    notes: BTreeMap<usize, Vec<(Verdict, String)>>,
    /// The pool's path to each node that reached it.
    places: BTreeMap<usize, String>,
    entries: Vec<Entry>,
}

impl Audit {
    fn account(&mut self, node: &Node, path: &str, key: &str, is_covered: bool) {
        let id = node.origin.id.unwrap_or_default();
        let to = self.places.get(&id).cloned();
        let entry = |verdict, note: String| Entry { to: to.clone(), ..Entry::new(path, &node.origin, verdict, note) };
        if let Some(line) = node.origin.replaces {
            let origin = Origin { line, ..node.origin.clone() };
            self.entries.push(Entry::new(path, &origin, Verdict::Ignored, "The key is set again, and the last wins."));
        }
        let mut notes = self.notes.remove(&id).unwrap_or_default();
        if to.is_none() && notes.iter().any(|(verdict, _)| matches!(verdict, Verdict::Ignored | Verdict::Unneeded)) {
            notes.retain(|(verdict, _)| *verdict != Verdict::Changed);
            return self.entries.extend(notes.into_iter().map(|(verdict, note)| entry(verdict, note)));
        }
        let is_covered = is_covered || !notes.is_empty();
        self.entries.extend(notes.into_iter().map(|(verdict, note)| entry(verdict, note)));
        if !is_covered && !OPENED.contains(&key) && self.is_whole(node) {
            return self.entries.push(entry(Verdict::Kept, String::new()));
        }
        if !is_covered && !node.text().is_empty() {
            self.entries.push(entry(Verdict::Unsupported, "It is left out: a pool has no such setting.".into()));
        }
        node.fields().for_each(|(key, field)| self.account(field, &join(path, key), key, is_covered));
        for (index, item) in node.items().iter().enumerate() {
            self.account(item, &format!("{path}[{index}]"), key, is_covered);
        }
    }

    fn is_whole(&self, node: &Node) -> bool {
        let is_untouched = |id| self.places.contains_key(&id) && !self.notes.contains_key(&id);
        node.origin.id.is_some_and(is_untouched)
            && node.children().all(|child| child.origin.replaces.is_none() && self.is_whole(child))
    }
}

pub fn walk_paths<'a>(node: &'a Node, path: &str, visit: &mut impl FnMut(&str, &'a Node)) {
    visit(path, node);
    node.fields().for_each(|(key, field)| walk_paths(field, &join(path, key), visit));
    for (index, item) in node.items().iter().enumerate() {
        walk_paths(item, &format!("{path}[{index}]"), visit);
    }
}

pub fn join(path: &str, key: &str) -> String {
    let path = if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    if path.len() > 300 { plain(&path, 300) } else { path }
}
