//! The project's `audit.jsonl`: a line for every call and every decision about one.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Commons;
use crate::protocol::clip;
use crate::safety::each_string;

pub(super) struct Audit {
    path: PathBuf,
    run: String,
}

impl Audit {
    pub fn new(state: &Path, run: &str) -> Self {
        Self { path: state.join("audit.jsonl"), run: run.into() }
    }
}

impl Commons {
    /// Logs what was decided about `subject`, which `actor` wanted of `tool`.
    pub fn audit(&self, actor: &str, tool: &str, subject: Value, decision: &str) -> Result<()> {
        let Audit { path, run } = &self.audit;
        let at = jiff::Timestamp::now().to_string();
        let mut line =
            json!({"at": at, "run": run, "agent": actor, "tool": tool, "subject": subject, "decision": decision});
        // Strings that are whole files are shortened: the journal has them.
        each_string(&mut line, &|text| clip(&self.masker.mask(text), 2_000));
        // One write to a file in append mode, so that lines from several processes never mix.
        let file = File::options().create(true).append(true).mode(0o600).open(path);
        let written = file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}
