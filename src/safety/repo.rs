//! Keeps git working in the sandbox, with its hooks and config out of reach and denied files out of its commits.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::guard::real;

/// Settings for git in the sandbox. The filter makes git take a denied file's stand-in for what the index holds, and
/// fails on one that the index lacks. Upkeep in the background would be killed half way.
pub(super) const SETTINGS: [(&str, &str); 6] = [
    ("filter.foxden-denied.clean", "git cat-file blob :0:%f"),
    ("filter.foxden-denied.smudge", "cat"),
    ("filter.foxden-denied.required", "true"),
    ("core.quotePath", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
];
/// What in a git folder names programs to run, or leads to what does.
const CONTROLS: [&str; 7] = ["config", "config.worktree", "hooks", "info", "commondir", "gitdir", "worktrees"];

/// A repository, by its paths outside the sandbox.
#[derive(Clone, Debug)]
pub(super) struct Repo {
    /// The working tree.
    pub(super) top: PathBuf,
    /// Holds `HEAD` and the index.
    pub(super) own: PathBuf,
    /// Holds objects, refs and config. It differs from `own` in a linked worktree.
    pub(super) common: PathBuf,
}

impl Repo {
    pub(super) fn at(top: &Path) -> Option<Self> {
        let pointer = |file: &Path, prefix: &str| {
            let text = file.is_file().then(|| fs::read_to_string(file).ok())??;
            Some(real(&file.parent()?.join(text.strip_prefix(prefix)?.trim())))
        };
        let linked = pointer(&top.join(".git"), "gitdir:");
        let common = linked.as_ref().and_then(|own| pointer(&own.join("commondir"), ""));
        let own = linked.unwrap_or_else(|| real(&top.join(".git")));
        own.join("HEAD").exists().then(|| Self { top: top.into(), common: common.unwrap_or_else(|| own.clone()), own })
    }

    /// The branch that is checked out.
    pub(super) fn branch(&self) -> Option<String> {
        Some(fs::read_to_string(self.own.join("HEAD")).ok()?.trim().strip_prefix("ref: refs/heads/")?.into())
    }

    /// The paths that commands must not change. `hooks` and `info` are created, or a command could do that.
    pub(super) fn controls(&self) -> Vec<PathBuf> {
        for folder in ["hooks", "info"] {
            let _ = fs::create_dir(self.common.join(folder));
        }
        let config = self.common.join("config");
        let hooks =
            config.is_file().then(|| git2::Config::open(&config).ok()?.get_path("core.hooksPath").ok()).flatten();
        let pointer = Some(self.top.join(".git")).filter(|path| path.is_file());
        let inside = [&self.common, &self.own].into_iter().flat_map(|folder| CONTROLS.map(|name| folder.join(name)));
        // A linked worktree keeps its own index in `worktrees`.
        let mut paths: Vec<_> = inside.filter(|path| !self.own.starts_with(path) && path.exists()).collect();
        paths.extend(pointer.into_iter().chain(hooks.map(|hooks| self.top.join(hooks))));
        paths.iter().map(|path| real(path)).filter(|path| path.exists() && !self.top.starts_with(path)).collect()
    }

    /// The tracked files in `folder`.
    pub(super) fn tracked_in(&self, folder: &Path) -> Vec<PathBuf> {
        let Ok(index) = git2::Index::open(&self.own.join("index")) else { return Vec::new() };
        let paths = index.iter().map(|entry| self.top.join(std::ffi::OsStr::from_bytes(&entry.path)));
        paths.filter(|path| path.starts_with(folder)).collect()
    }

    /// Fills `copy` with the `info` folder, plus rules that ignore `denied` and pass it through the filter.
    pub(super) fn info_with(&self, denied: &[&Path], copy: &Path) -> io::Result<()> {
        let read = |name: &str| {
            let path = self.common.join("info").join(name);
            path.symlink_metadata().is_ok_and(|meta| meta.is_file()).then(|| fs::read(path).ok()).flatten()
        };
        let [mut exclude, mut attributes] = ["exclude", "attributes"].map(|name| read(name).unwrap_or_default());
        for path in denied.iter().filter_map(|path| path.strip_prefix(&self.top).ok()) {
            let pattern = pattern(path);
            exclude.extend(format!("\n/{pattern}\n").bytes());
            for within in ["", "/**"] {
                attributes.extend(format!("\n/{pattern}{within} filter=foxden-denied -text\n").bytes());
            }
        }
        fs::create_dir(copy)?;
        let files = [
            ("exclude", Some(exclude)),
            ("attributes", Some(attributes)),
            ("sparse-checkout", read("sparse-checkout")),
        ];
        files.into_iter().try_for_each(|(name, text)| text.map_or(Ok(()), |text| fs::write(copy.join(name), text)))
    }
}

/// A pattern for `path` that needs no quoting in either file.
fn pattern(path: &Path) -> String {
    let part = |&byte: &u8| match byte {
        b'.' | b'_' | b'-' | b'/' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => "[![:alnum:]._-]".into(),
    };
    path.as_os_str().as_bytes().iter().map(part).collect()
}
