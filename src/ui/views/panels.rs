//! What each panel says, as rows of text. The same rows fill a frame or go down a pipe.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::scene::{Agent, Job, MODEL, Remark, Scene, State};
use crate::protocol::Rating;
use crate::ui::text::{Rows, cut, hang, lines, printable};
use crate::ui::{Theme, Tone};

/// A scene, and how to draw it.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub scene: &'a Scene,
    pub theme: Theme,
}

impl Panels<'_> {
    /// The run's state: a garden word, and plain ones.
    pub fn state(self) -> Vec<Span<'static>> {
        let Scene { summary, agents, prelude, .. } = self.scene;
        let live = agents.iter().filter(|agent| agent.state < State::Paused).count();
        let (status, words) = match summary {
            Some(summary) => (summary.verdict.into(), summary.verdict.label().into()),
            None if self.scene.run.is_empty() => (Rating::Grow, "no run yet".into()),
            None if prelude.is_empty() => (Rating::Wilt, "cut off".into()),
            None if agents.is_empty() => (Rating::Grow, printable(prelude)),
            None => (Rating::Grow, format!("{live} at work")),
        };
        vec![self.theme.status(status), format!(" {words}").into()]
    }

    /// A row for each of `agents`.
    pub fn agents(self, agents: &[&Agent], selected: Option<&str>, width: usize) -> Rows {
        let Self { scene, theme } = self;
        let widest = |name: fn(&Agent) -> &String| scene.agents.iter().map(|it| name(it).width()).max();
        let [id, task] = [widest(|it| &it.id), widest(|it| &it.task)].map(|it| it.unwrap_or(0).min(width / 4));
        let row = |agent: &&Agent| {
            let chosen = selected == Some(&agent.id);
            let name =
                Span::styled(cell(&agent.id, id), if chosen { theme.filled(Tone::Accent) } else { Style::new() });
            let pointer = theme.span(Tone::Accent, if chosen { theme.glyph("›", ">") } else { " " });
            let mut row = Line::from(vec![pointer, self.mark(agent.state), name, " ".into()]);
            row.push_span(theme.span(Tone::Code, cell(&agent.task, task) + " "));
            row.extend(agent.worker.iter().map(|worker| theme.span(Tone::Muted, format!("@{worker} "))));
            if agent.restarts > 0 {
                row.push_span(theme.span(Tone::Wary, format!("{}{} ", theme.glyph("↻", "r"), agent.restarts)));
            }
            let doing = if agent.queued && agent.doing == MODEL { "waits for room in the pool" } else { &agent.doing };
            let tone =
                [None, Some(Tone::Muted), Some(Tone::Wary), Some(Tone::Muted), Some(Tone::Bad), Some(Tone::Muted)];
            row.push_span(Span::styled(first_line(doing), self.style(tone[agent.state as usize])));
            // The end of what it is writing, in whatever room is left.
            let room = width.saturating_sub(row.width() + 1);
            let tail = &agent.draft[agent.draft.ceil_char_boundary(agent.draft.len().saturating_sub(room))..];
            let tail = tail.split_once(' ').filter(|_| tail.len() < agent.draft.len()).map_or(tail, |(_, words)| words);
            let tail = printable(tail).replace('\n', " ");
            row.extend((!tail.is_empty()).then(|| theme.span(Tone::Muted, format!(" {tail}"))));
            row
        };
        agents.iter().map(row).collect()
    }

    /// How many tasks are done.
    pub fn progress(self, width: usize) -> Line<'static> {
        let tasks = &self.scene.tasks;
        let done = tasks.iter().filter(|job| job.state == State::Done).count();
        let count = if tasks.is_empty() { " no plan yet".into() } else { format!(" {done}/{} done", tasks.len()) };
        let bar = self.theme.bar(done as u64, tasks.len() as u64, width.saturating_sub(count.len()).min(30));
        bar.into_iter().chain([count.into()]).collect()
    }

    /// A task in the graph: indented under those that it follows, with what it waits for.
    pub fn task(self, Job { task, state, depth }: &Job) -> Line<'static> {
        let Self { scene, theme } = self;
        let is_open = |id: &&str| scene.tasks.iter().any(|job| job.task.id == *id && job.state != State::Done);
        let open: Vec<&str> = task.depends_on.iter().map(String::as_str).filter(is_open).collect();
        let words = match state {
            State::Waiting if !open.is_empty() => &format!("after {}", open.join(", ")),
            state => ["at work", "ready", "stopped", "in review", "failed", "done"][*state as usize],
        };
        let branch = if *depth == 0 { "" } else { theme.glyph("└", "`") };
        let branch = theme.span(Tone::Muted, format!("{branch:>0$}", (*depth).min(6)));
        let widest = scene.tasks.iter().map(|job| job.task.id.width() + job.depth.min(6)).max().unwrap_or(0).min(12);
        let id = cell(&task.id, widest.saturating_sub(*depth).max(task.id.width())).into();
        Line::from(vec![branch, self.mark(*state), id, theme.span(Tone::Muted, format!(" {}", first_line(words)))])
    }

    /// The task graph within `height` rows. Tasks that are done give way to the others.
    pub fn graph(self, width: usize, height: usize) -> Rows {
        let mut spare = (self.scene.tasks.len() + 1).saturating_sub(height);
        let gives_way = |job: &Job| job.state == State::Done && spare.checked_sub(1).map(|less| spare = less).is_some();
        let shown = self.scene.tasks.iter().zip(self.scene.tasks.iter().map(gives_way)).filter(|(_, gone)| !gone);
        [self.progress(width)].into_iter().chain(shown.map(|(job, _)| self.task(job))).take(height).collect()
    }

    /// The first line of each of the last `height` remarks.
    pub fn latest(self, remarks: &[Remark], width: usize, height: usize) -> Rows {
        let shown = &remarks[remarks.len().saturating_sub(height)..];
        let who = shown.iter().map(|remark| remark.who.width()).max().unwrap_or(0).min(width / 3);
        let row = |remark: &Remark| {
            let time = if width < 48 { String::new() } else { format!("{:>5} ", clock(remark.after)) };
            let head = self.theme.span(Tone::Muted, format!("{time}{} ", cell(&remark.who, who)));
            Line::from(vec![head, Span::styled(first_line(&remark.text), self.style(remark.tone))])
        };
        shown.iter().map(row).collect()
    }

    /// All of a remark.
    pub fn remark(self, Remark { after, who, text, tone }: &Remark, width: usize) -> Rows {
        let head = if width < 40 { "> ".into() } else { format!("{:>5} {} ", clock(*after), cell(who, 11)) };
        hang(self.theme.span(Tone::Muted, head), &lines(text.trim_end(), self.style(*tone)), width)
    }

    /// The pool's cache and throughput, and the restarts, in one line.
    pub fn pool(self) -> String {
        let Self { scene: Scene { backends, usage, restarts, .. }, theme } = self;
        let sum = |gauge: fn(&crate::pool::Load) -> u64| backends.iter().map(gauge).sum::<u64>();
        let cache = match (sum(|it| it.tokens), backends.iter().map(|it| it.capacity).sum::<Option<u64>>()) {
            _ if backends.is_empty() => None,
            (held, Some(capacity)) => Some(format!("cache {}/{}", amount(held), amount(capacity))),
            (held, None) => Some(format!("cache {}", amount(held))),
        };
        let load = cache.as_ref().map(|_| format!("{} running, {} queued", sum(|it| it.running), sum(|it| it.waiting)));
        let hits = usage.cached.map(|cached| format!("{}% hits", cached * 100 / usage.prompt.max(1)));
        let restarts = format!("{restarts} restart{}", if *restarts == 1 { "" } else { "s" });
        let parts = [cache, hits, Some(format!("{:.0} tok/s", self.scene.rate())), load, Some(restarts)];
        parts.into_iter().flatten().collect::<Vec<_>>().join(theme.dot())
    }

    /// The dashboard's facts about the run.
    pub fn status(self, width: usize) -> Rows {
        let Scene { run, model, agents, restarts, now, began, .. } = self.scene;
        let steps: u64 = agents.iter().map(|agent| agent.steps).sum();
        self.table([
            ("State", self.state()),
            ("Run", vec![format!("{run}  {}", clock(now - began)).into()]),
            ("Model", vec![first_line(model).into()]),
            ("Tasks", self.progress(width.saturating_sub(8)).spans),
            ("Agents", vec![format!("{}; steps {steps}, restarts {restarts}", agents.len()).into()]),
        ])
    }

    /// Tokens and steps against their limits. Those are for each agent, so the bars show whoever is nearest to them.
    pub fn budget(self, width: usize) -> Rows {
        let Self { scene: Scene { agents, limits, usage, window, .. }, theme } = self;
        let gauge = |read: fn(&Agent) -> u64, limit: Option<u64>| {
            let used = agents.iter().map(read).max().unwrap_or(0);
            let Some(limit) = limit else { return vec![amount(used).into(), theme.span(Tone::Muted, ", no limit")] };
            let figures = format!(" {}/{}", amount(used), amount(limit)).into();
            theme.bar(used, limit, width.saturating_sub(21).min(30)).into_iter().chain([figures]).collect()
        };
        let cached = usage.cached.map(|cached| format!(", {} from cache", amount(cached))).unwrap_or_default();
        self.table([
            ("Budget", gauge(|agent| agent.spent, limits.token_budget)),
            ("Context", gauge(|agent| agent.context, Some(*window))),
            ("Steps", gauge(|agent| agent.steps, Some(limits.max_iterations.into()))),
            ("Read", vec![format!("{}{cached}", amount(usage.prompt)).into()]),
            ("Written", vec![format!("{}, {:.0} tok/s", amount(usage.completion), self.scene.rate()).into()]),
        ])
    }

    fn table(self, rows: [(&str, Vec<Span<'static>>); 5]) -> Rows {
        let row = |(name, spans)| [self.theme.span(Tone::Muted, cell(name, 8))].into_iter().chain(spans).collect();
        rows.map(row).into()
    }

    fn mark(self, state: State) -> Span<'static> {
        let theme = self.theme;
        let (tone, mark) = match state {
            State::Working => (Tone::Accent, theme.spinner(usize::try_from(self.scene.now / 100).unwrap_or(0)).into()),
            State::Waiting => (Tone::Muted, String::from(theme.glyph("○", "."))),
            State::Paused => (Tone::Wary, theme.glyph("■", "=").into()),
            State::Submitted => (Tone::Code, theme.glyph("◆", "?").into()),
            State::Failed => (Tone::Bad, theme.glyph("✗", "x").into()),
            State::Done => (Tone::Good, theme.glyph("✓", "+").into()),
        };
        theme.span(tone, mark + " ")
    }

    fn style(self, tone: Option<Tone>) -> Style {
        tone.map(|tone| self.theme.style(tone)).unwrap_or_default()
    }
}

/// As much of the first line of `text` as any screen can show.
pub fn first_line(text: &str) -> String {
    let line = text.trim().lines().next().unwrap_or_default();
    printable(&line[..line.floor_char_boundary(1000)])
}

/// `text` in exactly `width` columns.
pub fn cell(text: &str, width: usize) -> String {
    let line = cut(&first_line(text).into(), width);
    format!("{line}{}", " ".repeat(width - line.width()))
}

pub fn clock(milliseconds: i64) -> String {
    format!("{}:{:02}", milliseconds.max(0) / 60_000, milliseconds.max(0) / 1000 % 60)
}

fn amount(count: u64) -> String {
    match count {
        ..1_000 => count.to_string(),
        1_000..100_000 => format!("{:.1}k", count as f64 / 1e3),
        100_000..1_000_000 => format!("{}k", count / 1000),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}
