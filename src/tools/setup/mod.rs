//! `startline setup`: from nothing to an installed GitHub App whose key is stored.
//!
//! ```text
//! check the destination ─▶ browser ─▶ code ─▶ key ─▶ destination ─▶ wait for the installation ─▶ values
//!                                       └─ journal ─┘
//! ```
//!
//! GitHub gives the key once. So nothing is asked of it until the key has somewhere to go, no signal is heeded while
//! the key is in memory alone, and each run begins where the journal and the destination show that the last one ended.

mod browser;
mod create;
mod destination;
mod install;
mod journal;
mod pages;
mod plan;
mod private;
mod site;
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
    values::{NAMESPACE, SECRET},
};
use self::{
    journal::{Journal, Visit},
    plan::Start,
    site::{Site, Stage},
};
use crate::{
    github::{
        Transport,
        manifest::{AppCredential, Client, Manifest},
    },
    model::{Diagnostic, Reason},
    webhook::Listener,
};

/// GitHub may tell us of the installation a moment before it sends the browser back.
const LINGER: Duration = Duration::from_secs(15);

pub struct Setup {
    pub manifest: Manifest,
    /// Whether the owner is a user, should GitHub not say.
    pub user: bool,
    pub destination: Destination,
    pub transport: Transport,
    /// The user's folder for programs' state.
    pub state_home: PathBuf,
    pub port: Option<u16>,
    pub open_browser: bool,
    /// For the commands and values that are printed.
    pub context: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub stop: CancellationToken,
}

/// A setup that is under way.
struct Flow<'a> {
    setup: &'a Setup,
    github: Client,
    journal: &'a Journal,
    site: Arc<Site>,
    port: u16,
}

impl Setup {
    /// Tells its progress on standard error, and hands `print` the chart's values.
    pub async fn run(&self, print: impl FnOnce(&str)) -> Result<(), Diagnostic> {
        let journal = Journal::open(&self.state_home, &self.manifest.account)?;
        let github = Client::new(self.transport.clone(), self.manifest.account.clone());
        let surveyed = self.unless_stopped(self.survey(&journal, &github)).await;
        let (start, manifest) = surveyed.map_err(|diagnostic| with_way_back(diagnostic, &journal))?;

        let earlier = journal.visit();
        let listener = self.listen(earlier.as_ref())?;
        let port = listener.local_addr().port();
        let visit = earlier.map_or_else(|| Ok(Visit { state: new_state()?, port, code: None }), Ok::<_, Diagnostic>)?;
        journal.note(&Visit { port, ..visit.clone() })?;
        let first = match (&start, visit.code) {
            (Start::Create, None) => Stage::Create { notice: None },
            (Start::Create, Some(code)) => Stage::Redeem(code),
            _ => Stage::Store,
        };
        let site = Arc::new(Site {
            manifest,
            destination: self.destination.to_string(),
            state: visit.state,
            stage: watch::Sender::new(first),
            returned: Notify::new(),
            seen_off: Notify::new(),
        });

        let (flow, ended) = (Flow { setup: self, github, journal: &journal, site, port }, CancellationToken::new());
        let work = async {
            let _closes_the_site = ended.drop_guard_ref();
            let result = flow.run(start, print).await.map_err(|diagnostic| with_way_back(diagnostic, &journal));
            result.inspect_err(|diagnostic| flow.show(Stage::Failed(diagnostic.clone())))
        };
        tokio::join!(work, listener.serve(flow.site.router(), ended.clone())).0
    }

    /// Finds where to begin, and fails on all that can be known to fail before a person is asked to do anything.
    async fn survey(&self, journal: &Journal, github: &Client) -> Result<(Start, Manifest), Diagnostic> {
        let start = plan::start(journal.issued()?, self.destination.held().await?, &self.manifest.account);
        if let Start::Refuse = start {
            return Err(self.destination.taken());
        }
        let reported = github.is_user(&self.manifest.owner).await?;
        if reported.is_none() && !self.user {
            let owner = &self.manifest.owner;
            say(format_args!("GitHub does not show {owner}, so it is taken for an organisation."));
            say(format_args!("If GitHub's page is not found, check the spelling, or give --user."));
        }
        let owner_is_user = plan::owner_is_user(&self.manifest, reported, self.user)?;
        if !matches!(start, Start::Install(_)) {
            self.destination.rehearse().await?;
        }
        Ok((start, Manifest { owner_is_user, ..self.manifest.clone() }))
    }

    fn listen(&self, earlier: Option<&Visit>) -> Result<Listener, Diagnostic> {
        let bind = |port| Listener::bind((Ipv4Addr::LOCALHOST, port).into(), None);
        match self.port {
            Some(port) => bind(port),
            None => bind(earlier.map_or(0, |visit| visit.port)).or_else(|_| bind(0)),
        }
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T, Diagnostic>>) -> Result<T, Diagnostic> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(diagnostic("setup was interrupted", RESUME)),
            result = work => result,
        }
    }
}

impl Flow<'_> {
    async fn run(&self, start: Start, print: impl FnOnce(&str)) -> Result<(), Diagnostic> {
        let (setup, is_new) = (self.setup, matches!(start, Start::Create));
        let app = self.obtain(start).await?;
        self.journal.forget_key()?;
        let (profile, browser_is_due) =
            setup.unless_stopped(self.await_installation(&app, is_new)).await.map_err(|failure| {
                let fix = format!("{}. The App's key stays in {}", failure.fix, setup.destination);
                Diagnostic::new(failure.reason, failure.message, fix)
            })?;

        self.show(Stage::Done { app: profile.name.clone() });
        say(format_args!("The App is installed. Standard output has the values and the commands to go on with.\n"));
        print(&values::render(setup, profile.webhook.as_ref().filter(|_| app.has_webhook_secret())));
        self.journal.close();
        if browser_is_due {
            setup.stop.run_until_cancelled(tokio::time::timeout(LINGER, self.site.seen_off.notified())).await;
        }
        Ok(())
    }

    /// Ends with the key in the destination.
    async fn obtain(&self, start: Start) -> Result<AppCredential, Diagnostic> {
        let destination = &self.setup.destination;
        let app = match start {
            Start::Refuse => return Err(destination.taken()),
            Start::Create => self.create().await?,
            Start::Store(app) => destination.store(&app).await.map(|()| app)?,
            Start::Install(app) => {
                say(format_args!("Carrying on with the App whose key is in {destination}."));
                return Ok(app);
            }
        };
        say(format_args!("The key of the App {} is stored in {destination}.", app.id));
        Ok(app)
    }

    fn show(&self, stage: Stage) {
        self.site.stage.send_replace(stage);
    }
}

const RESUME: &str = "run the same command again, and it carries on from here";

/// Adds to a failure what the journal has saved from it.
fn with_way_back(failure: Diagnostic, journal: &Journal) -> Diagnostic {
    let saved = match (journal.issued(), journal.visit().and_then(|visit| visit.code)) {
        (Ok(Some(_)), _) => format!("The App's key is safe in {}: run setup again", journal.answer_path().display()),
        (Ok(None), Some(_)) => format!(
            "GitHub keeps a confirmed App for an hour: run setup again by then, or remove {} to start afresh",
            journal.answer_path().with_file_name("visit.json").display()
        ),
        _ => return failure,
    };
    Diagnostic::new(failure.reason, failure.message, format!("{}. {saved}", failure.fix))
}

fn new_state() -> Result<String, Diagnostic> {
    let mut bytes = [0; 16];
    let filled = rustls::crypto::aws_lc_rs::default_provider().secure_random.fill(&mut bytes);
    filled.map(|()| hex::encode(bytes)).map_err(|_| diagnostic("this system gives no random numbers", "use another"))
}

/// A terminal that has gone must not stop a key on its way to the disk.
fn say(line: fmt::Arguments) {
    writeln!(io::stderr(), "{line}").ok();
}

fn diagnostic(message: impl AsRef<str>, fix: impl AsRef<str>) -> Diagnostic {
    Diagnostic::new(Reason::Unknown, message, fix)
}
