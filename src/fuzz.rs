//! The parsers of outside input, for `scripts/fuzz`. Each target has its first inputs in `fixtures/fuzz`.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a target reports a fault")]

use std::path::PathBuf;

use jiff::{Timestamp, tz::TimeZone};

use crate::{
    console::Question,
    crd::parse_duration,
    github::Message,
    model::{Diagnostic, prices::Resources, text},
    scaling::{Forecaster, losses::LossLog},
    tools::{
        history::{jobs_csv::JobsReader, teams::Teams},
        import, replay, validate,
    },
    webhook::payload,
};

/// Returns whether the input was accepted.
pub fn run(target: &str, input: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(input);
    match target {
        "webhook" => payload::read(Some("workflow_job"), input).is_ok_and(|event| {
            event.iter().for_each(|event| assert_plain(&event.job.name));
            event.is_some()
        }),
        "message" => Message::parse(text).is_some_and(|message| !message.batch.changes.is_empty()),
        "smee" => matches!(replay::read_frame(text, Timestamp::UNIX_EPOCH), replay::ChannelEvent::Delivery { .. }),
        "recording" => in_file(input, |path| is_accepted(replay::check_files(&[path]))),
        "import" => {
            let input = import::Input { name: "values.yaml".into(), text: text.into() };
            import::import(&[input], &import::Options { name: Some("linux".into()), ..Default::default() }).is_ok()
        }
        "pool" => in_file(input, |path| {
            let report = validate::validate(&[path], &validate::Options::default());
            report.problems.iter().for_each(|problem| assert_plain(&problem.message));
            report.passed
        }),
        "jobs-csv" => in_file(input, |path| {
            is_accepted(JobsReader::open(&path, TimeZone::UTC).and_then(|mut file| {
                std::iter::from_fn(|| file.next_job().transpose()).try_for_each(|row| row.map(drop))
            }))
        }),
        "teams-csv" => in_file(input, |path| is_accepted(Teams::read(&path))),
        // Hardly any input has the right checksum, so the target supplies it.
        "forecast" => Forecaster::load(&Forecaster::with_header(text)).is_ok_and(|model| !model.save().is_empty()),
        "losses" => LossLog::load(text, &"8wtr4sx".into()).is_ok_and(|log| !log.save().is_empty()),
        "argument" => {
            let question =
                text.parse::<Question>().inspect(|own| assert_eq!(own.to_string().parse().as_ref(), Ok(own)));
            is_accepted(question) | parse_duration(text).is_ok() | Resources::from_quantities(text).is_ok()
        }
        _ => panic!("there is no fuzz target {target:?}"),
    }
}

fn in_file(input: &[u8], read: impl FnOnce(PathBuf) -> bool) -> bool {
    let path = std::env::temp_dir().join(format!("startline-fuzz-{}", std::process::id()));
    std::fs::write(&path, input).unwrap();
    let accepted = read(path.clone());
    std::fs::remove_file(path).unwrap();
    accepted
}

fn is_accepted<T>(result: Result<T, Diagnostic>) -> bool {
    result.inspect_err(|refusal| assert_plain(&refusal.message)).is_ok()
}

/// What is printed must be short, and must not be able to control a terminal.
fn assert_plain(printed: &str) {
    assert_eq!(text::plain(printed, 2_000), printed);
}

#[test]
fn every_target_accepts_its_first_inputs() {
    let list = |dir: PathBuf| std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut inputs = 0;
    for target in list(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/fuzz").into()) {
        for input in list(target.clone()) {
            let name = target.file_name().unwrap().to_str().unwrap();
            assert!(run(name, &std::fs::read(&input).unwrap()), "{}", input.display());
            inputs += 1;
        }
    }
    assert!(inputs >= 11, "{inputs}");
}
