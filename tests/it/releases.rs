//! What earlier releases wrote must still open. Each archive in `tests/data/releases` is a project, with the state
//! that a release left there against a scripted model. Never write one again.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{Den, Model, done};

/// The project of the release with this `version`, and its state where foxden looks for it.
fn unpack(version: &str) -> Den {
    let den = Den::folder(&[]);
    let (scratch, archive) = (den.root.parent().unwrap(), format!("tests/data/releases/{version}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["-xzof", &archive, "-C"]).arg(scratch).current_dir(env!("CARGO_MANIFEST_DIR"));
    assert!(tar.status().unwrap().success());
    // Spelt out, since moving a project's state elsewhere would also lose it.
    let name = &foxden::config::digest(den.root.as_os_str().as_encoded_bytes())[..16];
    std::fs::create_dir_all(den.home.join("state/projects")).unwrap();
    std::fs::rename(scratch.join("state"), den.home.join("state/projects").join(name)).unwrap();
    den
}

#[test]
fn the_journal_memory_and_snapshots_of_0_1_0_still_open() {
    let den = unpack("0.1.0");
    den.foxden(&["journal"]).exits(0).says("Fix add").says("Run the workflow hello").says("Write notes");
    den.foxden(&["status"]).exits(0).says("Runs: 3, 1 cut off, 1 unverified, 1 verified");
    den.foxden(&["journal", "dab6a728"]).exits(0).says("approves: It adds.").says("calc.py (+1 -1)");
    den.foxden(&["journal", "e81780fc"]).exits(0).says("hello");
    den.foxden(&["memory"]).exits(0).says("(preference) Spell it colour").says("(fact) add lives in calc.py");

    let model = Model::new(|_| done());
    den.with(&model, &["resume"]).exits(0).says("Run 0f4f4a5c, verified");
    assert_eq!(model.requests()[0].step, 1, "it goes on after the step that was journaled");
    den.foxden(&["undo", "dab6a728"]).exits(0);
    assert!(den.read("calc.py").contains("a - b") && den.has("notes.txt"));
}

#[test]
fn the_journal_chat_memory_and_snapshots_of_0_2_0_still_open() {
    let den = unpack("0.2.0");
    den.foxden(&["status"]).exits(0).says("Runs: 5, 1 cut off, 2 unverified, 2 verified");
    den.foxden(&["journal", "3a26c8dd"]).exits(0).says("approves: It adds.").says("calc.py (+1 -1)");
    den.foxden(&["journal", "53aac774"]).exits(0).says("hello");
    den.foxden(&["memory"]).exits(0).says("(preference) Spell it colour");

    let model = Model::new(|_| done());
    den.with(&model, &["resume"]).exits(0).says("Run 4b7fa508, verified");
    den.with(&model, &["--session", "talk", "run", "And what else?"]).exits(0);
    assert!(model.requests()[1].body.to_string().contains("What is in calc.py?"), "the chat goes on");
    den.foxden(&["undo", "ee25c40e"]).exits(0);
    assert_eq!(den.root.join("mine.txt").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
