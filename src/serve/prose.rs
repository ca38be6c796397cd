//! What the terminal would say, as plain text for another program to show.

use console::strip_ansi_codes;

use crate::protocol::{Event, Summary};
use crate::ui::{Narrator, Output};

pub fn report(summary: &Summary) -> String {
    strip_ansi_codes(&Output::default().report(summary).unwrap_or_default()).into()
}

pub fn line(narrator: &mut Narrator, event: &Event) -> Option<String> {
    Some(strip_ansi_codes(&narrator.line(event)?).split_whitespace().collect::<Vec<_>>().join(" "))
}
