//! Runs the few programs that are of no use inside the sandbox: git with the user's keys, and container engines.

use std::time::Duration;

use anyhow::Context;

use super::process::{Running, watched};
use super::view::View;
use super::{Output, Sandbox, env};

/// No hook or monitor runs outside the sandbox, since those run the project's code.
const GIT: [(&str, &str); 2] = [("core.hooksPath", "/dev/null"), ("core.fsmonitor", "false")];

/// A script of foxden's own, to which the user has consented.
#[derive(Clone, Copy, Debug)]
pub struct Outside<'a> {
    /// Shell text, for sh.
    pub script: &'a str,
    /// Shell text to run afterwards, however the script ends.
    pub cleanup: &'a str,
    /// Whether it is git at work on the user's repository, and gets the variables that hold keys.
    pub keys: bool,
    /// When to kill it.
    pub timeout: Duration,
    /// Bytes of output to keep.
    pub keep: usize,
}

impl Sandbox {
    /// Runs `job` at the root, unconfined and with no terminal. Dropping the future kills it.
    pub async fn run_outside(&self, job: Outside<'_>) -> anyhow::Result<Output> {
        let (guard, mut command) = (&self.0.guard, watched(job.cleanup));
        if job.keys {
            // A command may since have made another `.git`, with settings of its own.
            let repo = self.0.repo.as_ref().context("this folder was no git repository when foxden started")?;
            command.env("GIT_DIR", &repo.own).env("GIT_COMMON_DIR", &repo.common).env("GIT_WORK_TREE", &repo.top);
        } else {
            command.env_clear().envs(env::inherited(guard));
        }
        // An agent can put a program of any name in the project's virtual environment.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_foreign = |folder: &std::path::PathBuf| !crate::safety::guard::real(folder).starts_with(guard.project());
        let path = std::env::split_paths(&path).filter(|folder| folder.is_absolute()).filter(is_foreign);
        command.env("PATH", std::env::join_paths(path)?).envs(env::unattended(&GIT, true));
        command.args(["/bin/sh", "-c", job.script]).current_dir(guard.root());
        Ok(Running::start(command, &View::default())?.finish(job.timeout, job.keep).await?)
    }
}
