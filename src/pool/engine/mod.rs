//! The `llama-server` that foxden starts when the user has no server, and the model that it serves.

mod catalog;
mod convert;
mod gguf;
mod hub;
mod machine;
mod primer;
mod remote;
mod server;
mod store;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use catalog::{FALLBACK, MODELS};
use hub::Hub;
use machine::Machine;
use store::Store;
use tokio::sync::Mutex;

use crate::config::{Dirs, EngineSettings, Project};
use crate::protocol::Event;
pub use primer::Primer;
pub use remote::{Fit, fitting};
pub use server::{Launch, Server};

const NO_SERVER: &str = "no model server is running on this machine (name one with --endpoint)";

/// Hears the notes and the downloads of [`prepare`].
pub type Show<'a> = &'a (dyn Fn(Event) + Send + Sync);

/// Keeps a server from one run to the next, so that its model is loaded once. The server ends with the last clone.
#[derive(Clone, Default)]
pub struct Engine(Arc<Mutex<Option<(Launch, Server)>>>);

impl Engine {
    /// The server, which is started unless it is running.
    pub(super) async fn server(&self, project: &Project, show: Show<'_>) -> Result<Server> {
        let (mut kept, config) = (self.0.lock().await, &project.config);
        if let Some((_, server)) = kept.as_ref().filter(|(_, server)| server.is_running()) {
            return Ok(server.clone());
        }
        let launch = match kept.take() {
            Some((launch, _)) => launch,
            None => prepare(&config.engine, &project.dirs, show).await.context(NO_SERVER)?,
        };
        let server = launch.start(config.swarm.agents, &project.state().join("llama-server.log")).await?;
        Ok(kept.insert((launch, server)).1.clone())
    }
}

/// A model that can be asked for by name.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Listing {
    /// What `engine.model` takes.
    pub name: &'static str,
    /// The download, in bytes.
    pub size: u64,
    /// Whether this machine gets it when none is named and none is in the cache.
    pub recommended: bool,
}

/// The models that foxden can download, best first.
pub fn models() -> impl Iterator<Item = Listing> {
    let best = catalog::recommended(&Machine::detect()).name;
    MODELS.iter().map(move |model| Listing { name: model.name, size: model.size, recommended: model.name == best })
}

/// Finds `llama-server`, then a model for it, which is downloaded if the cache lacks it.
pub async fn prepare(settings: &EngineSettings, dirs: &Dirs, show: Show<'_>) -> Result<Launch> {
    let program = find_program(settings, dirs)?;
    let probed = program.clone();
    let machine = tokio::task::spawn_blocking(move || Machine::detect().as_seen_by(&probed)).await?;
    let store = Store { folder: dirs.cache.join("models"), hub: Hub::from_env(), program: &program, show };
    let model = find_model(settings.model.as_deref(), &machine, &store).await?;
    Launch::new(program, model, machine, settings.args.clone())
}

/// The `llama-server` that would be started.
pub fn find_program(settings: &EngineSettings, dirs: &Dirs) -> Result<PathBuf> {
    if let Some(program) = &settings.program {
        return which::which(program).ok().with_context(|| {
            format!("engine.program is {}, which is not a program; point it at llama-server", program.display())
        });
    }
    which::which("llama-server").or_else(|_| which::which(dirs.cache.join("llama.cpp/bin/llama-server"))).ok().context(
        "llama-server is not installed. Run scripts/quickstart.sh, or install llama.cpp (`brew install llama.cpp`, \
         `conda install -c conda-forge llama.cpp`), or name a running server with --endpoint",
    )
}

async fn find_model(wanted: Option<&str>, machine: &Machine, store: &Store<'_>) -> Result<PathBuf> {
    if let Some(wanted) = wanted {
        return match MODELS.iter().find(|model| model.name.eq_ignore_ascii_case(wanted)) {
            Some(model) => store.get(model).await,
            None if Path::new(wanted).is_file() => Ok(std::path::absolute(wanted)?),
            None => {
                let names: Vec<_> = MODELS.iter().map(|model| model.name).collect();
                bail!("the model `{wanted}` is neither a GGUF file nor one of {}", names.join(", "))
            }
        };
    }
    let best = catalog::recommended(machine);
    let cached = catalog::useful().filter(|model| store.path(model).is_file());
    if let Some(model) = cached.min_by_key(|model| !model.suits(machine)) {
        if model.name != best.name {
            let (name, best) = (model.name, best.name);
            store.note(format!("Using {name}. `foxden engine --pull --model {best}` gets the best for this machine."));
        }
        return Ok(store.path(model));
    }
    match store.get(best).await {
        Err(error) => {
            store.note(format!("{error:#}. Using {} instead.", FALLBACK.name));
            store.get(&FALLBACK).await
        }
        path => path,
    }
}
