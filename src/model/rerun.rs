//! Which lost jobs a pool re-runs, and what GitHub says about a run.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{JobId, JobResult, LossCause, Repository, RunId, RunnerName};

/// A pool's `spec.rerun`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RerunPolicy {
    /// Patterns for `OWNER/REPO/FILE`.
    pub workflows: Vec<String>,
    pub attempts: usize,
    pub causes: Vec<LossCause>,
}

impl RerunPolicy {
    /// With no `file`, whether any workflow of the repository may be named. Letter case counts only in the file.
    pub fn names(&self, repository: &Repository, file: Option<&str>) -> bool {
        let names = [&repository.owner, &repository.name].map(|name| name.to_ascii_lowercase());
        self.workflows.iter().filter_map(|pattern| pattern.rsplit_once('/')).any(|(of_repository, of_file)| {
            of_repository.to_ascii_lowercase().split('/').zip(&names).all(|(pattern, name)| matches(pattern, name))
                && file.is_none_or(|file| matches(of_file, file))
        })
    }
}

/// `*` matches any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))).is_some()
}

/// Why a lost job is not re-run. The names are stored, appear in JSON, and in snake case are metric labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Decline {
    Off,
    WorkflowNotNamed,
    CauseNotListed,
    NoAttemptsLeft,
    FailedByItself,
    Cancelled,
    RerunByPerson,
    Superseded,
    TooManyRounds,
    TooManyPending,
    TooOld,
    NotPermitted,
    /// A reason that only a newer controller knows is also read as this one.
    #[serde(other)]
    Refused,
}

impl Decline {
    /// Completes "it is not re-run, because …".
    pub fn explain(self) -> &'static str {
        match self {
            Self::Off => "its pool had no `rerun`",
            Self::WorkflowNotNamed => "`rerun.workflows` does not name its workflow",
            Self::CauseNotListed => "`rerun.causes` does not list the cause",
            Self::NoAttemptsLeft => "it has been re-run as often as `rerun.attempts` allows",
            Self::FailedByItself => "one of its steps had failed by itself",
            Self::Cancelled => "its run, or a job in it, was cancelled for another reason",
            Self::RerunByPerson => "someone else has re-run its run",
            Self::Superseded => "a newer run of the same workflow and ref exists",
            Self::TooManyRounds => "its run has had 20 attempts, and the rest are left for people",
            Self::TooManyPending => "1,000 of its pool's jobs were already waiting to be re-run",
            Self::TooOld => "its run did not end within the 30 days in which GitHub allows that",
            Self::NotPermitted => "the pool's credential may not write to the repository's Actions",
            Self::Refused => "GitHub refused, or does not show its run",
        }
    }
}

/// A workflow run, as of its latest attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub id: RunId,
    pub attempt: u32,
    pub has_ended: bool,
    pub is_cancelled: bool,
    /// The workflow's file, without its directory.
    pub file: String,
    pub workflow_id: Option<u64>,
    pub head: RunHead,
}

/// What a run is of. A fork's branch can have any name, and a pull request has another ref than its branch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunHead {
    pub branch: Option<String>,
    pub repository: Option<u64>,
    pub is_pull_request: bool,
}

/// A job in one attempt of a run. An attempt that does not repeat a job has a copy of it, with the same start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunJob {
    pub id: JobId,
    pub attempt: u32,
    pub name: Arc<str>,
    pub runner: Option<RunnerName>,
    /// `None` until it ends. A job that was skipped counts as succeeded, since no re-run is about it.
    pub result: Option<JobResult>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub steps: Steps,
}

/// What a job's steps say about its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steps {
    /// When the first one failed.
    Failed(Timestamp),
    /// None failed, and one never ended, as when the runner dies.
    Unfinished,
    /// None failed, and one was cancelled, as when the runner gets SIGTERM.
    Cancelled,
    Inconclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RerunTarget {
    /// With the jobs that depend on it.
    Job(JobId),
    FailedJobs,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_as_a_regular_expression_of_it_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut word = |letters: &[u8]| {
            String::from_iter((0..rng.usize(..6)).map(|_| char::from(letters[rng.usize(..letters.len())])))
        };
        for _ in 0..200 {
            let pattern = word(b"ab*");
            let expression = regex::Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
            for text in (0..20).map(|_| word(b"ab")) {
                assert_eq!(matches(&pattern, &text), expression.is_match(&text), "{pattern} on {text}");
            }
        }
    }

    #[test]
    fn letter_case_counts_only_in_the_file() {
        let policy = RerunPolicy { workflows: vec!["Acme/s*/ci.yml".into()], attempts: 1, causes: Vec::new() };
        let names = |repository, file| policy.names(&Repository::parse(repository).unwrap(), file);
        assert!(names("acme/Shop", Some("ci.yml")) && names("acme/shop", None));
        assert!(!names("acme/shop", Some("CI.yml")) && !names("acme/web", None) && !names("acme2/shop", None));
    }
}
