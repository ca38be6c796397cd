//! What a hypothesis may change. It is judged on the resulting diff, so how the change was made does not matter.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::checks::{is_manifest, is_test};
use crate::code::{Language, outline};
use crate::config::{EvolutionSettings, read_text};
use crate::protocol::{Rev, covers};
use crate::workspace::Workspace;

/// What also judges a hypothesis when the repository is foxden's own.
const OWN: [&str; 4] = ["src/checks/**", "src/cli/ev*.rs", "src/config/evolution.rs", "src/config/trust.rs"];

/// The line between the code that evolves and all that judges it.
pub struct Fence {
    targets: Vec<String>,
    protected: Vec<String>,
}

impl Fence {
    /// The fence round the `files` at `root`, which `commands` test and measure.
    pub fn new(settings: &EvolutionSettings, root: &Path, files: &[String], commands: &[&str]) -> Self {
        let mut fence = Self { targets: settings.all_targets(), protected: settings.protected.clone() };
        if files.iter().any(|path| path == file!()) {
            fence.protected.extend(OWN.map(String::from));
        }
        let real =
            |path: &str| Some(root.join(path).canonicalize().ok()?.strip_prefix(root).ok()?.to_str()?.to_owned());
        let recipes = commands.iter().flat_map(|command| recipes(root, command));
        let words = words(&commands.iter().map(|&it| it.to_owned()).chain(recipes).collect::<Vec<_>>().join("\n"));
        let moves = words.windows(2).filter(|pair| {
            ["cd", "pushd", "-C", "--prefix", "--directory", "--cwd", "PYTHONPATH"].contains(&&*pair[0])
        });
        let folders = moves.map(|pair| Path::new(&pair[1])).chain([Path::new("")]);
        let names = Vec::from_iter(words.iter().flat_map(|word| [word.replace('.', "/") + ".py", word.clone()]));
        let scripts =
            folders.flat_map(|folder| names.iter().map(|name| folder.join(name).to_string_lossy().into_owned()));
        let scripts = scripts.filter(|path| root.join(path).is_file());
        fence
            .protected
            .extend(scripts.flat_map(|path| real(&path).into_iter().chain([path.trim_start_matches("./").into()])));
        let links = files.iter().filter(|path| fence.protects(&format!("{path}/")) || fence.protects(path));
        let behind_links: Vec<_> =
            links.filter(|path| root.join(path).is_symlink()).filter_map(|path| real(path)).collect();
        fence.protected.extend(behind_links);
        fence
    }

    /// Whether `path` is part of what judges a hypothesis.
    pub fn protects(&self, path: &str) -> bool {
        let built_in =
            re!(r"(?xi) (^|/) (scenarios|system_tests|src/(evolve|evolution|eval|safety)|\.foxden|\.github|\.ci) [/.]
            | (^|/) (bench|fitness) | (^|/) (foxden\.toml|selfware\.toml|\.evolution-log\.jsonl|\.git\w+) $
            | (^|/) ((GNU)?makefile|justfile|build\.rs|setup\.(py|cfg)|(pytest|tox)\.ini) $");
        built_in.is_match(path)
            || is_test(path)
            || is_manifest(path)
            || self.protected.iter().any(|glob| glob == path || covers(glob, path))
    }

    /// Whether an agent should look at `path`.
    pub fn invites(&self, path: &str) -> bool {
        !self.protects(path)
            && if self.targets.is_empty() { Language::of(Path::new(path)).is_some() } else { self.names(path) }
    }

    /// Why the change from `parent` to `child`, whose files are at `root`, is not allowed.
    pub fn breach(&self, workspace: &Workspace, parent: &Rev, child: &Rev, root: &Path) -> Result<Option<String>> {
        for (path, sides) in workspace.sides(parent, child)? {
            let [before, after] = sides.map(|bytes| Some(String::from_utf8_lossy(&bytes?).into_owned()));
            let after = after.unwrap_or_default();
            let breach = match &before {
                _ if self.protects(&path) => "is protected",
                _ if root.join(&path).is_symlink() => "is now a link",
                _ if !self.targets.is_empty() && !self.names(&path) => "is not a target",
                // A new file could be imported in place of a library that the measurement uses.
                None if self.targets.is_empty() => "is new, and no target names it",
                Some(before) if tests_in(&path, before) != tests_in(&path, &after) => {
                    "has tests in it that are protected"
                }
                _ if escapes(&after) > before.as_deref().map_or(0, escapes) => {
                    "now ends the process or reaches into the test library"
                }
                _ => continue,
            };
            return Ok(Some(format!("it changed {path}, which {breach}")));
        }
        Ok(None)
    }

    fn names(&self, path: &str) -> bool {
        self.targets.iter().any(|glob| covers(glob, path))
    }
}

fn words(command: &str) -> Vec<String> {
    let pieces = command.split(|c: char| c.is_whitespace() || "'\"=;&|<>()@".contains(c)).map(String::from);
    pieces.chain(shlex::split(command).unwrap_or_default()).filter(|word| !word.is_empty()).collect()
}

/// The scripts that the `make` or `just` targets, or the npm scripts, that `command` names hand to an interpreter.
fn recipes(root: &Path, command: &str) -> Vec<String> {
    let text = |name: &str| read_text(&root.join(name)).unwrap_or_default();
    let (words, package) = (words(command), serde_json::from_str::<Value>(&text("package.json")).unwrap_or_default());
    let rules = ["Makefile", "makefile", "GNUmakefile", "justfile"].map(text).join("\n");
    let rules = re!(r"(?m)^([\w.-]+) *:.*((?:\n[\t ].*)*)").captures_iter(&rules).map(|rule| rule.extract().1);
    let scripts = package["scripts"].as_object().into_iter().flatten();
    let all = rules.chain(scripts.filter_map(|(name, body)| Some([name.as_str(), body.as_str()?])));
    let named = all.filter(|[name, _]| words.iter().any(|word| word == name));
    // A recipe may also compile the very sources that are to evolve.
    let run = re!(r"(?:\b(?:python[\d.]*|node|(?:ba)?sh|ruby|perl) +(?:-\S+ +)*|(?m:^|[;&|])\s*[@-]?\./)([\w./-]+)");
    let scripts = |body| {
        let programs = self::words(body).into_iter().filter(|word| text(word).starts_with("#!"));
        run.captures_iter(body).map(|found| found[1].to_owned()).chain(programs)
    };
    named.flat_map(|[_, body]| scripts(body)).collect()
}

fn tests_in<'a>(path: &str, source: &'a str) -> Vec<&'a str> {
    let tests = outline(Path::new(path), source).functions.into_iter().filter(|function| function.test);
    tests.map(|test| &source[test.start..test.range.end]).collect()
}

/// How often `source` could cut short, outlast or disarm whatever runs it.
fn escapes(source: &str) -> usize {
    re!(r#"\b(_?[eE]xit|quit)\s*\(|\b(SystemExit|atexit|unittest|pytest)\b|["'](before)?[eE]xit["']|["'](node:)?assert(/strict)?["']|node:test"#)
        .find_iter(source)
        .count()
}
