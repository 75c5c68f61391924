//! What the commands other than `serve` and `doctor` do. Their flags and printing are in `cli`.

pub mod check_github;
pub mod cleanup;
pub mod console_client;
pub mod csv_file;
pub mod dashboard;
#[cfg(feature = "fakes")]
pub mod demo;
pub mod drain;
pub mod history;
pub mod import;
pub mod page;
pub mod replay;
pub mod setup;
pub mod validate;
pub mod what_if;
mod yaml;

use crate::model::{Diagnostic, Reason};

/// A problem of the command itself, which no [`Reason`] of a pool or a job describes.
fn diagnostic(message: impl AsRef<str>, fix: impl AsRef<str>) -> Diagnostic {
    Diagnostic::new(Reason::Unknown, message, fix)
}
