//! Converts ARC's configuration to RunnerPools. It takes text and returns pools and a report, without any I/O.
//!
//! ```text
//! text ─▶ yaml ─▶ find ─▶ chart | scale_set | legacy ─▶ builder ─▶ naming ─▶ pool ─▶ pools
//!                                   └──────────────── tracker ────────────────┴─────▶ report
//! ```
//!
//! The conversion follows the behaviour of ARC 0.14.2.

mod builder;
mod chart;
mod credentials;
mod error;
mod find;
mod legacy;
mod modes;
mod naming;
mod network;
mod placeholders;
mod pod;
mod pool;
mod report;
mod scale_set;
mod schema;
mod secrets;
mod selectors;
#[cfg(test)]
mod tests;
mod tracker;
mod yaml;

pub use error::{ImportError, Result};
use find::{Document, Runners};
pub use report::Report;
use secrets::Secrets;
use yaml::{Origin, Reader};

use crate::model::{GitHubUrl, text::plain};

/// The limit on the total size of all inputs.
pub const MAX_INPUT_BYTES: usize = 16 << 20;

pub struct Input {
    /// The file's path, which is matched against references such as a release's `valueFiles`.
    pub name: String,
    pub text: String,
}

#[derive(Default)]
pub struct Options {
    /// The Helm release's name, for values that do not name a scale set.
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub url: Option<GitHubUrl>,
    /// Merge values files in order, as Helm does.
    pub merge: bool,
}

pub struct Import {
    /// YAML documents.
    pub pools: String,
    pub report: Report,
}

impl Input {
    fn origin(&self) -> Origin {
        Origin { file: Some(self.name.as_str().into()), ..Origin::default() }
    }
}

pub fn import(inputs: &[Input], options: &Options) -> Result<Import> {
    let mut reader = Reader::default();
    let documents = find::read(&mut reader, inputs, options.merge);
    let mut secrets = Secrets::in_documents(documents.as_deref().unwrap_or_default());
    let result = documents.and_then(|documents| convert(reader, inputs, &documents, options, &mut secrets));

    // No message quotes a field that is known to be secret, but a secret may have been pasted into any other.
    let clean = |text: &mut String| *text = plain(&secrets.redact(text), 1000);
    match result {
        Ok(mut import) => {
            import.report.texts().for_each(clean);
            Ok(import)
        }
        Err(mut error) => {
            [&mut error.location, &mut error.message, &mut error.fix].into_iter().for_each(clean);
            Err(error)
        }
    }
}

fn convert(
    reader: Reader,
    inputs: &[Input],
    documents: &[Document],
    options: &Options,
    secrets: &mut Secrets,
) -> Result<Import> {
    let found = find::find(reader, inputs, documents, options)?;
    let mut builders = Vec::new();
    for runners in found.runners {
        builders.push(match runners {
            Runners::Values(release) => {
                secrets.remember_credentials(&release.values);
                chart::convert(*release, options)?
            }
            Runners::ScaleSet(object) => scale_set::convert(object, options)?,
            Runners::Legacy(object, autoscaler) => legacy::convert(object, *autoscaler, options)?,
        });
    }
    naming::name_pools(&mut builders, options, secrets)?;
    credentials::assign(&mut builders);
    selectors::rewrite(&mut builders);

    let (mut pools, mut report) = (Vec::new(), Report { skipped: found.skipped, ..Report::default() });
    for builder in builders {
        let (pool, pool_report) = pool::build(builder, secrets)?;
        pools.push(yaml::write(&pool));
        report.pools.push(pool_report);
    }
    Ok(Import { pools: pools.join("---\n"), report })
}
