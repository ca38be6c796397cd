//! The ways of asking for the same code.
//!
//! A small model that is shown faulty code tends to copy it. So most forms hide the code, or some of it, or start the
//! reply in a way that a copy cannot continue.

use std::cmp::Reverse;
use std::ops::Range;

use super::ask::Turn;
use super::blame::{Part, is_stub};
use super::context::lines;
use super::idiom::Idiom;
use super::project::File;
use super::text::{indent_at, indent_unit, line_start, mentions, pitfalls};
use crate::code::Function;

/// A way of asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Write it from its signature, doc and tests, with the faulty body hidden.
    Write,
    /// The same, with the reply started on a comment, so that the model plans.
    Steps,
    /// Fill in one hidden line, with the reply started up to there.
    Blank,
    /// Correct it, with the code and the failure shown.
    Repair,
    /// The same, with the reply started on a special case.
    Guard,
    /// The same, with the reply started on what is wrong.
    Explain,
}

impl Form {
    /// The form for this turn, and how many earlier turns had it.
    pub(super) fn pick(file: &File, part: &Part, turn: Turn) -> (Self, usize) {
        use Form::*;
        // Four racers walk a list in order. Its length is odd, so that a lone agent comes to every entry too.
        let forms: &[Self] = match part {
            Part::Function(index) => match &file.outline.functions[*index] {
                function if is_stub(&file.source, function) => &[Write, Steps, Write, Steps, Steps],
                function if !file.source[function.body.clone()].starts_with(['{', '\n']) => &[Write, Repair, Explain],
                function => {
                    match file.source[function.body.clone()].lines().filter(|line| line.trim().len() > 1).count() {
                        0..=2 => &[Write, Guard, Repair, Steps, Guard, Write, Explain, Write, Steps],
                        3..=12 => &[Write, Guard, Blank, Steps, Guard, Write, Blank, Repair, Steps, Blank, Explain],
                        _ => &[Blank, Guard, Repair, Blank, Guard, Write, Blank, Explain, Blank],
                    }
                }
            },
            Part::Missing { .. } | Part::Span(0, 0) => &[Write],
            Part::Item(_) | Part::Span(..) => &[Repair, Explain, Repair],
        };
        let step = turn.attempt as usize + turn.sample as usize * 4;
        let (laps, at) = (step / forms.len(), step % forms.len());
        let count = |among: &[Self]| among.iter().filter(|form| **form == forms[at]).count();
        (forms[at], laps * count(forms) + count(&forms[..at]))
    }
}

/// What a failure says about where in a function the fault is.
pub struct Hint<'a> {
    /// The assertion and its message.
    pub failure: &'a str,
    /// The offset of the line that raised the error.
    pub line: Option<usize>,
}

/// The code asked for, as one form presents it.
pub struct Subject {
    /// What to call it in a sentence.
    pub title: String,
    /// What the prompt shows of it.
    pub code: String,
    /// What the reply starts with.
    pub head: String,
}

impl Subject {
    /// `round` counts earlier uses of `form`.
    pub fn new(file: &File, part: &Part, form: Form, round: usize, hint: &Hint) -> Self {
        let title = |name: &str, owner: &Option<String>| match owner {
            Some(owner) => format!("the method `{name}` of `{owner}`"),
            None => format!("the function `{name}`"),
        };
        match part {
            Part::Function(index) => {
                let function = &file.outline.functions[*index];
                let upto = |end: usize| lines(file, function.start..end).trim_end();
                let opening =
                    upto(function.body.start + usize::from(file.source[function.body.clone()].starts_with('{')));
                let depth =
                    [indent_at(&file.source, function.range.start), indent_unit(&file.source).unwrap_or("    ")]
                        .concat();
                let blanks = blanks(file, function, hint);
                let (code, head) = match (form, blanks.get(round % blanks.len().max(1))) {
                    (Form::Blank, Some(blank)) => {
                        let rest = &file.source[blank.end..function.range.end];
                        (format!("{} ___{rest}", upto(blank.start)), upto(blank.start).into())
                    }
                    (Form::Write | Form::Blank, _) => (opening.into(), opening.into()),
                    (Form::Steps, _) => (opening.into(), format!("{opening}\n{depth}{} First,", file.language.comment)),
                    (Form::Guard, _) => (upto(function.range.end).into(), format!("{opening}\n{depth}if")),
                    (Form::Repair | Form::Explain, _) => (upto(function.range.end).into(), opening.into()),
                };
                Self { title: title(&function.name, &function.owner), code, head }
            }
            Part::Missing { name, owner } => {
                let declare = Idiom::of(file.language).declare[usize::from(owner.is_some())];
                // A Go method's receiver comes before its name.
                let name_next = owner.is_none() || file.language.name != "Go";
                let head = format!("{declare}{}", if name_next { name } else { "(" });
                Self { title: title(name, owner), code: String::new(), head }
            }
            Part::Item(index) => {
                let code = lines(file, file.outline.items[*index].range.clone());
                let head = code.split_inclusive('=').next().unwrap_or_default().to_owned();
                Self { title: format!("`{}`", part.name(file)), code: code.into(), head }
            }
            Part::Span(start, end) => {
                Self { title: format!("`{}`", file.path), code: lines(file, *start..*end).into(), head: String::new() }
            }
        }
    }
}

/// The expressions of a function that could be hidden, one a line, those with the most to get wrong first.
fn blanks(file: &File, function: &Function, hint: &Hint) -> Vec<Range<usize>> {
    let statement = re!(
        r"(?m)^[ \t]*(?:\} )?(?:(?:else if|elif|if|while|return)\b|for [^;\n]+? in\b|for\b|[^=#/\n]+? [-+*/:]?=) (.+?)(?::|;| \{)?$"
    );
    let start = function.body.start;
    let found = statement.captures_iter(&file.source[function.body.clone()]).filter_map(|found| found.get(1));
    let mut blanks: Vec<_> = found.filter(|value| !value.as_str().ends_with(['(', '[', '{', ','])).collect();
    blanks.sort_by_key(|value| {
        // A test that fails on the very number that a line compares with has found a boundary.
        let on_boundary = re!(r" [<>]=? (\d\d+|[2-9])\b")
            .captures(value.as_str())
            .is_some_and(|bound| mentions(hint.failure, &bound[1]));
        let pointed_at = hint.line == Some(line_start(&file.source, start + value.start()));
        Reverse((pointed_at, on_boundary, pitfalls(value.as_str())))
    });
    // The left side of a lone comparison is seldom the fault, and a model that must guess it often guesses wrong.
    let given = |value: &str| re!(r"^(\(?[\w.]+ )[<>]=? [^ ]+$").captures(value).map_or(0, |found| found[1].len());
    blanks.into_iter().map(|value| start + value.start() + given(value.as_str())..start + value.end()).collect()
}
