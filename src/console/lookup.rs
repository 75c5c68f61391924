//! Finds the job that `why` is asked about: in memory or in history if possible, and otherwise at GitHub.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::timeout;

use super::{
    Console, Question,
    github_lookups::Target,
    question::JobLocation,
    remembered::Stored,
    report::{Explanation, Sibling},
    why::{Overview, Pool, Subject},
};
use crate::{
    github::ScopeClient,
    model::{
        Diagnostic, JobEvent, JobFilter, JobId, JobState, KnownJob, QueuedJob, Reason, Repository, RunId, RunnerName,
        ScopeKind, elapsed,
    },
};

/// For a job that only GitHub can tell us of.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// For a call that would only improve an answer that we already have.
const SHORT_LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
/// A job this old may have started or ended without its webhook reaching us.
const VERIFY_AFTER: Duration = Duration::from_secs(30);
/// GitHub finds a job only within a repository, so for a bare id this many likely repositories are tried.
const REPOSITORIES_TRIED: usize = 5;
const CREDENTIALS_TRIED: usize = 3;
const SIBLINGS_SHOWN: usize = 50;

impl Console {
    pub(super) async fn why(&self, question: &Question) -> Explanation {
        let mut stored = match question {
            Question::Job(_, JobId(id)) | Question::Run(_, RunId(id)) | Question::Id(id) => self.stored(*id).await,
            Question::Runner(name) => self.stored_for_runner(name).await,
        };
        let overview = self.overview();
        let found = match question {
            Question::Job(location, id) => self.find_job(&overview, &stored, location, *id).await.map(|job| vec![job]),
            Question::Run(location, run) => self.find_run(&overview, &stored, location, *run).await,
            Question::Id(id) => self.find_id(&overview, &stored, *id).await,
            Question::Runner(name) => self.find_runner(&stored, name),
        };
        let subjects = match found {
            Ok(subjects) => subjects,
            Err(diagnostic) => return diagnostic.into(),
        };
        self.add_runners(&mut stored, jobs(&subjects).filter_map(|known| known.runner.as_ref())).await;
        let answer = self.answer(&subjects, &stored);
        if !self.asker.is_rationed() && self.recheck_access(&overview, &answer).await {
            self.answer(&subjects, &stored)
        } else {
            answer
        }
    }

    /// Of a run's jobs, the one that most needs explaining comes first.
    fn answer(&self, subjects: &[Subject], stored: &Stored) -> Explanation {
        let runners: Vec<_> = jobs(subjects).filter_map(|known| known.runner.as_ref()).collect();
        let executions = self.executions(stored, jobs(subjects).find_map(|known| known.job.known_run()), &runners);
        let overview = self.overview();
        let mut answers: Vec<_> = subjects.iter().map(|subject| overview.why(subject, &executions)).collect();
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
        let sibling = |answer: Explanation| {
            Some(Sibling { job: answer.job?, reason: answer.verdict.reason, conclusion: answer.conclusion })
        };
        Explanation { others: answers.filter_map(sibling).take(SIBLINGS_SHOWN).collect(), ..stored.add_record(first) }
    }

    /// Asks GitHub whether the runner group admits the job's repository, if that could change the answer.
    async fn recheck_access(&self, overview: &Overview, answer: &Explanation) -> bool {
        let may_explain_it = matches!(
            answer.verdict.reason,
            Reason::NotAssigned
                | Reason::NoRepositoryAccess
                | Reason::Unknown
                | Reason::RunnerStarting
                | Reason::PoolFull
        );
        let pool = overview.pools.values().find(|pool| Some(&pool.name) == answer.pool.as_ref());
        let repository = answer.job.as_ref().and_then(|job| Repository::parse(job.repository.as_ref()?));
        let Some((pool, repository)) = pool.zip(repository).filter(|_| may_explain_it) else { return false };
        // GitHub assigns a job only where it may run.
        let is_assigned = |queued: &QueuedJob| {
            queued.assigned_at.is_some() && queued.job.repository.as_ref().is_some_and(|own| own.is(&repository))
        };
        !pool.queue.iter().any(is_assigned)
            && timeout(SHORT_LOOKUP_TIMEOUT, self.check_access(pool, &repository, true)).await == Ok(true)
    }

    async fn find_job(
        &self,
        overview: &Overview,
        stored: &Stored,
        location: &JobLocation,
        id: JobId,
    ) -> Result<Subject, Diagnostic> {
        let remembered = self.known_jobs(stored, JobFilter::Id(id), Some(&location.repository)).pop();
        let known = match remembered {
            Some(known) => self.confirm(overview, location, known).await,
            None => self.ask_about_job(overview, location, id, LOOKUP_TIMEOUT).await?.into(),
        };
        Ok(Subject::Job(Box::new(known)))
    }

    async fn confirm(&self, overview: &Overview, location: &JobLocation, known: KnownJob) -> KnownJob {
        // If the job runs on one of our runners, we see its end without a webhook.
        let is_certain = match known.state {
            JobState::Completed { .. } => true,
            JobState::Running => known.pool.is_some(),
            JobState::Queued | JobState::Gated => false,
        };
        let is_fresh = known.first_delivery_at.is_some_and(|heard| elapsed(heard, overview.now) < VERIFY_AFTER);
        if is_certain || (is_fresh && !known.restored) {
            return known;
        }
        match self.ask_about_job(overview, location, known.job.id, SHORT_LOOKUP_TIMEOUT).await {
            Ok(event) => merge(known, event),
            Err(_) => known,
        }
    }

    async fn find_run(
        &self,
        overview: &Overview,
        stored: &Stored,
        location: &JobLocation,
        run: RunId,
    ) -> Result<Vec<Subject>, Diagnostic> {
        let mut remembered = self.known_jobs(stored, JobFilter::Run(run), Some(&location.repository));
        let deadline = if remembered.is_empty() { LOOKUP_TIMEOUT } else { SHORT_LOOKUP_TIMEOUT };
        match self.ask(overview, location, Target::Run(run), deadline).await {
            Ok(listed) => {
                let merged = listed.into_iter().map(|event| {
                    match remembered.iter().position(|known| known.job.id == event.job.id) {
                        Some(index) => merge(remembered.swap_remove(index), event),
                        None => event.into(),
                    }
                });
                Ok(merged.map(|known| Subject::Job(Box::new(known))).collect())
            }
            Err(diagnostic) => Some(self.run_from_memory(overview, stored, run, Some(&location.repository)))
                .filter(|jobs| !jobs.is_empty())
                .ok_or(diagnostic),
        }
    }

    async fn find_id(&self, overview: &Overview, stored: &Stored, id: u64) -> Result<Vec<Subject>, Diagnostic> {
        let location = |repository: &Repository| JobLocation { host: String::new(), repository: repository.clone() };
        if let Some(known) = self.known_jobs(stored, JobFilter::Id(JobId(id)), None).pop() {
            let known = self.confirm(overview, &location(&known.job.repository), known).await;
            return Ok(vec![Subject::Job(Box::new(known))]);
        }
        let of_run = self.run_from_memory(overview, stored, RunId(id), None);
        if !of_run.is_empty() {
            return Ok(of_run);
        }
        let search = async {
            for repository in likely_repositories(overview, self.recent_repositories(JobId(id)).await) {
                if let Ok(job) = self.find_job(overview, stored, &location(&repository), JobId(id)).await {
                    return Some(vec![job]);
                }
            }
            None
        };
        timeout(LOOKUP_TIMEOUT, search).await.ok().flatten().ok_or_else(|| {
            Diagnostic::new(
                Reason::Unknown,
                format!(
                    "Startline has not heard of a job or a run {id}, and GitHub finds a job only by its repository"
                ),
                "give the job's full URL",
            )
        })
    }

    /// From webhooks, or if they know nothing of the run, from the scale set.
    fn run_from_memory(
        &self,
        overview: &Overview,
        stored: &Stored,
        run: RunId,
        repository: Option<&Repository>,
    ) -> Vec<Subject> {
        let reported = self.known_jobs(stored, JobFilter::Run(run), repository);
        if !reported.is_empty() {
            return reported.into_iter().map(|known| Subject::Job(Box::new(known))).collect();
        }
        let assigned = overview.pools.values().flat_map(|pool| {
            let of_run = pool.queue.iter().filter(|queued| queued.job.run == Some(run));
            of_run.map(|queued| Subject::Assigned(pool.key.clone(), queued.clone()))
        });
        let taken = self.executions(stored, Some(run), &[]);
        assigned.chain(taken.into_iter().map(Subject::Taken)).collect()
    }

    fn find_runner(&self, stored: &Stored, name: &RunnerName) -> Result<Vec<Subject>, Diagnostic> {
        let execution = self.executions(stored, None, &[name]).pop().ok_or_else(|| {
            Diagnostic::new(
                Reason::Unknown,
                format!("Startline knows of no job on the runner {name}"),
                "give the job's URL",
            )
        })?;
        let known = execution.job.id.and_then(|id| self.known_jobs(stored, JobFilter::Id(id), None).pop());
        Ok(vec![known.map_or(Subject::Taken(execution), |known| Subject::Job(Box::new(known)))])
    }

    async fn ask_about_job(
        &self,
        overview: &Overview,
        location: &JobLocation,
        id: JobId,
        deadline: Duration,
    ) -> Result<JobEvent, Diagnostic> {
        let job = self.ask(overview, location, Target::Job(id), deadline).await?.pop();
        job.ok_or_else(|| Diagnostic::new(Reason::Unknown, "GitHub's answer has no job", "ask again"))
    }

    async fn ask(
        &self,
        overview: &Overview,
        location: &JobLocation,
        target: Target,
        deadline: Duration,
    ) -> Result<Vec<JobEvent>, Diagnostic> {
        let key = (location.repository.clone(), target);
        if let Some(answer) = self.github_lookups.instead(self.asker, &key, overview.now) {
            return answer;
        }
        let answer = self.call_github(overview, location, target, deadline).await;
        self.github_lookups.keep(self.asker, key, &answer, overview.now);
        answer
    }

    /// Asks with the credentials of the pools that serve the repository, each of which goes only to its own host.
    async fn call_github(
        &self,
        overview: &Overview,
        location: &JobLocation,
        target: Target,
        deadline: Duration,
    ) -> Result<Vec<JobEvent>, Diagnostic> {
        let noun = if matches!(target, Target::Job(_)) { "job" } else { "run" };
        let pools = serving(overview, location);
        let mut credentials = BTreeSet::new();
        let distinct =
            pools.iter().filter(|pool| pool.config().is_some_and(|config| credentials.insert(&config.credential)));
        let clients: Vec<_> = distinct.filter_map(|pool| self.client(pool)).take(CREDENTIALS_TRIED).collect();
        let mut failure = None;
        let attempts = async {
            for client in clients {
                let answer = match target {
                    Target::Job(id) => client.job_interactive(&location.repository, id).await.map(|job| vec![job]),
                    Target::Run(id) => client.run_jobs(&location.repository, id).await,
                };
                match answer {
                    Ok(answer) => return Some(answer),
                    Err(error) => failure = Some(error),
                }
            }
            None
        };
        let attempted = timeout(deadline, attempts).await;
        let (why_not, fix) = match (attempted, failure) {
            (Ok(Some(answer)), _) => return Ok(answer),
            (Ok(None), Some(error)) if error.is_not_found() => (
                format!("GitHub shows it no such {noun} in {}", location.repository),
                "check the URL, and that the credential may read the repository's Actions".to_owned(),
            ),
            _ if let Some(diagnostic) = common_problem(&pools) => return Err(diagnostic),
            (Ok(None), Some(error)) => (error.diagnostic().message, error.diagnostic().fix),
            (Ok(None), None) => (
                format!("no pool serves {}, so it cannot ask GitHub", location.repository),
                "check the URL, or create a pool whose github.url covers the repository".to_owned(),
            ),
            (Err(_), _) => {
                ("GitHub did not answer in time".to_owned(), "ask again, and see GitHub's status page".to_owned())
            }
        };
        Err(Diagnostic::new(Reason::Unknown, format!("Startline has not heard of this {noun}, and {why_not}"), fix))
    }

    pub(super) fn client(&self, pool: &Pool) -> Option<ScopeClient> {
        let config = pool.config()?;
        Some(self.inputs.github.scope(config.credential.as_ref()?, &config.scope))
    }
}

fn jobs(subjects: &[Subject]) -> impl Iterator<Item = &KnownJob> {
    subjects.iter().filter_map(|subject| if let Subject::Job(known) = subject { Some(&**known) } else { None })
}

/// Repositories with waiting jobs, then those with a pool of their own, then the `recent` ones.
fn likely_repositories(overview: &Overview, recent: Vec<Repository>) -> Vec<Repository> {
    let waiting =
        overview.pools.values().flat_map(|pool| &pool.queue).filter_map(|queued| queued.job.repository.clone());
    let served = overview.pools.values().filter_map(|pool| match pool.config()?.scope.kind() {
        ScopeKind::Repository { owner, name } => Repository::parse(&format!("{owner}/{name}")),
        _ => None,
    });
    let mut seen = BTreeSet::new();
    let distinct = waiting.chain(served).chain(recent).filter(|repository| seen.insert(repository.clone()));
    distinct.take(REPOSITORIES_TRIED).collect()
}

/// The pools that may serve the repository: on its host, if any pool is.
fn serving<'a>(overview: &'a Overview, JobLocation { host, repository }: &JobLocation) -> Vec<&'a Pool> {
    let is_on_host = |pool: &Pool| pool.config().is_some_and(|config| config.scope.url().host() == host);
    let knows_host = overview.pools.values().any(is_on_host);
    let covers = |pool: &Pool| pool.config().is_some_and(|config| config.scope.may_include(repository));
    let mut pools: Vec<_> =
        overview.pools.values().filter(|pool| covers(pool) && (is_on_host(pool) || !knows_host)).collect();
    // A deleted pool's credential is tried last, because it is the likeliest to have been removed.
    pools.sort_by_key(|pool| pool.snapshot.deleted);
    pools
}

/// If every pool that could run the job is cut off from GitHub in the same way, it does not matter which one it is for.
fn common_problem(pools: &[&Pool]) -> Option<Diagnostic> {
    let pools: Vec<_> = pools.iter().filter(|pool| !pool.snapshot.deleted).collect();
    let first = pools.first()?.snapshot.diagnostic.as_ref()?;
    let is_cut_off =
        matches!(first.reason, Reason::CredentialsRejected | Reason::GitHubUnreachable | Reason::RateLimited);
    let is_shared =
        pools.iter().all(|pool| pool.snapshot.diagnostic.as_ref().is_some_and(|own| own.reason == first.reason));
    (is_cut_off && is_shared).then(|| first.clone())
}

/// Uses GitHub's answer if the job has moved on without a webhook saying so, or if only its id was known.
fn merge(mut known: KnownJob, event: JobEvent) -> KnownJob {
    if known.job.known_run().is_none() {
        known.job.update(event.job);
    }
    match known.state.may_become(&event.state) {
        false => known,
        true => KnownJob { state: event.state, runner: event.runner.map(|(name, _)| name).or(known.runner), ..known },
    }
}
