//! Checks the metrics, alert rules and Grafana dashboard with the real `promtool`, and against each other.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{eventually, tools};
use crate::test_env::{TestEnv, fixture, job};

const ALERTS: &str = "charts/startline/files/alerts.yaml";
const GRAFANA: &str = "charts/startline/files/grafana-dashboard.json";
const GUIDE: &str = "docs/monitoring.md";

fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

#[track_caller]
fn assert_passes(promtool: &mut Command) {
    let output = promtool.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let log = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{promtool:?}:\n{}", String::from_utf8_lossy(&log));
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("startline_")).collect()
}

#[tokio::test]
async fn a_live_scrape_passes_promtool_and_has_every_metric_in_the_alerts_dashboard_and_docs() {
    let Some(env) = TestEnv::new().await else { return };
    env.namespace.set_quota("roomy", json!({"pods": "10"})).await;
    let serve =
        env.serve_linux(json!({"minRunners": 1, "prewarm": {}, "rerun": {"workflows": ["acme/*/none.yml"]}})).await;
    // A forecast scores only the jobs that it has seen start.
    eventually("the forecast runs", async || serve.metric(r#"startline_prewarm_runners{pool="linux"}"#).await).await;
    env.until_succeeded(&env.queue(1, job("linux"))).await;
    let lost = env.queue(1, job("linux").held());
    env.until_running(&lost).await;
    env.kubectl(&["delete", "pod", &env.github.job(lost[0]).unwrap().runner.unwrap(), "--wait=false"], "")
        .await
        .unwrap();
    let counted = r#"startline_job_losses_total{pool="linux",cause="Deleted"} 1"#;
    let scrape = eventually("the job is counted", async || {
        Some(serve.ops("/metrics").await.1)
            .filter(|text| [counted, "quota_pool_used", "prewarm_hit_ratio"].iter().all(|part| text.contains(part)))
    })
    .await;

    let file = File::open(env.write("metrics.txt", &scrape)).unwrap();
    assert_passes(Command::new(tools().unwrap().join("promtool")).args(["check", "metrics"]).stdin(file));
    let served = metric_names(&scrape);
    for path in [ALERTS, GRAFANA, GUIDE] {
        assert_eq!(metric_names(&read(path)).difference(&served).collect::<Vec<_>>(), [&""; 0], "named in {path}");
    }
    let guide = read(GUIDE);
    for family in scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(guide.contains(&format!("| `{family}` |")), "{family} is not in {GUIDE}");
    }
}

#[test]
fn the_alert_rules_fire_when_they_should_and_not_before() {
    let Some(tools) = tools() else { return };
    assert_passes(Command::new(tools.join("promtool")).args(["test", "rules", "fixtures/alert-tests.yaml"]));
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_test() {
    let (rules, guide): (Value, _) = (serde_saphyr::from_str(&read(ALERTS)).unwrap(), read(GUIDE));
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        let name = rule["alert"].as_str().unwrap();
        assert_eq!(rule["annotations"]["runbook"], format!("{GUIDE}#{}", name.to_lowercase()));
        assert!(guide.contains(&format!("\n### {name}\n")), "{name} has no entry in {GUIDE}");
        assert!(fixture("alert-tests.yaml").contains(&format!("- alertname: {name}\n")), "no test sees {name} fire");
    }
}

#[test]
fn every_query_of_the_grafana_dashboard_parses() {
    let Some(tools) = tools() else { return };
    let dashboard: Value = serde_json::from_str(&read(GRAFANA)).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "5m"));
    let rules: Vec<_> =
        queries.enumerate().map(|(index, expr)| json!({"record": format!("q{index}"), "expr": expr})).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"groups": [{"name": "grafana", "rules": rules}]}).to_string()).unwrap();
    assert_passes(Command::new(tools.join("promtool")).args(["check", "rules"]).arg(file.path()));
}
