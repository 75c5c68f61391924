//! One credential: the files of one folder, read as people save them.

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

/// The text of a folder's files, by name.
#[derive(Default)]
pub struct Files(BTreeMap<String, SecretString>);

/// Changes when the files behind it do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl Files {
    pub fn insert(&mut self, name: &str, content: &[u8]) {
        self.0.insert(name.to_owned(), decode(content).trim().into());
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(ExposeSecret::expose_secret)
    }

    /// Templates often leave the keys that they do not use empty.
    pub fn filled(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|text| !text.is_empty())
    }

    fn lines(&self, name: &str) -> Option<impl Iterator<Item = &str>> {
        let lines = self.get(name)?.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim());
        Some(lines.filter(|line| !line.is_empty()))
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
    /// Of the identity alone, so that a new webhook secret costs no token.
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
    /// `folder` is for messages, which quote no file: a secret may have been put in the wrong one.
    pub fn parse(folder: &str, files: &Files) -> Result<Self, Diagnostic> {
        let url = files.get(URL).unwrap_or("https://github.com").parse().map_err(|_| {
            unusable(
                format!("{folder}/{URL} does not hold the address of a GitHub host, organisation or repository"),
                "write one such as https://github.com/acme, or remove the file to allow all of github.com",
            )
        })?;
        Ok(Self {
            identity: Identity::parse(folder, files)?,
            fingerprint: files.fingerprint(&[TOKEN, APP_ID, APP_KEY, INSTALLATION]),
            url,
            webhook_secrets: files.lines(WEBHOOK_SECRET).into_iter().flatten().map(SecretString::from).collect(),
            namespaces: files.lines(NAMESPACES).map(|lines| lines.map(str::to_ascii_lowercase).collect()),
        })
    }
}

impl Identity {
    fn parse(folder: &str, files: &Files) -> Result<Self, Diagnostic> {
        let lacks = |file, fix| Err(unusable(format!("{folder}/{file} is missing or empty"), fix));
        match (files.filled(TOKEN), files.filled(APP_ID), files.filled(APP_KEY)) {
            (Some(_), Some(_), Some(_)) => Err(unusable(
                format!("{folder} holds both a token and a GitHub App"),
                format!("remove either {TOKEN}, or {APP_ID} and {APP_KEY}"),
            )),
            (Some(token), ..) if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Self::Token(token.into())),
            (Some(_), ..) => Err(unusable(
                format!("{folder}/{TOKEN} holds spaces, several lines or other characters that no token has"),
                "put the token alone in the file",
            )),
            (None, Some(id), Some(key)) => App::parse(folder, id, key, files.filled(INSTALLATION)).map(Self::App),
            (None, Some(_), None) => lacks(APP_KEY, "put the App's private key in it, as GitHub gave it"),
            (None, None, Some(_)) => lacks(APP_ID, "put the App ID from the App's settings page in it"),
            (None, None, None) => Err(unusable(
                format!("{folder} holds no token and no GitHub App"),
                format!("put a token in the file {TOKEN} there, or an App in {APP_ID} and {APP_KEY}"),
            )),
        }
    }
}

impl App {
    pub fn parse(folder: &str, id: &str, key: &str, installation: Option<&str>) -> Result<Self, Diagnostic> {
        let number = |text: &str| text.parse::<u64>().ok().filter(|number| *number > 0);
        let is_client_id = id.starts_with("Iv") && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
        if number(id).is_none() && !is_client_id {
            return Err(unusable(
                format!("{folder}/{APP_ID} holds neither an App ID nor a client ID"),
                "copy the App ID, a number, from the App's settings page",
            ));
        }
        let bad_installation = || {
            unusable(
                format!("{folder}/{INSTALLATION} does not hold a number"),
                "copy the number that ends the installation's URL, or remove the file to have it looked up",
            )
        };
        let installation = installation.map(|text| number(text).ok_or_else(bad_installation)).transpose()?;
        // Some vaults store line breaks as `\n`, and PEM would take a blank line for the end of its headers.
        let key = key.replace("\\r", "\n").replace("\\n", "\n");
        let lines: Vec<&str> = key.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        // Only signing shows whether the key is whole.
        EncodingKey::from_rsa_pem(lines.join("\n").as_bytes())
            .ok()
            .map(|key| Self { id: id.to_owned(), key, installation })
            .filter(|app| app.jwt(Timestamp::UNIX_EPOCH).is_ok())
            .ok_or_else(|| {
                unusable(
                    format!("{folder}/{APP_KEY} is not a readable RSA private key"),
                    "use the whole .pem file from the App's settings page, PKCS#1 or PKCS#8, with no passphrase",
                )
            })
    }

    pub fn jwt(&self, wall: Timestamp) -> Result<SecretString, Diagnostic> {
        // Both ends leave room for a clock that differs from GitHub's, which allows ten minutes.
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
