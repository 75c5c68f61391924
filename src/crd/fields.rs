//! Reads the fields of a JSON object so that every error names its field and a fix.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::parse_duration;
use crate::model::{Diagnostic, Reason, text::plain};

pub fn invalid(message: impl AsRef<str>, fix: impl AsRef<str>) -> Diagnostic {
    Diagnostic::new(Reason::InvalidPool, message, fix)
}

/// An object and its path. A field that is `null` counts as absent, as it does for Kubernetes.
pub struct Fields<'a> {
    path: String,
    object: Option<&'a Map<String, Value>>,
}

impl<'a> Fields<'a> {
    pub fn of(path: &str, value: &'a Value) -> Result<Self, Diagnostic> {
        match value {
            Value::Null | Value::Object(_) => Ok(Self { path: path.to_owned(), object: value.as_object() }),
            other => Err(wrong_type(path, other, "object")),
        }
    }

    pub fn path(&self, key: &str) -> String {
        format!("{}.{}", self.path, plain(key, 80))
    }

    pub fn get(&self, key: &str) -> &'a Value {
        self.object.and_then(|object| object.get(key)).unwrap_or(&Value::Null)
    }

    pub fn allow_only(&self, known: &[&str]) -> Result<(), Diagnostic> {
        let Some(key) = self.object.into_iter().flat_map(Map::keys).find(|key| !known.contains(&key.as_str())) else {
            return Ok(());
        };
        let fix = match nearest(key, known.iter().copied()) {
            Some((name, _)) => format!("rename it to {name}"),
            None => format!("move or remove it; the fields of {} are {}", self.path, known.join(", ")),
        };
        Err(invalid(format!("{} is not a known field", self.path(key)), fix))
    }

    pub fn text(&self, key: &str) -> Result<Option<&'a str>, Diagnostic> {
        match self.get(key) {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text)),
            other => Err(wrong_type(&self.path(key), other, "string")),
        }
    }

    /// `fix` says what to write there.
    pub fn required_text(&self, key: &str, fix: &str) -> Result<&'a str, Diagnostic> {
        let text = self.text(key)?.filter(|text| !text.is_empty());
        text.ok_or_else(|| invalid(format!("{} is missing", self.path(key)), fix))
    }

    /// The object under `key`, if there is one.
    pub fn object(&self, key: &str) -> Result<Option<Self>, Diagnostic> {
        Ok(Some(Self::of(&self.path(key), self.get(key))?).filter(|fields| fields.object.is_some()))
    }

    pub fn objects(&self, key: &str, most: usize) -> Result<Vec<Self>, Diagnostic> {
        let path = self.path(key);
        match self.get(key) {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) if items.len() > most => {
                Err(invalid(format!("{path} has {} items", items.len()), format!("keep at most {most}")))
            }
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, item)| Self::of(&format!("{path}[{index}]"), item)).collect()
            }
            other => Err(wrong_type(&path, other, "array")),
        }
    }

    pub fn texts(&self, key: &str) -> Result<Vec<&'a str>, Diagnostic> {
        let text = |(index, item): (usize, &'a Value)| {
            item.as_str().ok_or_else(|| wrong_type(&format!("{}[{index}]", self.path(key)), item, "string"))
        };
        match self.get(key) {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => items.iter().enumerate().map(text).collect(),
            other => Err(wrong_type(&self.path(key), other, "array")),
        }
    }

    pub fn count(&self, key: &str, most: usize) -> Result<Option<usize>, Diagnostic> {
        match self.get(key) {
            Value::Null => Ok(None),
            Value::Number(number) => match number.as_u64().and_then(|count| usize::try_from(count).ok()) {
                Some(count) if count <= most => Ok(Some(count)),
                _ => Err(invalid(
                    format!("{} is {number}", self.path(key)),
                    format!("set it to a whole number from 0 to {most}"),
                )),
            },
            other => Err(wrong_type(&self.path(key), other, "integer")),
        }
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>, Diagnostic> {
        let text = match self.get(key) {
            Value::Null => return Ok(None),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        parse_duration(&text).map(Some).map_err(|error| {
            invalid(format!("{}: {error}", self.path(key)), "write whole numbers with units, up to 365d")
        })
    }
}

/// `wanted` is the name of a type in JSON Schema.
pub fn wrong_type(path: &str, found: &Value, wanted: &str) -> Diagnostic {
    let (wanted, fix) = match (wanted, found) {
        ("string", Value::Bool(_) | Value::Number(_)) => ("a string", "put the value in quotes"),
        ("string", _) => ("a string", "write a single value"),
        ("integer" | "number", _) => ("a whole number", "write digits, with no quotes"),
        ("boolean", _) => ("true or false", "write one of the two, with no quotes"),
        ("array", _) => ("a list", "start each item with a dash"),
        _ => ("a map", "write `key: value` lines under it, with no dash"),
    };
    // The value itself is not quoted: it may be a password in a variable.
    let found = match found {
        Value::Null => "empty",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a fraction",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    };
    invalid(format!("{path} is {found}, but must be {wanted}"), fix)
}

/// The known name that `key` most resembles, if any does, and how many slips lie between them.
/// Letter case, hyphens and underscores count as none.
pub fn nearest<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Option<(&'a str, usize)> {
    let bare = |name: &str| plain(name, 80).to_lowercase().replace(['-', '_'], "");
    let key = bare(key);
    known
        .map(|name| (name, strsim::osa_distance(&key, &bare(name))))
        .filter(|(name, slips)| *slips <= name.len().div_ceil(3))
        .min_by_key(|(_, slips)| *slips)
}

/// Whether `text` can stand as a name at GitHub: not empty, not padded, on one line.
pub fn is_tidy(text: &str, limit: usize) -> bool {
    !text.is_empty() && plain(text, limit) == text
}

pub fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Whether `text` can name a ConfigMap or a Secret.
pub fn is_object_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// To Kubernetes a field that is `null` is absent, and tools write such fields: `creationTimestamp: null`.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, field)| !field.is_null());
            present.map(|(key, field)| (key.clone(), without_nulls(field))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

/// Short, and the same for the same settings in any order.
pub fn digest(mut settings: Value) -> Arc<str> {
    settings.sort_all_objects();
    hex::encode(&Sha256::digest(settings.to_string())[..5]).into()
}
