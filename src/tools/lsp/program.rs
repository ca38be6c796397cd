//! The language servers that foxden knows how to start, one row each.

use std::path::Path;

use crate::code::Language;

pub struct Program {
    pub name: &'static str,
    /// The languages that it serves, by their labels on a code fence.
    languages: &'static [&'static str],
    pub command: &'static str,
    pub install: &'static str,
}

static PROGRAMS: [Program; 4] = [
    Program {
        name: "rust-analyzer",
        languages: &["rust"],
        // Given the standard library's own manifest, it needs the network to make sense of `Vec` or `println!`.
        command: r#"export RUST_SRC_PATH=$TMPDIR/library CARGO_TARGET_DIR=$TMPDIR/rust-analyzer
            mkdir -p "$RUST_SRC_PATH"
            ln -sf "$(rustc --print sysroot 2>/dev/null)"/lib/rustlib/src/rust/library/*/ "$RUST_SRC_PATH" 2>/dev/null
            exec rust-analyzer"#,
        install: "rustup component add rust-analyzer rust-src",
    },
    Program {
        name: "pyright",
        languages: &["python"],
        command: "exec pyright-langserver --stdio",
        install: "npm install -g pyright",
    },
    Program {
        name: "typescript-language-server",
        languages: &["javascript", "typescript", "tsx"],
        command: "exec typescript-language-server --stdio",
        install: "npm install -g typescript-language-server typescript@5",
    },
    Program {
        name: "gopls",
        languages: &["go"],
        command: r#"GOPLSCACHE="$TMPDIR/gopls" exec gopls"#,
        install: "go install golang.org/x/tools/gopls@latest",
    },
];

impl Program {
    /// The one for the file at `path`.
    pub fn of(path: &str) -> Option<&'static Self> {
        let language = Language::of(Path::new(path))?;
        PROGRAMS.iter().find(|program| program.languages.contains(&language.fence))
    }

    pub fn serves(&self, path: &str) -> bool {
        Self::of(path).is_some_and(|program| program.name == self.name)
    }
}
