//! What people see. It knows a run only through its events.
//!
//! Results go to standard output and progress to standard error. With `--json`, standard output has only JSON.

mod asker;
pub mod chat;
pub mod diff;
mod editor;
pub mod garden;
mod interview;
mod markdown;
mod narrator;
mod progress;
mod prompt;
mod screen;
pub mod text;
mod theme;
pub mod views;

use std::fmt::Write as _;
use std::io::Write;

use anyhow::Result;
pub use asker::Asker;
pub use editor::Editor;
pub use interview::Interview;
pub use narrator::Narrator;
pub use progress::Progress;
pub use prompt::Prompt;
use ratatui::text::{Line, Span};
pub use screen::{Input, Live, Screen, Signals};
use serde::Serialize;
pub use theme::{Theme, Tone};

use crate::config::Palette;
use crate::protocol::{Entry, Event, Rating, Summary};

/// How to print.
#[derive(Clone, Copy, Debug, Default)]
pub struct Output {
    /// JSON lines instead of prose.
    pub json: bool,
    /// What models and tools say, in full.
    pub verbose: bool,
    /// The tokens of each reply.
    pub show_tokens: bool,
    /// No characters beyond ASCII in what foxden itself draws.
    pub ascii: bool,
    /// No banner, blank lines or hints.
    pub compact: bool,
    /// The colours.
    pub palette: Palette,
}

impl Output {
    /// How to draw on standard output.
    pub fn theme(self) -> Theme {
        Theme { palette: self.palette, colour: console::colors_enabled(), ascii: self.ascii }
    }

    /// How to draw on standard error.
    fn error_theme(self) -> Theme {
        Theme { colour: console::colors_enabled_stderr(), ..self.theme() }
    }

    /// Prints one result: `value` as JSON, or else `text`.
    pub fn row(self, value: &impl Serialize, text: &str) -> Result<()> {
        self.styled_row(value, &tame(text))
    }

    /// The same, for text whose only control characters are foxden's own.
    pub fn styled_row(self, value: &impl Serialize, text: &str) -> Result<()> {
        let line = if self.json { serde_json::to_string(value)? } else { text.into() };
        Ok(writeln!(std::io::stdout(), "{line}")?)
    }

    /// The same, for styled lines.
    pub fn lines(self, value: &impl Serialize, lines: Vec<Line>) -> Result<()> {
        let lines: Vec<_> = lines.into_iter().map(|line| self.theme().print(line).trim_end().to_owned()).collect();
        self.styled_row(value, &lines.join("\n"))
    }

    /// Prints a line on standard error.
    pub fn warn(self, text: &str) {
        self.styled_warn(&tame(text));
    }

    fn styled_warn(self, text: &str) {
        let _ = writeln!(std::io::stderr(), "{text}");
    }

    /// Prints a line on standard error, after the word for `status`.
    pub fn remark(self, status: Rating, text: &str) {
        let theme = self.error_theme();
        self.styled_warn(&format!("{} {}", theme.print(theme.status(status)), tame(text)));
    }

    /// Prints the report on a run.
    pub fn summary(self, summary: &Summary) -> Result<()> {
        self.styled_row(&Entry::from(Event::Ended(summary.clone())), &self.report(summary)?)
    }

    /// The report on a run.
    pub fn report(self, summary: &Summary) -> Result<String> {
        let (mut text, theme) = (String::new(), self.theme());
        if !summary.answer.is_empty() {
            writeln!(text, "{}{}", tame(&summary.answer), if self.compact { "" } else { "\n" })?;
        }
        for task in &summary.tasks {
            let (tone, state) = if task.landed { (Tone::Good, "landed      ") } else { (Tone::Bad, "did not land") };
            let state = theme.print(theme.span(tone, state));
            let note =
                if task.note.is_empty() { String::new() } else { format!(": {}", task.note.replace('\n', "\n    ")) };
            writeln!(text, "{state}  {}", tame(&format!("{}{note}", task.id)))?;
        }
        for file in &summary.files {
            writeln!(text, "changed       {} (+{} -{})", tame(&file.path), file.added, file.removed)?;
        }
        if let Some(branch) = &summary.branch {
            writeln!(text, "The commits are on the branch {branch}.")?;
        }
        let status = Rating::from(summary.verdict);
        let label = theme.print(Span::styled(summary.verdict.label(), theme.style(status.into()).bold()));
        write!(text, "{} ", theme.print(theme.status(status)))?;
        write!(text, "Run {}, {label}: {}", summary.run, tame(&summary.reason))?;
        if summary.verdict.resumable() {
            write!(text, "\n`foxden resume {}` carries on from here.", summary.run)?;
        }
        Ok(text)
    }
}

/// `text` with its control characters spelt out, so that a model or a file cannot drive the terminal.
pub fn tame(text: &str) -> String {
    let is_wild = |c: char| {
        c.is_control() && !matches!(c, '\n' | '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace("\r\n", "\n").chars().fold(String::new(), |mut tame, c| {
        if is_wild(c) {
            tame.extend(c.escape_default())
        } else {
            tame.push(c)
        }
        tame
    })
}

/// The first line of `text`, tamed and within `width` columns.
pub fn headline(text: &str, width: usize) -> String {
    console::truncate_str(&tame(text.trim().lines().next().unwrap_or_default()), width, "...").into_owned()
}
