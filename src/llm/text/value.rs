//! Reads a value written as JSON, nearly JSON or a Python literal. It never completes one that was cut off.

use super::dialects::RAW_QUOTES;

const MAX_DEPTH: usize = 64;

/// A value with the text it was written as, which is what a string parameter gets.
#[derive(Debug)]
pub(super) struct Node<'a> {
    pub raw: &'a str,
    pub kind: Kind<'a>,
}

#[derive(Debug)]
pub(super) enum Kind<'a> {
    Text(String),
    /// A number, a boolean or null.
    Atom(serde_json::Value),
    List(Vec<Node<'a>>),
    Map(Fields<'a>),
}

pub(super) type Fields<'a> = Vec<(String, Node<'a>)>;

/// A place in a text. After a failed read it stands where the trouble is, which is the end if the text was cut off.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a str);

/// The one value that `text` consists of.
pub(super) fn parse(text: &str) -> Option<Node<'_>> {
    let mut cursor = Cursor(text);
    cursor.value(0).filter(|_| cursor.at_end())
}

/// Whether `text` is one finished value.
pub(in crate::llm) fn is_whole(text: &str) -> bool {
    parse(text).is_some()
}

impl<'a> Cursor<'a> {
    pub fn at_end(&self) -> bool {
        self.0.trim_start().is_empty()
    }

    /// Whether `marker` is next, blanks aside.
    pub fn sees(&self, marker: &str) -> bool {
        self.0.trim_start().starts_with(marker)
    }

    pub fn eat(&mut self, marker: &str) -> bool {
        self.eat_any(&[marker])
    }

    pub fn eat_any(&mut self, markers: &[&str]) -> bool {
        let next = self.0.trim_start();
        markers.iter().find_map(|marker| next.strip_prefix(marker)).map(|rest| self.0 = rest).is_some()
    }

    /// A name or a number; empty if there is none.
    pub fn word(&mut self) -> &'a str {
        let next = self.0.trim_start();
        let word;
        (word, self.0) =
            next.split_at(next.find(|c: char| !c.is_alphanumeric() && !"_-+.".contains(c)).unwrap_or(next.len()));
        word
    }

    pub fn value(&mut self, depth: usize) -> Option<Node<'a>> {
        let start = self.0.trim_start();
        let kind = if depth > MAX_DEPTH {
            return None;
        } else if self.eat("{") {
            Kind::Map(self.fields(":", "}", depth)?)
        } else if self.eat("[") {
            let mut items = Vec::new();
            while !self.eat("]") {
                items.push(self.value(depth + 1)?);
                (self.eat(",") || self.sees("]")).then_some(())?;
            }
            Kind::List(items)
        } else if start.starts_with(['"', '\'', '<']) {
            Kind::Text(self.string()?)
        } else {
            Kind::Atom(match self.word() {
                "True" => true.into(),
                "False" => false.into(),
                "None" => ().into(),
                word => serde_json::from_str(word).ok()?,
            })
        };
        Some(Node { raw: &start[..start.len() - self.0.len()], kind })
    }

    /// Pairs up to and including `close`.
    pub fn fields(&mut self, assign: &str, close: &str, depth: usize) -> Option<Fields<'a>> {
        let mut fields = Vec::new();
        while !self.eat(close) {
            let quoted = self.0.trim_start().starts_with(['"', '\'', '<']);
            let key = if quoted { self.string()? } else { Some(self.word()).filter(|word| !word.is_empty())?.into() };
            self.eat(assign).then_some(())?;
            let value = self.value(depth + 1)?;
            // The arguments are closed and a closing tag follows, so only the outermost brace is missing.
            let whole = depth == 0 && matches!(value.kind, Kind::Map(_)) && self.sees("</");
            fields.push((key, value));
            if whole {
                break;
            }
            (self.eat(",") || self.sees(close)).then_some(())?;
        }
        Some(fields)
    }

    fn string(&mut self) -> Option<String> {
        if let Some(quote) = RAW_QUOTES.iter().find(|quote| self.eat(quote)) {
            let (text, rest) = std::mem::take(&mut self.0).split_once(quote)?;
            self.0 = rest;
            return Some(text.into());
        }
        let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| self.eat(quote))?;
        let (mut text, mut escaped, mut stray) = (String::new(), false, false);
        while !self.0.starts_with(quote) {
            let next = self.next()?;
            if next != '\\' {
                text.push(next);
                continue;
            }
            match self.next()? {
                plain @ ('"' | '\'' | '/') => text.push(plain),
                'u' => text.push(self.code_point()?),
                // Python decodes these and JSON does not, so the value is anyone's guess.
                'x' | 'U' | '0' => return None,
                other if let Some(at) = "\\ntrbf".find(other) => {
                    escaped = true;
                    text.push(char::from(b"\\\n\t\r\x08\x0c"[at]));
                }
                other => {
                    stray = true;
                    text.extend(['\\', other]);
                }
            }
        }
        // A stray backslash, as in `\d+`, is kept. Beside real escapes, as in `C:\new\dir`, it casts doubt on them.
        (!(stray && escaped)).then(|| {
            self.0 = &self.0[quote.len()..];
            text
        })
    }

    fn next(&mut self) -> Option<char> {
        let next = self.0.chars().next()?;
        self.0 = &self.0[next.len_utf8()..];
        Some(next)
    }

    /// What follows `\u`: four hex digits, and four more if those are half of a pair.
    fn code_point(&mut self) -> Option<char> {
        let unit =
            |cursor: &mut Self| (0..4).try_fold(0, |unit, _| Some(unit * 16 + cursor.next()?.to_digit(16)? as u16));
        let first = unit(self)?;
        char::from_u32(first.into()).or_else(|| {
            self.0 = self.0.strip_prefix("\\u")?;
            char::decode_utf16([first, unit(self)?]).next()?.ok()
        })
    }
}
