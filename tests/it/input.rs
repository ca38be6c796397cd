//! Files, addresses and keys as people save, type and mistype them.

use std::fs::File;

use serde_json::json;

use crate::support::*;

/// `text` as other editors save it.
fn saved(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    let latin = text.chars().map(|c| u8::try_from(c).unwrap()).collect();
    [windows.clone().into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes), latin, text.replace("  ", "\t").into()]
}

#[test]
fn config_roles_guidance_and_workflows_are_read_however_they_were_saved() {
    let files = [
        ("foxden.toml", "  model = \"café\"\n"),
        (".foxden/roles/poet.toml", "  brief = \"\"\"\nRhyme\nnaïvely\"\"\"\n"),
        ("AGENTS.md", "Spell it\nfaçade\n"),
        ("flow.yml", "steps:\n  - type: agent\n    role: Poet\n    task: |\n      Say\n      olé\n"),
    ];
    for way in 0..5 {
        let (den, model) = (Den::folder(&[]), Model::steps(vec![]));
        files.iter().for_each(|(path, text)| den.write(path, &saved(text)[way]));
        den.foxden(&["trust"]).exits(0);
        den.with(&model, &["-y", "workflow", "flow.yml"]).exits(0);
        let told = model.told("poet");
        assert!(["Rhyme\nnaïvely", "Spell it\nfaçade", "Say\nolé"].iter().all(|text| told.contains(text)), "{told}");
        assert_eq!(model.requests()[0].body["model"], "café");
    }
}

#[test]
fn standard_input_is_read_however_it_was_saved() {
    for bytes in saved("Café?\nOlé?\n") {
        let den = Den::folder(&[]);
        den.write("input", bytes);
        for (command, endings) in [(&["run", "-"][..], &["Café?\nOlé?"][..]), (&["chat"], &["Café?", "Olé?"])] {
            let model = Model::steps(vec![]);
            let mut program = den.command(&[&["--plan", "--endpoint", &model.url], command].concat());
            Ran::from(program.stdin(File::open(den.root.join("input")).unwrap()).output().unwrap()).exits(0);
            let requests = model.requests();
            assert_eq!(requests.len(), endings.len());
            assert!(requests.iter().zip(endings).all(|(request, words)| request.news.contains(words)), "{requests:?}");
        }
    }
}

#[test]
fn tabs_indent_a_workflow_at_any_usual_width_and_stay_tabs_in_a_valid_one() {
    let den = Den::folder(&[]);
    for (steps, message) in [
        ("\t- id: a\n\t  type: log\n\t  message: x", "x"),
        ("  - id: a\n\ttype: log\n\tmessage: x", "x"),
        ("-\tid: a\n\ttype: log\n\tmessage: x", "x"),
        ("- id: a\n  type: log\n  message: |-\n    all:\n    \tx", "all:\n\tx"),
    ] {
        den.write("flow.yml", format!("steps:\n{steps}\n"));
        assert_eq!(den.foxden(&["--json", "w", "flow.yml", "--dry-run"]).exits(0).events("log")[0]["detail"], message);
    }
}

#[test]
fn an_endpoint_is_understood_from_every_source_and_on_loopback_needs_no_trust() {
    let (den, model) = (Den::folder(&[]), Model::steps(vec![]));
    let port = model.url.trim_end_matches("/v1").rsplit(':').next().unwrap();
    for form in ["@", "LocalHost:@/", " HTTP://127.0.0.1:@/V1/Chat/Completions/ "] {
        let typed = form.replace('@', port);
        den.foxden(&["--endpoint", &typed, "run", "Hello"]).exits(0);
        let mut quoted = den.command(&["run", "Hello"]);
        Ran::from(quoted.env("SELFWARE_ENDPOINT", format!("\"{typed}\"")).output().unwrap()).exits(0);
        den.write("foxden.toml", format!("endpoint = '{typed}'"));
        den.foxden(&["run", "Hello"]).exits(0);
        den.write("foxden.toml", "");
        den.configure(&format!("[[backends]]\nendpoint = '{typed}'"));
        den.foxden(&["run", "Hello"]).exits(0);
        den.configure("");
    }
    assert_eq!(model.requests().len(), 12);
}

#[test]
fn a_misspelt_or_misplaced_setting_is_named_with_the_right_one_in_every_table() {
    let den = Den::folder(&[]);
    for (config, code, meant) in [
        ("api_kye = 'x'", 0, "api_key"),
        ("[agnet]", 0, "agent"),
        ("max_iterations = 3", 0, "agent.max_iterations"),
        ("[agent]\nnative_function_calling = true", 0, "native_function_calling"),
        ("[agent]\nStep-Timeout-Secs = 3", 0, "agent.step_timeout_secs"),
        ("[[backends]]\nendpoint = '1'\nmodle = 'a'", 0, "backends.model"),
        ("[[backends]]\nendpont = '1'", 2, "backends.endpoint"),
        ("[[hooks.run]]\nevent = 'Stop'\ncommand = 'a'\ntool = []", 0, "hooks.run.tools"),
        ("[mcp]\nservers = [{name = 'a', comand = 'b'}]", 0, "mcp.servers.command"),
        ("[safety.container]\nruntime = 'podman'\nimage = 'a'\nmemroy = '1g'", 0, "safety.container.memory"),
    ] {
        den.write("foxden.toml", config);
        den.foxden(&["config"]).exits(code).says(&format!("is not a setting; did you mean `{meant}`?"));
    }
    den.write("foxden.toml", "modle = 'a'\n[agent]\nmax_fix = 1");
    let ran = den.foxden(&["config"]).exits(0);
    assert!(!ran.text.contains("foxden trust"), "trust would not mend a typo: {}", ran.text);
}

#[test]
fn a_misspelt_key_in_a_role_a_scenario_or_a_workflow_is_refused_with_the_right_one() {
    let scenario = include_str!("../../scenarios/py_stock.toml").replace("\nnew =", "\nnwe =");
    let step = |step: &str| format!("steps: [{step}]");
    let (role, flow) = (["run", "Go"], ["w", "../home/flow.yml"]);
    for (path, text, command, meant) in [
        ("roles/a.toml", "breif = 'x'".into(), role, "brief"),
        ("roles/coder.toml", "[judges]\nvetoe = true".into(), role, "judges.veto"),
        ("scenarios/a.toml", scenario, ["eval", "--list"], "reference.new"),
        ("flow.yml", format!("outputs: [{{name: a, form: b}}]\n{}", step("")), flow, "from"),
        ("flow.yml", step("{type: lgo}"), flow, "log"),
        ("flow.yml", step("{type: agent, task: x, role: testre}"), flow, "tester"),
        (
            "flow.yml",
            step(&json!({"type": "tool", "tool": "file_read", "args": {"paht": 1}}).to_string()),
            flow,
            "path",
        ),
    ] {
        let den = Den::folder(&[]);
        den.write_home(path, &text);
        den.foxden(&command).exits(2).says(&format!("did you mean `{meant}`?"));
    }
}

#[test]
fn a_task_may_start_with_a_dash_but_a_mistyped_flag_is_no_task() {
    let (den, model) = (Den::folder(&[(".foxden/roles/._coder.toml", "\0\u{5}")]), Model::steps(vec![]));
    den.foxden(&["trust"]).exits(0);
    den.with(&model, &["run", "- what is a?\n- and b?", "-y"]).exits(0);
    den.with(&model, &["-y", "-p", "--flag is what?"]).exits(0);
    assert!(model.told("coder").contains("--flag is what?"));
    den.with(&model, &["multi-chat", "-n2", "--agnets"]).exits(2).says("--agents");
}

#[test]
fn numbers_in_quotes_reach_a_tool_through_tool_call_too() {
    let arguments = serde_json::json!({"name": "bm25_search", "arguments": {"query": "add", "limit": "3"}});
    Den::folder(&[("a.txt", "add")]).expect("run", &[(call("tool_call", arguments), "a.txt:1")]);
}
