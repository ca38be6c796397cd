//! Results that are lists: a row to a line, cut to a count or to the room that there is.

use std::fmt::Display;

/// Every row, or else `none`.
pub fn all(rows: impl IntoIterator<Item: Display>, none: &str) -> String {
    at_most(rows, usize::MAX, none)
}

/// The first `limit` rows, and a note if there are more, or else `none`.
pub fn at_most(rows: impl IntoIterator<Item: Display>, limit: usize, none: &str) -> String {
    let mut rows = rows.into_iter();
    let mut lines = Vec::from_iter(rows.by_ref().take(limit).map(|row| row.to_string()));
    lines.extend(rows.next().map(|_| format!("[cut: there are more than {limit}]")));
    if lines.is_empty() { none.into() } else { lines.join("\n") }
}

/// As many of `rows` as fit in `room` bytes, each with its line break, and whether that is all of them.
pub fn fitting(rows: impl IntoIterator<Item = String>, room: usize) -> (String, bool) {
    let mut text = String::new();
    let whole = rows.into_iter().all(|row| (text.len() + row.len() < room).then(|| text += &(row + "\n")).is_some());
    (text, whole)
}
