//! Which jobs wait, from both views. No I/O and no clock.
//!
//! ```text
//! webhooks, job checks ─▶ Board ─▶ one Lane per pool ─┐
//!                                                     ├─▶ Tally::reckon ─▶ Demand
//! session messages ─────▶ ScaleSetView ───────────────┘         ▲
//!                                                  Evidence from the pool's runners
//! ```
//!
//! The views describe the same jobs under different ids. They are never added: demand is the larger.

mod archive;
mod board;
mod known;
mod lane;
mod level;
mod scale_set;
mod tally;
#[cfg(test)]
mod tests;
mod tracked;

pub use board::{Board, BoardFull};
pub use lane::{Lane, Offer};
pub use level::Level;
pub use tally::{Demand, Evidence, Rules, Tally};
pub use tracked::{JobCheck, NoAnswer};
