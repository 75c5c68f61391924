use std::os::unix::fs::PermissionsExt;

use jiff::Timestamp;
use proptest::prelude::*;

use super::{fixture, printed, read, seeded};
use crate::{
    tools::replay::{Recorder, message::Message, recording::Entry},
    webhook::sign,
};

fn version_1() -> String {
    fixture("recordings/version-1.jsonl")
}

fn entry(body: &str) -> Entry {
    let message = Message::new([("X-GitHub-Event".into(), "ping".into())], body.into());
    Entry { at: Timestamp::UNIX_EPOCH, accepted: true, message }
}

/// The fixture represents users' existing files. Never change it; add another for a new version.
#[test]
fn a_version_1_recording_keeps_its_delays_and_signatures() {
    let deliveries = read(&version_1()).unwrap();
    let expected = [
        "f:1: ping",
        "f:2: job 41000000001 queued (acme/shop: test (stable))",
        "f:3: job 41000000001 in progress (acme/shop: test (stable))",
        "f:4: job 41000000001 completed (acme/shop: test (stable))",
    ];
    assert_eq!(printed(&deliveries), expected);
    assert_eq!(deliveries.iter().map(|saved| saved.delay.as_millis()).collect::<Vec<_>>(), [0, 750, 3750, 6125]);
    for saved in deliveries {
        let signature = sign(&"recorded-secret".into(), saved.message.body.as_bytes()).unwrap();
        assert_eq!(saved.message.headers()["x-hub-signature-256"], signature);
    }
}

#[test]
fn this_release_writes_version_1() {
    let lines: String =
        version_1().lines().map(|line| Entry::parse(line).unwrap().unwrap().to_line().unwrap()).collect();
    assert_eq!(lines, version_1());
}

#[test]
fn an_added_field_is_ignored_and_a_later_version_or_a_bad_edit_is_refused() {
    assert_eq!(read(&version_1().replace("\"at\"", "\"channel\":[1],\"at\"")).unwrap().len(), 4);
    let message = read(&(version_1() + "{\"recording\":2}")).unwrap_err();
    assert_eq!(message, "f, line 5: this recording has version 2, and this release reads up to 1");
    let message = read(&version_1().replace("\"body\"", "\"text\"")).unwrap_err();
    assert_eq!(message, "f, line 1: this is not a recorded delivery (missing field `body`)");
    let message = read(&version_1().replace("run_id", "run")).unwrap_err();
    assert_eq!(message, "f, line 2: workflow_job.run_id is missing or is not a whole number");
}

#[test]
fn a_recorder_appends_and_keeps_the_file_private() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("recording");
    let mut first = Recorder::open(&path).unwrap();
    first.append(&entry("{\"n\":1}")).unwrap();
    assert!(Recorder::open(&path).err().unwrap().message.ends_with("another replay is recording to it"));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let edited = dir.path().join("edited");
    std::fs::write(&edited, std::fs::read_to_string(&path).unwrap().trim_end()).unwrap();
    let mut second = Recorder::open(&edited).unwrap();
    second.append(&entry("{\"n\":2}")).unwrap();
    second.append(&entry("{\"n\":3}")).unwrap();
    let lines = [1, 2, 3].map(|n| entry(&format!("{{\"n\":{n}}}")).to_line().unwrap());
    assert_eq!(std::fs::read_to_string(&edited).unwrap(), lines.concat());
}

#[test]
fn a_recorder_leaves_other_files_and_broken_recordings_alone() {
    let cases = [
        (fixture("deliveries/ping.json"), "other than a recording"),
        ("a secret\n".into(), "other than a recording"),
        (version_1() + "{\"recording\":1,\"at", "line 5: the line is cut short"),
    ];
    for (content, expected) in cases {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &content).unwrap();
        let message = Recorder::open(file.path()).err().unwrap().message;
        assert!(message.contains(expected), "{message}");
        assert_eq!(std::fs::read_to_string(&file).unwrap(), content);
    }
}

#[test]
fn a_recorder_accepts_a_utf8_byte_order_mark_and_refuses_utf16() {
    let text = format!("\u{feff}{}", version_1());
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (content, is_accepted) in [(text.into_bytes(), true), (utf16, false)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        assert_eq!(Recorder::open(file.path()).is_ok(), is_accepted);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_body_round_trips(bodies in prop::collection::vec("(?s).{0,40}", 1..5)) {
        let refused = |body: &String| Entry { accepted: false, ..entry(body) };
        let text: String = bodies.iter().map(|body| refused(body).to_line().unwrap()).collect();
        prop_assert_eq!(read(&text).unwrap().into_iter().map(|saved| saved.message.body).collect::<Vec<_>>(), bodies);
    }

    #[test]
    fn an_error_names_the_truncated_line(line in 0..4_usize, cut: prop::sample::Index, end in "\r?\n") {
        let text = version_1();
        let mut lines: Vec<_> = text.lines().collect();
        lines[line] = &lines[line][..1 + cut.index(lines[line].len() - 1)];
        let message = read(&lines.join(&end)).unwrap_err();
        prop_assert!(message.starts_with(&format!("f, line {}: ", line + 1)), "{}", message);
    }

    #[test]
    fn a_corrupted_file_gives_deliveries_or_one_printable_error(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..9_usize, r#"[\[\]{}",:\\\n\x1b0-9é]{0,3}"#), 1..4),
    ) {
        let mut text: Vec<char> = (version_1() + &fixture("deliveries/queued.json")).chars().collect();
        for (at, length, insert) in edits {
            let start = at.index(text.len() - length);
            text.splice(start..start + length, insert.chars());
        }
        let lines = match read(&String::from_iter(text)) {
            Ok(deliveries) => printed(&deliveries),
            Err(message) => {
                prop_assert!(message.starts_with("f, line "), "{}", message);
                vec![message]
            }
        };
        prop_assert!(lines.iter().all(|line| line.len() < 400 && !line.contains(char::is_control)));
    }
}
