//! Converts an App's credential from GitHub's response to the files that `serve` reads, and reads those files back.

use std::{collections::BTreeMap, path::Path};

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use crate::{
    github::{
        credential::{APP_ID, APP_KEY, App, Files, URL, WEBHOOK_SECRET},
        credentials::read_credential_dir,
        json::Object,
    },
    model::{Diagnostic, GitHubUrl},
};

#[derive(Clone)]
pub struct AppCredential {
    pub id: String,
    /// The GitHub account that the credential is restricted to.
    pub account: GitHubUrl,
    key: SecretString,
    webhook_secret: Option<SecretString>,
}

impl AppCredential {
    /// Requires as few fields as possible, because GitHub sends this response only once.
    pub fn from_response(response: &str, account: &GitHubUrl) -> Option<Self> {
        let response = Object::parse(response)?;
        Some(Self {
            id: response.id("id").map(|id| id.to_string()).or_else(|| Some(response.text("client_id")?.to_string()))?,
            account: account.clone(),
            key: response.string("pem")?.into(),
            webhook_secret: response.string("webhook_secret").map(Into::into),
        })
    }

    /// `None` if the directory contains something other than an App's credential.
    pub fn from_dir(dir: &Path) -> Result<Option<Self>, Diagnostic> {
        Ok(Self::read(&read_credential_dir(dir)?))
    }

    pub fn from_files(contents: &BTreeMap<String, Vec<u8>>) -> Option<Self> {
        Self::read(&Files::new(contents))
    }

    fn read(files: &Files) -> Option<Self> {
        Some(Self {
            id: files.non_empty(APP_ID)?.into(),
            account: files.non_empty(URL)?.parse().ok()?,
            key: files.non_empty(APP_KEY)?.into(),
            webhook_secret: files.non_empty(WEBHOOK_SECRET).map(Into::into),
        })
    }

    /// Omits the installation id, which is looked up at run time, so that the files stay valid after a reinstall.
    pub fn files(&self) -> Vec<(&'static str, SecretString)> {
        let always =
            [(APP_ID, self.id.clone().into()), (APP_KEY, self.key.clone()), (URL, self.account.to_string().into())];
        always.into_iter().chain(self.webhook_secret.clone().map(|secret| (WEBHOOK_SECRET, secret))).collect()
    }

    pub fn has_key_of(&self, other: &Self) -> bool {
        self.id == other.id && self.key.expose_secret().trim() == other.key.expose_secret().trim()
    }

    pub fn has_webhook_secret(&self) -> bool {
        self.webhook_secret.is_some()
    }

    pub(super) fn jwt(&self) -> Result<SecretString, Diagnostic> {
        App::parse("the credential", &self.id, self.key.expose_secret(), None)?.jwt(Timestamp::now())
    }
}
