//! The `--credentials` directory: one folder per name, reread while we run.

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

const REREAD: Duration = Duration::from_secs(2);
/// A folder that is being replaced may be away for a moment. One that stays away has been withdrawn.
const READS_BEFORE_WITHDRAWN: u8 = 3;
const FILE_LIMIT: u64 = 1 << 20;

type Reading = BTreeMap<CredentialName, Result<Files, Diagnostic>>;

#[derive(Clone)]
pub struct Credentials {
    dir: Option<Arc<Path>>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    folders: BTreeMap<CredentialName, Folder>,
    webhook_secrets: Arc<[WebhookSecret]>,
}

struct Folder {
    /// The last good value, if there ever was one.
    credential: Result<Arc<Credential>, Diagnostic>,
    /// What is wrong with the files as they are now.
    flaw: Option<Diagnostic>,
    last_read: Result<Fingerprint, Diagnostic>,
    missed_reads: u8,
}

impl Credentials {
    /// A broken folder stops the start only if it is the sole one or `default`. Otherwise its pools report it.
    pub fn open(dir: &Path) -> Result<Self, Diagnostic> {
        let reading = read_dir(dir)?;
        if reading.is_empty() {
            let default = dir.join("default");
            return Err(unusable(
                format!("{} holds no credential folder", dir.display()),
                format!("put github_token, or github_app_id and github_app_private_key, in {}", default.display()),
            ));
        }
        let mut state = State::default();
        let broken = state.absorb(dir, reading);
        if let Some((_, diagnostic)) = broken.iter().find(|(name, _)| state.folders.len() == 1 || &**name == "default")
        {
            return Err(diagnostic.clone());
        }
        log_broken(&broken);
        Ok(Self { dir: Some(dir.into()), state: Arc::new(Mutex::new(state)) })
    }

    /// For a command that has read each credential's files from a Secret. A broken one fails when it is used.
    pub fn from_secrets(secrets: Vec<(CredentialName, BTreeMap<String, Vec<u8>>)>) -> Self {
        let read = |(name, contents): (CredentialName, BTreeMap<String, Vec<u8>>)| {
            let mut files = Files::default();
            contents.iter().for_each(|(file, content)| files.insert(file, content));
            (name, Ok(files))
        };
        let mut state = State::default();
        state.absorb(Path::new("--secret"), secrets.into_iter().map(read).collect());
        Self { dir: None, state: Arc::new(Mutex::new(state)) }
    }

    /// Rereads the directory for ever. A folder that goes bad keeps its last good value.
    pub async fn keep_fresh(&self) {
        let Some(dir) = &self.dir else { return std::future::pending().await };
        let mut logged = None;
        loop {
            tokio::time::sleep(REREAD).await;
            let path = dir.clone();
            let Ok(reading) = tokio::task::spawn_blocking(move || read_dir(&path)).await else { continue };
            let diagnostic = reading.map(|reading| log_broken(&lock(&self.state).absorb(dir, reading))).err();
            if let Some(diagnostic) = diagnostic.as_ref().filter(|_| diagnostic != logged) {
                warn!("keeping the credentials last read: {diagnostic}");
            }
            logged = diagnostic;
        }
    }

    pub fn webhook_secrets(&self) -> Arc<[WebhookSecret]> {
        lock(&self.state).webhook_secrets.clone()
    }

    /// Every folder, with what is wrong with its files. One that has a flaw may still serve its last good value.
    pub fn flaws(&self) -> Vec<(CredentialName, Option<Diagnostic>)> {
        lock(&self.state).folders.iter().map(|(name, folder)| (name.clone(), folder.flaw.clone())).collect()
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
        let fix = format!(
            "add the line {namespace} to the credential's file named namespaces, beside the others that use it"
        );
        Err(Diagnostic::new(Reason::InvalidPool, message, fix))
    }

    /// The credential whose `github_url` is closest to `scope`, and among equals `default`.
    pub fn name_for(&self, scope: &Scope) -> Result<CredentialName, Diagnostic> {
        let names: Vec<_> = lock(&self.state).folders.keys().cloned().collect();
        let closeness = |name: &CredentialName| {
            Some((self.covering(name, scope).ok()?.url.to_string().len(), &**name == "default"))
        };
        let closest = names.into_iter().filter_map(|name| Some((closeness(&name)?, name))).max();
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
        let Some(folder) = state.folders.get(name) else {
            let known: Vec<&str> = state.folders.keys().map(|name| &**name).collect();
            return Err(Diagnostic::new(
                Reason::InvalidPool,
                format!("there is no credential named \"{name}\""),
                format!(
                    "add that folder under --credentials, or set github.credentials to one of: {}",
                    known.join(", ")
                ),
            ));
        };
        folder.credential.clone()
    }
}

#[cfg(any(test, feature = "fakes"))]
impl Credentials {
    /// Credentials from memory, as `[(name, [(file, content)])]`.
    pub fn fixed(folders: &[(&str, &[(&str, &str)])]) -> Self {
        let credentials = Self { dir: None, state: Arc::default() };
        credentials.replace(folders);
        credentials
    }

    /// As if the directory now held exactly these folders.
    pub fn replace(&self, folders: &[(&str, &[(&str, &str)])]) {
        let read = |contents: &[(&str, &str)]| {
            let mut files = Files::default();
            contents.iter().for_each(|(name, content)| files.insert(name, content.as_bytes()));
            Ok(files)
        };
        let reading: Reading = folders.iter().map(|(name, contents)| ((*name).into(), read(contents))).collect();
        let mut state = lock(&self.state);
        state.folders.retain(|name, _| reading.contains_key(name));
        state.absorb(Path::new("credentials"), reading);
    }
}

impl State {
    /// Takes in what changed, and returns the folders that broke with this reading.
    fn absorb(&mut self, dir: &Path, reading: Reading) -> Vec<(CredentialName, Diagnostic)> {
        self.folders.retain(|name, folder| {
            folder.missed_reads = if reading.contains_key(name) { 0 } else { folder.missed_reads + 1 };
            if folder.missed_reads == READS_BEFORE_WITHDRAWN {
                warn!(credential = %name, "the credential's folder is gone, so it is no longer used");
            }
            folder.missed_reads < READS_BEFORE_WITHDRAWN
        });
        let mut broken = Vec::new();
        for (name, files) in reading {
            let last_read = files.as_ref().map(|files| files.fingerprint(&FILE_NAMES)).map_err(Diagnostic::clone);
            let known = self.folders.get(&name);
            if known.is_some_and(|folder| folder.last_read == last_read) {
                continue;
            }
            let path = dir.join(&*name).display().to_string();
            let mut credential = files.and_then(|files| Credential::parse(&path, &files)).map(Arc::new);
            let flaw = credential.as_ref().err().cloned();
            match &credential {
                Ok(_) if known.is_some() => info!(credential = %name, "the credential changed"),
                Ok(_) => {}
                Err(diagnostic) => {
                    broken.push((name.clone(), diagnostic.clone()));
                    credential = known.and_then(|folder| folder.credential.clone().ok()).map_or(credential, Ok);
                }
            }
            self.folders.insert(name, Folder { credential, flaw, last_read, missed_reads: 0 });
        }
        self.webhook_secrets = self.folders.iter().flat_map(|(name, folder)| folder.webhook_secrets(name)).collect();
        broken
    }
}

impl Folder {
    fn webhook_secrets(&self, name: &CredentialName) -> impl Iterator<Item = WebhookSecret> {
        let secrets = self.credential.iter().flat_map(|credential| &credential.webhook_secrets);
        secrets.map(|secret| WebhookSecret { credential: name.clone(), secret: secret.clone() })
    }
}

fn log_broken(broken: &[(CredentialName, Diagnostic)]) {
    for (name, diagnostic) in broken {
        warn!(credential = %name, "the credential is unusable, and keeps its last good value if it had one: {diagnostic}");
    }
}

fn read_dir(dir: &Path) -> Result<Reading, Diagnostic> {
    let list = || fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<PathBuf>>>();
    let paths = list().map_err(|error| {
        unusable(
            format!("cannot read the credentials directory {}: {error}", dir.display()),
            "point --credentials at a directory with one folder per credential, such as default/github_token",
        )
    })?;
    let folders = paths.iter().filter(|path| path.is_dir()).filter_map(|path| {
        // Kubernetes keeps a volume's versions in `..data` and its like.
        let name = path.file_name()?.to_str().filter(|name| !name.starts_with('.') && *name != "lost+found")?;
        Some((name.into(), read_folder(path)))
    });
    Ok(folders.collect())
}

pub(super) fn read_folder(folder: &Path) -> Result<Files, Diagnostic> {
    // Resolved once, so that all files come from one version of a folder that is swapped by its link.
    let resolved = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let mut files = Files::default();
    for name in FILE_NAMES {
        match read_file(&resolved.join(name)) {
            Ok(content) => files.insert(name, &content),
            // If the whole version was removed under us, an absent file says nothing.
            Err(error) if error.kind() == ErrorKind::NotFound && resolved.is_dir() => {}
            Err(error) => {
                let message = format!("cannot read {}: {error}", folder.join(name).display());
                return Err(unusable(message, "make it a file that Startline's user may read"));
            }
        }
    }
    Ok(files)
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > FILE_LIMIT {
        return Err(io::Error::other("it is not a regular file of at most 1 MiB"));
    }
    fs::read(path)
}
