//! Imports the past jobs of an organisation or a repository from GitHub's REST API, one call at a time.

use std::time::Duration;

use jiff::Timestamp;

use super::{Imported, Progress};
use crate::{
    clock::Clock,
    github::{self, Page, PastRun, ScopeClient},
    history::{Import, Row, Source, Store},
    model::{Backoff, Diagnostic, Repository, ScopeKind, earlier, elapsed, later, text::span},
    tools::diagnostic,
};

/// GitHub lists no more runs than this for one range of times.
const MAX_LISTED_RUNS: usize = 1000;
/// Enough for 50 attempts of a full matrix, and for 100,000 repositories.
const MAX_PAGES: usize = 1000;
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
const MAX_FAILURES: u32 = 5;
const SECOND: Duration = Duration::from_secs(1);

struct Importer<'a> {
    github: &'a ScopeClient,
    clock: Clock,
    progress: Progress<'a>,
    /// The repositories that are done, and all of them.
    position: (u64, u64),
    imported: Imported,
}

/// Imports the runs that were created in the period.
pub async fn run(
    github: &ScopeClient,
    (since, until): (Timestamp, Timestamp),
    store: &Store,
    clock: Clock,
    progress: Progress<'_>,
) -> Result<Imported, Diagnostic> {
    let mut importer = Importer { github, clock, progress, position: (0, 1), imported: Imported::default() };
    let repositories = importer.repositories(since).await?;
    let import = Import::begin(store, &github.scope().to_string(), since, until).await?;
    for (done, repository) in (0..).zip(&repositories) {
        importer.position = (done, repositories.len() as u64);
        match importer.import_repository(&import, repository, (since, until)).await {
            Ok(()) => {}
            // A token may be limited to some of an organisation's repositories.
            Err(Failure::GitHub(error)) if error.is_refusal() => {
                importer.imported.failures.push(format!("{repository}: {}", error.diagnostic().message))
            }
            Err(Failure::GitHub(error)) => {
                return Err(diagnostic(
                    error.diagnostic().message,
                    "run the same command again; it goes on where it stopped",
                ));
            }
            Err(Failure::Store(problem)) => return Err(problem),
        }
    }
    Ok(Imported { added: import.finish(importer.imported.failures.is_empty()).await?, ..importer.imported })
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Failure {
    GitHub(#[from] github::Error),
    Store(#[from] Diagnostic),
}

impl Importer<'_> {
    /// It also finds a wrong URL or token, before anything is stored.
    async fn repositories(&self, since: Timestamp) -> Result<Vec<Repository>, Diagnostic> {
        let (github, scope) = (self.github, self.github.scope());
        let found = match scope.kind() {
            ScopeKind::Organization(_) => self.all_pages(|page| github.repositories(page)).await,
            ScopeKind::Repository { owner, name } => {
                let repository = Repository { owner: owner.as_str().into(), name: name.as_str().into() };
                let answer = self.patiently(|| github.past_runs(&repository, (since, since), 1)).await;
                answer.map(|_| vec![repository])
            }
            ScopeKind::Enterprise(_) => {
                return Err(diagnostic("GitHub lists no jobs for a whole enterprise", "import each organisation"));
            }
        };
        found.map_err(|error| match error.is_refusal() {
            true => diagnostic(
                error.diagnostic().message,
                format!(
                    "check that {scope} is an organisation or a repository, and that the token may read its Actions"
                ),
            ),
            false => error.diagnostic(),
        })
    }

    async fn import_repository(
        &mut self,
        import: &Import,
        repository: &Repository,
        period: (Timestamp, Timestamp),
    ) -> Result<(), Failure> {
        let (github, mut ranges) = (self.github, vec![period]);
        while let Some(range @ (from, to)) = ranges.pop() {
            for number in 1..=MAX_PAGES {
                let page = self.patiently(|| github.past_runs(repository, range, number)).await?;
                if page.total > MAX_LISTED_RUNS && from.as_second() < to.as_second() {
                    let after_middle = later(from, Duration::from_secs(elapsed(from, to).as_secs() / 2 + 1));
                    ranges.extend([(from, earlier(after_middle, SECOND)), (after_middle, to)]);
                    break;
                }
                self.import_runs(import, repository, page.items).await?;
                if page.is_last {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn import_runs(
        &mut self,
        import: &Import,
        repository: &Repository,
        runs: Vec<PastRun>,
    ) -> Result<(), Failure> {
        // A run that has been re-run since has a new attempt, and is read again.
        let key = |run: &PastRun| format!("{}#{}/{}", repository.to_string().to_lowercase(), run.id, run.attempt);
        let known = import.known_runs(&Vec::from_iter(runs.iter().map(key))).await?;
        self.imported.known_runs += known.len() as u64;
        for run in runs.iter().filter(|run| run.has_ended && !known.contains(&key(run))) {
            self.report(&format!(
                "{repository}, runs of {}, {} jobs so far",
                run.created.strftime("%F"),
                self.imported.read
            ));
            let jobs = match self.all_pages(|page| self.github.past_jobs(repository, run.id, page)).await {
                // Someone has deleted the run meanwhile.
                Err(error) if error.is_not_found() => continue,
                other => other?,
            };
            let rows = jobs.iter().filter_map(|event| {
                let row = Row::of_finished_job(
                    &event.job,
                    &event.state,
                    event.runner.as_ref().map(|(name, _)| name),
                    Source::Import,
                )?;
                row.ended_at.is_some().then(|| Row { workflow_file: run.workflow_file.clone(), ..row })
            });
            let rows = Vec::from_iter(rows);
            import.add_run(&key(run), run.created, &rows).await?;
            self.imported.read += rows.len() as u64;
            self.imported.left_out += (jobs.len() - rows.len()) as u64;
        }
        Ok(())
    }

    async fn all_pages<T, F>(&self, call: impl Fn(usize) -> F) -> Result<Vec<T>, github::Error>
    where
        F: Future<Output = Result<Page<T>, github::Error>>,
    {
        let mut all = Vec::new();
        for number in 1..=MAX_PAGES {
            let page = self.patiently(|| call(number)).await?;
            all.extend(page.items);
            if page.is_last {
                break;
            }
        }
        Ok(all)
    }

    /// Waits out a rate limit, and repeats a call that failed for any reason but a refusal.
    async fn patiently<T, F>(&self, call: impl Fn() -> F) -> Result<T, github::Error>
    where
        F: Future<Output = Result<T, github::Error>>,
    {
        let mut failures = 0;
        loop {
            let error = match call().await {
                Err(error) if failures < MAX_FAILURES && (error.retry_at().is_some() || !error.is_refusal()) => error,
                result => return result,
            };
            let (delay, why) = match error.retry_at() {
                Some(at) => (elapsed(self.clock.now(), at) + SECOND, "GitHub's rate limit".into()),
                None => (RETRY.delay(failures), format!("another try: {}", error.diagnostic().message)),
            };
            self.report(&format!("waiting {} for {why}", span(delay)));
            tokio::time::sleep(delay).await;
            failures += 1;
        }
    }

    fn report(&self, doing: &str) {
        (self.progress)(self.position.0, self.position.1, doing);
    }
}
