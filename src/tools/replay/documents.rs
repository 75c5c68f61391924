//! The JSON documents in a file, however it was saved, each with its line.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{ErrorKind, Read},
    path::Path,
};

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::diagnostic;
use crate::model::{Diagnostic, text};

/// About 20,000 recorded jobs' events. A file is held in memory, so that all of it is checked before any is sent.
pub const LARGEST_FILE: u64 = 256 << 20;

/// What is wrong with a document, and what to do about it.
#[derive(Debug)]
pub struct Flaw {
    pub what: String,
    pub fix: &'static str,
}

impl Flaw {
    pub fn new(what: impl Into<String>, fix: &'static str) -> Self {
        Self { what: what.into(), fix }
    }

    pub fn at(self, path: &Path, line: usize) -> Diagnostic {
        diagnostic(format!("{}, line {line}: {}", path.display(), text::plain(&self.what, 200)), self.fix)
    }
}

/// An object whose values are still the text that they were written as.
pub struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn of(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok().map(Self)
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|&raw| raw.get())
    }

    pub fn object(&self, name: &str) -> Option<Self> {
        Self::of(self.text(name)?)
    }

    pub fn value<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.text(name)?).ok()
    }

    /// The fields that are strings.
    pub fn strings(&self) -> impl Iterator<Item = (String, String)> {
        self.0.keys().filter_map(|name| Some((name.clone(), self.value(name)?)))
    }
}

pub fn read_text(path: &Path) -> Result<String, Diagnostic> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)).map_err(|error| {
        let fix = match error.kind() {
            ErrorKind::IsADirectory => "name the files in it",
            _ => "check the path and its permissions",
        };
        diagnostic(format!("cannot read {}: {error}", path.display()), fix)
    })?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(diagnostic(format!("{} is larger than 256 MiB", path.display()), "split it"));
    }
    Ok(text::decode(&bytes).into())
}

/// One document, several in a row, or a list of them. Each comes with the line on which it starts, as does a flaw.
pub fn split(text: &str) -> Result<Vec<(usize, &str)>, (usize, Flaw)> {
    let (mut documents, mut lines) = (Vec::new(), Lines { text, counted: 0, line: 1 });
    let mut rest = text;
    loop {
        rest = rest.trim_start();
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        let document = match stream.next() {
            None => return Ok(documents),
            Some(Ok(document)) => document,
            Some(Err(error)) => return Err(broken(rest, lines.of(rest), &error)),
        };
        let listed = serde_json::from_str(document.get()).unwrap_or_else(|_| vec![document]);
        documents.extend(listed.into_iter().map(|document: &RawValue| (lines.of(document.get()), document.get())));
        rest = rest.get(stream.byte_offset()..).unwrap_or_default();
    }
}

/// `rest` starts with the broken document, on `line`.
fn broken(rest: &str, line: usize, error: &serde_json::Error) -> (usize, Flaw) {
    // With one document to a line, the parser notices a missing end only in the next.
    let next_line = rest.lines().skip(1).find(|line| !line.trim().is_empty());
    let is_one_line = rest.starts_with('{') && next_line.is_none_or(|line| line.starts_with('{'));
    if is_one_line && (error.is_eof() || error.line() > 1) {
        return (line, Flaw::new("the line is cut short", "complete or delete it"));
    }
    // Column 0 means that the flaw is the line break itself.
    let further = error.line().saturating_sub(if error.column() == 0 { 2 } else { 1 });
    (line + further, Flaw::new(format!("this is not valid JSON ({})", cause(error)), "mend or delete the line"))
}

/// Without the position, which counts from the document's start and not the file's.
pub fn cause(error: &serde_json::Error) -> String {
    let words = error.to_string();
    words.rsplit_once(" at line ").map_or(&*words, |(cause, _)| cause).into()
}

/// Counts lines once, front to back.
struct Lines<'a> {
    text: &'a str,
    counted: usize,
    line: usize,
}

impl Lines<'_> {
    fn of(&mut self, part: &str) -> usize {
        let start = offset_in(self.text, part);
        self.line += self.text.get(self.counted..start).unwrap_or_default().matches('\n').count();
        self.counted = start;
        self.line
    }
}

/// Where `part`, a slice of `whole`, starts.
pub fn offset_in(whole: &str, part: &str) -> usize {
    part.as_ptr().addr().saturating_sub(whole.as_ptr().addr())
}
