//! Small operations on source text that need no parser.

pub(super) use crate::tools::text::{indent, line_start};

fn in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The identifiers and numbers in `text`.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !in_word(c)).filter(|word| !word.is_empty())
}

/// Whether `text` has `phrase` other than inside a longer word.
pub fn mentions(text: &str, phrase: &str) -> bool {
    let whole = |at: usize| {
        let runs_on = phrase.ends_with(in_word) && text[at + phrase.len()..].starts_with(in_word);
        !(runs_on || text[..at].ends_with(in_word))
    };
    !phrase.is_empty() && text.match_indices(phrase).any(|(at, _)| whole(at))
}

/// Only the letters and digits, in lower case, so that `parse_date` is found in `TestParseDate`.
pub fn squash(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// How many operators, bounds and extremes `code` has: the things that are usually what is wrong.
pub fn pitfalls(code: &str) -> usize {
    let pitfall =
        re!(r" ([<>]=?|[!=]==?|[-+*%]=?|//?|and|or|&&|\|\|) |\.\.|\b(not|[01]|min|max|end|(?i:true|false))\b");
    pitfall.find_iter(code).count()
}

/// At most `limit` bytes of `text`, in whole lines if there are several.
pub fn clip(text: &str, limit: usize) -> &str {
    let head = &text[..text.floor_char_boundary(limit)];
    if text.len() <= limit { text } else { head.rsplit_once('\n').map_or(head, |(lines, _)| lines) }
}

/// The blanks that start the line that holds `at`.
pub fn indent_at(text: &str, at: usize) -> &str {
    indent(&text[line_start(text, at)..])
}

/// `text` without the indentation that its lines share, or blank lines around it.
pub fn dedent(text: &str) -> String {
    let shared = text.lines().filter(|line| !line.trim().is_empty()).map(|line| indent(line).len()).min().unwrap_or(0);
    let lines: Vec<&str> = text.lines().map(|line| line.get(shared..).unwrap_or_default()).collect();
    lines.join("\n").trim_matches('\n').trim_end().to_owned()
}

/// One level of indentation as `source` writes it, if it indents at all.
pub fn indent_unit(source: &str) -> Option<&str> {
    let lines = || source.lines().filter(|line| !line.trim().is_empty());
    let opens = |line: &str| line.trim_end().ends_with([':', '{']);
    let mut steps = lines().zip(lines().skip(1)).filter(|(outer, _)| opens(outer));
    steps.find_map(|(outer, inner)| indent(inner).strip_prefix(indent(outer)).filter(|step| !step.is_empty()))
}

/// `code`, whose first line has lost its indentation `from`, moved to the depth `to` in steps of `unit`.
pub fn reindent(code: &str, from: &str, to: &str, unit: &str) -> String {
    let whole = format!("{from}{code}");
    let step = indent_unit(&whole).unwrap_or(unit);
    if (from, step) == (to, unit) {
        return code.to_owned();
    }
    // A method whose first line alone was moved to the margin seems to take one step of twice the size.
    let (from, step) = if step.len() == to.len() + unit.len() && from.is_empty() && !to.is_empty() {
        let closes_at_margin = code.lines().skip(1).any(|line| line.starts_with('}'));
        if closes_at_margin { (0, step.len()) } else { (to.len(), unit.len()) }
    } else {
        (from.len(), step.len())
    };
    let moved = code.lines().skip(1).map(|line| {
        let depth = indent(line).len().saturating_sub(from);
        match line.trim_start() {
            "" => String::new(),
            rest => format!("{to}{}{}{rest}", unit.repeat(depth / step), " ".repeat(depth % step)),
        }
    });
    code.lines().take(1).map(str::to_owned).chain(moved).collect::<Vec<_>>().join("\n")
}
