//! Sends saved or relayed deliveries to a receiver, as GitHub would.
//!
//! ```text
//! payloads ───▶ saved ── signed afresh ─────────────────┐
//!                 ▲                                     ├──▶ target
//! recording ──────┘◀── smee ── with GitHub's signature ─┘
//! ```
//!
//! Anyone can post to a smee channel, so nothing from one is signed here until a receiver has accepted it.

mod client;
mod documents;
mod message;
mod recording;
mod saved;
mod smee;
mod target;
#[cfg(test)]
mod tests;

use std::{fmt, time::Duration};

pub use client::{cause, client_for, shown};
pub use recording::Recorder;
pub use saved::{Saved, as_new_jobs, read_deliveries, read_secret};
use secrecy::SecretString;
pub use smee::Channel;
pub use target::Target;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use self::{recording::Entry, smee::Heard};
use crate::model::{Diagnostic, Reason};

/// A longer wait is announced, so that it is not taken for a hang.
const NOTICEABLE_WAIT: Duration = Duration::from_secs(5);

/// What became of the deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub accepted: u64,
    pub failed: u64,
}

impl Tally {
    fn add(&mut self, accepted: bool) {
        *(if accepted { &mut self.accepted } else { &mut self.failed }) += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} accepted, {} failed", self.accepted, self.failed)
    }
}

/// Sends each in turn. A refusal is told and counted; a receiver that does not answer ends the replay.
pub async fn send_saved(
    deliveries: Vec<Saved>,
    secret: &SecretString,
    paced: bool,
    target: &Target,
    mut say: impl FnMut(String),
) -> Result<Tally, Diagnostic> {
    let (mut tally, mut due) = (Tally::default(), Instant::now());
    for Saved { place, after, trusted, mut message } in deliveries {
        if paced {
            if after >= NOTICEABLE_WAIT {
                say(format!("waiting {} s, as recorded", after.as_secs()));
            }
            due = due.checked_add(after).unwrap_or(due);
            sleep_until(due).await;
        }
        message.renew_guid();
        if trusted {
            message.sign(secret);
        }
        let answer = target.send(&message).await?;
        tally.add(answer.is_accepted());
        let note = match trusted || answer.is_accepted() {
            true => "",
            false => " (not signed again, as no receiver had accepted it when it was recorded)",
        };
        say(format!("{place}: {message} -> {answer}{note}"));
    }
    Ok(tally)
}

/// Passes on what the channel carries until `stop`, whatever the receiver answers and however often either is away.
pub async fn relay(
    mut channel: Channel,
    target: &Target,
    mut recorder: Option<Recorder>,
    stop: CancellationToken,
    mut say: impl FnMut(String),
) -> Result<Tally, Diagnostic> {
    let mut tally = Tally::default();
    while let Some(heard) = stop.run_until_cancelled(channel.next()).await {
        match heard? {
            Heard::Connected => say(format!("relaying {channel} to {target}")),
            Heard::Lost(why) => {
                say(format!("cannot hear {channel}: {why}; trying again, and missing what is sent meanwhile"))
            }
            Heard::Unusable(why) => say(format!("skipped a message: {why}")),
            Heard::Delivery { at, message } => {
                let answer = target.send(&message).await;
                let accepted = answer.as_ref().is_ok_and(|answer| answer.is_accepted());
                tally.add(accepted);
                let result = answer.map_or_else(|diagnostic| diagnostic.to_string(), |answer| answer.to_string());
                let line = format!("{}: {message} -> {result}", at.strftime("%H:%M:%SZ"));
                let recorded = recorder.as_mut().map(|recorder| recorder.append(&Entry { at, accepted, message }));
                say(line);
                recorded.transpose()?;
            }
        }
    }
    Ok(tally)
}

fn diagnostic(message: impl AsRef<str>, fix: impl AsRef<str>) -> Diagnostic {
    Diagnostic::new(Reason::Unknown, message, fix)
}
