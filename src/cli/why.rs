use std::time::Duration;

use jiff::tz::TimeZone;

use super::{
    console, failed_start,
    output::{self, DIM, Format, paint, paint_reason, sanitize},
};
use crate::{
    console::{
        Question,
        report::{Explanation, JobCard, Source},
    },
    history::FinishedJob,
    model::{
        elapsed,
        text::{plain, span},
    },
};

/// More than the controller keeps of a failed start's output.
const LINES_SHOWN: usize = 100;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline why -n startline https://github.com/acme/shop/actions/runs/123/job/456
  startline why -n startline 456 -o json")]
pub(super) struct Args {
    /// URL of a job as copied from the browser, URL of a workflow run, or an id
    job: String,

    /// Output format
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    console: console::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let question: Question = args.job.parse()?;
    let answer = args.console.client().await?.why(&question).await?;
    match args.output {
        Format::Json => output::print_json(&answer)?,
        Format::Text => output::print(&render(&answer, &TimeZone::system()))?,
    }
    Ok(())
}

fn render(answer: &Explanation, zone: &TimeZone) -> String {
    let (verdict, job) = (&answer.verdict, answer.job.as_ref());
    let labels = job.map(|job| plain(&job.labels.iter().collect::<Vec<_>>().join(", "), 200));
    let first = answer.first_reported_by.map(|view| match view {
        Source::Webhook => "a webhook",
        Source::ScaleSet => "the scale set",
    });
    let facts = [
        ("Job", job.map(title)),
        ("URL", job.and_then(|job| job.url.clone())),
        ("Labels", labels.filter(|labels| !labels.is_empty())),
        ("Pool", answer.pool.clone()),
        ("Runner", answer.runner.as_ref().map(ToString::to_string)),
        ("Ahead", answer.ahead.filter(|ahead| *ahead > 0).map(|ahead| ahead.to_string())),
        ("Reported", first.map(|view| format!("first by {view}"))),
    ];
    let facts = facts.into_iter().chain(answer.finished.iter().flat_map(finished_facts));
    let facts = facts.filter_map(|(name, value)| Some((name, sanitize(&value?))));

    let start = answer.timeline.first().map(|moment| moment.time).unwrap_or_default();
    let timeline = answer.timeline.iter().map(|moment| {
        let time = moment.time.to_zoned(zone.clone()).strftime("%b %e %H:%M:%S %Z").to_string();
        let offset = format!("+{}", span(elapsed(start, moment.time)));
        format!("{} {}\n", paint(DIM, format!("{time} {offset:>8} ")), sanitize(&moment.event))
    });
    let others = answer.others.iter().map(|other| format!("  {}  {}\n", title(&other.job), paint_reason(other.reason)));
    let others =
        others.reduce(|all, next| all + &next).map(|all| format!("{}\n{all}", paint(DIM, "Also in this run:")));

    let several_pools = answer
        .several_pools
        .as_ref()
        .map(|several| format!("Several pools: {}\nAdvice: {}\n", sanitize(&several.message), sanitize(&several.fix)));
    let failed = answer.pool.as_ref().zip(answer.failed_start.as_ref());
    let failed = failed.map(|(pool, failed)| failed_start::render(pool, failed, LINES_SHOWN, zone) + "\n");

    let paragraphs = [
        format!("{}: {}\nFix: {}\n", paint_reason(verdict.reason), sanitize(&verdict.message), sanitize(&verdict.fix)),
        failed.unwrap_or_default(),
        several_pools.unwrap_or_default(),
        facts.map(|(name, value)| format!("{} {value}\n", paint(DIM, format!("{name:<9}")))).collect(),
        timeline.collect(),
        others.unwrap_or_default(),
    ];
    paragraphs.into_iter().filter(|paragraph| !paragraph.is_empty()).collect::<Vec<_>>().join("\n")
}

fn finished_facts(job: &FinishedJob) -> [(&'static str, Option<String>); 4] {
    let waited = job.wait_seconds.map(|seconds| span(Duration::from_secs(seconds.unsigned_abs())));
    let cause = job.waited_for.as_ref().filter(|cause| *cause != "Ready").map(|cause| format!(", mostly {cause}"));
    let request = |resource| job.requests.as_ref().and_then(|requests| requests.get(resource)).unwrap_or(0.0);
    let used = job.mean_cpu.zip(job.peak_memory_gib).map(|(cpu, memory)| {
        format!(
            "{cpu:.2} of {:.2} cores on average, and at most {memory:.2} of {:.2} GiB",
            request("cpu"),
            request("memory")
        )
    });
    [
        ("Node", job.node.clone()),
        ("Waited", waited.map(|waited| waited + &cause.unwrap_or_default())),
        ("Used", used.or_else(|| Some(format!("unknown ({})", job.no_usage.as_ref()?)))),
        ("Cost", job.cost.map(|cost| format!("{cost:.4}"))),
    ]
}

fn title(job: &JobCard) -> String {
    let name = plain(job.name.as_deref().unwrap_or("a job"), 100);
    job.repository.as_ref().map_or(name.clone(), |repository| format!("{name} in {}", plain(repository, 100)))
}

#[cfg(test)]
mod tests {
    use anstream::adapter::strip_str;
    use serde_json::json;

    use super::*;

    fn answer(name: &str) -> Explanation {
        let job = json!({"id": 2, "run": 1, "repository": "acme/shop", "name": name, "labels": ["linux"]});
        serde_json::from_value(json!({
            "reason": "PoolFull", "message": "the pool linux is full", "fix": "wait",
            "job": job, "pool": "linux", "ahead": 3, "firstReportedBy": "scaleSet",
            "timeline": [
                {"time": "2026-03-14T09:00:00Z", "event": "the scale set reported it"},
                {"time": "2026-03-14T09:01:05Z", "event": "a webhook reported it"},
            ],
            "others": [{"job": job, "reason": "Running"}],
        }))
        .unwrap()
    }

    #[test]
    fn the_cause_and_the_fix_come_first() {
        insta::assert_snapshot!(strip_str(&render(&answer("build"), &TimeZone::UTC)).to_string(), @r"
        PoolFull: the pool linux is full
        Fix: wait

        Job       build in acme/shop
        Labels    linux
        Pool      linux
        Ahead     3
        Reported  first by the scale set

        Mar 14 09:00:00 UTC      +0s  the scale set reported it
        Mar 14 09:01:05 UTC   +1m 5s  a webhook reported it

        Also in this run:
          build in acme/shop  Running
        ");
    }

    #[test]
    fn a_failed_start_and_the_choice_among_pools_follow_the_fix() {
        let mut answer = serde_json::to_value(answer("build")).unwrap();
        answer["severalPools"] = json!({"message": "two match", "fix": "add a label", "pools": []});
        answer["failedStart"] = json!({
            "runner": "linux-x", "revision": "5f3a", "container": "dind", "time": "2026-03-14T09:00:00Z",
            "message": "it cannot start", "lines": ["unknown flag"],
        });
        let text = strip_str(&render(&serde_json::from_value(answer).unwrap(), &TimeZone::UTC)).to_string();
        insta::assert_snapshot!(text.split("\nJob ").next().unwrap(), @r#"
        PoolFull: the pool linux is full
        Fix: wait

        linux: runner linux-x of revision 5f3a failed to start at Mar 14 09:00:00 UTC
          The last lines of its container "dind":
          | unknown flag

        Several pools: two match
        Advice: add a label
        "#);
    }

    #[test]
    fn escape_sequences_and_huge_text_in_a_response_do_not_reach_the_terminal() {
        let text = render(&answer(&"\x1b]0;x\x07".repeat(100_000)), &TimeZone::UTC);
        let escapes = |text: &str| text.matches(['\x1b', '\x07']).count();
        assert_eq!(escapes(&text), escapes(&render(&answer("build"), &TimeZone::UTC)), "only our own styles: {text:?}");
        assert!(text.len() < 1000, "{text:?}");
    }
}
