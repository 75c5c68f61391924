//! Parses one credential from its directory's files, tolerating what editors and secret stores do to them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::model::{Diagnostic, GitHubUrl, Reason, text::decode};

const TOKEN: &str = "github_token";
pub const APP_ID: &str = "github_app_id";
pub const APP_KEY: &str = "github_app_private_key";
const INSTALLATION: &str = "github_app_installation_id";
pub const URL: &str = "github_url";
pub const WEBHOOK_SECRET: &str = "webhook_secret";
const NAMESPACES: &str = "namespaces";
pub const FILE_NAMES: [&str; 7] = [TOKEN, APP_ID, APP_KEY, INSTALLATION, URL, WEBHOOK_SECRET, NAMESPACES];

/// The contents of a credential's files, by file name.
pub struct Files(BTreeMap<String, SecretString>);

/// A hash of some of a credential's files, to detect changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(pub(super) [u8; 32]);

impl Files {
    pub fn new(contents: impl IntoIterator<Item = (impl Into<String>, impl AsRef<[u8]>)>) -> Self {
        Self(
            contents.into_iter().map(|(name, content)| (name.into(), decode(content.as_ref()).trim().into())).collect(),
        )
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(ExposeSecret::expose_secret)
    }

    /// Treats an empty file as absent, because templates often leave unused keys empty.
    pub fn non_empty(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|text| !text.is_empty())
    }

    /// A secret is rotated by joining two files, and on Windows each of them may start with a byte order mark.
    fn lines(&self, name: &str) -> Option<impl Iterator<Item = &str>> {
        Some(self.get(name)?.split(['\n', '\r', '\u{feff}']).map(str::trim).filter(|line| !line.is_empty()))
    }

    pub fn fingerprint(&self, names: &[&str]) -> Fingerprint {
        let mut hash = Sha256::new();
        for (name, text) in names.iter().filter_map(|name| Some((name, self.get(name)?))) {
            hash.update(name);
            hash.update(Sha256::digest(text));
        }
        Fingerprint(hash.finalize().into())
    }
}

pub struct Credential {
    pub identity: Identity,
    /// Covers only the identity's files, so that changing the webhook secret does not discard cached tokens.
    pub fingerprint: Fingerprint,
    pub url: GitHubUrl,
    pub webhook_secrets: Vec<SecretString>,
    pub namespaces: Option<BTreeSet<String>>,
}

pub enum Identity {
    Token(SecretString),
    App(App),
}

pub struct App {
    id: String,
    key: EncodingKey,
    pub installation: Option<u64>,
}

impl Credential {
    /// `dir` is only for messages. They never quote a file, because a secret may have been put in the wrong one.
    pub fn parse(dir: &str, files: &Files) -> Result<Self, Diagnostic> {
        let url = files.get(URL).unwrap_or("https://github.com").parse().map_err(|_| {
            unusable(
                format!("{dir}/{URL} does not contain the address of a GitHub host, organisation or repository"),
                "write one such as https://github.com/acme, or remove the file to allow all of github.com",
            )
        })?;
        Ok(Self {
            identity: Identity::parse(dir, files)?,
            fingerprint: files.fingerprint(&[TOKEN, APP_ID, APP_KEY, INSTALLATION]),
            url,
            webhook_secrets: files.lines(WEBHOOK_SECRET).into_iter().flatten().map(SecretString::from).collect(),
            namespaces: files.lines(NAMESPACES).map(|lines| lines.map(str::to_ascii_lowercase).collect()),
        })
    }
}

impl Identity {
    fn parse(dir: &str, files: &Files) -> Result<Self, Diagnostic> {
        let missing = |file, fix| Err(unusable(format!("{dir}/{file} is missing or empty"), fix));
        match (files.non_empty(TOKEN), files.non_empty(APP_ID), files.non_empty(APP_KEY)) {
            (Some(_), Some(_), Some(_)) => Err(unusable(
                format!("{dir} contains both a token and a GitHub App"),
                format!("remove either {TOKEN}, or {APP_ID} and {APP_KEY}"),
            )),
            (Some(token), ..) if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Self::Token(token.into())),
            (Some(_), ..) => Err(unusable(
                format!("{dir}/{TOKEN} contains spaces, several lines or other characters that no token has"),
                "put the token alone in the file",
            )),
            (None, Some(id), Some(key)) => App::parse(dir, id, key, files.non_empty(INSTALLATION)).map(Self::App),
            (None, Some(_), None) => missing(APP_KEY, "put the App's private key in it, as GitHub gave it"),
            (None, None, Some(_)) => missing(APP_ID, "put the App ID from the App's settings page in it"),
            (None, None, None) => Err(unusable(
                format!("{dir} contains no token and no GitHub App"),
                format!("put a token in the file {TOKEN} there, or an App in {APP_ID} and {APP_KEY}"),
            )),
        }
    }
}

impl App {
    pub fn parse(dir: &str, id: &str, key: &str, installation: Option<&str>) -> Result<Self, Diagnostic> {
        let number = |text: &str| text.parse::<u64>().ok().filter(|number| *number > 0);
        let is_client_id = id.starts_with("Iv") && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
        if number(id).is_none() && !is_client_id {
            return Err(unusable(
                format!("{dir}/{APP_ID} contains neither an App ID nor a client ID"),
                "copy the App ID, a number, from the App's settings page",
            ));
        }
        let bad_installation = || {
            unusable(
                format!("{dir}/{INSTALLATION} does not contain a number"),
                "copy the number that ends the installation's URL, or remove the file to have it looked up",
            )
        };
        let installation = installation.map(|text| number(text).ok_or_else(bad_installation)).transpose()?;
        // Some secret stores write line breaks as `\n`. Blank lines are dropped, because in PEM one ends the headers.
        let key = key.replace("\\r", "\n").replace("\\n", "\n");
        let lines: Vec<&str> = key.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        // A damaged key can still parse, so sign something to test it.
        EncodingKey::from_rsa_pem(lines.join("\n").as_bytes())
            .ok()
            .map(|key| Self { id: id.to_owned(), key, installation })
            .filter(|app| app.jwt(Timestamp::UNIX_EPOCH).is_ok())
            .ok_or_else(|| {
                unusable(
                    format!("{dir}/{APP_KEY} is not a readable RSA private key"),
                    "use the whole .pem file from the App's settings page, PKCS#1 or PKCS#8, with no passphrase",
                )
            })
    }

    pub fn jwt(&self, wall: Timestamp) -> Result<SecretString, Diagnostic> {
        // GitHub allows a JWT ten minutes. Both `iat` and `exp` leave a margin for clock skew.
        let issued = wall.as_second() - 60;
        let claims = json!({"iss": self.id, "iat": issued, "exp": issued + 9 * 60});
        jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &self.key)
            .map(SecretString::from)
            .map_err(|_| unusable("the App's private key cannot sign", format!("put a new key in {APP_KEY}")))
    }
}

pub fn unusable(message: impl AsRef<str>, fix: impl AsRef<str>) -> Diagnostic {
    Diagnostic::new(Reason::CredentialsRejected, message, fix)
}
