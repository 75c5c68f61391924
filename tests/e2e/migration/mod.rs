//! The switch from ARC, rehearsed with the commands of `docs/migrating-from-arc.md`, read from that page.
//!
//! ARC is an imitation. Its pods share the pool's namespace, where Startline could do them most harm.

mod arc;
mod legacy;
mod listener;
mod mistakes;
mod switch;

use std::path::Path;

use serde_json::json;
use startline::fakes::github::ScaleSetStatus;
use tokio::process::Command;

use crate::harness::{Background, ControlPlane, tools, until};
use crate::installation::{Installation, Serve};

const GUIDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/migrating-from-arc.md");

/// ARC and Startline side by side. The release and its AutoscalingRunnerSet are named `linux`.
struct Rehearsal {
    site: Installation,
    /// The name that `startline import` is expected to give.
    pool: String,
    _arc: Background,
    _serve: Serve,
}

impl Rehearsal {
    /// ARC serves `scale_set`, and Startline has no pool yet.
    async fn new(scale_set: &str, min_runners: u64) -> Option<Self> {
        let site = Installation::new().await?;
        let serve = site.serve_auditing_often().await;
        site.deliver_to(&serve);
        let pool = scale_set.to_lowercase().replace('_', "-");
        let rehearsal = Self { pool, _arc: arc::start(&site).await, _serve: serve, site };
        rehearsal.install_arc("linux", scale_set, min_runners).await;
        Some(rehearsal)
    }

    async fn install_arc(&self, release: &str, scale_set: &str, min_runners: u64) {
        let url = format!("{}/acme", self.site.github.url());
        let values = json!({"githubConfigUrl": url, "runnerScaleSetName": scale_set, "minRunners": min_runners});
        self.site.write("values.json", &values.to_string());
        self.shell(&format!("helm install {release} $ARC_CHART -n $ARC_NS -f values.json")).await;
        self.until_arc_listens(scale_set).await;
    }

    /// Runs the commands under the guide's step of this title.
    async fn follow(&self, title: &str) {
        let guide = std::fs::read_to_string(GUIDE).unwrap();
        let (_, step) = guide.split_once(&format!("**{title}.**")).unwrap_or_else(|| panic!("no step {title:?}"));
        let (commands, _) = step.split_once("```sh\n").and_then(|(_, block)| block.split_once("```")).unwrap();
        self.shell(commands).await;
    }

    /// With the variables that the guide has its reader set.
    async fn shell(&self, commands: &str) {
        let (folder, namespace) = (self.site.path(""), &self.site.namespace.name);
        let startline = Path::new(env!("CARGO_BIN_EXE_startline")).parent().unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-euc", commands]).current_dir(&folder).kill_on_drop(true).env_clear().env("HOME", &folder);
        shell.env("PATH", format!("{}:{}:/usr/bin:/bin", tools().unwrap().display(), startline.display()));
        shell.env("KUBECONFIG", ControlPlane::shared().await.unwrap().admin().kubeconfig());
        shell.env("ARC_CHART", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/migration/chart"));
        shell.envs([("ARC_NS", namespace), ("POOL_NS", namespace)]);
        shell.envs([("RELEASE", "linux"), ("SET", "linux"), ("POOL", &self.pool)]);
        shell.envs([("ARC_VERSION", "0.14.2"), ("CREDENTIAL", "default")]);
        let output = tokio::time::timeout(std::time::Duration::from_secs(120), shell.output()).await;
        let output = output.unwrap_or_else(|_| panic!("these commands did not end:\n{commands}")).unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success(), "{commands}\n{said}");
    }

    fn scale_set(&self, name: &str) -> ScaleSetStatus {
        self.site.github.scale_set(name).unwrap()
    }

    async fn until_arc_listens(&self, scale_set: &str) {
        let owner = || self.site.github.scale_set(scale_set)?.session_owner;
        until("ARC holds the session", async || owner().as_deref() == Some(listener::OWNER)).await;
    }

    /// How many of these jobs have had a runner of ARC's.
    fn run_by_arc(&self, jobs: &[u64]) -> usize {
        let runners = jobs.iter().filter_map(|job| self.site.github.job(*job).unwrap().runner);
        runners.filter(|runner| runner.contains("-runner-")).count()
    }
}
