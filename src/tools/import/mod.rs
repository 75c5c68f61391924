//! From ARC's configuration to RunnerPools. Text in, pools and a report out; nothing here does I/O.
//!
//! ```text
//! text ─▶ yaml ─▶ find ─▶ chart | scale_set | legacy ─▶ draft ─▶ naming ─▶ finish ─▶ pools
//!                                   └───────────────── ledger ────────────────┴─────▶ report
//! ```
//!
//! What ARC does with a setting was read from its version 0.14.2.

mod chart;
mod conform;
mod credentials;
mod draft;
mod find;
mod finish;
mod ledger;
mod legacy;
mod modes;
mod naming;
mod network;
mod placeholders;
mod pod;
mod problem;
mod report;
mod scale_set;
mod secrets;
mod selectors;
#[cfg(test)]
mod tests;
mod yaml;

use find::{Document, Runners};
pub use problem::Problem;
pub use report::Report;
use secrets::Secrets;
use yaml::{Origin, Reader};

use crate::model::{GitHubUrl, text::plain};

/// For all inputs together.
pub const MOST_BYTES: usize = 16 << 20;

pub struct Input {
    /// The file's path, by which a release's `valueFiles` find it.
    pub name: String,
    pub text: String,
}

#[derive(Default)]
pub struct Options {
    /// The Helm release's name, for values that give none.
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub url: Option<GitHubUrl>,
    /// Layer values files in order, as Helm does.
    pub merge: bool,
}

pub struct Import {
    /// YAML documents.
    pub pools: String,
    pub report: Report,
}

impl Input {
    fn start(&self) -> Origin {
        Origin { file: Some(self.name.as_str().into()), ..Origin::default() }
    }
}

pub fn import(inputs: &[Input], options: &Options) -> Result<Import, Problem> {
    let mut reader = Reader::default();
    let documents = find::read(&mut reader, inputs, options.merge);
    let mut secrets = Secrets::in_documents(documents.as_deref().unwrap_or_default());
    let result = documents.and_then(|documents| convert(reader, inputs, &documents, options, &mut secrets));

    // No message quotes a value that is known to be secret, but a key may have been pasted anywhere.
    let clean = |text: &mut String| *text = plain(&secrets.hide(text), 1000);
    match result {
        Ok(mut import) => {
            import.report.texts().for_each(clean);
            Ok(import)
        }
        Err(mut problem) => {
            [&mut problem.place, &mut problem.message, &mut problem.fix].into_iter().for_each(clean);
            Err(problem)
        }
    }
}

fn convert(
    reader: Reader,
    inputs: &[Input],
    documents: &[Document],
    options: &Options,
    secrets: &mut Secrets,
) -> Result<Import, Problem> {
    let found = find::find(reader, inputs, documents, options)?;
    let mut drafts = Vec::new();
    for runners in found.runners {
        drafts.push(match runners {
            Runners::Values(release) => {
                secrets.learn(&release.values);
                chart::convert(*release, options)?
            }
            Runners::ScaleSet(object) => scale_set::convert(object, options)?,
            Runners::Legacy(object, autoscaler) => legacy::convert(object, *autoscaler, options)?,
        });
    }
    naming::name_pools(&mut drafts, options, secrets)?;
    credentials::assign(&mut drafts);
    selectors::rewrite(&mut drafts);

    let (mut pools, mut report) = (Vec::new(), Report { skipped: found.skipped, ..Report::default() });
    for draft in drafts {
        let (pool, account) = finish::finish(draft, secrets)?;
        pools.push(yaml::write(&pool));
        report.pools.push(account);
    }
    Ok(Import { pools: pools.join("---\n"), report })
}
