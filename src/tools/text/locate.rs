//! Finds the passage that an edit means, forgiving whitespace, and fits the replacement to the file's indentation.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;

use super::EditError;

/// Columns in a tab, for comparing depths.
const TAB: usize = 4;
/// How many matches an error lists.
const LISTED: usize = 8;
/// The most lines, and characters of each, shown of the nearest passage.
const SHOWN: (usize, usize) = (30, 240);

/// The range of `text` that `old` means, and `new` as it should stand there.
pub fn locate(text: &str, old: &str, new: &str) -> Result<(Range<usize>, String), EditError> {
    let exact = occurrences(text, old).map(|at| at..at + old.len());
    if let Some(range) = only(text, exact)? {
        // One line quoted too shallow still matches exactly, starting inside the real indentation.
        let (margin, line) = (&text[line_start(text, range.start)..range.start], old.trim());
        let shallow = !margin.is_empty() && margin.trim().is_empty() && (width(old) > 1 || is_flush(text, &range, new));
        if shallow && !line.is_empty() && !line.contains('\n') && old[indent(old).len()..].starts_with(line) {
            let start = range.start + indent(old).len();
            return Ok(refit(text, start..start + line.len(), old, new));
        }
        return Ok((range, new.into()));
    }
    let range = only(text, loose(text, old).into_iter())?;
    let range = range.ok_or_else(|| EditError::Missing { nearest: nearest(text, old) })?;
    Ok(refit(text, range, old, new))
}

/// Whether `new` replaces the whole line at `range` by a block that is written at the left edge. One that keeps the line
/// and adds to it, or has a blank line, may mean to leave the block that the line is in.
fn is_flush(text: &str, range: &Range<usize>, new: &str) -> bool {
    let is_whole = text[range.end..].lines().next().is_none_or(str::is_empty);
    let leaves = new.starts_with(&text[range.clone()]) || new.contains("\n\n");
    // The lines of a string or a here-document must stay where they are.
    let quotes = ["\"\"\"", "'''", "`", "<<"].iter().any(|mark| new.contains(mark));
    let lines = Vec::from_iter(filled(new));
    let follows = matches!(lines[..], [first, second, ..] if width(second) == 0 || re!(r"([:{(\[,\\]|\b(do|then))\s*(#.*|//.*)?$").is_match(first));
    is_whole && !leaves && !quotes && follows && width(new) == 0 && lines[1..].iter().any(|line| width(line) == 0)
}

/// Where `needle` starts, overlaps included.
fn occurrences(text: &str, needle: &str) -> impl Iterator<Item = usize> {
    // Overlaps are sought only after the first match, which is enough to prove ambiguity and keeps this linear.
    let first = text.find(needle).filter(|_| !needle.is_empty());
    let rest = first.into_iter().flat_map(move |first| {
        let from = text.ceil_char_boundary(first + 1);
        text[from..].match_indices(needle).map(move |(at, _)| from + at)
    });
    first.into_iter().chain(rest)
}

fn only(text: &str, matches: impl Iterator<Item = Range<usize>>) -> Result<Option<Range<usize>>, EditError> {
    let mut matches: Vec<_> = matches.take(LISTED).collect();
    if matches.len() > 1 {
        let lines = matches.iter().map(|range| text[..range.start].matches('\n').count() + 1).collect();
        return Err(EditError::Ambiguous { lines });
    }
    Ok(matches.pop())
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// `text` without the whitespace that separates neither lines nor words, and the offset that each byte had.
fn squeeze(text: &str) -> (String, Vec<usize>) {
    let (mut out, mut origins, mut end) = (String::new(), Vec::new(), 0);
    for (at, c) in text.char_indices().filter(|(_, c)| !c.is_whitespace()) {
        if !out.is_empty() && text[end..at].contains('\n') {
            out.push('\n');
        } else if end < at && is_word(c) && out.ends_with(is_word) {
            out.push(' ');
        }
        out.push(c);
        origins.resize(out.len(), at);
        end = at + c.len_utf8();
    }
    (out, origins)
}

/// The passages that differ from `old` only in whitespace, each from its first visible character to its last.
fn loose(text: &str, old: &str) -> Vec<Range<usize>> {
    let ((haystack, origins), (needle, _)) = (squeeze(text), squeeze(old));
    let last = needle.chars().next_back().map_or(0, char::len_utf8);
    let ends_line = old[old.trim_end().len()..].contains('\n');
    let fits = |range: &Range<usize>| {
        let (before, after) = (&text[..range.start], &text[range.end..]);
        let splits_word = (before.ends_with(is_word) && needle.starts_with(is_word))
            || (after.starts_with(is_word) && needle.ends_with(is_word));
        let lacks_gap = old.starts_with(char::is_whitespace) && before.ends_with(|c: char| !c.is_whitespace());
        let line_goes_on = ends_line && after[indent(after).len()..].starts_with(|c| c != '\n');
        !(splits_word || lacks_gap || line_goes_on)
    };
    let ranges = occurrences(&haystack, &needle).map(|at| origins[at]..origins[at + needle.len() - 1] + last);
    ranges.filter(fits).take(LISTED).collect()
}

/// The offset of the start of the line that holds `at`.
pub fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |newline| newline + 1)
}

/// The blanks that start `line`.
pub fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

fn width(line: &str) -> usize {
    indent(line).chars().map(|c| if c == '\t' { TAB } else { 1 }).sum()
}

fn filled(text: &str) -> impl Iterator<Item = &str> {
    text.split('\n').filter(|line| !line.trim().is_empty())
}

/// The columns in one level of `text`'s indentation, if it shows any.
fn level(text: &str) -> Option<usize> {
    let widths: Vec<_> = filled(text).map(width).collect();
    let uses = |step: usize| widths.windows(2).filter(|pair| pair[0].abs_diff(pair[1]) == step).count();
    [8, 3, 2, 4].into_iter().filter(|&step| uses(step) > 0).max_by_key(|&step| uses(step))
}

/// Translates `new` from the indentation that `old` is written in to that of the passage that it matched.
fn refit(text: &str, mut range: Range<usize>, old: &str, mut new: &str) -> (Range<usize>, String) {
    // The blank edges of `old` are outside the match, so `new` sheds as many.
    let leading = old[..old.len() - old.trim_start().len()].matches('\n').count();
    let trailing = old[old.trim_end().len()..].matches('\n').count();
    for _ in 0..leading {
        new = new[indent(new).len()..].strip_prefix('\n').unwrap_or(new);
    }
    for _ in 0..trailing {
        new = new.trim_end_matches([' ', '\t']).strip_suffix('\n').unwrap_or(new);
    }
    let start = line_start(text, range.start);
    let starts_line = text[start..range.start].trim().is_empty();
    let found = &text[start..range.end];
    if starts_line {
        range.start = start;
        let rest = text[range.end..].split_inclusive('\n').next().unwrap_or_default();
        if new.is_empty() && leading + trailing > 0 && rest.trim().is_empty() {
            range.end += rest.len();
        }
    }

    let levels = level(old).zip(level(found)).or_else(|| level(new).zip(level(text)));
    let (model_level, file_level) = levels.unwrap_or((1, 1));
    let sample = filled(found).chain(filled(text)).chain(filled(new)).find(|line| width(line) > 1);
    let tabs = sample.is_some_and(|line| line.starts_with('\t'));
    let (mut depths, mut context) = (BTreeMap::new(), HashMap::<_, VecDeque<_>>::new());
    for ((quoted, real), matched) in filled(old).zip(filled(found)).zip(filled(&text[range.clone()])) {
        depths.insert(width(quoted), real);
        context.entry(quoted).or_default().push_back(matched);
    }
    let fit = |(index, line): (usize, &str)| {
        // A line that the edit only quotes stays as the file has it.
        if let Some(kept) = context.get_mut(line).and_then(VecDeque::pop_front) {
            return kept.to_string();
        }
        let (depth, body) = (width(line), &line[indent(line).len()..]);
        match depths.range(..=depth).next_back().or(depths.first_key_value()) {
            Some((&known, real)) if !body.is_empty() && (index > 0 || starts_line) => {
                let shift = depth.abs_diff(known) * file_level / model_level;
                let columns = if depth > known { width(real) + shift } else { width(real).saturating_sub(shift) };
                match (shift, tabs) {
                    (0, _) => [indent(real), body].concat(),
                    (_, true) => "\t".repeat(columns / TAB) + &" ".repeat(columns % TAB) + body,
                    (_, false) => " ".repeat(columns) + body,
                }
            }
            _ => body.into(),
        }
    };
    let fitted = new.split('\n').enumerate().map(fit).collect::<Vec<_>>().join("\n");
    (range, fitted)
}

/// The run of lines that shares the most three-byte sequences with `old`.
fn nearest(text: &str, old: &str) -> Option<String> {
    let wanted: HashSet<_> = old.lines().flat_map(|line| line.trim().as_bytes().windows(3)).collect();
    let lines: Vec<_> = text.lines().collect();
    let mut totals = vec![0_i64];
    for (index, line) in lines.iter().enumerate() {
        let grams: HashSet<_> = line.trim().as_bytes().windows(3).collect();
        totals.push(totals[index] + grams.iter().map(|gram| if wanted.contains(gram) { 4 } else { -1 }).sum::<i64>());
    }
    let span = old.trim().lines().count().min(lines.len());
    let scores = (0..=lines.len() - span).rev().map(|start| (start, totals[start + span] - totals[start]));
    let (start, _) = scores.filter(|&(_, score)| score > 0).max_by_key(|&(_, score)| score)?;
    let shown = lines[start..start + span.min(SHOWN.0)].iter().map(|line| &line[..line.floor_char_boundary(SHOWN.1)]);
    Some(format!("The nearest text starts at line {}:\n{}", start + 1, shown.collect::<Vec<_>>().join("\n")))
}
