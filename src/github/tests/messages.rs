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
    assert_eq!(
        (job.job.name.as_deref().unwrap(), job.times.created, job.labels.contains("linux")),
        ("b\u{fffd}uild", None, true)
    );
    assert_eq!(job.job.repository.as_ref().unwrap().to_string(), "acme/web");
}

#[test]
fn a_count_that_is_missing_or_out_of_range_is_not_read_as_zero() {
    for statistics in [json!(null), json!({}), json!({"totalAssignedJobs": -1}), json!({"totalAssignedJobs": u64::MAX})]
    {
        let message = Message::parse(&json!({"messageId": 1, "statistics": statistics}).to_string()).unwrap();
        assert_eq!(message.batch.statistics, None);
    }
}

#[test]
fn only_a_complete_id_is_salvaged_from_a_malformed_message() {
    assert_eq!(salvage_id(r#"{"body":"{\"messageId\":1,}","MessageId" : 100000002, "sta"#), Some(100_000_002));
    assert_eq!(salvage_id(r#"{"messageId":1000"#), None);
}

#[test]
fn damage_to_one_item_spares_the_next_and_lets_no_control_character_through() {
    let item = json!({
        "messageType": "JobStarted", "jobId": "a", "runnerName": "r", "runnerId": 9, "ownerName": "acme",
        "repositoryName": "web", "jobDisplayName": "build", "requestLabels": ["linux"], "queueTime": "2026-03-02T09:15:00Z",
    });
    let fragments = ["\\u001b", "\\u0000", "\\ud800", "\u{9b}", "-", "99999999999999999999", "\"", "[", "}", "/..", ""];
    let (mut rng, mut read, mut skipped) = (fastrand::Rng::with_seed(1), 0, 0);
    for _ in 0..2000 {
        let mut damaged = item.to_string();
        let at = rng.usize(..damaged.len());
        damaged.replace_range(at..at + rng.usize(..2), rng.choice(fragments).unwrap());
        let body = format!(r#"[{damaged},{{"messageType":"JobAvailable","runnerRequestId":4}}]"#);
        let envelope = json!({"messageId": 3, "messageType": "RunnerScaleSetJobMessages", "body": body}).to_string();

        let message = Message::parse(&envelope).unwrap();

        assert_eq!((message.id, message.batch.changes.len() + message.skipped), (3, 1), "{damaged}");
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&damaged).is_ok();
        assert_eq!(message.offers == [4], is_json, "{damaged}");
        for (job, _) in &message.batch.changes {
            let mut texts = job.labels.iter().chain([&*job.key, job.job.name.as_deref().unwrap_or_default()]);
            assert!(!texts.any(|text| text.contains(char::is_control)), "{damaged}");
        }
        let cut = &envelope[..envelope.floor_char_boundary(rng.usize(..envelope.len()))];
        assert!(Message::parse(cut).is_none() && matches!(salvage_id(cut), None | Some(3)), "{cut}");
        (read, skipped) = (read + message.batch.changes.len(), skipped + message.skipped);
    }
    assert!(read > 200 && skipped > 200, "{read} read, {skipped} skipped");
}
