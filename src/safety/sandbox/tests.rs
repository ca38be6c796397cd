//! Real commands in real sandboxes, on scratch folders with a scratch home.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::config::Runtime;
use crate::safety::tests::Place;

#[cfg(target_os = "linux")]
mod confinement;

fn job(command: &str) -> Job<'_> {
    Job { command, timeout: Duration::from_secs(120), network: false, read_only: false, keep: 1 << 16, env: &[] }
}

impl Place {
    fn sandbox(&self) -> Sandbox {
        Sandbox::new(&self.guard(), &self.safety, &self.dirs)
    }
}

/// Runs a command that must succeed.
async fn sh(sandbox: &Sandbox, command: &str) -> String {
    let output = sandbox.run(job(command)).await.unwrap();
    assert!(output.ok(), "{command}: {output:?}");
    output.text
}

async fn eventually(what: &str, done: impl Fn() -> bool) {
    for _ in 0..6000 {
        if done() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("never happened: {what}");
}

/// This test binary, set to run only the calling test, with `INNER` in its environment.
fn this_test_again(inner: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env("INNER", inner);
    command
}

fn passes(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[tokio::test]
async fn output_is_interleaved_and_the_exit_is_reported() {
    let place = Place::new();
    let sandbox = place.sandbox();
    let output =
        sandbox.run(Job { env: &[("WORD", "two")], ..job("echo one; echo $WORD >&2; pwd; exit 3") }).await.unwrap();
    assert_eq!(output, Output { text: format!("one\ntwo\n{}\n", place.root.display()), exit: Exit::Code(3) });
    assert_eq!(sandbox.run(job("kill -TERM $$")).await.unwrap().exit, Exit::Signal(libc::SIGTERM));
    assert_eq!(sh(&sandbox, "yes | head -1 > /dev/stdout").await, "y\n");
}

#[tokio::test]
async fn a_timeout_keeps_the_output_so_far() {
    let place = Place::new();
    let slow = Job { timeout: Duration::from_secs(2), ..job("echo started; trap '' TERM; sleep 600") };
    assert_eq!(place.sandbox().run(slow).await.unwrap(), Output { text: "started\n".into(), exit: Exit::TimedOut });
}

#[tokio::test]
async fn a_flood_keeps_its_head_and_tail() {
    let place = Place::new();
    let flood = Job { keep: 1000, ..job("echo first; head -c 400000000 /dev/zero; echo; echo last") };
    let text = place.sandbox().run(flood).await.unwrap().text;
    assert!(text.starts_with("first\n") && text.ends_with("last\n") && text.len() < 1100, "{text}");
    assert!(text.contains("[... 399999012 bytes cut ...]"), "{text}");
}

#[test]
fn output_is_cut_between_lines_however_it_arrives() {
    let text: String = (100..400).map(|number| format!("{number}\n")).collect();
    for size in [1, 7, 64, 5000] {
        let mut kept = process::Kept::new(42);
        text.as_bytes().chunks(size).for_each(|chunk| kept.push(chunk));
        assert_eq!(kept.into_text(), "100\n101\n102\n103\n104\n[... 1160 bytes cut ...]\n395\n396\n397\n398\n399\n");
    }
}

#[tokio::test]
async fn nothing_waits_for_input_a_pager_or_an_editor() {
    let place = Place::new();
    let script = "cat; git init -q; git config user.name a; git config user.email a@example.com
        git config core.editor 'sleep 600'; git config core.pager 'sleep 600'
        git commit -q --allow-empty -m first; git -p log --format=%s
        git commit --allow-empty 2>/dev/null || echo 'no message'; (: </dev/tty) 2>/dev/null || echo 'no terminal'";
    assert_eq!(sh(&place.sandbox(), script).await, "first\nno message\nno terminal\n");
}

#[test]
fn keys_are_withheld_and_toolchain_variables_are_not() {
    for (name, value) in
        [("OPENAI_API_KEY", "x"), ("GH_TOKEN", "x"), ("PGPASSWORD", "x"), ("DB", "pg://a:b@c/d"), ("FOXDEN_HOME", "/x")]
    {
        assert!(!env::passes(name, value), "{name}");
    }
    let kept =
        ["PATH", "PWD", "SSL_CERT_FILE", "GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "PIP_INDEX_URL", "RUSTUP_HOME"];
    for name in kept {
        assert!(env::passes(name, "https://example.com/@scope"), "{name}");
    }
}

#[test]
fn the_macos_profile_lists_the_layers_in_order_and_quotes_paths() {
    let mut view = View::default();
    let root = PathBuf::from(r#"/a "b"\c"#);
    view.layers =
        vec![view::Layer::Show { from: root.clone(), to: root, writable: true }, view::Layer::Hide("/keys".into())];
    let profile = macos::profile(&view);
    let rules = r#"(allow file-read-data file-write* network* (subpath "/a \"b\"\\c"))
(deny file-read-data file-write* (subpath "/keys"))
"#;
    assert!(profile.ends_with(rules) && profile.contains("(deny network*)"), "{profile}");
    view.network = true;
    assert!(!macos::profile(&view).contains("(deny network*)"));
}

fn container() -> Container {
    Container { runtime: Runtime::Docker, image: "rust:1".into(), memory: Some("4g".into()), cpus: Some(1.5) }
}

#[test]
fn a_container_table_is_validated() {
    assert!(validate(&container()).is_ok());
    let bad = [
        ("image", Container { image: "--privileged".into(), ..container() }),
        ("image", Container { image: String::new(), ..container() }),
        ("memory", Container { memory: Some("lots".into()), ..container() }),
        ("cpus", Container { cpus: Some(0.0), ..container() }),
    ];
    for (key, container) in bad {
        assert!(validate(&container).unwrap_err().to_string().contains(key));
    }
}

/// The engine is a stand-in script that records its arguments.
#[tokio::test]
async fn a_container_gets_the_rules_and_is_removed_on_drop() {
    let mut place = Place::new();
    let Some(bin) = std::env::var_os("INNER").map(PathBuf::from) else {
        let script =
            "#!/bin/sh\nprintf '%s\\n' \"$@\" >\"$0.part\"; mv \"$0.part\" \"$0.$1\"; [ $1 = rm ] || sleep 600";
        fs::set_permissions(place.write("docker", script), fs::Permissions::from_mode(0o755)).unwrap();
        return passes(this_test_again(&place.root).env("PATH", format!("{}:/usr/bin:/bin", place.root.display())));
    };
    place.safety.container = Some(container());
    let (secret, sandbox) = (place.write(".env", "A=1"), place.sandbox());
    tokio::select! {
        output = sandbox.run(job("echo 'a b'")) => panic!("{output:?}"),
        () = eventually("the start", || bin.join("docker.run").exists()) => {}
    }
    eventually("the removal", || bin.join("docker.rm").exists()).await;
    let [run, removal] = ["docker.run", "docker.rm"].map(|name| fs::read_to_string(bin.join(name)).unwrap());
    let expected = [
        format!("--name={}\n", removal.lines().last().unwrap()),
        format!("\"source={0}\",\"target={0}\"\n", place.root.display()),
        format!("\"target={}\",readonly\n", secret.display()),
        "--network=none\n--memory=4g\n--cpus=1.5\n".into(),
        "\nrust:1\nsh\n".into(),
        "\necho 'a b'\n".into(),
    ];
    assert!(expected.iter().all(|part| run.contains(part)), "{run}");
}
