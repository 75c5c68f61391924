//! Child processes of a test. None outlives the test process, even if that is killed.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::eventually;

const LOG_TAIL_LINES: usize = 60;

/// The built binary, with none of the developer's settings, proxies or clusters.
pub fn startline() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_startline"));
    command.env_clear().env("KUBECONFIG", "/dev/null");
    command
}

/// Runs one scenario of a script in `tests/browser`, in headless Chromium.
pub fn browse(tools: &Path, script: &str, scenario: &str, url: &str) -> Process {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/browser").join(script);
    let mut node = Command::new(tools.join("node"));
    Process::start(node.arg(script).args([scenario, url]).env("NODE_PATH", tools.with_file_name("node_modules")))
}

/// A child process, killed when dropped. If the test is failing, the end of its output is printed.
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
    /// Disarmed as soon as the child is reaped, because its process id may then be reused.
    watchdog: Option<Watchdog>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_in(&std::env::temp_dir(), command)
    }

    pub fn start_reading(input: impl Into<Stdio>, command: &mut Command) -> Self {
        Self::spawn(&std::env::temp_dir(), command.stdin(input))
    }

    pub(super) fn start_in(log_dir: &Path, command: &mut Command) -> Self {
        Self::spawn(log_dir, command.stdin(Stdio::null()))
    }

    fn spawn(log_dir: &Path, command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let log = NamedTempFile::with_suffix_in(".log", log_dir).unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child = command.stdout(output()).stderr(output()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let watchdog = Some(Watchdog::new(r#"kill -KILL "$1""#, child.id().to_string()));
        Self { name, child, log, watchdog }
    }

    #[allow(dead_code, reason = "the benchmark shares this file")]
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far, as they were interleaved.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// Waits for a line that contains `text`. Fails at once if the program ends without one.
    pub async fn logs(&mut self, text: &str) -> String {
        eventually(&format!("{} logs {text:?}", self.name), async || {
            let ended = self.exit_status();
            let line = self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
            assert!(line.is_some() || ended.is_none(), "{} exited without logging {text:?}: {ended:?}", self.name);
            line
        })
        .await
    }

    pub fn signal(&mut self, signal: Signal) {
        self.assert_running();
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap();
        if status.is_some() {
            self.disarm_watchdog();
        }
        status
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.exit_status(), None, "{} has exited", self.name);
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually(&format!("{} exits", self.name), async || self.exit_status()).await
    }

    fn disarm_watchdog(&mut self) {
        if let Some(watchdog) = self.watchdog.take() {
            watchdog.disarm();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.disarm_watchdog();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_TAIL_LINES)..];
            eprintln!("---- the last output of {} ----\n{}", self.name, tail.join("\n"));
        }
    }
}

/// A shell that runs a command when its stdin closes: when this is dropped, or the test process ends for any reason.
pub struct Watchdog(Child);

impl Watchdog {
    pub fn new(command: &str, argument: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _ || {{ {command}; }}"), "watchdog"]).arg(argument);
        // In its own process group, the shell survives a Ctrl-C that stops the tests.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().unwrap())
    }

    fn disarm(mut self) {
        let _ = self.0.stdin.as_mut().map(|pipe| pipe.write_all(b"\n"));
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` closes the shell's stdin first.
        let _ = self.0.wait();
    }
}
