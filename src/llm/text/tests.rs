use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::dialects::CLOSERS;
use super::*;
use crate::llm::tests::{request, tool};

fn cases() -> impl Iterator<Item = Value> {
    include_str!("../../../tests/data/tool-calls.jsonl").lines().map(|line| serde_json::from_str(line).unwrap())
}

/// What the pieces come to, and the prose that was shown on the way.
fn scan<'a>(request: &Request, pieces: impl IntoIterator<Item = &'a str>) -> (Said, String) {
    let (mut scanner, mut deltas) = (Scanner::new(request), Vec::new());
    pieces.into_iter().for_each(|piece| scanner.push(piece, &mut deltas));
    let said = scanner.finish(&mut deltas);
    (said, deltas.iter().filter_map(|delta| if let Delta::Text(text) = delta { Some(&**text) } else { None }).collect())
}

fn read(text: &str) -> Said {
    scan(&request(), [text]).0
}

fn calls(said: &Said) -> Value {
    said.calls.iter().flatten().map(|call| json!({ "name": call.name, "arguments": call.arguments })).collect()
}

fn broken(said: &Said) -> Option<&str> {
    said.calls.iter().find_map(|outcome| outcome.as_ref().err()).map(String::as_str)
}

fn qwen(content: &str) -> String {
    let arguments = format!("<parameter=path>\na\n</parameter>\n<parameter=content>\n{content}\n</parameter>");
    format!("<tool_call>\n<function=file_write>\n{arguments}\n</function>\n</tool_call>")
}

#[test]
fn every_case_yields_its_calls_wherever_it_is_split() {
    let request = request();
    for case in cases() {
        let (name, text) = (case["name"].as_str().unwrap(), case["text"].as_str().unwrap());
        let whole = scan(&request, [text]);
        assert_eq!(calls(&whole.0), case["calls"], "{name}");
        // A split inside a character is undone earlier, where bytes become lines.
        for (at, _) in text.char_indices() {
            assert_eq!(scan(&request, [&text[..at], &text[at..]]), whole, "{name} at {at}");
        }
        assert_eq!(scan(&request, text.split_inclusive(|_| true)), whole, "{name}");
        if name.contains("_cut_") {
            assert_eq!(broken(&whole.0), Some(CUT_OFF), "{name}");
        } else if !name.starts_with("neg_") {
            assert_eq!(broken(&whole.0), None, "{name}");
            let shown = format!("{}{}", whole.0.text, whole.1);
            assert!(name.contains("example") || !shown.contains(['<', '{', '[', '`']), "{name}: {shown}");
        }
    }
}

#[test]
fn a_call_cut_anywhere_never_runs_with_other_arguments() {
    for case in cases().filter(|case| !case["name"].as_str().unwrap().starts_with("neg_")) {
        let (text, whole) = (case["text"].as_str().unwrap(), case["calls"].as_array().unwrap());
        for (at, _) in text.char_indices() {
            let made = calls(&read(&text[..at]));
            assert!(made.as_array().unwrap().iter().all(|call| whole.contains(call)), "{}", &text[..at]);
        }
    }
}

#[test]
fn markup_that_is_only_mentioned_stays_text() {
    let fenced = format!("Like so:\n~~~\n{}\n~~~\nDone.", qwen("b"));
    for text in [
        "Some models wrap calls in <tool_call> and </tool_call> tags.",
        "It writes <tool_call></tool_call>, or <function=name>. The tag is <tool_call>.",
        "Split on \"</think>\" or on </think> alone.",
        "{\"name\": \"demo-app\", \"version\": \"1.0.0\"}",
        &fenced,
    ] {
        assert_eq!(read(text), Said { text: text.into(), ..Said::default() });
    }
}

#[test]
fn a_plain_call_that_cannot_run_is_asked_for_again() {
    let call = r#"{"name": "file_write", "arguments": {"path": "a", "content": "b"}}"#;
    for text in [format!("```json\n{call}\n```\nThat should do it."), call.replace("content", "body")] {
        let said = read(&text);
        assert!(broken(&said).unwrap().contains("make a real call"));
        assert_eq!((calls(&said), said.text), (json!([]), text));
    }
}

#[test]
fn an_unknown_tool_is_answered_with_the_known_ones_and_a_hidden_one_runs() {
    let text = r#"<tool_call>{"name": "git_log", "arguments": {}}</tool_call>"#;
    assert_eq!(broken(&read(text)), Some("There is no tool `git_log`. The tools are: file_write."));
    let request =
        Request { hidden_tools: crate::llm::HiddenTools::new(|| vec![tool("git_log", json!({}))]), ..request() };
    assert_eq!(calls(&scan(&request, [text]).0), json!([{ "name": "git_log", "arguments": {} }]));
}

#[test]
fn a_call_quoted_in_a_file_is_content() {
    let content = format!("The format:\n{}\nand so on", qwen("inner"));
    assert_eq!(
        calls(&read(&qwen(&content))),
        json!([{ "name": "file_write", "arguments": { "path": "a", "content": content } }])
    );
}

#[test]
fn arguments_take_the_types_of_their_schema() {
    let parameters = json!({
        "properties": {
            "text": { "type": "string" },
            "count": { "type": ["integer", "null"] },
            "force": { "anyOf": [{ "type": "boolean" }, { "type": "null" }] },
            "tasks": { "type": "array", "items": { "$ref": "#/$defs/Task" } },
        },
        "$defs": { "Task": { "type": "object", "properties": { "id": { "type": "string" } } } },
    });
    let request = Request { tools: [tool("t", parameters)].into(), ..Request::default() };
    let written = r#"{"text": {"port":  1.50}, "count": "3.0", "force": "True", "tasks": "[{\"id\": 7}]"}"#;
    let expected = json!({ "text": "{\"port\":  1.50}", "count": 3, "force": true, "tasks": [{ "id": "7" }] });
    assert_eq!(json!(native_call("t", written, true, &request).unwrap().arguments), expected);
    assert!(native_call("t", written, false, &request).unwrap_err().contains("`text` must be a string"));
}

#[test]
fn a_backslash_is_kept_only_where_its_meaning_is_certain() {
    let content = |written: &str| {
        native_call("file_write", &format!(r#"{{"content": "{written}"}}"#), true, &request())
            .ok()
            .map(|call| call.arguments["content"].clone())
    };
    assert_eq!(content(r"\d+\.rs"), Some(json!(r"\d+\.rs")));
    assert_eq!(content(r"\ud83e\udd80"), Some(json!("🦀")));
    assert_eq!([content(r"C:\new\dir"), content(r"\x41"), content(r"\ud83e")], [None, None, None]);
}

#[test]
fn prose_streams_before_the_reply_ends_and_reasoning_is_kept_apart() {
    let request = request();
    let (mut scanner, mut deltas) = (Scanner::new(&request), Vec::new());
    let answer = "The answer is long enough to be sure that no marker is still on its way.";
    scanner.push(&format!("<think>Hm.</think>\n{answer}"), &mut deltas);
    assert_eq!(deltas, [Delta::Reasoning("Hm.".into()), Delta::Text(answer.into())]);
}

#[test]
fn floods_of_markers_and_brackets_end_without_a_call() {
    for unit in [
        "x<tool_call>",
        "x<tool_call> a ",
        "{\"name\":\n",
        "[file_write(\n",
        "{\"name\": 1}\n",
        "x<function=f><parameter=a>",
        "`",
    ] {
        assert_eq!(calls(&read(&unit.repeat(10_000))), json!([]), "{unit}");
    }
}

fn soup() -> impl Strategy<Value = String> {
    let pieces = [
        "\n",
        " ",
        "```",
        "`",
        "> ",
        "{",
        "}",
        "[",
        "]",
        "\"",
        "\\",
        "é",
        "<think>",
        "</think>",
        "file_write",
        "<function=file_write>",
        "<parameter=path>",
        "</parameter>",
        r#"{"name": "file_write", "arguments": {"path": "a", "content": "b"}}"#,
    ];
    let piece = prop_oneof![4 => select(pieces.to_vec()), 1 => select(OPENERS), 1 => select(CLOSERS)];
    prop::collection::vec(piece, 0..30).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_depends_on_how_it_is_split(text in soup()) {
        prop_assert_eq!(scan(&request(), text.split_inclusive(|_| true)), scan(&request(), [&*text]));
    }

    #[test]
    fn any_string_survives_a_json_call(content in prop_oneof![soup(), any::<String>()]) {
        let call = json!({ "name": "file_write", "arguments": { "path": "a", "content": content } });
        prop_assert_eq!(calls(&read(&format!("<tool_call>{call}</tool_call>"))), json!([call]));
    }

    #[test]
    fn any_string_without_the_tags_survives_a_tagged_call(content in "[ -~\t\r\né]{0,60}") {
        prop_assert_eq!(&calls(&read(&qwen(&content)))[0]["arguments"]["content"], &json!(content));
    }
}

#[test]
fn a_value_that_mentions_the_end_of_a_call_is_whole() {
    let glm = |content| {
        format!("<tool_call>file_write<arg_key>content</arg_key><arg_value>{content}</arg_value></tool_call>")
    };
    for content in [
        "END = \"</parameter></function>\"\nprint(END)",
        "It ends with </parameter> </tool_call> or </arg_value></tool_call>\nlike that",
        "a </parameter><parameter=other> b",
        "ends = ['</arg_value></tool_call>']",
    ] {
        for text in [qwen(content), glm(content)] {
            let said = read(&format!("{text} That was one.\n{text}"));
            assert_eq!(calls(&said)[0]["arguments"]["content"], content, "{text}");
            assert_eq!(calls(&said)[0], calls(&said)[1]);
        }
    }
    for stray in
        ["</parameter>", "</parameter>\n</function>", "<tool_response>a </parameter></function></tool_response>"]
    {
        assert_eq!(calls(&read(&format!("{}\n{stray}", qwen("b")))), calls(&read(&qwen("b"))), "{stray}");
    }
    let cut = qwen("END = \"</parameter></function>\"\nprint(END)");
    assert_eq!(broken(&read(&cut[..cut.find("print").unwrap()])), Some(CUT_OFF));
}
