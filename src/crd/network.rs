//! A pool's `spec.proxy` and `spec.caBundle`: how its runners reach the outside.

use url::Url;

use super::fields::{Fields, invalid, is_object_name};
use crate::model::Diagnostic;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proxy {
    pub http: Option<ProxyServer>,
    pub https: Option<ProxyServer>,
    pub no_proxy: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProxyServer {
    /// `SCHEME://HOST[:PORT]`, as written.
    pub url: String,
    /// A Secret with the keys `username` and `password`.
    pub secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaBundle {
    pub config_map: String,
    pub key: String,
    /// The file's place in the runner's container.
    pub path: String,
}

impl Proxy {
    pub(super) fn read(proxy: &Fields) -> Result<Self, Diagnostic> {
        proxy.allow_only(&["http", "https", "noProxy"])?;
        let server = |key| proxy.object(key)?.as_ref().map(ProxyServer::read).transpose();
        let no_proxy = proxy.texts("noProxy")?.into_iter().map(str::to_owned).collect();
        Ok(Self { http: server("http")?, https: server("https")?, no_proxy })
    }
}

impl ProxyServer {
    /// No error quotes the URL, which may hold a password.
    fn read(server: &Fields) -> Result<Self, Diagnostic> {
        server.allow_only(&["url", "credentialSecretRef"])?;
        let (path, fix) = (server.path("url"), "write it as http://HOST:PORT");
        let text = server.required_text("url", fix)?.trim();
        let url = Url::parse(text).ok().filter(|url| url.has_host() && text.contains("://"));
        let url = url.ok_or_else(|| invalid(format!("{path} is not a URL"), fix))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid(
                format!("{path} holds a user's name or password, which anyone who can list pods would see"),
                "put them in a Secret, under `username` and `password`, and name it in credentialSecretRef",
            ));
        }
        let secret = server.text("credentialSecretRef")?;
        if secret.is_some_and(|name| !is_object_name(name)) {
            return Err(not_a_name(server, "credentialSecretRef", "Secret"));
        }
        Ok(Self { url: text.to_owned(), secret: secret.map(str::to_owned) })
    }
}

impl CaBundle {
    pub(super) fn read(bundle: &Fields) -> Result<Self, Diagnostic> {
        bundle.allow_only(&["configMap", "key", "directory"])?;
        let config_map = bundle.required_text("configMap", "name the ConfigMap that holds the certificates")?;
        if !is_object_name(config_map) {
            return Err(not_a_name(bundle, "configMap", "ConfigMap"));
        }
        let key = bundle.text("key")?.unwrap_or("ca.crt");
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if key.trim_matches('.').is_empty() || !key.bytes().all(is_allowed) {
            return Err(invalid(
                format!("{} cannot be a ConfigMap's key", bundle.path("key")),
                "write one like ca.crt",
            ));
        }
        let directory = bundle.text("directory")?.unwrap_or("/usr/local/share/ca-certificates");
        if !directory.starts_with('/') {
            return Err(invalid(format!("{} is not an absolute path", bundle.path("directory")), "start it with /"));
        }
        let path = format!("{}/{key}", directory.trim_end_matches('/'));
        Ok(Self { config_map: config_map.to_owned(), key: key.to_owned(), path })
    }
}

fn not_a_name(fields: &Fields, key: &str, kind: &str) -> Diagnostic {
    invalid(
        format!("{} cannot be a {kind}'s name", fields.path(key)),
        format!("name a {kind} in the pool's namespace, in lower-case letters, digits, dots and hyphens"),
    )
}
