//! A unified diff as styled rows: numbered, with the changed words picked out, in one column or two.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use similar::{Algorithm, DiffTag};

use super::text::{Rows, hang, printable, wrap};
use super::{Theme, Tone};

/// The most words in a line for which the changed ones are looked for.
const MAX_WORDS: usize = 400;
/// The narrowest screen that has room for two columns.
const MIN_SPLIT: usize = 40;

/// Whether `text` is a unified diff, and not something that only holds one, such as a command.
pub fn is_diff(text: &str) -> bool {
    ["diff --git ", "--- ", "@@ -"].iter().any(|start| text.starts_with(start))
}

/// The rows of `diff`, at most `width` columns each. `split` puts old and new side by side.
pub fn rows(diff: &str, theme: Theme, width: usize, split: bool) -> Rows {
    let (diff, split) = (printable(diff), split && width >= MIN_SPLIT);
    let mut page = Page { theme, width, split, rows: Vec::new(), numbers: [0; 2], left: [0; 2] };
    let (mut changed, mut old_name) = ([Vec::new(), Vec::new()], "");
    for line in diff.lines() {
        let side = ["-", "+"].iter().position(|sign| line.starts_with(sign));
        if let Some(side) = side.filter(|side| page.left[*side] > changed[*side].len()) {
            changed[side].push(&line[1..]);
            continue;
        }
        page.change(std::mem::take(&mut changed));
        if let Some(hunk) = re!(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@").captures(line) {
            let number = |group| hunk.get(group).and_then(|digits| digits.as_str().parse().ok()).unwrap_or(1);
            if page.numbers != [0; 2] {
                page.note(theme.glyph("   ⋮", "   :"), theme.style(Tone::Muted));
            }
            (page.numbers, page.left) = ([number(1), number(3)], [number(2), number(4)]);
        } else if line.starts_with(' ') && page.left != [0; 2] {
            let [old, new] = [0, 1].map(|side| page.cell(side, ' ', Line::raw(&line[1..])));
            page.pair(if split { old } else { Vec::new() }, new);
        } else if let Some(name) = line.strip_prefix("--- ") {
            old_name = name.strip_prefix("a/").unwrap_or(name);
        } else if let Some(name) = line.strip_prefix("+++ ") {
            let name = if name == "/dev/null" { old_name } else { name.strip_prefix("b/").unwrap_or(name) };
            page.note(name, theme.style(Tone::Code).bold());
            page.numbers = [0; 2];
        } else if !line.starts_with("index ") && !line.starts_with("diff --git ") {
            page.note(line, theme.style(Tone::Muted));
        }
    }
    page.change(changed);
    page.rows
}

struct Page {
    theme: Theme,
    width: usize,
    split: bool,
    rows: Rows,
    /// The next line's number, and the lines that the hunk has left: old, then new.
    numbers: [usize; 2],
    left: [usize; 2],
}

impl Page {
    fn note(&mut self, text: &str, style: Style) {
        self.rows.extend(wrap(&Line::styled(text, style), self.width));
    }

    /// Adds a run of removed lines and the added ones that follow it.
    fn change(&mut self, sides: [Vec<&str>; 2]) {
        let mut added = Vec::new();
        for index in 0..sides[0].len().max(sides[1].len()) {
            let texts = [0, 1].map(|side| sides[side].get(index).copied());
            let [old, new] = words(texts.map(Option::unwrap_or_default), self.theme);
            let old = texts[0].map(|_| self.cell(0, '-', old)).unwrap_or_default();
            let new = texts[1].map(|_| self.cell(1, '+', new)).unwrap_or_default();
            if self.split {
                self.pair(old, new);
            } else {
                self.rows.extend(old);
                added.extend(new);
            }
        }
        self.rows.extend(added);
    }

    fn column(&self) -> usize {
        if self.split { (self.width - 1) / 2 } else { self.width }
    }

    /// The rows of the next line of one side.
    fn cell(&mut self, side: usize, sign: char, text: Line) -> Rows {
        let tone = if sign == ' ' { Tone::Muted } else { [Tone::Bad, Tone::Good][side] };
        let gutter = self.theme.span(tone, format!("{:>4} {sign}", self.numbers[side]));
        (self.numbers[side], self.left[side]) =
            (self.numbers[side].saturating_add(1), self.left[side].saturating_sub(1));
        hang(gutter, &[text], self.column())
    }

    fn pair(&mut self, old: Rows, new: Rows) {
        if !self.split {
            return self.rows.extend(new);
        }
        for index in 0..old.len().max(new.len()) {
            let [mut row, right] = [&old, &new].map(|side| side.get(index).cloned().unwrap_or_default());
            row.push_span(" ".repeat(self.column().saturating_sub(row.width())));
            row.push_span(self.theme.span(Tone::Muted, self.theme.glyph("│", "|")));
            row.extend(right.spans);
            self.rows.push(row);
        }
    }
}

/// An old line and its new form, with the words that differ filled in, unless most do.
fn words(texts: [&str; 2], theme: Theme) -> [Line<'static>; 2] {
    let words = texts.map(|text| re!(r"\w+|\s+|.").find_iter(text).map(|word| word.as_str()).collect::<Vec<_>>());
    let is_short = words.iter().all(|words| words.len() <= MAX_WORDS);
    let steps = if is_short { similar::capture_diff_slices(Algorithm::Myers, &words[0], &words[1]) } else { vec![] };
    let alike = is_short && similar::diff_ratio(&steps, words[0].len(), words[1].len()) >= 0.5;
    [(0, Tone::Bad), (1, Tone::Good)].map(|(side, tone)| {
        let span = |step: &similar::DiffOp| {
            let style = if step.tag() == DiffTag::Equal { theme.style(tone) } else { theme.filled(tone) };
            Span::styled(words[side][if side == 0 { step.old_range() } else { step.new_range() }].concat(), style)
        };
        if alike { steps.iter().map(span).collect() } else { theme.span(tone, texts[side]).into() }
    })
}
