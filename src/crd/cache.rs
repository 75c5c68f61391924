//! A pool's `spec.caches`: volumes that outlive runners.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{
    fields::{Fields, digest, invalid, is_dns_label, without_nulls},
    shape::{self, Kind},
};
use crate::model::Diagnostic;

pub(super) const FIELDS: &[&str] = &["name", "claim", "keepFor"];
const MOST_CACHES: usize = 16;
const DEFAULT_SIZE: &str = "10Gi";

#[derive(Clone, Debug, PartialEq)]
pub struct Cache {
    /// The name of its volume in the pod.
    pub name: Arc<str>,
    /// A PersistentVolumeClaim's spec, with its defaults.
    pub claim: Value,
    /// Changes with `claim`. A claim of another revision is not lent.
    pub revision: Arc<str>,
    pub keep_for: Duration,
}

impl Cache {
    pub(super) fn read_all(spec: &Fields) -> Result<Vec<Self>, Diagnostic> {
        let mut caches: Vec<Self> = Vec::new();
        for fields in spec.objects("caches", MOST_CACHES)? {
            let cache = Self::read(&fields)?;
            if caches.iter().any(|earlier| earlier.name == cache.name) {
                return Err(invalid(
                    format!("{} repeats the name `{}`", fields.path("name"), cache.name),
                    "give each cache a name of its own",
                ));
            }
            caches.push(cache);
        }
        Ok(caches)
    }

    fn read(cache: &Fields) -> Result<Self, Diagnostic> {
        cache.allow_only(FIELDS)?;
        let fix = "name the volume in at most 63 lower-case letters, digits and inner hyphens";
        let name = cache.required_text("name", fix)?;
        if !is_dns_label(name) {
            return Err(invalid(format!("{} cannot be a volume's name", cache.path("name")), fix));
        }
        let claim = claim_spec(cache, "claim")?;
        Ok(Self {
            name: name.into(),
            revision: digest(claim.clone()),
            claim,
            keep_for: cache.duration("keepFor")?.unwrap_or(Duration::from_hours(7 * 24)),
        })
    }
}

/// The spec of a claim that is made many times over, with what Kubernetes demands filled in.
pub(super) fn claim_spec(parent: &Fields, key: &str) -> Result<Value, Diagnostic> {
    let path = parent.path(key);
    let mut claim = if parent.get(key).is_null() { json!({}) } else { without_nulls(parent.get(key)) };
    shape::check_strictly(&claim, &path, Kind::Claim)?;
    if claim.get("volumeName").is_some() {
        return Err(invalid(
            format!("{path}.volumeName names one volume, but each runner needs its own"),
            "remove it, and choose volumes by storageClassName or selector",
        ));
    }
    if claim["accessModes"].is_null() {
        claim["accessModes"] = json!(["ReadWriteOnce"]);
    }
    if claim["resources"]["requests"]["storage"].is_null() {
        claim["resources"]["requests"]["storage"] = json!(DEFAULT_SIZE);
    }
    Ok(claim)
}
