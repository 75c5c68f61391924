use backon::BackoffBuilder;
use bytes::Bytes;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::json;
use tokio::time::Instant;

use super::seeded;
use crate::tools::replay::{
    message::Message,
    smee::{ChannelEvent, IDLE_TIMEOUT, MAX_FRAME_BYTES, RECONNECT_BACKOFF, frames, read_frame},
};

fn message(data: &str) -> Option<Message> {
    match read_frame(data, Timestamp::UNIX_EPOCH) {
        ChannelEvent::Delivery { message, .. } => Some(message),
        _ => None,
    }
}

/// The data of each frame in `bytes`, which arrive `size` at a time.
fn data_in(bytes: &[u8], size: usize) -> Vec<Result<Option<String>, String>> {
    let chunks: Vec<_> = bytes.chunks(size).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(frames(stream::iter(chunks)).map(|frame| Ok(frame?.data)).collect())
}

#[test]
fn only_the_headers_that_github_sends_are_kept() {
    let data = json!({
        "x-github-event": "ping", "x-github-hook-id": "1\r\nx: y", "x-github-delivery": "d".repeat(257),
        "x-github-other": "1", "host": "a", "authorization": "b", "x-forwarded-for": "c", "content-length": "1",
        "query": {"a": "b"}, "body": {},
    });
    assert_eq!(*message(&data.to_string()).unwrap().headers(), [("x-github-event", "ping".into())].into());
}

#[test]
fn a_frame_without_a_json_body_is_skipped() {
    let form = r#"{"content-type":"application/x-www-form-urlencoded","body":{"payload":"{}"}}"#;
    for data in ["", "[]", "{}", r#"{"body":"text"}"#, r#"{"body":{"#, form] {
        assert!(matches!(read_frame(data, Timestamp::UNIX_EPOCH), ChannelEvent::Skipped(_)), "{data}");
    }
}

#[test]
fn the_size_limit_is_for_one_frame_and_not_for_the_stream() {
    let frame = |size: usize| format!("data: {}\n\n", "x".repeat(size));
    let large = data_in(frame(MAX_FRAME_BYTES / 2).repeat(3).as_bytes(), 1 << 16);
    assert_eq!(large.iter().map(Result::is_ok).collect::<Vec<_>>(), [true; 3]);
    let too_large = data_in(frame(2 * MAX_FRAME_BYTES).as_bytes(), 1 << 16);
    assert!(too_large == [Err("a message is larger than 4 MiB".into())]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_stream_times_out() {
    let started = Instant::now();
    assert_eq!(frames(stream::pending()).next().await.unwrap().unwrap_err(), "no data for 75 s");
    assert_eq!(started.elapsed(), IDLE_TIMEOUT);
}

#[test]
fn reconnect_delays_double_up_to_ten_seconds() {
    let delays: Vec<_> = RECONNECT_BACKOFF.build().take(8).map(|delay| delay.as_millis()).collect();
    assert_eq!(delays, [250, 500, 1000, 2000, 4000, 8000, 10_000, 10_000]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_body_keeps_its_exact_text_however_the_stream_is_cut(
        members in prop::collection::vec(r#""[z9a]{1,2}": ?(1\.0|1e2|90071992547409931|"(é|\\/|\\u003c|\\n|data:|\}){0,4}")"#, 0..5),
        end in "\n|\r\n",
        size in 1..50_usize,
    ) {
        let body = format!("{{{}}}", members.join(", "));
        let stream = format!(": hello{end}id: 1{end}data: {{\"body\":{body},\"timestamp\":1}}{end}{end}");
        let [Ok(Some(data))] = &data_in(stream.as_bytes(), size)[..] else { panic!("not one frame") };
        prop_assert_eq!(message(data).unwrap().body, body);
    }

    #[test]
    fn any_bytes_give_printable_lines_and_valid_headers(
        event in "(?s).{0,20}|[ -~]{0,300}",
        noise in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..3),
        size in 1..50_usize,
    ) {
        let data = json!({"x-github-event": event, "timestamp": i64::MAX, "body": {"zen": "x"}});
        let mut bytes = format!("data: {data}\n\n").into_bytes();
        for (at, byte) in noise {
            *at.get_mut(&mut bytes) = byte;
        }
        for message in data_in(&bytes, size).into_iter().flatten().flatten().filter_map(|data| message(&data)) {
            let line = message.to_string();
            prop_assert!(line.chars().count() <= 40 && !line.contains(char::is_control));
            prop_assert!(message.headers().values().all(|value| http::HeaderValue::from_str(value).is_ok()));
        }
    }
}
