//! Chooses what one sample asks for, and words it.
//!
//! A small model that is shown faulty code tends to copy it. So most forms hide the code, or start the reply in a way
//! that a copy cannot continue. What all forms share comes first in the prompt, where a server's cache finds it.

use super::blame::{Blame, Part, Target, is_stub};
use super::context::{self, lines};
use super::idiom::Idiom;
use super::project::File;
use super::text::{indent_at, indent_unit, line_start};

/// Whose sample this is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turn<'a> {
    /// Which of the racing agents asks, from 0.
    pub attempt: u32,
    /// How many samples that agent has had.
    pub sample: u32,
    /// The tests that the task must fix. Empty means all.
    pub tests: &'a [String],
}

/// A way of asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Write it from its signature, doc and tests, with the faulty body hidden.
    Write,
    /// Correct it, with the code and the failure shown.
    Repair,
    /// The same, with the reply started on a special case.
    Guard,
    /// The same, with the reply started on what is wrong.
    Explain,
    /// Finish it, with only its first lines shown.
    Finish,
}

/// One request to the model, and what is needed to read the reply.
#[derive(Clone, Debug)]
pub struct Ask {
    /// The system message.
    pub system: String,
    /// The user message.
    pub prompt: String,
    /// How the reply should start, on a backend that can continue one.
    pub prefill: String,
    /// Where to stop sampling. At most four.
    pub stop: Vec<String>,
    /// The sampling temperature.
    pub temperature: f64,
    /// Enough for the code asked for, and too little to ramble.
    pub max_tokens: u64,
    /// How it asks.
    pub form: Form,
    pub(super) file: File,
    pub(super) part: Part,
    pub(super) goal: String,
    pub(super) examples: String,
}

/// The code asked for, in the pieces that the forms arrange.
struct Subject<'a> {
    /// What to call it in a sentence.
    title: String,
    /// As it stands, with its doc.
    code: &'a str,
    /// What any correct version starts with.
    head: String,
}

impl Ask {
    pub(super) fn new(blame: &Blame, turn: Turn) -> Option<Self> {
        let target = choose(&blame.ranking, turn)?;
        let file = &blame.project.files[target.file];
        let (language, name) = (file.language, target.part.name(file));
        let Subject { title, code, mut head } = Subject::new(file, &target.part);
        let forms = forms(file, &target.part);
        let step = turn.attempt as usize + turn.sample as usize;
        let form = forms[step % forms.len()];

        let fenced = |code: &str| format!("```{}\n{}\n```", language.fence, code.trim_end());
        let section = |label: &str, code: &str| {
            if code.is_empty() { String::new() } else { format!("{label}\n{}\n\n", fenced(code)) }
        };
        let (goal, examples) = (context::goal(blame, name), context::examples(blame, target));
        let mut prompt = section("Existing code:", &context::surroundings(blame, target));
        if !goal.is_empty() {
            prompt += &format!("{goal}\n\n");
        }
        prompt += &section("These tests must pass:", &examples);

        if let Part::Function(index) = target.part {
            let function = &file.outline.functions[index];
            match form {
                Form::Guard => {
                    let unit = indent_unit(&file.source).unwrap_or("    ");
                    head += &format!("\n{}{unit}if", indent_at(&file.source, function.range.start));
                }
                Form::Finish => {
                    let ends = file.source[function.body.clone()].match_indices('\n').skip(1);
                    let ends: Vec<usize> = ends.map(|(at, _)| function.body.start + at).collect();
                    let cut = ends.get((spread(turn, 0.755, 0.570, 0.5) * ends.len() as f64 * 0.8) as usize);
                    head = cut.map_or(head, |cut| lines(file, function.start..*cut).trim_end().to_owned());
                }
                _ => {}
            }
        }
        let failure = blame.against(target).next().map(|clue| context::plain(&clue.summary(blame.project)));
        prompt += &match (form, failure) {
            (Form::Write | Form::Finish, _) if head.is_empty() || code.is_empty() => {
                format!("Write {title} in {}.", language.name)
            }
            (Form::Write | Form::Finish, _) => format!("Complete {title}:\n{}", fenced(&head)),
            (_, Some(failure)) => {
                format!(
                    "This version of {title} has a bug:\n{}\nIt fails:\n{failure}\n\nFix the bug and write the corrected code.",
                    fenced(code)
                )
            }
            (_, None) => format!("Change {title} as asked:\n{}", fenced(code)),
        };
        let prefill = match form {
            Form::Explain => "The bug is that".to_owned(),
            _ => format!("```{}\n{head}", language.fence),
        };
        // A stop on the bare fence would end a reply that opens its own, where the prefill is not honoured.
        let demonstrations = Idiom::of(language).stops.into_iter().filter(|_| !matches!(target.part, Part::Span(..)));
        let stop = ["\n```\n"].into_iter().chain(demonstrations).map(str::to_owned).collect();
        Some(Self {
            system: "You are an expert programmer. Answer with correct code in one code block, without tests.".into(),
            prompt,
            prefill,
            stop,
            temperature: if turn.sample == 0 && step < forms.len() { 0.2 } else { 0.7 },
            max_tokens: (code.len() as u64 / 2 + 200).max(if code.is_empty() { 400 } else { 300 }),
            form,
            file: file.clone(),
            part: target.part.clone(),
            goal,
            examples,
        })
    }

    /// The file that the reply will change, relative to the root.
    pub fn path(&self) -> &str {
        &self.file.path
    }

    /// The function, constant or file that it asks for.
    pub fn name(&self) -> &str {
        self.part.name(&self.file)
    }
}

impl<'a> Subject<'a> {
    fn new(file: &'a File, part: &Part) -> Self {
        let title = |name: &str, owner: &Option<String>| match owner {
            Some(owner) => format!("the method `{name}` of `{owner}`"),
            None => format!("the function `{name}`"),
        };
        match part {
            Part::Function(index) => {
                let function = &file.outline.functions[*index];
                let brace = usize::from(file.source[function.body.clone()].starts_with('{'));
                let head = lines(file, function.start..function.body.start + brace).trim_end().to_owned();
                let code = lines(file, function.start..function.range.end);
                Self { title: title(&function.name, &function.owner), code, head }
            }
            Part::Missing { name, owner } => {
                let declare = Idiom::of(file.language).declare[usize::from(owner.is_some())];
                // A Go method's receiver comes before its name.
                let name_next = owner.is_none() || file.language.name != "Go";
                let head = format!("{declare}{}(", if name_next { name } else { "" });
                Self { title: title(name, owner), code: "", head }
            }
            Part::Item(index) => {
                let code = lines(file, file.outline.items[*index].range.clone());
                let head = code.split_inclusive('=').next().unwrap_or_default().to_owned();
                Self { title: format!("`{}`", part.name(file)), code, head }
            }
            Part::Span(start, end) => {
                let code = &file.source[line_start(&file.source, *start)..*end];
                Self { title: format!("`{}`", file.path), code, head: String::new() }
            }
        }
    }
}

/// The forms that suit a part, in the order that racers and successive samples take them.
fn forms(file: &File, part: &Part) -> &'static [Form] {
    use Form::*;
    match part {
        Part::Function(index) => match &file.outline.functions[*index] {
            function if is_stub(&file.source, function) => &[Write],
            function if !file.source[function.body.clone()].starts_with(['{', '\n']) => &[Write, Explain],
            function if file.source[function.body.clone()].lines().count() > 10 => {
                &[Explain, Finish, Guard, Write, Repair, Finish]
            }
            _ => &[Write, Guard, Explain, Write, Repair],
        },
        Part::Missing { .. } => &[Write],
        Part::Span(0, 0) => &[Write],
        Part::Item(_) | Part::Span(..) => &[Repair, Explain],
    }
}

/// A number from 0 to 1. Irrational strides cover the range evenly for any number of racers and samples.
fn spread(turn: Turn, per_attempt: f64, per_sample: f64, first: f64) -> f64 {
    (first + f64::from(turn.attempt) * per_attempt + f64::from(turn.sample) * per_sample).fract()
}

/// A suspect, each as often as its share of the blame, and the likeliest first.
fn choose<'a>(ranking: &'a [(Target, f64)], turn: Turn) -> Option<&'a Target> {
    let mut left = spread(turn, 0.618, 0.414, 0.0);
    let chosen = ranking.iter().find(|(_, share)| {
        left -= share;
        left < 0.0
    });
    chosen.or(ranking.first()).map(|(target, _)| target)
}
