//! `foxden chat`: lines go in, and news comes out, for a terminal or for pipes to show.

mod commands;
mod composer;
mod meter;
mod piped;
mod queue;
mod terminal;
mod transcript;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
pub use composer::Composer;
use futures_util::future::OptionFuture;
use meter::Meter;
use queue::Queue;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
pub use transcript::{FOX, Transcript};

use super::{Output, Screen};
use crate::config::{Mode, Project, read_text, switched_on};
use crate::protocol::{Answer, Command, Entry, Event, Image, Rating, Shape, Summary, ToolCall, Verdict, clip};
use crate::safety::{Access, Guard};
use crate::swarm::{Conversation, Launch};

/// The most bytes of a mentioned file, or of a command's output, that go to the model.
const MAX_ASIDE: usize = 16_000;
/// How long leaving waits for work to stop. The journal has all that the next sitting needs either way.
const PATIENCE: Duration = Duration::from_secs(5);
/// The exit code for a turn that could not begin, as under a broken config. `run` gives the same.
const NOT_BEGUN: u8 = 2;

/// Why a chat hands the terminal back.
#[derive(Clone, Debug, PartialEq)]
pub enum Exit {
    /// It is over, with this exit code.
    Quit(u8),
    /// The user wants a swarm for this task, and then to go on.
    Swarm(String),
    /// The user wants to be interviewed, and then to go on.
    Interview,
}

/// Something for the user to see.
#[derive(Clone, Debug)]
pub enum News {
    /// What happened in the conversation.
    Event(Arc<Entry>),
    /// How a turn went.
    Verdict(Rating, String),
    /// A line of theirs is being acted on.
    Line(String),
    /// What one of their commands gave.
    Text(String),
    /// Why one failed.
    Fault(String),
    /// A diff that they asked for.
    Diff(String),
    /// The diff of the call that is about to end.
    Change(String),
}

/// What a chat wakes up for.
enum Wake {
    Event(Arc<Entry>),
    Due(String),
    Done(Result<Fruit>),
}

/// A command of the user's that takes a while.
struct Job {
    task: AbortOnDropHandle<Result<Fruit>>,
    stop: CancellationToken,
}

/// What a [`Job`] gives.
enum Fruit {
    /// A shell command and its output, which the model hears of too.
    Ran(String, String),
    /// Words for the user.
    Text(String),
    /// A request for the model.
    Request(String),
}

/// A conversation with all that surrounds it.
pub struct Chat {
    /// The conversation.
    pub conversation: Conversation,
    /// Pictures for the next request.
    pub images: Vec<Image>,
    /// How it prints. `/theme` changes this.
    pub output: Output,
    guard: Guard,
    meter: Meter,
    queue: Queue,
    job: Option<Job>,
    news: VecDeque<News>,
    exit: Option<Exit>,
    /// The terminal's state, once there has been one.
    view: Option<terminal::View>,
    /// The piped line that was being waited for when the queue lent the chat out.
    reading: Option<JoinHandle<Result<Option<String>>>>,
    /// Whether it is drawn on a terminal, where a person types.
    attended: bool,
    /// The exit code that piped lines have earned.
    code: u8,
    /// Whether this turn has changed a file.
    changed: bool,
    vi: bool,
    split: bool,
    /// What `/plan` goes back to.
    usual_mode: Mode,
}

impl Chat {
    /// Takes up the conversation called `name`, or begins one.
    pub async fn open(mut project: Project, name: Option<&str>, output: Output) -> Result<Self> {
        ensure!(name.is_none_or(|name| !name.trim().is_empty()), "a session's name cannot be empty");
        let mut chat = Self {
            news: project.warnings.drain(..).map(News::Fault).collect(),
            guard: Guard::of(&project)?,
            usual_mode: project.config.mode.max(Mode::Normal),
            conversation: Conversation::open(project, name).await?,
            vi: switched_on("VIM_MODE"),
            images: Vec::new(),
            meter: Meter::default(),
            queue: Queue::default(),
            output,
            job: None,
            exit: None,
            view: None,
            reading: None,
            attended: false,
            code: 0,
            changed: false,
            split: false,
        };
        chat.measure();
        Ok(chat)
    }

    /// Talks with the user: on the terminal if there is one, or else line by line.
    pub async fn attend(&mut self) -> Result<Exit> {
        self.attended = Screen::is_available() && !self.output.json;
        let exit = if self.attended { terminal::attend(self).await } else { piped::attend(self, true).await };
        self.settle().await;
        exit
    }

    /// Has it begin with `line`.
    pub fn begin_with(&mut self, line: &str) -> Result<()> {
        self.queue.add(line).map(drop)
    }

    /// Takes one turn on `task`, and gives the exit code.
    pub async fn once(mut self, task: &str) -> Result<u8> {
        self.say(task).await?;
        piped::attend(&mut self, false).await.map(|_| self.code)
    }

    /// Notes that some work ended with this exit code. Later work can make good a failure, but not what never ran.
    pub fn ended(&mut self, code: u8) {
        self.code = if self.code > 1 { self.code } else { code };
    }

    /// Stops what is under way, and waits for its last news.
    async fn settle(&mut self) {
        self.interrupt();
        while self.is_busy()
            && let Ok(wake) = tokio::time::timeout(PATIENCE, self.wait()).await
        {
            self.take(wake).await;
        }
    }

    /// Tells the user something when the chat goes on.
    pub fn tell(&mut self, result: Result<String>) {
        let news = result.map_or_else(|error| News::Fault(format!("{error:#}")), News::Text);
        self.news.extend(Some(news).filter(|news| !matches!(news, News::Text(text) if text.is_empty())));
    }

    fn is_busy(&self) -> bool {
        self.conversation.is_busy() || self.job.is_some()
    }

    /// Waits for something to [`Self::take`]. Cancelling this loses nothing.
    async fn wait(&mut self) -> Wake {
        let idle = !self.is_busy();
        tokio::select! {
            biased;
            entry = self.conversation.next() => Wake::Event(entry),
            Some(done) = OptionFuture::from(self.job.as_mut().map(|job| &mut job.task)) => {
                self.job = None;
                Wake::Done(done.unwrap_or_else(|crash| Err(crash.into())))
            }
            line = self.queue.due(), if idle => Wake::Due(line),
        }
    }

    async fn take(&mut self, wake: Wake) {
        let result = match wake {
            Wake::Due(line) => return self.submit(&line).await,
            Wake::Event(entry) => return self.hear(&entry),
            Wake::Done(Ok(Fruit::Ran(command, output))) => {
                self.conversation.aside(format!("The user ran `{command}`:\n{}", clip(&output, MAX_ASIDE)));
                Ok(output.strip_suffix("[exit 0]").unwrap_or(&output).trim_end().into())
            }
            Wake::Done(Ok(Fruit::Text(text))) => Ok(text),
            Wake::Done(Ok(Fruit::Request(text))) => self.say(&text).await,
            Wake::Done(Err(error)) => Err(error),
        };
        self.tell(result);
    }

    fn hear(&mut self, entry: &Arc<Entry>) {
        self.meter.apply(entry);
        self.news.push_back(News::Event(entry.clone()));
        match &entry.event {
            Event::Touched { agent: Some(_), span } => {
                self.changed |= span.before != span.after;
                self.news
                    .extend(self.attended.then(|| self.conversation.diff_of(span).ok()).flatten().map(News::Change));
            }
            Event::Ended(Summary { verdict, reason, .. }) => {
                self.ended(verdict.exit_code());
                // An answer to a question needs no verdict.
                if std::mem::take(&mut self.changed) || *verdict != Verdict::Unverified {
                    self.news.push_back(News::Verdict((*verdict).into(), format!("{}: {reason}", verdict.label())));
                }
            }
            _ => {}
        }
    }

    /// Acts on one line of the user's.
    async fn submit(&mut self, line: &str) {
        let line = line.trim();
        // `/usr/bin/env is missing` is no command.
        let command = re!(r"(?s)^/([\w?-]*)(?:\s+(.*))?$").captures(line);
        let must_wait =
            self.job.is_some() || self.conversation.is_stopping() || self.is_busy() && line.starts_with('!');
        if line.is_empty() || command.is_none() && must_wait && !Queue::is_delayed(line) && self.queue.add(line).is_ok()
        {
            return;
        }
        self.news.push_back(News::Line(line.into()));
        let result = match (command, line.strip_prefix('!')) {
            (Some(found), _) => self.obey(&found[1], found.get(2).map_or("", |rest| rest.as_str())).await,
            (_, Some(command)) => self.shell(command.trim()),
            _ if Queue::is_delayed(line) => self.queue.add(line),
            _ => self.say(line).await,
        };
        self.tell(result);
    }

    /// Says `text` to the model, with the files that it mentions.
    async fn say(&mut self, text: &str) -> Result<String> {
        let mentions = re!(r#"(?:^|[\s(])@(?:"([^"]+)"|(\S*[^\s.,;:!?)]))"#).captures_iter(text);
        let mut names: Vec<&str> = mentions.map(|found| found.extract::<1>().1[0]).collect();
        names.sort_unstable();
        names.dedup();
        for name in names {
            // What is no readable text file stays a plain word, which the model can look into.
            let file = self.guard.resolve(name, Access::Read).ok().and_then(|path| read_text(path.absolute()).ok());
            if let Some(file) = file.filter(|file| !file.contains('\0')) {
                let file = clip(&self.conversation.mask(&file), MAX_ASIDE);
                self.conversation.aside(format!("{name} holds:\n````\n{}\n````", file.trim_end()));
            }
        }
        let said = self.conversation.say(text, std::mem::take(&mut self.images)).await;
        if said.is_err() {
            self.ended(NOT_BEGUN);
        }
        said.map(|()| String::new())
    }

    /// Starts the user's own command. Typing it is their consent, and the sandbox holds as it does for a model's.
    fn shell(&mut self, command: &str) -> Result<String> {
        ensure!(!command.is_empty(), "say what to run, as in `!git status`");
        let (mut launch, attended) = (self.conversation.beside(), self.attended);
        let mode = &mut launch.project.config.mode;
        let network = *mode >= Mode::Yolo || attended && *mode != Mode::Plan;
        if *mode != Mode::Plan {
            *mode = if network { Mode::Yolo } else { Mode::AutoEdit };
        }
        let command = command.to_owned();
        self.start(move |stop| run(launch, command, network, attended, stop))
    }

    fn start<F>(&mut self, work: impl FnOnce(CancellationToken) -> F) -> Result<String>
    where
        F: Future<Output = Result<Fruit>> + Send + 'static,
    {
        ensure!(self.job.is_none(), "another command is still running; wait for it, or press Esc");
        let stop = CancellationToken::new();
        self.job = Some(Job { task: AbortOnDropHandle::new(tokio::spawn(work(stop.clone()))), stop });
        Ok(String::new())
    }

    fn interrupt(&mut self) {
        self.conversation.interrupt();
        self.job.iter().for_each(|job| job.stop.cancel());
    }

    /// Works the figures out afresh, after the conversation has been changed.
    fn measure(&mut self) {
        (self.meter.used, self.meter.last, self.meter.total) = Default::default();
        self.conversation.past().iter().for_each(|entry| self.meter.apply(entry));
    }

    fn model(&self) -> Option<&String> {
        self.conversation.project().config.model.as_ref().or(self.meter.model.as_ref())
    }
}

/// Runs `command` at a desk of its own.
async fn run(launch: Launch, command: String, network: bool, attended: bool, stop: CancellationToken) -> Result<Fruit> {
    let mut run = launch.start(Shape::Desk, &format!("!{command}")).await?;
    let arguments = serde_json::from_value(json!({"command": command, "network": network}))?;
    let desk = run.desk("user").by_hand();
    let answer_questions = async {
        while let Some(entry) = run.next().await {
            if let Event::Asked { id, .. } = entry.event {
                run.send(Command::Answer(id, if attended { Answer::Yes } else { Answer::Nobody }));
            }
        }
    };
    let result = tokio::select! {
        result = desk.call(ToolCall { id: "typed".into(), name: "shell_exec".into(), arguments }) => Some(result),
        _ = stop.run_until_cancelled(answer_questions) => None,
    };
    run.close().await?;
    let text = result.transpose()?.map_or("[interrupted]".into(), |result| result.text);
    Ok(Fruit::Ran(command, text.strip_prefix("Error: ").unwrap_or(&text).into()))
}
