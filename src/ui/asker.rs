//! Questions that block until they are answered, for the interview and for `init`.

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::Result;
use inquire::ui::{Attributes, Color, RenderConfig, StyleSheet, Styled};
use inquire::{InquireError, Select, Text};
use ratatui::style::Modifier;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use tokio_util::task::AbortOnDropHandle;

use super::{Output, Signals, Theme, Tone, tame};
use crate::protocol::{Halt, Verdict};

const OTHER: &str = "something else";

/// Asks at the terminal. Without one, each question gets its default.
#[derive(Clone, Copy)]
pub struct Asker(Option<RenderConfig<'static>>);

impl Asker {
    /// One that asks nothing.
    pub const SILENT: Self = Self(None);

    /// One that asks if it can.
    pub fn new(output: Output) -> Self {
        Self((stdin().is_terminal() && stderr().is_terminal() && !output.json).then(|| look(output.error_theme())))
    }

    /// Until the result is dropped, a signal puts the terminal back and ends the process. A question blocks with the
    /// terminal raw, and cannot be cancelled.
    pub fn watch_signals(self) -> Result<Option<AbortOnDropHandle<()>>> {
        if self.0.is_none() {
            return Ok(None);
        }
        let (modes, mut signals) = (tcgetattr(stdin())?, Signals::catch()?);
        Ok(Some(AbortOnDropHandle::new(tokio::spawn(async move {
            signals.next().await;
            let _ = tcsetattr(stdin(), OptionalActions::Now, &modes);
            let _ = writeln!(stderr(), "\x1b[?2004l\x1b[?25h");
            std::process::exit(i32::from(Verdict::Interrupted.exit_code()));
        }))))
    }

    /// One of `options`, or what the user types instead. The first is the default, for the reason `why`.
    pub fn choose(self, question: &str, options: Vec<String>, why: &str) -> Result<String> {
        let Some(look) = self.0 else { return Ok(options.into_iter().next().unwrap_or_default()) };
        let mut shown: Vec<String> = options.iter().map(|option| tame(option)).chain([OTHER.into()]).collect();
        shown[0] += &format!(" ({why})");
        let question = format!("{question}:");
        let menu = Select::new(&question, shown).with_help_message("arrows move, typing filters, Enter chooses");
        let chosen = menu.with_page_size(10).with_render_config(look).raw_prompt().map_err(given_up)?;
        options.get(chosen.index).map_or_else(|| self.words(&question, ""), |option| Ok(option.clone()))
    }

    /// A line of text, which starts as `default`.
    pub fn words(self, question: &str, default: &str) -> Result<String> {
        let Some(look) = self.0 else { return Ok(default.into()) };
        let typed = Text::new(question).with_initial_value(default).with_render_config(look).prompt();
        Ok(typed.map_err(given_up)?.trim().into())
    }
}

fn look(theme: Theme) -> RenderConfig<'static> {
    let style = |tone| {
        let is_bold = theme.colour && theme.style(tone).add_modifier.contains(Modifier::BOLD);
        let att = if is_bold { Attributes::BOLD } else { Attributes::empty() };
        StyleSheet { fg: theme.hue(tone).map(Color::AnsiValue), bg: None, att }
    };
    RenderConfig {
        prompt_prefix: Styled::new("?").with_style_sheet(style(Tone::Wary)),
        answered_prompt_prefix: Styled::new(">").with_style_sheet(style(Tone::Good)),
        highlighted_option_prefix: Styled::new(">").with_style_sheet(style(Tone::Accent)),
        selected_option: Some(style(Tone::Accent)),
        answer: style(Tone::Code),
        help_message: style(Tone::Muted),
        ..RenderConfig::empty()
    }
}

fn given_up(error: InquireError) -> anyhow::Error {
    match error {
        InquireError::OperationCanceled | InquireError::OperationInterrupted => {
            Halt { verdict: Verdict::Interrupted, reason: "stopped at your request".into() }.into()
        }
        error => error.into(),
    }
}
