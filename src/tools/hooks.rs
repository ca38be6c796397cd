//! The user's commands around each call and at the end of a run.
//!
//! A hook runs in the sandbox, since whatever it reads from the tree may be a model's. Its scripts are locked.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::registry::Arguments;
use super::{Call, Commons, Site};
use crate::config::{Hook, HookEvent, HookSettings, Mode, Preset, Project, read_text, trust};
use crate::protocol::{Halt, Summary, clip, covers};
use crate::safety::{Exit, Job, Output};
use crate::supervise::blocking;

/// The most bytes of a hook's output that anyone is told.
pub(super) const MAX_OUTPUT: usize = 4_000;
/// Other names that tools take for an argument. A guard sees only the usual one.
const ALIASES: [(&str, &str); 3] = [("file_path", "path"), ("old_string", "old_str"), ("new_string", "new_str")];

/// A run's hooks.
pub(super) struct Hooks {
    settings: Mutex<HookSettings>,
    armed: Vec<Armed>,
}

/// A hook, with its files as they were before any model acted.
struct Armed {
    hook: Hook,
    scripts: Vec<(PathBuf, Option<Vec<u8>>)>,
    /// The files outside the project that it may write.
    logs: Vec<PathBuf>,
}

impl Hooks {
    pub fn new(Project { root, config, trusted, .. }: &Project) -> Self {
        let arm = |hook: &Hook| {
            let scripts = hook.scripts(root);
            let users = scripts.iter().filter(|path| *trusted || !path.starts_with(root));
            let sources = users.flat_map(|path| read_text(path)).chain([hook.command.clone()]);
            let logs = sources.flat_map(|source| Hook::logs(&source, root)).collect();
            let scripts = scripts.into_iter().map(|path| (path.clone(), fs::read(path).ok())).collect();
            Armed { hook: hook.clone(), scripts, logs }
        };
        let settings = config.hooks.in_force();
        Self { armed: settings.run.iter().map(arm).collect(), settings: settings.into() }
    }

    /// The files of the project that decide what the hooks and MCP servers do, from its root.
    pub fn controls(&self, project: &Project) -> Vec<PathBuf> {
        let scripts = self.armed.iter().flat_map(|armed| &armed.scripts).map(|(path, _)| path.clone());
        // A change to any of these would end the trust that a project's hooks rest on.
        let trusted = (project.trusted && !self.armed.is_empty()).then(|| trust::covered(&project.root));
        let files = scripts
            .chain(project.config.mcp.scripts(&project.root))
            .chain(trusted.into_iter().flatten())
            .flat_map(fs::canonicalize);
        files.filter_map(|path| Some(path.strip_prefix(&project.root).ok()?.into())).collect()
    }

    fn on(&self, event: HookEvent, tool: Option<&str>) -> impl Iterator<Item = &Armed> {
        self.armed.iter().filter(move |Armed { hook, .. }| {
            let named = |tool: &str| hook.globs().any(|glob| covers(&glob, &tool.to_lowercase()));
            hook.event == event && (hook.tools.is_empty() || tool.is_none_or(named))
        })
    }

    pub fn has(&self, preset: Preset) -> bool {
        self.settings.lock().presets.contains(&preset)
    }
}

impl Commons {
    /// The presets that are on now, and the user's own hooks.
    pub fn hooks(&self) -> HookSettings {
        self.hooks.settings.lock().clone()
    }

    /// A warning for each name in a hook's `tools` that is no tool's, since that hook would not run where it is meant to.
    pub fn idle_hooks(&self) -> impl Iterator<Item = String> {
        let globs =
            self.hooks.armed.iter().flat_map(|armed| armed.hook.globs()).filter(|glob| !glob.starts_with("mcp"));
        let is_idle = |glob: &String| !self.tools.all().iter().any(|tool| covers(glob, &tool.spec.name.to_lowercase()));
        globs
            .filter(is_idle)
            .map(|glob| format!("a hook is for `{glob}`, which matches no tool; `foxden tools` lists them"))
    }

    /// Switches a preset on or off for the rest of the run.
    pub fn switch_preset(&self, preset: Preset, on: bool) {
        self.hooks.settings.lock().switch(preset, on);
    }

    /// Runs what is due when work ends with `summary`. Nothing here changes the verdict.
    pub async fn stop_hooks(&self, summary: &Summary) {
        let Summary { verdict, reason, answer, .. } = summary;
        if self.hooks.has(Preset::AutoCommit)
            && verdict.exit_code() == 0
            && let Err(error) = self.auto_commit().await
        {
            self.journal.note(format!("auto-commit made no commit: {error:#}")).await;
        }
        for armed in self.hooks.on(HookEvent::Stop, None) {
            let input = json!({"verdict": verdict, "reason": reason, "answer": answer});
            if let Err(error) = self.fire(armed, &self.home(), input).await {
                self.journal.note(self.masker.mask(&format!("{error:#}"))).await;
            }
        }
    }

    /// Runs a hook at `site`. What it changes in the user's tree is the run's to undo.
    async fn fire(&self, armed: &Armed, site: &Site, mut input: Value) -> Result<()> {
        let Hook { event, command, timeout_secs, .. } = &armed.hook;
        (input["event"], input["run"]) = (json!(event), json!(self.charter.run));
        let command = self.unmasked(command)?;
        self.allow_own_commands().await?;
        let before = blocking(|| site.worktree.is_none().then(|| self.workspace.snapshot()).transpose())?;
        let output = self.run_hook(armed, &command, site, &input).await;
        if let Some(before) = before {
            self.end_change(None, before).await?;
        }
        let (how, text) = match output.map(|output| (output.exit, output.text)) {
            Ok((Exit::Code(0), _)) => return Ok(()),
            Ok((Exit::Code(code), text)) => (format!("exited with {code}"), text),
            Ok((Exit::Signal(signal), text)) => (format!("was killed by signal {signal}"), text),
            Ok((Exit::TimedOut, text)) => (format!("timed out after {timeout_secs} s"), text),
            Err(error) => ("could not run".into(), format!("{error:#}")),
        };
        let name = clip(self.masker.mask(&command).lines().next().unwrap_or_default(), 80);
        Err(anyhow!("the {event:?} hook `{name}` {how}: {}", text.trim()))
    }

    async fn run_hook(&self, armed: &Armed, command: &str, site: &Site, input: &Value) -> Result<Output> {
        let (Armed { hook, scripts, logs }, root) = (armed, &self.project.root);
        let mut call = tempfile::NamedTempFile::new_in(self.project.state())?;
        writeln!(call, "{input}")?;
        let mut files = vec![(call.path().canonicalize()?, false)];
        for (path, bytes) in scripts {
            let here = path.strip_prefix(root).map_or(path.clone(), |inside| site.guard.root().join(inside));
            ensure!(fs::read(here).ok() == *bytes, "{} is not as it was when the run began", path.display());
            files.extend((!path.starts_with(root)).then(|| (path.clone(), false)));
        }
        let placeholders: Vec<_> = logs.iter().filter_map(|path| Placeholder::at(path)).collect();
        files.extend(logs.iter().filter(|path| path.is_file()).map(|path| (path.clone(), true)));
        let (stdin, guards) = (files[0].0.to_string_lossy(), hook.event == HookEvent::PreToolUse);
        let job = Job {
            command: &format!("exec <\"$HOOK_INPUT\"; {command}"),
            timeout: Duration::from_secs(hook.timeout_secs),
            network: hook.network && self.mode() != Mode::Plan,
            read_only: self.mode() == Mode::Plan,
            keep: MAX_OUTPUT,
            // Or a `json.py` that a model put beside a guard would run in its place.
            env: &[("HOOK_INPUT", &stdin), ("PYTHONSAFEPATH", if guards { "1" } else { "" })],
        };
        let output = site.sandbox.run_showing(job, files.clone()).await;
        drop(placeholders);
        output
    }
}

/// An empty file, since only what exists can be shown in the sandbox. It goes again unless it was written.
struct Placeholder<'a>(&'a Path);

impl<'a> Placeholder<'a> {
    fn at(path: &'a Path) -> Option<Self> {
        File::create_new(path).and_then(|file| file.set_modified(UNIX_EPOCH)).ok().map(|()| Self(path))
    }
}

impl Drop for Placeholder<'_> {
    fn drop(&mut self) {
        if self.0.metadata().and_then(|file| file.modified()).is_ok_and(|time| time == UNIX_EPOCH) {
            let _ = fs::remove_file(self.0);
        }
    }
}

impl Call<'_> {
    /// Fails unless every guard lets the call through.
    pub(super) async fn before_hooks(&mut self, arguments: &Arguments) -> Result<()> {
        let (commons, who) = (&self.gate.commons, &self.gate.assignment);
        if commons.hooks.armed.is_empty() {
            return Ok(());
        }
        let mut arguments = arguments.clone();
        for (alias, usual) in ALIASES {
            arguments.remove(alias).map(|value| arguments.entry(usual).or_insert(value));
        }
        let tool = self.tool;
        let input = json!({"tool": tool, "name": tool, "arguments": arguments, "agent": who.agent, "role": who.role});
        for armed in commons.hooks.on(HookEvent::PreToolUse, Some(tool)) {
            commons.fire(armed, self.gate.site().await?, input.clone()).await.map_err(|why| why.context("refused"))?;
        }
        self.hook_input = Some(input);
        Ok(())
    }

    /// Runs the hooks that follow a call with this result, and gives what the model should know of them.
    pub(super) async fn after_hooks(&mut self, text: &str, failed: bool) -> Result<String> {
        let (commons, mut news) = (&self.gate.commons, String::new());
        let Some(mut input) = self.hook_input.take() else { return Ok(news) };
        (input["result"], input["failed"]) = (json!(commons.masker.mask(text)), json!(failed));
        for armed in commons.hooks.on(HookEvent::PostToolUse, Some(self.tool)) {
            match commons.fire(armed, self.gate.site().await?, input.clone()).await.map_err(Halt::within) {
                Ok(()) => {}
                Err(Ok(halt)) => return Err(halt.into()),
                Err(Err(error)) => {
                    commons.journal.note(commons.masker.mask(&format!("{error:#}"))).await;
                    news += &format!("\nAfterwards, {error:#}");
                }
            }
        }
        Ok(news)
    }
}
