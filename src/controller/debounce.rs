//! When a pool's next reconcile is due.

use std::time::Duration;

use tokio::time::Instant;

/// Acts on the leading edge. A quiet pool is reconciled at once, and the events in the window that follows share one
/// reconcile, which a steady stream of events cannot postpone.
#[derive(Debug)]
pub(super) struct Debounce {
    window: Duration,
    /// The end of the window that the last event-driven reconcile opened.
    closed_until: Instant,
    /// When to reconcile if no event comes.
    tick: Instant,
    dirty: bool,
}

impl Debounce {
    pub fn new(window: Duration, now: Instant) -> Self {
        Self { window, closed_until: now, tick: now, dirty: false }
    }

    pub fn mark_dirty(&mut self) {
        self.dirty = true;
    }

    pub fn due(&self) -> Instant {
        if self.dirty { self.closed_until } else { self.tick }
    }

    pub fn reconciled(&mut self, now: Instant, next_tick: Duration) {
        // A tick opens no window, so it never delays a job.
        if std::mem::take(&mut self.dirty) {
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
    fn a_quiet_pool_is_reconciled_at_once_even_just_after_a_tick() {
        let start = Instant::now();
        let mut debounce = Debounce::new(WINDOW, start);
        debounce.reconciled(start, TICK);
        assert_eq!(debounce.due(), start + TICK);
        debounce.mark_dirty();
        assert!(debounce.due() <= start);
    }

    #[test]
    fn a_steady_stream_gets_one_reconcile_per_window_and_cannot_postpone_it() {
        let start = Instant::now();
        let mut debounce = Debounce::new(WINDOW, start);
        let mut reconciles = Vec::new();
        for millisecond in 0..200 {
            let now = start + Duration::from_millis(millisecond);
            debounce.mark_dirty();
            if debounce.due() <= now {
                debounce.reconciled(now, TICK);
                reconciles.push(millisecond);
            }
        }
        assert_eq!(reconciles, [0, 50, 100, 150]);
    }
}
