//! The desktop tools on a real X server of the test's own, and the tools for pictures.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Den, Model, Ran, call, done, eventually, installed, say};

struct Started(Child);

impl Drop for Started {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        let _ = self.0.wait();
    }
}

#[test]
fn a_window_gets_the_clicks_and_keys_and_is_arranged_and_captured() {
    let Some(_) = ["Xvfb", "xev", "xdotool", "import"].map(installed).into_iter().collect::<Option<Vec<_>>>() else {
        return;
    };
    let mut xvfb = Command::new("Xvfb");
    xvfb.args(["-displayfd", "1", "-noreset", "-screen", "0", "640x480x24"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut server = Started(xvfb.spawn().unwrap());
    let display = format!(":{}", BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap());
    let den = Den::folder(&[]);
    let tool = |name: &str, arguments: Value| -> Ran {
        den.command(&["-y", "tools", name, &arguments.to_string()]).env("DISPLAY", &display).output().unwrap().into()
    };
    let window = |arguments| tool("computer_window", arguments).exits(0);
    window(json!({"action": "list"})).says("No window");
    let empty = tool("computer_screen", json!({})).exits(0).says("(640x480)").stdout;

    let log = std::fs::File::create(den.root.join("events")).unwrap();
    let mut xev = Command::new("xev");
    xev.args(["-name", "Fox -- Pad", "-bw", "0", "-geometry", "200x100+0+0"]).env("DISPLAY", &display);
    let _xev = Started(xev.stdout(log).stderr(Stdio::null()).spawn().unwrap());
    let sees = |words: &str| eventually(words, || den.read("events").contains(words));
    sees("Expose");
    window(json!({"action": "move", "window": "fox", "x": 100, "y": 50}));
    window(json!({"action": "resize", "window": "-- pad", "width": 300, "height": 200}))
        .says("300x200 at 100,50 Fox -- Pad");
    window(json!({"action": "focus", "window": "fox"}));
    sees("FocusIn");

    tool("computer_mouse", json!({"action": "click", "x": 250, "y": 150, "button": "middle"})).says("x:250 y:150");
    sees("button 2");
    tool("computer_mouse", json!({"action": "scroll", "amount": -1})).exits(0);
    sees("button 4");
    tool("computer_mouse", json!({"action": "drag", "to_x": 300, "to_y": 200})).says("x:300 y:200");
    sees("root:(300,200),\n    state 0x100, button 1");
    tool("computer_keyboard", json!({"text": "--help $(x)", "keys": "ctrl+s F5 Enter"})).exits(0);
    sees("Return");
    let events = den.read("events");
    let pressed = events.split("\n\n").filter(|event| event.starts_with("KeyPress"));
    let keysyms = pressed.filter_map(|event| event.split("keysym ").nth(1)?.split([' ', ')']).nth(1));
    let keysyms: Vec<_> = keysyms.filter(|keysym| *keysym != "Shift_L").collect();
    assert_eq!(keysyms.join(" "), "minus minus h e l p space dollar parenleft x parenright Control_L s F5 Return");
    tool("computer_keyboard", json!({"keys": "exec touch"})).exits(2).says("`keys`");

    tool("computer_screen", json!({"path": "now.png"})).exits(0);
    tool("image_compare", json!({"before": empty.split(' ').nth(1), "after": "now.png"})).says("x 100-399, y 50-249");
    tool("computer_screen", json!({"window": "fox"})).says("(300x200)");
    tool("computer_screen", json!({"x": 5, "y": 5, "width": 30, "height": 20})).says("(30x20)");
    window(json!({"action": "close", "window": "fox"})).says("No window");
}

#[test]
fn the_desktop_needs_consent_and_its_programs() {
    let den = Den::folder(&[]);
    for (tool, arguments, package) in [
        ("computer_mouse", r#"{"action": "position"}"#, "install xdotool"),
        ("computer_keyboard", r#"{"text": "a"}"#, "install xdotool"),
        ("computer_screen", "{}", "install ImageMagick"),
        ("computer_window", r#"{"action": "list"}"#, "install xdotool"),
    ] {
        let run =
            |mode| Ran::from(den.command(&["-m", mode, "tools", tool, arguments]).env("PATH", "").output().unwrap());
        run("auto-edit").exits(6);
        run("plan").exits(1).says("plan mode");
        run("yolo").exits(1).says(package);
    }
}

fn png(color: png::ColorType, samples: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, 2, 2);
    encoder.set_color(color);
    encoder.write_header().unwrap().write_image_data(samples).unwrap();
    bytes
}

#[test]
fn images_are_compared_by_their_pixels() {
    let den = Den::folder(&[("text.png", "no picture")]);
    den.write("grey.png", png(png::ColorType::Grayscale, &[9; 4]));
    den.write("same.png", png(png::ColorType::Rgb, &[9; 12]));
    den.write("other.png", png(png::ColorType::Grayscale, &[9, 9, 14, 9]));
    let compare = |after, tolerance| {
        den.tool("image_compare", json!({"before": "grey.png", "after": after, "tolerance": tolerance}))
    };
    compare("same.png", 0).says("identical");
    compare("other.png", 4).says("1 of 4 pixels differ (25.00%), within x 0-0, y 1-1");
    compare("other.png", 5).says("identical");
    compare("text.png", 0).exits(1).says("text.png as a PNG");
    compare("secrets/a.png", 0).exits(1).says("denied");
}

#[test]
fn a_vision_model_is_shown_the_picture_even_when_the_agent_holds_the_only_slot() {
    let (den, picture) = (Den::folder(&[]), png(png::ColorType::Grayscale, &[0; 4]));
    den.write("shot.png", &picture);
    den.configure("slots = 1\n[web]\nvision_model = 'eyes'");
    let model = Model::new(|request| match (&*request.role, request.step) {
        ("coder", 0) => call("visual_verify", json!({"path": "shot.png", "question": "Is it dark?"})),
        ("coder", _) => done(),
        _ => say("All black."),
    });
    den.with(&model, &["-y", "run", "Look"]).exits(0);
    let shown = model.requests().into_iter().find(|request| request.body["model"] == "eyes").unwrap().body.to_string();
    assert!(
        shown.contains("Is it dark?")
            && shown.contains(&format!("image/png;base64,{}", BASE64_STANDARD.encode(picture)))
    );
    assert!(model.told("coder").contains("All black."));
}
