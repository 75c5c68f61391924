//! Where the credential is stored: a directory or a Secret. Each is written once, atomically, and never overwritten.

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use secrecy::{ExposeSecret, SecretString};

use super::{diagnostic, private, progress};
use crate::{
    cluster::{self, Cluster},
    github::manifest::AppCredential,
    model::Diagnostic,
};

/// The credential that pools use unless they name another.
pub const DEFAULT_CREDENTIAL: &str = "default";

pub enum Destination {
    /// The directory that `serve` takes as `--credentials`.
    Directory(PathBuf),
    Secret {
        cluster: Cluster,
        namespace: String,
        name: String,
    },
}

pub enum Contents {
    Empty,
    App(Box<AppCredential>),
    Other,
}

impl From<Option<AppCredential>> for Contents {
    fn from(app: Option<AppCredential>) -> Self {
        app.map_or(Self::Other, |app| Self::App(app.into()))
    }
}

impl Destination {
    pub(super) async fn contents(&self) -> Result<Contents, Diagnostic> {
        match self {
            Self::Directory(dir) => {
                let credential_dir = dir.join(DEFAULT_CREDENTIAL);
                let entries =
                    private::ignore_not_found(fs::read_dir(&credential_dir)).map_err(|error| self.io_error(&error))?;
                match entries.and_then(|mut entries| entries.next()) {
                    None => Ok(Contents::Empty),
                    Some(_) => AppCredential::from_dir(&credential_dir).map(Contents::from),
                }
            }
            Self::Secret { cluster, namespace, name } => match cluster.read_secret_files(namespace, name).await {
                Ok(files) => Ok(AppCredential::from_files(&files).into()),
                Err(error) if error.code() == Some(404) => Ok(Contents::Empty),
                Err(error) => Err(self.api_error(&error)),
            },
        }
    }

    /// Does everything that [`Self::store`] does except its last step. Creates the parent directory or the namespace.
    pub(super) async fn dry_run(&self) -> Result<(), Diagnostic> {
        let files = [("github_app_private_key", SecretString::from(" ".repeat(2048)))];
        match self {
            Self::Directory(dir) => {
                let temporary = dir.join(format!(".{DEFAULT_CREDENTIAL}.trial"));
                let attempt = || {
                    private::create_dir(dir)?;
                    write_dir(&temporary, &files).and(fs::remove_dir_all(&temporary))?;
                    // This removes only an empty directory. Like the real rename, it fails on a symlink or mount point.
                    private::ignore_not_found(fs::remove_dir(dir.join(DEFAULT_CREDENTIAL))).map(drop)
                };
                attempt().map_err(|error| self.io_error(&error))
            }
            Self::Secret { cluster, namespace, name } => {
                let secret = secret(name, &files);
                let mut result = cluster.dry_run_secret(namespace, &secret).await;
                if result.as_ref().is_err_and(|error| error.code() == Some(404)) {
                    cluster.create_namespace(namespace).await.map_err(|error| {
                        let message = format!("the namespace {namespace} is missing, and cannot be created: {error}");
                        diagnostic(message, "have it created, or choose another with --namespace")
                    })?;
                    progress(format_args!("Created the namespace {namespace}."));
                    result = cluster.dry_run_secret(namespace, &secret).await;
                }
                result.map_err(|error| self.api_error(&error))
            }
        }
    }

    pub(super) async fn store(&self, app: &AppCredential) -> Result<(), Diagnostic> {
        match self {
            Self::Directory(dir) => {
                // `serve` skips names that start with a dot.
                let temporary = dir.join(format!(".{DEFAULT_CREDENTIAL}.{}", hex::encode(&app.id)));
                let stored = write_dir(&temporary, &app.files())
                    .and_then(|()| private::rename(&temporary, &dir.join(DEFAULT_CREDENTIAL)));
                stored.map_err(|error| {
                    fs::remove_dir_all(&temporary).ok();
                    self.io_error(&error)
                })
            }
            Self::Secret { cluster, namespace, name } => {
                let created = cluster.create_secret(namespace, &secret(name, &app.files())).await;
                created.map_err(|error| self.api_error(&error))
            }
        }
    }

    /// Says why the chart's PostgreSQL might not get a volume.
    pub(super) async fn check_storage(&self) -> Result<(), String> {
        let Self::Secret { cluster, .. } = self else { return Err("setup has not seen the cluster's storage".into()) };
        cluster
            .check_default_storage()
            .await
            .map_err(|error| format!("setup cannot read the cluster's storage: {error}"))?
    }

    pub(super) fn occupied_error(&self) -> Diagnostic {
        let flags = match self {
            Self::Directory(_) => "--credentials",
            Self::Secret { .. } => "--secret or --namespace",
        };
        diagnostic(
            format!("{self} holds something else, and setup overwrites nothing"),
            format!("choose another destination with {flags}, or remove that one if nothing uses it"),
        )
    }

    fn io_error(&self, error: &io::Error) -> Diagnostic {
        if error.kind() == io::ErrorKind::DirectoryNotEmpty {
            return self.occupied_error();
        }
        diagnostic(format!("cannot write {self}: {error}"), "give --credentials a writable directory")
    }

    fn api_error(&self, error: &cluster::Error) -> Diagnostic {
        let fix = match error.code() {
            Some(409) => return self.occupied_error(),
            Some(401) => "log in to the cluster again",
            Some(400..500) => "get permission to read and create that Secret, or write a directory with --credentials",
            _ => "check that kubectl works from here, or write a directory with --credentials",
        };
        diagnostic(format!("cannot write {self}: {error}"), fix)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(dir) => write!(f, "the directory {}", dir.join(DEFAULT_CREDENTIAL).display()),
            Self::Secret { cluster, namespace, name } => {
                write!(f, "the Secret {namespace}/{name} of the cluster {}", cluster.describe_address())
            }
        }
    }
}

fn write_dir(credential_dir: &Path, files: &[(&str, SecretString)]) -> io::Result<()> {
    private::ignore_not_found(fs::remove_dir_all(credential_dir))?;
    private::create_dir(credential_dir)?;
    files
        .iter()
        .try_for_each(|(name, content)| private::write(&credential_dir.join(name), content.expose_secret().as_bytes()))
}

fn secret(name: &str, files: &[(&str, SecretString)]) -> Secret {
    let data = files.iter().map(|(name, content)| ((*name).into(), ByteString(content.expose_secret().into())));
    let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
    Secret { metadata, data: Some(data.collect()), ..Secret::default() }
}
