//! Chooses what one sample asks for, and words it.
//!
//! What all forms share comes first in the prompt, where a server's cache finds it.

use super::blame::{Blame, Part, Target};
use super::context;
use super::form::{Form, Hint, Subject};
use super::idiom::Idiom;
use super::project::File;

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
    /// The names of all the suspects.
    pub(super) suspects: Vec<String>,
    pub(super) goal: String,
    pub(super) examples: String,
}

impl Ask {
    pub(super) fn new(blame: &Blame, turn: Turn) -> Option<Self> {
        let target = choose(&blame.ranking, turn)?;
        let file = &blame.project.files[target.file];
        let language = file.language;
        let (form, round) = Form::pick(file, &target.part, turn);
        let traced = blame.against(target).flat_map(|clue| clue.frames.first()).find(|frame| frame.file == target.file);
        let failure = blame.against(target).next().map(|clue| context::plain(&clue.summary(blame.project)));
        let hint = Hint { failure: failure.as_deref().unwrap_or_default(), line: traced.map(|frame| frame.at) };
        let Subject { title, code, head } = Subject::new(file, &target.part, form, round, &hint);

        let fenced = |code: &str| format!("```{}\n{}\n```", language.fence, code.trim_end());
        let section = |label: &str, code: &str| match code {
            "" => String::new(),
            code => format!("{label}\n{}\n\n", fenced(code)),
        };
        let (goal, examples) = (context::goal(blame, target.part.name(file)), context::examples(blame, target));
        let mut prompt = section("Existing code:", &context::surroundings(blame, target));
        if !goal.is_empty() {
            prompt += &format!("{goal}\n\n");
        }
        prompt += &section("These tests must pass:", &examples);
        prompt += &match (form, failure) {
            (Form::Write | Form::Steps, _) if code.is_empty() => format!("Write {title} in {}.", language.name),
            (Form::Write | Form::Steps, _) => format!("Complete {title}:\n{}", fenced(&code)),
            (Form::Blank, _) => format!("Fill in the blank in {title}:\n{}", fenced(&code)),
            (_, Some(failure)) => {
                format!("This version of {title} has a bug:\n{}\nIt fails:\n{failure}\n\nFix the bug.", fenced(&code))
            }
            (_, None) => format!("Change {title} as asked:\n{}", fenced(&code)),
        };
        let prefill = match form {
            Form::Explain => "The bug is that".to_owned(),
            _ => format!("```{}\n{head}", language.fence),
        };
        let (length, whole) = match target.part {
            Part::Function(index) => (file.outline.functions[index].range.len(), false),
            Part::Missing { .. } => (0, false),
            Part::Item(_) => (code.len(), false),
            Part::Span(..) => (if code.is_empty() { 2000 } else { code.len() }, true),
        };
        // A stop on the bare fence would end a reply that opens its own, where the prefill is not honoured.
        let demonstrations = Idiom::of(language).stops.into_iter().filter(|_| !whole);
        Some(Self {
            system: "You are an expert programmer. Answer with correct code in one code block, without tests.".into(),
            prompt,
            prefill,
            stop: ["\n```\n"].into_iter().chain(demonstrations).map(str::to_owned).collect(),
            // The model's best guess first, then variety.
            temperature: if round == 0 { 0.2 } else { 0.9 },
            max_tokens: 280 + length as u64 / 2,
            form,
            file: file.clone(),
            part: target.part.clone(),
            suspects: blame.names(),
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

/// A suspect, each as often as its share of the blame, and the likeliest first.
fn choose<'a>(ranking: &'a [(Target, f64)], turn: Turn) -> Option<&'a Target> {
    // Irrational strides cover the range from 0 to 1 evenly for any number of racers and samples.
    let mut left = (f64::from(turn.attempt) * 0.618 + f64::from(turn.sample) * 0.414).fract();
    // The long shots wait for a racer's later samples.
    left *= (0.75 + f64::from(turn.sample) * 0.15).min(1.0);
    let chosen = ranking.iter().find(|(_, share)| {
        left -= share;
        left < 0.0
    });
    chosen.or(ranking.first()).map(|(target, _)| target)
}
