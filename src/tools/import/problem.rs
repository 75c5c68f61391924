use std::fmt;

use super::{
    placeholders,
    yaml::{Data, Node, Origin},
};

/// Why the input cannot be imported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// `FILE:LINE`.
    pub place: String,
    pub message: String,
    pub fix: String,
}

impl Problem {
    pub(super) fn new(origin: &Origin, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { place: place(origin), message: message.into(), fix: fix.into() }
    }

    pub(super) fn template(origin: &Origin, subject: &str) -> Self {
        Self::new(
            origin,
            format!("{subject} holds a template that has not been rendered"),
            "render the file first, or import what runs: \
             `kubectl get autoscalingrunnersets -A -o yaml | startline import -`",
        )
    }

    /// The value is not quoted, since it may be a secret.
    pub(super) fn wrong_kind(node: &Node, subject: &str, wanted: &str) -> Self {
        if node.text().contains("{{") {
            return Self::template(&node.origin, subject);
        }
        let (found, fix) = match node.data {
            Data::Text(_) if placeholders::has_one(node.text()) => ("a placeholder", "put the real value in its place"),
            Data::List(_) => ("a list", "check its dashes and its indentation"),
            Data::Map(_) => ("a map", "check its dashes and its indentation"),
            _ => ("another kind of value", "correct it or remove it"),
        };
        Self::new(&node.origin, format!("{subject} must be {wanted}, but is {found}"), fix)
    }
}

pub(super) fn place(origin: &Origin) -> String {
    format!("{}:{}", origin.file.as_deref().unwrap_or("the input"), origin.line.max(1))
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}. Fix: {}", self.place, self.message, self.fix)
    }
}

impl std::error::Error for Problem {}
