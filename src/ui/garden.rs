//! The codebase as a garden: a bed for each folder, and for each source file a plant that its size, age, churn and
//! tests have shaped.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};
use ratatui::text::{Line, Span};
use serde::Serialize;

use super::text::{Rows, printable, wrap};
use super::{Output, Theme, Tone};
use crate::checks::is_test;
use crate::config::{Project, read_text};
use crate::protocol::Rating;
use crate::safety::{Access, Guard};
use crate::workspace::commit_times;

const DAY: i64 = 86_400;
const MAX_FILES: usize = 50_000;
/// The files of one folder that are listed, unless the output is verbose.
const LISTED: usize = 8;
/// The lines from which a plant is one row taller.
const HEIGHTS: [usize; 2] = [60, 250];
/// Each status with its plant, its plant in ASCII, and its meaning.
const KINDS: [(Rating, &str, &str, &str); 4] = [
    (Rating::Bloom, "✿", "@", "tested"),
    (Rating::Grow, "♣", "Y", "no tests yet"),
    (Rating::Wilt, "ɼ", "r", "big or busy"),
    (Rating::Frost, "❄", "*", "idle a year"),
];

/// One source file.
#[derive(Debug, Serialize)]
pub struct Plant {
    path: String,
    lines: usize,
    /// Days since its first commit, or else since it was written.
    age_days: i64,
    /// The same for its last.
    idle_days: i64,
    /// Its commits in the last 90 days.
    churn: usize,
    /// Whether it holds tests, or a test file names it.
    tested: bool,
    status: Rating,
}

/// A project's source files.
#[derive(Debug, Default)]
pub struct Garden {
    /// In the order of their paths.
    pub plants: Vec<Plant>,
}

impl Garden {
    /// Looks at the source files under `path`, leaving out what git ignores and what the path rules deny.
    pub fn survey(project: &Project, path: &str) -> Result<Self> {
        let guard = Guard::of(project)?;
        let start = guard.resolve(path, Access::Read)?;
        ensure!(start.absolute().exists(), "{path} does not exist");
        let foreign = re!(r"(^|/)(node_modules|venv|target|vendor)$|\.min\.js$");
        let mut walk = guard.walk(guard.root(), |path, _| !foreign.is_match(&path.to_string_lossy()));
        let files = walk.hidden(true).build().flatten();
        let source = re!(
            r"\.(rs|py|go|[cm]?[jt]sx?|java|kt|scala|c|h|cc|[ch]pp|cs|rb|php|swift|sh|lua|zig|exs?|hs|dart|vue|sql)$"
        );
        let files =
            files.filter(|file| file.file_type().is_some_and(|kind| kind.is_file()) && guard.allows(file.path()));
        let files = files.filter(|file| source.is_match(&file.file_name().to_string_lossy()));

        let (commits, now) = (commit_times(guard.root()), jiff::Timestamp::now().as_second());
        let (mut plants, mut named) = (Vec::new(), HashSet::new());
        for file in files.take(MAX_FILES) {
            let path = guard.relative(file.path()).to_string_lossy().into_owned();
            // One that is too big to read was not written by hand.
            let Ok(text) = read_text(file.path()) else { continue };
            if is_test(&path) {
                named.extend(names_in_test(&path, &text).map(String::from));
            }
            let written = file.metadata().ok().and_then(|it| jiff::Timestamp::try_from(it.modified().ok()?).ok());
            let times = commits.get(&path).map_or(&[][..], Vec::as_slice);
            let days = |time: Option<&i64>| {
                (now - time.copied().or(written.map(|at| at.as_second())).unwrap_or(now)).max(0) / DAY
            };
            let plant = Plant {
                lines: text.lines().count(),
                age_days: days(times.last()),
                idle_days: days(times.first()),
                churn: times.iter().filter(|time| now - **time < 90 * DAY).count(),
                tested: is_test(&path) || re!(r"(?m)^\s*(#\[(cfg\(test\)|(\w+::)?test)\]|@Test\b)").is_match(&text),
                status: Rating::Grow,
                path,
            };
            plants.extend(file.path().starts_with(start.absolute()).then_some(plant));
        }
        for plant in &mut plants {
            plant.tested |= module(&plant.path).is_some_and(|name| named.contains(name));
            plant.status = match plant {
                Plant { tested: true, .. } => Rating::Bloom,
                Plant { idle_days: 365.., .. } => Rating::Frost,
                Plant { churn: 5.., .. } | Plant { lines: 300.., .. } => Rating::Wilt,
                _ => Rating::Grow,
            };
        }
        plants.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self { plants })
    }

    /// Each bed with its plants, and its files that need most care. Then what the plants mean.
    pub fn rows(&self, output: Output, width: usize) -> Rows {
        let (theme, mut rows) = (output.theme(), Vec::new());
        for (folder, mut plants) in self.beds() {
            for row in plants.chunks((width / 2).max(1)).filter(|_| !output.compact) {
                let height = |plant: &Plant| HEIGHTS.iter().filter(|lines| plant.lines >= **lines).count();
                for level in (0..=row.iter().map(|plant| height(plant)).max().unwrap_or(0)).rev() {
                    let part = |plant: &&Plant| match height(plant).checked_sub(level) {
                        None => "  ".into(),
                        Some(0) => crown(plant.status, theme),
                        Some(_) => theme.span(Tone::Good, theme.glyph("│ ", "| ")),
                    };
                    rows.push(row.iter().map(part).collect());
                }
            }
            let soil = theme.glyph("▔", "~").repeat((plants.len() * 2).min(width));
            rows.extend((!output.compact).then(|| theme.span(Tone::Code, soil).into()));
            let lines: usize = plants.iter().map(|plant| plant.lines).sum();
            let size = theme.span(Tone::Muted, format!("  files {}, lines {lines}", plants.len()));
            rows.push(Line::from(vec![theme.span(Tone::Accent, printable(folder)), size]));
            plants.sort_by_key(|plant| std::cmp::Reverse((plant.status == Rating::Wilt, plant.churn, plant.lines)));
            let rest = plants.split_off(if output.verbose { plants.len() } else { plants.len().min(LISTED) }).len();
            rows.extend(plants.iter().map(|plant| plant.row(theme)));
            rows.extend(
                (rest > 0).then(|| theme.span(Tone::Muted, format!("  and {rest} more; -v lists them")).into()),
            );
            rows.extend((!output.compact).then(Line::default));
        }
        [rows, self.legend(theme)].concat()
    }

    /// What the plants mean, then each bed in brief.
    pub fn sketch(&self, theme: Theme, width: usize) -> Rows {
        let bed = |(folder, plants): (&str, Vec<&Plant>)| {
            let name = theme.span(Tone::Muted, format!("{} ", printable(folder)));
            let crowns = plants.iter().take(width * 2).map(|plant| crown(plant.status, theme));
            wrap(&[name].into_iter().chain(crowns).collect(), width)
        };
        let beds = self.beds().into_iter().take(100).flat_map(bed);
        self.legend(theme).into_iter().chain([Line::default()]).chain(beds).collect()
    }

    fn beds(&self) -> BTreeMap<&str, Vec<&Plant>> {
        self.plants.iter().fold(BTreeMap::new(), |mut beds, plant| {
            let folder = plant.path.rfind('/').map_or("./", |at| &plant.path[..=at]);
            beds.entry(folder).or_default().push(plant);
            beds
        })
    }

    fn legend(&self, theme: Theme) -> Rows {
        if self.plants.is_empty() {
            return vec!["No source files grow here.".into()];
        }
        let kind = |(status, .., meaning): (Rating, &str, &str, &str)| {
            let count = self.plants.iter().filter(|plant| plant.status == status).count();
            Line::from(vec![crown(status, theme), theme.status(status), format!(" {count} {meaning}").into()])
        };
        KINDS.map(kind).into()
    }
}

fn crown(status: Rating, theme: Theme) -> Span<'static> {
    let (_, fancy, plain, _) = KINDS[status as usize];
    theme.span(status.into(), format!("{} ", theme.glyph(fancy, plain)))
}

impl Plant {
    fn row(&self, theme: Theme) -> Line<'static> {
        let Self { path, lines, age_days, churn, tested, status, .. } = self;
        let name = printable(path.rsplit('/').next().unwrap_or(path)).replace('\n', " ");
        let name =
            " ".repeat(6 - status.to_string().len()) + &console::pad_str(&name, 22, console::Alignment::Left, None);
        let tests = if *tested { "tested" } else { "no tests" };
        let age = format!("{age_days}d");
        let facts = theme.span(Tone::Muted, format!("{lines:>5} lines  age {age:<6} churn {churn:<3} {tests}"));
        Line::from(vec!["  ".into(), crown(*status, theme), theme.status(*status), name.into(), facts])
    }
}

/// The words by which the test file at `path` may name what it tests: those of its imports and of its own name.
fn names_in_test<'a>(path: &'a str, text: &'a str) -> impl Iterator<Item = &'a str> {
    let imports = re!(r"(?m)^.*\b(import|from|use|require|include|source)\b.*$").find_iter(text);
    let lines = imports.map(|line| line.as_str()).chain(path.rsplit('/').next());
    let words = lines.flat_map(|line| re!(r"[\w-]+").find_iter(line)).map(|word| word.as_str());
    words.flat_map(|word| [word, word.trim_start_matches("test_").trim_end_matches("_test")])
}

/// The name by which other files import the one at `path`.
fn module(path: &str) -> Option<&str> {
    let stem = Path::new(path).file_stem()?.to_str()?;
    if matches!(stem, "mod" | "index" | "__init__") { path.rsplit('/').nth(1) } else { Some(stem) }
}
