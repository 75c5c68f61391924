//! Reproduces how JSON changes when JavaScript parses and serialises it.

use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

/// `JSON.stringify(JSON.parse(json))`, or `None` if it is not JSON.
pub fn reserialise(json: &str) -> Option<String> {
    // Parsing it whole bounds the depth of the recursion below.
    serde_json::from_str::<Value>(json).ok()?;
    rewrite(serde_json::from_str(json).ok()?)
}

fn rewrite(raw: &RawValue) -> Option<String> {
    let text = raw.get();
    Some(match text.bytes().next()? {
        b'{' => {
            let mut members = raw.deserialize_map(InOrder).ok()?;
            members.sort_by_key(|(key, _)| array_index(key).unwrap_or(u32::MAX));
            let member = |(key, value)| Some(format!("{}:{}", Value::String(key), rewrite(value)?));
            format!("{{{}}}", members.into_iter().map(member).collect::<Option<Vec<_>>>()?.join(","))
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            format!("[{}]", items.into_iter().map(rewrite).collect::<Option<Vec<_>>>()?.join(","))
        }
        b'-' | b'0'..=b'9' => number(text.parse().ok()?),
        _ => serde_json::from_str::<Value>(text).ok()?.to_string(),
    })
}

/// JavaScript orders keys that are array indexes first, in numeric order.
fn array_index(key: &str) -> Option<u32> {
    key.parse().ok().filter(|index: &u32| index.to_string() == key)
}

/// Formats a number as JavaScript does, where every number is a double.
fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        1e-6..1e21 => value.to_string(),
        1e21.. => format!("{value:e}").replace('e', "e+"),
        _ => format!("{value:e}"),
    }
}

/// An object's members. A repeated key keeps its first place and its last value.
struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Self::Value::new();
        while let Some((key, value)) = object.next_entry()? {
            match members.iter_mut().find(|(earlier, _)| *earlier == key) {
                Some(member) => member.1 = value,
                None => members.push((key, value)),
            }
        }
        Ok(members)
    }
}
