//! What to measure, and at which sizes.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};

const EXAMPLES: &str = "Examples:
  scripts/bench
  scripts/bench burst --repeats 5 --latency 100
  scripts/bench quiet throughput --guest /tmp/guest";

/// Compares `startline serve` with a bare client, using a fake GitHub and a fake node.
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench", after_help = EXAMPLES)]
pub struct Options {
    /// What to measure [default: everything]
    #[arg(value_name = "MEASURE")]
    measures: Vec<Measure>,

    /// The controller to measure; scripts/bench builds one unless this is given
    #[arg(long, value_name = "FILE")]
    pub binary: PathBuf,

    /// Another build to measure in the same run, on the real control plane. Repeatable
    #[arg(long, value_name = "FILE")]
    pub compare: Vec<PathBuf>,

    /// How many times to measure each side
    #[arg(long, value_name = "N", default_value = "3", value_parser = at_least(1))]
    pub repeats: usize,

    /// GitHub's latencies in milliseconds, on the real control plane
    #[arg(long, value_name = "MS", value_delimiter = ',', default_value = "0,100")]
    pub latency: Vec<u64>,

    /// Seconds from the start of a runner's container until it connects, on the real control plane
    #[arg(long, value_name = "SECONDS", default_value = "0")]
    pub boot_time: u64,

    /// Jobs in a burst; `turnover` and `throughput` use half as many
    #[arg(long, value_name = "N", default_value = "1000", value_parser = at_least(4))]
    pub burst: usize,

    /// Single jobs for each side, in `quiet`
    #[arg(long, value_name = "N", default_value = "25", value_parser = at_least(1))]
    pub samples: usize,

    /// The larger size of `jobs` and `runners`; `pools` has a twentieth as many pools, and `stamina` twenty times the jobs
    #[arg(long, value_name = "N", default_value = "10000", value_parser = at_least(200))]
    pub largest: usize,

    /// Jobs that the bare client launches at once; each number adds a plain side, and one that protects busy pods
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "64,256", value_parser = at_least(1))]
    pub bare: Vec<usize>,

    /// Also measure a controller that you start yourself, with the settings in DIR/site.env. Repeatable
    #[arg(long, value_name = "DIR")]
    pub guest: Vec<PathBuf>,

    /// CSV file of jobs for `prewarm`, as `startline jobs -o csv` writes it. Repeatable
    #[arg(long, value_name = "FILE")]
    pub trace: Vec<PathBuf>,

    /// Passed by `cargo bench`.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Measure {
    /// Memory with one pool and no jobs
    Idle,
    /// From one job's webhook to its pod
    Quiet,
    /// Until every pod and Secret of a burst exists; also writes and registrations per job
    Burst,
    /// What each thing that Startline asks of the API server costs, when the bare client asks it
    Extras,
    /// Jobs arrive as others finish
    Turnover,
    /// Jobs per second, from queueing the first job until the last one ends
    Throughput,
    /// One job for a quiet pool during another pool's burst
    Fairness,
    /// History against the API server's record, across two crashes
    HistoryAccuracy,
    /// A burst with history in memory, in PostgreSQL and nowhere
    HistoryBurst,
    /// CPU time per job with ten times the jobs
    Jobs,
    /// CPU time per job, and memory, with ten times the runners
    Runners,
    /// CPU time per job with ten times the pools
    Pools,
    /// The same, under a ResourceQuota that every pool waits for
    Sharing,
    /// Memory and open files over a long run
    Stamina,
    /// Imports and reports over a hundred times --largest jobs, and a tenth of that
    Reports,
    /// The dashboard's pages, with half of --largest runners and a hundred times --largest stored jobs
    Dashboard,
    /// `what-if` over two and a half times --largest jobs, and ten times that
    Replay,
    /// Idle time with prewarm against a fixed pool, on each --trace
    Prewarm,
}

impl Measure {
    pub fn needs_control_plane(self) -> bool {
        self < Self::Jobs
    }
}

impl Options {
    pub fn measures(&self) -> Vec<Measure> {
        let is_wanted = |measure: &Measure| self.measures.is_empty() || self.measures.contains(measure);
        Measure::value_variants().iter().copied().filter(is_wanted).collect()
    }
}

fn at_least(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..)
}
