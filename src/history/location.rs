//! The value of `--history`. It may hold a password, so no message quotes it.

use std::{fmt, path::PathBuf, str::FromStr};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgConnectOptions;
use url::Url;

use super::diagnostic;
use crate::model::{Diagnostic, text::plain};

const FORMS: &str = "give sqlite:PATH or postgres://USER:PASSWORD@HOST/DATABASE";

#[derive(Clone, Debug)]
pub enum Location {
    Memory,
    File(PathBuf),
    Postgres { url: SecretString, shown: String },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    Memory,
    Sqlite,
    Postgres,
}

impl Location {
    pub fn backend(&self) -> Backend {
        match self {
            Self::Memory => Backend::Memory,
            Self::File(_) => Backend::Sqlite,
            Self::Postgres { .. } => Backend::Postgres,
        }
    }

    /// For sqlx. A reader never creates a file.
    pub(super) fn url(&self, may_write: bool) -> String {
        match self {
            Self::Memory => "sqlite::memory:".into(),
            Self::File(path) => {
                let url = Url::from_file_path(path).map(|url| url.path().to_owned()).unwrap_or_default();
                format!("sqlite://{url}?mode={}", if may_write { "rwc" } else { "ro" })
            }
            Self::Postgres { url, .. } => url.expose_secret().into(),
        }
    }
}

impl FromStr for Location {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        // A Secret that was made from a file often ends with a newline.
        let text = text.trim();
        let refuse = |why: &str, fix: &str| diagnostic(format!("--history {why}"), fix);
        match text.split_once(':') {
            Some(("sqlite", ":memory:")) => Ok(Self::Memory),
            Some(("sqlite", path)) => std::path::absolute(path.strip_prefix("//").unwrap_or(path))
                .map(Self::File)
                .map_err(|_| refuse("names no file", "write it like sqlite:history.db")),
            Some(("postgres" | "postgresql", _)) => {
                // An unescaped `/`, `?` or `#` in a password would put the rest of it where it gets shown.
                let is_split_password = |url: &Url| {
                    url.fragment().is_some()
                        || url.path().contains('@')
                        || url.query_pairs().any(|(key, _)| key.contains('@'))
                };
                let url = Url::parse(text).ok().filter(|url| !is_split_password(url));
                let options = url.and_then(|url| url.as_str().parse::<PgConnectOptions>().ok()).ok_or_else(|| {
                    let fix = "check its port and sslmode, and percent-encode / ? # @ and % in the password";
                    refuse("is not a valid PostgreSQL URL", fix)
                })?;
                let database = options.get_database().unwrap_or(options.get_username());
                let shown = plain(&format!("postgres://{}:{}/{database}", options.get_host(), options.get_port()), 300);
                Ok(Self::Postgres { url: text.into(), shown })
            }
            _ => Err(refuse("is neither a SQLite file nor a PostgreSQL URL", FORMS)),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("memory"),
            Self::File(path) => write!(f, "sqlite:{}", path.display()),
            Self::Postgres { shown, .. } => f.write_str(shown),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_form_of_a_url_shows_its_password() {
        for (text, is_valid) in [
            ("postgres://ci:hunter2@db/history\n", true),
            ("postgresql://ci@db:5433/history?password=hunter2&sslmode=verify-full", true),
            ("postgres://ci:hunter2%2F@db/history", true),
            ("postgres://ci:p@ss/hunter2@db/history", false),
            ("postgres://ci:12/hunter2@db/history", false),
            ("postgres://ci:12?hunter2@db/history", false),
            ("postgres://ci:12#hunter2@db/history", false),
            ("postgres://ci:hunter2@db/history?sslmode=yes", false),
            ("mysql://ci:hunter2@db/history", false),
            ("host=db password=hunter2", false),
        ] {
            let parsed = text.parse::<Location>();
            let shown = parsed.as_ref().map_or_else(ToString::to_string, |location| format!("{location} {location:?}"));
            assert!(parsed.is_ok() == is_valid && !shown.contains("hunter2"), "{text}: {shown}");
        }
    }
}
