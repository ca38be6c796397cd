//! What one file defines, imports and mentions. The grammars name their nodes alike, so one set of tables serves all.

use std::collections::BTreeSet;
use std::iter::successors;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tree_sitter::{Node, Tree};

use super::lsp::Position;
use super::{Language, brief, walk};

const LONG_LINE: usize = 20_000;

/// What sort of thing a symbol is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each is the word that its languages use")]
pub enum Kind {
    Module,
    Class,
    Struct,
    Enum,
    Interface,
    Trait,
    Impl,
    Type,
    Function,
    Method,
    Prototype,
    Macro,
    Constant,
    Variable,
    Field,
    Variant,
}

impl Kind {
    /// Whether it has a body that runs.
    pub fn is_callable(self) -> bool {
        matches!(self, Self::Function | Self::Method)
    }

    /// Whether it only repeats a name that is defined elsewhere.
    pub fn is_echo(self) -> bool {
        matches!(self, Self::Impl | Self::Prototype)
    }

    /// Whether it is a detail of its owner, which an overview leaves out.
    pub fn is_detail(self) -> bool {
        matches!(self, Self::Field | Self::Variant)
    }
}

/// One definition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symbol {
    /// Its own name, without the owner.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// The type, module or function that it belongs to.
    pub owner: Option<String>,
    /// Where its name is.
    pub at: Position,
    /// Its first and last lines, from 0.
    pub lines: [usize; 2],
    /// How many symbols enclose it.
    pub depth: usize,
    /// Its text up to its body, on one line.
    pub signature: String,
    /// One more than the branches in it: McCabe's measure.
    pub complexity: usize,
}

impl Symbol {
    /// Its name, after its owner's.
    pub fn title(&self) -> String {
        self.owner.as_ref().map_or_else(|| self.name.clone(), |owner| format!("{owner}.{}", self.name))
    }

    /// The first line of the comments and attributes that lead up to it among its file's `lines`.
    pub(super) fn opening(&self, lines: &[&str]) -> usize {
        let leads = |line: &&&str| re!(r"^[ \t]*(//|/\*|\*( |/|$)|#[ \[]|@)").is_match(line);
        self.lines[0] - lines.get(..self.lines[0]).unwrap_or_default().iter().rev().take_while(leads).count()
    }

    /// The comments before it in its file's `text`, or else its docstring, without their marks.
    pub fn doc(&self, text: &str) -> String {
        let lines = Vec::from_iter(text.lines());
        let part = |first, end: usize| lines.get(first..end.min(lines.len())).unwrap_or_default().join("\n");
        let (before, own) = (part(self.opening(&lines), self.lines[0]), part(self.lines[0], self.lines[1] + 1));
        let docstring = re!(r#"(?s)\A.*?:[ \t]*\r?\n\s*(?:"""(.*?)"""|'''(.*?)'''|.)"#).captures(&own);
        let docstring = docstring.and_then(|found| found.get(1).or(found.get(2))).map(|found| found.as_str());
        let comments = before.lines().map(str::trim).filter(|line| !line.starts_with('@') && !line.starts_with("#["));
        let comments = comments.map(|line| line.trim_start_matches(['/', '*', '#', '!']).trim_end_matches("*/"));
        let words = docstring.map_or_else(|| Vec::from_iter(comments), |text| text.lines().collect());
        Vec::from_iter(words.into_iter().map(str::trim)).join("\n").trim().into()
    }
}

/// What a file holds. Empty if it is in no known language.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Its definitions in order, without the variables of functions.
    pub symbols: Vec<Symbol>,
    /// Its import statements.
    pub imports: Vec<String>,
    /// Every name in it, but for those in comments and strings.
    pub uses: BTreeSet<String>,
}

impl Facts {
    /// Reads `source`, as far as it parses.
    pub fn of(path: &Path, source: &str) -> Self {
        let mut facts = Self::default();
        let Some(tree) = parse(path, source) else { return facts };
        // The symbols around the node at hand, each with the byte that it ends at.
        let mut open: Vec<(usize, usize)> = Vec::new();
        walk(tree.root_node(), |node| {
            // Half of all nodes are keywords and punctuation.
            if !node.is_named() {
                return true;
            }
            let text = source.get(node.byte_range()).unwrap_or_default();
            while open.pop_if(|(_, end)| *end <= node.start_byte()).is_some() {}
            let parent = open.last().map(|(index, _)| *index);
            if is_name(node) {
                facts.uses.extend((!facts.uses.contains(text)).then(|| text.into()));
            } else if is_import(node, text) {
                facts.imports.push(brief(text));
            } else if is_branch(node, text) {
                parent.into_iter().for_each(|index| facts.symbols[index].complexity += 1);
            } else if let Some(symbol) = symbol(node, source, parent.map(|index| &facts.symbols[index])) {
                open.push((facts.symbols.len(), node.end_byte()));
                facts.symbols.push(symbol);
            }
            true
        });
        facts
    }
}

/// Where `name` stands in `source` as a name, rather than in a comment or a string.
pub fn occurrences(path: &Path, source: &str, name: &str) -> Vec<Position> {
    let Some(tree) = source.contains(name).then(|| parse(path, source)).flatten() else { return Vec::new() };
    let nodes = source.match_indices(name).filter_map(|(at, _)| {
        let node = tree.root_node().descendant_for_byte_range(at, at + name.len());
        node.filter(|node| is_name(*node) && node.byte_range().len() == name.len())
    });
    nodes.map(|node| position(node, source)).collect()
}

/// The tree of a source file, unless it is minified. A line with much data in it has few statements, and is no sign.
pub(super) fn parse(path: &Path, source: &str) -> Option<Tree> {
    let is_minified = source.lines().any(|line| line.len() > LONG_LINE && line.matches([';', '(']).count() > 500);
    Language::of(path).filter(|_| !is_minified)?.parse(source)
}

fn position(node: Node, source: &str) -> Position {
    let start = node.start_position();
    Position::after(start.row, source.get(node.start_byte() - start.column..node.start_byte()).unwrap_or_default())
}

fn is_name(node: Node) -> bool {
    node.child_count() == 0 && node.kind().contains("identifier")
}

pub(super) fn is_import(node: Node, text: &str) -> bool {
    match node.kind() {
        "import_statement" | "import_from_statement" | "use_declaration" | "extern_crate_declaration" => true,
        "future_import_statement" | "import_spec" | "preproc_include" => true,
        // Java's. Go's is a list of `import_spec`.
        "import_declaration" => !text.contains(['"', '(']),
        "call_expression" => text.starts_with("require(") && node.child_by_field_name("function").is_some_and(is_name),
        _ => false,
    }
}

#[rustfmt::skip]
fn is_branch(node: Node, text: &str) -> bool {
    match node.kind() {
        "if_statement" | "if_expression" | "elif_clause" | "if_clause" | "conditional_expression" | "ternary_expression"
        | "for_statement" | "for_expression" | "for_in_statement" | "for_in_clause" | "for_range_loop"
        | "enhanced_for_statement" | "while_statement" | "while_expression" | "do_statement" | "except_clause"
        | "catch_clause" | "boolean_operator" | "switch_case" | "expression_case" | "type_case"
        | "communication_case" => true,
        "case_statement" | "switch_label" | "case_clause" | "match_arm" => {
            !["default", "case _:", "_ =>"].iter().any(|rest| text.starts_with(rest))
        }
        "binary_expression" => {
            node.child_by_field_name("operator").is_some_and(|it| matches!(it.kind(), "&&" | "||" | "??"))
        }
        _ => false,
    }
}

#[rustfmt::skip]
fn kind_of(node: Node) -> Option<Kind> {
    let part = |field| node.child_by_field_name(field).map_or("", |part| part.kind());
    let is_function = |field| matches!(part(field), "arrow_function" | "function_expression" | "generator_function");
    Some(match node.kind() {
        "mod_item" | "namespace_definition" | "internal_module" => Kind::Module,
        "struct_specifier" | "union_specifier" | "enum_specifier" | "class_specifier" if part("body").is_empty() => {
            return None;
        }
        "class_definition" | "class_declaration" | "abstract_class_declaration" | "class_specifier"
        | "record_declaration" => Kind::Class,
        "struct_item" | "union_item" | "struct_specifier" | "union_specifier" => Kind::Struct,
        "type_spec" if part("type") == "struct_type" => Kind::Struct,
        "type_spec" if part("type") == "interface_type" => Kind::Interface,
        "enum_item" | "enum_declaration" | "enum_specifier" => Kind::Enum,
        "interface_declaration" | "annotation_type_declaration" => Kind::Interface,
        "trait_item" => Kind::Trait,
        "impl_item" => Kind::Impl,
        "type_item" | "type_spec" | "type_alias" | "type_alias_declaration" | "type_definition"
        | "alias_declaration" => Kind::Type,
        "function_item" | "function_definition" | "function_declaration" | "generator_function_declaration"
        | "function_expression" => Kind::Function,
        "variable_declarator" | "pair" | "field_definition" | "public_field_definition" if is_function("value") => {
            Kind::Function
        }
        "assignment_expression" if is_function("right") => Kind::Function,
        "method_declaration" | "method_definition" | "constructor_declaration" => Kind::Method,
        "function_signature_item" | "function_signature" | "method_signature" | "abstract_method_signature"
        | "method_elem" => Kind::Prototype,
        "declaration" | "field_declaration" if declarators(node).any(|it| it.kind() == "function_declarator") => {
            Kind::Prototype
        }
        "macro_definition" | "preproc_def" | "preproc_function_def" => Kind::Macro,
        "const_item" | "static_item" | "const_spec" => Kind::Constant,
        "assignment" if part("left") == "identifier" => Kind::Variable,
        "variable_declarator" | "var_spec" | "declaration" => Kind::Variable,
        "field_declaration" if part("declarator") != "variable_declarator" => Kind::Field,
        "field_definition" | "public_field_definition" | "property_signature" => Kind::Field,
        "enum_variant" | "enumerator" | "enum_constant" | "enum_assignment" => Kind::Variant,
        _ => return None,
    })
}

/// The way from a definition down to its name, which C wraps in pointers and C++ in scopes.
fn declarators(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    successors(Some(node), |node| match node.kind() {
        "reference_declarator" | "parenthesized_declarator" => node.named_child(0),
        "impl_item" | "generic_type" | "reference_type" => node.child_by_field_name("type"),
        _ => ["declarator", "name", "property", "key", "left"].iter().find_map(|field| node.child_by_field_name(field)),
    })
}

fn symbol(node: Node, source: &str, parent: Option<&Symbol>) -> Option<Symbol> {
    let text = |node: Node| source.get(node.byte_range()).unwrap_or_default();
    let mut kind = kind_of(node)?;
    let name = declarators(node).last()?;
    let is_local = kind == Kind::Variable && parent.is_some_and(|parent| parent.kind.is_callable());
    let is_required = node.child_by_field_name("value").is_some_and(|value| text(value).starts_with("require("));
    // `const f = function f() {}` is one definition.
    let is_repeat = node.kind() == "function_expression" && parent.is_some_and(|parent| parent.name == text(name));
    let is_named = is_name(name) || name.kind().ends_with("_name");
    if is_local || is_required || is_repeat || !is_named || name.is_missing() {
        return None;
    }
    let receiver =
        node.child_by_field_name("receiver").and_then(|list| list.named_child(0)?.child_by_field_name("type"));
    let scope = receiver.or_else(|| declarators(node).filter_map(|it| it.child_by_field_name("scope")).last());
    let scope = scope.and_then(|scope| text(scope).trim_start_matches('*').split(['[', '<']).next());
    let in_type = |parent: &Symbol| matches!(parent.kind, Kind::Class | Kind::Struct | Kind::Trait | Kind::Impl);
    if kind == Kind::Function && (scope.is_some() || parent.is_some_and(in_type)) {
        kind = Kind::Method;
    }
    let first_line = || text(node).lines().next();
    // Comments that open an indented body lie before it.
    let body = |part: &Node| part.is_extra() || Some(*part) == node.child_by_field_name("body");
    let body = node.child_by_field_name("body").and_then(|_| node.children(&mut node.walk()).find(body));
    let head = body.and_then(|body| source.get(node.start_byte()..body.start_byte()));
    let (first, last) = (node.start_position().row, node.end_position());
    Some(Symbol {
        name: text(name).into(),
        kind,
        owner: scope.map(String::from).or_else(|| Some(parent?.name.clone())),
        at: position(name, source),
        // A directive ends with its line break.
        lines: [first, last.row.saturating_sub((last.column == 0).into()).max(first)],
        depth: parent.map_or(0, |parent| parent.depth + 1),
        signature: brief(head.or_else(first_line)?).trim_end_matches([' ', '{', ':', ';']).into(),
        complexity: 1,
    })
}
