//! Gets the pool its backends: the configured and the rented ones, one found on loopback, or a `llama-server` of foxden's own.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::engine::{Primer, Server};
use super::members::{Duty, Member};
use super::route::Candidate;
use super::{Dial, Pool, Rental, Rentals};
use crate::config::{BackendSettings, Config, Mode, Secret, Style};
use crate::llm::{self, Backend, ErrorKind, Info};
use crate::protocol::Event;

/// Below this many parameters, a model whose template has no tools will not manage them from a description either.
const SMALL_MODEL: u64 = 4_000_000_000;
/// The time between tries to reach a backend that has not answered yet, and between looks for rented ones.
const REDIAL: Duration = Duration::from_secs(3);

/// A place in the pool. With no `endpoint` in its settings, a server is found or started for it.
struct Seat {
    index: usize,
    config: Config,
    fallback: bool,
    rented: bool,
}

/// The seats of the rented GPUs, which come and go while a pool lives.
struct Guests {
    /// By tag.
    seats: HashMap<String, usize>,
    next: usize,
}

/// The life of the pool's child.
pub(super) async fn life(pool: Pool) -> Result<()> {
    loop {
        pool.dial.subscribe().wait_for(|dial| *dial == Dial::Wanted).await?;
        let reason = fill(&pool).await?;
        pool.members.send_replace(Default::default());
        pool.dial.send_replace(Dial::Failed(reason));
    }
}

/// Keeps the pool's seats filled, and says why once it gives up.
async fn fill(pool: &Pool) -> Result<String> {
    let (mut missing, mut server, mut is_first) = (seats(&pool.project.config), None, true);
    let mut guests = Guests { seats: HashMap::new(), next: missing.len() };
    // The seat for a server of foxden's own, while a rented GPU makes that needless.
    let mut spare = None;
    // Unless the first backend is known to be hosted, the work is taken to be private.
    let mut private = !pool.project.config.route_to_hosted;
    loop {
        guests.follow(pool, &mut missing);
        let may_start = guests.seats.is_empty();
        missing.extend(spare.take_if(|_| may_start));
        let (mut joined, mut errors) = (Vec::new(), Vec::new());
        let tries = join_all(missing.iter().map(|seat| connect(pool, &seat.config, may_start))).await;
        for (seat, tried) in std::mem::take(&mut missing).into_iter().zip(tries) {
            match tried {
                Ok(None) => spare = Some(seat),
                Ok(Some((backend, own))) => {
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
            return Ok(if errors.is_empty() { "the rented GPU is gone".into() } else { errors.join("\n") });
        }
        for error in errors.iter().filter(|_| is_first) {
            let what = if ready { "going on without a backend" } else { "waiting for the server" };
            pool.journal.show(Event::Note { text: format!("{what}: {error}") });
        }
        is_first = false;
        match &server {
            Some(server) => {
                if let Ok(how) = tokio::time::timeout(REDIAL, server.exited()).await {
                    pool.members.send_replace(Default::default());
                    bail!("llama-server stopped: {how}");
                }
            }
            None => tokio::time::sleep(REDIAL).await,
        }
    }
}

impl Guests {
    /// Unseats those whose rental has ended, and adds a seat to `missing` for each that is new.
    fn follow(&mut self, pool: &Pool, missing: &mut Vec<Seat>) {
        let rentals = Rentals::of(&pool.project.dirs).serving();
        for (tag, index) in self.seats.extract_if(|tag, _| rentals.iter().all(|rental| rental.tag != *tag)) {
            missing.retain(|seat| seat.index != index);
            pool.members.send_modify(|members| members.0.retain(|member| member.index != index));
            pool.say(format!("the rented GPU {tag} has left the pool"));
        }
        for Rental { tag, key, url, .. } in rentals {
            if self.seats.contains_key(&tag) {
                continue;
            }
            pool.say(format!("the rented GPU {tag} joins the pool"));
            // The user's own settings for a server say nothing of this one. Its host is a stranger.
            let config = Config {
                endpoint: url,
                api_key: Some(Secret(key)),
                hosted: Some(true),
                model: None,
                context_length: None,
                slots: None,
                cache_tokens: None,
                skill: None,
                ..pool.project.config.clone()
            };
            missing.push(Seat { index: self.next, config, fallback: false, rented: true });
            self.seats.insert(tag, self.next);
            self.next += 1;
        }
    }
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
    let seat = |(index, (config, fallback))| Seat { index, config, fallback, rented: false };
    entries.into_iter().enumerate().map(seat).collect()
}

impl Seat {
    fn member(&self, backend: Backend, server: Option<&Server>, private: bool) -> Member {
        // Secrets are kept from a rented GPU, but it is paid for by the hour and is there to take any work.
        let info = Info { hosted: backend.info().hosted && !self.rented, ..backend.info() };
        let duty = match self.fallback {
            true => Duty::Fallback,
            false if private && info.hosted => Duty::Named,
            false => Duty::Regular,
        };
        let (firm, primer) = (self.config.cache_tokens.is_some(), server.map(Primer::new));
        let candidate = Candidate::of(info, self.config.skill);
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

fn expected_style(info: &Info) -> Style {
    let small = info.parameters.is_some_and(|parameters| parameters < SMALL_MODEL);
    if small && !info.native_tools { Style::Rewrite } else { Style::Tools }
}

/// Gives nothing if a server would have to be started, and none may be.
async fn connect(pool: &Pool, config: &Config, may_start: bool) -> Result<Option<(Backend, Option<Server>)>> {
    if let Some(endpoint) = &config.endpoint {
        return Ok(Some((Backend::connect(endpoint, config).await?, None)));
    }
    if let Some(backend) = Backend::find(&Backend::addresses(config), config).await {
        return Ok(Some((backend, None)));
    }
    if !may_start {
        return Ok(None);
    }
    let server = pool.engine.server(&pool.project, &|event| pool.journal.show(event)).await?;
    // Each of its slots has a cache of its own, so only their number limits the pool.
    let own = Config { api_key: Some(server.key()), model: None, cache_tokens: Some(u64::MAX), ..config.clone() };
    Ok(Some((Backend::connect(&server.url(), &own).await?, Some(server))))
}
