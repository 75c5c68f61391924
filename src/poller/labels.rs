//! Keeps a scale set's labels as the pool wishes. Only the holder of the session may do this.

use std::{convert::Infallible, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tracing::{debug, warn};

use super::{DesiredSession, backoff::Backoff, wish::until};
use crate::{
    clock::Clock,
    github::{Error, ScaleSet, ScopeClient},
    model::{Labels, SessionEvent},
};

/// After this many failures the pool hears which labels are missing, and the tries slow down.
const FAILURES_BEFORE_REPORT: u32 = 3;
const SLOW_RETRY: Duration = Duration::from_secs(30);

pub async fn keep_labels(
    client: &ScopeClient,
    mut scale_set: ScaleSet,
    wish: &watch::Receiver<DesiredSession>,
    events: mpsc::Sender<SessionEvent>,
    clock: Clock,
) -> Infallible {
    let name = scale_set.name.clone();
    let mut backoff = Backoff::new(clock);
    // A write whose answer was lost leaves the labels unknown.
    let mut unsure = false;
    loop {
        let wanted = wish.borrow().labels_or(&name);
        let result = if unsure || Labels::from_iter(&wanted) != Labels::from_iter(&scale_set.labels) {
            write(client, &scale_set, &wanted).await.map(|written| scale_set = written)
        } else {
            Ok(())
        };
        unsure = result.is_err();
        let mut pause = Duration::MAX;
        if let Err(error) = &result {
            debug!(scale_set = name, "{error}");
            pause = backoff.fail(error);
            if backoff.failures() >= FAILURES_BEFORE_REPORT {
                pause = pause.max(SLOW_RETRY);
            }
        }
        if result.is_ok() || backoff.failures() == FAILURES_BEFORE_REPORT {
            let kept = Labels::from_iter(&scale_set.labels);
            let dropped = wanted.iter().filter(|label| !kept.satisfy(&Labels::from_iter([label]))).cloned().collect();
            events.send(SessionEvent::LabelsDropped(dropped)).await.ok();
        }
        if timeout(pause, until(wish, |wish| wish.labels_or(&name) != wanted)).await.is_ok() {
            backoff.reset();
        }
    }
}

/// Returns the scale set as GitHub then has it, whether it took the labels, dropped some or refused.
async fn write(client: &ScopeClient, scale_set: &ScaleSet, labels: &[String]) -> Result<ScaleSet, Error> {
    match client.write_labels(scale_set.id, labels).await {
        Err(error) if error.is_refusal() => warn!(scale_set = scale_set.name, "{error}"),
        result => result?,
    }
    client.scale_set(scale_set.id).await
}
