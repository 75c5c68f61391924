//! Which credential each pool uses, and how to mount the Secret that ARC had for it.

use std::collections::BTreeSet;

use url::Url;

use super::{builder::PoolBuilder, naming::dns_label, report::Outcome::Changed};
use crate::crd::is_object_name;

/// Pools use the credential `default`, unless the input shows that they may have different ones.
pub fn assign(builders: &mut [PoolBuilder]) {
    let names: Vec<_> = builders.iter().map(|builder| credential_name(builder, builders)).collect();
    let are_several = names.iter().collect::<BTreeSet<_>>().len() > 1;
    for (builder, name) in builders.iter_mut().zip(names) {
        let name = name.filter(|_| are_several);
        let note = instructions(builder, name.as_deref().unwrap_or("default"));
        builder.tracker.note_field(&builder.credential, "credentials", Changed, note);
        builder.spec.at("github").put("credentials", name.unwrap_or_default());
    }
}

fn credential_name(builder: &PoolBuilder, all: &[PoolBuilder]) -> Option<String> {
    let Some(secret) = secret_name(builder) else {
        return is_inline(builder).then(|| dns_label(owner(builder)));
    };
    // A common layout has one namespace per organisation, each with a different Secret of the same name.
    let has_same_secret_name = |other: &PoolBuilder| {
        other.credential.text() == secret
            && other.arc_namespace != builder.arc_namespace
            && owner(other) != owner(builder)
    };
    let prefix = if all.iter().any(has_same_secret_name) { builder.arc_namespace.as_str() } else { "" };
    Some(dns_label(&format!("{prefix} {secret}")))
}

fn secret_name(builder: &PoolBuilder) -> Option<&str> {
    let name = builder.credential.text();
    let is_old_token = name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_object_name(name) && !is_old_token).then_some(name)
}

fn is_inline(builder: &PoolBuilder) -> bool {
    builder.credential.children().any(|part| !part.is_empty())
}

/// The organisation, the user or the enterprise.
fn owner(builder: &PoolBuilder) -> &str {
    builder.spec["github"]["url"].text().split('/').skip(3).find(|step| *step != "enterprises").unwrap_or_default()
}

fn instructions(builder: &PoolBuilder, credential: &str) -> String {
    let mount = |secret: &str| {
        format!("to Startline's namespace, and set the chart's value credentials.{credential}.secretName={secret}.")
    };
    let mut note = match secret_name(builder) {
        Some(secret) if credential == "default" || credential == secret => {
            format!("Copy the Secret {secret} as it is {}", mount(secret))
        }
        Some(secret) => format!("Copy the Secret {secret}, under the name {credential}, {}", mount(credential)),
        None if is_inline(builder) => {
            let secret = format!("{}-gha-rs-github-secret", builder.arc_name.text().replace('_', "-"));
            format!("It is left out. ARC keeps it in the Secret {secret}: copy that {}", mount(&secret))
        }
        None => format!("Copy the Secret that holds ARC's token or App key {}", mount("NAME")),
    };
    let url = Url::parse(builder.spec["github"]["url"].text()).ok();
    if let Some(url) = url.filter(|url| url.host_str() != Some("github.com")) {
        note += &format!(" Set credentials.{credential}.url to {}.", url.origin().ascii_serialization());
    }
    note
}
