//! Lenient parsing of GitHub's JSON: keys match in any case, and an invalid field does not affect the others.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::{Labels, RunnerId, RunnerName, text::plain};

const TEXT_LIMIT: usize = 256;
/// The most labels that a runner can have.
const LABEL_LIMIT: usize = 100;

/// A JSON object whose values are parsed only when asked for.
#[derive(Deserialize)]
pub struct Object<'a>(#[serde(borrow)] BTreeMap<Key<'a>, &'a RawValue>);

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// `None` if the field is absent or of another type.
    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Option<T> {
        let (_, value) = self.0.iter().find(|(own, _)| own.0.eq_ignore_ascii_case(key))?;
        serde_json::from_str(value.get()).ok()
    }

    /// A string that is not empty, exactly as sent.
    pub fn string(&self, key: &str) -> Option<String> {
        self.get::<String>(key).filter(|text| !text.is_empty())
    }

    /// A string that is not empty, made safe to show.
    pub fn text(&self, key: &str) -> Option<Arc<str>> {
        self.string(key).map(|text| plain(&text, TEXT_LIMIT).into())
    }

    /// GitHub writes 0 for "none".
    pub fn id(&self, key: &str) -> Option<u64> {
        self.get(key).filter(|id| *id > 0)
    }

    /// GitHub writes the year 1 for "not yet".
    pub fn time(&self, key: &str) -> Option<Timestamp> {
        self.get(key).filter(|time| *time > Timestamp::UNIX_EPOCH)
    }

    pub fn labels(&self, key: &str) -> Labels {
        let labels: Vec<String> = self.get(key).unwrap_or_default();
        labels.iter().take(LABEL_LIMIT).map(|label| plain(label, TEXT_LIMIT)).collect()
    }

    pub fn runner(&self, name_key: &str, id_key: &str) -> Option<(RunnerName, Option<RunnerId>)> {
        Some((RunnerName(self.text(name_key)?), self.id(id_key).map(RunnerId)))
    }

    /// The items of the scale-set service's `{count, value}`. `None` unless the list is clearly complete, because
    /// callers treat a missing item as one that does not exist.
    pub fn list(&self) -> Option<Vec<&'a RawValue>> {
        match (self.get::<usize>("count"), self.get::<Vec<&RawValue>>("value")) {
            (count, Some(items)) => count.is_none_or(|count| count <= items.len()).then_some(items),
            (Some(0), None) if self.get::<&RawValue>("value").is_none_or(|value| value.get() == "null") => {
                Some(Vec::new())
            }
            (_, None) => None,
        }
    }
}

pub fn read_all<T>(items: &[&RawValue], read: impl Fn(&Object) -> Option<T>) -> Option<Vec<T>> {
    items.iter().map(|item| read(&Object::parse(item.get())?)).collect()
}
