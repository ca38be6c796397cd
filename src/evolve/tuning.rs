//! Hypotheses that need no model: another value for a number in the project's config.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml::{Table, Value};
use toml_edit::DocumentMut;

use crate::config::{Config, read_text, read_toml, trust};

/// The keys that can be tuned: the table, the name, the value to start from if it is unset, and the most it may be.
const KEYS: &[(Option<&str>, &str, f64, f64)] = &[
    (None, "temperature", 0.6, 2.0),
    (None, "max_tokens", 4_096.0, 131_072.0),
    (Some("agent"), "token_budget", 100_000.0, 1e9),
    (Some("agent"), "max_iterations", 100.0, 1_000.0),
    (Some("agent"), "max_fixes", 3.0, 100.0),
];
const FACTORS: [f64; 4] = [0.5, 2.0, 0.75, 1.5];

/// Fails unless `name` can be tuned.
pub fn key(name: &str) -> Result<&'static (Option<&'static str>, &'static str, f64, f64)> {
    let names = || KEYS.iter().map(|key| key.1).collect::<Vec<_>>().join(", ");
    let found = KEYS.iter().find(|key| key.1 == name.trim_start_matches("agent."));
    found.with_context(|| format!("`{name}` in `config_keys` cannot be tuned; these can: {}", names()))
}

/// Makes the `turn`-th change to the config at `root`, and says what it was.
pub fn mutate(config: &Config, root: &Path, turn: usize) -> Result<String> {
    let (keys, file) = (&config.evolution.config_keys, file(root));
    let &(table, name, unset, most) = key(&keys[turn % keys.len()])?;
    let now = Table::try_from(applied(config, root)?)?;
    let now = look_up(&now, table, name).and_then(|value| value.as_float().or(value.as_integer().map(|n| n as f64)));
    let next = (now.filter(|now| *now > 0.0).unwrap_or(unset) * FACTORS[turn / keys.len() % FACTORS.len()]).min(most);
    let next = if unset < 1.0 {
        toml_edit::value((next * 100.0).round() / 100.0)
    } else {
        toml_edit::value(next.ceil() as i64)
    };
    let title = format!("Set {name} to {next}");
    ensure!(!file.is_symlink(), "the project's config is a link, so it cannot be tuned");
    let mut document: DocumentMut = if file.exists() { read_text(&file)?.parse()? } else { DocumentMut::new() };
    match table {
        Some(table) => document[table][name] = next,
        None => document[name] = next,
    }
    std::fs::write(file, document.to_string())?;
    Ok(title)
}

/// `config` with the tuned keys as the config at `root` has them. Nothing else in that file is believed.
pub fn applied(config: &Config, root: &Path) -> Result<Config> {
    let (file, mut all) = (file(root), Table::try_from(config)?);
    let own: Table = if file.exists() { read_toml(&file)?.0 } else { Table::new() };
    for name in &config.evolution.config_keys {
        let &(table, name, ..) = key(name)?;
        let into =
            if let Some(table) = table { all.get_mut(table).and_then(Value::as_table_mut) } else { Some(&mut all) };
        into.zip(look_up(&own, table, name)).map(|(into, value)| into.insert(name.into(), value.clone()));
    }
    // Serialising leaves out their secrets.
    Ok(Config { endpoint: config.endpoint.clone(), backends: config.backends.clone(), ..all.try_into()? })
}

fn look_up<'a>(all: &'a Table, table: Option<&str>, name: &str) -> Option<&'a Value> {
    table.map_or(all.get(name), |table| all.get(table)?.get(name))
}

fn file(root: &Path) -> PathBuf {
    trust::config_file(root).unwrap_or_else(|| root.join("foxden.toml"))
}
