//! Overviews of a tree: its size and complexity, and a map of what the rest of it depends on.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::{Index, Kind, Language, Symbol};

/// The rows of each list in the survey of a folder. A file's lists are whole.
const TOP: usize = 10;
const SYMBOLS_PER_FILE: usize = 8;
/// PageRank's: the share of a file's rank that it hands on, and how often it does.
const DAMPING: f64 = 0.85;
const ROUNDS: usize = 12;

/// The size, complexity and imports of a folder or a file.
#[derive(Debug, Default, Serialize)]
pub struct Survey {
    /// By language, with "Other" for text in none that is known.
    languages: BTreeMap<&'static str, Size>,
    /// The most complex first.
    functions: Vec<Function>,
    /// Each with the number of times that it occurs, the commonest first.
    imports: Vec<(String, usize)>,
}

#[derive(Debug, Default, Serialize)]
struct Size {
    files: usize,
    lines: i64,
    functions: usize,
    symbols: usize,
}

#[derive(Debug, Serialize)]
struct Function {
    name: String,
    path: String,
    line: usize,
    lines: usize,
    complexity: usize,
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.languages.is_empty() {
            return write!(f, "No text files.");
        }
        write!(f, "{:<12}{:>8}{:>10}{:>11}{:>9}", "Language", "Files", "Lines", "Functions", "Symbols")?;
        for (name, Size { files, lines, functions, symbols }) in &self.languages {
            write!(f, "\n{name:<12}{files:>8}{lines:>10}{functions:>11}{symbols:>9}")?;
        }
        for (at, Function { name, path, line, lines, complexity }) in self.functions.iter().enumerate() {
            let title = if at == 0 { "\n\nFunctions, the most complex first" } else { "" };
            write!(f, "{title}\n  {path}:{line}: {name}: complexity {complexity}, length {lines}")?;
        }
        for (at, (import, count)) in self.imports.iter().enumerate() {
            let times = if *count > 1 { format!(" ({count} times)") } else { String::new() };
            write!(f, "{}\n  {import}{times}", if at == 0 { "\n\nImports" } else { "" })?;
        }
        Ok(())
    }
}

impl Index {
    /// Sums up what is in `scope`.
    pub fn survey(&self, scope: &str) -> Result<Survey> {
        let (mut survey, mut imports, files) = (Survey::default(), BTreeMap::new(), self.within(scope));
        let mut length = self.db.prepare_cached("SELECT lines FROM files WHERE id = ?")?;
        let most = if files.len() > 1 { TOP } else { usize::MAX };
        self.each(&files, |file, facts| {
            let (path, id) = files[file];
            let language = Language::of(Path::new(path));
            let lines: i64 = length.query_one([id], |row| row.get(0))?;
            if lines == 0 && language.is_none() {
                return Ok(());
            }
            let size = survey.languages.entry(language.map_or("Other", |language| language.name)).or_default();
            (size.files, size.lines, size.symbols) =
                (size.files + 1, size.lines + lines, size.symbols + facts.symbols.len());
            for symbol in facts.symbols.iter().filter(|symbol| symbol.kind.is_callable()) {
                let &Symbol { at, lines: [first, last], complexity, .. } = symbol;
                if survey.functions.get(most - 1).is_none_or(|least| least.complexity < complexity) {
                    let (name, line, lines) = (symbol.title(), at.line + 1, last - first + 1);
                    survey.functions.push(Function { name, path: path.into(), line, lines, complexity });
                }
                size.functions += 1;
            }
            survey.functions.sort_by_key(|function| Reverse(function.complexity));
            survey.functions.truncate(most);
            facts.imports.into_iter().for_each(|import| *imports.entry(import).or_default() += 1);
            Ok(())
        })?;
        survey.imports.extend(imports);
        survey.imports.sort_by_key(|(_, count)| Reverse(*count));
        survey.imports.truncate(most);
        Ok(survey)
    }

    /// The source files in `scope` with their most used symbols, within `room` bytes.
    ///
    /// Files are ranked by PageRank over "uses a name that it defines", starting from those that fit `topic`, if any.
    pub fn map(&self, topic: &str, scope: &str, room: usize) -> Result<String> {
        let mut files = self.within(scope);
        files.retain(|(path, _)| Language::of(Path::new(path)).is_some());
        let Graph { names, definers, uses } = self.graph(&files)?;
        let mut start = vec![1.0; files.len()];
        for (place, path) in self.ranked(topic, scope)?.into_iter().take(TOP).enumerate() {
            let file = files.binary_search_by_key(&path, |(path, _)| path);
            file.into_iter().for_each(|file| start[file] += 10.0 * files.len() as f64 / (place + 1) as f64);
        }
        let (mut ranks, mut credit) = (start.clone(), vec![0.0; names.len()]);
        for _ in 0..ROUNDS {
            credit.fill(0.0);
            for (used, rank) in uses.iter().zip(&ranks) {
                used.iter().for_each(|name| credit[*name] += DAMPING * rank / used.len() as f64);
            }
            ranks.clone_from(&start);
            for (definers, credit) in definers.iter().zip(&credit) {
                definers.iter().for_each(|(file, weight)| ranks[*file] += credit * weight / definers.len() as f64);
            }
        }

        let (mut order, mut map) = (Vec::from_iter(0..files.len()), String::new());
        order.sort_by(|a, b| ranks[*b].total_cmp(&ranks[*a]));
        for (shown, file) in order.into_iter().enumerate() {
            let worth = |symbol: &Symbol| {
                let name = names[symbol.name.as_str()];
                (credit[name] + f64::EPSILON) * weight(symbol) / definers[name].len() as f64
            };
            let mut symbols = self.facts(files[file].1)?.symbols;
            symbols.retain(is_shown);
            symbols.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
            symbols.truncate(SYMBOLS_PER_FILE);
            symbols.sort_by_key(|symbol| symbol.at);
            let rows = String::from_iter(symbols.iter().map(|it| format!("  {}: {}\n", it.at.line + 1, it.signature)));
            if map.len() + rows.len() > room && shown > 0 {
                write!(map, "[and {} more files]", files.len() - shown)?;
                break;
            }
            write!(map, "{}\n{rows}", files[file].0)?;
        }
        Ok(map.trim_end().into())
    }

    fn graph(&self, files: &[(&str, i64)]) -> Result<Graph> {
        let Graph { mut names, mut definers, mut uses } = Graph::default();
        self.each(files, |file, facts| {
            let mut number = |name| {
                let next = names.len();
                *names.entry(name).or_insert(next)
            };
            uses.push(Vec::from_iter(facts.uses.into_iter().map(&mut number)));
            let shown = facts.symbols.into_iter().filter(is_shown);
            let defined = Vec::from_iter(shown.map(|symbol| (weight(&symbol), number(symbol.name))));
            definers.resize_with(names.len(), Vec::new);
            defined.into_iter().for_each(|(weight, name)| definers[name].push((file, weight)));
            Ok(())
        })?;
        for (file, used) in uses.iter_mut().enumerate() {
            let is_foreign = |of: &[(usize, f64)]| !of.is_empty() && of.binary_search_by_key(&file, |it| it.0).is_err();
            used.retain(|name| is_foreign(&definers[*name]));
        }
        Ok(Graph { names, definers, uses })
    }
}

/// Which files use the names that others define. Files and names are numbered.
#[derive(Default)]
struct Graph {
    names: HashMap<String, usize>,
    /// For each name, the files that define it, with how much of its credit is theirs.
    definers: Vec<Vec<(usize, f64)>>,
    /// For each file, the names that it uses and that only others define.
    uses: Vec<Vec<usize>>,
}

fn is_shown(symbol: &Symbol) -> bool {
    !symbol.kind.is_detail() && !symbol.kind.is_echo() && symbol.kind != Kind::Module
}

/// How likely a use of the symbol's name is to mean it. `get` or `len` mostly means some library's.
fn weight(symbol: &Symbol) -> f64 {
    let is_plain = symbol.name.len() < 8 && symbol.name.bytes().all(|byte| byte.is_ascii_lowercase());
    (if is_plain { 0.2 } else { 1.0 }) * (if symbol.owner.is_some() { 0.3 } else { 1.0 })
}
