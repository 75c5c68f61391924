//! Reads a file and splits it into JSON documents, each with its line number.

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

/// Enough for the events of about 20,000 jobs. A file is held in memory so that it is fully checked before sending.
pub const MAX_FILE_BYTES: u64 = 256 << 20;

/// What is wrong with a document, and what to do about it.
#[derive(Debug)]
pub struct DocumentError {
    pub message: String,
    pub fix: &'static str,
}

impl DocumentError {
    pub fn new(message: impl Into<String>, fix: &'static str) -> Self {
        Self { message: message.into(), fix }
    }

    pub fn into_diagnostic(self, path: &Path, line: usize) -> Diagnostic {
        diagnostic(format!("{}, line {line}: {}", path.display(), text::plain(&self.message, 200)), self.fix)
    }
}

/// A JSON object whose values are kept as their original text.
pub struct RawObject<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> RawObject<'a> {
    pub fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok().map(Self)
    }

    pub fn raw(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|&raw| raw.get())
    }

    pub fn object(&self, name: &str) -> Option<Self> {
        Self::parse(self.raw(name)?)
    }

    pub fn value<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?).ok()
    }

    /// The fields that are strings.
    pub fn strings(&self) -> impl Iterator<Item = (String, String)> {
        self.0.keys().filter_map(|name| Some((name.clone(), self.value(name)?)))
    }
}

pub fn read_text(path: &Path) -> Result<String, Diagnostic> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| {
        let fix = match error.kind() {
            ErrorKind::IsADirectory => "name the files in it",
            _ => "check the path and its permissions",
        };
        diagnostic(format!("cannot read {}: {error}", path.display()), fix)
    })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(diagnostic(format!("{} is larger than 256 MiB", path.display()), "split it"));
    }
    Ok(text::decode(&bytes).into())
}

/// Splits one document, several in a row, or a JSON list. Documents and errors come with their line numbers.
pub fn split(text: &str) -> Result<Vec<(usize, &str)>, (usize, DocumentError)> {
    let (mut documents, mut lines) = (Vec::new(), LineCounter { text, counted: 0, line: 1 });
    let mut rest = text;
    loop {
        rest = rest.trim_start();
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        let document = match stream.next() {
            None => return Ok(documents),
            Some(Ok(document)) => document,
            Some(Err(error)) => return Err(syntax_error(rest, lines.line_of(rest), &error)),
        };
        let listed = serde_json::from_str(document.get()).unwrap_or_else(|_| vec![document]);
        documents.extend(listed.into_iter().map(|document: &RawValue| (lines.line_of(document.get()), document.get())));
        rest = rest.get(stream.byte_offset()..).unwrap_or_default();
    }
}

/// `rest` starts with the broken document, on `line`.
fn syntax_error(rest: &str, line: usize, error: &serde_json::Error) -> (usize, DocumentError) {
    // With one document per line, the parser notices a truncated document only on the next line.
    let next_line = rest.lines().skip(1).find(|line| !line.trim().is_empty());
    let is_one_line = rest.starts_with('{') && next_line.is_none_or(|line| line.starts_with('{'));
    if is_one_line && (error.is_eof() || error.line() > 1) {
        return (line, DocumentError::new("the line is cut short", "complete or delete it"));
    }
    // Column 0 means that the error is the line break itself.
    let line_offset = error.line().saturating_sub(if error.column() == 0 { 2 } else { 1 });
    (
        line + line_offset,
        DocumentError::new(
            format!("this is not valid JSON ({})", message_without_position(error)),
            "fix or delete the line",
        ),
    )
}

/// The error's message without its position, which is relative to the document rather than the file.
pub fn message_without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(message, _)| message).into()
}

/// Finds line numbers in a single pass, so slices must be given in order.
struct LineCounter<'a> {
    text: &'a str,
    counted: usize,
    line: usize,
}

impl LineCounter<'_> {
    fn line_of(&mut self, part: &str) -> usize {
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
