//! Where the credential goes. Both kinds are written once, whole, and never over something else.

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use secrecy::{ExposeSecret, SecretString};

use super::{diagnostic, private, say};
use crate::{
    cluster::{self, Cluster},
    github::manifest::AppCredential,
    model::Diagnostic,
};

/// The credential that pools use unless they name another.
pub const CREDENTIAL: &str = "default";

pub enum Destination {
    /// What `serve` takes as `--credentials`.
    Folder(PathBuf),
    Secret {
        cluster: Cluster,
        namespace: String,
        name: String,
    },
}

pub enum Held {
    Nothing,
    App(Box<AppCredential>),
    SomethingElse,
}

impl From<Option<AppCredential>> for Held {
    fn from(app: Option<AppCredential>) -> Self {
        app.map_or(Self::SomethingElse, |app| Self::App(app.into()))
    }
}

impl Destination {
    pub(super) async fn held(&self) -> Result<Held, Diagnostic> {
        match self {
            Self::Folder(dir) => {
                let folder = dir.join(CREDENTIAL);
                let entries = private::unless_absent(fs::read_dir(&folder)).map_err(|error| self.unwritable(&error))?;
                match entries.and_then(|mut entries| entries.next()) {
                    None => Ok(Held::Nothing),
                    Some(_) => AppCredential::from_folder(&folder).map(Held::from),
                }
            }
            Self::Secret { cluster, namespace, name } => match cluster.read_secret_files(namespace, name).await {
                Ok(files) => Ok(AppCredential::from_files(&files).into()),
                Err(error) if error.code() == Some(404) => Ok(Held::Nothing),
                Err(error) => Err(self.refused(&error)),
            },
        }
    }

    /// Goes through all that [`Self::store`] does but its last step, and makes the folder or namespace above.
    pub(super) async fn rehearse(&self) -> Result<(), Diagnostic> {
        let files = [("github_app_private_key", SecretString::from(" ".repeat(2048)))];
        match self {
            Self::Folder(dir) => {
                let draft = dir.join(format!(".{CREDENTIAL}.trial"));
                let rehearsal = || {
                    private::create_folder(dir)?;
                    write_folder(&draft, &files).and(fs::remove_dir_all(&draft))?;
                    // Only an empty one goes. This fails as the last step would: on a link or a mount point too.
                    private::unless_absent(fs::remove_dir(dir.join(CREDENTIAL))).map(drop)
                };
                rehearsal().map_err(|error| self.unwritable(&error))
            }
            Self::Secret { cluster, namespace, name } => {
                let secret = secret(name, &files);
                let mut verdict = cluster.try_secret(namespace, &secret).await;
                if verdict.as_ref().is_err_and(|error| error.code() == Some(404)) {
                    cluster.create_namespace(namespace).await.map_err(|error| {
                        let message = format!("the namespace {namespace} is missing, and cannot be created: {error}");
                        diagnostic(message, "have it created, or choose another with --namespace")
                    })?;
                    say(format_args!("Created the namespace {namespace}."));
                    verdict = cluster.try_secret(namespace, &secret).await;
                }
                verdict.map_err(|error| self.refused(&error))
            }
        }
    }

    pub(super) async fn store(&self, app: &AppCredential) -> Result<(), Diagnostic> {
        match self {
            Self::Folder(dir) => {
                // `serve` passes over a name that starts with a dot.
                let draft = dir.join(format!(".{CREDENTIAL}.{}", hex::encode(&app.id)));
                let stored =
                    write_folder(&draft, &app.files()).and_then(|()| private::rename(&draft, &dir.join(CREDENTIAL)));
                stored.map_err(|error| {
                    fs::remove_dir_all(&draft).ok();
                    self.unwritable(&error)
                })
            }
            Self::Secret { cluster, namespace, name } => {
                let created = cluster.create_secret(namespace, &secret(name, &app.files())).await;
                created.map_err(|error| self.refused(&error))
            }
        }
    }

    pub(super) fn taken(&self) -> Diagnostic {
        let flags = match self {
            Self::Folder(_) => "--credentials",
            Self::Secret { .. } => "--secret or --namespace",
        };
        diagnostic(
            format!("{self} holds something else, and setup overwrites nothing"),
            format!("choose another place with {flags}, or remove that one if nothing uses it"),
        )
    }

    fn unwritable(&self, error: &io::Error) -> Diagnostic {
        if error.kind() == io::ErrorKind::DirectoryNotEmpty {
            return self.taken();
        }
        diagnostic(format!("cannot write {self}: {error}"), "give --credentials a folder that you can write")
    }

    fn refused(&self, error: &cluster::Error) -> Diagnostic {
        let fix = match error.code() {
            Some(409) => return self.taken(),
            Some(401) => "log in to the cluster again",
            Some(400..500) => "see that you may read and create that Secret, or write a folder with --credentials",
            _ => "check that kubectl works from here, or write a folder with --credentials",
        };
        diagnostic(format!("cannot write {self}: {error}"), fix)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(dir) => write!(f, "the folder {}", dir.join(CREDENTIAL).display()),
            Self::Secret { cluster, namespace, name } => {
                write!(f, "the Secret {namespace}/{name} of the cluster {}", cluster.whereabouts())
            }
        }
    }
}

fn write_folder(folder: &Path, files: &[(&str, SecretString)]) -> io::Result<()> {
    private::unless_absent(fs::remove_dir_all(folder))?;
    private::create_folder(folder)?;
    files.iter().try_for_each(|(name, content)| private::write(&folder.join(name), content.expose_secret().as_bytes()))
}

fn secret(name: &str, files: &[(&str, SecretString)]) -> Secret {
    let data = files.iter().map(|(name, content)| ((*name).into(), ByteString(content.expose_secret().into())));
    let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
    Secret { metadata, data: Some(data.collect()), ..Secret::default() }
}
