//! The colours, glyphs and status words that every view draws with.

use ratatui::style::{Color, Style};
use ratatui::symbols::border;
use ratatui::text::{Line, Span};

use crate::config::Palette;
use crate::protocol::Rating;

/// What a piece of text is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    /// Prompts, titles and whatever is selected.
    Accent,
    /// Code, paths and names.
    Code,
    /// Frames, hints and figures.
    Muted,
    /// Success, and added lines.
    Good,
    /// What needs attention.
    Wary,
    /// Failure, and removed lines.
    Bad,
}

impl From<Rating> for Tone {
    fn from(rating: Rating) -> Self {
        [Self::Good, Self::Accent, Self::Wary, Self::Bad][rating as usize]
    }
}

/// A palette, and what the terminal may be given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Theme {
    /// The colours.
    pub palette: Palette,
    /// Whether to use them. Bold and reverse stay either way.
    pub colour: bool,
    /// Whether to draw with ASCII only.
    pub ascii: bool,
}

impl Theme {
    /// The terminal's number for the colour of `tone`, if it has one: a mid-tone that reads on any background.
    pub(super) fn hue(self, tone: Tone) -> Option<u8> {
        match self.palette {
            _ if !self.colour => None,
            Palette::Amber => Some([166, 130, 244, 64, 136, 167][tone as usize]),
            Palette::Ocean => Some([32, 30, 67, 29, 136, 168][tone as usize]),
            Palette::Minimal => (tone == Tone::Muted).then_some(244),
            // Nothing stands out from the background more than the terminal's own foreground.
            Palette::HighContrast => None,
        }
    }

    /// The style for `tone`. It leaves the background alone.
    pub fn style(self, tone: Tone) -> Style {
        match (self.hue(tone), tone) {
            (Some(hue), _) => Style::new().fg(Color::Indexed(hue)),
            (None, Tone::Accent | Tone::Code | Tone::Wary | Tone::Bad) => Style::new().bold(),
            (None, Tone::Muted | Tone::Good) => Style::new(),
        }
    }

    /// The style of a block filled with `tone`, such as a changed word or a selected row.
    pub fn filled(self, tone: Tone) -> Style {
        if self.colour && self.palette == Palette::HighContrast {
            let hue = [51, 231, 252, 46, 226, 210][tone as usize];
            return Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(hue)).bold();
        }
        self.style(tone).reversed()
    }

    /// `text` in `tone`.
    pub fn span(self, tone: Tone, text: impl Into<String>) -> Span<'static> {
        Span::styled(text.into(), self.style(tone))
    }

    /// The word for `status`.
    pub fn status(self, status: Rating) -> Span<'static> {
        let style = if self.palette == Palette::HighContrast { Self::filled } else { Self::style };
        Span::styled(status.to_string(), style(self, status.into()).bold())
    }

    /// `line` as plain output: with no escape sequence at all unless there is colour.
    pub fn print<'a>(self, line: impl Into<Line<'a>>) -> String {
        let line = line.into();
        if self.colour { super::text::ansi(&line) } else { line.spans.iter().map(|span| &*span.content).collect() }
    }

    /// `fancy`, or `plain` if only ASCII may be drawn.
    pub fn glyph(self, fancy: &'static str, plain: &'static str) -> &'static str {
        if self.ascii { plain } else { fancy }
    }

    /// What stands between the items of a line.
    pub fn dot(self) -> &'static str {
        self.glyph(" · ", " | ")
    }

    /// What stands before the user's line, or before whatever is selected.
    pub fn pointer(self) -> Span<'static> {
        self.span(Tone::Accent, self.glyph("› ", "> "))
    }

    /// A line across `width` columns.
    pub fn rule(self, width: usize) -> Span<'static> {
        self.span(Tone::Muted, self.glyph("─", "-").repeat(width))
    }

    /// A spinner's frame for this tick.
    pub fn spinner(self, tick: usize) -> char {
        self.glyph("⠋⠙⠸⠴⠦⠇", r"-\|/").chars().cycle().nth(tick % 12).unwrap_or(' ')
    }

    /// A bar of `width` columns that is filled for `done` of `total`.
    pub fn bar(self, done: u64, total: u64, width: usize) -> [Span<'static>; 2] {
        let filled = (done.min(total) as f64 / total.max(1) as f64 * width as f64).round() as usize;
        [self.span(Tone::Accent, self.glyph("━", "#").repeat(filled)), self.rule(width - filled)]
    }

    /// The lines of a panel's frame.
    pub fn border(self) -> border::Set<'static> {
        let plain = border::Set {
            top_left: "+",
            top_right: "+",
            bottom_left: "+",
            bottom_right: "+",
            vertical_left: "|",
            vertical_right: "|",
            horizontal_top: "-",
            horizontal_bottom: "-",
        };
        if self.ascii { plain } else { border::ROUNDED }
    }
}
