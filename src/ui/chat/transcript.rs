//! A chat's news as rows: those that are final, and those of the reply that is still coming.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::News;
use crate::protocol::{Answer, Delta, Event, Rating, Reply, ToolCall, ToolResult, own_words};
use crate::ui::markdown::Markdown;
use crate::ui::narrator::subject;
use crate::ui::text::{Rows, hang, last_screenful, lines, printable};
use crate::ui::{Narrator, Output, Prompt, Theme, Tone, diff};

/// The rows that are shown of a command's output, and of a diff, a pasted text or a failure, unless all are wanted.
const FEW: usize = 4;
const MANY: usize = 24;

/// The fox, and the same in ASCII.
pub const FOX: [[&str; 4]; 2] = [
    ["█▄       ▄█", "███▄▄▄▄▄███", "▀█▄▀███▀▄█▀", "  ▀▀█▄█▀▀  "],
    [r"|\       /|", r"| \_____/ |", r" \ o   o / ", r"  '-.v.-'  "],
];

/// What has been said and done, in the user's theme.
#[derive(Default)]
pub struct Transcript {
    /// How to print.
    pub output: Output,
    /// The screen's columns.
    pub width: usize,
    /// Whether diffs go side by side.
    pub split: bool,
    finished: Rows,
    /// The reply that is streaming, and whether any of it is final.
    reply: Option<(Markdown, bool)>,
    reasoning: String,
    prefill: Option<(u64, u64)>,
    /// The calls that have not ended.
    calls: Vec<ToolCall>,
    /// The diff of the first of them, which is empty if the user has seen it.
    change: Option<String>,
    doing: &'static str,
}

impl Transcript {
    /// Takes the rows that have become final.
    pub fn finished(&mut self) -> Rows {
        std::mem::take(&mut self.finished)
    }

    /// The last of the rows that may still change.
    pub fn unfinished(&self) -> Rows {
        self.reply.as_ref().map(|(markdown, begun)| self.rest(markdown.glimpse(), *begun)).unwrap_or_default()
    }

    /// What the agent is doing.
    pub fn activity(&self) -> Vec<Span<'static>> {
        let thought = last_screenful(&self.reasoning).rsplit(['\n', '.']).find(|part| !part.trim().is_empty());
        let (doing, detail) = match (self.prefill, self.calls.first(), thought) {
            (Some((done, total)), ..) => {
                let figures = format!(" {}% ({done} of {total} tokens)", done * 100 / total.max(1));
                return [&["Reading the prompt ".into()], &self.theme().bar(done, total, 12)[..], &[figures.into()]]
                    .concat();
            }
            (_, Some(call), _) => ("Running", format!("{} {}", call.name, subject(call))),
            (.., Some(thought)) if self.reply.is_none() => ("Thinking", thought.into()),
            _ => (self.doing, String::new()),
        };
        let detail = crate::ui::headline(&detail, self.width.saturating_sub(40).max(10)).replace('\t', " ");
        vec![doing.into(), self.theme().span(Tone::Muted, format!(" {detail}").trim_end())]
    }

    /// The fox, with a line beside each of its rows.
    pub fn banner(&mut self, beside: [String; 4]) {
        let theme = self.theme();
        let rows = FOX[usize::from(theme.ascii)].into_iter().zip(beside).enumerate().map(|(index, (fox, text))| {
            let style = if index == 0 { Style::new().bold() } else { theme.style(Tone::Muted) };
            let fox = if self.width < 40 { String::new() } else { format!(" {fox}   ") };
            let text = console::truncate_str(&printable(&text), self.width.saturating_sub(fox.chars().count()), "...")
                .into_owned();
            Line::from(vec![theme.span(Tone::Accent, fox), Span::styled(text, style)])
        });
        let rows = if self.output.compact { Vec::new() } else { rows.collect() };
        self.block(rows);
    }

    /// What a question is about.
    pub fn details(&mut self, prompt: &Prompt) {
        self.change = diff::is_diff(&prompt.question.detail).then(String::new);
        let details = prompt.details(self.theme(), self.width);
        let title = lines(&prompt.question.action, Style::new().bold());
        let marker = self.theme().span(Tone::Wary, self.theme().glyph("◆ ", "? "));
        self.block([hang(marker, &title, self.width), details].concat());
    }

    /// What the user answered to it.
    pub fn answered(&mut self, prompt: &Prompt, answer: &Answer) {
        let text = match answer {
            Answer::Always => format!("Always {}", prompt.rule().unwrap_or_default()),
            Answer::No(why) => format!("No. {why}"),
            Answer::Words(words) => words.clone(),
            _ => "Yes".into(),
        };
        self.under(lines(&text, self.theme().style(Tone::Muted)));
    }

    /// Adds `news`.
    pub fn add(&mut self, news: &News) {
        let theme = self.theme();
        match news {
            News::Event(entry) => self.event(&entry.event),
            News::Line(line) => {
                let rows = self.shortened(lines(line, Style::new().bold()), MANY);
                self.block(hang(theme.pointer(), &rows, self.width));
                self.doing = if self.reply.is_some() { self.doing } else { "Working" };
            }
            News::Text(text) => self.indented(text, Style::new()),
            News::Verdict(status, text) => self.remark(*status, text),
            News::Fault(text) => self.remark(Rating::Wilt, text),
            News::Diff(text) => self.block(diff::rows(text, theme, self.width, self.split)),
            News::Change(text) => _ = self.change.get_or_insert_with(|| text.clone()),
        }
    }

    /// Adds an event of an earlier sitting, in which the user's lines are events too.
    pub fn replay(&mut self, event: &Event) {
        match event {
            Event::Started(charter) => self.add(&News::Line(own_words(&charter.goal).into())),
            Event::Said { text, .. } => self.add(&News::Line(own_words(text).into())),
            event => self.event(event),
        }
    }

    fn event(&mut self, event: &Event) {
        match event {
            Event::Streamed { delta, .. } => {
                self.prefill = None;
                match delta {
                    Delta::Text(text) => self.stream(text),
                    Delta::Reasoning(text) => self.reasoning += text,
                    Delta::Prefill { done, total } => self.prefill = (done < total).then_some((*done, *total)),
                }
            }
            Event::Replied { reply, .. } => self.replied(reply, reply.calls.clone()),
            Event::Sampled { reply, edit, .. } => self.replied(reply, edit.iter().cloned().collect()),
            Event::Called { call, tool, result, .. } => self.called(call, tool, result),
            Event::Shorten { .. } => self.doing = "Compacting",
            Event::Told { .. } | Event::Heard { .. } => {
                (self.doing, self.calls) = ("Waiting for the model", Vec::new())
            }
            Event::Ended(_) => {
                self.close();
                (self.calls, self.change, self.doing) = (Vec::new(), None, "Working");
            }
            Event::Downloading { done, total, .. } => self.doing = if done < total { "Downloading" } else { "Working" },
            Event::Checked { objection: Some(_), .. }
            | Event::Compacted { .. }
            | Event::Reverted { .. }
            | Event::Restyled { .. }
            | Event::Restarted { .. }
            | Event::Committed { .. }
            | Event::Note { .. } => {
                // A request that is tried again streams from its start.
                self.close();
                if let Some((status, text)) = Narrator::new(self.output).words(event) {
                    self.remark(status.unwrap_or(Rating::Grow), &text);
                }
            }
            _ => {}
        }
    }

    fn stream(&mut self, text: &str) {
        let text = if self.reply.is_some() { text } else { text.trim_start() };
        if text.is_empty() {
            return;
        }
        let (mut markdown, begun) = self.reply.take().unwrap_or_else(|| {
            self.close();
            Default::default()
        });
        let rows = self.prose(markdown.push(text, self.theme(), self.width.saturating_sub(2)), begun);
        (self.reply, self.doing) = (Some((markdown, begun || !rows.is_empty())), "Writing");
        self.finished.extend(rows);
    }

    /// Rows of a reply, the first of all after a bullet.
    fn prose(&self, rows: Rows, begun: bool) -> Rows {
        let opens = !begun && !rows.is_empty();
        let marker =
            if opens { self.theme().span(Tone::Accent, self.theme().glyph("● ", "* ")) } else { "  ".into() };
        self.gap().filter(|_| opens).into_iter().chain(hang(marker, &rows, self.width)).collect()
    }

    fn rest(&self, markdown: Markdown, begun: bool) -> Rows {
        self.prose(markdown.rest(self.theme(), self.width.saturating_sub(2)), begun)
    }

    /// Makes final whatever has streamed.
    fn close(&mut self) {
        let reasoning = std::mem::take(&mut self.reasoning);
        if self.output.verbose && !reasoning.is_empty() {
            self.indented(reasoning.trim(), self.theme().style(Tone::Muted).italic());
        }
        if let Some((markdown, begun)) = self.reply.take() {
            self.finished.extend(self.rest(markdown, begun));
        }
        self.prefill = None;
    }

    fn replied(&mut self, reply: &Reply, calls: Vec<ToolCall>) {
        if self.reply.is_none() {
            self.stream(&reply.text);
        }
        self.close();
        let fault = reply.broken_call.iter().map(|fault| format!("a call could not run: {fault}"));
        fault.for_each(|fault| self.remark(Rating::Wilt, &fault));
        self.under(lines(Narrator::new(self.output).tokens(reply.usage).trim(), self.theme().style(Tone::Muted)));
        (self.doing, self.calls) = (if calls.is_empty() { "Checking" } else { "Waiting for the model" }, calls);
    }

    fn called(&mut self, id: &str, tool: &str, result: &ToolResult) {
        let (theme, call) = (self.theme(), self.calls.extract_if(.., |call| call.id == id).next());
        let failed = result.failed || re!(r"\[(exit [1-9]|killed by|timed out)[^\]\n]*\]$").is_match(&result.text);
        let marker = match failed {
            true => theme.span(Tone::Bad, theme.glyph("✗ ", "x ")),
            false => theme.span(Tone::Good, theme.glyph("✓ ", "* ")),
        };
        let mut title = self.shortened(lines(&format!(" {}", call.as_ref().map_or("", subject)), Style::new()), FEW);
        title[0].spans.insert(0, Span::styled(printable(tool), Style::new().bold()));
        self.block(hang(marker, &title, self.width));
        if failed || self.output.verbose || !self.output.compact && tool == "shell_exec" {
            let text = result.text.strip_suffix("[exit 0]").unwrap_or(&result.text);
            let rows = hang("".into(), &lines(text, theme.style(Tone::Muted)), self.width.saturating_sub(4));
            self.under(self.shortened(rows, FEW));
        }
        if let Some(change) = self.change.take().filter(|_| !self.output.compact) {
            // The title has named a file tool's one file already.
            let is_named = matches!(tool, "file_edit" | "file_write");
            let change = change.find("\n@@").filter(|_| is_named).map_or(&*change, |at| &change[at + 1..]);
            self.finished.extend(self.shortened(diff::rows(change, theme, self.width, self.split), MANY));
        }
    }

    fn remark(&mut self, status: Rating, text: &str) {
        let mut rows = self.shortened(lines(&format!(" {}", text.trim()), Style::new()), MANY);
        rows[0].spans.insert(0, self.theme().status(status));
        self.block(hang("  ".into(), &rows, self.width));
    }

    fn indented(&mut self, text: &str, style: Style) {
        self.block(hang("  ".into(), &lines(text, style), self.width));
    }

    /// Adds rows that belong to the block before them.
    fn under(&mut self, rows: Rows) {
        let corner = self.theme().span(Tone::Muted, self.theme().glyph("  └ ", "  | "));
        self.finished.extend(hang(corner, &rows, self.width));
    }

    fn block(&mut self, rows: Rows) {
        // A reply that something cuts into goes on under a new bullet.
        self.reply.iter_mut().for_each(|(_, begun)| *begun = false);
        self.finished.extend(self.gap().filter(|_| !rows.is_empty()).into_iter().chain(rows));
    }

    /// The blank row between blocks.
    pub fn gap(&self) -> Option<Line<'static>> {
        (!self.output.compact).then(Line::default)
    }

    /// The first and last of `rows`, if there are more than `most`.
    fn shortened(&self, mut rows: Rows, most: usize) -> Rows {
        if rows.len() > most + 1 && !self.output.verbose {
            let note = format!("{} {} more lines", self.theme().glyph("…", "..."), rows.len() - most);
            rows.splice(most / 2..rows.len() - most / 2, [self.theme().span(Tone::Muted, note).into()]);
        }
        rows
    }

    fn theme(&self) -> Theme {
        self.output.theme()
    }
}
