//! Judges RunnerPools in files, with no cluster and no network. The rules are those of `crd` and `risks`.
//!
//! ```text
//! paths ─▶ files ─▶ documents ─▶ judge: each pool ─▶ between: all pools together ─▶ report
//! ```
//!
//! Only `files` does I/O. It gives one file at a time, and a pool is kept only as far as `between` needs it.

mod between;
mod documents;
mod files;
mod judge;
mod report;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use report::{Problem, Report, STDIN, Severity, Status};

use super::diagnostic;
use crate::{
    crd::Pool,
    model::{Diagnostic, Reason},
};

#[derive(Default)]
pub struct Options {
    /// The namespace of the pools that name none.
    pub namespace: Option<String>,
    /// The controller's `--cluster`.
    pub cluster: Option<String>,
    pub controller_namespace: Option<String>,
    /// A field of a pod that we do not know is a warning, as it may be from a newer Kubernetes.
    pub allows_unknown_fields: bool,
    /// Warnings fail too.
    pub is_strict: bool,
}

pub fn validate(paths: &[PathBuf], options: &Options) -> Report {
    judge_all(paths, judge::Judge::new(options)).1
}

/// The pools in these files, or the first problem that makes one invalid. Their risks do not count.
pub fn read_pools(paths: &[PathBuf]) -> Result<Vec<Pool>, Diagnostic> {
    let options = Options { allows_unknown_fields: true, ..Options::default() };
    let (pools, report) = judge_all(paths, judge::Judge::new(&options).keeping_pools());
    let is_fatal =
        |own: &&Problem| own.reason != Some(Reason::Unsafe) && (own.severity == Severity::Error || pools.is_empty());
    let Some(Problem { file, line, message, fix, .. }) = report.problems.iter().find(is_fatal) else {
        return Ok(pools);
    };
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    let place = file.as_ref().map(|file| format!("{file}{line}: ")).unwrap_or_default();
    Err(diagnostic(format!("{place}{message}"), fix.replace("startline validate -", "startline what-if --pools -")))
}

fn judge_all(paths: &[PathBuf], mut judge: judge::Judge) -> (Vec<Pool>, Report) {
    for file in files::Files::new(paths) {
        if judge.file(file).is_break() {
            break;
        }
    }
    (judge.kept.take().unwrap_or_default(), judge.finish())
}
