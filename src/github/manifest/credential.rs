//! An App's credential, from GitHub's answer to the files that `serve` reads, and back.

use std::{collections::BTreeMap, path::Path};

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use crate::{
    github::{
        credential::{APP_ID, APP_KEY, App, Files, URL, WEBHOOK_SECRET},
        credentials::read_folder,
        json::Object,
    },
    model::{Diagnostic, GitHubUrl},
};

#[derive(Clone)]
pub struct AppCredential {
    pub id: String,
    /// The account that it is confined to.
    pub account: GitHubUrl,
    key: SecretString,
    webhook_secret: Option<SecretString>,
}

impl AppCredential {
    /// Asks no more of the answer than it must, since there will be no second one.
    pub fn from_answer(answer: &str, account: &GitHubUrl) -> Option<Self> {
        let answer = Object::parse(answer)?;
        Some(Self {
            id: answer.id("id").map(|id| id.to_string()).or_else(|| Some(answer.text("client_id")?.to_string()))?,
            account: account.clone(),
            key: answer.string("pem")?.into(),
            webhook_secret: answer.string("webhook_secret").map(Into::into),
        })
    }

    /// `None` if the folder holds something else.
    pub fn from_folder(folder: &Path) -> Result<Option<Self>, Diagnostic> {
        Ok(Self::read(&read_folder(folder)?))
    }

    pub fn from_files(contents: &BTreeMap<String, Vec<u8>>) -> Option<Self> {
        let mut files = Files::default();
        contents.iter().for_each(|(name, content)| files.insert(name, content));
        Self::read(&files)
    }

    fn read(files: &Files) -> Option<Self> {
        Some(Self {
            id: files.filled(APP_ID)?.into(),
            account: files.filled(URL)?.parse().ok()?,
            key: files.filled(APP_KEY)?.into(),
            webhook_secret: files.filled(WEBHOOK_SECRET).map(Into::into),
        })
    }

    /// The installation's id is left to be looked up, so these are written once and outlast a second installation.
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
