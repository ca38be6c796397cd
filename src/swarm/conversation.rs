//! A chat: one run whose one agent takes request after request, and can be taken back to an earlier point.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};

use super::history::{self, Undone};
use super::launch::{closing_of_turn, new_id};
use super::{Launch, Run};
use crate::config::{Mode, Preset, Project};
use crate::journal::Store;
use crate::pool::Engine;
use crate::protocol::{ASIDES, Choices, Command, Entry, Event, Image, Shape, Span, Verdict, standing};
use crate::safety::{Guard, Masker};
use crate::supervise::blocking;
use crate::tools::Commons;
use crate::tools::mcp::Servers;

/// The one agent's id.
const AGENT: &str = "coder-1";
/// What the model is told when plan mode goes off, and on.
const PLAN_MODE: [&str; 2] =
    ["Plan mode is off: you may change files.", "Plan mode is on: change nothing, and answer with a plan."];

/// A conversation. Nothing starts, and nothing is stored, until the user says something.
pub struct Conversation {
    project: Project,
    servers: Arc<Servers>,
    engine: Engine,
    name: String,
    choices: Choices,
    /// Its run's id, once it has one.
    id: Option<String>,
    run: Option<Run>,
    /// What the model should know along with the next request.
    asides: Vec<String>,
    /// The checkpoints from before the first request.
    early_marks: Vec<String>,
    busy: bool,
    /// Whether the turn that is under way has been told to stop.
    stopping: bool,
    masker: OnceLock<Masker>,
}

impl Conversation {
    /// Takes up the conversation with this name or run id, or begins one by that name. With none, it gets one.
    pub async fn open(project: Project, name: Option<&str>) -> Result<Self> {
        let (choices, (asides, early_marks)) = ((&project.config).into(), Default::default());
        let given = name.map_or_else(new_id, Into::into);
        let mut conversation = Self {
            servers: Servers::new(&project),
            engine: Engine::default(),
            project,
            name: given,
            choices,
            id: None,
            run: None,
            asides,
            early_marks,
            busy: false,
            stopping: false,
            masker: OnceLock::new(),
        };
        let Some(name) = name else { return Ok(conversation) };
        let store = Store::open(&conversation.project.state())?;
        let mut charters = store.runs()?.into_iter().map(|record| record.charter);
        let found =
            charters.rfind(|charter| charter.session.as_ref().is_some_and(|own| own == name || charter.run == name));
        if let Some(charter) = found
            && !standing(store.entries(&charter.run, 0)?).is_empty()
        {
            conversation.id = Some(charter.run);
            conversation.wake().await?;
        }
        Ok(conversation)
    }

    /// The name that takes it up again.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its folder and settings.
    pub fn project(&self) -> &Project {
        &self.project
    }

    /// Its MCP servers, which all of its runs share.
    pub fn servers(&self) -> &Arc<Servers> {
        &self.servers
    }

    /// Its run, while that is live.
    pub fn run(&self) -> Option<&Run> {
        self.run.as_ref()
    }

    /// Whether a turn is under way. One ends with [`Event::Ended`].
    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// What has happened in it and has not been taken back.
    pub fn past(&self) -> Vec<Arc<Entry>> {
        self.run.iter().flat_map(|run| standing(run.commons().journal.read(&mut 0))).collect()
    }

    /// The start of another run with the same settings and pool, such as a swarm.
    pub fn beside(&self) -> Launch {
        let pool = self.run.as_ref().map(|run| run.commons().pool.clone());
        Launch { pool, session: None, ..self.launch() }
    }

    /// Begins a turn, or steers the one that is under way.
    pub async fn say(&mut self, text: &str, images: Vec<Image>) -> Result<()> {
        ensure!(!text.trim().is_empty(), "there is nothing to say");
        let commons = if self.id.is_some() { Some(self.wake().await?) } else { None };
        let plans = self.choices.mode == Mode::Plan;
        let news = (self.told_to_plan() == Some(!plans)).then_some(PLAN_MODE[usize::from(plans)]);
        let asides: Vec<&str> = self.asides.iter().map(String::as_str).chain(news).collect();
        let text = format!("{}{}{}", text.trim(), if asides.is_empty() { "" } else { ASIDES }, asides.join("\n\n"));
        if let Some(commons) = commons {
            let text = commons.masker.mask(&text).into();
            commons.journal.record(Event::Said { agent: AGENT.into(), text, images }).await;
        } else {
            let run = Launch { images, ..self.launch() }.start(Shape::Solo, &text).await?;
            run.send(Command::Choose(self.choices.clone()));
            (self.id, self.run) = (Some(run.commons().charter.run.clone()), Some(run));
        }
        (self.busy, self.asides) = (true, Vec::new());
        Ok(())
    }

    /// Adds `text` to the next request, such as the output of a command that the user ran.
    pub fn aside(&mut self, text: String) {
        self.asides.push(text);
    }

    /// The next event. Between turns there may be none for ever. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Arc<Entry> {
        if let Some(run) = &mut self.run
            && let Some(entry) = run.next().await
        {
            match &entry.event {
                // An interrupt that came just before the turn began is forgotten with the last turn.
                Event::Resumed if self.stopping => run.send(Command::Interrupt),
                Event::Resumed => self.busy = true,
                Event::Ended(summary) => {
                    (self.busy, self.stopping) = (false, false);
                    self.run.take_if(|_| summary.verdict == Verdict::Aborted);
                }
                _ => {}
            }
            return entry;
        }
        self.run = None;
        std::future::pending().await
    }

    /// Gives its run an order.
    pub fn send(&self, command: Command) {
        self.run.iter().for_each(|run| run.send(command.clone()));
    }

    /// Tells the turn that is under way to stop.
    pub fn interrupt(&mut self) {
        if self.busy && !std::mem::replace(&mut self.stopping, true) {
            self.send(Command::Interrupt);
        }
    }

    /// Whether a turn has been told to stop, and has yet to.
    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    /// `text` without the secrets in it.
    pub fn mask(&self, text: &str) -> String {
        let own = || Masker::of(&self.project, Guard::of(&self.project).ok().as_ref());
        self.run.as_ref().map_or_else(|| self.masker.get_or_init(own), |run| &run.commons().masker).mask(text).into()
    }

    /// The settings that can change in it.
    pub fn choices(&self) -> &Choices {
        &self.choices
    }

    /// Changes them from the next step on.
    pub fn choose(&mut self, choices: Choices) {
        let config = &mut self.project.config;
        (config.mode, config.thinking) = (choices.mode, choices.thinking);
        config.model = choices.model.clone().or(config.model.take());
        self.send(Command::Choose(choices.clone()));
        self.choices = choices;
    }

    /// Switches a hook preset on or off from the next call on. `project().config.hooks` says which are on.
    pub fn switch_preset(&mut self, preset: Preset, on: bool) {
        self.project.config.hooks.switch(preset, on);
        self.run.iter().for_each(|run| run.commons().switch_preset(preset, on));
    }

    /// Begins a turn that only makes the conversation shorter.
    pub async fn compact(&mut self) -> Result<()> {
        let has_answer = self.past().iter().any(|entry| matches!(entry.event, Event::Replied { .. }));
        ensure!(has_answer, "there is nothing to compact yet");
        self.at_rest().await?.journal.record(Event::Shorten { agent: AGENT.into() }).await;
        self.busy = true;
        Ok(())
    }

    /// Names this point, for [`Self::rewind`].
    pub async fn mark(&mut self, name: &str) -> Result<()> {
        if self.id.is_none() {
            self.early_marks.push(name.into());
        } else {
            self.at_rest().await?.journal.record(Event::Marked { name: name.into() }).await;
        }
        Ok(())
    }

    /// The names of the points that it can go back to, oldest first.
    pub fn marks(&self) -> Vec<String> {
        let later = self.past().into_iter().filter_map(|entry| match &entry.event {
            Event::Marked { name } => Some(name.clone()),
            _ => None,
        });
        self.early_marks.iter().cloned().chain(later).collect()
    }

    /// Takes the files and the conversation back to the point called `mark`, or else by one turn.
    pub async fn rewind(&mut self, mark: Option<&str>) -> Result<Undone> {
        let is_early = |mark| self.early_marks.iter().any(|name| name == mark);
        let early = mark.is_some_and(is_early).then_some(0);
        if self.id.is_none() && early.is_some() {
            return Ok(Undone::default());
        }
        ensure!(self.id.is_some() || mark.is_some(), "there is nothing to undo");
        let (commons, past) = (self.at_rest().await?, self.past());
        let keep = match mark {
            Some(mark) => {
                let at = past.iter().rposition(|entry| matches!(&entry.event, Event::Marked { name } if name == mark));
                at.map(|at| at + 1).or(early).with_context(|| format!("there is no checkpoint `{mark}`"))?
            }
            None => start_of_last_turn(&past),
        };
        let later: Vec<Entry> = past[keep..].iter().map(|entry| (**entry).clone()).collect();
        let refused = self.choices.mode == Mode::Plan && history::changed_files(&later);
        ensure!(!refused, "plan mode changes nothing, so it cannot put files back; /plan switches it off");
        let before = blocking(|| commons.workspace.snapshot())?;
        let undone = blocking(|| history::take_back(&commons.workspace, &later, 0, false))?;
        // `foxden undo` reads the whole journal, so to it this is one more change.
        let span = Span { before, after: blocking(|| commons.workspace.snapshot())? };
        commons.journal.record(Event::Touched { agent: None, span }).await;
        commons.journal.record(Event::Rewound { keep }).await;
        if keep == 0 {
            (self.id, self.run) = (None, None);
        }
        Ok(undone)
    }

    /// The difference in the user's tree from before its first change to after its last.
    pub fn diff(&self) -> Result<String> {
        let past = self.past();
        let mut spans = past.iter().filter_map(|entry| match &entry.event {
            Event::Touched { span, .. } => Some(span),
            _ => None,
        });
        let Some(first) = spans.next() else { return Ok(String::new()) };
        self.diff_of(&Span { before: first.before.clone(), after: spans.next_back().unwrap_or(first).after.clone() })
    }

    /// The difference between two of its snapshots.
    pub fn diff_of(&self, Span { before, after }: &Span) -> Result<String> {
        let commons = self.run.as_ref().context("nothing has been said yet")?.commons();
        Ok(commons.masker.mask(&blocking(|| commons.workspace.diff(before, after))?).into())
    }

    /// Stops the turn that is under way, and waits until that is in the journal.
    pub async fn settle(&mut self) {
        self.interrupt();
        while self.busy {
            self.next().await;
        }
    }

    /// Begins afresh. The journal keeps what was said.
    pub async fn clear(&mut self) {
        self.settle().await;
        (self.id, self.run, self.asides, self.early_marks) = Default::default();
    }

    /// Whether the last that the model heard of plan mode is that it is on.
    fn told_to_plan(&self) -> Option<bool> {
        self.past().iter().rev().find_map(|entry| match &entry.event {
            Event::Said { text, .. } => PLAN_MODE.iter().position(|news| text.ends_with(news)).map(|at| at == 1),
            Event::Started(charter) => Some(charter.config.mode == Mode::Plan),
            _ => None,
        })
    }

    fn launch(&self) -> Launch {
        Launch {
            session: Some(self.name.clone()),
            servers: Some(self.servers.clone()),
            engine: self.engine.clone(),
            ..Launch::new(self.project.clone())
        }
    }

    async fn at_rest(&mut self) -> Result<Arc<Commons>> {
        ensure!(!self.busy, "the agent is at work; wait for it, or interrupt it");
        self.wake().await
    }

    /// The services of its run, which is started again if it is not live.
    async fn wake(&mut self) -> Result<Arc<Commons>> {
        if let Some(run) = &self.run {
            return Ok(run.commons().clone());
        }
        let id = self.id.as_deref().context("nothing has been said yet")?;
        let mut cut_off = !closing_of_turn(&Store::open(&self.project.state())?.entries(id, 0)?).is_empty();
        let mut run = self.launch().resume(id).await?;
        while cut_off {
            cut_off = run.next().await.is_some_and(|entry| !matches!(entry.event, Event::Ended(_)));
        }
        run.send(Command::Choose(self.choices.clone()));
        Ok(self.run.insert(run).commons().clone())
    }
}

/// The place of the first words of the last turn in which the user said something.
fn start_of_last_turn(past: &[Arc<Entry>]) -> usize {
    let is_said = |entry: &Arc<Entry>| matches!(entry.event, Event::Said { .. });
    let last_words = past.iter().rposition(is_said).unwrap_or(0);
    let rest = past[..last_words].iter().rposition(|entry| matches!(entry.event, Event::Ended(_)));
    rest.and_then(|rest| Some(rest + past[rest..].iter().position(is_said)?)).unwrap_or(0)
}
