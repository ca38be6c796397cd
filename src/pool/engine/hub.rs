//! Resumable downloads from Hugging Face.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::DecimalBytes;
use reqwest::{Client, Response, StatusCode, header};
use tokio::io::{AsyncWriteExt, BufWriter};

use crate::config::Secret;
use crate::llm::http_client;

/// Bytes between two writes, and two reports of progress.
const STEP: u64 = 4 << 20;

/// Hugging Face, or a mirror of it.
pub struct Hub {
    pub endpoint: String,
    pub token: Option<Secret>,
}

/// One file to download.
pub struct Download<'a> {
    pub repo: &'a str,
    pub file: &'a str,
    /// Where it goes. It appears under its own name only when it is whole.
    pub folder: &'a Path,
    /// How many times its size the disk must have room for.
    pub copies: u64,
    /// Takes the bytes on disk and the bytes in all.
    pub progress: &'a (dyn Fn(u64, u64) + Send + Sync),
}

impl Hub {
    /// The hub that `HF_ENDPOINT` and `HF_TOKEN` describe.
    pub fn from_env() -> Self {
        let var =
            |name| std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        Self {
            endpoint: var("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: var("HF_TOKEN").map(Secret),
        }
    }

    /// Downloads a file, from where the last try stopped. A broken connection is retried while that gains ground.
    pub async fn fetch(&self, download: &Download<'_>) -> Result<()> {
        let target = download.folder.join(download.file);
        if target.is_file() {
            return Ok(());
        }
        let part = target.with_added_extension("part");
        // A mirror may fetch a large file itself before it answers.
        let client =
            http_client().connect_timeout(Duration::from_secs(15)).read_timeout(Duration::from_secs(300)).build()?;
        let mut furthest = length(&part);
        while let Err(error) = self.extend(&client, download, &part).await {
            if length(&part) <= furthest {
                return Err(error);
            }
            furthest = length(&part);
        }
        Ok(fs::rename(part, target)?)
    }

    /// Completes `part` over one connection.
    async fn extend(&self, client: &Client, download: &Download<'_>, part: &Path) -> Result<()> {
        let stamp = part.with_extension("version");
        let mut done = length(part);
        let mut response = self.get(client, download, done).await?;
        let resumed = response.status() == StatusCode::PARTIAL_CONTENT
            && fs::read_to_string(&stamp).is_ok_and(|stamp| stamp == version(&response, done));
        // The file changed since the last try, or the server cannot resume. An outage must not cost what is on disk.
        let answered = response.status().is_success() || response.status() == StatusCode::RANGE_NOT_SATISFIABLE;
        if done > 0 && answered && !resumed {
            done = 0;
            response = self.get(client, download, 0).await?;
        }
        if !response.status().is_success() {
            bail!("the hub answered {} for {}/{}", response.status(), download.repo, download.file);
        }
        let total = done.saturating_add(response.content_length().unwrap_or(0));
        ensure_room(download.folder, total.saturating_mul(download.copies).saturating_sub(length(part)))?;

        let file = tokio::fs::File::options().create(true).append(true).open(part).await?;
        file.set_len(done).await?;
        fs::write(stamp, version(&response, done))?;
        let mut file = BufWriter::with_capacity(STEP as usize, file);
        let copied = async {
            while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
                file.write_all(&chunk).await?;
                let before = done;
                done += chunk.len() as u64;
                if done / STEP > before / STEP || done == total {
                    (download.progress)(done, total.max(done));
                }
            }
            anyhow::Ok(())
        }
        .await;
        file.flush().await?;
        copied.context("the download broke off; running again resumes it")?;
        Ok(file.get_ref().sync_all().await?)
    }

    async fn get(&self, client: &Client, download: &Download<'_>, from: u64) -> Result<Response> {
        let endpoint = self.endpoint.trim_end_matches('/');
        let mut request = client.get(format!("{endpoint}/{}/resolve/main/{}", download.repo, download.file));
        if let Some(Secret(token)) = &self.token {
            // reqwest drops it on a redirect to another host.
            request = request.bearer_auth(token);
        }
        if from > 0 {
            request = request.header(header::RANGE, format!("bytes={from}-"));
        }
        // URLs stay out of errors: a mirror's may hold a password, and a redirect's a signature.
        let response = request.send().await.map_err(reqwest::Error::without_url);
        response.context("the hub cannot be reached (check the network, or set HF_ENDPOINT to a mirror)")
    }
}

/// What tells one upload of a file from the next, given a response that starts at byte `from`.
fn version(response: &Response, from: u64) -> String {
    let total = response.content_length().map(|rest| rest.saturating_add(from));
    format!("{total:?} {:?}", response.headers().get(header::ETAG))
}

fn length(file: &Path) -> u64 {
    fs::metadata(file).map_or(0, |metadata| metadata.len())
}

fn ensure_room(folder: &Path, needed: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    ensure!(
        free >= needed,
        "it needs {} in {}, where {} is free (make room, or set FOXDEN_HOME to another disk)",
        DecimalBytes(needed),
        folder.display(),
        DecimalBytes(free)
    );
    Ok(())
}
