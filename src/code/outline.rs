//! A file's functions, methods, tests and other top-level items.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use tree_sitter::Node;

use super::symbols::is_import;
use super::{Language, walk};

/// The kinds of node that are functions, in any grammar.
const FUNCTIONS: [&str; 9] = [
    "function_definition",
    "function_item",
    "function_declaration",
    "generator_function_declaration",
    "method_declaration",
    "method_definition",
    "arrow_function",
    "function_expression",
    "generator_function",
];

/// What a file defines, in order. Every range is in bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    /// Functions, methods and tests. One nested in another is part of it.
    pub functions: Vec<Function>,
    /// Everything at the top level but comments: imports, types, constants, statements, and functions again.
    pub items: Vec<Item>,
}

/// A function, a method, or a test written as `test("name", () => ...)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    /// Its own name, without the owner.
    pub name: String,
    /// The class or type that it is a method of.
    pub owner: Option<String>,
    /// The definition, without `export`, decorators or comments before it.
    pub range: Range<usize>,
    /// Where the comments, attributes and decorators before it start.
    pub start: usize,
    /// The body, with its braces and without a docstring.
    pub body: Range<usize>,
    /// From the start of `range` to the body or docstring.
    pub signature: String,
    /// The comments before it, or its docstring, as written.
    pub doc: String,
    /// The names that it calls, without their receivers or modules.
    pub calls: BTreeSet<String>,
    /// Every name that it uses, called or not.
    pub names: BTreeSet<String>,
    /// Whether its syntax marks it as test code. Tests known only by their file's name are not marked.
    pub test: bool,
}

/// One top-level declaration or statement.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    /// What it declares or implements, if that is one name.
    pub name: Option<String>,
    /// All of it, with the attributes before it.
    pub range: Range<usize>,
    /// Whether it is an import or a package clause.
    pub import: bool,
    /// Whether it is compiled only for tests.
    pub test: bool,
}

/// The outline of `source`, as far as it parses. Empty if `path` is in no known language.
pub fn outline(path: &Path, source: &str) -> Outline {
    let parsed = Language::of(path).and_then(|language| Some((language, language.parse(source)?)));
    let Some((language, tree)) = parsed else { return Outline::default() };
    let (reader, root) = (Reader { language, source }, tree.root_node());
    let items: Vec<Item> = root.named_children(&mut root.walk()).filter_map(|node| reader.item(node)).collect();
    let mut functions = Vec::new();
    let is_function = |node: Node| !language.keyword.is_empty() && FUNCTIONS.contains(&node.kind());
    walk(root, |node| {
        let function = is_function(node).then(|| reader.function(node, &items)).flatten();
        function.map(|function| functions.push(function)).is_none()
    });
    Outline { functions, items }
}

struct Reader<'a> {
    language: &'a Language,
    source: &'a str,
}

impl<'a> Reader<'a> {
    fn text(&self, node: Node) -> &'a str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }

    fn item(&self, node: Node) -> Option<Item> {
        if is_comment(node) || node.kind() == "attribute_item" {
            return None;
        }
        let attributes: Vec<Node> = self.preamble(node).into_iter().filter(|node| !is_comment(*node)).collect();
        // The name is a few wrappers down in `export const name = ...` and `type Name struct {...}`.
        let inner = |node: &Node<'_>| -> Option<String> {
            let name = ["name", "left", "type"].iter().find_map(|field| node.child_by_field_name(field))?;
            self.first(name, |kind| kind.ends_with("identifier"))
        };
        let wrapped = std::iter::successors(Some(node), |node| {
            node.child_by_field_name("definition").or_else(|| node.named_child(0))
        });
        let name = wrapped.take(3).find_map(|node| inner(&node));
        let first_line = self.text(node).lines().next().unwrap_or_default();
        let import = is_import(node, first_line)
            || matches!(node.kind(), "package_clause" | "import_declaration")
            || first_line.contains("= require(");
        let marks_test = |node: &Node| ["cfg(test)]", "test]"].iter().any(|end| self.text(*node).ends_with(end));
        let range = attributes.first().unwrap_or(&node).start_byte()..node.end_byte();
        Some(Item { name: name.filter(|_| !import), range, import, test: attributes.iter().any(marks_test) })
    }

    fn function(&self, node: Node, items: &[Item]) -> Option<Function> {
        let (name, whole, is_case) = self.identify(node)?;
        let block = node.child_by_field_name("body")?;
        let wrapper = whole.parent().filter(|node| matches!(node.kind(), "export_statement" | "decorated_definition"));
        let outer = wrapper.unwrap_or(whole);
        let preamble = self.preamble(outer);
        let docstring = block.named_child(0).filter(|first| {
            self.language.indented
                && first.kind() == "expression_statement"
                && first.named_child(0).is_some_and(|value| value.kind() == "string")
        });
        let comments = preamble.iter().filter(|node| is_comment(**node)).map(|node| self.text(*node).trim_end());
        // Comments that open an indented block lie before it, and are no part of the signature.
        let header = std::iter::successors(block.prev_sibling(), Node::prev_sibling).find(|node| !is_comment(*node))?;
        let body_start =
            if self.language.indented { docstring.unwrap_or(header).end_byte() } else { block.start_byte() };
        let (mut calls, mut names) = (BTreeSet::new(), BTreeSet::new());
        let own_name = node.child_by_field_name("name");
        walk(node, |leaf| {
            if leaf.kind().ends_with("identifier") && Some(leaf) != own_name {
                // Judged by the text that follows, because the arguments of a Rust macro are only tokens.
                let rest = self.source.get(leaf.end_byte()..).unwrap_or_default();
                if rest.starts_with('(') || rest.starts_with("::<") {
                    calls.insert(self.text(leaf).to_owned());
                }
                names.insert(self.text(leaf).to_owned());
            }
            true
        });
        let item = items.get(items.partition_point(|item| item.range.end <= node.start_byte()));
        Some(Function {
            name,
            owner: self.owner(node),
            range: whole.byte_range(),
            start: preamble.first().unwrap_or(&outer).start_byte(),
            body: body_start..block.end_byte().max(body_start),
            signature: self.source.get(whole.start_byte()..header.end_byte())?.to_owned(),
            doc: docstring.map_or_else(|| comments.collect::<Vec<_>>().join("\n"), |node| self.text(node).to_owned()),
            calls,
            names,
            test: is_case || item.is_some_and(|item| item.test),
        })
    }

    /// A function's name, the node that defines it under that name, and whether it is a `test("name", ...)` case.
    fn identify<'tree>(&self, node: Node<'tree>) -> Option<(String, Node<'tree>, bool)> {
        let parent = node.parent()?;
        if parent.kind() == "arguments" {
            let call = parent.parent()?;
            let callee = self.text(call.child_by_field_name("function")?).split('.').next()?;
            let name = self.text(parent.named_child(0)?).trim_matches(['"', '\'', '`']);
            return matches!(callee, "test" | "it").then(|| (name.to_owned(), call, true));
        }
        let is_value = ["value", "right"].iter().any(|field| parent.child_by_field_name(field) == Some(node));
        let bound = ["name", "left", "key", "property"].iter().find_map(|field| parent.child_by_field_name(field));
        let Some(name) = bound.filter(|_| is_value) else {
            return Some((self.text(node.child_by_field_name("name")?).to_owned(), node, false));
        };
        let statement = parent.parent().filter(|statement| {
            statement.named_child_count() == 1
                && ["_declaration", "_statement"].iter().any(|end| statement.kind().ends_with(end))
        });
        // `module.exports = function name() {}` is known by its own name.
        let name = node.child_by_field_name("name").filter(|_| self.text(name).ends_with("exports")).unwrap_or(name);
        Some((self.text(name).rsplit('.').next()?.to_owned(), statement.unwrap_or(parent), false))
    }

    fn owner(&self, node: Node) -> Option<String> {
        if let Some(receiver) = node.child_by_field_name("receiver") {
            return self.first(receiver, |kind| kind == "type_identifier");
        }
        let name = std::iter::successors(node.parent(), Node::parent).take(4).find_map(|node| match node.kind() {
            "impl_item" => node.child_by_field_name("type"),
            "trait_item" | "class" | "class_definition" | "class_declaration" | "abstract_class_declaration" => {
                node.child_by_field_name("name")
            }
            _ => None,
        })?;
        self.first(name, |kind| kind.ends_with("identifier"))
    }

    /// The text of the first node under `root` of a wanted kind.
    fn first(&self, root: Node, wanted: fn(&str) -> bool) -> Option<String> {
        let mut found = None;
        walk(root, |node| {
            if found.is_none() && wanted(node.kind()) {
                found = Some(self.text(node).to_owned());
            }
            found.is_none()
        });
        found
    }

    /// The comments and attributes that lead up to `node` with no blank line, in order.
    fn preamble<'tree>(&self, node: Node<'tree>) -> Vec<Node<'tree>> {
        let earlier = std::iter::successors(Some(node), |next| {
            next.prev_sibling().filter(|node| {
                let end = node.start_byte() + self.text(*node).trim_end().len();
                let adjacent = self.source.get(end..next.start_byte()).is_some_and(|gap| gap.matches('\n').count() < 2);
                let indent =
                    self.source.get(node.start_byte().saturating_sub(node.start_position().column)..node.start_byte());
                let own_line = indent.is_some_and(|indent| indent.trim().is_empty());
                let leads = is_comment(*node) || matches!(node.kind(), "attribute_item" | "decorator");
                leads && adjacent && own_line && !self.text(*node).starts_with("//!")
            })
        });
        let mut nodes: Vec<Node> = earlier.skip(1).collect();
        nodes.reverse();
        nodes
    }
}

fn is_comment(node: Node) -> bool {
    node.kind().ends_with("comment")
}
