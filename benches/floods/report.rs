//! Tables in Markdown, printed as they are measured.

use std::process::ExitCode;
use std::time::Duration;

#[derive(Default)]
pub struct Report {
    missed: usize,
}

impl Report {
    pub fn table(&self, title: &str, columns: &[&str]) {
        let load = std::fs::read_to_string("/proc/loadavg").unwrap();
        println!("\n{title} (load average before: {})\n", load.split(' ').next().unwrap());
        println!("| {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len()));
    }

    pub fn row(&mut self, cells: &[String], meets_target: bool) {
        self.missed += usize::from(!meets_target);
        println!("| {}{} |", cells.join(" | "), if meets_target { "" } else { " **missed**" });
    }

    pub fn exit_code(self) -> ExitCode {
        println!("\nRows that missed a target: {}", self.missed);
        ExitCode::from(u8::from(self.missed > 0))
    }
}

pub fn millis(time: Duration) -> String {
    let millis = time.as_secs_f64() * 1000.0;
    format!("{millis:.*} ms", usize::from(millis < 10.0))
}

/// The minimum, median and maximum.
pub fn min_median_max<T: Copy + Ord>(values: impl IntoIterator<Item = T>) -> [T; 3] {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    [values[0], values[values.len() / 2], values[values.len() - 1]]
}
