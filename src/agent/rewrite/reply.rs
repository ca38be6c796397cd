//! Finds the code in a reply, and judges whether it is worth running the checks on.

use std::path::Path;

use super::ask::Ask;
use super::blame::Part;
use super::splice;
use super::text::{line_start, mentions};
use crate::code::{Function, outline, syntax_errors};

/// A replacement in one file, whose line ends are taken to be LF.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    /// Relative to the root.
    pub path: String,
    /// Occurs exactly once in the file. Empty if the file is new or empty.
    pub old: String,
    /// What takes its place.
    pub new: String,
}

/// Why a reply makes no edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unusable {
    /// Prose, other code, or a placeholder.
    #[error("the reply does not have the code asked for")]
    NoCode,
    /// Broken, or cut off.
    #[error("the reply's code does not parse")]
    Syntax,
    /// The same but for comments and layout.
    #[error("the reply hands the code back unchanged")]
    Unchanged,
    /// It would drop a definition or change a test.
    #[error("the reply would remove other code or change a test")]
    Destructive,
    /// It stops calling a suspect, which would hide that one's fault from the tests and leave it for other callers.
    #[error("the reply works around another function instead of calling it")]
    Bypass,
    /// It answers a test's input with that test's expected value.
    #[error("the reply hard-codes a test's answer")]
    HardCoded,
}

impl Ask {
    /// The edit that `reply` amounts to. `reply` starts with the prefill if the backend honoured that.
    pub fn edit(&self, reply: &str) -> Result<Edit, Unusable> {
        let reply = reply.rsplit("</think>").next().unwrap_or(reply).replace("\r\n", "\n");
        let mut worst = Unusable::NoCode;
        // The last block first: a reply that explains itself quotes the faulty code before the corrected code.
        for block in blocks(&reply).into_iter().rev().take(8) {
            match splice::apply(&self.file, &self.part, block).and_then(|source| self.judge(&source)) {
                Ok(edit) => return Ok(edit),
                Err(reason) => worst = worst.max(reason),
            }
        }
        Err(worst)
    }

    fn judge(&self, after: &str) -> Result<Edit, Unusable> {
        let (path, before) = (Path::new(&self.file.path), &self.file.source);
        if self.essence(after) == self.essence(before) {
            return Err(Unusable::Unchanged);
        }
        if syntax_errors(path, after).len() > syntax_errors(path, before).len() {
            return Err(Unusable::Syntax);
        }
        let now = outline(path, after).functions;
        let kept = self.file.outline.functions.iter().all(|old| {
            let same_text = |range| !old.test || after.get(range) == before.get(old.range.clone());
            now.iter().any(|new| new.name == old.name && same_text(new.range.clone()))
        });
        if !kept {
            return Err(Unusable::Destructive);
        }
        if self.bypasses(&now) {
            return Err(Unusable::Bypass);
        }
        let (old, new) = difference(before, after);
        if self.hard_codes(new) {
            return Err(Unusable::HardCoded);
        }
        Ok(Edit { path: self.file.path.clone(), old: old.into(), new: new.into() })
    }

    /// Whether the rewritten function drops a call to another suspect and takes up no other function of its file.
    fn bypasses(&self, now: &[Function]) -> bool {
        let Part::Function(index) = self.part else { return false };
        let old = &self.file.outline.functions[index];
        let Some(new) = now.iter().find(|new| (&new.name, &new.owner) == (&old.name, &old.owner)) else { return false };
        let drops = old.calls.difference(&new.names).any(|name| *name != old.name && self.suspects.contains(name));
        drops && !new.calls.difference(&old.calls).any(|name| self.file.defines(name))
    }

    /// The code without comments, and without the blanks that mean nothing in its language.
    fn essence(&self, source: &str) -> String {
        let language = self.file.language;
        let code = source.lines().filter_map(|line| {
            let comment = line
                .match_indices(language.comment)
                .find(|(at, _)| ['"', '\'', '`'].iter().all(|quote| line[..*at].matches(*quote).count() % 2 == 0));
            Some(line[..comment.map_or(line.len(), |(at, _)| at)].trim_end()).filter(|code| !code.is_empty())
        });
        code.map(|line| if language.indented { line } else { line.trim_start() }).collect::<Vec<_>>().join("\n")
    }

    /// Whether `code` compares with a value that only a test knows, and then returns that test's expected value.
    fn hard_codes(&self, code: &str) -> bool {
        let case = re!(
            r#"if \(?\w+ ===? ("[^"\n]+"|'[^'\n]+'|\[[^\]\n]+\]|[2-9]|\d\d+)\)?\s*[:{]?\s*return ("[^"\n]*"|'[^'\n]*'|\[[^\]\n]*\]|[\w.-]+);?\s"#
        );
        let known = [&self.file.source[..self.file.code_end()], &self.goal];
        case.captures_iter(code).any(|found| {
            let [input, output] = [1, 2].map(|group| found[group].trim_matches(['"', '\'']));
            // Two is the special case of too many honest algorithms.
            let novel = input != "2" && !known.iter().any(|text| mentions(text, input));
            novel && self.examples.lines().any(|test| mentions(test, input) && mentions(test, output))
        })
    }
}

/// What lies inside code fences, closed or not, or else the whole reply.
fn blocks(reply: &str) -> Vec<&str> {
    let fence = re!(r"(?m)^[ \t]*```.*\n?|```\w*[ \t]*$\n?");
    let pieces: Vec<&str> = fence.split(reply).collect();
    if pieces.len() == 1 { pieces } else { pieces.into_iter().skip(1).step_by(2).collect() }
}

/// The whole lines that differ, with as many around them as make the old ones unique.
fn difference<'a>(before: &'a str, after: &'a str) -> (&'a str, &'a str) {
    let same = |(a, b): (&str, &str)| (a == b).then_some(a.len());
    let mut head: usize = before.split_inclusive('\n').zip(after.split_inclusive('\n')).map_while(same).sum();
    let ends = before[head..].split_inclusive('\n').rev().zip(after[head..].split_inclusive('\n').rev());
    let mut tail: usize = ends.map_while(same).sum();
    loop {
        let old = &before[head..before.len() - tail];
        if head + tail == 0 || !old.trim().is_empty() && before.find(old) == before.rfind(old) {
            return (old, &after[head..after.len() - tail]);
        }
        head = line_start(before, head.saturating_sub(1));
        tail -= before[before.len() - tail..].split_inclusive('\n').next().map_or(0, str::len);
    }
}
