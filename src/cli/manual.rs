//! Shell completions and man pages, made from the same definition as `--help`.

use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use super::args::Args;
use crate::ui::Output;

pub fn completions(shell: Shell, output: Output) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "foxden", &mut script);
    let script = String::from_utf8(script)?;
    output.styled_row(&json!({"shell": shell.to_string(), "script": script}), script.trim_end())
}

/// Prints the main page, or writes it to `folder` with one for each command.
pub fn man(folder: Option<&Path>, output: Output) -> Result<()> {
    if let Some(folder) = folder {
        let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Args::command(), folder));
        let folder = folder.display().to_string();
        written.with_context(|| format!("cannot write to {folder}"))?;
        return output.row(&json!({"folder": folder}), &format!("Wrote the man pages to {folder}."));
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(Args::command()).render(&mut page)?;
    let page = String::from_utf8(page)?;
    output.styled_row(&json!({"page": page}), page.trim_end())
}
