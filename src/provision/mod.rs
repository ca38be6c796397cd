//! Rents a GPU from RunPod for the pool, and sees that it is given back.
//!
//! A pod's name is a random tag, which is on disk before the pod is asked for. So whatever answer is lost and whenever
//! foxden dies, the pod can be found again, and told from everyone else's.

mod leftovers;
mod offer;
mod runpod;
mod tenancy;

pub use leftovers::{Owner, Tagged, tagged};
pub use offer::Offer;
pub use runpod::RunPod;
pub use tenancy::{Ending, Limits, rent};
