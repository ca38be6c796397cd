//! Sorts what a model writes into prose, reasoning and tool calls.
//!
//! Prose and reasoning are passed on as they stream. From the first thing that may be a call, the rest is held
//! until the reply ends, so nothing is parsed twice and the result never depends on how the stream was split.

mod calls;
mod dialects;
mod schema;
#[cfg(test)]
mod tests;
mod value;

pub(super) use self::calls::{CUT_OFF, MALFORMED, native_call};
use self::calls::{Outcome, Parser};
use self::dialects::{NOISE, OPENERS, QUOTED, THOUGHTS};
pub(super) use self::value::is_whole;
use super::repetition::Watch;
use super::request::Request;
use crate::protocol::Delta;

/// Bytes that suffice to tell what starts at a position.
const LOOKAHEAD: usize = 64;

/// What a text turned out to hold.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Said {
    pub text: String,
    pub reasoning: String,
    /// Whether the reasoning was never closed.
    pub thinking: bool,
    pub calls: Vec<Outcome>,
}

/// Where the scanner is.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Prose,
    /// Reasoning, until this marker.
    Thought(&'static str),
    /// A block quote, or a result that the model imagines, until this marker.
    Quote(&'static str),
    /// Inline code opened by this many backticks.
    Code(usize),
    /// A fence opened by this many of this character.
    Fence(char, usize),
}

pub(super) struct Scanner<'a> {
    request: &'a Request,
    has_tools: bool,
    /// Whether the text is left as it is, since another program asked for it and expects no calls.
    untouched: bool,
    input: String,
    at: usize,
    within: Within,
    /// Nothing but blanks since the last line break.
    line_start: bool,
    /// Nothing but blanks so far.
    blank: bool,
    holding: bool,
    /// Text before this position is already known to hold no untagged call.
    tried: usize,
    /// How much prose there was when the latest call ended.
    before_last_call: usize,
    /// How many calls came before the latest prose.
    last_batch: usize,
    /// Why something that looked like a call was left as text.
    doubt: Option<&'static str>,
    said: Said,
    watch: Watch,
}

impl<'a> Scanner<'a> {
    pub fn new(request: &'a Request) -> Self {
        Self {
            request,
            has_tools: request.known().next().is_some(),
            untouched: request.relayed.is_some() && request.known().next().is_none(),
            input: String::new(),
            at: 0,
            within: Within::Prose,
            line_start: true,
            blank: true,
            holding: false,
            tried: 0,
            before_last_call: 0,
            last_batch: 0,
            doubt: None,
            said: Said::default(),
            watch: Watch::default(),
        }
    }

    pub fn push(&mut self, more: &str, deltas: &mut Vec<Delta>) {
        self.input += more;
        if !self.holding {
            self.scan(false, deltas);
        }
    }

    /// Drops the end of a text that has begun to loop, and says whether it did.
    pub fn cut_repetition(&mut self) -> bool {
        // A file that is being written may repeat as it likes. Whole calls and blanks may not.
        let suspect = |passage: &str| {
            !self.holding || passage.trim().is_empty() || OPENERS.iter().any(|opener| passage.contains(opener))
        };
        let Some(surplus) = self.watch.surplus(&self.input, suspect) else { return false };
        let end = self.input.floor_char_boundary(self.input.len() - surplus);
        let kept =
            if matches!(self.within, Within::Thought(_)) { &mut self.said.reasoning } else { &mut self.said.text };
        kept.truncate(kept.floor_char_boundary(kept.len().saturating_sub(self.at.saturating_sub(end))));
        self.input.truncate(end);
        self.at = self.at.min(end);
        true
    }

    pub fn finish(mut self, deltas: &mut Vec<Delta>) -> Said {
        self.scan(true, deltas);
        if self.said.calls.is_empty() {
            self.said.calls.extend(self.doubt.map(|why| Err(why.into())));
        }
        self.said.thinking = matches!(self.within, Within::Thought(_));
        let unread = !self.said.calls.is_empty() && self.said.calls.iter().all(Result::is_err);
        if self.untouched || unread && self.request.relayed.is_some() {
            // Another program may make something of a call that cannot be read here.
            self.said.text = self.input;
        } else if self.blank || !self.said.calls.is_empty() || !self.said.reasoning.is_empty() {
            self.said.text = self.said.text.trim_start_matches(['\r', '\n']).trim_end().into();
        }
        self.said
    }

    fn scan(&mut self, ended: bool, deltas: &mut Vec<Delta>) {
        let input = std::mem::take(&mut self.input);
        while let Some(first) = input[self.at..].chars().next() {
            let rest = &input[self.at..];
            let special = match self.within {
                Within::Prose => "<[]`".contains(first) || self.line_start && "{~>c".contains(first),
                Within::Thought(end) | Within::Quote(end) => end.starts_with(first),
                Within::Code(_) => "`\n".contains(first),
                Within::Fence(mark, _) => first == mark,
            };
            if !special || self.untouched {
                self.keep(&rest[..first.len_utf8()], deltas);
            } else if !ended && rest.len() < LOOKAHEAD + 4 && !self.is_clear(first, rest) {
                break;
            } else {
                self.step(rest, ended, deltas);
                if self.holding && !ended {
                    break;
                }
            }
        }
        self.input = input;
    }

    /// Whether no more text can change what `rest` starts with, so that a slow stream need not be held up.
    fn is_clear(&self, first: char, rest: &str) -> bool {
        match first {
            '\n' => true,
            '`' => !self.line_start && rest[1..].starts_with(|next| next != '`'),
            'c' => !OPENERS.iter().any(|opener| opener.starts_with(rest) || rest.starts_with(opener)),
            _ => false,
        }
    }

    /// Deals with whatever starts at a character that may mean something.
    fn step(&mut self, rest: &str, ended: bool, deltas: &mut Vec<Delta>) {
        let near = &rest[..rest.floor_char_boundary(LOOKAHEAD)];
        let first = near.chars().next().unwrap_or_default();
        let run = near.len() - near.trim_start_matches(first).len();
        let mut length = if "`~".contains(first) { run } else { first.len_utf8() };
        match self.within {
            Within::Thought(end) if near.starts_with(end) => return self.skip(end, Within::Prose),
            Within::Quote(end) if near.starts_with(end) => (self.within, length) = (Within::Prose, end.len()),
            Within::Code(ticks) if first == '\n' || run == ticks => self.within = Within::Prose,
            Within::Fence(_, marks)
                if run >= marks && self.line_start && near[run..].trim_start_matches(' ').starts_with(['\r', '\n']) =>
            {
                self.within = Within::Prose;
            }
            Within::Prose => {
                if self.markup(near) || self.call(rest, near, ended) {
                    return;
                }
                let names_language = || !near[run..].lines().next().unwrap_or("").contains([' ', '`']);
                let quoted = QUOTED.iter().find(|(open, _)| self.line_start && near.starts_with(open));
                self.within = match first {
                    '`' | '~' if run >= 3 && (self.line_start || names_language()) => Within::Fence(first, run),
                    '`' => Within::Code(run),
                    '>' => Within::Quote("\n"),
                    _ => quoted.map_or(Within::Prose, |(_, end)| Within::Quote(end)),
                };
            }
            _ => {}
        }
        self.keep(&rest[..length], deltas);
    }

    /// Takes a marker of reasoning, or a control token, if one starts here.
    fn markup(&mut self, near: &str) -> bool {
        let after_word = !self.said.text.ends_with(' ');
        if let Some((open, end)) = THOUGHTS.iter().find(|(open, _)| self.blank && near.starts_with(open)) {
            self.skip(open, Within::Thought(end));
        } else if let Some(next) = near.strip_prefix("</think>")
            && self.said.reasoning.is_empty()
            && (self.line_start || self.said.text.ends_with(['.', '!', '?']) || after_word && next.starts_with('\n'))
        {
            // The template opened the reasoning, so everything until now was part of it.
            self.said = Said { reasoning: std::mem::take(&mut self.said.text), ..Said::default() };
            (self.blank, self.doubt) = (true, None);
            self.skip("</think>", Within::Prose);
        } else if let Some(token) = NOISE.iter().find(|token| after_word && near.starts_with(**token)) {
            self.skip(token, Within::Prose);
        } else {
            return false;
        }
        true
    }

    /// Takes the calls that start here, or holds them until the reply has ended.
    fn call(&mut self, rest: &str, near: &str, ended: bool) -> bool {
        if !self.has_tools {
            return false;
        }
        let mut parser = Parser::new(rest, self.request);
        let tagged = calls::is_tagged(near, self.line_start);
        let bare = self.blank && self.request.must_call.is_some();
        let untagged =
            self.line_start && self.at >= self.tried && Parser::new(near, self.request).may_be_untagged(bare);
        if !tagged && !untagged {
            return false;
        }
        if !ended {
            self.holding = true;
            return true;
        }
        let found = if tagged { Ok(parser.tagged(self.line_start)) } else { parser.untagged() };
        let found = found.inspect_err(|doubt| self.doubt = doubt.or(self.doubt)).unwrap_or_default();
        let read = rest.len() - parser.rest().len();
        if found.is_empty() {
            self.tried = self.tried.max(self.at + read);
            return false;
        }
        if self.said.text.get(self.before_last_call..).is_none_or(|between| !between.trim().is_empty()) {
            self.last_batch = self.said.calls.len();
        }
        self.said.calls.extend(found);
        self.before_last_call = self.said.text.len();
        self.skip(&rest[..read], Within::Prose);
        true
    }

    fn skip(&mut self, markup: &str, then: Within) {
        (self.at, self.within, self.line_start) = (self.at + markup.len(), then, true);
    }

    fn keep(&mut self, piece: &str, deltas: &mut Vec<Delta>) {
        self.at += piece.len();
        let thinking = matches!(self.within, Within::Thought(_));
        if thinking {
            self.said.reasoning += piece;
        } else {
            self.said.text += piece;
            self.line_start = piece == "\n" || self.line_start && piece.trim().is_empty();
            self.blank &= piece.trim().is_empty();
        }
        match (deltas.last_mut(), thinking) {
            (Some(Delta::Reasoning(text)), true) | (Some(Delta::Text(text)), false) => *text += piece,
            (_, true) => deltas.push(Delta::Reasoning(piece.into())),
            _ if self.blank && piece == "\n" && !self.untouched => {}
            _ => deltas.push(Delta::Text(piece.into())),
        }
    }
}

/// Takes out of `thought` the call that ends it. Calls that it goes on to talk about were only considered.
pub(super) fn take_final_calls(thought: &mut String, request: &Request) -> Vec<Outcome> {
    let mut scanner = Scanner::new(request);
    scanner.input.clone_from(thought);
    scanner.scan(true, &mut Vec::new());
    let Scanner { said, before_last_call, last_batch, .. } = scanner;
    if said.calls.is_empty() || !said.text.get(before_last_call..).is_some_and(|after| after.trim().is_empty()) {
        return Vec::new();
    }
    *thought = said.text.trim().into();
    said.calls.into_iter().skip(last_batch).collect()
}
