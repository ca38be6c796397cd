//! Tools that wrap a program, as rows of tables.
//!
//! A row's fields are its schema, and fill the `{name}` gaps in its command. This is the only way that an argument
//! gets into a command: checked, quoted, and either glued to its option or unable to pass for one.

mod build;
mod compose;
mod container;
mod git;
mod mounts;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::BoxFuture;
use regex::{Captures, Regex};
use serde_json::{Map, Value, json};

use super::registry::Arguments;
use super::{Call, Class, Registered};
use crate::checks;
use crate::protocol::ToolSpec;
use crate::safety::{Exit, Job, Output};

/// Bytes of output that are read for a summary.
const KEEP: usize = 16 << 20;

/// Programs, and how to get them.
const INSTALL: [(&str, &str); 11] = [
    ("git", "install git"),
    ("cargo", "install Rust from https://rustup.rs"),
    ("clippy", "run `rustup component add clippy`"),
    ("fmt", "run `rustup component add rustfmt`"),
    ("python3", "install Python 3"),
    ("pip", "run `python3 -m ensurepip`"),
    ("pytest ruff", "install it with pip or pip_install"),
    ("node npm", "install Node.js from https://nodejs.org"),
    ("eslint prettier", "install it with `npm install -D` or npm_install"),
    ("go gofmt", "install Go from https://go.dev/dl"),
    ("docker podman", "install Docker or Podman"),
];

pub(super) fn tools() -> Vec<Registered> {
    [git::ROWS, build::ROWS, container::ROWS].into_iter().flatten().map(Row::register).collect()
}

/// One tool.
struct Row {
    name: &'static str,
    about: &'static str,
    fields: &'static [Field],
    command: &'static str,
    way: Way,
}

/// A tool's class, and what runs its command.
type Way = (Class, for<'a> fn(Line, &'a mut Call<'_>) -> BoxFuture<'a, Result<String>>);

/// One argument.
#[derive(Clone, Copy)]
struct Field {
    /// Its name, then other spellings.
    names: &'static str,
    about: &'static str,
    kind: Kind,
    /// What its value is glued to. A switch stands for just this.
    option: &'static str,
    /// What fills its gap when it is left out. With none, it is required.
    absent: Option<&'static str>,
    many: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Switch,
    Count,
    Text,
    /// Text that matches this regex.
    Like(&'static str),
    /// A path that may be read.
    Path,
    /// Words, with what each stands for.
    Choice(&'static [(&'static str, &'static str)]),
}

impl Field {
    const fn new(names: &'static str, kind: Kind, option: &'static str, about: &'static str) -> Self {
        Self { names, about, kind, option, absent: Some(""), many: false }
    }

    const fn or(self, absent: &'static str) -> Self {
        Self { absent: Some(absent), ..self }
    }

    const fn required(self) -> Self {
        Self { absent: None, ..self }
    }

    const fn many(self) -> Self {
        Self { many: true, ..self }
    }

    fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }

    fn schema(&self) -> Value {
        let one = match self.kind {
            Kind::Switch => json!({"type": "boolean"}),
            Kind::Count => json!({"type": "integer"}),
            Kind::Choice(choices) => json!({"type": "string", "enum": Vec::from_iter(choices.iter().map(|it| it.0))}),
            Kind::Text | Kind::Like(_) | Kind::Path => json!({"type": "string"}),
        };
        let mut schema = if self.many { json!({"type": "array", "items": one}) } else { one };
        schema["description"] = self.about.into();
        schema
    }

    /// The values that a call gives it, each checked. A switch that is off has none.
    async fn values(&self, given: Value, call: &Call<'_>) -> Result<Vec<String>> {
        let mut values = Vec::new();
        for value in given.as_array().filter(|_| self.many).map_or(std::slice::from_ref(&given), Vec::as_slice) {
            let text = match (self.kind, value) {
                (_, Value::Null) | (Kind::Switch, Value::Bool(false)) => continue,
                (Kind::Switch, Value::Bool(true)) => String::new(),
                (Kind::Count, Value::Number(number)) if number.is_u64() => number.to_string(),
                (Kind::Switch | Kind::Count, _) => bail!("{value} is no {}", self.schema()["type"]),
                (_, Value::String(text)) if text.trim().is_empty() => continue,
                (_, Value::String(text)) => text.clone(),
                _ => bail!("{value} is no string"),
            };
            ensure!(!text.contains('\0'), "it holds a NUL byte");
            values.push(match self.kind {
                Kind::Path => match call.readable(&text).await?.relative() {
                    plain if plain.starts_with(|c: char| c.is_alphanumeric() || "./".contains(c)) => plain.into(),
                    odd => format!("./{odd}"),
                },
                Kind::Choice(choices) if choices.iter().all(|(word, _)| *word != text) => {
                    bail!("`{text}` is not one of {}", self.schema()["enum"])
                }
                Kind::Like(form) if !Regex::new(form)?.is_match(&text) => {
                    bail!("`{text}` is not valid. {}", self.about)
                }
                _ if self.option.is_empty() && text.starts_with('-') => bail!("`{text}` would be taken for an option"),
                _ => text,
            });
        }
        ensure!(self.absent.is_some() || !values.is_empty(), "it is missing");
        Ok(values)
    }

    fn shell_text(&self, values: &[String]) -> String {
        match (self.kind, values) {
            (_, []) => self.absent.unwrap_or_default().into(),
            (Kind::Choice(choices), [word]) => choices.iter().filter(|it| it.0 == word).map(|it| it.1).collect(),
            (Kind::Switch, _) => self.option.into(),
            _ => words(self.option, values),
        }
    }
}

/// Each of `values` as one word for the shell, after `option`.
fn words(option: &str, values: impl IntoIterator<Item: AsRef<str>>) -> String {
    let word = |text: &str| match re!(r"^[\w./:@=,+-]+$").is_match(text) {
        true => format!("{option}{text}"),
        false => format!("{option}'{}'", text.replace('\'', r"'\''")),
    };
    values.into_iter().map(|value| word(value.as_ref())).collect::<Vec<_>>().join(" ")
}

impl Row {
    fn register(&'static self) -> Registered {
        let properties: Map<_, _> = self.fields.iter().map(|field| (field.name().into(), field.schema())).collect();
        let required = Vec::from_iter(self.fields.iter().filter(|field| field.absent.is_none()).map(Field::name));
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        let spec = ToolSpec { name: self.name.into(), description: self.about.into(), parameters };
        Registered::new(spec, self.way.0, |arguments, call| {
            Box::pin(async { (self.way.1)(self.line(arguments, call).await?, call).await })
        })
    }

    async fn line(&'static self, mut arguments: Arguments, call: &Call<'_>) -> Result<Line> {
        let mut line = Line { command: self.command, values: HashMap::new(), gaps: HashMap::new() };
        for field in self.fields {
            let given = field.names.split(' ').find_map(|name| arguments.remove(name)).unwrap_or_default();
            let values = field.values(given, call).await;
            let values = values.with_context(|| format!("bad arguments: `{}`", field.name()))?;
            line.set(field.name(), field.shell_text(&values));
            line.values.insert(field.name(), values);
        }
        let names = || self.fields.iter().map(Field::name).collect::<Vec<_>>().join(", ");
        let unknown = arguments.keys().next();
        unknown.map_or(Ok(line), |name| bail!("bad arguments: `{name}` is unknown; {} takes: {}", self.name, names()))
    }
}

/// A call's command, on its way to being run.
struct Line {
    command: &'static str,
    /// Each field's values, unquoted.
    values: HashMap<&'static str, Vec<String>>,
    /// The shell text for each gap.
    gaps: HashMap<&'static str, String>,
}

impl Line {
    fn all(&self, field: &str) -> &[String] {
        self.values.get(field).map_or(&[], Vec::as_slice)
    }

    fn get(&self, field: &str) -> Option<&str> {
        self.all(field).first().map(String::as_str)
    }

    fn set(&mut self, gap: &'static str, shell_text: impl Into<String>) -> &mut Self {
        self.gaps.insert(gap, shell_text.into());
        self
    }

    /// `template` with its gaps filled, in one pass, so that no value is taken for a gap.
    fn fill(&self, template: &str) -> String {
        let fill = |found: &Captures| match self.gaps.get(&found[2]) {
            Some(text) if text.is_empty() => String::new(),
            Some(text) => format!("{}{text}", &found[1]),
            None => found[0].into(),
        };
        re!(r"( ?)\{(\w+)\}").replace_all(template, fill).into()
    }

    fn text(&self) -> String {
        self.fill(self.command)
    }
}

impl Call<'_> {
    fn patience(&self) -> Duration {
        Duration::from_secs(self.gate.commons.config().agent.check_timeout_secs)
    }

    /// Runs `command` in the sandbox, and fails if its program is missing.
    async fn launch(&mut self, command: &str, network: bool) -> Result<Output> {
        let cleared = self.clear(command, network, false).await?;
        installed(checks::in_turn(command, cleared.sandbox.run(cleared.job(self.patience(), KEEP))).await?)
    }

    /// The same for a command that only reads. It is not journaled, so a call that is cut off after it can run again.
    async fn peek(&mut self, command: &str) -> Result<Output> {
        if self.gate.commons.gaps().is_some() {
            return self.launch(command, false).await;
        }
        let job = Job { command, timeout: self.patience(), network: false, read_only: true, keep: KEEP, env: &[] };
        installed(self.gate.site().await?.sandbox.run(job).await?)
    }
}

/// Fails with one line if `output` says that a known program is missing.
fn installed(output: Output) -> Result<Output> {
    let missing =
        re!(r"(?mx) ^[\w/]*sh:\ (?:line\ )?\d+:\ (\w+):\ (?:command\ )?not\ found$ | ^\S+:\ No\ module\ named\ (\w+)$
        | ^error:\ no\ such\ command:\ `(\w+)` | ^error:\ 'cargo-(\w+)'\ is\ not\ installed");
    let program = missing.captures(&output.text).and_then(|found| found.iter().flatten().nth(1)).map(|it| it.as_str());
    match INSTALL.iter().find(|(names, _)| !output.ok() && names.split(' ').any(|name| Some(name) == program)) {
        Some((_, how)) => bail!("{} is not installed; {how}", program.unwrap_or_default()),
        None => Ok(output),
    }
}

/// What a command printed, or `silence` if that was nothing. It is the error if the command failed.
fn printed(output: Output, silence: &str) -> Result<String> {
    match (output.exit, output.text.trim_end()) {
        (Exit::Code(0), "") => Ok(silence.into()),
        (Exit::Code(0), text) => Ok(text.into()),
        (Exit::Code(code), text) => bail!("it exited with {code}:\n{text}"),
        (Exit::Signal(signal), text) => bail!("it was killed by signal {signal}:\n{text}"),
        (Exit::TimedOut, text) => bail!("it timed out and was killed:\n{text}"),
    }
}
