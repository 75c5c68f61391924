//! From the first page to a key in the destination.

use std::{pin::pin, time::Duration};

use secrecy::{ExposeSecret, SecretString};

use super::{
    Flow, browser, diagnostic,
    journal::{Visit, has_key},
    say,
    site::Stage,
};
use crate::{
    github::manifest::{AppCredential, Code},
    model::Diagnostic,
};

const PAUSE: Duration = Duration::from_secs(1);

impl Flow<'_> {
    pub(super) async fn create(&self) -> Result<AppCredential, Diagnostic> {
        let Self { setup, site, journal, .. } = self;
        journal.make_room()?;
        say(format_args!(
            "Creating a GitHub App for {}. Its key will go to {}.",
            site.manifest.scope, site.destination
        ));
        loop {
            let code = setup.unless_stopped(self.await_code()).await?;
            self.note(Some(code.clone()))?;
            // The person may have taken long, and their login to the cluster may have run out.
            setup.unless_stopped(setup.destination.rehearse()).await?;
            journal.make_room()?;

            if let Some(app) = self.despite_signals(self.redeem(&code)).await? {
                return Ok(app);
            }
            self.note(None)?;
            let notice = diagnostic(
                "GitHub's code is over an hour old, or was spent on an answer that never arrived",
                format!(
                    "if {} lists the App, delete it, since nobody has its key; then create it again",
                    site.manifest.apps_page()
                ),
            );
            say(format_args!("{notice}"));
            self.show(Stage::Create { notice: Some(notice) });
        }
    }

    fn invite(&self) {
        let address = format!("http://127.0.0.1:{}/?state={}", self.port, self.site.state);
        browser::invite(&address, self.port, self.setup.open_browser);
    }

    async fn await_code(&self) -> Result<Code, Diagnostic> {
        let mut stages = self.site.stage.subscribe();
        if matches!(*stages.borrow(), Stage::Create { .. }) {
            self.invite();
        }
        loop {
            if let Stage::Redeem(code) = &*stages.borrow_and_update() {
                return Ok(code.clone());
            }
            stages.changed().await.ok();
        }
    }

    fn note(&self, code: Option<Code>) -> Result<(), Diagnostic> {
        self.journal.note(&Visit { state: self.site.state.clone(), port: self.port, code })
    }

    async fn despite_signals<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Some(result) = self.setup.stop.run_until_cancelled(&mut work).await {
            return result;
        }
        say(format_args!("Stopping once the App's key is safe."));
        work.await
    }

    /// `None` if GitHub no longer takes the code.
    async fn redeem(&self, code: &Code) -> Result<Option<AppCredential>, Diagnostic> {
        match self.github.redeem(code).await? {
            Some(answer) => self.secure(&answer).await.map(Some),
            None => Ok(None),
        }
    }

    /// Does not return until the journal or the destination has the key.
    async fn secure(&self, answer: &SecretString) -> Result<AppCredential, Diagnostic> {
        let app = AppCredential::from_answer(answer.expose_secret(), &self.site.manifest.account);
        if app.is_none() && !has_key(answer.expose_secret()) {
            return Err(diagnostic("the answer that should hold the App's key has none", "check any proxy on the way"));
        }
        let mut has_warned = false;
        loop {
            let kept = self.journal.keep(answer);
            let stored = match &app {
                Some(app) => self.setup.destination.store(app).await.map(|()| app.clone()),
                None => {
                    Err(diagnostic("GitHub's answer has a key, but cannot be read", "take the key from it by hand"))
                }
            };
            match (stored, kept) {
                (Ok(app), _) => return Ok(app),
                // The journal's complaint, if it has one, names the file.
                (Err(refused), Ok(())) => return self.journal.issued().and(Err(refused)),
                (Err(refused), Err(unkept)) if !has_warned => say(format_args!(
                    "The App's key is in memory only. Setup keeps trying, and ignores Ctrl-C, until one of these is \
                     mended:\n- {refused}\n- {unkept}"
                )),
                (Err(_), Err(_)) => {}
            }
            has_warned = true;
            tokio::time::sleep(PAUSE).await;
        }
    }
}
