//! Puts values into a shell command so that they stay data.
//!
//! Each value goes into a shell variable ahead of the command, and only a reference stands in the command. So if the
//! quoting around a reference is misjudged, the worst that follows is a wrong argument.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use tree_sitter::Node;

use super::judge::{TOO_INVOLVED, parse};
use crate::protocol::flow::{Vars, expand};

/// The shell text for `template`, in which each `${name}` of `vars` gives its value as one piece of text.
pub fn bind(template: &str, vars: &Vars) -> Result<String> {
    let variable = |name: &str| format!("wf_{}", name.replace('-', "__"));
    let mut uses = Vec::new();
    let mut script = expand(template, |name, before| {
        let escaped = before.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
        let ((name, value), reference) =
            (vars.get_key_value(name).filter(|_| !escaped)?, format!("${{{}}}", variable(name)));
        uses.push((before.len()..before.len() + reference.len(), name, value));
        Some(reference)
    });
    let tree = parse(&script).context(TOO_INVOLVED)?;
    let text = |node: Node| &script[node.byte_range()];
    let calculates =
        re!(r"\(\(|\[\[|\$\[|\w\[|\$\{\w+:[^-=?+]|\b(let|declare|typeset|local|read)\b| -v ").is_match(&script);
    let (mut edits, mut values) = (BTreeMap::<usize, (usize, String)>::new(), BTreeMap::new());
    for (Range { start, end }, name, value) in uses {
        let around =
            || std::iter::successors(tree.root_node().descendant_for_byte_range(start, start + 1), Node::parent);
        let is_plain = re!(r"^[\w ./:=@,+-]*$").is_match(value);
        ensure!(
            is_plain || !around().any(|node| is_parsed_again(node, &script)),
            "another shell would take the value of ${{{name}}} for syntax; pass it to that shell as an argument"
        );
        // Bash runs the commands in an array subscript wherever it reads a value as a number or as a name.
        ensure!(
            !calculates || !re!(r"(?s)\w\[[^\]]*(\$\(|`)").is_match(value),
            "the shell's arithmetic could take the value of ${{{name}}} for syntax"
        );
        let reference = &script[start..end];
        let quoting = around().find(|node| QUOTING.contains(&node.kind()));
        let replacement = match quoting.map(|node| (node.kind(), node)) {
            Some(("raw_string", _)) => format!("'\"{reference}\"'"),
            Some(("ansi_c_string", _)) => format!("'\"{reference}\"$'"),
            Some(("heredoc_body", body)) => {
                // Nothing expands under a quoted delimiter, so that is unquoted and the rest of the body is escaped.
                let mut earlier = std::iter::successors(Some(body), Node::prev_sibling);
                let quoted = earlier.find(|it| it.kind() == "heredoc_start" && text(*it).contains(['\'', '"', '\\']));
                if let Some(opening) = quoted.filter(|opening| !edits.contains_key(&opening.start_byte())) {
                    let word = text(opening).replace(['\'', '"', '\\'], "");
                    ensure!(re!(r"^[\w.-]+$").is_match(&word), "end the here-document with a plain word, not {word}");
                    edits.insert(opening.start_byte(), (opening.end_byte(), word));
                    for (at, special) in text(body).match_indices(['\\', '$', '`']) {
                        edits.insert(body.start_byte() + at, (body.start_byte() + at + 1, format!("\\{special}")));
                    }
                }
                reference.into()
            }
            // The gate's rules, a hook and the user can judge a command better if they see a plain value in place.
            Some(("string", _)) if is_plain && script[..start].ends_with(['"', ' ']) => value.clone(),
            Some(("string" | "arithmetic_expansion", _)) => reference.into(),
            _ if is_plain && !script[..start].ends_with('$') => format!("\"{value}\""),
            _ => format!("\"{reference}\""),
        };
        values.extend(replacement.contains(reference).then_some((name, value)));
        edits.insert(start, (end, replacement));
    }
    for (start, (end, replacement)) in edits.into_iter().rev() {
        script.replace_range(start..end, &replacement);
    }
    let assignments =
        values.iter().map(|(name, value)| format!("{}='{}'\n", variable(name), value.replace('\'', r"'\''")));
    Ok(assignments.chain([script]).collect())
}

/// The kinds of node that decide how what is in them is quoted.
const QUOTING: [&str; 6] =
    ["raw_string", "ansi_c_string", "string", "heredoc_body", "arithmetic_expansion", "command_substitution"];

/// Whether `node` is text that a command hands to a shell to run.
fn is_parsed_again(node: Node, script: &str) -> bool {
    let holder = node.parent().filter(|parent| matches!(parent.kind(), "command" | "redirected_statement"));
    let before = holder.map_or("", |holder| &script[holder.start_byte()..node.start_byte()]);
    let takes_text = re!(r"^(eval|trap|ssh)\s|\b(ba|da|z|k)?sh( +-\S+( +pipefail)?)* +-\w*c\s+$");
    let reads_text = re!(r"(^|[\s/])(ba|da|z|k)?sh( +-\S+)*\s*$");
    takes_text.is_match(before) || node.kind().starts_with("here") && reads_text.is_match(before)
}
