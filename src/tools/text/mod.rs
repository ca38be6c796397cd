//! The edit engine: changes a text file's bytes where asked and nowhere else.

mod encoding;
mod locate;
pub(super) mod patch;
#[cfg(test)]
mod tests;
mod write;

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use encoding::Encoding;
pub(crate) use locate::{indent, line_start};
pub use write::write_atomically;

/// Past this the diff settles for a coarser answer, which gives the same text.
const DIFF_TIME: Duration = Duration::from_secs(1);

/// Why a file was left as it is. Each message tells a model what to do next.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    /// The file is not text.
    #[error("this is a binary file, so it cannot be read or edited as text")]
    Binary,
    /// There is nothing to look for.
    #[error("old_str is empty; give the text to replace, or write the whole file with file_write")]
    Empty,
    /// The result would be the file as it stands.
    #[error("this changes nothing: the file already has that text")]
    Unchanged,
    /// The text occurs more than once.
    #[error("old_str matches more than once (lines {}); add the lines around the one you mean", list(.lines))]
    Ambiguous {
        /// Where the first few matches start, counting from 1.
        lines: Vec<usize>,
    },
    /// The text does not occur.
    #[error("old_str is not in the file. {}", .nearest.as_deref().unwrap_or("Nothing is close; read the file again."))]
    Missing {
        /// The most similar passage and its line.
        nearest: Option<String>,
    },
    /// The file's encoding has no bytes for a character.
    #[error("{0:?} cannot be stored in this {1} file; use an escape sequence or another character")]
    Unencodable(char, &'static str),
    /// Bytes that could not be decoded would be lost.
    #[error("\u{fffd} stands for a byte that is not valid text; edit the text on each side of it separately")]
    Lossy,
    /// A comment stands where code was.
    #[error("`{0}` would replace real code; write that code out in full, or edit only the lines that change")]
    Placeholder(String),
}

fn list(lines: &[usize]) -> String {
    lines.iter().map(usize::to_string).collect::<Vec<_>>().join(", ")
}

/// A text file: its bytes, and the text that a model sees.
#[derive(Debug)]
pub struct Document {
    bytes: Vec<u8>,
    encoding: Encoding,
    bom: usize,
    text: String,
    /// For each line ending, whether it is CRLF.
    crlf: Vec<bool>,
}

impl Document {
    /// Reads UTF-8 (stray bytes allowed), UTF-16 with a BOM, or Latin-1.
    pub fn decode(bytes: Vec<u8>) -> Result<Self, EditError> {
        let (encoding, bom) = Encoding::sniff(&bytes);
        let (mut text, mut crlf) = (String::with_capacity(bytes.len()), Vec::new());
        for (c, width) in encoding.chars(&bytes[bom..]) {
            match c {
                '\0' => return Err(EditError::Binary),
                '\n' => crlf.push(width > encoding.unit()),
                _ => {}
            }
            text.push(c);
        }
        Ok(Self { bytes, encoding, bom, text, crlf })
    }

    /// The text, with LF endings and no BOM.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The file's bytes with the one occurrence of `old` replaced. Whitespace may differ if the match is still unique.
    pub fn replace(&self, old: &str, new: &str) -> Result<Vec<u8>, EditError> {
        let (old, new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
        let (old, new) = old.strip_suffix('\r').zip(new.strip_suffix('\r')).unwrap_or((&old, &new));
        if old.is_empty() {
            return Err(EditError::Empty);
        } else if old == new {
            return Err(EditError::Unchanged);
        }
        let (range, new) = locate::locate(&self.text, old, new)?;
        self.splice(range, &new)
    }

    /// The file's bytes with `content` as its text, in the same encoding and with the same endings.
    pub fn rewrite(&self, content: &str) -> Result<Vec<u8>, EditError> {
        let content = if self.bom > 0 { content.trim_start_matches('\u{feff}') } else { content };
        // A file with no line ending has no convention to impose.
        let content = if self.crlf.is_empty() { content.into() } else { content.replace("\r\n", "\n") };
        self.splice(0..self.text.len(), &content)
    }

    /// Puts `new` in place of a range of the text. Whatever the two share keeps its original bytes.
    fn splice(&self, range: Range<usize>, new: &str) -> Result<Vec<u8>, EditError> {
        let old = &self.text[range.clone()];
        if old == new {
            return Err(EditError::Unchanged);
        } else if let Some(line) = placeholder(old, new) {
            return Err(EditError::Placeholder(line.into()));
        }
        let mut chars = self.encoding.chars(&self.bytes[self.bom..]);
        let mut at = Position { text: 0, byte: self.bom, line: 0 };
        let mut advance = |to: usize| {
            while at.text < to
                && let Some((c, width)) = chars.next()
            {
                let line = at.line + usize::from(c == '\n');
                at = Position { text: at.text + c.len_utf8(), byte: at.byte + width, line };
            }
            at
        };
        let (mut out, mut copied) = (Vec::with_capacity(self.bytes.len() + new.len()), 0);
        let (mut drops_stray, mut adds_stray) = (false, false);
        for (gone, added) in differences(old, new) {
            drops_stray |= old[gone.clone()].contains(char::REPLACEMENT_CHARACTER);
            adds_stray |= added.contains(char::REPLACEMENT_CHARACTER);
            let (from, to) = (advance(range.start + gone.start), advance(range.start + gone.end));
            out.extend(&self.bytes[copied..from.byte]);
            copied = to.byte;
            let mut line = from.line;
            for c in added.chars() {
                if c == '\n' {
                    // Each new line ends as the one that it replaces, or joins, did.
                    if self.crlf.get(line.min(to.line)).or(self.crlf.last()) == Some(&true) {
                        self.encoding.push('\r', &mut out)?;
                    }
                    line += 1;
                }
                self.encoding.push(c, &mut out)?;
            }
        }
        if drops_stray && adds_stray && self.encoding.is_lossy(&self.bytes[self.bom..]) {
            return Err(EditError::Lossy);
        }
        out.extend(&self.bytes[copied..]);
        Ok(out)
    }
}

/// One place in a document, three ways.
#[derive(Clone, Copy)]
struct Position {
    text: usize,
    byte: usize,
    line: usize,
}

/// The ranges of `old` that differ from `new`, in order, each with what takes its place.
fn differences<'a>(old: &str, new: &'a str) -> Vec<(Range<usize>, &'a str)> {
    fn lines(text: &str) -> (Vec<&str>, Vec<usize>) {
        let ends = text.match_indices('\n').map(|(at, _)| at + 1);
        (text.split_inclusive('\n').collect(), [0].into_iter().chain(ends).chain([text.len()]).collect())
    }
    fn shared(pairs: impl Iterator<Item = (char, char)>) -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum()
    }
    let ((before, from), (after, to)) = (lines(old), lines(new));
    let ops =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &before, &after, Some(Instant::now() + DIFF_TIME));
    // Positions are counted here, since the diff gives an empty side no reliable one.
    let (mut i, mut j, mut found) = (0, 0, Vec::new());
    for op in ops {
        let (next_i, next_j) = (i + op.old_range().len(), j + op.new_range().len());
        if op.tag() != DiffTag::Equal {
            let (gone, added) = (&old[from[i]..from[next_i]], &new[to[j]..to[next_j]]);
            let head = shared(gone.chars().zip(added.chars()));
            let tail = shared(gone[head..].chars().rev().zip(added[head..].chars().rev()));
            found.push((from[i] + head..from[next_i] - tail, &added[head..added.len() - tail]));
        }
        (i, j) = (next_i, next_j);
    }
    found
}

/// A new line such as `// rest unchanged`, if lines of `old` went missing with its arrival.
fn placeholder<'a>(old: &str, new: &'a str) -> Option<&'a str> {
    const PATTERN: &str = r"(?ix-u)
        ^(?:\#|//|/\*|\{/\*|<!--|--|;|\.\.\.|\(|\[) [\s.(\[]* (?:the\s|all\s|keep\s|your\s)* (?:
            (?:rest|remainder|remaining|other|existing|previous|original|everything\selse)\b [\w\s]{0,40}
                (?:unchanged|the\ssame|as\sbefore|as\sis|omitted|here|\.\.\.)
          | (?:rest|remainder)\sof\s(?:the\s)?(?:file|code|class|module|function|method|implementation)s?
          | (?:existing|remaining|unchanged)\s(?:code|implementation|methods|functions)
          | [\w\s]{0,40} omitted\sfor\sbrevity | unchanged | same\sas\sbefore | \.\.\.
        ) [\s.)\]*/}>-]*$";
    /// Looser, for when most of the text goes: a short remark that speaks of code which is not there.
    const SUSPECT: &str = r#"(?ix-u)
        (?:^|\s) (?:\#|//|/\*|<!--|--\s|"""|^[;(\[<]|^\.\.\.) (?: \s*\.\.\. | (?u:.)*? \b(?:
            (?:unchanged | unmodified | snip(?:ped)? | elided | truncated | omitted) [[:punct:]\s]*$ | no\s(?:other\s)?changes | and\sso\son
          | (?:same\s)?as\s(?:before|above) | (?:stays?|remains?)\s(?:as|the\ssame)
          | (?:rest|remainder|remaining|other|existing|previous|original)\b [\w\s]{0,20}
                \b(?:code|file|module|class|functions|methods|contents?|implementation)\b
        ))"#;
    let lines = |text| str::lines(text).map(str::trim).filter(|line| !line.is_empty()).collect::<HashSet<_>>();
    let (before, after) = (lines(old), lines(new));
    before.difference(&after).nth(1)?;
    let has_shrunk = before.len() >= 20 && after.len() < before.len() / 2;
    new.lines().map(str::trim).filter(|line| !before.contains(line)).find(|line| {
        let line = line.replace('…', "...");
        re!(PATTERN).is_match(&line)
            || has_shrunk && line.split_whitespace().count() <= 9 && re!(SUSPECT).is_match(&line)
    })
}
