//! The commands and flags.

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};

use crate::cluster::Access;
use crate::config::{Layer, Mode, Palette, switched_on};
use crate::journal::MemoryKind;
use crate::ui::{Interview, Output};

/// A supervised swarm of coding agents for local models
#[derive(Debug, Parser)]
#[command(name = "foxden", version)]
pub struct Args {
    #[command(subcommand)]
    pub action: Option<Action>,
    /// Short for `run TASK`
    #[arg(short, long, value_name = "TASK")]
    pub prompt: Option<String>,
    /// The project's folder
    #[arg(short = 'C', value_name = "DIR", default_value = ".", global = true)]
    pub directory: PathBuf,
    /// A config file to use instead of the project's
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
    /// What foxden may do without asking
    #[arg(short, long, global = true, ignore_case = true)]
    mode: Option<Mode>,
    /// Never ask: short for `--mode yolo`
    #[arg(short, long, global = true)]
    yes: bool,
    /// Change nothing, whatever the mode
    #[arg(long, global = true)]
    plan: bool,
    /// A command that must pass, instead of the detected checks (repeatable)
    #[arg(long, value_name = "CMD", global = true)]
    check: Vec<String>,
    /// Race this many attempts at each task, and let the checks choose
    #[arg(long, value_name = "N", global = true)]
    attempts: Option<u32>,
    /// A picture that goes with the task, for a vision model (repeatable)
    #[arg(long, value_name = "FILE", global = true)]
    pub image: Vec<PathBuf>,
    /// Take up the chat with this name, or begin one by that name
    #[arg(long, value_name = "NAME", global = true, visible_alias = "session")]
    pub resume_session: Option<String>,
    /// The model server's address, or a provider's name
    #[arg(long, value_name = "URL", global = true)]
    endpoint: Option<String>,
    /// The model's name
    #[arg(long, value_name = "NAME", global = true)]
    pub model: Option<String>,
    /// Print one JSON object per line, and nothing else, on standard output
    #[arg(long, global = true)]
    json: bool,
    /// Show what models and tools say, in full
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Show the tokens of each reply
    #[arg(long, global = true)]
    show_tokens: bool,
    /// The colours to draw with
    #[arg(long, global = true, ignore_case = true)]
    theme: Option<Palette>,
    /// Leave out the banner, blank lines and hints
    #[arg(long, global = true)]
    compact: bool,
    /// Draw with ASCII only
    #[arg(long, global = true)]
    ascii: bool,
    /// Use no colour
    #[arg(long, global = true)]
    no_color: bool,
    /// Show a run in the swarm view. With no command, open the dashboard
    #[arg(long, global = true)]
    pub tui: bool,
    #[command(flatten)]
    pub interview: Interview,
}

#[derive(Debug, Subcommand)]
pub enum Action {
    /// Talk with one agent, which works in place [default]
    #[command(visible_alias = "c")]
    Chat {
        /// The first thing to say
        line: Option<String>,
    },
    /// Give a task to one agent, which works in place
    #[command(visible_alias = "r")]
    Run {
        /// What to do; `-` reads it from standard input
        task: String,
    },
    /// Give a task to a swarm, which hands back one verified change
    #[command(visible_alias = "m")]
    MultiChat {
        /// The most agents at work at once, up to 64 [default: 4]
        #[arg(short = 'n', long = "agents", value_name = "N")]
        agents: Option<u32>,
        /// What to do; `-` reads it from standard input [default: ask for one goal after another]
        task: Option<String>,
        #[command(flatten)]
        access: Access,
    },
    /// Write the tasks of swarms on other machines, with this machine's model and cores
    Worker(super::worker::Arguments),
    /// Run the steps of a YAML file, side by side where they are independent
    #[command(visible_alias = "w")]
    Workflow(super::workflow::Arguments),
    /// Carry on with a run that was cut off
    Resume {
        /// The start of its id [default: the latest run]
        id: Option<String>,
        #[command(flatten)]
        access: Access,
    },
    /// Take back what a run did to your files
    Undo {
        /// The start of its id [default: the latest run]
        id: Option<String>,
        /// Take back only this step, as `journal ID` numbers them, and the later ones
        #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
        step: usize,
        /// If the run was killed inside a call, also take back what either that call or you changed
        #[arg(long)]
        force: bool,
    },
    /// List this project's runs, or show one
    #[command(visible_alias = "j")]
    Journal {
        /// The start of the id of the run to show
        id: Option<String>,
        /// Delete all but the latest KEEP runs, with their snapshots
        #[arg(long, value_name = "KEEP", num_args = 0..=1, default_missing_value = "10", conflicts_with = "id")]
        prune: Option<usize>,
    },
    /// Survey the code: its languages, complexity, imports, TODOs and most used symbols
    #[command(visible_alias = "a", alias = "analyse")]
    Analyze {
        /// A folder or a file
        #[arg(default_value = ".")]
        path: PathBuf,
    },
    /// Serve the code index, and fixes by an agent, to an editor as a language server
    Lsp {
        /// Some editors pass this; there is no other way
        #[arg(long, hide = true)]
        stdio: bool,
    },
    /// Sum up this project's runs, and explain routing's last choice
    Status,
    /// Watch a run of another process, or replay one that has ended
    Dashboard(super::look::Dashboard),
    /// Draw the codebase as a garden, by size, age, churn and tests
    Garden {
        /// The folder to draw
        #[arg(default_value = ".")]
        path: String,
    },
    /// Play a scripted swarm in a scratch project, with no model
    Demo {
        /// The most agents at work at once
        #[arg(short = 'n', long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u8).range(1..=64))]
        agents: u8,
        /// How many times faster to play [default: 1, or 10 without a terminal]
        #[arg(long, value_name = "N", value_parser = super::look::speed)]
        speed: Option<f64>,
    },
    /// Find the model server and the checks, and write this project's config; -y asks nothing
    Init {
        /// Update the server and checks in an existing config, and keep a copy of it
        #[arg(long)]
        force: bool,
    },
    /// Print the completion script for a shell
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man {
        /// Write it to this folder instead, with a page for each command
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
    },
    /// List, add or forget what agents remember about this project
    Memory {
        #[command(subcommand)]
        action: Option<MemoryAction>,
    },
    /// List the tools, show one, or run one by hand
    Tools(super::tools::Arguments),
    /// Score a model, or any other agent, on scenarios with hidden tests
    Eval(super::eval::Arguments),
    /// Improve the code by generations of measured hypotheses, on a branch
    Evolve(super::evolve::Evolve),
    /// Find the weak spots, and give the worst to a swarm
    Improve(super::evolve::Improve),
    /// Trust this project's config and roles as they are now
    Trust {
        /// Take trust back
        #[arg(long)]
        revoke: bool,
    },
    /// Serve foxden's tools, and the swarm, to another agent over MCP
    McpServer,
    /// Serve Zed and other editors over the Agent Client Protocol
    Acp,
    /// Print the settings in force, and where foxden keeps its files
    Config,
    /// Put the pool between other coding tools and your models, as an OpenAI and Ollama server
    #[command(visible_alias = "start")]
    Serve(super::gateway::Serve),
    /// Rent a GPU from RunPod, and lend it to every pool on this machine
    Provision(super::provision::Provision),
    /// Check the programs that foxden needs, and its sandbox
    Doctor,
    /// Measure the model server, and say which of its flags to change
    LlmDoctor,
    /// Run foxden's own llama-server in the foreground
    Engine {
        /// List the models that it can fetch
        #[arg(long)]
        list: bool,
        /// Only fetch the model, and print its path
        #[arg(long, conflicts_with = "list")]
        pull: bool,
    },
}

#[derive(Debug, Subcommand)]
pub enum MemoryAction {
    /// List every memory
    List,
    /// Remember something
    Add {
        text: String,
        #[arg(long, value_enum, default_value_t)]
        kind: MemoryKind,
    },
    /// Forget the memory with this number
    Forget { id: i64 },
}

impl Args {
    /// Parses the program's arguments, and exits if they are wrong.
    pub fn read() -> Self {
        // A task may start with a dash, as a list does. With a space before it, it is no flag.
        let spaced = std::env::args_os().map(|word| match word.to_str() {
            Some(text) if text.contains(char::is_whitespace) && re!(r"^-([^\s=C][^\s=]*)?\s").is_match(text) => {
                format!(" {text}").into()
            }
            _ => word,
        });
        let mut args = Self::try_parse().unwrap_or_else(|_| Self::parse_from(spaced));
        if !args.check.is_empty() {
            // clap lets a global list after the command replace the one before it, which would drop a check.
            let leading = Self::command().mut_arg("check", |arg| arg.global(false)).ignore_errors(true).get_matches();
            let mut checks: Vec<String> = leading.get_many("check").into_iter().flatten().cloned().collect();
            checks.retain(|check| !args.check.contains(check));
            args.check.splice(..0, checks);
        }
        args
    }

    /// The settings that the flags make.
    pub fn settings(&self, action: &Action) -> Layer {
        let mut layer = Layer::default();
        layer.set("mode", self.mode());
        layer.set("theme", self.theme);
        layer.set("endpoint", &self.endpoint);
        layer.set(if matches!(action, Action::Engine { .. }) { "engine.model" } else { "model" }, &self.model);
        let agents = match action {
            Action::MultiChat { agents, .. } | Action::Worker(super::worker::Arguments { agents, .. }) => *agents,
            Action::Run { .. } => self.attempts,
            _ => None,
        };
        layer.set("swarm.agents", agents);
        layer.set("swarm.attempts", self.attempts);
        layer.set("checks", (!self.check.is_empty()).then_some(&self.check));
        layer
    }

    /// The mode that the flags ask for.
    pub fn mode(&self) -> Option<Mode> {
        self.plan.then_some(Mode::Plan).or(self.yes.then_some(Mode::Yolo)).or(self.mode)
    }

    /// Whether a flag says never to ask. A setting does not count.
    pub fn agrees(&self) -> bool {
        self.yes || self.mode >= Some(Mode::Yolo)
    }

    /// How to print. Also switches colour off if asked to.
    pub fn output(&self) -> Output {
        if self.no_color {
            console::set_colors_enabled(false);
            console::set_colors_enabled_stderr(false);
        }
        Output {
            json: self.json,
            verbose: self.verbose || switched_on("DEBUG"),
            ascii: self.ascii || switched_on("ASCII"),
            show_tokens: self.show_tokens,
            compact: self.compact,
            palette: self.theme.unwrap_or_default(),
        }
    }
}
