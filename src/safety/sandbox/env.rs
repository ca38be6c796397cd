//! The environment and the tool caches that a command gets.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::safety::guard::real;
use crate::safety::{Guard, mask};

/// Variables that keep a program from waiting for a person, and `git status` from writing the user's index.
const UNATTENDED: [(&str, &str); 11] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("TERM", "dumb"),
];
/// Variables that would load keys again, open a window, or aim git at another repository.
const DROPPED: [&str; 7] =
    ["BASH_ENV", "ENV", "GIT_ASKPASS", "SSH_ASKPASS", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];
const TARGET_DIRS: [&str; 2] = ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"];

/// A program, the variable that moves its folder, where that is otherwise, and the caches in it (`.` for all of it).
/// `@` stands for the user's cache folder. Programs and settings are left out: the user's shell would run them.
const CACHES: [(&str, &str, &str, &str); 16] = [
    ("cargo", "CARGO_HOME", ".cargo", "registry git .package-cache .package-cache-mutate"),
    ("go", "GOCACHE", "@go-build", "."),
    ("go", "GOMODCACHE", "", "."),
    ("go", "GOPATH", "go", "pkg"),
    ("python3", "PIP_CACHE_DIR", "@pip", "."),
    ("uv", "UV_CACHE_DIR", "@uv", "."),
    ("poetry", "POETRY_CACHE_DIR", "@pypoetry", "."),
    ("npm", "npm_config_cache", ".npm", "."),
    ("yarn", "YARN_CACHE_FOLDER", "@yarn", "."),
    ("yarn", "YARN_GLOBAL_FOLDER", ".yarn/berry", "."),
    ("pnpm", "PNPM_HOME", ".local/share/pnpm", "store"),
    ("bun", "BUN_INSTALL_CACHE_DIR", ".bun/install/cache", "."),
    ("deno", "DENO_DIR", "@deno", "."),
    ("mvn", "MAVEN_USER_HOME", ".m2", "repository"),
    ("gradle", "GRADLE_USER_HOME", ".gradle", "caches daemon native wrapper .tmp"),
    ("ccache", "CCACHE_DIR", "@ccache", "."),
];

/// Foxden's own environment, less the keys.
pub(super) fn inherited(guard: &Guard) -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, value)| {
        let name = name.to_string_lossy();
        // Worktrees that shared a target folder would test each other's code.
        passes(&name, &value.to_string_lossy()) && !(guard.is_worktree() && TARGET_DIRS.contains(&&*name))
    })
}

pub(super) fn passes(name: &str, value: &str) -> bool {
    let login = |rest: &str| {
        rest.split('/').next().and_then(|host| host.rsplit_once('@')).is_some_and(|(user, _)| user != "git")
    };
    let own = ["FOXDEN_", "SELFWARE_"].iter().any(|prefix| name.starts_with(prefix));
    let header = value.to_ascii_lowercase().contains("authorization:");
    !(own || header || DROPPED.contains(&name) || mask::names_key(name) || value.split("://").skip(1).any(login))
}

/// What every command gets on top: `UNATTENDED`, and `git` as settings for git.
pub(super) fn unattended(git: &[(&str, &str)], after_users: bool) -> Vec<(OsString, OsString)> {
    // The user's own settings count up to the first that is withheld: git refuses a list with a hole in it.
    let users = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok()).filter(|_| after_users);
    let passed = |name: String| std::env::var(&name).is_ok_and(|value| passes(&name, &value));
    let whole =
        |index: &usize| passed(format!("GIT_CONFIG_KEY_{index}")) && passed(format!("GIT_CONFIG_VALUE_{index}"));
    let first = (0..users.unwrap_or(0)).take_while(whole).count();
    let mut env = Vec::from(UNATTENDED.map(|(name, value)| (name.into(), value.into())));
    for (index, (key, value)) in (first..).zip(git) {
        env.push((format!("GIT_CONFIG_KEY_{index}").into(), key.into()));
        env.push((format!("GIT_CONFIG_VALUE_{index}").into(), value.into()));
    }
    env.push(("GIT_CONFIG_COUNT".into(), (first + git.len()).to_string().into()));
    env
}

fn folder(variable: &str) -> Option<PathBuf> {
    let value = std::env::var_os(variable).or_else(|| std::env::var_os(variable.to_ascii_uppercase()))?;
    std::env::split_paths(&value).next().filter(|path| path.is_absolute())
}

/// The shared build folders that the user's environment names.
pub(super) fn target_dirs() -> impl Iterator<Item = PathBuf> {
    TARGET_DIRS
        .into_iter()
        .filter_map(folder)
        .filter(|path| std::fs::create_dir_all(path).is_ok())
        .map(|path| real(&path))
}

/// The build folder of the Cargo workspace that the crate at `project` is in, unless it is a workspace itself.
pub(super) fn outer_target(project: &Path) -> Option<PathBuf> {
    let manifest = |folder: &Path| crate::config::read_text(&folder.join("Cargo.toml")).ok();
    let is_top = |folder: &&Path| manifest(folder).is_some_and(|text| text.contains("[workspace"));
    let target = manifest(project).and_then(|_| project.ancestors().find(is_top))?.join("target");
    (!target.starts_with(project) && !project.starts_with(&target)).then_some(target)
}

/// The caches of the programs that are installed. Missing ones are created, since a command could not do that.
pub(super) fn caches(home: &Path) -> Vec<PathBuf> {
    let usual = home.join(if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" });
    let shared = folder("XDG_CACHE_HOME").unwrap_or(usual);
    let mut caches = Vec::new();
    for (program, variable, usual, parts) in CACHES {
        let usual =
            usual.strip_prefix('@').map(|name| shared.join(name)).or((!usual.is_empty()).then(|| home.join(usual)));
        let Some(base) = folder(variable).or(usual) else { continue };
        for part in parts.split(' ') {
            let path = real(&base.join(part));
            if !path.exists() && which::which_global(program).is_ok() {
                let lock_file = part.starts_with(".package-cache");
                let _ = if lock_file { std::fs::write(&path, "") } else { std::fs::create_dir_all(&path) };
            }
            if path.exists() && !home.starts_with(&path) {
                caches.push(path);
            }
        }
    }
    caches
}

/// An `.npmrc` without its logins, if it has any. The rest says where the registry is, so it must stay.
pub(super) fn without_logins(npmrc: &Path) -> Option<String> {
    let text = std::fs::read_to_string(npmrc).ok()?;
    let kept = text.split_inclusive('\n').filter(|line| !line.contains("_auth") && !line.contains("_password"));
    Some(kept.collect::<String>()).filter(|kept| *kept != text)
}
