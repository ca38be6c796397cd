use super::*;

#[test]
fn racers_and_successive_samples_ask_differently_and_repeatably() {
    let project = layers("").failing(&[("test_one", "")]);
    let text = |attempt, sample| {
        let ask = project.ask(Turn { attempt, sample, tests: &[] });
        ask.prompt + &ask.prefill
    };
    assert_eq!(text(1, 2), text(1, 2));
    assert_ne!(text(0, 0), text(0, 1));
    assert_ne!(text(0, 0), text(1, 0));
    assert!(text(u32::MAX, u32::MAX).contains("assert inner(1) == 2"));
}

#[test]
fn the_write_form_shows_the_doc_and_hides_the_faulty_body() {
    let project = layers("").failing(&[("test_one", "")]);
    let mut asks = (0..8).map(|sample| project.ask(Turn { sample, ..Turn::default() }));
    let ask = asks.find(|ask| ask.form == Form::Write).unwrap();
    assert!(ask.prompt.contains("Doubles.") && !ask.prompt.contains("x * 7"), "{}", ask.prompt);
    assert_eq!(ask.prefill, "```python\ndef inner(x):\n    \"\"\"Doubles.\"\"\"");
}

#[test]
fn the_blank_form_hides_first_the_boundary_that_a_test_fails_on() {
    let code = "def fee(n):\n    cost = n * 2 + 1\n    if n > 50:\n        return 0\n    return cost\n";
    let files = [("m.py", code), ("test_m.py", "def test_a():\n    assert fee(50) == 0\n")];
    let project = Fixture::new("", &files).failing(&[("test_a", "test_m.py:2: in test_a")]);
    let ask = project.ask(Turn { attempt: 2, ..Turn::default() });
    assert!(ask.prompt.contains("    if n ___:\n        return 0"), "{}", ask.prompt);
    assert!(ask.prefill.ends_with("+ 1\n    if n"), "{}", ask.prefill);
}

#[test]
fn a_task_is_asked_only_about_its_own_tests() {
    let project = layers("").failing(&[("test_one", ""), ("test_three", "")]);
    let tests = ["test_three".to_owned()];
    assert!((0..8).all(|sample| project.ask(Turn { attempt: 0, sample, tests: &tests }).path() == "b.py"));
}

#[test]
fn unittest_assertions_are_shown_as_plain_ones() {
    let test = "self.assertEqual(f([1, 2], ','), (3, 4))\nself.assertFalse(g())\nself.assertTrue(h(), 'why')";
    assert_eq!(
        context::plain(test),
        "assert f([1, 2], ',') == (3, 4)\nassert g() == False\nself.assertTrue(h(), 'why')"
    );
}
