use serde_json::json;

use crate::{
    github::{Message, message::salvage_id},
    model::{Change, RunnerId, Statistics},
};

#[test]
fn bad_items_are_skipped_one_by_one_and_keys_match_in_any_case() {
    let items = json!([
        {"MessageType": "JobAssigned", "JOBID": "a", "ownerName": "acme", "repositoryName": "web",
         "jobDisplayName": "b\u{1b}uild", "requestLabels": ["Linux"], "queueTime": "0001-01-01T00:00:00Z"},
        {"messageType": "JobTeleported", "jobId": "b"},
        17,
        {"messageType": "JobAssigned", "runnerRequestId": 0},
        {"messageType": "JobAvailable", "runnerRequestId": 4},
        {"messageType": "JobStarted", "runnerRequestId": 5, "runnerName": "r", "runnerId": 9, "workflowRunId": "?"},
        {"messageType": "JobCompleted", "jobId": "a", "runnerName": "", "runnerId": 0},
    ]);
    let envelope = json!({
        "MessageId": 3, "messagetype": "RunnerScaleSetJobMessages", "Body": items.to_string(),
        "Statistics": {"TotalAssignedJobs": 2, "totalRunningJobs": 1},
    });

    let message = Message::parse(&envelope.to_string()).unwrap();

    assert_eq!((message.id, message.skipped, &message.offers[..]), (3, 3, &[4][..]));
    assert_eq!(message.batch.statistics, Some(Statistics { assigned: 2, running: 1 }));
    let changes: Vec<_> = message.batch.changes.iter().map(|(job, change)| (&*job.key, change.clone())).collect();
    let started = Change::Started(Some(("r".into(), Some(RunnerId(9)))));
    assert_eq!(changes, [("a", Change::Assigned), ("5", started), ("a", Change::Ended(None))]);
    let job = &message.batch.changes[0].0;
    assert_eq!((&*job.name, job.queued, job.labels.contains("linux")), ("b\u{fffd}uild", None, true));
    assert_eq!(job.repository.as_ref().unwrap().to_string(), "acme/web");
}

#[test]
fn a_count_that_is_absent_or_absurd_does_not_read_as_zero() {
    for statistics in [json!(null), json!({}), json!({"totalAssignedJobs": -1}), json!({"totalAssignedJobs": u64::MAX})]
    {
        let message = Message::parse(&json!({"messageId": 1, "statistics": statistics}).to_string()).unwrap();
        assert_eq!(message.batch.statistics, None);
    }
}

#[test]
fn only_a_whole_id_is_salvaged_from_a_broken_message() {
    assert_eq!(salvage_id(r#"{"body":"{\"messageId\":1,}","MessageId" : 100000002, "sta"#), Some(100_000_002));
    assert_eq!(salvage_id(r#"{"messageId":1000"#), None);
}
