use crate::model::Monotonic;

/// A count that changes over time, and can say what its minimum has been since any moment.
#[derive(Clone, Debug, Default)]
pub struct WindowedMin {
    /// `(n, t)` means that the count has been at least `n` ever since `t`. Both rise along the list.
    steps: Vec<(usize, Monotonic)>,
}

impl WindowedMin {
    pub fn set(&mut self, value: usize, now: Monotonic) {
        let mut since = now;
        while let Some((_, earlier)) = self.steps.pop_if(|(step, _)| *step >= value) {
            since = earlier;
        }
        if value > 0 {
            self.steps.push((value, since));
        }
    }

    pub fn current(&self) -> usize {
        self.steps.last().map_or(0, |(value, _)| *value)
    }

    pub fn min_since(&self, start: Monotonic) -> usize {
        self.steps.iter().rev().find(|(_, since)| *since <= start).map_or(0, |(value, _)| *value)
    }

    /// For each unit of the current count, when it appeared. Oldest first.
    pub fn arrivals(&self) -> impl Iterator<Item = Monotonic> {
        let below = std::iter::once(0).chain(self.steps.iter().map(|(value, _)| *value));
        self.steps.iter().zip(below).flat_map(|((value, since), below)| std::iter::repeat_n(*since, value - below))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::model::later;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_knows_the_minimum_since_any_time(values in prop::collection::vec(0..6_usize, 1..30)) {
            let at = |second: usize| later(Monotonic::ZERO, Duration::from_secs(second as u64));
            let mut count = WindowedMin::default();
            values.iter().enumerate().for_each(|(second, value)| count.set(*value, at(second)));
            for start in 0..values.len() {
                let min = *values[start..].iter().min().unwrap();
                prop_assert_eq!(count.min_since(at(start)), min);
                prop_assert_eq!(count.arrivals().filter(|since| *since <= at(start)).count(), min);
            }
        }
    }
}
