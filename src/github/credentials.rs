//! The `--credentials` directory: one subdirectory per credential, reloaded while Startline runs.
//!
//! Nothing can be added to a read-only volume, such as a CSI driver's. So `.defaults/NAME` may hold files that the
//! credential `NAME` lacks, and `.overrides/NAME` files that replace its own.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use tracing::{info, warn};

use super::{
    credential::{Credential, FILE_NAMES, Files, Fingerprint, unusable},
    lock,
};
use crate::model::{CredentialName, Diagnostic, Reason, Scope, WebhookSecret};

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
/// A directory can be missing for a moment while it is replaced, so it counts as removed only after this many reads.
const MISSED_READ_LIMIT: u8 = 3;
const FILE_LIMIT: u64 = 1 << 20;

type Scan = BTreeMap<CredentialName, Result<Files, Diagnostic>>;

#[derive(Clone)]
pub struct Credentials {
    dir: Option<Arc<Path>>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<CredentialName, Entry>,
    webhook_secrets: Arc<[WebhookSecret]>,
}

struct Entry {
    /// The last valid value, or the error if there never was one.
    credential: Result<Arc<Credential>, Diagnostic>,
    /// What is wrong with the files as they are now.
    problem: Option<Diagnostic>,
    last_read: Result<Fingerprint, Diagnostic>,
    missed_reads: u8,
}

impl Credentials {
    /// An invalid credential fails start-up only if it is the only one or `default`. Otherwise its pools report it.
    pub fn open(dir: &Path) -> Result<Self, Diagnostic> {
        let scan = read_dir(dir)?;
        if scan.is_empty() {
            let default = dir.join("default");
            return Err(unusable(
                format!("{} contains no credential directory", dir.display()),
                format!("put github_token, or github_app_id and github_app_private_key, in {}", default.display()),
            ));
        }
        let mut state = State::default();
        let invalid = state.apply(dir, scan);
        if let Some((_, diagnostic)) = invalid.iter().find(|(name, _)| state.entries.len() == 1 || &**name == "default")
        {
            return Err(diagnostic.clone());
        }
        log_invalid(&invalid);
        Ok(Self { dir: Some(dir.into()), state: Arc::new(Mutex::new(state)) })
    }

    /// For a command that has read each credential's files from a Secret. An invalid one fails when it is used.
    pub fn from_secrets(secrets: Vec<(CredentialName, BTreeMap<String, Vec<u8>>)>) -> Self {
        let scan = secrets.into_iter().map(|(name, contents)| (name, Ok(Files::new(contents)))).collect();
        let mut state = State::default();
        state.apply(Path::new("--secret"), scan);
        Self { dir: None, state: Arc::new(Mutex::new(state)) }
    }

    /// Reloads the directory periodically, and never returns. A credential that turns invalid keeps its last value.
    pub async fn run_reloader(&self) {
        let Some(dir) = &self.dir else { return std::future::pending().await };
        let mut logged = None;
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let path = dir.clone();
            let Ok(scan) = tokio::task::spawn_blocking(move || read_dir(&path)).await else { continue };
            let diagnostic = scan.map(|scan| log_invalid(&lock(&self.state).apply(dir, scan))).err();
            if let Some(diagnostic) = diagnostic.as_ref().filter(|_| diagnostic != logged) {
                warn!("keeping the credentials last read: {diagnostic}");
            }
            logged = diagnostic;
        }
    }

    pub fn webhook_secrets(&self) -> Arc<[WebhookSecret]> {
        lock(&self.state).webhook_secrets.clone()
    }

    /// A key that only a process with every one of these credentials can work out. `None` if there is none.
    pub fn replica_key(&self) -> Option<Vec<u8>> {
        let usable = self.diagnostics().into_iter().filter_map(|(name, _)| self.named(&name).ok());
        Some(Vec::from_iter(usable.flat_map(|credential| credential.fingerprint.0))).filter(|key| !key.is_empty())
    }

    /// Every credential, with any problem in its files. One with a problem may still be using its last valid value.
    pub fn diagnostics(&self) -> Vec<(CredentialName, Option<Diagnostic>)> {
        lock(&self.state).entries.iter().map(|(name, entry)| (name.clone(), entry.problem.clone())).collect()
    }

    /// Whether a pool in `namespace` may use this credential for `scope`.
    pub fn permit(
        &self,
        name: &CredentialName,
        scope: &Scope,
        namespace: &str,
        several_namespaces: bool,
    ) -> Result<(), Diagnostic> {
        let message = match &self.covering(name, scope)?.namespaces {
            Some(allowed) if allowed.contains(namespace) => return Ok(()),
            None if !several_namespaces => return Ok(()),
            Some(_) => format!("the credential \"{name}\" does not allow the namespace {namespace}"),
            None => format!("several namespaces are watched, and the credential \"{name}\" has no namespaces file"),
        };
        let fix = format!("add the line {namespace} to the credential's namespaces file, with any others that use it");
        Err(Diagnostic::new(Reason::InvalidPool, message, fix))
    }

    /// The credential with the most specific `github_url` that covers `scope`. In a tie, `default` wins.
    pub fn name_for(&self, scope: &Scope) -> Result<CredentialName, Diagnostic> {
        let names: Vec<_> = lock(&self.state).entries.keys().cloned().collect();
        let specificity = |name: &CredentialName| {
            Some((self.covering(name, scope).ok()?.url.to_string().len(), &**name == "default"))
        };
        let closest = names.into_iter().filter_map(|name| Some((specificity(&name)?, name))).max();
        closest.map(|(_, name)| name).ok_or_else(|| {
            unusable(format!("no credential is for {scope}"), "correct the URL, or a credential's github_url file")
        })
    }

    /// The credential as it is now, provided that its `github_url` covers `scope`.
    pub(super) fn covering(&self, name: &CredentialName, scope: &Scope) -> Result<Arc<Credential>, Diagnostic> {
        let credential = self.named(name)?;
        if !credential.url.covers(scope.url()) {
            return Err(Diagnostic::new(
                Reason::InvalidPool,
                format!("the credential \"{name}\" is for {}, which does not include {scope}", credential.url),
                "correct github.url, choose another credential, or change the credential's github_url file",
            ));
        }
        Ok(credential)
    }

    pub(super) fn named(&self, name: &CredentialName) -> Result<Arc<Credential>, Diagnostic> {
        let state = lock(&self.state);
        let Some(entry) = state.entries.get(name) else {
            let known: Vec<&str> = state.entries.keys().map(|name| &**name).collect();
            return Err(Diagnostic::new(
                Reason::InvalidPool,
                format!("there is no credential named \"{name}\""),
                format!(
                    "add its directory to --credentials, or set github.credentials to one of: {}",
                    known.join(", ")
                ),
            ));
        };
        entry.credential.clone()
    }
}

#[cfg(any(test, feature = "fakes"))]
impl Credentials {
    /// Credentials from memory, as `[(name, [(file, content)])]`.
    pub fn fixed(entries: &[(&str, &[(&str, &str)])]) -> Self {
        let credentials = Self { dir: None, state: Arc::default() };
        credentials.replace(entries);
        credentials
    }

    /// Behaves as if the directory now contained exactly these credentials.
    pub fn replace(&self, entries: &[(&str, &[(&str, &str)])]) {
        let read = |contents: &[(&str, &str)]| Ok(Files::new(contents.iter().copied()));
        let scan: Scan = entries.iter().map(|(name, contents)| ((*name).into(), read(contents))).collect();
        let mut state = lock(&self.state);
        state.entries.retain(|name, _| scan.contains_key(name));
        state.apply(Path::new("credentials"), scan);
    }
}

impl State {
    /// Applies what changed, and returns the credentials whose changed files are invalid.
    fn apply(&mut self, dir: &Path, scan: Scan) -> Vec<(CredentialName, Diagnostic)> {
        self.entries.retain(|name, entry| {
            entry.missed_reads = if scan.contains_key(name) { 0 } else { entry.missed_reads + 1 };
            if entry.missed_reads == MISSED_READ_LIMIT {
                warn!(credential = %name, "the credential's directory is gone, so it is no longer used");
            }
            entry.missed_reads < MISSED_READ_LIMIT
        });
        let mut invalid = Vec::new();
        for (name, files) in scan {
            let last_read = files.as_ref().map(|files| files.fingerprint(&FILE_NAMES)).map_err(Diagnostic::clone);
            let known = self.entries.get(&name);
            if known.is_some_and(|entry| entry.last_read == last_read) {
                continue;
            }
            let path = dir.join(&*name).display().to_string();
            let mut credential = files.and_then(|files| Credential::parse(&path, &files)).map(Arc::new);
            let problem = credential.as_ref().err().cloned();
            match &credential {
                Ok(_) if known.is_some() => info!(credential = %name, "the credential changed"),
                Ok(_) => {}
                Err(diagnostic) => {
                    invalid.push((name.clone(), diagnostic.clone()));
                    credential = known.and_then(|entry| entry.credential.clone().ok()).map_or(credential, Ok);
                }
            }
            self.entries.insert(name, Entry { credential, problem, last_read, missed_reads: 0 });
        }
        self.webhook_secrets = self.entries.iter().flat_map(|(name, entry)| entry.webhook_secrets(name)).collect();
        invalid
    }
}

impl Entry {
    fn webhook_secrets(&self, name: &CredentialName) -> impl Iterator<Item = WebhookSecret> {
        let secrets = self.credential.iter().flat_map(|credential| &credential.webhook_secrets);
        secrets.map(|secret| WebhookSecret { credential: name.clone(), secret: secret.clone() })
    }
}

fn log_invalid(invalid: &[(CredentialName, Diagnostic)]) {
    for (name, diagnostic) in invalid {
        warn!(credential = %name, "the credential is unusable, and keeps its last valid value, if any: {diagnostic}");
    }
}

fn read_dir(dir: &Path) -> Result<Scan, Diagnostic> {
    let list = || fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<PathBuf>>>();
    let paths = list().map_err(|error| {
        unusable(
            format!("cannot read the credentials directory {}: {error}", dir.display()),
            "point --credentials at a directory with one subdirectory per credential, such as default/github_token",
        )
    })?;
    let dirs = paths.iter().filter(|path| path.is_dir()).filter_map(|path| {
        // Kubernetes keeps a mounted volume's versions in hidden directories such as `..data`.
        let name = path.file_name()?.to_str().filter(|name| !name.starts_with('.') && *name != "lost+found")?;
        Some((name.into(), read_layers(dir, name)))
    });
    Ok(dirs.collect())
}

fn read_layers(dir: &Path, name: &str) -> Result<Files, Diagnostic> {
    // Any error but a missing layer is reported, since passing over an override would lift its restriction.
    let optional = |layer: &str| match dir.join(layer).join(name) {
        path if matches!(path.try_exists(), Ok(false)) => Ok(Vec::new()),
        path => read_files(&path),
    };
    // Of two files with one name, the later counts.
    let layers = [optional(".defaults")?, read_files(&dir.join(name))?, optional(".overrides")?];
    Ok(Files::new(layers.into_iter().flatten()))
}

pub(super) fn read_credential_dir(dir: &Path) -> Result<Files, Diagnostic> {
    read_files(dir).map(Files::new)
}

fn read_files(dir: &Path) -> Result<Vec<(&'static str, Vec<u8>)>, Diagnostic> {
    // Resolve symlinks once, so that all files come from the same version even if the link is swapped meanwhile.
    let resolved = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
    let mut contents = Vec::new();
    for name in FILE_NAMES {
        match read_file(&resolved.join(name)) {
            Ok(content) => contents.push((name, content)),
            // A file counts as absent only if its directory still exists. Otherwise this version was just removed.
            Err(error) if error.kind() == ErrorKind::NotFound && resolved.is_dir() => {}
            Err(error) => {
                let message = format!("cannot read {}: {error}", dir.join(name).display());
                return Err(unusable(message, "make it a file that Startline's user may read"));
            }
        }
    }
    Ok(contents)
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > FILE_LIMIT {
        return Err(io::Error::other("it is not a regular file of at most 1 MiB"));
    }
    fs::read(path)
}
