//! Puts a block of a model's code into a file: the part asked for, what that needs, and nothing else.

use std::ops::Range;
use std::path::Path;

use super::blame::{Part, is_stub};
use super::idiom::Idiom;
use super::needs;
use super::project::File;
use super::reply::Unusable;
use super::text::{dedent, indent, indent_at, indent_unit, mentions, reindent};
use crate::code::{Function, outline, syntax_errors};

/// The text of `file` once `block` has replaced `part`.
pub fn apply(file: &File, part: &Part, block: &str) -> Result<String, Unusable> {
    let name = part.name(file);
    let (range, code, draft) = match part {
        Part::Span(start, end) => return span(file, *start..*end, block),
        Part::Item(index) => {
            let draft = sound(file, block);
            let item =
                draft.outline.items.iter().find(|item| item.name.as_deref() == Some(name)).ok_or(Unusable::NoCode)?;
            let old = file.outline.items[*index].range.clone();
            let code = qualified(&file.source[old.clone()], &draft.source[item.range.clone()]);
            (old, code, draft)
        }
        Part::Function(index) => {
            let old = &file.outline.functions[*index];
            let (draft, new) = find(file, block, name, &old.owner)?;
            (old.range.clone(), replacement(file, old, &draft, &new), draft)
        }
        Part::Missing { owner, .. } => {
            let (draft, new) = find(file, block, name, owner)?;
            let (at, code) = addition(file, &draft, &new, owner);
            (at..at, code, draft)
        }
    };
    let (methods, items) = needs::helpers(file, &draft, name, &code);
    let depth = indent_at(&file.source, range.start);
    let methods: String =
        methods.iter().map(|method| format!("\n\n{depth}{}", moved(file, &draft, method, depth))).collect();
    let items: String = items.iter().flat_map(|item| [item, gap(file)]).collect();
    let imports = needs::imports(file, &draft, name, &format!("{code}{methods}\n{items}"));
    // From the end backwards, so that the earlier offsets hold.
    let mut source = file.source.clone();
    source.replace_range(range.clone(), &(code + &methods));
    let top = file
        .outline
        .items
        .iter()
        .find(|item| item.range.contains(&range.start))
        .map_or(range.start, |item| item.range.start);
    let top = file
        .outline
        .functions
        .iter()
        .find(|function| function.range.end > top)
        .map_or(top, |first| first.start.min(top));
    if !items.is_empty() {
        source.insert_str(if range.is_empty() && top == range.start { source.len() } else { top }, &items);
    }
    Ok(exported(file, part, needs::with_imports(file, source, imports)))
}

/// What separates top-level definitions.
fn gap(file: &File) -> &'static str {
    if file.language.indented { "\n\n\n" } else { "\n\n" }
}

/// `source` as a file like `like`.
fn draft(like: &File, source: String) -> File {
    let outline = outline(Path::new(&like.path), &source);
    File { path: like.path.clone(), source, outline, language: like.language, test: false }
}

fn parses(like: &File, code: &str) -> bool {
    syntax_errors(Path::new(&like.path), &format!("{code}\n")).is_empty()
}

/// `block` cut before each line that starts something new at the margin.
fn chunks(block: &str) -> impl Iterator<Item = &str> {
    let starts: Vec<usize> = re!(r"(?m)^[\w@#/`*]").find_iter(block).map(|start| start.start()).collect();
    let ends: Vec<usize> = starts.iter().skip(1).copied().chain([block.len()]).collect();
    starts.into_iter().zip(ends).map(|(start, end)| &block[start..end])
}

/// The parts of `block` that parse, which leaves out prose and a tail that was cut off.
fn sound(like: &File, block: &str) -> File {
    let block = dedent(block);
    let code = if parses(like, &block) { block } else { chunks(&block).filter(|chunk| parses(like, chunk)).collect() };
    draft(like, code)
}

/// The definition of `name` in `block`, with the draft that it lies in.
fn find(file: &File, block: &str, name: &str, owner: &Option<String>) -> Result<(File, Function), Unusable> {
    let [open, close] = Idiom::of(file.language).class;
    let declares = |line: &&str| mentions(line, name) && re!(r"[{(]\s*$|\).*:\s*(#.*)?$|[{].*[}]$").is_match(line);
    // On its own, as a method has to be when its class is cut off or left out.
    let alone = block.lines().find(declares).map(|first| {
        let rest = block.lines().skip_while(|line| *line != first).skip(1);
        let inside = |line: &str| line.trim().is_empty() || indent(line).len() > indent(first).len();
        let rest = rest.take_while(|line| {
            inside(line) || line.trim_start().starts_with([')', '}']) && indent(line) == indent(first)
        });
        [first].into_iter().chain(rest).collect::<Vec<_>>().join("\n")
    });
    let in_class = |code: &str| {
        let code = dedent(code);
        format!(
            "{open}{}{close}",
            if file.language.indented { format!("    {}", code.replace('\n', "\n    ")) } else { code }
        )
    };
    let attempts = [Some(block.to_owned()), Some(in_class(block)), alone.clone(), alone.as_deref().map(in_class)];
    for code in attempts.into_iter().flatten() {
        let draft = sound(file, &code);
        let named = draft.outline.functions.iter().filter(|function| function.name == name && !function.test);
        if let Some(function) = named.max_by_key(|function| function.owner == *owner).cloned() {
            return if is_stub(&draft.source, &function) { Err(Unusable::NoCode) } else { Ok((draft, function)) };
        }
    }
    Err(if alone.is_some() { Unusable::Syntax } else { Unusable::NoCode })
}

/// The text of `function` in `draft`, indented for a line of `file` that starts with `depth`.
fn moved(file: &File, draft: &File, function: &Function, depth: &str) -> String {
    let code = &draft.source[function.range.clone()];
    let unit = indent_unit(&file.source).or(indent_unit(code)).unwrap_or("    ");
    reindent(code, indent_at(&draft.source, function.range.start), depth, unit)
}

/// `new` with the visibility of `old`, which models drop.
fn qualified(old: &str, new: &str) -> String {
    let visibility = re!(r"^(pub(\([^)]*\))? |export )?");
    format!("{}{}", visibility.find(old).map_or("", |found| found.as_str()), visibility.replace(new, ""))
}

/// The text that takes the place of `old`. Its doc stays, whatever the model made of it.
fn replacement(file: &File, old: &Function, draft: &File, new: &Function) -> String {
    let code = moved(file, draft, new, indent_at(&file.source, old.range.start));
    let header = |file: &File, function: &Function| file.source[function.range.start..function.body.start].to_owned();
    let (old_header, new_header) = (header(file, old), header(draft, new));
    if file.language.indented {
        let after =
            |text: &str| code.split_inclusive('\n').take(text.lines().count()).collect::<String>().trim_end().len();
        if old_header == old.signature || !draft.source[new.body.clone()].starts_with('\n') {
            return code;
        }
        return format!(
            "{}{}{}",
            &code[..after(&new.signature)],
            &old_header[old.signature.len()..],
            &code[after(&new_header)..]
        );
    }
    // `function f() {}` cannot stand where a method or a property did, so there only the body moves.
    let form = |header: &str| {
        let bound = header.split('(').next().is_some_and(|name| name.contains(['=', ':']));
        (bound, mentions(header, "function"), header.trim_end().ends_with("=>"))
    };
    let opens = new_header.matches('{').count();
    match code.match_indices('{').nth(opens) {
        Some((brace, _))
            if form(&old_header) != form(&new_header) && draft.source[new.body.clone()].starts_with('{') =>
        {
            let body = code[brace..].trim_end_matches(';');
            format!("{old_header}{body}{}", &file.source[old.body.end..old.range.end])
        }
        _ => qualified(&old_header, &code),
    }
}

/// Where a new function goes, and its text with the blank lines around it.
fn addition(file: &File, draft: &File, new: &Function, owner: &Option<String>) -> (usize, String) {
    let last = file.outline.functions.iter().rfind(|function| !function.test && function.owner == *owner);
    let depth = last.filter(|_| owner.is_some()).map_or("", |last| indent_at(&file.source, last.range.start));
    let mut code = moved(file, draft, new, depth);
    if file.language.name == "Rust" {
        code = qualified("pub ", &code);
    } else if file.language.keyword == "function" && owner.is_none() && !file.source.contains("exports") {
        code = qualified("export ", &code);
    }
    let gap = if owner.is_none() { gap(file) } else { "\n\n" };
    let end = file.source[..file.code_end()].trim_end().len();
    let at = last.filter(|last| indent_at(&file.source, last.range.start) == depth).map_or(end, |last| last.range.end);
    (at, if at == 0 { code + "\n" } else { format!("{gap}{depth}{code}") })
}

/// `source` with a new function added to its CommonJS exports.
fn exported(file: &File, part: &Part, source: String) -> String {
    match part {
        Part::Missing { name, owner: None } if file.language.keyword == "function" && source.contains("exports") => {
            match re!(r"module\.exports = \{(\s*)").captures(&source) {
                Some(list) => source.replacen(&list[0], &format!("{}{name},{}", &list[0], &list[1]), 1),
                None => format!("{}\nmodule.exports.{name} = {name};\n", source.trim_end()),
            }
        }
        _ => source,
    }
}

/// The text of `file` with `block` for the bytes in `range`, but for any tests that it echoes.
fn span(file: &File, range: Range<usize>, block: &str) -> Result<String, Unusable> {
    let old = &file.source[range.clone()];
    let echo = re!(
        r"^(assert|print\(|console\.|def test_|class Test|#\[(cfg\()?test|mod tests|func Test|(test|it|describe)\(|if __name__)"
    );
    let is_echo = |chunk: &&str| echo.find(chunk).is_some_and(|start| !old.contains(start.as_str()));
    let end = chunks(block).find(is_echo).and_then(|echo| block.rfind(echo)).unwrap_or(block.len());
    let code = block[..end].trim_matches('\n').trim_end();
    if code.is_empty() {
        return Err(Unusable::NoCode);
    }
    let ending = if old.is_empty() { "\n" } else { &old[old.trim_end().len()..] };
    let source = format!("{}{code}{ending}{}", &file.source[..range.start], &file.source[range.end..]);
    let errors = |source: &str| syntax_errors(Path::new(&file.path), source).len();
    if errors(&source) >= errors(&file.source).max(1) && code != old.trim() {
        return Err(Unusable::Syntax);
    }
    // A model that loses interest leaves out the end of a file, where its exports are.
    let kept = file.outline.items.iter().filter_map(|item| item.name.as_deref()).all(|name| mentions(&source, name));
    if kept { Ok(source) } else { Err(Unusable::Destructive) }
}
