//! The input line with what surrounds it: history, search in it, and completion.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crossterm::event::KeyCode;
use ratatui::text::Line;

use super::commands::{COMMANDS, names};
use crate::config::{Mode, Palette, Preset};
use crate::safety::Guard;
use crate::ui::text::{Rows, printable};
use crate::ui::{Editor, Input, Live, Theme, Tone};

/// The lines of history that are kept, the files that completion looks through, and the choices that it shows.
const HISTORY: usize = 1000;
const FILES: usize = 20_000;
const MENU: usize = 6;

/// Where the user writes.
pub struct Composer {
    /// The text.
    pub editor: Editor,
    guard: Guard,
    file: PathBuf,
    history: Vec<String>,
    /// Which line of history is showing, and the draft that it stands in for.
    recalled: Option<(usize, String)>,
    /// What is being looked for in the history.
    search: Option<String>,
    /// What could replace the word before the cursor, each with a hint.
    menu: Vec<(String, &'static str)>,
    /// Unset until the user moves in the menu, so that Enter sends what they typed.
    selected: Option<usize>,
    /// A folder and the paths under it, read once for each line.
    listing: Option<(String, Vec<String>)>,
}

impl Composer {
    /// An empty line in the project that `guard` watches over, with the history in `file`.
    pub fn new(guard: Guard, file: PathBuf) -> Self {
        let text = std::fs::read_to_string(&file).unwrap_or_default();
        let lines: Vec<&str> = text.lines().collect();
        let kept = &lines[lines.len().saturating_sub(HISTORY)..];
        if lines.len() > 2 * HISTORY {
            let _ = std::fs::write(&file, kept.join("\n") + "\n");
        }
        let history = kept.iter().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let (editor, recalled, search, menu, selected, listing) = Default::default();
        Self { editor, guard, file, history, recalled, search, menu, selected, listing }
    }

    /// Adds `line` to the history, and `stored` to its file. A history that cannot be saved is no reason to stop.
    pub fn remember(&mut self, line: &str, stored: &str) {
        if !line.trim().is_empty() && self.history.last().is_none_or(|last| last != line) {
            self.history.push(line.into());
            let _ = self.file.parent().map(std::fs::create_dir_all);
            let file = OpenOptions::new().create(true).append(true).mode(0o600).open(&self.file);
            let _ =
                file.and_then(|mut file| file.write_all(format!("{}\n", serde_json::Value::from(stored)).as_bytes()));
        }
    }

    /// Takes one input, and gives the line if that sends it.
    pub fn input(&mut self, input: &Input) -> Option<String> {
        use KeyCode::{Backspace, Char, Down, Enter, Esc, Tab, Up};
        let (code, control) = input.chord();
        let code = match (code, control, self.editor.is_commanding()) {
            (Char('p'), true, _) | (Char('k'), false, true) => Up,
            (Char('n'), true, _) | (Char('j'), false, true) => Down,
            _ => code,
        };
        let (text, head) = (self.editor.text(), self.editor.head());
        let place = self.recalled.as_ref().map_or(self.history.len(), |(place, _)| *place);
        let (choices, last) = (self.menu.len(), self.history.len());
        match (code, control, &mut self.search) {
            (Char('r'), true, search) => {
                let before = if search.is_some() { place } else { last };
                search.get_or_insert_default();
                self.find(before);
            }
            (Char('g'), true, Some(_)) | (Esc, _, Some(_)) => {
                self.search = None;
                self.recall(last);
            }
            (Char(_) | Backspace, false, Some(search)) => {
                match code {
                    Char(key) => search.push(key),
                    _ => _ = search.pop(),
                }
                self.find(last);
            }
            (Up | Down, _, None) if choices > 0 => {
                let step = if code == Up { choices - 1 } else { 1 };
                self.selected = Some((self.selected.unwrap_or(0) + step) % choices);
            }
            (Tab, _, None) | (Enter, _, None) if code == Tab || self.selected.is_some() => {
                let (choice, _) = self.menu.get(self.selected.unwrap_or(0))?;
                let gap = if choice.ends_with('/') { "" } else { " " };
                self.editor.replace(self.word().len(), &format!("{choice}{gap}"));
                self.suggest();
            }
            (Esc, _, None) if choices > 0 && !self.editor.vi => (self.menu, self.selected) = Default::default(),
            (Up, _, None) if !head.contains('\n') || self.history.get(place).is_some_and(|line| line == text) => {
                self.recall(place.checked_sub(1)?);
            }
            (Down, _, None) if !text[head.len()..].contains('\n') => self.recall(place + 1),
            _ => {
                self.search = None;
                let line = self.editor.input(input);
                if line.is_some() {
                    (self.recalled, self.listing) = (None, None);
                }
                self.suggest();
                return line;
            }
        }
        None
    }

    /// Empties the line, and says whether there was anything to empty.
    pub fn clear(&mut self) -> bool {
        let had = !self.editor.text().is_empty() || self.search.is_some();
        self.editor.set("");
        (self.recalled, self.search, self.menu, self.selected) = Default::default();
        had
    }

    /// The line itself.
    pub fn view(&self, theme: Theme, width: usize) -> Live {
        self.editor.view(theme.pointer(), width)
    }

    /// What goes under the line while the user searches or completes.
    pub fn hints(&self, theme: Theme) -> Rows {
        if let Some(search) = &self.search {
            let found = self.editor.text().to_lowercase().contains(&search.to_lowercase());
            let label = if found { "  search history: " } else { "  not in history: " };
            return vec![Line::from(vec![theme.span(Tone::Muted, label), printable(search).into()])];
        }
        let selected = self.selected.unwrap_or(0);
        let row = |(index, (choice, hint)): (usize, &(String, &str))| {
            let style = if index == selected { theme.style(Tone::Accent).bold() } else { Default::default() };
            let choice = ratatui::text::Span::styled(format!("  {:<14}", printable(choice)), style);
            Line::from(vec![choice, theme.span(Tone::Muted, *hint)])
        };
        self.menu.iter().enumerate().skip((selected + 1).saturating_sub(MENU)).take(MENU).map(row).collect()
    }

    /// Shows the line of history at `place`, or past the last of them the draft.
    fn recall(&mut self, place: usize) {
        let draft = self.recalled.take().map_or_else(|| self.editor.text().into(), |(_, draft)| draft);
        self.editor.set(self.history.get(place).unwrap_or(&draft));
        self.recalled = (place < self.history.len()).then_some((place, draft));
        self.menu.clear();
    }

    fn find(&mut self, before: usize) {
        let wanted = self.search.clone().unwrap_or_default().to_lowercase();
        let found = self.history[..before].iter().rposition(|line| line.to_lowercase().contains(&wanted));
        found.into_iter().for_each(|place| self.recall(place));
    }

    fn word(&self) -> &str {
        self.editor.head().rsplit(char::is_whitespace).next().unwrap_or_default()
    }

    fn suggest(&mut self) {
        let word = self.word().to_owned();
        let plain = |choices: Vec<String>| choices.into_iter().map(|choice| (choice, "")).collect();
        let mut menu: Vec<_> = match self.editor.head().strip_suffix(&word).unwrap_or_default() {
            "" if word.starts_with('/') => COMMANDS.iter().map(|(name, _, hint)| (format!("/{name}"), *hint)).collect(),
            "/mode " => plain(names::<Mode>()),
            "/theme " => plain(names::<Palette>()),
            "/hooks " => plain(names::<Preset>()),
            _ => Vec::new(),
        };
        menu.retain(|(choice, _)| choice.starts_with(&word));
        menu.extend(word.strip_prefix('@').map(|typed| plain(self.paths(typed))).unwrap_or_default());
        (self.menu, self.selected) = (menu, None);
    }

    /// The paths that start with what was typed, and then those that hold its last part further down.
    fn paths(&mut self, typed: &str) -> Vec<String> {
        let (folder, name) = typed.split_at(typed.rfind('/').map_or(0, |at| at + 1));
        let (root, name) = (self.guard.root(), name.to_lowercase());
        if folder.starts_with('/') || folder.contains("..") {
            return Vec::new();
        }
        self.listing.take_if(|(listed, _)| listed != folder);
        let (_, paths) = self.listing.get_or_insert_with(|| (folder.into(), list(&root.join(folder))));
        let mut found: Vec<_> =
            paths.iter().filter_map(|path| Some((path.to_lowercase().find(&name)?, path))).collect();
        found.sort_by_key(|(at, path)| (*at > 0, path.trim_end_matches('/').matches('/').count(), *path));
        let paths = found.into_iter().map(|(_, path)| format!("{folder}{path}"));
        let mention = |path: String| if path.contains(' ') { format!("@\"{path}\"") } else { format!("@{path}") };
        paths.filter(|path| self.guard.allows(&root.join(path))).take(50).map(mention).collect()
    }
}

fn list(folder: &Path) -> Vec<String> {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.hidden(false).require_git(false).filter_entry(|entry| entry.file_name() != ".git");
    let name = |entry: ignore::DirEntry| {
        let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
        Some(format!("{}{slash}", entry.path().strip_prefix(folder).ok()?.to_str()?))
    };
    walk.build().flatten().skip(1).take(FILES).filter_map(name).collect()
}
