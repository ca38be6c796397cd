//! Runs checks in the sandbox, and turns their output into results.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use super::{IN_VIRTUALENV, Litter, runners};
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
[ -e package.json ] && export CI=true"#;

/// Gives a check a home that it can add to: a folder of links to what is in the user's own.
const SPARE_HOME: &str = r#"spare="${TMPDIR:-/tmp}/foxden-home"
mkdir -p "$spare/.cache" "$spare/.config" "$spare/.local/share" "$spare/.local/state"
for in in . .cache .config .local .local/share; do ln -s "$HOME/$in"/* "$HOME/$in"/.[!.]* "$spare/$in" 2>/dev/null; done
export HOME="$spare"; unset spare in"#;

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
        let _litter = Litter::of_check(sandbox.root(), command);
        let attempt = async |home: &str| {
            let script = &format!("{PRELUDE}\n{IN_VIRTUALENV}\n{home}\neval \"$FOXDEN_CHECK\"");
            let job = Job { command: script, timeout, network: false, read_only: false, keep: KEEP, env };
            super::in_turn(command, sandbox.run(job)).await
        };
        let mut output = attempt("").await?;
        // Another home would make Cargo build everything anew, so only a check that needs one gets it.
        if !output.ok() && needs_home(&output.text) {
            output = attempt(SPARE_HOME).await?;
        }
        results.push(interpret(command, &output, sandbox.visible_root(), timeout));
    }
    Ok(Report(results))
}

fn is_read_only(text: &str) -> bool {
    text.contains("ead-only file system")
}

/// Whether `text` tells of a write that was refused, to a hidden file or folder of the user's home.
fn needs_home(text: &str) -> bool {
    let hidden = std::env::home_dir().map(|home| format!("{}/.", home.display()));
    hidden.is_some_and(|hidden| text.lines().any(|line| is_read_only(line) && line.contains(&hidden)))
}

/// Whether `text` tells of a connection that failed for want of a network.
pub fn is_offline(text: &str) -> bool {
    re!("resolve host|name resolution|no such host|ENOTFOUND|EAI_AGAIN|etwork is unreachable").is_match(text)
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
        Exit::Code(code) if failures.is_empty() => format!("It exited with {code}.{}\n", obstacle(&text)),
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

/// What the sandbox kept a check from doing, which no change to the code under test will cure.
fn obstacle(text: &str) -> &'static str {
    match text {
        _ if is_read_only(text) => " It may write only inside the folder that foxden was started in, and to /tmp.",
        _ if is_offline(text) => " Checks have no network; `--check` can name a command that needs none.",
        _ => "",
    }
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

/// Drops the lines that tell a model nothing: frames inside the runner, timings, progress, underlining, lint warnings.
fn denoise(text: &str) -> String {
    let noise = re!(r"(?xm) ^(?:
        .*(?:\(|at\ |^\ *)node:[a-z_]+[:/].* | \ *(?:at|❯)\ .*node_modules/.* | .*\((?:<anonymous>|index\ [0-9]+)\)
        | \ *(?:duration_ms|failureType|generatedMessage|operator|type):\ .* | \ *(?:---|\.\.\.) | [\ ~^]*\^[~^]* | -{20,}
        | \ +(?:Compiling|Checking|Finished|Running)\ .* | note:\ run\ with\ `RUST_BACKTRACE.*
        | \ \ File\ .*/unittest/.*\n.* | .*/importlib/__init__.*\n.* | \ +[0-9]+:[0-9]+\ +warning\ .*
    )\n");
    // A thread's number differs from run to run, which would make an unchanged failure look new.
    re!(r"' \([0-9]+\) panicked").replace_all(&noise.replace_all(text, ""), "' panicked").into()
}
