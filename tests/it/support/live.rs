//! The program while it runs, and the processes that it starts.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Output};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Den, Model, Ran, eventually};

/// A run with `--json`. It is killed if the test fails first.
pub struct Live {
    child: Child,
    stdout: BufReader<ChildStdout>,
    read: String,
}

impl Den {
    pub fn start(&self, model: &Model, args: &[&str]) -> Live {
        Live::new(self.command(args).args(["--endpoint", &model.url]))
    }
}

impl Live {
    pub fn new(command: &mut Command) -> Self {
        let mut child = command.arg("--json").spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child, read: String::new() }
    }

    /// The next event, unless the program has ended.
    pub fn event(&mut self) -> Option<Value> {
        let from = self.read.len();
        self.stdout.read_line(&mut self.read).unwrap();
        serde_json::from_str(&self.read[from..]).ok()
    }

    pub fn signal(self, signal: Signal) -> Ran {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.finish()
    }

    pub fn finish(mut self) -> Ran {
        let mut stderr = Vec::new();
        self.stdout.read_to_string(&mut self.read).unwrap();
        self.child.stderr.take().unwrap().read_to_end(&mut stderr).unwrap();
        let whole_lines = self.read.rfind('\n').map_or(0, |end| end + 1);
        Output { status: self.child.wait().unwrap(), stdout: self.read[..whole_lines].into(), stderr }.into()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A command that sleeps for ten minutes, and can be told from every other process.
pub struct Nap(pub String);

impl Nap {
    pub fn unique() -> Self {
        Self(format!("sleep 600.{}", fastrand::u32(1_000_000_000..)))
    }

    pub fn wait_for(&self, count: usize) {
        eventually("the commands sleep", || processes().lines().filter(|line| line.trim() == self.0).count() == count);
    }

    pub fn wait_until_gone(&self) {
        eventually("no process is left", || !processes().contains(&self.0));
    }
}

fn processes() -> String {
    String::from_utf8_lossy(&Command::new("ps").args(["-Aww", "-o", "args"]).output().unwrap().stdout).into()
}
