//! Works out a project's checks from a few of its files, with no subprocess and no deep walk.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use super::python;
use crate::protocol::Check;

/// The most bytes read of one file, and entries of one folder.
const LIMITS: (u64, usize) = (1 << 20, 2000);

struct Ecosystem {
    commands: fn(&Path) -> Vec<String>,
    /// Words that show a Makefile's recipe to be running these same tests.
    words: &'static [&'static str],
}

const ECOSYSTEMS: [Ecosystem; 4] = [
    Ecosystem {
        commands: |root| given(root, "Cargo.toml", "cargo test --workspace --no-fail-fast"),
        words: &["cargo"],
    },
    Ecosystem { commands: |root| given(root, "go.mod", "go test -v ./..."), words: &["go"] },
    Ecosystem { commands: python::commands, words: &["pytest", "unittest", "tox", "nox"] },
    Ecosystem { commands: node, words: &["npm", "pnpm", "yarn", "npx", "--test"] },
];

/// The checks of the project at `root`; none if it has no tests that foxden knows how to run.
pub fn detect(root: &Path) -> Vec<Check> {
    let (mut commands, mut covered) = (Vec::new(), Vec::<&str>::new());
    for ecosystem in ECOSYSTEMS {
        let found = (ecosystem.commands)(root);
        covered.extend(ecosystem.words.iter().filter(|_| !found.is_empty()));
        commands.extend(found);
    }
    let makefile =
        ["GNUmakefile", "makefile", "Makefile"].iter().map(|name| read(&root.join(name))).collect::<String>();
    let rules = re!(r"(?m)^(?:[^\s:#=]+ +)*(test|check)(?: +[^\s:#=]+)* *::?((?:[^=\n].*)?\n(?:\t.*\n)*)");
    let makefile = makefile + "\n";
    if let Some(rule) = rules.captures_iter(&makefile).max_by_key(|rule| &rule[1] == "test") {
        let mut words = rule[2].split(|c: char| !c.is_alphanumeric() && c != '-');
        if !words.any(|word| covered.iter().any(|known| word.eq_ignore_ascii_case(known))) {
            commands.push(format!("make -k {}", &rule[1]));
        }
    }
    commands.into_iter().map(|command| Check { command }).collect()
}

fn given(root: &Path, manifest: &str, command: &str) -> Vec<String> {
    Vec::from_iter(root.join(manifest).is_file().then(|| command.into()))
}

/// The command that runs the tests of a Node project, if it has any.
pub fn node(root: &Path) -> Vec<String> {
    let package = package(root);
    let script = package["scripts"]["test"].as_str().unwrap_or_default().trim();
    if script.is_empty() || script.contains("no test specified") {
        let is_test = |name: &String| re!(r"[._-]test\.[cm]?js$").is_match(name);
        let found =
            ["", "test", "tests", "src", "lib"].iter().any(|folder| list(&root.join(folder)).iter().any(is_test));
        return Vec::from_iter(found.then(|| "node --test".into()));
    }
    let manager = node_manager(root);
    // Arguments land at the script's end, so they suit only a script that ends in the runner.
    let last = script.rsplit(['&', ';', '|']).next().unwrap_or_default();
    let flags = [("jest", "--verbose"), ("vitest", "--reporter=verbose")];
    let flag = flags.iter().find(|(runner, _)| last.split_whitespace().any(|word| word == *runner));
    // An audit after the tests needs the network, so it could never pass.
    let audits = package["scripts"]["posttest"].as_str().is_some_and(|script| re!(r"\baud(it)?\b").is_match(script));
    let npm = if audits { "npm run --if-present pretest && npm test --ignore-scripts" } else { "npm test" };
    vec![match (manager, flag) {
        ("npm", Some((_, flag))) => format!("{npm} -- {flag}"),
        ("npm", None) => npm.into(),
        (_, Some((_, flag))) => format!("{manager} run test {flag}"),
        (_, None) => format!("{manager} test"),
    }]
}

/// The project's `package.json`, or null.
pub fn package(root: &Path) -> serde_json::Value {
    serde_json::from_str(&read(&root.join("package.json"))).unwrap_or_default()
}

/// The package manager whose lock file the project has, if the machine has it too; otherwise npm.
pub fn node_manager(root: &Path) -> &'static str {
    let managers = [("pnpm", "pnpm-lock.yaml"), ("yarn", "yarn.lock")].into_iter();
    let mut usable = managers.filter(|(program, lock)| root.join(lock).is_file() && which::which(program).is_ok());
    usable.next().map_or("npm", |(program, _)| program)
}

/// The start of a regular file, with LF endings; empty if there is none.
pub fn read(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        File::open(path).and_then(|file| file.take(LIMITS.0).read_to_end(&mut bytes)).ok();
    }
    crate::config::decode(&bytes).replace("\r\n", "\n")
}

/// The names in a folder, sorted, without hidden ones; empty if it is no folder.
pub fn list(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(LIMITS.1);
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    names
}
