//! Gets the pool a backend: the configured one, one found on loopback, or a `llama-server` of foxden's own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Pool;
use super::actor::Request;
use super::engine::{self, Progress, Server};
use crate::config::{Config, Mode, Style};
use crate::llm::{self, Backend, ErrorKind, Info};
use crate::protocol::{Event, Verdict};

/// Below this many parameters, a model whose template has no tools will not manage them from a description either.
const SMALL_MODEL: u64 = 4_000_000_000;

/// The life of the pool's child. It lasts as long as a server that it started does.
pub(super) async fn life(pool: Pool) -> Result<()> {
    let (backend, server) = match connect(&pool).await {
        Ok(connected) => connected,
        Err(error) => {
            pool.journal.record(Event::Halted { verdict: Verdict::Unreachable, reason: format!("{error:#}") }).await;
            return Ok(());
        }
    };
    let info = backend.info();
    pool.backend.send_replace(Some(Arc::new(backend)));
    pool.link.cast(Request::Connected(info.clone()));
    let style = pool.project.config.agent.style.unwrap_or_else(|| expected_style(&info));
    let Info { server: name, url, model, window, .. } = info;
    pool.journal.record(Event::Connected { server: name.into(), url, model, window, style }).await;
    if let Some(mut server) = server {
        let how = server.exited().await;
        pool.backend.send_replace(None);
        bail!("llama-server stopped: {how}");
    }
    Ok(())
}

impl From<Progress> for Event {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::Note(text) => Self::Note { text },
            Progress::Download { name, done, total } => Self::Downloading { name, done, total },
        }
    }
}

fn expected_style(info: &Info) -> Style {
    let small = info.parameters.is_some_and(|parameters| parameters < SMALL_MODEL);
    if small && !info.native_tools { Style::Rewrite } else { Style::Tools }
}

async fn connect(pool: &Pool) -> Result<(Backend, Option<Server>)> {
    let (project, config) = (&pool.project, &pool.project.config);
    if let Some(endpoint) = &config.endpoint {
        loop {
            match Backend::connect(endpoint, config).await {
                Err(error) if config.mode == Mode::Daemon && error.kind == ErrorKind::Unreachable => {
                    pool.journal.show(Event::Note { text: format!("waiting for the server: {error}") });
                    tokio::time::sleep(Duration::from_secs(3)).await;
                }
                connected => return Ok((connected?, None)),
            }
        }
    }
    let usual = || llm::USUAL_ADDRESSES.iter().map(ToString::to_string).collect();
    if let Some(backend) = Backend::find(&config.engine.discover.clone().unwrap_or_else(usual), config).await {
        return Ok((backend, None));
    }
    let show = |progress: Progress| pool.journal.show(progress.into());
    let launch = engine::prepare(&config.engine, &project.dirs, &show).await;
    let launch = launch.context("no model server is running on this machine (name one with --endpoint)")?;
    let server = launch.start(config.swarm.agents, &project.state().join("llama-server.log")).await?;
    // Each of its slots has a cache of its own, so only their number limits the pool.
    let own = Config { api_key: Some(server.key()), model: None, cache_tokens: Some(u64::MAX), ..config.clone() };
    Ok((Backend::connect(server.url(), &own).await?, Some(server)))
}
