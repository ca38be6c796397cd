//! Shows a live run: lines that stay, and in a terminal a spinner under them for each agent at work.

use std::collections::HashMap;
use std::io::{IsTerminal, Write, stderr, stdin};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::sync::{mpsc, watch};

use super::{Narrator, Output, Prompt, Tone, headline, tame};
use crate::protocol::flow::is_within;
use crate::protocol::{Answer, Command, Delta, Entry, Event, Question, Roster};

/// The display of a live run.
pub struct Progress {
    output: Output,
    narrator: Narrator,
    area: MultiProgress,
    bars: HashMap<String, ProgressBar>,
    roster: Roster,
    /// Lines that wait while the user is being asked something.
    held: Option<Vec<String>>,
    /// The question that was shown last, which the next typed line answers.
    open: watch::Sender<Option<(u64, Prompt)>>,
    answers: (mpsc::UnboundedSender<Command>, mpsc::UnboundedReceiver<Command>),
}

impl Progress {
    /// An empty display.
    pub fn new(output: Output) -> Self {
        Self {
            output,
            narrator: Narrator::new(output),
            area: MultiProgress::new(),
            bars: HashMap::new(),
            roster: Roster::default(),
            held: None,
            open: watch::Sender::new(None),
            answers: mpsc::unbounded_channel(),
        }
    }

    /// Shows one event. A closed pipe does not stop the work, so failures to print are ignored.
    pub fn show(&mut self, entry: &Entry) {
        if self.output.json {
            return drop(self.output.row(entry, ""));
        }
        if let Some(line) = self.narrator.line(&entry.event) {
            self.print(line);
        }
        match &entry.event {
            Event::Ended(summary) => {
                self.go_on();
                self.bars.drain().for_each(|(_, bar)| bar.finish_and_clear());
                let _ = self.output.summary(summary);
            }
            Event::Downloading { name, done, total } if self.area.is_hidden() => {
                let bar = self.bars.entry(name.clone()).or_insert_with(ProgressBar::hidden);
                let (was, tenths) = (bar.position(), done * 10 / total.max(&1));
                bar.set_position(tenths);
                if tenths > was {
                    self.print(format!("{}: {}%", tame(name), tenths * 10));
                }
            }
            _ if self.area.is_hidden() => {}
            event => self.animate(event),
        }
    }

    /// Asks the user on a thread of its own. [`Self::answer`] gives what they say.
    pub fn ask(&mut self, id: u64, question: &Question) {
        let answers = self.answers.0.clone();
        let reply = move |id, answer| drop(answers.send(Command::Answer(id, answer)));
        if !stdin().is_terminal() || !stderr().is_terminal() {
            return reply(id, Answer::Nobody);
        }
        let _ = self.area.clear();
        self.area.set_draw_target(ProgressDrawTarget::hidden());
        let reading = self.held.is_some();
        self.held.get_or_insert_default();
        let prompt = Prompt::new(question.clone());
        prompt.print(self.output);
        self.open.send_replace(Some((id, prompt)));
        // The asker of the last question has died. The thread that waits for its answer takes this one.
        if reading {
            return;
        }
        let open = self.open.clone();
        std::thread::spawn(move || {
            let line = stdin().lines().next().and_then(Result::ok);
            if let Some((id, prompt)) = &*open.borrow() {
                reply(*id, line.map_or(Answer::Nobody, |line| prompt.line(&line)));
            }
        });
    }

    /// Waits for the answer to a question, for the run to be sent.
    pub async fn answer(&mut self) -> Option<Command> {
        self.answers.1.recv().await.inspect(|_| self.go_on())
    }

    /// Takes up the display again after a question.
    fn go_on(&mut self) {
        if let Some(held) = self.held.take() {
            self.area.set_draw_target(ProgressDrawTarget::stderr());
            held.into_iter().for_each(|line| self.print(line));
        }
    }

    fn print(&mut self, line: String) {
        match &mut self.held {
            Some(held) => held.push(line),
            None => drop(self.area.suspend(|| writeln!(stderr(), "{line}"))),
        }
    }

    fn animate(&mut self, event: &Event) {
        self.roster.apply(event);
        let doing = match event {
            Event::Downloading { name, done, total } if done < total => {
                return self.bar(name).set_message(format!("{} of {} MB", done >> 20, total >> 20));
            }
            Event::Downloading { name, .. } | Event::Finished { agent: name, .. } => {
                return self.clear(|bar| bar == name);
            }
            Event::StepBegan { step, kind } => return self.bar(step).set_message(kind.clone()),
            Event::StepEnded { step, .. } => return self.clear(|bar| is_within(bar, step)),
            // Racers that lost are never heard of again.
            Event::Approved { .. } | Event::Failed { .. } => {
                let idle = self.roster.agents.iter().filter(|(_, (_, busy))| !busy);
                return idle.filter_map(|(id, _)| self.bars.remove(id)).for_each(|bar| bar.finish_and_clear());
            }
            Event::Streamed { delta: Delta::Prefill { done, total }, .. } => {
                format!("reads its prompt, {done} of {total} tokens")
            }
            Event::Streamed { delta: Delta::Reasoning(_), .. } => "thinks".into(),
            Event::Streamed { .. } => "writes".into(),
            Event::Offered { .. } => "waits for a worker".into(),
            Event::Calling { .. } => "runs a tool".into(),
            Event::Replied { reply, .. } if reply.calls.is_empty() => "waits for the checks".into(),
            _ => "waits for the model".into(),
        };
        event.agent().into_iter().for_each(|agent| self.bar(agent).set_message(doing.clone()));
    }

    fn bar(&mut self, name: &str) -> &ProgressBar {
        self.bars.entry(name.into()).or_insert_with(|| {
            let theme = self.output.error_theme();
            let parts = [(Tone::Muted, "{prefix:12}"), (Tone::Accent, "{spinner}"), (Tone::Muted, "{elapsed}")];
            let [prefix, spinner, elapsed] = parts.map(|(tone, part)| theme.print(theme.span(tone, part)));
            let look = ProgressStyle::with_template(&format!("{prefix} {spinner} {{wide_msg}} {elapsed}"));
            let look = look.unwrap_or_else(|_| ProgressStyle::default_spinner());
            let bar = self.area.add(ProgressBar::new_spinner().with_prefix(headline(name, 40)));
            bar.set_style(if self.output.ascii { look.tick_chars(r"-\|/ ") } else { look });
            bar.enable_steady_tick(Duration::from_millis(120));
            bar
        })
    }

    fn clear(&mut self, which: impl Fn(&String) -> bool) {
        self.bars.extract_if(|name, _| which(name)).for_each(|(_, bar)| bar.finish_and_clear());
    }
}
