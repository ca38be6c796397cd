//! A scratch project, a scripted model, and the program between them.

pub mod crowd;
mod den;
mod gateway;
mod hands;
mod live;
mod model;
mod pty;
pub mod runpod;
mod site;

pub use den::{Den, Ran};
pub use gateway::{Heard, Served};
pub use hands::Hands;
pub use live::{Live, Nap};
pub use model::{Model, Reply, Request, approve, call, done, plan, say, task, write};
pub use pty::Pty;
pub use site::Site;

/// A Python project whose one test fails, since `add` subtracts.
pub const CALC: [(&str, &str); 2] = [
    ("calc.py", "def add(a, b):\n    return a - b\n"),
    (
        "test_calc.py",
        "import unittest\n\nfrom calc import add\n\n\nclass Add(unittest.TestCase):\n    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n",
    ),
];

/// The call that repairs [`CALC`].
pub fn fix_calc() -> Reply {
    call("file_edit", serde_json::json!({"path": "calc.py", "old_str": "a - b", "new_str": "a + b"}))
}

/// Waits for something that another process is about to do.
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
    while !happened() {
        assert!(std::time::Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

/// Gives `has` back. If it is false, a test that needs `what` fails in CI, and elsewhere says that it skipped.
pub fn available(has: bool, what: &str) -> bool {
    if !has {
        assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "this test needs {what}");
        // Written past the test harness, which hides what a passing test prints.
        std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED: a test needs {what}\n").as_bytes())
            .unwrap();
    }
    has
}

/// Where `program` is, if it is [`available`].
pub fn installed(program: &str) -> Option<std::path::PathBuf> {
    let found = which::which(program).ok();
    available(found.is_some(), &format!("{program} on PATH"));
    found
}
