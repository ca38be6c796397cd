//! Building, testing, linting, formatting and installing, for Rust, Python, Node and Go.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;

use super::Kind::{Switch, Text};
use super::{Field, Kind, Line, Row, Way, printed, words};
use crate::checks::{self, node_manager, package};
use crate::protocol::clip;
use crate::safety::Output;
use crate::tools::listing::fitting;
use crate::tools::{Call, Class};

const PATHS: Field = Field::new("paths path files file", Kind::Path, "", "Only these files or folders").many();
const FILTER: Field =
    Field::new("filter test_name name test pattern", Text, "", "Only tests whose name has this in it");
const CRATE: Field = Field::new("package", Text, "--package=", "One crate of the workspace").or("--workspace");
const RELEASE: Field = Field::new("release", Switch, "--release", "With optimisations");
const FEATURES: Field = Field::new("features", Text, "--features=", "Features to turn on").many();
const CHECK: Field = Field::new("check", Switch, "--check", "Change nothing, and only say what is not formatted");
const FIX: Field = Field::new("fix", Switch, "--fix", "Also repair what can be repaired");
const GO_PACKAGES: Field =
    Field::new("paths path packages package", Kind::Path, "./", "Folders, or ./...").many().or("./...");
const PACKAGES: Field =
    Field::new("packages package names name", Text, "", "Names, each with a version if need be").many();
const DEV: Field = Field::new("dev", Switch, "--dev", "For development only");

const TEST: Way = (Class::Changes, |line, call| Box::pin(test(line, call)));
const DIAGNOSE: Way = (Class::Changes, |line, call| Box::pin(diagnose(line, call)));
const FORMAT: Way = (Class::Changes, |line, call| Box::pin(format(line, call)));
const INSTALL: Way = (Class::Reaches, |line, call| Box::pin(install(line, call)));

pub(super) const ROWS: &[Row] = &[
    Row {
        name: "cargo_test",
        about: "Run the Rust tests with cargo, and report the failures",
        fields: &[FILTER, CRATE, RELEASE, FEATURES],
        command: "RUST_BACKTRACE=0 cargo test --no-fail-fast {package} {release} {features} {filter}",
        way: TEST,
    },
    Row {
        name: "cargo_check",
        about: "Type-check Rust code without building it: whether it compiles, with the compiler's errors and warnings",
        fields: &[CRATE, FEATURES],
        command: "cargo check --quiet --all-targets --message-format=short {package} {features}",
        way: DIAGNOSE,
    },
    Row {
        name: "cargo_clippy",
        about: "Lint Rust code with clippy",
        fields: &[CRATE, FEATURES, Field { option: "--fix --allow-dirty --allow-staged --allow-no-vcs", ..FIX }],
        command: "cargo clippy --quiet --all-targets --message-format=short {package} {features} {fix}",
        way: DIAGNOSE,
    },
    Row {
        name: "cargo_fmt",
        about: "Format Rust code with rustfmt",
        fields: &[CHECK],
        command: "cargo fmt --all -- --color=never {check}",
        way: FORMAT,
    },
    Row {
        name: "cargo_build",
        about: "Compile and build a Rust project's binaries and libraries",
        fields: &[CRATE, RELEASE, FEATURES],
        command: "cargo build --quiet --message-format=short {package} {release} {features}",
        way: DIAGNOSE,
    },
    Row {
        name: "cargo_add",
        about: "Install Rust crates, and add them to Cargo.toml as dependencies",
        fields: &[PACKAGES.required(), DEV, FEATURES],
        command: "cargo add {dev} {features} {packages} && cargo fetch --quiet",
        way: INSTALL,
    },
    Row {
        name: "python_test",
        about: "Run the Python tests with pytest or unittest, and report the failures",
        fields: &[PATHS, Field { option: "-k", ..FILTER }],
        command: "{python_tests}",
        way: TEST,
    },
    Row {
        name: "python_lint",
        about: "Lint Python code with ruff",
        fields: &[PATHS, FIX],
        command: "ruff check --no-cache --no-fix --output-format=concise {fix} {paths}",
        way: DIAGNOSE,
    },
    Row {
        name: "python_format",
        about: "Format Python code with ruff",
        fields: &[PATHS, CHECK],
        command: "ruff format --no-cache {check} {paths}",
        way: FORMAT,
    },
    Row {
        name: "pip_install",
        about: "Install Python packages with pip, into the project's virtual environment",
        fields: &[PACKAGES, Field::new("requirements", Kind::Path, "--requirement=", "A file that lists packages")],
        command: "{python} -m pip install --disable-pip-version-check --progress-bar=off {requirements} {packages}",
        way: INSTALL,
    },
    Row {
        name: "node_test",
        about: "Run the JavaScript or TypeScript tests with npm, jest, vitest, mocha or Node, and report the failures",
        fields: &[PATHS],
        command: "CI=true {node_tests} {paths}",
        way: TEST,
    },
    Row {
        name: "node_lint",
        about: "Lint JavaScript or TypeScript code with the project's lint script, or else with eslint",
        fields: &[PATHS.or("."), FIX],
        command: "PATH=node_modules/.bin:$PATH eslint {fix} {paths}",
        way: (Class::Changes, |line, call| {
            Box::pin(async { diagnose(scripted(line, call, "lint").await?, call).await })
        }),
    },
    Row {
        name: "node_format",
        about: "Format JavaScript, TypeScript, CSS or JSON with the project's format script, or else with prettier",
        fields: &[PATHS.or("."), CHECK.or("--write --list-different")],
        command: "PATH=node_modules/.bin:$PATH prettier {check} {paths}",
        way: (Class::Changes, |line, call| {
            Box::pin(async { format(scripted(line, call, "format").await?, call).await })
        }),
    },
    Row {
        name: "npm_install",
        about: "Install JavaScript packages with npm, pnpm or yarn: those named, or else the project's dependencies",
        fields: &[PACKAGES, Field { option: "-D", ..DEV }],
        command: "npm_config_audit=false npm_config_fund=false {node_install} {dev} {packages}",
        way: INSTALL,
    },
    Row {
        name: "go_test",
        about: "Run the Go tests, and report the failures",
        fields: &[GO_PACKAGES, Field { option: "-run=", ..FILTER }],
        command: "go test -v {filter} {paths}",
        way: TEST,
    },
    Row {
        name: "go_lint",
        about: "Lint Go code with go vet",
        fields: &[GO_PACKAGES],
        command: "go vet {paths}",
        way: DIAGNOSE,
    },
    Row {
        name: "go_format",
        about: "Format Go code with gofmt",
        fields: &[PATHS.or("."), Field { option: "-d", ..CHECK }.or("-l -w")],
        command: "gofmt {check} {paths}",
        way: FORMAT,
    },
    Row {
        name: "go_get",
        about: "Install Go modules, and add them to go.mod as dependencies",
        fields: &[PACKAGES.required()],
        command: "go get {packages}",
        way: INSTALL,
    },
];

/// Puts the project's own `script` in the place of a call that has no arguments, if there is one.
async fn scripted(mut line: Line, call: &Call<'_>, script: &'static str) -> Result<Line> {
    let root = call.gate.site().await?.guard.root();
    if package(root)["scripts"][script].is_string() && line.values.values().all(Vec::is_empty) {
        line.set("manager", node_manager(root)).set("script", script).command = "{manager} run --silent {script}";
    }
    Ok(line)
}

fn python_tests(line: &Line, root: &Path) -> String {
    let found = checks::python_tests(root);
    let first = found.first().map_or("python3 -m pytest -q --tb=short", String::as_str);
    match (first.split_once(" discover "), line.get("paths")) {
        (None, _) => first.to_owned() + &line.fill(" -rfEp -p no:cacheprovider {filter} {paths}"),
        (Some((unittest, _)), Some(_)) => unittest.to_owned() + &line.fill(" -v -b {filter} {paths}"),
        (Some(_), None) => found.iter().map(|it| it.clone() + &line.fill(" {filter}")).collect::<Vec<_>>().join("; "),
    }
}

fn node_tests(root: &Path) -> String {
    match checks::node_tests(root).pop() {
        Some(command) if command == "npm test" => command + " --",
        command => command.unwrap_or("node --test".into()),
    }
}

async fn test(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    let site = call.gate.site().await?;
    let (python, node) = (python_tests(&line, site.guard.root()), node_tests(site.guard.root()));
    let command = line.set("python_tests", python).set("node_tests", node).text();
    let output = call.launch(&command, false).await?;
    let result = checks::interpret(&command, &output, site.sandbox.visible_root(), call.patience());
    let text = match (result.ok, result.tests_run, result.failures.iter().filter(|it| !it.is_suite()).count()) {
        (true, Some(0), _) => "No tests ran.".into(),
        (true, Some(ran), _) => format!("All {ran} tests pass."),
        (true, None, _) => "The tests pass.".into(),
        (false, Some(ran), failed @ 1..) => format!("{failed} of {ran} tests fail.\n{}", result.excerpt),
        (false, ..) => result.excerpt,
    };
    call.finding(result.ok, text)
}

async fn diagnose(line: Line, call: &mut Call<'_>) -> Result<String> {
    let output = call.launch(&line.text(), false).await?;
    let root = format!("{}/", call.gate.site().await?.sandbox.visible_root().display());
    let text = console::strip_ansi_codes(&output.text).replace(&root, "");
    let (warnings, errors): (Vec<_>, Vec<_>) =
        diagnostics(&text).into_iter().partition(|row| re!(r"^\S+ warning\b").is_match(row));
    // What went wrong may have no place in the code: a manifest, the linker, a limit on warnings.
    if errors.is_empty() && !output.ok() {
        let failure = printed(Output { text, ..output }, "");
        return call.finding(false, failure.unwrap_or_else(|error| error.to_string()));
    }
    let counts = format!("Errors: {}. Warnings: {}.", errors.len(), warnings.len());
    let (rows, whole) = fitting([counts].into_iter().chain(errors).chain(warnings), call.room());
    call.finding(output.ok(), if whole { rows.trim_end().into() } else { rows + "[cut: fix these, and run it again]" })
}

/// The different `file:line:column: message` rows in the output of compilers and linters.
fn diagnostics(text: &str) -> Vec<String> {
    let (mut rows, mut known, mut file) = (Vec::new(), HashSet::new(), "");
    for line in text.lines() {
        if let Some(found) = re!(r"^(?:vet: )?(?:\./)?([^\s:][^:]*\.\w+:\d+(?::\d+)?: .+)").captures(line) {
            rows.push(found[1].to_owned());
        // ESLint names a file once, above its rows.
        } else if let Some(found) = re!(r"^ +(\d+:\d+) +(error|warning) +(.+?)(?:  +(\S+))?$").captures(line) {
            let rule = found.get(4).map(|rule| format!(" ({})", rule.as_str())).unwrap_or_default();
            rows.push(format!("{file}:{}: {}: {}{rule}", &found[1], &found[2], &found[3]));
        } else if !line.starts_with(' ') {
            file = line;
        }
    }
    rows.retain(|row| known.insert(row.clone()));
    rows
}

async fn format(line: Line, call: &mut Call<'_>) -> Result<String> {
    let checks = line.get("check").is_some();
    if !checks {
        call.may_change()?;
    }
    let output = call.launch(&line.text(), false).await?;
    // Before Go 1.26, gofmt prints a difference and still exits with 0.
    if checks && (!output.ok() || output.text.starts_with("diff ")) {
        return call.finding(false, format!("Not formatted:\n{}", output.text.trim_end()));
    }
    printed(output, if checks { "All is formatted." } else { "Formatted." })
}

async fn install(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    call.may_change()?;
    let root = call.gate.site().await?.guard.root();
    let new = "python3 -m venv --system-site-packages .venv && echo '*' > .venv/.gitignore && .venv/bin/python";
    let python = checks::venv(root).map_or(new.into(), |venv| words("", [format!("{venv}/bin/python")]));
    let node = format!("{} {}", node_manager(root), line.get("packages").map_or("install", |_| "add"));
    let text =
        printed(call.launch(&line.set("python", python).set("node_install", node).text(), true).await?, "Installed.")?;
    Ok(clip(&text, 1_500))
}
