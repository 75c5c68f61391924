//! Web URLs of GitHub, compared by host and path segment, never as strings.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use url::Url;

use super::{Job, Repository, job::is_path_segment, text::plain};

/// A GitHub host and up to two path segments, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GitHubUrl {
    origin: Url,
    path: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{url:?} {problem}")]
pub struct BadUrl {
    url: String,
    problem: &'static str,
}

impl BadUrl {
    fn new(url: &str, problem: &'static str) -> Self {
        // What comes before an `@` may be a password.
        let url = url.rsplit_once('@').map_or_else(|| url.to_owned(), |(_, rest)| format!("…@{rest}"));
        Self { url: plain(&url, 200), problem }
    }
}

impl FromStr for GitHubUrl {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let bad = |problem| BadUrl::new(text, problem);
        let mut origin = Url::parse(text.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "https" | "http") && url.has_host())
            .ok_or_else(|| bad("is not a URL that starts with https://"))?;
        if !origin.username().is_empty() || origin.password().is_some() {
            return Err(bad("holds a user name or password"));
        }
        if origin.query().is_some() || origin.fragment().is_some() {
            return Err(bad("has a query or a fragment"));
        }
        let mut path: Vec<String> =
            origin.path().split('/').filter(|part| !part.is_empty()).map(str::to_ascii_lowercase).collect();
        if let [_, repository] = path.as_mut_slice() {
            // As in a clone URL. No repository's name may end in `.git`.
            repository.truncate(repository.strip_suffix(".git").unwrap_or(repository).len());
        }
        if path.len() > 2 || !path.iter().all(|part| is_path_segment(part)) {
            return Err(bad("is not the address of an organisation, a repository or an enterprise"));
        }
        if origin.host_str() == Some("www.github.com") {
            origin.set_host(Some("github.com")).map_err(|_| bad("has no valid host"))?;
        }
        origin.set_path("/");
        Ok(Self { origin, path })
    }
}

impl GitHubUrl {
    /// Whether `other` is this address or lies under it.
    pub fn covers(&self, other: &Self) -> bool {
        self.origin == other.origin && other.path.starts_with(&self.path)
    }

    pub fn host(&self) -> &str {
        self.origin.host_str().unwrap_or_default()
    }

    /// The address of a page on this host.
    pub fn page(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    /// The root of this host's REST API, with no trailing slash.
    pub fn rest_base(&self) -> String {
        let (scheme, authority) = (self.origin.scheme(), self.origin.authority());
        match self.origin.host_str() {
            Some(host) if host == "github.com" || host.ends_with(".ghe.com") => format!("{scheme}://api.{authority}"),
            _ => format!("{scheme}://{authority}/api/v3"),
        }
    }
}

impl fmt::Display for GitHubUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.origin.as_str().trim_end_matches('/'))?;
        self.path.iter().try_for_each(|part| write!(f, "/{part}"))
    }
}

/// Where runners register: an organisation, a repository or an enterprise.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    url: GitHubUrl,
    kind: ScopeKind,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ScopeKind {
    Organization(String),
    Repository { owner: String, name: String },
    Enterprise(String),
}

impl FromStr for Scope {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let url: GitHubUrl = text.parse()?;
        let kind = match url.path.as_slice() {
            [first, slug] if first == "enterprises" => ScopeKind::Enterprise(slug.clone()),
            [owner, name] if owner != "orgs" => ScopeKind::Repository { owner: owner.clone(), name: name.clone() },
            [organization] if organization != "enterprises" => ScopeKind::Organization(organization.clone()),
            _ => return Err(BadUrl::new(text, "does not end in /ORG, /OWNER/REPO or /enterprises/SLUG")),
        };
        Ok(Self { url, kind })
    }
}

impl Scope {
    pub fn url(&self) -> &GitHubUrl {
        &self.url
    }

    pub fn kind(&self) -> &ScopeKind {
        &self.kind
    }

    /// Hosts are not compared: the credential whose secret signed the delivery already determines the host.
    pub fn includes(&self, job: &Job) -> bool {
        match &self.kind {
            ScopeKind::Enterprise(slug) => job.enterprise.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(slug)),
            _ => self.may_include(&job.repository),
        }
    }

    /// A repository's name does not say which enterprise it is in.
    pub fn may_include(&self, repository: &Repository) -> bool {
        match &self.kind {
            ScopeKind::Organization(login) => repository.owner.eq_ignore_ascii_case(login),
            ScopeKind::Repository { owner, name } => {
                repository.owner.eq_ignore_ascii_case(owner) && repository.name.eq_ignore_ascii_case(name)
            }
            ScopeKind::Enterprise(_) => true,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

impl Serialize for Scope {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Scope {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> GitHubUrl {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_of_one_address_are_equal() {
        for text in ["https://github.com/Acme/App/", " HTTPS://WWW.GitHub.com:443/acme/app.git\n"] {
            assert_eq!(url(text).to_string(), "https://github.com/acme/app");
        }
    }

    #[test]
    fn covering_goes_by_host_and_whole_segments() {
        let acme = url("https://github.com/acme");
        assert!(url("https://github.com").covers(&acme));
        assert!(acme.covers(&acme) && acme.covers(&url("https://github.com/ACME/app")));
        for other in [
            "https://github.com/acme-labs",
            "https://github.com/acme/../other",
            "https://github.com",
            "http://github.com/acme",
            "https://github.com:8443/acme",
            "https://github.com.example/acme",
        ] {
            assert!(!acme.covers(&url(other)), "{other}");
        }
    }

    #[test]
    fn each_kind_of_host_has_its_rest_base() {
        assert_eq!(url("https://github.com/a").rest_base(), "https://api.github.com");
        assert_eq!(url("https://acme.ghe.com/a").rest_base(), "https://api.acme.ghe.com");
        assert_eq!(url("https://git.example:8443/a").rest_base(), "https://git.example:8443/api/v3");
    }

    #[test]
    fn a_bad_url_is_named_without_its_password() {
        let message = "https://me:hunter2@github.com/acme".parse::<Scope>().unwrap_err().to_string();
        assert!(message.contains("github.com/acme") && !message.contains("hunter2"), "{message}");
        for text in ["github.com/acme", "https://github.com", "https://github.com/a/b/c", "https://github.com/a%2Fb"] {
            assert!(text.parse::<Scope>().is_err(), "{text}");
        }
    }
}
