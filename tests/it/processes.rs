//! Background processes, their ports, and terminals.

use foxden::protocol::Answer;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Den, Model, Nap, Site, approve, call, done, eventually, plan, task};

fn serve(port: u16) -> serde_json::Value {
    json!({"command": format!("python3 -m http.server {port} -b 127.0.0.1"), "port": port})
}

fn get(port: u16, path: &str) -> String {
    format!(
        "python3 -c \"import urllib.request as u; print(u.urlopen('http://127.0.0.1:{port}/{path}').read().decode())\""
    )
}

#[test]
fn a_dev_server_is_reached_by_commands_and_tools_and_the_hosts_ports_are_not() {
    let (den, host, other) = (Den::folder(&[("a.txt", "from inside")]), Site::page("host"), Site::page("host"));
    let (mut hands, port) = (den.hands("auto-edit"), host.port);
    hands.says("port_check", json!({"port": port}), "in use outside");
    hands.says("process_start", serve(port), "[process 1: running]");
    hands.says("port_check", json!({"port": port}), "is open");
    hands.says("shell_exec", json!({"command": get(port, "a.txt")}), "from inside");
    hands.says("web_fetch", json!({"url": format!("localhost:{port}/a.txt")}), "from inside");
    hands.says("process_logs", json!({"id": 1, "lines": 1}), "GET /a.txt");
    hands.says("process_list", json!({}), "[process 1: running] python3 -m http.server");
    hands.says("shell_exec", json!({"command": get(other.port, "")}), "Connection refused");
    hands.says("http_request", json!({"url": other.url}), "refused");
    hands.says("process_stop", json!({"id": "1"}), "Stopped");
    hands.says("web_fetch", json!({"url": host.url}), "no process of yours listens");
    assert_eq!((host.requests(), other.requests(), hands.asked.len()), (vec![], vec![], 0));
}

#[test]
fn a_server_with_the_network_needs_consent_and_is_then_known_as_the_agents() {
    let (den, stranger) = (Den::folder(&[("a.txt", "mine")]), Site::page("host"));
    let mut hands = den.hands("auto-edit");
    let start = json!({"command": "python3 -m http.server 0 -b 127.0.0.1", "network": true, "wait_for": ") ..."});
    hands.says("process_start", start.clone(), "the user said no");
    hands.answer = Answer::Yes;
    let log = hands.call("process_start", start);
    let url = log.split(['(', ')']).nth(1).unwrap();
    hands.says("web_fetch", json!({"url": format!("{url}a.txt")}), "mine");
    hands.says("web_fetch", json!({"url": stranger.url}), "refused");
    assert_eq!((hands.asked.len(), stranger.requests()), (2, vec![]));
}

#[test]
fn agents_in_a_swarm_use_the_same_port() {
    let started = std::sync::atomic::AtomicUsize::new(0);
    let model = Model::new(move |request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[task("a", &["a.txt"], &[]), task("b", &["b.txt"], &[])]),
        ("coder", 0) => {
            let command = format!("cd /tmp; echo {} > who; python3 -m http.server 80 -b 127.0.0.1", request.task);
            call("process_start", json!({"command": command, "port": 80}))
        }
        ("coder", 1) => {
            started.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
            eventually("both servers run", || started.load(std::sync::atomic::Ordering::SeqCst) == 2);
            call("shell_exec", json!({"command": format!("{} > {}.txt", get(80, "who"), request.task)}))
        }
        ("coder", _) => done(),
        _ => approve(),
    });
    let den = Den::repo(&[]);
    den.with(&model, &["-y", "multi-chat", "Serve"]).exits(0);
    assert_eq!([den.read("a.txt").trim(), den.read("b.txt").trim()], ["a", "b"], "{}", model.told("coder"));
}

#[test]
fn processes_end_when_stopped_when_the_run_ends_and_when_foxden_is_killed() {
    let (den, nap) = (Den::folder(&[]), Nap::unique());
    let mut hands = den.hands("yolo");
    let stubborn = json!({"command": format!("trap '' INT HUP TERM; setsid {0} & {0} &", nap.0)});
    hands.says("process_start", stubborn.clone(), "running");
    nap.wait_for(2);
    hands.says("process_stop", json!({}), "[process 1: stopped]");
    nap.wait_until_gone();
    hands.says("process_start", stubborn.clone(), "[process 2: running]");
    nap.wait_for(2);
    let _runtime = hands.close();
    nap.wait_until_gone();

    let (nap_again, model) = (json!({"command": nap.0}), nap.0.clone());
    let steps = vec![
        call("process_start", stubborn),
        call("pty_shell", json!({"command": model, "timeout_secs": 0})),
        call("shell_exec", nap_again),
    ];
    let model = Model::steps(steps);
    let live = den.start(&model, &["-y", "run", "Nap"]);
    nap.wait_for(4);
    live.signal(Signal::KILL);
    nap.wait_until_gone();
}

#[test]
fn a_process_that_fails_or_floods_is_reported_briefly() {
    let den = Den::folder(&[]);
    let mut hands = den.hands("yolo");
    let failing = json!({"command": "printf '\\e[31mbroken\\e[0m\\n' >&2; exit 3", "port": 8000, "id": "api"});
    hands.says("process_start", failing, "did not get ready\nbroken\n[process api: exit 3]");
    hands.call("process_start", json!({"command": "seq 400000", "port": 8000}));
    assert_eq!(hands.call("process_logs", json!({"lines": 2})), "399999\n400000\n[process 1: exit 0]");
    hands.says("process_logs", json!({"id": 7}), "no process");
    hands.says("port_check", json!({"port": 70000}), "port");
}

#[test]
fn a_terminal_keeps_its_state_draws_a_screen_and_takes_keys() {
    let (den, nap) = (Den::folder(&[("sub/a", "")]), Nap::unique());
    let mut hands = den.hands("yolo");
    let mut shell = |arguments, words| hands.says("pty_shell", arguments, words);
    shell(json!({"command": "cd sub; x=41; tty; stty size", "wait_for": "40 120"}), "/dev/console\n40 120");
    shell(json!({"input": "echo $((x + 1)) ${PWD##*/}", "wait_for": "42 sub"}), "42 sub");
    let drawn = shell(json!({"input": r"printf '\e[2J\e[Hwrong\rright\e[3;5Hhere\n'", "wait_for": "here"}), "right");
    assert!(drawn.starts_with("right\n\n    here\n"), "{drawn}");
    shell(json!({"input": r"printf '\e[9;7H\e[6n'; read -sdR at; echo at ${at#??}", "wait_for": "at 9;7"}), "at 9;7");
    shell(json!({"command": nap.0, "timeout_secs": 0}), "running");
    nap.wait_for(1);
    shell(json!({"keys": "ctrl+c", "wait_for": "$"}), "^C");
    nap.wait_for(0);
    shell(json!({"action": "resize", "rows": 10, "cols": 50, "input": "stty size", "wait_for": "10 50"}), "10 50");
    shell(json!({"action": "start", "command": "python3 -q", "wait_for": ">>>"}), "[process 2: running]");
    shell(json!({"input": "6 * 7", "wait_for": "42"}), "\n42\n");
    shell(json!({"action": "close"}), "[process 2: stopped]");
    shell(json!({"input": "exit 4", "wait_for": "never"}), "[process 1: exit 4]");
    shell(json!({"keys": "Hyper"}), "`keys`");
}

#[test]
fn what_is_started_or_typed_is_judged_and_confined_like_any_command() {
    let den = Den::repo(&[("a", "kept")]);
    den.write(".env", "WORD=hidden-word\n");
    let mut hands = den.hands("normal");
    hands.says("process_start", json!({"command": "git reset --hard"}), "refused");
    hands.says("process_start", json!({"command": "touch b"}), "the user said no");
    hands.answer = Answer::Yes;
    let screen = hands.call("pty_shell", json!({"command": "cat .env; echo end$?", "wait_for": "end0"}));
    assert!(screen.contains("end0") && !screen.contains("hidden-word"), "{screen}");
    hands.says("pty_shell", json!({"input": "git res", "keys": ""}), "git res");
    hands.says("pty_shell", json!({"input": "et --hard"}), "refused");
    hands.call("pty_shell", json!({"keys": "ctrl+c"}));
    hands.answer = Answer::No(String::new());
    hands.says(
        "pty_shell",
        json!({"input": "echo 'harmless to a shell, but not to every program'"}),
        "the user said no",
    );
    hands.says("pty_shell", json!({"keys": "Up Enter"}), "the user said no");
    den.hands("plan").says("pty_shell", json!({"input": "touch b", "wait_for": "system"}), "Read-only file system");
    assert!(!den.has("b"));
}
