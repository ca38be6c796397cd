//! Markdown that is still arriving. A line is final once it ends, so it can go to the scrollback at once.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::text::{Rows, hang, last_screenful, printable, wrap};
use super::{Theme, Tone};

/// More of a table's lines than a screen can show.
const IN_SIGHT: usize = 200;

/// One reply's text.
#[derive(Debug, Default)]
pub struct Markdown {
    /// The line that has not ended.
    partial: String,
    /// Inside a code block: its fence, and the language that it named.
    fence: Option<(String, String)>,
    /// A table's lines, which wait until the widths of its columns are known.
    table: Vec<String>,
}

impl Markdown {
    /// Takes more text, and gives the rows that it completes.
    pub fn push(&mut self, text: &str, theme: Theme, width: usize) -> Rows {
        let Some((whole, rest)) = text.rsplit_once('\n') else {
            self.partial += text;
            return Vec::new();
        };
        let whole = std::mem::replace(&mut self.partial, rest.into()) + whole + "\n";
        printable(&whole).lines().flat_map(|line| self.line(line, theme, width)).collect()
    }

    /// As much of what is not final as can be in sight. This is laid out for every frame, so it must not grow.
    pub fn glimpse(&self) -> Self {
        let (heading, body) = self.table.split_at(self.table.len().min(2));
        let table = [heading, &body[body.len().saturating_sub(IN_SIGHT)..]].concat();
        Self { partial: last_screenful(&self.partial).into(), fence: self.fence.clone(), table }
    }

    /// The rows that would be left if the text ended here.
    pub fn rest(mut self, theme: Theme, width: usize) -> Rows {
        let rows = if self.partial.is_empty() { Vec::new() } else { self.push("\n", theme, width) };
        rows.into_iter().chain(table(&self.table, theme, width)).collect()
    }

    fn line(&mut self, line: &str, theme: Theme, width: usize) -> Rows {
        let bare = line.trim();
        if let Some((fence, language)) = &self.fence {
            if !bare.starts_with(fence) || !bare.chars().all(|c| fence.contains(c)) {
                return hang("  ".into(), &[code(line, language, theme)], width);
            }
            self.fence = None;
            return Vec::new();
        }
        if bare.len() > 1 && bare.starts_with('|') {
            self.table.push(bare.into());
            return Vec::new();
        }
        let mut rows = table(&std::mem::take(&mut self.table), theme, width);
        let prose = |text, style| [Line::from(inline(text, style, theme))];
        if let Some(found) = re!(r"^(`{3,}|~{3,})\s*([^`]*)$").captures(bare) {
            self.fence = Some((found[1].into(), found[2].to_lowercase()));
        } else if let Some(found) = re!(r"^#{1,6} +").find(bare) {
            rows.extend(hang("".into(), &prose(&bare[found.end()..], theme.style(Tone::Accent).bold()), width));
        } else if re!(r"^([-*_] ?){3,}$").is_match(bare) {
            rows.push(theme.rule(width.min(40)).into());
        } else if let Some(quote) = bare.strip_prefix('>') {
            let bar = theme.span(Tone::Muted, theme.glyph("│ ", "> "));
            rows.extend(hang(bar, &prose(quote.trim_start(), Style::new().italic()), width));
        } else {
            let marker = re!(r"^ {0,12}([-*+] |\d{1,4}[.)] )?").find(line).map_or("", |found| found.as_str());
            let bullet = theme.span(Tone::Accent, marker.replace(['-', '*', '+'], theme.glyph("•", "-")));
            rows.extend(hang(bullet, &prose(&line[marker.len()..], Style::new()), width));
        }
        rows
    }
}

/// Code spans, emphasis and links. Underscores are left alone, since in a programmer's prose they are part of names.
fn inline(text: &str, style: Style, theme: Theme) -> Vec<Span<'static>> {
    let marks = re!(
        r"``(.+?)``|`([^`]+)`|\B\*\*(\S(?:.*?\S)??\*?)\*\*\B|\B\*([^*\s](?:[^*]*[^*\s])?)\*\B|~~(.+?)~~|\B\[([^\[\]]+)\]\(([^()\s]+)\)"
    );
    let (mut spans, mut done) = (Vec::new(), 0);
    for found in marks.captures_iter(text) {
        let Some((kind, inner)) = (1..=6).find_map(|kind| Some((kind, found.get(kind)?.as_str()))) else { continue };
        spans.push(Span::styled(text[done..found.get_match().start()].to_owned(), style));
        done = found.get_match().end();
        match kind {
            1 | 2 => spans.push(Span::styled(inner.to_owned(), style.patch(theme.style(Tone::Code)))),
            _ => {
                let styles = [style.bold(), style.italic(), style.crossed_out(), style.underlined()];
                spans.extend(inline(inner, styles[kind - 3], theme));
            }
        }
        spans.extend(found.get(7).map(|address| theme.span(Tone::Muted, format!(" ({})", address.as_str()))));
    }
    spans.push(Span::styled(text[done..].to_owned(), style));
    spans
}

/// A line of code, with the comments, strings and keywords that most languages share picked out.
fn code(line: &str, language: &str, theme: Theme) -> Line<'static> {
    let tokens = re!(
        r#"((?:^|\s)(?://|# ).*)|("(?:[^"\\]|\\.)*"|\B'(?:[^'\\]|\\.)*'\B)|\b(async|await|break|class|const|def|elif|else|enum|export|fn|for|from|func|function|if|impl|import|in|let|match|mut|pub|raise|return|struct|trait|try|use|var|while|with)\b|\w+|."#
    );
    match (language, line.chars().next()) {
        ("diff", Some('+')) => return theme.span(Tone::Good, line).into(),
        ("diff", Some('-')) => return theme.span(Tone::Bad, line).into(),
        ("" | "text" | "diff", _) => return theme.span(Tone::Code, line).into(),
        _ => {}
    }
    let span = |found: regex::Captures| {
        let tone =
            [Tone::Muted, Tone::Good, Tone::Accent].into_iter().zip(1..).find(|(_, at)| found.get(*at).is_some());
        Span::styled(found[0].to_owned(), tone.map(|(tone, _)| theme.style(tone)).unwrap_or_default())
    };
    tokens.captures_iter(line).map(span).collect()
}

/// A table in aligned columns, the widest of which fold until all fit.
fn table(lines: &[String], theme: Theme, width: usize) -> Rows {
    let is_rule = |line: &String| re!(r"^[|: ]*-[-|: ]*$").is_match(line);
    if !lines.get(1).is_some_and(is_rule) {
        return lines.iter().flat_map(|line| wrap(&Line::raw(line), width)).collect();
    }
    let cells = |(index, line): (usize, &String)| -> Vec<Line> {
        let style = if index == 0 { Style::new().bold() } else { Style::new() };
        let cells = re!(r"\|((?:\\\||`[^`]*`|[^|])+)").captures_iter(line);
        cells.map(|cell| inline(&cell[1].trim().replace(r"\|", "|"), style, theme).into()).collect()
    };
    let table: Vec<Vec<Line>> = lines.iter().enumerate().filter(|(index, _)| *index != 1).map(cells).collect();
    let widest = |column| table.iter().filter_map(|row| row.get(column)).map(Line::width).max().unwrap_or(0).min(width);
    let mut widths: Vec<usize> = (0..table.iter().map(Vec::len).max().unwrap_or(0)).map(widest).collect();
    while widths.iter().map(|own| own + 2).sum::<usize>() > width + 2
        && let Some(widest) = widths.iter_mut().max().filter(|widest| **widest > 4)
    {
        *widest -= 1;
    }
    let rule = widths.iter().map(|own| theme.rule(*own).into()).collect();
    let mut rows = Vec::new();
    for cells in [&table[0], &rule].into_iter().chain(&table[1..]) {
        let folded: Vec<_> = cells.iter().zip(&widths).map(|(cell, own)| wrap(cell, *own)).collect();
        for index in 0..folded.iter().map(Vec::len).max().unwrap_or(0) {
            let (mut row, mut start) = (Line::default(), 0_usize);
            for (cell, own) in folded.iter().zip(&widths) {
                row.push_span(" ".repeat(start.saturating_sub(row.width())));
                row.extend(cell.get(index).cloned().unwrap_or_default().spans);
                start += own + 2;
            }
            rows.extend(wrap(&row, width));
        }
    }
    rows
}
