//! A key as people write it, such as `ctrl+c`, and what a terminal, a browser and X each call it.

use anyhow::{Context, Result};

/// The name in the DOM, the X keysym, the virtual key code, and what a terminal sends.
const KEYS: [(&str, &str, u8, &str); 28] = [
    ("Enter", "Return", 13, "\r"),
    ("Tab", "Tab", 9, "\t"),
    ("Escape", "Escape", 27, "\x1b"),
    ("Backspace", "BackSpace", 8, "\x7f"),
    ("Delete", "Delete", 46, "\x1b[3~"),
    ("Insert", "Insert", 45, "\x1b[2~"),
    (" ", "space", 32, " "),
    ("ArrowUp", "Up", 38, "\x1b[A"),
    ("ArrowDown", "Down", 40, "\x1b[B"),
    ("ArrowRight", "Right", 39, "\x1b[C"),
    ("ArrowLeft", "Left", 37, "\x1b[D"),
    ("Home", "Home", 36, "\x1b[H"),
    ("End", "End", 35, "\x1b[F"),
    ("PageUp", "Page_Up", 33, "\x1b[5~"),
    ("PageDown", "Page_Down", 34, "\x1b[6~"),
    ("Meta", "super", 91, ""),
    ("F1", "F1", 112, "\x1bOP"),
    ("F2", "F2", 113, "\x1bOQ"),
    ("F3", "F3", 114, "\x1bOR"),
    ("F4", "F4", 115, "\x1bOS"),
    ("F5", "F5", 116, "\x1b[15~"),
    ("F6", "F6", 117, "\x1b[17~"),
    ("F7", "F7", 118, "\x1b[18~"),
    ("F8", "F8", 119, "\x1b[19~"),
    ("F9", "F9", 120, "\x1b[20~"),
    ("F10", "F10", 121, "\x1b[21~"),
    ("F11", "F11", 122, "\x1b[23~"),
    ("F12", "F12", 123, "\x1b[24~"),
];
/// Each modifier's spellings, X's first, in the order of their bits in the browser's protocol.
const MODIFIERS: [&str; 4] = ["alt option", "ctrl control c", "super meta cmd command win", "shift"];
const ALT: u8 = 1;
const CTRL: u8 = 2;
const SHIFT: u8 = 8;

/// One key, and the modifiers that are held with it.
pub struct Key {
    pub modifiers: u8,
    /// As in the DOM: the character itself, if it is one.
    pub name: String,
    pub code: u8,
    keysym: String,
    sent: String,
}

impl Key {
    /// The keys in `text`, which spaces or commas separate. An error names `field`.
    pub fn list(text: &str, field: &str) -> Result<Vec<Self>> {
        let words = re!(r",?\s+|\b,\b").split(text.trim()).filter(|word| !word.is_empty());
        let unknown = |word| format!("bad arguments: `{field}` has no key {word:?}; write Enter, Up, F5, a or ctrl+c");
        words.map(|word| Self::parse(word).with_context(|| unknown(word))).collect()
    }

    fn parse(word: &str) -> Option<Self> {
        let held = |(word, rest): (&str, &str)| {
            let bit =
                MODIFIERS.iter().position(|names| names.split(' ').any(|name| word.eq_ignore_ascii_case(name)))?;
            let key = Self::parse(rest)?;
            Some(Self { modifiers: key.modifiers | 1 << bit, ..key })
        };
        if let Ok(character) = word.parse() {
            return Some(Self::of(character));
        }
        let abbreviates = |name: &str| word.len() == 3 && name.to_lowercase().starts_with(&word.to_lowercase());
        let is = |name: &str| name.eq_ignore_ascii_case(word) || abbreviates(name);
        let chord = word.split_once(['+', '-']).filter(|_| word.len() < 64).and_then(held);
        chord.or_else(|| KEYS.into_iter().find(|(name, keysym, ..)| is(name) || is(keysym)).map(Self::from))
    }

    /// The key that types `character`.
    pub fn of(character: char) -> Self {
        let name = character.to_string().replace('\n', "\r");
        let code = if character.is_ascii_alphanumeric() { character.to_ascii_uppercase() as u8 } else { 0 };
        let keysym = if code > 0 { name.clone() } else { format!("U{:04X}", character as u32) };
        let special = KEYS.into_iter().find(|(.., sent)| *sent == name).map(Self::from);
        special.unwrap_or(Self { modifiers: 0, sent: name.clone(), name, code, keysym })
    }

    /// What it types in a text field.
    pub fn text(&self) -> &str {
        let types = self.modifiers & !SHIFT == 0 && (self.name == self.sent || self.name == "Enter");
        if types { &self.sent } else { "" }
    }

    pub fn for_x(&self) -> String {
        let held = (0..).zip(MODIFIERS).filter(|(bit, _)| self.modifiers >> bit & 1 == 1);
        held.filter_map(|(_, names)| names.split(' ').next()).chain([&*self.keysym]).collect::<Vec<_>>().join("+")
    }

    /// What a terminal sends. A full-screen program may have asked for the `application` form of the arrows.
    pub fn for_terminal(&self, application: bool) -> String {
        let sent = match self.sent.as_bytes() {
            [letter @ b'@'..=b'z'] if self.modifiers & CTRL != 0 => char::from(letter & 0x1f).into(),
            b"\t" if self.modifiers == SHIFT => "\x1b[Z".into(),
            [0x1b, b'[', _] if application => self.sent.replace('[', "O"),
            _ => self.sent.clone(),
        };
        if self.modifiers & ALT == 0 { sent } else { format!("\x1b{sent}") }
    }
}

impl From<(&str, &str, u8, &str)> for Key {
    fn from((name, keysym, code, sent): (&str, &str, u8, &str)) -> Self {
        Self { modifiers: 0, name: name.into(), code, keysym: keysym.into(), sent: sent.into() }
    }
}
