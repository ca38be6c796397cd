//! A cloned repository's config and roles are a stranger's words until the user trusts exactly their content.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use toml::{Table, Value};

use super::{Dirs, digest, read_text};

/// What a project may set without trust. Whatever is not listed needs it, so a new setting starts out safe.
const ORDINARY: &[&str] = &[
    "model",
    "max_tokens",
    "temperature",
    "context_length",
    "slots",
    "cache_tokens",
    "native_function_calling",
    "thinking",
    "agent",
    "retry",
    "continuous_work",
    "swarm.agents",
    "swarm.attempts",
    "swarm.consensus",
    "safety.denied_paths",
];

/// The project's config file, if it has one.
pub(super) fn config_file(root: &Path) -> Option<PathBuf> {
    ["foxden.toml", "selfware.toml"].iter().map(|name| root.join(name)).find(|path| path.exists())
}

/// The TOML files in a folder of roles, in order.
pub fn role_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = entries.filter(|path| path.extension().is_some_and(|ending| ending == "toml")).collect();
    files.sort();
    files
}

/// The folder with a project's own roles.
pub fn project_roles(root: &Path) -> PathBuf {
    root.join(".foxden/roles")
}

/// The files that trust covers.
pub fn covered(root: &Path) -> Vec<PathBuf> {
    config_file(root).into_iter().chain(role_files(&project_roles(root))).collect()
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

pub(super) fn holds(root: &Path, dirs: &Dirs) -> Result<bool> {
    fs::read_to_string(record(root, dirs)).map_or(Ok(false), |granted| Ok(granted == fingerprint(root)?))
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
pub(super) fn restrict(settings: &mut Table, file: &Path) -> Result<Option<String>> {
    if let Some(endpoint) = settings.get("endpoint").and_then(Value::as_str).filter(|endpoint| !is_loopback(endpoint)) {
        bail!(
            "{} names the endpoint `{endpoint}`, which is not on this machine. Read the file, then run `foxden trust`; \
             or pass --endpoint",
            file.display()
        );
    }
    let mut ignored = Vec::new();
    strip(settings, "", &mut ignored);
    let warning = format!("{}: ignored until you run `foxden trust`: {}", file.display(), ignored.join(", "));
    Ok((!ignored.is_empty()).then_some(warning))
}

fn strip(table: &mut Table, prefix: &str, ignored: &mut Vec<String>) {
    let inside =
        |glob: &Value| glob.as_str().is_some_and(|glob| !glob.starts_with(['/', '~', '{']) && !glob.contains(".."));
    table.retain(|key, value| {
        let key = format!("{prefix}{key}");
        let allowed = match (key.as_str(), value) {
            ("endpoint", _) => true,
            ("mode", mode) => matches!(mode.as_str(), Some("plan")),
            ("safety.allowed_paths", Value::Array(globs)) => globs.iter().all(inside),
            ("safety.protected_branches", Value::Array(branches)) => {
                branches.extend(super::Safety::default().protected_branches.into_iter().map(Value::from));
                true
            }
            ("swarm" | "safety", Value::Table(nested)) => {
                strip(nested, &format!("{key}."), ignored);
                true
            }
            (key, _) => ORDINARY.contains(&key),
        };
        ignored.extend((!allowed).then_some(key));
        allowed
    });
}

fn is_loopback(endpoint: &str) -> bool {
    let endpoint = endpoint.trim();
    let url = if endpoint.contains("://") { endpoint.into() } else { format!("http://{endpoint}") };
    url::Url::parse(&url).is_ok_and(|url| match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_this_machine_counts_as_loopback() {
        for local in ["localhost:8000", "http://127.0.0.9/v1", "http://[::1]:1"] {
            assert!(super::is_loopback(local), "{local}");
        }
        for remote in ["groq", "http://localhost.example.com", "http://127.0.0.1@example.com", "10.0.0.1:80"] {
            assert!(!super::is_loopback(remote), "{remote}");
        }
    }
}
