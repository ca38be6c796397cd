//! A few questions before a task, whose answers are added to it. What the folder shows is the default.

use std::path::Path;

use anyhow::Result;

use super::{Asker, Output};
use crate::checks;
use crate::config::read_text;

const SCOPES: &str = "the smallest change that works|the change, and tidying what it touches|whatever it takes";
const TESTING: &str = "add tests for what changes|write the tests first|only keep the existing tests passing";
const TEMPLATES: &str = "command-line tool|web service|library|web app";

/// A language, and what goes with it. In each list, the first is recommended.
struct Stack {
    language: &'static str,
    /// Files that mark its projects, and name what they use.
    manifests: &'static str,
    /// For each of [`TEMPLATES`].
    frameworks: [&'static str; 4],
    tests: &'static str,
    package: &'static str,
}

const STACKS: [Stack; 6] = [
    Stack {
        language: "Python",
        manifests: "pyproject.toml|requirements.txt|setup.py|Pipfile",
        frameworks: ["argparse|Click|Typer", "FastAPI|Flask|Django", "none", "Django|Flask"],
        tests: "pytest|unittest",
        package: "a package on PyPI",
    },
    Stack {
        language: "Rust",
        manifests: "Cargo.toml",
        frameworks: ["clap", "Axum|Actix|Rocket", "none", "Leptos|Yew"],
        tests: "cargo test|cargo nextest",
        package: "a crate on crates.io",
    },
    Stack { language: "TypeScript", manifests: "tsconfig.json", tests: "Vitest|Jest|node --test", ..JAVASCRIPT },
    JAVASCRIPT,
    Stack {
        language: "Go",
        manifests: "go.mod",
        frameworks: ["flag|Cobra", "net/http|Gin|Echo", "none", "net/http|Gin"],
        tests: "go test|testify",
        package: "a Go module",
    },
    Stack {
        language: "Java",
        manifests: "pom.xml|build.gradle|build.gradle.kts",
        frameworks: ["picocli", "Spring|Quarkus", "none", "Spring"],
        tests: "JUnit|TestNG",
        package: "a jar on Maven Central",
    },
];
const JAVASCRIPT: Stack = Stack {
    language: "JavaScript",
    manifests: "package.json",
    frameworks: ["Commander", "Express|Fastify", "none", "React|Vue|Svelte"],
    tests: "node --test|Vitest|Jest",
    package: "a package on npm",
};

/// Whether to interview the user, and the answers that flags give beforehand.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Interview")]
pub struct Interview {
    /// Ask a few questions first, and add the answers to the task. Without a terminal, the defaults are taken
    #[arg(long, global = true)]
    interview: bool,
    /// The language to write in
    #[arg(long, value_name = "TEXT", global = true)]
    language: Option<String>,
    /// The framework to use
    #[arg(long, value_name = "TEXT", global = true)]
    framework: Option<String>,
    /// How far the change may reach
    #[arg(long, value_name = "TEXT", global = true)]
    scope: Option<String>,
    /// What to do about tests
    #[arg(long, value_name = "TEXT", global = true)]
    testing: Option<String>,
    /// The kind of a new project, such as "web service"
    #[arg(long, value_name = "TEXT", global = true)]
    template: Option<String>,
    /// How a new project is laid out
    #[arg(long, value_name = "TEXT", global = true)]
    architecture: Option<String>,
    /// A new project's database
    #[arg(long, value_name = "TEXT", global = true)]
    database: Option<String>,
    /// A new project's test framework
    #[arg(long, value_name = "TEXT", global = true)]
    test_framework: Option<String>,
    /// How a new project is shipped
    #[arg(long, value_name = "TEXT", global = true)]
    deployment: Option<String>,
}

impl Interview {
    /// Whether a flag asks for an interview, as each answer does.
    pub fn is_wanted(&self) -> bool {
        *self != Self::default()
    }

    /// Asks what the flags leave open about the project at `root`, and gives the text to add to a task.
    ///
    /// It blocks, and reads the terminal itself.
    pub fn hold(&self, root: &Path, output: Output) -> Result<String> {
        let (asker, names, mut text) = (Asker::new(output), names_in(root), String::from("The user's choices:"));
        let _watch = asker.watch_signals()?;
        let is_new = names.is_empty();
        let mut ask = |topic: &str, given: &Option<String>, applies: bool, options: &str| {
            let why = if is_new || matches!(topic, "Scope" | "Testing") { "recommended" } else { "detected" };
            let answer = match given {
                Some(given) => given.clone(),
                None if applies => asker.choose(topic, options.split('|').map(String::from).collect(), why)?,
                None => String::new(),
            };
            text.extend((!answer.is_empty()).then(|| format!("\n- {topic}: {answer}")));
            anyhow::Ok(answer.to_lowercase())
        };

        let template = ask("Template", &self.template, is_new, TEMPLATES)?;
        let kinds = [r"\bcli\b|command", r"service|\bapi\b|server", r"\blib", "web"];
        let kind = kinds.iter().position(|words| mentions(&template, words)).unwrap_or(0);
        let marked = STACKS.iter().find(|stack| stack.manifests.split('|').any(|name| root.join(name).is_file()));
        let written = || names.iter().find_map(|name| crate::code::Language::of(Path::new(name))).map(|it| it.name);
        let unknown = match kind {
            _ if !is_new => "the project's own",
            3 => "TypeScript",
            _ => "Python",
        };
        let likely = marked.map(|stack| stack.language).or_else(written).unwrap_or(unknown);
        let language = ask("Language", &self.language, true, &first(likely, STACKS.iter().map(|it| it.language)))?;

        let stack = STACKS.iter().find(|stack| stack.language.eq_ignore_ascii_case(&language));
        let frameworks = stack.map_or(["none"; 4], |stack| stack.frameworks);
        let options = if is_new {
            first(frameworks[kind], ["none"])
        } else {
            let manifests = STACKS.iter().flat_map(|stack| stack.manifests.split('|'));
            let used: String = manifests.filter_map(|name| read_text(&root.join(name)).ok()).collect();
            let all = || frameworks.iter().rev().flat_map(|names| names.split('|'));
            let found = all().find(|name| *name != "none" && mentions(&used, &format!(r"\b{name}\b")));
            first(found.unwrap_or("none"), all())
        };
        ask("Framework", &self.framework, true, &options)?;

        let (serves, package) = (kind % 2 == 1, stack.map_or("a package", |stack| stack.package));
        let layout = if serves { "layers: routes, services, storage" } else { "a small core with thin edges" };
        let layouts = ["one module", "a small core with thin edges", "a module for each feature"];
        ask("Architecture", &self.architecture, is_new, &first(layout, layouts))?;
        let databases = ["none", "SQLite", "PostgreSQL"];
        ask("Database", &self.database, is_new, &first(databases[usize::from(serves)], databases))?;
        ask("Test framework", &self.test_framework, is_new, stack.map_or("the usual one", |stack| stack.tests))?;
        let ways = [package, "a container", "none"];
        ask("Deployment", &self.deployment, is_new, &first(ways[usize::from(serves)], ways))?;

        let scopes = if is_new { "a minimal version that works|a complete version, with docs" } else { SCOPES };
        ask("Scope", &self.scope, true, scopes)?;
        let testing = if is_new || !checks::detect(root).is_empty() { TESTING } else { "set up tests, and add some" };
        ask("Testing", &self.testing, true, &first(testing, ["no tests"]))?;
        Ok(text)
    }
}

/// The names of the first files in the project, without those that a new repository has anyway.
fn names_in(root: &Path) -> Vec<String> {
    let files =
        ignore::WalkBuilder::new(root).max_depth(Some(3)).build().flatten().filter(|entry| entry.path().is_file());
    let names = files.take(500).map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.filter(|name| !re!(r"(?i)^(readme|licen[cs]e|agents\.md|(foxden|selfware)\.toml)").is_match(name)).collect()
}

fn mentions(text: &str, pattern: &str) -> bool {
    regex::Regex::new(&format!("(?i){pattern}")).is_ok_and(|pattern| pattern.is_match(text))
}

/// The options `best`, then those of `rest` that are new.
fn first<'a>(best: &str, rest: impl IntoIterator<Item = &'a str>) -> String {
    let add = |list: String, next| if list.split('|').any(|it| it == next) { list } else { format!("{list}|{next}") };
    rest.into_iter().fold(best.into(), add)
}
