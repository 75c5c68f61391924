//! Prints each run's results as they arrive, and then their medians and ranges.

use crate::usage::load_average;

pub struct Results(Vec<Series>);

struct Series {
    side: String,
    unit: &'static str,
    values: Vec<f64>,
}

impl Series {
    fn median(&self) -> f64 {
        (self.values[(self.values.len() - 1) / 2] + self.values[self.values.len() / 2]) / 2.0
    }
}

impl Results {
    pub fn new(title: &str) -> Self {
        println!("\n## {title} (load average {})", load_average());
        Self(Vec::new())
    }

    pub fn record_run(&mut self, side: &str, results: &[(&'static str, f64)]) {
        let words: Vec<_> = results.iter().map(|(unit, value)| format!("{value:.2} {unit}")).collect();
        println!("  {side}: {}", words.join(", "));
        results.iter().for_each(|(unit, value)| self.record(side, unit, *value));
    }

    /// Records a value without printing it.
    pub fn record(&mut self, side: &str, unit: &'static str, value: f64) {
        match self.0.iter_mut().find(|series| series.side == side && series.unit == unit) {
            Some(Series { values, .. }) => values.insert(values.partition_point(|other| *other < value), value),
            None => self.0.push(Series { side: side.into(), unit, values: vec![value] }),
        }
    }

    /// Compares the side named `subject` with each other side.
    pub fn print_summary(self, subject: &str) {
        for own in self.0.iter().filter(|series| series.side == subject) {
            println!("{}:", own.unit);
            for series in self.0.iter().filter(|series| series.unit == own.unit) {
                let (median, Series { side, values, .. }) = (series.median(), series);
                let (min, max, count) = (values[0], values[values.len() - 1], values.len());
                print!("  {side:<14} median {median:8.2}  ({min:.2} to {max:.2}, n = {count})");
                if side != subject && median > 0.0 {
                    print!("  {subject}: {:.2} ×, {:+.2}", own.median() / median, own.median() - median);
                }
                println!();
            }
        }
    }
}
