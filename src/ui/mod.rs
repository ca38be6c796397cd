//! What people see. It knows a run only through its events.
//!
//! Results go to standard output and progress to standard error. With `--json`, standard output has only JSON.

pub mod diff;
mod editor;
mod narrator;
mod progress;
mod prompt;
mod screen;
pub mod text;
mod theme;

use std::fmt::Write as _;
use std::io::Write;

use anyhow::Result;
use console::style;
pub use editor::Editor;
pub use narrator::Narrator;
pub use progress::Progress;
pub use prompt::Prompt;
pub use screen::{Input, Live, Screen, Signals};
use serde::Serialize;
pub use theme::{Status, Theme, Tone};

use crate::config::Palette;
use crate::protocol::{Entry, Event, Summary, Verdict};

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

    /// Prints one result: `value` as JSON, or else `text`.
    pub fn row(self, value: &impl Serialize, text: &str) -> Result<()> {
        self.styled_row(value, &tame(text))
    }

    /// The same, for text whose only control characters are foxden's own.
    pub fn styled_row(self, value: &impl Serialize, text: &str) -> Result<()> {
        let line = if self.json { serde_json::to_string(value)? } else { text.into() };
        Ok(writeln!(std::io::stdout(), "{line}")?)
    }

    /// Prints a line on standard error.
    pub fn warn(self, text: &str) {
        let _ = writeln!(std::io::stderr(), "{}", tame(text));
    }

    /// Prints the report on a run.
    pub fn summary(self, summary: &Summary) -> Result<()> {
        let mut text = String::new();
        if !summary.answer.is_empty() {
            writeln!(text, "{}\n", tame(&summary.answer))?;
        }
        for task in &summary.tasks {
            let state = if task.landed { style("landed      ").green() } else { style("did not land").red() };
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
        let label = style(summary.verdict.label()).bold();
        let label = match summary.verdict {
            Verdict::Verified => label.green(),
            Verdict::Unverified | Verdict::Interrupted | Verdict::NeedsConsent => label.yellow(),
            Verdict::Failed | Verdict::Aborted | Verdict::Unreachable => label.red(),
        };
        write!(text, "Run {}, {label}: {}", summary.run, tame(&summary.reason))?;
        if summary.verdict.resumable() {
            write!(text, "\n`foxden resume {}` carries on from here.", summary.run)?;
        }
        self.styled_row(&Entry::from(Event::Ended(summary.clone())), &text)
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
