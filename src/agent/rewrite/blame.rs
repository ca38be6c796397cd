//! Weighs the evidence against each piece of code.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use super::evidence::{Clue, Frame};
use super::project::{File, Id, Project, is_implicit};
use super::text::{line_start, mentions, pitfalls, squash, words};
use super::{Fault, missing};
use crate::code::{Function, syntax_errors};
use crate::protocol::Report;

/// The most code, in bytes, that a small model is asked to write back when no one function is to blame.
const MAX_SPAN: usize = 3000;
/// More failures than this add time and no information.
const MAX_CLUES: usize = 200;

/// Code to ask for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub file: usize,
    pub part: Part,
}

/// Which part of a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// By its index in the outline.
    Function(usize),
    Missing {
        name: String,
        owner: Option<String>,
    },
    /// A constant or a type, by its index in the outline.
    Item(usize),
    /// The bytes from one offset to another: a small file, or the lines around an error in a large one.
    Span(usize, usize),
}

impl Part {
    /// What to call it.
    pub fn name<'a>(&'a self, file: &'a File) -> &'a str {
        match self {
            Self::Function(index) => &file.outline.functions[*index].name,
            Self::Missing { name, .. } => name,
            Self::Item(index) => file.outline.items[*index].name.as_ref().unwrap_or(&file.path),
            Self::Span(..) => &file.path,
        }
    }
}

impl From<Id> for Target {
    fn from((file, index): Id) -> Self {
        Self { file, part: Part::Function(index) }
    }
}

type Weights = BTreeMap<Target, f64>;

/// The evidence, weighed.
pub struct Blame<'a> {
    pub project: &'a Project,
    pub goal: &'a str,
    /// Each failure to fix, with the code that could cause it.
    pub clues: Vec<(Clue<'a>, Weights)>,
    /// Every suspect with its share of the blame, largest first.
    pub ranking: Vec<(Target, f64)>,
}

impl<'a> Blame<'a> {
    /// Weighs the failures of `tests`, or all failures if none of those fails.
    pub fn new(project: &'a Project, goal: &'a str, report: &'a Report, tests: &[String]) -> Self {
        let mut clues = Clue::gather(project, report);
        let failing: BTreeSet<Id> = clues.iter().filter_map(|clue| clue.test).collect();
        let wanted = |clue: &Clue| tests.iter().any(|test| Some(&**test) == clue.name);
        if clues.iter().any(wanted) {
            clues.retain(wanted);
        }
        clues.truncate(MAX_CLUES);

        // Runners seldom name the tests that pass, so these are the other tests of the files that ran.
        let mut passes = BTreeMap::<Id, f64>::new();
        let ran = |id: &Id| !failing.is_empty() && !failing.contains(id) && is_case(project, *id);
        for test in project.ids().filter(ran).take(500) {
            for id in reach(project, uses(project, test)).into_keys() {
                *passes.entry(id).or_default() += 1.0;
            }
        }
        let adjust = |mut weights: Weights| {
            for (target, weight) in &mut weights {
                *weight *= prior(project, goal, target, &passes);
            }
            normalise(weights)
        };
        let clues: Vec<_> = (clues.into_iter())
            .map(|clue| {
                let weights = adjust(explain(project, goal, &clue));
                (clue, weights)
            })
            .collect();
        let mut total = Weights::new();
        for (target, weight) in clues.iter().flat_map(|(_, weights)| weights) {
            *total.entry(target.clone()).or_default() += weight;
        }
        if total.is_empty() {
            total = adjust(requested(project, goal));
        }
        let mut ranking = Vec::from_iter(normalise(total));
        ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
        Self { project, goal, clues, ranking }
    }

    /// The name of each suspect, the likeliest first.
    pub fn names(&self) -> Vec<String> {
        self.ranking.iter().map(|(target, _)| target.part.name(&self.project.files[target.file]).into()).collect()
    }

    /// The failures that `target` could explain.
    pub fn against(&self, target: &Target) -> impl Iterator<Item = &Clue<'a>> {
        self.clues.iter().filter(|(_, weights)| weights.contains_key(target)).map(|(clue, _)| clue)
    }

    /// Groups the failures by culprit. Narrow tests go first, so that a broad one is explained by what they found.
    pub fn faults(&self) -> Vec<Fault> {
        let mut clues = Vec::from_iter(&self.clues);
        clues.sort_by_key(|(_, weights)| {
            weights.keys().filter(|target| matches!(target.part, Part::Function(_))).count()
        });
        let mut groups: Vec<(&Target, Vec<String>)> = Vec::new();
        for (clue, weights) in clues {
            let test = clue.name.map(str::to_owned);
            let best = weights.iter().max_by(|a, b| a.1.total_cmp(b.1));
            let mut known = groups.iter_mut().filter(|(culprit, _)| weights.contains_key(culprit));
            match (known.next(), known.next(), best) {
                (Some((_, tests)), None, _) => tests.extend(test),
                (None, _, Some((culprit, _))) => groups.push((culprit, Vec::from_iter(test))),
                _ => {}
            }
        }
        if groups.is_empty() {
            groups.extend(self.ranking.first().map(|(culprit, _)| (culprit, Vec::new())));
        }
        let fault = |(culprit, tests): &(&Target, Vec<String>)| {
            let file = &self.project.files[culprit.file];
            let own = self.clues.iter().filter(|(clue, _)| tests.iter().any(|test| Some(&**test) == clue.name));
            let likely = own.flat_map(|(_, weights)| weights).filter(|(_, weight)| **weight > 0.2);
            let unclaimed = |at: &usize| groups.iter().all(|(other, _)| other.file != *at);
            let others: BTreeSet<usize> = likely.map(|(target, _)| target.file).filter(unclaimed).collect();
            let files = [culprit.file].into_iter().chain(others).map(|at| self.project.files[at].path.clone());
            let goal = format!("{}\nLook in {} first.", self.goal.trim(), file.path);
            Fault { name: culprit.part.name(file).into(), goal, files: files.collect(), tests: tests.clone() }
        };
        let mut faults: Vec<Fault> = groups.iter().map(fault).collect();
        for at in 1..faults.len() {
            if faults[..at].iter().any(|earlier| earlier.name == faults[at].name) {
                faults[at].name += &format!("-{}", at + 1);
            }
        }
        faults
    }
}

/// Whether the function is a test, and not a test's helper.
pub fn is_case(project: &Project, id: Id) -> bool {
    let function = project.function(id);
    project.is_test(id) && (function.test || function.name.to_lowercase().starts_with("test"))
}

/// Whether the function's body only holds the place of one.
pub fn is_stub(source: &str, function: &Function) -> bool {
    let comment = re!(r"(?m)(#|//).*$|/\*.*\*/");
    let placeholder =
        re!(r#"(?xi)^[{\s]*(let\s_\s=.*\s*)*( pass | \.\.\. | raise\sNotImplemented.* | (todo|unimplemented)!.*
        | (throw|panic|raise).*(implement|todo).* )?[};\s]*$"#);
    let body = &source[function.body.clone()];
    let code = comment.replace_all(body, "");
    let promised = re!(r"(?i)todo|not implemented").is_match(body) && words(&code).count() <= 3;
    promised || placeholder.is_match(&code)
}

fn normalise(mut weights: Weights) -> Weights {
    let sum: f64 = weights.values().sum();
    weights.values_mut().for_each(|weight| *weight /= sum);
    weights
}

/// What a function refers to. A name that it does not call may be a property, a callback, or a mere variable.
fn uses(project: &Project, id: Id) -> Vec<(Id, f64)> {
    let function = project.function(id);
    let found = function.names.iter().flat_map(|name| {
        let weight = if function.calls.contains(name) { 1.0 } else { 0.4 };
        project.resolve(name, id.0).into_iter().map(move |id| (id, weight))
    });
    let fixtures = ["setUp", "setup_method"].iter().filter(|_| project.is_test(id));
    found.chain(fixtures.flat_map(|name| project.resolve(name, id.0)).map(|id| (id, 0.3))).collect()
}

/// The code that `start` leads to, weaker with each call on the way.
fn reach(project: &Project, start: Vec<(Id, f64)>) -> BTreeMap<Id, f64> {
    let (mut reached, mut queue) = (BTreeMap::new(), VecDeque::from(start));
    while let Some((id, weight)) = queue.pop_front().filter(|_| reached.len() < 100) {
        if weight > 0.05 && reached.get(&id).is_none_or(|known| weight > *known) {
            reached.insert(id, weight);
            queue.extend(uses(project, id).into_iter().map(|(callee, link)| (callee, weight * link * 0.7)));
        }
    }
    reached.retain(|id, _| !project.is_test(*id));
    reached
}

/// The code that could cause one failure.
fn explain(project: &Project, goal: &str, clue: &Clue) -> Weights {
    let own = |frame: &&Frame| !project.files[frame.file].test && frame.at <= project.files[frame.file].code_end();
    let traced: Vec<&Frame> = clue.frames.iter().filter(own).collect();
    let broken = traced.iter().find(|frame| {
        let file = &project.files[frame.file];
        re!(r"(?i)syntax ?error|Indentation|delimiter|error.*: (expected|unexpected)").is_match(clue.detail)
            && !syntax_errors(Path::new(&file.path), &file.source).is_empty()
    });
    if let Some(frame) = broken {
        return Weights::from([(span(project, frame.file, frame.at), 1.0)]);
    }

    let mut start = clue.test.map_or_else(Vec::new, |test| uses(project, test));
    if let Some(frame) = clue.assertion(project) {
        start.extend(words(frame.text).flat_map(|name| project.resolve(name, frame.file)).map(|id| (id, 1.5)));
    }
    let mut weights = Weights::new();
    let title = squash(clue.name.unwrap_or_default());
    for (id, weight) in reach(project, start) {
        let titled = title.contains(&squash(&project.function(id).name));
        weights.insert(id.into(), if titled { weight * 1.5 } else { weight });
    }
    for (depth, frame) in traced.iter().enumerate() {
        let target = frame.function.map_or_else(|| span(project, frame.file, frame.at), Target::from);
        *weights.entry(target).or_default() += if depth == 0 { 8.0 } else { 0.3 };
    }
    let user = clue.frames.first().map(|frame| frame.file).or(clue.test.map(|(file, _)| file));
    let absent = missing::from_errors(project, goal, clue.detail, user);
    weights.extend(absent.into_iter().map(|target| (target, if traced.is_empty() { 30.0 } else { 2.0 })));
    if weights.is_empty() {
        weights = requested(project, goal);
    }
    if weights.is_empty() {
        // A script of bare assertions, or output that only prints names.
        let script = clue.frames.first().map_or(clue.detail, |frame| &project.files[frame.file].source);
        let named = words(script).flat_map(|name| project.named(name)).map(|id| (*id, 1.0));
        weights.extend(reach(project, named.collect()).into_iter().map(|(id, weight)| (id.into(), weight)));
    }
    with_surroundings(project, weights)
}

/// The code that the goal names.
fn requested(project: &Project, goal: &str) -> Weights {
    let mut weights: Weights = missing::from_goal(project, goal).into_iter().map(|target| (target, 30.0)).collect();
    for (at, file) in project.files.iter().enumerate().filter(|(_, file)| !file.test) {
        let named = file.named_in(goal);
        for (index, function) in file.outline.functions.iter().enumerate().filter(|(_, function)| !function.test) {
            if named || mentions(goal, &function.name) {
                weights.insert((at, index).into(), if mentions(goal, &function.name) { 3.0 } else { 0.3 });
            }
        }
        weights.extend(constants(at, file).filter(|(name, _)| mentions(goal, name)).map(|(_, item)| (item, 1.0)));
        if named && file.code_end() <= MAX_SPAN {
            weights.insert(span(project, at, 0), 1.0);
        }
    }
    weights
}

/// Adds the constants that the suspects use, and the small file of the main one: the fault may be in no function.
fn with_surroundings(project: &Project, mut weights: Weights) -> Weights {
    let functions = weights.iter().filter_map(|(target, weight)| match target.part {
        Part::Function(index) => Some(((target.file, index), *weight)),
        _ => None,
    });
    let functions: Vec<(Id, f64)> = functions.collect();
    for (id, weight) in &functions {
        for (at, file) in project.files.iter().enumerate().filter(|(_, file)| !file.test) {
            let used = constants(at, file).filter(|(name, _)| project.function(*id).names.contains(*name));
            let visible = used.filter(|_| at == id.0 || mentions(&project.files[id.0].source, file.module()));
            weights.extend(visible.map(|(_, item)| (item, weight * 0.25)));
        }
    }
    let main = functions.iter().max_by(|a, b| a.1.total_cmp(&b.1));
    if let Some(((file, _), weight)) = main.filter(|((file, _), _)| project.files[*file].code_end() <= MAX_SPAN / 2) {
        weights.entry(span(project, *file, 0)).or_insert(weight * 0.05);
    }
    weights
}

/// A file's top-level assignments.
fn constants(at: usize, file: &File) -> impl Iterator<Item = (&str, Target)> {
    file.outline.items.iter().enumerate().filter_map(move |(index, item)| {
        let text = &file.source[item.range.clone()];
        let first = file.outline.functions.partition_point(|function| function.range.start < item.range.start);
        let plain = file.outline.functions.get(first).is_none_or(|function| function.range.start >= item.range.end);
        let assigns = plain && !item.test && text.len() <= MAX_SPAN && text.lines().next()?.contains('=');
        Some((item.name.as_deref().filter(|_| assigns)?, Target { file: at, part: Part::Item(index) }))
    })
}

/// All the code of a small file, or the paragraphs around `at` in a large one.
fn span(project: &Project, file: usize, at: usize) -> Target {
    let code = &project.files[file].source[..project.files[file].code_end()];
    if code.len() <= MAX_SPAN {
        return Target { file, part: Part::Span(0, code.len()) };
    }
    let breaks = || re!(r"\n\n+[\w#@/]").find_iter(code).map(|found| line_start(code, found.end()));
    let near = |offset: usize| line_start(code, code.floor_char_boundary(offset));
    let start =
        breaks().take_while(|start| *start <= at).last().unwrap_or(0).max(near(at.saturating_sub(MAX_SPAN / 2)));
    let end = breaks().find(|end| *end > at).unwrap_or(code.len());
    Target { file, part: Part::Span(start, if end > at + MAX_SPAN / 2 { near(at + MAX_SPAN / 2) } else { end }) }
}

/// How much likelier than other code `target` is to be at fault, whichever test fails.
fn prior(project: &Project, goal: &str, target: &Target, passes: &BTreeMap<Id, f64>) -> f64 {
    let file = &project.files[target.file];
    let factor = |applies: bool, factor: f64| if applies { factor } else { 1.0 };
    let named = !matches!(target.part, Part::Span(..)) && mentions(goal, target.part.name(file));
    let general = factor(named, 3.0) * factor(file.named_in(goal), 1.5);
    let Part::Function(index) = target.part else { return general };
    let function = &file.outline.functions[index];
    let builds = is_implicit(function) || function.name == "new" || function.name.starts_with("New");
    let passes = passes.get(&(target.file, index)).unwrap_or(&0.0);
    let only_glue = pitfalls(&file.source[function.body.clone()]) == 0 && !function.calls.is_empty();
    general * factor(builds, 0.2) * factor(only_glue, 0.6) * factor(is_stub(&file.source, function), 10.0)
        / (1.0 + passes).sqrt()
}
