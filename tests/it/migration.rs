//! What people who come from selfware, agentware or selfopt type.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn agentwares_variables_make_a_read_only_loop_with_a_cap_and_timeouts() {
    let slow = call("shell_exec", json!({"command": "sleep 600"}));
    let model = Model::steps(vec![write("a.txt", "x"), slow, write("b.txt", "x"), write("c.txt", "x")]);
    let den = Den::folder(&[]);
    let with = |args: &[&str], cap: &str| {
        let values = [("TOOL_CALL_LOOP", "true"), ("TOOL_TURN_CAP", cap), ("TOOL_TIMEOUT_SEC", "1")];
        let mut command = den.command(args);
        command.envs(values.map(|(name, value)| (format!("AGENTWARE_{name}"), value)));
        Ran::from(command.env("AGENTWARE_NET_TIMEOUT_SEC", "600").output().unwrap())
    };
    with(&["--endpoint", &model.url, "run", "Work"], "3").exits(1).says("step budget of 3");
    let told = model.told("coder");
    assert!(told.contains("plan mode changes nothing") && told.contains("timed out after 1 s"), "{told}");
    assert!(!den.has("a.txt") && model.requests().len() == 3);
    with(&["config"], "3").exits(0).says("step_timeout_secs = 600");
    with(&["config", "-m", "Auto_Edit"], "3").exits(0).says("mode = \"auto-edit\"");
    with(&["config"], "few").exits(2).says("AGENTWARE_TOOL_TURN_CAP must be a number");
}

#[test]
fn agentwares_variable_switches_vi_keys_on() {
    let (den, model) = (Den::folder(&[]), Model::steps(vec![]));
    let mut command = den.command(&["--plan", "--endpoint", &model.url]);
    let pty = Pty::new(command.env("AGENTWARE_VIM_MODE", "1"), 80, 24);
    pty.sees("plan").press("xWhy?").sees("xWhy?").press("\x1b0x\r").sees("Done.");
    assert!(!model.told("coder").contains("xWhy?") && model.told("coder").contains("Why?"));
}

/// A den whose user has no config, and the flags that keep foxden from looking for any server but `discover`.
fn newcomer(discover: Value) -> (Den, [&'static str; 4]) {
    let settings = format!("[engine]\ndiscover = {discover}\nprogram = 'no-such-llama-server'");
    let den = Den::folder(&[("given.toml", &settings)]);
    std::fs::remove_file(den.home.join("config.toml")).unwrap();
    (den, ["--config", "given.toml", "run", "Hello"])
}

#[test]
fn a_first_run_at_a_terminal_asks_once_for_offline_or_hosted() {
    let (den, args) = newcomer(json!([]));
    den.foxden(&args).exits(4);
    assert!(!den.home.join("config.toml").exists());
    let mut pty = Pty::new(&den.command(&args), 100, 24);
    pty.sees("offline").sees("GROQ_API_KEY").press("\r");
    pty.exits(4);
    Pty::new(&den.command(&args), 100, 24).exits(4);

    let (den, args) = newcomer(json!([]));
    let mut pty = Pty::new(den.command(&args).env_remove("GROQ_API_KEY"), 100, 24);
    pty.sees("offline").press("groq\r").sees("Model:").press("big\r").sees("set GROQ_API_KEY");
    pty.exits(2);
    den.foxden(&["config"]).exits(0).says("endpoint = \"groq\"\nmodel = \"big\"");
}

#[test]
fn a_first_run_uses_a_running_server_unasked_or_the_one_that_is_typed() {
    let model = Model::steps(vec![]);
    let (den, args) = newcomer(json!([model.url]));
    Pty::new(&den.command(&args), 100, 24).exits(0);

    let (den, args) = newcomer(json!([]));
    let mut pty = Pty::new(&den.command(&args), 100, 24);
    pty.sees("offline").press("else\r").until("the menu closes", |screen| !screen.contains("arrows move"));
    pty.press(&format!("{}\r", model.url)).sees("Model:").press("\r");
    pty.exits(0);
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn start_is_the_gateway() {
    let (den, model) = (Den::folder(&[]), Model::steps(vec![]));
    assert!(den.start(&model, &["start", "--port", "0"]).event().unwrap()["port"].as_u64() > Some(0));
}

#[test]
fn hooks_switches_every_preset_when_it_names_none() {
    let den = Den::folder(&[("lines", "/hooks off\n")]);
    den.configure("[hooks]\nenabled = true\npresets = ['auto-commit', 'auto-format', 'lint-on-edit']");
    let lines = std::fs::File::open(den.root.join("lines")).unwrap();
    let ran = Ran::from(den.command(&["chat"]).stdin(lines).output().unwrap()).exits(0);
    assert_eq!(ran.stdout.matches(" off").count(), 3, "{}", ran.text);
}
