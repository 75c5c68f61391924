//! Shows how far a long command has come: a bar on a terminal, and otherwise a line now and then.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output::{note, sanitize};

const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Progress {
    bar: ProgressBar,
    /// When the last line was printed.
    last: Mutex<Option<Instant>>,
}

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}").unwrap_or(ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear),
            last: Mutex::default(),
        }
    }

    pub fn report(&self, done: u64, total: u64, doing: &str) {
        if !self.bar.is_hidden() {
            self.bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
            self.bar.set_message(sanitize(doing));
            return self.bar.force_draw();
        }
        // No report follows one about a wait until that is over, so it is never held back.
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if doing.starts_with("waiting") || last.is_none_or(|at| at.elapsed() >= LINE_INTERVAL) {
            note(format_args!("{done}/{total} {}", sanitize(doing)));
            *last = Some(Instant::now());
        }
    }
}
