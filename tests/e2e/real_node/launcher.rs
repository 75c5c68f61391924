//! Starts the real node with `scripts/node`, and runs commands on it.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::harness::installed;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/node");

/// Whether the real node can run here. If not, prints that the calling test was skipped.
pub fn is_available() -> bool {
    installed("STARTLINE_TEST_NODE_TOOLS", "it needs a real kubelet; run scripts/test as root, on Debian").is_some()
}

/// The script removes the node when its stdin closes: when this is dropped, or the test process ends for any reason.
pub struct RealNode {
    pub dir: PathBuf,
    script: Child,
}

impl RealNode {
    pub fn start() -> Result<Self, String> {
        let dir = std::env::temp_dir().join(format!("startline-node-{:08x}", fastrand::u32(..)));
        let mut command = Command::new(SCRIPT);
        // In its own process group, the script survives a Ctrl-C that stops the tests, and can clean up.
        command.arg("up").arg(&dir).process_group(0);
        let script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut node = Self { dir, script };

        let mut output = String::new();
        BufReader::new(node.script.stdout.as_mut().unwrap()).read_line(&mut output).unwrap();
        if output == "ready\n" {
            return Ok(node);
        }
        drop(node.script.stdin.take());
        node.script.stderr.take().unwrap().read_to_string(&mut output).unwrap();
        Err(format!("the real node did not start:\n{output}"))
    }

    /// The script's process id, which is in the names of the node's cgroups.
    pub fn id(&self) -> u32 {
        self.script.id()
    }

    /// Runs a command on the node, and returns its output. Fails the test if the command fails.
    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> String {
        let mut command = Command::new(SCRIPT);
        command.arg("run").arg(&self.dir).arg(&program).args(arguments);
        let output = command.stdin(Stdio::null()).output().unwrap();
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{} failed on the node:\n{log}", program.as_ref().display());
        log
    }

    /// Runs the calling test again, in a new process on the node.
    pub fn rerun_current_test(&self) {
        let test = std::thread::current().name().unwrap().to_owned();
        let program = std::env::current_exe().unwrap();
        let mut arguments = vec![program.to_str().unwrap(), "--exact", &test, "--include-ignored", "--nocapture"];
        // Commands on the node do not inherit our environment variables.
        if std::env::var_os("FULL_TIMES").is_some() {
            arguments.insert(0, "FULL_TIMES=1");
        }
        let output = self.run("env", &arguments);
        assert!(output.contains(" 1 passed;"), "{test} did not run on the node:\n{output}");
        // The prefix keeps tools from mistaking the inner run's summary for this process's.
        output.lines().for_each(|line| println!("node | {}", line.replace("test result: ", "")));
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        // `wait` closes the script's stdin first.
        let _ = self.script.wait();
    }
}
