use jiff::Timestamp;

/// A number that remembers how long each part of it has lasted.
#[derive(Clone, Debug, Default)]
pub struct Level {
    /// `(n, t)`: it has been at least `n` ever since `t`. Both rise along the list.
    steps: Vec<(usize, Timestamp)>,
}

impl Level {
    pub fn set(&mut self, value: usize, now: Timestamp) {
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

    /// The least that it has been since `start`.
    pub fn held_since(&self, start: Timestamp) -> usize {
        self.steps.iter().rev().find(|(_, since)| *since <= start).map_or(0, |(value, _)| *value)
    }

    /// When each unit appeared, oldest first.
    pub fn ages(&self) -> impl Iterator<Item = Timestamp> {
        let below = std::iter::once(0).chain(self.steps.iter().map(|(value, _)| *value));
        self.steps.iter().zip(below).flat_map(|((value, since), below)| std::iter::repeat_n(*since, value - below))
    }
}
