//! Migrating from ARC, using commands read from `docs/migrating-from-arc.md`.
//!
//! ARC is a fake. Its pods share the pool's namespace, which is where Startline could most easily harm them.

mod arc;
mod legacy;
mod listener;
mod switch;
mod wrong_order;

use std::path::Path;

use serde_json::json;
use startline::fakes::github::ScaleSetStatus;
use tokio::process::Command;

use crate::harness::{Background, ControlPlane, tools, until};
use crate::test_env::{Serve, TestEnv};

const GUIDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/migrating-from-arc.md");

/// ARC and Startline side by side. The release and its AutoscalingRunnerSet are named `linux`.
struct Migration {
    env: TestEnv,
    /// The name that `startline import` is expected to give.
    pool: String,
    _arc: Background,
    _serve: Serve,
}

impl Migration {
    /// ARC serves `scale_set`, and Startline has no pool yet.
    async fn new(scale_set: &str, min_runners: u64) -> Option<Self> {
        let env = TestEnv::new().await?;
        let serve = env.serve_with_fast_resync().await;
        env.deliver_to(&serve);
        let pool = scale_set.to_lowercase().replace('_', "-");
        let migration = Self { pool, _arc: arc::start(&env).await, _serve: serve, env };
        migration.install_arc("linux", scale_set, min_runners).await;
        Some(migration)
    }

    async fn install_arc(&self, release: &str, scale_set: &str, min_runners: u64) {
        let url = format!("{}/acme", self.env.github.url());
        let values = json!({"githubConfigUrl": url, "runnerScaleSetName": scale_set, "minRunners": min_runners});
        self.env.write("values.json", &values.to_string());
        self.shell(&format!("helm install {release} $ARC_CHART -n $ARC_NS -f values.json")).await;
        self.until_arc_listens(scale_set).await;
    }

    /// Runs the commands of the guide's step with this title.
    async fn run_step(&self, title: &str) {
        let guide = std::fs::read_to_string(GUIDE).unwrap();
        let (_, step) = guide.split_once(&format!("**{title}.**")).unwrap_or_else(|| panic!("no step {title:?}"));
        let (commands, _) = step.split_once("```sh\n").and_then(|(_, block)| block.split_once("```")).unwrap();
        self.shell(commands).await;
    }

    /// Runs shell commands with the variables that the guide tells its reader to set.
    async fn shell(&self, commands: &str) {
        let (dir, namespace) = (self.env.path(""), &self.env.namespace.name);
        let startline = Path::new(env!("CARGO_BIN_EXE_startline")).parent().unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-euc", commands]).current_dir(&dir).kill_on_drop(true).env_clear().env("HOME", &dir);
        shell.env("PATH", format!("{}:{}:/usr/bin:/bin", tools().unwrap().display(), startline.display()));
        shell.env("KUBECONFIG", ControlPlane::shared().await.unwrap().admin().kubeconfig());
        shell.env("ARC_CHART", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/migration/chart"));
        shell.envs([("ARC_NS", namespace), ("POOL_NS", namespace)]);
        shell.envs([("RELEASE", "linux"), ("SET", "linux"), ("POOL", &self.pool)]);
        shell.envs([("ARC_VERSION", "0.14.2"), ("CREDENTIAL", "default")]);
        let output = tokio::time::timeout(std::time::Duration::from_secs(120), shell.output()).await;
        let output = output.unwrap_or_else(|_| panic!("these commands did not end:\n{commands}")).unwrap();
        let log = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success(), "{commands}\n{log}");
    }

    fn scale_set(&self, name: &str) -> ScaleSetStatus {
        self.env.github.scale_set(name).unwrap()
    }

    async fn until_arc_listens(&self, scale_set: &str) {
        let owner = || self.env.github.scale_set(scale_set)?.session_owner;
        until("ARC holds the session", async || owner().as_deref() == Some(listener::OWNER)).await;
    }

    /// Counts the jobs that ran on one of ARC's runners.
    fn run_by_arc(&self, jobs: &[u64]) -> usize {
        let runners = jobs.iter().filter_map(|job| self.env.github.job(*job).unwrap().runner);
        runners.filter(|runner| runner.contains("-runner-")).count()
    }
}
