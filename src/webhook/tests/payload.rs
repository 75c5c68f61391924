use serde_json::{Value, json};

use super::delivery;
use crate::{
    model::{Job, JobEvent, JobId, JobState, JobTimes, Repository, RunId, RunnerId},
    webhook::payload::{self, Unreadable},
};

fn read(body: &[u8]) -> Result<Option<JobEvent>, Unreadable> {
    payload::read(Some("workflow_job"), body)
}

/// The queued job, with another action and these fields.
fn edited(action: &str, fields: Value) -> Result<Option<JobEvent>, Unreadable> {
    let mut body: Value = serde_json::from_slice(&delivery("queued")).unwrap();
    body["action"] = json!(action);
    body["workflow_job"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    read(body.to_string().as_bytes())
}

#[test]
fn each_state_of_a_job_is_read_from_its_delivery() {
    let at = |time: &str| format!("2026-03-02T09:{time}Z").parse().ok();
    let job = Job {
        id: JobId(41_000_000_001),
        run: RunId(19_000_000_007),
        repository: Repository::parse("acme/shop").unwrap(),
        enterprise: Some("acme-group".into()),
        name: "test (stable)".into(),
        workflow: Some("CI".into()),
        labels: ["linux"].into_iter().collect(),
        attempt: Some(1),
        times: JobTimes { created: at("15:00"), started: at("15:00"), completed: None },
    };
    let runner = Some(("linux-b7kq2xd-m4zt9wc5h".into(), Some(RunnerId(512))));
    for (name, state, runner) in [
        ("queued", JobState::Queued, None),
        ("in_progress", JobState::Running, runner.clone()),
        ("completed", JobState::Completed { conclusion: Some("success".into()) }, runner),
    ] {
        let times = JobTimes { completed: at("18:41").filter(|_| name == "completed"), ..job.times };
        assert_eq!(read(&delivery(name)), Ok(Some(JobEvent { job: Job { times, ..job.clone() }, state, runner })));
    }
    assert_eq!(read(&delivery("waiting")).unwrap().unwrap().state, JobState::Gated);
    assert_eq!(read(&delivery("cancelled")).unwrap().unwrap().runner, None);
}

#[test]
fn the_action_is_read_together_with_the_status() {
    let completed = JobState::Completed { conclusion: None };
    for (action, status, state) in [
        ("queued", "waiting", JobState::Gated),
        ("queued", "in_progress", JobState::Running),
        ("queued", "completed", completed.clone()),
        ("queued", "something_new", JobState::Queued),
        ("waiting", "queued", JobState::Gated),
        ("in_progress", "queued", JobState::Running),
        ("in_progress", "completed", completed.clone()),
        ("completed", "queued", completed),
    ] {
        assert_eq!(edited(action, json!({ "status": status })).unwrap().unwrap().state, state, "{action} {status}");
    }
    assert_eq!(edited("something_new", json!({ "id": "of a new kind" })), Ok(None));
}

#[test]
fn a_runner_counts_only_by_name_and_never_on_a_queued_job() {
    let runner = |action, id: Value, name: Value| {
        edited(action, json!({ "runner_id": id, "runner_name": name })).unwrap().unwrap().runner
    };
    assert_eq!(runner("queued", json!(5), json!("r")), None);
    assert_eq!(runner("in_progress", json!(5), Value::Null), None);
    assert_eq!(runner("in_progress", json!(0), json!("r")), Some(("r".into(), None)));
}

#[test]
fn a_missing_or_invalid_optional_field_does_not_affect_the_others() {
    let old = br#"{"action":"queued","workflow_job":{"id":1,"run_id":2},"repository":{"full_name":"a/b"}}"#;
    assert_eq!(read(old).unwrap().unwrap().job.labels.iter().len(), 0);
    let odd = json!({ "created_at": "soon", "workflow_name": [], "name": "a\x1b[2J", "labels": ["X64", "x64"] });
    let job = edited("queued", odd).unwrap().unwrap().job;
    assert_eq!((job.times.created, job.workflow, &*job.name), (None, None, "a\u{fffd}[2J"));
    assert_eq!(job.labels.iter().collect::<Vec<_>>(), ["x64"]);
}

#[test]
fn a_form_and_a_byte_order_mark_read_like_plain_json() {
    let json = delivery("queued");
    let form = format!("payload={}", url::form_urlencoded::byte_serialize(&json).collect::<String>());
    assert!(matches!(read(&json), Ok(Some(_))));
    assert_eq!(read(form.as_bytes()), read(&json));
    assert_eq!(read(&[b"\xef\xbb\xbf\r\n", &json[..]].concat()), read(&json));
    let text = format!("\u{feff}{}", str::from_utf8(&json).unwrap());
    assert_eq!(read(&text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), read(&json));
}

#[test]
fn the_error_names_what_could_not_be_read() {
    let field = |fields| edited("queued", fields).unwrap_err().to_string();
    assert_eq!(field(json!({ "id": -1 })), "workflow_job.id is missing or is not a whole number");
    assert_eq!(read(b"[]"), Err(Unreadable::NoObject));
    assert!(matches!(payload::read(Some("ping"), b"{\"zen\":"), Err(Unreadable::Json(_))));
    assert_eq!(payload::read(None, &delivery("queued")), Err(Unreadable::NoEvent));
    let climbing = br#"{"action":"queued","workflow_job":{"id":1,"run_id":2},"repository":{"full_name":"../b"}}"#;
    assert!(matches!(read(climbing), Err(Unreadable::Field("repository.full_name", _))));
}

#[test]
fn nesting_and_labels_have_limits() {
    assert!(edited("queued", json!({ "labels": vec!["a"; 100] })).is_ok());
    assert_eq!(edited("queued", json!({ "labels": vec!["a"; 101] })), Err(Unreadable::Labels));
    assert_eq!(read(format!("{{\"a\":{}", "[".repeat(100_000)).as_bytes()), Err(Unreadable::TooDeep));
    assert!(edited("queued", json!({ "name": format!("\"{}", "[".repeat(100)) })).is_ok());
}

#[test]
fn a_damaged_body_is_refused_or_read_as_plain_text() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (whole, mut refused) = (delivery("completed"), 0);
    for _ in 0..2000 {
        let mut body = whole.clone();
        for _ in 0..3 {
            body[rng.usize(..whole.len())] = rng.u8(..);
        }
        match read(&body) {
            Ok(event) => assert!(event.is_none_or(|event| !event.job.name.contains(char::is_control))),
            Err(_) => refused += 1,
        }
    }
    assert!((1..2000).contains(&refused));
}
