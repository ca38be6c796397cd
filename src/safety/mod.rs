//! What tools and commands may touch: path rules, the sandbox, the ruling on a command, and masking of secrets.

mod bind;
mod globs;
mod guard;
mod judge;
mod mask;
mod repo;
mod sandbox;
mod stamp;
#[cfg(test)]
mod tests;

pub use bind::bind;
pub use guard::{Access, Guard, MAX_DEPTH, Refusal, SafePath};
pub use judge::{Ruling, judge};
pub use mask::{Masker, each_string, names_key};
pub use sandbox::{Exit, Job, Loopback, Mount, Output, Outside, Sandbox, remove_all, validate, watched};
pub use stamp::Stamp;
