//! How many jobs came together, with recent occasions counting most.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A size whose weight has faded below this is forgotten.
const MIN_WEIGHT: f32 = 0.02;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sizes(BTreeMap<u16, f32>);

impl Sizes {
    /// Makes room for one more occasion, so that about the last `memory` of them count.
    pub fn fade(&mut self, memory: f64) {
        self.0.retain(|_, weight| {
            *weight *= 1.0 - 1.0 / memory as f32;
            *weight >= MIN_WEIGHT
        });
    }

    pub fn add(&mut self, size: usize, weight: f64) {
        *self.0.entry(size.min(super::MAX_WARM) as u16).or_default() += weight as f32;
    }

    /// The chance of each number of further jobs above zero, given that `arrived` have come. Smallest first.
    pub fn beyond(&self, arrived: usize) -> impl Iterator<Item = (usize, f64)> {
        let sizes = self.0.iter().map(|(size, weight)| (usize::from(*size), f64::from(*weight)));
        let possible = sizes.filter_map(move |(size, weight)| Some((size.checked_sub(arrived)?, weight)));
        // The added weight stands for no more jobs, so that one occasion is not taken for a certainty.
        let total = 0.25 + possible.clone().map(|(_, weight)| weight).sum::<f64>();
        possible.filter(|(more, _)| *more > 0).map(move |(more, weight)| (more, weight / total))
    }
}
