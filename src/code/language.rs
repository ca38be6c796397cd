//! The languages that foxden can read, one row each.

use std::path::Path;

use tree_sitter::{Parser, Tree};

/// A language's grammar, and how it is written.
#[derive(Debug)]
pub struct Language {
    /// As people write it.
    pub name: &'static str,
    /// Its label on a Markdown code fence.
    pub fence: &'static str,
    /// What starts a comment that runs to the end of the line.
    pub comment: &'static str,
    /// The word that declares a function. Empty if there is none, and then the outline lists no functions.
    pub keyword: &'static str,
    /// Whether indentation, not braces, delimits blocks.
    pub indented: bool,
    extensions: &'static [&'static str],
    grammar: fn() -> tree_sitter::Language,
}

const JAVASCRIPT: Language = Language {
    name: "JavaScript",
    fence: "javascript",
    comment: "//",
    keyword: "function",
    indented: false,
    extensions: &["js", "mjs", "cjs", "jsx"],
    grammar: || tree_sitter_javascript::LANGUAGE.into(),
};

const TYPESCRIPT: Language = Language {
    name: "TypeScript",
    fence: "typescript",
    extensions: &["ts", "mts", "cts"],
    grammar: || tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into(),
    ..JAVASCRIPT
};

const C: Language = Language {
    name: "C",
    fence: "c",
    keyword: "",
    extensions: &["c"],
    grammar: || tree_sitter_c::LANGUAGE.into(),
    ..JAVASCRIPT
};

const CPP: Language = Language {
    name: "C++",
    fence: "cpp",
    extensions: &["cpp", "cc", "cxx", "hpp", "hh", "hxx"],
    grammar: || tree_sitter_cpp::LANGUAGE.into(),
    ..C
};

static LANGUAGES: [Language; 10] = [
    Language {
        name: "Python",
        fence: "python",
        comment: "#",
        keyword: "def",
        indented: true,
        extensions: &["py"],
        grammar: || tree_sitter_python::LANGUAGE.into(),
    },
    Language {
        name: "Rust",
        fence: "rust",
        keyword: "fn",
        extensions: &["rs"],
        grammar: || tree_sitter_rust::LANGUAGE.into(),
        ..C
    },
    Language {
        name: "Go",
        fence: "go",
        keyword: "func",
        extensions: &["go"],
        grammar: || tree_sitter_go::LANGUAGE.into(),
        ..C
    },
    JAVASCRIPT,
    TYPESCRIPT,
    Language {
        fence: "tsx",
        extensions: &["tsx"],
        grammar: || tree_sitter_typescript::LANGUAGE_TSX.into(),
        ..TYPESCRIPT
    },
    C,
    CPP,
    // Such a header may be in either language, and the larger grammar reads both.
    Language { name: "C", extensions: &["h"], ..CPP },
    Language { name: "Java", fence: "java", extensions: &["java"], grammar: || tree_sitter_java::LANGUAGE.into(), ..C },
];

impl Language {
    /// The language of the file at `path`, by its extension.
    pub fn of(path: &Path) -> Option<&'static Self> {
        let extension = path.extension()?.to_str()?;
        LANGUAGES.iter().find(|language| language.extensions.contains(&extension))
    }

    pub(super) fn parse(&self, source: &str) -> Option<Tree> {
        let mut parser = Parser::new();
        parser.set_language(&(self.grammar)()).ok()?;
        parser.parse(source, None)
    }
}
