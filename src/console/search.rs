//! What is typed into the dashboard's filter: part of a name, a pool or a reason, or a job's id or URL.

use super::Question;
use crate::model::{JobId, JobRef, RunId};

pub(super) enum Search {
    /// In lower case.
    Text(String),
    /// A job's or a run's id, and the run that a job's URL names. The scale set reports a job with only its run's id.
    Id(u64, Option<RunId>),
}

impl Search {
    pub fn new(typed: &str) -> Self {
        match typed.parse() {
            Ok(Question::Job(_, JobId(id)) | Question::Run(_, RunId(id))) => {
                let run = typed.split_once("/runs/").and_then(|(_, rest)| rest.split_once("/job/")?.0.parse().ok());
                Self::Id(id, run.map(RunId))
            }
            _ => Self::Text(typed.trim().to_lowercase()),
        }
    }

    /// `words` are whatever else describes the row. They are worked out only if needed.
    pub fn finds<const N: usize>(&self, job: Option<&JobRef>, words: impl FnOnce() -> [String; N]) -> bool {
        let ids = job.into_iter().flat_map(|job| [job.id.map(|id| id.0), job.run.map(|run| run.0)]).flatten();
        let text = match self {
            Self::Id(id, run) => {
                let may_be_it = job.is_some_and(|job| job.id.is_none() && run.is_some() && job.run == *run);
                return may_be_it || ids.into_iter().any(|own| own == *id);
            }
            Self::Text(text) if text.is_empty() => return true,
            Self::Text(text) => text,
        };
        let names = job.into_iter().flat_map(|job| [&job.name, &job.workflow]).flatten().map(ToString::to_string);
        let repository = job.and_then(|job| job.repository.as_ref()).map(ToString::to_string);
        ids.into_iter().any(|id| text.parse() == Ok(id))
            || names.chain(repository).chain(words()).any(|word| word.to_lowercase().contains(text))
    }
}
