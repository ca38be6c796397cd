//! An agent's state as a fold over the journal, and the step that it calls for. No I/O.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::watch::Watch;
use crate::config::{AgentSettings, Style};
use crate::protocol::{
    Assignment, Change, Charter, Duty, Effect, Entry, Event, Finish, Message, Outcome, Reply, Report, Rev, Seen, Span,
    Stop, ToolCall, own_words,
};
use crate::tools::{SAID_NO, WORKING_MEMORY};

/// Replies in a row with no call, after which a model that has never made one is taken to be unable to.
const IDLE_REPLIES: u32 = 3;
/// Replies in a row with nothing usable in them, after which the agent stops.
const USELESS_REPLIES: u32 = 4;
/// Samples in a row that fix nothing, after which a racer gives up. A lone agent gets twice as many.
const MISSES: u32 = 4;

const NOT_RUN: &str = "Not run: the user spoke first.";
const OLD_FAILURES: &str = " If it failed before and the user did not ask about it, leave it and say so.";

/// What an agent does next.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Say what the work is.
    Brief,
    /// Ask the model for its next move.
    Ask,
    /// Ask the model for code, in the rewrite style.
    Sample,
    /// Run one of its calls.
    Call(ToolCall),
    /// Say something to it.
    Tell(String),
    /// Take in what the user has said.
    Hear,
    /// Compact the conversation.
    Shorten,
    /// Run the checks.
    Verify,
    /// Take back the last sample.
    Revert,
    /// Give up on tools, if the rewrite style has something to work on; or else take the other step.
    Restyle(Box<Step>),
    /// Take up returned work again.
    Rework(String, Option<Span>),
    /// Hand in the accepted change.
    Submit,
    /// End the turn.
    Finish(Outcome),
    /// Nothing: the turn has ended.
    Rest,
}

/// All that an agent knows.
#[derive(Debug)]
pub struct State {
    pub assignment: Assignment,
    pub style: Style,
    pub messages: Vec<Message>,
    pub seen: Seen,
    pub watch: Watch,
    /// How many of the messages the server has counted, and their tokens.
    pub counted: Option<(usize, u64)>,
    /// The latest working memory.
    pub notes: String,
    /// Why its work was last returned.
    pub returned: String,
    /// What its change is measured from. In the user's tree, that is unknown until it changes something.
    pub base: Option<Rev>,
    /// What its last call did to the user's tree.
    pub touched: Option<Span>,
    /// The files that it has written with file tools.
    pub written: BTreeSet<String>,
    pub pending: VecDeque<ToolCall>,
    /// The effect that the first pending call has begun.
    pub begun: Option<(Effect, Option<Rev>)>,
    /// The model's last prose.
    pub answer: String,
    /// The tree that it stands on, as last checked.
    pub checked: Option<(Option<Rev>, Report)>,
    /// Whether a model in this run has worked on a task with tools.
    pub tools_work: bool,
    /// Replies in a row without a call.
    pub idle: u32,
    pub samples: u32,
    /// The user's own words about the work at hand.
    pub request: String,
    /// Whether this is a conversation, which takes one request after another.
    pub chat: bool,
    /// Whether the user has turned down one of its calls since they last spoke.
    pub declined: bool,
    pub rejections: u32,
    /// What the user has said and the model has not heard.
    inbox: Vec<Message>,
    /// Whether a conversation's turn has ended, so that the user's next words begin another.
    between_turns: bool,
    useless: u32,
    misses: u32,
    writers: Vec<String>,
    settings: AgentSettings,
    clock: Option<i64>,
    /// What follows the pending calls.
    then: Step,
}

impl State {
    pub fn new(assignment: Assignment, settings: AgentSettings, charter: &Charter) -> Self {
        let chat = charter.session.is_some();
        let request = own_words(&charter.goal);
        Self {
            style: if chat && !wants_change(request) { Style::Tools } else { assignment.style },
            request: request.into(),
            declined: false,
            chat,
            inbox: Vec::new(),
            between_turns: false,
            base: assignment.start.clone(),
            assignment,
            settings,
            messages: Vec::new(),
            seen: Seen::new(),
            watch: Watch::default(),
            counted: None,
            notes: String::new(),
            returned: String::new(),
            touched: None,
            written: BTreeSet::new(),
            pending: VecDeque::new(),
            begun: None,
            answer: String::new(),
            checked: None,
            tools_work: false,
            idle: 0,
            samples: 0,
            useless: 0,
            rejections: 0,
            misses: 0,
            writers: Vec::new(),
            clock: None,
            then: Step::Brief,
        }
    }

    pub fn next(&self) -> Step {
        let may_hear = match self.then {
            Step::Brief | Step::Shorten => false,
            _ if self.between_turns => true,
            Step::Ask | Step::Sample => true,
            Step::Verify | Step::Submit => self.style == Style::Tools,
            _ => false,
        };
        if may_hear && !self.inbox.is_empty() && self.begun.is_none() {
            return Step::Hear;
        }
        if let Some(call) = self.pending.front() {
            return Step::Call(call.clone());
        }
        match (&self.then, self.watch.concern(&self.settings)) {
            (Step::Ask | Step::Sample, Err(stop)) => stopped(stop),
            (Step::Ask, Ok(Some(warning))) => Step::Tell(warning.into()),
            (step, _) => step.clone(),
        }
    }

    pub fn last_reply(&self) -> Option<&Reply> {
        self.messages.iter().rev().find_map(|message| match message {
            Message::Assistant(reply) => Some(reply),
            _ => None,
        })
    }

    pub fn apply(&mut self, Entry { at, event }: &Entry) {
        match event {
            Event::Resumed => self.clock = None,
            Event::Ended(_) if self.chat => self.between_turns = true,
            Event::Assigned(other) if matches!(other.duty, Duty::Write { .. }) => {
                self.writers.push(other.agent.clone())
            }
            Event::Replied { agent, reply } => {
                self.tools_work |= !reply.calls.is_empty() && self.writers.contains(agent)
            }
            _ => {}
        }
        if event.agent() == Some(&self.assignment.agent) {
            let since = self.clock.replace(*at).filter(|_| self.then != Step::Rest).unwrap_or(*at);
            self.watch.worked += Duration::from_millis((at - since).try_into().unwrap_or(0));
            self.apply_own(event);
        }
    }

    fn apply_own(&mut self, event: &Event) {
        match event {
            Event::Told { text, seen, .. } => {
                self.watch.told(text);
                self.seen.extend(seen.clone());
                self.messages.push(Message::user(text));
                self.then = self.carry_on();
            }
            Event::Said { text, images, .. } => {
                self.inbox.push(Message::User { text: text.clone(), images: images.clone() })
            }
            Event::Heard { .. } => self.heard(),
            Event::Shorten { .. } if self.then != Step::Brief => {
                self.drop_calls();
                self.then = Step::Shorten;
            }
            Event::Paused { .. } => self.clock = None,
            Event::Replied { reply, .. } => self.replied(reply),
            Event::Sampled { reply, edit, .. } => {
                self.watch.replied(reply.usage);
                self.samples += 1;
                self.pending.extend(edit.clone());
                self.then = if edit.is_ok() { Step::Verify } else { self.missed() };
            }
            Event::Calling { effect, before, .. } => {
                if let Effect::Write(files) = effect {
                    self.written.extend(files.keys().cloned());
                }
                self.begun = Some((effect.clone(), before.clone()));
            }
            Event::Touched { span, .. } => {
                self.base.get_or_insert_with(|| span.before.clone());
                self.touched = Some(span.clone());
                // If the call is taken up again, whatever has changed since is not its doing.
                self.begun.iter_mut().for_each(|(_, before)| *before = None);
            }
            Event::Called { tool, result, .. } => {
                let Some(call) = self.pending.pop_front() else { return };
                self.begun = None;
                let declined = result.failed && result.text.contains(SAID_NO);
                self.declined |= declined;
                if self.style == Style::Rewrite && self.chat && declined {
                    return self.then = stopped(Stop::Stalled("you turned the rewrite down".into()));
                }
                if self.style == Style::Rewrite {
                    self.then = if result.failed { self.missed() } else { Step::Verify };
                    return;
                }
                self.watch.called(&call, result);
                self.seen.extend(result.seen.clone());
                self.messages.push(Message::Tool { id: call.id, text: result.text.clone() });
                if tool == WORKING_MEMORY && !result.failed {
                    self.notes.clone_from(&result.text);
                }
                if let Some(outcome) = result.outcome.as_ref().filter(|_| !matches!(self.then, Step::Finish(_))) {
                    self.then = Step::Finish(outcome.clone());
                }
            }
            Event::Checked { rev, report, objection, .. } => self.checked(rev, report, objection.as_deref()),
            Event::Reverted { .. } => self.then = self.missed(),
            Event::Compacted { messages, .. } => {
                (self.messages, self.counted) = (messages.clone(), None);
                if self.then == Step::Shorten {
                    self.then = Step::Finish(Outcome::Change(Change::default()));
                }
            }
            Event::Restyled { style, .. } => {
                self.style = *style;
                self.then = self.carry_on();
            }
            Event::Finished { .. } => self.then = Step::Rest,
            Event::Returned { reason, rebase, .. } => {
                self.base = rebase.as_ref().map(|span| span.before.clone()).or(self.base.take());
                (self.rejections, self.misses, self.idle, self.checked) = (0, 0, 0, None);
                self.returned.clone_from(reason);
                self.then = Step::Rework(reason.clone(), rebase.clone());
            }
            _ => {}
        }
    }

    fn heard(&mut self) {
        self.drop_calls();
        let said = self.inbox.iter().filter_map(|message| match message {
            Message::User { text, .. } => Some(own_words(text)),
            _ => None,
        });
        let said = said.collect::<Vec<_>>().join("\n");
        self.messages.append(&mut self.inbox);
        self.declined = false;
        if std::mem::take(&mut self.between_turns) {
            self.style = if wants_change(&said) { self.assignment.style } else { Style::Tools };
            (self.watch, self.base, self.touched, self.checked, self.written) = Default::default();
            (self.idle, self.useless, self.rejections, self.misses) = Default::default();
            (self.request, self.assignment.task.goal) = (said.clone(), said);
        } else {
            for goal in [&mut self.request, &mut self.assignment.task.goal] {
                *goal += &format!("\n{said}");
            }
        }
        self.then = self.carry_on();
    }

    /// Answers the calls that have not run, so that the conversation stays valid without them.
    fn drop_calls(&mut self) {
        let calls = self.pending.drain(..).filter(|_| self.style == Style::Tools);
        self.messages.extend(calls.map(|call| Message::Tool { id: call.id, text: NOT_RUN.into() }));
        self.begun = None;
    }

    fn carry_on(&self) -> Step {
        match self.style {
            Style::Tools => Step::Ask,
            Style::Rewrite if self.checked.is_none() => Step::Verify,
            Style::Rewrite => Step::Sample,
        }
    }

    fn replied(&mut self, reply: &Reply) {
        // Calls are honoured in either style, and a model that makes them has shown which one it can manage.
        self.style = Style::Tools;
        self.watch.replied(reply.usage);
        self.messages.push(Message::Assistant(reply.clone()));
        self.counted =
            (reply.usage.prompt > 0).then(|| (self.messages.len(), reply.usage.prompt + reply.usage.completion));
        self.pending = reply.calls.iter().cloned().collect();
        self.answer = reply.text.trim().into();
        self.idle = if reply.calls.is_empty() { self.idle + 1 } else { 0 };
        let fault = self.fault_in(reply);
        self.useless = if fault.is_some() && reply.calls.is_empty() { self.useless + 1 } else { 0 };
        let patience = if matches!(self.assignment.duty, Duty::Write { .. }) { USELESS_REPLIES } else { IDLE_REPLIES };
        self.then = match fault {
            None if reply.calls.is_empty() => Step::Verify,
            None => Step::Ask,
            Some(fault) if self.useless >= patience => {
                stopped(Stop::Stalled(format!("{patience} replies in a row were of no use, even after: {fault}")))
            }
            Some(fault) => self.unless_hopeless(Step::Tell(fault)),
        };
    }

    /// What the model must be told because its reply is neither a move nor a claim to be done.
    fn fault_in(&self, reply: &Reply) -> Option<String> {
        let fault = match (&reply.broken_call, reply.finish, &self.assignment.duty) {
            (Some(broken), ..) => broken,
            (_, Finish::Repeating, _) => {
                "Your reply kept repeating itself and was cut off. Be brief, and take one step."
            }
            _ if !reply.calls.is_empty() => return None,
            (_, Finish::Length, _) => "Your reply was cut off at the length limit. Be brief, and take smaller steps.",
            (.., Duty::Plan { .. }) => "Call plan_submit now.",
            (.., Duty::Judge { .. }) => "Call vote now.",
            _ if self.answer.is_empty() => {
                "Your reply was empty. Call a tool, or say what you did if the task is done."
            }
            _ => return None,
        };
        Some(fault.into())
    }

    fn checked(&mut self, rev: &Option<Rev>, report: &Report, objection: Option<&str>) {
        let gained = |(_, best): &(_, Report)| report.regressions(best).is_empty() && report.fixed(best) > 0;
        self.then = match (objection, self.style) {
            (None, _) => Step::Submit,
            (Some(_), Style::Rewrite) if !self.checked.as_ref().is_none_or(gained) => return self.then = Step::Revert,
            (Some(_), Style::Rewrite) => Step::Sample,
            (Some(objection), Style::Tools) => {
                self.rejections += 1;
                self.unless_hopeless(if self.rejections > self.settings.max_fixes {
                    stopped(Stop::Rejected(objection.into()))
                } else {
                    let old = if self.chat { OLD_FAILURES } else { "" };
                    Step::Tell(format!("Not done yet:\n{objection}\n\nFind the cause, fix it, then answer again.{old}"))
                })
            }
        };
        (self.misses, self.checked) = (0, Some((rev.clone(), report.clone())));
    }

    fn missed(&mut self) -> Step {
        self.misses += 1;
        let allowed = if self.assignment.start.is_some() { MISSES } else { 2 * MISSES };
        if self.misses < allowed {
            return Step::Sample;
        }
        let failures = self.checked.as_ref().map(|(_, report)| report.explain()).unwrap_or_default();
        stopped(Stop::Rejected(format!("None of {allowed} rewrites in a row helped. {failures}")))
    }

    fn unless_hopeless(&self, step: Step) -> Step {
        let writer = matches!(self.assignment.duty, Duty::Write { .. });
        let hopeless = writer && self.idle == IDLE_REPLIES && !self.tools_work && self.settings.style.is_none();
        if hopeless { Step::Restyle(Box::new(step)) } else { step }
    }
}

/// Whether the user's words ask for work rather than for an answer.
pub fn wants_change(text: &str) -> bool {
    let verbs = re!(
        r"(?im)(^|[.,;:!] |\b(please|now|and|then|you) )(fix|repair|implement|add|change|make|rewrite|rename|refactor|remove|delete|update|create|get)\b"
    );
    verbs.is_match(text)
}

fn stopped(stop: Stop) -> Step {
    Step::Finish(Outcome::Stopped(stop))
}
