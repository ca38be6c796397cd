//! A run as the views know it: a fold over its events, whether they are live, watched or replayed.

use std::collections::VecDeque;

use serde::Serialize;

use crate::config::AgentSettings;
use crate::pool::Load;
use crate::protocol::{Delta, Duty, Entry, Event, Outcome, Rating, Reply, Rev, Summary, Task, Usage, clip};
use crate::ui::narrator::speaker;
use crate::ui::{Narrator, Output, Tone};

/// The milliseconds over which throughput is averaged.
const RECENT: i64 = 10_000;
/// The bytes of a prompt or a result that a transcript keeps, unless it is verbose.
const EXCERPT: usize = 2_000;

/// How an agent or a task is getting on, in the order in which they are listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Working,
    #[default]
    Waiting,
    Paused,
    /// Its change is with the judges or the merge queue.
    Submitted,
    Failed,
    Done,
}

#[derive(Debug, Default, Serialize)]
pub struct Agent {
    pub id: String,
    pub role: String,
    pub task: String,
    /// The worker that it is on, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    pub state: State,
    /// What it does, or why it waits.
    pub doing: String,
    pub restarts: u32,
    pub steps: u64,
    /// The tokens that count against its budget.
    pub spent: u64,
    /// The tokens in its conversation.
    pub context: u64,
    /// Whether the pool is holding its request back.
    #[serde(skip)]
    pub queued: bool,
    #[serde(skip)]
    pub transcript: Vec<Remark>,
    /// The reply that is streaming.
    #[serde(skip)]
    pub draft: String,
    /// Where its diff starts, and where it ends unless that is its worktree as it is now.
    #[serde(skip)]
    pub change: (Option<Rev>, Option<Rev>),
    #[serde(skip)]
    streamed: u64,
}

/// A task, and how far it has come.
#[derive(Debug, Serialize)]
pub struct Job {
    #[serde(flatten)]
    pub task: Task,
    pub state: State,
    /// The length of the longest chain of tasks before it.
    #[serde(skip)]
    pub depth: usize,
}

/// One item of a log.
#[derive(Clone, Debug, Serialize)]
pub struct Remark {
    /// Milliseconds into the run.
    pub after: i64,
    pub who: String,
    pub text: String,
    #[serde(skip)]
    pub tone: Option<Tone>,
}

#[derive(Default, Serialize)]
pub struct Scene {
    pub run: String,
    pub goal: String,
    pub model: String,
    pub window: u64,
    pub summary: Option<Summary>,
    pub usage: Usage,
    pub restarts: u32,
    pub limits: AgentSettings,
    pub agents: Vec<Agent>,
    pub tasks: Vec<Job>,
    pub consensus: Vec<Remark>,
    pub timeline: Vec<Remark>,
    /// Milliseconds since 1970.
    pub began: i64,
    pub now: i64,
    /// What holds the whole run up before it has agents.
    #[serde(skip)]
    pub prelude: String,
    #[serde(skip)]
    pub backends: Vec<Load>,
    /// When tokens were lately written, and how many.
    #[serde(skip)]
    written: VecDeque<(i64, u64)>,
    #[serde(skip)]
    narrator: Option<Narrator>,
}

impl Agent {
    /// Whether it can be steered, paused and killed.
    pub fn is_live(&self) -> bool {
        self.state <= State::Paused
    }

    fn turn(&mut self, state: State, doing: impl Into<String>) {
        (self.state, self.doing) = (state, doing.into());
    }

    /// Follows one of its own events, and gives the tokens that it shows to have been written.
    fn follow(&mut self, event: &Event) -> u64 {
        let (state, doing) = match event {
            Event::Paused { paused: true, .. } if self.is_live() => (State::Paused, "paused by you".into()),
            Event::Paused { .. } if self.is_live() => (State::Waiting, MODEL.into()),
            Event::Streamed { delta: Delta::Prefill { done, total }, .. } => {
                (State::Working, format!("reads its prompt, {}%", done * 100 / total.max(&1)))
            }
            Event::Streamed { delta: Delta::Reasoning(_), .. } => (State::Working, "thinks".into()),
            Event::Streamed { .. } => (State::Working, "writes".into()),
            Event::Replied { reply: Reply { calls, .. }, .. } => match calls.first() {
                Some(call) => (State::Working, format!("calls {}", call.name)),
                None => (State::Waiting, CHECKS.into()),
            },
            Event::Sampled { .. } => (State::Waiting, CHECKS.into()),
            Event::Offered { .. } => (State::Waiting, "waits for a worker".into()),
            Event::Finished { outcome, .. } => match outcome {
                Outcome::Plan(_) => (State::Done, "has planned".into()),
                Outcome::Vote(vote) => (State::Done, if vote.approve { "voted yes" } else { "voted no" }.into()),
                Outcome::Change(_) => (State::Submitted, "waits for votes".into()),
                Outcome::Stopped(stop) => (State::Failed, stop.to_string()),
            },
            Event::Calling { .. } | Event::Touched { .. } | Event::Said { .. } | Event::Paused { .. } => {
                (self.state, self.doing.clone())
            }
            _ => (State::Waiting, MODEL.into()),
        };
        // What was under way when it was paused may still arrive.
        if self.state != State::Paused || matches!(event, Event::Paused { .. } | Event::Finished { .. }) {
            self.turn(state, doing);
        }
        match event {
            Event::Streamed { delta: Delta::Text(text) | Delta::Reasoning(text), .. } => {
                self.draft += text;
                self.streamed += 1;
                return 1;
            }
            // Calls do not stream, so their tokens count only now.
            Event::Replied { reply, .. } | Event::Sampled { reply, .. } => {
                let Usage { prompt, cached, completion } = reply.usage;
                (self.steps, self.context, self.draft) = (self.steps + 1, prompt + completion, String::new());
                self.spent += prompt.saturating_sub(cached.unwrap_or(0)) + completion;
                return completion.saturating_sub(std::mem::take(&mut self.streamed));
            }
            Event::Paused { .. } => self.draft.clear(),
            Event::Offered { .. } => (self.worker, self.draft) = (None, String::new()),
            Event::Placed { worker, .. } => (self.worker, self.draft) = (Some(worker.clone()), String::new()),
            Event::Finished { outcome: Outcome::Change(change), .. } if self.worker.is_some() => {
                self.change.1 = change.span.as_ref().map(|span| span.after.clone());
            }
            Event::Returned { rebase: Some(span), .. } => self.change.0 = Some(span.before.clone()),
            Event::Touched { span, .. } => {
                self.change = (self.change.0.take().or(Some(span.before.clone())), Some(span.after.clone()));
            }
            _ => {}
        }
        0
    }
}

/// What an agent says from when it needs a reply until that begins.
pub const MODEL: &str = "waits for the model";
const SEARCH: &str = "looks for the model";
const CHECKS: &str = "waits for the checks";

impl Scene {
    /// Folds in one event. That of a new run starts afresh.
    pub fn apply(&mut self, Entry { at, event }: &Entry, output: Output) {
        if let Event::Started(charter) = event {
            let (run, goal, limits) = (charter.run.clone(), charter.goal.clone(), charter.config.agent.clone());
            *self = Self { run, goal, limits, began: *at, prelude: SEARCH.into(), ..Self::default() };
        }
        self.now = *at;
        self.advance(event);
        if let Some(agent) = self.agents.iter_mut().rfind(|agent| event.agent() == Some(&agent.id)) {
            self.written.push_back((*at, agent.follow(event)));
            while self.written.pop_front_if(|(then, _)| *then < at - RECENT).is_some() {}
        }
        if !matches!(event, Event::Streamed { .. }) {
            self.log(event, output);
        }
    }

    /// Tokens written a second: lately, or over the whole run once that has ended.
    pub fn rate(&self) -> f64 {
        let recent = self.written.iter().filter(|(at, _)| *at > self.now - RECENT).map(|(_, tokens)| tokens).sum();
        let (tokens, most) = if self.summary.is_some() { (self.usage.completion, i64::MAX) } else { (recent, RECENT) };
        tokens as f64 * 1000.0 / (self.now - self.began).clamp(1000, most) as f64
    }

    /// The agents, with those at work first.
    pub fn roll(&self) -> Vec<&Agent> {
        let mut agents: Vec<&Agent> = self.agents.iter().collect();
        agents.sort_by_key(|agent| agent.state.max(State::Paused));
        agents
    }

    /// Stops all that is under way, for the reason given.
    pub fn stop(&mut self, why: &str) {
        self.turn_all((State::Paused, why), [State::Working, State::Paused]);
        self.prelude.clear();
    }

    /// Turns the agents that are live, and moves the tasks that are in one state to another.
    fn turn_all(&mut self, (state, doing): (State, &str), [from, to]: [State; 2]) {
        self.agents.iter_mut().filter(|agent| agent.is_live()).for_each(|agent| agent.turn(state, doing));
        self.tasks.iter_mut().filter(|job| job.state == from).for_each(|job| job.state = to);
    }

    fn advance(&mut self, event: &Event) {
        match event {
            Event::Connected { model, window, .. } => {
                (self.model, self.window, self.prelude) = (model.clone(), *window, "runs the checks once".into());
            }
            Event::Downloading { name, done, total } => {
                self.prelude = format!("downloads {name}, {} of {} MB", done >> 20, total >> 20);
            }
            Event::Planned { tasks } => {
                self.tasks.retain(|job| job.state > State::Waiting && tasks.iter().all(|new| new.id != job.task.id));
                for task in tasks {
                    let before = self.tasks.iter().filter(|job| task.depends_on.contains(&job.task.id));
                    let depth = before.map(|job| job.depth + 1).max().unwrap_or(0);
                    self.tasks.push(Job { task: task.clone(), state: State::Waiting, depth });
                }
            }
            Event::Assigned(work) => {
                let change = match &work.duty {
                    Duty::Judge { base } => (Some(base.clone()), work.start.clone()),
                    _ => (work.start.clone(), None),
                };
                let (id, role, task) = (work.agent.clone(), work.role.clone(), work.task.id.clone());
                self.agents.push(Agent { id, role, task, change, ..Agent::default() });
                if matches!(work.duty, Duty::Write { .. }) {
                    self.reach(&work.task.id, State::Working, |_| None);
                }
            }
            Event::Replied { reply, .. } | Event::Sampled { reply, .. } => self.usage += reply.usage,
            Event::Finished { agent, outcome: Outcome::Change(_) } => {
                let lost = (State::Done, "lost the race");
                self.reach(&self.task_of(agent), State::Submitted, |other| other.is_live().then_some(lost));
            }
            Event::Returned { agent, .. } => self.reach(&self.task_of(agent), State::Working, |_| None),
            Event::Approved { task, .. } => self.settle(task, State::Submitted, "waits for the merge queue"),
            Event::Landed { landings, .. } => {
                landings.iter().for_each(|(task, _)| self.settle(task, State::Done, "landed"))
            }
            Event::Failed { task, .. } => self.settle(task, State::Failed, "its task failed"),
            Event::Asked { question, .. } => {
                let asker = self.agents.iter_mut().filter(|agent| agent.id == question.agent);
                asker.for_each(|agent| agent.turn(State::Waiting, "waits for your answer"));
            }
            Event::Restarted { actor, .. } => {
                self.restarts += 1;
                for agent in self.agents.iter_mut().filter(|agent| agent.id == *actor) {
                    (agent.restarts, agent.draft) = (agent.restarts + 1, String::new());
                    agent.turn(State::Waiting, "was restarted");
                }
            }
            Event::Resumed => {
                (self.summary, self.prelude) = (None, SEARCH.into());
                self.turn_all((State::Waiting, MODEL), [State::Paused, State::Working]);
            }
            Event::Ended(summary) => {
                self.summary = Some(summary.clone());
                self.stop("stopped with the run");
                // A lone agent's work is in place already, so it never lands.
                let alone = self.tasks.first().filter(|job| job.state == State::Submitted && summary.tasks.is_empty());
                alone.map(|job| job.task.id.clone()).inspect(|task| self.settle(task, State::Done, "done"));
            }
            _ => {}
        }
    }

    fn task_of(&self, id: &str) -> String {
        self.agents.iter().find(|agent| agent.id == id).map(|agent| agent.task.clone()).unwrap_or_default()
    }

    /// Moves a task on, and with it those of its agents that have not ended.
    fn settle(&mut self, task: &str, state: State, doing: &'static str) {
        self.reach(task, state, |agent| (agent.state <= State::Submitted).then_some((state, doing)));
    }

    fn reach(&mut self, task: &str, state: State, fate: impl Fn(&Agent) -> Option<(State, &'static str)>) {
        self.tasks.iter_mut().filter(|job| job.task.id == task).for_each(|job| job.state = state);
        for agent in self.agents.iter_mut().filter(|agent| agent.task == task) {
            fate(agent).into_iter().for_each(|(state, doing)| agent.turn(state, doing));
        }
    }

    /// Adds `event` to the timeline, to the consensus log and to its agent's transcript, wherever it belongs.
    fn log(&mut self, event: &Event, output: Output) {
        let after = self.now - self.began;
        let remark = |who: &str, tone, text: String| Remark { after, who: who.into(), text, tone };
        let told = self.narrator.get_or_insert_with(|| Narrator::new(output)).words(event);
        let told = told.map(|(status, text)| remark(speaker(event), status.map(Tone::from), text));
        let told = match event {
            Event::Said { agent, text, .. } => Some(remark("you", Some(Tone::Accent), format!("to {agent}: {text}"))),
            Event::Paused { agent, paused } => {
                Some(remark("you", Some(Tone::Accent), format!("{} {agent}", if *paused { "pause" } else { "resume" })))
            }
            Event::Ended(Summary { verdict, reason, answer, .. }) => {
                let text = format!("{}: {reason}\n{answer}", verdict.label());
                Some(remark("foxden", Some(Rating::from(*verdict).into()), text))
            }
            _ => told,
        };
        self.timeline.extend(told.clone());

        self.consensus.extend(match event {
            Event::Finished { agent, outcome: Outcome::Vote(vote) } => {
                let (tone, word) = if vote.approve { (Tone::Good, "yes") } else { (Tone::Wary, "no") };
                Some(remark(&self.task_of(agent), Some(tone), format!("{word}, {agent}: {}", vote.reason)))
            }
            Event::Approved { task, reviewed } => {
                Some(remark(task, None, if *reviewed { "approved" } else { "goes on, not reviewed" }.into()))
            }
            Event::Returned { agent, reason, .. } => {
                Some(remark(&self.task_of(agent), Some(Tone::Wary), format!("sent back: {reason}")))
            }
            Event::Failed { task, reason } => Some(remark(task, Some(Tone::Bad), format!("failed: {reason}"))),
            _ => None,
        });

        let excerpt = |text: &str| clip(text, if output.verbose { usize::MAX } else { EXCERPT });
        let owner = if let Event::Restarted { actor, .. } = event { Some(&**actor) } else { event.agent() };
        let Some(Agent { transcript, .. }) = self.agents.iter_mut().rfind(|agent| owner == Some(&agent.id)) else {
            return;
        };
        match event {
            Event::Told { text, .. }
            | Event::Checked { objection: Some(text), .. }
            | Event::Returned { reason: text, .. } => {
                transcript.push(remark("foxden", Some(Tone::Muted), excerpt(text)));
            }
            Event::Replied { reply, .. } | Event::Sampled { reply, .. } => {
                transcript
                    .extend(reply.reasoning.iter().map(|it| remark("thinks", Some(Tone::Muted), excerpt(&it.text))));
                transcript.extend((!reply.text.is_empty()).then(|| remark("says", None, reply.text.clone())));
                for call in &reply.calls {
                    let value =
                        |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
                    let arguments: String =
                        call.arguments.iter().map(|(name, it)| format!("\n{name}: {}", value(it))).collect();
                    transcript.push(remark("calls", Some(Tone::Code), excerpt(&format!("{}{arguments}", call.name))));
                }
            }
            Event::Called { result, .. } => {
                let tone = if result.failed { Tone::Wary } else { Tone::Muted };
                transcript.push(remark("gets", Some(tone), excerpt(&result.text)));
            }
            _ => transcript.extend(told),
        }
    }
}
