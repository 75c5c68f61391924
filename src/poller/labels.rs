//! Keeps a scale set's labels equal to the pool's. Only the process that holds the session may do this.

use std::{convert::Infallible, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tracing::{debug, warn};

use super::{DesiredSession, backoff::Backoff, desired::until};
use crate::{
    clock::Clock,
    github::{Error, ScaleSet, ScopeClient},
    model::{Labels, SessionEvent},
};

/// After this many failures the pool is told which labels are missing, and retries slow down.
const FAILURES_BEFORE_REPORT: u32 = 3;
const SLOW_RETRY: Duration = Duration::from_secs(30);

pub async fn reconcile_labels(
    client: &ScopeClient,
    mut scale_set: ScaleSet,
    desired: &watch::Receiver<DesiredSession>,
    events: mpsc::Sender<SessionEvent>,
    clock: Clock,
) -> Infallible {
    let name = scale_set.name.clone();
    let mut backoff = Backoff::new(clock);
    // After a failed write the labels are unknown, because it may have been applied and only its response lost.
    let mut labels_unknown = false;
    loop {
        let wanted = desired.borrow().labels_or(&name);
        let result = if labels_unknown || Labels::from_iter(&wanted) != Labels::from_iter(&scale_set.labels) {
            write(client, &scale_set, &wanted).await.map(|written| scale_set = written)
        } else {
            Ok(())
        };
        labels_unknown = result.is_err();
        let mut delay = Duration::MAX;
        if let Err(error) = &result {
            debug!(scale_set = name, "{error}");
            delay = backoff.fail(error);
            if backoff.failures() >= FAILURES_BEFORE_REPORT {
                delay = delay.max(SLOW_RETRY);
            }
        }
        if result.is_ok() || backoff.failures() == FAILURES_BEFORE_REPORT {
            let kept = Labels::from_iter(&scale_set.labels);
            let dropped = wanted.iter().filter(|label| !kept.satisfy(&Labels::from_iter([label]))).cloned().collect();
            events.send(SessionEvent::LabelsDropped(dropped)).await.ok();
        }
        if timeout(delay, until(desired, |desired| desired.labels_or(&name) != wanted)).await.is_ok() {
            backoff.reset();
        }
    }
}

/// Returns the scale set as GitHub has it afterwards, whether GitHub applied the labels, dropped some or refused.
async fn write(client: &ScopeClient, scale_set: &ScaleSet, labels: &[String]) -> Result<ScaleSet, Error> {
    match client.write_labels(scale_set.id, labels).await {
        Err(error) if error.is_refusal() => warn!(scale_set = scale_set.name, "{error}"),
        result => result?,
    }
    client.scale_set(scale_set.id).await
}
