//! What a rewritten function needs that its file lacks: helpers from the same reply, and imports.

use std::ops::Range;

use super::idiom::Idiom;
use super::project::File;
use super::text::{line_start, mentions, words};
use crate::code::Function;

/// The methods and the top-level items of `draft` that `code`, the new text of `name`, leads to and `file` lacks.
pub fn helpers<'a>(file: &File, draft: &'a File, name: &str, code: &str) -> (Vec<&'a Function>, Vec<&'a str>) {
    let (mut methods, mut items) = (Vec::<&Function>::new(), Vec::new());
    let (mut users, mut taken) = (vec![code], vec![name]);
    while let Some(user) = users.pop() {
        let wanted = |name: &str| mentions(user, name) && !file.defines(name) && !is_local(user, name);
        for method in &draft.outline.functions {
            let is_method = method.owner.is_some() || method.names.contains("self");
            if is_method && !method.test && wanted(&method.name) && !taken.contains(&&*method.name) {
                taken.push(&method.name);
                users.push(&draft.source[method.range.clone()]);
                methods.push(method);
            }
        }
        for item in draft.outline.items.iter().filter(|item| !item.test) {
            let text = &draft.source[item.range.clone()];
            // What mentions `name` is an example of its use, or its class again.
            let helper = item.name.as_deref().filter(|helper| wanted(helper) && !mentions(text, name));
            if let Some(helper) = helper.filter(|helper| !taken.contains(helper)) {
                taken.push(helper);
                users.push(text);
                items.insert(0, text);
            }
        }
    }
    (methods, items)
}

/// The imports that `code` uses and `file` lacks: those in `draft`, and well-known ones that the model left out.
pub fn imports(file: &File, draft: &File, name: &str, code: &str) -> Vec<String> {
    let lacks = |word: &str| mentions(code, word) && !file.defines(word) && !is_local(code, word);
    let keyword = |word: &str| matches!(word, "import" | "from" | "as" | "use" | "const" | "std" | "self");
    // Go rejects a group of imports if one is unused, so there only the table below adds any.
    let offered = draft.outline.items.iter().filter(|item| item.import && file.language.name != "Go");
    let offered = offered.map(|item| &draft.source[item.range.clone()]).filter(|import| !mentions(import, name));
    let mut imports: Vec<String> =
        offered.filter(|import| words(import).any(|word| !keyword(word) && lacks(word))).map(str::to_owned).collect();
    for (template, usages) in Idiom::of(file.language).imports {
        for usage in usages.split(' ') {
            let word = &usage[..usage.len() - 1];
            let qualified = |at: usize| code[..at].ends_with(|c: char| c.is_alphanumeric() || "_.:".contains(c));
            let bare = code.match_indices(usage).any(|(at, _)| !qualified(at));
            if bare && lacks(word) && !imports.iter().any(|import| mentions(import, word)) {
                imports.push(template.replace("{}", word));
            }
        }
    }
    imports
}

/// Whether `code` binds `name` itself: as a parameter, a variable or an import.
fn is_local(code: &str, name: &str) -> bool {
    let binding = re!(r"(?m)\b(?:for|let|mut|const|var|as) (\w+)|^\s*(\w+) :?= |^\s*(?:from \S+ )?(?:import|use) (.*)");
    let mut bound = binding.captures_iter(code).filter_map(|found| found.iter().skip(1).flatten().next());
    let parameters =
        code.trim_start().lines().next().and_then(|line| line.split_once('(')).map_or("", |(_, rest)| rest);
    let parameter = parameters.split(',').any(|parameter| words(parameter).next() == Some(name));
    parameter
        || bound.any(|names| {
            mentions(names.as_str(), name) && !code[line_start(code, names.start())..].starts_with(char::is_alphabetic)
        })
}

/// `source` with `imports` after its own, and without those that Go would now reject as unused.
pub fn with_imports(file: &File, mut source: String, imports: Vec<String>) -> String {
    if !imports.is_empty() {
        let is_doc = |range: &Range<usize>| {
            file.source[range.clone()].starts_with(['"', '\'']) || file.source[range.clone()].starts_with("#!")
        };
        let last = file.outline.items.iter().take_while(|item| item.import || is_doc(&item.range)).last();
        let header = re!(r"^(#!.*\n|//!.*\n)*").find(&source).map_or(0, |header| header.end());
        match last {
            Some(item) => source.insert_str(
                item.range.end,
                &format!("{}{}", if item.import { "\n" } else { "\n\n" }, imports.join("\n")),
            ),
            None => source.insert_str(header, &format!("{}\n\n", imports.join("\n"))),
        }
    }
    if file.language.name != "Go" {
        return source;
    }
    let used = |source: &str, package: &str| mentions(source, &format!("{package}."));
    let import = re!(r#"(?m)^(?:import |\t)"(?:\w+/)*(\w+)"\n"#);
    let pruned = import.replace_all(&source, |found: &regex::Captures| {
        if used(&file.source, &found[1]) && !used(&source, &found[1]) { String::new() } else { found[0].to_owned() }
    });
    pruned.into_owned()
}
