use std::{process::ExitCode, time::Duration};

use super::{
    remote::{self, Remote},
    screen::{self, Output, Palette, safe},
};
use crate::{
    console::report::{PoolStatus, Status},
    model::{Diagnostic, Reason, text::span},
};

const PATH: &str = "/api/status";
const WATCH_PERIOD: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline status -n startline --watch
  startline status --console http://127.0.0.1:8081 -o json")]
pub(super) struct Args {
    /// Print again whenever something changes; with `-o json`, one line each time
    #[arg(long, short)]
    watch: bool,

    /// How to print the pools
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Output,

    #[command(flatten)]
    remote: remote::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let remote = args.remote.remote().await?;
    let status: Status = remote.get(PATH).await?;
    match args.output {
        output if args.watch => watch(&remote, status, output).await?,
        Output::Json => screen::print_json(&status)?,
        Output::Text => screen::print(&render(&status.pools, Palette::of_stdout()))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Outlasts a restart or a failover of the controller.
async fn watch(remote: &Remote, first: Status, output: Output) -> anyhow::Result<()> {
    let (palette, redraws) = (Palette::of_stdout(), screen::is_capable_terminal());
    let (mut latest, mut shown) = (Ok::<_, Diagnostic>(first), None);
    loop {
        let news = match (&latest, output) {
            (Ok(Status { pools, .. }), Output::Json) => serde_json::to_string(pools)?,
            (Ok(Status { pools, .. }), Output::Text) => render(pools, palette),
            (Err(diagnostic), _) => format!("trying again: {diagnostic}"),
        };
        if shown.as_ref() != Some(&news) {
            match (&latest, output) {
                (Ok(status), Output::Json) => screen::print(&(serde_json::to_string(status)? + "\n"))?,
                (Ok(_), Output::Text) => {
                    let gap = if redraws { CLEAR_SCREEN } else { shown.as_ref().map_or("", |_| "\n") };
                    screen::print(&(gap.to_owned() + &news))?;
                }
                (Err(_), _) => eprintln!("{news}"),
            }
            shown = Some(news);
        }
        tokio::time::sleep(WATCH_PERIOD).await;
        latest = remote.get::<Status>(PATH).await;
    }
}

fn render(pools: &[PoolStatus], palette: Palette) -> String {
    if pools.is_empty() {
        return "No pools. Apply a RunnerPool in a namespace that the controller watches.\n".into();
    }
    let width = pools.iter().map(|pool| safe(&pool.pool).len()).fold("POOL".len(), usize::max);
    let row = |[pool, waiting, starting, idle, busy, most, oldest, ready, reason]: [String; 9]| {
        format!(
            "{pool:<width$}  {waiting:>7}  {starting:>8}  {idle:>5}  {busy:>5}  {most:>5}  {oldest:>8}  {ready:<5}  {reason}"
        )
    };
    let heading = ["POOL", "WAITING", "STARTING", "IDLE", "BUSY", "MAX", "OLDEST", "READY", "REASON"];
    let mut lines = vec![palette.faint(&row(heading.map(String::from)))];
    lines.extend(pools.iter().map(|pool| {
        row([
            safe(&pool.pool),
            pool.counts.waiting.to_string(),
            pool.counts.starting.to_string(),
            pool.counts.idle.to_string(),
            pool.counts.busy.to_string(),
            pool.max_runners.map_or("-".into(), |most| most.to_string()),
            pool.oldest_wait_seconds.map_or("-".into(), |seconds| span(Duration::from_secs(seconds))),
            if pool.ready { "yes" } else { "no" }.into(),
            palette.reason(pool.verdict.reason),
        ])
    }));
    for pool in pools {
        let verdict = Some(&pool.verdict).filter(|it| !matches!(it.reason, Reason::Ready | Reason::RunnerStarting));
        let warnings = pool.warnings.iter().map(|warning| ("warning: ", warning));
        for (kind, Diagnostic { message, fix, .. }) in verdict.map(|verdict| ("", verdict)).into_iter().chain(warnings)
        {
            let (name, message, fix) = (safe(&pool.pool), safe(message), safe(fix));
            lines.push(format!("\n{name}: {kind}{message}\n  {} {fix}", palette.faint("Fix:")));
        }
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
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
    fn a_pool_in_trouble_gets_its_cause_and_fix_under_the_table() {
        let mut pools = [pool("gpu", "PodRefused", Some(200)), pool("linux-large", "Ready", None)];
        pools[1].warnings.push(Diagnostic::new(Reason::RunnerOutdated, "the runner is old", "use a newer image"));
        insta::assert_snapshot!(render(&pools, Palette { coloured: false }), @r"
        POOL         WAITING  STARTING   IDLE   BUSY    MAX    OLDEST  READY  REASON
        gpu               12         0      1     40    100    3m 20s  no     PodRefused
        linux-large        0         0      1     40    100         -  yes    Ready

        gpu: exceeded quota: pods
          Fix: raise the quota

        linux-large: warning: the runner is old
          Fix: use a newer image
        ");
        assert!(render(&pools, Palette { coloured: true }).contains("\x1b[31mPodRefused"));
    }
}
