//! The App manifest flow: a manifest is submitted, a user confirms it, and its code is exchanged for the App's key.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use url::{Host, Url};

use super::World;
use super::apps::{App, Permissions, allows, slug};
use crate::fakes::github::{AppKey, Hook};

const DRAFT_TTL: Duration = Duration::from_hours(1);
const MAX_NAME_LEN: usize = 34;
/// The permissions that concern runners. GitHub has many more.
const PERMISSIONS: [&str; 8] = [
    "actions",
    "administration",
    "checks",
    "contents",
    "metadata",
    "organization_administration",
    "organization_hooks",
    "organization_self_hosted_runners",
];
/// Each event with the permission that it needs.
const EVENTS: [(&str, &str); 3] = [("check_run", "checks"), ("workflow_job", "actions"), ("workflow_run", "actions")];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(default)]
    pub name: String,
    #[serde(rename = "url")]
    _homepage: Url,
    #[serde(rename = "description")]
    _description: Option<String>,
    #[serde(rename = "public")]
    _public: Option<bool>,
    hook_attributes: Option<HookAttributes>,
    redirect_url: Url,
    setup_url: Option<Url>,
    #[serde(default)]
    default_events: Vec<String>,
    #[serde(default)]
    pub default_permissions: Permissions,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct HookAttributes {
    url: Url,
    active: Option<bool>,
}

impl Manifest {
    /// Validates a manifest, with GitHub's own error messages where they are known.
    pub fn parse(text: &str) -> Result<Self, String> {
        let manifest: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let known = |(name, level): (&String, &String)| {
            PERMISSIONS.contains(&name.as_str()) && matches!(level.as_str(), "read" | "write")
        };
        if !manifest.default_permissions.iter().all(known) {
            return Err("Default permission records resource is not included in the list".into());
        }
        for event in &manifest.default_events {
            let (_, needed) = (EVENTS.iter().find(|(name, _)| name == event))
                .ok_or_else(|| format!("Default events unsupported: {event}"))?;
            if !allows(&manifest.default_permissions, needed, "read") {
                return Err(format!("Default events are not supported by permissions: {event}"));
            }
        }
        match &manifest.hook_attributes {
            None if !manifest.default_events.is_empty() => Err("Hook url cannot be blank".into()),
            Some(hook) if is_local(&hook.url) => {
                Err("Hook url is not supported because it isn't reachable over the public Internet".into())
            }
            _ => Ok(manifest),
        }
    }
}

fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => true,
    }
}

pub struct Draft {
    pub manifest: Manifest,
    pub owner: String,
    state: Option<String>,
    expires: Timestamp,
}

#[derive(Default)]
pub struct Drafts {
    /// Keyed by the id in the confirmation form.
    proposed: BTreeMap<String, Draft>,
    /// Keyed by the conversion code.
    confirmed: BTreeMap<String, Draft>,
}

impl World {
    /// Returns the draft's id.
    pub fn propose(&mut self, manifest: Manifest, owner: &str, state: Option<String>) -> String {
        let (id, now, expires) = (self.uuid(), self.now, self.after(DRAFT_TTL));
        for drafts in [&mut self.drafts.proposed, &mut self.drafts.confirmed] {
            drafts.retain(|_, draft| draft.expires > now);
        }
        self.drafts.proposed.insert(id.clone(), Draft { manifest, owner: owner.to_lowercase(), state, expires });
        id
    }

    pub fn draft(&self, id: &str) -> Option<&Draft> {
        self.drafts.proposed.get(id).filter(|draft| draft.expires > self.now)
    }

    /// Returns where the browser goes next.
    pub fn confirm(&mut self, id: &str, name: &str) -> Result<Url, &'static str> {
        if slug(name).is_empty() {
            return Err("Name can't be blank");
        }
        if name.chars().count() > MAX_NAME_LEN {
            return Err("Name cannot be longer than 34 characters");
        }
        if self.credentials.apps.values().any(|app| app.slug() == slug(name)) {
            return Err("Name is already taken");
        }
        let mut draft = self.drafts.proposed.remove(id).ok_or("The manifest has expired")?;
        draft.manifest.name = name.into();
        let code = format!("{:08x}{:032x}", self.random.u32(..), self.random.u128(..));
        let mut target = draft.manifest.redirect_url.clone();
        target.query_pairs_mut().append_pair("code", &code).extend_pairs(draft.state.iter().map(|s| ("state", s)));
        self.drafts.confirmed.insert(code, draft);
        Ok(target)
    }

    /// Creates the App and returns its id. A code works only once.
    pub fn convert(&mut self, code: &str) -> Option<String> {
        let Draft { manifest, owner, .. } =
            self.drafts.confirmed.remove(code).filter(|draft| draft.expires > self.now)?;
        let (id, key) = (self.next_id().to_string(), AppKey::generate());
        let mut permissions = manifest.default_permissions;
        if permissions.keys().any(|name| !name.starts_with("organization_")) {
            permissions.entry("metadata".into()).or_insert("read".into());
        }
        *self.app(&id) = App {
            name: manifest.name,
            owner,
            permissions,
            events: manifest.default_events,
            setup_url: manifest.setup_url.map(String::from),
            public_keys: vec![key.public],
            issued_key: Some(key.pkcs1),
            ..App::new(&id)
        };
        if let Some(hook) = manifest.hook_attributes.filter(|hook| hook.active != Some(false)) {
            let secret = format!("{:08x}{:032x}", self.random.u32(..), self.random.u128(..));
            let hook = self.replace_app_hook(&id, Hook::unreachable(hook.url.as_str(), &secret));
            self.ping(hook);
        }
        Some(id)
    }
}
