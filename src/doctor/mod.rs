//! Examines the machine and the model server, and says what to change.

mod backend;
mod flags;
mod machine;
mod programs;

pub use backend::backend;
pub use machine::machine;
use serde::Serialize;

/// One thing that was examined.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    /// What it is.
    pub name: &'static str,
    /// How it stands.
    pub status: Status,
    /// What was found, in words.
    pub detail: String,
    /// The same as a number, if it was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// The feature that needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feature: Option<&'static str>,
    /// How to install it, or what to change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

/// How a thing stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It works.
    #[default]
    Ok,
    /// It is not there, and this project can do without.
    Absent,
    /// It works less well than it could.
    Warning,
    /// foxden cannot work here until it is mended.
    Broken,
}
