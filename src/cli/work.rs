//! The commands that set agents to work, and the loop that attends a run until it ends.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use tokio::sync::mpsc;

use crate::config::Project;
use crate::journal::Store;
use crate::protocol::{Command, Event, Image, Shape, Verdict};
use crate::swarm::Run;
use crate::ui::{Output, Progress, Signals};

const MAX_TASK_BYTES: u64 = 4 << 20;
const MAX_IMAGE_BYTES: u64 = 20 << 20;

pub async fn start(project: Project, shape: Shape, task: &str, images: &[PathBuf], output: Output) -> Result<u8> {
    attend(Run::start(project, shape, &self::task(task)?, self::images(images)?).await?, output).await
}

/// The task that an argument gives.
pub fn task(argument: &str) -> Result<String> {
    if argument == "-" { standard_input() } else { Ok(argument.into()) }
}

pub fn images(paths: &[PathBuf]) -> Result<Vec<Image>> {
    paths.iter().map(|path| image(path).with_context(|| format!("cannot use {}", path.display()))).collect()
}

pub async fn resume(project: Project, id: Option<&str>, output: Output) -> Result<u8> {
    let record = Store::open(&project.state())?.find(id)?;
    if let Some(summary) = record.summary.filter(|summary| !summary.verdict.resumable()) {
        output.warn(&format!("Run {} has already ended; there is nothing to resume.", summary.run));
        // A closed pipe must not turn a failed run into exit 0.
        let _ = output.summary(&summary);
        return Ok(summary.verdict.exit_code());
    }
    attend(Run::resume(project, &record.charter.run).await?, output).await
}

pub async fn attend(mut run: Run, output: Output) -> Result<u8> {
    let mut signals = Signals::catch()?;
    let (mut progress, mut stopping, mut code) = (Progress::new(output), false, Verdict::Aborted.exit_code());
    let ((answers, mut answered), mut asked) = (mpsc::unbounded_channel(), 0);
    loop {
        tokio::select! {
            entry = run.next() => {
                let Some(entry) = entry else { return Ok(code) };
                progress.show(&entry);
                match &entry.event {
                    Event::Asked { id, question } => {
                        asked = *id;
                        let answers = answers.clone();
                        progress.ask(question, move |answer| drop(answers.send(answer)));
                    }
                    Event::Ended(summary) => code = summary.verdict.exit_code(),
                    _ => {}
                }
            }
            Some(answer) = answered.recv() => {
                progress.answered();
                run.send(Command::Answer(asked, answer));
            }
            () = signals.next() => {
                // A second signal does not wait for the run to tidy up. The journal has all that `resume` needs.
                if std::mem::replace(&mut stopping, true) {
                    return Ok(Verdict::Interrupted.exit_code());
                }
                run.send(Command::Interrupt);
            }
        }
    }
}

fn standard_input() -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_TASK_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_TASK_BYTES, "the task is over {} MiB", MAX_TASK_BYTES >> 20);
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn image(path: &Path) -> Result<Image> {
    let kind = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("jpg" | "jpeg") => "jpeg".into(),
        Some(kind @ ("png" | "gif" | "webp")) => kind.to_owned(),
        _ => bail!("a picture must be a PNG, JPEG, GIF or WebP file"),
    };
    ensure!(path.metadata()?.len() <= MAX_IMAGE_BYTES, "it is over {} MiB", MAX_IMAGE_BYTES >> 20);
    Ok(Image {
        media_type: format!("image/{kind}"),
        base64: base64::prelude::BASE64_STANDARD.encode(std::fs::read(path)?),
    })
}
