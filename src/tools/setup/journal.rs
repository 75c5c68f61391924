//! Saves progress so that an interrupted setup can resume. There is one journal per GitHub account, whatever the
//! destination, so a key that one destination rejects can be stored in another.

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

/// GitHub's response is about 4 KiB.
const RESERVED_RESPONSE_BYTES: usize = 32 << 10;

pub struct Journal {
    dir: PathBuf,
    account: GitHubUrl,
    _lock: File,
}

/// Saved so that a browser tab which an earlier run sent to GitHub can return to this run.
#[derive(Clone, Serialize, Deserialize)]
pub struct BrowserSession {
    pub state: String,
    pub port: u16,
    pub code: Option<Code>,
}

impl Journal {
    /// `home` is the user's XDG state directory.
    pub fn open(home: &Path, account: &GitHubUrl) -> Result<Self, Diagnostic> {
        let address = account.to_string();
        let name = address.split_once("://").map_or(&*address, |(_, rest)| rest).replace(['/', ':'], "_");
        let dir = home.join("startline/setup").join(name);
        let lock = private::create_dir(&dir).and_then(|()| private::open(&dir.join("lock")));
        let lock = lock.map_err(|error| journal_error(&dir, &error))?;
        // Other lock errors are ignored, because some file systems have no locks.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(diagnostic(format!("another setup for {account} is running"), "finish that one, or stop it"));
        }
        Ok(Self { dir, account: account.clone(), _lock: lock })
    }

    /// An unreadable session counts as missing. It holds no key, so starting a new one is safe.
    pub fn session(&self) -> Option<BrowserSession> {
        serde_json::from_slice(&fs::read(self.dir.join("visit.json")).ok()?).ok()
    }

    pub fn save_session(&self, session: &BrowserSession) -> Result<(), Diagnostic> {
        let (temporary, path) = (self.dir.join("visit.new"), self.dir.join("visit.json"));
        let replace = || {
            private::ignore_not_found(fs::remove_file(&temporary))?;
            private::write(&temporary, &serde_json::to_vec(session)?)?;
            private::rename(&temporary, &path)
        };
        replace().map_err(|error| journal_error(&self.dir, &error))
    }

    pub fn response_path(&self) -> PathBuf {
        self.dir.join("answer.json")
    }

    /// Fills the response file with spaces, so that a full disk is detected before GitHub issues the key.
    pub fn reserve_space(&self) -> Result<(), Diagnostic> {
        private::write(&self.response_path(), &[b' '; RESERVED_RESPONSE_BYTES])
            .map_err(|error| journal_error(&self.dir, &error))
    }

    pub fn save_response(&self, response: &SecretString) -> Result<(), Diagnostic> {
        let write = |()| private::write(&self.response_path(), response.expose_secret().as_bytes());
        private::create_dir(&self.dir).and_then(write).map_err(|error| journal_error(&self.dir, &error))
    }

    /// A key that GitHub has issued, and that may not have reached a destination.
    pub fn issued_key(&self) -> Result<Option<AppCredential>, Diagnostic> {
        let path = self.response_path();
        let response = private::ignore_not_found(fs::read(&path)).map_err(|error| journal_error(&self.dir, &error))?;
        let response = decode(response.as_deref().unwrap_or_default());
        match AppCredential::from_response(&response, &self.account) {
            None if has_key(&response) => Err(diagnostic(
                format!("{} holds GitHub's response, which has a key but cannot be parsed", path.display()),
                "take the key from it by hand, or delete the App at GitHub; then remove that file",
            )),
            credential => Ok(credential),
        }
    }

    /// Call once the destination has the key. The code is removed first, or the next run would report the key as lost.
    pub fn forget_key(&self) -> Result<(), Diagnostic> {
        if let Some(session) = self.session().filter(|session| session.code.is_some()) {
            self.save_session(&BrowserSession { code: None, ..session })?;
        }
        let removed = private::ignore_not_found(fs::remove_file(self.response_path()));
        removed.map(drop).map_err(|error| journal_error(&self.dir, &error))
    }

    /// Errors are ignored, because the remaining files are harmless.
    pub fn remove(&self) {
        fs::remove_dir_all(&self.dir).ok();
    }
}

/// Works even on a response that cannot be parsed.
pub fn has_key(response: &str) -> bool {
    response.contains("PRIVATE KEY")
}

fn journal_error(dir: &Path, error: &io::Error) -> Diagnostic {
    diagnostic(
        format!("cannot save setup's progress in {}: {error}", dir.display()),
        "make that directory writable and private, or set XDG_STATE_HOME to one that is",
    )
}
