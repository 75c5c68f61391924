//! What someone asks `why` about: a URL as copied from the browser, or an id.

use std::{fmt, str::FromStr};

use url::Url;

use crate::model::{Diagnostic, JobId, Reason, Repository, RunId, RunnerName, text::plain};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    /// A job's, or else a run's.
    Id(u64),
    Job(JobLocation, JobId),
    Run(JobLocation, RunId),
    /// For a job that only the scale set reported, which has no id.
    Runner(RunnerName),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobLocation {
    /// Only chooses among the pools' hosts. Nothing is sent to it.
    pub host: String,
    pub repository: Repository,
}

impl FromStr for Question {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let text = text.trim().trim_start_matches('<').trim_end_matches('>');
        let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let runner = Some(RunnerName::from(text)).filter(|name| is_name && name.is_generated()).map(Self::Runner);
        number(text).map(Self::Id).or(runner).or_else(|| from_url(text)).ok_or_else(|| {
            // What comes before an `@` or after a `?` may be a secret.
            let shown = text.rsplit('@').next().and_then(|rest| rest.split('?').next()).unwrap_or_default();
            Diagnostic::new(
                Reason::Unknown,
                format!("\"{}\" is not the URL of a job or a run, nor a job's id", plain(shown, 120)),
                "open the job in GitHub and copy its address, such as https://github.com/OWNER/REPO/actions/runs/1/job/2",
            )
        })
    }
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

fn from_url(text: &str) -> Option<Question> {
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("https://{text}")) };
    let url = url.ok().filter(|url| matches!(url.scheme(), "https" | "http"))?;
    let path: Vec<_> = url.path_segments()?.filter(|segment| !segment.is_empty()).collect();
    let path = match path.as_slice() {
        ["api", "v3", "repos", rest @ ..] => rest,
        ["repos", rest @ ..] if rest.get(2) == Some(&"actions") => rest,
        whole => whole,
    };
    let [owner, name, page @ ..] = path else { return None };
    let host = url.host_str()?.trim_start_matches("www.").trim_start_matches("api.");
    let location = JobLocation { host: plain(host, 253), repository: Repository::parse(&format!("{owner}/{name}"))? };
    let check_run = || url.query_pairs().find(|(key, _)| key == "check_run_id").and_then(|(_, id)| number(&id));
    Some(match page {
        ["actions", "runs", _, "job" | "jobs", job, ..] | ["actions", "jobs", job, ..] | ["runs", job] => {
            Question::Job(location, JobId(number(job)?))
        }
        ["actions", "runs", run] | ["actions", "runs", run, "attempts" | "workflow" | "usage" | "jobs", ..] => {
            Question::Run(location, RunId(number(run)?))
        }
        ["pull" | "commit", _, "checks"] => Question::Job(location, JobId(check_run()?)),
        _ => return None,
    })
}

/// Short, and read back as the same question.
impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Runner(name) => name.fmt(f),
            Self::Job(JobLocation { host, repository }, id) => {
                write!(f, "https://{host}/{repository}/actions/jobs/{id}")
            }
            Self::Run(JobLocation { host, repository }, id) => {
                write!(f, "https://{host}/{repository}/actions/runs/{id}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn location() -> JobLocation {
        JobLocation { host: "github.com".into(), repository: Repository::parse("acme/shop").unwrap() }
    }

    #[test]
    fn every_address_of_a_job_names_it() {
        for text in [
            "https://github.com/acme/shop/actions/runs/1/job/2",
            " <https://www.github.com/acme/shop/actions/runs/1/job/2?pr=7#step:3:14>\n",
            "github.com/acme/shop/actions/runs/1/job/2/",
            "https://github.com/acme/shop/runs/2?check_suite_focus=true",
            "https://github.com/acme/shop/pull/7/checks?check_run_id=2",
            "https://api.github.com/repos/acme/shop/actions/jobs/2",
        ] {
            let question: Question = text.parse().unwrap();
            assert_eq!(question, Question::Job(location(), JobId(2)), "{text}");
            assert_eq!(question.to_string().parse(), Ok(question));
        }
    }

    #[test]
    fn a_runs_address_names_the_run() {
        for page in ["runs/1", "runs/1?pr=7", "runs/1/attempts/2", "runs/1/workflow"] {
            assert_eq!(
                format!("https://github.com/acme/shop/actions/{page}").parse(),
                Ok(Question::Run(location(), RunId(1)))
            );
        }
    }

    #[test]
    fn anything_else_is_refused_in_short_plain_words_without_its_secrets() {
        let long = "x".repeat(1_000_000);
        for text in [
            "",
            "-2",
            "99999999999999999999",
            "\x1b[2Jbuild",
            &long,
            "https://github.com/acme/shop/pull/7?token=hunter2",
            "https://me:hunter2@github.com/acme/shop",
            "https://github.com/acme/shop/actions/runs/1/job/two",
            "https://github.com/acme/a%2Fb/actions/runs/1",
            "file:///acme/shop/actions/runs/1",
        ] {
            let message = text.parse::<Question>().unwrap_err().message;
            assert!(message.contains("is not the URL of a job") && message.len() < 200, "{message}");
            assert!(!message.contains("hunter2") && !message.contains('\x1b'), "{message}");
        }
    }
}
