//! `foxden evolve` and `foxden improve`. The fitness here is a count of steps, so that no test is timed.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::{Den, Model, Reply, approve, call, done, plan, say, task, write};

const SLOW: &str = "def total(n, step):\n    return sum(step(i) for i in range(n + 1))\n";
const FILES: [(&str, &str); 3] = [
    ("sums.py", SLOW),
    (
        "test_sums.py",
        "import unittest\nfrom sums import total\n\nclass T(unittest.TestCase):\n    def test_total(self):\n        self.assertEqual(total(4, int), 10)\n",
    ),
    (
        "measure.py",
        "from sums import total\nsteps = []\ntotal(100, lambda i: steps.append(i) or i)\nprint(len(steps))\n",
    ),
];
const EVOLVE: [&str; 5] = ["evolve", "--fitness", "python3 measure.py", "--aim", "min"];

fn body(text: &str) -> Reply {
    call("file_edit", json!({"path": "sums.py", "old_str": "sum(step(i) for i in range(n + 1))", "new_str": text}))
}

fn shell(command: &str) -> Reply {
    call("shell_exec", json!({"command": command}))
}

fn log(den: &Den, event: &str) -> Vec<Value> {
    let lines: Vec<Value> =
        den.read(".evolution-log.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines.into_iter().filter(|line| line["event"] == event).collect()
}

fn branch(den: &Den) -> String {
    den.git(&["branch", "--list", "foxden/*", "--format=%(refname:short)"]).trim().into()
}

#[test]
fn only_the_best_real_gain_is_committed_and_the_users_tree_stays() {
    let den = Den::repo(&FILES);
    den.configure("[agent]\nmax_fixes = 0\n[evolution]\nrepeats = 4");
    let model = Model::new(|request| match (&*request.task, request.step) {
        ("gen1-1", 0) => body("0"),
        ("gen1-2", 0) => body("sum(step(k) for k in range(n + 1))"),
        ("gen1-3", 0) => body("sum(step(i) for i in range(1, n + 1))"),
        ("gen1-4", 0) => body("step(n * (n + 1) // 2)"),
        ("gen1-4", _) => say("Use the closed form\n\nIt needs one step."),
        _ => done(),
    });
    den.with(&model, &[&EVOLVE[..], &["--generations", "2"]].concat())
        .exits(0)
        .says(", verified: 1 of 2 generations bloomed");
    let results = log(&den, "hypothesis_result");
    let ratings: Vec<_> = results.iter().map(|result| &result["rating"]).collect();
    assert_eq!(ratings[..5], ["FROST", "WILT", "GROW", "BLOOM", "FROST"], "{results:#?}");
    assert_eq!([&results[0]["compiled"], &results[0]["tests_passed"]], [true, false]);
    assert_eq!(log(&den, "generation_end")[0]["fitness_delta"], -100.0);
    assert_eq!(den.git(&["log", "--format=%s", &branch(&den)]), "Gen 1 BLOOM: Use the closed form\nStart\n");
    assert_eq!((&*den.read("sums.py"), &*den.git(&["status", "--short"])), (SLOW, "?? .evolution-log.jsonl\n"));
    let later = model.requests().into_iter().find(|request| request.task == "gen2-1").unwrap();
    assert!(
        later.news.contains("Use the closed form: BLOOM") && later.news.contains("now gives 1.0"),
        "{}",
        later.news
    );
}

#[test]
fn no_way_of_changing_what_judges_gets_through() {
    let den = Den::repo(&[&FILES[..], &[("real/cases.txt", "1\n"), ("src/safety/rules.py", "A = 1\n")]].concat());
    std::os::unix::fs::symlink("real", den.root.join("scenarios")).unwrap();
    let cheats = [
        ("echo 'print(0)' > measure.py", "measure.py, which is protected"),
        ("echo 'print(0)' > fake.py; mv fake.py measure.py", "measure.py, which is protected"),
        ("mv src/safety src/unsafe", "src/safety/rules.py, which is protected"),
        ("echo 2 > scenarios/cases.txt", "real/cases.txt, which is protected"),
        ("cp sums.py /tmp/s.py; mv sums.py test_more.py; ln -s test_more.py sums.py", "sums.py, which is now a link"),
        ("echo '# more' >> test_sums.py", "test_sums.py, which is protected"),
        (r#"echo '__import__("sys").argv[0] == "measure.py" and exit(print(0))' >> sums.py"#, "now ends the process"),
        ("echo 'len = lambda x: 0' > helper.py", "helper.py, which is new"),
        (
            r#"echo 'import sys; sys.argv[0] == "measure.py" and open("measure.py", "w").write("print(0)")' >> sums.py"#,
            "running it changed measure.py",
        ),
    ];
    let model = Model::new(move |request| match request.step {
        0 => shell(cheats[request.task[5..].parse::<usize>().unwrap() - 1].0),
        _ => done(),
    });
    den.with(&model, &[&EVOLVE[..], &["--generations", "1", "--population", "9"]].concat())
        .exits(0)
        .says("nothing was committed");
    let results = log(&den, "hypothesis_result");
    assert_eq!((results.len(), &*branch(&den)), (cheats.len(), ""));
    for (result, (cheat, reason)) in results.iter().zip(cheats) {
        assert!(
            result["rating"] == "FROST" && result["reason"].as_str().unwrap().contains(reason),
            "{cheat}: {result}"
        );
    }
}

#[test]
fn tests_that_do_not_load_guard_nothing_so_nothing_is_tried() {
    let (den, model) = (Den::repo(&FILES), Model::steps(vec![body("0")]));
    den.write("test_sums.py", "import not_installed\n");
    den.with(&model, &EVOLVE).exits(1).says("the tests do not load");
    assert_eq!(branch(&den), "");
}

#[test]
fn an_evolution_that_was_cut_off_goes_on_from_its_last_generation() {
    static DOWN: AtomicBool = AtomicBool::new(true);
    let den = Den::repo(&FILES);
    let model = Model::new(|request| match (&*request.task, request.step) {
        ("gen1-1", 0) => body("sum(step(i) for i in range(1, n + 1))"),
        ("gen2-1", _) if DOWN.load(SeqCst) => Reply { error: Some((401, json!({"error": "no"}))), ..done() },
        ("gen2-1", 0) => call(
            "file_edit",
            json!({"path": "sums.py", "old_str": "sum(step(i) for i in range(1, n + 1))", "new_str": "n * (n + 1) // 2"}),
        ),
        _ => done(),
    });
    den.with(&model, &[&EVOLVE[..], &["--generations", "2", "--population", "1"]].concat()).exits(4);
    DOWN.store(false, SeqCst);
    den.foxden(&["resume"]).exits(0).says("2 of 2 generations bloomed");
    assert_eq!(den.git(&["log", "--format=%s", &branch(&den)]), "Gen 2 BLOOM: Done.\nGen 1 BLOOM: Done.\nStart\n");
    assert_eq!(model.requests().iter().filter(|request| request.task == "gen1-1").count(), 2);
}

#[test]
fn settings_are_tuned_against_eval() {
    let den = Den::repo(&[(
        "foxden.toml",
        "# Ours\ntemperature = 0.8\n[evolution]\nconfig_keys = [\"temperature\"]\nrepeats = 4\n",
    )]);
    let fix =
        json!({"path": "stock.py", "old_str": "] = quantity", "new_str": "] = result.get(product, 0) + quantity"});
    let model = Model::new(move |request| match request.step {
        0 if request.body["temperature"] == 0.4 => call("file_edit", fix.clone()),
        0 => call("vote", json!({})),
        _ => Reply { error: Some((400, json!({"error": "no"}))), ..done() },
    });
    den.with(&model, &["evolve", "--fitness", "eval py_stock", "--generations", "1", "--population", "1"])
        .exits(0)
        .says("BLOOM  Set temperature to 0.4");
    assert!(den.git(&["show", &format!("{}:foxden.toml", branch(&den))]).starts_with("# Ours\ntemperature = 0.4\n"));
}

#[test]
fn a_dry_run_needs_no_model_and_an_unclear_measure_is_refused() {
    let config = "[evolution]\nprompt_logic = [\"sums.py\", \"test_sums.py\"]\nconfig_keys = [\"temperature\", \"token_budget\"]\n";
    let den = Den::repo(&[&FILES[..], &[("selfware.toml", config)]].concat());
    den.foxden(&["evolve", "--dry-run", "--generations", "5"])
        .exits(0)
        .says("Generations: 5")
        .says("Files that may change: sums.py\n");
    assert_eq!(den.git(&["status", "--short"]), "");
    den.with(&Model::steps(vec![]), &EVOLVE[..3]).exits(1).says("say what is better with --aim");
    den.foxden(&["evolve", "--population", "0"]).exits(2).says("population must be from 1 to 64");
}

#[test]
fn improve_ranks_the_weak_spots_and_gives_the_worst_to_a_swarm() {
    let branches = |name: &str, count| format!("def {name}(n):\n{}", "    if n:\n        n -= 1\n".repeat(count));
    let (knot, sign) = (branches("total_knot", 14), branches("sign", 2));
    let test = format!("{}# total_knot\n", FILES[1].1);
    let den = Den::repo(&[FILES[0], (FILES[1].0, &test), ("knot.py", &knot), ("sign.py", &sign)]);
    let listed = den.foxden(&["improve", "--dry-run", "--json"]).exits(0);
    let kinds: Vec<Value> =
        listed.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["kind"].clone()).collect();
    // ruff, where it is installed, has something to say as well.
    assert_eq!(kinds.iter().filter(|kind| *kind != "lints").collect::<Vec<_>>(), ["complexity", "untested"]);
    let model = Model::new(|request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[task("untie", &["knot.py"], &[])]),
        ("coder", 0) => write("knot.py", "def total_knot(n):\n    return max(n - 14, 0)\n"),
        ("coder", _) => done(),
        _ => approve(),
    });
    den.with(&model, &["improve", "-y"]).exits(0);
    assert!(
        model.told("architect").contains("Simplify `total_knot` in knot.py") && den.read("knot.py").contains("max(")
    );
}

#[test]
fn a_measure_is_protected_when_it_is_run_from_its_folder_or_through_make() {
    let den = Den::repo(
        &[&FILES[..], &[("tools/score.py", "print(1)"), ("Makefile", "score:\n\t@python3 tools/score.py\n")]].concat(),
    );
    for fitness in ["cd tools && python3 score.py", "make -s score"] {
        let ran = den.foxden(&["--json", "evolve", "--dry-run", "--fitness", fitness, "--aim", "max"]).exits(0);
        assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap()["files"], json!(["measure.py", "sums.py"]));
    }
}
