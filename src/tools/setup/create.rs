//! Creates the App through GitHub's manifest flow, and stores its key.

use std::{pin::pin, time::Duration};

use secrecy::{ExposeSecret, SecretString};

use super::{
    Flow, browser, diagnostic,
    journal::{BrowserSession, has_key},
    progress,
    server::Stage,
};
use crate::{
    github::manifest::{AppCredential, Code},
    model::Diagnostic,
};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

impl Flow<'_> {
    pub(super) async fn create(&self) -> Result<AppCredential, Diagnostic> {
        let Self { setup, server, journal, .. } = self;
        journal.reserve_space()?;
        progress(format_args!(
            "Creating a GitHub App for {}. Its key will go to {}.",
            server.manifest.scope, server.destination
        ));
        loop {
            let code = setup.unless_stopped(self.await_code()).await?;
            self.save_code(Some(code.clone()))?;
            // Check again, because the user may have taken so long that their cluster login has expired.
            setup.unless_stopped(setup.destination.dry_run()).await?;
            journal.reserve_space()?;

            if let Some(app) = self.uninterrupted(self.redeem(&code)).await? {
                return Ok(app);
            }
            self.save_code(None)?;
            let notice = diagnostic(
                "GitHub's code is over an hour old, or was already used and the response was lost",
                format!(
                    "if {} lists the App, delete it, since nobody has its key; then create it again",
                    server.manifest.apps_page()
                ),
            );
            progress(format_args!("{notice}"));
            self.set_stage(Stage::Create { notice: Some(notice) });
        }
    }

    fn open_page(&self) {
        let address = format!("http://127.0.0.1:{}/?state={}", self.port, self.server.state);
        browser::open_page(&address, self.port, self.setup.open_browser);
    }

    async fn await_code(&self) -> Result<Code, Diagnostic> {
        let mut stages = self.server.stage.subscribe();
        if matches!(*stages.borrow(), Stage::Create { .. }) {
            self.open_page();
        }
        loop {
            if let Stage::Redeem(code) = &*stages.borrow_and_update() {
                return Ok(code.clone());
            }
            stages.changed().await.ok();
        }
    }

    fn save_code(&self, code: Option<Code>) -> Result<(), Diagnostic> {
        self.journal.save_session(&BrowserSession { state: self.server.state.clone(), port: self.port, code })
    }

    async fn uninterrupted<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Some(result) = self.setup.stop.run_until_cancelled(&mut work).await {
            return result;
        }
        progress(format_args!("Stopping once the App's key is safe."));
        work.await
    }

    /// Exchanges the code for the App's key and stores it. Returns `None` if GitHub no longer accepts the code.
    async fn redeem(&self, code: &Code) -> Result<Option<AppCredential>, Diagnostic> {
        match self.github.redeem(code).await? {
            Some(response) => self.persist_key(&response).await.map(Some),
            None => Ok(None),
        }
    }

    /// Does not return until the journal or the destination has the key.
    async fn persist_key(&self, response: &SecretString) -> Result<AppCredential, Diagnostic> {
        let app = AppCredential::from_response(response.expose_secret(), &self.server.manifest.account);
        if app.is_none() && !has_key(response.expose_secret()) {
            return Err(diagnostic("GitHub's response does not contain the App's key", "check any proxy in between"));
        }
        let mut has_warned = false;
        loop {
            let saved = self.journal.save_response(response);
            let stored = match &app {
                Some(app) => self.setup.destination.store(app).await.map(|()| app.clone()),
                None => {
                    Err(diagnostic("GitHub's response has a key, but cannot be parsed", "take the key from it by hand"))
                }
            };
            match (stored, saved) {
                (Ok(app), _) => return Ok(app),
                // Prefer the journal's error, if there is one, because it names the file that has the key.
                (Err(store_error), Ok(())) => return self.journal.issued_key().and(Err(store_error)),
                (Err(store_error), Err(journal_error)) if !has_warned => progress(format_args!(
                    "The App's key is in memory only. Setup keeps trying, and ignores Ctrl-C, until one of these is \
                     fixed:\n- {store_error}\n- {journal_error}"
                )),
                (Err(_), Err(_)) => {}
            }
            has_warned = true;
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }
}
