//! Workflows: their steps, their variables, bad files, and what follows a kill.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use foxden::config::{Dirs, Project};
use foxden::protocol::flow::Vars;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const RUN: [&str; 4] = ["-y", "--json", "workflow", "flow.yml"];

fn den(yaml: &str) -> Den {
    Den::repo(&[("flow.yml", yaml)])
}

fn outputs(ran: Ran) -> Value {
    ran.exits(0).events("ended")[0]["outputs"].clone()
}

#[test]
fn a_token_in_the_file_is_used_and_neither_shown_nor_journaled() {
    let token = format!("ghp_{}", "a1".repeat(18));
    let den = Den::folder(&[]);
    let steps = format!("outputs: [n]\nsteps:\n  - {{id: n, type: shell, command: 'printf {token} | wc -c | xargs'}}");
    let file = den.root.with_file_name("flow.yml");
    std::fs::write(&file, steps).unwrap();
    let ran = den.foxden(&["-y", "--json", "workflow", file.to_str().unwrap()]);
    assert!(!ran.text.contains(&token), "{}", ran.text);
    assert_eq!(outputs(ran), json!({"n": "40"}));
    den.assert_not_stored(&token);
}

#[test]
fn independent_steps_run_at_once_and_undo_takes_all_back() {
    let wait = "until [ $(ls *.here | wc -l) = 6 ]; do sleep 0.05; done";
    let step = |n| {
        format!(
            "  - {{id: s{n}, type: shell, timeout_secs: 100, command: 'echo {n} >> log; touch {n}.here; {wait}; echo {n} >> log; echo {n}; echo noise >&2'}}\n"
        )
    };
    let steps: String = (1..=6).map(step).collect();
    let den = den(&format!(
        "outputs: [sum]\nsteps:\n  - {{id: sum, type: shell, command: 'echo $((${{s1}} + ${{s6}}))'}}\n{steps}"
    ));
    assert_eq!(outputs(den.foxden(&RUN)), json!({"sum": "7"}));
    den.foxden(&["undo"]).exits(0);
    assert_eq!(den.git(&["status", "--short"]), "");
}

#[test]
fn control_steps_run_their_members_in_order_and_only_from_there() {
    let den = den(r#"
name: control
version: "1.0"
inputs:
  - {name: versions, default: [a, 3.10], param_type: list}
  - {name: who, required: true}
outputs:
  - {name: each, from: each}
  - {name: all, from: "${greeting} ${asked} ${tries} ${shout}"}
steps:
  - {id: greet, name: Greet, type: set_var, var: greeting, value: "hi ${who}"}
  - {id: ask, type: input, prompt: "Colour?", variable: asked, default: red}
  - {id: each, type: loop, for: item, in: "${versions}", do: [say]}
  - {id: say, type: log, message: "v${item}", level: info}
  - {id: may_fail, type: shell, command: exit 3, required: false}
  - {id: pick, type: condition, if: "failed(may_fail) && ${who} != 'x || y'", then: [yes], else: [no]}
  - {id: yes, type: tool, tool: file_write, args: {path: picked, content: 1}}
  - {id: no, type: shell, command: touch wrong}
  - {id: after_no, type: shell, command: touch wrong, depends_on: [no]}
  - {id: joined, type: shell, command: cp ../picked joined, working_dir: more, depends_on: [yes, no]}
  - id: again
    type: until
    until: success(enough)
    do:
      - {id: tries, type: shell, command: "echo x >> count; grep -c x count"}
      - {id: enough, type: shell, command: "test ${tries} -ge 3"}
  - {id: flaky, type: shell, command: "test -e once || ! touch once", retry: {max_attempts: 2, delay_secs: 0.01}}
  - {id: call, type: sub_workflow, workflow: more/loud, inputs: {text: "${who}"}}
  - {id: rail, type: guardrail, guardrail: policy, condition: "tries > 5", on_violation: warn}
  - {id: rest, type: pause, message: Look}
"#);
    den.write("more/loud.yaml", "\u{feff}inputs: [text]\r\noutputs: [shout]\r\nsteps:\r\n- id: shout\r\n  type: shell\r\n  command: echo ${text} | tr a-z A-Z\r\n");
    den.foxden(&["w", "flow.yml", "-i", "who=fox", "--dry-run"]).exits(0).says("  say (log) v${item}");
    assert!(!den.has("picked"));
    let ran = den.foxden(&[&RUN[..], &["-i", "who=fox"]].concat());
    assert_eq!(outputs(ran), json!({"each": "va\nv3.10", "all": "hi fox red 3 FOX"}));
    assert!(den.read("more/joined") == "1" && !den.has("wrong"));
}

#[test]
fn a_required_failure_stops_what_follows() {
    let barrier = den("steps:\n- {type: guardrail, condition: 1 > 2}\n- {type: shell, command: touch x}");
    assert!(barrier.foxden(&RUN).exits(1).events("calling").is_empty());
    for (step, words) in [
        ("type: shell, command: 'echo why >&2; exit 3', retry: 1", "why"),
        ("type: shell, command: sleep 600, timeout_secs: 1", "timed out"),
        ("type: loop, for: x, in: 'a, b', timeout_secs: 1, do: {type: pause, secs: 600}", "timed out"),
        ("type: until, until: false, max_iterations: 2, do: {type: log, message: x}", "after 2 passes"),
        (
            "type: until, until: true, do: [{type: guardrail, condition: false}, {type: shell, command: touch x}]",
            "hold",
        ),
        ("type: tool, tool: file_read, args: {path: .env}", "denied"),
        ("type: shell, command: 'touch ../x'", "exit 1"),
    ] {
        let den =
            den(&format!("steps:\n- {{id: a, {step}}}\n- {{id: b, type: shell, command: touch x, depends_on: a}}"));
        den.foxden(&RUN).exits(1).says(words);
        assert!(!den.has("x"), "{step}");
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line_before_anything_runs() {
    let den = Den::folder(&[("other.yml", "steps: [{type: sub_workflow, workflow: flow}]")]);
    for (steps, words) in [
        ("- id: a\n  type: shel", "line 4: unknown type `shel`"),
        ("- id: a\n  type: shell\n  comand: x", "line 5: this needs the key `command`, not `comand`"),
        ("- type: log\n  message: x\n  depend_on: a", "line 5: unknown key `depend_on`; did you mean `depends_on`?"),
        ("- type: log\n  message: x\n  depends_on:\n  - frist", "line 6: unknown step `frist`"),
        ("- type: tool\n  tool: file_reed", "line 4: unknown tool"),
        ("- type: tool\n  tool: file_read\n  args: {paht: x}", "line 5: file_read has no argument"),
        ("- type: shell\n  command: |\n    echo ${HOME}\n    echo ${nope}", "line 6: unknown variable `nope`"),
        ("- {id: a, type: log, message: '${b}'}\n- {id: b, type: log, message: x, depends_on: a}", "line 3: a cycle"),
        ("- {id: a, type: log, message: x, depends_on: a}", "line 3: a cycle"),
        ("- {id: first, type: log, message: x}", "line 3: duplicate id"),
        ("- {id: a, type: loop, for: x, in: y, do: [a]}", "line 3: recursion"),
        ("- {type: sub_workflow, workflow: other}", "recursion"),
        ("- {type: condition, if: test -f x, then: []}", "line 3: `test -f x` is not a condition"),
        ("- {type: agent, task: x, role: chef}", "line 3: there is no role"),
        ("- {type: log, message: x, timeout_secs: -1}", "line 3: `-1` is not"),
        ("- a: b\n c: d", "line 4"),
        ("inputs: [{name: n, required: true}]", "line 3: the input `n` is required"),
    ] {
        den.write("flow.yml", format!("steps:\n- {{id: first, type: shell, command: touch ran}}\n{steps}\n"));
        den.foxden(&RUN).exits(2).says(words);
    }
    assert!(!den.has("ran"));
}

#[test]
fn a_value_from_outside_stays_text() {
    let den = den(
        "outputs: [b]\nsteps:\n- {id: a, type: shell, command: 'printf %s ${v}'}\n- {id: b, type: tool, tool: shell_exec, args: {command: 'for f in 1; do printf %s \"${f}${a}\"; done'}}",
    );
    let value = "'; touch x; \"$(touch x)` ${a}";
    assert_eq!(outputs(den.foxden(&[&RUN[..], &["-i", &format!("v={value}")]].concat()))["b"], format!("1{value}"));
    den.foxden(&[&RUN[..], &["-i", "v=1", "-i", "w=2"]].concat()).exits(2).says("no input `w`");
    assert!(!den.has("x"));
}

#[test]
fn a_value_is_refused_where_a_shell_would_parse_it() {
    let bind = |template, value: &str| foxden::safety::bind(template, &Vars::from([("v".into(), value.into())]));
    for template in ["sh -c 'echo ${v}'", "eval echo \"${v}\"", "bash -e <<END\necho ${v}\nEND", "echo $((${v} + 1))"] {
        assert!(bind(template, "a[$(id)]").is_err() && bind(template, "12").is_ok(), "{template}");
    }
    assert!(bind("sh -c 'echo \"$1\"' sh ${v}", "a; b").is_ok());
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_value_is_the_same_text_however_it_is_quoted(value in r#"(['"`$\\;&|*(){}<> \n#aé]|\$\(id\)|\nEND\n|\$\{v\}){0,8}a|[a-z=]{1,4}"#) {
        let template = "printf '%s|' ${v} '${v}' \"${v}\" $'\\x41${v}' \"$(printf %s ${v})\" a${v}\ncat <<END\n${v}\nEND\ncat <<'END'\n$HOME \\ ${v} `id` ${v}\nEND";
        let script = foxden::safety::bind(template, &Vars::from([("v".into(), value.clone())])).unwrap();
        let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        let wanted = "@|@|@|A@|@|a@|@\n$HOME \\ @ `id` @\n".replace('@', &value);
        prop_assert_eq!(String::from_utf8_lossy(&output.stdout), wanted, "{}", script);
    }
}

#[test]
fn steps_meet_the_mode_and_the_hooks() {
    let den = den("steps:\n- {id: a, type: shell, command: 'touch ${file}'}");
    den.foxden(&["workflow", "flow.yml", "-i", "file=x"]).exits(6);
    assert!(!den.has("x"));
    den.foxden(&["resume", "-y"]).exits(0);
    den.configure("[[hooks.run]]\nevent = 'PreToolUse'\ntools = ['shell_exec']\ncommand = '! grep -o forbidden'");
    den.foxden(&["-y", "workflow", "flow.yml", "-i", "file=forbidden"]).exits(1).says("PreToolUse");
    assert!(den.has("x") && !den.has("forbidden"));
}

#[test]
fn a_terminal_is_asked_for_input_and_at_a_pause() {
    let den = den(
        "outputs: [who]\nsteps:\n- {id: who, type: input, prompt: Who goes}\n- {type: pause, message: 'Greet ${who}'}",
    );
    let mut terminal = Pty::new(&den.command(&["workflow", "flow.yml"]), 100, 30);
    terminal
        .sees("Who goes")
        .press("No One\r")
        .sees("Greet No One")
        .sees("go on past")
        .press("y\r")
        .sees("who: No One");
    terminal.exits(0);
    den.foxden(&RUN).exits(6).says("-i who=VALUE");
}

#[test]
fn resume_does_not_repeat_finished_steps() {
    for signal in [Signal::INT, Signal::KILL] {
        let nap = Nap::unique();
        let den = den(&format!(
            "outputs: [first]\nsteps:\n- {{id: first, type: shell, command: 'echo 0 | tee -a log'}}\n\
             - {{type: loop, for: n, in: [1, 2, 3], depends_on: first, do: {{type: shell, command: '[ ${{n}} != 2 -o -e go ] || {}; echo ${{n}} >> log'}}}}",
            nap.0
        ));
        let live = Live::new(&mut den.command(&["-y", "workflow", "flow.yml"]));
        nap.wait_for(1);
        live.signal(signal);
        nap.wait_until_gone();
        den.write("go", "");
        den.write("flow.yml", "spoilt");
        assert_eq!(outputs(den.foxden(&["--json", "resume"]))["first"], "0");
        assert_eq!(den.read("log"), "0\n1\n2\n3\n");
    }
}

const MODELS: &str = "
outputs: [name, solo]
steps:
- {id: name, type: llm, prompt: Name a file}
- {id: solo, type: agent, role: devops, task: 'Write ${name}'}
- {id: team, type: swarm, agents: 2, task: Write two more, depends_on: solo}
- {type: shell, command: 'cat ${name} a b > all', depends_on: team}
";

#[test]
fn model_steps_go_on_after_a_kill_and_are_undone_together() {
    static HANGS: AtomicBool = AtomicBool::new(true);
    let model = Model::new(|request| match (&*request.role, request.step) {
        ("", _) => say("Dockerfile"),
        ("architect", _) => plan(&[task("a", &["a"], &[]), task("b", &["b"], &[])]),
        ("devops", 0) => write("Dockerfile", "s"),
        ("coder", 0) => write(&request.task, &request.task),
        ("devops" | "coder", _) => {
            eventually("the run is killed", || !HANGS.load(SeqCst));
            done()
        }
        _ => approve(),
    });
    let den = den(MODELS);
    let mut live = den.start(&model, &["-y", "workflow", "flow.yml"]);
    while live.event().unwrap()["type"] != "called" {}
    live.signal(Signal::KILL);
    HANGS.store(false, SeqCst);
    assert_eq!(outputs(den.foxden(&["--json", "resume"])), json!({"name": "Dockerfile", "solo": "Done."}));
    assert_eq!(den.read("all"), "sab");
    let first_steps = |role: &str| model.requests().iter().filter(|it| it.role == role && it.step == 0).count();
    assert_eq!([first_steps(""), first_steps("devops")], [1, 1]);
    den.foxden(&["undo"]).exits(0);
    assert_eq!(den.git(&["status", "--short"]), "");
}

#[test]
fn only_a_model_step_needs_a_server() {
    for step in ["type: llm, prompt: Hello", "type: agent, task: Work"] {
        let den = den(&format!("steps:\n- {{id: a, type: shell, command: touch x}}\n- {{{step}, depends_on: a}}"));
        den.foxden(&RUN).exits(4);
        assert!(den.has("x"));
    }
}

#[test]
fn the_examples_work() {
    let path = |name: &str| format!("{}/examples/workflows/{name}.yml", env!("CARGO_MANIFEST_DIR"));
    let model = Model::new(|request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[task("more", &["more"], &[])]),
        ("coder", 0) if request.task == "main" => fix_calc(),
        ("coder", 0) => write("more", "x"),
        ("coder" | "", _) => done(),
        _ => approve(),
    });
    let den = Den::repo(&CALC);
    den.foxden(&["w", &path("survey")]).exits(0).says("commits: 1");
    den.with(&model, &["-y", "w", &path("fix-until-green"), "-i", "test=python3 -m unittest"]).exits(0);
    den.with(&model, &["-y", "w", &path("feature"), "-i", "idea=More"]).exits(0).says("review: Done.");
    assert!(den.has("more") && model.told("").contains("+    return a + b"));
}

#[test]
fn a_spoilt_file_loads_or_is_refused_with_a_line() {
    let (den, mut random) = (Den::folder(&[]), fastrand::Rng::with_seed(1));
    let project = Project::bare(&den.root, Dirs::under(&den.home)).unwrap();
    let source = include_str!("../../examples/workflows/fix-until-green.yml").replace("required: true", "default: x");
    let scraps = ["green", "check", "red", "[", "(", "&& ", "é", "${", "*a", "&a ", "\n", "  ", "-", "'", ": ", ""];
    for _ in 0..300 {
        let (mut text, at) = (source.clone(), random.usize(100..source.len() - 8));
        text.replace_range(at..at + random.usize(..8), scraps[random.usize(..scraps.len())]);
        den.write("flow.yml", &text);
        match foxden::workflow::load(&project, &den.root.join("flow.yml"), Vars::new()) {
            Ok(flow) => assert!(flow.top.iter().all(|id| flow.steps.contains_key(id)), "{text}"),
            Err(error) => assert!(format!("{error:#}").contains("line "), "{error:#}"),
        }
    }
}

#[test]
fn a_crash_of_the_coordinator_or_the_journal_changes_nothing() {
    let den = den(
        "outputs: [all]\nsteps:\n- {id: all, type: loop, for: n, in: '1,2,3', do: {type: shell, command: 'echo ${n}'}}",
    );
    for chaos in ["coordinator:1", "coordinator:3", "coordinator:5", "journal:4", "journal:9"] {
        let ran = Ran::from(den.command(&RUN).env("FOXDEN_CHAOS", chaos).output().unwrap());
        assert_eq!(outputs(ran.says("restarted"))["all"], "1\n2\n3", "{chaos}");
    }
}

#[test]
fn resume_takes_a_failed_step_up_again_and_repeats_no_other() {
    let steps =
        [("first", "[]", "echo once >> log"), ("gate", "[first]", "test -f ok"), ("last", "[gate]", "echo end >> log")];
    let step =
        |(id, after, command)| format!("  - {{id: {id}, type: shell, depends_on: {after}, command: '{command}'}}\n");
    let den = Den::folder(&[("flow.yaml", &format!("name: gated\nsteps:\n{}", steps.map(step).concat()))]);
    den.foxden(&["-y", "workflow", "flow.yaml"]).exits(1);
    den.foxden(&["resume"]).exits(1).says("step `gate` failed");
    den.write("ok", "");
    den.foxden(&["resume"]).exits(0);
    assert_eq!(den.read("log"), "once\nend\n");
}

#[test]
fn an_empty_reply_fails_its_step_instead_of_emptying_a_file() {
    let steps =
        "[{id: a, type: llm, prompt: Go}, {type: tool, tool: file_write, args: {path: flow.yml, content: '${a}'}}]";
    let den = den(&format!("steps: {steps}"));
    den.with(&Model::new(|_| say("")), &RUN).exits(1).says("the reply was empty");
    assert_eq!(den.git(&["status", "--short"]), "");
}

#[test]
fn an_apostrophe_in_a_word_opens_no_quote() {
    let den = den(r#"
inputs: {a: "it's ok", b: else}
outputs: [b]
steps:
  - {type: condition, if: "${a} == it's ok && ${a} != b", then: [{type: set_var, var: b, value: then}]}"#);
    assert_eq!(outputs(den.foxden(&RUN)), json!({"b": "then"}));
}
