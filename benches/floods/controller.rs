//! The controller under test, and its CPU and memory usage.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::client::Endpoint;
use crate::harness::until;
use crate::test_env::{EnvOptions, Serve, TestEnv};

/// The soft limit on open files that containerd 2 gives a container.
const SOFT_FILE_LIMIT: &str = "ulimit -Sn 1024";
const MAX_MIB: u64 = 256;

pub struct Controller {
    pub port: Endpoint,
    pub usage: Usage,
    pub serve: Serve,
    pub env: TestEnv,
}

impl Controller {
    /// The pool `linux` has `maxRunners: 0`, so every accepted job stays queued and can be counted.
    pub async fn start(binary: &Path, https: bool) -> Self {
        let env = TestEnv::with(EnvOptions { https, ..EnvOptions::default() }).await.unwrap();
        let serve = Serve::start(&mut env.command_after(SOFT_FILE_LIMIT, binary)).await;
        let port = Endpoint::new(&serve.address("webhook"), &env.ca);
        let controller = Self { port, usage: Usage::of(serve.id()), serve, env };
        controller.add_pool("linux", json!({"maxRunners": 0})).await;
        controller
    }

    pub async fn add_pool(&self, name: &str, spec: Value) {
        self.env.apply_pool(name, spec).await;
        until("the pool is ready", async || self.env.status(name).await["conditions"][0]["reason"] == "Ready").await;
    }

    /// Returns the number of jobs waiting in `linux`, once it equals `expected` or ten seconds have passed.
    pub async fn waiting(&self, expected: usize) -> usize {
        let started = Instant::now();
        loop {
            let waiting = self.serve.metric(r#"startline_jobs_waiting{pool="linux"}"#).await.unwrap() as usize;
            if waiting == expected || started.elapsed() > Duration::from_secs(10) {
                return waiting;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// A process's directory in `/proc`.
pub struct Usage(PathBuf);

impl Usage {
    pub fn of(process_id: u32) -> Self {
        Self(Path::new("/proc").join(process_id.to_string()))
    }

    pub fn resident_mib(&self) -> u64 {
        self.mib("VmRSS:")
    }

    /// Peak resident memory since the last call, and whether it meets the target.
    pub fn take_peak_mib(&self) -> (u64, bool) {
        let peak = self.mib("VmHWM:");
        std::fs::write(self.0.join("clear_refs"), "5").unwrap();
        (peak, peak < MAX_MIB)
    }

    /// User and system time of all its threads.
    pub fn cpu_time(&self) -> Duration {
        let stat = std::fs::read_to_string(self.0.join("stat")).unwrap();
        let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
        let hundredths: u64 = after_name.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
        Duration::from_millis(hundredths * 10)
    }

    fn mib(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(self.0.join("status")).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")).unwrap();
        kib.trim().parse::<u64>().unwrap().div_ceil(1024)
    }
}
