//! cluster

pub mod pod;
