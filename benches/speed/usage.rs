//! CPU and memory usage, from Linux's `/proc`.

use std::fs::{read_dir, read_to_string};
use std::time::Duration;

/// `/proc` counts CPU time in hundredths of a second on every common architecture.
const TICK: Duration = Duration::from_millis(10);

/// The processes of one controller. Each figure is their sum.
#[derive(Default)]
pub struct Usage(pub Vec<u32>);

impl Usage {
    pub fn cpu_time(&self) -> Duration {
        let ticks = self.0.iter().map(|id| {
            let stat = read_to_string(format!("/proc/{id}/stat")).expect("the controller has ended");
            // User and system time are fields 14 and 15.
            // Count from the end of field 2, the name, which may contain spaces.
            let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
            fields.skip(11).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
        });
        TICK * ticks.sum::<u32>()
    }

    pub fn resident_mib(&self) -> f64 {
        self.mib("VmRSS:")
    }

    /// Peak resident memory since the processes started.
    pub fn peak_mib(&self) -> f64 {
        self.mib("VmHWM:")
    }

    pub fn open_files(&self) -> usize {
        self.0.iter().map(|id| read_dir(format!("/proc/{id}/fd")).unwrap().count()).sum()
    }

    pub fn peak_mib_unless_ended(id: u32) -> Option<f64> {
        mib(id, "VmHWM:")
    }

    fn mib(&self, field: &str) -> f64 {
        self.0.iter().map(|id| mib(*id, field).expect("the controller has ended")).sum()
    }
}

fn mib(id: u32, field: &str) -> Option<f64> {
    let status = read_to_string(format!("/proc/{id}/status")).ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(size.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0)
}

/// Waits, for a few seconds at most, until the CPUs are idle after the previous run.
pub async fn until_cpus_idle() {
    const SAMPLE_TIME: Duration = Duration::from_millis(250);
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    let idle = || {
        let stat = read_to_string("/proc/stat").unwrap();
        TICK.as_secs_f64() * stat.split_whitespace().nth(4).unwrap().parse::<f64>().unwrap()
    };
    for _ in 0..20 {
        let before = idle();
        tokio::time::sleep(SAMPLE_TIME).await;
        if idle() - before > 0.8 * cores * SAMPLE_TIME.as_secs_f64() {
            return;
        }
    }
}

pub fn load_average() -> String {
    read_to_string("/proc/loadavg").unwrap().split(' ').next().unwrap().to_owned()
}
