use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{FakeReceiver, closed_port, outcome, replay};
use crate::test_env::fixture;

#[tokio::test]
async fn payloads_and_recordings_are_signed_and_sent_in_order_with_new_guids_each_time() {
    let receiver = FakeReceiver::open().await;
    let expected = "\
deliveries/waiting.json: job 41000000002 waiting (acme/shop: deploy) -> 202 accepted
recordings/version-1.jsonl:1: ping -> 202 accepted
recordings/version-1.jsonl:2: job 41000000001 queued (acme/shop: test (stable)) -> 202 accepted
recordings/version-1.jsonl:3: job 41000000001 in progress (acme/shop: test (stable)) -> 202 accepted
recordings/version-1.jsonl:4: job 41000000001 completed (acme/shop: test (stable)) -> 202 accepted
5 accepted, 0 failed
";
    for _ in 0..2 {
        let mut command = receiver.replay(&["deliveries/waiting.json", "recordings/version-1.jsonl"]);
        assert_eq!(outcome(&mut command).await, (0, expected.into()));
    }

    let requests = receiver.requests();
    assert_eq!(requests[0].0["x-github-event"], "workflow_job");
    assert_eq!(requests[0].1, fixture("deliveries/waiting.json").trim());
    let guids: BTreeSet<_> = requests.iter().map(|(headers, _)| &headers["x-github-delivery"]).collect();
    assert_eq!(guids.len(), 10);
}

#[tokio::test]
async fn a_refusal_is_shown_plainly_and_fails_the_command_after_the_rest_is_sent() {
    let receiver = FakeReceiver::open().await;
    let (ping, secret) = ("deliveries/ping.json", receiver.file("other", "other"));
    let refused = "deliveries/ping.json: ping -> 401 \u{fffd}[2Jwrong\n".repeat(2);
    let mut command = replay(&[ping, ping, "--to", &receiver.url, "--secret-file", &secret]);
    assert_eq!(outcome(&mut command).await, (1, refused + "0 accepted, 2 failed\n"));
}

#[tokio::test]
async fn a_broken_line_in_the_last_file_keeps_everything_from_being_sent() {
    let receiver = FakeReceiver::open().await;
    let broken = receiver.file("broken", &(fixture("recordings/version-1.jsonl") + "{\"recording\":1,\"at\":\"20"));
    let expected = format!("error: {broken}, line 5: the line is cut short. Fix: complete or delete it\n");
    assert_eq!(outcome(&mut receiver.replay(&["deliveries/ping.json", &broken])).await, (1, expected));
    assert_eq!(receiver.requests(), []);
}

#[tokio::test]
async fn a_wrong_address_is_named_with_its_fix() {
    let (receiver, (_socket, closed)) = (FakeReceiver::open().await, closed_port());
    let secret = receiver.file("secret", "secret");
    let cases = [
        (closed.replace("//", "//me:hunter2@"), format!("cannot reach {closed}/: Connection refused")),
        (receiver.url.replace("/webhook", ""), "404 no receiver is there".into()),
        (receiver.url.replace("http://", ""), "starts with http:// or https://".into()),
    ];
    for (to, expected) in cases {
        let (code, output) =
            outcome(&mut replay(&["deliveries/ping.json", "--to", &to, "--secret-file", &secret])).await;
        assert!(code != 0 && output.contains(&expected), "{output}");
    }
}

#[tokio::test]
async fn a_proxy_variable_does_not_capture_a_receiver_on_this_machine() {
    let (receiver, (_socket, proxy)) = (FakeReceiver::open().await, closed_port());
    let mut command = receiver.replay(&["deliveries/ping.json"]);
    let (code, output) = outcome(command.env("HTTP_PROXY", &proxy).env("ALL_PROXY", &proxy)).await;
    assert_eq!(code, 0, "{output}");
}

#[tokio::test]
async fn pauses_are_kept_only_when_asked_for() {
    let (receiver, recording) = (FakeReceiver::open().await, fixture("recordings/version-1.jsonl"));
    let days = receiver.file("days", &recording.replace("2026-03-02T09:15:10", "2026-03-09T09:15:10"));
    assert_eq!(outcome(&mut receiver.replay(&[&days])).await.0, 0);

    let brief = receiver.file("brief", &recording.split_inclusive('\n').take(2).collect::<String>());
    let started = Instant::now();
    assert_eq!(outcome(&mut receiver.replay(&[&brief, "--paced"])).await.0, 0);
    assert!(started.elapsed() >= Duration::from_millis(750));
}
