//! Gathers what `why` needs: from memory where it can, and else from GitHub.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::timeout;

use super::{
    Console, Question,
    question::Place,
    report::{Explanation, Sibling},
    why::{Pool, Subject, Survey, Waiter},
};
use crate::{
    github::{self, ScopeClient},
    model::{
        Diagnostic, JobEvent, JobFilter, JobId, JobState, KnownJob, Reason, Repository, RunId, ScopeKind, elapsed,
    },
};

/// For a job that only GitHub can tell us of.
const PATIENCE: Duration = Duration::from_secs(10);
/// For what would only improve an answer that we have.
const SHORT_PATIENCE: Duration = Duration::from_secs(3);
/// A job this old may have moved on with its webhook lost.
const DOUBT_AFTER: Duration = Duration::from_secs(30);
/// Someone who has just changed the runner group asks again to see it.
const ACCESS_FRESH: Duration = Duration::from_secs(5);
/// An id names no repository, so these few are tried.
const REPOSITORIES_TRIED: usize = 5;
const CREDENTIALS_TRIED: usize = 3;
const SIBLINGS_SHOWN: usize = 50;

impl Console {
    pub(super) async fn why(&self, question: &Question) -> Explanation {
        let survey = self.survey();
        let found = match question {
            Question::Job(place, id) => self.find_job(&survey, place, *id).await.map(|job| vec![job]),
            Question::Run(place, run) => self.find_run(&survey, place, *run).await,
            Question::Id(id) => self.find_id(&survey, *id).await,
        };
        let subjects = match found {
            Ok(subjects) => subjects,
            Err(diagnostic) => return diagnostic.into(),
        };
        let answer = self.answer(&subjects);
        if self.looks_into_access(&survey, &answer).await { self.answer(&subjects) } else { answer }
    }

    /// Of a run's jobs, the one that most needs explaining comes first.
    fn answer(&self, subjects: &[Subject]) -> Explanation {
        let jobs =
            || subjects.iter().filter_map(|subject| if let Subject::Job(known) = subject { Some(known) } else { None });
        let runners: BTreeSet<_> = jobs().filter_map(|known| known.runner.as_ref()).collect();
        let run = jobs().next().map(|known| known.job.run);
        let executions = self
            .sources
            .snapshots
            .executions(|execution| (run.is_some() && execution.job.run == run) || runners.contains(&execution.runner));
        let survey = self.survey();
        let mut answers: Vec<_> = subjects.iter().map(|subject| survey.why(subject, &executions)).collect();
        answers.sort_by_key(|answer| match answer.verdict.reason {
            Reason::Completed => 4,
            Reason::Running => 3,
            Reason::AwaitingApproval => 2,
            Reason::RunnerStarting => 1,
            _ => 0,
        });
        let mut answers = answers.into_iter();
        let Some(first) = answers.next() else {
            let fix = "see the run's page: it may await approval, or its workflow file may be invalid";
            return Diagnostic::new(Reason::Unknown, "GitHub lists no job in this run", fix).into();
        };
        let sibling = |answer: Explanation| Some(Sibling { job: answer.job?, reason: answer.verdict.reason });
        Explanation { others: answers.filter_map(sibling).take(SIBLINGS_SHOWN).collect(), ..first }
    }

    /// Whether it has learned something.
    async fn looks_into_access(&self, survey: &Survey, answer: &Explanation) -> bool {
        let may_explain_it = matches!(
            answer.verdict.reason,
            Reason::NotAssigned
                | Reason::NoRepositoryAccess
                | Reason::Unknown
                | Reason::RunnerStarting
                | Reason::PoolFull
        );
        let pool = survey.pools.values().find(|pool| Some(&pool.name) == answer.pool.as_ref());
        let repository = answer.job.as_ref().and_then(|job| Repository::parse(job.repository.as_ref()?));
        let Some((pool, repository)) = pool.zip(repository).filter(|_| may_explain_it) else { return false };
        // GitHub assigns a job only where it may run.
        let is_assigned = |waiter: &Waiter| {
            waiter.assigned.is_some() && waiter.job.repository.as_ref().is_some_and(|own| own.is(&repository))
        };
        !pool.line.iter().any(is_assigned)
            && timeout(SHORT_PATIENCE, self.check_access(pool, &repository, ACCESS_FRESH)).await == Ok(true)
    }

    async fn find_job(&self, survey: &Survey, place: &Place, id: JobId) -> Result<Subject, Diagnostic> {
        let remembered = self.remembered(JobFilter::Id(id), Some(&place.repository)).pop();
        let known = match remembered {
            Some(known) => self.confirm(survey, place, known).await,
            None => self
                .ask(survey, place, "job", PATIENCE, |github| async move { github.job(&place.repository, id).await })
                .await?
                .into(),
        };
        Ok(Subject::Job(Box::new(known)))
    }

    async fn confirm(&self, survey: &Survey, place: &Place, known: KnownJob) -> KnownJob {
        // Of a job on one of our runners we see the end for ourselves.
        let is_certain = match known.state {
            JobState::Completed { .. } => true,
            JobState::Running => known.pool.is_some(),
            JobState::Queued | JobState::Gated => false,
        };
        if is_certain || known.heard.is_some_and(|heard| elapsed(heard, survey.now) < DOUBT_AFTER) {
            return known;
        }
        let id = known.job.id;
        match self
            .ask(survey, place, "job", SHORT_PATIENCE, |github| async move { github.job(&place.repository, id).await })
            .await
        {
            Ok(event) => with_news(known, event),
            Err(_) => known,
        }
    }

    async fn find_run(&self, survey: &Survey, place: &Place, run: RunId) -> Result<Vec<Subject>, Diagnostic> {
        let mut remembered = self.remembered(JobFilter::Run(run), Some(&place.repository));
        let patience = if remembered.is_empty() { PATIENCE } else { SHORT_PATIENCE };
        match self
            .ask(survey, place, "run", patience, |github| async move { github.run_jobs(&place.repository, run).await })
            .await
        {
            Ok(listed) => {
                let merged = listed.into_iter().map(|event| {
                    match remembered.iter().position(|known| known.job.id == event.job.id) {
                        Some(index) => with_news(remembered.swap_remove(index), event),
                        None => event.into(),
                    }
                });
                Ok(merged.map(|known| Subject::Job(Box::new(known))).collect())
            }
            Err(diagnostic) => Some(self.run_from_memory(survey, run, Some(&place.repository)))
                .filter(|jobs| !jobs.is_empty())
                .ok_or(diagnostic),
        }
    }

    async fn find_id(&self, survey: &Survey, id: u64) -> Result<Vec<Subject>, Diagnostic> {
        let place = |repository: &Repository| Place { host: String::new(), repository: repository.clone() };
        if let Some(known) = self.remembered(JobFilter::Id(JobId(id)), None).pop() {
            let known = self.confirm(survey, &place(&known.job.repository), known).await;
            return Ok(vec![Subject::Job(Box::new(known))]);
        }
        let of_run = self.run_from_memory(survey, RunId(id), None);
        if !of_run.is_empty() {
            return Ok(of_run);
        }
        let search = async {
            for repository in self.likely_repositories(survey) {
                if let Ok(job) = self.find_job(survey, &place(&repository), JobId(id)).await {
                    return Some(vec![job]);
                }
            }
            None
        };
        timeout(PATIENCE, search).await.ok().flatten().ok_or_else(|| {
            Diagnostic::new(
                Reason::Unknown,
                format!(
                    "Startline has not heard of a job or a run {id}, and GitHub finds a job only by its repository"
                ),
                "give the job's full URL",
            )
        })
    }

    fn remembered(&self, filter: JobFilter, repository: Option<&Repository>) -> Vec<KnownJob> {
        let mut jobs = (self.sources.jobs)(filter);
        jobs.retain(|known| repository.is_none_or(|repository| repository.is(&known.job.repository)));
        jobs
    }

    /// From webhooks, or if they know nothing of the run, from the scale set.
    fn run_from_memory(&self, survey: &Survey, run: RunId, repository: Option<&Repository>) -> Vec<Subject> {
        let reported = self.remembered(JobFilter::Run(run), repository);
        if !reported.is_empty() {
            return reported.into_iter().map(|known| Subject::Job(Box::new(known))).collect();
        }
        let assigned = survey.pools.values().flat_map(|pool| {
            let of_run = pool.line.iter().filter(|waiter| waiter.job.run == Some(run));
            of_run.map(|waiter| Subject::Assigned(pool.key.clone(), waiter.clone()))
        });
        let taken = self.sources.snapshots.executions(|execution| execution.job.run == Some(run));
        assigned.chain(taken.into_iter().map(Subject::Taken)).collect()
    }

    /// Those whose jobs wait, those that have a pool to themselves, and those whose jobs ran last.
    fn likely_repositories(&self, survey: &Survey) -> Vec<Repository> {
        let waiting =
            survey.pools.values().flat_map(|pool| &pool.line).filter_map(|waiter| waiter.job.repository.clone());
        let served = survey.pools.values().filter_map(|pool| match pool.terms()?.scope.kind() {
            ScopeKind::Repository { owner, name } => Repository::parse(&format!("{owner}/{name}")),
            _ => None,
        });
        let executions = self.sources.snapshots.executions(|_| true);
        let recent = executions.iter().rev().filter_map(|execution| execution.job.repository.clone());
        let mut seen = BTreeSet::new();
        waiting
            .chain(served)
            .chain(recent)
            .filter(|repository| seen.insert(repository.clone()))
            .take(REPOSITORIES_TRIED)
            .collect()
    }

    /// Asks with the credentials of the pools that serve the repository, each of which goes only to its own host.
    async fn ask<T, F>(
        &self,
        survey: &Survey,
        place: &Place,
        noun: &str,
        patience: Duration,
        call: impl Fn(ScopeClient) -> F,
    ) -> Result<T, Diagnostic>
    where
        F: Future<Output = Result<T, github::Error>>,
    {
        let pools = serving(survey, place);
        let mut credentials = BTreeSet::new();
        let distinct =
            pools.iter().filter(|pool| pool.terms().is_some_and(|terms| credentials.insert(&terms.credential)));
        let clients: Vec<_> = distinct.filter_map(|pool| self.client(pool)).take(CREDENTIALS_TRIED).collect();
        let mut failure = None;
        let attempts = async {
            for client in clients {
                match call(client).await {
                    Ok(answer) => return Some(answer),
                    Err(error) => failure = Some(error),
                }
            }
            None
        };
        let attempted = timeout(patience, attempts).await;
        let (why_not, fix) = match (attempted, failure) {
            (Ok(Some(answer)), _) => return Ok(answer),
            (Ok(None), Some(error)) if error.is_not_found() => (
                format!("GitHub shows it no such {noun} in {}", place.repository),
                "check the URL, and that the credential may read the repository's Actions".to_owned(),
            ),
            _ if let Some(diagnostic) = common_trouble(&pools) => return Err(diagnostic),
            (Ok(None), Some(error)) => (error.diagnostic().message, error.diagnostic().fix),
            (Ok(None), None) => (
                format!("no pool serves {}, so it cannot ask GitHub", place.repository),
                "check the URL, or create a pool whose github.url covers the repository".to_owned(),
            ),
            (Err(_), _) => {
                ("GitHub did not answer in time".to_owned(), "ask again, and see GitHub's status page".to_owned())
            }
        };
        Err(Diagnostic::new(Reason::Unknown, format!("Startline has not heard of this {noun}, and {why_not}"), fix))
    }

    pub(super) fn client(&self, pool: &Pool) -> Option<ScopeClient> {
        let terms = pool.terms()?;
        Some(self.sources.github.scope(terms.credential.as_ref()?, &terms.scope))
    }
}

/// The pools that may serve the repository: on its host, if any pool is.
fn serving<'a>(survey: &'a Survey, Place { host, repository }: &Place) -> Vec<&'a Pool> {
    let is_on_host = |pool: &Pool| pool.terms().is_some_and(|terms| terms.scope.url().host() == host);
    let knows_host = survey.pools.values().any(is_on_host);
    let covers = |pool: &Pool| pool.terms().is_some_and(|terms| terms.scope.may_include(repository));
    survey.pools.values().filter(|pool| covers(pool) && (is_on_host(pool) || !knows_host)).collect()
}

/// When every pool that could run the job is cut off from GitHub in the same way, which pool it is for is no matter.
fn common_trouble(pools: &[&Pool]) -> Option<Diagnostic> {
    let first = pools.first()?.snapshot.diagnostic.as_ref()?;
    let is_cut_off =
        matches!(first.reason, Reason::CredentialsRejected | Reason::GitHubUnreachable | Reason::RateLimited);
    let is_shared =
        pools.iter().all(|pool| pool.snapshot.diagnostic.as_ref().is_some_and(|own| own.reason == first.reason));
    (is_cut_off && is_shared).then(|| first.clone())
}

/// Takes GitHub's word where the job has moved on without a webhook saying so.
fn with_news(known: KnownJob, event: JobEvent) -> KnownJob {
    match (&known.state, &event.state) {
        (JobState::Completed { .. }, _) | (JobState::Running, JobState::Queued | JobState::Gated) => known,
        _ => KnownJob { state: event.state, runner: event.runner.map(|(name, _)| name).or(known.runner), ..known },
    }
}
