//! What an interrupted setup leaves for the next. There is one for each account, whatever the destination,
//! so a key that one destination refuses can go to another.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::{diagnostic, private};
use crate::{
    github::manifest::{AppCredential, Code},
    model::{Diagnostic, GitHubUrl, text::decode},
};

/// GitHub's answer is about 4 KiB.
const ROOM_FOR_ANSWER: usize = 32 << 10;

pub struct Journal {
    folder: PathBuf,
    account: GitHubUrl,
    _lock: File,
}

/// Kept so that a tab which an earlier run sent to GitHub finds its way back to this one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Visit {
    pub state: String,
    pub port: u16,
    pub code: Option<Code>,
}

impl Journal {
    /// `home` is the user's folder for programs' state.
    pub fn open(home: &Path, account: &GitHubUrl) -> Result<Self, Diagnostic> {
        let address = account.to_string();
        let name = address.split_once("://").map_or(&*address, |(_, rest)| rest).replace(['/', ':'], "_");
        let folder = home.join("startline/setup").join(name);
        let lock = private::create_folder(&folder).and_then(|()| private::open(&folder.join("lock")));
        let lock = lock.map_err(|error| unusable(&folder, &error))?;
        // A file system that has no locks is no reason to stop.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(diagnostic(format!("another setup for {account} is running"), "finish that one, or stop it"));
        }
        Ok(Self { folder, account: account.clone(), _lock: lock })
    }

    /// One that cannot be read is begun again: it holds no key.
    pub fn visit(&self) -> Option<Visit> {
        serde_json::from_slice(&fs::read(self.folder.join("visit.json")).ok()?).ok()
    }

    pub fn note(&self, visit: &Visit) -> Result<(), Diagnostic> {
        let (draft, path) = (self.folder.join("visit.new"), self.folder.join("visit.json"));
        let replace = || {
            private::unless_absent(fs::remove_file(&draft))?;
            private::write(&draft, &serde_json::to_vec(visit)?)?;
            private::rename(&draft, &path)
        };
        replace().map_err(|error| unusable(&self.folder, &error))
    }

    pub fn answer_path(&self) -> PathBuf {
        self.folder.join("answer.json")
    }

    /// Fills the answer's file with blanks, so that a disk which is full is found before there is a key.
    pub fn make_room(&self) -> Result<(), Diagnostic> {
        private::write(&self.answer_path(), &[b' '; ROOM_FOR_ANSWER]).map_err(|error| unusable(&self.folder, &error))
    }

    pub fn keep(&self, answer: &SecretString) -> Result<(), Diagnostic> {
        let write = |()| private::write(&self.answer_path(), answer.expose_secret().as_bytes());
        private::create_folder(&self.folder).and_then(write).map_err(|error| unusable(&self.folder, &error))
    }

    /// A key that GitHub has issued, and that may not have reached a destination.
    pub fn issued(&self) -> Result<Option<AppCredential>, Diagnostic> {
        let path = self.answer_path();
        let answer = private::unless_absent(fs::read(&path)).map_err(|error| unusable(&self.folder, &error))?;
        let answer = decode(answer.as_deref().unwrap_or_default());
        match AppCredential::from_answer(&answer, &self.account) {
            None if has_key(&answer) => Err(diagnostic(
                format!("{} holds GitHub's answer, which has a key but cannot be read", path.display()),
                "take the key from it by hand, or delete the App at GitHub; then remove that file",
            )),
            credential => Ok(credential),
        }
    }

    /// For when the destination holds the key. The code goes first, or the next run would think the key lost.
    pub fn forget_key(&self) -> Result<(), Diagnostic> {
        if let Some(visit) = self.visit().filter(|visit| visit.code.is_some()) {
            self.note(&Visit { code: None, ..visit })?;
        }
        let removed = private::unless_absent(fs::remove_file(self.answer_path()));
        removed.map(drop).map_err(|error| unusable(&self.folder, &error))
    }

    /// What stays if this fails is harmless.
    pub fn close(&self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

/// Even if it cannot be parsed.
pub fn has_key(answer: &str) -> bool {
    answer.contains("PRIVATE KEY")
}

fn unusable(folder: &Path, error: &io::Error) -> Diagnostic {
    diagnostic(
        format!("cannot keep setup's progress in {}: {error}", folder.display()),
        "make that folder writable and private, or set XDG_STATE_HOME to one that is",
    )
}
