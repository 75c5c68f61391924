//! A scale set's message queue, and the statistics that travel with it.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{ScaleSet, Timer, World};
use crate::fakes::github::{BackEnd, Conclusion, Delay, Settings};
use crate::model::later;

const FIRST_MESSAGE: u64 = 100_000_001;
const MAX_BATCH: usize = 50;
/// Beyond these limits, the oldest items and messages are dropped.
const MAX_ITEMS: usize = 100_000;
const MAX_MESSAGES: usize = 2000;

#[derive(Clone, Copy)]
pub enum Item {
    Available(u64),
    Assigned(u64),
    Started(u64),
    Completed(u64, Conclusion),
    /// Causes a message with fresh statistics, and adds nothing to its body.
    Recount,
    Unknown,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Statistics {
    total_available_jobs: usize,
    total_acquired_jobs: usize,
    total_assigned_jobs: usize,
    total_running_jobs: usize,
    total_registered_runners: usize,
    total_busy_runners: usize,
    total_idle_runners: usize,
}

struct Pending {
    item: Item,
    text: Option<String>,
    due: Timestamp,
    statistics: Statistics,
}

struct Message {
    kind: &'static str,
    body: String,
    statistics: Statistics,
    reports: Vec<u64>,
}

#[derive(Default)]
pub struct MessageQueue {
    pending: VecDeque<Pending>,
    unacknowledged: BTreeMap<u64, Message>,
    messages_created: u64,
}

impl MessageQueue {
    fn push_message(&mut self, message: Message) -> u64 {
        let id = FIRST_MESSAGE + self.messages_created;
        self.messages_created += 1;
        self.unacknowledged.insert(id, message);
        if self.unacknowledged.len() > MAX_MESSAGES {
            self.unacknowledged.pop_first();
        }
        id
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.pending.front().map(|pending| pending.due)
    }
}

impl ScaleSet {
    pub fn statistics(&self, settings: &Settings) -> Statistics {
        Statistics {
            total_available_jobs: self.offered.len(),
            total_acquired_jobs: 0,
            total_assigned_jobs: self.waiting.len() - self.unannounced.len()
                + self.running
                + settings.assigned_overcount,
            total_running_jobs: self.running,
            total_registered_runners: self.runners.len(),
            total_busy_runners: self.running,
            total_idle_runners: self.idle.len(),
        }
    }
}

impl World {
    pub(super) fn post(&mut self, id: u64, item: Item) {
        let text = self.item_json(id, item).map(|item| item.to_string());
        if matches!(item, Item::Completed(..)) && self.settings.completed_delay != Delay::NONE {
            let due = later(self.now, self.settings.completed_delay.draw(&mut self.random));
            self.timers.add(due, Timer::Post(id, item, text));
        } else {
            self.enqueue(id, item, text);
        }
    }

    pub(super) fn enqueue(&mut self, id: u64, item: Item, text: Option<String>) {
        let due = later(self.now, self.settings.message_delay.draw(&mut self.random));
        let Some(set) = self.scale_sets.get_mut(&id) else { return };
        let statistics = set.statistics(&self.settings);
        set.queue.pending.push_back(Pending { item, text, due, statistics });
        if set.queue.pending.len() > MAX_ITEMS {
            set.queue.pending.pop_front();
        }
        set.changed.notify_waiters();
    }

    pub fn post_unknown_item(&mut self, id: u64) {
        self.post(id, Item::Unknown);
    }

    pub fn post_unknown_message(&mut self, id: u64) {
        let Some(set) = self.scale_sets.get_mut(&id) else { return };
        let statistics = set.statistics(&self.settings);
        set.queue.push_message(Message {
            kind: "RunnerScaleSetNotice",
            body: "{}".into(),
            statistics,
            reports: Vec::new(),
        });
    }

    /// The first message after `last` that has not been acknowledged, with the jobs that it reports.
    pub fn next_message(&mut self, id: u64, last: u64) -> Option<(Value, Vec<u64>)> {
        let queue = &self.scale_sets.get(&id)?.queue;
        let replayed = queue.unacknowledged.range(last.saturating_add(1)..).next().map(|(id, _)| *id);
        let message_id = replayed.or_else(|| self.push_next_batch(id)).filter(|id| *id > last)?;
        let set = self.scale_sets.get(&id)?;
        let message = set.queue.unacknowledged.get(&message_id)?;
        let recounted = replayed.is_some() && !self.settings.stale_statistics_on_replay;
        let envelope = json!({
            "messageId": message_id,
            "messageType": message.kind,
            "statistics": if recounted { set.statistics(&self.settings) } else { message.statistics },
            "body": message.body,
        });
        Some((envelope, message.reports.clone()))
    }

    fn push_next_batch(&mut self, id: u64) -> Option<u64> {
        let set = self.scale_sets.get_mut(&id).filter(|_| !self.settings.hold_messages)?;
        let due = || set.queue.pending.pop_front_if(|pending| pending.due <= self.now);
        let batch: Vec<Pending> = std::iter::from_fn(due).take(MAX_BATCH).collect();
        let newest = batch.last()?;

        // A delayed message carries the statistics from when it was queued, so that it does not reveal later jobs.
        let lagging = set.queue.next_due().is_some_and(|due| due > self.now);
        let mut statistics = if lagging { newest.statistics } else { set.statistics(&self.settings) };
        let assigns = batch.iter().any(|pending| matches!(pending.item, Item::Assigned(_)));
        if assigns && self.random.f64() < self.settings.zero_beside_assignment {
            statistics = Statistics { total_assigned_jobs: 0, total_running_jobs: 0, ..statistics };
        }
        let texts: Vec<&str> = batch.iter().filter_map(|pending| pending.text.as_deref()).collect();
        let reports = batch.iter().filter_map(|pending| match pending.item {
            Item::Available(job) | Item::Assigned(job) => Some(job),
            _ => None,
        });
        Some(set.queue.push_message(Message {
            kind: "RunnerScaleSetJobMessages",
            body: if texts.is_empty() { String::new() } else { format!("[{}]", texts.join(",")) },
            statistics,
            reports: reports.collect(),
        }))
    }

    pub fn acknowledge(&mut self, id: u64, message: u64) -> bool {
        let kept = self.chance(self.settings.replays);
        let Some(messages) = self.scale_sets.get_mut(&id).map(|set| &mut set.queue.unacknowledged) else {
            return false;
        };
        if kept { messages.contains_key(&message) } else { messages.remove(&message).is_some() }
    }

    pub fn offer_json(&self, set: u64, job: u64) -> Option<Value> {
        self.item_json(set, Item::Available(job))
    }

    fn item_json(&self, set: u64, item: Item) -> Option<Value> {
        let (kind, id) = match item {
            Item::Available(job) => ("JobAvailable", job),
            Item::Assigned(job) => ("JobAssigned", job),
            Item::Started(job) => ("JobStarted", job),
            Item::Completed(job, _) => ("JobCompleted", job),
            Item::Recount => return None,
            Item::Unknown => return Some(json!({"messageType": "JobReconsidered", "reasons": [{"code": 1}]})),
        };
        let job = self.jobs.all.get(&id)?;
        let (owner, repository) = job.spec.owner_and_name();
        let time =
            |time: Option<Timestamp>| time.map_or_else(|| "0001-01-01T00:00:00Z".into(), |time| time.to_string());
        let mut json = json!({
            "messageType": kind,
            "runnerRequestId": 0,
            "workflowRunId": job.status.run_id,
            "ownerName": owner,
            "repositoryName": repository,
            "jobWorkflowRef": job.spec.workflow_ref(),
            "jobDisplayName": job.spec.name,
            "eventName": job.spec.event,
            "requestLabels": job.spec.labels,
            "queueTime": time(job.status.queued_at),
            "scaleSetAssignTime": time(job.status.assigned_at),
            "runnerAssignTime": time(job.status.started_at),
            "finishTime": time(matches!(item, Item::Completed(..)).then_some(self.now)),
        });
        match self.settings.back_end {
            BackEnd::Direct => json["jobId"] = json!(job.uuid),
            BackEnd::Acquire => json["runnerRequestId"] = json!(job.request_id),
        }
        if let Item::Available(_) = item {
            json["acquireJobUrl"] = json!(self.scale_set_url(set, "acquirejobs"));
        }
        if let Item::Started(_) | Item::Completed(..) = item {
            json["runnerId"] = json!(job.runner.unwrap_or(0));
            json["runnerName"] = json!(job.status.runner.as_deref().unwrap_or(""));
        }
        if let Item::Completed(_, conclusion) = item {
            json["result"] = json!(conclusion.message_result());
        }
        Some(json)
    }

    pub fn scale_set_url(&self, set: u64, action: &str) -> String {
        format!("{}/rest/_apis/runtime/runnerscalesets/{set}/{action}?api-version=6.0-preview", self.url)
    }
}
