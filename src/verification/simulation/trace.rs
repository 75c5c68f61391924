//! A single log of a run, merged from GitHub, the cluster, the controller and the test itself.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt};

use crate::{clock::Clock, model::elapsed};

const MAX_LINES: usize = 50_000;

/// The time, the source and the text.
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
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        lines.push_back((self.clock.wall(), source, line.into()));
    }

    /// Captures this thread's `tracing` output until the guard is dropped.
    pub fn capture_log(&self) -> DefaultGuard {
        let trace = self.clone();
        let lines = fmt::layer().without_time().with_ansi(false).with_target(false).with_writer(move || trace.clone());
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), tracing::Level::INFO);
        tracing::subscriber::set_default(tracing_subscriber::registry().with(lines).with(ours))
    }

    /// The last `limit` lines that pass `filter`.
    pub fn tail(&self, limit: usize, filter: impl Fn(&str, &str) -> bool) -> String {
        let lines = self.lines.lock().unwrap();
        let chosen: Vec<_> = lines.iter().rev().filter(|(_, source, line)| filter(source, line)).take(limit).collect();
        let show = |(at, source, line): &&Line| {
            format!("{:9.2}s {source:<10} {line}\n", elapsed(self.start, *at).as_secs_f64())
        };
        chosen.iter().rev().map(show).collect()
    }

    pub fn all(&self) -> String {
        self.tail(MAX_LINES, |_, _| true)
    }

    /// The injected faults, the lines about `subject`, and the last lines. With `SIMULATION_TRACE` set, the whole
    /// trace.
    pub fn report(&self, subject: &str) -> String {
        if std::env::var_os("SIMULATION_TRACE").is_some() {
            return self.all();
        }
        let relevant =
            self.tail(25, |source, line| source == "test" || (!subject.is_empty() && line.contains(subject)));
        format!("{relevant}  the last moments:\n{}", self.tail(20, |_, _| true))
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
