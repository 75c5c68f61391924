//! `check-github`: tries Startline's assumptions about GitHub in a scratch repository, through the controller's client.
//!
//! Each assumption is tried in a [`Trial`], which has scale sets, runners and jobs of its own and removes them
//! afterwards. All of them share one workflow file. Every name begins with a prefix that is new for each run, so nothing
//! else can be mistaken for ours.

mod assumptions;
mod listener;
mod report;
mod runner;
mod trial;
mod wait;
mod workflow;

use futures::{StreamExt, stream};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;

use super::diagnostic;
use crate::{
    clock::Clock,
    github::{self, GitHub, ScopeClient, Transport},
    model::{Diagnostic, Reason, Scope, ScopeKind},
};
use assumptions::Needs;
pub use assumptions::{Assumption, all};
pub use report::{Report, Verdict};
#[cfg(test)]
pub use runner::Process;
pub use runner::{Launcher, launcher};
use trial::Trial;
use workflow::Workflow;

/// GitHub asks its clients not to make many writes at once.
const CONCURRENT_TRIALS: usize = 4;
const ACCESS_FIX: &str = "check the URL, and give the token write access to the repository's Actions, Administration, \
    Contents and Workflows (classic token: repo and workflow)";

pub struct Suite {
    /// The scratch repository.
    pub repository: Scope,
    pub token: SecretString,
    pub transport: Transport,
    pub clock: Clock,
    /// Begins the name of everything that is created. See [`new_prefix`].
    pub prefix: String,
    pub launcher: Option<Launcher>,
    /// A group of the repository's organisation, other than the default one.
    pub runner_group: Option<String>,
    /// The ids of the assumptions to try. If there are none, all are tried.
    pub only: Vec<String>,
    /// Ends the trials early. They still clean up.
    pub stop: CancellationToken,
}

/// Why a trial reached no verdict.
struct Untried(String);

impl From<github::Error> for Untried {
    /// Leaves out the error's fix, which is written for a running controller.
    fn from(error: github::Error) -> Self {
        Self(error.diagnostic().message)
    }
}

pub fn new_prefix() -> String {
    format!("startline-check-{:010x}", fastrand::u64(..1 << 40))
}

impl Suite {
    /// Fails only before anything has been created. `progress` hears of each verdict as it is reached.
    pub async fn run(&self, progress: impl Fn(&Assumption, &Verdict)) -> Result<Report, Diagnostic> {
        let workflow = self.prepare().await?;
        if self.stop.is_cancelled() {
            let verdicts = self.chosen().map(|(_, it)| (it, Verdict::Failed("it was interrupted".into())));
            return Ok(Report { verdicts: verdicts.collect(), ..Report::default() });
        }
        let mut report = Report::default();
        match workflow.install().await {
            Ok(()) => report = self.try_all(&workflow, progress).await,
            Err(error) if error.is_refusal() => return Err(no_access(error)),
            // The commit may have been made all the same.
            Err(error) => {
                let Untried(why) = error.into();
                report.verdicts.extend(self.chosen().map(|(_, it)| (it, Verdict::Failed(why.clone()))));
            }
        }
        report.left.extend(wait::remove(workflow.path(), async || workflow.uninstall().await).await);
        Ok(report)
    }

    async fn prepare(&self) -> Result<Workflow, Diagnostic> {
        if !matches!(self.repository.kind(), ScopeKind::Repository { .. }) {
            let message = format!("{} is not a repository", self.repository);
            return Err(diagnostic(message, "give the URL of a scratch repository, which ends in /OWNER/REPO"));
        }
        let client = self.connect(&self.repository);
        let repository = client.repository().await.map_err(no_access)?;
        if self.launcher.is_some() && !repository.is_private {
            return Err(diagnostic(
                format!("{} is public, so a stranger's pull request could run on this machine", self.repository),
                "use a private repository, or leave out --runner",
            ));
        }
        // Reach the scale-set service first, so that a token without that permission leaves no commit behind.
        let group = client.runner_group("default").await.map_err(no_access)?;
        client.find_scale_set(group, &self.prefix).await.map_err(no_access)?;
        Ok(Workflow::new(client, &self.prefix, repository.default_branch))
    }

    async fn try_all(&self, workflow: &Workflow, progress: impl Fn(&Assumption, &Verdict)) -> Report {
        let try_those = |wanted: fn(Needs) -> bool, at_once| {
            let chosen = stream::iter(self.chosen().filter(move |(_, assumption)| wanted(assumption.needs)));
            let trials = chosen.map(|(number, assumption)| self.try_one(workflow, number, assumption));
            trials.buffer_unordered(at_once).inspect(|(_, assumption, verdict, _)| progress(assumption, verdict))
        };
        // A runner keeps its configuration in its own directory, so only one can run at a time.
        let together = stream::select(
            try_those(|needs| matches!(needs, Needs::Nothing | Needs::RunnerGroup), CONCURRENT_TRIALS),
            try_those(|needs| needs == Needs::Runner, 1),
        );
        let mut results: Vec<_> = together.chain(try_those(|needs| needs == Needs::Consent, 1)).collect().await;
        results.sort_by_key(|(number, ..)| *number);

        let mut report = Report::default();
        for (_, assumption, verdict, left) in results {
            report.verdicts.push((assumption, verdict));
            report.left.extend(left);
        }
        report
    }

    async fn try_one(
        &self,
        workflow: &Workflow,
        number: usize,
        assumption: &'static Assumption,
    ) -> (usize, &'static Assumption, Verdict, Vec<String>) {
        let scope = match self.scope_for(assumption) {
            Ok(scope) => scope,
            Err(why) => return (number, assumption, Verdict::Skipped(why), Vec::new()),
        };
        let client = if scope == self.repository { workflow.client().clone() } else { self.connect(&scope) };
        let mut trial = Trial::new(self, workflow, client, format!("{}-{number:02}", self.prefix));
        let verdict = match self.stop.run_until_cancelled((assumption.check)(&mut trial)).await {
            Some(result) => result.unwrap_or_else(|Untried(why)| Verdict::Failed(why)),
            None => Verdict::Failed("the run was interrupted".into()),
        };
        (number, assumption, verdict, trial.clean_up().await)
    }

    fn chosen(&self) -> impl Iterator<Item = (usize, &'static Assumption)> {
        all().enumerate().filter(|(_, it)| self.only.is_empty() || self.only.iter().any(|id| id == it.id))
    }

    /// Where the assumption's scale sets are created, or what the user must add for it to be tried.
    fn scope_for(&self, assumption: &Assumption) -> Result<Scope, String> {
        match (assumption.needs, self.repository.kind()) {
            (Needs::Runner, _) if self.launcher.is_none() => Err("it needs a live runner; pass --runner".into()),
            (Needs::Consent, _) if self.only.is_empty() => {
                Err(format!("it uses up a rate limit on purpose; pass --only {}", assumption.id))
            }
            (Needs::RunnerGroup, _) if self.runner_group.is_none() => {
                Err("it needs a second runner group in the repository's organisation; pass --runner-group".into())
            }
            (Needs::RunnerGroup, ScopeKind::Repository { owner, .. }) => {
                self.repository.url().page(owner).parse().map_err(|error| format!("{error}"))
            }
            _ => Ok(self.repository.clone()),
        }
    }

    /// A client with an admin token and rate limits of its own, as another process would have.
    fn connect(&self, scope: &Scope) -> ScopeClient {
        GitHub::with_token(self.transport.clone(), &self.token, scope, self.clock)
    }
}

fn no_access(error: github::Error) -> Diagnostic {
    let Untried(message) = error.clone().into();
    let is_refused = error.is_refusal() || error.diagnostic().reason == Reason::CredentialsRejected;
    diagnostic(message, if is_refused { ACCESS_FIX } else { "check the URL, any proxy and --ca-file, and try again" })
}
