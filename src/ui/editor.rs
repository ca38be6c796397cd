//! The input line: text and a cursor, with emacs keys or vi keys.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::text::{SCREENFUL, last_screenful, printable};
use super::{Input, Live};

/// How many edits can be undone.
const UNDO: usize = 100;

/// The vi commands that are motions followed by a simpler command.
#[rustfmt::skip]
const VI: [(&str, &str, &str); 18] = [
    ("x", "", "dl"), ("X", "", "dh"), ("D", "", "d$"), ("dd", "0", "d$"), ("diw", "e", "db"),
    ("s", "", "cl"), ("S", "0", "c$"), ("C", "", "c$"), ("cc", "0", "c$"), ("ciw", "e", "cb"), ("cw", "", "ce"),
    ("a", "l", "i"), ("A", "$", "i"), ("I", "^", "i"), ("o", "$", "o"), ("p", "l", "P"),
    ("e", "le", "h"), ("E", "lE", "h"),
];

/// Text that is being typed.
#[derive(Clone, Debug, Default)]
pub struct Editor {
    text: String,
    /// A byte offset.
    cursor: usize,
    /// Whether Esc leads to vi's normal mode.
    pub vi: bool,
    /// In normal mode, the keys of the command so far.
    command: Option<String>,
    killed: String,
    undo: Vec<(String, usize)>,
}

impl Editor {
    /// All of it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The part before the cursor.
    pub fn head(&self) -> &str {
        &self.text[..self.cursor]
    }

    /// Whether keys are vi's commands rather than text.
    pub fn is_commanding(&self) -> bool {
        self.command.is_some()
    }

    /// Replaces the text, and puts the cursor after it.
    pub fn set(&mut self, text: &str) {
        (self.text, self.cursor) = (text.into(), text.len());
    }

    /// Replaces the last `bytes` before the cursor.
    pub fn replace(&mut self, bytes: usize, text: &str) {
        self.text.replace_range(self.cursor - bytes..self.cursor, text);
        self.cursor = self.cursor - bytes + text.len();
    }

    /// Takes one input. Enter empties the editor and gives its text, unless a backslash comes before it.
    pub fn input(&mut self, input: &Input) -> Option<String> {
        use KeyCode::{Backspace, Char, Delete, Down, End, Enter, Esc, Home, Left, Right, Up};
        let (code, modifiers) = match input {
            Input::Key(KeyEvent { code, modifiers, .. }) => (*code, *modifiers),
            Input::Paste(text) => {
                self.replace(0, text);
                return None;
            }
            _ => return None,
        };
        let (control, alt) = (modifiers.contains(KeyModifiers::CONTROL), modifiers.contains(KeyModifiers::ALT));
        match (code, control, alt) {
            (Enter, _, false) if self.head().ends_with('\\') => self.replace(1, "\n"),
            // What was typed before the terminal was raw ends in a line feed, which is Ctrl-J.
            (Enter, false, false) | (Char('j'), true, _) if !modifiers.contains(KeyModifiers::SHIFT) => {
                (self.cursor, self.command, self.undo) = Default::default();
                return Some(std::mem::take(&mut self.text));
            }
            (Enter, ..) => self.replace(0, "\n"),
            (Esc, ..) if self.vi => self.escape(),
            // Esc and a key in quick succession arrive as that key with Alt.
            (Char(key), false, _) if self.is_commanding() || self.vi && alt => {
                if alt {
                    self.escape();
                }
                self.obey(key);
            }
            (Char(key), false, false) => self.replace(0, key.encode_utf8(&mut [0; 4])),
            (Left, false, false) | (Char('b'), true, _) => self.go('h'),
            (Right, false, false) | (Char('f'), true, _) => self.go('l'),
            (Left, ..) | (Char('b'), _, true) => self.go('b'),
            (Right, ..) | (Char('f'), _, true) => self.go('e'),
            (Home, ..) | (Char('a'), true, _) => self.go('0'),
            (End, ..) | (Char('e'), true, _) => self.go('$'),
            (Up, ..) | (Char('p'), true, _) => self.go('k'),
            (Down, ..) | (Char('n'), true, _) => self.go('j'),
            (Backspace, _, true) => self.kill('b'),
            (Backspace, ..) | (Char('h'), true, _) => drop(self.remove('h')),
            (Delete, ..) | (Char('d'), true, _) => drop(self.remove('l')),
            (Char('w'), true, _) => self.kill('B'),
            (Char('d'), _, true) => self.kill('e'),
            (Char('u'), true, _) => self.kill('0'),
            (Char('k'), true, _) => self.kill(if self.text[self.cursor..].starts_with('\n') { 'l' } else { '$' }),
            (Char('y'), true, _) => self.replace(0, &self.killed.clone()),
            // Ctrl-_ arrives as Ctrl-7.
            (Char('7' | '_'), true, _) => self.take_back(),
            _ => {}
        }
        None
    }

    /// Its rows around the cursor within `width` columns, after `prompt`.
    pub fn view(&self, prompt: Span<'static>, width: usize) -> Live {
        let (indent, mut rows, mut cursor) = (prompt.width(), vec![String::new()], None);
        let end = self.text.floor_char_boundary(self.cursor + SCREENFUL);
        let [head, tail] = [last_screenful(self.head()), &self.text[self.cursor..end]].map(printable);
        let (mut used, text) = (indent, format!("{head}{tail}\n"));
        for (at, cell) in text.grapheme_indices(true) {
            if used + cell.width().max(1) > width && used > indent {
                rows.push(String::new());
                used = indent;
            }
            cursor = cursor.or((at >= head.len()).then_some((used, rows.len() - 1)));
            if cell == "\n" {
                rows.push(String::new());
                used = indent;
            } else if let Some(row) = rows.last_mut() {
                *row += cell;
                used += cell.width();
            }
        }
        rows.pop();
        let markers = [prompt].into_iter().chain(std::iter::repeat(Span::raw(" ".repeat(indent))));
        Live { rows: markers.zip(rows).map(|(marker, row)| Line::from(vec![marker, row.into()])).collect(), cursor }
    }

    /// Where the motion with this vi name leads.
    fn target(&self, motion: char) -> Option<usize> {
        let (head, tail) = self.text.split_at(self.cursor);
        let start = head.rfind('\n').map_or(0, |at| at + 1);
        let end = self.cursor + tail.find('\n').unwrap_or(tail.len());
        let back = |word: &regex::Regex| word.find(head).map_or(0, |found| found.start());
        let on = |word: &regex::Regex| self.cursor + word.find(tail).map_or(tail.len(), |found| found.end());
        let column = |from: usize| {
            let cells = self.text[from..].graphemes(true).take(head[start..].graphemes(true).count());
            from + cells.take_while(|cell| *cell != "\n").map(str::len).sum::<usize>()
        };
        Some(match motion {
            'h' => self.cursor - head.graphemes(true).next_back()?.len(),
            'l' | ' ' => self.cursor + tail.graphemes(true).next()?.len(),
            '0' => start,
            '^' => end - self.text[start..end].trim_start().len(),
            '$' => end,
            'b' => back(re!(r"(\w+|[^\w\s]+)\s*$")),
            'B' => back(re!(r"\S+\s*$")),
            'w' => on(re!(r"^(\w+|[^\w\s]+)?\s*")),
            'W' => on(re!(r"^\S*\s*")),
            'e' => on(re!(r"\w+|[^\w\s]+")),
            'E' => on(re!(r"\S+")),
            'k' => column(head[..start.checked_sub(1)?].rfind('\n').map_or(0, |at| at + 1)),
            'j' if end < self.text.len() => column(end + 1),
            _ => return None,
        })
    }

    fn go(&mut self, motion: char) {
        self.cursor = self.target(motion).unwrap_or(self.cursor);
    }

    fn remove(&mut self, motion: char) -> String {
        let target = self.target(motion).unwrap_or(self.cursor);
        let range = target.min(self.cursor)..target.max(self.cursor);
        self.cursor = range.start;
        self.text.drain(range).collect()
    }

    fn kill(&mut self, motion: char) {
        self.remember();
        self.killed = self.remove(motion);
    }

    fn remember(&mut self) {
        self.undo.drain(..self.undo.len().saturating_sub(UNDO));
        self.undo.push((self.text.clone(), self.cursor));
    }

    fn take_back(&mut self) {
        (self.text, self.cursor) = self.undo.pop().unwrap_or_default();
    }

    fn escape(&mut self) {
        if self.command.replace(String::new()).is_none() && self.target('0') != Some(self.cursor) {
            self.go('h');
        }
    }

    /// Takes a key in normal mode.
    fn obey(&mut self, key: char) {
        let typed = format!("{}{key}", self.command.replace(String::new()).unwrap_or_default());
        let name = if typed == "0" { &typed } else { typed.trim_start_matches(|c: char| c.is_ascii_digit()) };
        let count = typed[..typed.len() - name.len()].parse::<u8>().unwrap_or(1);
        let (_, motions, name) = VI.into_iter().find(|(known, ..)| *known == name).unwrap_or((name, "", name));
        for _ in 0..count {
            motions.chars().for_each(|motion| self.go(motion));
            match name.chars().collect::<Vec<_>>()[..] {
                [] | ['d' | 'c' | 'r'] | ['d' | 'c', 'i'] => return self.command = Some(typed.clone()),
                ['d' | 'c', motion] => self.kill(motion),
                ['r', new] => {
                    self.kill('l');
                    self.text.insert(self.cursor, new);
                }
                ['o'] => self.replace(0, "\n"),
                ['P'] => self.replace(0, &self.killed.clone()),
                ['u'] => self.take_back(),
                [motion] => self.go(motion),
                _ => {}
            }
        }
        if name.starts_with(['i', 'o', 'c']) {
            self.command = None;
        } else if self.target('$') == Some(self.cursor) && self.target('0') != Some(self.cursor) {
            self.go('h');
        }
    }
}
