//! A question on the screen: keys go in, and an answer comes out.

use std::io::Write;

use crossterm::event::KeyCode;
use ratatui::style::Style;
use ratatui::text::Span;

use super::text::{Rows, hang, lines};
use super::{Editor, Input, Live, Output, Screen, Theme, Tone, diff, tame};
use crate::protocol::{Answer, Asking, Question};

/// An open question.
#[derive(Clone, Debug)]
pub struct Prompt {
    /// What is asked.
    pub question: Question,
    /// Whether a diff is shown side by side. Tab switches it.
    pub split: bool,
    selected: usize,
    /// The reason or the words, once they are being typed.
    words: Option<Editor>,
}

impl Prompt {
    /// `question`, not yet answered.
    pub fn new(question: Question) -> Self {
        let words = (question.asking == Asking::Words).then(Editor::default);
        Self { question, split: false, selected: 0, words }
    }

    /// The question in one sentence.
    pub fn title(&self) -> String {
        let Question { action, asking, .. } = &self.question;
        if *asking == Asking::Words || action.ends_with('?') { action.clone() } else { format!("May foxden {action}?") }
    }

    /// What [`Answer::Always`] would allow, if it is on offer.
    pub fn rule(&self) -> Option<&str> {
        if let Asking::Consent { rule } = &self.question.asking { rule.as_deref() } else { None }
    }

    /// The diff or command that it is about, in full.
    pub fn details(&self, theme: Theme, width: usize) -> Rows {
        match &self.question.detail {
            detail if diff::is_diff(detail) => diff::rows(detail, theme, width, self.split),
            detail => hang("  ".into(), &lines(detail, theme.style(Tone::Code)), width),
        }
    }

    /// The question, with its choices or the line to type on.
    pub fn view(&self, theme: Theme, width: usize) -> Live {
        let title = lines(&self.title(), Style::new().bold());
        let mut live = Live { rows: hang(theme.span(Tone::Wary, "? "), &title, width), cursor: None };
        if let Some(words) = &self.words {
            let ask = if self.question.asking == Asking::Words { "  > " } else { "  Why not? (Enter to skip) " };
            live.append(words.view(theme.span(Tone::Accent, if width < 50 { "  > " } else { ask }), width));
            return live;
        }
        for (index, (key, label)) in self.choices().iter().enumerate() {
            let (pointer, style) = match index == self.selected {
                true => (theme.glyph("›", ">"), theme.style(Tone::Accent).bold()),
                false => (" ", Style::new()),
            };
            live.rows.extend(hang(theme.span(Tone::Accent, format!("{pointer} {key}  ")), &lines(label, style), width));
        }
        if diff::is_diff(&self.question.detail) {
            let other = if self.split { "unified" } else { "side by side" };
            live.rows.push(theme.span(Tone::Muted, format!("  Tab shows the diff {other}")).into());
        }
        live
    }

    /// Takes one input. Esc says no.
    pub fn input(&mut self, input: &Input) -> Option<Answer> {
        if input.chord().0 == KeyCode::Esc {
            return Some(Answer::No(String::new()));
        }
        if let Some(words) = &mut self.words {
            let answer = if self.question.asking == Asking::Words { Answer::Words } else { Answer::No };
            return words.input(input).map(|text| answer(text.trim().into()));
        }
        let choices = self.choices();
        let mut chosen = None;
        match input.key()? {
            KeyCode::Up => self.selected = self.selected.saturating_sub(1),
            KeyCode::Down => self.selected = (self.selected + 1).min(choices.len() - 1),
            KeyCode::Tab => self.split ^= true,
            KeyCode::Enter => chosen = choices.get(self.selected),
            KeyCode::Char(digit @ '1'..='9') => chosen = choices.get(digit as usize - '1' as usize),
            KeyCode::Char(letter) => chosen = choices.iter().find(|(key, _)| key.eq_ignore_ascii_case(&letter)),
            _ => {}
        }
        match chosen?.0 {
            'y' => return Some(Answer::Yes),
            'a' => return Some(Answer::Always),
            _ => self.words = Some(Editor::default()),
        }
        None
    }

    /// Prints it on standard error, to be answered with a [line](Self::line).
    pub(super) fn print(&self, output: Output) {
        let theme = output.error_theme();
        self.details(theme, Screen::size().0).into_iter().for_each(|row| output.styled_warn(&theme.print(row)));
        self.rule().into_iter().for_each(|rule| output.warn(&format!("Always would mean: {rule}")));
        let choices = match self.rule() {
            _ if self.question.asking == Asking::Words => "",
            Some(_) => "[y, n, a for always, or say why not] ",
            None => "[y, n, or say why not] ",
        };
        let title = theme.print(Span::styled(tame(&self.title()), Style::new().bold()));
        let _ = write!(std::io::stderr(), "{title} {choices}");
    }

    /// What a whole typed line answers. Whatever is not a yes is a no, with the line as its reason.
    pub fn line(&self, line: &str) -> Answer {
        match line.trim().to_lowercase().as_str() {
            _ if self.question.asking == Asking::Words => Answer::Words(line.trim().into()),
            "y" | "yes" => Answer::Yes,
            "a" | "always" if self.rule().is_some() => Answer::Always,
            "n" | "no" => Answer::No(String::new()),
            _ => Answer::No(line.trim().into()),
        }
    }

    fn choices(&self) -> Vec<(char, String)> {
        let always = self.rule().map(|rule| ('a', format!("Always {rule}, in this run")));
        [Some(('y', "Yes".into())), always, Some(('n', "No, and say why".into()))].into_iter().flatten().collect()
    }
}
