//! Works out what one command may see and change.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::scan::{self, Found};
use super::scratch::Scratch;
use super::{Mount, Tree, env};
use crate::safety::guard::real;
use crate::safety::repo::{self, Repo};

const NOTICE: &[u8] = b"# Hidden by foxden: this is a denied path.\n";
const SYSTEM_KEYS: [&str; 3] = ["/etc/shadow", "/etc/ssl/private", "/run/secrets"];

/// One change to a file system that starts out visible and read-only. Later layers win.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Layer {
    /// Shows `from`, a path outside, at `to`.
    Show { from: PathBuf, to: PathBuf, writable: bool },
    /// See [`Mount::Overlay`].
    Overlay { lower: PathBuf, upper: PathBuf, work: PathBuf, to: PathBuf },
    /// Empties a file or folder.
    Hide(PathBuf),
    /// Puts a read-only stand-in in the place of a file or folder.
    Cover { at: PathBuf, with: PathBuf },
    /// Makes a path read-only.
    Lock(PathBuf),
    /// Keeps a folder, by its path outside, from being renamed, which would take its contents away from their rules.
    Pin(PathBuf),
}

/// All that a backend needs to confine one command.
#[derive(Debug, Default)]
pub(super) struct View {
    /// Its standard output, if that is not to be collected.
    pub(super) io: Option<std::os::fd::OwnedFd>,
    pub(super) cwd: PathBuf,
    pub(super) network: bool,
    pub(super) loopback: super::Loopback,
    pub(super) layers: Vec<Layer>,
    /// On top of the inherited environment.
    pub(super) env: Vec<(OsString, OsString)>,
    scratch: Vec<Scratch>,
    /// Files that must not appear. A mount cannot guard what does not exist, so they are deleted afterwards.
    forbidden: Vec<PathBuf>,
    /// Keeps the temp folder.
    _tree: Option<Arc<Tree>>,
}

impl Drop for View {
    fn drop(&mut self) {
        self.forbidden.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}

impl View {
    pub(super) fn of(tree: &Arc<Tree>, network: bool, read_only: bool) -> io::Result<Self> {
        let (root, cwd) = (tree.guard.root(), tree.visible_root());
        let top = tree.repo.as_ref().map_or(root, |repo| &repo.top);
        let depth = root.iter().count() - top.iter().count();
        let mut view = Self::default();
        (view.cwd, view.network, view._tree) = (cwd.into(), network, Some(tree.clone()));
        let visible_top = cwd.ancestors().nth(depth).unwrap_or(cwd);
        let mut builder =
            Builder { tree, view, top, visible_top, writable: !read_only, scratch: scratch(tree)?, files: 0 };
        let temp = builder.temp();
        builder.git_settings(&temp);
        if tree.host.container.is_none() {
            builder.machine()?;
        }
        builder.workspace()?;
        builder.outer_target(&temp);
        let found = builder.scan()?;
        builder.protect(&found)?;
        Ok(builder.view)
    }
}

/// The tree's scratch folder, which is made for its first command.
fn scratch(tree: &Tree) -> io::Result<PathBuf> {
    let mut scratch = tree.scratch.lock();
    let path = match &*scratch {
        Some(scratch) => scratch.path.clone(),
        None => {
            Scratch::sweep(&tree.host.temp);
            scratch.insert(Scratch::new(&tree.host.temp)?).path.clone()
        }
    };
    fs::create_dir_all(path.join("tmp"))?;
    Ok(path)
}

struct Builder<'a> {
    tree: &'a Tree,
    view: View,
    /// The root, or the top of the repository that it is in.
    top: &'a Path,
    visible_top: &'a Path,
    writable: bool,
    scratch: PathBuf,
    /// Stand-ins made so far.
    files: usize,
}

impl Builder<'_> {
    /// Where commands see a path.
    fn inside(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.top).map_or(path.into(), |rest| self.visible_top.iter().chain(rest).collect())
    }

    fn show(&mut self, from: &Path, writable: bool) {
        self.view.layers.push(Layer::Show { from: from.into(), to: self.inside(from), writable });
    }

    /// Covers `path` with a stand-in, and says where to write that.
    fn cover(&mut self, path: &Path) -> io::Result<PathBuf> {
        if self.files == 0 {
            self.view.scratch.insert(0, Scratch::new(&self.scratch)?);
        }
        self.files += 1;
        let with = self.view.scratch[0].path.join(self.files.to_string());
        self.view.layers.push(Layer::Cover { at: self.inside(path), with: with.clone() });
        Ok(with)
    }

    fn has_own_files(&self) -> bool {
        self.tree.host.container.is_some() || self.tree.host.support().has_mounts()
    }

    /// Gives commands their temp folder, and says where they see it.
    fn temp(&mut self) -> PathBuf {
        let from = self.scratch.join("tmp");
        let to = if self.has_own_files() { "/tmp".into() } else { from.clone() };
        self.view.env.extend(["TMPDIR", "TMP", "TEMP"].map(|name| (name.into(), to.clone().into())));
        self.view.layers.push(Layer::Show { from, to: to.clone(), writable: true });
        to
    }

    fn git_settings(&mut self, temp: &Path) {
        // Git LFS stores a file even to tell whether it has changed, so `git status` needs somewhere to write.
        let lfs = format!("{}/foxden-lfs", temp.display());
        let settings = repo::SETTINGS.into_iter().chain((!self.writable).then_some(("lfs.storage", &*lfs)));
        self.view.env.extend(env::unattended(&settings.collect::<Vec<_>>(), self.tree.host.container.is_none()));
    }

    /// Cargo builds a member of a workspace in a folder above the project. Commands in the user's tree share that, if
    /// it is there and in the repository. Any others build in their temp folder.
    fn outer_target(&mut self, temp: &Path) {
        let guard = &self.tree.guard;
        let Some(target) = env::outer_target(guard.project()) else { return };
        let in_place = !guard.is_worktree();
        if in_place && target.starts_with(self.top) && real(&target) == target && scan::is_skipped(&target) {
            self.show(&target, self.writable);
        } else if !in_place || env::target_dirs().next().is_none() {
            self.view.env.push(("CARGO_TARGET_DIR".into(), temp.join("foxden-target").into()));
        }
    }

    /// Everything outside the tree.
    fn machine(&mut self) -> io::Result<()> {
        let Tree { guard, host, .. } = self.tree;
        // The private /tmp would hide the project's neighbours and the tools that the environment names there.
        let named =
            env::inherited(guard).filter(|(name, _)| !["PWD", "OLDPWD", "TMPDIR"].iter().any(|own| name == own));
        let named = named.flat_map(|(_, value)| std::env::split_paths(&value).collect::<Vec<_>>());
        let in_temp = |path: PathBuf| Some(Path::new("/tmp").join(path.strip_prefix("/tmp").ok()?.iter().next()?));
        let neighbours: BTreeSet<_> = named.chain([guard.project().into()]).filter_map(in_temp).collect();
        for path in neighbours.into_iter().filter(|path| path.is_dir() || path.is_file()) {
            self.view.layers.push(Layer::Show { from: path.clone(), to: path, writable: false });
        }

        let caches = host.caches.get_or_init(|| guard.home().map(env::caches).unwrap_or_default());
        caches.iter().for_each(|cache| self.show(cache, true));
        if self.writable && !guard.is_worktree() {
            env::target_dirs().for_each(|target| self.show(&target, true));
        }
        let above =
            self.visible_top.ancestors().skip(1).map(|folder| folder.join(".env")).filter(|path| path.is_file());
        let keys = guard.private().iter().cloned().chain(SYSTEM_KEYS.map(PathBuf::from)).chain(above);
        self.view.layers.extend(keys.filter(|path| path.exists()).map(|path| Layer::Hide(real(&path))));
        if let Some(npmrc) = guard.home().map(|home| home.join(".npmrc"))
            && let Some(text) = env::without_logins(&npmrc)
        {
            fs::write(self.cover(&real(&npmrc))?, text)?;
        }
        if !self.has_own_files() {
            // It lies in the state folder, which was just hidden.
            self.show(&self.scratch.join("tmp"), true);
        }
        Ok(())
    }

    /// The tree, its git folder and the caller's mounts.
    fn workspace(&mut self) -> io::Result<()> {
        let Tree { guard, host, repo, mounts, .. } = self.tree;
        if self.top != guard.root() {
            self.show(self.top, false);
        }
        self.show(guard.root(), self.writable);
        if let Some(repo) = repo.as_ref().filter(|repo| !repo.common.starts_with(guard.root())) {
            self.show(&repo.common, self.writable);
        }
        for mount in mounts.iter().cloned() {
            match (mount, host.can_mount()) {
                (Mount::Bind { from, to, writable }, true) => {
                    self.view.layers.push(Layer::Show { from, to, writable: writable && self.writable });
                }
                (Mount::Overlay { lower, upper, work, to }, true) => {
                    // The kernel empties the work folder at each mount, so commands cannot share one.
                    let work = Scratch::new(&work)?;
                    self.view.layers.push(Layer::Overlay { lower, upper, work: work.path.clone(), to: to.clone() });
                    self.view.layers.extend((!self.writable).then_some(Layer::Lock(to)));
                    self.view.scratch.push(work);
                }
                (Mount::Bind { from, .. }, false) => self.show(&from, false),
                (Mount::Overlay { .. }, false) => {}
            }
        }
        Ok(())
    }

    fn scan(&self) -> io::Result<Found> {
        let Tree { guard, mounts, scanner, .. } = self.tree;
        let mut tops: BTreeSet<_> = guard.denied_bases().chain([self.top.into(), guard.root().into()]).collect();
        if self.view.cwd != guard.project() {
            tops.insert(guard.project().into());
        }
        let sources = mounts.iter().map(|(Mount::Bind { from, .. } | Mount::Overlay { lower: from, .. })| from);
        let users = |path: &&PathBuf| path.strip_prefix(guard.project()).is_ok_and(|path| !guard.denies(path));
        tops.extend(sources.filter(users).filter(|path| !scan::is_skipped(path)).cloned());
        // A worktree has no denied files but those that `swarm.copy` or its own commands put there, to be read.
        tops.retain(|top| !(guard.is_worktree() && top.starts_with(guard.root())));
        let top = if guard.is_worktree() { guard.project() } else { self.top };
        let mut found = scanner.lock().scan(guard, top, tops)?;
        found.repos.insert(guard.root().into());
        Ok(found)
    }

    /// Locks what controls git and the hooks, and covers what is denied.
    fn protect(&mut self, found: &Found) -> io::Result<()> {
        let main = self.tree.repo.as_ref();
        // A command can write a `.git` file that points anywhere.
        let near = |repo: &Repo| {
            repo.common.starts_with(self.top) || main.is_some_and(|main| repo.common.starts_with(&main.common))
        };
        let repos: Vec<_> = found.repos.iter().filter_map(|top| Repo::at(top)).filter(near).collect();
        let writable = repos.iter().filter(|_| self.writable).flat_map(Repo::controls);
        let controls: BTreeSet<_> = writable.chain(self.tree.guard.locked()).collect();
        let changeable =
            |path: &&Path| path.starts_with(self.top) || main.is_some_and(|main| path.starts_with(&main.common));
        let folders = controls.iter().chain(&found.denied).flat_map(|path| path.ancestors().skip(1)).filter(changeable);
        let pins: BTreeSet<_> = folders.filter(|folder| *folder != self.top).collect();
        self.view.layers.extend(pins.into_iter().map(|folder| Layer::Pin(folder.into())));
        for path in &controls {
            self.view.layers.push(Layer::Lock(self.inside(path)));
        }
        // It would make git read another folder's config.
        let redirects = repos.iter().map(|repo| repo.common.join("commondir"));
        self.view.forbidden.extend(redirects.filter(|path| !path.exists()));

        let outermost = |path: &&Path| !path.ancestors().skip(1).any(|above| found.denied.contains(above));
        let denied: Vec<_> = found.denied.iter().map(PathBuf::as_path).filter(outermost).collect();
        for &path in &denied {
            let with = self.cover(path)?;
            if !path.is_dir() {
                stand_in(path, &with)?;
                continue;
            }
            fs::create_dir(&with)?;
            for file in repos.iter().filter(|repo| path.starts_with(&repo.top)).flat_map(|repo| repo.tracked_in(path)) {
                let (Ok(rest), true) = (file.strip_prefix(path), file.is_file()) else { continue };
                stand_in(&file, &with.join(rest))?;
            }
        }
        for repo in repos.iter().filter(|repo| denied.iter().any(|path| path.starts_with(&repo.top))) {
            let info = repo.common.join("info");
            // Without mounts a denied file keeps its size and times, so git takes it for unchanged anyway.
            if self.has_own_files() && info.is_dir() {
                repo.info_with(&denied, &self.cover(&info)?)?;
            }
        }
        Ok(())
    }
}

/// Writes a file with the size and mode of `original`. If those differed, git would call it modified unread.
fn stand_in(original: &Path, path: &Path) -> io::Result<()> {
    let (size, mode) = original.metadata().map_or((0, 0), |meta| (meta.len(), meta.mode()));
    let mut text = NOTICE.to_vec();
    text.resize(size.min(1 << 16) as usize, b'\n');
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600 | mode & 0o111).open(path)?;
    file.write_all(&text)?;
    file.set_len(size)
}
