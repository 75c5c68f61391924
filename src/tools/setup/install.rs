//! Waits for the user to install the App.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tokio::time::{Instant, timeout};

use super::{Flow, RESUME_FIX, diagnostic, pages::install_advice, plan, progress, server::Stage};
use crate::{
    github::manifest::{AppCredential, Installed, Manifest, Profile},
    model::{Diagnostic, Reason},
};

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const INSTALL_TIMEOUT: Duration = Duration::from_hours(1);
/// A new App can take a moment to reach all of GitHub's servers.
const NEW_APP_BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_times(3);

impl Flow<'_> {
    /// Also returns whether the App was installed while we waited, in which case GitHub redirects the browser to us.
    pub(super) async fn await_installation(
        &self,
        app: &AppCredential,
        is_new: bool,
    ) -> Result<(Profile, bool), Diagnostic> {
        let profile = (|| self.github.profile(app)).retry(NEW_APP_BACKOFF).when(|_| is_new).await?;
        let manifest = Manifest { owner_is_user: profile.owner_is_user, ..self.server.manifest.clone() };
        plan::check_app(&manifest, &profile, app.has_webhook_secret())?;

        // `last_hint` is `None` until the user is asked to install, and `Some(None)` while there is nothing to add.
        let (started, mut last_hint) = (Instant::now(), None);
        while started.elapsed() < INSTALL_TIMEOUT {
            let hint = match self.github.installed(app, &manifest).await {
                Ok(Installed::OnSomeRepositories) if manifest.repository().is_none() => {
                    progress(format_args!(
                        "The App sees only the repositories that were selected. It gets no webhook for the jobs of \
                         others, and `why` cannot look them up."
                    ));
                    return Ok((profile, last_hint == Some(None)));
                }
                Ok(Installed::OnSomeRepositories | Installed::Everywhere) => {
                    return Ok((profile, last_hint == Some(None)));
                }
                Ok(Installed::Nowhere) => None,
                Ok(Installed::Suspended) => Some("The App's installation is suspended. Unsuspend it.".into()),
                Ok(Installed::WithoutTheRepository) => Some(format!(
                    "The App is installed, but not on {}. Add that repository, or check its spelling.",
                    manifest.repository().unwrap_or_default()
                )),
                Err(failure) if failure.reason == Reason::GitHubUnreachable => {
                    Some(format!("Still waiting, but {failure}"))
                }
                Err(failure) => return Err(failure),
            };
            if last_hint.is_none() {
                let (owner, page, advice) = (&manifest.owner, &profile.install_page, install_advice(&manifest));
                progress(format_args!(
                    "\nNow install it on {owner}. {advice}\n\n    {page}\n\nWaiting for the installation."
                ));
            }
            if let Some(hint) = hint.as_ref().filter(|_| last_hint.as_ref() != Some(&hint)) {
                progress(format_args!("{hint}"));
            }
            let (app, page) = (profile.name.clone(), profile.install_page.clone());
            self.set_stage(Stage::Install { app, page, hint: hint.clone() });
            last_hint = Some(hint);
            timeout(POLL_INTERVAL, self.server.browser_returned.notified()).await.ok();
        }
        Err(diagnostic("the App has not been installed within an hour", RESUME_FIX))
    }
}
