//! The cache of models: a GGUF file is either absent from it or whole.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;

use super::catalog::{Format, Model};
use super::hub::{Download, Hub};
use super::server::Process;
use super::{Show, convert, gguf};
use crate::protocol::Event;

/// A folder of models, and the means to fill it.
pub struct Store<'a> {
    pub folder: PathBuf,
    pub hub: Hub,
    /// `llama-server`, beside which `llama-quantize` is installed.
    pub program: &'a Path,
    pub show: Show<'a>,
}

impl Store<'_> {
    /// Where `model` is, or will be.
    pub fn path(&self, model: &Model) -> PathBuf {
        self.folder.join(model.name).with_added_extension("gguf")
    }

    /// Tells the user something.
    pub fn note(&self, text: String) {
        (self.show)(Event::Note { text });
    }

    /// The GGUF file of `model`, which is downloaded if it is missing.
    pub async fn get(&self, model: &'static Model) -> Result<PathBuf> {
        let path = self.path(model);
        if !path.is_file() {
            self.add(model, &path).await.with_context(|| format!("{} could not be downloaded", model.name))?;
        }
        Ok(path)
    }

    async fn add(&self, model: &'static Model, path: &Path) -> Result<()> {
        let _lock = self.lock(model).await.with_context(|| format!("cannot write to {}", self.folder.display()))?;
        if path.is_file() {
            return Ok(());
        }
        let folder = &path.with_extension("partial");
        fs::create_dir_all(folder)?;
        self.note(format!("Downloading {} ({}) to {}.", model.name, DecimalBytes(model.size), self.folder.display()));
        let progress = &|done, total| (self.show)(Event::Downloading { name: model.name.into(), done, total });
        let download = |file, copies| Download { repo: model.repo, file, folder, copies, progress };

        let made = match model.format {
            Format::Gguf(file) => {
                self.hub.fetch(&download(file, 1)).await?;
                let file = folder.join(file);
                gguf::shape(&file).map(|_| file)
            }
            Format::Safetensors => {
                let quantize = self.quantizer()?;
                for file in convert::DESCRIPTIONS {
                    self.hub.fetch(&Download { progress: &|_, _| (), ..download(file, 1) }).await?;
                }
                // The checkpoint, its conversion and the quantised model are on disk together.
                self.hub.fetch(&download(convert::WEIGHTS, 3)).await?;
                self.note(format!("Converting {} to GGUF.", model.name));
                build(model.name, folder, &quantize).await.context("it cannot be converted")
            }
        };
        let added = made.and_then(|file| Ok(fs::rename(file, path)?));
        // Also after a failure: whole files that made no model would fail every later try too.
        fs::remove_dir_all(folder)?;
        added
    }

    /// Waits until no other process is downloading `model`.
    async fn lock(&self, model: &Model) -> Result<File> {
        fs::create_dir_all(&self.folder)?;
        let file = File::create(self.path(model).with_extension("lock"))?;
        let mut waiting = Some(format!("Waiting for another foxden to download {}.", model.name));
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => waiting.take().into_iter().for_each(|note| self.note(note)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    fn quantizer(&self) -> Result<PathBuf> {
        let beside = fs::canonicalize(self.program)?.with_file_name("llama-quantize");
        let found = which::which(beside).or_else(|_| which::which("llama-quantize")).ok();
        found.context("llama-quantize, a part of llama.cpp, is neither beside llama-server nor on PATH")
    }
}

/// Makes a quantised GGUF file of the checkpoint in `folder`.
async fn build(name: &'static str, folder: &Path, quantize: &Path) -> Result<PathBuf> {
    let [exact, small, log] = ["bf16.gguf", "q8_0.gguf", "quantize.log"].map(|file| folder.join(file));
    let (source, target) = (folder.to_owned(), exact.clone());
    tokio::task::spawn_blocking(move || convert::convert(name, &source, &target)).await??;
    // Eight bits, because a model this small has little quality to spare.
    let mut process = Process::spawn(quantize, &log, |command| command.args([&exact, &small]).arg("Q8_0"))?;
    let (succeeded, account) = process.wait().await;
    ensure!(succeeded, account);
    File::open(&small)?.sync_all()?;
    Ok(small)
}
