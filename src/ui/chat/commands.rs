//! The slash commands.

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use super::{Chat, Exit, Fruit, News, Queue};
use crate::config::{Mode, Palette, Preset, Thinking, nearest};
use crate::journal::{Memory, MemoryKind};
use crate::protocol::Choices;
use crate::swarm::history::Undone;
use crate::tools::Registry;
use crate::tools::mcp::Offer;
use crate::ui::headline;

/// Each command's name, its arguments, and what it does.
pub const COMMANDS: [(&str, &str, &str); 22] = [
    ("help", "", "List the commands and keys"),
    ("plan", "[TASK]", "Switch plan mode, which changes nothing"),
    ("mode", "[NAME]", "Show or set what needs your consent"),
    ("model", "[NAME]", "Show or set the model"),
    ("think", "[on|off|N]", "Switch the model's reasoning, or cap its tokens"),
    ("context", "", "Show how full the model's window is"),
    ("compact", "", "Shorten the conversation"),
    ("diff", "[split]", "Show what the agent has changed"),
    ("undo", "", "Take back the last turn: its files and its words"),
    ("checkpoint", "[NAME]", "Name this point"),
    ("restore", "[NAME]", "Take files and words back to a checkpoint"),
    ("queue", "[LINE|drop N|clear]", "Show or change the work queue"),
    ("swarm", "TASK", "Give a task to a swarm"),
    ("interview", "", "Answer questions that guide the next request"),
    ("memory", "[add TEXT|forget N]", "Show or change what agents remember"),
    ("tools", "[WORD]", "List the tools"),
    ("hooks", "[PRESET]", "List the hooks, or switch a preset"),
    ("mcp", "[SERVER PROMPT]", "List the MCP servers, or send a prompt of one"),
    ("theme", "[NAME]", "Show or set the colours"),
    ("vim", "", "Switch between emacs keys and vi keys"),
    ("clear", "", "Begin a new conversation"),
    ("quit", "", "Leave"),
];
const ALIASES: [(&str, &str); 6] =
    [("", "help"), ("?", "help"), ("exit", "quit"), ("q", "quit"), ("new", "clear"), ("vi", "vim")];
const KEYS: &str = "
!COMMAND runs it, @PATH shows the model a file, and @5m LINE waits that long.
Esc interrupts. Enter during a turn steers it. Alt-Enter breaks a line.
Tab completes, Up recalls, Ctrl-R searches, and Shift-Tab changes the mode.";

impl Chat {
    /// Carries out the command whose name starts with `start`, and gives what to tell the user.
    pub(super) async fn obey(&mut self, start: &str, argument: &str) -> Result<String> {
        let (verb, rest) = argument.split_once(char::is_whitespace).unwrap_or((argument, ""));
        let (choices, rest) = (self.conversation.choices().clone(), rest.trim());
        Ok(match (resolve(&start.to_lowercase())?, verb) {
            ("plan", "" | "on" | "off") if rest.is_empty() => {
                let on = switch(verb, choices.mode == Mode::Plan)?;
                self.set_mode(if on { Mode::Plan } else { self.usual_mode })
            }
            ("plan", _) => {
                let text = self.set_mode(Mode::Plan);
                self.say(argument).await.map(|_| text)?
            }
            ("mode", "") => format!("The mode is {}. There are {}.", name(&choices.mode), names::<Mode>().join(", ")),
            ("mode", _) => self.set_mode(value(argument)?),
            ("model", _) => {
                if !argument.is_empty() {
                    self.conversation.choose(Choices { model: Some(argument.into()), ..choices });
                }
                format!("The model is {}.", self.model().map_or("whichever the server has loaded", |model| model))
            }
            ("think", _) => {
                let is_on = choices.thinking.is_some_and(|thinking| thinking != Thinking::Enabled(false));
                let (thinking, text) = match verb.parse() {
                    Ok(tokens) => (Thinking::Capped(tokens), format!("on, for up to {tokens} tokens")),
                    Err(_) => switch(verb, is_on).map(|on| (Thinking::Enabled(on), on_or_off(on).into()))?,
                };
                self.conversation.choose(Choices { thinking: Some(thinking), ..choices });
                format!("Thinking is {text}.")
            }
            ("context", _) => self.context(),
            ("compact", _) => self.conversation.compact().await.map(|()| String::new())?,
            ("diff", _) => {
                self.split = if verb.is_empty() { self.split } else { verb.trim_start_matches('-').starts_with('s') };
                let diff = self.conversation.diff()?;
                self.news.extend((!diff.is_empty()).then(|| News::Diff(diff.clone())));
                if diff.is_empty() { "The agent has changed nothing." } else { "" }.into()
            }
            ("undo", _) => self.rewind(None, "Undid the last turn".into()).await?,
            ("checkpoint", _) => {
                let number = (self.conversation.marks().len() + 1).to_string();
                let mark = if argument.is_empty() { &number } else { argument };
                self.conversation.mark(mark).await?;
                format!("Checkpoint saved: `/restore {mark}` comes back here.")
            }
            ("restore", _) => {
                let last = self.conversation.marks().pop().context("there is no checkpoint; /checkpoint makes one")?;
                let mark = if argument.is_empty() { &last } else { argument };
                self.rewind(Some(mark), format!("Restored the checkpoint `{mark}`")).await?
            }
            ("queue", "" | "list") if rest.is_empty() => list(self.queue.rows(), "The queue is empty."),
            ("queue", "clear") if rest.is_empty() => {
                self.queue = Queue::default();
                "The queue is empty.".into()
            }
            ("queue", "drop" | "remove" | "rm" | "cancel" | "delete") if let Ok(number) = rest.parse() => {
                format!("Dropped: {}", self.queue.remove(number)?)
            }
            ("queue", _) => self.queue.add(if verb == "add" { rest } else { argument })?,
            ("swarm", "") => bail!("say what the swarm should do, as in `/swarm add CSV export`"),
            (command @ ("swarm" | "interview"), _) => {
                ensure!(!self.is_busy(), "the agent is at work; wait for it, or interrupt it");
                self.leave(if command == "swarm" { Exit::Swarm(argument.into()) } else { Exit::Interview })
            }
            ("memory", _) => self.memory(verb, rest)?,
            ("tools", _) => {
                let all =
                    self.conversation.run().map_or_else(|| Registry::default().all(), |run| run.commons().tools.all());
                let rows =
                    all.iter().map(|tool| format!("{:<22} {}", tool.spec.name, headline(&tool.spec.description, 52)));
                list(rows.filter(|row| row.to_lowercase().contains(&argument.to_lowercase())), "No tool matches.")
            }
            ("hooks", _) => self.hooks(argument)?,
            ("mcp", _) => self.mcp(argument)?,
            ("theme", "") => {
                format!("The theme is {}. There are {}.", name(&self.output.palette), names::<Palette>().join(", "))
            }
            ("theme", _) => {
                self.output.palette = value(argument)?;
                format!("The theme is {}.", name(&self.output.palette))
            }
            ("vim", _) => {
                self.vi = switch(verb, self.vi)?;
                format!("Vim mode is {}.", on_or_off(self.vi))
            }
            ("clear", _) => {
                Box::pin(self.settle()).await;
                self.conversation.clear().await;
                self.measure();
                "Cleared: this is a new conversation.".into()
            }
            ("quit", _) => self.leave(Exit::Quit(if self.attended { 0 } else { self.code })),
            _ => {
                let row = |(name, arguments, text)| format!("{:<28}{text}\n", format!("/{name} {arguments}"));
                COMMANDS.map(row).concat() + KEYS
            }
        })
    }

    pub(super) fn set_mode(&mut self, mode: Mode) -> String {
        self.conversation.choose(Choices { mode, ..self.conversation.choices().clone() });
        self.usual_mode = if mode == Mode::Plan { self.usual_mode } else { mode };
        let help = mode.to_possible_value().and_then(|value| Some(value.get_help()?.to_string())).unwrap_or_default();
        format!("The mode is {}. {help}.", name(&mode))
    }

    fn leave(&mut self, exit: Exit) -> String {
        let dropped = if matches!(exit, Exit::Quit(_)) { self.queue.rows().len() } else { 0 };
        self.exit = Some(exit);
        if dropped > 0 { format!("Queued lines that never ran: {dropped}.") } else { String::new() }
    }

    async fn rewind(&mut self, mark: Option<&str>, mut text: String) -> Result<String> {
        let undone = self.conversation.rewind(mark).await?;
        let Undone { restored, unclear, .. } = &undone;
        self.measure();
        text += &if restored.is_empty() { ".".into() } else { format!(", and put back {}.", restored.join(", ")) };
        text.extend(unclear.iter().map(|file| format!("\n{file} stays: you or a call that was cut off changed it.")));
        Ok(text + &undone.notes())
    }

    fn context(&self) -> String {
        let super::Meter { used, window, total, .. } = self.meter;
        if window == 0 {
            return "Context: 0 tokens. The window is known once the model has been asked.".into();
        }
        let (share, cached) = (self.meter.fullness(), total.cached.unwrap_or(0));
        format!(
            "Context: {used} of {window} tokens ({share}%). It is compacted at 80%, or by /compact.\n\
             In all: {} tokens read ({cached} from the cache), {} written.",
            total.prompt, total.completion
        )
    }

    fn memory(&self, verb: &str, rest: &str) -> Result<String> {
        let memory = Memory::of(&self.conversation.project().state());
        Ok(match verb {
            "" | "list" => list(memory.list()?.iter().map(ToString::to_string), "Nothing is remembered yet."),
            "add" => format!("Remembered as {}.", memory.add(MemoryKind::Fact, &self.conversation.mask(rest))?),
            "forget" if let Ok(id) = rest.parse() => memory.forget(id).map(|()| "Forgotten.".into())?,
            _ => bail!("use `/memory`, `/memory add TEXT` or `/memory forget N`"),
        })
    }

    fn hooks(&mut self, argument: &str) -> Result<String> {
        let hooks = |chat: &Self| chat.conversation.project().config.hooks.in_force();
        let is_verb = |word: &&str| matches!(*word, "on" | "off" | "toggle" | "enable" | "disable" | "list");
        let (verbs, presets): (Vec<_>, Vec<_>) = argument.split_whitespace().partition(is_verb);
        let all = presets.is_empty() && verbs.iter().any(|verb| *verb != "list");
        let presets: Vec<Preset> = presets.into_iter().map(value).collect::<Result<_>>()?;
        for &preset in if all { Preset::value_variants() } else { &presets } {
            let on = switch(verbs.first().unwrap_or(&""), hooks(self).presets.contains(&preset))?;
            self.conversation.switch_preset(preset, on);
        }
        let hooks = hooks(self);
        let state = |preset: &Preset| format!("{:<14}{}", name(preset), on_or_off(hooks.presets.contains(preset)));
        let own = hooks.run.iter().map(|hook| format!("{:<14}{}", format!("{:?}", hook.event), hook.command));
        Ok(list(Preset::value_variants().iter().map(state).chain(own), ""))
    }

    fn mcp(&mut self, argument: &str) -> Result<String> {
        let words = shlex::split(argument).context("a quote is not closed")?;
        let servers = self.conversation.servers().start().to_vec();
        let work = async move {
            if let [server, prompt, arguments @ ..] = &words[..] {
                let found = servers.iter().find(|other| other.name() == server);
                let pair = |word: &String| word.split_once('=').map(|(key, value)| (key.into(), value.into()));
                let arguments =
                    arguments.iter().map(pair).collect::<Option<_>>().context("write arguments as KEY=VALUE")?;
                let server = found.with_context(|| format!("there is no MCP server `{server}`"))?;
                return server.prompt(prompt, arguments).await.map(Fruit::Request);
            }
            let mut rows = Vec::new();
            for server in servers {
                rows.push(
                    server.offer().await.map_or_else(|down| down.to_string(), |offer| offered(server.name(), &offer)),
                );
            }
            Ok(Fruit::Text(list(rows.into_iter(), "There are no MCP servers; add one under [[mcp.servers]].")))
        };
        self.start(|stop| async move { stop.run_until_cancelled(work).await.context("interrupted")? })
    }
}

fn offered(server: &str, Offer { tools, resources, templates, prompts }: &Offer) -> String {
    let kinds: [(_, Vec<&str>); 3] = [
        ("tools", tools.iter().map(|tool| &*tool.name).collect()),
        (
            "resources",
            resources.iter().map(|it| &*it.uri).chain(templates.iter().map(|it| &*it.uri_template)).collect(),
        ),
        ("prompts", prompts.iter().map(|prompt| &*prompt.name).collect()),
    ];
    let kinds = kinds.iter().filter(|(_, names)| !names.is_empty());
    kinds.fold(format!("{server} is up"), |text, (kind, names)| format!("{text}\n  {kind}: {}", names.join(", ")))
}

/// The command that `start` means.
fn resolve(start: &str) -> Result<&'static str> {
    let names = || COMMANDS.iter().map(|(name, ..)| *name);
    let exact = names().map(|name| (name, name)).chain(ALIASES).find(|(alias, _)| *alias == start);
    match (exact, &names().filter(|name| name.starts_with(start)).collect::<Vec<_>>()[..]) {
        (Some((_, name)), _) | (_, &[name]) => Ok(name),
        (_, []) => {
            let close = nearest(start, names());
            let hint = close.map_or("/help lists them".into(), |name| format!("did you mean /{name}?"));
            bail!("unknown command /{start}; {hint}")
        }
        (_, several) => bail!("/{start} could be /{}", several.join(" or /")),
    }
}

/// What a user calls `value`.
pub fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

/// The names of all values of `T`.
pub fn names<T: ValueEnum>() -> Vec<String> {
    T::value_variants().iter().map(name).collect()
}

fn value<T: ValueEnum>(text: &str) -> Result<T> {
    let value = T::from_str(&text.replace(['_', ' '], "-"), true).ok();
    value.with_context(|| format!("`{text}` is not one of {}", names::<T>().join(", ")))
}

fn switch(word: &str, is_on: bool) -> Result<bool> {
    match word {
        "" | "toggle" => Ok(!is_on),
        "on" | "enable" => Ok(true),
        "off" | "disable" => Ok(false),
        _ => bail!("say `on` or `off`, not `{word}`"),
    }
}

fn on_or_off(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}

fn list(rows: impl Iterator<Item = String>, if_none: &str) -> String {
    rows.reduce(|text, row| text + "\n" + &row).unwrap_or_else(|| if_none.into())
}
