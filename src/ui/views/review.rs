//! A plan that waits for the user, who may approve it, amend it, or ask for another.

use crossterm::event::KeyCode;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::panels::first_line;
use crate::protocol::{Answer, Task};
use crate::ui::text::{Rows, hang, lines};
use crate::ui::{Editor, Input, Live, Theme, Tone};

pub const KEYS: &str = "y start|n replan|e goal|f files|w waits|r role|c check|a add|d drop";

/// A part of a task that can be edited: its key, its name, and how to read and write it as one line.
type Field = (char, &'static str, fn(&Task) -> String, fn(&mut Task, String));

const FIELDS: [Field; 5] = [
    ('e', "Goal", |task| task.goal.clone(), |task, text| task.goal = text),
    ('f', "Files", |task| task.files.join(", "), |task, text| task.files = list(&text)),
    ('w', "Waits for", |task| task.depends_on.join(", "), |task, text| task.depends_on = list(&text)),
    ('c', "Check", |task| task.check.clone().unwrap_or_default(), |task, text| task.check = Some(text)),
    ('r', "Role", |task| task.role.clone(), |task, text| task.role = text),
];

fn list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
}

pub struct Review {
    tasks: Vec<Task>,
    /// Why the last amendment was not taken.
    fault: String,
    selected: usize,
    /// The line that is being typed: a field of the selected task, or else what the planner should change.
    typing: Option<(Option<Field>, Editor)>,
}

impl Review {
    pub fn new(tasks: Vec<Task>, fault: String) -> Self {
        Self { tasks, fault, selected: 0, typing: None }
    }

    pub fn input(&mut self, input: &Input) -> Option<Answer> {
        let code = input.key();
        if let Some((field, editor)) = &mut self.typing {
            let text = if code == Some(KeyCode::Esc) { None } else { Some(editor.input(input)?.trim().to_owned()) };
            let field = *field;
            self.typing = None;
            let Some((.., write)) = field else { return text.map(Answer::No) };
            write(self.tasks.get_mut(self.selected)?, text?);
            return None;
        }
        match code? {
            KeyCode::Enter | KeyCode::Char('y') => return Some(Answer::Plan(self.tasks.clone())),
            KeyCode::Char('q') => return Some(Answer::No(String::new())),
            KeyCode::Char('n') => self.typing = Some((None, Editor::default())),
            KeyCode::Up | KeyCode::Char('k') => self.selected = self.selected.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.selected += 1,
            KeyCode::Char('d') if self.tasks.len() > 1 => {
                let dropped = self.tasks.remove(self.selected).id;
                self.tasks.iter_mut().for_each(|task| task.depends_on.retain(|id| *id != dropped));
            }
            KeyCode::Char('a') => {
                let id = (1..).map(|n| format!("added-{n}")).find(|id| self.tasks.iter().all(|task| task.id != *id))?;
                (self.selected, self.typing) = (self.tasks.len(), Some((Some(FIELDS[0]), Editor::default())));
                self.tasks.push(Task::whole(&id, ""));
            }
            KeyCode::Char(key) => {
                let (field, mut editor) = (FIELDS.into_iter().find(|field| field.0 == key)?, Editor::default());
                editor.set(&field.2(self.tasks.get(self.selected)?));
                self.typing = Some((Some(field), editor));
            }
            _ => {}
        }
        self.selected = self.selected.min(self.tasks.len().saturating_sub(1));
        None
    }

    /// Every task in full, and the row at which the selected one starts.
    pub fn rows(&self, theme: Theme, width: usize) -> (Rows, usize) {
        let (mut rows, mut at) = (Vec::new(), 0);
        for (index, task) in self.tasks.iter().enumerate() {
            let (pointer, style) = match index == self.selected {
                true => (theme.pointer(), theme.filled(Tone::Accent)),
                false => ("  ".into(), theme.style(Tone::Code)),
            };
            at = if index == self.selected { rows.len() } else { at };
            let facts = FIELDS[1..].iter().map(|(_, name, read, _)| (name.to_lowercase(), read(task)));
            let facts: Vec<_> =
                facts.filter(|(_, it)| !it.is_empty()).map(|(name, it)| format!("{name} {it}")).collect();
            let mut text = lines(&task.goal, Style::new());
            let goal = text.drain(..text.len().min(1)).flat_map(|line| line.spans);
            let head: Line = [Span::styled(first_line(&task.id), style), " ".into()].into_iter().chain(goal).collect();
            text.insert(0, head);
            rows.extend(hang(pointer, &text, width));
            rows.extend(hang("    ".into(), &lines(&facts.join(theme.dot()), theme.style(Tone::Muted)), width));
        }
        (rows, at)
    }

    /// The question, or the line that is being typed.
    pub fn view(&self, theme: Theme, width: usize) -> Live {
        let Some((field, editor)) = &self.typing else {
            let mut rows = hang(theme.span(Tone::Bad, "! "), &lines(&self.fault, theme.style(Tone::Bad)), width);
            rows.push(theme.span(Tone::Wary, "? ") + Span::styled("Start this plan?", Style::new().bold()));
            return Live { rows, cursor: None };
        };
        let name = field.map_or("What should change? (nothing stops the run)", |field| field.1);
        let prompt = if name.len() * 3 < width * 2 { format!("{name} > ") } else { "> ".into() };
        editor.view(theme.span(Tone::Accent, prompt), width)
    }
}
