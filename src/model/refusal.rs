use std::sync::Arc;

use super::{Diagnostic, Reason, text::plain};

const PREFIX: &str = "startline-job-refused:";
const MAX_CHARS: usize = 300;
/// The reasons that `cluster/pod/guard/judge.cjs` gives, and how those about `spec.allow` begin.
const FORK: &str = "it is a pull request from a fork";
const NOT_ALLOWED: [&str; 4] = ["the repository ", "the event ", "the ref ", "the workflow "];

/// Why the job guard refused a job.
///
/// It comes from the runner's termination message, which a job that did run can write too. So it is only ever quoted,
/// and the fix is our own text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(Arc<str>);

impl Refusal {
    pub fn parse(termination_message: &str) -> Option<Self> {
        let line = termination_message.trim_start_matches('\u{feff}').lines().next()?;
        Some(Self(plain(line.strip_prefix(PREFIX)?, MAX_CHARS).into()))
    }

    /// From what [`Self::reason`] gave.
    pub fn with_reason(reason: &str) -> Self {
        Self(plain(reason, MAX_CHARS).into())
    }

    pub fn reason(&self) -> &str {
        &self.0
    }

    /// `job` names the job in the message, as in `the job`.
    pub fn explain(&self, job: &str) -> Diagnostic {
        let fix = if &*self.0 == FORK {
            "run forks' pull requests on other runners, or add ForkPullRequests to the pool's spec.acceptRisks"
        } else if NOT_ALLOWED.iter().any(|start| self.0.starts_with(start)) {
            "run the job on another pool; if it belongs on this one, change the pool's spec.allow"
        } else {
            "follow the error in the job's log, under \"Set up runner\""
        };
        Diagnostic::new(Reason::JobRefused, format!("the job guard refused {job}: {}", self.0), fix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explain(message: &str) -> Option<Diagnostic> {
        Some(Refusal::parse(message)?.explain("it"))
    }

    #[test]
    fn each_reason_of_the_guards_script_gets_its_own_fix() {
        let script = include_str!("../cluster/pod/guard/judge.cjs");
        let reasons = script.lines().filter_map(|line| line.trim().strip_prefix("reason: ")?.get(1..));
        let fixes = reasons.map(|reason| {
            let reason = reason.trim_end_matches([',', '\'', '`']).replace("${kind}", "ref");
            let fix = explain(&format!("{PREFIX} {reason}")).unwrap().fix;
            ["ForkPullRequests", "spec.allow", "log"].into_iter().find(|word| fix.contains(word)).unwrap()
        });
        assert_eq!(Vec::from_iter(fixes), ["ForkPullRequests", "spec.allow", "spec.allow", "spec.allow", "log"]);
    }

    #[test]
    fn only_the_first_line_is_read_and_it_is_cut_and_made_harmless() {
        assert_eq!(explain("startline-job-refused: no\r\nTOKEN=1").unwrap().message, "the job guard refused it: no");
        let hostile = explain(&format!("startline-job-refused: \x1b[2J{}", "x".repeat(4000))).unwrap().message;
        assert!(hostile.len() < 350 && !hostile.contains('\x1b'), "{hostile}");
        for other in ["", "panic", "log\nstartline-job-refused: no", "echo startline-job-refused: no"] {
            assert_eq!(explain(other), None);
        }
    }
}
