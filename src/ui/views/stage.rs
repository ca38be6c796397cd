//! Holds the terminal, and keeps a view on it in step with a run, with a journal, or with nothing at all.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use crossterm::event::KeyCode;
use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::scene::State;
use super::{Act, Page, Tape, View};
use crate::config::Project;
use crate::protocol::{Command, Entry, Event, Summary, Verdict};
use crate::safety::{Guard, Masker};
use crate::supervise::blocking;
use crate::swarm::{Run, history};
use crate::ui::garden::Garden;
use crate::ui::{Editor, Input, Output, Screen};

/// The time between frames: at the least, while something spins, and at the most.
const FRAME: Duration = Duration::from_millis(33);
const SPIN: Duration = Duration::from_millis(100);
const REST: Duration = Duration::from_secs(1);

/// Where a view's events come from.
enum Feed<'a> {
    Nothing,
    Run(&'a mut Run),
    Tape(&'a mut Tape),
}

impl Feed<'_> {
    /// The next event, or `None` once a run has ended.
    async fn next(&mut self) -> Result<Option<Arc<Entry>>> {
        match self {
            Self::Nothing => std::future::pending().await,
            Self::Run(run) => Ok(run.next().await),
            Self::Tape(tape) => Ok(Some(tape.next().await?.into())),
        }
    }
}

/// The whole terminal, until this is dropped.
pub struct Stage {
    screen: Screen,
    view: View,
    project: Project,
    survey: Option<JoinHandle<Result<Garden>>>,
    closing: bool,
}

impl Stage {
    /// Takes the terminal, which no other [`Screen`] may hold.
    pub fn open(project: Project, page: Page, output: Output) -> Result<Self> {
        Ok(Self { screen: Screen::open()?, view: View::new(page, output), project, survey: None, closing: false })
    }

    /// Waits for the user to type a goal, unless they leave. A `notice` stands under the line until they begin.
    pub async fn goal(&mut self, notice: &'static str) -> Result<Option<String>> {
        self.view.notice = notice;
        (self.view.takes_goals, self.view.line) = (true, (!self.view.is_read()).then(Default::default));
        while !self.closing {
            match self.play(&mut Feed::Nothing).await? {
                Some(Act::Goal(goal)) => return Ok(Some(goal).inspect(|_| self.view.open(Page::Swarm))),
                Some(Act::Leave) => break,
                Some(Act::Other(KeyCode::Char('g'))) => self.view.line = Some((None, Editor::default())),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Shows `run`, and passes the user's orders to it, until it ends.
    pub async fn attend(&mut self, mut run: Run) -> Result<Summary> {
        // A resumed run announces only what is new.
        let past = run.commons().journal.read(&mut 0);
        let known = past.iter().rposition(|entry| entry.event == Event::Resumed).unwrap_or(0);
        past[..known].iter().for_each(|entry| self.view.apply(entry));
        let mut stopping = false;
        while let Some(act) = self.play(&mut Feed::Run(&mut run)).await? {
            match act {
                Act::Send(command) => run.send(command),
                // A second request does not wait for the run to tidy up. The journal has all that `resume` needs.
                Act::Leave if std::mem::replace(&mut stopping, true) => {
                    let (run, reason) = (run.commons().charter.run.clone(), "stopped at your request".into());
                    let summary = Summary { run, verdict: Verdict::Interrupted, reason, ..Summary::default() };
                    self.view.apply(&Event::Ended(summary).into());
                    break;
                }
                Act::Leave => run.send(Command::Interrupt),
                _ => {}
            }
        }
        Ok(self.view.scene.summary.clone().unwrap_or_default())
    }

    /// Stays for as long as the user wants, if they were reading when the run ended.
    pub async fn linger(&mut self) -> Result<()> {
        self.view.notice = "The run has ended; q leaves.";
        let stays = self.view.is_read()
            && self.view.scene.summary.as_ref().is_some_and(|it| it.verdict != Verdict::Interrupted);
        while stays && !self.closing && self.play(&mut Feed::Nothing).await? != Some(Act::Leave) {}
        Ok(())
    }

    /// Whether a signal, rather than the user, has asked for the end.
    pub fn is_closing(&self) -> bool {
        self.closing
    }

    /// Shows what `tape` plays, until the user leaves.
    pub async fn watch(&mut self, mut tape: Tape) -> Result<()> {
        loop {
            match self.play(&mut Feed::Tape(&mut tape)).await? {
                Some(Act::Leave) => return Ok(()),
                Some(Act::Other(key)) => tape.press(key),
                _ => {}
            }
        }
    }

    /// Draws and follows `feed` until it ends, or a key does more than the view can do alone.
    async fn play(&mut self, feed: &mut Feed<'_>) -> Result<Option<Act>> {
        let (mut drawn, mut pause) = (Instant::now(), Duration::ZERO);
        loop {
            if drawn.elapsed() >= pause {
                self.refresh(feed);
                // A terminal that cannot be drawn on is gone, and its keys will say so.
                let _ = self.screen.draw(|frame| self.view.draw(frame));
                let spins = self.view.scene.agents.iter().any(|agent| agent.state == State::Working);
                (drawn, pause) = (Instant::now(), if spins || self.survey.is_some() { SPIN } else { REST });
            }
            tokio::select! {
                input = self.screen.next() => {
                    self.closing |= input == Input::Quit;
                    let act = if input == Input::Quit { Some(Act::Leave) } else { self.view.input(&input) };
                    if act.is_some() {
                        return Ok(act);
                    }
                    pause = FRAME / 2;
                }
                entry = feed.next() => {
                    let Some(entry) = entry? else { return Ok(None) };
                    self.view.apply(&entry);
                    pause = pause.min(FRAME);
                }
                () = tokio::time::sleep_until(drawn + pause) => {}
            }
        }
    }

    /// Gives the view what events do not tell it.
    fn refresh(&mut self, feed: &Feed) {
        let (scene, now) = (&mut self.view.scene, jiff::Timestamp::now().as_millisecond());
        match feed {
            Feed::Run(run) => {
                let pool = &run.commons().pool;
                (scene.now, scene.backends) = (now, pool.gauges().iter().map(|backend| backend.load).collect());
                scene.agents.iter_mut().for_each(|agent| agent.queued = pool.holds_back(&agent.id));
            }
            Feed::Tape(tape) => {
                match tape.is_at_end() && scene.summary.is_none() {
                    true if tape.is_live() => scene.now = now,
                    true => scene.stop("cut off"),
                    false => {}
                }
                self.view.source = Some(tape.caption());
            }
            Feed::Nothing => scene.backends.clear(),
        }
        if self.view.page == Page::Diff && self.view.diff.is_none() {
            let diff = blocking(|| self.diff()).unwrap_or_else(|error| format!("The diff cannot be shown: {error:#}"));
            self.view.diff = Some(if diff.is_empty() { "It has changed nothing.".into() } else { diff });
            self.view.pager.forget();
        }
        if matches!(self.view.page, Page::Dashboard | Page::Garden) && self.view.garden.is_none() {
            let project = self.project.clone();
            let survey =
                self.survey.get_or_insert_with(|| tokio::task::spawn_blocking(move || Garden::survey(&project, ".")));
            self.view.garden = survey.now_or_never().map(|garden| garden.ok().and_then(Result::ok).unwrap_or_default());
        }
        self.survey.take_if(|_| self.view.garden.is_some());
    }

    fn diff(&self) -> Result<String> {
        let (project, Some(agent)) = (&self.project, self.view.agent()) else { return Ok(String::new()) };
        let workspace = history::workspace(project, &self.view.scene.run)?;
        let after = agent.change.1.clone().map_or_else(|| workspace.peek(&agent.id), |after| Ok(Some(after)))?;
        let (Some(before), Some(after)) = (&agent.change.0, after) else { return Ok(String::new()) };
        let masker = Masker::of(project, Some(&Guard::of(project)?));
        Ok(masker.mask(&workspace.diff(before, &after)?).into())
    }
}
