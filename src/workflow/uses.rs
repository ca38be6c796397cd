//! The steps and variables that a workflow's text mentions.

use std::collections::HashSet;

use anyhow::Result;

use super::condition;
use super::yaml::{Node, at};
use crate::protocol::flow::{Test, expand};

/// The names that something mentions, each with the line on which its text begins.
#[derive(Default)]
pub struct Uses(pub Vec<(Use, String, usize)>);

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// A step that must run first.
    Dependency,
    /// A step whose success or failure is asked about.
    Ending,
    /// A step that this one runs.
    Member,
    Variable,
    /// A variable, unless the workflow has none of that name.
    IfKnown,
    /// A name in a form that only the shell expands, such as `${name%.py}`, where a workflow's variable would be empty.
    ShellsOwn,
}

impl Uses {
    pub fn add(&mut self, how: Use, name: &str, line: usize) {
        self.0.push((how, name.into(), line));
    }

    /// Reads a template.
    pub fn text(&mut self, node: &Node) -> String {
        self.note(&node.string(), node.line, false);
        node.string()
    }

    /// Reads a template for a shell.
    pub fn command(&mut self, node: &Node) -> String {
        self.note(&node.string(), node.line, true);
        node.string()
    }

    /// Reads a condition.
    pub fn test(&mut self, node: &Node) -> Result<Test> {
        let test = condition::parse(node.text()?, 0).map_err(|error| at(node.line, error))?;
        let mut parts = vec![&test];
        while let Some(part) = parts.pop() {
            match part {
                Test::Any(tests) | Test::All(tests) => parts.extend(tests),
                Test::Not(test) => parts.push(test),
                Test::Success(id) | Test::Failed(id) => self.add(Use::Ending, id, node.line),
                Test::Defined(name) => self.add(Use::IfKnown, name, node.line),
                Test::Holds(text) => self.note(text, node.line, false),
                Test::Equal(left, right) | Test::Less(left, right) | Test::Contains(left, right) => {
                    self.note(&format!("{left} {right}"), node.line, false)
                }
            }
        }
        Ok(test)
    }

    /// Notes the variables in `template`. In a command, some may be the shell's own.
    pub fn note(&mut self, template: &str, line: usize, is_shell: bool) {
        let sets = re!(r"(\w+)\+?=|\bfor +(\w+)|\b(?:read|local|mapfile) ([^;|&<\n]+)").captures_iter(template);
        let set: HashSet<_> = sets.flat_map(|found| found.extract::<1>().1[0].split(' ')).collect();
        let is_shells = |name: &str| {
            re!(r"^(\d+|PWD|OLDPWD|RANDOM|SECONDS|TMPDIR|E?UID|HOSTNAME|REPLY)$").is_match(name)
                || std::env::var_os(name).is_some()
                || set.contains(name)
        };
        for (_, [name]) in re!(r"\$\{(?:#(\w+)\}|(\w+)[:%#/^,])").captures_iter(template).map(|it| it.extract()) {
            if is_shell && !is_shells(name) {
                self.add(Use::ShellsOwn, name, line);
            }
        }
        expand(template, |name, before| {
            let shells = is_shell && (before.ends_with('\\') || is_shells(name));
            self.add(if shells { Use::IfKnown } else { Use::Variable }, name, line);
            None
        });
    }
}
