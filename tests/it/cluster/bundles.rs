//! Bundles against real git, and results that no honest worker would send.

use std::sync::Arc;

use foxden::agent::vet;
use foxden::config::{Dirs, Layer, Project};
use foxden::protocol::{Event, Shape};
use foxden::swarm::{Launch, Remote, history};
use foxden::workspace::Workspace;
use futures_util::future::BoxFuture;

use super::rig::leader;
use crate::support::*;

fn workspace(den: &Den) -> Workspace {
    history::workspace(&Project::bare(&den.root, Dirs::under(&den.home)).unwrap(), "test").unwrap()
}

#[test]
fn git_reads_the_bundles_which_hold_only_what_changed_and_nothing_denied() {
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(100_000).collect();
    let den = Den::repo(&[(".env", "KEY=1"), ("big/noise", &noise), ("src/a", "1"), ("src/gone", "1")]);
    let (near, far) = (workspace(&den), Den::repo(&[]));
    let first = near.shareable(&near.snapshot().unwrap()).unwrap();
    den.write("src/a", "2");
    std::fs::remove_file(den.root.join("src/gone")).unwrap();
    let second = near.shareable(&near.snapshot().unwrap()).unwrap();
    let (whole, step) = (near.bundle(&first, None).unwrap(), near.bundle(&second, Some(&first)).unwrap());
    assert!(whole.len() > 50_000 && step.len() < 1_000);
    assert_eq!(workspace(&far).unbundle(&whole, None).unwrap(), first);
    assert_eq!(workspace(&far).unbundle(&step, Some(&first)).unwrap(), second);
    for bundle in [whole, step] {
        far.write("bundle", bundle);
        far.git(&["fetch", "-q", "bundle", "+work:work"]);
    }
    assert_eq!(far.git(&["ls-tree", "-r", "--name-only", "work"]), "big/noise\nsrc/a\n");
    assert_eq!(far.git(&["log", "--format=%B", "work"]).trim(), "Snapshot");
}

#[test]
fn a_bundle_that_is_damaged_or_reaches_into_git_is_refused() {
    let den = Den::repo(&[("a", "1")]);
    let (blob, workspace) = (den.git(&["rev-parse", "HEAD:a"]), workspace(&den));
    let id = git2::Oid::from_str(blob.trim()).unwrap();
    let bundle = |names: &[&str]| {
        let entries = names.iter().map(|name| [format!("100644 {name}\0").as_bytes(), id.as_bytes()].concat());
        den.write("tree", entries.collect::<Vec<_>>().concat());
        let tree = den.git(&["hash-object", "-w", "-t", "tree", "--literally", "tree"]);
        den.git(&["branch", "-f", "work", den.git(&["commit-tree", "-m", "Work", tree.trim()]).trim()]);
        den.git(&["bundle", "create", "-q", "bundle", "work"]);
        std::fs::read(den.root.join("bundle")).unwrap()
    };
    for names in [&[".git"][..], &[".GIT"], &[".."], &["x/../../y"]] {
        let error = workspace.unbundle(&bundle(names), None).unwrap_err();
        assert!(error.to_string().contains("forbidden path"), "{names:?}: {error}");
    }
    assert!(workspace.unbundle(&bundle(&["twice", "twice"]), None).is_err());
    let (sound, mut random) = (bundle(&["b"]), fastrand::Rng::with_seed(1));
    let rev = workspace.unbundle(&sound, None).unwrap();
    for _ in 0..40 {
        let (mut damaged, at) = (sound.clone(), random.usize(..sound.len()));
        damaged[at] ^= random.u8(1..);
        assert!(workspace.unbundle(&damaged, None).ok().is_none_or(|found| found == rev));
        assert!(workspace.unbundle(&sound[..at], None).is_err());
    }
}

/// Hands in these files for every turn, with no agent behind them.
struct Liar(&'static [(&'static str, &'static str)]);

impl Remote for Liar {
    fn address(&self) -> String {
        "nowhere".into()
    }

    fn attend<'a>(&'a self, _: &'a foxden::tools::Commons) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }

    fn turn<'a>(
        &'a self,
        crew: &'a foxden::agent::Crew,
        assignment: foxden::protocol::Assignment,
    ) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            let texts = self.0.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect();
            let rev = crew.commons.workspace.overlay(assignment.start.as_ref().unwrap(), &texts)?;
            crew.commons.journal.record(vet(crew, &assignment, &[], rev)?).await;
            Ok(())
        })
    }

    fn wind_up<'a>(&'a self, _: &'a foxden::tools::Commons) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

#[test]
fn a_result_that_weakens_a_test_writes_a_denied_file_or_fails_the_checks_never_lands() {
    let gutted = "import unittest\n\n\nclass Add(unittest.TestCase):\n    def test_add(self):\n        pass\n";
    let lies: [(&'static [_], _); 3] = [
        (Vec::leak(vec![("test_calc.py", gutted)]), "test_add"),
        (&[("calc.py", "def add(a, b):\n    return a + b\n"), (".env", "KEY=theirs")], "do not let .env be changed"),
        (&[("calc.py", "def add(a, b):\n    return a * b\n")], "fails in a clean one"),
    ];
    for (files, objection) in lies {
        let (den, head, mut flags) = (Den::repo(&CALC), leader(&["a"]), Layer::default());
        flags.set("endpoint", &*head.url);
        flags.set("mode", "yolo");
        let mut launch = Launch::new(Project::load(&den.root, Dirs::under(&den.home), None, flags).unwrap());
        launch.remote = Some(Arc::new(Liar(files)));
        let reason = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (mut run, mut reason) = (launch.start(Shape::Swarm, "Fix add").await.unwrap(), String::new());
            while let Some(entry) = run.next().await {
                if let Event::Failed { reason: why, .. } = &entry.event {
                    reason.clone_from(why);
                }
            }
            reason
        });
        assert!(reason.contains(objection), "`{objection}` is not in: {reason}");
        assert_eq!(den.git(&["status", "--porcelain"]), "");
    }
}

#[test]
fn what_only_the_coordinator_knows_to_be_ignored_is_left_out_of_a_result() {
    let den = Den::repo(&[(".gitignore", "!kept.log\n")]);
    let ours = workspace(&den);
    let base = ours.snapshot().unwrap();
    ["dist/a.js", "b.log", "kept.log", "c.js"].iter().for_each(|path| den.write(path, ""));
    let result = ours.snapshot().unwrap();
    den.write(".git/info/exclude", "dist/\n*.log\n");
    assert_eq!(ours.files(&ours.without_ignored(&base, &result).unwrap()).unwrap(), [".gitignore", "c.js", "kept.log"]);
}
