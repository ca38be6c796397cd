//! One of an editor's sessions: a conversation, and the swarms that are asked for in it.

use std::path::Path;
use std::sync::Arc;

use agent_client_protocol::v1::schema::{ContentBlock, EmbeddedResourceResource, PromptRequest};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Client, Error, ErrorCode, UntypedMessage};
use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Order;
use super::updates::{Translator, chunk};
use crate::config::Mode;
use crate::protocol::{
    ASIDES, Answer, Asking, Choices, Command, Entry, Event, Image, Question, Shape, Summary, Verdict,
};
use crate::serve::prose;
use crate::swarm::{Conversation, Run};
use crate::tools::Commons;

/// The editor's end of a session.
#[derive(Clone)]
struct Editor {
    session: String,
    connection: ConnectionTo<Client>,
}

impl Editor {
    fn show(&self, update: Value) {
        let params = json!({"sessionId": self.session, "update": update});
        let _ = self.connection.send_notification(UntypedMessage { method: "session/update".into(), params });
    }
}

pub struct Session {
    editor: Editor,
    conversation: Conversation,
    /// The swarm that the turn was handed to.
    swarm: Option<Run>,
    /// The prompt that is being answered.
    turn: Option<Responder>,
    translator: Translator,
}

impl Session {
    pub fn new(session: String, conversation: Conversation, connection: ConnectionTo<Client>) -> Self {
        let editor = Editor { session, connection };
        Self { editor, conversation, swarm: None, turn: None, translator: Translator::default() }
    }

    pub async fn attend(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        loop {
            tokio::select! {
                order = orders.recv() => match order {
                    Some(order) => self.obey(order).await,
                    None => return self.settle().await,
                },
                entry = self.next() => self.hear(&entry.event).await,
            }
        }
    }

    async fn next(&mut self) -> Arc<Entry> {
        if let Some(swarm) = &mut self.swarm
            && let Some(entry) = swarm.next().await
        {
            return entry;
        }
        self.conversation.next().await
    }

    /// Cancels the turn that is under way, and answers its prompt.
    async fn settle(&mut self) {
        self.swarm.iter().for_each(|swarm| swarm.send(Command::Interrupt));
        self.conversation.interrupt();
        let turn = self.turn.take();
        while self.swarm.is_some() || self.conversation.is_busy() {
            let entry = self.next().await;
            self.hear(&entry.event).await;
        }
        respond(turn, Ok(json!({"stopReason": "cancelled"})));
    }

    async fn obey(&mut self, (UntypedMessage { method, params }, responder): Order) {
        if method == "session/set_mode" {
            return respond(responder, self.set_mode(&params["modeId"]));
        }
        self.settle().await;
        match method.as_str() {
            "session/cancel" => respond(responder, Ok(json!({}))),
            "session/prompt" => match self.prompt(params).await {
                Ok(()) => self.turn = responder,
                Err(error) => respond(responder, Err(error)),
            },
            _ => self.greet(responder),
        }
    }

    /// Answers the request that opened the session, after showing what it already holds.
    fn greet(&self, responder: Option<Responder>) {
        if let Some(run) = self.conversation.run() {
            let mut translator = Translator::default();
            for entry in self.conversation.past() {
                translator.replay(&entry.event, run.commons()).into_iter().for_each(|update| self.editor.show(update));
            }
        }
        let modes = modes(self.conversation.choices().mode);
        respond(responder, Ok(json!({"sessionId": self.editor.session, "modes": modes})));
        self.editor.show(json!({"sessionUpdate": "available_commands_update", "availableCommands": [
            {"name": "swarm", "description": "Give a task to a swarm of agents", "input": {"hint": "the task"}},
            {"name": "compact", "description": "Make the conversation shorter"},
        ]}));
    }

    fn set_mode(&mut self, id: &Value) -> Result<Value> {
        let mode = serde_json::from_value(id.clone()).context("there is no such mode")?;
        let choices = Choices { mode, ..self.conversation.choices().clone() };
        self.swarm.iter().for_each(|swarm| swarm.send(Command::Choose(choices.clone())));
        self.conversation.choose(choices);
        self.editor.show(json!({"sessionUpdate": "current_mode_update", "currentModeId": mode}));
        Ok(json!({}))
    }

    async fn prompt(&mut self, params: Value) -> Result<()> {
        let request: PromptRequest = serde_json::from_value(params).context("bad parameters")?;
        let (text, images) = read(request.prompt, &self.conversation.project().root)?;
        match text.split_once(char::is_whitespace).unwrap_or((&text, "")) {
            ("/swarm", task) => {
                let mut launch = self.conversation.beside();
                launch.images = images;
                self.swarm = Some(launch.start(Shape::Swarm, task).await?);
                Ok(())
            }
            ("/compact", "") => self.conversation.compact().await,
            _ => self.conversation.say(&text, images).await,
        }
    }

    async fn hear(&mut self, event: &Event) {
        if let Some(commons) = self.swarm.as_ref().or(self.conversation.run()).map(|run| run.commons().clone()) {
            self.translator.translate(event, &commons).into_iter().for_each(|update| self.editor.show(update));
            if let Event::Asked { id, question } = event {
                self.ask(*id, question, commons);
            }
        }
        if let Event::Ended(summary) = event {
            self.end(summary).await;
        }
    }

    async fn end(&mut self, summary: &Summary) {
        if let Some(mut swarm) = self.swarm.take() {
            while swarm.next().await.is_some() {}
            let report = prose::report(summary);
            self.editor.show(chunk("agent_message", &format!("\n\n```\n{report}\n```\n")));
            self.conversation.aside(format!("A swarm worked on \"{}\":\n{report}", swarm.commons().charter.goal));
        }
        let stop = match summary.verdict {
            Verdict::Interrupted => Ok(json!({"stopReason": "cancelled"})),
            verdict if verdict.resumable() => Err(anyhow::anyhow!("{}: {}", verdict.label(), summary.reason)),
            _ => Ok(json!({"stopReason": "end_turn"})),
        };
        respond(self.turn.take(), stop);
    }

    fn ask(&mut self, id: u64, question: &Question, commons: Arc<Commons>) {
        let always = match &question.asking {
            // The protocol has no way to take words in the middle of a turn.
            Asking::Words => return commons.consent.answer(id, Answer::Nobody),
            Asking::Consent { rule } => rule.as_ref().map(|rule| ("allow_always", format!("Always {rule}"))),
            Asking::Plan { .. } => None,
        };
        let options =
            [("allow_once", "Allow".into())].into_iter().chain(always).chain([("reject_once", "Reject".into())]);
        let options: Vec<_> =
            options.map(|(kind, name)| json!({"optionId": kind, "kind": kind, "name": name})).collect();
        let (call, is_new) = self.translator.question(question, &commons);
        let (editor, call_id) = (self.editor.clone(), call["toolCallId"].clone());
        if is_new {
            editor.show(json!({"sessionUpdate": "tool_call", "toolCallId": call_id, "title": call["title"]}));
        }
        let params = json!({"sessionId": editor.session, "toolCall": call, "options": options});
        let asked =
            editor.connection.send_request(UntypedMessage { method: "session/request_permission".into(), params });
        tokio::spawn(async move {
            let answer = asked.block_task().await.map(|reply| match reply["outcome"]["optionId"].as_str() {
                Some("allow_once") => Answer::Yes,
                Some("allow_always") => Answer::Always,
                _ => Answer::No(String::new()),
            });
            if is_new {
                let status = if matches!(answer, Ok(Answer::Yes | Answer::Always)) { "completed" } else { "failed" };
                editor.show(json!({"sessionUpdate": "tool_call_update", "toolCallId": call_id, "status": status}));
            }
            commons.consent.answer(id, answer.unwrap_or(Answer::Nobody));
        });
    }
}

fn respond(responder: Option<Responder>, answer: Result<Value>) {
    let answer = answer.map_err(|error| Error::new(ErrorCode::INTERNAL_ERROR, format!("{error:#}")));
    let _ = responder.map(|responder| responder.respond_with_result(answer));
}

fn modes(current: Mode) -> Value {
    let offered = Mode::value_variants().iter().filter(|mode| **mode != Mode::Daemon || **mode == current);
    let offered = offered.filter_map(Mode::to_possible_value).map(|mode| {
        json!({"id": mode.get_name(), "name": mode.get_name(), "description": mode.get_help().map(ToString::to_string)})
    });
    json!({"currentModeId": current, "availableModes": offered.collect::<Vec<_>>()})
}

/// A prompt's words and pictures. A linked file is only named, so that the agent reads it through the gate.
fn read(prompt: Vec<ContentBlock>, root: &Path) -> Result<(String, Vec<Image>)> {
    let name = |uri: &str| {
        let file = url::Url::parse(uri).ok().and_then(|url| url.to_file_path().ok());
        let file = file.map(|file| file.canonicalize().unwrap_or(file));
        file.map_or(uri.into(), |file| file.strip_prefix(root).unwrap_or(&file).display().to_string())
    };
    let (mut words, mut attached, mut images) = (String::new(), String::new(), Vec::new());
    for block in prompt {
        let part = match block {
            ContentBlock::Text(block) => block.text,
            ContentBlock::ResourceLink(link) => format!("`{}`", name(&link.uri)),
            ContentBlock::Image(image) => {
                images.push(Image { media_type: image.mime_type, base64: image.data });
                "(picture)".into()
            }
            ContentBlock::Resource(block) => match block.resource {
                EmbeddedResourceResource::TextResourceContents(it) => {
                    attached += &format!("\n\nFrom `{}`:\n````\n{}\n````", name(&it.uri), it.text);
                    format!("`{}`", name(&it.uri))
                }
                _ => "(an attachment that is not text)".into(),
            },
            _ => bail!("foxden takes text, pictures and files, but no sound"),
        };
        let joins = words.ends_with(|c: char| !c.is_whitespace()) && !part.starts_with(char::is_whitespace);
        words.extend([if joins { " " } else { "" }, &part]);
    }
    // What a file says is not what the user asks for.
    let between = if attached.is_empty() { "" } else { ASIDES };
    Ok(([words.trim(), between, attached.trim_start()].concat(), images))
}
