//! `tool_search`: ranks tools against a plain request, by BM25 over the stems of their words.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::Connection;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, Listing, Registered, Registry, Tool, listing};
use crate::protocol::ToolSpec;

/// Words that say nothing of what a tool does.
const FILLER: &str = "a about all an and any are as at be been by can could do does for from get has have i if in into is it its \
    me my need of on or our please should so some that the their them there these this to tool us want was we what \
    which will with would you your";
/// Words that requests use for one another. A tool that has one of a row counts, for less, as having the others.
const KIN: &str = "delete remove erase discard rm rid away, folder directory dir, show view display see print read look, \
    find search locate where look, run execute launch start, stop kill terminate halt end quit, create new make open, \
    format reformat formatter formatting indentation tidy, lint linter linting static style, install dependency package library add, \
    revert undo rollback restore, change changed edit modify modified, javascript js typescript ts node, go golang, rust cargo crate, \
    error problem fault diagnostic warning, pull pr, issue ticket bug, push upload publish, history log, logs output, \
    definition defined declaration declared, references usages used uses callers called, symbol function class method variable struct, \
    web internet online google, url website site page link, fetch download get, image picture photo screenshot, \
    remember memorize save store, documentation docs manual reference api, ask question clarify clarification, user human person, blame author wrote, structure layout outline overview, \
    process server daemon background, terminal repl interactive, compare difference diff, container docker";

/// A text that stands for a tool, and what a match in it weighs.
type View = (fn(&ToolSpec) -> String, f64);
const VIEWS: [View; 4] =
    [(|tool| tool.name.clone(), 0.5), (|tool| tool.description.clone(), 1.0), (fields, 0.3), (with_kin, 1.0)];

fn fields(tool: &ToolSpec) -> String {
    let fields = tool.parameters["properties"].as_object().into_iter().flatten();
    fields.map(|(name, it)| format!("{name} {} {} ", it["description"], it["enum"]).replace("null", "")).collect()
}

fn with_kin(tool: &ToolSpec) -> String {
    let text = format!("{} {} ", tool.name, tool.description).to_lowercase();
    let own: HashSet<_> = words(&text).flat_map(|word| [word, word.strip_suffix('s').unwrap_or(word)]).collect();
    let kin: String = KIN.split(',').filter(|row| words(row).any(|word| own.contains(word))).collect();
    text + &kin
}

/// Find more tools
#[derive(Deserialize, JsonSchema)]
pub struct Search {
    query: String,
}

impl Tool for Search {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let found = call.gate.commons.tools.search(&self.query, |tool| call.gate.permit.allows(tool))?;
        Ok(listing::all(found.iter().map(|tool| json!(tool.spec)), "No other tool does that; try shell_exec."))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

impl Registry {
    /// The three `usable` tools that fit `request` best. One that it names comes first.
    pub fn search(&self, request: &str, usable: impl Fn(&Registered) -> bool) -> Result<Vec<Arc<Registered>>> {
        let mut tools = self.all();
        tools.retain(|tool| usable(tool) && tool.listing != Listing::InSwarms && !tool.spec.name.starts_with("tool_"));
        let request = request.to_lowercase();
        let terms = words(&request).filter(|word| words(FILLER).all(|filler| filler != *word)).take(100);
        let query = terms.chain([""]).map(|word| format!("\"{word}\"")).collect::<Vec<_>>().join(" OR ");
        let (db, mut scores) = (Connection::open_in_memory()?, vec![0.0; tools.len()]);
        // Each view has a table of its own, so that a word that is common in one can still be telling in another.
        for (view, weight) in VIEWS {
            db.execute_batch("DROP TABLE IF EXISTS t; CREATE VIRTUAL TABLE t USING fts5(text, tokenize = porter)")?;
            let texts = Value::from_iter(tools.iter().map(|tool| view(&tool.spec)));
            db.execute("INSERT INTO t(rowid, text) SELECT key, value FROM json_each(?)", [texts.to_string()])?;
            let mut ranks = db.prepare("SELECT rowid, rank FROM t(?)")?;
            for found in ranks.query_map([&query], |row| <(u32, f64)>::try_from(row))? {
                found.map(|(at, rank)| scores[at as usize] -= weight * rank)?;
            }
        }
        let mut ranked: Vec<_> = tools.iter().zip(scores).filter(|(_, score)| *score > 0.0).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut ranked: Vec<_> = ranked.into_iter().map(|(tool, _)| tool).collect();
        ranked.sort_by_key(|tool| !request.split_whitespace().any(|word| tool.spec.name.eq_ignore_ascii_case(word)));
        // A tool that the prompt lists is worth a place only as the best.
        let worthy = ranked.into_iter().enumerate().filter(|(at, tool)| *at == 0 || tool.listing == Listing::OnSearch);
        Ok(worthy.map(|(_, tool)| tool.clone()).take(3).collect())
    }
}
