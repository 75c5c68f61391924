//! Tells a pod that waits for a broken PVC from one that waits for a node or an image.

use std::{sync::Arc, time::Duration};

use crate::{
    model::PvcFacts,
    scaling::timeouts::{PVC_ATTACH_TIMEOUT, PVC_FULL_NODES_TIMEOUT, PVC_SCHEDULING_TIMEOUT},
};

// Phrases from the messages of the scheduler's plugins, in lower case.
const ABOUT_VOLUMES: &[&str] = &[
    "persistentvolume",
    "persistent volume",
    "volume node affinity",
    "volume zone",
    "enough free storage",
    "binding volumes",
];
const ABOUT_ZONE: &[&str] = &["node affinity conflict", "persistentvolume's node affinity", "volume zone"];
const ABOUT_BINDING: &[&str] = &["unbound", "volumes to bind", "enough free storage", "binding volumes"];
const ABOUT_FULL_NODES: &[&str] = &["insufficient", "too many pods", "max volume count"];

/// Why this PVC of a pending pod should be quarantined, if it should.
///
/// `scheduler` is the scheduler's message if the pod is unschedulable. `failures` come from the pod's Events.
pub fn blame(
    pvc: &PvcFacts,
    waited: Duration,
    scheduler: Option<&Arc<str>>,
    failures: &[Arc<str>],
) -> Option<Arc<str>> {
    match (scheduler, &pvc.volume) {
        (Some(message), _) => {
            let lower = message.to_lowercase();
            let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
            let timeout = if says(ABOUT_FULL_NODES) { PVC_FULL_NODES_TIMEOUT } else { PVC_SCHEDULING_TIMEOUT };
            // The problem may be another of the pod's volumes. The scheduler seldom names the PVC, but it does say
            // whether a volume is in the wrong zone, which means a bound one, or has yet to be provisioned.
            let is_suspect = if says(&["persistentvolumeclaim \""]) {
                lower.contains(&format!("\"{}\"", pvc.name))
            } else if says(ABOUT_ZONE) {
                pvc.volume.is_some()
            } else {
                pvc.volume.is_none() || !says(ABOUT_BINDING)
            };
            (says(ABOUT_VOLUMES) && waited >= timeout && is_suspect).then(|| message.clone())
        }
        (None, _) if waited < PVC_ATTACH_TIMEOUT => None,
        (None, None) => Some("no volume was provided for it".into()),
        (None, Some(volume)) => failures.iter().find(|message| message.contains(&format!("\"{volume}\""))).cloned(),
    }
}
