//! One `startline serve` process.

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::Command;

use reqwest::StatusCode;
use serde_json::Value;

use super::TestEnv;
use crate::harness::Process;

impl TestEnv {
    /// Like [`Self::command`], but a shell first runs `script`, such as a `ulimit`, and then execs `binary`.
    pub fn command_after(&self, script: &str, binary: &Path) -> Command {
        let (serve, mut shell) = (self.command(), Command::new("/bin/sh"));
        shell.args(["-c", &format!(r#"{script} && exec "$0" "$@""#)]).arg(binary).args(serve.get_args());
        shell.env_clear().envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell
    }
}

/// A running controller. Dropping it sends SIGKILL.
pub struct Serve {
    process: Process,
    serving: Value,
}

impl Serve {
    /// Returns once the controller has logged its addresses.
    pub async fn start(command: &mut Command) -> Self {
        let mut process = Process::start(command);
        let serving = serde_json::from_str(&process.logs(r#""message":"serving""#).await).unwrap();
        Self { process, serving }
    }

    /// A URL from the `serving` log line: `"webhook"`, `"ops"` or `"console"`.
    pub fn address(&self, name: &str) -> String {
        self.serving[name].as_str().unwrap_or_else(|| panic!("no {name} in {}", self.serving)).to_owned()
    }

    /// Sends a GET to the ops port, for a path such as `/readyz`.
    pub async fn ops(&self, path: &str) -> (StatusCode, String) {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let answer = client.get(self.address("ops") + path).send().await.unwrap();
        (answer.status(), answer.text().await.unwrap())
    }

    /// The value of a series. Write `series` with its labels, exactly as `/metrics` does.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        let (_, text) = self.ops("/metrics").await;
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}

impl Deref for Serve {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Serve {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
