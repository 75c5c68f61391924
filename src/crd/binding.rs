use kube::api::DynamicObject;

use super::fields::{Fields, invalid, is_dns_label, is_tidy};
use crate::model::{CredentialName, Diagnostic, Scope, text::plain};

pub(super) const FIELDS: &[&str] = &["url", "credentials", "runnerGroup", "scaleSetName"];

/// GitHub publishes no limit. This one lets every pool go by its own name.
const SCALE_SET_NAME_LIMIT: usize = 63;
/// Leaves room for a hyphen and a pool name of one letter.
const CLUSTER_NAME_LIMIT: usize = SCALE_SET_NAME_LIMIT - 2;

/// A pool's `spec.github`: where its runners register.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub scope: Scope,
    pub credentials: CredentialName,
    pub runner_group: String,
    /// As written. [`Binding::scale_set_name`] gives the name to use.
    pub scale_set_name: Option<String>,
}

impl Binding {
    /// Reads `spec.github` alone, so that the runners of a pool with a bad edit can still be tended.
    pub fn read(object: &DynamicObject) -> Result<Self, Diagnostic> {
        let github = Fields::of("spec.github", &object.data["spec"]["github"])?;
        github.allow_only(FIELDS)?;

        let url_fix = "set it to the address of an organisation, a repository or an enterprise, \
                       such as https://github.com/acme";
        let url = github.text("url")?.ok_or_else(|| invalid("spec.github.url is missing", url_fix))?;
        let scope = url.parse().map_err(|error| invalid(format!("spec.github.url: {error}"), url_fix))?;

        let credentials = github.text("credentials")?.unwrap_or("default");
        if !is_folder_name(credentials) {
            return Err(invalid(
                format!("spec.github.credentials: {:?} is not a folder's name", plain(credentials, 80)),
                "name a folder under --credentials, in letters, digits, dots, hyphens and underscores",
            ));
        }

        Ok(Self {
            scope,
            credentials: credentials.into(),
            runner_group: name(&github, "runnerGroup", 255)?.unwrap_or("Default").to_owned(),
            scale_set_name: name(&github, "scaleSetName", SCALE_SET_NAME_LIMIT)?.map(str::to_owned),
        })
    }

    /// The name as written, or else `POOL`, or `POOL-CLUSTER` in a named cluster.
    pub fn scale_set_name(&self, pool: &str, cluster: Option<&str>) -> Result<String, Diagnostic> {
        let name = match (&self.scale_set_name, cluster) {
            (Some(written), _) => written.clone(),
            (None, Some(cluster)) => format!("{pool}-{cluster}"),
            (None, None) => pool.to_owned(),
        };
        if is_tidy(&name, SCALE_SET_NAME_LIMIT) {
            return Ok(name);
        }
        Err(invalid(
            format!("the scale set's name {:?} {}", plain(&name, 200), untidy(SCALE_SET_NAME_LIMIT)),
            "create the pool again with a shorter name, or with spec.github.scaleSetName",
        ))
    }
}

/// Checks the value of `--cluster`, which becomes part of every scale set's name.
pub fn check_cluster_name(name: &str) -> Result<(), Diagnostic> {
    if is_dns_label(name) && name.len() <= CLUSTER_NAME_LIMIT {
        return Ok(());
    }
    Err(invalid(
        format!("{:?} cannot be a cluster's name", plain(name, 80)),
        format!(
            "give --cluster at most {CLUSTER_NAME_LIMIT} lower-case letters, digits and inner hyphens, such as eu-1"
        ),
    ))
}

fn name<'a>(github: &Fields<'a>, key: &str, limit: usize) -> Result<Option<&'a str>, Diagnostic> {
    match github.text(key)? {
        Some(name) if !is_tidy(name, limit) => Err(invalid(
            format!("{} {}", github.path(key), untidy(limit)),
            "create the pool again with the name as GitHub shows it, or without the field",
        )),
        name => Ok(name),
    }
}

fn untidy(limit: usize) -> String {
    format!("must be 1 to {limit} characters on one line, with no space at either end")
}

fn is_folder_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
