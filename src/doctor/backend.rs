//! Measures the model server in a few small requests, sent through a pool as a run's are.

use std::time::Instant;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;

use super::flags::{Fault, WINDOW, remedy};
use super::{Finding, Status};
use crate::config::{Mode, Project, Thinking};
use crate::llm::{self, ErrorKind, Request};
use crate::pool::{Lease, Pool};
use crate::protocol::{Event, Halt, Message, Reply, ToolCall, Verdict};
use crate::tools::{Listing, listed};

/// The most requests that are sent at once.
const STREAMS: usize = 4;

/// Measures the backend that a run in `project` would use, passing each finding to `show` as it is made.
pub async fn backend(mut project: Project, show: &mut dyn FnMut(Finding) -> Result<()>) -> Result<()> {
    // A daemon would wait for ever for a server that is down.
    project.config.mode = Mode::Plan;
    let (agents, scratch) = (project.config.swarm.agents, tempfile::tempdir()?);
    let (pool, mut events) = Pool::alone(project, scratch.path()).await?;

    let unreachable = |reason| Halt { verdict: Verdict::Unreachable, reason };
    let halted = async {
        while let Some(entry) = events.recv().await {
            match &entry.event {
                Event::Halted { reason, .. } | Event::Restarted { reason, .. } => return reason.clone(),
                Event::Downloading { .. } => break,
                _ => {}
            }
        }
        "no model server is running, and foxden's own has no model yet; `foxden engine --pull` fetches one".into()
    };
    let mut exam = Exam { pool, agents, show };
    tokio::select! {
        reason = halted => bail!(unreachable(reason)),
        done = exam.run() => done.map_err(|error| match error.downcast::<llm::Error>() {
            Ok(error) => unreachable(error.message).into(),
            Err(error) => error,
        }),
    }
}

struct Exam<'a> {
    pool: Pool,
    agents: usize,
    show: &'a mut dyn FnMut(Finding) -> Result<()>,
}

impl Exam<'_> {
    async fn run(&mut self) -> Result<()> {
        let info = self.pool.info().await;
        self.note("server", None, format!("{} on {} at {}", info.model, info.server, info.url), None).await?;
        let fault = (info.window < WINDOW / 2).then_some(Fault::Window);
        self.note("window", Some(info.window as f64), format!("{} tokens", info.window), fault).await?;
        let crowded = info.slots > Some(1) && info.cache_tokens.is_some_and(|tokens| tokens <= info.window);
        let detail = match info.slots {
            Some(slots) if crowded => format!("{slots}, which share one window"),
            Some(slots) => slots.to_string(),
            None => "not reported".into(),
        };
        let fault = (crowded || info.slots.is_some_and(|slots| slots < self.agents)).then_some(Fault::Slots);
        self.note("slots", info.slots.map(|slots| slots as f64), detail, fault).await?;
        self.decoding(info.slots.unwrap_or(STREAMS).min(STREAMS)).await?;
        self.conversing().await
    }

    async fn decoding(&mut self, streams: usize) -> Result<()> {
        let story = Request { messages: vec![Message::user("Tell a long story.")], ..Request::default() };
        let speed = async |pool: &Pool, streams: usize, cap| {
            let started = Instant::now();
            let one = |_| async { timed(&mut pool.lease(0), &story, cap).await };
            let replies = try_join_all((0..streams).map(one)).await?;
            let tokens: u64 = replies.iter().map(|(reply, _)| reply.usage.completion).sum();
            anyhow::Ok(tokens as f64 / started.elapsed().as_secs_f64())
        };
        // This loads the model and caches the prompt, so that only decoding is timed.
        speed(&self.pool, streams, 1).await?;
        let alone = speed(&self.pool, 1, 32).await?;
        self.note("decode", Some(alone), format!("{alone:.1} tokens a second"), None).await?;
        if streams < 2 {
            return self.note("concurrency", None, "not measured, with one slot".into(), None).await;
        }
        let gain = speed(&self.pool, streams, 32).await? / alone.max(f64::EPSILON);
        // A server that has the slots and still gains nothing is held back by its hardware, not by a flag.
        let fault = (gain < 1.3 && self.pool.info().await.slots.is_none()).then_some(Fault::Slots);
        self.note("concurrency", Some(gain), format!("{gain:.1} times that, over {streams} requests"), fault).await
    }

    /// The first steps of an agent, whose prompt no cache can have seen.
    async fn conversing(&mut self) -> Result<()> {
        let mut request = Request {
            system: format!("{:x}. You are a coding agent. Act through the tools.", fastrand::u64(..)).into(),
            tools: listed(Listing::Always).collect(),
            messages: vec![Message::user("Read the file notes.txt.")],
            ..Request::default()
        };
        let lease = &mut self.pool.lease(0);
        let (Reply { usage: first, .. }, cold) = timed(lease, &request, 1).await?;
        let speed = first.prompt as f64 / cold;
        self.note("prefill", Some(speed), format!("{speed:.0} tokens a second"), None).await?;

        let (Reply { usage: again, .. }, warm) = timed(lease, &request, 1).await?;
        let (reuse, by) = match again.cached {
            Some(cached) => (cached as f64 / again.prompt.max(1) as f64, "by the server's count"),
            None => ((1.0 - warm / cold).max(0.0), "judged by time, since the server does not count it"),
        };
        let fault = (reuse < 0.5).then_some(Fault::Cache).or(again.cached.is_none().then_some(Fault::CacheReport));
        let detail = format!("{:.0}% of a repeated prompt is reused, {by}", reuse * 100.0);
        self.note("cache", Some(reuse), detail, fault).await?;

        let called = !timed(lease, &request, 64).await?.0.calls.is_empty();
        let native = self.pool.info().await.native_tools;
        let detail = format!(
            "{}, and the model {}",
            if native { "sent natively" } else { "described in the prompt" },
            if called { "made a call" } else { "made no call" }
        );
        self.note("tool calling", None, detail, (!native || !called).then_some(Fault::Tools)).await?;

        // A template that drops tools or results says nothing, but the server's count of tokens gives it away.
        let expected = request.estimate();
        let arguments = [("path".into(), "notes.txt".into())].into_iter().collect();
        let call = ToolCall { id: "doctor001".into(), name: "file_read".into(), arguments };
        let result = Message::Tool { id: call.id.clone(), text: "The fox digs a den by the river. ".repeat(16) };
        request.messages.extend([Message::Assistant(Reply { calls: vec![call], ..Reply::default() }), result]);
        let flaw = match timed(lease, &request, 1).await {
            Err(error) if error.kind == ErrorKind::Fatal => Some(format!("refuses a tool's result: {error}")),
            Err(error) => return Err(error.into()),
            Ok(_) if first.prompt < expected / 3 => Some("drops the tools".into()),
            Ok((reply, _)) => (reply.usage.prompt < first.prompt + 100).then(|| "drops a tool's result".into()),
        };
        let fault = flaw.as_ref().map(|_| Fault::Tools);
        self.note("template", None, flaw.unwrap_or("keeps tools, calls and results".into()), fault).await
    }

    async fn note(
        &mut self,
        name: &'static str,
        value: Option<f64>,
        detail: String,
        fault: Option<Fault>,
    ) -> Result<()> {
        let info = self.pool.info().await;
        let fix = fault.filter(|_| !info.hosted).and_then(|fault| remedy(info.server, fault, self.agents));
        let minor = fix.is_none() && matches!(fault, Some(Fault::CacheReport));
        let status = if fault.is_none() || minor { Status::Ok } else { Status::Warning };
        (self.show)(Finding { name, status, detail, value, feature: None, fix })
    }
}

/// A reply of at most `cap` tokens, and the seconds that it took.
async fn timed(lease: &mut Lease, request: &Request, cap: u64) -> Result<(Reply, f64), llm::Error> {
    let (temperature, thinking) = (Some(0.0), Some(Thinking::Enabled(false)));
    let (mut request, started) =
        (Request { max_tokens: Some(cap), temperature, thinking, ..request.clone() }, Instant::now());
    Ok((lease.ask(&mut request, &mut |_| {}).await?, started.elapsed().as_secs_f64()))
}
