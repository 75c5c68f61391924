//! History through the commands, on a real control plane and a real PostgreSQL.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use startline::fakes::Clock;
use startline::fakes::github::{GitHub, Job};

use crate::harness::{Postgres, Process, TcpProxy, eventually, startline, tools, until};
use crate::test_env::{Serve, TOKEN, TestEnv, job};

/// Standard output, or standard error if it failed.
async fn output(command: impl Into<tokio::process::Command>) -> Result<String, String> {
    let output = command.into().output().await.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(out) } else { Err(err) }
}

fn command(line: &str, more: &[&str]) -> Command {
    let mut command = startline();
    command.args(line.split(' ')).args(more);
    command
}

async fn json(line: &str, more: &[&str]) -> Value {
    serde_json::from_str(&output(command(&format!("{line} -o json"), more)).await.unwrap()).unwrap()
}

async fn until_stored(from: &[&str], count: usize) -> Vec<Value> {
    eventually(&format!("{count} jobs are stored"), async || {
        let answer: Value = serde_json::from_str(&output(command("jobs -o json", from)).await.ok()?).unwrap();
        let is_whole = |jobs: &Vec<Value>| jobs.len() == count && jobs.iter().all(|job| job["conclusion"] == "success");
        answer["jobs"].as_array().cloned().filter(is_whole)
    })
    .await
}

#[tokio::test]
async fn jobs_run_while_postgresql_is_silent_or_down_and_a_new_leader_and_a_backup_have_them_all() {
    let (Some(env), Some(database)) = (TestEnv::new().await, Postgres::new().await) else { return };
    let (proxy, mut url) = (TcpProxy::to(database.address()).await, database.url.clone());
    url.set_port(Some(proxy.address().port())).unwrap();
    let start = async |url: &url::Url| {
        let mut command = env.command();
        command
            .env("STARTLINE_HISTORY", format!("{url}\n"))
            .env("PGSSLMODE", "verify-full")
            .env("PGSSLROOTCERT", Postgres::ca_file());
        Serve::start(command.args(["--prices", "cpu=0.04,memory=0.005", "--log-level", "debug"])).await
    };
    let mut serve = start(&url).await;
    env.deliver_to(&serve);
    env.apply_pool("linux", json!({"prices": {"cpu": 0.5}})).await;
    env.until_ready("linux").await;
    let direct = ["--history", database.url.as_str()];
    // History counts whole seconds, so a shorter job may cost nothing.
    env.until_succeeded(&env.queue(2, job("linux").lasting(std::time::Duration::from_secs(2)))).await;
    until_stored(&direct, 2).await;

    proxy.stall();
    let during = env.queue(3, job("linux"));
    env.until_succeeded(&during).await;
    proxy.cut();
    until("the outage shows", async || serve.metric("startline_history_up").await == Some(0.0)).await;
    let console = serve.address("console");
    let status = output(command("status --console", &[&console])).await.unwrap();
    let refusal = output(command("jobs --console", &[&console])).await.unwrap_err();
    assert!(
        status.contains(
            "HistoryUnavailable: history is not being written: cannot use the history in postgres://127.0.0.1"
        ) && refusal.contains("is up"),
        "{status}{refusal}"
    );
    proxy.restore();
    until_stored(&direct, 5).await;
    env.assert_nothing_left().await;
    serve.signal(Signal::TERM);
    assert!(serve.exit().await.success());
    assert!(!format!("{}{status}{refusal}", serve.log()).contains(url.password().unwrap()));

    let mut serve = start(&url).await;
    let through_leader = ["--console", &serve.address("console")];
    assert_eq!(until_stored(&through_leader, 5).await, until_stored(&direct, 5).await);
    let cost = json("report cost --by pool", &direct).await;
    assert_eq!(
        (&cost["rows"][0]["jobs"], &cost["poolPrices"]["linux"]),
        (&json!(5), &json!({"cpu": 0.5, "memory": 0.005}))
    );
    assert!(cost["total"]["cost"].as_f64().unwrap() > 0.0);
    let why = json(&format!("why {}", during[0]), &through_leader).await;
    assert!(why["reason"] == "Completed" && why["timeline"].as_array().unwrap().len() >= 5, "{why:#}");

    serve.signal(Signal::TERM);
    assert!(serve.exit().await.success());
    let moved = restore_backup(&database).await;
    let serve = start(&moved.url).await;
    env.deliver_to(&serve);
    env.until_succeeded(&env.queue(1, job("linux"))).await;
    assert_eq!(until_stored(&["--history", moved.url.as_str()], 6).await[1..], until_stored(&direct, 5).await);
}

/// Moves to a new database as `docs/history-database.md` does.
async fn restore_backup(database: &Postgres) -> Postgres {
    let (moved, backup) = (Postgres::new().await.unwrap(), tempfile::NamedTempFile::new().unwrap());
    let run = async |program: &str, database: &Postgres, flags: &[&str]| {
        let mut command = Command::new(tools().unwrap().join(program));
        command.args(["--dbname", database.url.as_str(), "--file"]).arg(backup.path()).args(flags);
        output(command).await.unwrap();
    };
    run("pg_dump", database, &["--no-owner"]).await;
    run("psql", &moved, &["--set", "ON_ERROR_STOP=1", "--single-transaction"]).await;
    moved
}

#[tokio::test]
async fn a_wrong_password_or_an_unknown_ca_is_named_and_the_password_is_not() {
    let Some(database) = Postgres::new().await else { return };
    let (mut wrong, password) = (database.url.clone(), database.url.password().unwrap());
    wrong.set_password(Some("hunter2")).unwrap();
    for (url, cause) in [
        (wrong.to_string(), "password authentication failed"),
        (format!("{}?sslmode=verify-full", database.url), "certificate"),
        (database.url.as_str().replace("postgres:/", "mysql:/"), "neither"),
    ] {
        let error = output(command("report waits --history", &[&url])).await.unwrap_err();
        assert!(error.contains(cause) && !error.contains(password) && !error.contains("hunter2"), "{error}");
    }
    let mut help = command("serve --help", &[]);
    help.env("STARTLINE_HISTORY", wrong.as_str());
    assert!(!output(help).await.unwrap().contains("hunter2"));
}

#[tokio::test]
async fn a_team_sees_its_numbers_with_a_token_and_no_cluster() {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let (github, dir) = (GitHub::new("http://127.0.0.1", Clock::system(), 1), tempfile::tempdir().unwrap());
    let _server = github.serve(None).await.unwrap();
    github.add_token(TOKEN);
    for repository in ["acme/shop", "acme/shop", "acme/api"] {
        github.finish(github.queue(Job::new(repository, &["arc"]).hosted().held()));
    }
    let store = |name: &str| format!("sqlite:{}", dir.path().join(name).display());
    let mut import = command("history import", &[&format!("{}/acme", github.url()), "--history", &store("first.db")]);
    import.env("GITHUB_TOKEN", TOKEN);
    assert!(output(import).await.unwrap().starts_with("Added 3 jobs"));

    // The README's commands, with the token saved as Notepad would.
    std::fs::write(dir.path().join("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
    let import = format!("history import {}/acme --token-file token --history sqlite:history.db", github.url());
    for (line, expected) in
        [(&*import, "Added 3 jobs"), ("what-if --history sqlite:history.db --advise", "none for arc")]
    {
        let mut typed = command(line, &[]);
        typed.current_dir(&dir);
        let text = output(typed).await.unwrap();
        assert!(text.contains(expected), "{text}");
    }

    let file = dir.path().join("jobs.csv");
    std::fs::write(&file, output(command("jobs -o csv --history", &[&store("first.db")])).await.unwrap()).unwrap();
    for (name, added) in [("first.db", "Added 0 jobs"), ("second.db", "Added 3 jobs")] {
        let imported =
            output(command("history import", &[file.to_str().unwrap(), "--history", &store(name)])).await.unwrap();
        let waits = json("report waits --by repository", &["--history", &store(name)]).await;
        assert!(imported.starts_with(added) && waits["rows"].as_array().unwrap().len() == 2, "{imported}{waits:#}");
    }
}

#[tokio::test]
async fn every_report_of_the_demo_has_something_to_show_and_says_that_it_is_generated() {
    let mut demo = Process::start(&mut command("demo --jobs 1 --console-listen 127.0.0.1:0", &[]));
    let line = demo.logs("The dashboard is at").await;
    let console = ["--console", line.rsplit(' ').next().unwrap()];
    until_demo_answers(&console).await;
    for (line, expected) in [
        ("jobs --lost", "lost: NodeLost"),
        ("report cost --by day -o html", "<svg"),
        ("report waits", "Unschedulable"),
        ("report sizes", "fits the pool small"),
        ("report sizes", "killed for memory"),
        ("report sizes", "too few sampled runs"),
    ] {
        let text = output(command(line, &console)).await.unwrap();
        assert!(text.contains(expected) && text.contains("generated traffic"), "{line}:\n{text}");
    }
    // That is more than one page.
    let (jobs, cost) = (json("jobs --until 1h", &console).await, json("report cost --until 1h", &console).await);
    let counted: u64 = cost["rows"].as_array().unwrap().iter().map(|row| row["jobs"].as_u64().unwrap()).sum();
    assert!(counted > 1000 && counted.abs_diff(jobs["jobs"].as_array().unwrap().len() as u64) <= 2, "{counted}");
}

async fn until_demo_answers(console: &[&str]) {
    until("the demo leads", async || output(command("jobs", console)).await.is_ok()).await;
}
