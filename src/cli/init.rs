//! `init`: finds the model servers and the project's checks, and writes a config that works at once.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use serde_json::json;
use toml_edit::{Array, DocumentMut, value};

use crate::checks;
use crate::config::{Mode, Project, read_text, trust};
use crate::llm::{Backend, Info, USUAL_ADDRESSES};
use crate::tools::text::write_atomically;
use crate::ui::{Asker, Output};

const HEADING: &str = "# foxden's settings for this project. `foxden config` shows all that are in force.\n";
const AUTOMATIC: &str = "none: find or start one at each run";

/// With `force`, an existing file gets the new values, and keeps all else.
pub async fn init(project: &Project, force: bool, output: Output) -> Result<()> {
    let (root, config) = (&project.root, &project.config);
    let existing = trust::config_file(root);
    let path = existing.clone().unwrap_or_else(|| root.join("foxden.toml"));
    ensure!(config.mode != Mode::Plan, "plan mode changes nothing, so it cannot write a config");
    let advice = "`foxden init --force` updates its server and checks, and keeps a copy";
    ensure!(existing.is_none() || force, "{} already exists, and was left as it is; {advice}", path.display());
    let asker = if config.mode >= Mode::Yolo { Asker::SILENT } else { Asker::new(output) };
    let _watch = asker.watch_signals()?;

    let (endpoint, server) = choose_server(project, asker, output).await?;
    let model = config.model.clone().or_else(|| server.as_ref().map(|server| server.model.clone()));
    let offered_model = model.unwrap_or_default();
    let model = asker.words("Model (empty for what the server has loaded):", &offered_model)?;
    let mut commands = config.checks.clone();
    if commands.is_empty() {
        commands.extend(checks::detect(root).into_iter().map(|check| check.command));
    }
    commands.resize(commands.len().max(1), String::new());
    let checks = commands.iter().map(|command| asker.words("A check that must pass (empty for none):", command));
    let checks: Vec<String> =
        checks.filter(|check| !check.as_ref().is_ok_and(String::is_empty)).collect::<Result<_>>()?;

    let old = existing.as_deref().map(read_text).transpose()?;
    let mut document: DocumentMut = old.as_deref().unwrap_or_default().parse()?;
    // The file is meant to be committed, so an address with a login stays out of it.
    for (key, text) in [("endpoint", &endpoint), ("model", &model)] {
        if !text.is_empty() && (key == "model" || !text.contains('@')) {
            document[key] = value(text);
        }
    }
    if !checks.is_empty() {
        document["checks"] = value(Array::from_iter(&checks));
    }
    // Only what the user rubbed out is removed: an untrusted file's checks are never offered, and they stay.
    let rubbed_out = [
        ("endpoint", config.endpoint.is_some() && endpoint.is_empty()),
        ("model", !offered_model.is_empty() && model.is_empty()),
        ("checks", !config.checks.is_empty() && checks.is_empty()),
    ];
    for (key, _) in rubbed_out.into_iter().filter(|(_, gone)| *gone) {
        document.remove(key);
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
        (endpoint.contains('@'), "The address holds a login, so it was left out; put it in FOXDEN_ENDPOINT.\n"),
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
        Some(endpoint) if endpoint.contains('@') => endpoint.clone(),
        Some(endpoint) => asker.words("Server:", endpoint)?,
        None => {
            let usual = || USUAL_ADDRESSES.iter().map(ToString::to_string).collect();
            let addresses: Vec<String> = config.engine.discover.clone().unwrap_or_else(usual);
            let found = join_all(addresses.chunks(1).map(|address| Backend::find(address, config))).await;
            let found: Vec<Info> = found.iter().flatten().map(Backend::info).collect();
            found.iter().for_each(|it| output.warn(&format!("Found {} on {} at {}.", it.model, it.server, it.url)));
            let options = found.iter().map(|server| server.url.clone()).chain([AUTOMATIC.into()]).collect();
            asker.choose("Server", options, if found.is_empty() { "no server is running" } else { "found" })?
        }
    };
    if endpoint.is_empty() || endpoint == AUTOMATIC {
        return Ok((String::new(), None));
    }
    let answer = Backend::connect(&endpoint, config).await;
    let answer = answer.inspect_err(|error| output.warn(&format!("The server does not answer now: {error}")));
    Ok((endpoint, answer.ok().map(|backend| backend.info())))
}
