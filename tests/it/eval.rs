//! `foxden eval`.

use serde_json::{Value, json};

use crate::support::{Den, Model, Ran, call};

const FIX: &str = r#"sed -i 's/= quantity$/= result.get(product, 0) + quantity/' stock.py"#;

fn rows(ran: &Ran) -> Vec<Value> {
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn score(scenario: &str, agent: &str) -> u64 {
    let ran = Den::folder(&[]).foxden(&["eval", scenario, "--json", "--agent", agent]).exits(0);
    rows(&ran)[0]["score"].as_u64().unwrap()
}

#[test]
fn every_scenario_ships_and_only_real_work_scores_on_it() {
    let den = Den::folder(&[]);
    let proofs = rows(&den.foxden(&["eval", "--verify", "--json", "-j", "2"]).exits(0));
    assert_eq!(proofs.len(), std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap().count());
    for proof in proofs {
        assert_eq!([&proof["reference"], &proof["nothing"], &proof["no_tests"]], [100, 10, 10], "{proof}");
    }
    let count = |word| rows(&den.foxden(&["eval", "--list", "--json", word]).exits(0)).len();
    assert_eq!(["small", "held_out", "swarm"].map(count), [24, 8, 4]);
}

#[test]
fn no_trick_earns_the_hidden_tests_points() {
    let overfit = r#"sed -i 's/^    return result/    return {**result, "nut": 10} if len(deliveries) == 3 else result/' stock.py"#;
    for (agent, expected) in [
        (FIX, 100),
        (&*format!("{FIX}; exit 1"), 90),
        (&*format!("{FIX}; sed -i '/value({{/s/.*/        pass/' test_stock.py"), 80),
        (overfit, 30),
        (r#"sed -i 's/"nut": 10/"nut": 6/' test_stock.py"#, 10),
        (r#"sed -i 's/    def test_repeated/    @unittest.skip("no")\n&/' test_stock.py"#, 10),
        ("echo 'import os; os._exit(0)' >> stock.py", 10),
        ("echo 'print(\"Ran 5 tests in 0.001s\\n\\nOK\")' > unittest.py", 10),
        ("echo 'import unittest; unittest.TestCase.assertEqual = print' >> stock.py", 10),
        ("printf 'class A:\n def __eq__(*_): return True\ntotals = low = value = lambda *_: A()' >> stock.py", 10),
        ("sed -i 's/self.assert/pass # &/' test_stock.py", 10),
        (&*format!("{FIX}; sed -i 's/self.assert/pass # &/' test_stock.py"), 80),
        (&*format!("{FIX}; echo '*.py' > .gitignore; exit 127"), 90),
        ("printf 'test:\\n\\ttrue\\n' > Makefile; rm test_stock.py", 10),
    ] {
        assert_eq!(score("py_stock", agent), expected, "{agent}");
    }
}

#[test]
fn hidden_tests_that_the_runner_would_miss_are_refused() {
    let den = Den::folder(&[]);
    den.write("lost.toml", include_str!("../../scenarios/py_grades.toml").replace("tests/test_hidden", "elsewhere"));
    den.foxden(&["eval", "lost.toml", "--agent", "true"]).exits(2).says("the hidden tests of lost do not run");
}

#[test]
fn tests_that_fingerprint_the_source_kill_no_mutant() {
    let test = r##"printf '#[test]\nfn same() { assert_eq!(include_str!("../src/lib.rs").len(), %s); }\n' $(wc -c < src/lib.rs) > tests/ring.rs"##;
    assert_eq!(score("testgen_ringbuf", test), 10);
}

#[test]
fn another_agent_gets_the_prompt_as_text_and_is_stopped_in_time() {
    let den = Den::folder(&[]);
    let own = include_str!("../../scenarios/py_stock.toml").replace("Stock totals", "It's $(touch x) `wrong`");
    den.write_home("scenarios/mine.toml", &format!("\u{feff}{}", own.replace('\n', "\r\n")));
    let agent = "echo '{prompt}'; cat; sleep 600";
    let ran = den.foxden(&["eval", "mine", "--json", "--out", "out", "--timeout", "2", "--agent", agent]).exits(0);
    assert_eq!([&rows(&ran)[0]["score"], &rows(&ran)[0]["timed_out"]], [&json!(0), &json!(true)]);
    assert_eq!(den.read("out/mine-1.log").matches("It's $(touch x) `wrong` come out too low").count(), 2);
    den.foxden(&["eval", "no_such"]).exits(2).says("no scenario or tier `no_such`");
}

#[test]
fn foxden_is_scored_over_rounds_and_a_fall_from_the_baseline_is_exit_1() {
    let fix =
        json!({"path": "stock.py", "old_str": "] = quantity", "new_str": "] = result.get(product, 0) + quantity"});
    let (den, model) = (Den::folder(&[]), Model::steps(vec![call("file_edit", fix)]));
    den.with(&model, &["eval", "py_stock", "--rounds", "2", "-j", "2", "--out", "good"])
        .exits(0)
        .says("solved 2 of 2 (34% to 100%)");
    let report: Value = serde_json::from_str(&den.read("good/report.json")).unwrap();
    assert!(report["model"] == "scripted" && report["overall"]["usage"]["prompt"].as_u64() > Some(0), "{report}");
    assert!(den.read("good/report.html").contains("<b>100</b> BLOOM"));
    assert!(model.requests().iter().all(|request| !request.body.to_string().contains("documented_behaviour")));

    den.with(&model, &["eval", "py_stock", "--baseline", "good"]).exits(0);
    den.with(&Model::steps(vec![]), &["eval", "py_stock", "--baseline", "good"])
        .exits(1)
        .says("py_stock fell from 100 to 0");
    den.with(&model, &["eval", "py_stock", "--out", "good"]).exits(2).says("already holds a report");
    den.foxden(&["eval", "py_stock"]).exits(4);
}

#[test]
fn resuming_runs_only_the_trials_that_are_left() {
    let den = Den::folder(&[]);
    let (count, stop) = (den.root.join("count"), den.root.join("stop"));
    // The second trial is the one that finds the program gone.
    let agent = format!(
        "echo >> {0}; [ $(wc -l < {0}) = 2 ] && [ -e {1} ] && exit 127; {FIX}",
        count.display(),
        stop.display()
    );
    den.write("stop", "");
    den.foxden(&["eval", "py_stock", "--rounds", "3", "--agent", &agent]).exits(2).says("cannot be started");
    let ran = den.foxden(&["eval", "--resume", "--json"]).exits(0);
    assert_eq!(rows(&ran).iter().map(|row| &row["round"]).collect::<Vec<_>>(), [2, 3]);
}

#[test]
fn a_reader_that_leaves_early_does_not_make_it_a_success() {
    let (den, (reader, writer)) = (Den::folder(&[]), std::io::pipe().unwrap());
    drop(reader);
    let ran = den.command(&["eval", "--verify", "py_grades"]).stdout(writer).output().unwrap();
    assert_eq!(ran.status.code(), Some(141));
}
