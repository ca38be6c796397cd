//! Turns an agent's conversation into a request, and the server's answer into an event.

use anyhow::Result;

use super::drive::Agent;
use crate::llm::{self, Caller, ErrorKind, Request};
use crate::protocol::{Choices, Duty, Event, Finish, Halt, Message, Reply, Stop, Verdict};
use crate::tools::spec;

/// The bounds on the cap that a reply gets when the user sets none.
const DEFAULT_CAP: (u64, u64) = (1024, 16_384);
/// The least temperature for a second attempt, which must be able to differ from the first.
const RETRY_TEMPERATURE: f64 = 0.6;

impl Agent {
    /// One model step in the tools style, or the compaction that must come first.
    pub(super) async fn ask(&mut self) -> Result<Event> {
        let info = self.crew.commons.pool.info().await;
        let mut request = self.conversation();
        let tokens = request.prompt_tokens.unwrap_or_default();
        if tokens > info.window / 5 * 4
            && let Some(compacted) = self.compact(tokens.min(info.window) / 2).await
        {
            return Ok(compacted);
        }
        // A local model may ramble to the end of its window, so only one that was cut off at work goes uncapped.
        let needs_more = self.state.last_reply().is_some_and(|reply| {
            reply.finish == Finish::Length && (reply.broken_call.is_some() || !reply.reasoning.is_empty())
        });
        if !info.hosted && !needs_more {
            request.max_tokens.get_or_insert((info.window / 4).clamp(DEFAULT_CAP.0, DEFAULT_CAP.1));
        }
        request.must_call = match self.state.assignment.duty {
            Duty::Plan { .. } if self.state.idle > 0 => spec("plan_submit"),
            Duty::Judge { .. } if self.state.idle > 0 || !info.native_tools => spec("vote"),
            _ => None,
        };
        let error = match self.send(request).await {
            Ok(reply) => return Ok(Event::Replied { agent: self.id(), reply }),
            Err(error) => error,
        };
        if let ErrorKind::Overflow { window } = error.kind
            && let Some(compacted) = self.compact(window.unwrap_or(tokens).min(tokens) / 2).await
        {
            return Ok(compacted);
        }
        self.give_up(error)
    }

    /// The whole conversation as a request.
    pub(super) fn conversation(&self) -> Request {
        let (crew, state) = (&self.crew, &self.state);
        let mut request = Request {
            system: crew.system.clone(),
            tools: crew.tools.clone(),
            hidden_tools: crew.unlisted.clone(),
            messages: state.messages.clone(),
            ..self.blank_request()
        };
        if let Some(Message::User { images, .. }) = request.messages.first_mut() {
            images.clone_from(&crew.commons.charter.images);
        }
        let news = |(count, tokens): (usize, u64)| {
            tokens + Request { messages: state.messages[count..].to_vec(), ..Request::default() }.estimate()
        };
        // A count far below the estimate comes from a server that cut the prompt short, or that does not count.
        let estimate = request.estimate();
        request.prompt_tokens = state.counted.map(news).filter(|tokens| *tokens > estimate / 4).or(Some(estimate));
        request
    }

    /// A request with this agent's model, sampling and headers.
    pub(super) fn blank_request(&self) -> Request {
        let (config, assignment) = (self.crew.commons.config(), &self.state.assignment);
        let floor = if matches!(assignment.duty, Duty::Write { attempt: 1.. }) { RETRY_TEMPERATURE } else { 0.0 };
        let Choices { model, thinking, .. } = self.crew.commons.choices.borrow().clone();
        Request {
            model: model.or_else(|| self.role.model.clone()),
            temperature: config.temperature.map(|temperature| temperature.max(floor)),
            max_tokens: config.max_tokens,
            thinking,
            caller: Some(Caller { role: assignment.role.clone(), task: assignment.task.id.clone(), id: self.id() }),
            ..Request::default()
        }
    }

    /// Sends `request` through the pool, showing the reply as it comes.
    pub(super) async fn send(&mut self, mut request: Request) -> Result<Reply, llm::Error> {
        let (journal, agent) = (self.crew.commons.journal.clone(), self.id());
        let show = &mut |delta| journal.show(Event::Streamed { agent: agent.clone(), delta });
        let reply = self.lease.ask(&mut request, show).await?;
        if request.looks_truncated(&reply) {
            let text = "the server counted far fewer tokens than were sent, so it may be cutting the prompt short; \
                set `context_length` to its real window";
            journal.show(Event::Note { text: text.into() });
        }
        Ok(reply)
    }

    /// Ends the turn over a request that cannot work, or halts the run if no other agent's would work either.
    pub(super) fn give_up(&self, error: llm::Error) -> Result<Event> {
        let guidance = self.crew.commons.charter.guidance.len();
        match error.kind {
            ErrorKind::Overflow { .. } if guidance > 2_000 => {
                Ok(self
                    .stop(Stop::Model(format!("{} AGENTS.md adds {guidance} bytes to every prompt.", error.message))))
            }
            ErrorKind::Overflow { .. } | ErrorKind::TooLarge | ErrorKind::Fatal => {
                Ok(self.stop(Stop::Model(error.message)))
            }
            _ => Err(Halt { verdict: Verdict::Unreachable, reason: error.message }.into()),
        }
    }
}
