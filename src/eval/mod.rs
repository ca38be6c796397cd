//! Scores an agent on scenarios, with tests that it never sees.

mod grade;
mod html;
mod results;
mod scenario;
mod trial;

pub use grade::{Grader, Proof};
pub use results::{Contender, Reliability, Results, Setup, Trial};
pub use scenario::Scenario;
pub use trial::Field;
