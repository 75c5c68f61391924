//! One account of a run, from GitHub, the cluster, the controller's log and the test itself.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt};

use crate::{clock::Clock, model::elapsed};

const KEPT: usize = 50_000;

/// When, from whom, and what.
type Line = (Timestamp, &'static str, String);

#[derive(Clone)]
pub struct Trace {
    clock: Clock,
    start: Timestamp,
    lines: Arc<Mutex<VecDeque<Line>>>,
}

impl Trace {
    pub fn new(clock: Clock) -> Self {
        Self { clock, start: clock.wall(), lines: Arc::default() }
    }

    pub fn note(&self, source: &'static str, line: impl Into<String>) {
        let mut lines = self.lines.lock().unwrap();
        if lines.len() == KEPT {
            lines.pop_front();
        }
        lines.push_back((self.clock.wall(), source, line.into()));
    }

    /// Takes in this thread's log for as long as the guard lives.
    pub fn capture_log(&self) -> DefaultGuard {
        let trace = self.clone();
        let lines = fmt::layer().without_time().with_ansi(false).with_target(false).with_writer(move || trace.clone());
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), tracing::Level::INFO);
        tracing::subscriber::set_default(tracing_subscriber::registry().with(lines).with(ours))
    }

    /// The last `most` lines that pass `fits`.
    pub fn tail(&self, most: usize, fits: impl Fn(&str, &str) -> bool) -> String {
        let lines = self.lines.lock().unwrap();
        let chosen: Vec<_> = lines.iter().rev().filter(|(_, source, line)| fits(source, line)).take(most).collect();
        let show = |(at, source, line): &&Line| {
            format!("{:9.2}s {source:<10} {line}\n", elapsed(self.start, *at).as_secs_f64())
        };
        chosen.iter().rev().map(show).collect()
    }

    pub fn all(&self) -> String {
        self.tail(KEPT, |_, _| true)
    }

    /// Short, unless `SIMULATION_TRACE` is set: the faults, whatever concerns `subject`, and the last moments.
    pub fn report(&self, subject: &str) -> String {
        if std::env::var_os("SIMULATION_TRACE").is_some() {
            return self.all();
        }
        let story = self.tail(25, |source, line| source == "test" || (!subject.is_empty() && line.contains(subject)));
        format!("{story}  the last moments:\n{}", self.tail(20, |_, _| true))
    }
}

impl io::Write for Trace {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.note("controller", String::from_utf8_lossy(line).trim());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
