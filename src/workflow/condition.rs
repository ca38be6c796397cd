//! Parses a condition.

use anyhow::{Result, bail, ensure};

use crate::protocol::flow::Test;

const MAX_DEPTH: usize = 12;

/// Parses `text`. A bare word that stands alone or on the left of a comparison is a variable.
pub fn parse(text: &str, depth: usize) -> Result<Test> {
    ensure!(depth <= MAX_DEPTH, "the condition is nested over {MAX_DEPTH} deep");
    let text = text.trim();
    for (operators, join) in [(["||", " or "], Test::Any as fn(_) -> _), (["&&", " and "], Test::All)] {
        if let parts @ [_, _, ..] = &split(text, &operators)[..] {
            return parts.iter().map(|part| parse(part, depth + 1)).collect::<Result<_>>().map(join);
        }
    }
    let not = |test| Test::Not(Box::new(test));
    if let Some(rest) = text.strip_prefix('!').or(text.strip_prefix("not ")) {
        return parse(rest, depth + 1).map(not);
    }
    for operator in ["==", "!=", "<=", ">=", "<", ">", " contains "] {
        let [left, right] = split(text, &[operator])[..] else { continue };
        let (left, right) =
            (operand(left, !right.contains("${") && left.trim() != right.trim()), operand(right, false));
        return Ok(match operator {
            "==" => Test::Equal(left, right),
            "!=" => not(Test::Equal(left, right)),
            "<" => Test::Less(left, right),
            ">" => Test::Less(right, left),
            "<=" => not(Test::Less(right, left)),
            ">=" => not(Test::Less(left, right)),
            _ => Test::Contains(left, right),
        });
    }
    let call = re!(r"(?s)^(\w*)\((.*)\)$").captures(text).map(|found| found.extract().1);
    Ok(match call {
        Some(["", inner]) => parse(inner, depth + 1)?,
        Some(["success" | "succeeded", id]) => Test::Success(operand(id, false)),
        Some(["failed" | "failure", id]) => Test::Failed(operand(id, false)),
        Some(["defined", name]) => Test::Defined(operand(name, false)),
        Some(["contains", both]) if let [whole, part] = split(both, &[","])[..] => {
            Test::Contains(operand(whole, true), operand(part, false))
        }
        _ if re!(r#"^([\w.-]+|["']?\$\{[^}]+\}["']?)$"#).is_match(text) => Test::Holds(operand(text, true)),
        _ => {
            bail!("`{text}` is not a condition; write one like `success(ID)`, `${{name}} == text` or `${{count}} > 3`")
        }
    })
}

/// The template for an operand.
fn operand(text: &str, may_be_variable: bool) -> String {
    let text = text.trim();
    let is_name = re!(r"^[A-Za-z_][\w-]*$").is_match(text) && !re!("(?i)^(true|false|yes|no)$").is_match(text);
    let unquoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    if is_name && may_be_variable { format!("${{{text}}}") } else { unquoted.unwrap_or(text).into() }
}

/// Splits at each of the `operators` that is outside quotes and brackets.
fn split<'a>(text: &'a str, operators: &[&str]) -> Vec<&'a str> {
    let (mut parts, mut start, mut quote, mut depth) = (Vec::new(), 0, None, 0);
    for (at, c) in text.char_indices() {
        match (quote, c) {
            (Some(open), _) => quote = (c != open).then_some(open),
            (_, '"' | '\'') if !text[..at].ends_with(char::is_alphanumeric) => quote = Some(c),
            (_, '(') => depth += 1,
            (_, ')') => depth -= 1,
            _ if depth == 0
                && at >= start
                && let Some(operator) = operators.iter().find(|it| text[at..].starts_with(**it)) =>
            {
                parts.push(&text[std::mem::replace(&mut start, at + operator.len())..at]);
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}
