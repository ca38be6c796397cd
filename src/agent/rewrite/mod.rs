//! The rewrite style, for models that cannot drive tools: find the code to blame, ask for it back, make that an edit.
//!
//! Nothing here calls a model, runs a check or writes a file. `readable` is always given absolute paths under `root`.

mod ask;
mod blame;
mod context;
mod evidence;
mod form;
mod idiom;
mod missing;
mod needs;
mod project;
mod reply;
mod splice;
#[cfg(test)]
mod tests;
mod text;

use std::path::Path;

pub use ask::{Ask, Turn};
pub use form::Form;
pub use reply::{Edit, Unusable};

use crate::protocol::Report;
use blame::Blame;
use project::Project;

/// Failing tests that one change should fix, whatever happens to the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The code most likely at fault. Unique among the faults of one [`split`].
    pub name: String,
    /// The user's goal, narrowed to this fault.
    pub goal: String,
    /// The files that the fix is expected in, likeliest first.
    pub files: Vec<String>,
    /// The failing tests that it explains. Empty if the checks name none.
    pub tests: Vec<String>,
}

/// The independent faults behind `report`. A test that needs several of them fixed belongs to none.
pub fn split(root: &Path, readable: &dyn Fn(&Path) -> bool, goal: &str, report: &Report) -> Vec<Fault> {
    Blame::new(&Project::read(root, readable, goal, report), goal, report, &[]).faults()
}

/// The request for one sample, the same for the same inputs. `None` if there is no code to blame.
pub fn ask(root: &Path, readable: &dyn Fn(&Path) -> bool, goal: &str, report: &Report, turn: Turn) -> Option<Ask> {
    let project = Project::read(root, readable, goal, report);
    Ask::new(&Blame::new(&project, goal, report, turn.tests), turn)
}
