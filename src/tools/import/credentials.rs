//! Which credential each pool uses, and how to mount the Secret that ARC had for it.

use std::collections::BTreeSet;

use url::Url;

use super::{draft::Draft, naming::dns_label, report::Verdict::Changed};
use crate::crd::is_dns_label;

/// Pools use the credential `default`, unless the input shows that they may have different ones.
pub fn assign(drafts: &mut [Draft]) {
    let names: Vec<_> = drafts.iter().map(|draft| own_name(draft, drafts)).collect();
    let are_several = names.iter().collect::<BTreeSet<_>>().len() > 1;
    for (draft, name) in drafts.iter_mut().zip(names) {
        let name = name.filter(|_| are_several);
        let note = instructions(draft, name.as_deref().unwrap_or("default"));
        draft.ledger.note_or_remark(&draft.credential, "credentials", Changed, note);
        draft.spec.at("github").put("credentials", name.unwrap_or_default());
    }
}

fn own_name(draft: &Draft, all: &[Draft]) -> Option<String> {
    let Some(secret) = secret_name(draft) else {
        return is_inline(draft).then(|| dns_label(owner(draft)));
    };
    // One namespace for each organisation, each with a Secret of the same name.
    let is_namesake = |other: &Draft| {
        other.credential.text() == secret && other.arc_namespace != draft.arc_namespace && owner(other) != owner(draft)
    };
    let prefix = if all.iter().any(is_namesake) { draft.arc_namespace.as_str() } else { "" };
    Some(dns_label(&format!("{prefix} {secret}")))
}

fn secret_name(draft: &Draft) -> Option<&str> {
    let name = draft.credential.text();
    let is_old_token = name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    (name.len() <= 253 && name.split('.').all(is_dns_label) && !is_old_token).then_some(name)
}

fn is_inline(draft: &Draft) -> bool {
    draft.credential.children().any(|part| !part.is_empty())
}

/// The organisation, the user or the enterprise.
fn owner(draft: &Draft) -> &str {
    draft.spec["github"]["url"].text().split('/').skip(3).find(|step| *step != "enterprises").unwrap_or_default()
}

fn instructions(draft: &Draft, credential: &str) -> String {
    let mount = |secret: &str| {
        format!("to Startline's namespace, and set the chart's value credentials.{credential}.secretName={secret}.")
    };
    let mut note = match secret_name(draft) {
        Some(secret) if credential == "default" || credential == secret => {
            format!("Copy the Secret {secret} as it is {}", mount(secret))
        }
        Some(secret) => format!("Copy the Secret {secret}, under the name {credential}, {}", mount(credential)),
        None if is_inline(draft) => {
            let secret = format!("{}-gha-rs-github-secret", draft.arc_name.text().replace('_', "-"));
            format!("It is left out. ARC keeps it in the Secret {secret}: copy that {}", mount(&secret))
        }
        None => format!("Copy the Secret that holds ARC's token or App key {}", mount("NAME")),
    };
    let url = Url::parse(draft.spec["github"]["url"].text()).ok();
    if let Some(url) = url.filter(|url| url.host_str() != Some("github.com")) {
        note += &format!(" Set credentials.{credential}.url to {}.", url.origin().ascii_serialization());
    }
    note
}
