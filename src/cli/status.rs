use std::time::Duration;

use jiff::tz::TimeZone;

use super::{
    console, failed_start, limits,
    output::{self, DIM, Format, paint, paint_reason, sanitize},
    revisions,
};
use crate::{
    console::report::{Health, LossSummary, PoolRisk, PoolStatus, Problem, Status},
    model::{
        Diagnostic, Reason,
        text::{count, span},
    },
    tools::console_client::ConsoleClient,
};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// Of a failed start's output. The table must stay in sight when several pools have one.
const LINES_SHOWN: usize = 20;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline status -n startline --watch
  startline status --console http://127.0.0.1:8081 -o json")]
pub(super) struct Args {
    /// Watch for changes and print again; with `-o json`, one line per change
    #[arg(long, short)]
    watch: bool,

    /// Output format
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    console: console::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.console.client().await?;
    let status = client.status().await?;
    match args.output {
        format if args.watch => watch(&client, status, format).await?,
        Format::Json => output::print_json(&status)?,
        Format::Text => output::print(&render_all(&status))?,
    }
    Ok(())
}

/// Keeps retrying, so that it survives a restart or a failover of the controller.
async fn watch(client: &ConsoleClient, first: Status, format: Format) -> anyhow::Result<()> {
    // Redrawing is not colour, so NO_COLOR does not turn it off, and the sequence is written past `anstream`.
    let redraws = anstream::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let (mut latest, mut shown) = (Ok::<_, Diagnostic>(first), None);
    loop {
        let text = match (&latest, format) {
            (Ok(Status { pools, limits, health, .. }), Format::Json) => {
                serde_json::to_string(&(pools, limits, health))?
            }
            (Ok(status), Format::Text) => render_all(status),
            (Err(diagnostic), _) => format!("trying again: {diagnostic}"),
        };
        if shown.as_ref() != Some(&text) {
            match (&latest, format) {
                (Ok(status), Format::Json) => output::print_raw(&(serde_json::to_string(status)? + "\n"))?,
                (Ok(_), Format::Text) => {
                    let gap = if redraws { CLEAR_SCREEN } else { shown.as_ref().map_or("", |_| "\n") };
                    output::print_raw(gap)?;
                    output::print(&text)?;
                }
                (Err(_), _) => output::note(&text),
            }
            shown = Some(text);
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
        latest = client.status().await;
    }
}

fn render_all(status: &Status) -> String {
    let Health { headline, problems, .. } = &status.health;
    // An older controller sends no headline.
    let headline = Some(sanitize(headline)).filter(|text| !text.is_empty() && !status.pools.is_empty());
    let is_of_no_pool =
        |problem: &&Problem| problem.pools.is_empty() || problem.verdict.reason == Reason::WebhooksMissed;
    let others = problems.iter().filter(is_of_no_pool).map(
        |Problem { verdict: Diagnostic { reason, message, fix }, .. }| {
            format!("\n{reason}: {}\n  {} {}\n", sanitize(message), paint(DIM, "Fix:"), sanitize(fix))
        },
    );
    let overall = headline.map(|text| format!("\nOverall: {text}\n")).unwrap_or_default();
    render(&status.pools) + &limits::render(&status.limits) + &String::from_iter(others) + &overall
}

fn render(pools: &[PoolStatus]) -> String {
    if pools.is_empty() {
        return "No pools. Apply a RunnerPool in a namespace that the controller watches.\n".into();
    }
    let width = pools.iter().map(|pool| sanitize(&pool.pool).len()).fold("POOL".len(), usize::max);
    let row = |[pool, waiting, starting, idle, busy, max, oldest, ready, reason]: [String; 9]| {
        format!(
            "{pool:<width$}  {waiting:>7}  {starting:>8}  {idle:>5}  {busy:>5}  {max:>5}  {oldest:>8}  {ready:<5}  {reason}"
        )
    };
    let heading = ["POOL", "WAITING", "STARTING", "IDLE", "BUSY", "MAX", "OLDEST", "READY", "REASON"];
    let mut lines = vec![paint(DIM, row(heading.map(String::from)))];
    lines.extend(pools.iter().map(|pool| {
        row([
            sanitize(&pool.pool),
            format!("{}{}", pool.counts.waiting, if pool.queue_unknown { "+?" } else { "" }),
            pool.counts.starting.to_string(),
            pool.counts.idle.to_string(),
            pool.counts.busy.to_string(),
            pool.max_runners.map_or("-".into(), |max| max.to_string()),
            pool.oldest_wait_seconds.map_or("-".into(), |seconds| span(Duration::from_secs(seconds))),
            if pool.ready { "yes" } else { "no" }.into(),
            paint_reason(pool.verdict.reason) + if pool.deleted { " (deleted)" } else { "" },
        ])
    }));
    lines.extend(pools.iter().flat_map(notes));
    lines.join("\n") + "\n"
}

/// A paragraph for the pool's problem, for each warning, for its lost jobs, for its forecast, for its revisions, for its
/// last failed start, and for each risk that none of those has described.
fn notes(pool: &PoolStatus) -> Vec<String> {
    let note = |heading: &str, message: &str, fix_label: &str, fix: &str| {
        let (name, message, fix) = (sanitize(&pool.pool), sanitize(message), sanitize(fix));
        format!("\n{name}: {heading}{message}\n  {} {fix}", paint(DIM, fix_label))
    };
    let problem = Some(&pool.verdict).filter(|it| !matches!(it.reason, Reason::Ready | Reason::RunnerStarting));
    let mut notes = Vec::from_iter(problem.map(|problem| note("", &problem.message, "Fix:", &problem.fix)));
    for Diagnostic { reason, message, fix } in &pool.warnings {
        notes.push(note(&format!("warning {reason}: "), message, "Fix:", fix));
    }
    let LossSummary { last_day, rerun, waiting_for_rerun } = &pool.losses;
    if !last_day.is_empty() || *waiting_for_rerun > 0 {
        let causes = Vec::from_iter(last_day.iter().map(|(cause, jobs)| format!("{jobs} {cause}"))).join(", ");
        let (name, lost) = (sanitize(&pool.pool), count(last_day.values().sum(), "job"));
        notes.push(format!(
            "\n{name}: {lost} lost in the last day ({causes}); {rerun} re-run, {waiting_for_rerun} waiting for that"
        ));
    }
    if let Some(forecast) = &pool.prewarm {
        let groups =
            String::from_iter(forecast.warm.iter().map(|group| format!("\n  {}", sanitize(&group.to_string()))));
        let warm = count(forecast.runners(), "warm runner");
        notes.push(format!(
            "\n{}: prewarm wants {warm}{groups}\n  {}",
            sanitize(&pool.pool),
            paint(DIM, forecast.score())
        ));
    }
    notes.extend(revisions::render(pool).map(|table| format!("\n{table}")));
    if let Some(failed) = &pool.failed_start {
        notes.push(format!("\n{}", failed_start::render(&pool.pool, failed, LINES_SHOWN, &TimeZone::system())));
    }
    for PoolRisk { name, accepted, message, fix } in &pool.risks {
        if !problem.into_iter().chain(&pool.warnings).any(|shown| shown.message.contains(message)) {
            let heading = format!("{}risk {}: ", if *accepted { "accepted " } else { "" }, sanitize(name));
            notes.push(note(&heading, message, "Advice:", fix));
        }
    }
    notes
}

#[cfg(test)]
mod tests {
    use anstream::adapter::strip_str;
    use serde_json::json;

    use super::*;

    fn pool(name: &str, reason: &str, oldest: Option<u64>) -> PoolStatus {
        serde_json::from_value(json!({
            "pool": name, "namespace": "ci", "name": name, "ready": reason == "Ready",
            "reason": reason, "message": "exceeded quota: pods", "fix": "raise the quota",
            "waiting": oldest.map_or(0, |_| 12), "starting": 0, "idle": 1, "busy": 40, "maxRunners": 100,
            "oldestWaitSeconds": oldest, "labels": [], "expectsWebhooks": true,
            "views": {"webhook": 0, "scaleSet": 0, "webhookSetAside": 0, "scaleSetSetAside": 0},
        }))
        .unwrap()
    }

    #[test]
    fn a_pool_with_a_problem_gets_its_cause_and_fix_under_the_table() {
        let mut pools = [pool("gpu", "PodRefused", Some(200)), pool("linux-large", "Ready", None)];
        pools[1].warnings.push(Diagnostic::new(Reason::RunnerOutdated, "the runner is old", "use a newer image"));
        insta::assert_snapshot!(strip_str(&render(&pools)).to_string(), @r"
        POOL         WAITING  STARTING   IDLE   BUSY    MAX    OLDEST  READY  REASON
        gpu               12         0      1     40    100    3m 20s  no     PodRefused
        linux-large        0         0      1     40    100         -  yes    Ready

        gpu: exceeded quota: pods
          Fix: raise the quota

        linux-large: warning RunnerOutdated: the runner is old
          Fix: use a newer image
        ");
        assert!(render(&pools).contains("\x1b[31mPodRefused"));
    }

    #[test]
    fn a_ready_pool_still_shows_its_last_failed_start() {
        let failed = json!({
            "runner": "linux-x", "revision": "5f3a", "container": "runner", "time": "2026-03-14T09:00:00Z",
            "message": "it stopped", "lines": ["no such file"],
        });
        let pool = PoolStatus { failed_start: serde_json::from_value(failed).unwrap(), ..pool("linux", "Ready", None) };
        let text = strip_str(&render(&[pool])).to_string();
        assert!(text.contains("Ready\n\nlinux: runner linux-x ") && text.ends_with("  | no such file\n"), "{text}");
    }

    #[test]
    fn revisions_get_a_table_while_a_pool_has_several() {
        let mut pools = [pool("linux", "Ready", None), pool("settled", "Ready", None)];
        let revisions = json!([
            {"role": "new", "revision": "5f3a9c1e20", "image": "runner:2\x1b", "percent": 10, "runners": 4,
             "failedStarts": 1, "jobsSucceeded": 15, "jobsFailed": 5},
            {"role": "current", "revision": "0b7d", "image": "runner:1", "percent": 90, "runners": 37,
             "jobsSucceeded": 180, "jobsCancelled": 2},
        ]);
        pools[0].revisions = serde_json::from_value(revisions).unwrap();
        pools[0].rollout = serde_json::from_value(json!({"progress": "RunnerOnline", "message": "it works"})).unwrap();
        pools[1].revisions = pools[0].revisions[1..].to_vec();
        insta::assert_snapshot!(strip_str(&render(&pools)).to_string().split_once("\n\n").unwrap().1, @r"
        linux: it works
          REVISION    ROLE     SHARE  RUNNERS  FAILED STARTS  JOBS SUCCEEDED        FAILED  CANCELLED  IMAGE
          5f3a9c1e20  new        10%        4              1              15       5 (25%)          0  runner:2�
          0b7d        current    90%       37              0             180             0          2  runner:1
        ");
    }

    #[test]
    fn each_risk_is_described_once_and_a_pool_without_any_has_only_its_row() {
        let risk = |name: &str, accepted, message: &str| PoolRisk {
            name: name.into(),
            accepted,
            message: message.into(),
            fix: "narrow the pool".into(),
        };
        let mut pools = [pool("open", "Ready", None), pool("plain", "Ready", None)];
        pools[0].warnings.push(Diagnostic::new(Reason::CacheWithheld, "SharedCache: no cache", "accept it"));
        pools[0].risks = vec![risk("ForkPullRequests", true, "forks run\x1b"), risk("SharedCache", false, "no cache")];
        insta::assert_snapshot!(strip_str(&render(&pools)).to_string(), @r"
        POOL   WAITING  STARTING   IDLE   BUSY    MAX    OLDEST  READY  REASON
        open         0         0      1     40    100         -  yes    Ready
        plain        0         0      1     40    100         -  yes    Ready

        open: warning CacheWithheld: SharedCache: no cache
          Fix: accept it

        open: accepted risk ForkPullRequests: forks run�
          Advice: narrow the pool
        ");
    }

    #[test]
    fn an_unknown_queue_and_a_deleted_pool_are_marked_in_the_table() {
        let full = PoolStatus { ready: true, queue_unknown: true, ..pool("full", "PoolFull", None) };
        let gone = PoolStatus { deleted: true, max_runners: None, ..pool("gone", "PoolDrained", None) };
        let text = strip_str(&render(&[full, gone])).to_string();
        insta::assert_snapshot!(text.split("\n\n").next().unwrap(), @r"
        POOL  WAITING  STARTING   IDLE   BUSY    MAX    OLDEST  READY  REASON
        full      0+?         0      1     40    100         -  yes    PoolFull
        gone        0         0      1     40      -         -  no     PoolDrained (deleted)
        ");
    }
}
