//! Gets the pool its backends: the configured ones, one found on loopback, or a `llama-server` of foxden's own.

use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;

use super::engine::{self, Primer, Progress, Server};
use super::members::{Duty, Member};
use super::route::Candidate;
use super::{Dial, Pool};
use crate::config::{BackendSettings, Config, Mode, Secret, Style};
use crate::llm::{self, Backend, ErrorKind, Info};
use crate::protocol::Event;

/// Below this many parameters, a model whose template has no tools will not manage them from a description either.
const SMALL_MODEL: u64 = 4_000_000_000;
/// The time between tries to reach a backend that has not answered yet.
const REDIAL: Duration = Duration::from_secs(3);

/// A place in the pool. With no `endpoint` in its settings, a server is found or started for it.
struct Seat {
    index: usize,
    config: Config,
    fallback: bool,
}

/// The life of the pool's child. It lasts while a backend is missing, or a server that it started is running.
pub(super) async fn life(pool: Pool) -> Result<()> {
    loop {
        pool.dial.subscribe().wait_for(|dial| *dial == Dial::Wanted).await?;
        let Some(reason) = fill(&pool).await? else { return Ok(()) };
        pool.members.send_replace(Default::default());
        pool.dial.send_replace(Dial::Failed(reason));
    }
}

/// Fills the pool's seats, or says why it gave up.
async fn fill(pool: &Pool) -> Result<Option<String>> {
    let (mut missing, mut server) = (seats(&pool.project.config), None);
    // Unless the first backend is known to be hosted, the work is taken to be private.
    let mut private = !pool.project.config.route_to_hosted;
    for round in 0.. {
        let (mut joined, mut errors) = (Vec::new(), Vec::new());
        let tries = join_all(missing.iter().map(|seat| connect(pool, &seat.config))).await;
        for (seat, tried) in std::mem::take(&mut missing).into_iter().zip(tries) {
            match tried {
                Ok((backend, own)) => {
                    private &= seat.index > 0 || !backend.info().hosted;
                    joined.push(Arc::new(seat.member(backend, own.as_ref(), private)));
                    server = server.or(own);
                }
                Err(error) => {
                    missing.extend(may_pass(&error).then_some(seat));
                    errors.push(format!("{error:#}"));
                }
            }
        }
        pool.members.send_modify(|members| members.0.extend(joined));
        let ready = !pool.members.borrow().choices(None).is_empty();
        if !ready && (pool.project.config.mode != Mode::Daemon || missing.is_empty()) {
            return Ok(Some(errors.join("\n")));
        }
        for error in errors.iter().filter(|_| round == 0) {
            let what = if ready { "going on without a backend" } else { "waiting for the server" };
            pool.journal.show(Event::Note { text: format!("{what}: {error}") });
        }
        match &mut server {
            Some(server) => {
                let pause = if missing.is_empty() { Duration::MAX } else { REDIAL };
                if let Ok(how) = tokio::time::timeout(pause, server.exited()).await {
                    pool.members.send_replace(Default::default());
                    bail!("llama-server stopped: {how}");
                }
            }
            None if missing.is_empty() => break,
            None => tokio::time::sleep(REDIAL).await,
        }
    }
    Ok(None)
}

/// The main backend, unless the list has one to take its place, and then the list.
fn seats(config: &Config) -> Vec<Seat> {
    let listed = |entry: &BackendSettings| Config {
        endpoint: Some(entry.endpoint.clone()),
        model: entry.model.clone().or_else(|| config.model.clone()),
        api_key: entry.api_key_env.as_ref().and_then(|name| std::env::var(name).ok()).map(Secret),
        context_length: entry.context_length.map(NonZero::get),
        slots: entry.slots.map(NonZero::get),
        cache_tokens: entry.cache_tokens.map(NonZero::get),
        hosted: entry.hosted,
        skill: entry.skill,
        ..config.clone()
    };
    let mut entries: Vec<_> = config.backends.iter().map(|entry| (listed(entry), entry.fallback)).collect();
    entries.sort_by_key(|(_, fallback)| *fallback);
    if config.endpoint.is_some() || entries.first().is_none_or(|(_, fallback)| *fallback) {
        entries.insert(0, (config.clone(), false));
    }
    entries.into_iter().enumerate().map(|(index, (config, fallback))| Seat { index, config, fallback }).collect()
}

impl Seat {
    fn member(&self, backend: Backend, server: Option<&Server>, private: bool) -> Member {
        let duty = match self.fallback {
            true => Duty::Fallback,
            false if private && backend.info().hosted => Duty::Named,
            false => Duty::Regular,
        };
        let (firm, primer) = (self.config.cache_tokens.is_some(), server.map(Primer::new));
        let candidate = Candidate::of(backend.info(), self.config.skill);
        Member { index: self.index, backend, candidate, duty, firm, primer, rests: Mutex::new((Instant::now(), false)) }
    }
}

fn may_pass(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<llm::Error>().map(|error| error.kind);
    matches!(kind, Some(ErrorKind::Unreachable | ErrorKind::Interrupted | ErrorKind::Busy { .. }))
}

pub(super) fn announcement(info: Info, config: &Config) -> Event {
    let style = config.agent.style.unwrap_or_else(|| expected_style(&info));
    let Info { server, url, model, window, .. } = info;
    Event::Connected { server: server.into(), url, model, window, style }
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

async fn connect(pool: &Pool, config: &Config) -> Result<(Backend, Option<Server>)> {
    let project = &pool.project;
    if let Some(endpoint) = &config.endpoint {
        return Ok((Backend::connect(endpoint, config).await?, None));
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
