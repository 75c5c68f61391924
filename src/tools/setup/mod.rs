//! `startline setup`: creates a GitHub App, stores its key, and waits until it is installed.
//!
//! ```text
//! check the destination ─▶ browser ─▶ code ─▶ key ─▶ destination ─▶ wait for the installation ─▶ values
//!                                       └─ journal ─┘
//! ```
//!
//! GitHub returns the key only once. So the destination is checked before the key is requested, signals are deferred
//! while the key is only in memory, and each run resumes from what the journal and the destination contain.

mod browser;
mod create;
mod destination;
mod install;
mod journal;
mod pages;
mod plan;
mod private;
mod server;
#[cfg(test)]
mod tests;
mod values;

use std::{
    fmt,
    io::{self, Write},
    net::Ipv4Addr,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

pub use self::{
    destination::Destination,
    values::{DEFAULT_NAMESPACE, DEFAULT_SECRET},
};
use self::{
    journal::{BrowserSession, Journal},
    plan::FirstStep,
    server::{Stage, WebServer},
};
use super::diagnostic;
use crate::{
    github::{
        Transport,
        manifest::{AppCredential, Client, Manifest},
    },
    model::Diagnostic,
    webhook::Listener,
};

/// How long to wait for the browser at the end. GitHub may report the installation before it redirects the browser.
const FINAL_PAGE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Setup {
    pub manifest: Manifest,
    /// Whether the owner is a user. Used only if GitHub does not say.
    pub user: bool,
    pub destination: Destination,
    pub transport: Transport,
    /// The user's XDG state directory.
    pub state_home: PathBuf,
    pub port: Option<u16>,
    pub open_browser: bool,
    /// The kubeconfig context. Like `ca_file`, it is used only in the printed commands and values.
    pub context: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub stop: CancellationToken,
}

/// A setup that is under way.
struct Flow<'a> {
    setup: &'a Setup,
    github: Client,
    journal: &'a Journal,
    server: Arc<WebServer>,
    port: u16,
}

impl Setup {
    /// Reports progress on standard error, and calls `print` with the chart's values.
    pub async fn run(&self, print: impl FnOnce(&str)) -> Result<(), Diagnostic> {
        let journal = Journal::open(&self.state_home, &self.manifest.account)?;
        let github = Client::new(self.transport.clone(), self.manifest.account.clone());
        let checked = self.unless_stopped(self.preflight(&journal, &github)).await;
        let (step, manifest) = checked.map_err(|diagnostic| with_resume_hint(diagnostic, &journal))?;

        let previous = journal.session();
        let listener = self.listen(previous.as_ref())?;
        let port = listener.local_addr().port();
        let session = match previous {
            Some(session) => session,
            None => BrowserSession { state: new_state_token()?, port, code: None },
        };
        journal.save_session(&BrowserSession { port, ..session.clone() })?;
        let first = match (&step, session.code) {
            (FirstStep::Create, None) => Stage::Create { notice: None },
            (FirstStep::Create, Some(code)) => Stage::Redeem(code),
            _ => Stage::Store,
        };
        let server = Arc::new(WebServer {
            manifest,
            destination: self.destination.to_string(),
            state: session.state,
            stage: watch::Sender::new(first),
            browser_returned: Notify::new(),
            final_page_served: Notify::new(),
        });

        let flow = Flow { setup: self, github, journal: &journal, server, port };
        let finished = CancellationToken::new();
        let work = async {
            let _stops_the_server = finished.drop_guard_ref();
            let result = flow.run(step, print).await.map_err(|diagnostic| with_resume_hint(diagnostic, &journal));
            result.inspect_err(|diagnostic| flow.set_stage(Stage::Failed(diagnostic.clone())))
        };
        tokio::join!(work, listener.serve(flow.server.router(), finished.clone())).0
    }

    /// Decides where to start, and runs every check that can fail before the user is asked to do anything.
    async fn preflight(&self, journal: &Journal, github: &Client) -> Result<(FirstStep, Manifest), Diagnostic> {
        let step = plan::first_step(journal.issued_key()?, self.destination.contents().await?, &self.manifest.account);
        let step = step.ok_or_else(|| self.destination.occupied_error())?;
        let reported = github.is_user(&self.manifest.owner).await?;
        if reported.is_none() && !self.user {
            let owner = &self.manifest.owner;
            progress(format_args!("GitHub does not show {owner}, so it is assumed to be an organisation."));
            progress(format_args!("If GitHub's page is not found, check the spelling, or give --user."));
        }
        let owner_is_user = plan::owner_is_user(&self.manifest, reported, self.user)?;
        if !matches!(step, FirstStep::Install(_)) {
            self.destination.dry_run().await?;
        }
        Ok((step, Manifest { owner_is_user, ..self.manifest.clone() }))
    }

    fn listen(&self, previous: Option<&BrowserSession>) -> Result<Listener, Diagnostic> {
        let bind = |port| Listener::bind((Ipv4Addr::LOCALHOST, port).into(), None);
        match self.port {
            Some(port) => bind(port),
            None => bind(previous.map_or(0, |session| session.port)).or_else(|_| bind(0)),
        }
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T, Diagnostic>>) -> Result<T, Diagnostic> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(diagnostic("setup was interrupted", RESUME_FIX)),
            result = work => result,
        }
    }
}

impl Flow<'_> {
    async fn run(&self, step: FirstStep, print: impl FnOnce(&str)) -> Result<(), Diagnostic> {
        let (setup, is_new) = (self.setup, matches!(step, FirstStep::Create));
        let app = self.ensure_app(step).await?;
        self.journal.forget_key()?;
        let (profile, expects_browser) =
            setup.unless_stopped(self.await_installation(&app, is_new)).await.map_err(|failure| {
                let fix = format!("{}. The App's key stays in {}", failure.fix, setup.destination);
                Diagnostic::new(failure.reason, failure.message, fix)
            })?;

        self.set_stage(Stage::Done { app: profile.name.clone() });
        progress(format_args!("The App is installed. Standard output has the chart's values and the next commands.\n"));
        let storage = setup.destination.check_storage().await;
        print(&values::render(setup, profile.webhook.as_ref().filter(|_| app.has_webhook_secret()), storage));
        self.journal.remove();
        if expects_browser {
            let served = tokio::time::timeout(FINAL_PAGE_TIMEOUT, self.server.final_page_served.notified());
            setup.stop.run_until_cancelled(served).await;
        }
        Ok(())
    }

    /// Creates or resumes the App. On success, its key is in the destination.
    async fn ensure_app(&self, step: FirstStep) -> Result<AppCredential, Diagnostic> {
        let destination = &self.setup.destination;
        let app = match step {
            FirstStep::Create => self.create().await?,
            FirstStep::Store(app) => destination.store(&app).await.map(|()| app)?,
            FirstStep::Install(app) => {
                progress(format_args!("Resuming with the App whose key is in {destination}."));
                return Ok(app);
            }
        };
        progress(format_args!("The key of the App {} is stored in {destination}.", app.id));
        Ok(app)
    }

    fn set_stage(&self, stage: Stage) {
        self.server.stage.send_replace(stage);
    }
}

const RESUME_FIX: &str = "run the same command again, and it resumes from here";

/// Extends the error's fix with how to resume from what the journal has saved.
fn with_resume_hint(failure: Diagnostic, journal: &Journal) -> Diagnostic {
    let saved = match (journal.issued_key(), journal.session().and_then(|session| session.code)) {
        (Ok(Some(_)), _) => format!("The App's key is safe in {}: run setup again", journal.response_path().display()),
        (Ok(None), Some(_)) => format!(
            "GitHub keeps a confirmed App for an hour: run setup again by then, or remove {} to start over",
            journal.response_path().with_file_name("visit.json").display()
        ),
        _ => return failure,
    };
    Diagnostic::new(failure.reason, failure.message, format!("{}. {saved}", failure.fix))
}

fn new_state_token() -> Result<String, Diagnostic> {
    let mut bytes = [0; 16];
    let filled = rustls::crypto::aws_lc_rs::default_provider().secure_random.fill(&mut bytes);
    filled.map_err(|_| diagnostic("the system's random number generator failed", "use another machine"))?;
    Ok(hex::encode(bytes))
}

/// Ignores write errors, because a closed terminal must not stop the key from being saved.
fn progress(line: fmt::Arguments) {
    writeln!(io::stderr(), "{line}").ok();
}
