//! Tells the type and difficulty of a task from its words.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::protocol::clip;

/// The types of task with their keywords. Of two with as many, the earlier wins. A `*` stands for any ending.
const KINDS: [(&str, &str); 7] = [
    (
        "debug",
        "fix* bug* debug* error* crash* fail* broken traceback exception* panic* repair* leak* deadlock* segfault*",
    ),
    ("test", "test* pytest unittest* coverage assert* mock*"),
    ("review", "review* audit* critique vulnerab* security"),
    ("refactor", "refactor* renam* restructur* simplif* cleanup extract migrat* rewrit* optimi*"),
    ("plan", "plan planning design* architect* roadmap strateg* tradeoff*"),
    ("explain", "explain* what why describ* summar* document* docstring* readme translat*"),
    ("code", "implement* write add creat* build function* class script* feature* code generat*"),
];
/// The type of a task with no keyword.
const CHAT: &str = "chat";
const HARD: &str = "architect* redesign* design concurren* race deadlock* distributed consensus migrat* optimi* security \
    vulnerab* prove proof complex difficult tricky subtle intermittent* codebase scalab* lockless algorithm*";
const EASY: &str = "typo* renam* format* comment* docstring* simple trivial quick* spelling hello title";
/// Only a text's two ends are read, since what lies between them is mostly files.
const READ: usize = 2000;

/// How difficult a task is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Any model will do.
    Easy,
    /// Ordinary work.
    Medium,
    /// Worth the strongest model.
    Hard,
}

/// What a task is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    /// Its type, such as `debug`.
    pub kind: String,
    /// Its difficulty.
    pub level: Level,
    /// The keywords that told.
    pub words: Vec<String>,
}

impl Default for Topic {
    fn default() -> Self {
        Self { kind: CHAT.into(), level: Level::Medium, words: Vec::new() }
    }
}

impl Topic {
    /// The topic of the task that `text` sets.
    pub fn of(text: &str) -> Self {
        let read = clip(text, READ).to_lowercase();
        let mut words: Vec<_> = read.split(|c: char| !c.is_alphanumeric()).collect();
        words.retain(|word| word.len() > 2);
        words.sort_unstable();
        let found = |keywords: &'static str| {
            let find = |keyword: &str| {
                let stem = keyword.trim_end_matches('*');
                let word = *words.get(words.partition_point(|word| *word < stem))?;
                (word == stem || stem != keyword && word.starts_with(stem)).then_some(word)
            };
            keywords.split(' ').filter_map(find).collect::<Vec<_>>()
        };
        let kinds = KINDS.iter().rev().map(|(kind, keywords)| (*kind, found(keywords)));
        let best = kinds.filter(|(_, words)| !words.is_empty()).max_by_key(|(_, words)| words.len());
        let (kind, mut telling) = best.unwrap_or((CHAT, Vec::new()));
        let (level, signs) = match (found(HARD), found(EASY)) {
            (hard, easy) if hard.len() > easy.len() => (Level::Hard, hard),
            (hard, _) if text.len() > READ || !hard.is_empty() => (Level::Medium, hard),
            (_, easy) if !easy.is_empty() || matches!(kind, CHAT | "explain") => (Level::Easy, easy),
            _ => (Level::Medium, Vec::new()),
        };
        telling.retain(|word| !signs.contains(word));
        Self { kind: kind.into(), level, words: telling.into_iter().chain(signs).map(String::from).collect() }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = if self.words.is_empty() { "none".into() } else { self.words.join(", ") };
        write!(f, "{} {} task (keywords: {words})", ["an easy", "a medium", "a hard"][self.level as usize], self.kind)
    }
}
