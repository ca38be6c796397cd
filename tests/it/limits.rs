//! Input past a limit is refused by name, within a cap on memory.

use std::os::unix::process::CommandExt;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::{Value, json};

use crate::support::*;

fn capped(den: &Den, args: &[&str]) -> Ran {
    let (mut command, cap) = (den.command(args), Rlimit { current: Some(512 << 20), maximum: Some(512 << 20) });
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Data, cap)?)) };
    command.output().unwrap().into()
}

fn many(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

#[test]
fn a_workflow_cannot_multiply_its_text() {
    let (long, keys) = ("x".repeat(300_000), many(2_000, |n| format!("key{n}: 1,")));
    let den = Den::folder(&[("big.yml", &format!("description: {long}\nsteps: [{{type: log, message: x}}]"))]);
    let doubling = "{type: until, until: 'false', max_iterations: 9, do: [{type: set_var, var: v, value: '@'}]}";
    for (flow, code, words) in [
        (format!("tags: &a {long}\nsteps: [{{type: set_var, value: [{}]}}]", "*a,".repeat(9_000)), 2, "over 4 MiB"),
        (format!("name: &a {{{keys}}}\ntags: [{}]", "{<<: *a},".repeat(20_000)), 2, "over 4 MiB"),
        (format!("steps: [{}]", "{type: sub_workflow, workflow: big},".repeat(900)), 2, "over 4 MiB"),
        (format!("steps: {}{}", "[".repeat(40), "]".repeat(40)), 2, "over 32 deep"),
        (format!("inputs: {{v: x}}\nsteps: [{}]", doubling.replace('@', &"${v}".repeat(300))), 1, "over 16 MiB"),
    ] {
        den.write("flow.yml", flow);
        capped(&den, &["workflow", "flow.yml"]).exits(code).says(words);
    }
}

#[test]
fn a_step_waits_only_for_the_nearest_that_share_its_variables() {
    let steps = "inputs: {v: 0}\nsteps:
- {id: a, type: set_var, var: v, value: 1}
- {id: b, type: set_var, var: v, value: 2}
- {id: c, type: log, message: '${v}'}
- {id: d, type: log, message: '${v}'}
- {id: e, type: set_var, var: v, value: 3}
- {id: f, type: guardrail, condition: 'true'}
- {id: g, type: log, message: x}
- {id: h, type: log, message: x}";
    let ran = Den::folder(&[("flow.yml", steps)]).foxden(&["--json", "w", "flow.yml", "--dry-run"]).exits(0);
    let after = ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["after"].take());
    let wanted = json!([[], ["a"], ["b"], ["b"], ["b", "c", "d"], ["a", "b", "c", "d", "e"], ["f"], ["f"]]);
    assert_eq!(Value::from_iter(after), wanted);
}

#[test]
fn settings_pictures_and_reports_have_limits() {
    let den = Den::folder(&[]);
    for (name, mib) in [("big.png", 21), ("fair.png", 19), ("report.json", 2048)] {
        std::fs::File::create(den.root.join(name)).unwrap().set_len(mib << 20).unwrap();
    }
    std::os::unix::fs::symlink("/dev/zero", den.root.join("endless.png")).unwrap();
    capped(&den, &["run", "Go", "--image", "big.png"]).exits(2).says("20 MiB");
    capped(&den, &["run", "Go", "--image", "endless.png"]).exits(2).says("plain file");
    capped(&den, &[&["run", "Go"], &["--image=fair.png"; 30][..]].concat()).exits(2).says("64 in all");
    capped(&den, &["eval", "py_words", "--baseline", "report.json"]).exits(2).says("64 MiB");
    den.configure(&"[[backends]]\nendpoint = '1'\n".repeat(257));
    capped(&den, &["config"]).exits(2).says("backends must be from 0 to 256");
    den.configure(&format!("model = '{}", "x".repeat(500_000)));
    assert!(capped(&den, &["config"]).exits(2).says("line 1").text.len() < 10_000);
}

#[test]
fn a_deep_path_and_an_endless_pipeline_are_refused_instead_of_crashing() {
    let (den, deep) = (Den::folder(&[]), "d/".repeat(1_500));
    let pipeline = call("shell_exec", json!({"command": "a | b |\n".repeat(10_000)}));
    den.expect("run", &[(write(&format!("{deep}f"), ""), "at most 200 parts"), (pipeline, "too involved")]);
    den.write(&format!("{}f", &deep[..600]), "");
    den.tool("file_write", json!({"path": "a", "content": "a"})).says("nested over 200 deep");
}

#[test]
fn the_gateway_counts_a_requests_values_but_not_the_commas_in_its_text() {
    let (den, model) = (Den::folder(&[]), Model::with(1 << 20, Default::default(), |_| done()));
    let served = den.serve(&model.entry(""), &[]);
    let mut request = json!({"messages": [{"role": "user", "content": format!("\\\"{}", ",".repeat(600_000))}]});
    served.post("/v1/chat/completions", &request).json(200);
    request["extra"] = vec![0; 600_000].into();
    assert!(served.post("/v1/chat/completions", &request).json(413).to_string().contains("500000 JSON values"));
}
