//! A cloned repository's config and roles are a stranger's words until the user trusts exactly their content.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use toml::{Table, Value};

use super::load::MAX_NAMED;
use super::{Config, Dirs, digest, http_address, is_this_machine, read_text, read_toml};

const ANY: i64 = i64::MAX;

/// What a project may set without trust, and up to what number, so that it can neither stall nor exhaust a run.
/// Whatever is not listed needs trust, so a new setting starts out safe.
const ORDINARY: &[(&str, i64)] = &[
    ("endpoint", ANY),
    ("model", ANY),
    ("embedding_model", ANY),
    ("max_tokens", 1 << 21),
    ("temperature", ANY),
    ("context_length", 1 << 21),
    ("slots", 1024),
    ("cache_tokens", 1 << 32),
    ("native_function_calling", ANY),
    ("thinking", 1 << 21),
    ("theme", ANY),
    ("continuous_work", ANY),
    ("agent.max_iterations", 1000),
    ("agent.step_timeout_secs", DAY),
    ("agent.token_budget", ANY),
    ("agent.time_budget_secs", 30 * DAY),
    ("agent.command_timeout_secs", 7200),
    ("agent.check_timeout_secs", 7200),
    ("agent.max_fixes", 100),
    ("agent.style", ANY),
    ("evolution.generations", 20),
    ("evolution.population", 16),
    ("evolution.repeats", 20),
    ("evolution.aim", ANY),
    ("evolution.targets", ANY),
    ("evolution.prompt_logic", ANY),
    ("evolution.tool_code", ANY),
    ("evolution.cognitive", ANY),
    ("evolution.config_keys", ANY),
    ("evolution.protected", ANY),
    ("retry.max_retries", 20),
    ("retry.base_delay_ms", 10_000),
    ("retry.max_delay_ms", 300_000),
    ("swarm.agents", ANY),
    ("swarm.attempts", 16),
    ("swarm.consensus", ANY),
    ("swarm.redelivery_secs", 3600),
    ("safety.denied_paths", ANY),
];
const DAY: i64 = 86_400;

/// The project's config file, if it has one.
pub fn config_file(root: &Path) -> Option<PathBuf> {
    ["foxden.toml", "selfware.toml"].iter().map(|name| root.join(name)).find(|path| path.exists())
}

/// The TOML files in a folder, in order.
pub fn toml_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    // Editors and macOS leave hidden files beside the real ones.
    let is_shown = |path: &PathBuf| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."));
    let is_toml = |path: &PathBuf| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"));
    let mut files: Vec<_> = entries.filter(is_shown).filter(is_toml).collect();
    files.sort();
    files
}

/// The folder with a project's own roles.
pub fn project_roles(root: &Path) -> PathBuf {
    root.join(".foxden/roles")
}

/// The files that trust covers: the config, the roles, and the scripts of the config's hooks and MCP servers.
pub fn covered(root: &Path) -> Vec<PathBuf> {
    let config = config_file(root);
    let (own, _) = config.as_ref().and_then(|path| read_toml::<Config>(path).ok()).unwrap_or_default();
    let scripts = own.hooks.run.iter().flat_map(|hook| hook.scripts(root)).chain(own.mcp.scripts(root));
    let scripts: BTreeSet<_> = scripts.filter(|path| path.starts_with(root) && read_text(path).is_ok()).collect();
    config.into_iter().chain(toml_files(&project_roles(root))).chain(scripts).collect()
}

/// Trusts the project's config and roles as they are now.
pub fn grant(root: &Path, dirs: &Dirs) -> Result<()> {
    let (path, fingerprint) = (record(root, dirs), fingerprint(root)?);
    let written = fs::create_dir_all(dirs.config.join("trusted")).and_then(|()| fs::write(&path, fingerprint));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Takes trust back.
pub fn revoke(root: &Path, dirs: &Dirs) -> Result<()> {
    let path = record(root, dirs);
    if path.exists() { Ok(fs::remove_file(path)?) } else { Ok(()) }
}

pub(super) fn holds(root: &Path, dirs: &Dirs) -> bool {
    fs::read_to_string(record(root, dirs)).is_ok_and(|granted| fingerprint(root).is_ok_and(|now| now == granted))
}

fn record(root: &Path, dirs: &Dirs) -> PathBuf {
    dirs.config.join("trusted").join(digest(root.as_os_str().as_encoded_bytes()))
}

fn fingerprint(root: &Path) -> Result<String> {
    let line = |path: &PathBuf| {
        let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(format!("{} {}\n", digest(text.as_bytes()), path.display()))
    };
    covered(root).iter().map(line).collect()
}

/// Strips from an untrusted project's settings all that needs trust, and gives a warning if there was any.
pub(super) fn restrict(settings: &mut Table, users: &Table, file: &Path) -> Result<Option<String>> {
    if let Some(endpoint) = settings.get("endpoint").and_then(Value::as_str).filter(|endpoint| !is_loopback(endpoint)) {
        bail!(
            "{} names the endpoint `{endpoint}`, which is not on this machine. Read the file, then run `foxden trust`; \
             or pass --endpoint",
            file.display()
        );
    }
    let mut ignored = Vec::new();
    strip(settings, Some(users), "", &mut ignored);
    ignored.truncate(MAX_NAMED);
    let warning = format!("{}: ignored until you run `foxden trust`: {}", file.display(), ignored.join(", "));
    Ok((!ignored.is_empty()).then_some(warning))
}

/// `users` is the same table in the user's own config, whose paths and budgets a project may not widen.
fn strip(table: &mut Table, users: Option<&Table>, prefix: &str, ignored: &mut Vec<String>) {
    let inside = |glob: &Value| glob.as_str().is_some_and(|glob| !glob.starts_with(['/', '~']) && !glob.contains(".."));
    table.retain(|name, value| {
        let (key, users) = (format!("{prefix}{name}"), users.and_then(|users| users.get(name)));
        let allowed = match (key.as_str(), value) {
            ("mode", mode) => matches!(mode.as_str(), Some("plan")),
            ("safety.allowed_paths", Value::Array(globs)) if users.is_none() && globs.iter().any(inside) => {
                ignored.extend((!globs.iter().all(inside)).then(|| format!("{key} outside the project")));
                globs.retain(inside);
                true
            }
            ("safety.protected_branches", Value::Array(branches)) => {
                branches.extend(super::Safety::default().protected_branches.into_iter().map(Value::from));
                true
            }
            ("agent" | "evolution" | "retry" | "swarm" | "safety", Value::Table(nested)) => {
                strip(nested, users.and_then(Value::as_table), &format!("{key}."), ignored);
                true
            }
            (key, value) => ORDINARY.iter().find(|(known, _)| *known == key).is_some_and(|&(_, most)| {
                let most = users.filter(|_| key.contains("budget")).and_then(Value::as_integer).unwrap_or(most);
                value.as_integer().is_none_or(|number| number <= most)
            }),
        };
        ignored.extend((!allowed).then_some(key));
        allowed
    });
}

fn is_loopback(endpoint: &str) -> bool {
    http_address(endpoint).is_some_and(|url| is_this_machine(&url))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_this_machine_counts_as_loopback() {
        for local in
            ["localhost:8000", "8000", " :8000", "Ollama", "0.0.0.0:1", "http://127.0.0.9/v1", "http://[::1]:1"]
        {
            assert!(super::is_loopback(local), "{local}");
        }
        for remote in ["groq", "http://localhost.example.com", "http://127.0.0.1@example.com", "10.0.0.1:80"] {
            assert!(!super::is_loopback(remote), "{remote}");
        }
    }
}
