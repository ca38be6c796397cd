//! What keeps a swarm quick: warm worktrees, checks that are batched and never repeated, and an early start.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::support::*;

const SWARM: [&str; 6] = ["-y", "--json", "multi-chat", "-n", "8", "Do the work"];

/// Runs a script in the user's tree, as the user.
fn sh(den: &Den, script: &str) -> String {
    let mut shell = Command::new("sh");
    let output = shell.args(["-ec", script]).current_dir(&den.root).env_remove("CARGO_TARGET_DIR").output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn shell(command: &str) -> Reply {
    call("shell_exec", json!({"command": command}))
}

/// A team with a task for each of `ids`, which owns the file of that name, and with judges that approve.
fn team(ids: &[&str], writer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Model {
    let tasks: Vec<_> = ids.iter().map(|id| task(id, &[id], &[])).collect();
    Model::new(move |request| match &*request.role {
        "architect" => plan(&tasks),
        "coder" => writer(request),
        _ => approve(),
    })
}

/// Holds each caller until `count` have arrived.
fn meet(arrived: &AtomicUsize, count: usize) {
    arrived.fetch_add(1, SeqCst);
    eventually("the agents meet", || arrived.load(SeqCst) >= count);
}

/// Two agents each replace `user` in `source` by their own name, and once both have, `run` the project.
/// Gives what each saw, and proves that the user's `ignored` folder and program stay as they were.
fn each_runs_its_own_code(den: &Den, source: &'static str, run: &'static str, ignored: &str) -> Vec<String> {
    let listing = format!("find {ignored} -type f -exec cksum {{}} + | sort");
    assert!(sh(den, run).contains("by user"));
    let (before, arrived) = (sh(den, &listing), AtomicUsize::new(0));
    let model = team(&["one", "two"], move |request| match request.step {
        0 => shell(&format!("sed -i.old s/user/{}/ {source}", request.task)),
        1 => {
            meet(&arrived, 2);
            shell(&format!("{run}; mv {source}.old {source}"))
        }
        _ => done(),
    });
    den.with(&model, &[&SWARM[..], &["--check", "true"]].concat());
    assert_eq!(sh(den, &listing), before);
    assert!(sh(den, run).contains("by user"));
    let seen = ["one", "two"].map(|task| {
        let ran = model.requests().into_iter().find(|request| request.task == task && request.step == 2).unwrap().news;
        assert!(ran.contains(&format!("by {task}")), "{ran}");
        ran
    });
    seen.into()
}

#[test]
fn a_built_cargo_project_rebuilds_each_agents_code_and_no_dependency() {
    let package = |name| format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nedition = \"2021\"\n");
    let den = Den::repo(&[
        ("Cargo.toml", &(package("app") + "[dependencies]\ndep = \"1\"\n[workspace]\n")),
        (".cargo/config.toml", "[source.crates-io]\nreplace-with = \"v\"\n[source.v]\ndirectory = \"../vendor\"\n"),
        ("src/main.rs", "fn main() { println!(\"by user\") }\n"),
    ]);
    den.write("../vendor/dep/Cargo.toml", package("dep"));
    den.write("../vendor/dep/.cargo-checksum.json", r#"{"files":{}}"#);
    den.write("../vendor/dep/src/lib.rs", "");
    for seen in each_runs_its_own_code(&den, "src/main.rs", "cargo run --offline", "target") {
        assert!(seen.contains("Compiling app") && !seen.contains("Compiling dep"), "{seen}");
    }
}

#[test]
fn an_editable_install_that_names_the_users_tree_imports_each_agents_code() {
    let den = Den::repo(&[("src/app.py", "import dep\nprint('by user')\n")]);
    sh(
        &den,
        r#"python3 -m venv --without-pip .venv; cd .venv/lib/*/site-packages
           touch dep.py; echo "$OLDPWD/src" > __editable__.app.pth"#,
    );
    each_runs_its_own_code(&den, "src/app.py", ".venv/bin/python -B -c 'import app'", ".venv");
}

#[test]
fn node_modules_is_there_without_installing_and_the_users_copy_is_untouched() {
    let den = Den::repo(&[
        ("package.json", r#"{"dependencies": {"dep": "file:nowhere"}}"#),
        ("app.js", "require('dep')('user');\n"),
    ]);
    let dep =
        "module.exports = name => { console.log('by', name); require('fs').writeFileSync(__dirname + '/last', name) }";
    den.write("node_modules/dep/index.js", dep);
    each_runs_its_own_code(&den, "app.js", "node app.js", "node_modules");
}

/// A check that lists each tree that it is run on. It uses a package cache, as all commands may write there.
const LOGGED: &str = r#"echo $(ls) >> "$PIP_CACHE_DIR/log""#;

fn shared(den: &Den) -> PathBuf {
    let folder = den.root.with_file_name("cache");
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Runs a swarm, and gives the trees that were checked. The file `go` appears at the `count`th event of this `kind`.
fn checked_trees(den: &Den, model: &Model, more: &[&str], (kind, count): (&str, usize)) -> Vec<String> {
    let mut command = den.command(&[&SWARM[..], &["--endpoint", &model.url], more].concat());
    let (mut child, mut seen) = (command.env("PIP_CACHE_DIR", shared(den)).spawn().unwrap(), 0);
    for line in BufReader::new(child.stdout.take().unwrap()).lines() {
        seen += usize::from(line.unwrap().contains(&format!(r#""type":"{kind}""#)));
        if seen == count {
            fs::write(shared(den).join("go"), "").unwrap();
        }
    }
    Ran::from(child.wait_with_output().unwrap()).exits(0);
    let trees: Vec<String> = fs::read_to_string(shared(den).join("log")).unwrap().lines().map(Into::into).collect();
    assert!(trees.iter().enumerate().all(|(at, tree)| !trees[..at].contains(tree)), "checked twice: {trees:?}");
    trees
}

/// Eight changes are ready while the first merged tree is being checked. Gives the merged trees that were checked.
fn land_eight(den: &Den, check: &str) -> Vec<String> {
    let arrived = AtomicUsize::new(0);
    let model = team(&["a", "b", "c", "d", "e", "f", "g", "h"], move |request| match request.step {
        0 => {
            meet(&arrived, 8);
            write(&request.task, "")
        }
        _ if request.news.contains("fails together") => shell(&format!("rm {}", request.task)),
        _ => done(),
    });
    let held = r#"until [ $(ls | wc -l) -lt 2 ] || [ -e "$PIP_CACHE_DIR/go" ]; do sleep 0.05; done"#;
    let mut trees = checked_trees(den, &model, &["--check", &format!("{LOGGED}; {held}; {check}")], ("approved", 8));
    trees.retain(|tree| tree.contains(' '));
    trees
}

#[test]
fn ready_changes_are_checked_together() {
    let trees = land_eight(&Den::repo(&[]), "true");
    assert!(trees.len() <= 2 && trees.last().unwrap() == "a b c d e f g h", "{trees:?}");
}

#[test]
fn a_failing_batch_is_halved_until_one_change_goes_back() {
    let den = Den::repo(&[]);
    land_eight(&den, "! ls c g");
    assert!(den.has("c") != den.has("g") && ["a", "b", "d", "e", "f", "h"].iter().all(|file| den.has(file)));
}

#[test]
fn racers_with_the_same_result_share_one_check() {
    let arrived = AtomicUsize::new(0);
    let model = team(&["a"], move |request| {
        if request.step == 0 {
            return write("a", "");
        }
        meet(&arrived, 3);
        done()
    });
    let check = format!("{LOGGED}; sleep 0.3");
    assert_eq!(checked_trees(&Den::repo(&[]), &model, &["--attempts", "3", "--check", &check], ("", 1)), ["", "a"]);
}

#[test]
fn in_a_vast_tree_the_architect_does_not_wait_for_the_baseline() {
    let den = Den::folder(&[]);
    (0..5001).for_each(|number| den.write(&format!("bulk/{number}"), ""));
    let model = team(&["a"], |request| if request.step == 0 { write("a", "") } else { done() });
    let check = format!(r#"{LOGGED}; until [ -e "$PIP_CACHE_DIR/go" ]; do sleep 0.05; done"#);
    assert_eq!(checked_trees(&den, &model, &["--check", &check], ("replied", 1)), ["bulk", "a bulk"]);
    assert!(model.told("architect").contains("bulk/"));
}
