//! The gate: role, hooks, paths, scope, mode, sandbox, journal and audit, for every call of every tool.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use tokio::sync::OnceCell;

use super::change::version;
use super::process::Ports;
use super::site::UNSANDBOXED;
use super::{Commons, Registered, Shelf, Site};
pub(super) use crate::checks::IN_VIRTUALENV;
use crate::checks::{self, Litter};
use crate::config::Mode;
use crate::protocol::{Assignment, Duty, Effect, Event, Halt, Outcome, Rev, Seen, ToolCall, ToolResult, clip, covers};
use crate::safety::{self, Access, Job, Output, Ruling, SafePath, Sandbox};

const CUT_OFF: &str = "This command was interrupted, and was not run again. \
    It may have done all, part or none of its work: look, then decide whether to run it again.";

/// In what a workflow's shell step prints, this comes between its standard output and its standard error.
pub const STDERR_FOLLOWS: char = '\u{1e}';
const EDITS: &str = "edit files in this project";
const NO_LOGIN: &str = "\nCommands get no keys or logins. If the remote needs one, use the git_push tool.";

/// What a role may do.
#[derive(Clone, Debug, Default)]
pub struct Permit {
    /// Globs of the tools that it may call, or names of classes.
    pub tools: Vec<String>,
    /// Globs of the files that it may write besides its task's own. With none, it writes nothing at all.
    pub writes: Vec<String>,
    /// The roles that it may give tasks to.
    pub assigns: Vec<String>,
}

impl Permit {
    pub(super) fn allows(&self, tool: &Registered) -> bool {
        self.tools.iter().any(|glob| glob == tool.class.name() || covers(glob, &tool.spec.name))
    }
}

/// Who makes a gate's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Caller {
    Agent,
    /// Another program, at a desk.
    Program,
    /// The user, who knows their own files.
    Person,
    /// A step of the user's workflow, whose result becomes a variable.
    Step,
}

/// A call, with what the gate must know of the conversation.
#[derive(Clone, Debug)]
pub struct Order {
    /// What the model asked for.
    pub call: ToolCall,
    /// The files that the model knows.
    pub seen: Seen,
    /// The most bytes that the result may have.
    pub cap: usize,
    /// Set if the call had begun this effect, on that snapshot, when its agent died.
    pub begun: Option<(Effect, Option<Rev>)>,
}

/// One agent's way to the world.
pub struct Gate {
    /// The run's services.
    pub commons: Arc<Commons>,
    /// The agent's work.
    pub assignment: Assignment,
    pub(super) permit: Permit,
    pub(super) caller: Caller,
    site: OnceCell<Site>,
    fetched: OnceCell<()>,
    shelf: Shelf,
}

/// One call on its way through the gate: all that a tool can reach.
pub struct Call<'a> {
    pub(super) gate: &'a Gate,
    pub(super) order: &'a Order,
    pub(super) seen: Seen,
    pub(super) outcome: Option<Outcome>,
    /// The user's tree before this call changed it.
    before: Option<Rev>,
    /// The tool's own name, however it was called.
    pub(super) tool: &'a str,
    /// The call as hooks are told of it, once they have let it through.
    pub(super) hook_input: Option<serde_json::Value>,
    /// The files that it wrote, with their bytes.
    pub(super) written: Vec<(String, Vec<u8>)>,
    /// Whether the audit log has the call as allowed.
    logged: bool,
}

/// A command that may run, and how.
pub(super) struct Cleared {
    pub(super) sandbox: Sandbox,
    pub(super) script: String,
    pub(super) network: bool,
    pub(super) read_only: bool,
    pushes: bool,
    _litter: Litter,
}

impl Cleared {
    pub(super) fn job(&self, timeout: Duration, keep: usize) -> Job<'_> {
        // Python trusts a cached module whose source has the same size and second, as a quick edit leaves it. Cargo
        // asks its registry about crates that are already fetched, unless it knows that it is offline.
        const NO_CACHE: (&str, &str) = ("PYTHONDONTWRITEBYTECODE", "1");
        let env = match self.network {
            true => &[NO_CACHE, ("CARGO_NET_OFFLINE", "false")],
            false => &[NO_CACHE, ("CARGO_NET_OFFLINE", "true")],
        };
        Job { command: &self.script, timeout, network: self.network, read_only: self.read_only, keep, env }
    }
}

impl Gate {
    /// The gate of the agent with this assignment.
    pub fn new(commons: Arc<Commons>, assignment: Assignment, permit: Permit) -> Self {
        let (site, fetched, shelf) = Default::default();
        Self { commons, assignment, permit, caller: Caller::Agent, site, fetched, shelf }
    }

    /// Where the agent works. A worktree is made when first needed: most judges never need theirs.
    pub async fn site(&self) -> Result<&Site> {
        let open = || async {
            let Assignment { agent, start: Some(start), .. } = &self.assignment else { return Ok(self.commons.home()) };
            let ran_commands = self.commons.journal.read(&mut 0).iter().any(|entry| {
                matches!(&entry.event, Event::Calling { agent: caller, effect: Effect::Command, .. } if caller == agent)
            });
            Ok(Site { stirred: ran_commands.into(), ..self.commons.worktree(agent, start).await? })
        };
        self.site.get_or_try_init(open).await
    }

    /// Whether the agent's role lets it write `path`.
    pub fn may_write(&self, path: &str) -> bool {
        self.assignment.task.owns(path) || self.permit.writes.iter().any(|glob| covers(glob, path))
    }

    /// Runs one call and journals its result. A refusal or a failure is a result like any other.
    pub(super) async fn pass(&self, order: Order) -> Result<ToolResult> {
        let (commons, agent) = (&self.commons, &self.assignment.agent);
        let resolved = commons.resolve(&order.call).await;
        let tool = resolved.as_ref().map_or(&order.call.name, |(tool, _)| &tool.spec.name).clone();
        let mut call = Call {
            gate: self,
            order: &order,
            seen: Seen::new(),
            outcome: None,
            before: None,
            tool: &tool,
            hook_input: None,
            written: Vec::new(),
            logged: false,
        };
        let ran = async {
            if let Some(text) = call.recover().await? {
                return Ok(text);
            }
            let (found, arguments) = resolved?;
            let allowed = self.permit.allows(&found);
            ensure!(allowed, "refused: the {} role may not use {tool} in this turn", self.assignment.role);
            call.before_hooks(&arguments).await?;
            let text = (found.run)(arguments, &mut call).await?;
            Ok(text + &call.polish().await?)
        };
        let (failed, mut text) = match ran.await.map_err(Halt::within) {
            Ok(text) => (false, text),
            Err(Ok(halt)) => return call.log(&format!("Stopped: {}", halt.reason)).and(Err(halt.into())),
            Err(Err(error)) => (true, format!("Error: {error:#}")),
        };
        if let Some(before) = call.before.take() {
            commons.end_change(Some(agent), before).await?;
        }
        let news = call.after_hooks(&text, failed).await? + &call.catch_up().await?;
        text.extend((self.caller != Caller::Step).then_some(news));
        let text = clip(&commons.masker.mask(&text), order.cap);
        if failed || !call.logged {
            call.log(if failed { &text } else { "allowed" })?;
        }
        let result = ToolResult { text, failed, seen: call.seen, outcome: call.outcome };
        commons
            .journal
            .record(Event::Called { agent: agent.clone(), call: order.call.id, tool, result: result.clone() })
            .await;
        Ok(result)
    }

    /// Why the agent may change nothing, if so.
    fn read_only(&self) -> Option<String> {
        let writer = matches!(self.assignment.duty, Duty::Write { .. }) && !self.permit.writes.is_empty();
        match self.commons.mode() {
            Mode::Plan => Some("refused: plan mode changes nothing. Describe the change instead".into()),
            _ => (!writer)
                .then(|| format!("refused: the {} role may not change files in this turn", self.assignment.role)),
        }
    }

    /// Whether the user is asked before their own tree changes.
    fn asks_before_changes(&self) -> bool {
        self.commons.mode() == Mode::Normal && self.assignment.start.is_none()
    }

    pub(super) async fn ask(&self, action: &str, detail: &str, rule: Option<String>, bypass: &str) -> Result<()> {
        self.commons
            .ask(&self.assignment.agent, action, detail, rule, bypass)
            .await?
            .map_err(|no| anyhow!("refused: {no}"))
    }
}

impl Call<'_> {
    /// A path that may be read.
    pub async fn readable(&self, path: &str) -> Result<SafePath> {
        Ok(self.gate.site().await?.guard.resolve(path, Access::Read)?)
    }

    /// A path that this agent may write.
    pub async fn writable(&self, path: &str) -> Result<SafePath> {
        self.claim(self.gate.site().await?.guard.resolve(path, Access::Write)?).await
    }

    /// Gives back a path that the path rules let be written, if the agent's mode, role and scope do too.
    pub(super) async fn claim(&self, path: SafePath) -> Result<SafePath> {
        self.may_change()?;
        let Assignment { role, task, .. } = &self.gate.assignment;
        let name = path.relative();
        let allowed = || self.gate.permit.writes.join(", ");
        ensure!(self.gate.may_write(name), "refused: the {role} role writes only its task's files and {}", allowed());
        match self.gate.commons.scopes.claim(&task.id, name) {
            // An agent in the user's tree is alone there, so its claims are no news.
            Ok(true) if self.gate.assignment.start.is_some() => {
                self.gate.commons.journal.record(Event::Widened { task: task.id.clone(), path: name.into() }).await
            }
            Ok(_) => {}
            Err(owner) => bail!(
                "refused: {name} is outside your scope and belongs to task `{owner}`, which is running now. \
                 Leave it alone, and say in your answer what it needs"
            ),
        }
        Ok(path)
    }

    /// Fails if the agent may change nothing.
    pub fn may_change(&self) -> Result<()> {
        self.gate.read_only().map_or(Ok(()), |why| Err(anyhow!(why)))
    }

    /// Gets the consent that the mode wants for an edit.
    pub(super) async fn may_edit(&self, action: &str, detail: impl FnOnce() -> String) -> Result<()> {
        if !self.gate.asks_before_changes() {
            return Ok(());
        }
        self.gate.ask(action, &detail(), Some(EDITS.into()), "pass -y or `-m auto-edit`").await
    }

    /// Runs a command in the sandbox.
    pub async fn execute(&mut self, command: &str, timeout: Duration, network: bool) -> Result<Output> {
        let cleared = self.clear(command, network, false).await?;
        let mut output = checks::in_turn(command, cleared.sandbox.run(cleared.job(timeout, self.room()))).await?;
        if cleared.pushes && !output.ok() {
            output.text += NO_LOGIN;
        }
        Ok(output)
    }

    /// Judges a command, gets the consent that it needs, and journals that it begins. An `opaque` one goes to a
    /// program that may not read it as a shell would, so it never counts as harmless.
    pub(super) async fn clear(&mut self, command: &str, network: bool, opaque: bool) -> Result<Cleared> {
        let (gate, config) = (self.gate, self.gate.commons.config());
        let site = gate.site().await?;
        let (harmless, pushes) = match safety::judge(command, &config.safety, site.guard.root()) {
            Ruling::Refused(why) => bail!("refused: {why}"),
            ruling => (ruling == Ruling::ReadOnly && !opaque, ruling == Ruling::Pushes),
        };
        let read_only = harmless || gate.read_only().is_some();
        let network = network || pushes;
        ensure!(
            gate.commons.masker.unmask(command) == command,
            "refused: a command would get a [masked:...] placeholder as it is; file_write and file_edit restore it"
        );
        ensure!(!network || gate.commons.mode() != Mode::Plan, "refused: plan mode has no network and pushes nothing");
        let action = match (pushes, network) {
            (true, _) => "push, with the network",
            (_, true) => "run a command with the network",
            _ => "run a command",
        };
        if let Some(gaps) = gate.commons.gaps() {
            gate.ask(&format!("{action} in an incomplete sandbox ({gaps})"), command, None, UNSANDBOXED).await?;
        } else if network {
            self.reach(action, command, &format!("run `{command}` with the network")).await?;
        } else if !read_only && gate.asks_before_changes() {
            gate.ask(action, command, Some(rule_for(command)), "pass -y or `-m auto-edit`").await?;
        }
        if !read_only {
            site.stirred.store(true, std::sync::atomic::Ordering::Relaxed);
            gate.fetched.get_or_try_init(|| gate.commons.fetch(site)).await?;
        }
        self.begin(Effect::Command, !read_only).await?;
        // An `ls` that was not asked about must be the system's own.
        let mut script = if harmless { command.into() } else { format!("{IN_VIRTUALENV}; {command}") };
        if gate.caller == Caller::Step && self.tool == "shell_exec" {
            let then = format!(r#"s=$?; printf {STDERR_FOLLOWS}; tail -c 20000 "$e"; rm -f "$e"; exit $s"#);
            script = format!("e=$(mktemp); (unset e; {script}\n) 2>\"$e\"; {then}");
        }
        let _litter = Litter::of_command(site.guard.root(), command, &gate.commons.charter.goal);
        Ok(Cleared { sandbox: self.kept::<Ports>().share(&site.sandbox), script, network, read_only, pushes, _litter })
    }

    /// Gets consent for an `action` beyond the sandbox: the network, the desktop, a push. `rule` covers its like.
    pub async fn reach(&self, action: &str, detail: &str, rule: &str) -> Result<()> {
        match self.gate.commons.mode() {
            Mode::Plan => bail!("refused: in plan mode, foxden does not {action}"),
            Mode::Normal | Mode::AutoEdit => self.gate.ask(action, detail, Some(rule.into()), "pass -y").await,
            Mode::Yolo | Mode::Daemon => Ok(()),
        }
    }

    /// What a family of tools keeps between calls in this tree: until the run ends, or a worktree's agent stops.
    pub fn kept<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        if self.gate.assignment.start.is_some() { self.gate.shelf.get() } else { self.gate.commons.shelf.get() }
    }

    /// The bytes that a result may fill, leaving some for a line about it.
    pub fn room(&self) -> usize {
        self.order.cap.saturating_sub(300)
    }

    fn log(&self, decision: &str) -> Result<()> {
        let Gate { commons, assignment, .. } = self.gate;
        commons.audit(&assignment.agent, self.tool, self.order.call.arguments.clone().into(), decision)
    }

    /// Logs and journals an effect before it happens, with a snapshot for `undo` if it can change the user's tree.
    pub(super) async fn begin(&mut self, effect: Effect, changes: bool) -> Result<()> {
        let Gate { commons, assignment, .. } = self.gate;
        self.log("allowed")?;
        self.logged = true;
        if changes && assignment.start.is_none() {
            self.before = Some(commons.begin_change(&assignment.agent, effect, None).await?);
        } else {
            commons.journal.record(Event::Calling { agent: assignment.agent.clone(), effect, before: None }).await;
        }
        Ok(())
    }

    /// The result of a call that was cut off, or `None` if it provably did nothing and can simply run.
    async fn recover(&mut self) -> Result<Option<String>> {
        let Some((effect, before)) = &self.order.begun else { return Ok(None) };
        let text = match effect {
            Effect::Command => CUT_OFF,
            Effect::Write(files) => {
                let root = self.gate.site().await?.guard.root();
                let on_disk = |path: &String| version(std::fs::read(root.join(path)).ok().as_deref());
                match files.iter().filter(|(path, wanted)| on_disk(path) == **wanted).count() {
                    0 => return Ok(None),
                    done if done < files.len() => CUT_OFF,
                    _ => {
                        self.seen.clone_from(files);
                        "Done."
                    }
                }
            }
        };
        self.before.clone_from(before);
        Ok(Some(text.into()))
    }
}

/// What "always" means for `command`: a program with its subcommand, or else exactly this.
fn rule_for(command: &str) -> String {
    match re!(r"^([\w.-]+ [a-z][a-z-]*)( [\w ./:=@,+-]*)?$").captures(command.trim()) {
        Some(simple) => format!("run `{}` with any plain arguments", &simple[1]),
        None => format!("run `{command}`"),
    }
}
