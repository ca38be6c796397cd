//! Styled lines: made from untrusted text, fitted to a width, and spelt for a terminal.

use ratatui::backend::IntoCrossterm;
use ratatui::style::Style;
use ratatui::text::{Line, Span, StyledGrapheme};
use unicode_width::UnicodeWidthStr;

use super::tame;

/// More bytes than a screen can show.
pub const SCREENFUL: usize = 16 << 10;

/// Lines that fit the screen.
pub type Rows = Vec<Line<'static>>;

/// The end of `text`, of which no more can be in sight. It starts at a round place, so that it keeps its folds while
/// the text grows.
pub fn last_screenful(text: &str) -> &str {
    &text[text.floor_char_boundary((text.len() / SCREENFUL).saturating_sub(1) * SCREENFUL)..]
}

/// `text` tamed, with spaces for its tabs.
pub fn printable(text: &str) -> String {
    tame(text).replace('\t', "    ")
}

/// The lines of `text`, made [`printable`].
pub fn lines(text: &str, style: Style) -> Rows {
    printable(text).lines().map(|line| Span::styled(line.to_owned(), style).into()).collect()
}

/// `line` in rows of at most `width` columns, broken after a space where there is one.
pub fn wrap(line: &Line, width: usize) -> Rows {
    let (mut rows, mut row, mut used) = (Vec::new(), Vec::<StyledGrapheme>::new(), 0);
    for cell in line.styled_graphemes(Style::new()) {
        if used + cell.symbol.width() > width && !row.is_empty() {
            let indent = row.iter().take_while(|cell| cell.symbol == " ").count();
            let space = row.iter().rposition(|cell| cell.symbol == " ").filter(|at| *at > indent && cell.symbol != " ");
            let rest = row.split_off(space.map_or(row.len(), |at| at + 1));
            rows.push(join(std::mem::replace(&mut row, rest)));
            used = row.iter().map(|cell| cell.symbol.width()).sum();
            if cell.symbol == " " {
                continue;
            }
        }
        used += cell.symbol.width();
        row.push(cell);
    }
    rows.push(join(row));
    rows
}

/// `lines` wrapped to `width`, with `marker` before the first row and as many spaces before the others.
pub fn hang(marker: Span<'static>, lines: &[Line], width: usize) -> Rows {
    let (room, blank) = (width.saturating_sub(marker.width()), Span::raw(" ".repeat(marker.width())));
    let markers = [marker].into_iter().chain(std::iter::repeat(blank));
    let rows = lines.iter().flat_map(|line| wrap(line, room)).zip(markers);
    rows.map(|(row, marker)| [marker].into_iter().chain(row.spans).collect()).collect()
}

/// As much of `line` as fits in `width` columns.
pub fn cut(line: &Line, width: usize) -> Line<'static> {
    let mut used = 0;
    join(line.styled_graphemes(Style::new()).take_while(|cell| {
        used += cell.symbol.width();
        used <= width
    }))
}

/// `line` with the escape sequences for its styles.
pub fn ansi(line: &Line) -> String {
    let spell = |run: &[Span]| {
        let text: String = run.iter().map(|span| &*span.content).collect();
        line.style.patch(run[0].style).into_crossterm().apply(text).to_string()
    };
    line.spans.chunk_by(|a, b| a.style == b.style).map(spell).collect()
}

fn join<'a>(cells: impl IntoIterator<Item = StyledGrapheme<'a>>) -> Line<'static> {
    let mut line = Line::default();
    for cell in cells {
        match line.spans.last_mut() {
            Some(span) if span.style == cell.style => span.content.to_mut().push_str(cell.symbol),
            _ => line.push_span(Span::styled(cell.symbol.to_owned(), cell.style)),
        }
    }
    line
}
