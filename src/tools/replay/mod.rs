//! Sends saved or relayed deliveries to a receiver, as GitHub would.
//!
//! ```text
//! payloads ───▶ saved ── signed again ──────────────────┐
//!                 ▲                                     ├──▶ target
//! recording ──────┘◀── smee ── with GitHub's signature ─┘
//! ```
//!
//! Anyone can post to a smee channel, so nothing from one is signed here until a receiver has accepted it.

mod documents;
mod message;
mod recording;
mod saved;
mod smee;
mod target;
#[cfg(test)]
mod tests;

use std::{fmt, time::Duration};

pub use recording::Recorder;
pub use saved::{CheckedFile, NewJobIds, check_files, read_secret};
use secrecy::SecretString;
#[cfg(any(test, feature = "fuzz"))]
pub use smee::read_frame;
pub use smee::{Channel, ChannelEvent};
pub use target::Target;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use self::{recording::Entry, saved::SavedDelivery};
use super::diagnostic;
use crate::model::Diagnostic;

/// Longer waits are announced, so that they are not mistaken for a hang.
const LONG_WAIT: Duration = Duration::from_secs(5);

/// How many deliveries the receiver accepted, and how many failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub accepted: u64,
    pub failed: u64,
}

impl Summary {
    fn add(&mut self, accepted: bool) {
        *(if accepted { &mut self.accepted } else { &mut self.failed }) += 1;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} accepted, {} failed", self.accepted, self.failed)
    }
}

/// Sends the deliveries in order. A rejection is printed and counted. An unreachable receiver ends the replay.
pub async fn send_saved(
    files: &[CheckedFile],
    mut new_ids: Option<NewJobIds>,
    secret: &SecretString,
    paced: bool,
    target: &Target,
    mut print: impl FnMut(String),
) -> Result<Summary, Diagnostic> {
    let (mut summary, mut due) = (Summary::default(), Instant::now());
    for file in files {
        for delivery in file.deliveries()? {
            let SavedDelivery { location, delay, trusted, mut message } = delivery?;
            if paced {
                if delay >= LONG_WAIT {
                    print(format!("waiting {} s, as recorded", delay.as_secs()));
                }
                due = due.checked_add(delay).unwrap_or(due);
                sleep_until(due).await;
            }
            message.renew_guid();
            if trusted {
                new_ids.iter_mut().for_each(|ids| ids.assign(&mut message.body));
                message.sign(secret);
            }
            let response = target.send(&message).await?;
            summary.add(response.is_accepted());
            let note = match trusted || response.is_accepted() {
                true => "",
                false => " (not signed again, as no receiver had accepted it when it was recorded)",
            };
            print(format!("{location}: {message} -> {response}{note}"));
        }
    }
    Ok(summary)
}

/// Forwards the channel's deliveries until `stop`. Rejections, and outages of either side, do not end the relay.
pub async fn relay(
    mut channel: Channel,
    target: &Target,
    mut recorder: Option<Recorder>,
    stop: CancellationToken,
    mut print: impl FnMut(String),
) -> Result<Summary, Diagnostic> {
    let mut summary = Summary::default();
    while let Some(event) = stop.run_until_cancelled(channel.next()).await {
        match event? {
            ChannelEvent::Connected => print(format!("relaying {channel} to {target}")),
            ChannelEvent::Disconnected(reason) => {
                print(format!("cannot listen to {channel}: {reason}; retrying, but deliveries sent meanwhile are lost"))
            }
            ChannelEvent::Skipped(reason) => print(format!("skipped a message: {reason}")),
            ChannelEvent::Delivery { at, message } => {
                let response = target.send(&message).await;
                let accepted = response.as_ref().is_ok_and(|response| response.is_accepted());
                summary.add(accepted);
                let result = response.map_or_else(|diagnostic| diagnostic.to_string(), |response| response.to_string());
                let line = format!("{}: {message} -> {result}", at.strftime("%H:%M:%SZ"));
                let recorded = recorder.as_mut().map(|recorder| recorder.append(&Entry { at, accepted, message }));
                print(line);
                recorded.transpose()?;
            }
        }
    }
    Ok(summary)
}
