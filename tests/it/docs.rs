//! The docs: their commands work, and their links lead somewhere.
//!
//! Each page's commands run in order, in a scratch project of its own with a scripted model. A command of foxden's
//! must exit with 0, unless [`WAYS`] says how it is driven. Any other command needs a row there.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::support::runpod::RunPod;
use crate::support::{Den, Model, Pty, Ran, Reply, Request, approve, done, installed, plan, task, write};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// What the test does with a command.
enum Way {
    /// Runs it with no terminal, and expects 0.
    Run,
    /// Runs it in a terminal: waits for each text and presses its keys, then expects this exit code.
    Drive(&'static [(&'static str, &'static str)], i32),
    /// Starts it, waits for this text, and leaves it running for the rest of the page.
    Keep(&'static str),
    /// Does not run it, for this reason. The files that it names must exist, and foxden's flags in it must parse.
    Excuse(&'static str),
}

/// The first row whose pattern is in a command says what is done with it.
const WAYS: &[(&str, Way)] = &[
    (r"^scripts/test\.sh|^\.ci/run|^cargo test\b", Way::Excuse("it runs this test")),
    (r"^scripts/quickstart\.sh", Way::Excuse("it installs programs and downloads a model")),
    (r"^(cargo|rustc) ", Way::Excuse("it compiles for minutes")),
    (
        r"^((\w+=\S+ )*benches/|target/|python3 -m benches|hyperfine )",
        Way::Excuse("a benchmark needs an optimised build"),
    ),
    (r"^(docker|podman) ", Way::Excuse("it needs a container engine")),
    (r"^(sudo|systemctl|journalctl|apt|apt-get|brew|wsl) ", Way::Excuse("it changes the system")),
    (r"^foxden engine( --pull.*)?$", Way::Excuse("it downloads gigabytes; `real` runs the engine on a tiny model")),
    (r"^foxden( c| chat.*| --resume-session \S+)?$", Way::Drive(&[("›", "/quit\r")], 0)),
    (r"^foxden serve\b", Way::Drive(&[("Listening on", "\x03")], 0)),
    (r"^nats-server ", Way::Keep("Server is ready")),
    (r"^foxden worker ", Way::Keep("is ready")),
    (r"^foxden provision.* --(reconcile|dry-run)", Way::Run),
    (r"^foxden provision.* -y", Way::Drive(&[("is in the pool", "\x03")], 130)),
    (r"^foxden provision", Way::Drive(&[("Rent it?", "y\r"), ("is in the pool", "\x03")], 130)),
    (r"(^|\| )foxden |^(cd|cp|export|mkdir) |^git --git-dir store\.git ", Way::Run),
];

/// What stands in for the reader's own servers and names, and for work that takes long.
const STAND_INS: &[(&str, &str)] = &[
    (r"--endpoint[ =]\S+", "--endpoint $$FOXDEN_ENDPOINT"),
    (r"^foxden serve\b(.*?)(?: --port \d+(.*))?$", "foxden serve --port 0$1$2"),
    (r"--nats[ =]\S+", "--nats 127.0.0.1:$$BROKER_PORT"),
    (r"^nats-server .*", "$0 -a 127.0.0.1 -p $$BROKER_PORT -sd ~/broker"),
    (r"/tmp/", "~/"),
    (r"/RUN/", "/$$(ls store.git/refs/runs)/"),
    (r"\beval (small|swarm)\b", "eval js_tags"),
    (r"--rounds \d+", "--rounds 1"),
    (r"\| man -l -", "| grep '^.TH foxden'"),
    (r"^export RUNPOD_API_KEY=.*", "export UNUSED=1"),
];

/// Shell text that brings about what a page takes for granted, before the command with this pattern.
const GIVEN: &[(&str, &str)] = &[
    (r"^foxden init ", "rm -f foxden.toml"),
    (r"file_mo", "touch old.txt"),
    (r"^git diff ", "echo more >> README.md"),
    (r" (examples|scenarios)/", r#"cp -R "$REPOSITORY"/{examples,scenarios} ."#),
    (r"store\.git show", "foxden run Write && foxden undo"),
    (r"store\.git show", r#"cd "$FOXDEN_HOME"/state/projects/*"#),
];

fn re(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let files = [ROOT.into(), Path::new(ROOT).join("docs")].into_iter().flat_map(|folder| folder.read_dir().unwrap());
    files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "md")).collect()
}

/// A page's prose, and its blocks of code with their languages. An indented block is shell.
fn split(page: &Path) -> (String, Vec<(String, String)>) {
    let text = fs::read_to_string(page).unwrap();
    let block = re(r"(?m)^ *```(\w*).*\n((?s:.*?))^ *```$|^\n((?: {4}.*\n)+)");
    let blocks = block.captures_iter(&text).map(|found| match found.get(3) {
        Some(indented) => ("sh".into(), indented.as_str().into()),
        None => (found[1].into(), found[2].into()),
    });
    (block.replace_all(&text, "\n").into(), blocks.collect())
}

/// The commands in the shell blocks, without their comments and the variables set for each.
fn commands(blocks: &[(String, String)]) -> Vec<String> {
    let shell = blocks.iter().filter(|(language, _)| matches!(&**language, "sh" | "bash" | "shell" | "console"));
    let text: String = shell.map(|(_, text)| re(r"\\\n *").replace_all(text, "")).collect();
    let trimmings = re(r"^(\$ )?([A-Z_]+=\S+ )*|(^| +)# .*");
    text.lines()
        .map(|line| trimmings.replace_all(line.trim(), "").into_owned())
        .filter(|line| !line.is_empty())
        .collect()
}

/// The model: its plans have one task, its agents change one file, and its judges approve.
fn brain(request: &Request) -> Reply {
    match (&*request.role, request.step) {
        ("architect", 0) => plan(&[task("notes", &["notes.txt"], &[])]),
        ("reviewer" | "security" | "devops", 0) => approve(),
        ("coder", 0) => write("notes.txt", &format!("{}\n", fastrand::u64(..))),
        _ => done(),
    }
}

/// Someone who follows one page, in a shell.
struct Reader {
    servers: Vec<Pty>,
    den: Den,
    runpod: RunPod,
    /// What earlier commands left in the shell.
    state: String,
}

impl Reader {
    fn new(blocks: &[(String, String)]) -> Self {
        let den = Den::repo(&[("README.md", "A project\n"), ("src/main.rs", "fn main() {}\n")]);
        den.git(&["tag", "v1.0"]);
        den.configure("mode = \"auto-edit\"");
        for (_, workflow) in blocks.iter().filter(|(language, _)| language == "yaml") {
            re(r"^name: (\w+)").captures(workflow).inspect(|name| den.write(&format!("{}.yml", &name[1]), workflow));
        }
        let own = den.root.with_file_name("user");
        for folder in ["bin", ".local/share/bash-completion/completions"] {
            fs::create_dir_all(own.join(folder)).unwrap();
        }
        symlink(env!("CARGO_BIN_EXE_foxden"), own.join("bin/foxden")).unwrap();
        for program in ["other-agent", "docker", "podman"] {
            symlink(which::which("true").unwrap(), own.join("bin").join(program)).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let state =
            format!("export HOME='{}'; PATH=~/bin:$PATH; BROKER_PORT={port}; set -eo pipefail\n", own.display());
        Self { servers: Vec::new(), den, runpod: RunPod::new(Model::new(brain)), state }
    }

    fn shell(&self, text: &str) -> Command {
        let (program, mut bash) = (self.den.command(&[]), Command::new("bash"));
        for (name, value) in program.get_envs() {
            match value {
                Some(value) => bash.env(name, value),
                None => bash.env_remove(name),
            };
        }
        self.runpod.aim(&mut bash).env("FOXDEN_ENDPOINT", &self.runpod.model.url).env("REPOSITORY", ROOT);
        bash.args(["-c", &format!("{}{text}", self.state)]).current_dir(&self.den.root);
        bash
    }

    /// Runs `text` to its end, and keeps the folder and the variables that it leaves.
    fn run(&mut self, text: &str) -> Result<(), String> {
        let limited = "foxden() { perl -e 'alarm 120; exec @ARGV' foxden \"$@\"; }";
        let ran = Ran::from(self.shell(&format!("{limited}\n{text} && pwd > ~/folder")).output().unwrap());
        if text.starts_with("export ") {
            self.state += &format!("{text}\n");
        }
        self.state += "cd \"$(cat ~/folder)\"\n";
        if ran.code == Some(0) { Ok(()) } else { Err(format!("exits with {:?}:\n{}", ran.code, ran.text)) }
    }

    fn follow(&mut self, shown: &str) -> Result<(), String> {
        let way = WAYS.iter().find(|(pattern, _)| re(pattern).is_match(shown));
        let (_, way) = way.ok_or("is new to this test; give it a row in `WAYS`")?;
        let typed = STAND_INS.iter().fold(shown.to_owned(), |text, (old, new)| re(old).replace_all(&text, *new).into());
        if !matches!(way, Way::Excuse(_)) && typed.contains("://") {
            return Err("names a server that this test did not start; give that a row in `STAND_INS`".into());
        }
        GIVEN.iter().filter(|(pattern, _)| re(pattern).is_match(shown)).try_for_each(|(_, text)| self.run(text))?;
        let terminal = || Pty::new(&self.shell(&format!("exec {typed}")), 200, 50);
        match way {
            Way::Run => self.run(&typed),
            Way::Drive(steps, code) => {
                let mut pty = terminal();
                steps.iter().for_each(|(text, keys)| _ = pty.sees(text).press(keys));
                pty.exits(*code);
                Ok(())
            }
            Way::Keep(text) => {
                let server = terminal();
                server.sees(text);
                self.servers.push(server);
                Ok(())
            }
            Way::Excuse(reason) => self.inspect(shown).map_err(|fault| format!("is not run, as {reason}, but {fault}")),
        }
    }

    /// Checks what can be checked of a command that is not run.
    fn inspect(&self, shown: &str) -> Result<(), String> {
        let words = shlex::split(shown).ok_or("its quotes do not match")?;
        let file = re(r"^(\.ci|benches|docs|examples|scripts|src|tests)/");
        let named = words.iter().filter(|word| file.is_match(word)).cloned();
        let implied = words.windows(2).filter_map(|pair| match &*pair[0] {
            "--example" => Some(format!("examples/{}.rs", pair[1])),
            "-m" if words[0] == "python3" => Some(pair[1].replace('.', "/")),
            _ => None,
        });
        if let Some(missing) = named.chain(implied).find(|path| !Path::new(ROOT).join(path).exists()) {
            return Err(format!("{missing} does not exist"));
        }
        let start = re(r"^(?:foxden|cargo run -q --|(?:docker|podman) run.* foxden) ([^>|]*)");
        let flags = start.captures(shown).and_then(|found| shlex::split(&found[1])).unwrap_or_default();
        let parsed = Ran::from(self.den.command(&[]).args(flags).arg("--help").output().unwrap());
        if parsed.code == Some(0) { Ok(()) } else { Err(parsed.text) }
    }
}

#[test]
fn every_command_in_the_docs_works() {
    let (mut count, mut faults) = (0, Vec::new());
    for page in pages() {
        let (_, blocks) = split(&page);
        let mut reader = None;
        for command in commands(&blocks) {
            if command.starts_with("nats-server") && installed("nats-server").is_none() {
                break;
            }
            println!("{} {}: {command}", jiff::Timestamp::now(), page.display());
            let outcome = reader.get_or_insert_with(|| Reader::new(&blocks)).follow(&command);
            faults.extend(outcome.err().map(|fault| format!("{}: `{command}` {fault}", page.display())));
            count += 1;
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    assert!(count > 70, "the scan found only {count} commands");
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> BTreeSet<String> {
    let (prose, unwanted) = (split(page).0, re(r"[^\w -]"));
    let anchor = |heading: &str| unwanted.replace_all(&heading.to_lowercase(), "").replace(' ', "-");
    re(r"(?m)^#+ (.*)").captures_iter(&prose).map(|heading| anchor(&heading[1])).collect()
}

#[test]
fn every_link_in_the_docs_leads_somewhere() {
    let (link, code) = (re(r"\]\(([^)#:\s]*)(?:#([^)\s]*))?\)"), re(r"`[^`\n]*`"));
    let (mut count, mut broken) = (0, Vec::new());
    for page in pages() {
        for found in link.captures_iter(&code.replace_all(&split(&page).0, "")) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            if !target.exists() || found.get(2).is_some_and(|anchor| !anchors(&target).contains(anchor.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            count += 1;
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    assert!(count > 100, "the scan found only {count} links");
}
