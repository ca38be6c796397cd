//! Runs checks in the sandbox, and turns their output into results.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use super::runners;
use crate::protocol::{Check, CheckResult, Failure, Report, clip};
use crate::safety::{Exit, Job, Output, Sandbox};

/// Bytes of output read: enough to name some hundred thousand tests.
const KEEP: usize = 16 << 20;
/// Bytes in one failure's detail.
const DETAIL: usize = 1500;
/// Bytes in an excerpt, roughly.
const EXCERPT: usize = 4000;

/// Sends Python's caches out of the tree. Bytecode is trusted by size and whole second, which a quick edit can keep,
/// so the project's share is dropped before each run, while that of its libraries stays. `CI` keeps Node's
/// runners out of watch mode.
const PRELUDE: &str = r#"cache="${TMPDIR:-/tmp}/foxden-python"
rm -rf "$cache$(pwd -P)"/*
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX="$cache" PYTEST_ADDOPTS="-rfEp -o 'cache_dir=$cache/pytest' $PYTEST_ADDOPTS"
for venv in venv .venv; do [ -e "$venv/bin/python" ] && PATH="$PWD/$venv/bin:$PATH"; done
[ -e package.json ] && export CI=true
eval "$FOXDEN_CHECK""#;

const ENV: [(&str, &str); 6] = [
    ("NO_COLOR", "1"),
    ("CARGO_NET_OFFLINE", "true"),
    ("RUST_BACKTRACE", "0"),
    ("GOPROXY", "off"),
    ("PYTHONUNBUFFERED", "1"),
    ("npm_config_update_notifier", "false"),
];

/// Runs each check in turn with no network, giving each `timeout`. A failing check is a result, not an error.
pub async fn run(sandbox: &Sandbox, checks: &[Check], timeout: Duration) -> anyhow::Result<Report> {
    let mut results = Vec::new();
    for Check { command } in checks {
        let env = &[&ENV[..], &[("FOXDEN_CHECK", command)]].concat();
        let litter = Litter::expect(sandbox).await;
        let job = Job { command: PRELUDE, timeout, network: false, read_only: false, keep: KEEP, env };
        let output = super::in_turn(command, sandbox.run(job)).await;
        litter.sweep(sandbox).await;
        results.push(interpret(command, &output?, sandbox.visible_root(), timeout));
    }
    Ok(Report(results))
}

/// The by-products of package managers that a tree does not have yet.
pub struct Litter(String);

impl Litter {
    pub async fn expect(sandbox: &Sandbox) -> Self {
        let script =
            r#"for name in Cargo.lock .coverage target node_modules .venv; do [ -e $name ] || echo $name; done"#;
        Self(chore(sandbox, script, "").await)
    }

    /// Removes the files that have appeared. The folders are worth keeping, so git is told to ignore them.
    pub async fn sweep(self, sandbox: &Sandbox) {
        let script = r#"for name in $NAMES; do
            if [ ! -d $name ]; then rm -f $name; elif [ ! -e $name/.gitignore ]; then echo '*' > $name/.gitignore; fi
        done"#;
        chore(sandbox, script, &self.0).await;
    }
}

/// Runs in the sandbox because only there are a worktree's mounts in place. A chore that fails prints nothing.
async fn chore(sandbox: &Sandbox, command: &str, names: &str) -> String {
    // A shell can print warnings of its own, and none of their words may be taken for a name.
    let names = names.lines().filter(|line| !line.contains(char::is_whitespace)).collect::<Vec<_>>().join(" ");
    let (timeout, env) = (Duration::from_secs(30), &[("NAMES", names.as_str())]);
    let output = sandbox.run(Job { command, timeout, network: false, read_only: false, keep: 1024, env }).await;
    output.ok().filter(Output::ok).map(|output| output.text).unwrap_or_default()
}

/// What a check's output amounts to.
pub fn interpret(command: &str, output: &Output, root: &Path, timeout: Duration) -> CheckResult {
    let root = format!("{}/", root.display());
    let text = console::strip_ansi_codes(&output.text).replace("\r\n", "\n");
    let text = text.replace(&format!("file://{root}"), "").replace(&root, "");
    let tally = runners::tally(&text);

    let mut details = BTreeMap::<_, String>::new();
    for Failure { test, detail } in tally.failures {
        let known = details.entry(test).or_default();
        if known.len() < DETAIL {
            *known = clip(format!("{known}\n{}", denoise(&detail)).trim_matches('\n').trim_end(), DETAIL);
        }
    }
    let mut passed: BTreeSet<_> = tally.passed.into_iter().collect();
    passed.retain(|test| !details.contains_key(test));
    let mut failures: Vec<_> = details.into_iter().map(|(test, detail)| Failure { test, detail }).collect();
    failures.sort_by_key(|failure| !failure.is_suite());

    let found_none = tally.ran == Some(0) && output.exit == Exit::Code(tally.exit_if_none) && !tally.cut_short;
    // A pipe or a `|| true` can hide the runner's exit code, but not its verdicts.
    let ok = (output.ok() || found_none) && failures.is_empty();
    let cause = match output.exit {
        Exit::TimedOut => format!("It timed out after {} s: look for an endless loop or a wait.\n", timeout.as_secs()),
        Exit::Signal(signal) => format!("It was killed by signal {signal}.\n"),
        Exit::Code(127) => "A program that it needs is not installed or not on PATH.\n".into(),
        Exit::Code(code) if failures.is_empty() => format!("It exited with {code}.\n"),
        Exit::Code(_) => String::new(),
    };
    let cut_short = !ok && (tally.cut_short || !cause.is_empty());
    let mut excerpt = String::new();
    if !ok {
        excerpt = summarise(&failures);
        if !cause.is_empty() {
            let room = EXCERPT.saturating_sub(excerpt.len()).max(DETAIL);
            excerpt = format!("{cause}{excerpt}{}", clip(denoise(&text).trim(), room));
        } else if let Some(crash) = re!(r"(?m)^fatal runtime error: .*|\(signal: [0-9]+, .*").find(&text) {
            // A crash can garble the line that names its test, or print none.
            excerpt = format!("A test crashed: {}\n{excerpt}", clip(crash.as_str(), 200));
        }
    }
    let excerpt = excerpt.trim_end().into();
    CheckResult { command: command.into(), ok, tests_run: tally.ran, passed, failures, cut_short, excerpt }
}

/// The first failures in full, and the names of some more.
fn summarise(failures: &[Failure]) -> String {
    let (mut text, mut rest) = (String::new(), failures.iter());
    while text.len() < EXCERPT - DETAIL / 2
        && let Some(Failure { test, detail }) = rest.next()
    {
        text += &format!("FAILED {}\n{detail}\n\n", clip(test, 200));
    }
    let more: Vec<_> = rest.map(|failure| failure.test.as_str()).collect();
    if !more.is_empty() {
        text += &format!("Also failing: {}\n", super::compare::some(&more));
    }
    text
}

/// Drops the lines that tell a model nothing: frames inside the runner, timings, progress and underlining.
fn denoise(text: &str) -> String {
    let noise = re!(r"(?xm) ^(?:
        .*(?:\(|at\ |^\ *)node:[a-z_]+[:/].* | \ *(?:at|❯)\ .*node_modules/.* | .*\((?:<anonymous>|index\ [0-9]+)\)
        | \ *(?:duration_ms|failureType|generatedMessage|operator|type):\ .* | \ *(?:---|\.\.\.) | [\ ~^]*\^[~^]* | -{20,}
        | \ +(?:Compiling|Checking|Finished|Running)\ .* | note:\ run\ with\ `RUST_BACKTRACE.*
        | \ \ File\ .*/unittest/.*\n.* | .*/importlib/__init__.*\n.*
    )\n");
    // A thread's number differs from run to run, which would make an unchanged failure look new.
    re!(r"' \([0-9]+\) panicked").replace_all(&noise.replace_all(text, ""), "' panicked").into()
}
