//! A chat on a terminal: the transcript goes to the scrollback, and a few live rows stay under it.

use std::time::Duration;

use anyhow::Result;
use crossterm::event::KeyCode;
use ratatui::text::Line;
use tokio::time::Instant;

use super::commands::name;
use super::{Chat, Composer, Exit, News, Transcript};
use crate::config::Mode;
use crate::protocol::{Command, Event, Verdict};
use crate::ui::text::printable;
use crate::ui::{Input, Live, Prompt, Screen, Tone};

/// The least time between frames, and the time between those of the spinner.
const FRAME: Duration = Duration::from_millis(25);
const SPIN: Duration = Duration::from_millis(120);
/// How long typing must have stopped before a question takes the keys, so that no stray `y` answers it.
const LULL: Duration = Duration::from_millis(900);
/// The entries of an earlier sitting that are shown again.
const REPLAY: usize = 200;

/// What is on the screen.
pub struct View {
    transcript: Transcript,
    composer: Composer,
    /// The open question, with its id, and whether it has the keys yet.
    asked: Option<(u64, Prompt, bool)>,
    typed: Instant,
    began: Instant,
    /// Whether one more Ctrl-C leaves.
    leaving: bool,
}

/// Draws `chat` and takes its keys until it wants the terminal back.
pub async fn attend(chat: &mut Chat) -> Result<Exit> {
    let mut screen = Screen::open()?;
    let mut view = chat.view.take().unwrap_or_else(|| View::new(chat));
    let mut drawn = Instant::now() - FRAME;
    let exit = loop {
        view.catch_up(chat);
        if let Some(exit) = chat.exit.take() {
            break exit;
        }
        let pause = if drawn.elapsed() < FRAME {
            FRAME
        } else {
            if screen.paint(&view.transcript.finished(), view.live(chat)).is_err() {
                break Exit::Quit(Verdict::Interrupted.exit_code());
            }
            drawn = Instant::now();
            match (chat.is_busy() && !view.is_asking(), chat.queue.rows().len()) {
                (true, _) => SPIN,
                (_, 0) => Duration::from_hours(24),
                _ => Duration::from_secs(1),
            }
        };
        tokio::select! {
            biased;
            input = screen.next() => view.input(chat, &input, &mut screen).await?,
            wake = chat.wait() => chat.take(wake).await,
            () = tokio::time::sleep_until(drawn + pause) => {}
        }
    };
    if matches!(exit, Exit::Quit(_)) && !chat.conversation.past().is_empty() {
        let name = shlex::try_quote(chat.conversation.name()).unwrap_or_default();
        view.transcript.add(&News::Text(format!("`foxden --resume-session {name}` takes this up again.")));
    }
    // A terminal that has hung up cannot be drawn on, and the exit code should still say why.
    let _ = screen.paint(&view.transcript.finished(), Live::default());
    chat.view = Some(view);
    Ok(exit)
}

impl View {
    fn new(chat: &Chat) -> Self {
        let (project, past) = (chat.conversation.project(), chat.conversation.past());
        let mut transcript = Transcript::default();
        (transcript.output, transcript.width) = (chat.output, Screen::size().0);
        let at_home = std::env::home_dir().and_then(|home| Some(project.root.strip_prefix(home).ok()?.to_owned()));
        transcript.banner([
            format!("foxden {}", env!("CARGO_PKG_VERSION")),
            at_home.map_or(project.root.display().to_string(), |path| format!("~/{}", path.display())),
            format!("{} session {}", if past.is_empty() { "new" } else { "resumed" }, chat.conversation.name()),
            ["/help for commands", "@ for files", "! for the shell"].join(chat.output.theme().dot()),
        ]);
        past[past.len().saturating_sub(REPLAY)..].iter().for_each(|entry| transcript.replay(&entry.event));
        let composer = Composer::new(chat.guard.clone(), project.state().join("history.jsonl"));
        Self { transcript, composer, asked: None, typed: Instant::now(), began: Instant::now(), leaving: false }
    }

    fn is_asking(&self) -> bool {
        matches!(self.asked, Some((.., true)))
    }

    fn catch_up(&mut self, chat: &mut Chat) {
        let Transcript { output, width, split, .. } = &mut self.transcript;
        (*output, *split, self.composer.editor.vi) = (chat.output, chat.split, chat.vi);
        *width = Screen::size().0;
        for news in chat.news.drain(..) {
            self.transcript.add(&news);
            match &news {
                News::Event(entry) if let Event::Asked { id, question } = &entry.event => {
                    self.asked = Some((*id, Prompt::new(question.clone()), false));
                }
                News::Event(entry) if matches!(entry.event, Event::Ended(_)) => self.asked = None,
                _ => {}
            }
        }
        if let Some((_, prompt, shown @ false)) = &mut self.asked
            && (self.composer.editor.text().is_empty() || self.typed.elapsed() > LULL)
        {
            (*shown, prompt.split) = (true, chat.split);
            self.transcript.details(prompt);
        }
    }

    async fn input(&mut self, chat: &mut Chat, input: &Input, screen: &mut Screen) -> Result<()> {
        use KeyCode::{BackTab, Char, Esc};
        if *input == Input::Resize {
            return Ok(());
        }
        let (key, was_leaving) = (input.chord(), std::mem::take(&mut self.leaving));
        match (key, &mut self.asked) {
            _ if *input == Input::Quit => chat.exit = Some(Exit::Quit(Verdict::Interrupted.exit_code())),
            ((Char('c'), true), _) if was_leaving => chat.exit = Some(Exit::Quit(0)),
            ((Esc, _) | (Char('c'), true), _) if chat.is_busy() => {
                chat.interrupt();
                (self.asked, self.leaving) = (None, key.1);
            }
            ((Char('c'), true), _) => self.leaving = !self.composer.clear(),
            ((Char('l'), true), _) => screen.clear()?,
            (_, Some((id, prompt, true))) => {
                let answer = prompt.input(input);
                if std::mem::replace(&mut chat.split, prompt.split) != prompt.split {
                    self.transcript.details(prompt);
                }
                if let Some(answer) = answer {
                    self.transcript.answered(prompt, &answer);
                    chat.conversation.send(Command::Answer(*id, answer));
                    self.asked = None;
                }
            }
            ((Char('d'), true), _) if self.composer.editor.text().is_empty() => chat.exit = Some(Exit::Quit(0)),
            ((BackTab, _), _) => drop(chat.set_mode(match chat.conversation.choices().mode {
                Mode::Normal => Mode::AutoEdit,
                Mode::AutoEdit => Mode::Plan,
                _ => Mode::Normal,
            })),
            _ => {
                self.typed = Instant::now();
                if let Some(line) = self.composer.input(input) {
                    chat.submit(&line).await;
                    self.composer.remember(&line, &chat.conversation.mask(&line));
                }
            }
        }
        Ok(())
    }

    fn live(&mut self, chat: &Chat) -> Live {
        let (theme, (width, height), gap) = (chat.output.theme(), Screen::size(), self.transcript.gap());
        let muted = |text: String| Line::from(theme.span(Tone::Muted, printable(&text)));
        let mut live = Live { rows: self.transcript.unfinished(), cursor: None };
        live.rows.extend(gap.clone());
        if let Some((_, prompt, true)) = &self.asked {
            live.append(prompt.view(theme, width));
            return live;
        }
        if chat.is_busy() {
            let busy = self.began.elapsed();
            let spinner = theme.spinner((busy.as_millis() / SPIN.as_millis()) as usize);
            let mut row = Line::from(theme.span(Tone::Accent, format!("{spinner} ")));
            let is_stopping = chat.conversation.is_stopping();
            row.extend(if is_stopping { vec!["Stopping".into()] } else { self.transcript.activity() });
            row.push_span(theme.span(Tone::Muted, format!(" ({}s{}Esc stops)", busy.as_secs(), theme.dot())));
            live.rows.push(row);
        } else {
            self.began = Instant::now();
        }
        live.rows.extend(chat.queue.rows().take(3).map(|row| muted(format!("  {row}"))));
        live.rows.extend(gap.clone().filter(|_| chat.is_busy() || chat.queue.rows().len() > 0));
        live.append(self.composer.view(theme, width).within((height / 2).max(1)));
        live.rows.extend(gap.map(|_| theme.rule(width).into()));
        match self.composer.hints(theme) {
            _ if self.leaving => live.rows.push(muted("  Ctrl-C again leaves".into())),
            hints if hints.is_empty() => live.rows.push(self.status(chat)),
            hints => live.rows.extend(hints),
        }
        live
    }

    /// The status line, with what matters least at the end that a narrow screen cuts off.
    fn status(&self, chat: &Chat) -> Line<'static> {
        let (theme, mode, queued) = (chat.output.theme(), chat.conversation.choices().mode, chat.queue.rows().len());
        let vi = chat.vi.then(|| if self.composer.editor.is_commanding() { "NORMAL" } else { "INSERT" }.into());
        let queued = (queued > 3).then(|| format!("{queued} queued"));
        let parts = vi.into_iter().chain(chat.meter.figures()).chain(queued).chain(chat.model().cloned());
        let parts: String = parts.map(|part| format!("{}{}", theme.dot(), printable(&part))).collect();
        let tone = if mode >= Mode::Yolo { Tone::Wary } else { Tone::Code };
        Line::from(vec![theme.span(tone, format!("  {}", name(&mode))), theme.span(Tone::Muted, parts)])
    }
}
