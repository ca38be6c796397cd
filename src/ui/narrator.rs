//! Puts a run's events into words, a line each.

use std::collections::HashMap;
use std::fmt::Display;

use ratatui::text::Span;

use super::{Output, Tone, headline, tame};
use crate::config::Style;
use crate::protocol::flow::Ending;
use crate::protocol::{Duty, Event, Hypothesis, Outcome, Rating, Report, Shape, ToolCall, Usage, clip};

const WIDTH: usize = 110;

/// Tells the story of one run.
pub struct Narrator {
    output: Output,
    /// What each call that has not ended is about, by agent and id.
    subjects: HashMap<(String, String), String>,
    /// The worker that each agent was last on, if any.
    workers: HashMap<String, String>,
}

impl Narrator {
    /// A narrator that has heard nothing yet.
    pub fn new(output: Output) -> Self {
        Self { output, subjects: HashMap::new(), workers: HashMap::new() }
    }

    /// The line for `event`, if it deserves one.
    pub fn line(&mut self, event: &Event) -> Option<String> {
        let (status, text) = self.words(event)?;
        let is_chatter = matches!(event, Event::Assigned(_) | Event::Widened { .. } | Event::Connected { .. });
        if self.output.compact && is_chatter {
            return None;
        }
        let worker = self.workers.get(speaker(event)).map(|worker| format!("@{worker}"));
        let speaker = format!("{}{}", speaker(event), worker.unwrap_or_default());
        let (theme, column) = (self.output.error_theme(), if self.output.compact { 0 } else { 12 });
        let text = tame(text.trim_end()).replace('\n', &format!("\n{:column$} ", ""));
        let text = Span::styled(text, status.map(|status| theme.style(status.into())).unwrap_or_default());
        Some(theme.print(vec![theme.span(Tone::Muted, format!("{speaker:<column$} ")), text]))
    }

    pub(super) fn words(&mut self, event: &Event) -> Option<(Option<Rating>, String)> {
        let plain = |text: String| Some((None, text));
        let [good, wary, bad] =
            [Rating::Bloom, Rating::Wilt, Rating::Frost].map(|status| move |text: String| Some((Some(status), text)));
        match event {
            Event::Started(charter) if matches!(charter.shape, Shape::Solo | Shape::Workflow) => {
                plain(format!("run {}", charter.run))
            }
            Event::Started(charter) => {
                plain(format!("run {}, with up to {} agents", charter.run, charter.config.swarm.agents))
            }
            Event::Resumed => plain("resumed".into()),
            Event::Connected { server, url, model, window, style } => {
                let style = if *style == Style::Rewrite { ", rewrite style" } else { "" };
                plain(format!("{model} on {server} at {url}, window {window}{style}"))
            }
            Event::Baseline { report, .. } => plain(format!("at the start, {}", tally(report))),
            Event::Planned { tasks } if tasks.len() == 1 && tasks[0].id == "main" => None,
            Event::Planned { tasks } => {
                let rows = tasks.iter().map(|task| {
                    let after =
                        (!task.depends_on.is_empty()).then(|| format!(", after {}", task.depends_on.join(", ")));
                    format!("\n- {} ({}{}): {}", task.id, task.role, after.unwrap_or_default(), self.brief(&task.goal))
                });
                plain(format!("plan:{}", rows.collect::<String>()))
            }
            Event::Assigned(work) => plain(match work.duty {
                Duty::Plan { .. } => "plans".into(),
                Duty::Judge { .. } => format!("judges {}", work.task.id),
                Duty::Write { attempt: 0 } => format!("starts {}", work.task.id),
                Duty::Write { attempt } => format!("starts {}, attempt {}", work.task.id, attempt + 1),
            }),
            Event::Offered { agent, .. } => self.workers.remove(agent).and(None),
            Event::Placed { agent, worker, .. } => match self.workers.insert(agent.clone(), worker.clone()) {
                Some(silent) => wary(format!("starts over on worker {worker}, as {silent} has fallen silent")),
                None => plain(format!("is on worker {worker}")),
            },
            Event::Told { text, .. } if self.output.verbose => plain(format!("is told: {text}")),
            Event::Replied { agent, reply } => {
                reply.calls.iter().for_each(|call| self.expect(agent, call));
                let aside = !reply.calls.is_empty() || self.output.verbose;
                let said = if aside { self.brief(&reply.text) } else { String::new() };
                let fault =
                    reply.broken_call.as_ref().map(|fault| format!(" (a call could not run: {})", self.brief(fault)));
                let text = format!("{said}{}{}", fault.unwrap_or_default(), self.tokens(reply.usage));
                plain(text.trim().into()).filter(|(_, text)| !text.is_empty())
            }
            Event::Sampled { agent, reply, edit } => {
                edit.iter().for_each(|call| self.expect(agent, call));
                let code = if self.output.verbose { format!("\n{}", reply.text) } else { String::new() };
                let what = edit
                    .as_ref()
                    .map_or_else(|why| format!("wrote nothing usable: {why}"), |_| "wrote a rewrite".into());
                plain(format!("{what}{}{code}", self.tokens(reply.usage)))
            }
            // A step's end says what came of its call.
            Event::Called { agent, call, .. } if agent == call && !self.output.verbose => None,
            Event::Called { agent, call, tool, result } => {
                let subject = self.subjects.remove(&(agent.clone(), call.clone())).unwrap_or_default();
                match result {
                    _ if result.outcome.is_some() => None,
                    _ if result.failed => wary(format!("{tool} {subject}: {}", self.brief(&result.text))),
                    _ if self.output.verbose => plain(format!("{tool} {subject}\n{}", result.text)),
                    _ => plain(format!("{tool} {subject}")),
                }
            }
            Event::Widened { task, path } => plain(format!("{task} also takes {path}")),
            Event::Checked { report, objection: None, .. } if report.ok() => good(format!("done: {}", tally(report))),
            Event::Checked { objection: None, .. } => good("done: what still fails is not part of its task".into()),
            // An objection that opens with a heading is a check's output, which the tally sums up.
            Event::Checked { objection: Some(why), report, .. }
                if report.ok() || !self.brief(why).ends_with(':') && !why.starts_with('`') || self.output.verbose =>
            {
                wary(format!("not done: {}", self.brief(why)))
            }
            Event::Checked { report, .. } => wary(format!("not done: {}", tally(report))),
            Event::Reverted { .. } => plain("takes that rewrite back".into()),
            Event::Compacted { .. } => plain("shortens its history to fit the window".into()),
            Event::Restyled { .. } => wary("the model makes no calls, so foxden turns to the rewrite style".into()),
            Event::Finished { outcome: Outcome::Vote(vote), .. } if vote.approve => {
                good(format!("approves: {}", self.brief(&vote.reason)))
            }
            Event::Finished { outcome: Outcome::Vote(vote), .. } => {
                wary(format!("rejects: {}", self.brief(&vote.reason)))
            }
            Event::Finished { outcome: Outcome::Stopped(stop), .. } => bad(format!("stops: {}", self.brief(stop))),
            Event::Returned { reason, .. } => wary(format!("gets its change back: {}", self.brief(reason))),
            Event::Landed { landings, report } => {
                let tasks: Vec<&str> = landings.iter().map(|(task, _)| task.as_str()).collect();
                good(format!("lands {}; {}", tasks.join(", "), tally(report)))
            }
            Event::Evolved(generation) => {
                let row =
                    |it: &Hypothesis| format!("\n{:<5}  {}: {}", it.rating, it.hypothesis, self.brief(&it.reason));
                let rows: String = generation.hypotheses.iter().map(row).collect();
                plain(format!("generation {}:{rows}", generation.number))
            }
            Event::Failed { task, .. } => bad(format!("gives up on {task}")),
            Event::StepEnded { ending, output, .. } => {
                let output = clip(output, if self.output.verbose { usize::MAX } else { 2_000 });
                match ending {
                    Ending::Done if output.is_empty() => good("done".into()),
                    Ending::Done => plain(output),
                    Ending::Warned => wary(output),
                    Ending::Skipped => wary(format!("skipped: {output}")),
                    Ending::Failed | Ending::Blocked => bad(format!("failed: {output}")),
                }
            }
            Event::Committed { commit } => good(format!("committed {commit:.8}")),
            Event::Restarted { actor, reason } => wary(format!("restarted {actor} after: {}", self.brief(reason))),
            Event::Note { text } => wary(text.clone()),
            _ => None,
        }
    }

    fn expect(&mut self, agent: &str, call: &ToolCall) {
        self.subjects.insert((agent.into(), call.id.clone()), self.brief(subject(call)));
    }

    fn brief(&self, text: impl Display) -> String {
        if self.output.verbose { text.to_string() } else { headline(&text.to_string(), WIDTH) }
    }

    pub(super) fn tokens(&self, Usage { prompt, cached, completion }: Usage) -> String {
        let cached = cached.map(|cached| format!(", {cached} cached")).unwrap_or_default();
        if self.output.show_tokens { format!(" [{prompt} tokens in{cached}, {completion} out]") } else { String::new() }
    }
}

/// What `call` is about.
pub(super) fn subject(call: &ToolCall) -> &str {
    let keys = ["command", "pattern", "path", "query", "name", "url"];
    let tables =
        call.arguments.get("arguments").and_then(|inner| inner.as_object()).into_iter().chain([&call.arguments]);
    tables.flat_map(|table| keys.map(|key| table.get(key)?.as_str())).flatten().next().unwrap_or_default()
}

/// Whose line `event` is.
pub(super) fn speaker(event: &Event) -> &str {
    match event {
        Event::Landed { .. } | Event::Baseline { .. } | Event::Delivered { .. } => "merge-queue",
        Event::Planned { .. } | Event::Approved { .. } | Event::Failed { .. } | Event::Widened { .. } => "coordinator",
        Event::StepBegan { step, .. } | Event::StepEnded { step, .. } => step,
        event => event.agent().unwrap_or("foxden"),
    }
}

fn tally(report: &Report) -> String {
    let tests: u32 = report.0.iter().filter_map(|result| result.tests_run).sum();
    match (report.0.iter().find(|result| !result.ok), report.failures().count()) {
        _ if report.0.is_empty() => "there are no checks".into(),
        (None, _) if !report.proves() => "the checks ran no tests".into(),
        (None, _) => "the checks pass".into(),
        // A suite that does not load counts as a failure, but not as a test.
        (Some(result), failed) if failed == 0 || failed > tests as usize => format!("`{}` fails", result.command),
        (Some(_), failed) => format!("failing tests: {failed} of {tests}"),
    }
}
