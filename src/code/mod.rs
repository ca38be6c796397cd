//! What source files contain, read with tree-sitter, and an index of that for a whole tree.

mod files;
mod index;
mod language;
pub mod lsp;
mod outline;
mod query;
mod survey;
mod symbols;
#[cfg(test)]
mod tests;
mod vectors;

use std::path::Path;

use tree_sitter::Node;

pub use files::{Change, Files, decode};
pub use index::Index;
pub use language::Language;
pub use outline::{Function, Item, Outline, outline};
pub use query::Place;
pub use survey::Survey;
pub use symbols::{Facts, Kind, Symbol, occurrences};
pub use vectors::Passage;

/// A place where a file stops making sense.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong there, quoting the source.
    pub text: String,
}

/// The syntax errors of `source`, in order, at most one a line. Empty if `path` is in no known language.
///
/// Grammars lag behind their languages, so compare with the errors before an edit instead of trusting a single one.
pub fn syntax_errors(path: &Path, source: &str) -> Vec<SyntaxError> {
    let Some(tree) = Language::of(path).and_then(|language| language.parse(source)) else { return Vec::new() };
    let lines: Vec<&str> = source.lines().collect();
    let mut errors = Vec::new();
    walk(tree.root_node(), |node| {
        // A token that the grammar hides can be missing too, and then only its parent shows the error.
        let innermost = node.has_error() && !node.children(&mut node.walk()).any(|child| child.has_error());
        // After an unclosed bracket the innermost errors lie far below the fault, but the outer one starts above it.
        if innermost || node.is_error() {
            let row = node.start_position().row;
            let quote: String = lines.get(row).map_or("", |line| line.trim()).chars().take(120).collect();
            let problem =
                if node.is_missing() { format!("missing `{}`", node.kind()) } else { "cannot parse from".into() };
            errors.push(SyntaxError { line: row + 1, text: format!("{problem}: {quote}") });
        }
        node.has_error()
    });
    errors.dedup_by_key(|error| error.line);
    errors
}

/// `text` on one short line. It is cut between words, since the masker does not know half of a secret.
pub fn brief(text: &str) -> String {
    const MAX_BYTES: usize = 160;
    let mut line = String::new();
    for word in text.split_whitespace() {
        if line.len() + word.len() > MAX_BYTES {
            return line + "...";
        }
        line.extend([word, " "]);
    }
    line.trim_end().into()
}

/// Visits `root` and, wherever `enter` says so, the nodes below. No recursion: nesting is as deep as a file likes.
fn walk<'tree>(root: Node<'tree>, mut enter: impl FnMut(Node<'tree>) -> bool) {
    let mut cursor = root.walk();
    loop {
        if enter(cursor.node()) && cursor.goto_first_child() {
            continue;
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return;
            }
        }
    }
}
