//! Namespace, label and field selectors for lists and watches.

use serde_json::Value;

use super::failure::{ApiResult, Failure};
use super::store::Object;

#[derive(Debug)]
pub struct Selector {
    /// Empty selects every namespace.
    pub namespace: String,
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
}

#[derive(Debug)]
struct Requirement {
    key: String,
    /// `None` asks only that the key exists.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    pub fn parse(namespace: &str, labels: &str, fields: &str) -> ApiResult<Self> {
        Ok(Self { namespace: namespace.to_owned(), labels: requirements(labels)?, fields: requirements(fields)? })
    }

    pub fn matches(&self, object: &Object) -> bool {
        let value: &Value = &object.value;
        let field = |path: &str| path.split('.').fold(value, |parent, name| &parent[name]).as_str().unwrap_or("");
        (self.namespace.is_empty() || *object.key.namespace == self.namespace)
            && self.labels.iter().all(|wanted| wanted.is_met_by(value["metadata"]["labels"][&wanted.key].as_str()))
            && self.fields.iter().all(|wanted| wanted.is_met_by(Some(field(&wanted.key))))
    }
}

impl Requirement {
    fn parse(text: &str) -> Option<Self> {
        let (key, values, negated) = if let Some((head, set)) = text.split_once('(') {
            let (key, operator) = head.trim().split_once(' ')?;
            let negated = match operator.trim() {
                "in" => false,
                "notin" => true,
                _ => return None,
            };
            (key, Some(set.strip_suffix(')')?), negated)
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Some(value), true)
        } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
            (key, Some(value), false)
        } else {
            text.strip_prefix('!').map_or((text, None, false), |key| (key, None, true))
        };
        let key = key.trim();
        let values = values.map(|values| values.split(',').map(|value| value.trim().to_owned()).collect());
        super::validation::is_label_key(key).then(|| Self { key: key.to_owned(), values, negated })
    }

    fn is_met_by(&self, found: Option<&str>) -> bool {
        let listed = |found| self.values.as_ref().is_none_or(|values| values.iter().any(|value| value == found));
        found.is_some_and(listed) != self.negated
    }
}

fn requirements(text: &str) -> ApiResult<Vec<Requirement>> {
    let mut in_set = false;
    let separates = |character| {
        in_set = character == '(' || (in_set && character != ')');
        character == ',' && !in_set
    };
    text.split(separates)
        .map(str::trim)
        .filter(|part| !part.is_empty())
        .map(|part| {
            Requirement::parse(part).ok_or_else(|| Failure::bad_request(format!("unable to parse requirement: {part}")))
        })
        .collect()
}
