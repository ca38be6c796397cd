//! Lays a view's panels out on a frame of any size.

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{self, Fill, Length, Percentage};
use ratatui::layout::{Layout, Rect, Spacing};
use ratatui::style::Style;
use ratatui::symbols::merge::MergeStrategy;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Padding, Widget};

use super::pager::{END, Window};
use super::panels::{Panels, clock, first_line};
use super::review;
use super::scene::Remark;
use super::view::{Asked, Page, View};
use crate::protocol::Rating;
use crate::ui::chat::FOX;
use crate::ui::text::{Rows, cut, hang, lines};
use crate::ui::{Live, Theme, Tone, diff};

/// Narrower than this, panels no longer stand side by side.
const WIDE: u16 = 64;
const WELCOME: &str = "Type a goal, and a swarm takes it on. An Architect plans, agents work side by side in private \
    worktrees, judges vote, and only what passes the checks reaches your files.";

/// Where panels are drawn.
struct Canvas<'a> {
    buffer: &'a mut Buffer,
    theme: Theme,
    compact: bool,
}

impl Canvas<'_> {
    /// Draws a frame, and in it what `fill` gives for the columns and rows that are left.
    fn panel(&mut self, area: Rect, title: &str, fill: impl FnOnce(usize, usize) -> Rows) {
        let (theme, sides) = (self.theme, if self.compact { Borders::TOP | Borders::BOTTOM } else { Borders::ALL });
        let block = Block::new().borders(sides).border_set(theme.border()).border_style(theme.style(Tone::Muted));
        let block =
            block.title(Span::styled(format!(" {title} "), Style::reset().patch(theme.style(Tone::Accent)).bold()));
        let padding = if self.compact { Padding::right(2) } else { Padding::horizontal(1) };
        let block = block.merge_borders(MergeStrategy::Fuzzy).padding(padding);
        let inner = if area.height > 2 { block.inner(area) } else { area };
        if area.height > 2 {
            block.render(area, self.buffer);
        }
        self.rows(inner, &fill(inner.width.into(), inner.height.into()));
    }

    fn rows(&mut self, area: Rect, rows: &[Line]) {
        let more = self.theme.span(Tone::Muted, self.theme.glyph("…", "~"));
        for (row, area) in rows.iter().zip(area.rows()) {
            match usize::from(area.width) {
                width @ 2.. if row.width() > width => (cut(row, width - 1) + more.clone()).render(area, self.buffer),
                _ => row.render(area, self.buffer),
            }
        }
    }
}

/// Two parts of `area` that share a border.
fn halves(layout: fn([Constraint; 2]) -> Layout, first: Constraint, area: Rect) -> [Rect; 2] {
    layout([first, Fill(1)]).spacing(Spacing::Overlap(1)).areas(area)
}

impl View {
    /// Draws all of it.
    pub fn draw(&mut self, frame: &mut Frame) {
        let (area, theme) = (frame.area(), self.output.theme());
        let foot = self.foot(theme, area.width.into()).within(usize::from(area.height).div_ceil(2));
        let heights = [Length((area.height > 3).into()), Fill(1), Length(foot.rows.len() as u16)];
        let [head, body, bottom] = Layout::vertical(heights).areas(area);
        if let Some((column, row)) = foot.cursor {
            frame.set_cursor_position((column as u16, bottom.y + row as u16));
        }
        let canvas = &mut Canvas { buffer: frame.buffer_mut(), theme, compact: self.output.compact };
        canvas.rows(head, &[self.head(theme, head.width.into())]);
        canvas.rows(bottom, &foot.rows);
        match (&self.asked, self.page) {
            (Some((_, Asked::Plan(review))), _) => canvas.panel(body, "Plan", |width, height| {
                let (rows, selected) = review.rows(theme, width);
                self.pager.show_rows(rows, Window { width, height, home: selected.saturating_sub(height / 2) })
            }),
            (Some((_, Asked::Prompt(prompt))), _) => canvas.panel(body, "Approval", |width, height| {
                let window = Window { width, height, home: 0 };
                self.pager.show(&[prompt], |prompt| prompt.details(theme, width), Vec::new(), window)
            }),
            (None, Page::Swarm) if self.scene.run.is_empty() && self.takes_goals => {
                canvas.panel(body, "Swarm", |width, height| {
                    let fox = FOX[usize::from(theme.ascii)].map(|row| theme.span(Tone::Accent, row).into());
                    let words = hang("".into(), &lines(WELCOME, Style::new()), width.min(60));
                    let rows =
                        [vec![Line::default(); height.saturating_sub(8) / 2], fox.into(), vec![Line::default()], words];
                    rows.into_iter().flatten().map(Line::centered).collect()
                });
            }
            (None, Page::Swarm) => self.swarm(canvas, body),
            (None, Page::Dashboard) => self.dashboard(canvas, body),
            (None, page) => {
                let agent = self.agent().filter(|_| matches!(page, Page::Transcript | Page::Diff));
                let whose = agent.map(|it| first_line(&format!(": {} on {}, {}", it.id, it.task, it.doing)));
                let title = format!("{page:?}{}", whose.unwrap_or_default());
                canvas.panel(body, &title, |width, height| self.long_page(theme, width, height));
            }
        }
    }

    fn swarm(&mut self, canvas: &mut Canvas, body: Rect) {
        let (scene, panels) = (&self.scene, Panels { scene: &self.scene, theme: canvas.theme });
        let wanted = u16::try_from(scene.agents.len().max(scene.tasks.len() + 1) + 2).unwrap_or(u16::MAX);
        let height = wanted.max(body.height / 2).min(body.height.saturating_sub((body.height / 5).max(3)));
        let [top, bottom] =
            if body.height < 9 { [body, Rect::ZERO] } else { halves(Layout::vertical, Length(height), body) };
        let [[agents, tasks], [consensus, timeline]] = match body.width {
            ..WIDE => [[top, Rect::ZERO], [Rect::ZERO, bottom]],
            _ => [halves(Layout::horizontal, Percentage(68), top), halves(Layout::horizontal, Percentage(44), bottom)],
        };
        let (roll, selected) = (scene.roll(), self.agent().map(|agent| agent.id.clone()));
        let selected = selected.as_deref();
        canvas.panel(agents, &format!("Agents ({})", roll.len()), |width, height| {
            let at = roll.iter().position(|agent| selected == Some(&agent.id)).unwrap_or(0);
            let first = (at + 1).saturating_sub(height).min(roll.len());
            self.pager.window.height = height;
            panels.agents(&roll[first..roll.len().min(first + height)], selected, width)
        });
        canvas.panel(tasks, "Tasks", |width, height| panels.graph(width, height));
        canvas.panel(consensus, "Consensus", |width, height| panels.latest(&scene.consensus, width, height));
        canvas.panel(timeline, "Timeline", |width, height| panels.latest(&scene.timeline, width, height));
        if body.height > 2 {
            let edge = Rect { x: body.x + 1, y: body.bottom() - 1, width: body.width.saturating_sub(2), height: 1 };
            Span::styled(format!(" {} ", panels.pool()), Style::reset()).render(edge, canvas.buffer);
        }
    }

    fn dashboard(&self, canvas: &mut Canvas, body: Rect) {
        let (theme, panels) = (canvas.theme, Panels { scene: &self.scene, theme: canvas.theme });
        let [top, bottom] = halves(Layout::vertical, Length(7), body);
        let [[status, budget], [messages, garden]] = match body.width {
            ..WIDE => [[top, Rect::ZERO], [bottom, Rect::ZERO]],
            _ => [halves(Layout::horizontal, Percentage(50), top), halves(Layout::horizontal, Percentage(62), bottom)],
        };
        canvas.panel(status, "Status", |width, _| panels.status(width));
        canvas.panel(budget, "Token budget", |width, _| panels.budget(width));
        canvas.panel(messages, "Messages", |width, height| panels.latest(&self.scene.timeline, width, height));
        canvas.panel(garden, "Garden", |width, _| self.garden.iter().flat_map(|it| it.sketch(theme, width)).collect());
    }

    fn long_page(&mut self, theme: Theme, width: usize, height: usize) -> Rows {
        let mut pager = std::mem::take(&mut self.pager);
        let (scene, panels) = (&self.scene, Panels { scene: &self.scene, theme });
        let (document, log) = (Window { width, height, home: 0 }, Window { width, height, home: END });
        let remark = |remark: &Remark| panels.remark(remark, width);
        let rows = match (self.page, self.agent()) {
            (Page::Transcript, Some(agent)) => {
                let (after, text) = (scene.now - scene.began, agent.draft.clone());
                let draft = Remark { after, who: "says".into(), text, tone: None };
                pager.show(&agent.transcript, remark, remark(&draft), log)
            }
            (Page::Diff, _) => {
                let wrap = |text: &String| match diff::is_diff(text) {
                    true => diff::rows(text, theme, width, self.split),
                    false => lines(text, theme.style(Tone::Muted)),
                };
                pager.show(self.diff.as_slice(), wrap, Vec::new(), document)
            }
            (Page::Tasks, _) => {
                let goal = |goal| hang("    ".into(), &lines(goal, Style::new()), width);
                let tasks = scene.tasks.iter().flat_map(|job| [vec![panels.task(job)], goal(&job.task.goal)].concat());
                pager.show_rows([panels.progress(width)].into_iter().chain(tasks).collect(), document)
            }
            (Page::Garden, _) => {
                pager.show(self.garden.as_slice(), |it| it.rows(self.output, width), Vec::new(), document)
            }
            (Page::Consensus, _) => pager.show(&scene.consensus, remark, Vec::new(), log),
            _ => pager.show(&scene.timeline, remark, Vec::new(), log),
        };
        self.pager = pager;
        rows
    }

    /// The run's state and goal on the left, and on the right as much about its source as fits.
    fn head(&self, theme: Theme, width: usize) -> Line<'static> {
        let (scene, dot) = (&self.scene, theme.dot());
        let mut line = Line::from(Span::styled(" foxden ", theme.filled(Tone::Accent).bold()));
        line.push_span(" ");
        line.extend(match self.asked {
            Some(_) => vec![theme.status(Rating::Wilt), " waits for you".into()],
            None => Panels { scene, theme }.state(),
        });
        if scene.run.is_empty() {
            return line;
        }
        line.push_span(theme.span(Tone::Muted, format!("{dot}{}{dot}", clock(scene.now - scene.began))));
        line.push_span(first_line(&scene.goal));
        let model = (width >= 100).then(|| first_line(&scene.model));
        let aside: Vec<String> = model.into_iter().chain(self.source.clone()).collect();
        let aside = theme.span(Tone::Muted, format!(" {}", aside.join(dot)));
        let room = width.saturating_sub(aside.width()).max(width / 2);
        let mut line = cut(&line, room);
        line.extend([" ".repeat(room - line.width()).into(), aside]);
        line
    }

    /// The line that is being typed or the open question, and the keys.
    fn foot(&self, theme: Theme, width: usize) -> Live {
        let (mut foot, keys) = match (&self.line, &self.asked) {
            (Some((agent, editor)), _) => {
                let prompt = agent.as_ref().map_or("Goal > ".into(), |agent| format!("Tell {agent} > "));
                let keys =
                    if agent.is_some() { "Enter send|Esc cancel" } else { "Enter start|Esc look around|Ctrl-C quit" };
                (editor.view(theme.span(Tone::Accent, prompt), width), keys)
            }
            (_, Some((_, Asked::Plan(review)))) => (review.view(theme, width), review::KEYS),
            (_, Some((_, Asked::Prompt(prompt)))) => (prompt.view(theme, width), "PgUp/PgDn scroll|Ctrl-C stop"),
            _ => (Live::default(), self.keys()),
        };
        let gap = if keys.len() + keys.matches('|').count() < width { "  " } else { " " };
        let hints = keys.split('|').filter_map(|hint| hint.split_once(' '));
        let hints = hints
            .flat_map(|(key, does)| [theme.span(Tone::Accent, key), theme.span(Tone::Muted, format!(" {does}{gap}"))]);
        if !self.notice.is_empty() {
            foot.rows.push(theme.span(Tone::Wary, self.notice).into());
        } else if !self.output.compact || self.asked.is_some() {
            foot.rows.push([" ".into()].into_iter().chain(hints).collect());
        }
        foot
    }

    /// What the keys do on this page.
    fn keys(&self) -> &'static str {
        let is_live = self.source.is_none() && self.scene.summary.is_none();
        match self.page {
            Page::Diff => "Esc back|Tab side by side|t transcript|arrows scroll",
            Page::Transcript if is_live => "Esc back|d diff|s steer|p pause|x kill|arrows scroll",
            Page::Transcript => "Esc back|d diff|arrows scroll",
            _ if is_live && !self.scene.run.is_empty() => {
                "Enter transcript|d diff|s steer|p pause|x kill|Tab pages|q stop"
            }
            _ if self.takes_goals => "g new goal|Enter transcript|d diff|Tab pages|q quit",
            _ if self.source.is_none() => "Enter transcript|d diff|Tab pages|q quit",
            _ => "Tab pages|Enter transcript|r replay|Space hold|+/- speed|e end|q quit",
        }
    }
}
