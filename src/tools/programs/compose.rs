//! Compose files. The engine never gets the project's own, but a copy whose every path has been through the rules.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::container::IMAGE;
use super::mounts::Bind;
use super::{Line, words};
use crate::config::read_text;
use crate::tools::Call;

const FILES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];
/// The keys that reach nothing of the host's, or that are checked here.
const TOP: &str = "name version services volumes networks";
const SERVICE: &str = "image build volumes env_file command entrypoint environment ports expose depends_on healthcheck \
    working_dir user restart networks labels container_name hostname init tty stdin_open profiles platform tmpfs links \
    read_only cap_drop shm_size mem_limit cpus ulimits stop_grace_period stop_signal pull_policy";
const BUILD: &str = "context dockerfile args target";

pub(super) async fn run(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    let root = call.gate.site().await?.guard.root();
    let name = line.get("file").or(FILES.into_iter().find(|name| root.join(name).exists()));
    let file = call.readable(name.context("there is no compose.yaml at the root; give `file`")?).await?;
    let text = read_text(file.absolute()).with_context(|| format!("cannot read {}", file.relative()))?;
    let mut model: Value =
        serde_saphyr::from_str(&text).with_context(|| format!("{} is not valid", file.relative()))?;
    let (base, builds) = (file.absolute().parent().unwrap_or(root), line.get("action") == Some("up"));
    let confined = confine(call, &mut model, base, builds).await;
    let _contexts = confined.with_context(|| format!("refused: only the user can run {}", file.relative()))?;

    // JSON is YAML. The empty file stands in for `.env`, which the engine would read.
    let folder = tempfile::tempdir_in(call.gate.commons.project.state())?;
    let [copy, no_variables] = ["compose.yaml", "variables"].map(|name| folder.path().join(name));
    std::fs::write(&copy, model.to_string()).and(std::fs::write(&no_variables, ""))?;
    let options = [("--file=", &*copy), ("--env-file=", &no_variables), ("--project-directory=", base)];
    let options = options.map(|(option, path)| words(option, [path.to_string_lossy()])).join(" ");
    let shown = format!("{}\n{text}", line.text());
    let changes = matches!(line.get("action"), Some("up" | "down"));
    call.engine(line.set("file", options), &shown, changes).await
}

/// Rewrites the paths in `model`, which start at `base`. If it `builds`, the copies to build from are the result.
async fn confine(call: &Call<'_>, model: &mut Value, base: &Path, builds: bool) -> Result<Vec<TempDir>> {
    only(model, TOP)?;
    for table in ["volumes", "networks"] {
        let definitions = model[table].as_object().into_iter().flat_map(|table| table.values());
        let is_plain = |it: &Value| it.is_null() || *it == json!({"driver": "bridge"});
        definitions.filter(|it| !is_plain(it)).try_for_each(|it| only(it, "internal labels"))?;
    }
    let mut contexts = Vec::new();
    for service in model["services"].as_object_mut().context("it has no services")?.values_mut() {
        only(service, SERVICE)?;
        let image = service["image"].as_str().unwrap_or("none");
        ensure!(re!(IMAGE).is_match(image), "`{image}` is not a plain name of an image");
        if let Some(files) = service.get_mut("env_file") {
            let mut real = Vec::new();
            for file in files.as_array().cloned().unwrap_or_else(|| vec![files.clone()]) {
                real.push(literal(call.readable(&within(base, &file)?).await?.absolute()));
            }
            *files = real.into();
        }
        if let Some(volumes) = service.get_mut("volumes") {
            let mut real = Vec::new();
            for volume in volumes.as_array().context("`volumes` is no list")? {
                real.extend(mounts(call, volume, base).await?);
            }
            *volumes = real.into();
        }
        if let Some(build) = service.get_mut("build") {
            *build = if build.is_string() { json!({"context": build}) } else { build.take() };
            only(build, BUILD)?;
            let context = call.folder(&within(base, build.get("context").unwrap_or(&json!(".")))?).await?;
            let dockerfile = within(context.absolute(), build.get("dockerfile").unwrap_or(&json!("Dockerfile")))?;
            build["dockerfile"] = literal(call.readable(&dockerfile).await?.absolute());
            if builds {
                let copy = call.stage(&context).await?;
                build["context"] = literal(copy.path());
                contexts.push(copy);
            }
        }
    }
    Ok(contexts)
}

/// What takes the place of one entry of a service's `volumes`.
async fn mounts(call: &Call<'_>, volume: &Value, base: &Path) -> Result<Vec<Value>> {
    let text = |key: &str| volume[key].as_str().unwrap_or_default();
    let mode = if volume["read_only"] == true { "ro" } else { "rw" };
    let volume = match volume.as_str() {
        // A volume that the engine keeps, with a name or without.
        Some(short) if re!(r"^(\w[\w.-]+:/[^:$]*(:r[ow])?|/[^:$]*)$").is_match(short) => {
            return Ok(vec![volume.clone()]);
        }
        Some(short) => short.into(),
        None if matches!(text("type"), "volume" | "tmpfs") => return Ok(vec![volume.clone()]),
        None => format!("{}:{}:{mode}", text("source"), text("target")),
    };
    let entry = |Bind { source, target, read_only }| {
        let [source, target] = [source, target].map(|path| literal(&path));
        json!({"type": "bind", "source": source, "target": target, "read_only": read_only})
    };
    Ok(call.binds(&volume, base).await?.into_iter().map(entry).collect())
}

/// Fails unless `table` is one, and has only the `allowed` keys and extensions.
fn only(table: &Value, allowed: &str) -> Result<()> {
    let is_extension = |key: &str| key.starts_with("x-") && !key.starts_with("x-podman");
    let mut keys = table.as_object().with_context(|| format!("{table} is no table"))?.keys();
    let stranger = keys.find(|key| !is_extension(key) && !allowed.split_whitespace().any(|known| known == *key));
    stranger.map_or(Ok(()), |key| bail!("`{key}` could reach past the path rules"))
}

fn within(base: &Path, path: &Value) -> Result<String> {
    Ok(base.join(path.as_str().with_context(|| format!("{path} is no plain path"))?).to_string_lossy().into())
}

/// `path` as text in which the engine finds no variable.
fn literal(path: &Path) -> Value {
    path.to_string_lossy().replace('$', "$$").into()
}
