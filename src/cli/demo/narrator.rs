//! Everything that the demo prints: one line for each thing that happens, in the order in which it did.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Write},
    net::SocketAddr,
};

use clap::builder::styling::{AnsiColor, Style};
use jiff::Timestamp;
use tokio::{sync::mpsc, time::Instant};

use super::{
    faults::Fault,
    stage::{POOLS, Stage},
    summary::Summary,
};
use crate::{
    fakes::github::{Conclusion, GitHub, JobState},
    model::elapsed,
};

/// Past this many untold happenings, new ones are dropped. The summary does not depend on them.
const BACKLOG: usize = 10_000;
/// A repair may name a job some time after it ended.
const TITLES_KEPT: usize = 1_000;

#[derive(Clone, Copy)]
pub enum Tone {
    Notice,
    Job,
    Good,
    Quiet,
    Diagnostic,
    Repair,
}

enum Happening {
    Line {
        job: Option<u64>,
        tone: Tone,
        what: &'static str,
        detail: String,
    },
    Follow {
        job: u64,
        title: String,
    },
    /// Some job may have moved on.
    AtGitHub,
}

/// Speaks to the narrator from anywhere, even under another's lock: it never waits and calls nothing.
#[derive(Clone)]
pub struct Voice(mpsc::Sender<Happening>);

impl Voice {
    pub fn say(&self, tone: Tone, what: &'static str, detail: impl Into<String>) {
        self.say_of_job(None, tone, what, detail.into());
    }

    pub fn say_of_job(&self, job: Option<u64>, tone: Tone, what: &'static str, detail: String) {
        self.0.try_send(Happening::Line { job, tone, what, detail }).ok();
    }

    /// Has the job's progress told under this title.
    pub fn follow(&self, job: u64, title: String) {
        self.0.try_send(Happening::Follow { job, title }).ok();
    }

    pub fn github_changed(&self) {
        self.0.try_send(Happening::AtGitHub).ok();
    }
}

pub struct Narrator {
    github: GitHub,
    happenings: mpsc::Receiver<Happening>,
    titles: BTreeMap<u64, String>,
    /// Each unfinished job, and whether its start has been told.
    followed: BTreeMap<u64, bool>,
    webhooks_lost: u64,
    started: Instant,
    colours: bool,
}

impl Narrator {
    pub fn new(stage: &Stage) -> (Self, Voice) {
        let (voice, happenings) = mpsc::channel(BACKLOG);
        let narrator = Self {
            github: stage.github.clone(),
            happenings,
            titles: BTreeMap::new(),
            followed: BTreeMap::new(),
            webhooks_lost: 0,
            started: Instant::now(),
            colours: io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none(),
        };
        (narrator, Voice(voice))
    }

    pub fn introduce(&self, console: SocketAddr, offer_keys: bool) -> io::Result<()> {
        let (mut out, bold) = (io::stdout().lock(), self.style(Tone::Notice));
        let pools = POOLS.map(|(name, most)| format!("{name} (up to {most} runners)")).join(" and ");
        writeln!(out, "{bold}Startline gives each GitHub Actions job a fresh runner pod.{bold:#}")?;
        writeln!(out, "This is the real controller, between a stand-in GitHub and an in-memory cluster.")?;
        writeln!(out, "Nothing leaves this machine. The pools are {pools}.")?;
        writeln!(out, "The dashboard is at {bold}http://{console}/{bold:#}\n")?;
        if offer_keys {
            writeln!(out, "Break something: type a letter and Enter. The same letter mends it.")?;
            for fault in Fault::ALL {
                writeln!(out, "  {bold}{}{bold:#}  {}", fault.key(), fault.effect())?;
            }
            writeln!(out, "Ctrl-C lets the jobs finish, and counts what is left.\n")?;
        }
        Ok(())
    }

    /// Ends only if nobody reads any more.
    pub async fn run(&mut self) -> io::Result<()> {
        while let Some(happening) = self.happenings.recv().await {
            self.tell(happening)?;
        }
        Ok(())
    }

    pub fn conclude(&mut self, summary: &Summary) -> io::Result<()> {
        while let Ok(happening) = self.happenings.try_recv() {
            self.tell(happening)?;
        }
        let style = self.style(if summary.is_clean() { Tone::Good } else { Tone::Diagnostic });
        writeln!(io::stdout(), "\n{summary}\n{style}{}{style:#}", summary.verdict())
    }

    fn tell(&mut self, happening: Happening) -> io::Result<()> {
        match happening {
            Happening::Line { job, tone, what, detail } => match job.and_then(|job| self.titles.get(&job)) {
                Some(title) => self.print(tone, what, &format!("{title}: {detail}")),
                None => self.print(tone, what, &detail),
            },
            Happening::Follow { job, title } => {
                self.followed.insert(job, false);
                self.titles.insert(job, title);
                if self.titles.len() > TITLES_KEPT {
                    self.titles.pop_first();
                }
                Ok(())
            }
            Happening::AtGitHub => self.tell_progress().and_then(|()| self.tell_losses()),
        }
    }

    fn tell_progress(&mut self) -> io::Result<()> {
        for (id, start_was_told) in std::mem::take(&mut self.followed) {
            let (Some(job), Some(title)) = (self.github.job(id), self.titles.get(&id)) else { continue };
            if let Some(runner) = job.runner.as_ref().filter(|_| !start_was_told) {
                let wait = seconds(job.queued_at, job.started_at);
                self.print(Tone::Job, "running", &format!("{title} on {runner}, after {wait}"))?;
            }
            let length = seconds(job.started_at, job.finished_at);
            match job.state {
                JobState::Finished(Conclusion::Success) => {
                    self.print(Tone::Good, "passed", &format!("{title} in {length}"))?;
                }
                JobState::Finished(_) => self.print(Tone::Diagnostic, "failed", title)?,
                _ => drop(self.followed.insert(id, job.runner.is_some())),
            }
        }
        Ok(())
    }

    fn tell_losses(&mut self) -> io::Result<()> {
        let lost = self.github.ledger().deliveries_dropped;
        match lost.saturating_sub(std::mem::replace(&mut self.webhooks_lost, lost)) {
            0 => Ok(()),
            1 => self.print(Tone::Diagnostic, "lost", "a webhook never arrived"),
            count => self.print(Tone::Diagnostic, "lost", &format!("{count} webhooks never arrived")),
        }
    }

    fn print(&self, tone: Tone, what: &str, detail: &str) -> io::Result<()> {
        let (time, quiet, style) = (self.started.elapsed().as_secs_f64(), self.style(Tone::Quiet), self.style(tone));
        // Routine lines have only their first word coloured, so that faults and repairs stand out.
        let rest = if matches!(tone, Tone::Job | Tone::Good) { Style::new() } else { style };
        writeln!(io::stdout(), "{quiet}{time:6.1} s{quiet:#}  {style}{what:<9}{style:#}  {rest}{detail}{rest:#}")
    }

    fn style(&self, tone: Tone) -> Style {
        match tone {
            _ if !self.colours => Style::new(),
            Tone::Notice => Style::new().bold(),
            Tone::Job => AnsiColor::Cyan.on_default(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Quiet => Style::new().dimmed(),
            Tone::Diagnostic => AnsiColor::Red.on_default(),
            Tone::Repair => AnsiColor::Yellow.on_default(),
        }
    }
}

fn seconds(from: Option<Timestamp>, to: Option<Timestamp>) -> String {
    let time = from.zip(to).map(|(from, to)| elapsed(from, to)).unwrap_or_default();
    format!("{:.1} s", time.as_secs_f64())
}
