//! The little that a small model is shown besides the code to rewrite. Every token costs time and attention.

use std::collections::BTreeSet;
use std::ops::Range;

use super::blame::{Blame, Part, Target, is_case, is_stub};
use super::project::{File, Id, is_implicit};
use super::text::{clip, dedent, line_start, mentions, words};

/// Budgets in bytes.
const SURROUNDINGS: usize = 900;
const EXAMPLES: usize = 700;
const GOAL: usize = 2000;

/// The lines of `file` that hold `range`.
pub fn lines(file: &File, range: Range<usize>) -> &str {
    &file.source[line_start(&file.source, range.start)..range.end]
}

/// The code that the target uses or is likely to: imports, constants, types, its class and its helpers.
pub fn surroundings(blame: &Blame, target: &Target) -> String {
    let (project, file) = (blame.project, &blame.project.files[target.file]);
    let (own, owner) = match &target.part {
        Part::Function(index) => (Some(&file.outline.functions[*index]), &file.outline.functions[*index].owner),
        Part::Missing { owner, .. } => (None, owner),
        Part::Item(_) | Part::Span(..) => return String::new(),
    };
    let text = own.map_or("", |own| &file.source[own.start..own.range.end]);
    let used = |name: &str| own.is_some_and(|own| own.names.contains(name) || mentions(&own.doc, name));
    let unwritten = own.is_none_or(|own| is_stub(&file.source, own));

    // Each piece with its rank: the lower, the more it is needed.
    let mut pieces: Vec<(u8, usize, Range<usize>)> = Vec::new();
    for item in file.outline.items.iter().filter(|item| !item.test) {
        let inside = || file.outline.functions.iter().filter(|function| item.range.contains(&function.range.start));
        let is_owner = owner.is_some() && item.name == *owner;
        let wanted = match &item.name {
            Some(name) => is_owner || used(name) || unwritten && inside().next().is_none() && name != "module",
            None => item.import && (unwritten || words(&file.source[item.range.clone()]).skip(1).any(used)),
        };
        match inside().next() {
            None if wanted => pieces.push((u8::from(!is_owner), target.file, item.range.clone())),
            Some(first) if wanted && first.owner.is_some() && first.start > item.range.start => {
                pieces.push((0, target.file, item.range.start..first.start));
            }
            _ => {}
        }
    }
    for (index, other) in file.outline.functions.iter().enumerate() {
        let sibling = owner.is_some() && other.owner == *owner;
        let called =
            own.is_some_and(|own| own.calls.contains(&other.name)) || mentions(blame.goal, &other.name) && unwritten;
        let builds = is_implicit(other) && other.owner.as_deref().is_some_and(|class| sibling || used(class));
        if target.part != Part::Function(index)
            && !other.test
            && (builds || called || sibling && (unwritten || other.range.len() < 120))
        {
            pieces.push((if builds || called { 2 } else { 4 }, target.file, other.range.clone()));
        }
    }
    let foreign = words(text).collect::<BTreeSet<_>>().into_iter().flat_map(|name| project.resolve(name, target.file));
    let foreign = foreign.filter(|id| id.0 != target.file && mentions(&file.source, project.files[id.0].module()));
    pieces.extend(foreign.map(|id| (3, id.0, project.function(id).range.clone())));

    pieces.sort_by_key(|(rank, ..)| *rank);
    let mut room = SURROUNDINGS;
    pieces.retain(|(_, _, range)| room.checked_sub(range.len()).map(|left| room = left).is_some());
    pieces.sort_by_key(|(_, at, range)| (*at == target.file, *at, range.start));
    let shown = pieces.into_iter().map(|(_, at, range)| lines(&project.files[at], range).trim_end());
    shown.collect::<Vec<_>>().join("\n")
}

/// The bodies of the tests that exercise the target: failing ones, then passing ones, which a rewrite must not break.
pub fn examples(blame: &Blame, target: &Target) -> String {
    let project = blame.project;
    let name = target.part.name(&project.files[target.file]);
    let direct = |id: &Id| project.function(*id).names.contains(name);
    let mut tests: Vec<Id> = blame.against(target).filter_map(|clue| clue.test).collect();
    tests.sort_by_key(|id| !direct(id));
    tests.truncate(tests.iter().filter(|id| direct(id)).count().max(1));
    tests.extend(project.ids().filter(|id| is_case(project, *id) && direct(id)).take(20));
    let mut bodies: Vec<String> = Vec::new();
    for id in tests {
        let body = project.files[id.0].source[project.function(id).body.clone()].trim_end();
        let body = plain(&dedent(body.strip_prefix('{').and_then(|body| body.strip_suffix('}')).unwrap_or(body)));
        let room = EXAMPLES.saturating_sub(bodies.iter().map(String::len).sum());
        if !bodies.contains(&body) && (bodies.is_empty() || body.len() <= room) {
            bodies.push(clip(&body, room).to_owned());
        }
    }
    if bodies.is_empty() {
        let scripts = project.files.iter().filter(|file| file.test).flat_map(|file| file.source.lines());
        bodies.extend(
            scripts
                .filter(|line| mentions(line, &format!("{name}(")))
                .take(6)
                .map(|line| clip(line.trim(), 200).into()),
        );
    }
    bodies.join("\n")
}

/// `self.assertEqual(a, b)` as `assert a == b`, which is shorter and which small models have seen far more of.
pub fn plain(test: &str) -> String {
    let call = re!(r"(?m)self\.assert(Equal|True|False|IsNone)\((.*)\)$");
    let rewritten = call.replace_all(test, |found: &regex::Captures| {
        let (arguments, mut depth, mut quote) = (&found[2], 0, None);
        let comma = arguments.char_indices().find(|&(_, c)| {
            match (quote, c) {
                (Some(open), _) => quote = (c != open).then_some(open),
                (None, '"' | '\'') => quote = Some(c),
                (None, '(' | '[' | '{') => depth += 1,
                (None, ')' | ']' | '}') => depth -= 1,
                _ => {}
            }
            c == ',' && depth == 0 && quote.is_none()
        });
        match (&found[1], comma) {
            ("Equal", Some((at, _))) => format!("assert {} =={}", &arguments[..at], &arguments[at + 1..]),
            ("True" | "False", None) => format!("assert {arguments} == {}", &found[1]),
            ("IsNone", None) => format!("assert {arguments} is None"),
            _ => found[0].to_owned(),
        }
    });
    rewritten.into_owned()
}

/// The goal, without the sentences that are only about other functions or about running the tests.
pub fn goal(blame: &Blame, name: &str) -> String {
    let chore = re!(
        r"(?xi)^( look\sin\s\S+\sfirst | (please\s)?(do\snot|don't|never)\s(change|edit|modify|touch)\s(the\s|any\s)?tests?
        | (please\s)?(fix|make|get)(\s(all|the|failing|tests?|bugs?|pass|so|that|to|suite|code|them|and|make))+ )\W*$"
    );
    let about_others = |sentence: &str| {
        let other = |word: &str| {
            !blame.project.named(word).is_empty() && (word.contains('_') || sentence.contains(&format!("`{word}")))
        };
        mentions(blame.goal, name)
            && !mentions(sentence, name)
            && re!(r"^\W*(\w+)").captures(sentence).is_some_and(|first| other(&first[1]))
    };
    let sentences = re!(r"(?s).*?(\.\s+|\n|$)").find_iter(clip(blame.goal, GOAL)).map(|sentence| sentence.as_str());
    sentences.filter(|sentence| !chore.is_match(sentence) && !about_others(sentence)).collect::<String>().trim().into()
}
