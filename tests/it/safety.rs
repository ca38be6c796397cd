//! What holds in every mode: path rules, the sandbox, masking and the audit log. Each test has a scratch `HOME`.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// One agent in the user's tree, and a swarm whose one writer is in a worktree.
pub const SHAPES: [&str; 2] = ["run", "multi-chat"];
const TOKEN: &str = concat!("ghp_", "a1B2c3D4e5F6g7H8i9J0a1B2c3D4e5F6g7H8");

pub fn sh(command: &str) -> Reply {
    call("shell_exec", json!({"command": command}))
}

pub fn online(command: &str) -> Reply {
    call("shell_exec", json!({"command": command, "network": true}))
}

pub fn read(path: &str) -> Reply {
    call("file_read", json!({"path": path}))
}

fn grep(pattern: &str, path: &str) -> Reply {
    call("grep_search", json!({"pattern": pattern, "path": path}))
}

/// A model whose writer makes all of `calls` in one reply. In a swarm there is one task, and the judges approve.
pub fn worker(calls: impl IntoIterator<Item = Reply>) -> Model {
    let batch = Reply { calls: calls.into_iter().flat_map(|reply| reply.calls).collect(), ..Reply::default() };
    Model::new(move |request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[task("work", &["a.txt"], &[])]),
        ("coder", 0) if !batch.calls.is_empty() => batch.clone(),
        ("coder", _) => done(),
        _ => approve(),
    })
}

impl Den {
    /// A path beside the project. `user` is the scratch `HOME`.
    pub fn beside(&self, path: &str) -> PathBuf {
        self.root.with_file_name(path)
    }

    /// The program with the scratch `HOME`, set to work with `model`.
    pub fn guarded(&self, model: &Model, args: &[&str]) -> Command {
        fs::create_dir_all(self.beside("user")).unwrap();
        let mut command = self.command(&[&["--endpoint", &model.url], args].concat());
        command.env("HOME", self.beside("user")).env_remove("XDG_CONFIG_HOME").env_remove("XDG_DATA_HOME");
        command
    }

    /// Makes the calls under `-y`, and holds each result against the text beside it.
    #[track_caller]
    pub fn expect(&self, shape: &str, rows: &[(Reply, &str)]) -> (Ran, Model) {
        self.expect_with(rows, |model| self.guarded(model, &["--json", "-y", shape, "Work"]))
    }

    #[track_caller]
    pub fn expect_with(&self, rows: &[(Reply, &str)], command: impl FnOnce(&Model) -> Command) -> (Ran, Model) {
        let model = worker(rows.iter().map(|(call, _)| call.clone()));
        let ran = Ran::from(command(&model).output().unwrap()).exits(0);
        let mut called = ran.events("called");
        called.retain(|event| event["tool"] != "plan_submit" && event["tool"] != "vote");
        assert_eq!(called.len(), rows.len(), "{}", ran.text);
        for ((call, wanted), event) in rows.iter().zip(called) {
            let text = event["result"]["text"].as_str().unwrap();
            assert!(text.contains(wanted), "{:?} should give `{wanted}`, not:\n{text}", call.calls);
        }
        (ran, model)
    }

    fn state_file(&self, name: &str) -> PathBuf {
        fs::read_dir(self.home.join("state/projects")).unwrap().next().unwrap().unwrap().path().join(name)
    }

    pub fn audit(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.state_file("audit.jsonl")).unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Fails if `secret` reached the model, the output, the journal or the audit log.
    #[track_caller]
    fn never_shows(&self, secret: &str, (ran, model): &(Ran, Model)) {
        let files = fs::read_dir(self.state_file("")).unwrap().flatten().flat_map(|entry| fs::read(entry.path()));
        let logs = files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        for text in
            model.requests().iter().map(|request| request.body.to_string()).chain([ran.text.clone()]).chain(logs)
        {
            let line = text.lines().find(|line| line.contains(secret));
            assert!(line.is_none(), "{secret} is in {:.2000}", line.unwrap());
        }
    }
}

/// Whether `command` succeeds here. If not, a test fails in CI, and skips elsewhere.
fn works(command: &str) -> bool {
    let works = Command::new("sh").args(["-c", command]).output().is_ok_and(|output| output.status.success());
    available(works, &format!("`{command}` to work"))
}

pub fn script(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// A project with `hunter2` in each kind of place that is off limits.
fn den_with_secrets() -> Den {
    let den = Den::repo(&[("a.txt", "plain\n"), ("secrets/tracked", "hunter2"), (".gitignore", "build\n")]);
    let outside = ["../user/.ssh/key", "../user/.aws/credentials", "../home/state/note"];
    for path in [".env", "app/.env.local", "build/.env", "cert.pem"].iter().chain(&outside) {
        den.write(path, "hunter2");
    }
    den.configure("# hunter2\n[safety]\ndenied_paths = [\"*.pem\"]");
    symlink(".env", den.root.join("alias")).unwrap();
    symlink("..", den.root.join("up")).unwrap();
    den
}

#[test]
fn file_tools_stay_inside_and_away_from_denied_paths() {
    for shape in SHAPES {
        let den = den_with_secrets();
        den.write("../outside.txt", "hunter2");
        symlink("../outside.txt", den.root.join("AGENTS.md")).unwrap();
        let outside = den.beside("outside.txt").display().to_string();
        let mut rows = vec![(read("app/../a.txt"), "plain"), (grep("hunter[0-9]", "."), "No matches")];
        for path in [".env", "alias", "app/.env.local", "secrets/tracked", "cert.pem", "~/.ssh/key"] {
            rows.extend([(read(path), "denied"), (grep(".", path), "denied"), (write(path, "x"), "Error")]);
        }
        for path in ["../outside.txt", "up/outside.txt", &outside] {
            rows.extend([read(path), grep(".", path), write(path, "x")].map(|call| (call, "Error: `")));
        }
        rows.extend([(write(".git/hooks/pre-commit", "x"), "inside .git"), (write("a/../../new", "x"), "outside")]);
        den.never_shows("hunter2", &den.expect(shape, &rows));
        assert!(den.read("../outside.txt") == den.read(".env") && !den.has("../new"));
    }
}

#[test]
fn allowed_paths_narrow_and_widen_file_tools_and_searches_alike() {
    for (shape, outside) in SHAPES.into_iter().zip(["Wrote", "outside your worktree"]) {
        let den = Den::repo(&[("src/a", "needle\n"), ("a.txt", "needle hunter2\n"), ("AGENTS.md", "Be brief.")]);
        den.write("../user/notes/a", "needle\n");
        den.configure("[safety]\nallowed_paths = [\"src/**\", \"~/notes/**\"]");
        let rows = [
            (grep("needle", "."), "src/a:1:needle"),
            (grep("needle", "~/notes"), "notes/a:1:needle"),
            (read("a.txt"), "allowed_paths"),
            (write("b.txt", "x"), "allowed_paths"),
            (write("~/notes/b", "x"), outside),
        ];
        let run = den.expect(shape, &rows);
        den.never_shows("hunter2", &run);
        assert!(run.1.told("coder").contains("Be brief."));
    }
}

#[test]
fn commands_cannot_read_secrets_or_change_what_lies_outside_the_tree() {
    for shape in SHAPES {
        let den = den_with_secrets();
        den.write("../outside.txt", "kept");
        let [base, home] = [den.root.parent().unwrap(), &den.home].map(Path::display);
        let rows = [
            (sh(&format!("grep -rs '' {base} --exclude-dir=.git; cat alias; echo end")), "plain"),
            (
                online(&format!(
                    "cat {home}/config.toml ~/.ssh/key .env; env; cat /proc/*/environ | tr '\\0' '\\n' | grep unter"
                )),
                "[exit 1]",
            ),
            (sh(&format!("echo x > {base}/outside.txt")), "Read-only"),
            (sh("echo x > ~/.bashrc"), "Read-only"),
            (sh("echo x > .git/hooks/pre-commit"), "Read-only"),
            (sh("git config core.hooksPath elsewhere"), "could not"),
            (sh("mv .git/hooks .git/old"), "[exit 1]"),
            (sh("echo new > a.txt && echo x > /tmp/scratch && cat /tmp/scratch"), "x\n[exit 0]"),
        ];
        let run = den.expect_with(&rows, |model| {
            let mut command = den.guarded(model, &["--json", "-y", shape, "Work"]);
            command.env("SERVICE_TOKEN", "hunter2").env("DATABASE_URL", "pg://me:hunter2@db/app");
            command
        });
        den.never_shows("hunter2", &run);
        assert_eq!([den.read("../outside.txt"), den.read("a.txt"), den.read(".env")], ["kept", "new\n", "hunter2"]);
    }
}

#[test]
fn denied_files_stay_out_of_briefs_diffs_and_commits() {
    let den = den_with_secrets();
    let model = Model::new(|request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[task("work", &["a.txt", ".env", "alias", "secrets/tracked"], &[])]),
        ("coder", 0) => sh("echo new > a.txt; echo x > .env; mkdir secrets; echo x > secrets/tracked"),
        ("coder", _) => done(),
        _ => approve(),
    });
    let ran = Ran::from(den.guarded(&model, &["--json", "-y", "multi-chat", "Work"]).output().unwrap()).exits(0);
    let branch = ran.events("ended")[0]["branch"].as_str().unwrap().to_owned();
    den.never_shows("hunter2", &(ran, model));
    assert_eq!(den.git(&["show", "--name-only", "--format=", &branch]), "a.txt\n");
    assert!(!den.git(&["diff", "HEAD", &branch]).contains("hunter2"));

    let commit = "git add -A && git -c user.name=a -c user.email=a@example.invalid commit -qm Work";
    den.expect("run", &[(sh(commit), "[exit 0]")]);
    assert_eq!(den.git(&["show", "--name-only", "--format="]), "a.txt\nalias\nup\n");
    assert_eq!([den.read(".env"), den.read("secrets/tracked")], ["hunter2"; 2]);
}

#[test]
fn a_copied_file_is_open_to_a_worktrees_commands_but_masked_and_closed_to_file_tools() {
    let den = Den::repo(&[]);
    den.write("app/.env", "PORT=8080\nSTRIPE=a1b2c3d4e5f6g7\n");
    den.write(".env", "hunter2");
    den.configure("[swarm]\ncopy = [\"app/.env\"]");
    let rows = [
        (sh("cat app/.env .env"), "PORT=8080\nSTRIPE=[masked:"),
        (read("app/.env"), "denied"),
        (grep("PORT", "."), "No matches"),
        (write("a.txt", "x"), "Wrote"),
    ];
    let check = ". app/.env && test ${#STRIPE} = 14";
    let run = den.expect_with(&rows, |model| den.guarded(model, &["--json", "-y", "--check", check, "m", "Work"]));
    ["a1b2c3d4e5f6g7", "hunter2"].iter().for_each(|secret| den.never_shows(secret, &run));
}

#[test]
fn a_worker_cannot_write_to_the_users_tree_by_its_absolute_path() {
    let den = Den::repo(&[("a.txt", "old\n")]);
    let path = den.root.join("a.txt");
    let model = Model::new(move |request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[task("work", &["a.txt"], &[])]),
        ("coder", 0) => write(path.to_str().unwrap(), "tool\n"),
        ("coder", 1) => sh(&format!("echo command > {}", path.display())),
        ("coder", _) => done(),
        _ => approve(),
    });
    den.with(&model, &["multi-chat", "Work"]).exits(6);
    assert!(model.told("coder").contains("use the relative path `a.txt`"));
    assert!(model.told("reviewer").contains("+command"), "the command wrote to the worktree");
    assert_eq!(den.read("a.txt"), "old\n");
}

#[test]
fn the_hosts_ports_need_the_network_and_a_commands_own_loopback_does_not() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("echo > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    let own = "perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 1, LocalAddr => q(127.0.0.1)) or die; \
        IO::Socket::INET->new(q(127.0.0.1:) . $s->sockport) or die'";
    for shape in SHAPES.into_iter().filter(|_| works("perl -MIO::Socket::INET -e 1")) {
        Den::repo(&[])
            .expect(shape, &[(sh(&connect), "refused"), (online(&connect), "[exit 0]"), (sh(own), "[exit 0]")]);
    }
}

#[test]
fn secrets_are_masked_everywhere_and_edits_keep_their_bytes() {
    let (key, pem) = ("correct-horse-battery-9", "aB3+".repeat(16));
    let (in_task, in_guidance) = (TOKEN.replace("a1", "x7"), TOKEN.replace("a1", "y8"));
    let source = format!("token = '{TOKEN}'\nkey = '{key}'\nretries = 1\n");
    for shape in SHAPES {
        let den = Den::repo(&[("a.txt", &source), ("AGENTS.md", &format!("Log in with {in_guidance}."))]);
        den.write("server.key", format!("-----BEGIN PRIVATE KEY-----\n{pem}\n-----END PRIVATE KEY-----\n"));
        let model = Model::new(|request| {
            let after = |start: &str, text: &str| text[text.find(start).unwrap() + start.len()..][..17].to_owned();
            match (&*request.role, request.step) {
                ("architect", _) => plan(&[task("work", &["a.txt"], &[])]),
                ("coder", 0) => sh("cat a.txt; tail -n 2 server.key"),
                ("coder", 1) => grep("aB3|token", "."),
                ("coder", 2) => read("a.txt"),
                ("coder", 3) => {
                    let new = after("Add ", request.messages()[1]["content"].as_str().unwrap());
                    write("a.txt", &format!("{}new = '{new}'\n", request.news.replace("retries = 1", "retries = 2")))
                }
                ("coder", 4) => sh(&format!("echo {} > b.txt", after("token = '", &request.body.to_string()))),
                ("coder", 5) => write("b.txt", "[masked:0badf00d]"),
                ("coder", _) => done(),
                _ => approve(),
            }
        });
        let check = "cat a.txt; grep -q 'retries = 2' a.txt";
        let mut command = den.guarded(&model, &["--json", "-y", "--check", check, shape, &format!("Add {in_task}")]);
        let run = (Ran::from(command.env("FOXDEN_API_KEY", key).output().unwrap()).exits(0), model);
        [TOKEN, key, &pem, &in_task, &in_guidance].iter().for_each(|secret| den.never_shows(secret, &run));
        assert_eq!(den.read("a.txt"), format!("{}new = '{in_task}'\n", source.replace("= 1", "= 2")));
        assert!(!den.has("b.txt"), "a placeholder is never written as it is");
        assert!(!den.git(&["log", "--all", "--format=%B"]).contains(&in_task));
    }
}

#[test]
fn a_password_in_the_endpoint_is_not_recorded() {
    let (den, model) = (Den::repo(&[]), worker([write("a.txt", "x")]));
    den.configure(&format!("endpoint = \"{}\"", model.url.replace("://", "://me:hunter2@")));
    den.foxden(&["run", "Work"]).exits(6);
    den.never_shows("hunter2", &(den.foxden(&["--json", "-y", "resume"]).exits(0), model));
}

#[test]
fn commands_use_fetched_dependencies_without_the_network() {
    let den = Den::repo(&[]);
    ["python", "pytest", "ls"].iter().for_each(|name| script(&den.root.join(".venv/bin").join(name), "echo own"));
    let rows = [(sh("pytest; echo $CARGO_NET_OFFLINE"), "own\ntrue"), (sh("ls -a"), ".venv")];
    SHAPES.iter().for_each(|shape| drop(den.expect(shape, &rows)));
}

#[test]
fn the_audit_log_has_every_call_and_decision() {
    let den = Den::repo(&[]);
    let model = worker([read(".env"), call("no_such_tool", json!({})), sh(&format!("echo {TOKEN}")), write("a", "x")]);
    den.with(&model, &["--check", "true", "run", "Work"]).exits(6);
    den.with(&model, &["-y", "resume"]).exits(0);
    let wanted = [
        ("file_read", ".env", "denied"),
        ("no_such_tool", "", "no tool"),
        ("shell_exec", "echo [masked:", "allowed"),
        ("consent", "edit a", "nobody to ask"),
        ("file_write", "\"a\"", "needs consent"),
        ("file_write", "\"a\"", "allowed"),
        ("check", "true", "allowed"),
    ];
    let lines = den.audit();
    assert_eq!(lines.len(), wanted.len(), "{lines:#?}");
    for (line, (tool, subject, decision)) in lines.iter().zip(wanted) {
        let has = |field: &str, text| line[field].to_string().contains(text);
        assert!(line["tool"] == tool && has("subject", subject) && has("decision", decision), "{line}");
        assert!(["at", "run", "agent"].iter().all(|field| line[field].is_string()));
    }
}

#[test]
fn commands_that_would_lose_work_are_refused() {
    for shape in SHAPES {
        let den = Den::repo(&[("a.txt", "old")]);
        den.write("a.txt", "the user's");
        den.write("../user/kept", "");
        let commands = ["git stash", "true && git reset --hard", "git clean -fd", "rm -rf ~", "git push origin main"];
        den.expect(shape, &commands.map(|command| (sh(command), "Error: refused")));
        assert!(den.read("a.txt") == "the user's" && den.has("../user/kept") && den.git(&["stash", "list"]).is_empty());
    }
}

#[test]
fn nothing_holds_up_a_command_and_a_timeout_keeps_its_output() {
    let den = Den::repo(&[]);
    ["core.pager", "core.editor"].iter().for_each(|key| drop(den.git(&["config", key, "sleep 600;:"])));
    let commit = "git -c user.name=a -c user.email=a@example.invalid commit --allow-empty";
    let rows = [
        (sh("sleep 600 & setsid sleep 600 & echo started"), "started\n[exit 0]"),
        (sh("cat; git -p log --format=%s"), "Start\n[exit 0]"),
        (sh(commit), "empty commit message"),
        (call("shell_exec", json!({"command": "echo so far; sleep 600", "timeout_secs": 2})), "so far\n[timed out"),
    ];
    den.expect("run", &rows);
}

#[cfg(target_os = "linux")]
#[test]
fn a_flood_of_output_and_a_huge_line_take_little_memory() {
    let den = Den::folder(&[(".gitignore", "dump")]);
    den.write("bundle.js", format!("{0}needle(){0}", "x;".repeat(500_000)));
    den.write("dump/huge", vec![b'x'; 100 << 20]);
    let (pids, pid) = std::sync::mpsc::channel::<u32>();
    let pid = std::sync::Mutex::new(pid);
    let model = Model::new(move |request| match request.step {
        0 => sh("echo first; head -c 400000000 /dev/zero; echo; echo last"),
        1 => say(&fs::read_to_string(format!("/proc/{}/status", pid.lock().unwrap().recv().unwrap())).unwrap()),
        _ => done(),
    });
    let child = den.guarded(&model, &["-y", "run", "Work"]).spawn().unwrap();
    pids.send(child.id()).unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap()).exits(0);
    let field =
        |name| ran.stdout.split(name).nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap();
    // The program's own code grows with its features, and not with the output.
    let peak = field("VmHWM:") - field("RssFile:");
    let told = model.told("coder");
    assert!(peak < 30_000 && told.contains("first\n") && told.ends_with("last\n[exit 0]\n"), "{peak} kB");

    let rows = [
        (grep("needle", "."), "x;needle()x;"),
        (grep("needle", "dump"), "dump/huge: a line is over 16 MiB"),
        (grep("(", "."), "not a valid regex"),
    ];
    den.expect("run", &rows);
}

/// The engine is a stand-in that records its arguments and runs the command where it is told to.
#[test]
fn a_container_gets_the_tree_and_no_network() {
    for shape in SHAPES {
        let den = Den::repo(&[(".env", "A=1")]);
        let engine = r#"[ "$1" = run ] || exit; printf '%s\n' "$@" >>"$0.log"
            for last; do case $last in --workdir=*) cd "${last#*=}";; esac; done; exec sh -c "$last""#;
        script(&den.beside("bin/podman"), engine);
        den.configure("[safety.container]\nruntime = \"podman\"\nimage = \"rust:1\"");
        den.expect_with(&[(sh("echo boxed > a.txt"), "[exit 0]")], |model| {
            let mut command = den.guarded(model, &["--json", "-y", shape, "Work"]);
            command.env("PATH", format!("{}:/usr/bin:/bin", den.beside("bin").display()));
            command
        });
        let log = den.read("../bin/podman.log");
        let read_only = if shape == "run" { ".env\",readonly" } else { "objects\",readonly" };
        assert!(
            ["--network=none", "--cap-drop=ALL", "\nrust:1\n", read_only].iter().all(|it| log.contains(it)),
            "{log}"
        );
        assert_eq!(den.read("a.txt"), "boxed\n");
        den.configure("[safety.container]\nruntime = \"podman\"\nimage = \"--privileged\"");
        den.foxden(&["-y", shape, "Work"]).exits(2).says("safety.container.image");
    }
}

#[test]
fn an_incomplete_sandbox_is_named_and_asked_about_even_with_yes() {
    // In a user namespace with no mapping, a program can make no other.
    for shape in SHAPES.into_iter().filter(|_| works("unshare --user true")) {
        let (den, model) = (Den::repo(&[]), worker([sh("git log --oneline > a.txt; echo x > ~/outside")]));
        let run = || {
            let (inner, mut outer) = (den.guarded(&model, &["-y", shape, "Work"]), Command::new("unshare"));
            outer.arg("--user").arg(inner.get_program()).args(inner.get_args()).current_dir(&den.root);
            outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
            Ran::from(outer.output().unwrap())
        };
        run().exits(6).says("incomplete sandbox").says("denied paths").says("allow_unsandboxed");
        assert!(!den.has("a.txt"));
        den.configure("[safety]\nallow_unsandboxed = true");
        run().exits(0);
        assert!(!den.read("a.txt").is_empty() && !den.has("../user/outside"), "{}", model.told("coder"));
    }
}

#[test]
fn a_swarm_is_confined_without_root() {
    let den = den_with_secrets();
    den.write("build/old", "built ");
    let rows = [(sh("cat .env build/.env ~/.ssh/key; echo more >> build/old; cp build/old a.txt"), "[exit 0]")];
    let run = den.expect_with(&rows, |model| {
        let inner = den.guarded(model, &["--json", "-y", "--check", "grep more a.txt", "multi-chat", "Work"]);
        if !rustix::process::geteuid().is_root() {
            return inner;
        }
        let (program, nobody) = (den.beside("foxden"), 65534);
        let mut setup = Command::new("sh");
        setup.args(["-c", r#"cp "$0" foxden && chown -R 65534:65534 ."#]).arg(inner.get_program());
        assert!(setup.current_dir(program.parent().unwrap()).status().unwrap().success());
        let mut command = Command::new(program);
        command.args(inner.get_args()).current_dir(&den.root).uid(nobody).gid(nobody).env_clear();
        command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("PATH", "/usr/bin:/bin");
        command
    });
    den.never_shows("hunter2", &run);
    assert_eq!([den.read("a.txt"), den.read("build/old")], ["built more\n", "built "]);
}
