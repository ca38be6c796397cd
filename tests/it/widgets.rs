//! The pieces that terminal views are made of, without a terminal.

use std::sync::Arc;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use foxden::config::Palette;
use foxden::protocol::{Answer, Asking, Delta, Event, Question, Reply};
use foxden::ui::chat::{News, Transcript};
use foxden::ui::{Editor, Input, Prompt, Theme, Tone, diff};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ratatui::style::{Color, Modifier};
use ratatui::text::Line;

const MARKDOWN: &str = "## Plan\n\nCall `__init__` with **care**, as 2*3*4 and a[0](x) show; see [the docs](https://example.com).\n\n\
    1. A first item that is long enough to fold onto a second row\n   - 日本語 nested\n\n> A quote\n\n\
    ```python\ndef f():\n\treturn \"**x**\"  # why\n```\n\n| Name | Use |\n|---|---|\n| `a|b` | A cell that is too long for its column here |\n| 狐 | fox |\n\n---\nThe end";
const DIFF: &str = "--- a/q.sql\n+++ b/q.sql\n@@ -1,3 +1,3 @@\n select 1;\n--- old note\n+-- new note\n 日本語\n@@ -9 +9,2 @@\n-x\n+y\n+\x1b[2J\n";

fn text(rows: &[Line]) -> String {
    rows.iter().map(|row| format!("{}\n", row.to_string().trim_end())).collect()
}

fn event(event: Event) -> News {
    News::Event(Arc::new(event.into()))
}

fn transcript(width: usize, deltas: impl IntoIterator<Item = Delta>) -> Transcript {
    let mut transcript = Transcript::default();
    transcript.width = width;
    deltas.into_iter().for_each(|delta| transcript.add(&event(Event::Streamed { agent: "a".into(), delta })));
    transcript
}

fn reply(width: usize, pieces: impl IntoIterator<Item = String>) -> Vec<Line<'static>> {
    let mut transcript = transcript(width, pieces.into_iter().map(Delta::Text));
    transcript.add(&event(Event::Replied { agent: "a".into(), reply: Reply::default() }));
    transcript.finished()
}

/// `^x` is Ctrl-x, `~x` is Alt-x, `⎋` is Esc and `⏎` is Enter.
fn keys(typed: &str) -> Vec<Input> {
    let mut modifiers = KeyModifiers::NONE;
    let key = |key| {
        let code = match key {
            '^' | '~' => {
                modifiers = if key == '^' { KeyModifiers::CONTROL } else { KeyModifiers::ALT };
                return None;
            }
            '⎋' => KeyCode::Esc,
            '⏎' => KeyCode::Enter,
            key => KeyCode::Char(key),
        };
        Some(Input::Key(KeyEvent::new(code, std::mem::replace(&mut modifiers, KeyModifiers::NONE))))
    };
    typed.chars().filter_map(key).collect()
}

#[test]
fn markdown_is_laid_out() {
    insta::assert_snapshot!("markdown", text(&reply(44, [MARKDOWN.into()])));
}

#[test]
fn a_frame_lays_out_only_the_end_of_a_long_line_table_or_paste() {
    for source in ["word ".repeat(40_000) + "last", format!("|a|b|\n|-|-|\n{}|last|row|", "|c|d|\n".repeat(2_000))] {
        let live = transcript(80, [Delta::Text(source.clone())]).unfinished();
        assert!(live.len() < 500 && text(&live).contains("last"), "{}", live.len());
        assert!(reply(80, [source]).len() > 2_000);
    }
    let mut editor = Editor::default();
    editor.input(&Input::Paste("狐 word\n".repeat(100_000) + "last"));
    let live = editor.view("> ".into(), 80);
    assert!(live.rows.len() < 4_000 && text(&live.within(1).rows) == "  last\n");
}

#[test]
fn a_slow_prefill_shows_its_progress() {
    let activity = transcript(80, [Delta::Prefill { done: 512, total: 2048 }]).activity();
    assert_eq!(Line::from(activity).to_string(), "Reading the prompt ━━━───────── 25% (512 of 2048 tokens)");
}

#[test]
fn a_diff_has_one_column_or_two_and_marks_the_changed_words() {
    let [unified, split] = [false, true].map(|split| diff::rows(DIFF, Theme::default(), 44, split));
    insta::assert_snapshot!("diff", text(&unified) + "\n" + &text(&split));
    let marked = unified.iter().flatten().filter(|span| span.style.add_modifier.contains(Modifier::REVERSED));
    assert_eq!(marked.map(|span| &*span.content).collect::<Vec<_>>(), ["old", "new"]);
}

#[test]
fn every_colour_has_a_contrast_of_three_on_black_and_on_white() {
    let tones = [Tone::Accent, Tone::Code, Tone::Muted, Tone::Good, Tone::Wary, Tone::Bad];
    for palette in [Palette::Amber, Palette::Ocean, Palette::Minimal, Palette::HighContrast] {
        for colour in tones.into_iter().filter_map(|tone| Theme { palette, colour: true, ascii: false }.style(tone).fg)
        {
            let channels = match colour {
                Color::Indexed(grey @ 232..) => [8 + (grey - 232) * 10; 3],
                Color::Indexed(hue @ 16..) => {
                    [36, 6, 1].map(|step| [0, 95, 135, 175, 215, 255][usize::from((hue - 16) / step % 6)])
                }
                _ => panic!("{colour} depends on the terminal"),
            };
            let [red, green, blue] = channels.map(|level| ((f64::from(level) / 255.0 + 0.055) / 1.055).powf(2.4));
            let light = 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
            assert!(light / 0.05 >= 3.0 && 1.05 / light >= 3.0, "{palette:?} {colour}");
        }
    }
}

#[test]
fn emacs_and_vi_keys_edit_the_line() {
    for (vi, typed, line) in [
        (false, "b c^aa ^e d", "a b c d"),
        (false, "one two^w^a^y ", "two one "),
        (false, "one two~b^k^a~f^d!", "one!"),
        (false, "e\u{301}狐^h^hx^u^7", "x"),
        (false, "a\\⏎b~⏎c^p^p!", "a!\nb\nc"),
        (true, "one two three⎋0wdwA!", "one three!"),
        (true, "one two⎋bcwsix⎋02xu", "ne six"),
        (true, "one two⎋0rOeD", "On"),
        (true, "one~0ciwtwo⎋ddip", "p"),
    ] {
        let mut editor = Editor::default();
        editor.vi = vi;
        assert_eq!(keys(&format!("{typed}⏎")).iter().find_map(|key| editor.input(key)).unwrap(), line, "{typed}");
    }
}

#[test]
fn a_prompt_offers_only_what_its_question_allows() {
    let prompt =
        |asking| Prompt::new(Question { agent: "a".into(), action: "go".into(), detail: String::new(), asking });
    let (plain, ruled) = (Asking::Consent { rule: None }, Asking::Consent { rule: Some("go".into()) });
    for (asking, typed, line, answer) in [
        (&plain, "ay", "Yes", Answer::Yes),
        (&plain, "na⏎", "a", Answer::No("a".into())),
        (&ruled, "a", "always", Answer::Always),
        (&ruled, "3⏎", "n", Answer::No(String::new())),
        (&Asking::Words, "yes⏎", "yes", Answer::Words("yes".into())),
    ] {
        let mut prompt = prompt(asking.clone());
        assert_eq!(prompt.line(line), answer);
        assert_eq!(keys(typed).iter().find_map(|key| prompt.input(key)), Some(answer));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_reply_looks_the_same_however_it_is_cut_and_fits_the_screen(
        source in "(\\PC|[a-z `*|#>\n\t\x1b-]|```|\n\\|-\\|\n|狐){0,80}", width in 24..60_usize,
    ) {
        let whole = reply(width, [source.clone()]);
        prop_assert_eq!(&reply(width, source.chars().map(String::from)), &whole);
        prop_assert!(whole.iter().all(|row| row.width() <= width && !row.to_string().contains(char::is_control)));
    }

    #[test]
    fn no_keys_lose_the_cursor(typed in "[a-z0-9$ABDEIPSX ^~⎋狐\u{301}]{0,60}", vi: bool, width in 0..12_usize) {
        let mut editor = Editor::default();
        editor.vi = vi;
        for key in keys(&typed) {
            editor.input(&key);
            let live = editor.view("> ".into(), width);
            prop_assert!(live.cursor.is_some_and(|(_, row)| row < live.rows.len()));
        }
    }

    #[test]
    fn a_diff_hides_no_changed_line(old in "([-+@ a-c\\\\]{0,5}\n){0,8}", new in "([-+@ a-c\\\\]{0,5}\n){0,8}") {
        let changes = similar::TextDiff::from_lines(&old, &new);
        let rows = text(&diff::rows(&changes.unified_diff().to_string(), Theme::default(), 80, false));
        for change in changes.iter_all_changes().filter(|change| change.tag() != similar::ChangeTag::Equal) {
            let number = change.old_index().or(change.new_index()).unwrap() + 1;
            let row = format!("{number:>4} {}{}", change.tag(), change.value());
            prop_assert!(rows.lines().any(|line| line == row.trim_end()), "{row} is not in\n{rows}");
        }
    }
}
