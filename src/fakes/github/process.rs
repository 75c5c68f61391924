//! The runner's process, inside its pod.

use std::future::pending;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::GitHub;
use super::world::{Connection, Ending, Instruction, World};

/// A runner for a real container, to be run by `sh -c`. Its opening comment names the variables it reads.
pub const RUNNER_SCRIPT: &str = include_str!("runner.sh");

const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// How long the runner keeps trying when another process holds its registration.
const CONFLICT_PATIENCE: Duration = Duration::from_mins(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodBehavior {
    Works,
    /// Keeps running, offline.
    NeverConnects,
    /// Is online, and never gets a job.
    TakesNothing,
    /// Takes nothing for this long, then keeps running, offline.
    GoesOffline(Duration),
    /// Takes nothing for this long, then keeps running with no registration.
    RemovedByAdministrator(Duration),
    /// Exits 0 before it connects, as the real one does on a fatal error.
    ExitsWithoutJob,
    /// Exits with this code before it connects.
    Crashes(i32),
    /// Exits 7: its version is retired.
    Outdated,
    /// Takes a job, and exits 137 halfway through, or after a second if the job is held.
    DiesBusy,
}

/// Tells GitHub when the process's future is dropped.
struct Process<'a> {
    github: &'a GitHub,
    runner: u64,
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        self.github.world().disconnect(self.runner, Ending::Killed);
    }
}

impl GitHub {
    /// Plays the container `runner`, and returns its exit code. Dropping the future kills it.
    ///
    /// The real image's wrapper script turns nearly every failure into 0, and so does this.
    pub async fn run_runner(&self, jit_config: &str) -> i32 {
        let Some(runner) = self.world().use_config(jit_config) else { return 0 };
        let (pod_behavior, boot_time) = self.world().draw_fate();
        sleep(boot_time).await;
        match pod_behavior {
            PodBehavior::NeverConnects => return pending().await,
            PodBehavior::ExitsWithoutJob => return 0,
            PodBehavior::Crashes(code) => return code,
            PodBehavior::Outdated => return 7,
            _ => {}
        }

        let (sender, mut instructions) = mpsc::channel(2);
        let takes_jobs = matches!(pod_behavior, PodBehavior::Works | PodBehavior::DiesBusy);
        loop {
            let connection = self.world().connect(runner, Some(sender.clone()), takes_jobs);
            match connection {
                Connection::Made => break,
                Connection::Unreachable => sleep(RETRY_PAUSE).await,
                Connection::NotRegistered => return 0,
                Connection::Conflict => {
                    sleep(CONFLICT_PATIENCE).await;
                    return 0;
                }
            }
        }
        let _process = Process { github: self, runner };

        let mut fault = match pod_behavior {
            PodBehavior::GoesOffline(after) | PodBehavior::RemovedByAdministrator(after) => Some(after),
            _ => None,
        };
        loop {
            let instruction = match fault.take() {
                Some(after) => tokio::time::timeout(after, instructions.recv()).await.ok().flatten(),
                None => instructions.recv().await,
            };
            match (instruction, pod_behavior) {
                (Some(Instruction::Exit), _) => return 0,
                (Some(Instruction::Work(length)), PodBehavior::DiesBusy) => {
                    fault = Some(length.map_or(Duration::from_secs(1), |length| length / 2));
                }
                (Some(Instruction::Work(_)), _) => {}
                (None, PodBehavior::RemovedByAdministrator(_)) => self.world().remove_unnoticed(runner),
                (None, _) => {
                    self.world().disconnect(runner, Ending::Died);
                    if pod_behavior == PodBehavior::DiesBusy {
                        return 137;
                    }
                }
            }
        }
    }
}

impl World {
    fn draw_fate(&mut self) -> (PodBehavior, Duration) {
        let mut chance = self.random.f64();
        let drawn = self.switches.runner_fates.iter().find(|(_, probability)| {
            chance -= probability;
            chance < 0.0
        });
        let pod_behavior =
            self.next_fates.pop_front().or(drawn.map(|(pod_behavior, _)| *pod_behavior)).unwrap_or(PodBehavior::Works);
        (pod_behavior, self.switches.boot_time.draw(&mut self.random))
    }
}
