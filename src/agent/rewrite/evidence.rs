//! What one failure says: which test it is, which lines it passed through, and what went wrong.

use super::project::{Id, Project};
use super::text::{clip, mentions};
use crate::protocol::Report;

/// A failing test, or the output of a failing check that names none.
pub struct Clue<'a> {
    /// The runner's name for the test.
    pub name: Option<&'a str>,
    pub detail: &'a str,
    /// The test's own code.
    pub test: Option<Id>,
    /// The project's lines in the trace, the place of the error first.
    pub frames: Vec<Frame<'a>>,
}

/// One line of the project that a trace or a compiler points at.
pub struct Frame<'a> {
    pub file: usize,
    /// The offset of the line's start.
    pub at: usize,
    pub text: &'a str,
    pub function: Option<Id>,
}

impl<'a> Clue<'a> {
    /// One clue for each failure in `report`.
    pub fn gather(project: &'a Project, report: &'a Report) -> Vec<Self> {
        let failed = report.0.iter().filter(|result| !result.ok);
        let found = failed.flat_map(|result| {
            let tests = result.failures.iter().map(|failure| (Some(&*failure.test), &*failure.detail));
            tests.chain(result.failures.is_empty().then_some((None, &*result.excerpt)))
        });
        found.map(|(name, detail)| Self::new(project, name, detail)).collect()
    }

    fn new(project: &'a Project, name: Option<&'a str>, detail: &'a str) -> Self {
        let frames = frames(project, detail);
        let traced = |id: Id| frames.iter().any(|frame| frame.function == Some(id));
        let candidates = project.ids().filter(|id| project.is_test(*id)).filter_map(|id| {
            let (function, name) = (project.function(id), name.unwrap_or_default());
            let named = mentions(name, &function.name);
            let owned = function.owner.as_ref().is_some_and(|owner| mentions(name, owner));
            let placed = mentions(name, project.files[id.0].module());
            (named || traced(id)).then_some(((named, traced(id), owned, placed, function.name.len()), id))
        });
        Self { name, detail, test: candidates.max().map(|(_, id)| id), frames }
    }

    /// The line of test code that failed.
    pub fn assertion(&self, project: &Project) -> Option<&Frame<'a>> {
        let in_test = |frame: &&Frame| frame.function.map_or(project.files[frame.file].test, |id| project.is_test(id));
        // Some runners also point at the line that declares the test.
        let declares = |frame: &&Frame| re!(r"^\s*(test|it|describe)\b[.(]").is_match(frame.text);
        let imports = |frame: &&Frame| re!(r"^\s*(from|import|use) |= require\(").is_match(frame.text);
        self.frames
            .iter()
            .filter(in_test)
            .filter(|frame| !imports(frame))
            .min_by_key(|frame| (declares(frame), frame.function != self.test))
    }

    /// The failed assertion and its message, without the trace and the runner's decoration.
    pub fn summary(&self, project: &Project) -> String {
        let noise = re!(
            r#"(?x)^( [\W_]*$ | Traceback | File\s" | at\s | (FAIL|ERROR):\s | ---\sFAIL | ----\s | ___ | not\sok | \#\s | thread\s'
            | note: | stack\sbacktrace | [?]\s | \+\sactual | First\s(diff|extra) | Compiling | -->  | self\s= | def\s | [✖✔]
            | (duration_ms|location|failureType|type|code|name|operator|stack|generatedMessage|diff):  | error:\s\|
            | It\sexited | error:\saborting | assertion\s`left.*failed$ | ImportError:\sFailed\sto\simport\stest
            | .*\(?(node:|file:)\S+$ | \S+\s\(\S+:\d+:\d+\)$ | \S+:\d+:(\s\w*|\sin\s\S+)?$ | error:\scould\snot | For\smore )"#
        );
        let assertion = self.assertion(project).map(|frame| frame.text.trim());
        if let Some((assertion, actual)) = assertion.zip(actual(self.detail)) {
            return format!("{}\nActual value: {}", clip(assertion, 200), clip(&actual, 200));
        }
        let mut lines: Vec<&str> = assertion.into_iter().collect();
        let marked = self.detail.lines().any(|line| line.starts_with("E  "));
        let relevant =
            self.detail.lines().filter_map(|line| if marked { line.strip_prefix("E  ") } else { Some(line) });
        for line in relevant.map(str::trim).filter(|line| !noise.is_match(line)).take(40) {
            if !lines.contains(&line) {
                lines.push(clip(line, 200));
            }
            // What follows a Python error's own line is a diff of the same values.
            if re!(r"^\w+Error: .*[^:]$").is_match(line) {
                break;
            }
        }
        clip(&lines.join("\n"), 400).to_owned()
    }
}

/// The actual value in one of Node's diffs, which give each element a line and mark the expected ones with `-`.
fn actual(detail: &str) -> Option<String> {
    let diff =
        detail.split_once("+ actual - expected")?.1.lines().skip(1).map(str::trim).skip_while(|line| line.is_empty());
    let diff = diff.take_while(|line| !line.is_empty() && !line.starts_with("at ") && !line.starts_with("code:"));
    Some(diff.filter(|line| !line.starts_with("- ")).map(|line| line.trim_start_matches('+').trim()).collect())
}

fn frames<'a>(project: &'a Project, detail: &str) -> Vec<Frame<'a>> {
    let place = re!(r#"([\w./@-]+\.\w+)(?:", line |:|\()(\d+)"#);
    let errors = re!(r"(?m)^warning.*\n.*").replace_all(detail, "");
    let found = place.captures_iter(&errors).take(200).filter_map(|found| {
        let path = found[1].trim_start_matches("./");
        let under = |long: &str, short: &str| long.strip_suffix(short).is_some_and(|rest| rest.ends_with('/'));
        let files = || project.files.iter();
        // Go names only the file, and a `file://` address keeps the whole path.
        let file = (files().position(|file| file.path == path)).or_else(|| {
            files().position(|file| under(&file.path, path) || path.starts_with("//") && under(path, &file.path))
        })?;
        let source = &project.files[file].source;
        let before = found[2].parse::<usize>().ok()?.checked_sub(1)?;
        let at: usize = source.split_inclusive('\n').take(before).map(str::len).sum();
        let text = source[at..].lines().next().unwrap_or_default();
        let functions = &project.files[file].outline.functions;
        let index =
            functions.iter().position(|function| function.range.start <= at + text.len() && at < function.range.end);
        Some(Frame { file, at, text, function: index.map(|index| (file, index)) })
    });
    let mut frames: Vec<Frame> = found.collect();
    // Python alone prints the place of the error last.
    if frames.first().is_some_and(|frame| project.files[frame.file].language.indented) {
        frames.reverse();
    }
    frames
}
