//! What a Python project needs: which interpreter, which runner, which packages.

use std::collections::BTreeSet;
use std::path::Path;

use super::detect::{list, read};

const TEST_FOLDERS: [&str; 2] = ["tests", "test"];
/// The most folders listed, and test files read, on the way to a guess.
const SAMPLE: usize = 64;

/// Shell text that puts the project's virtual environment first on the path.
pub const IN_VIRTUALENV: &str =
    r#"for venv in venv .venv; do [ -e $venv/bin/python ] && PATH="$PWD/$venv/bin:$PATH"; done"#;

/// The project's virtual environment.
pub fn venv(root: &Path) -> Option<&'static str> {
    [".venv", "venv"].into_iter().find(|folder| root.join(folder).join("bin/python").exists())
}

/// The commands that run the project's tests.
pub fn commands(root: &Path) -> Vec<String> {
    let files = test_files(root);
    let python = venv(root).map_or("python3".into(), |folder| format!("{folder}/bin/python"));
    let is_python = |name: &String| name.ends_with(".py") || root.join("src").join(name).join("__init__.py").exists();
    let path = if list(&root.join("src")).iter().any(is_python) && !root.join("src/__init__.py").exists() {
        "PYTHONPATH=src "
    } else {
        ""
    };
    if needs_pytest(root, &files) || (!files.is_empty() && has_pytest(root)) {
        return vec![format!("{path}{python} -m pytest -q --tb=short --maxfail=0 --continue-on-collection-errors")];
    }
    // unittest descends only into packages, so any other folder is a start of its own.
    let start = |(folder, name): &(String, String)| {
        let mut folders = Path::new(folder).ancestors().filter(|folder| *folder != "");
        let start = folders.find(|folder| !root.join(folder).join("__init__.py").exists());
        let start = start.and_then(|folder| shlex::try_quote(folder.to_str()?).ok());
        let start = start.map(|folder| format!(" -s {folder}")).unwrap_or_default();
        let pattern = if name.starts_with("test") { "" } else { " -p '*_test.py'" };
        format!("{path}{python} -m unittest discover -v -b{start}{pattern}")
    };
    files.iter().map(start).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The folder and name of each test file in the usual places.
fn test_files(root: &Path) -> Vec<(String, String)> {
    let children = |parent: &str| {
        let paths = list(&root.join(parent)).into_iter().map(|name| format!("{parent}{name}/"));
        paths.filter(|path| root.join(path).is_dir()).collect::<Vec<_>>()
    };
    let mut folders = vec![String::new(), "src/".into()];
    for folder in TEST_FOLDERS.map(|folder| format!("{folder}/")) {
        folders.extend([folder.clone()].into_iter().chain(children(&folder)));
    }
    for package in [children(""), children("src/")].concat() {
        if root.join(&package).join("__init__.py").exists() {
            folders.extend([format!("{package}tests/"), package]);
        }
    }
    let tests = |folder: &String| {
        let names = list(&root.join(folder)).into_iter();
        let names = names.filter(|name| re!(r"^(test_.*|tests?|.*_test)\.py$").is_match(name));
        names.map(|name| (folder.trim_end_matches('/').to_owned(), name)).collect::<Vec<_>>()
    };
    folders.iter().take(SAMPLE).flat_map(tests).collect()
}

/// Whether the project is set up for pytest, or has tests that unittest would not find.
fn needs_pytest(root: &Path, files: &[(String, String)]) -> bool {
    let configures = |name| re!(r"(?m)^\[(tool[.:])?pytest").is_match(&read(&root.join(name)));
    let style = re!(r"(?m)^((async )?def test|(import|from) pytest|class Test[^(\n]*:)");
    ["pytest.ini", "pytest.toml", "conftest.py", "tests/conftest.py"].iter().any(|name| root.join(name).exists())
        || ["pyproject.toml", "setup.cfg", "tox.ini"].into_iter().any(configures)
        || files.iter().take(SAMPLE).any(|(folder, name)| style.is_match(&read(&root.join(folder).join(name))))
}

/// Whether pytest is installed beside the interpreter, and would collect this project's files.
fn has_pytest(root: &Path) -> bool {
    let python = venv(root).map(|folder| root.join(folder).join("bin/python")).or_else(|| which::which("python3").ok());
    // A version manager has a shim for every program of every version, so one proves nothing.
    let installed = python.is_some_and(|python| {
        python.with_file_name("pytest").exists() && !python.parent().is_some_and(|folder| folder.ends_with("shims"))
    });
    installed && !["test.py", "tests.py"].iter().any(|name| root.join(name).exists())
}

/// The packages that the tests need, as `name>=version`. URLs, paths and options, which can run code, are left out.
pub fn requirements(root: &Path) -> Vec<String> {
    let files = test_files(root);
    let mut wanted = Vec::from_iter(needs_pytest(root, &files).then(|| "pytest".to_owned()));
    let lists = re!(r"^((dev|tests?)[-_])?requirements([-_](dev|tests?))?\.txt$");
    for name in list(root).iter().filter(|name| lists.is_match(name)) {
        let text = read(&root.join(name));
        wanted.extend(text.lines().filter_map(|line| line.split(['#', '\\']).next()).map(|line| line.trim().into()));
    }
    if let Ok(project) = toml::from_str::<serde_json::Value>(&read(&root.join("pyproject.toml"))) {
        let groups = [&project["project"]["optional-dependencies"], &project["dependency-groups"]];
        let extras = groups.into_iter().flat_map(|group| ["test", "tests", "testing", "dev"].map(|name| &group[name]));
        let arrays = extras.chain([&project["project"]["dependencies"]]).filter_map(|list| list.as_array());
        wanted.extend(arrays.flatten().filter_map(|item| item.as_str()).map(String::from));
    }
    let plain = re!(r"^[[:alnum:]][[:word:].-]*(\[[[:word:], -]*\])? *([<>=!~][[:word:]<>=!~.*+, ]*)?(;[^@/]*)?$");
    let archive = re!(r"(?i)\.(whl|zip|tar|t?[gxl]z|t?bz2?|lzma)\b");
    wanted.retain(|line| plain.is_match(line) && !archive.is_match(line));
    wanted
}
