//! Says what a shell command would do, before it runs.
//!
//! This decides what to ask the user and catches accidents. It is no barrier against a program that hides what it
//! does; the sandbox is.

mod git;
mod programs;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::guard::real;
use crate::config;

/// Stands in a word for whatever only running the command would tell.
const UNKNOWN: char = '\0';
const MAX_LENGTH: usize = 128 * 1024;
/// Levels of syntax. Each `&&` of a chain is one.
const MAX_DEPTH: u32 = 300;
/// What a command that runs another counts towards `MAX_DEPTH`.
const WRAPPER_DEPTH: u32 = 20;

/// Pipes and here-documents in one line, with those that continue it.
const MAX_PIPES: usize = 2_000;
const PATIENCE: Duration = Duration::from_secs(3);
pub(super) const TOO_INVOLVED: &str = "the command is too involved to check; write it to a file and run that";

/// What a command would do. Later variants are graver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ruling {
    /// Every part of it is known only to read.
    ReadOnly,
    /// It changes something, or might.
    Changes,
    /// It pushes to a branch that is not protected.
    Pushes,
    /// It must not run. The text says why, and what to do instead.
    Refused(String),
}

impl Ruling {
    fn reads_if(sure: bool) -> Self {
        if sure { Self::ReadOnly } else { Self::Changes }
    }
}

/// The gravest ruling on any part of `command`, run in `root`.
pub fn judge(command: &str, safety: &config::Safety, root: &Path) -> Ruling {
    if command.len() > MAX_LENGTH {
        return Ruling::Refused("the command is over 128 KiB; write it to a file and run that".into());
    }
    let (root, home) = (real(root), std::env::home_dir().map(|home| real(&home)));
    let lists_hidden = command.contains("ls -") && re!(r"(?-u)\bls -1?[aA]1?( \.)? *[|)`]").is_match(command);
    let (home, cwd) = (home.as_deref(), root.clone());
    Shell { safety, root: &root, home, cwd, branch: None, lists_hidden, depth: 0 }.script(command)
}

/// The syntax of `source`, unless it is [`TOO_INVOLVED`]. Recovering from an error in a pipeline takes its length squared.
pub(super) fn parse(source: &str) -> Option<Tree> {
    // A line that ends in a pipe goes on, unless it is a row of a table in a here-document.
    let joined = || re!(r"\\\n|(\|)[ \t]*\n[ \t\n]*([^| \t\n])").replace_all(source, "$1$2");
    if source.len() > MAX_PIPES
        && joined().lines().any(|line| line.matches('|').chain(line.matches("<<")).count() > MAX_PIPES)
    {
        return None;
    }
    let (mut parser, began) = (Parser::new(), Instant::now());
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let mut watch =
        |_: &ParseState| if began.elapsed() > PATIENCE { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let options = ParseOptions::new().progress_callback(&mut watch);
    parser.parse_with_options(&mut |at, _| source.as_bytes().get(at..).unwrap_or_default(), None, Some(options))
}

/// What is known of the shell at one point in a command.
#[derive(Clone)]
struct Shell<'a> {
    safety: &'a config::Safety,
    root: &'a Path,
    home: Option<&'a Path>,
    /// May hold `UNKNOWN`.
    cwd: PathBuf,
    /// The branch that an earlier part switched to.
    branch: Option<String>,
    /// Whether what is `UNKNOWN` may come from a listing that has `.git` in it.
    lists_hidden: bool,
    depth: u32,
}

impl Shell<'_> {
    fn script(&mut self, source: &str) -> Ruling {
        let Some(tree) = parse(source) else { return Ruling::Refused(TOO_INVOLVED.into()) };
        // Bash and the grammar disagree on which of these separate words.
        let odd = source.contains(|c: char| (c.is_control() || c.is_whitespace()) && !" \t\n".contains(c));
        Ruling::reads_if(!odd && !tree.root_node().has_error()).max(self.node(tree.root_node(), None, source))
    }

    fn deeper(&mut self, levels: u32, then: impl FnOnce(&mut Self) -> Ruling) -> Ruling {
        if self.depth > MAX_DEPTH {
            return Ruling::Refused("the command is nested too deeply to check; split it up".into());
        }
        self.depth += levels;
        let ruling = then(self);
        self.depth -= levels;
        ruling
    }

    fn node(&mut self, node: Node, parent: Option<Node>, source: &str) -> Ruling {
        let text = |node: Node| &source[node.byte_range()];
        let name = || node.child_by_field_name("name").map_or("", text);
        let own = match node.kind() {
            "command" => self.command(node, parent, source),
            "file_redirect" => self.redirect(node, source),
            // `PATH` or `GIT_EXTERNAL_DIFF` makes a harmless program run another.
            "variable_assignment" => Ruling::reads_if(programs::is_harmless_variable(name())),
            "for_statement" => Ruling::reads_if(
                node.child_by_field_name("variable").map(text).is_some_and(programs::is_harmless_variable),
            ),
            "function_definition" if text(node).replace(' ', "").contains(&format!("{0}|{0}&", name())) => {
                Ruling::Refused("this is a fork bomb, which would stall the machine".into())
            }
            // Arithmetic evaluates the values of variables, which can hold substitutions.
            "function_definition"
            | "declaration_command"
            | "unset_command"
            | "arithmetic_expansion"
            | "subscript"
            | "c_style_for_statement" => Ruling::Changes,
            // The grammar misses some substitutions in these.
            "word" | "regex" | "extglob_pattern" | "heredoc_body" | "expansion" => {
                Ruling::reads_if(!["`", "$(", "<(", ">(", "@P"].iter().any(|opening| text(node).contains(opening)))
            }
            _ => Ruling::ReadOnly,
        };
        let cwd = matches!(node.kind(), "subshell" | "command_substitution").then(|| self.cwd.clone());
        let parts = self.deeper(1, |shell| {
            let rulings = children(node).map(|child| shell.node(child, Some(node), source));
            rulings.fold(Ruling::ReadOnly, Ruling::max)
        });
        if let Some(cwd) = cwd {
            self.cwd = cwd;
        }
        own.max(parts)
    }

    fn command(&mut self, node: Node, parent: Option<Node>, source: &str) -> Ruling {
        let outer = parent.filter(|parent| parent.kind() == "redirected_statement");
        let redirects: Vec<_> = [node]
            .into_iter()
            .chain(outer)
            .flat_map(children)
            .filter(|node| node.kind().ends_with("_redirect"))
            .collect();
        // The grammar gives arguments that follow a redirect to the redirect.
        let late = redirects.iter().flat_map(|&node| field(node, "destination").skip(1).chain(field(node, "argument")));
        let words = field(node, "name").chain(field(node, "argument")).chain(late);
        let words: Vec<_> = words.map(|word| self.word(word, source)).collect();
        let input = redirects.iter().find_map(|&redirect| match redirect.kind() {
            "herestring_redirect" => children(redirect).last().map(|word| self.word(word, source)),
            _ => children(redirect)
                .find(|node| node.kind() == "heredoc_body")
                .map(|body| source[body.byte_range()].into()),
        });
        self.program(&words.iter().map(String::as_str).collect::<Vec<_>>(), input.as_deref())
    }

    fn redirect(&self, node: Node, source: &str) -> Ruling {
        let Some(target) = field(node, "destination").next() else { return Ruling::ReadOnly };
        let operator = source[node.start_byte()..target.start_byte()].trim();
        let target = self.word(target, source);
        let copies = operator.ends_with(">&") && target.chars().all(|c| c.is_ascii_digit() || c == '-');
        let discards = matches!(&*target, "/dev/null" | "/dev/stdout" | "/dev/stderr");
        let ruling =
            if !operator.contains('>') || copies || discards { Ruling::ReadOnly } else { programs::write_to(&target) };
        ruling.max(Ruling::reads_if(field(node, "destination").count() == 1))
    }

    /// A word as the program would get it, with globs left as they are.
    fn word(&self, node: Node, source: &str) -> String {
        let text = &source[node.byte_range()];
        let path = |path: Option<&Path>| path.map_or(UNKNOWN.into(), |path| path.to_string_lossy().into_owned());
        match (node.kind(), text) {
            ("word", _) if text == "~" || text.starts_with("~/") => path(self.home) + &unescape(&text[1..]),
            ("word" | "number", _) => unescape(text),
            ("raw_string", _) => text.trim_matches('\'').into(),
            ("string_content", _) => text.replace("\\\"", "\"").replace("\\$", "$").replace("\\\\", "\\"),
            ("string" | "concatenation" | "command_name", _) => {
                let (mut word, mut done) = (String::new(), node.start_byte());
                for part in children(node) {
                    // The grammar leaves line breaks in a string between its parts.
                    word.extend(source[done..part.start_byte()].chars().filter(|c| *c != '"'));
                    word += &self.word(part, source);
                    done = part.end_byte();
                }
                word
            }
            (_, "$HOME" | "${HOME}" | "${HOME:?}") => path(self.home),
            (_, "$PWD" | "${PWD}" | "$(pwd)" | "`pwd`") => path(Some(&self.cwd)),
            (_, "$(git rev-parse --show-toplevel)") => path(Some(self.root)),
            (_, "$(git branch --show-current)" | "$(git rev-parse --abbrev-ref HEAD)") => "HEAD".into(),
            _ => UNKNOWN.into(),
        }
    }
}

fn children(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    node.named_children(&mut node.walk()).collect::<Vec<_>>().into_iter()
}

fn field<'t>(node: Node<'t>, name: &str) -> impl Iterator<Item = Node<'t>> + use<'t> {
    node.children_by_field_name(name, &mut node.walk()).collect::<Vec<_>>().into_iter()
}

fn unescape(word: &str) -> String {
    let mut chars = word.chars();
    std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) })).collect()
}

/// A program's arguments.
#[derive(Clone, Copy)]
struct Args<'a>(&'a [&'a str]);

impl<'a> Args<'a> {
    /// Whether any of the space-separated `flags` is given: `-f` also within `-xfd`, and `--force` also as `--forc`.
    fn has(self, flags: &str) -> bool {
        let is = |arg: &str, flag: &str| match (flag.strip_prefix('-'), arg.strip_prefix('-')) {
            (Some(letter), Some(letters)) if letter.len() == 1 => !letters.starts_with('-') && letters.contains(letter),
            _ => arg
                .split('=')
                .next()
                .is_some_and(|name| name == flag || name.len() > 3 && name.starts_with("--") && flag.starts_with(name)),
        };
        self.0.iter().take_while(|arg| **arg != "--").any(|arg| flags.split_whitespace().any(|flag| is(arg, flag)))
    }

    /// What is not a flag, nor the value of one of the `valued` flags.
    fn operands(self, valued: &str) -> Vec<&'a str> {
        let (mut operands, mut args) = (Vec::new(), self.0.iter());
        while let Some(&arg) = args.next() {
            match arg {
                "--" => operands.extend(args.by_ref()),
                _ if listed(valued, arg) => drop(args.next()),
                _ if arg.starts_with('-') && arg != "-" => {}
                _ => operands.push(arg),
            }
        }
        operands
    }

    /// Splits before the first operand.
    fn split_flags(self, valued: &str) -> (Self, &'a [&'a str]) {
        let mut at = 0;
        while let Some(flag) = self.0.get(at).filter(|arg| arg.starts_with('-')) {
            at += 1 + usize::from(listed(valued, flag));
        }
        let (flags, rest) = self.0.split_at(at.min(self.0.len()));
        (Self(flags), rest)
    }

    /// Whether no expansion could add a flag.
    fn are_known(self) -> bool {
        !self
            .0
            .iter()
            .any(|arg| arg.contains(UNKNOWN) || arg.contains("{-") || arg.starts_with('-') && arg.contains('{'))
    }
}

fn listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|entry| entry == word)
}
