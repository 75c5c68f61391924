//! Every scaling decision. No I/O and no clock.

pub mod demand;
pub mod plan;
