//! Decides which paths may be read and written.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use ignore::WalkBuilder;

use super::globs::Globs;
use super::mask;
use crate::config::{self, Dirs};

/// Names that hold keys, wherever they are.
#[rustfmt::skip]
const KEY_NAMES: [&str; 16] = [
    "secrets", ".secrets", ".ssh", ".aws", ".azure", ".gnupg", ".kube", ".netrc", ".git-credentials", ".pypirc",
    ".pgpass", ".vault-token", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519",
];
/// More places in the home folder that hold keys.
const KEYS_AT_HOME: &str = ".config/gcloud .config/gh .config/git/credentials .config/rclone .docker/config.json \
    .cargo/credentials .cargo/credentials.toml .cache/huggingface/token .cache/huggingface/stored_tokens \
    .terraform.d/credentials.tfrc.json .oci .password-store .local/share/keyrings Library/Keychains \
    .bash_history .zsh_history .env";
/// Endings that mark a `.env.*` file as a template.
const TEMPLATES: [&str; 7] = ["example", "sample", "template", "dist", "defaults", "schema", "tpl"];
/// Folders of other people's code, where `secrets` is only a module's name.
pub(super) const DEPENDENCIES: [&str; 2] = ["node_modules", "site-packages"];
/// As many links as Linux follows.
const MAX_LINKS: u32 = 40;
/// The most parts of a path in a tree. Walks recurse.
pub const MAX_DEPTH: usize = 200;

/// What is to be done with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read it or list it.
    Read,
    /// Create, change or delete it.
    Write,
}

/// Why a path may not be used, worded for the model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

/// A path that passed the guard, with no `..` or symlink left in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SafePath {
    absolute: PathBuf,
    relative: String,
}

impl SafePath {
    /// Where it is on disk.
    pub fn absolute(&self) -> &Path {
        &self.absolute
    }

    /// Its path from the root: `.` for the root itself, and absolute if `allowed_paths` admits it from outside.
    pub fn relative(&self) -> &str {
        &self.relative
    }
}

/// The path rules of one tree.
#[derive(Clone, Debug)]
pub struct Guard {
    root: Arc<Path>,
    rules: Arc<Rules>,
    /// Files that can be read and never changed, from the root.
    locked: Arc<[PathBuf]>,
}

#[derive(Debug)]
struct Rules {
    project: PathBuf,
    home: Option<PathBuf>,
    allowed: Globs,
    denied: Globs,
    /// Foxden's own files and the user's keys.
    private: Vec<PathBuf>,
    /// Those of them that lie in the project, from its root. There are seldom any.
    private_inside: Vec<PathBuf>,
}

impl Guard {
    /// The rules for the project's own tree.
    pub fn of(project: &config::Project) -> anyhow::Result<Self> {
        Self::new(&project.root, &project.config.safety, &project.dirs)
    }

    /// The rules for the user's tree at `root`.
    pub fn new(root: &Path, safety: &config::Safety, dirs: &Dirs) -> anyhow::Result<Self> {
        Self::at_home(root, safety, dirs, std::env::home_dir())
    }

    pub(super) fn at_home(
        root: &Path,
        safety: &config::Safety,
        dirs: &Dirs,
        home: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let project = root.canonicalize().with_context(|| format!("cannot open the folder {}", root.display()))?;
        let home = home.map(|home| real(&home));
        let keys = KEY_NAMES.into_iter().chain(KEYS_AT_HOME.split_whitespace());
        let keys = keys.filter_map(|name| Some(home.as_ref()?.join(name)));
        // The parts count apart, since the project may be the config folder itself.
        let own = ["", "config.toml", "trusted"].map(|name| dirs.config.join(name));
        // What a `.env` leads to is as secret as it is, unless that is its template.
        let linked = dotenvs(&project).map(|path| real(&path));
        let linked = linked.filter(|path| {
            let name = path.file_name().unwrap_or_default().as_bytes();
            path.is_file()
                && !is_dotenv(name)
                && !name.split(|byte| *byte == b'.').next_back().is_some_and(|ending| is_one_of(&TEMPLATES, ending))
        });
        let private = own.into_iter().chain([dirs.state.clone()]).chain(keys).chain(linked).map(|path| real(&path));
        let private: Vec<_> = private.filter(|path| !project.starts_with(path)).collect();
        if real(&dirs.config).starts_with(&project) {
            // Only what exists can be hidden from commands, and one that made this folder could grant trust.
            std::fs::create_dir_all(dirs.config.join("trusted")).context("cannot make foxden's config folder")?;
        }
        let rules = Rules {
            allowed: Globs::new(&safety.allowed_paths, &project, home.as_deref(), "")
                .context("safety.allowed_paths")?,
            denied: Globs::new(&safety.denied_paths, &project, home.as_deref(), "**/")
                .context("safety.denied_paths")?,
            private_inside: private.iter().flat_map(|path| path.strip_prefix(&project)).map(PathBuf::from).collect(),
            private,
            project: project.clone(),
            home,
        };
        Ok(Self { root: project.into(), rules: Arc::new(rules), locked: Arc::default() })
    }

    /// The same rules, under which neither a tool nor a command can change these `files`, given from the root.
    pub fn locking(self, files: Vec<PathBuf>) -> Self {
        Self { locked: files.into(), ..self }
    }

    /// The same rules for a private worktree. Writes stay inside it, and the user's tree is refused.
    pub fn moved_to(&self, worktree: &Path) -> Self {
        Self { root: real(worktree).into(), ..self.clone() }
    }

    /// The canonical folder that relative paths start from.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Checks a path that a model or a user wrote. It need not exist.
    pub fn resolve(&self, path: &str, access: Access) -> Result<SafePath, Refusal> {
        self.check(path, access, |path| follow(path, &mut 0))
    }

    /// Checks a path that is to be moved or deleted. If it is a link, that is what is meant, not what it leads to.
    pub fn resolve_entry(&self, path: &str) -> Result<SafePath, Refusal> {
        self.check(path, Access::Write, |path| match path.parent().zip(path.file_name()) {
            Some((folder, name)) => Some(follow(folder, &mut 0)?.join(name)),
            None => follow(path, &mut 0),
        })
    }

    fn check(&self, path: &str, access: Access, real: fn(&Path) -> Option<PathBuf>) -> Result<SafePath, Refusal> {
        let refuse = |why: &str| Refusal(format!("`{path}` {why}"));
        if path.contains('\0') || path.len() > 4096 {
            return Err(Refusal("that is not a valid path".into()));
        }
        let written = self.root.join(expand(path, self.home()));
        let absolute = real(&written).ok_or_else(|| refuse("leads through a loop of symlinks"))?;
        let inside = absolute.strip_prefix(&self.root).ok();
        let shown = inside.unwrap_or(&absolute);
        let relative = if absolute == *self.root { ".".into() } else { shown.to_string_lossy().into_owned() };

        if inside.is_none() && self.is_worktree() {
            if let Ok(rest) = absolute.strip_prefix(self.project()) {
                let rest = if rest.as_os_str().is_empty() { Path::new(".") } else { rest };
                return Err(refuse(&format!("is in the user's own tree; use the relative path `{}`", rest.display())));
            }
            if access == Access::Write {
                return Err(refuse("is outside your worktree; use a path relative to its root"));
            }
        }
        // A link named `.env` is as secret as the file it leads to.
        let as_written = written.strip_prefix(&self.root).ok().filter(|path| !path.iter().any(|part| part == ".."));
        if self.denies(shown) || as_written.is_some_and(|path| self.denies(path)) {
            return Err(refuse("is a denied path, which may hold secrets; work without it, or ask the user"));
        }
        if access == Access::Write && shown.iter().count() > MAX_DEPTH {
            return Err(Refusal(format!("a path may have at most {MAX_DEPTH} parts")));
        }
        if access == Access::Write && shown.iter().any(|part| part.eq_ignore_ascii_case(".git")) {
            return Err(refuse("is inside .git; use git commands instead"));
        }
        if access == Access::Write && self.locked.iter().any(|file| file == shown) {
            return Err(refuse("controls the user's hooks, so only they can change it"));
        }
        // A search may start at the root even if only some folders are allowed; `denies` filters what it finds.
        if !(self.rules.allowed.covers(shown) || access == Access::Read && relative == ".") {
            return Err(refuse(match inside {
                Some(_) => "is not in safety.allowed_paths; ask the user to add it",
                None => "is outside the project; use a path inside it, or ask the user to extend safety.allowed_paths",
            }));
        }
        Ok(SafePath { absolute, relative })
    }

    /// Whether a path from the root, or an absolute one outside it, is denied. It does not touch the disk.
    pub fn denies(&self, relative: &Path) -> bool {
        let (near, private) = match relative.as_os_str().as_bytes() {
            [b'.', b'/', ..] => return relative.strip_prefix(".").is_ok_and(|rest| self.denies(rest)),
            // A project may well live below a folder called `secrets`.
            [b'/', ..] => (
                self.project().ancestors().find_map(|above| relative.strip_prefix(above).ok()).unwrap_or(relative),
                &self.rules.private,
            ),
            _ => (relative, &self.rules.private_inside),
        };
        names_a_secret(near) || self.rules.denied.covers(relative) || private.iter().any(|it| relative.starts_with(it))
    }

    /// Whether a file that a walk found, by its full path or from the root, is allowed and not denied.
    pub fn allows(&self, path: &Path) -> bool {
        let relative = self.relative(path.strip_prefix(".").unwrap_or(path));
        self.rules.allowed.covers(relative) && !self.denies(relative)
    }

    /// A walk that follows no link, and skips `.git`, what git ignores, what is denied and what is not `wanted`.
    /// That is asked with the path from the root, and whether it is a folder, before the folder is listed.
    pub fn walk(&self, start: &Path, wanted: impl Fn(&Path, bool) -> bool + Send + Sync + 'static) -> WalkBuilder {
        let (mut walk, guard) = (WalkBuilder::new(start), self.clone());
        // In a repository, ignore files above it do not count; a plain folder's own do.
        walk.hidden(false).require_git(self.root.join(".git").exists()).current_dir(&*self.root);
        walk.filter_entry(move |entry| {
            let (path, is_dir) = (guard.relative(entry.path()), entry.file_type().is_some_and(|kind| kind.is_dir()));
            entry.file_name() != ".git" && !guard.denies(path) && wanted(path, is_dir)
        });
        walk
    }

    /// `path` from the root, if it lies below that. Works on bytes, since a walk asks this of every file.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        match path.as_os_str().as_bytes().strip_prefix(self.root.as_os_str().as_bytes()) {
            Some([b'/', rest @ ..] | rest @ []) => Path::new(OsStr::from_bytes(rest)),
            _ => path.strip_prefix(&self.root).unwrap_or(path),
        }
    }

    /// Whether a path from the root, or an absolute one outside it, may be read and must not be changed.
    pub fn locks(&self, relative: &Path) -> bool {
        let is_control = relative.iter().any(|part| part == ".git") || self.locked.iter().any(|file| file == relative);
        is_control || relative.is_absolute() && self.is_worktree()
    }

    /// The keys in the project's `.env` files, for a [`Masker`](super::Masker): history and logs may hold copies.
    pub fn secrets(&self) -> Vec<String> {
        dotenvs(self.project())
            .flat_map(|path| config::read_text(&path))
            .flat_map(|text| mask::secrets_in_dotenv(&text))
            .collect()
    }

    /// The same for every denied file of a worktree, whose commands may read those that `swarm.copy` put there.
    pub fn copied_secrets(&self) -> Vec<String> {
        let files = WalkBuilder::new(&self.root).standard_filters(false).build().flatten();
        let denied = files.filter(|file| file.path().strip_prefix(&self.root).is_ok_and(|path| self.denies(path)));
        denied.flat_map(|file| config::read_text(file.path())).flat_map(|text| mask::secrets_in_file(&text)).collect()
    }

    pub(super) fn project(&self) -> &Path {
        &self.rules.project
    }

    /// Foxden's own files and the user's keys.
    pub(super) fn private(&self) -> &[PathBuf] {
        &self.rules.private
    }

    /// The folders and files that `denied_paths` names outright.
    pub(super) fn denied_bases(&self) -> impl Iterator<Item = PathBuf> {
        self.rules.denied.bases.iter().map(|base| self.root.join(base))
    }

    pub(super) fn locked(&self) -> impl Iterator<Item = PathBuf> {
        self.locked.iter().map(|file| self.root.join(file)).filter(|path| path.is_file())
    }

    pub(super) fn home(&self) -> Option<&Path> {
        self.rules.home.as_deref()
    }

    /// Whether these are the rules of a private worktree.
    pub fn is_worktree(&self) -> bool {
        *self.root != self.rules.project
    }
}

/// Works on bytes and allocates nothing, since a snapshot asks this of every file.
fn names_a_secret(path: &Path) -> bool {
    let mut parts = path.as_os_str().as_bytes().split(|byte| *byte == b'/').peekable();
    while let Some(part) = parts.next().filter(|part| !DEPENDENCIES.iter().any(|name| name.as_bytes() == *part)) {
        // Only the last part can be a `.env` file: a folder of that name is a virtual environment.
        if is_one_of(&KEY_NAMES, part) || is_dotenv(part) && parts.peek().is_none() {
            return true;
        }
    }
    false
}

fn is_dotenv(name: &[u8]) -> bool {
    let mut parts = name.split(|byte| *byte == b'.');
    name.starts_with(b".")
        && parts.nth(1).is_some_and(|part| part.eq_ignore_ascii_case(b"env"))
        && !parts.any(|ending| is_one_of(&TEMPLATES, ending))
}

/// The `.env` files directly in `folder`.
fn dotenvs(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| is_dotenv(entry.file_name().as_bytes())).map(|entry| entry.path())
}

fn is_one_of(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

/// Puts the home folder in place of a leading `~`.
pub(super) fn expand(path: &str, home: Option<&Path>) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// Like `canonicalize`, for a path that need not exist.
pub(super) fn real(path: &Path) -> PathBuf {
    std::path::absolute(path).ok().and_then(|path| follow(&path, &mut 0)).unwrap_or_else(|| path.into())
}

fn follow(path: &Path, links: &mut u32) -> Option<PathBuf> {
    let mut done = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            done.pop();
            continue;
        }
        done.push(part);
        if let Ok(target) = done.read_link() {
            *links += 1;
            if *links > MAX_LINKS {
                return None;
            }
            done.pop();
            done = follow(&done.join(target), links)?;
        }
    }
    Some(done)
}
