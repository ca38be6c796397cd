//! Does one attempt at one step of a workflow, and journals how it ended.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};
use tokio::time::{sleep, timeout};

use super::board::{StepJob, Work};
use super::{Launch, Run};
use crate::config::{Mode, digest};
use crate::journal::Store;
use crate::llm::{Error, ErrorKind, Request};
use crate::protocol::flow::{Act, Ending, Vars, fill};
use crate::protocol::{
    Answer, Asking, Command, Event, Finish, Halt, Message, Parent, Question, Shape, Summary, ToolCall, Verdict,
};
use crate::safety::{Masker, bind};
use crate::tools::{Commons, Desk, STDERR_FOLLOWS};

pub async fn work(commons: &Arc<Commons>, StepJob { key, step, work }: StepJob) -> Result<()> {
    let limit = Duration::from_secs(step.timeout_secs.unwrap_or(u64::MAX));
    let result = match &work {
        Work::Wait(secs) => {
            sleep(Duration::from_secs_f64(*secs)).await;
            commons.journal.record(Event::StepBegan { step: key, kind: step.kind.clone() }).await;
            return Ok(());
        }
        Work::Act(values) => timeout(limit, Hand { commons, key: &key, values }.act(&step.action)).await,
        Work::Watch => timeout(limit, std::future::pending()).await,
    };
    let (ending, output) = match result.map(|result| result.map_err(Halt::within)) {
        Ok(Ok(ended)) => ended,
        Ok(Err(Ok(halt))) => return Err(halt.into()),
        Ok(Err(Err(error))) => (Ending::Failed, format!("{error:#}")),
        Err(_) => (Ending::Failed, format!("timed out after {} s", limit.as_secs())),
    };
    commons.abandon_changes(&key).await?;
    commons.journal.record(Event::StepEnded { step: key, ending, output: commons.masker.mask(&output).into() }).await;
    Ok(())
}

/// One attempt at work.
struct Hand<'a> {
    commons: &'a Arc<Commons>,
    key: &'a str,
    values: &'a Vars,
}

impl Hand<'_> {
    async fn act(self, action: &Act) -> Result<(Ending, String)> {
        let Self { commons, key, .. } = self;
        let output = match action {
            Act::Tool { name, args } => self.call(name, args).await?,
            Act::Llm { prompt, system, model } => self.ask_model(prompt, system, model).await?,
            Act::Team { shape, goal, role, agents, checks } => {
                let mut launch = Launch::new((*commons.project).clone());
                launch.project.warnings.clear();
                let config = &mut launch.project.config;
                config.commands().for_each(|command| *command = commons.masker.unmask(command).into());
                config.swarm.agents = agents.unwrap_or(config.swarm.agents);
                if !checks.is_empty() {
                    config.checks = checks.iter().map(|check| self.command(check)).collect::<Result<_>>()?;
                }
                (launch.pool, launch.servers) = (Some(commons.pool.clone()), Some(commons.servers.clone()));
                launch.parent = Some(Parent { run: commons.charter.run.clone(), role: role.clone() });
                self.delegate(launch, *shape, goal).await?
            }
            Act::Input { prompt, var, default } => {
                let default = default.as_ref().map(|text| self.text(text));
                let hint = default.as_ref().map(|text| format!(" [{text}]")).unwrap_or_default();
                let action = self.text(prompt) + &hint;
                let question = Question { agent: key.into(), action, detail: String::new(), asking: Asking::Words };
                match (commons.consent.ask(question).await, default) {
                    (Answer::Words(words), _) if !words.is_empty() => words,
                    (Answer::Words(_) | Answer::Nobody, Some(default)) => default,
                    (Answer::Nobody, _) => {
                        let reason =
                            format!("step `{key}` needs an answer, and has no terminal; pass `-i {var}=VALUE`");
                        bail!(Halt { verdict: Verdict::NeedsConsent, reason })
                    }
                    _ => bail!("no answer was given"),
                }
            }
            Act::Pause { message, secs } => {
                let message = self.text(message);
                if let Some(secs) = secs {
                    sleep(Duration::from_secs_f64(*secs)).await;
                } else if commons.mode() < Mode::Yolo
                    && let Err(no) = commons.ask(key, &format!("go on past `{key}`"), &message, None, "pass -y").await?
                {
                    return Ok((Ending::Blocked, no));
                }
                message
            }
            _ => unreachable!("the board does the other kinds of step itself"),
        };
        Ok((Ending::Done, output))
    }

    fn text(&self, template: &str) -> String {
        self.commons.masker.mask(&fill(template, self.values)).into()
    }

    fn command(&self, template: &str) -> Result<String> {
        let values = self.values.iter().map(|(name, value)| Ok((name.clone(), self.unmasked(value)?)));
        bind(&self.unmasked(template)?, &values.collect::<Result<_>>()?)
    }

    /// `text` with the secrets that the workflow's file or inputs gave. Any other in a step's output stays masked.
    fn with_own_secrets(&self, text: String) -> Result<String> {
        BTreeSet::from_iter(Masker::placeholders(&text)).into_iter().try_fold(text.clone(), |text, name| {
            let is_own = serde_json::to_string(&self.commons.charter.flow)?.contains(name);
            Ok(if is_own { text.replace(name, &self.unmasked(name)?) } else { text })
        })
    }

    fn unmasked(&self, text: &str) -> Result<String> {
        let text = self.commons.masker.unmask(text).into_owned();
        if let Some(lost) = Masker::placeholders(&text).next() {
            bail!("{lost} stands for a secret, which is not kept for `resume`; run the workflow again");
        }
        Ok(text)
    }

    /// Makes a call through the gate. Of a shell command that succeeds, it gives the standard output.
    async fn call(&self, name: &str, args: &Map<String, Value>) -> Result<String> {
        if self.commons.tools.find(name).is_err() {
            self.commons.muster(name).await;
        }
        let tool = self.commons.tools.find(name).ok();
        let schema = tool.as_ref().map_or(&Value::Null, |tool| &tool.spec.parameters);
        let argument =
            |(key, value): (&String, _)| Ok((key.clone(), self.argument(key, value, &schema["properties"][key])?));
        let call = ToolCall {
            id: self.key.into(),
            name: name.into(),
            arguments: args.iter().map(argument).collect::<Result<_>>()?,
        };
        let result = Desk::new(self.commons.clone(), self.key).for_step().call(call).await?;
        let text = result.text.strip_prefix("Error: ").filter(|_| result.failed).unwrap_or(&result.text);
        ensure!(!result.failed, text.replace(STDERR_FOLLOWS, ""));
        let stdout = text.rsplit_once(STDERR_FOLLOWS).filter(|_| name == "shell_exec");
        Ok(stdout.map_or(text, |(stdout, _)| stdout.trim_end_matches('\n')).into())
    }

    /// Fills in the argument called `key`, and gives it the type that `schema` wants.
    fn argument(&self, key: &str, value: &Value, schema: &Value) -> Result<Value> {
        Ok(match value {
            Value::String(template) if key == "command" => self.command(template)?.into(),
            Value::String(template) => {
                let text = self.with_own_secrets(fill(template, self.values))?;
                let is_typed = schema["type"].as_str().is_some_and(|it| it != "string");
                serde_json::from_str(&text).ok().filter(|_| is_typed).unwrap_or(text.into())
            }
            Value::Null => Value::Null,
            _ if schema["type"] == "string" => self.argument(key, &value.to_string().into(), schema)?,
            Value::Array(items) => {
                items.iter().map(|it| self.argument("", it, &schema["items"])).collect::<Result<_>>()?
            }
            Value::Object(fields) => {
                let field =
                    |(key, it): (&String, _)| Ok((key.clone(), self.argument(key, it, &schema["properties"][key])?));
                Value::Object(fields.iter().map(field).collect::<Result<_>>()?)
            }
            _ => value.clone(),
        })
    }

    async fn ask_model(&self, prompt: &str, system: &str, model: &Option<String>) -> Result<String> {
        let (Commons { pool, journal, .. }, config) = (&**self.commons, self.commons.config());
        let info = pool.ready().await?;
        let mut request = Request {
            model: model.clone(),
            system: self.text(system).into(),
            messages: vec![Message::user(self.text(prompt))],
            max_tokens: config.max_tokens.or((!info.hosted).then_some(info.window / 2)),
            ..Request::default()
        };
        let show = &mut |delta| journal.show(Event::Streamed { agent: self.key.into(), delta });
        let reply = pool.lease(0).ask(&mut request, show).await.map_err(|Error { kind, message, .. }| match kind {
            ErrorKind::Overflow { .. } | ErrorKind::TooLarge | ErrorKind::Fatal => anyhow!(message),
            _ => Halt { verdict: Verdict::Unreachable, reason: message }.into(),
        })?;
        let is_whole = !matches!(reply.finish, Finish::Length | Finish::Repeating);
        let text = reply.text.trim().to_owned();
        journal.record(Event::Replied { agent: self.key.into(), reply }).await;
        ensure!(is_whole, "the reply was cut off; a larger `max_tokens` may help");
        ensure!(!text.is_empty(), "the reply was empty");
        Ok(text)
    }

    /// Has a run of its own work on `goal`. Its id follows from the step's, so a restart takes the same run up.
    async fn delegate(&self, mut launch: Launch, shape: Shape, goal: &str) -> Result<String> {
        let id = digest(format!("{} {}", self.commons.charter.run, self.key).as_bytes())[..8].to_owned();
        let known = Store::open(&launch.project.state())?.find(Some(&id)).ok();
        let summary = match known.map(|record| record.summary.filter(|summary| !summary.verdict.resumable())) {
            Some(Some(summary)) => summary,
            Some(None) => self.relay(launch.resume(&id).await?).await?,
            None => {
                launch.id = id;
                self.relay(launch.start(shape, &self.text(goal)).await?).await?
            }
        };
        let Summary { verdict, reason, answer, .. } = summary;
        ensure!(!verdict.resumable(), Halt { verdict, reason });
        ensure!(verdict != Verdict::Failed, reason);
        Ok(if answer.is_empty() { reason } else { answer })
    }

    /// Shows a run's events as the workflow's own, puts its questions, and takes on its changes for `undo`.
    async fn relay(&self, mut run: Run) -> Result<Summary> {
        let (commons, mut summary) = (self.commons, Summary::default());
        while let Some(entry) = run.next().await {
            match entry.event.clone() {
                Event::Ended(last) => summary = last,
                Event::Asked { id, question } => run.send(Command::Answer(id, commons.consent.ask(question).await)),
                Event::Calling { effect, before: before @ Some(_), .. } => {
                    commons.begin_change(self.key, effect, before).await?;
                }
                Event::Touched { agent, span } => {
                    let is_work = agent.is_some() || run.commons().charter.shape != Shape::Solo;
                    commons.end_change(is_work.then_some(self.key), span.before).await?;
                }
                Event::Started(_) | Event::Resumed | Event::Halted { .. } => {}
                event => {
                    let mut renamed = json!(event);
                    event
                        .agent()
                        .into_iter()
                        .for_each(|agent| renamed["agent"] = json!(format!("{}/{agent}", self.key)));
                    commons.journal.show(serde_json::from_value(renamed).unwrap_or(event));
                }
            }
        }
        Ok(summary)
    }
}
