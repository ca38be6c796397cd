//! Improves a repository by measurement: generations of hypotheses, each kept only if it beats its parent.
//!
//! An evolution is a run of the shape `Evolution`. Its agents are the coordinator's like any others; this module only
//! says what each should try, and judges what comes back.

mod arena;
mod fence;
mod fitness;
mod generation;
mod log;
mod tuning;
mod weak_spots;

pub use generation::{Prospect, lead};
pub use weak_spots::{WeakSpot, weak_spots};
