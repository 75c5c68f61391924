//! Tells each pool's story in Kubernetes Events: changes of its condition, warnings, and repairs summed by kind.
//!
//! A pool has one Event for each reason, however many jobs it runs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::Context;
use crate::{
    cluster::PoolEvent,
    model::{Diagnostic, PoolKey, Reason, RepairKind, Snapshot, earlier, elapsed, later},
};

const ROUND: Duration = Duration::from_secs(1);
/// A pool that flaps gets a few changes told at once, and then one for each of these.
const CHANGE_PACE: Duration = Duration::from_secs(30);
const CHANGE_BURST: u32 = 10;
const REPAIR_PAUSE: Duration = Duration::from_mins(2);
/// Events expire after an hour, and a trouble that lasts should stay in view.
const REMINDER: Duration = Duration::from_mins(30);
const RETRY_PAUSE: Duration = Duration::from_secs(30);
const POOLS_AT_ONCE: usize = 4;

pub(super) async fn keep_told(context: &Context) {
    let mut stories = BTreeMap::<PoolKey, Story>::new();
    loop {
        tokio::time::sleep(ROUND).await;
        let snapshots = context.snapshots.all();
        stories.retain(|pool, story| snapshots.get(pool).is_some_and(|snapshot| snapshot.uid == story.uid));
        for (pool, snapshot) in &snapshots {
            stories.entry(pool.clone()).or_insert_with(|| Story { uid: snapshot.uid.clone(), ..Story::default() });
        }
        let tellings: Vec<_> = (snapshots.iter().zip(stories.values_mut()))
            .map(|((pool, snapshot), story)| tell(context, pool, snapshot, story))
            .collect();
        stream::iter(tellings).buffer_unordered(POOLS_AT_ONCE).count().await;
    }
}

async fn tell(context: &Context, pool: &PoolKey, snapshot: &Snapshot, story: &mut Story) {
    let now = context.clock.wall();
    if story.failed.is_some_and(|at| elapsed(at, now) < RETRY_PAUSE) {
        return;
    }
    for (topic, event) in story.news(snapshot, now) {
        if let Err(error) = context.cluster.write_event(pool, &snapshot.uid, &event, now).await {
            if story.failed.replace(now).is_none() {
                tracing::warn!(%pool, %error, "cannot write the pool's Events; trying again");
            }
            return;
        }
        story.wrote(topic, &event, now);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Condition(Reason),
    Warning(Reason),
    Repair(RepairKind),
}

#[derive(Clone, Copy)]
struct Told {
    count: u64,
    first: Timestamp,
    last: Timestamp,
}

#[derive(Default)]
struct Story {
    uid: Arc<str>,
    condition: Option<Reason>,
    told: BTreeMap<Topic, Told>,
    /// When the changes told so far will have been paid for, at [`CHANGE_PACE`].
    paid: Timestamp,
    failed: Option<Timestamp>,
}

impl Story {
    fn news(&self, snapshot: &Snapshot, now: Timestamp) -> Vec<(Topic, PoolEvent)> {
        let repairs = snapshot.repairs.iter().filter_map(|(kind, count)| self.repairs(snapshot, *kind, *count, now));
        let warnings = snapshot.warnings.iter().filter_map(|warning| self.warning(warning, now));
        self.change(snapshot, now).into_iter().chain(warnings).chain(repairs).collect()
    }

    fn warning(&self, warning: &Diagnostic, now: Timestamp) -> Option<(Topic, PoolEvent)> {
        let topic = Topic::Warning(warning.reason);
        let is_due = self.told.get(&topic).is_none_or(|told| elapsed(told.last, now) >= REMINDER);
        is_due.then(|| (topic, self.once_more(topic, warning.reason, warning.to_string(), now)))
    }

    fn once_more(&self, topic: Topic, reason: Reason, message: String, now: Timestamp) -> PoolEvent {
        let (count, first) = self.told.get(&topic).map_or((1, now), |told| (told.count + 1, told.first));
        let is_warning = !matches!(reason, Reason::Ready | Reason::PoolDrained);
        PoolEvent { is_warning, reason: reason.to_string(), message, count, first }
    }

    fn change(&self, snapshot: &Snapshot, now: Timestamp) -> Option<(Topic, PoolEvent)> {
        let reason = snapshot.diagnostic.as_ref().map_or(Reason::Ready, |diagnostic| diagnostic.reason);
        let topic = Topic::Condition(reason);
        let told = self.told.get(&topic);
        let is_fading = reason != Reason::Ready && told.is_some_and(|told| elapsed(told.last, now) >= REMINDER);
        let is_news = self.condition != Some(reason) || is_fading;
        let may_speak = earlier(self.paid, CHANGE_PACE * CHANGE_BURST) <= now;
        // `Unknown` is the moment before the session opens.
        (is_news && may_speak && reason != Reason::Unknown).then(|| {
            let message = snapshot.diagnostic.as_ref().map_or("the pool is taking jobs".into(), ToString::to_string);
            (topic, self.once_more(topic, reason, message, now))
        })
    }

    fn repairs(&self, snapshot: &Snapshot, kind: RepairKind, count: u64, now: Timestamp) -> Option<(Topic, PoolEvent)> {
        let told = self.told.get(&Topic::Repair(kind));
        if told.is_some_and(|told| count <= told.count || elapsed(told.last, now) < REPAIR_PAUSE) {
            return None;
        }
        let latest = snapshot.detail.repairs.iter().rev().map(|entry| &entry.1).find(|repair| repair.kind == kind)?;
        let subject = match (&latest.runner, latest.job) {
            (Some(runner), _) if !latest.detail.contains(&**runner) => format!("runner {runner}: "),
            (None, Some(job)) => format!("job {job}: "),
            _ => String::new(),
        };
        let event = PoolEvent {
            is_warning: true,
            reason: kind.event_reason(),
            message: format!("{subject}{}", latest.detail),
            count,
            first: told.map_or(now, |told| told.first),
        };
        Some((Topic::Repair(kind), event))
    }

    fn wrote(&mut self, topic: Topic, event: &PoolEvent, now: Timestamp) {
        self.failed = None;
        self.told.insert(topic, Told { count: event.count, first: event.first, last: now });
        if let Topic::Condition(reason) = topic {
            (self.condition, self.paid) = (Some(reason), later(self.paid.max(now), CHANGE_PACE));
        }
    }
}
