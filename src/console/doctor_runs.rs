//! Bounds how often `doctor` can make the leader call GitHub and the API server.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

use crate::{clock::Clock, doctor::Findings, model::RateLimiter};

/// Someone who fixes one thing after another always gets fresh findings. A script that runs `doctor` in a loop
/// gets fresh findings once in each `PACE`.
const BURST: u32 = 30;
const PACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct DoctorRuns(Mutex<State>);

#[derive(Default)]
struct State {
    limiter: RateLimiter,
    last: Option<(Instant, Findings)>,
}

impl DoctorRuns {
    /// Runs one at a time. Whoever asks during one, or too often, gets the last findings.
    pub async fn share(&self, clock: Clock, run: impl Future<Output = Findings>) -> Findings {
        let asked = Instant::now();
        let mut state = self.0.lock().await;
        if let Some((_, findings)) = state.last.as_ref().filter(|(ended, _)| *ended > asked) {
            return findings.clone();
        }
        if !state.limiter.wait(PACE, PACE * BURST, clock.now()).is_zero() {
            let last = state.last.as_ref().map(|(ended, findings)| (ended.elapsed(), findings.clone()));
            return Findings::repeated(last, PACE);
        }
        // Charge first, because a caller that hangs up drops this future.
        state.limiter.charge(PACE, clock.now());
        let findings = run.await;
        state.last = Some((Instant::now(), findings.clone()));
        findings
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn callers_share_an_examination_and_a_loop_is_held_to_the_pace() {
        let clock = Clock::system();
        let (doctor_runs, made) = (DoctorRuns::default(), Cell::new(0));
        let ask = || {
            doctor_runs.share(clock, async {
                made.set(made.get() + 1);
                tokio::time::sleep(Duration::from_millis(1)).await;
                Findings::default()
            })
        };
        futures::future::join_all((0..50).map(|_| ask())).await;
        assert_eq!(made.get(), 1);

        for _ in 1..BURST {
            assert_eq!(ask().await.checks, []);
        }
        assert!(ask().await.checks[0].message.contains("too often"));
        assert_eq!(made.get(), BURST);

        tokio::time::advance(PACE).await;
        for _ in 0..5 {
            ask().await;
        }
        assert_eq!(made.get(), BURST + 1);
    }
}
