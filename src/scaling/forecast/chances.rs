//! The chance of each number of jobs within one start-up time, from all causes together.

use super::{runs::Followers, sizes::Sizes};

/// Larger numbers of jobs are left out once their chance together is below this. It is far below any threshold.
const NEGLIGIBLE: f64 = 1e-6;

#[derive(Clone, Debug)]
pub struct Chances {
    /// Of exactly 0, 1, 2… jobs. What they lack to sum to 1 is the chance of more.
    exactly: Vec<f64>,
    /// The most runners that may be asked for.
    limit: usize,
}

impl Chances {
    /// For bursts that come independently, `mean` of them on average. This is Panjer's recursion.
    pub fn of_bursts(mean: f64, sizes: &Sizes, limit: usize) -> Self {
        // Any more would round the chance of none to zero, and is far beyond the limit anyway.
        let mean = mean.min(600.0);
        let sizes: Vec<_> = sizes.beyond(0).collect();
        let none = (-mean * sizes.iter().map(|(_, chance)| chance).sum::<f64>()).exp();
        let (mut exactly, mut left) = (vec![none], 1.0 - none);
        while exactly.len() < limit && left > NEGLIGIBLE {
            let jobs = exactly.len();
            let fitting = sizes.iter().take_while(|(size, _)| *size <= jobs);
            let sum: f64 = fitting.map(|(size, chance)| *size as f64 * chance * exactly[jobs - size]).sum();
            exactly.push(mean * sum / jobs as f64);
            left -= exactly[jobs];
        }
        Self { exactly, limit }
    }

    /// Adds followers, which come independently of all else.
    pub fn add(&mut self, followers: &Followers) {
        let sizes: Vec<_> = followers.sizes.beyond(followers.arrived).collect();
        let Some(&(largest, _)) = sizes.last() else { return };
        let none = 1.0 - followers.chance * sizes.iter().map(|(_, chance)| chance).sum::<f64>();
        let mut sum = vec![0.0; (self.exactly.len() + largest).min(self.limit)];
        for (size, chance) in sizes.iter().map(|(size, chance)| (*size, chance * followers.chance)).chain([(0, none)]) {
            sum.iter_mut().skip(size).zip(&self.exactly).for_each(|(sum, before)| *sum += chance * before);
        }
        self.exactly = sum;
    }

    /// The chance that the first, second, third… runner is needed.
    pub fn of_each_runner(&self) -> impl Iterator<Item = f64> {
        self.exactly.iter().take(self.limit).scan(1.0, |more, exactly| {
            *more -= exactly;
            Some(*more)
        })
    }

    pub fn runners_worth(&self, threshold: f64) -> usize {
        self.of_each_runner().take_while(|chance| *chance >= threshold).count()
    }
}
