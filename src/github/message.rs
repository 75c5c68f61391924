//! Parses a message from a scale set's queue. Unreadable parts are skipped, and the rest is kept.

use serde_json::value::RawValue;

use super::json::Object;
use crate::model::{Assignment, Batch, Change, JobRef, JobResult, JobTimes, Repository, RunId, Statistics, intern};

/// Identifies a job that GitHub offers, on the back end where jobs must be acquired.
pub type RequestId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub id: u64,
    pub batch: Batch,
    /// Jobs that are on offer, and stay queued until a scale set acquires them.
    pub offers: Vec<RequestId>,
    /// Parts that were malformed or of an unknown type.
    pub skipped: usize,
}

impl Message {
    pub fn parse(text: &str) -> Option<Self> {
        let envelope = Object::parse(text)?;
        let batch = Batch { statistics: statistics(&envelope), changes: Vec::new() };
        let mut message = Self { id: envelope.get("messageId")?, batch, offers: Vec::new(), skipped: 0 };
        if message.read_body(&envelope).is_none() {
            message.skipped += 1;
        }
        Some(message)
    }

    fn read_body(&mut self, envelope: &Object) -> Option<()> {
        envelope.string("messageType").filter(|kind| kind.eq_ignore_ascii_case("RunnerScaleSetJobMessages"))?;
        // The body is a string that contains a JSON array.
        let raw = envelope.get::<&RawValue>("body").map_or("null", RawValue::get);
        let body = serde_json::from_str::<Option<String>>(raw).ok()?.unwrap_or_default();
        let body = body.trim();
        if !body.is_empty() {
            for item in serde_json::from_str::<Vec<&RawValue>>(body).ok()? {
                if Object::parse(item.get()).and_then(|item| self.read_item(&item)).is_none() {
                    self.skipped += 1;
                }
            }
        }
        Some(())
    }

    fn read_item(&mut self, item: &Object) -> Option<()> {
        let runner = || item.runner("runnerName", "runnerId");
        let change = match item.string("messageType")?.to_ascii_lowercase().as_str() {
            "jobavailable" => return item.id("runnerRequestId").map(|id| self.offers.push(id)),
            "jobassigned" => Change::Assigned,
            "jobstarted" => Change::Started(runner()),
            "jobcompleted" => Change::Ended(runner()),
            _ => return None,
        };
        self.batch.changes.push((assignment(item)?, change));
        Some(())
    }
}

fn assignment(item: &Object) -> Option<Assignment> {
    let repository = || Repository::parse(&format!("{}/{}", item.string("ownerName")?, item.string("repositoryName")?));
    Some(Assignment {
        key: item.id("runnerRequestId").map(|id| id.to_string().into()).or_else(|| item.text("jobId"))?,
        job: JobRef {
            run: item.id("workflowRunId").map(RunId),
            repository: repository(),
            name: item.text("jobDisplayName").filter(|name| !name.is_empty()).map(|name| intern(&name)),
            workflow: item.text("jobWorkflowRef").map(|file| intern(&file)),
            id: None,
        },
        labels: item.labels("requestLabels"),
        times: JobTimes {
            created: item.time("queueTime"),
            started: item.time("runnerAssignTime"),
            completed: item.time("finishTime"),
        },
        result: item.string("result").and_then(|result| match result.to_ascii_lowercase().as_str() {
            "succeeded" | "succeededwithissues" => Some(JobResult::Succeeded),
            "failed" | "abandoned" => Some(JobResult::Failed),
            "canceled" | "cancelled" => Some(JobResult::Cancelled),
            _ => None,
        }),
    })
}

/// `None` if the assigned count is missing or out of range. Reading it as zero would mean that there is no demand.
pub(super) fn statistics(parent: &Object) -> Option<Statistics> {
    let statistics: Object = parent.get("statistics")?;
    let count = |key| usize::try_from(statistics.get::<i32>(key)?).ok();
    Some(Statistics { assigned: count("totalAssignedJobs")?, running: count("totalRunningJobs").unwrap_or_default() })
}

/// Finds the id in a message that is not JSON, so that it can be deleted rather than block the queue.
pub(super) fn salvage_id(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let (_, rest) = text.split_once("\"messageid\"")?;
    // Require a delimiter after the number, because a truncated id would name another message.
    let (number, _) = rest.trim_start().strip_prefix(':')?.split_once([',', '}'])?;
    number.trim().parse().ok()
}
