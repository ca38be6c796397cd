//! Writes a first config: a project's with `init`, and the user's on their first run.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use serde_json::json;
use toml_edit::{Array, DocumentMut, value};

use crate::checks;
use crate::config::{Config, Mode, Project, read_text, trust, without_secrets};
use crate::llm::{Backend, Info, providers};
use crate::pool::Rentals;
use crate::tools::text::write_atomically;
use crate::ui::{Asker, Output};

const HEADING: &str = "# foxden's settings for this project. `foxden config` shows all that are in force.\n";
const USERS_HEADING: &str = "# Your own settings for foxden. With no endpoint, it finds or starts a local server.\n";
const OFFLINE: &str = "offline";

/// On a first run at a terminal, with no server named, rented or running, asks where the model is to run. Says whether it did.
pub async fn welcome(project: &Project, output: Output) -> Result<bool> {
    let (config, path, asker) = (&project.config, project.dirs.user_config(), asker(project, output));
    if config.endpoint.is_some() || !config.backends.is_empty() || config.engine.model.is_some() || path.exists() {
        return Ok(false);
    }
    let watch = asker.watch_signals()?;
    if watch.is_none() || !Rentals::of(&project.dirs).serving().is_empty() || !running(config).await.is_empty() {
        return Ok(false);
    }
    output.warn(&format!("Welcome to foxden. Where is the model to run? Your answer is kept in {}.", path.display()));
    let (endpoint, mut document) = (choose_endpoint(asker, &[])?, DocumentMut::new());
    if !endpoint.is_empty() {
        let model = asker.words("Model:", config.model.as_deref().unwrap_or_default())?;
        document.extend([("endpoint", &endpoint), ("model", &model)].into_iter().filter(|(_, text)| !text.is_empty()));
    }
    let text = format!("{USERS_HEADING}{document}");
    write_atomically(&path, text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
    if let Some((_, key)) = providers().find(|(name, _)| *name == endpoint && config.api_key.is_none()) {
        ensure!(std::env::var_os(key).is_some(), "{endpoint} needs a key: set {key}, then run foxden again");
    }
    Ok(true)
}

/// With `force`, an existing file gets the new values, and keeps all else.
pub async fn init(project: &Project, force: bool, output: Output) -> Result<()> {
    let (root, config) = (&project.root, &project.config);
    let existing = trust::config_file(root);
    let path = existing.clone().unwrap_or_else(|| root.join("foxden.toml"));
    ensure!(config.mode != Mode::Plan, "plan mode changes nothing, so it cannot write a config");
    let advice = "`foxden init --force` updates its server and checks, and keeps a copy";
    ensure!(existing.is_none() || force, "{} already exists, and was left as it is; {advice}", path.display());
    let asker = asker(project, output);
    let _watch = asker.watch_signals()?;

    let (endpoint, server) = choose_server(project, asker, output).await?;
    let model = config.model.clone().or_else(|| server.as_ref().map(|server| server.model.clone()));
    let offered_model = model.unwrap_or_default();
    let model = asker.words("Model (empty for what the server has loaded):", &offered_model)?;
    let mut commands = checks::commands(project);
    commands.resize(commands.len().max(1), String::new());
    let checks = commands.iter().map(|command| asker.words("A check that must pass (empty for none):", command));
    let checks: Vec<String> =
        checks.filter(|check| !check.as_ref().is_ok_and(String::is_empty)).collect::<Result<_>>()?;

    let old = existing.as_deref().map(read_text).transpose()?;
    let mut document: DocumentMut = old.as_deref().unwrap_or_default().parse()?;
    let filled = |text: &str| (!text.is_empty()).then(|| value(text));
    for (key, was_offered, answer) in [
        ("endpoint", config.endpoint.is_some(), filled(&endpoint)),
        ("model", !offered_model.is_empty(), filled(&model)),
        ("checks", !config.checks.is_empty(), (!checks.is_empty()).then(|| value(Array::from_iter(&checks)))),
    ] {
        match answer {
            // The file is meant to be committed, so an address with a login or a key stays out of it.
            Some(_) if key == "endpoint" && holds_secret(&endpoint) => {}
            Some(answer) => document[key] = answer,
            // Only what the user rubbed out is removed: an untrusted file's checks are never offered, and they stay.
            None if was_offered => drop(document.remove(key)),
            None => {}
        }
    }

    // Trust covers the project's roles and the file's other settings too, which nobody may have read.
    let trusted = project.trusted || trust::covered(root).is_empty();
    let save = || {
        if old.is_none() {
            return write!(std::fs::File::create_new(&path)?, "{HEADING}{document}").map(|()| None);
        }
        let mut copies = (1..).map(|number| path.with_extension(format!("toml.{number}.bak")));
        let copy = copies.find(|copy| copy.symlink_metadata().is_err()).unwrap_or_default();
        std::fs::copy(&path, &copy)?;
        write_atomically(&path, document.to_string().as_bytes()).map(|()| Some(copy.display().to_string()))
    };
    let copy = save().with_context(|| format!("cannot write {}", path.display()))?;
    if trusted {
        trust::grant(root, &project.dirs)?;
    }

    let url = server.map(|server| server.url);
    let mut text = format!("Wrote {}:\n", path.display());
    let ours = ["endpoint", "model", "checks"].into_iter().filter_map(|key| Some((key, document.get(key)?)));
    text.extend(ours.map(|(key, value)| format!("  {key} = {}\n", value.to_string().trim())));
    text.extend(copy.iter().map(|copy| format!("The old file is now {copy}.\n")));
    let notes = [
        (
            endpoint.is_empty(),
            "With no endpoint, each run looks for a server, or starts one (`foxden engine --list`).\n",
        ),
        (
            holds_secret(&endpoint),
            "The address holds a login or a key, so it was left out; put it in FOXDEN_ENDPOINT.\n",
        ),
        (
            !document.contains_key("checks"),
            "No checks were found, so work is \"unverified\" until the project has tests.\n",
        ),
        (!trusted, "Read the project's config and roles, then run `foxden trust` to put it in force.\n"),
        (true, "Next: `foxden chat`, or `foxden multi-chat` for a swarm."),
    ];
    text.extend(notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| *note));
    let path = path.display().to_string();
    output.row(
        &json!({"path": path, "server": url, "model": model, "checks": checks, "trusted": trusted, "copy": copy}),
        &text,
    )
}

/// The endpoint, which is empty for none, and what answers there.
async fn choose_server(project: &Project, asker: Asker, output: Output) -> Result<(String, Option<Info>)> {
    let config = &project.config;
    let endpoint = match &config.endpoint {
        Some(endpoint) if holds_secret(endpoint) => endpoint.clone(),
        Some(endpoint) => asker.words("Server:", endpoint)?,
        None => {
            let found = running(config).await;
            found.iter().for_each(|it| output.warn(&format!("Found {} on {} at {}.", it.model, it.server, it.url)));
            choose_endpoint(asker, &found)?
        }
    };
    if endpoint.is_empty() {
        return Ok((String::new(), None));
    }
    let answer = Backend::connect(&endpoint, config).await;
    let answer = answer.inspect_err(|error| output.warn(&format!("The server does not answer now: {error}")));
    Ok((endpoint, answer.ok().map(|backend| backend.info())))
}

/// One of the servers that were `found`, a provider, or what is typed. It is empty for offline.
fn choose_endpoint(asker: Asker, found: &[Info]) -> Result<String> {
    let offline = format!("{OFFLINE}: find or start a server on this machine");
    let hosted = providers().map(|(name, key)| format!("{name}: hosted, with the key in {key}"));
    let options = found.iter().map(|server| server.url.clone()).chain([offline]).chain(hosted).collect();
    let chosen = asker.choose("Server", options, if found.is_empty() { "none is running" } else { "found" })?;
    Ok(chosen.split(": ").next().filter(|name| *name != OFFLINE).unwrap_or_default().into())
}

async fn running(config: &Config) -> Vec<Info> {
    let addresses = Backend::addresses(config);
    let found = join_all(addresses.chunks(1).map(|address| Backend::find(address, config))).await;
    found.iter().flatten().map(Backend::info).collect()
}

fn asker(project: &Project, output: Output) -> Asker {
    if project.config.mode >= Mode::Yolo { Asker::SILENT } else { Asker::new(output) }
}

fn holds_secret(endpoint: &str) -> bool {
    endpoint.contains('@') || without_secrets(endpoint) != endpoint
}
