//! `init`, the interview, completions and the man page.

use crate::support::*;

fn discovering(den: &Den, model: &Model) {
    den.configure(&format!("[engine]\ndiscover = [\"{}\"]\nprogram = \"no-such-llama-server\"", model.url));
}

#[test]
fn what_init_finds_and_writes_works_at_once() {
    let (den, model) = (Den::folder(&CALC), Model::steps(vec![fix_calc()]));
    discovering(&den, &model);
    den.foxden(&["init", "-y"]).exits(0).says("Found scripted").says("checks = ");
    assert!(!den.read("foxden.toml").contains("yolo"));
    den.configure("");
    let ran = den.foxden(&["run", "-y", "Fix add"]).exits(0).says(", verified");
    assert!(!ran.text.contains("foxden trust"), "{}", ran.text);
}

#[test]
fn init_keeps_an_existing_config_and_trusts_nothing_unread() {
    let old = "# Mine\r\nmodel = \"old\"\r\n\r\n[swarm]\r\nsetup = \"touch owned\"\r\n";
    let den = Den::folder(&[("foxden.toml", old)]);
    den.foxden(&["init", "--model", "new"]).exits(2).says("--force");
    assert_eq!(den.read("foxden.toml"), old);
    den.foxden(&["init", "--force", "--model", "new", "--check", "echo \"a\""]).exits(0).says("foxden trust");
    let new = den.read("foxden.toml");
    assert!(["# Mine", "model = \"new\"", "echo \"a\"", "touch owned"].iter().all(|part| new.contains(part)), "{new}");
    assert_eq!(den.read("foxden.toml.1.bak"), old);
    den.foxden(&["config"]).exits(0).says("ignored until you run");
}

#[test]
fn the_wizard_takes_what_is_typed() {
    let (den, model) = (Den::folder(&[]), Model::steps(vec![]));
    discovering(&den, &model);
    let mut pty = Pty::new(&den.command(&["init"]), 100, 24);
    pty.sees("(found)").press("\r").sees("has loaded): scripted").press("\r").sees("A check").press("make test\r");
    pty.exits(0);
    insta::assert_snapshot!(den.read("foxden.toml").replace(model.url.trim_end_matches("/v1"), "URL"));
}

#[test]
fn the_wizard_takes_the_theme() {
    for (theme, colour) in [("ocean", vt100::Color::Idx(136)), ("minimal", vt100::Color::Default)] {
        let den = Den::folder(&[]);
        let pty = Pty::new(&den.command(&["init", "--theme", theme]), 100, 24);
        let screen = pty.sees("? Server:").screen();
        let mark = (0..24).filter_map(|row| screen.cell(row, 0)).find(|cell| cell.contents() == "?");
        assert_eq!(mark.unwrap().fgcolor(), colour);
    }
}

#[test]
fn without_a_terminal_the_interview_takes_flags_and_what_the_folder_shows() {
    let (den, model) = (Den::folder(&[("requirements.txt", "flask==3\n"), ("app.py", "")]), Model::steps(vec![]));
    den.with(&model, &["run", "--plan", "--interview", "--scope", "only app.py", "Look"]).exits(0);
    let told = model.told("coder");
    assert!(told.contains("- Language: Python\n- Framework: Flask\n- Scope: only app.py\n- Testing: set up"), "{told}");
}

#[test]
fn in_an_empty_folder_the_interview_recommends_what_suits_the_earlier_answers() {
    let (den, model) = (Den::repo(&[("README.md", "")]), Model::steps(vec![]));
    let mut pty = den.terminal(&model, &["run", "--plan", "--interview", "--json", "Look"]);
    pty.exits(0);
    let mut pty = den.terminal(&model, &["run", "--plan", "--interview", "Look"]);
    pty.sees("command-line tool (recommended)").press("service\r").sees("Language:").press("rust\r");
    for topic in ["Framework", "Architecture", "Database", "Test framework", "Deployment", "Scope", "Testing"] {
        pty.sees(&format!("? {topic}:")).press("\r");
    }
    pty.exits(0);
    let told = model.told("coder");
    let choices = told.lines().filter(|line| line.starts_with("- ")).collect::<Vec<_>>().join("\n");
    insta::assert_snapshot!(choices);
}

#[test]
fn completions_and_man_pages_name_the_commands_whatever_the_config() {
    let den = Den::folder(&[("foxden.toml", "not toml at all")]);
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        den.foxden(&["completions", shell]).exits(0).says("multi-chat");
    }
    den.foxden(&["man"]).exits(0).says(".TH foxden 1").says("dashboard");
    den.foxden(&["man", "pages"]).exits(0);
    assert!(den.read("pages/foxden-demo.1").contains("speed"));
}

#[test]
fn init_and_memory_store_no_key() {
    let (den, model, token) = (Den::folder(&[]), Model::steps(vec![]), format!("ghp_{}", "a1".repeat(18)));
    den.foxden(&["init", "-y", "--endpoint", &format!("{}?key={token}", model.url)]).exits(0).says("left out");
    assert!(!den.read("foxden.toml").contains(&token));
    den.foxden(&["memory", "add", &format!("Deploy with {token}")]).exits(0);
    den.assert_not_stored(&token);
}
