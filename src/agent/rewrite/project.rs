//! The source files that bear on a goal and its failures, read and outlined.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use super::text::{mentions, words};
use crate::checks::is_test;
use crate::code::{Function, Item, Language, Outline, outline};
use crate::protocol::Report;

/// Larger files are generated or vendored.
const MAX_FILE: u64 = 512 << 10;
/// How much of a large repository is searched, and how much of that is parsed, nearest the failure first.
const MAX_SEARCHED: usize = 64 << 20;
const MAX_PARSED: usize = 1 << 20;
/// Other people's code, even where no `.gitignore` says so.
const FOREIGN: [&str; 5] = ["node_modules", "target", "vendor", "venv", "site-packages"];

/// One source file.
#[derive(Clone, Debug)]
pub struct File {
    /// Relative to the root, with `/`.
    pub path: String,
    /// With LF line ends. Empty for a file that the goal asks to create.
    pub source: String,
    pub language: &'static Language,
    pub outline: Outline,
    /// Whether its path marks all of it as test code.
    pub test: bool,
}

impl File {
    /// The word that other files import it by.
    pub fn module(&self) -> &str {
        let mut parts = self.path.rsplit('/').filter_map(|part| part.split('.').next());
        parts.find(|part| !matches!(*part, "mod" | "index" | "__init__")).unwrap_or_default()
    }

    /// Whether `text` has its path or its file name.
    pub fn named_in(&self, text: &str) -> bool {
        self.path.rsplit('/').next().is_some_and(|name| mentions(text, name))
    }

    /// Whether it declares or imports `name`.
    pub fn defines(&self, name: &str) -> bool {
        let brings = |item: &Item| {
            item.name.as_deref() == Some(name) || item.import && mentions(&self.source[item.range.clone()], name)
        };
        self.outline.items.iter().any(brings) || self.outline.functions.iter().any(|function| function.name == name)
    }

    /// Where its inline tests start, or else its end. Found in the text, since the file may not parse.
    pub fn code_end(&self) -> usize {
        let tests = re!(r"(?m)^#\[cfg\(test\)\]\s*mod \w+\s*\{|^#\[test\]").find(&self.source);
        tests.map_or(self.source.len(), |tests| tests.start())
    }
}

/// A function, by the index of its file and its index in that file's outline.
pub type Id = (usize, usize);

/// The files in view, in order of path.
pub struct Project {
    pub files: Vec<File>,
    /// Each function under its own name, and under its class's if using the class runs it.
    by_name: BTreeMap<String, Vec<Id>>,
}

impl Project {
    /// Reads the project under `root`, or the part of a large one that is nearest to `goal` and `report`.
    pub fn read(root: &Path, readable: &dyn Fn(&Path) -> bool, goal: &str, report: &Report) -> Self {
        let mut walk = ignore::WalkBuilder::new(root);
        walk.require_git(false).parents(false).max_filesize(Some(MAX_FILE)).sort_by_file_name(Ord::cmp);
        walk.filter_entry(|entry| !FOREIGN.iter().any(|name| entry.file_name() == *name));
        let file = |path: &str, source: String| {
            let language = Language::of(Path::new(path)).filter(|language| !language.keyword.is_empty())?;
            Some(File { path: path.into(), source, language, outline: Outline::default(), test: is_test(path) })
        };
        let found = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let sources = found.filter(|entry| Language::of(entry.path()).is_some() && readable(entry.path()));
        let read = sources.filter_map(|entry| {
            let source = crate::code::decode(&std::fs::read(entry.path()).ok()?)?;
            let path = entry.path().strip_prefix(root).ok()?.to_str()?;
            file(path, source.replace("\r\n", "\n"))
        });
        let mut files = within(read, MAX_SEARCHED);
        let to_create: BTreeSet<&str> = (re!(r"[\w./-]+\.\w+").find_iter(goal).map(|path| path.as_str()))
            .filter(|path| Path::new(path).components().all(|part| matches!(part, Component::Normal(_))))
            .filter(|path| !path.eq_ignore_ascii_case("node.js") && !files.iter().any(|file| file.path.ends_with(path)))
            .filter(|path| root.join(path).symlink_metadata().is_err() && readable(&root.join(path)))
            .collect();
        files.extend(to_create.into_iter().filter_map(|path| file(path, String::new())));
        if files.iter().map(|file| file.source.len()).sum::<usize>() > MAX_PARSED {
            files = nearest(files, goal, report);
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));

        let mut by_name = BTreeMap::<String, Vec<Id>>::new();
        for (at, file) in files.iter_mut().enumerate() {
            file.outline = outline(Path::new(&file.path), &file.source);
            for (index, function) in file.outline.functions.iter().enumerate() {
                let owner = function.owner.as_ref().filter(|_| is_implicit(function));
                by_name.entry(owner.unwrap_or(&function.name).clone()).or_default().push((at, index));
            }
        }
        Self { files, by_name }
    }

    /// The function with this id.
    pub fn function(&self, (file, index): Id) -> &Function {
        &self.files[file].outline.functions[index]
    }

    /// Every function.
    pub fn ids(&self) -> impl Iterator<Item = Id> {
        let files = self.files.iter().enumerate();
        files.flat_map(|(at, file)| (0..file.outline.functions.len()).map(move |index| (at, index)))
    }

    /// Whether the function is a test or serves only tests.
    pub fn is_test(&self, id: Id) -> bool {
        self.files[id.0].test || self.function(id).test
    }

    /// The functions that `name` can mean anywhere.
    pub fn named(&self, name: &str) -> &[Id] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The functions that `name` most likely means in the file `from`.
    pub fn resolve(&self, name: &str, from: usize) -> Vec<Id> {
        let user = &self.files[from];
        let visible = |id: &&Id| {
            let file = &self.files[id.0];
            file.language.keyword == user.language.keyword && (id.0 == from || !self.is_test(**id))
        };
        let candidates: Vec<Id> = self.named(name).iter().filter(visible).copied().collect();
        if candidates.len() < 2 {
            return candidates;
        }
        let closeness = |id: &Id| {
            let owned = self.function(*id).owner.as_ref().is_none_or(|owner| mentions(&user.source, owner));
            (id.0 == from, mentions(&user.source, self.files[id.0].module()), owned)
        };
        let best = candidates.iter().map(closeness).max();
        candidates.into_iter().filter(|id| Some(closeness(id)) == best).collect()
    }
}

/// Whether the language calls this method without naming it: a constructor or an operator.
pub fn is_implicit(function: &Function) -> bool {
    function.name == "constructor" || function.name.starts_with("__") && function.name.ends_with("__")
}

/// The first files that fit in `budget` bytes.
fn within(files: impl IntoIterator<Item = File>, mut budget: usize) -> Vec<File> {
    let fits = |file: &File| budget.checked_sub(file.source.len()).map(|left| budget = left).is_some();
    files.into_iter().take_while(fits).collect()
}

/// The files that the evidence names or that define its names, then the ones they import, then their neighbours.
fn nearest(mut files: Vec<File>, goal: &str, report: &Report) -> Vec<File> {
    let details: Vec<&str> = report.failures().take(50).flat_map(|failure| [&*failure.test, &failure.detail]).collect();
    let evidence = [goal, &report.explain(), &details.join("\n")].join("\n");
    let tests = report.failures().flat_map(|failure| words(&failure.test));
    let wanted: BTreeSet<&str> = words(goal).chain(tests).collect();
    let definition = re!(r"(?:def|fn|func|function|const) (?:\([^)\n]*\) )?([0-9A-Z_a-z]{5,})");
    let defines = |file: &File| definition.captures_iter(&file.source).any(|found| wanted.contains(&found[1]));
    files.sort_by_cached_key(|file| (!evidence.contains(&file.path), !defines(file)));
    let seeds: Vec<File> =
        files.iter().take(8).filter(|file| evidence.contains(&file.path) || defines(file)).cloned().collect();
    let imported: BTreeSet<&str> = seeds.iter().flat_map(|seed| words(&seed.source)).collect();
    files.sort_by_cached_key(|file| {
        let shared = |seed: &File| seed.path.split('/').zip(file.path.split('/')).take_while(|(a, b)| a == b).count();
        let seed = seeds.iter().any(|seed| seed.path == file.path);
        Reverse((seed, imported.contains(file.module()), seeds.iter().map(shared).max()))
    });
    within(files, MAX_PARSED)
}
