//! What the user is looking at, and what their keys do. It does no I/O: keys go in, and commands come out.

use crossterm::event::KeyCode;

use super::pager::Pager;
use super::review::Review;
use super::scene::{Agent, Scene, State};
use crate::protocol::{Asking, Command, Entry, Event};
use crate::ui::garden::Garden;
use crate::ui::{Editor, Input, Output, Prompt};

/// What fills the screen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named by its title")]
pub enum Page {
    #[default]
    Swarm,
    Dashboard,
    Tasks,
    Consensus,
    Timeline,
    Garden,
    Transcript,
    Diff,
}

/// The pages that Tab goes round.
const ROUND: [Page; 6] = [Page::Swarm, Page::Dashboard, Page::Tasks, Page::Consensus, Page::Timeline, Page::Garden];

/// What a key asks for beyond the view itself.
#[derive(Debug, PartialEq)]
pub enum Act {
    /// An order for the run.
    Send(Command),
    /// A new run.
    Goal(String),
    /// An end to the run, or else to the view.
    Leave,
    /// A key that the view has no use for.
    Other(KeyCode),
}

pub(super) enum Asked {
    Prompt(Box<Prompt>),
    Plan(Review),
}

/// The swarm view, the dashboard, and the pages behind them.
#[derive(Default)]
pub struct View {
    pub(super) scene: Scene,
    pub(super) output: Output,
    pub(super) page: Page,
    pub(super) pager: Pager,
    pub(super) selected: Option<String>,
    pub(super) asked: Option<(u64, Asked)>,
    /// The line that is being typed: words for this agent, or else a goal.
    pub(super) line: Option<(Option<String>, Editor)>,
    /// The selected agent's diff, once it has been fetched.
    pub(super) diff: Option<String>,
    pub(super) split: bool,
    pub(super) garden: Option<Garden>,
    /// Where the events come from, unless that is a run of this process.
    pub(super) source: Option<String>,
    /// Whether a run that has ended can be followed by another.
    pub(super) takes_goals: bool,
    /// Said in place of the keys, until one is pressed.
    pub(super) notice: &'static str,
}

impl View {
    /// A view of `page` that has seen no event.
    pub fn new(page: Page, output: Output) -> Self {
        Self { page, output, ..Self::default() }
    }

    /// Takes in one event.
    pub fn apply(&mut self, entry: &Entry) {
        self.scene.apply(entry, self.output);
        match &entry.event {
            Event::Started(_) => (self.selected, self.pager, self.diff) = Default::default(),
            Event::Asked { id, question } => {
                let asked = match &question.asking {
                    Asking::Plan { tasks } => Asked::Plan(Review::new(tasks.clone(), question.detail.clone())),
                    _ => Asked::Prompt(Box::new(Prompt::new(question.clone()))),
                };
                (self.asked, self.pager) = (Some((*id, asked)), Pager::default());
            }
            Event::Ended(_) => {
                if self.asked.take().is_some() {
                    self.pager = Pager::default();
                }
                (self.line, self.garden, self.notice) = Default::default();
            }
            Event::Called { agent, .. } | Event::Checked { agent, .. } if self.selected.as_ref() == Some(agent) => {
                self.diff = None;
            }
            _ => {}
        }
    }

    /// Takes one input.
    pub fn input(&mut self, input: &Input) -> Option<Act> {
        let is_empty = self.line.as_ref().is_none_or(|(_, editor)| editor.text().is_empty());
        match input.chord() {
            _ if *input == Input::Resize => return None,
            (KeyCode::Char('c'), true) => return Some(Act::Leave),
            (KeyCode::Char('d'), true) if is_empty && self.asked.is_none() => return Some(Act::Leave),
            _ => self.notice = "",
        }
        let code = input.key();
        if let Some((agent, editor)) = &mut self.line {
            let text = if code == Some(KeyCode::Esc) { String::new() } else { editor.input(input)?.trim().into() };
            if text.is_empty() && agent.is_none() && code != Some(KeyCode::Esc) {
                return None;
            }
            let (agent, _) = self.line.take().filter(|_| !text.is_empty())?;
            return Some(match agent {
                Some(agent) => Act::Send(Command::Steer(agent, text)),
                None => Act::Goal(text),
            });
        }
        if let Some((id, asked)) =
            self.asked.as_mut().filter(|_| !matches!(code, Some(KeyCode::PageUp | KeyCode::PageDown)))
        {
            let answer = match asked {
                Asked::Prompt(prompt) => prompt.input(input),
                Asked::Plan(review) => review.input(input),
            };
            if matches!(asked, Asked::Plan(_)) || code == Some(KeyCode::Tab) {
                self.pager = Pager::default();
            }
            let act = Act::Send(Command::Answer(*id, answer?));
            (self.asked, self.pager) = Default::default();
            return Some(act);
        }
        self.press(code?)
    }

    /// The agent that keys act on.
    pub(super) fn agent(&self) -> Option<&Agent> {
        let chosen = self.scene.agents.iter().find(|agent| self.selected.as_ref() == Some(&agent.id));
        chosen.or_else(|| self.scene.roll().first().copied())
    }

    /// Whether the user is in the middle of something, and would mind the view closing.
    pub(super) fn is_read(&self) -> bool {
        !matches!(self.page, Page::Swarm | Page::Dashboard)
    }

    fn press(&mut self, code: KeyCode) -> Option<Act> {
        use KeyCode::{BackTab, Char, Down, End, Enter, Esc, Home, PageDown, PageUp, Tab, Up};
        let place = ROUND.iter().position(|page| *page == self.page).unwrap_or(0);
        let page = isize::try_from(self.pager.window.height).unwrap_or(1);
        match (code, self.page) {
            (Char('q'), _) => return Some(Act::Leave),
            (Tab, Page::Diff) => (self.split, self.pager) = (!self.split, Pager::default()),
            (Tab, _) => self.open(ROUND[(place + 1) % ROUND.len()]),
            (BackTab, _) => self.open(ROUND[(place + ROUND.len() - 1) % ROUND.len()]),
            (Esc, _) => self.open(Page::Swarm),
            (Enter | Char('t'), _) if self.agent().is_some() => self.open(Page::Transcript),
            (Char('d'), _) if self.agent().is_some() => self.open(Page::Diff),
            (Up | Char('k'), _) => self.go(-1),
            (Down | Char('j'), _) => self.go(1),
            (PageUp, _) => self.go(-page),
            (PageDown, _) => self.go(page),
            (Home, _) => self.go(isize::MIN),
            (End, _) => self.go(isize::MAX),
            (Char(key @ ('s' | 'p' | 'x')), _) if self.source.is_none() => return self.order(key),
            _ => return Some(Act::Other(code)),
        }
        None
    }

    pub(super) fn open(&mut self, page: Page) {
        if matches!(page, Page::Transcript | Page::Diff) {
            self.selected = self.agent().map(|agent| agent.id.clone());
        }
        (self.page, self.pager, self.diff) = (page, Pager::default(), None);
    }

    /// Moves the selection, or else scrolls.
    fn go(&mut self, rows: isize) {
        if self.page != Page::Swarm || self.asked.is_some() {
            return self.pager.scroll(rows);
        }
        let roll = self.scene.roll();
        let at = roll.iter().position(|agent| self.selected.as_ref() == Some(&agent.id)).unwrap_or(0);
        self.selected = roll.get(at.saturating_add_signed(rows)).or(roll.last()).map(|agent| agent.id.clone());
    }

    fn order(&mut self, key: char) -> Option<Act> {
        let agent = self.agent().filter(|agent| agent.is_live() && self.scene.summary.is_none());
        let Some((id, paused)) = agent.map(|agent| (agent.id.clone(), agent.state == State::Paused)) else {
            self.notice = "That agent is not at work.";
            return None;
        };
        self.selected = Some(id.clone());
        match key {
            's' => self.line = Some((Some(id), Editor::default())),
            'p' => return Some(Act::Send(Command::Pause(id, !paused))),
            _ if paused => self.notice = "A paused agent is not running; p lets it go on.",
            _ => return Some(Act::Send(Command::Kill(id))),
        }
        None
    }
}
