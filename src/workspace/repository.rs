//! The user's own git repository: a few questions, and the one branch that foxden writes there.
//!
//! This goes through the `git` program, which alone knows filters, sparse checkouts and every format.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::scan::read_rules;
use super::store::{CACHES, Change, Entry, Kind, Paths, Store, covers, split_paths};
use super::{Workspace, disk};
use crate::protocol::Rev;
use crate::safety::Stamp;

/// No hook or monitor runs, no reflog grows, no file appears beside the user's index, and what is written lasts.
const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.logAllRefUpdates=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
    "core.fsync=objects,reference",
];
/// Set when foxden is started from a git hook, and then about another place than the project.
const INHERITED: &[&str] = &["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];
const SUBMODULE: u32 = 0o160000;

/// The repository that the project's root is in.
pub struct Repository {
    pub root: PathBuf,
    pub top: PathBuf,
    /// The way from `top` to `root`.
    prefix: PathBuf,
    /// The `.git` folder that all linked worktrees share.
    common: PathBuf,
    /// The one that is this worktree's alone.
    pub own: PathBuf,
    is_sha1: bool,
}

impl Repository {
    /// `None` if git is missing, knows no repository at `root`, or ignores `root` altogether.
    pub fn find(root: &Path) -> Option<Self> {
        let ask = "rev-parse --show-toplevel --show-prefix --git-common-dir --git-dir --show-object-format";
        let answer = run(git(root).args(ask.split(' ')), b"").ok()?;
        let mut lines = answer.split(|&byte| byte == b'\n').map(|line| PathBuf::from(OsStr::from_bytes(line)));
        let (top, prefix, common) = (lines.next()?, lines.next()?, root.join(lines.next()?));
        let ignored = prefix != Path::new("") && run(git(root).args(["check-ignore", "-q", "."]), b"").is_ok();
        (!ignored).then_some(Self {
            root: root.into(),
            top,
            prefix,
            common,
            own: root.join(lines.next()?),
            is_sha1: lines.next()? == Path::new("sha1"),
        })
    }

    /// Changes whenever the head, the index or the repository's own ignore rules do. It needs no process.
    pub fn stamp(&self) -> u64 {
        let head = disk::read(&self.own, "HEAD".as_ref()).ok().flatten().map(|(_, bytes)| bytes).unwrap_or_default();
        let branch = OsStr::from_bytes(head.strip_prefix(b"ref: ").unwrap_or(&head).trim_ascii());
        let names = ["index", "packed-refs", "reftable/tables.list", "info/exclude"].map(OsStr::new);
        let mut hasher = DefaultHasher::new();
        for path in names.iter().chain([&branch]).flat_map(|name| [self.own.join(name), self.common.join(name)]) {
            (branch, path.metadata().ok().as_ref().map(Stamp::of)).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// The commit that is checked out, if there is one yet.
    pub fn head(&self) -> Option<String> {
        self.resolve("HEAD")
    }

    /// The files in the index, and those of submodules unless one is broken.
    pub fn tracked(&self) -> Result<Paths> {
        let list = |how| run(git(&self.root).args(["ls-files", "-z", how]), b"");
        Ok(split_paths(&list("--recurse-submodules").or_else(|_| list("--cached"))?).collect())
    }

    /// The folder of packs, if the store can read them.
    pub fn packs(&self) -> Option<PathBuf> {
        self.is_sha1.then(|| self.common.join("objects/pack"))
    }

    /// The ignore rules that come from outside the root, weakest first.
    pub fn outer_rules(&self) -> Vec<Gitignore> {
        let mut above: Vec<_> = self.prefix.ancestors().skip(1).map(|folder| self.top.join(folder)).collect();
        above.reverse();
        let own = above.iter().filter_map(|folder| read_rules(&folder.join(".gitignore"), folder));
        let global = GitignoreBuilder::new(&self.top).build_global().0;
        [global].into_iter().chain(read_rules(&self.common.join("info/exclude"), &self.top)).chain(own).collect()
    }

    fn resolve(&self, name: &str) -> Option<String> {
        line(git(&self.top).args(["rev-parse", "-q", "--verify", name]), b"").ok()
    }
}

impl Workspace {
    /// Points the branch `foxden/<run>` at the user's HEAD as of `base`, a commit of their uncommitted work if there
    /// was any, and one commit for each landing. Returns the branch's name, or `None` in a plain folder.
    pub fn publish(&self, base: &Rev, landings: &[(Rev, String)]) -> Result<Option<String>> {
        let Some(repository) = self.0.repository() else { return Ok(None) };
        let (store, name) = (self.store()?, format!("foxden/{}", self.0.run));
        let mut branch = Branch::new(repository, &store, &self.0.state, store.load(base)?.head)?;
        branch.build(base, landings, &name).with_context(|| format!("cannot write the branch {name}"))?;
        Ok(branch.tip.map(|_| name))
    }
}

/// A branch under construction, in an index of its own.
pub struct Branch<'a> {
    repository: &'a Repository,
    store: &'a Store,
    pub index: PathBuf,
    /// Their files belong to other repositories, so the branch cannot hold them.
    submodules: Paths,
    tip: Option<String>,
    _scratch: tempfile::TempDir,
}

impl<'a> Branch<'a> {
    /// One that starts at `tip`, with its index under the state folder `state`.
    pub fn new(repository: &'a Repository, store: &'a Store, state: &Path, tip: Option<String>) -> Result<Self> {
        let caches = state.join(CACHES);
        let scratch = std::fs::create_dir_all(&caches).and_then(|()| tempfile::tempdir_in(caches))?;
        let index = scratch.path().join("index");
        let branch = Self { repository, store, index, submodules: Paths::new(), tip, _scratch: scratch };
        run(&mut branch.git(&repository.top, &["read-tree", branch.tip.as_deref().unwrap_or("--empty")]), b"")?;
        Ok(branch)
    }

    /// The id of the index's tree.
    pub fn tree(&self) -> Result<String> {
        line(&mut self.git(&self.repository.top, &["write-tree", "--missing-ok"]), b"")
    }

    fn git(&self, folder: &Path, args: &[&str]) -> Command {
        let mut command = git(folder);
        command.env("GIT_INDEX_FILE", &self.index).args(["-c", "core.sparseCheckout=false"]).args(args);
        command
    }

    fn build(&mut self, base: &Rev, landings: &[(Rev, String)], name: &str) -> Result<()> {
        self.start(base)?;
        let mut last = base;
        for (rev, message) in landings {
            self.stage(&self.store.changes(last, rev)?)?;
            self.commit(rev, message)?;
            last = rev;
        }
        self.point(name)
    }

    /// Commits on top of the user's HEAD however `base` differs.
    fn start(&mut self, base: &Rev) -> Result<()> {
        let (root, state, clean) = (&self.repository.root, self.store.load(base)?, self.tree()?);
        let mut committed = BTreeMap::new();
        for record in split_paths(&run(&mut self.git(root, &["ls-files", "-sz"]), b"")?) {
            let mut halves = record.as_bytes().splitn(2, |&byte| byte == b'\t');
            let (facts, path) = halves.next().zip(halves.next()).context("git listed a file without a name")?;
            let (mode, id) = str::from_utf8(facts)?.split_once(' ').context("git listed a file without an id")?;
            let (mode, path) = (u32::from_str_radix(mode, 8)?, OsString::from(OsStr::from_bytes(path)));
            self.submodules.extend((mode == SUBMODULE).then(|| path.clone()));
            committed.insert(path, (mode, id.trim_end_matches(" 0").to_owned()));
        }
        // Files outside a sparse checkout are absent, yet not deleted.
        let tagged = run(git(root).args(["ls-files", "-tz"]), b"")?;
        let sparse =
            split_paths(&tagged).filter_map(|it| Some(OsStr::from_bytes(it.as_bytes().strip_prefix(b"S ")?).into()));
        let sparse: Paths = sparse.collect();
        let deleted = committed.keys().filter(|path| state.lacks(path) && !sparse.contains(*path));
        let mut changes: Vec<_> = deleted.map(|path| Change { path: path.clone(), from: None, to: None }).collect();
        for (path, entry) in &state.files {
            if committed.get(path) != Some(&(entry.kind as u32, entry.id.to_string())) {
                changes.push(Change { path: path.clone(), from: None, to: Some(*entry) });
            }
        }
        self.stage(&changes)?;
        if self.tree()? != clean {
            self.commit(base, "Record the work that was uncommitted when the run began")?;
        }
        Ok(())
    }

    /// Puts `changes` in the index as `git add` would: through the user's own filters and line-ending rules.
    pub fn stage(&self, changes: &[Change]) -> Result<()> {
        let Repository { root, top, prefix, is_sha1, .. } = self.repository;
        let record = |mode: u32, id: &str, path: &Path| {
            [format!("{mode:o} {id}\t").as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat()
        };
        let (mut records, mut on_disk, mut list) = (Vec::new(), Vec::new(), Vec::new());
        for change in changes.iter().filter(|change| !covers(&self.submodules, &change.path)) {
            let path = prefix.join(&change.path);
            let name = path.as_os_str().as_bytes();
            let Some(entry @ Entry { kind, .. }) = change.to else {
                records.extend(record(0, &"0".repeat(if *is_sha1 { 40 } else { 64 }), &path));
                continue;
            };
            // One process serves all the files that the user has in this very form, which may be the whole tree.
            let listable = kind != Kind::Link && !name.iter().any(|byte| b"\"\r\n".contains(byte));
            if listable && disk::look(root, &change.path).is_ok_and(|now| now == change.to) {
                list.extend([name, b"\n"].concat());
                on_disk.push((kind, path));
                continue;
            }
            let mut hash = self.git(top, &["hash-object", "-w", "--stdin"]);
            if kind != Kind::Link {
                hash.arg("--path").arg(&path);
            }
            records.extend(record(kind as u32, &line(&mut hash, &self.store.read(entry)?)?, &path));
        }
        let ids = line(&mut self.git(top, &["hash-object", "-w", "--stdin-paths"]), &list)?;
        records.extend(on_disk.iter().zip(ids.lines()).flat_map(|((kind, path), id)| record(*kind as u32, id, path)));
        run(&mut self.git(top, &["update-index", "-z", "--index-info"]), &records).map(drop)
    }

    /// Commits the index, dated when `rev` was made, so that a second try gives the same commit.
    fn commit(&mut self, rev: &Rev, message: &str) -> Result<()> {
        let date = format!("@{} +0000", self.store.shared.keep(rev)?.duration_since(UNIX_EPOCH)?.as_secs());
        let mut commit = self.git(&self.repository.top, &["commit-tree", "--no-gpg-sign", &self.tree()?]);
        commit.args(self.tip.iter().flat_map(|parent| ["-p", parent]));
        for who in ["AUTHOR", "COMMITTER"] {
            let facts = [("NAME", "foxden"), ("EMAIL", "foxden@localhost"), ("DATE", &date)];
            commit.envs(facts.map(|(fact, value)| (format!("GIT_{who}_{fact}"), value)));
        }
        self.tip = Some(line(&mut commit, format!("{}\n", message.trim().replace('\0', "")).as_bytes())?);
        Ok(())
    }

    /// Moves the branch. Git refuses if the user has it checked out, so their HEAD stays put.
    fn point(&self, name: &str) -> Result<()> {
        let Some(tip) = &self.tip else { return Ok(()) };
        if self.repository.resolve(&format!("refs/heads/{name}")).as_ref() != Some(tip) {
            // Only this run writes this branch, so a lock on it was left by a crash.
            disk::remove_all(&self.repository.common.join(format!("refs/heads/{name}.lock")))?;
            run(git(&self.repository.top).args(["branch", "--force", "--no-track", name, tip]), b"")?;
        }
        Ok(())
    }
}

/// When each file under `root` was committed, in seconds since 1970 and latest first, as far as the last 5,000 commits go.
pub fn commit_times(root: &Path) -> BTreeMap<String, Vec<i64>> {
    let ask = "log -5000 -z --format=/%ct --name-only --relative --no-renames --no-show-signature -- .";
    let log = run(git(root).args(ask.split(' ')), b"").unwrap_or_default();
    let (mut times, mut time) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for field in String::from_utf8_lossy(&log).split_terminator('\0').map(|field| field.trim_start_matches('\n')) {
        match field.strip_prefix('/') {
            Some(seconds) => time = seconds.parse().unwrap_or(time),
            None => times.entry(field.into()).or_default().push(time),
        }
    }
    times
}

pub fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder).args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
    // A partial clone would otherwise fetch what it lacks.
    command.env("GIT_NO_LAZY_FETCH", "1");
    for name in INHERITED {
        command.env_remove(name);
    }
    command
}

pub fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().context("cannot start git; install it")?;
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        // If git stops reading, its exit status says why.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        child.wait_with_output()
    })?;
    ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}

pub fn line(command: &mut Command, input: &[u8]) -> Result<String> {
    Ok(String::from_utf8(run(command, input)?)?.trim().into())
}
