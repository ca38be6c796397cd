//! What Linux enforces.

use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;

use super::*;

const COMMIT: &str = "git -c user.name=a -c user.email=a@example.com commit -qm change";

/// Whether `program` is installed and the sandbox is whole. Without them a test fails in CI, and skips elsewhere.
fn can_test(program: &str) -> bool {
    let ready = which::which_global(program).is_ok() && linux::Support::probe().namespaces;
    crate::available(ready, &format!("{program} and user namespaces"))
}

macro_rules! needs {
    ($program:expr) => {
        if !can_test($program) {
            return;
        }
    };
}

/// Runs a command outside any sandbox.
fn on_host(folder: &Path, command: &str) -> String {
    let output = Command::new("sh").args(["-ec", command]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{command}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn each_fails(sandbox: &Sandbox, commands: &[&str]) {
    for command in commands {
        assert!(!sandbox.run(job(command)).await.unwrap().ok(), "{command}");
    }
}

/// A number of seconds that no other process sleeps for.
fn unique_sleep() -> String {
    format!("600.{}", fastrand::u64(..))
}

fn sleepers(seconds: &str) -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let commands = processes.filter_map(|process| fs::read(process.path().join("cmdline")).ok());
    commands.filter(|command| *command == format!("sleep\0{seconds}\0").as_bytes()).count()
}

#[tokio::test]
async fn background_children_neither_hold_up_a_command_nor_outlive_it() {
    needs!("setsid");
    let (place, seconds) = (Place::new(), unique_sleep());
    let command = format!("sleep {seconds} & setsid sleep {seconds} & sleep 0.1; echo done");
    assert_eq!(sh(&place.sandbox(), &command).await, "done\n");
    assert_eq!(sleepers(&seconds), 0);
}

#[tokio::test]
async fn dropping_the_future_kills_everything() {
    needs!("setsid");
    let (place, seconds) = (Place::new(), unique_sleep());
    let (sandbox, command) = (place.sandbox(), format!("setsid sleep {seconds} & sleep {seconds}"));
    tokio::select! {
        output = sandbox.run(job(&command)) => panic!("{output:?}"),
        () = eventually("the start", || sleepers(&seconds) == 2) => {}
    }
    eventually("the end", || sleepers(&seconds) == 0).await;
}

#[tokio::test]
async fn nothing_survives_a_kill_of_foxden() {
    needs!("setsid");
    let (place, seconds) = (Place::new(), unique_sleep());
    if std::env::var_os("INNER").is_some() {
        sh(&place.sandbox(), "setsid sleep $INNER & sleep $INNER").await;
        return;
    }
    let mut foxden = this_test_again(seconds.as_ref());
    let mut foxden = foxden.env("TMPDIR", &place.base).stdout(std::process::Stdio::null()).spawn().unwrap();
    eventually("the start", || sleepers(&seconds) == 2).await;
    foxden.kill().and_then(|()| foxden.wait()).unwrap();
    eventually("the end", || sleepers(&seconds) == 0).await;
}

#[tokio::test]
async fn writes_reach_only_the_tree_a_private_temp_folder_and_caches() {
    needs!("sh");
    let place = Place::new();
    for path in ["../home/.bashrc", "../home/.cargo/bin/cargo", "../home/.npm/index", "../other/file"] {
        place.write(path, "kept");
    }
    let (sandbox, temp) = (place.sandbox(), format!("/tmp/{}", unique_sleep()));
    sh(&sandbox, &format!("echo a > made; echo b > {temp}; mktemp; ln -s ../other link")).await;
    assert_eq!(sh(&sandbox, &format!("cat made {temp} ../other/file")).await, "a\nb\nkept");
    assert!(!Path::new(&temp).exists());
    if std::env::vars_os().all(|(name, _)| !name.eq_ignore_ascii_case("npm_config_cache")) {
        sh(&sandbox, "echo new > ../home/.npm/index").await;
    }
    let writes = ["echo >> ../home/.bashrc", "echo > ../home/.cargo/bin/cargo", "touch ../new", "echo > link/file"];
    each_fails(&sandbox, &writes).await;
    each_fails(&sandbox, &["chmod 600 ../other/file", "ln ../other/file hard", "find /dev -type b | grep ."]).await;
    assert!(!sandbox.run(Job { read_only: true, ..job("touch more") }).await.unwrap().ok());
    drop(sandbox);
    assert_eq!(fs::read_dir(place.dirs.state.join("tmp")).unwrap().count(), 0);
}

#[tokio::test]
async fn denied_files_cannot_be_read_by_any_name() {
    needs!("sh");
    let mut place = Place::new();
    place.safety.denied_paths = ["conf/prod.yml", "~/diary/*.txt"].map(String::from).into();
    let inside = [".env", "a/b/.env.local", "secrets/key", "conf/prod.yml"];
    let outside =
        ["../home/.ssh/key", "../home/diary/a.txt", "../foxden/config.toml", "../foxden/state/log", "../.env"];
    for path in inside.iter().chain(&outside) {
        place.write(path, "hunter2");
    }
    place.write("../home/.npmrc", "fund=false\n//example.com/:_authToken=hunter2\n");
    place.write(".env.example", "template");
    symlink(".env", place.root.join("soft")).unwrap();
    fs::hard_link(place.root.join("secrets/key"), place.root.join("a/hard")).unwrap();
    let sandbox = place.sandbox();
    each_fails(&sandbox, &["mv conf moved", "mv a node_modules", "mv .env plain", "ln .env plain", "echo > .env"])
        .await;
    let text = sh(&sandbox, "grep -R '' .. ; cat soft /proc/1/root$PWD/.env; true").await;
    assert!(!text.contains("hunter2") && text.contains("template") && text.contains("fund=false"), "{text}");
}

#[tokio::test]
async fn a_secret_added_between_commands_is_hidden_at_once() {
    needs!("sh");
    let place = Place::new();
    place.write("deep/down/code", "");
    let sandbox = place.sandbox();
    for (round, pause) in [50, 0, 0, 50].into_iter().enumerate() {
        // After a pause the listing is old enough to be trusted.
        tokio::time::sleep(Duration::from_millis(pause)).await;
        sh(&sandbox, "true").await;
        place.write(&format!("deep/down/.env.{round}"), "hunter2");
        assert!(!sh(&sandbox, "cat deep/down/.env.*").await.contains("hunter2"));
    }
}

#[tokio::test]
async fn no_key_is_in_reach_through_the_environment() {
    needs!("sh");
    if std::env::var_os("INNER").is_none() {
        return passes(this_test_again("1".as_ref()).env("SOME_API_KEY", "hunter2hunter2"));
    }
    let place = Place::new();
    let text = sh(&place.sandbox(), "env; cat /proc/*/environ; true").await;
    assert!(text.contains("INNER=1") && !text.contains("hunter2"));
    assert!(!crate::safety::Masker::new([]).mask("hunter2hunter2").contains("hunter2"));
}

#[tokio::test]
async fn git_commits_but_its_hooks_and_config_stay_put() {
    needs!("git");
    let place = Place::new();
    place.write(".husky/pre-push", "");
    on_host(&place.root, "git init -q --template=; git config core.hooksPath .husky; git init -q vendor/lib");
    let sandbox = place.sandbox();
    sh(&sandbox, &format!("echo a > a; git add a && {COMMIT} && git checkout -qb topic")).await;
    let hooks = ["touch .git/hooks/pre-commit", "touch .husky/pre-commit", "touch vendor/lib/.git/hooks/pre-commit"];
    each_fails(&sandbox, &hooks).await;
    each_fails(&sandbox, &["git config a.b c", "mv .git moved", "mv .git/hooks .git/moved"]).await;
    sh(&sandbox, "git init -q fixture").await;
    sh(&sandbox, "git -C fixture config a.b c && rm -r fixture/.git/hooks").await;
    sh(&sandbox, "echo ../elsewhere > .git/commondir").await;
    assert_eq!(on_host(&place.root, "git log --format=%s topic"), "change\n");
}

#[tokio::test]
async fn hidden_files_look_unchanged_to_git_and_stay_out_of_commits() {
    needs!("git");
    let place = Place::new();
    for path in [".env", "my app/.env.test", "secrets/key"] {
        place.write(path, "hunter2");
    }
    on_host(&place.root, &format!("git init -q; git add -A; {COMMIT}"));
    place.write(".env.local", "hunter2");
    let sandbox = place.sandbox();
    assert_eq!(sh(&sandbox, "git status --short; git diff").await, "");
    sh(&sandbox, &format!("echo a > a; git add -A && {COMMIT}")).await;
    each_fails(&sandbox, &["git add -f .env.local"]).await;
    assert_eq!(on_host(&place.root, "git show --format= --name-only; git status --short"), "a\n?? .env.local\n");
}

#[tokio::test]
async fn git_works_from_a_subfolder_and_from_a_linked_worktree() {
    needs!("git");
    let mut place = Place::new();
    place.write("sub/a", "");
    on_host(&place.root, &format!("git init -q; git add -A; {COMMIT}; git worktree add -q ../linked"));
    for root in ["project/sub", "linked", "linked/sub"] {
        place.root = place.base.join(root);
        let sandbox = place.sandbox();
        sh(&sandbox, &format!("echo $PWD > b; git add b && {COMMIT}")).await;
        each_fails(&sandbox, &["git config a.b c", "touch ../outside", "touch $(git rev-parse --git-path hooks)/x"])
            .await;
    }
}

#[tokio::test]
async fn the_hosts_ports_and_sockets_need_the_network() {
    needs!("python3");
    let place = Place::new();
    let (tcp, _unix) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UnixListener::bind(place.base.join("socket")).unwrap());
    let port = tcp.local_addr().unwrap().port();
    let connections = [
        format!("python3 -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\""),
        "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('../socket')\"".into(),
    ];
    let own = "python3 -c \"from socket import *
for family, address in (AF_INET, ('127.0.0.1', 0)), (AF_UNIX, '/tmp/own'):
    server = create_server(address, family=family); socket(family).connect(server.getsockname())\"";
    let without_landlock = place.sandbox();
    without_landlock.0.host.support.set(linux::Support::new(Ok(()), 0)).unwrap();
    for sandbox in [place.sandbox(), without_landlock] {
        sh(&sandbox, own).await;
        for command in &connections {
            each_fails(&sandbox, &[command]).await;
            assert!(sandbox.run(Job { network: true, ..job(command) }).await.unwrap().ok());
        }
    }
}

#[tokio::test]
async fn a_worktree_takes_the_projects_place() {
    needs!("git");
    let place = Place::new();
    for path in ["users-only", "build/old", "build/.env", "data/set", "../foxden/state/a:b,c/tree/build/.keep"] {
        place.write(path, "user");
    }
    let home = place.dirs.state.join("a:b,c");
    on_host(&home, "mkdir upper work tree/data; git init -q tree");
    let [lower, data] = ["build", "data"].map(|name| place.root.join(name));
    let mounts = vec![
        Mount::Overlay { lower: lower.clone(), upper: home.join("upper"), work: home.join("work"), to: lower },
        Mount::Bind { from: data.clone(), to: data, writable: false },
    ];
    let sandbox = place.sandbox().for_worktree(&place.guard().moved_to(&home.join("tree")), mounts);
    assert!(sandbox.can_mount() && sandbox.visible_root() == place.root);
    sh(&sandbox, &format!("echo ' worker' >> build/old; echo a > {}/a; git add a && {COMMIT}", place.root.display()))
        .await;
    assert_eq!(sh(&sandbox, "cat build/old data/set").await, "user worker\nuser");
    each_fails(&sandbox, &["cat users-only", "touch data/new", "grep user build/.env", "git config a.b c"]).await;
    assert!(!sandbox.run(Job { read_only: true, ..job("touch build/new") }).await.unwrap().ok());
    assert_eq!(on_host(&place.root, "cat build/old; ls"), "userbuild\ndata\nusers-only\n");
    assert!(home.join("tree/a").exists() && fs::read_dir(home.join("work")).unwrap().count() == 0);
}

#[tokio::test]
async fn without_overlays_a_worktree_stays_at_its_own_path() {
    needs!("sh");
    let place = Place::new();
    let (tree, source) = (place.dirs.state.join("tree"), place.write("../foxden/state/objects/a", "shared"));
    place.write("../foxden/state/tree/a", "");
    place.write(".env", "hunter2");
    let mounts = vec![Mount::Bind { from: source, to: place.root.join("a"), writable: true }];
    let sandbox = place.sandbox().for_worktree(&place.guard().moved_to(&tree), mounts);
    sandbox.0.host.can_mount.set(false).unwrap();
    assert_eq!(sh(&sandbox, "touch b; pwd; cat ../objects/a").await, format!("{}\nshared", tree.display()));
    each_fails(&sandbox, &["touch ../../../project/b", "grep hunter2 ../../../project/.env", "touch ../objects/a"])
        .await;
}

#[tokio::test]
async fn without_namespaces_landlock_confines_writes_and_the_gaps_are_named() {
    needs!("sh");
    let (place, seconds) = (Place::new(), unique_sleep());
    let sandbox = place.sandbox();
    let support = linux::Support::new(Err(anyhow::anyhow!("switched off")), linux::Support::probe().landlock);
    let confined = support.landlock >= 2;
    sandbox.0.host.support.set(support).unwrap();
    assert!(sandbox.gaps()[0].contains("use the network") && !sandbox.can_mount());
    sh(&sandbox, &format!("sleep {seconds} & mkdir a; mv $(mktemp) a/b; cat")).await;
    eventually("the end", || sleepers(&seconds) == 0).await;
    assert_eq!(sandbox.run(job("touch ../outside")).await.unwrap().ok(), !confined);
    assert_eq!(sandbox.run(Job { read_only: true, ..job("touch b") }).await.unwrap().ok(), !confined);
}

#[tokio::test]
async fn a_failed_mount_is_named() {
    needs!("sh");
    let place = Place::new();
    place.write("../tree/a", "");
    let mounts = vec![Mount::Bind { from: place.base.join("missing"), to: place.root.join("a"), writable: false }];
    let sandbox = place.sandbox().for_worktree(&place.guard().moved_to(&place.base.join("tree")), mounts);
    let error = sandbox.run(job("true")).await.unwrap_err().to_string();
    assert!(error.contains("missing") && error.contains("No such file"), "{error}");
}

#[tokio::test]
async fn cargo_builds_and_tests() {
    needs!("cargo");
    let place = Place::new();
    place.write("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'\n[workspace]");
    place.write("src/lib.rs", "#[test] fn listens() { std::net::TcpListener::bind(\"127.0.0.1:0\").unwrap(); }");
    assert!(sh(&place.sandbox(), "cargo test --lib --target-dir target").await.contains("1 passed"));
}

/// Root reruns the other tests as `nobody`. For any other user they have just run without privileges.
#[test]
fn all_of_this_holds_without_root() {
    needs!("sh");
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    // Another process copies it: a descriptor open for writing here could leak into a fork and keep the file busy.
    passes(Command::new("cp").arg(std::env::current_exe().unwrap()).arg(folder.path().join("tests")));
    let mut tests = Command::new(folder.path().join("tests"));
    tests
        .args(["safety::sandbox", "--skip", "cargo"])
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("HOME", folder.path());
    passes(tests.uid(65534).gid(65534).current_dir("/"));
}
