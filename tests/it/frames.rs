//! What the views draw for made-up events, with no run and no terminal.

use crossterm::event::KeyCode;
use foxden::protocol::{Answer, Command, Entry};
use foxden::ui::views::{Act, Page, View};
use foxden::ui::{Input, Output};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use serde_json::json;

use crate::support::crowd::{coder, entry, opening, step, streamed, task};

const PAGES: [Page; 8] = [
    Page::Swarm,
    Page::Dashboard,
    Page::Tasks,
    Page::Consensus,
    Page::Timeline,
    Page::Garden,
    Page::Transcript,
    Page::Diff,
];

/// A swarm in which each of the first agents is in another state.
fn busy(agents: usize) -> Vec<Entry> {
    let change = json!({"change": {"summary": "", "report": [], "span": null, "judges": []}});
    let events = [
        json!({"type": "finished", "agent": coder(1), "outcome": change}),
        json!({"type": "approved", "task": "lexer", "reviewed": true}),
        json!({"type": "landed", "landings": [["lexer", "abc"]], "report": []}),
        json!({"type": "finished", "agent": coder(2), "outcome": change}),
        json!({"type": "returned", "agent": coder(2), "reason": "The reviewer rejected your change: too long", "rebase": null}),
        json!({"type": "paused", "agent": coder(3), "paused": true}),
        json!({"type": "restarted", "actor": coder(4), "reason": "killed"}),
        json!({"type": "finished", "agent": coder(5), "outcome": change}),
        json!({"type": "said", "agent": coder(0), "text": "Keep it short"}),
    ];
    let streams = (6..agents).chain([0]).map(|agent| streamed(9.0, agent, "Next, \x1b[2J the 関数"));
    opening(agents).into_iter().chain(events.map(|event| entry(8.0, event))).chain(streams).collect()
}

fn view(page: Page, output: Output, entries: &[Entry]) -> View {
    let mut view = View::new(page, output);
    entries.iter().for_each(|entry| view.apply(entry));
    view
}

fn drawn(view: &mut View, columns: u16, rows: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(columns, rows)).unwrap();
    terminal.draw(|frame| view.draw(frame)).unwrap();
    terminal.backend().to_string()
}

fn press(view: &mut View, keys: &str) -> Option<Act> {
    let code = |key| if key == '\r' { KeyCode::Enter } else { KeyCode::Char(key) };
    keys.chars().filter_map(|key| view.input(&Input::Key(code(key).into()))).last()
}

fn plan_question() -> Entry {
    let tasks = [task("parser", &[]), task("lexer", &[]), task("cli", &["parser", "lexer"])];
    let question =
        json!({"agent": "architect-1", "action": "start this plan", "detail": "", "kind": "plan", "tasks": tasks});
    entry(9.0, json!({"type": "asked", "id": 1, "question": question}))
}

#[test]
fn sixteen_agents_are_all_readable_at_80_by_24() {
    let screen = drawn(&mut view(Page::Swarm, Output::default(), &busy(16)), 80, 24);
    assert!((0..16).all(|agent| screen.contains(&format!("{} ", coder(agent)))), "{screen}");
    insta::assert_snapshot!(screen);
}

#[test]
fn a_run_that_goes_on_after_its_end_is_not_called_cut_off() {
    let events = [json!({"type": "ended", "verdict": "interrupted"}), json!({"type": "resumed"})];
    let entries = [busy(6), events.map(|event| entry(10.0, event)).into()].concat();
    let screen = drawn(&mut view(Page::Swarm, Output::default(), &entries), 80, 24);
    assert!(screen.lines().next().unwrap().contains("at work"), "{screen}");
}

#[test]
fn each_page_looks_as_it_did() {
    for page in [Page::Dashboard, Page::Tasks, Page::Consensus, Page::Timeline, Page::Transcript] {
        insta::assert_snapshot!(format!("{page:?}"), drawn(&mut view(page, Output::default(), &busy(6)), 80, 18));
    }
    let plain = Output { ascii: true, compact: true, ..Output::default() };
    insta::assert_snapshot!("ascii_compact", drawn(&mut view(Page::Swarm, plain, &busy(6)), 80, 18));
    insta::assert_snapshot!("narrow", drawn(&mut view(Page::Swarm, Output::default(), &busy(6)), 44, 14));
    let asked = [opening(0), vec![plan_question()]].concat();
    insta::assert_snapshot!("plan", drawn(&mut view(Page::Swarm, Output::default(), &asked), 80, 14));
}

#[test]
fn with_ascii_no_page_draws_anything_else() {
    for page in PAGES {
        let screen = drawn(&mut view(page, Output { ascii: true, ..Output::default() }, &busy(8)[..34]), 100, 30);
        assert!(screen.is_ascii(), "{screen}");
    }
}

#[test]
fn any_keys_at_any_size_draw_no_control_character() {
    use KeyCode::{BackTab, Down, End, Enter, Esc, Home, PageDown, PageUp, Tab, Up};
    let keys: Vec<KeyCode> = "adefjknpstwxy語"
        .chars()
        .map(KeyCode::Char)
        .chain([BackTab, Down, End, Enter, Esc, Home, PageDown, PageUp, Tab, Up])
        .collect();
    let mut random = fastrand::Rng::with_seed(6);
    for page in PAGES {
        let mut view = view(page, Output { compact: random.bool(), ..Output::default() }, &busy(16));
        for _ in 0..120 {
            match random.u8(..20) {
                0 => view.apply(&plan_question()),
                1 => step(10.0, random.usize(..16)).iter().for_each(|entry| view.apply(entry)),
                _ => drop(view.input(&Input::Key(keys[random.usize(..keys.len())].into()))),
            }
            let (columns, rows) = (1 << random.u8(..8), 1 << random.u8(..6));
            let screen = drawn(&mut view, random.u16(..=columns).max(1), random.u16(..=rows).max(1));
            assert!(screen.chars().all(|c| c == '\n' || !c.is_control()), "{screen:?}");
        }
    }
}

#[test]
fn keys_act_on_the_selected_agent_while_it_is_at_work() {
    let mut view = view(Page::Swarm, Output::default(), &busy(6));
    assert_eq!(press(&mut view, "jx"), Some(Act::Send(Command::Kill(coder(2)))));
    assert_eq!(press(&mut view, "squick\r"), Some(Act::Send(Command::Steer(coder(2), "quick".into()))));
    assert_eq!(press(&mut view, "jp"), Some(Act::Send(Command::Pause(coder(3), false))));
    assert_eq!(press(&mut view, "jjjjx"), None);
    assert!(drawn(&mut view, 80, 24).contains("not at work"));
}

#[test]
fn dropping_a_task_from_a_plan_frees_those_that_waited_for_it() {
    let mut view = view(Page::Swarm, Output::default(), &[opening(0), vec![plan_question()]].concat());
    let Some(Act::Send(Command::Answer(1, Answer::Plan(tasks)))) = press(&mut view, "daTidy up\rfsrc/a, src/b\ry")
    else {
        panic!("the plan was not answered");
    };
    assert_eq!(tasks.iter().map(|task| &*task.id).collect::<Vec<_>>(), ["lexer", "cli", "added-1"]);
    assert_eq!(tasks[1].depends_on, ["lexer"]);
    assert_eq!((&*tasks[2].goal, &tasks[2].files[..]), ("Tidy up", &["src/a".to_owned(), "src/b".into()][..]));
}
