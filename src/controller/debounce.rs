//! When a pool's next pass is due.

use std::time::Duration;

use tokio::time::Instant;

/// Acts on the leading edge: a quiet pool passes at once, events in the following window share one pass,
/// and a steady stream cannot postpone it.
#[derive(Debug)]
pub(super) struct Debounce {
    window: Duration,
    /// The end of the window that the last event-driven pass opened.
    closed_until: Instant,
    /// Timeouts need a pass even if nothing happens.
    tick: Instant,
    stirred: bool,
}

impl Debounce {
    pub fn new(window: Duration, now: Instant) -> Self {
        Self { window, closed_until: now, tick: now, stirred: false }
    }

    pub fn stir(&mut self) {
        self.stirred = true;
    }

    pub fn due(&self) -> Instant {
        if self.stirred { self.closed_until } else { self.tick }
    }

    pub fn passed(&mut self, now: Instant, next_tick: Duration) {
        // A tick opens no window, so it never delays a job.
        if std::mem::take(&mut self.stirred) {
            self.closed_until = now + self.window;
        }
        self.tick = now + next_tick;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Duration = Duration::from_millis(50);
    const TICK: Duration = Duration::from_secs(1);

    #[test]
    fn a_quiet_pool_passes_at_once_even_just_after_a_tick() {
        let start = Instant::now();
        let mut debounce = Debounce::new(WINDOW, start);
        debounce.passed(start, TICK);
        assert_eq!(debounce.due(), start + TICK);
        debounce.stir();
        assert!(debounce.due() <= start);
    }

    #[test]
    fn a_steady_stream_gets_one_pass_per_window_and_cannot_postpone_it() {
        let start = Instant::now();
        let mut debounce = Debounce::new(WINDOW, start);
        let mut passes = Vec::new();
        for millisecond in 0..200 {
            let now = start + Duration::from_millis(millisecond);
            debounce.stir();
            if debounce.due() <= now {
                debounce.passed(now, TICK);
                passes.push(millisecond);
            }
        }
        assert_eq!(passes, [0, 50, 100, 150]);
    }
}
